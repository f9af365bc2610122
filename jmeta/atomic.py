"""Atomic file output."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

type PathLike = str | os.PathLike[str]

_STANDARD_OUTPUT_DESCRIPTORS = (1, 2)
_NEW_FILE_PERMISSIONS = 0o666  # Before the umask, as in `open`.
_PRIVATE_PERMISSIONS = 0o600


@contextmanager
def open_atomic(path: PathLike, mode: Literal["w", "wb"] = "w") -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` when the block exits without an exception.

    An existing file keeps its permissions, and a symbolic link keeps pointing to its target. A pipe, a device or a
    standard stream (`/dev/stdout`) cannot be replaced, so it is written directly.

    Args:
        path: The output file.
        mode: "w" for UTF-8 text without newline translation, or "wb" for bytes.

    Yields:
        The file object to write to.

    Raises:
        OSError: If the directory does not exist, `path` is read-only or a write fails. `path` is then unchanged.
    """
    options: dict[str, Any] = {} if mode == "wb" else {"encoding": "utf-8", "newline": ""}
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        status = None
    descriptor = None if status is None else _find_standard_descriptor(status)
    if descriptor is not None or (status is not None and not stat.S_ISREG(status.st_mode)):
        descriptor = os.open(path, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
        with os.fdopen(descriptor, mode, **options) as file:
            yield file
        return

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK) or (status is not None and not os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    temporary_path = target.with_name(f".jmeta-{secrets.token_hex(8)}.tmp")
    temporary_path.touch(_NEW_FILE_PERMISSIONS if status is None else _PRIVATE_PERMISSIONS, exist_ok=False)
    try:
        with temporary_path.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if status is not None:
            _copy_permissions(status, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _find_standard_descriptor(status: os.stat_result) -> int | None:
    """Return the descriptor of standard output or standard error if it is open on the file with this `status`."""
    for descriptor in _STANDARD_OUTPUT_DESCRIPTORS:
        with suppress(OSError):  # The descriptor may be closed.
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # Any member may set the group, but only root may set the owner.
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    path.chmod(stat.S_IMODE(status.st_mode))
