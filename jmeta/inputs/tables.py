"""The input encoder for tables: 2-D arrays and data frames."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from jmeta.features.tables import TableFeatures
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.channels import parse_channel_positions
from jmeta.inputs.column_plan import plan_columns
from jmeta.inputs.columns import (
    ColumnType,
    get_column_names,
    get_column_types,
    locate_columns,
    read_cells,
    read_numeric_columns,
)
from jmeta.inputs.dtypes import TableSchema, build_table, cast_array, read_schema
from jmeta.inputs.finite import MAX_CANONICAL_VALUE, require_finite, require_finite_columns, standardize
from jmeta.inputs.messages import format_names
from jmeta.inputs.outliers import compute_outlier_bounds
from jmeta.inputs.roles import SMALL_ROW_COUNT
from jmeta.inputs.rows import is_numeric_array, require_feature_count, take_rows
from jmeta.inputs.text_column import NumberFormat, TextColumn


@dataclass(frozen=True, eq=False)
class TableEncoder(InputEncoder):
    """Encodes a table as canonical rows: categories become indicators, each feature is centered, and all share a scale.

    Attributes:
        column_names: The user's column names, or None for an array.
        column_count: The number of the user's columns.
        names: The name of each feature, such as "height" or "color=red".
        mean: The mean of each feature, without missing cells and gross outliers.
        scale: The root mean square of the centered features, without the same cells.
        categories: The levels of each categorical column.
        ignored: The reason for each column that is not encoded.
        unseen_features: Features that had no value in `fit`. Any later value counts as missing.
        is_ordered: Whether the columns are the channels of a spectrum. `Source` sets it.
        number_formats: The decimal mark and unit of each numeric column that was given as text.
        outlier_bounds: The lower and upper canonical limit of each feature, of shape (2, d), or None for no limits.
        integer_features: Features whose values were all whole numbers. `restore` rounds them.
        level_values: The cell that `restore` gives for each level, in columns where that is not the level's own text.
        schema: The user's library and dtypes.
        notices: What `fit` converted or treated as an outlier.
    """

    kind: ClassVar[str] = "table"

    column_names: tuple[str, ...] | None
    column_count: int
    names: tuple[str, ...]
    mean: np.ndarray
    scale: float
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    unseen_features: tuple[int, ...] = ()
    is_ordered: bool = False
    number_formats: dict[str, NumberFormat] = field(default_factory=dict)
    outlier_bounds: np.ndarray | None = None
    integer_features: tuple[int, ...] = ()
    level_values: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    schema: TableSchema = field(default_factory=TableSchema)
    notices: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls,
        *parts: Any,
        keep_columns: Collection[str | int] = (),
        drop_columns: Collection[str | int] = (),
        references: Sequence[Any] = (),
        sample: np.ndarray | None = None,
        keep_all: bool = False,
    ) -> Self:
        """Fit an encoder.

        Args:
            *parts: Results of `as_rows` with the same columns, such as the labeled and the unlabeled rows.
            keep_columns: Names or indices of columns to encode even if they look like IDs or constants.
            drop_columns: Names or indices of columns to ignore.
            references: The sources' encoders, which decide the role of each column of the same name.
            sample: Indices into the single part, on which `mean` and `scale` are computed. Roles use all rows.
            keep_all: Whether to encode every numeric or categorical column, with categories spelled exactly, as a
                user's own model needs. Dates and text that identifies rows are still ignored.

        Raises:
            ValueError: If an option names an absent column, a cell cannot be read, or no column remains.
        """
        column_names = get_column_names(parts[0])
        column_count = parts[0].shape[-1]
        titles = column_names or _generate_column_names(column_count)
        encoder = cls(column_names, column_count, titles, np.zeros(0), 1.0)
        has_options = any(option is not None and len(option) for option in (keep_columns, drop_columns))
        if has_options or not all(map(is_numeric_array, parts)):
            encoder = encoder._fit_roles(parts, keep_columns, drop_columns, references, keep_all)
        ignored_indices = {index for index, name in enumerate(titles) if name in encoder.ignored}
        encoder = replace(encoder, schema=read_schema(parts[0], get_column_types(parts[0]), ignored_indices))
        if sample is not None:
            parts = (take_rows(parts[0], sample),)
        return encoder._fit_statistics(np.concatenate([encoder.read_features(part) for part in parts]))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one canonical row."""
        return self.mean.shape

    @cached_property
    def titles(self) -> tuple[str, ...]:
        """The column names, which are "x0", "x1" and so on for an array."""
        return self.column_names or _generate_column_names(self.column_count)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The columns that `restore` gives."""
        return self.titles

    @cached_property
    def feature_slices(self) -> dict[str, slice]:
        """The features of each column that is not ignored."""
        slices = {}
        start = 0
        for name in self.titles:
            if name not in self.ignored:
                slices[name] = slice(start, start + (len(self.categories.get(name, ())) or 1))
                start = slices[name].stop
        return slices

    @cached_property
    def channel_positions(self) -> np.ndarray | None:
        """The wavelength in each feature's name, or None unless all names form one run of wavelengths."""
        return parse_channel_positions(self.names) if self.column_names and not self.categories else None

    @property
    def relative_means(self) -> np.ndarray:
        """Each feature's mean in canonical units, relative to the median of those means."""
        relative = (self.mean - np.median(self.mean)) / self.scale
        return relative.clip(-MAX_CANONICAL_VALUE, MAX_CANONICAL_VALUE).astype(np.float32)

    @property
    def feature_family(self) -> TableFeatures:
        """The feature transforms that models of these rows may use."""
        return TableFeatures(self.relative_means)

    def with_number_formats(self, number_formats: Mapping[str, NumberFormat]) -> Self:
        """Return a copy that also holds the formats which a file reader found, so that later files are read alike."""
        found = {name: each for name, each in number_formats.items() if name in self.feature_slices}
        return replace(self, number_formats=found | self.number_formats)

    def encode(self, rows: Any) -> np.ndarray:
        """Return the canonical float32 rows for a result of `as_rows`. A missing cell becomes 0, which is the mean."""
        canonical = standardize(self._read_table(rows), self.mean, self.scale)
        canonical[:, list(self.unseen_features)] = 0
        return canonical

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        """Return canonical rows in the user's units, with one column for each of `names`."""
        return np.asarray(canonical, np.float64) * self.scale + self.mean

    def restore(self, canonical: np.ndarray) -> Any:
        """Return canonical rows as the user's kind of table, with its columns and dtypes. Ignored columns are null."""
        features = self.decode(canonical)
        integers = list(self.integer_features)
        features[:, integers] = features[:, integers].round() + 0.0  # The sum turns -0.0 into 0.0.
        if self.schema.library is None and not (self.categories or self.ignored):
            return cast_array(features, self.schema)
        columns: dict[str, np.ndarray | None] = dict.fromkeys(self.titles)
        for name, span in self.feature_slices.items():
            if name in self.categories:
                values = np.array(self.level_values.get(name, self.categories[name]), object)
                columns[name] = values[features[:, span].argmax(axis=1)]
            else:
                columns[name] = features[:, span.start]
        return build_table(columns, len(features), self.schema)

    def find_missing(self, rows: Any) -> np.ndarray:
        """Return a boolean mask of the features of `rows` that `encode` imputes."""
        is_missing = np.isnan(self._read_table(rows))
        is_missing[:, list(self.unseen_features)] = True
        return is_missing

    def find_outliers(self, canonical: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the cells of `canonical` that are gross outliers."""
        if self.outlier_bounds is None:
            return np.zeros(canonical.shape, bool)
        return (canonical < self.outlier_bounds[0]) | (canonical > self.outlier_bounds[1])

    def read_features(self, rows: Any) -> np.ndarray:
        """Return one float64 column for each of `names`, in the user's units, with NaN for missing cells.

        Raises:
            ValueError: If a column is absent, or a cell is infinite or not a number where one is expected.
        """
        return self._read_table(rows).astype(np.float64, copy=False)

    def _read_table(self, rows: Any) -> np.ndarray:
        """`read_features`, without converting a numeric array."""
        indices = locate_columns(rows, self.titles, by_name=self.column_names is not None)
        if is_numeric_array(rows) and not (self.categories or self.ignored):
            require_finite(rows)
            return rows
        if absent := [name for name in self.feature_slices if name not in indices]:
            raise ValueError(f"X is missing the column {format_names(absent)}. It has {format_names(rows.columns)}.")
        types = get_column_types(rows)
        numeric = {
            name: span.start
            for name, span in self.feature_slices.items()
            if types[indices[name]] is ColumnType.NUMBER and name not in self.categories
        }
        features = read_numeric_columns(rows, [indices[name] for name in numeric])
        if len(numeric) < len(self.names):
            block = features
            features = np.empty((len(rows), len(self.names)), order="F")
            features[:, list(numeric.values())] = block
            for name, span in self.feature_slices.items():
                if name not in numeric:
                    features[:, span] = self._read_column(name, read_cells(rows, indices[name], types[indices[name]]))
        require_finite_columns(features, self.names)
        return features

    def _read_column(self, name: str, cells: np.ndarray | list) -> np.ndarray:
        if isinstance(cells, np.ndarray) and name not in self.categories:
            return cells[:, None]
        column = TextColumn(cells.tolist() if isinstance(cells, np.ndarray) else cells)
        if name in self.categories:
            return column.read_indicators(self.categories[name])
        stored = self.number_formats.get(name, NumberFormat())
        number_format = stored._replace(decimal=column.infer_number_format(stored.decimal).decimal)
        return column.read_numbers(number_format, f"Column {name!r}")[:, None]

    def _fit_roles(
        self,
        parts: Sequence[Any],
        keep_columns: Collection[str | int],
        drop_columns: Collection[str | int],
        references: Sequence[Any],
        keep_all: bool,
    ) -> Self:
        plan = plan_columns(parts, self.titles, keep_columns, drop_columns, references, keep_all)
        ignored = {name: role.reason for name, role in plan.roles.items() if role.reason}
        names = []
        for name, role in plan.roles.items():
            if not role.reason:
                names += [f"{name}={level}" for level in role.levels] or [name]
        if not names:
            reasons = format_names([f"{name}: {reason}" for name, reason in ignored.items()])
            raise ValueError(
                f"The table has no column to learn from, as all are ignored ({reasons}). "
                "Name those to use in keep_columns (--keep)."
            )
        require_feature_count(len(names), "With one feature for each category, the table")
        return replace(
            self,
            names=tuple(names),
            categories={name: role.levels for name, role in plan.roles.items() if role.levels},
            ignored=ignored,
            number_formats={name: role.number_format for name, role in plan.roles.items() if role.number_format},
            level_values=plan.level_values,
            notices=tuple(plan.notices),
        )

    def _fit_statistics(self, x: np.ndarray) -> Self:
        """Fit everything that depends on the feature values `x`, which are overwritten."""
        numeric = [span.start for name, span in self.feature_slices.items() if name not in self.categories]
        bounds = np.repeat([[-np.inf], [np.inf]], x.shape[1], axis=1)
        if numeric:
            bounds[:, numeric] = compute_outlier_bounds(x if len(numeric) == x.shape[1] else x[:, numeric])
        is_outlier = (x < bounds[0]) | (x > bounds[1])
        x[is_outlier] = np.nan
        is_missing = np.isnan(x)
        is_integer = ((x == x.round()) | is_missing).all(axis=0) & (len(x) > SMALL_ROW_COUNT)

        # Measured from a real cell, a constant column has a variance of exactly 0.
        origin = np.fmin.reduce(x)
        x -= origin
        x[is_missing] = 0
        offset = x.sum(axis=0) / np.maximum(len(x) - is_missing.sum(axis=0), 1)
        magnitude = x.max() or 1.0  # Squares of very large or small values would leave the range of float64.
        x -= offset
        x[is_missing] = 0
        x /= magnitude
        mean = np.nan_to_num(origin) + offset
        scale = float(magnitude * np.sqrt(np.einsum("ij,ij", x, x) / x.size)) or 1.0

        # `encode` clips, and a clipped cell must still lie outside a finite limit.
        limit = np.where(np.isfinite(bounds), MAX_CANONICAL_VALUE - 1, np.inf)
        return replace(
            self,
            mean=mean,
            scale=scale,
            unseen_features=tuple(np.flatnonzero(np.isnan(origin)).tolist()),
            outlier_bounds=((bounds - mean) / scale).clip(-limit, limit).astype(np.float32),
            integer_features=tuple(index for index in numeric if is_integer[index]),
            notices=self.notices + _describe_outliers(self.names, is_outlier.sum(axis=0)),
        )


def _generate_column_names(column_count: int) -> tuple[str, ...]:
    return tuple([f"x{index}" for index in range(column_count)])


def _describe_outliers(names: Sequence[str], counts: np.ndarray) -> tuple[str, ...]:
    if not counts.any():
        return ()
    columns = format_names([names[index] for index in np.flatnonzero(counts).tolist()])
    return (f"Gross outliers are treated as missing: {counts.sum():,} cell(s), in the column(s) {columns}.",)
