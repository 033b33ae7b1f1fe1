"""The products of rows with each other, through which wide problems are solved."""

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_all, slices

_BAND = 192


def row_products(rows: Array) -> Array:
    """Return rows @ rows.T. Threads share the columns of a few rows, and else bands of the rows."""
    (count, width), size = rows.shape, len(rows) ** 2
    if count < 3 * _BAND:
        sums = sum_blocks(lambda part: (rows[:, part] @ rows[:, part].T,), width, size / 50, size)
        return sums[0]
    products = np.empty((count, count))

    def fill(band: slice) -> None:
        before = slice(band.start)
        products[band, band] = rows[band] @ rows[band].T
        np.matmul(rows[band], rows[before].T, out=products[band, before])
        products[before, band] = products[band, before].T

    run_all(fill, slices(0, count, _BAND)[::-1])
    return products
