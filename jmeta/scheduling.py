"""Jobs: generators that yield calls of pure functions, so that one piece of code serves a single fit and a batch.

`results = yield calls` hands the calls to a runner. `run_job` executes them at once, on NumPy arrays.
`jmeta.batching.run_jobs` collects those of many jobs, and compiles the calls of one shape into one `vmap`.
"""

__lazy_modules__ = ["jmeta.backend", "jmeta.control"]

from collections.abc import Callable, Generator, Hashable, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple

from jmeta.backend import compile_function
from jmeta.control import fetch_tree


class Call(NamedTuple):
    """`function(*static, *args)`, where `function` is pure and `args` are pytrees of arrays.

    Attributes:
        supports_numpy: Whether `function` runs without compilation.
        description: What a progress display shows during the call.
        is_host_only: Whether `function` cannot be traced. Its `args` may then be any objects.
    """

    function: Callable[..., Any]
    static: tuple[Hashable, ...]
    args: tuple[Any, ...]
    supports_numpy: bool = True
    description: str = ""
    is_host_only: bool = False


type Job[Result] = Generator[list[Call], list[Any], Result]


def run_call(call: Call) -> Any:
    """Execute `call`, and return NumPy arrays."""
    if call.supports_numpy:
        return call.function(*call.static, *call.args)
    return fetch_tree(compile_function(call.function, len(call.static))(*call.static, *call.args))


def run_job[Result](job: Job[Result], run_calls: Callable[[list[Call]], Iterable[Any]] | None = None) -> Result:
    """Run `job` to its end. `run_calls` executes each list of calls, by default one at a time."""
    results = None
    while True:
        try:
            calls = job.send(results)  # type: ignore[arg-type]
        except StopIteration as stop:
            return stop.value
        results = list(run_calls(calls) if run_calls else map(run_call, calls))


def gather_jobs[Result](jobs: Iterable[Job[Result]]) -> Job[list[Result]]:
    """Advance `jobs` in lockstep, yielding their calls together, and return their results in order."""
    pending = dict(enumerate(jobs))
    replies: dict[int, Any] = dict.fromkeys(pending)
    results: dict[int, Result] = {}
    while pending:
        requests = {}
        for index, job in pending.items():
            try:
                requests[index] = job.send(replies[index])
            except StopIteration as stop:
                results[index] = stop.value
        pending = {index: pending[index] for index in requests}
        if requests:
            outputs = iter((yield list(chain.from_iterable(requests.values()))))
            replies = {index: list(islice(outputs, len(calls))) for index, calls in requests.items()}
    return [results[index] for index in sorted(results)]
