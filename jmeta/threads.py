"""A limit on the threads of BLAS, whose idle workers spin and take the cores from XLA's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: set[object] = set()
_limit = ExitStack()
_get_controller = cache(ThreadpoolController)  # It scans the loaded libraries, which takes milliseconds.


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread. The setting is global, so the last of several overlapping contexts restores it."""
    token = object()
    with _lock:
        if not _holders:
            _limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _holders.add(token)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(token)
            if not _holders:
                _limit.close()
