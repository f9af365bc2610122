"""The public explanation: its data, with methods that print it."""

__lazy_modules__ = ["jmeta.explanation.page"]

from dataclasses import fields
from typing import Any

from jmeta.atomic import PathLike, open_atomic
from jmeta.explanation.page import render_fragment, render_page
from jmeta.explanation.record import ExplanationData
from jmeta.explanation.text import format_explanation, format_headline


class Explanation(ExplanationData):
    """How the target relates to the source, and how far to trust the model.

    It prints as text, and shows as a page in a notebook. Errors are rates for classes, and root mean squares in the
    target's units for numbers. Whatever the fit cannot support is None.

    Attributes:
        source: The source of the top-ranked metaphor.
        space: Its space.
        summary: Its map, in one line.
        details: The map, in one line for each column or word.
        facts: The map, as plain values.
        matches: Each target label's source label, if any of them differ.
        helps: Whether the posterior clearly favors metaphors over the target alone. With no labels, whether the mapped
            rows resemble the source's. None if the model was saved without cross-validation.
        metaphor_share: The share of the prediction that comes from metaphors, from 0 to 1.
        ranking: Every candidate, from the most probable down. Empty without cross-validation.
        epsilon: The Metaphor Theorem's ε: the held-out error of the source's model on mapped rows.
        source_error: The theorem's ε_s: that model's error on held-out source rows.
        error: A 90 % interval for the model's error on new target rows.
        target_only_error: The same for the target-only learner.
        is_numeric: Whether y is numeric.
        notices: What the fit left out, sampled or assumed.
        mode: "averaged" for model averaging, "single" if the top-ranked metaphor predicts alone, and "target only" for
            the result of `without_metaphor`.
        plot: The data of the report's figures.
    """

    @property
    def headline(self) -> str:
        """The finding, in one or two sentences."""
        return format_headline(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the headline and every attribute but `plot`, with the intervals and ranking entries as dicts."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "plot"}
        records = {name: value._asdict() for name, value in values.items() if hasattr(value, "_asdict")}
        return {"headline": self.headline, **values, **records, "ranking": [entry._asdict() for entry in self.ranking]}

    def save_report(self, path: PathLike) -> None:
        """Write what a notebook shows as one self-contained HTML page, atomically."""
        page = render_page(self)
        with open_atomic(path, "w") as stream:
            stream.write(page)

    def __str__(self) -> str:
        return format_explanation(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return render_fragment(self)
