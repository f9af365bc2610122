"""The settings under which jmeta imports, traces and compiles JAX code."""

__lazy_modules__ = ["jax"]

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any

import jax

from jmeta.control import is_traced

MAX_CACHED_PROGRAMS = 128


@contextmanager
def defer_submodules(*packages: str) -> Iterator[None]:
    """Within the context, make the imports in the `__init__.py` of these `packages` lazy."""
    if not hasattr(sys, "set_lazy_imports"):  # Accelerator images have Python 3.12.
        yield
        return
    mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, name, fromlist: importer in packages)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)


def with_jax_settings[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in float32 with implicit rank promotion, whatever the user's global JAX settings are.

    Matrix products are true float32. GPUs and TPUs need "highest" precision for that. A CPU does not, and with it
    XLA would copy every transposed operand, which makes a Sinkhorn iteration ten times slower.
    """

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        precision = "default" if jax.default_backend() == "cpu" else "highest"
        with jax.default_matmul_precision(precision), jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
            return function(*args, **kwargs)

    return run


def get_compiler_options() -> dict[str, int]:
    """Return XLA's options. On many small kernels, LLVM's second level adds half to compilation and no speed."""
    return {"xla_backend_optimization_level": 0 if jax.config.read("jax_disable_most_optimizations") else 1}


@lru_cache(MAX_CACHED_PROGRAMS)
def compile_function(function: Callable[..., Any], static_count: int = 0) -> Callable[..., Any]:
    """Return `function` under `jax.jit` and `with_jax_settings`, with its first `static_count` arguments static."""
    static_argnums = tuple(range(static_count))
    outermost = jax.jit(function, static_argnums=static_argnums, compiler_options=get_compiler_options())
    nested = jax.jit(function, static_argnums=static_argnums)  # Only the outermost `jit` may have compiler options.
    return with_jax_settings(lambda *args: (nested if is_traced(args[static_count:]) else outermost)(*args))
