"""Where batches run: on threads of this process, or on a Dask cluster. Both yield each batch as it finishes."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from itertools import batched

import cloudpickle
import jax

from jmeta.batching import get_batch_size
from jmeta.sweeps.fitting import Batch, Measure, Row, describe_failure, fit_batch
from jmeta.sweeps.grid import Cell, Grid
from jmeta.target import BLOCK_SIZES
from jmeta.threads import limit_blas_threads

THREAD_COUNT = 3  # While one batch waits for the device, the host prepares others.

logger = logging.getLogger("jmeta")

type FinishedBatches = Generator[tuple[tuple[Cell, ...], list[Row]]]


def create_batches(grid: Grid, cells: list[Cell], batch_size: int) -> list[Batch]:
    """Return batches of at most `batch_size` fits that have one source, and are likely to have one shape."""
    groups = defaultdict(list)
    for cell in cells:
        target = grid.targets[cell.target]
        block_index = sum(size < target.count_training_rows(cell.shots) for size in BLOCK_SIZES)
        static = tuple(name for _, name in cell.settings if not isinstance(name, float))  # Weights are traced.
        groups[cell.source, cell.spaces, cell.unlabeled, target.rows.shape[1:], block_index, static].append(cell)
    return [
        Batch(part, min(batch_size, len(group))) for group in groups.values() for part in batched(group, batch_size)
    ]


def run_on_threads(grid: Grid, measure: Measure | None, cells: list[Cell]) -> FinishedBatches:
    """Fit `cells` in this process."""
    device = jax.default_device.value  # It is local to this thread.

    def fit_on_device(batch: Batch) -> list[Row]:
        with jax.default_device(device), limit_blas_threads():
            return fit_batch(grid, measure, batch)

    pool = ThreadPoolExecutor(THREAD_COUNT)
    try:
        futures = {pool.submit(fit_on_device, batch): batch for batch in create_batches(grid, cells, get_batch_size())}
        for future in as_completed(futures):
            yield futures[future].cells, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_on_dask(address: str, grid: Grid, measure: Measure | None, cells: list[Cell]) -> FinishedBatches:
    """Fit `cells` on the workers of the scheduler at `address`.

    Raises:
        ValueError: If Dask is not installed, or a worker cannot import what `grid` or `measure` refers to.
        ConnectionError: If the connection to the scheduler is lost.
    """
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise ValueError('A scheduler needs Dask. Install it with: pip install "jmeta[dask]"') from error

    with distributed.Client(address, set_as_default=False) as client:
        logger.info("Connected to %s. Workers so far: %d", address, len(client.nthreads()))
        # Unlike scattered data, a task's result is computed again if the worker that holds it dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            payload = client.submit(bytes, cloudpickle.dumps((grid, measure)), pure=False)
        batches = create_batches(grid, cells, client.submit(get_batch_size, pure=False).result())
        futures = {client.submit(_fit_on_worker, payload, batch, pure=False): batch for batch in batches}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                rows = future.result()
            except distributed.KilledWorker as error:  # Several workers in turn have died on this batch.
                rows = [describe_failure(error)] * len(futures[future].cells)
            except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
                raise ConnectionError(f"The scheduler at {address} was lost. Run the sweep again to resume.") from error
            yield futures[future].cells, rows


def _fit_on_worker(payload: bytes, batch: Batch) -> list[Row]:
    return fit_batch(*_load_payload(payload), batch)


@lru_cache(1)
def _load_payload(payload: bytes) -> tuple[Grid, Measure | None]:
    """Unpickle within a task, since Dask would report a failure in its own deserialization as a lost worker."""
    try:
        return cloudpickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"A Dask worker cannot import the measure, or a space or model of the grid: {error}. "
            "Install that module on every worker, or define the function in the main script."
        ) from None
