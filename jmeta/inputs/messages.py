"""Formatting for error messages and notices."""

from collections.abc import Sequence
from typing import Any


def format_names(names: Sequence[Any], max_count: int = 12) -> str:
    """Return `names` as a quoted list, truncated after `max_count` items."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + remainder
