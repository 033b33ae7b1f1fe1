"""Exact search over all rows, without ever storing the matrix of distances."""

import functools
import math
from typing import Any, Self

import numpy as np

from fastml._drivers import results, screening
from fastml._drivers.results import PairList, Pairs
from fastml._drivers.row_panels import KeptCodes
from fastml._drivers.saved_arrays import ROW_TYPES
from fastml._drivers.scratch import large_zeros
from fastml._drivers.screening import Measure
from fastml._kernels import scan, shortlist
from fastml._kernels.codes import ByteCoder, Coded, Screen
from fastml._kernels.collect import Collector, Nearest, Visibility
from fastml._kernels.tile import BATCH
from fastml._runtime import pool
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, physical_memory
from fastml._runtime.progress import progress_bar
from fastml._runtime.vector import MOST_LANES, lanes_of

# Coding a row costs about as much as this many exact distances.
_SCREEN_FROM_PROBES = 6
_SCREEN_FROM_PAIRS = 40_000
# Batches up to this size use codes that are kept, from the time that they would have paid off.
_SMALL_BATCH = 64
_KEEP_AFTER_PROBES = 12
_KEEP_FROM_ROWS = 1000
_MOST_PROBES = 2048
# The coded rows of one step stay in L2.
_STEP_VALUES = 1 << 17
# The first step is this long at most, and each probe begins with the rows of it that look nearest.
_FIRST_ROWS, _FIRST_VALUES = 480, 1 << 20
_MOST_LEADS = 32
# From this width, the bounds of bytes can be too loose to rule out anything, so they are tried.
_TRY_BYTES_FROM_COLUMNS = 256
_TRIAL_PROBES, _TRIAL_K = 4, 5
# Whole batches of the tile, and whole panels.
_ROW_MULTIPLE = math.lcm(BATCH, MOST_LANES)


class Scanner:
    """One block of probes, made ready for a screen."""

    def __init__(self, measure: Measure, screen: Screen, probes: Array) -> None:
        self.measure, self.screen = measure, screen
        coded = screening.encode_rows(measure, screening.for_probes(screen), probes)
        panels = screening.pack_panels(coded.codes)
        self.lanes = lanes_of(np.float32)
        terms = scan.Terms(*aligned_zeros((3, len(panels) * self.lanes), np.float32))
        terms.biases.fill(np.inf)
        self.probes = scan.Probes(probes, coded, panels, terms)

    def scan(self, rows: scan.Rows, coded: Coded, collector: Collector, n_leads: int = 0) -> int:
        """With `n_leads`, each probe begins with so many of these rows as look nearest."""
        size = -(-len(coded.codes) // BATCH) * BATCH if n_leads else BATCH
        batch = scan.Batch(
            np.empty(size, np.int64),
            scan.Terms(*np.empty((3, size), np.float32)),
            aligned_zeros((size, 2 * self.lanes), np.float32),
            n_leads,
            np.zeros(size, np.int64),
        )
        metric = self.measure.metric
        return scan.scan_screened(metric, self.screen, rows, coded, self.probes, batch, collector)


class _Pass:
    """One block of probes on its way through the rows, by the cheapest route that is working."""

    def __init__(
        self, flat: "Flat", probes: Array, kept: KeptCodes | None, screen: Screen | None = None
    ) -> None:
        self.flat, self.measure, self.kept = flat, flat.measure, kept
        self.probes = np.ascontiguousarray(probes, self.measure.probe_dtype)
        self.scanner = Scanner(self.measure, screen, self.probes) if screen else None
        self.wasted = self.seen = 0

    def scan(self, rows: scan.Rows, collector: Collector) -> None:
        if self.kept:
            pairs = (rows.stop - rows.start) * len(self.probes)
            self.flat.report(
                (pairs / 3 - self.kept.scan(rows, self.probes, collector)) / len(rows.X)
            )
            return
        if self.scanner is None:
            scan.scan_directly(self.measure.metric, rows, self.probes, collector)
            return
        screen, X = self.scanner.screen, rows.X[rows.start : rows.stop]
        k = collector.rows.shape[1] if isinstance(collector, Nearest) else 0
        n_leads = k if self.seen == 0 and k <= _MOST_LEADS else 0
        coded = screening.encode_rows(self.measure, screen, X)
        wasted = self.scanner.scan(rows, coded, collector, n_leads)
        # Limits are loose at first, so the first rows say little about the screen.
        self.seen += len(X)
        if self.seen > 400 * max(k, 1) and isinstance(screen.coder, ByteCoder):
            self.wasted += wasted
            if self.wasted > screening.MOST_WASTE * self.seen * len(self.probes):
                self.scanner = Scanner(self.measure, self.flat.screen, self.probes)


class Flat:
    """Dense rows as they are."""

    def __init__(self, measure: Measure, X: Array) -> None:
        self.measure, self.X = measure, X
        self.kept: KeptCodes | None = None
        # Counts towards keeping codes, in probes, and then towards giving them up.
        self.credit = 0.0

    def __len__(self) -> int:
        return len(self.X)

    def take(self, positions: Any) -> Array:
        return self.X[positions]

    def prefers_copy(self, n_allowed: int, n_results: int) -> bool:
        return 4 * n_allowed < len(self)

    def arrays(self) -> dict[str, Array]:
        return {"rows": self.X}

    @classmethod
    def restore(cls, measure: Measure, arrays: dict[str, Array], n_columns: int) -> Self:
        X = arrays["rows"]
        types = ("i4",) if measure.probe_dtype is np.int32 else ROW_TYPES
        if X.shape[1:] != (n_columns,) or X.dtype not in types:
            raise ValueError("its rows have the wrong shape or type")
        return cls(measure, X)

    @functools.cached_property
    def screen(self) -> Screen:
        return screening.float_screen(self.measure, self.X)

    @functools.cached_property
    def _byte_waste(self) -> float:
        """The rows that bytes let through in vain for each true neighbour, among a few rows."""
        X = np.ascontiguousarray(self.X[:: -(-len(self) // self._first_rows())])
        screen, probes = screening.byte_screen(self.screen), X[:: -(-len(X) // _TRIAL_PROBES)]
        scanner = Scanner(self.measure, screen, probes.astype(np.float64))
        rows, k = scan.Rows(X, 0, len(X), results.ALL_VISIBLE), _TRIAL_K + 1  # and the row itself
        coded = screening.encode_rows(self.measure, screen, X)
        wasted = scanner.scan(rows, coded, results.empty_nearest(len(probes), k), k)
        return wasted / len(probes) / _TRIAL_K

    def _first_rows(self) -> int:
        return max(1, min(_FIRST_ROWS, _FIRST_VALUES // self.X.shape[1]) // BATCH) * BATCH

    def _first_screen(self, k: int) -> Screen:
        as_bytes = self.measure.wants_bytes(self.X.shape[1])
        if as_bytes and k and self.X.shape[1] >= _TRY_BYTES_FROM_COLUMNS:
            # Row i is among the k nearest so far with a chance of k / i.
            n_kept = k * (1 + math.log(max(len(self) / self._first_rows(), 1)))
            as_bytes = n_kept * self._byte_waste < 2 * screening.MOST_WASTE * len(self)
        return screening.byte_screen(self.screen) if as_bytes else self.screen

    def nearest(self, probes: Array, k: int, visibility: Visibility) -> Nearest:
        nearest = results.empty_nearest(len(probes), k)
        kept = self._kept_codes(len(probes))
        if len(probes) * self._probe_cost(kept) < pool.WORTH_A_THREAD:
            _Pass(self, probes, kept).scan(scan.Rows(self.X, 0, len(self.X), visibility), nearest)
            return nearest

        by_start = {0: nearest}

        def step(search: _Pass, block: slice, part: slice, rows: scan.Rows) -> None:
            if part.start not in by_start:
                by_start.setdefault(part.start, results.empty_nearest(len(probes), k))
            search.scan(rows, results.nearest_of(by_start[part.start], block))

        self._run(step, probes, k, visibility, kept)
        for start in by_start.keys() - {0}:
            results.merge_nearest(nearest, by_start[start])
        return nearest

    def finder(self, k: int, visibility: Visibility) -> Any:
        """There is none while kept codes are on trial, or where threads would help."""
        kept, rows = self.kept, scan.Rows(self.X, 0, len(self.X), visibility)
        if self._probe_cost(kept) >= pool.WORTH_A_THREAD:
            return None
        if kept and self.credit == _KEEP_AFTER_PROBES:
            return kept.finder(rows)
        is_on_trial = self._may_keep_codes() and self.credit >= 0
        return None if is_on_trial else scan.DirectFinder(self.measure.metric, rows)

    def within(self, probes: Array, limit: float, visibility: Visibility) -> Pairs:
        found = PairList(limit)

        def step(search: _Pass, block: slice, part: slice, rows: scan.Rows) -> None:
            found.gather(functools.partial(search.scan, rows), np.arange(block.start, block.stop))

        self._run(step, probes, 0, visibility, self._kept_codes(len(probes)))
        return found.joined()

    def narrowed(self) -> "Flat":
        """Return the same rows as uint8 if that loses nothing, as for pixels and SIFT."""
        first = self.X[:100]
        if self.X.dtype.kind != "f" or (first != first.clip(0, 255).round()).any():
            return self
        narrow = large_zeros(self.X.shape, np.uint8)

        def fits(rows: slice) -> bool:
            narrow[rows] = self.X[rows].clip(0, 255)
            return np.array_equal(narrow[rows], self.X[rows])

        is_whole = all(pool.run_blocks(fits, len(self.X), 4 * self.X.shape[1]))
        return Flat(self.measure, narrow) if is_whole else self

    def rerank(self, probes: Array, rows: Array) -> Array:
        """Return each probe's exact distances to its own candidates."""
        distances, metric = np.empty(rows.shape), self.measure.metric
        step = max(1, (1 << 20) // self.X.shape[1] // max(rows.shape[1], 32))
        for block in pool.slices(0, len(rows), step):
            own = np.ascontiguousarray(probes[block], self.measure.probe_dtype)
            shortlist.rerank(metric, self.X, own, rows[block].ravel(), distances[block].ravel())
            pool.checkpoint()
        return distances

    def rerank_cost(self) -> float:
        return 30 + self.X[0].nbytes / 10

    def batch_cost(self, probes: Array) -> float:
        """Return the nanoseconds that these probes would take in a large batch."""
        per_column = 0.009 if self.measure.has_products else 0.06
        return len(probes) * len(self.X) * (0.3 + per_column * self.X.shape[1])

    def single_cost(self) -> float:
        """Return the nanoseconds that one probe would take, among many that come one by one."""
        return self._probe_cost(self._may_keep_codes())

    def _may_keep_codes(self) -> bool:
        fits = len(self.X) >= _KEEP_FROM_ROWS and self.X.size < physical_memory() / 8
        return fits and self.measure.wants_bytes(self.X.shape[1])

    def _kept_codes(self, n_probes: int) -> KeptCodes | None:
        """Return the codes for a batch of this size to use, if any."""
        if n_probes > _SMALL_BATCH or not self._may_keep_codes():
            return None
        if self.kept is None:
            self.credit += min(n_probes, _SCREEN_FROM_PROBES)
            if self.credit >= _KEEP_AFTER_PROBES:
                self.kept = KeptCodes(self.measure, self.screen, self.X)
        return self.kept

    def report(self, saved_share: float) -> None:
        """Note the share of one direct scan that the kept codes have just saved, or lost."""
        self.credit = min(self.credit + saved_share, _KEEP_AFTER_PROBES)
        if self.credit < 0:
            self.kept, self.credit = None, -100.0 * _KEEP_AFTER_PROBES

    def _probe_cost(self, kept: KeptCodes | bool | None) -> float:
        """Return the nanoseconds that one probe takes, on its own."""
        per_column = 0.12 if self.measure.bound else 15
        return len(self.X) * (3 + per_column * self.X.shape[1]) / (5 if kept else 1)

    def _run(
        self, step: Any, probes: Array, k: int, visibility: Visibility, kept: KeptCodes | None
    ) -> None:
        """Call step(search, block of probes, part of the rows, some rows of it) for all of them.

        k is 0 for a search within a radius.
        """
        (n_rows, n_columns), n_probes = self.X.shape, len(probes)
        screened = (
            kept is None
            and self.measure.bound is not None
            and n_probes >= _SCREEN_FROM_PROBES
            and n_probes * n_rows >= _SCREEN_FROM_PAIRS
        )
        pair_cost = self._probe_cost(kept) / n_rows / (12 if screened else 1)
        cost = n_rows * pair_cost * (n_probes + 12 * _SCREEN_FROM_PROBES * screened)
        threads = thread_count() if cost > pool.WORTH_A_THREAD else 1
        # Each block of probes codes the rows anew, and each part of the rows starts with no limits.
        n_blocks = -(-n_probes // _MOST_PROBES)
        if n_probes >= 128 * threads:
            n_blocks = -(-n_blocks // threads) * threads
        blocks = pool.slices(0, n_probes, -(-n_probes // n_blocks))
        part_rows = -(-n_rows // -(-threads // n_blocks))
        parts = pool.slices(0, n_rows, -(-part_rows // _ROW_MULTIPLE) * _ROW_MULTIPLE)
        step_rows = int(pool.BLOCK_COST / (pair_cost * blocks[0].stop))
        if screened or (kept and n_probes > 1):
            step_rows = min(step_rows, _STEP_VALUES // n_columns * (2 if kept else 1))
        step_rows = max(1, step_rows // _ROW_MULTIPLE) * _ROW_MULTIPLE
        screen = self._first_screen(k) if screened else None
        first_rows = self._first_rows() if screened and k else step_rows

        def run(task: tuple[slice, slice]) -> None:
            block, part = task
            search = _Pass(self, probes[block], kept, screen)
            first = slice(part.start, min(part.start + first_rows, part.stop))
            for rows in first, *pool.slices(first.stop, part.stop, step_rows):
                step(search, block, part, scan.Rows(self.X, rows.start, rows.stop, visibility))
                advance((rows.stop - rows.start) * (block.stop - block.start))
                pool.checkpoint()

        with progress_bar("search", n_rows * n_probes) as advance:
            pool.run_all(run, [(block, part) for block in blocks for part in parts])
