"""Centres and step sizes for each column, from tallies of the rows that have been seen."""

from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.linear import row_cost, sparse_block
from fastml._kernels import sgd
from fastml._kernels.sgd import ANCHOR, MASS, SQUARES, SUM
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified


def tally(X: Any, weights: Array, tallies: Array, is_first: bool) -> None:
    """Add rows to the tallies, which have one row for each column.

    The first row is the anchor. A column that is zero there has at least that much spread, so in no
    case does an offset cost digits.
    """
    if is_first:
        row = int((weights > 0).argmax())
        tallies[:, ANCHOR] = densified(X[row : row + 1])[0]

    def add(rows: slice) -> tuple[Array]:
        if isinstance(X, np.ndarray):
            own = np.zeros(tallies.shape[::-1])
            own[ANCHOR] = tallies[:, ANCHOR]
            sgd.tally_dense(X[rows], weights[rows], own)
            return (own.T,)
        own = np.zeros(tallies.shape)
        own[:, ANCHOR] = tallies[:, ANCHOR]
        sgd.tally_sparse(sparse_block(X, rows), weights[rows], own)
        return (own,)

    tallies[:, :ANCHOR] += sum_blocks(add, len(weights), 2 * row_cost(X, 1), tallies.size)[0][
        :, :ANCHOR
    ]


class Columns(NamedTuple):
    centres: Array
    shares: Array  # of the rows in which the column, less its centre, is not zero
    squares: Array  # its mean square in those rows

    @classmethod
    def of(cls, tallies: Array, weight: float, centred: bool) -> "Columns":
        """Columns that are mostly not zero are centred, if `centred`. The others stay sparse."""
        masses = np.maximum(tallies[:, MASS], 1e-300)
        shifts, shares = tallies[:, SUM] / masses, np.minimum(tallies[:, MASS] / weight, 1)
        means = tallies[:, ANCHOR] + shifts
        variances = np.maximum(tallies[:, SQUARES] / masses - shifts**2, 0)
        squares, centres = (variances + means**2) * (shares > 0), np.zeros(len(means))
        full = np.flatnonzero((shares > 0.5) & centred)
        share = np.where(shares[full] > 1 - 1e-9, 1, shares[full])
        squares[full] = share * (variances[full] + (1 - share) * means[full] ** 2)
        # A hair off the mean, so that no value falls on it and passes for absent.
        centres[full], shares[full] = share * means[full] + 1e-4 * np.sqrt(squares[full]), 1
        return cls(centres, shares, squares)

    def step_sizes(self) -> Array:
        """A step moves scores alike in any units. Rare columns take longer ones, as in AdaGrad."""
        spreads = self.squares * np.sqrt(self.shares)
        return np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 1e-300)
