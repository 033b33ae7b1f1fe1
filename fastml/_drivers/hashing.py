"""Approximate search by locality-sensitive hashing."""

from __future__ import annotations  # or np.random would be imported at once

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._drivers import projection, screening
from fastml._drivers.approximate import Approximate, check_arrays, hold_out, named, unnamed
from fastml._drivers.inverted import Inverted
from fastml._drivers.projection import Projection
from fastml._kernels import hash_tables, signatures
from fastml._kernels.collect import Visibility
from fastml._kernels.hash_tables import WORDS, Tables
from fastml._kernels.shortlist import Shortlist
from fastml._kernels.signatures import BITS, SLOT
from fastml._kernels.sparse import as_csr
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.vector import MOST_LANES

_N_TABLES = BITS // SLOT
_MOST_TURNS = 400
_ROWS_PER_EFFORT = 100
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
        slots = np.zeros((len(X), _N_TABLES), np.uint16)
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

    def __init__(
        self, exact: Any, held_out: Array, sign: Hyperplanes | Draws, tables: Tables
    ) -> None:
        super().__init__(exact, held_out)
        self.sign, self.tables = sign, tables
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
        return cls(exact, hold_out(exact, rng), sign, tables).calibrated(queries)

    def _most_depth(self, k: int, effort: int) -> int:
        return round(k * (6 + 2 * math.sqrt(effort)))

    def _shortlist(
        self, probes: Any, k: int, effort: int, keys: Array, shown: Visibility
    ) -> tuple[float, Array]:
        n_probes, n_rows, work = probes.shape[0], len(self), 0
        budget = min(effort * _ROWS_PER_EFFORT, n_rows)
        plan = hash_tables.Plan(k, budget, _flips(self.key_bits), self.cosines)
        scratch = hash_tables.Scratch(
            np.empty(2 * budget + k + MOST_LANES, np.int32),
            np.zeros((_N_TABLES, self.key_bits), np.int8),
            np.empty(_N_TABLES, np.int64),
        )
        is_far = np.zeros(n_probes, bool)
        for block in pool.slices(0, n_probes, max(6, min(96, 2_000_000 // budget))):
            slots, norms, margins = self.sign(probes[block])
            own = hash_tables.Probes(slots.view(np.int64), slots, norms, margins)
            work += hash_tables.search(
                self.tables, shown, own, plan, scratch, Shortlist(keys[block])
            )
            is_far[block] = norms > 1e16
            pool.checkpoint()
        return 2.0 * work + n_probes * (8000 + 30 * keys.shape[1]), is_far.nonzero()[0]

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | self.sign.arrays() | named("table", self.tables)

    @classmethod
    def restore(cls, exact: Any, arrays: dict[str, Array]) -> Self:
        tables, n_rows = unnamed("table", Tables, arrays), len(exact)
        key_bits = min(SLOT, max(1, (tables.starts.shape[-1] - 1).bit_length() - 1))
        check_arrays(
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
        return cls(exact, arrays["held_out"], sign, tables).restore_curves(arrays)
