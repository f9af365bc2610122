"""From one row for each fit to the scoreboard's tables."""

import polars as pl

from experiments.benchmark.tasks import read_peers

CELL_COLUMNS = ["task", "unlabeled", "shots"]
MIN_RATIO_ERROR = 1.0  # In ratios, a lower error in percent counts as this, so that they stay finite.
BEHIND_MARGIN = 2.0  # Percentage points.

TRACK_COLUMN = pl.when("unlabeled").then(pl.lit("yes")).otherwise(pl.lit("no")).alias("unlabeled rows")
FIT_SCHEMA = pl.Schema(
    {"group": pl.String, "task": pl.String, "unlabeled": pl.Boolean, "shots": pl.Int64, "seed": pl.Int64}
    | {"space": pl.String, "helps": pl.Boolean, "seconds": pl.Float64, "recovered_share": pl.Float64}
    | {
        prefix + name: pl.Boolean if name == "is_covered" else pl.Float64
        for prefix in ("", "target_only_")
        for name in ("error", "log_loss", "calibration_error", "is_covered")
    }
)
BASELINE_SCHEMA = pl.Schema({"task": pl.String, "shots": pl.Int64, "peer": pl.String, "peer_error": pl.Float64})


def average_cells(fits: pl.DataFrame, baselines: pl.DataFrame) -> pl.DataFrame:
    """Average `fits` over the draws, and add each cell's best peer: the stored one, or else the best of `baselines`.

    A cell of 0 shots is compared with the peer that has 1.
    """
    cells = fits.group_by("group", *CELL_COLUMNS, maintain_order=True).agg(
        pl.mean("error", "target_only_error", "recovered_share"),
        pl.median("seconds"),
        pl.col("space").mode().sort().first(),
    )
    best_baselines = (
        baselines.group_by("task", "shots", "peer", maintain_order=True)
        .mean()
        .sort("peer_error", maintain_order=True)
        .unique(["task", "shots"], keep="first")
        .join(pl.DataFrame({"unlabeled": [False, True]}), how="cross")
    )
    peers = pl.concat([read_peers(), best_baselines], how="diagonal").rename({"shots": "peer_shots"})
    cells = cells.with_columns(peer_shots=pl.col("shots").clip(1))
    return cells.join(peers, ["task", "unlabeled", "peer_shots"], "left", maintain_order="left").drop("peer_shots")


def tabulate_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each task and track, in which each figure lists its numbers of shots."""

    def join_values(name: str, decimals: int = 1) -> pl.Expr:
        return pl.col(name).round(decimals).cast(pl.String).fill_null("–").str.join(" / ")

    columns = {
        "shots": join_values("shots"),
        "jmeta": join_values("error"),
        "best peer": join_values("peer_error"),
        "without the source": join_values("target_only_error"),
    }
    if cells["oracle_error"].is_not_null().any():
        columns["oracle"] = pl.first("oracle_error")
    if cells["recovered_share"].is_not_null().any():
        columns["recovered columns"] = join_values("recovered_share", 2)
    columns["top space"] = pl.col("space").unique(maintain_order=True).str.join(", ")
    return cells.group_by("task", TRACK_COLUMN, maintain_order=True).agg(**columns)


def summarize_groups(cells: pl.DataFrame) -> pl.DataFrame:
    """Return each group's geometric mean ratios and largest losses, over the cells that have labeled rows."""

    def compute_mean_ratio(reference: str) -> pl.Expr:
        return (pl.col("error").clip(MIN_RATIO_ERROR) / pl.col(reference).clip(MIN_RATIO_ERROR)).log().mean().exp()

    peer_loss = pl.col("error") - pl.col("peer_error")
    track = pl.when("unlabeled").then(pl.lit(", unlabeled rows")).otherwise(pl.lit(""))
    cell_name = pl.format("{}, {}-shot{}", "task", "shots", track)
    return (
        cells.filter(pl.col("shots") > 0)
        .group_by("group", maintain_order=True)
        .agg(
            pl.len().alias("cells"),
            compute_mean_ratio("peer_error").round(2).alias("error / best peer's"),
            compute_mean_ratio("target_only_error").round(2).alias("error / without the source"),
            (peer_loss > BEHIND_MARGIN).sum().alias(f"cells over {BEHIND_MARGIN:g} points behind"),
            peer_loss.max().round(1).alias("largest loss to a peer"),
            cell_name.get(peer_loss.arg_max()).alias("in the cell"),
            (pl.col("error") - pl.col("target_only_error")).max().round(1).alias("largest loss from the source"),
        )
    )


def summarize_tables(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the share of the gap from the best peer to the oracle that is closed, and the recovered columns."""
    gap_closed = (pl.col("peer_error") - pl.col("error")).sum() / (pl.col("peer_error") - pl.col("oracle_error")).sum()
    figures = (
        pl.len().alias("cells"),
        gap_closed.round(2).alias("gap closed"),
        pl.mean("recovered_share").round(2).alias("recovered columns"),
    )
    has_labels = pl.col("shots") > 0
    subsets = {"with labels": cells.filter(has_labels), "with no labels": cells.filter(~has_labels), "all": cells}
    return pl.concat(rows.select(pl.lit(name).alias("fits"), *figures) for name, rows in subsets.items() if len(rows))


def summarize_calibration(fits: pl.DataFrame) -> pl.DataFrame:
    """Return the mean log loss, calibration error and interval coverage, with and without the source."""

    def format_pair(name: str, decimals: int, factor: float = 1) -> pl.Expr:
        means = ((factor * pl.mean(prefix + name)).round(decimals) for prefix in ("", "target_only_"))
        return pl.concat_str(means, separator=" / ", ignore_nulls=True)

    return (
        fits.sort("unlabeled", "shots")
        .group_by(TRACK_COLUMN, "shots", maintain_order=True)
        .agg(
            pl.len().alias("fits"),
            format_pair("log_loss", 2).alias("log loss"),
            format_pair("calibration_error", 1).alias("calibration error, %"),
            format_pair("is_covered", 1, factor=100).alias("interval coverage, %"),
        )
    )
