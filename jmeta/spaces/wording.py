"""Maps in the user's names and units."""

from jmeta.inputs.tables import TableEncoder

NEGLIGIBLE_SHARE = 1e-3


def format_number(value: float) -> str:
    """Return three significant digits, with a typographic minus sign."""
    return f"{float(f'{value:.3g}'):g}".replace("-", "−")


def format_term(value: float, magnitude: float, suffix: str = "") -> str:
    """Return a further term of a sum, or nothing if it is negligible relative to `magnitude`."""
    if abs(value) <= NEGLIGIBLE_SHARE * magnitude:
        return ""
    return f" {'+' if value > 0 else '−'} {format_number(abs(value))}{suffix}"


def format_feature_names(target: TableEncoder, source: TableEncoder, index: int, source_index: int) -> tuple[str, str]:
    """Return a target and a source feature's names, each with its side where that could be ambiguous."""
    target_name, source_name = target.names[index], source.names[source_index]
    if target_name in source.names or source_name in target.names:
        return f"target `{target_name}`", f"source `{source_name}`"
    return f"`{target_name}`", f"`{source_name}`"


def describe_conversion(
    target: TableEncoder, source: TableEncoder, index: int, source_index: int, slope: float, intercept: float
) -> tuple[str, dict[str, object]]:
    """Return a line and facts for `source[source_index] = slope * target[index] + intercept` in canonical units."""
    if index < 0:
        name = source.names[source_index]
        return f"source `{name}` has no match", {"target": None, "source": name}
    target_name, source_name = format_feature_names(target, source, index, source_index)
    facts: dict[str, object] = {"target": target.names[index], "source": source.names[source_index]}
    if slope == 0:
        return f"{target_name} stands for {source_name}, but one of them is constant", facts
    gain = target.scale / source.scale / float(slope)
    offset = float(target.mean[index] - gain * (source.mean[source_index] + source.scale * float(intercept)))
    line = f"{target_name} is {source_name} × {format_number(gain)}{format_term(offset, abs(target.mean[index]))}"
    return line, facts | {"gain": gain, "offset": offset}
