"""Whole matrices of distances, in float64 throughout."""

import numpy as np

from fastml._drivers.screening import pack_panels
from fastml._kernels import tile
from fastml._kernels.terms import SQUARE
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import slices

# The values of one step, so that they stay in L2.
_STEP_VALUES = 1 << 15


class SquaresTo:
    """Squared Euclidean distances from dense rows to fixed probes."""

    def __init__(self, probes: Array) -> None:
        self.n_probes = len(probes)
        self.panels = pack_panels(probes.astype(np.float64, copy=False))

    def __call__(self, X: Array) -> Array:
        return self.padded(X)[:, : self.n_probes]

    def padded(self, X: Array) -> Array:
        """Return contiguous rows, which go on past the last probe."""
        n_tiles = -(-len(X) // tile.TILE_ROWS)
        width = len(self.panels) * self.panels.shape[2]
        out = aligned_zeros((n_tiles * tile.TILE_ROWS, width), np.float64)
        rows = X.astype(np.float64, copy=False)
        tile.fill_totals(SQUARE, rows, np.arange(len(X)), self.panels, out)
        return out[: len(X)]


def steps(block: slice, width: int) -> list[slice]:
    """Cut a block of rows into steps whose rows and results stay in the cache."""
    return slices(block.start, block.stop, max(1, _STEP_VALUES // width // tile.BATCH) * tile.BATCH)
