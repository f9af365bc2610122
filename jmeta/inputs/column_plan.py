"""The roles of all columns of a table, from its cells, the user's options and the sources' encoders."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jmeta.inputs import roles
from jmeta.inputs.cells import fold_text
from jmeta.inputs.channels import find_channel_runs, is_spectrum
from jmeta.inputs.columns import (
    ColumnType,
    get_column_names,
    get_column_types,
    locate_columns,
    read_cells,
    read_numeric_columns,
)
from jmeta.inputs.dtypes import convert_to_plain
from jmeta.inputs.messages import format_names
from jmeta.inputs.roles import ColumnRole
from jmeta.inputs.text_column import MAX_CODE_COUNT, TextColumn

# A source's other reasons, such as "constant", say nothing about the target's column.
_INHERITED_REASONS = (roles.ID, roles.ROW_NUMBER, roles.DATES, roles.OUTSIDE_SPECTRUM, roles.TOO_MANY_CATEGORIES)


class Reference(Protocol):
    """A fitted table encoder, whose decisions apply to columns of the same name."""

    @property
    def column_names(self) -> tuple[str, ...] | None: ...
    @property
    def categories(self) -> dict[str, tuple[str, ...]]: ...
    @property
    def ignored(self) -> dict[str, str]: ...


class ColumnPlan(NamedTuple):
    """The result of `plan_columns`.

    Attributes:
        roles: The role of each column, in order.
        level_values: The cell that each level stands for, in columns where that is not the level's own text.
        notices: Conversions that the user should know of.
    """

    roles: dict[str, ColumnRole]
    level_values: dict[str, tuple[Any, ...]]
    notices: list[str]


class _Part:
    """One part of the data, with its numeric columns read as a single block."""

    def __init__(self, rows: Any, titles: Sequence[str], by_name: bool) -> None:
        self.rows = rows
        self.indices = locate_columns(rows, titles, by_name)
        self.types = get_column_types(rows)
        numeric = [name for name, index in self.indices.items() if self.types[index] is ColumnType.NUMBER]
        block = read_numeric_columns(rows, [self.indices[name] for name in numeric])
        self.numbers = dict(zip(numeric, np.asfortranarray(block).T, strict=True))

    def get_type(self, name: str) -> ColumnType:
        return self.types[self.indices[name]]

    def read_column(self, name: str) -> np.ndarray | list:
        return (
            self.numbers[name]
            if name in self.numbers
            else read_cells(self.rows, self.indices[name], self.get_type(name))
        )


def plan_columns(
    parts: Sequence[Any],
    titles: Sequence[str],
    keep_columns: Iterable[str | int],
    drop_columns: Iterable[str | int],
    references: Sequence[Reference],
    keep_all: bool,
) -> ColumnPlan:
    """Decide each column's role. The arguments are those of `TableEncoder.fit`, and `titles` names the columns."""
    is_named = get_column_names(parts[0]) is not None
    inherited = _collect_reference_roles(references) if is_named else {}
    kept = _resolve_columns(keep_columns, titles, "keep_columns")
    dropped = _resolve_columns(drop_columns, titles, "drop_columns")
    if both := sorted(kept & dropped):
        raise ValueError(f"keep_columns and drop_columns both name {format_names(both)}.")
    tables = [_Part(part, titles, is_named) for part in parts]
    plan = ColumnPlan({}, {}, [])
    for name in titles:
        reference = inherited.get(fold_text(name)) if inherited else None
        if name in dropped:
            plan.roles[name] = ColumnRole(reason=roles.DROPPED)
        elif reference and reference.reason and name not in kept:
            plan.roles[name] = reference
        else:
            present = [table for table in tables if name in table.indices]
            _plan_column(plan, name, present, reference, is_named=is_named, is_kept=name in kept, keep_all=keep_all)
    if is_named and not keep_all:
        for name in _find_non_channels(plan.roles, max(tables, key=lambda table: len(table.rows))):
            if name not in kept and fold_text(name) not in inherited:
                plan.roles[name] = ColumnRole(reason=roles.OUTSIDE_SPECTRUM)
    return plan


def _plan_column(
    plan: ColumnPlan,
    name: str,
    tables: list[_Part],
    reference: ColumnRole | None,
    *,
    is_named: bool,
    is_kept: bool,
    keep_all: bool,
) -> None:
    """Add one column to `plan`."""
    types = {table.get_type(name) for table in tables}
    if ColumnType.DATE in types:
        if is_kept:
            raise ValueError(f"keep_columns names {name!r}, which holds dates. Convert it to a number, such as days.")
        plan.roles[name] = ColumnRole(reason=roles.DATES)
        return
    keep = is_kept or reference is not None
    cells = [table.read_column(name) for table in tables]
    numbers = [part for part in cells if isinstance(part, np.ndarray)]
    is_numeric = len(numbers) == len(cells)
    expected_levels = reference.levels if reference else ()
    if expected_levels or not is_numeric:
        columns = [TextColumn(part.tolist() if isinstance(part, np.ndarray) else part) for part in cells]
        uses_expected_levels = bool(expected_levels) and roles.uses_levels(columns, expected_levels)
        if uses_expected_levels or not is_numeric:
            role = roles.infer_text_role(
                name, columns, is_declared=ColumnType.CATEGORY in types, is_named=is_named, keep=keep
            )
            if uses_expected_levels and not role.levels:
                role = ColumnRole(roles.find_levels(columns, is_declared=False))
            if keep_all:
                role = _keep_text_column(role, columns)
            _add_text_column(plan, name, role, columns)
            return
    reason = roles.find_numeric_reason(name, numbers) if is_named else ""
    plan.roles[name] = ColumnRole(reason=reason if reason == roles.EMPTY or not (keep or keep_all) else "")


def _keep_text_column(role: ColumnRole, columns: list[TextColumn]) -> ColumnRole:
    """Return the role in which a user's own model gets back exactly the cells that it was trained on."""
    holds_strings = all(
        isinstance(value, str) or not text for value, text in zip(columns[0].values, columns[0].texts, strict=True)
    )
    is_coded = role.number_format is not None and holds_strings and len(columns[0].texts) <= MAX_CODE_COUNT
    if role.levels or role.reason == roles.CONSTANT or is_coded:
        return ColumnRole(roles.find_levels(columns, is_declared=True))
    return role


def _add_text_column(plan: ColumnPlan, name: str, role: ColumnRole, columns: list[TextColumn]) -> None:
    plan.roles[name] = role
    if role.number_format:
        notices = [notice for column in columns for notice in column.describe_conversions(name, role.number_format)]
        plan.notices.extend(dict.fromkeys(notices))
    elif role.levels:
        pairs = [pair for column in columns for pair in zip(column.texts, column.values, strict=True)]
        cells = dict(reversed(pairs))
        values = tuple(convert_to_plain(cells[level]) for level in role.levels)
        if values != role.levels:
            plan.level_values[name] = values


def _collect_reference_roles(references: Sequence[Reference]) -> dict[str, ColumnRole]:
    """Return the sources' roles by folded name. A source that uses a column overrides one that ignores it."""
    inherited: dict[str, ColumnRole] = {}
    for reference in references:
        for name in getattr(reference, "column_names", None) or ():
            key = fold_text(name)
            if name not in reference.ignored:
                inherited[key] = ColumnRole(reference.categories.get(name, ()))
            elif reference.ignored[name] in _INHERITED_REASONS:
                inherited.setdefault(key, ColumnRole(reason=reference.ignored[name]))
    return inherited


def _resolve_columns(requested: Iterable[str | int] | None, titles: Sequence[str], option: str) -> set[str]:
    """Return the titles that `requested` names, in any letter case or by index."""
    names = set()
    for item in [requested] if isinstance(requested, str | int) else () if requested is None else requested:
        matches = [str(item)] if str(item) in titles else [t for t in titles if fold_text(t) == fold_text(str(item))]
        if not matches and isinstance(item, int | np.integer) and 0 <= item < len(titles):
            matches = [titles[item]]
        if not matches:
            raise ValueError(f"{option} names {item!r}, but the columns are {format_names(titles)}.")
        names.update(matches)
    return names


def _find_non_channels(column_roles: dict[str, ColumnRole], table: _Part) -> list[str]:
    """Return the columns in use that lie outside the spectrum, if most columns form one."""
    used = [name for name, role in column_roles.items() if not role.reason]
    numeric = [name for name in used if name in table.numbers and not column_roles[name].levels]
    runs = find_channel_runs(numeric)
    channels = {numeric[index] for indices, _ in runs for index in indices}
    others = [name for name in used if name not in channels]
    if not 0 < len(others) < len(channels):
        return []
    spectra = (np.stack([table.numbers[numeric[index]] for index in indices], axis=1) for indices, _ in runs)
    return others if all(map(is_spectrum, spectra, (positions for _, positions in runs))) else []
