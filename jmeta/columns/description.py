"""One line of text, and the same as plain values, for each column of a `ColumnMap`."""

import math
from typing import Any

from jmeta.columns import units
from jmeta.columns.decoding import (
    DecodedCurve,
    DecodedRule,
    Transform,
    decode_curve,
    decode_rules,
    list_matches,
    round_significant,
)
from jmeta.columns.mapping import LINEAR, LOGARITHM, SETTLED_PROBABILITY, ColumnMap
from jmeta.columns.table import HUGE_FLOAT64

MAX_LISTED_LEVELS = 12
NEGLIGIBLE_OFFSET = 1e-3  # Relative to the column's mean.
LEVEL_DIGITS = 6

type Facts = dict[str, Any]


def describe_columns(anchor: ColumnMap, delta: Any, target: Any, source: Any) -> list[tuple[str, Facts]]:
    """Describe each source column in order, and then each target column that has no match.

    The facts of a match hold "target", "source", "probability", "settled" and "runner_up". A numeric match adds "gain"
    and "offset", for which target = source * gain + offset after any "target_transform" and "source_transform", and
    may name a "conversion". A match of levels adds "levels", a list of [target value, source value].
    """
    matches = list_matches(anchor, target, source)
    source_names = {span.start: name for name, span in source.feature_slices.items()}
    lines = []
    for match, span in source.feature_slices.items():
        if (name := matches.get(match)) is None:
            lines.append((f"source `{match}` has no match", {"target": None, "source": match, "settled": True}))
            continue
        labels = f"`{name}`", f"`{match}`"
        if name in source.titles or match in target.titles:
            labels = f"target `{name}`", f"source `{match}`"
        if anchor.curves.is_used[span.start]:
            curve = decode_curve(anchor, delta, span.start, target, source)
            text, facts = _describe_curve(curve, *labels, abs(target.mean[target.feature_slices[name].start]))
            if anchor.curves.is_conversion[span.start] and (conversion := _name_conversion(curve, name, match)):
                text += f" ({conversion})"
                facts["conversion"] = conversion
        else:
            text, facts = _describe_rules(decode_rules(anchor, name, match, target, source), *labels)
        feature = target.feature_slices[name].start
        probability = float(anchor.probabilities[feature])
        is_settled = probability >= SETTLED_PROBABILITY
        runner_up = None if is_settled else source_names.get(int(anchor.runners_up[feature]))
        if not is_settled:
            text += " (uncertain)" if runner_up is None else f" (uncertain; runner-up: `{runner_up}`)"
        certainty = {"probability": round(probability, 3), "settled": is_settled, "runner_up": runner_up}
        lines.append((text, {"target": name, "source": match} | facts | certainty))
    used_names = set(matches.values())
    lines += [
        (f"target `{name}` is not used", {"target": name, "source": None})
        for name in target.titles
        if name not in used_names
    ]
    return lines


def _format_number(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):g}".replace("-", "−")


def _format_transform(transform: Transform, label: str) -> str:
    if transform.kind == LINEAR:
        return label
    argument = f"{label} + {transform.shift:g}" if transform.shift else label
    return f"{'log' if transform.kind == LOGARITHM else 'sqrt'}({argument})"


def _describe_curve(curve: DecodedCurve, label: str, source_label: str, mean: float) -> tuple[str, Facts]:
    if curve.gain == 0:
        return f"{label} stands for {source_label}, but one of them is constant", {}
    gain, offset = round_significant(1 / curve.gain), round_significant(-curve.offset / curve.gain)
    facts: Facts = {"gain": gain, "offset": offset}
    transforms = {"target_transform": curve.target_transform, "source_transform": curve.source_transform}
    facts |= {key: _format_transform(each, "x") for key, each in transforms.items() if each.kind != LINEAR}
    is_power_law = curve.target_transform == curve.source_transform == Transform(LOGARITHM)
    if is_power_law and abs(offset) < math.log(HUGE_FLOAT64):
        return f"{label} is {source_label}^{_format_number(gain)} × {_format_number(math.exp(offset))}", facts
    text = _format_transform(curve.target_transform, label)
    text += f" is {_format_transform(curve.source_transform, source_label)}"
    if gain != 1:
        text += f" × {_format_number(gain)}"
    if abs(offset) > NEGLIGIBLE_OFFSET * mean * (curve.target_transform.kind == LINEAR and gain != 1):
        text += f" {'+' if offset > 0 else '−'} {_format_number(abs(offset))}"
    return (f"{text}, unchanged" if facts == {"gain": 1, "offset": 0} else text), facts


def _name_conversion(curve: DecodedCurve, name: str, match: str) -> str | None:
    if known := units.find_known_conversion(name, match, curve.gain, curve.offset):
        return units.format_conversion(*known[0][:2])
    from_unit, to_unit = units.split_unit(name)[1], units.split_unit(match)[1]
    return units.format_conversion(from_unit, to_unit) if from_unit and to_unit else None


def _describe_rules(rules: list[DecodedRule], label: str, source_label: str) -> tuple[str, Facts]:
    is_ranges = any(math.isinf(bound) for rule in rules for bound in rule.bounds)
    levels = [[_get_rule_input(rule, is_ranges), rule.result] for rule in rules]
    texts = [
        [value if isinstance(value, str) else _format_number(value, LEVEL_DIGITS) for value in pair] for pair in levels
    ]
    if all(first == second for first, second in texts):
        return f"{label} is {source_label}, unchanged", {"levels": levels}
    listed = ", ".join(" → ".join(pair) for pair in texts[:MAX_LISTED_LEVELS])
    if len(texts) > MAX_LISTED_LEVELS:
        listed += f" and {len(texts) - MAX_LISTED_LEVELS} more"
    return f"{label} is {source_label}: {listed}", {"levels": levels}


def _get_rule_input(rule: DecodedRule, is_range: bool) -> str | float:
    lower, upper = rule.bounds
    if rule.level is not None:
        return rule.level
    if is_range:
        return f"[{_format_number(lower)}, {_format_number(upper)})"
    return round_significant((lower + upper) / 2, 100 * (upper - lower))
