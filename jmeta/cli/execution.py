"""Running a command: its log, its error message and its exit status."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cyclopts import App, CycloptsError

EXIT_USER_ERROR = 1
EXIT_USAGE_ERROR = 2
EXIT_BROKEN_PIPE = 141

logger = logging.getLogger("jmeta")


def execute_command(app: App, tokens: Sequence[str]) -> int:
    """Run one command line, and return its exit status. A command may return a status of its own."""
    try:
        with _log_to_stderr():
            status = app(tokens, print_error=False, exit_on_error=False, result_action="return_value")
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return EXIT_BROKEN_PIPE
    except CycloptsError as error:
        error.verbose = False
        _print_error(error)
        return EXIT_USAGE_ERROR
    except (ValueError, OSError, FloatingPointError) as error:
        _print_error(error)
        return EXIT_USER_ERROR
    return status or 0


@contextmanager
def prefix_errors(*paths: Path | None) -> Iterator[None]:
    """Put `paths` before the message of a ValueError, since the library knows the files only as X."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{', '.join(map(str, filter(None, paths)))}: {error}") from error


def log_notices(notices: Iterable[str]) -> None:
    """Show what a reader skipped or assumed."""
    for notice in notices:
        logger.warning("%s", notice)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    shown_messages = set()

    def is_new_message(record: logging.LogRecord) -> bool:  # Two passes over one file give the same warnings.
        is_new = record.getMessage() not in shown_messages
        shown_messages.add(record.getMessage())
        return is_new

    handler.addFilter(is_new_message)
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _print_error(error: Exception) -> None:
    message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
    print("jmeta: error:", *filter(None, map(str.strip, message.splitlines())), file=sys.stderr)
