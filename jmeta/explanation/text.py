"""The sentences of an explanation, which the printed text and the HTML page share."""

from jmeta.explanation.record import COVERAGE, ExplanationData, Interval, RankingEntry

MAX_DETAILS = 24
MAX_HEADLINE_MATCHES = 12
UNCERTAIN_MARK = "(uncertain"
MAX_DECIMAL_RATE = 0.095  # A smaller rate is printed with one decimal.
WIDE_RATE_INTERVAL = 0.2
WIDE_INTERVAL_RATIO = 2.0  # Of a root mean square's upper limit to its lower limit.
MIN_CLEAR_PROBABILITY = 0.75  # From this posterior probability up, metaphors count as helping.


def format_explanation(data: ExplanationData) -> str:
    """Return the finding, the expected error and the next step, followed by the evidence and the notices."""
    paragraphs = [
        [format_headline(data), *(f"  {line}" for line in _truncate_details(get_shown_details(data)))],
        [describe_error(data), describe_weights(data), *suggest_next_steps(data)],
        _format_ranking(data),
        [describe_error_terms(data), *data.notices],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def format_headline(data: ExplanationData) -> str:
    """Return the top-ranked metaphor, preceded by a caveat unless the evidence supports it."""
    if data.mode == "target only":
        return "This model uses no metaphor: it learns from the target's rows alone."
    if data.matches:
        matches = [f"{target} is like {source}" for target, source in data.matches.items()]
        if len(matches) > MAX_HEADLINE_MATCHES:
            matches[MAX_HEADLINE_MATCHES:] = [f"and so on for {len(matches) - MAX_HEADLINE_MATCHES} more labels"]
        finding = f"{', '.join(matches)}, {data.summary} (the {data.space} space, from {data.source})."
    else:
        finding = f"The target is like {data.source}, {data.summary} (the {data.space} space)."
    if data.helps is not False:
        return finding
    if compares_target_only(data):
        return f"No metaphor helps clearly on these rows. The closest: {finding}"
    return f"No metaphor makes these rows clearly resemble the source's. The closest: {finding}"


def get_shown_details(data: ExplanationData) -> tuple[str, ...]:
    """Return the map's lines, unless the model uses no map."""
    return () if data.mode == "target only" else data.details


def compares_target_only(data: ExplanationData) -> bool:
    """Return whether the ranking includes the target-only learner, which needs labeled rows or pairs."""
    return any(entry.source is None for entry in data.ranking)


def describe_error(data: ExplanationData) -> str:
    """Return how well the model will do, or why that is unknown."""
    if data.error is not None and data.target_only_error is not None:
        return (
            f"{'Root mean square error' if data.is_numeric else 'Error'}: {format_interval(data, data.error)}. "
            f"From the target alone: {format_interval(data, data.target_only_error)}. "
            f"Both are {format_percent(COVERAGE)} intervals."
        )
    if not data.ranking:
        return "The model was saved without cross-validation, so it has no error estimate and no ranking."
    return (
        "Without labeled rows, the error cannot be estimated, and nothing shows that y means the same on both sides "
        "or rules out another map that fits equally well."
    )


def describe_weights(data: ExplanationData) -> str:
    """Return where the prediction comes from."""
    if data.mode == "target only":
        return "The metaphors were removed by without_metaphor()."
    if data.mode == "single":
        sentence = "This metaphor predicts alone, whatever the evidence."
        if not compares_target_only(data):
            return sentence
        probability = format_percent(sum(entry.probability for entry in data.ranking if entry.source is not None))
        return f"{sentence} Against the target alone, metaphors have a probability of {probability}."
    if not compares_target_only(data):
        return "Metaphors make the whole prediction, and their probabilities only compare them with each other."
    return f"Metaphors make {format_percent(data.metaphor_share)} of the prediction."


def suggest_next_steps(data: ExplanationData) -> list[str]:
    """Return what the user can do to improve or verify the model."""
    if data.mode == "target only":
        return []
    steps = []
    if any(UNCERTAIN_MARK in line for line in data.details):
        steps.append("check the matches that are marked uncertain")
    if not data.ranking:
        steps.append("call explain() before save() to store the estimates")
    elif data.error is None:
        steps.append("label a few rows and fit again, to measure the error")
    elif not data.helps and data.mode == "single":
        steps.append('fit with spaces="auto", which can fall back on the target alone')
    elif not data.helps:
        steps.append("label more rows, or try a source that is closer to the target")
    elif _is_wide(data.error, data.is_numeric):
        steps.append("add labeled rows, to narrow the interval")
    return [f"Next: {'; '.join(steps)}."] if steps else []


def describe_error_terms(data: ExplanationData) -> str:
    """Return the Metaphor Theorem's two errors, each with its meaning."""
    sentence = (
        f"The source's model has an error of {format_error(data, data.source_error)} on its own held-out rows (ε_s)"
    )
    if data.epsilon is None:
        return f"{sentence}."
    return f"{sentence}, and about {format_error(data, data.epsilon)} on mapped target rows (ε)."


def format_error(data: ExplanationData, error: float | None) -> str:
    """Return a rate as a percentage, a root mean square with three digits, and a dash for None."""
    if error is None:
        return "–"
    if data.is_numeric:
        return f"{float(f'{error:.3g}'):g}"
    return f"{100 * error:.1f} %" if 0 < error < MAX_DECIMAL_RATE else format_percent(error)


def format_interval(data: ExplanationData, interval: Interval) -> str:
    """Return both limits of an error."""
    return f"{format_error(data, interval.low)} to {format_error(data, interval.high)}"


def format_percent(share: float) -> str:
    """Return a share as a whole percentage."""
    return f"{100 * share:.0f} %"


def format_candidate_name(data: ExplanationData, entry: RankingEntry) -> str:
    """Return the entry's space, with its source if there are several."""
    has_several_sources = len({other.source for other in data.ranking} - {None}) > 1
    return f"{entry.space} from {entry.source}" if has_several_sources and entry.source is not None else entry.space


def _is_wide(interval: Interval, is_numeric: bool) -> bool:
    if is_numeric:
        return interval.high > WIDE_INTERVAL_RATIO * interval.low
    return interval.high - interval.low > WIDE_RATE_INTERVAL


def _truncate_details(details: tuple[str, ...]) -> tuple[str, ...]:
    if not (hidden := details[MAX_DETAILS:]):
        return details
    uncertain_count = sum(UNCERTAIN_MARK in line for line in hidden)
    suffix = f", {uncertain_count} of them uncertain" if uncertain_count else ""
    return (*details[:MAX_DETAILS], f"… and {len(hidden)} more{suffix}")


def _format_ranking(data: ExplanationData) -> list[str]:
    if not data.ranking:
        return []
    rows = [("", "probability", "held-out error")] + [
        (
            format_candidate_name(data, entry),
            format_percent(entry.probability),
            format_error(data, entry.held_out_error),
        )
        for entry in data.ranking
    ]
    width = max(len(name) for name, _, _ in rows)
    has_errors = any(entry.held_out_error is not None for entry in data.ranking)
    return [f"{name:{width}}  {share:>11}" + (f"  {error:>14}" if has_errors else "") for name, share, error in rows]
