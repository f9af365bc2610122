"""What a fit found, as plain data, text and an HTML page. Only `building` and its helpers need the fit's libraries."""

from jmeta.explanation.presentation import Explanation

__all__ = ["Explanation"]
