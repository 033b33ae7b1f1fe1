"""Points as four-bit codes, each in a few whole cache lines.

With B bytes of codes, byte j holds coordinates j and B + j. Two float32 follow: the scale and the
square. The scale makes the product with the point itself exact, so that the error of a product is
least for probes that are near (Gao and Long, 2024). Its sign says whether the next point is a copy.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    LINE,
    maximum,
    minimum,
    nibble_products,
    prefetch,
    reduce_sum,
    sqrt,
    unsigned,
)

TAIL = 8
# The best step for 16 even levels of a normal variable (Max, 1960), in standard deviations.
_STEP, _MIDDLE = 0.335, 7.5


class Codes(NamedTuple):
    bytes: Array
    floats: Array  # the same memory

    @helper
    def prefetch(self, node: int) -> None:
        width = self.bytes.shape[1]
        for at in range(0, width, LINE):
            prefetch(self.bytes, node * width + at)

    @helper
    def square(self, node: int) -> Any:
        return self.floats[unsigned(node), unsigned(self.floats.shape[1] - 1)]

    @helper
    def scale(self, node: int) -> Any:
        return abs(self.floats[unsigned(node), unsigned(self.floats.shape[1] - 2)])

    @helper
    def has_copy(self, node: int) -> bool:
        return self.floats[unsigned(node), unsigned(self.floats.shape[1] - 2)] < 0

    @helper
    def product(self, node: int, probe: Array, offset: Any) -> Any:
        """`probe` has bytes for the low nibbles and then the high, with zeros at the tails."""
        width = self.bytes.shape[1]
        totals = nibble_products(self.bytes, node * width, probe, 0, width)
        for at in range(LINE, width, LINE):
            totals = totals + nibble_products(self.bytes, node * width + at, probe, at, width + at)
        return (np.float32(reduce_sum(totals)) - offset) * self.scale(node)

    @helper
    def as_probe(self, node: int, probe: Output) -> tuple:
        """Write a node's own codes as a probe. Return its step and offset."""
        own, width, total = self.bytes[unsigned(node)], self.bytes.shape[1], 0
        low, high = probe[:width], probe[width:]
        for j in range(width - TAIL):
            low[j], high[j] = 2 * (own[j] & 15) - 15, 2 * (own[j] >> 4) - 15
            total += (own[j] & 15) + (own[j] >> 4)
        offset = _MIDDLE * (2 * total - 30 * (width - TAIL))
        return np.float32(self.scale(node) / 2), np.float32(offset)


@helper
def code_probe(point: Array, probe: Output) -> tuple:
    """Return the step of the probe's bytes, and the offset for `product`."""
    half, peak, total = len(point) // 2, 0, 0
    for j in range(len(point)):
        peak = maximum(peak, np.float32(point[j]).view(np.int32) & 0x7FFFFFFF)  # this vectorises
    step = np.float32(np.int32(peak).view(np.float32) / 127 + 1e-30)
    factor = np.float32(1 / step)
    for part in range(2):
        values, codes = point[part * half :], probe[part * (half + TAIL) :]
        for j in range(half):
            codes[j] = np.int32(np.rint(values[j] * factor))
            total += codes[j]
    return step, np.float32(_MIDDLE * total)


@kernel
def encode(points: Array, squares: Array, out: Output, floats: Output) -> None:
    """`squares` are those to store, and then the points' own."""
    half = points.shape[1] // 2
    for i in range(len(points)):
        point, codes, product = points[i], out[i], 0.0
        factor = 1 / (_STEP * sqrt(squares[1, i] / len(point)) + 1e-30)
        for j in range(half):
            low = np.int32(minimum(maximum(point[j] * factor + 8, 0), 15))
            high = np.int32(minimum(maximum(point[half + j] * factor + 8, 0), 15))
            codes[j] = low | high << 4
            product += (low - _MIDDLE) * point[j] + (high - _MIDDLE) * point[half + j]
        floats[i, -2], floats[i, -1] = squares[1, i] / (product + 1e-30) + 1e-30, squares[0, i]
