"""An explanation as HTML, which has no scripts and needs no other file."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from jmeta.explanation import charts, text
from jmeta.explanation.record import COVERAGE, UNLABELED_GROUP, ExplanationData

QUOTED_NAME = re.compile(r"(?<!\w)`(.+?)`(?!\w)")  # Descriptions quote a column's name in backticks.
TEMPLATES = Environment(
    loader=PackageLoader("jmeta.explanation"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(data: ExplanationData) -> str:
    """Return a whole document."""
    return _render_template("page.html", data)


def render_fragment(data: ExplanationData) -> str:
    """Return one element for another page, such as a notebook. Its styles apply to nothing outside it."""
    return _render_template("report.html", data)


def _render_template(name: str, data: ExplanationData) -> str:
    group_names = dict.fromkeys(data.plot.group_names)  # Bands of y can have equal names after rounding.
    return TEMPLATES.get_template(name).render(
        explanation=data,
        text=text,
        charts=charts,
        split_at_names=QUOTED_NAME.split,
        coverage=COVERAGE,
        unlabeled_group=UNLABELED_GROUP,
        colors=dict(zip(group_names, charts.build_palette(len(group_names), data.is_numeric), strict=True)),
    )
