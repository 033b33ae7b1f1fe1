"""Find each probe's best estimates among all signatures, through their bit planes."""

from __future__ import annotations  # or np.random would be imported at once

import numpy as np

from fastml._kernels import bit_planes
from fastml._kernels.bit_planes import BLOCK, DIGITS, N_PLANES, PLANE, Hits, Picks, Planes
from fastml._kernels.collect import Visibility
from fastml._kernels.hash_tables import Probes, Tables
from fastml._kernels.shortlist import EMPTY
from fastml._kernels.signatures import BITS
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros

_BLOCKS_PER_CALL = 64


def make_planes(tables: Tables, rng: np.random.Generator) -> Planes:
    """Blocks come in random order, so that a probe's limit tightens early."""
    n_blocks = -(-len(tables.norms) // BLOCK)
    shuffled = rng.permutation(len(tables.norms))
    rows = np.full((n_blocks, BLOCK), -1, np.int32)
    rows.flat[: len(shuffled)] = shuffled[np.argsort(tables.norms[shuffled], kind="stable")]
    rows = rows[rng.permutation(n_blocks)]
    norms = np.maximum.accumulate(tables.norms[rows] * (rows >= 0), axis=1)
    words = aligned_zeros((n_blocks, N_PLANES, PLANE), np.int64)

    def fill(blocks: slice) -> None:
        square = np.empty(64, np.int64)
        bit_planes.transpose(tables.signatures, rows[blocks].ravel(), square, words[blocks])

    pool.run_blocks(fill, n_blocks, 100 * BLOCK)
    return Planes(words, rows, norms)


def make_scan(
    planes: Planes, shown: Visibility, probes: Probes, cosines: Array, depth: int
) -> bit_planes.Scan:
    n_probes = len(probes.norms)
    picks = Picks(np.empty((n_probes, BITS), np.int32), np.empty(n_probes, np.int64))
    keys, counts = np.full((n_probes, 4 * depth + BLOCK), EMPTY), np.zeros(n_probes, np.int64)
    hits = Hits(keys, counts, np.full(n_probes, np.inf))
    digits = aligned_zeros((DIGITS + 1, PLANE), np.int64)
    return bit_planes.Scan(planes, shown, probes.norms, picks, cosines, hits, digits)


def best_keys(
    planes: Planes, shown: Visibility, probes: Probes, cosines: Array, depth: int
) -> Array:
    """Return each probe's least keys, in ascending order."""
    job, n_blocks = make_scan(planes, shown, probes, cosines, depth), len(planes.words)
    bit_planes.pick_planes(probes.signatures, job.picks)
    keys, counts, limits = job.hits
    block = 0
    while block < n_blocks:
        stop = min(2 * block + 1, block + _BLOCKS_PER_CALL, n_blocks)
        block = bit_planes.scan_blocks(job, block, stop)
        used = keys[:, : max(counts.max(), depth)]
        used.partition(depth - 1)
        used[:, depth:] = EMPTY
        counts[:], limits[:] = np.minimum(counts, depth), used[:, depth - 1]
        pool.checkpoint()
    return np.sort(keys[:, :depth])
