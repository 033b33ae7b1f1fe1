"""Build an inverted file: the projection, the centres, and each row's two lists."""

from __future__ import annotations  # or np.random would be imported at once

import math

import numpy as np

from fastml._drivers import lloyd, screening
from fastml._drivers.flat import Flat
from fastml._drivers.points import DensePoints
from fastml._drivers.projection import MainAxes, Projection, byte_codes, outside_counted
from fastml._drivers.screening import INNER_PRODUCT
from fastml._kernels import lists
from fastml._kernels.lists import Lists, Panels
from fastml._kernels.tile import BATCH
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import MOST_LANES, lanes_of

_LISTS_PER_ROOT = 3.0
_SAMPLE_PER_LIST = 48
_ITERATIONS = 4


def scratch(centres: Panels, n_probes: int) -> lists.Scratch:
    return lists.Scratch(
        np.empty(max(n_probes, lists.GROUP), np.int64),
        np.empty((min(n_probes, lists.GROUP), len(centres.scales)), np.float32),
        np.empty(lists.FOLD, np.float32),
        aligned_zeros((BATCH, lanes_of(np.float32)), np.float32),
    )


def train(
    flat: Flat, axes: MainAxes, others: Array, rng: np.random.Generator
) -> tuple[Projection, Lists, Array]:
    """Train on the first of the rows `others`. Also return each row's nearest list."""
    X, project = flat.X, axes.head_and_rest(rng)
    n_lists = round(_LISTS_PER_ROOT * math.sqrt(len(X)))
    sample = project(X[others[: _SAMPLE_PER_LIST * n_lists]]).points[:, : axes.head].copy()
    settings = lloyd.Settings(_ITERATIONS, 0.0, "drop", False, False)
    starts = sample[:n_lists].astype(np.float64)
    found = lloyd.lloyd(DensePoints(sample, n_lists), np.ones(len(sample)), starts, settings, rng)
    return project, *_fill(flat, project, found.centres.astype(np.float32))


def _fill(flat: Flat, project: Projection, values: Array) -> tuple[Lists, Array]:
    X, coded, n_lists = flat.X, byte_codes(values, signed=True), len(values)
    order = np.append(np.arange(n_lists), np.full(-n_lists % MOST_LANES, -1))
    centres = _panels(coded.codes, coded.steps, coded.squares, order)
    words = np.empty((len(X), -(-len(project.axes) // 4)), np.int32)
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

    sizes = np.bincount(homes.ravel() + 1, minlength=n_lists + 1)
    by_list = np.argsort(homes.ravel(), kind="stable")[sizes[0] :]
    sizes = sizes[1:]
    starts = np.append(0, np.cumsum(-(-sizes // MOST_LANES)))
    padding_before = starts[:-1] * MOST_LANES - (np.cumsum(sizes) - sizes)
    rows = np.full(starts[-1] * MOST_LANES, -1, np.int32)
    rows[np.arange(len(by_list)) + padding_before.repeat(sizes)] = by_list // 2
    return Lists(centres, _panels(words, steps, biases, rows), rows, starts, sizes), homes[:, 0]


def _panels(words: Array, steps: Array, biases: Array, order: Array) -> Panels:
    """Lay coded rows out in this order, in which -1 is padding."""
    packed = aligned_zeros((len(order) // MOST_LANES, words.shape[1], MOST_LANES), np.int32)

    def pack(block: slice) -> None:
        rows = order[block.start * MOST_LANES : block.stop * MOST_LANES]
        packed[block] = screening.pack_panels(words[rows], MOST_LANES)

    run_blocks(pack, len(packed), MOST_LANES * (50 + words.shape[1]))
    return Panels(packed, -2 * steps[order], np.where(order < 0, np.float32(np.inf), biases[order]))
