"""Signatures of BITS bits, in which near rows agree more often than far ones."""

from typing import Any

import numpy as np

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import bits, lanes, load, minimum, store, unsigned

BITS = 512
# A signature is an array of uint16, and the low bits of each are the key of one hash table.
SLOT = 16


@helper
def _mixed(word: Any) -> int:
    """Scramble the bits, by rounds of xor-shift and multiplication."""
    word = (word ^ (word >> 31 & 0x1FFFFFFFF)) * 0x2545F4914F6CDD1D
    word = (word ^ (word >> 29 & 0x7FFFFFFFF)) * 0x5851F42D4C957F2D
    return word ^ (word >> 32 & 0xFFFFFFFF)


@kernel
def signs(points: Array, out: Output) -> None:
    """The side of each hyperplane (Charikar, 2002)."""
    for i in range(len(points)):
        for slot in range(BITS // SLOT):
            out[i, slot] = 0
        for j in range(0, BITS, lanes(points)):
            found = bits(load(points, i * BITS + j) > 0)
            for part in range(0, lanes(points), SLOT):
                out[i, (j + part) // SLOT] |= (found >> part) << j % SLOT


@kernel
def sampled_values(X: Array, columns: Array, out: Output) -> None:
    """One bit of the value in each sampled column. 0 and 1 always differ. `out` comes as zeros."""
    for i in range(len(X)):
        for j in range(BITS):
            half = X[i, unsigned(columns[j])] / 2
            pair = np.floor(half) + 0.0
            word = np.float64(pair).view(np.int64) + j
            word += np.float64(half - pair if half - pair != 0.5 else 0.0).view(np.int64) * 3
            out[i, j // SLOT] |= ((_mixed(word) & 1) ^ (half - pair == 0.5)) << j % SLOT


@kernel
def sampled_bits(X: Array, places: Array, out: Output) -> None:
    """Sampled bits of packed rows (Indyk and Motwani, 1998)."""
    for i in range(len(X)):
        for j in range(BITS):
            out[i, j // SLOT] |= (
                X[i, unsigned(places[j] >> 5)] >> (places[j] & 31) & 1
            ) << j % SLOT


@kernel
def minhashes(X: Csr, factors: Array, least: Output, out: Output) -> None:
    """One bit of the least hash of a set's members (Broder, 1997; Li and König, 2010)."""
    for i in range(len(out)):
        for j in range(BITS):
            least[j] = 2**31 - 1
        for at in range(X.starts[i], X.starts[i + 1]):
            member = np.int32(_mixed(X.columns[at] + 1))
            for j in range(0, BITS if X.values[at] else 0, lanes(least)):
                store(least, j, minimum(load(least, j), load(factors, j) * member))
        for j in range(BITS):
            out[i, j // SLOT] |= (_mixed(least[j] + 0) & 1) << j % SLOT
