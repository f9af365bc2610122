"""The commands' persistent cache of compiled code."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

MAX_CACHE_BYTES = 2**28

_CACHE_WARNING = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def enable_compilation_cache() -> None:
    """Turn on JAX's persistent cache for this process and its children. Call it before JAX is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # The user's own directory may hold other programs' entries.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(user_cache_path("jmeta") / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    directory = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *details: Any, **named_details: Any) -> None:
        # JAX reports a damaged entry only by a warning. It then compiles again, but writes only if the entry is gone.
        if not (match := _CACHE_WARNING.match(str(message))):
            show_warning(message, *details, **named_details)
        elif match[1] == "reading":
            _remove_entries(directory, match[2])

    warnings.showwarning = handle_warning
    warnings.filterwarnings("always", _CACHE_WARNING.pattern)


def _remove_entries(directory: Path, program_name: str) -> None:
    """Remove all entries of one function, since the warning does not say which of its shapes is damaged."""
    with suppress(OSError):  # The directory may be read-only.
        for path in directory.glob(f"{glob.escape(program_name)}-*"):
            path.unlink(missing_ok=True)
