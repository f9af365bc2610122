"""Worker processes for a batch's slow host calls, which would otherwise leave an accelerator idle."""

import multiprocessing
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from jmeta.scheduling import Call, run_call

MIN_CPU_COUNT = 4
MAX_PROCESS_COUNT = 16
MIN_CALL_COUNT = 32  # A CPU's batches are smaller, and its cores are busy with the compiled calls.
MIN_CALL_SECONDS = 0.01  # A shorter call is quicker to run than to send.
IDLE_TIMEOUT_SECONDS = 120
WORKER_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_host_calls(calls: Sequence[Call]) -> list[Any]:
    """Return each call's result. Where a function has many calls and the first is slow, workers run the others."""
    groups = defaultdict(list)
    for index, call in enumerate(calls):
        groups[call.function].append(index)
    results = {}
    futures: dict[int, Future] = {}
    for first, *others in groups.values():
        start = time.thread_time()
        results[first] = run_call(calls[first])
        is_slow = time.thread_time() - start >= MIN_CALL_SECONDS
        if is_slow and len(others) + 1 >= MIN_CALL_COUNT and _can_start_workers():
            futures |= {index: _get_executor().submit(run_call, calls[index]) for index in others}
        else:
            results |= {index: run_call(calls[index]) for index in others}
    results |= {index: future.result() for index, future in futures.items()}
    return [results[index] for index in range(len(calls))]


def _can_start_workers() -> bool:
    """A daemon process, such as a Dask worker, cannot have children."""
    return cpu_count() >= MIN_CPU_COUNT and not multiprocessing.current_process().daemon


@cache
def _get_executor() -> ProcessPoolExecutor:
    """Loky starts new interpreters. A fork is unsafe once JAX runs, and `multiprocessing` would rerun the script."""
    process_count = min(cpu_count() - 1, MAX_PROCESS_COUNT)
    return ProcessPoolExecutor(process_count, timeout=IDLE_TIMEOUT_SECONDS, env=WORKER_ENVIRONMENT)
