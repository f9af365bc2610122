"""Run many jobs together: calls of one shape share one `jit(shard_map(vmap))` over the local devices."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jmeta.backend import MAX_CACHED_PROGRAMS, with_jax_settings
from jmeta.processes import run_host_calls
from jmeta.scheduling import Call, Job, gather_jobs, run_call, run_job

CPU_WIDTH = 4  # Calls in one device's `vmap`. A wider one would leave a CPU's cache.
ACCELERATOR_WIDTH = 64
CPU_CHUNKS_PER_BATCH = 2  # Jobs diverge, and a batch of several chunks needs less padding.
MEMORY_SHARE = 0.2  # Of a device, for one chunk. A sweep keeps several in flight.
MAX_SHARED_TREES = 16  # Kept on the devices between calls.
MAX_COMPILER_THREADS = 8
CGROUP_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
CALL_AXIS = "calls"

_compiler = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_COMPILER_THREADS), "jmeta-compiler")
_cache_lock = threading.Lock()


class _SharedTree:
    """A subtree that many calls have in common. It is compared by identity."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree

    def __hash__(self) -> int:
        return id(self.tree)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SharedTree) and self.tree is other.tree


class _Signature(NamedTuple):
    """What calls have in common if they share a program. `leaves` holds `(shape, dtype)`, or None for a shared tree."""

    function: Callable[..., Any]
    static: tuple[Hashable, ...]
    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype] | None, ...]


def run_jobs[Result](jobs: Iterable[Job[Result]], batch_size: int) -> list[Result]:
    """Run `jobs` in lockstep.

    Args:
        jobs: Generators of calls, such as `fit_plan(plan)`.
        batch_size: The usual number of jobs. Fewer are padded to it, which is quicker than compiling for them.

    Returns:
        Each job's result, in order.
    """
    return run_job(gather_jobs(jobs), partial(run_calls, batch_size=batch_size))


@with_jax_settings
def run_calls(calls: Sequence[Call], batch_size: int) -> list[Any]:
    """Return each call's result as NumPy arrays. All groups are dispatched before any result is fetched."""
    if batch_size == 1:
        return list(map(run_call, calls))
    devices = get_devices()[:batch_size]
    mesh = Mesh(np.array(devices), CALL_AXIS)
    width = min(1 << ((batch_size - 1) // len(devices)).bit_length(), _get_max_width(devices[0]))

    groups: dict[tuple, dict[int, list]] = defaultdict(dict)
    for index, call in enumerate(calls):
        if not call.is_host_only and should_compile(call, devices[0]):
            signature, shared, leaves = _flatten_call(call)
            groups[signature, shared][index] = leaves

    launches = []
    for (signature, shared), members in groups.items():
        with _cache_lock:
            trees = tuple(_copy_to_devices(entry, mesh) for entry in shared)
            leaves, structure = jax.tree.flatten(trees)
            shared_types = structure, tuple(map(_get_array_type, leaves))
            launches.append((_submit_compilation(signature, shared_types, mesh, width), signature, trees, members))

    in_flight = []
    for compilation, signature, trees, members in launches:
        program, size = compilation.result()
        for indices in batched(members, size):
            stacked = _stack_leaves(signature, [members[index] for index in indices], size)
            in_flight.append((indices, jax.copy_to_host_async(program(trees, stacked))))

    dispatched = {index for indices, _ in in_flight for index in indices}
    host_calls = {index: call for index, call in enumerate(calls) if call.is_host_only}
    results = dict(zip(host_calls, run_host_calls(list(host_calls.values())), strict=True))
    for index in set(range(len(calls))) - dispatched - host_calls.keys():
        results[index] = run_call(calls[index])
    for indices, outputs in in_flight:
        results.update(zip(indices, _unstack_tree(outputs, len(indices)), strict=True))
    return [results[index] for index in range(len(calls))]


def should_compile(call: Call, device: jax.Device) -> bool:
    """Return whether a batch on `device` compiles `call`. If not, the call runs as it does in a single fit.

    On a CPU, compiling more saves no time: a single fit already compiles the loss, which is most of the work.
    """
    return device.platform != "cpu" or not call.supports_numpy


def get_batch_size() -> int:
    """Return the number of jobs that keeps every local device busy."""
    devices = get_devices()
    chunk_count = CPU_CHUNKS_PER_BATCH if devices[0].platform == "cpu" else 1
    return len(devices) * chunk_count * _get_max_width(devices[0])


def get_devices() -> list[jax.Device]:
    """Return the local devices, or only the one that `jax.default_device` has selected in this thread."""
    selected = jax.default_device.value
    return [selected] if isinstance(selected, jax.Device) else jax.local_devices(backend=selected)


def get_memory_limit(device: jax.Device) -> float:
    """Return the bytes that `device` can hold. Without a reported limit, it is a share of host memory."""
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf]
    for path in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
            limits.append(int(path.read_text()))
    return min(limits) / jax.local_device_count(device.platform)


def _get_max_width(device: jax.Device) -> int:
    return CPU_WIDTH if device.platform == "cpu" else ACCELERATOR_WIDTH


def _is_shared(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "is_shared")


def _get_array_type(leaf: Any) -> tuple[tuple[int, ...], np.dtype]:
    array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return array.shape, array.dtype


def _flatten_call(call: Call) -> tuple[_Signature, tuple[_SharedTree, ...], list[Any]]:
    """Return the call's signature, its shared trees and its other leaves."""
    nodes, structure = jax.tree.flatten(call.args, _is_shared)
    types = tuple([None if isinstance(node, tuple) else _get_array_type(node) for node in nodes])
    shared = tuple([_SharedTree(node) for node in nodes if isinstance(node, tuple)])
    leaves = [node for node in nodes if not isinstance(node, tuple)]
    return _Signature(call.function, call.static, structure, types), shared, leaves


def _stack_leaves(signature: _Signature, members: list[list[Any]], size: int) -> list[np.ndarray]:
    """Stack each leaf of `members`, and pad with copies of the first member to `size`."""
    columns = zip(*members, *members[:1] * (size - len(members)), strict=True)
    dtypes = (jax.dtypes.canonicalize_dtype(dtype) for _, dtype in filter(None, signature.leaves))
    return [np.array(column, dtype) for column, dtype in zip(columns, dtypes, strict=True)]


def _unstack_tree(stacked: Any, count: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(stacked)
    return list(map(structure.unflatten, zip(*(np.asarray(leaf)[:count].copy() for leaf in leaves), strict=True)))


@lru_cache(MAX_SHARED_TREES)
def _copy_to_devices(shared: _SharedTree, mesh: Mesh) -> Any:
    return jax.device_put(jax.tree.map(np.asarray, shared.tree), NamedSharding(mesh, PartitionSpec()))


@lru_cache(MAX_CACHED_PROGRAMS)
def _submit_compilation(*arguments: Any) -> Future[tuple[Any, int]]:
    """Threads that need the same program wait for one compilation, and different programs compile in parallel."""
    return _compiler.submit(_compile_program, *arguments)


@with_jax_settings
def _compile_program(signature: _Signature, shared_types: tuple, mesh: Mesh, width: int) -> tuple[Any, int]:
    """Return the program, narrowed until it fits in memory, and the number of calls that it takes."""

    def call_function(shared: tuple, leaves: list) -> Any:
        shared_nodes, other_nodes = iter(shared), iter(leaves)
        nodes = [next(shared_nodes if entry is None else other_nodes) for entry in signature.leaves]
        return signature.function(*signature.static, *signature.structure.unflatten(nodes))

    def describe_array(shape: tuple[int, ...], dtype: np.dtype, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype), sharding=NamedSharding(mesh, spec))

    size = width * mesh.size
    replicated, split = PartitionSpec(), PartitionSpec(CALL_AXIS)
    shared = shared_types[0].unflatten(describe_array(shape, dtype, replicated) for shape, dtype in shared_types[1])
    stacked = [describe_array((size, *shape), dtype, split) for shape, dtype in filter(None, signature.leaves)]
    # Under shard_map each device runs its own calls, and never waits for another.
    mapped = jax.vmap(call_function, (None, 0), axis_size=width)
    sharded = jax.shard_map(mapped, mesh=mesh, in_specs=(replicated, split), out_specs=split, check_vma=False)
    program = jax.jit(sharded).lower(shared, stacked).compile()

    if width == 1 or (usage := program.memory_analysis()) is None:
        return program, size
    required = usage.argument_size_in_bytes + usage.temp_size_in_bytes + usage.output_size_in_bytes
    available = MEMORY_SHARE * get_memory_limit(mesh.devices[0])
    if required <= available:
        return program, size
    max_width = max(int(width * available / required), 1)
    return _compile_program(signature, shared_types, mesh, 1 << (max_width.bit_length() - 1))
