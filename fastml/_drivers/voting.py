"""From each row's neighbours, nearest first, to a class or a mean."""

import numpy as np

from fastml._kernels import votes
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks, run_rows


def prior_ranks(codes: Array, counts: Array, left_out: Array | None) -> Array:
    """Rank classes by size. A training row that is left out does not count towards its own."""
    sizes = counts[codes] if left_out is None else counts[codes] - (codes == left_out[:, None])
    return codes - sizes * len(counts)


def tie_ranks(rule: str, codes: Array, seed: int, distances: Array, rows: Array) -> Array:
    """Rank each neighbour's class for a tied vote, in which the lowest rank wins."""
    if rule == "nearest":
        return np.tile(np.arange(codes.shape[1], dtype=np.int32), (len(codes), 1))
    if rule == "random":
        # The draw hangs on the nearest neighbour, not on the row's place in its batch.
        key = _mixed(distances[:, :1].astype(np.float32).view(np.uint32) + np.uint64(seed))
        key = _mixed(key + rows[:, :1].astype(np.uint64))
        return (_mixed(key + codes.astype(np.uint64)) >> np.uint64(33)).astype(np.int32)
    return codes


def _mixed(words: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def running_winners(codes: Array, weights: Array, ranks: Array, n_classes: int) -> Array:
    """Return the winning class among the first k neighbours, for every k."""
    is_sound = codes.shape == weights.shape == ranks.shape and ranks.dtype in ("i4", "i8")
    if not (n_classes and is_sound and codes.dtype == np.int32):
        raise ValueError("This model's classes do not fit its rows. Its file was damaged.")
    winners = np.empty(codes.shape, np.int32)

    def count(codes: Array, weights: Array, ranks: Array, out: Array) -> None:
        votes.running_winners(codes, weights, ranks, out, np.zeros((n_classes, 3)))

    run_rows(count, 4 * codes.shape[1], codes, weights, ranks, winners)
    return winners


def shares(codes: Array, weights: Array, n_classes: int) -> Array:
    require_memory(8 * len(codes) * n_classes, "The probabilities of all classes")
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    totals: Array = np.bincount(cells.ravel(), weights.ravel(), len(codes) * n_classes)
    totals = totals.reshape(len(codes), n_classes)
    totals /= np.einsum("ij->i", weights)[:, None]
    return totals


def means(targets: Array, rows: Array, weights: Array) -> Array:
    out = np.empty((len(rows), targets.shape[1]), targets.dtype)

    def run(block: slice) -> None:
        sums = np.einsum("ij,ijo->io", weights[block], targets.take(rows[block], axis=0))
        out[block] = sums / np.einsum("ij->i", weights[block])[:, None]

    run_blocks(run, len(rows), rows.shape[1] * (5 + targets.shape[1]))
    return out


def running_errors(targets: Array, rows: Array, weights: Array, truth: Array) -> Array:
    """Return the sum of squared errors, by k and output, of the mean of the first k neighbours."""

    def run(block: slice) -> Array:
        own = weights[block, :, None]
        misses = targets.take(rows[block], axis=0) - truth[block, None].astype(np.float64)
        return np.square(np.cumsum(own * misses, axis=1) / np.cumsum(own, axis=1)).sum(axis=0)

    return np.sum(run_blocks(run, len(rows), 15 * rows.shape[1] * targets.shape[1]), axis=0)
