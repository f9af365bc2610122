"""A column-wise map as a SQL SELECT. It is built from sqlglot expressions, so names and levels stay text."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sqlglot import Dialect, exp

from jmeta.columns.decoding import decode_curve, decode_rules, list_matches
from jmeta.columns.mapping import LOGARITHM, MAX_EXPONENT, ROOT, ColumnMap
from jmeta.columns.table import HUGE_FLOAT64
from jmeta.inputs.cells import BOOLEANS, MISSING_MARKERS, get_spelling_key, parse_plain_number
from jmeta.inputs.text_column import NumberFormat

MAX_OPERAND_COUNT = 32  # Longer sums and argument lists are nested, as databases limit their depth and length.
UNSEEN_LEVEL = -1

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

type Expression = Any  # A sqlglot expression.
type Branches = list[tuple[Expression, Any]]  # The conditions and results of a CASE.


def build_select(params: Any, target_encoder: Any, source_encoder: Any, table: str, dialect: str = "sqlite") -> str:
    """Return a SELECT that computes `source_encoder.restore(apply(params, target_encoder.encode(rows)))`.

    Args:
        params: The fitted map: `Params` of the space `reorder`, `identity`, `scale` or `quadratic`.
        target_encoder: The encoder of the table that the statement reads.
        source_encoder: The encoder of the table whose columns it returns.
        table: The name of the table or view to read, as one identifier.
        dialect: A sqlglot dialect, such as "sqlite", "postgres" or "duckdb".

    Raises:
        ValueError: If SQL cannot express the map or parse a column's numbers, or if the dialect is unknown.
    """
    anchor, delta = params
    are_tables = target_encoder.kind == source_encoder.kind == "table"
    if not (are_tables and (isinstance(anchor, ColumnMap) or hasattr(anchor, "get_coefficients"))):
        raise ValueError(
            "SQL cannot express this map. It can express maps between tables in the spaces "
            "'reorder', 'identity', 'scale' and 'quadratic'."
        )
    if not table:
        raise ValueError("table must be the name of a table or view, not an empty string.")
    builder = _QueryBuilder(target_encoder, source_encoder, table, Dialect.get_or_raise(dialect))
    if isinstance(anchor, ColumnMap):
        builder.add_column_map(anchor, delta)
    else:
        builder.add_polynomial_map(anchor, delta)
    return builder.build_query().sql(dialect, identify=True, pretty=True, copy=False)


def _build_number(value: float) -> Expression:
    return exp.convert(float(value))


def _build_case(
    branches: Sequence[tuple[Expression, Any]], default: Any = None, subject: Expression = None
) -> Expression:
    if not branches:
        return exp.convert(default)
    ifs = [exp.If(this=condition, true=exp.convert(result)) for condition, result in branches]
    return exp.Case(this=subject, ifs=ifs, default=None if default is None else exp.convert(default))


def _coalesce(value: Expression, default: Expression) -> Expression:
    return exp.Coalesce(this=value, expressions=[default])


def _clip(value: Expression, lower: float, upper: float | None = None) -> Expression:
    """Limit `value`, and keep NULL, which GREATEST does in only some dialects."""
    branches = [(value < _build_number(lower), _build_number(lower))]
    if upper is not None:
        branches.append((value > _build_number(upper), _build_number(upper)))
    return _build_case(branches, value.copy())


def _nest(combine: Callable[[list[Expression]], Expression], operands: list[Expression]) -> Expression:
    while len(operands) > 1:
        chunks = [operands[start : start + MAX_OPERAND_COUNT] for start in range(0, len(operands), MAX_OPERAND_COUNT)]
        operands = [combine(chunk) if len(chunk) > 1 else chunk[0] for chunk in chunks]
    return operands[0]


def _add_all(terms: list[Expression]) -> Expression:
    total = terms[0]
    for term in terms[1:]:
        total = exp.Add(this=total, expression=term)
    return exp.Paren(this=total)


def _affine(value: Expression, gain: float, offset: float) -> Expression:
    value = value if gain == 1 else value * _build_number(gain)
    if offset == 0:
        return value
    return value + _build_number(offset) if offset > 0 else value - _build_number(-offset)


def _list_spellings(level: str) -> list[str]:
    """Return what LOWER gives for the common spellings of `level`. SQLite's LOWER changes only ASCII letters."""
    spellings = [level.lower(), level.upper(), level.capitalize(), level.title(), level.casefold(), level]
    if (number := parse_plain_number(level)) is not None and abs(number) < 2**53:
        spellings += [repr(number), repr(number).removesuffix(".0")]
    return list(dict.fromkeys(spelling.translate(_ASCII_LOWER) for spelling in spellings))


class _QueryBuilder:
    """Builds a chain of common table expressions, each of which has short generated column names."""

    def __init__(self, target: Any, source: Any, table: str, dialect: Dialect) -> None:
        self.target = target
        self.source = source
        self.table = table
        self.dialect = dialect
        self.is_sqlite = dialect == "sqlite"
        self.inputs: dict[str, Expression] = {}
        self.stages: dict[str, dict[str, Expression]] = {}
        self.outputs: dict[str, Expression] = {}

    def build_query(self) -> Expression:
        """Return the SELECT of `outputs`, with NULL for the source's ignored columns."""
        inputs = {f"t{self.target.titles.index(name)}": value for name, value in self.inputs.items()}
        query = self._select({name: self.outputs.get(name, exp.Null()) for name in self.source.titles})
        previous = self.table
        for suffix, columns in {"inputs": inputs, **self.stages}.items():
            stage = self._select(columns or {"unused": exp.Null()})
            stage = stage.from_(exp.table_(previous, alias="t", quoted=True), copy=False)
            previous = f"jmeta_{suffix}" + ("_" if self.table.lower() == f"jmeta_{suffix}" else "")
            # SQLite would otherwise copy each expression to every place that uses it.
            alias = exp.TableAlias(this=exp.to_identifier(previous))
            query = query.with_(alias, as_=stage, materialized=self.is_sqlite or None, copy=False)
        return query.from_(exp.table_(previous), copy=False)

    @staticmethod
    def _select(columns: dict[str, Expression]) -> Expression:
        aliases = [exp.Alias(this=value, alias=exp.to_identifier(name)) for name, value in columns.items()]
        return exp.Select(expressions=aliases)

    def _read_column(self, name: str) -> Expression:
        """Return a target column as a number or a level index, with NULL for a missing cell."""
        if name not in self.inputs:
            cell = exp.column(name, table="t", quoted=True)  # Unqualified, SQLite reads an unknown name as a string.
            self.inputs[name] = (
                self._read_level(name, cell) if name in self.target.categories else self._read_number(name, cell)
            )
        return exp.column(f"t{self.target.titles.index(name)}")

    def _read_number(self, name: str, cell: Expression) -> Expression:
        number_format = self.target.number_formats.get(name, NumberFormat())
        if number_format.unit or number_format.decimal == ",":
            raise ValueError(
                f"SQL cannot parse the column {name!r}, whose cells are text with a unit or a decimal comma. "
                "Convert it to numbers, and fit again."
            )
        dtypes = self.target.schema.dtypes
        is_boolean = len(dtypes) == len(self.target.titles) and dtypes[
            self.target.titles.index(name)
        ].lower().startswith("bool")
        if not self.is_sqlite:
            return exp.cast(exp.cast(cell, "INT") if is_boolean else cell, "DOUBLE")
        # SQLite stores text in any column, and casts text without digits to 0.
        branches: Branches = [(exp.Glob(this=cell.copy(), expression=exp.convert("*[0-9]*")), exp.cast(cell, "DOUBLE"))]
        if is_boolean or name in self.target.number_formats:
            branches += [
                (exp.Lower(this=exp.Trim(this=cell.copy())).eq(text), float(value)) for text, value in BOOLEANS.items()
            ]
        return _build_case(branches)

    def _read_level(self, name: str, cell: Expression) -> Expression:
        levels = [level.strip() for level in self.target.categories[name]]
        text = exp.Trim(this=exp.cast(cell, "TEXT"))
        folded = exp.Lower(this=text.copy())
        keys = [get_spelling_key(level) for level in levels]
        is_ambiguous = [keys.count(key) > 1 or key in MISSING_MARKERS for key in keys]
        branches: Branches = [
            (text.eq(exp.convert(level)), index) for index, level in enumerate(levels) if is_ambiguous[index]
        ]
        branches.append((exp.or_(cell.is_(exp.Null()), folded.isin(*sorted(MISSING_MARKERS))), exp.Null()))
        branches += [(folded.isin(*_list_spellings(level)), index) for index, level in enumerate(levels)]
        return _build_case(branches, UNSEEN_LEVEL)

    def _set_number(self, name: str, value: Expression) -> None:
        """Set an output as `restore` gives it: rounded, or as a boolean."""
        dtypes = self.source.schema.dtypes
        dtype = (
            dtypes[min(self.source.titles.index(name), len(dtypes) - 1)].lower().removesuffix("[pyarrow]")
            if dtypes
            else ""
        )
        if dtype in ("bool", "boolean"):
            value = _build_case([(value > _build_number(0.5), True)], False)
        elif dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"):
            limits = np.iinfo(dtype)
            value = exp.cast(
                exp.Round(this=value if dtype == "int64" else _clip(value, limits.min, limits.max)), "BIGINT"
            )
        elif self.source.feature_slices[name].start in self.source.integer_features:
            value = exp.Round(this=value)
        self.outputs[name] = value

    def _set_level(self, name: str, index: Expression) -> None:
        values = self.source.level_values.get(name, self.source.categories[name])
        self.outputs[name] = _build_case(
            [(exp.convert(position), value) for position, value in enumerate(values)], subject=index
        )

    def _select_maximum(self, stage: dict[str, Expression], span: slice, scores: list[Expression]) -> Expression:
        """Add `scores` to `stage`, and return the index of the first largest one."""
        names = [f"f{feature}" for feature in range(span.start, span.stop)]
        stage.update(zip(names, scores, strict=True))
        ignore_nulls = self.dialect.LEAST_GREATEST_IGNORES_NULLS  # The native form, as no score is NULL.
        largest = _nest(
            lambda chunk: exp.Greatest(this=chunk[0], expressions=chunk[1:], ignore_nulls=ignore_nulls),
            [exp.column(name) for name in names],
        )
        return _build_case([(exp.column(name), index) for index, name in enumerate(names)], subject=largest)

    def add_polynomial_map(self, anchor: Any, delta: Any) -> None:
        """Add the stages of a map that applies one quadratic to each feature."""
        target, source = self.target, self.source
        owners = [
            (name, level) for name, span in target.feature_slices.items() for level in range(span.stop - span.start)
        ]
        coefficients = np.asarray(anchor.get_coefficients(delta), np.float64) * anchor.source_scale * source.scale
        coefficients[0] += np.asarray(anchor.source_mean, np.float64) * source.scale + source.mean

        def map_feature(output: int) -> Expression:
            constant, linear, square = coefficients[:, output]
            feature = int(anchor.order[output])
            if feature < 0:
                u = -float(anchor.target_mean[output]) * float(anchor.target_gain[output])
                return _build_number(constant + u * (linear + u * square))
            name, level = owners[feature]
            mean = target.mean[feature]
            value = _build_number(mean)
            if feature not in target.unseen_features:
                value = self._read_column(name)
                if name in target.categories:
                    value = _build_case([(value.eq(level), 1.0), (value.neq(level), 0.0)])
                value = _coalesce(value, _build_number(mean))
            center = mean + float(anchor.target_mean[output]) * target.scale
            gain = float(anchor.target_gain[output]) / target.scale
            deviation = _affine(value, 1, -center)
            slope = _affine(deviation, square * gain**2, linear * gain) if square else _build_number(linear * gain)
            return _affine(deviation * slope, 1, constant)

        stage = self.stages["values"] = {}
        for name, span in source.feature_slices.items():
            values = [map_feature(output) for output in range(span.start, span.stop)]
            if name in source.categories:
                self._set_level(name, self._select_maximum(stage, span, values))
            else:
                stage[f"f{span.start}"] = values[0]
                self._set_number(name, exp.column(f"f{span.start}"))

    def add_column_map(self, anchor: ColumnMap, delta: Any) -> None:
        """Add the stages of a column matching: the matched values, then estimates for what is missing."""
        source = self.source
        matched = self.stages["matched"] = {}
        deviations: dict[int, Expression] = {}
        for match, name in list_matches(anchor, self.target, source).items():
            span = source.feature_slices[match]
            matched[f"s{span.start}"] = self._map_column(anchor, delta, name, match)
            for level, feature in enumerate(range(span.start, span.stop)):
                value, mean = exp.column(f"s{span.start}"), source.mean[feature]
                if match in source.categories:
                    deviations[feature] = _build_case([(value.eq(level), 1 - mean), (value.neq(level), -mean)], 0.0)
                else:
                    deviations[feature] = _coalesce(_affine(value, 1, -mean), _build_number(0))
        self.stages["centered"] = {name: exp.column(name) for name in matched}
        self.stages["centered"] |= {f"d{feature}": deviation for feature, deviation in deviations.items()}

        def estimate_feature(output: int) -> Expression:
            inputs = np.flatnonzero(anchor.imputation[:, output]).tolist()
            terms = [
                exp.column(f"d{feature}") * _build_number(anchor.imputation[feature, output]) for feature in inputs
            ]
            return _nest(_add_all, [_build_number(source.mean[output]), *terms])

        estimates = self.stages["estimates"] = {name: exp.column(name) for name in matched}
        for name, span in source.feature_slices.items():
            scores = [estimate_feature(output) for output in range(span.start, span.stop)]
            if name in source.categories:
                value = self._select_maximum(estimates, span, scores)
            else:
                estimates[f"f{span.start}"] = scores[0]
                value = exp.column(f"f{span.start}")
            if f"s{span.start}" in matched:
                value = _coalesce(exp.column(f"s{span.start}"), value)
            (self._set_level if name in source.categories else self._set_number)(name, value)

    def _map_column(self, anchor: ColumnMap, delta: Any, name: str, match: str) -> Expression:
        """Return the source's number or level index, or NULL where it must be estimated."""
        target, source, curves = self.target, self.source, anchor.curves
        feature, output = target.feature_slices[name].start, source.feature_slices[match].start
        value = exp.cast(exp.Null(), "DOUBLE") if feature in target.unseen_features else self._read_column(name)
        if curves.is_used[output]:
            if not curves.zero_is_missing[output]:
                value = _coalesce(value, _build_number(target.mean[feature]))
            curve = decode_curve(anchor, delta, output, target, source)
            if curve.target_transform.kind in (LOGARITHM, ROOT):
                argument = _clip(_affine(value, 1, curve.target_transform.shift), curves.input_floors[output])
                value = (exp.Ln if curve.target_transform.kind == LOGARITHM else exp.Sqrt)(this=argument)
            value = _affine(value, curve.gain, curve.offset)
            if curve.source_transform.kind == LOGARITHM:
                value = exp.Exp(this=_clip(value, -MAX_EXPONENT, MAX_EXPONENT))
            elif curve.source_transform.kind == ROOT:
                value = _clip(value, 0) * value
            return _affine(value, 1, -curve.source_transform.shift)

        branches = []
        for rule in decode_rules(anchor, name, match, target, source):
            is_imputed = not anchor.rules.zero_is_missing[rule.rule_index]
            if rule.level is not None:
                level = target.categories[name].index(rule.level)
                condition = (_coalesce(value.copy(), exp.convert(level)) if is_imputed else value).eq(level)
            else:
                cell = _coalesce(value.copy(), _build_number(target.mean[feature])) if is_imputed else value
                lower, upper = np.clip(rule.bounds, -HUGE_FLOAT64, HUGE_FLOAT64)
                condition = exp.and_(cell >= _build_number(lower), cell < _build_number(upper))
            is_level = match in source.categories
            branches.append((condition, source.categories[match].index(rule.result) if is_level else rule.result))
        return _build_case(branches)
