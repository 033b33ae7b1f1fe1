"""Sums of the distances between a strip of rows, the probes, and other rows, by cluster."""

from typing import NamedTuple

from fastml._kernels.sparse import Csr
from fastml._kernels.terms import Term
from fastml._kernels.tile import BATCH, tile
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    lanes,
    load_doubles,
    maximum,
    minimum,
    reduce_sum,
    sqrt,
    store,
    unsigned,
    zero_doubles,
)


class Dense(NamedTuple):
    X: Array
    order: Array  # of the rows, by cluster
    panels: Array

    @helper
    def fill(self, term: Term, first: int, count: int, totals: Output) -> None:
        for p in range(len(self.panels)):
            rows = self.order[first : first + count]
            tile(term, self.X, rows, self.panels[p], 0, totals, p * lanes(self.panels))


@kernel
def pack_rows(X: Array, rows: Array, panels: Output) -> None:
    """Lay some rows out as the tile's probes, with no copy between. Spare lanes repeat a row."""
    for p in range(len(panels)):
        for j in range(X.shape[1]):
            for lane in range(lanes(panels)):
                row = rows[unsigned(minimum(p * lanes(panels) + lane, len(rows) - 1))]
                panels[p, j, lane] = X[unsigned(row), j]


class Sparse(NamedTuple):
    """A total is those of both rows with zeros, put right in the columns that they share."""

    X: Csr
    alone: Array  # each row's total with a row of zeros
    probes: Csr  # transposed
    probes_alone: Array

    @helper
    def fill(self, term: Term, first: int, count: int, totals: Output) -> None:
        X, probes = self.X, self.probes
        for i in range(count):
            row = totals[i]
            for p in range(len(row)):
                row[p] = 0
            for at in range(X.starts[first + i], X.starts[first + i + 1]):
                column, x = X.columns[unsigned(at)], X.values[unsigned(at)]
                own = term.add(0.0, x, 0.0)
                for k in range(
                    probes.starts[unsigned(column)], probes.starts[unsigned(column + 1)]
                ):
                    y = probes.values[unsigned(k)]
                    change = term.add(-own - term.add(0.0, y, 0.0), x, y)
                    row[unsigned(probes.columns[unsigned(k)])] += change
            for p in range(len(self.probes_alone)):
                row[p] = maximum(self.alone[first + i] + self.probes_alone[p] + row[p], 0.0)


@kernel
def totals_alone(term: Term, X: Csr, out: Output) -> None:
    """Add as `Sparse.fill` does, so that equal rows cancel exactly."""
    for i in range(len(out)):
        total = 0.0
        for at in range(X.starts[i], X.starts[i + 1]):
            total += term.add(0.0, X.values[at], 0.0)
        out[i] = total


class Known(NamedTuple):
    """Distances that were worked out elsewhere, from some rows (down) to the probes."""

    distances: Array
    start: int

    @helper
    def fill(self, term: Term, first: int, count: int, totals: Output) -> None:
        for i in range(count):
            row, known = totals[i], self.distances[unsigned(first + i - self.start)]
            for p in range(len(known)):
                row[p] = known[p]


class Strip(NamedTuple):
    start: int
    takes_root: int
    codes: Array  # of all rows; they ascend
    members: Array  # 1 where a probe (across) is of each of the strip's clusters (down)
    spans: Array  # the first and the last vector of probes of each of those clusters
    totals: Output
    of_probes: Output  # the sum from each probe (across) to each cluster from the strip's first on
    of_rows: Output  # the sum from each row from `start` (across) to each of the strip's clusters


@kernel
def add_distances(
    source: Dense | Sparse | Known, term: Term, strip: Strip, first: int, stop: int
) -> None:
    totals, width = strip.totals, strip.totals.shape[1]
    for batch in range(first, stop, BATCH):
        count = minimum(stop - batch, BATCH)
        source.fill(term, batch, count, totals)
        for i in range(count):
            to = (strip.codes[batch + i] - strip.codes[strip.start]) * width
            for j in range(0, width, DOUBLES):
                found = load_doubles(totals, i * width + j)
                found = sqrt(found) if strip.takes_root else found
                store(totals, i * width + j, found)
                store(strip.of_probes, to + j, load_doubles(strip.of_probes, to + j) + found)
            for cluster in range(len(strip.members)):
                sums = zero_doubles()
                for vector in range(strip.spans[cluster, 0], strip.spans[cluster, 1] + 1):
                    flags = load_doubles(strip.members, cluster * width + vector * DOUBLES)
                    sums = fma(load_doubles(totals, i * width + vector * DOUBLES), flags, sums)
                strip.of_rows[cluster, batch + i - strip.start] = reduce_sum(sums)


@kernel
def add_by_cluster(distances: Array, codes: Array, sums: Output) -> None:
    """Add distances[i, j] to sums[i, codes[j]]."""
    for i in range(len(distances)):
        for j in range(len(codes)):
            sums[i, unsigned(codes[j])] += distances[i, j]
