"""Build an inverted file: the projection, the centres, and each row's two lists."""

from __future__ import annotations  # or np.random would be imported at once

import math

import numpy as np

from fastml._drivers import lloyd
from fastml._drivers.flat import Flat
from fastml._drivers.points import DensePoints
from fastml._drivers.projection import MainAxes, Projection, byte_codes, outside_counted
from fastml._drivers.scratch import large_zeros
from fastml._drivers.screening import INNER_PRODUCT, pack_panels
from fastml._kernels import lists
from fastml._kernels.dealing import deal_rows
from fastml._kernels.lists import Lists, Panels
from fastml._kernels.tile import BATCH
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks, slices
from fastml._runtime.vector import MOST_LANES, lanes_of

_LISTS_PER_ROOT = 3.0
_SAMPLE_PER_LIST = 48
_ITERATIONS = 4
# Beside its code, an entry has a scale, a bias and a row.
_ENTRY_BYTES = 12


def scratch(centres: Panels, n_probes: int) -> lists.Scratch:
    return lists.Scratch(
        np.empty(max(n_probes, lists.GROUP), np.int64),
        np.empty((min(n_probes, lists.GROUP), len(centres.scales)), np.float32),
        np.empty(lists.FOLD, np.float32),
        aligned_zeros((BATCH, lanes_of(np.float32)), np.float32),
    )


def train(
    flat: Flat, axes: MainAxes, others: Array, rng: np.random.Generator, is_compact: bool = False
) -> tuple[Projection, Lists, Array]:
    """Train on the first of the rows `others`. Also return each row's nearest list."""
    X = flat.X
    n_lists = _count_lists(len(X), is_compact)
    count = min(axes.count, _compact_width(X, n_lists)) if is_compact else axes.count
    project, head = axes.head_and_rest(count, rng), min(axes.head, count)
    chosen = others[: _SAMPLE_PER_LIST * n_lists]
    sample = np.concatenate(
        run_blocks(
            lambda part: project(X[chosen[part]]).points[:, :head].copy(),
            len(chosen),
            X.shape[1] + project.axes.size / 80,
        )
    )
    settings = lloyd.Settings(_ITERATIONS, 0.0, "drop", False, False)
    starts = sample[:n_lists].astype(np.float64)
    found = lloyd.lloyd(DensePoints(sample, n_lists), np.ones(len(sample)), starts, settings, rng)
    return project, *_fill(flat, project, found.centres.astype(np.float32), is_compact)


def _count_lists(n_rows: int, is_compact: bool) -> int:
    """Every row meets every centre, so past a million rows the lists grow more slowly."""
    root = min(math.sqrt(n_rows), 10 * math.cbrt(n_rows))
    return round(root if is_compact else _LISTS_PER_ROOT * root)  # padding costs room


def _compact_width(X: Array, n_lists: int) -> int:
    """Return the bytes of a code with which all but the rows takes an eighth of float32 rows."""
    n_rows, n_columns = X.shape
    entries = n_rows + MOST_LANES * (n_lists + 1) + n_lists  # with padding and centres
    room = n_rows * n_columns // 2 - _ENTRY_BYTES * entries
    return room // (entries + 5 * n_columns) // 4 * 4  # an axis is kept as floats and as bytes


def _fill(flat: Flat, project: Projection, values: Array, is_compact: bool) -> tuple[Lists, Array]:
    X, coded, n_lists = flat.X, byte_codes(values, signed=True), len(values)
    order = np.append(np.arange(n_lists), np.full(-n_lists % MOST_LANES, -1))
    centres = _panels(coded.codes, coded.steps, coded.squares, order)
    words = large_zeros((len(X), -(-len(project.axes) // 4)), np.int32)
    steps, biases = np.empty((2, len(X)), np.float32)
    homes = np.empty((len(X), 2), np.int32)

    def place(rows: slice) -> None:
        points, squares = project(X[rows])
        work = scratch(centres, lists.GROUP)
        heads = np.ascontiguousarray(points[:, : values.shape[1]])
        lists.place_rows(centres, values, heads, byte_codes(heads, False), work, homes[rows])
        own = byte_codes(points, signed=True)
        words[rows], steps[rows] = own.codes, own.steps
        biases[rows] = outside_counted(own.squares, own.true_squares, squares)

    run_blocks(
        place, len(X), n_lists * values.shape[1] / 300 + project.axes.size / 80, label="build"
    )
    if flat.measure is INNER_PRODUCT:
        biases[:], centres.biases[:n_lists] = 0, 0

    if is_compact:
        homes[:, 1] = -1
    rows, starts, sizes = _deal(homes, n_lists)
    return Lists(centres, _panels(words, steps, biases, rows), rows, starts, sizes), homes[:, 0]


def _deal(homes: Array, n_lists: int) -> tuple[Array, Array, Array]:
    """Return the rows list by list, in whole panels padded with -1, and each start and size."""
    blocks = slices(0, len(homes), 1 << 20)
    counts = [np.bincount(homes[part].ravel() + 1, minlength=n_lists + 1) for part in blocks]
    sizes = np.sum(counts, axis=0)[1:]
    starts = np.append(0, np.cumsum(-(-sizes // MOST_LANES)))
    rows, next_free = np.full(starts[-1] * MOST_LANES, -1, np.int32), starts * MOST_LANES
    for part in blocks:
        deal_rows(homes[part], part.start, next_free, rows)
    return rows, starts, sizes


def _panels(words: Array, steps: Array, biases: Array, order: Array) -> Panels:
    """Lay coded rows out in this order, in which -1 is padding."""
    packed = large_zeros((len(order) // MOST_LANES, words.shape[1], MOST_LANES), np.int32)
    panels = Panels(packed, *np.empty((2, len(order)), np.float32))

    def pack(block: slice) -> None:
        entries = slice(block.start * MOST_LANES, block.stop * MOST_LANES)
        rows = order[entries]
        packed[block] = pack_panels(words.take(rows, 0), MOST_LANES)
        panels.scales[entries] = -2 * steps.take(rows)
        panels.biases[entries] = np.where(rows < 0, np.float32(np.inf), biases.take(rows))

    run_blocks(pack, len(packed), MOST_LANES * (50 + words.shape[1]))
    return panels
