"""Times one case in this process, and prints one JSON line for each call: worker CASE SCALE..."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout

from experiments.timings.cases import CASES
from experiments.timings.protocol import Call, Case, Timing

MAX_REPEATS = 5
REPEAT_BUDGET_SECONDS = 0.5  # A later time is the median of the repeats that start within this time.
MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def time_case(case: Case, scale: int) -> Iterator[Timing]:
    """Yield each call's timing. A call may fail alone, but a failure between calls ends the case."""
    reference_seconds = None
    try:
        for call in case.generate_calls(scale):
            timing = time_call(call, scale)
            yield timing if call.is_reference else timing._replace(reference_seconds=reference_seconds)
            if call.is_reference:
                reference_seconds = timing.later_seconds
    except Exception as error:
        yield Timing("setup", scale, failure=describe_error(error))


def time_call(call: Call, scale: int) -> Timing:
    """Time the first call, and then later ones."""
    try:
        first_seconds = measure_seconds(call.function) if call.is_repeated else None
        later_times = [measure_seconds(call.function)]
        while len(later_times) < MAX_REPEATS and sum(later_times) < REPEAT_BUDGET_SECONDS:
            later_times.append(measure_seconds(call.function))
    except Exception as error:
        return Timing(call.name, scale, failure=describe_error(error))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAX_RSS_UNIT_BYTES
    return Timing(call.name, scale, first_seconds, statistics.median(later_times), peak_gigabytes=peak_bytes / 1e9)


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def describe_error(error: Exception) -> str:
    """Return the type and the message of `error`, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def report_case(case_name: str, *scales: str) -> None:
    """Print the case's timings to standard output, and whatever its calls print to standard error."""
    output = sys.stdout
    with redirect_stdout(sys.stderr):
        for scale in scales:
            for timing in time_case(CASES[case_name], int(scale)):
                print(json.dumps(timing._asdict()), file=output, flush=True)


if __name__ == "__main__":
    report_case(*sys.argv[1:])
