"""Many fits at once: a grid of sources, targets, spaces, shots, seeds and settings gives one table."""

from jmeta.sweeps.config import read_grid
from jmeta.sweeps.fitting import explained
from jmeta.sweeps.grid import Grid
from jmeta.sweeps.running import run
from jmeta.sweeps.splits import Split
from jmeta.sweeps.summary import summarise

__all__ = ["Grid", "Split", "explained", "read_grid", "run", "summarise"]
