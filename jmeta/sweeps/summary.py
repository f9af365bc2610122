"""A sweep's results, averaged over its seeds."""

import math
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANEL_COLUMNS = 3
COLOR_COUNT = 10
MARKERS = "os^Dv*"
PANEL_INCHES = (4.5, 3.5)
MIN_FIGURE_WIDTH_INCHES = 7
LEGEND_ROW_INCHES = 0.22


def summarise(table: pl.DataFrame) -> pl.DataFrame:
    """Average a sweep's results over the seeds.

    Args:
        table: A result of `run`.

    Returns:
        For each combination of the other axes: `error`, its `standard_error`, and the counts `fits` and `failed`.
    """
    error = pl.col("error")
    return table.group_by(table.columns[: table.columns.index("seed")], maintain_order=True).agg(
        error=error.mean(), standard_error=error.std() / error.count().sqrt(), fits=pl.len(), failed=error.null_count()
    )


def format_table(table: pl.DataFrame) -> str:
    """Return the whole table in Markdown."""
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=80,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        return str(table.with_columns(pl.selectors.float().round_sig_figs(3)))


def plot_summary(table: pl.DataFrame, regression: bool) -> "Figure":
    """Plot error against shots, with a panel for each target and a line for each combination of the other axes."""
    from matplotlib.figure import Figure  # An optional dependency.

    summary = summarise(table).with_columns(pl.col("error", "standard_error") * (1 if regression else 100))
    axes = [name for name in summary.columns[: summary.columns.index("error")] if name not in ("target", "shots")]
    varied = [name for name in axes if summary[name].n_unique() > 1] or ["spaces"]
    targets = summary["target"].unique(maintain_order=True)
    shots = summary["shots"].unique().sort().to_list()
    lines = summary.sort("shots", maintain_order=True).partition_by(varied, as_dict=True)
    column_count = min(len(targets), MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(targets) / MAX_PANEL_COLUMNS)
    width = max(PANEL_INCHES[0] * column_count, MIN_FIGURE_WIDTH_INCHES)
    height = PANEL_INCHES[1] * row_count + LEGEND_ROW_INCHES * len(lines)
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    for panel_number, target in enumerate(targets, 1):
        panel = figure.add_subplot(row_count, column_count, panel_number)
        panel.set_xscale("symlog", linthresh=1, linscale=0.3)  # Logarithmic, with room for zero shots.
        handles = []
        for index, line in enumerate(lines.values()):
            x, y, errors = line.filter(target=target).select("shots", "error", "standard_error").to_numpy().T
            style = f"C{index % COLOR_COUNT}-{MARKERS[index // COLOR_COUNT % len(MARKERS)]}"
            handles.append(panel.errorbar(x, y, np.nan_to_num(errors), fmt=style, capsize=3).lines[0])
        panel.set_title(target, parse_math=False)
        panel.set_xticks(shots, map(str, shots))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
        panel.set_xlabel("labeled rows" if regression else "labeled rows for each class")
        panel.set_ylabel("root mean square error" if regression else "test error, %")
        panel.set_ylim(bottom=0)
    labels = [", ".join(f"{name} = {value}" for name, value in zip(varied, key, strict=True)) for key in lines]
    for text in figure.legend(handles, labels, loc="outside lower center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure
