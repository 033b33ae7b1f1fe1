"""Approximate search by locality-sensitive hashing."""

from __future__ import annotations  # or np.random would be imported at once

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._drivers import projection, screening, signature_scan
from fastml._drivers.approximate import Approximate, Candidates, empty_shortlist, hold_out
from fastml._drivers.inverted import Inverted
from fastml._drivers.projection import Projection
from fastml._drivers.saved_arrays import check_arrays, named, unnamed
from fastml._kernels import hash_tables, signatures
from fastml._kernels.bit_planes import BLOCK, N_PLANES, PLANE, Planes
from fastml._kernels.collect import Visibility
from fastml._kernels.hash_tables import WORDS, Probes, Tables
from fastml._kernels.hasher import Hasher
from fastml._kernels.shortlist import EMPTY
from fastml._kernels.signatures import BITS, SLOT
from fastml._kernels.sparse import as_csr
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.vector import MOST_LANES

_N_TABLES = BITS // SLOT
_MOST_TURNS = 400
_ROWS_PER_EFFORT = 100
# The nanoseconds to score a row that is reached through a table, and to pass one in a scan.
_TABLE_COST, _SCAN_COST = 12.0, 1.0
_NO_MARGINS = np.empty((0, BITS), np.float32)


class Signed(NamedTuple):
    slots: Array
    norms: Array
    margins: Array


class Hyperplanes:
    """Random projections through the centre of the rows, for euclidean and cosine."""

    def __init__(self, project: Projection) -> None:
        self.project, self.arrays = project, project.arrays

    def __call__(self, X: Array) -> Signed:
        points, squares = self.project(X)
        slots = np.empty((len(X), _N_TABLES), np.uint16)
        signatures.signs(points, slots)
        return Signed(slots, np.minimum(np.sqrt(squares), 1e17), points)


class Draws:
    """Bit sampling for Hamming distances, and MinHash for jaccard."""

    def __init__(self, exact: Any, draws: Array) -> None:
        self.exact, self.draws = exact, draws

    def __call__(self, X: Any) -> Signed:
        slots = np.zeros((X.shape[0], _N_TABLES), np.uint16)
        if isinstance(self.exact, Inverted):
            signatures.minhashes(as_csr(X), self.draws | 1, np.empty(BITS, np.int32), slots)
        elif self.exact.measure is screening.PACKED_HAMMING:
            signatures.sampled_bits(X, self.draws % (32 * X.shape[1]), slots)
        else:
            signatures.sampled_values(X, self.draws % X.shape[1], slots)
        return Signed(slots, np.ones(len(slots), np.float32), _NO_MARGINS)

    def arrays(self) -> dict[str, Array]:
        return {"draws": self.draws}


def _is_real(exact: Any) -> bool:
    return not isinstance(exact, Inverted) and exact.measure.has_products


@functools.cache
def _flips(key_bits: int) -> Array:
    """Return sets of bits, numbered from the least sure, with the likeliest to differ first."""
    masks = np.arange(1 << key_bits, dtype=np.int32)
    costs = sum((masks >> rank & 1) * (rank + 2.0) ** 1.3 for rank in range(key_bits))
    return masks[np.argsort(costs, kind="stable")[:_MOST_TURNS]]


class Hashing(Approximate):
    """The effort is the number of rows whose signatures are compared, in hundreds."""

    keeping_cost = 200.0

    def __init__(
        self, exact: Any, held_out: Array, sign: Hyperplanes | Draws, tables: Tables, planes: Planes
    ) -> None:
        super().__init__(exact, held_out)
        self.sign, self.tables, self.planes = sign, tables, planes
        self.key_bits = (tables.starts.shape[1] - 1).bit_length() - 1
        self.cosines = (-2 * np.cos(np.linspace(0, np.pi, BITS + 1))).astype(np.float32)

    @classmethod
    def build(cls, exact: Any, queries: Any) -> Self:
        exact = exact.narrowed() if _is_real(exact) else exact
        rng, n_rows = np.random.default_rng(0), len(exact)
        sign: Hyperplanes | Draws
        if _is_real(exact):
            sign = Hyperplanes(projection.at_random(exact, BITS, rng))
        else:
            sign = Draws(exact, rng.integers(2**31, size=BITS, dtype=np.int32))
        slots, norms = aligned_zeros((n_rows, _N_TABLES), np.uint16), np.empty(n_rows, np.float32)

        def sign_rows(rows: slice) -> None:
            slots[rows], norms[rows], _ = sign(exact.take(rows))

        pool.run_blocks(sign_rows, n_rows, 3000, label="build")
        n_keys = 1 << min(SLOT, round(math.log2(n_rows)) - 2)
        starts = np.zeros((_N_TABLES, n_keys + 1), np.int32)
        rows = np.empty((_N_TABLES, n_rows), np.int32)

        def fill(table: int) -> None:
            keys = slots[:, table] & np.uint16(n_keys - 1)
            rows[table] = np.argsort(keys, kind="stable")
            starts[table, 1:] = np.cumsum(np.bincount(keys, minlength=n_keys))

        pool.run_all(fill, range(_N_TABLES))
        tables = Tables(slots.view(np.int64), norms, starts, rows)
        planes = signature_scan.make_planes(tables, rng)
        return cls(exact, hold_out(exact, rng), sign, tables, planes).calibrated(queries)

    def _most_depth(self, k: int, effort: int) -> int:
        return round(k * (6 + 2 * math.sqrt(effort)))

    def shortlist(
        self, probes: Any, k: int, effort: int, depth: int, shown: Visibility, own: Any = None
    ) -> Candidates:
        n_probes, budget = probes.shape[0], effort * _ROWS_PER_EFFORT
        scan_cost = _SCAN_COST * len(self)
        keys, is_far = np.empty((n_probes, depth)), np.empty(n_probes, bool)
        cost = n_probes * 8000.0
        for block in pool.slices(0, n_probes, max(6, min(96, 2_000_000 // budget))):
            slots, norms, margins = self.sign(probes[block])
            is_far[block], left = norms > 1e16, np.arange(len(norms))
            if budget * _TABLE_COST < scan_cost:
                signed = Probes(slots.view(np.int64), slots, norms, margins)
                keys[block], counts = self._look_up(signed, k, budget, depth, shown)
                left = np.flatnonzero(
                    (4 * counts < budget) | (keys[block, min(k, depth) - 1] == EMPTY)
                )
                cost += _TABLE_COST * counts.sum()
            if len(left):  # a scan is less work, or the tables ran dry
                signed = Probes(slots[left].view(np.int64), slots[left], norms[left], _NO_MARGINS)
                keys[block][left] = signature_scan.best_keys(
                    self.planes, shown, signed, self.cosines, depth
                )
                cost += scan_cost * len(left)
            pool.checkpoint()
        return Candidates(keys, cost, is_far)

    def _look_up(
        self, probes: Probes, k: int, budget: int, depth: int, shown: Visibility
    ) -> tuple[Array, Array]:
        """Return keys from the tables, and the number of rows that each probe met."""
        best = empty_shortlist(len(probes.norms), depth)
        plan, scratch = self._visits(len(probes.norms), k, budget)
        hash_tables.search(self.tables, shown, probes, plan, scratch, best)
        return best.keys[:, :depth], scratch.counts

    def _visits(self, n_probes: int, k: int, budget: int) -> tuple:
        return hash_tables.Plan(
            k, budget, _flips(self.key_bits), self.cosines
        ), hash_tables.Scratch(
            np.empty(2 * budget + k + MOST_LANES, np.int32),
            np.zeros((_N_TABLES, self.key_bits), np.int8),
            np.empty(_N_TABLES, np.int64),
            np.empty(n_probes, np.int64),
        )

    def _filler(self, k: int, effort: int, depth: int, shown: Visibility) -> Hasher | None:
        if not isinstance(self.sign, Hyperplanes):
            return None
        budget, projector = effort * _ROWS_PER_EFFORT, self.sign.project.projector()
        budget *= budget * _TABLE_COST < _SCAN_COST * len(self)
        slots, norms = np.zeros((1, _N_TABLES), np.uint16), np.empty(1, np.float32)
        probes = Probes(slots.view(np.int64), slots, norms, projector.point)
        scan = signature_scan.make_scan(self.planes, shown, probes, self.cosines, 0)
        plan, scratch = self._visits(1, k, budget)
        return Hasher(projector, slots, norms, probes, self.tables, plan, scratch, scan)

    def arrays(self) -> dict[str, Array]:
        own = named("table", self.tables) | named("plane", self.planes)
        return super().arrays() | self.sign.arrays() | own

    @classmethod
    def restore(cls, exact: Any, arrays: dict[str, Array]) -> Self:
        tables, n_rows = unnamed("table", Tables, arrays), len(exact)
        key_bits = min(SLOT, max(1, (tables.starts.shape[-1] - 1).bit_length() - 1))
        planes, n_blocks = unnamed("plane", Planes, arrays), -(-n_rows // BLOCK)
        check_arrays(
            (planes.words, (n_blocks, N_PLANES, PLANE), np.int64),
            (planes.rows, (n_blocks, BLOCK), np.int32),
            (planes.norms, (n_blocks, BLOCK), np.float32),
            (tables.signatures, (n_rows, WORDS), np.int64),
            (tables.norms, (n_rows,), np.float32),
            (tables.starts, (_N_TABLES, (1 << key_bits) + 1), np.int32),
            (tables.rows, (_N_TABLES, n_rows), np.int32),
        )
        sign: Hyperplanes | Draws
        if _is_real(exact):
            sign = Hyperplanes(Projection.restore(exact, arrays))
            check_arrays((sign.project.axes, (BITS, exact.X.shape[1]), np.float32))
        else:
            sign = Draws(exact, arrays["draws"])
            check_arrays((sign.draws, (BITS,), np.int32))
        return cls(exact, arrays["held_out"], sign, tables, planes).restore_curves(arrays)
