"""The limit on BLAS threads ends with the last fit that needs it."""

from threadpoolctl import threadpool_info, threadpool_limits

import jmeta
from jmeta.spaces.registry import SPACES
from jmeta.threads import limit_blas_threads


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_limits_restore_the_thread_count_when_both_have_ended():
    with threadpool_limits(2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_thread_counts() == {2}


def test_small_fit_uses_one_thread_and_restores_the_count(table):
    counts = set()

    def count_parameters(problem):
        counts.update(get_thread_counts())
        return 10

    space = SPACES["scale"]._replace(complexity=count_parameters)
    with threadpool_limits(2):
        jmeta.MetaphorClassifier(table.source, spaces=space).fit(table.x[:9], table.y[:9])
        assert (counts, get_thread_counts()) == ({1}, {2})
