"""What a case yields, and what a worker reports."""

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Call(NamedTuple):
    """One operation to time.

    Attributes:
        is_reference: The case's following calls are also reported as multiples of this one's later time.
        is_repeated: False for a long call that compiles nothing new, whose one time is reported as the later time.
    """

    name: str
    function: Callable[[], object]
    is_reference: bool = False
    is_repeated: bool = True


class Case(NamedTuple):
    """Calls that run in order in one new process.

    Attributes:
        generate_calls: Takes the scale, a multiple of the usual number of rows.
        is_scalable: False for a case that runs only at scale 1.
    """

    generate_calls: Callable[[int], Iterator[Call]]
    is_scalable: bool = True


class Timing(NamedTuple):
    """The wall-clock times of one call, or its `failure`. `peak_gigabytes` is the worker's peak memory so far."""

    call: str
    scale: int
    first_seconds: float | None = None
    later_seconds: float | None = None
    reference_seconds: float | None = None
    peak_gigabytes: float | None = None
    failure: str | None = None
