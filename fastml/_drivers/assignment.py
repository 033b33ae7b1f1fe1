"""The nearest centre of each dense row, kept up to date as the centres move."""

import numpy as np

from fastml._drivers import screening
from fastml._drivers.mapped import is_mapped
from fastml._drivers.screening import EUCLIDEAN
from fastml._kernels import assign, assign_direct, assign_narrow
from fastml._kernels.assign import PAGE
from fastml._kernels.codes import ByteCoder, Coded, Screen
from fastml._kernels.tile import BATCH, TILE_ROWS
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import DOUBLES, MOST_LANES, lanes_of

# A group has at least this many values, so that its bound is worth keeping.
_GROUP_VALUES = 4096
# Up to so many centres, coding a row costs more than its distances to all of them.
FEW_CENTRES = 32


def is_narrow(k: int, n_columns: int) -> bool:
    """Whether it is faster to put rows in the lanes of the tile than centres."""
    return n_columns <= 40 and k * (n_columns + 4) <= 2600


def screen_for(X: Array) -> Screen:
    """Making a screen sorts the rows that it is given, which must be little of a pass over all."""
    return screening.float_screen(EUCLIDEAN, X[:: min(len(X) // 32 + 1, 32)])


def _in_code_units(shifts: Array, screen: Screen) -> Array:
    return np.minimum(shifts * (screen.scale * (1 + 1e-6)), 1e38).astype(np.float32)


def _shifts(centres: Array, previous: Array) -> Array:
    moves = centres - previous
    return np.sqrt(np.einsum("ij,ij->i", moves, moves))


class NarrowAssignment:
    def __init__(self, X: Array, centres: Array, screen: Screen) -> None:
        self.X, self.centres, self.screen = X, centres, screen
        self.labels = np.zeros(len(X), np.int32)
        self.leads = np.zeros(len(X) + MOST_LANES, np.float32)

    def update(self, centres: Array, label: str = "") -> None:
        X, screen, (k, n_columns) = self.X, self.screen, centres.shape
        coded = screening.encode_rows(EUCLIDEAN, screen, centres)
        biases = np.where(np.isinf(coded.errors), -np.inf, coded.squares * (1 - screen.bound.slack))
        shifts = _shifts(centres, self.centres)
        others = np.full(k, shifts.max())
        others[shifts.argmax()] = np.sort(shifts)[max(k - 2, 0)]
        losses = _in_code_units(shifts + others, screen)
        numbers = np.arange(k), np.arange(k, dtype=np.float32)
        packed = assign_narrow.Centres(centres, -2 * coded.codes, biases, *numbers, losses)
        self.centres, lanes = centres, lanes_of(np.float32)

        def run(rows: slice) -> None:
            scratch = assign_narrow.Scratch(
                np.empty(rows.stop - rows.start + 1, np.int32),
                aligned_zeros((n_columns, lanes), X.dtype),
                *(aligned_zeros((n, lanes), np.float32) for n in (n_columns, k + TILE_ROWS, 2)),
            )
            assign_narrow.assign(
                screen, X[rows], packed, self.labels[rows], self.leads[rows.start :], scratch
            )

        cost = 3 + n_columns / 2 + k * (n_columns + 4) / 50
        run_blocks(run, len(X), cost, label=label)

    def relabel(self, rows: Array, labels: Array) -> None:
        self.labels[rows], self.leads[rows] = labels, 0


class Grouping:
    """Centres in groups of near neighbours, each of whole panels."""

    def __init__(self, centres: Array, bound_share: float = 0.5) -> None:
        """The bounds take at most about `bound_share` of the memory of float32 rows."""
        (k, n_columns), self.lanes = centres.shape, lanes_of(np.float32)
        most_groups = max(4, int(n_columns * bound_share))
        width = min(k, max(_GROUP_VALUES // n_columns, k // most_groups))
        self.width = -(-width // self.lanes) * self.lanes
        self.n_groups = -(-k // self.width)
        self.labels = self._order(centres, np.arange(k, dtype=np.int32))
        self.places = np.argsort(self.labels).astype(np.int32)

    def _order(self, centres: Array, labels: Array) -> Array:
        """Halve the centres along their main axis, again and again."""
        n_groups = -(-len(labels) // self.width)
        if n_groups == 1:
            return labels
        points = centres[labels] - centres[labels].mean(axis=0)
        points /= np.abs(points).max() or 1.0
        scores = points[:, points.var(axis=0).argmax()]
        for _ in range(3):  # power iterations; einsum wakes no BLAS threads
            scores = np.einsum("ij,j->i", points, np.einsum("ij,i->j", points, scores))
        halves = np.split(labels[np.argsort(scores, kind="stable")], [n_groups // 2 * self.width])
        return np.concatenate([self._order(centres, half) for half in halves])

    def pack(self, screen: Screen, centres: Array, shifts: Array) -> assign.Centres:
        coded = screening.encode_rows(EUCLIDEAN, screening.for_probes(screen), centres[self.labels])
        k, size = len(centres), self.n_groups * self.width
        codes = np.zeros((size, coded.codes.shape[1]), coded.codes.dtype)
        codes[:k] = coded.codes
        panels = screening.pack_panels(codes).reshape(self.n_groups, -1, codes.shape[1], self.lanes)
        scales, biases, reaches, drifts = aligned_zeros((4, size), np.float32)
        scales[:k], biases[k:] = -2 * coded.steps, np.inf
        slack, typical_error = screen.bound
        biases[:k] = coded.true_squares * (1 - slack)
        reaches[:k] = 2 * (1 + slack) * (np.sqrt(coded.squares) + coded.errors / typical_error)
        shifts = _in_code_units(shifts, screen)
        drifts[:k] = shifts[self.labels]
        layout = self.places, self.places // self.width, self.labels, panels
        drifts = drifts.reshape(self.n_groups, self.width).max(axis=1)
        return assign.Centres(centres, shifts, *layout, scales, biases, reaches, drifts)

    def bounds(self, labels: Array) -> assign.Bounds:
        """Return bounds that rule nothing out."""
        lower = aligned_zeros((-(-len(labels) // PAGE), self.n_groups, PAGE), np.float32)
        return assign.Bounds(labels, np.full(len(lower) * PAGE, np.inf, np.float32), lower)

    def scratch(self) -> assign.Scratch:
        return assign.Scratch(
            np.empty(PAGE, np.float32),
            np.empty(PAGE),
            np.empty((PAGE, 2), np.float32),
            np.empty(PAGE, np.int64),
            aligned_zeros((BATCH + 1, self.width), np.float32),
            np.zeros(BATCH + MOST_LANES, np.float32),
            np.zeros(BATCH + MOST_LANES, np.float32),
        )


def row_cost(k: int, n_columns: int) -> float:
    return 15 + n_columns / 4 + k * (0.1 + n_columns / 150)


class CodedRows:
    """Dense rows and their codes, which are bytes for as long as those rule out enough.

    The codes of mapped rows are not kept, but made for each block as it is read.
    """

    def __init__(self, X: Array, as_bytes: bool) -> None:
        self.X, self.floats = X, screen_for(X)
        self._encode(screening.byte_screen(self.floats) if as_bytes else self.floats)

    def _encode(self, screen: Screen) -> None:
        self.screen = screen
        self._kept = None if is_mapped(self.X) else screening.encode_rows(EUCLIDEAN, screen, self.X)

    def codes(self, block: slice) -> Coded:
        if self._kept is None:
            return screening.encode_rows(EUCLIDEAN, self.screen, self.X[block])
        return screening.part_of(self._kept, block)

    def report(self, wasted: int, n_probes: int) -> None:
        """Take note of how many pairs one pass re-scored in vain."""
        allowed = len(self.X) * (1 + screening.MOST_WASTE * n_probes)
        if wasted > allowed and isinstance(self.screen.coder, ByteCoder):
            self._encode(self.floats)


class DenseAssignment:
    def __init__(self, rows: CodedRows, centres: Array) -> None:
        self.rows, self.centres = rows, centres
        self.grouping = Grouping(centres, 1 / 16) if is_mapped(rows.X) else Grouping(centres)
        self.labels = np.zeros(len(rows.X), np.int32)
        self.bounds = self.grouping.bounds(self.labels)
        self.is_first = True

    def update(self, centres: Array) -> None:
        rows, bounds = self.rows, self.bounds
        packed = self.grouping.pack(rows.screen, centres, _shifts(centres, self.centres))
        self.centres = centres

        def run(block: slice) -> int:
            pages = slice(block.start // PAGE, -(-block.stop // PAGE))
            own = assign.Bounds(
                bounds.labels[block], bounds.upper[block.start :], bounds.lower[pages]
            )
            coded, scratch = rows.codes(block), self.grouping.scratch()
            return assign.assign(rows.screen, rows.X[block], coded, packed, own, scratch)

        wasted = sum(run_blocks(run, len(rows.X), row_cost(*centres.shape) / 2, PAGE))
        rows.report(wasted // (2 if self.is_first else 1), len(centres))
        self.is_first = False

    def relabel(self, rows: Array, labels: Array) -> None:
        self.labels[rows], self.bounds.upper[rows] = labels, np.inf
        self.bounds.lower[rows // PAGE, :, rows % PAGE] = 0


def label_directly(X: Array, centres: Array) -> tuple[Array, int]:
    """Label rows in C or Fortran order, and count those beyond SAFE_DISTANCE of every centre."""
    (k, n_columns), group = centres.shape, assign_direct.GROUP
    panels = aligned_zeros((-(-k // DOUBLES), n_columns, DOUBLES), float)
    assign_direct.pack(centres, panels)
    by_row = n_columns, 1, max(group * n_columns, 256)
    layout = by_row if X.flags.c_contiguous else (1, len(X), 32)
    rows, labels = assign_direct.Strided(X.ravel("K"), *layout), np.empty(len(X), np.int32)

    def run(block: slice) -> int:
        squares = np.empty((group, len(panels) * DOUBLES))
        scratch = assign_direct.Scratch(squares, np.empty(n_columns))
        return assign_direct.assign(rows, block.start, centres, panels, scratch, labels[block])

    cost = 3 + len(panels) * (n_columns + 3) / 3
    return labels, sum(run_blocks(run, len(X), cost, group, label="predict"))


def label_by_screen(X: Array, centres: Array) -> Array:
    """Label rows once, coding them block by block."""
    screen = screening.float_screen(EUCLIDEAN, centres)
    k, n_columns = centres.shape
    # The bounds of groups never repay in one pass, so rows in the lanes win far beyond `is_narrow`.
    if n_columns <= 128 and k * max(n_columns, 64) <= 1 << 16:
        narrow = NarrowAssignment(X, centres, screen)
        narrow.update(centres, "predict")
        return narrow.labels
    if len(centres) >= 128 and EUCLIDEAN.wants_bytes(X.shape[1]):
        screen = screening.byte_screen(screen)
    grouping, labels = Grouping(centres), np.zeros(len(X), np.int32)
    packed = grouping.pack(screen, centres, np.zeros(len(centres)))

    def run(block: slice) -> None:
        coded = screening.encode_rows(EUCLIDEAN, screen, X[block])
        bounds = grouping.bounds(labels[block])
        assign.assign(screen, X[block], coded, packed, bounds, grouping.scratch())

    run_blocks(run, len(X), 3 * row_cost(*centres.shape) + X.shape[1], PAGE, label="predict")
    return labels
