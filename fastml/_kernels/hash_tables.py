"""Approximate search by signatures: through hash tables.

A probe visits its own bucket in each table, and then buckets whose keys differ in the bits that it
is least sure of (Lv et al., 2007). The angle between two rows is about pi times the share of their
bits that differ, so with their norms that estimates a squared distance.
"""

from typing import NamedTuple

from fastml._kernels.collect import Visibility
from fastml._kernels.shortlist import Shortlist
from fastml._kernels.signatures import BITS, SLOT
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    popcount,
    prefetch,
    store,
    unsigned,
)

WORDS = BITS // 64


class Tables(NamedTuple):
    signatures: Array  # as int64
    norms: Array
    starts: Array  # by table and key
    rows: Array  # by table


class Probes(NamedTuple):
    signatures: Array
    slots: Array  # the same memory, as uint16
    norms: Array
    margins: Array  # how far each bit is from flipping; no rows if that has no meaning


class Plan(NamedTuple):
    k: int
    budget: int  # the rows to score
    flips: Array  # the buckets to visit in turn, as masks over bits from the least sure
    cosines: Array  # -2 cos of the angle, by the number of differing bits


class Scratch(NamedTuple):
    found: Output
    unsure: Output  # by table: the key's bits, from the least sure
    spans: Output
    counts: Output  # by probe: the rows that were scored


@kernel
def search(
    tables: Tables, shown: Visibility, probes: Probes, plan: Plan, scratch: Scratch, best: Shortlist
) -> None:
    for p in range(len(probes.norms)):
        count = scratch.counts[p] = _gather(tables, shown, probes, p, plan, scratch)
        limit = best.limit(p)
        for i in range(count):
            ahead = scratch.found[unsigned(minimum(i + 16, count - 1))]
            prefetch(tables.signatures, ahead * WORDS)
            prefetch(tables.norms, ahead)
            # A damaged file can hold any number.
            row = minimum(scratch.found[i] & 0x7FFFFFFF, len(tables.norms) - 1)
            cosine = plan.cosines[_differing_bits(tables, row, probes, p)]
            score = estimate(tables.norms[unsigned(row)], probes.norms[p], cosine)
            if score < limit:
                best.offer(p, row, score)
                limit = best.limit(p)


@helper
def _differing_bits(tables: Tables, row: int, probes: Probes, p: int) -> int:
    own, theirs, differing = probes.signatures[unsigned(p)], tables.signatures[unsigned(row)], 0
    differing += popcount(own[0] ^ theirs[0]) + popcount(own[1] ^ theirs[1])
    differing += popcount(own[2] ^ theirs[2]) + popcount(own[3] ^ theirs[3])
    differing += popcount(own[4] ^ theirs[4]) + popcount(own[5] ^ theirs[5])
    differing += popcount(own[6] ^ theirs[6]) + popcount(own[7] ^ theirs[7])
    return unsigned(differing)


@helper
def estimate(norm: float, probe_norm: float, cosine: float) -> float:
    """Return the squared distance less the probe's own square."""
    return norm * (norm + probe_norm * cosine)


@helper
def _gather(
    tables: Tables, shown: Visibility, probes: Probes, p: int, plan: Plan, scratch: Scratch
) -> int:
    """List visible rows from the likeliest buckets, up to the budget.

    A row may come twice, since scoring it again costs less than looking out for it.
    """
    n_tables, n_rows = tables.rows.shape
    key_mask, count = tables.starts.shape[1] - 2, 0
    for turn in range(len(plan.flips)):
        if turn == 1:
            _order_bits(probes, p, scratch.unsure)
        for t in range(n_tables):
            key, flips = probes.slots[p, t] & key_mask, plan.flips[turn] + 0
            while flips:
                key ^= 1 << scratch.unsure[t, lowest_bit(flips)]
                flips &= flips - 1
            scratch.spans[t] = key
            prefetch(tables.starts, t * tables.starts.shape[1] + key)
        for t in range(n_tables):
            prefetch(tables.rows, t * n_rows + tables.starts[t, scratch.spans[t]])
        # One crowded bucket must not use up what the other tables could find.
        most = plan.budget // 8 + plan.k
        for t in range(n_tables):
            start = maximum(tables.starts[t, scratch.spans[t]] + 0, 0)
            stop = minimum(tables.starts[t, scratch.spans[t] + 1] + 0, n_rows)
            size, at = maximum(minimum(stop - start, most), 0), t * n_rows + start
            if len(shown.hidden_from) or at + size + lanes(tables.rows) > tables.rows.size:
                for i in range(size):
                    scratch.found[count] = tables.rows[t, start + i]
                    count += shown.shows(tables.rows[t, start + i])
            else:
                for i in range(0, size + 1, lanes(tables.rows)):
                    store(scratch.found, count + i, load(tables.rows, at + i))
                count += size
            if count >= plan.budget:
                return count
    return count


@helper
def _order_bits(probes: Probes, p: int, unsure: Output) -> None:
    for t in range(len(unsure)):
        for bit in range(unsure.shape[1]):
            rank = bit
            if len(probes.margins):
                margins, rank = probes.margins[p, t * SLOT :], 0
                for other in range(unsure.shape[1]):
                    a, b = abs(margins[other]), abs(margins[bit])
                    rank += (a < b) | ((a == b) & (other < bit))
            unsure[t, rank] = bit
