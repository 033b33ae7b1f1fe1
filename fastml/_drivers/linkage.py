"""Agglomerative clustering from start to end: the route for each linkage, and the tree's cut."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import centroid_linkage, matrix_linkage, spanning_tree
from fastml._drivers.row_keys import row_keys, stable_order
from fastml._drivers.screening import Measure, pack_panels
from fastml._kernels import forest, tile
from fastml._kernels.forest import Merges
from fastml._runtime.kinds import Array
from fastml._runtime.memory import physical_memory
from fastml._runtime.progress import Advance, progress_bar


class Coordinates(NamedTuple):
    """Float64 rows under a measure whose totals `finish` turns into distances."""

    X: Array
    measure: Measure
    finish: Callable[[Array], Array]


class Distances(NamedTuple):
    n_rows: int
    from_rows: Callable[[Array], Array]  # to all rows, perhaps with padding on the right
    step: int  # how many rows to ask for at a time


def linkage_matrix(source: Coordinates | Distances, name: str) -> Array:
    """Return the whole tree in SciPy's format."""
    n = len(source.X) if isinstance(source, Coordinates) else source.n_rows
    with progress_bar(f"{name} linkage", n - 1) as advance:
        if name in matrix_linkage.METHODS:
            _require_matrix(n, name)
            _, from_rows, step = _tiled(source) if isinstance(source, Coordinates) else source
            merges = matrix_linkage.matrix_linkage(from_rows, n, step, name, advance)
        elif isinstance(source, Distances):
            merges = spanning_tree.prim(source.from_rows, n, advance)
        else:
            merges = _merge_coordinates(source, name, advance)
    if name not in ("centroid", "median"):  # those two can merge lower than before
        order = stable_order(merges.heights)
        merges = Merges(merges.ends.take(order, 0), merges.heights[order])
    matrix = np.empty((n - 1, 4))
    forest.number_clusters(merges, np.arange(2 * n - 1), matrix)
    return matrix


def cut(children: Array, n_clusters: int) -> Array:
    """Undo the last merges, and number the clusters in the order of their first rows."""
    n = len(children) + 1
    count, groups = n - n_clusters, np.arange(2 * n - 1)
    forest.label_leaves(
        children[:count], groups, np.full(2 * n - 1, -1), labels := np.empty(n, int)
    )
    return labels


def _require_matrix(n: int, name: str) -> None:
    if 8 * n * n > physical_memory():
        raise MemoryError(
            f"linkage={name!r} keeps distances between rows, which for {n:,} rows can take "
            f"{8 * n * n / 2**30:,.1f} GiB, and this machine has {physical_memory() / 2**30:,.1f} "
            "GiB. The linkages 'ward', 'single', 'centroid' and 'median' keep none."
        )


def _tiled(source: Coordinates) -> Distances:
    X, panels = source.X, pack_panels(source.X)

    def from_rows(rows: Array) -> Array:
        height = -(-len(rows) // tile.TILE_ROWS) * tile.TILE_ROWS
        totals = np.empty((height, len(panels) * panels.shape[2]))
        tile.fill_totals(source.measure.metric.term, X, rows, panels, totals)
        return source.finish(totals[: len(rows)])

    tiles = max(min(X.shape[1] // 8, 8), 20_000 // len(X), 1)
    return Distances(len(X), from_rows, tiles * tile.TILE_ROWS)


def _merge_coordinates(source: Coordinates, name: str, advance: Advance) -> Merges:
    """Copies of a row merge first, since their ties would slow every search."""
    originals = _originals(source.X)
    is_copy = originals != np.arange(len(originals))
    copies, rows = np.flatnonzero(is_copy), np.flatnonzero(~is_copy)
    first = Merges(np.column_stack([originals[copies], copies]), np.zeros(len(copies)))
    advance(len(copies))
    if len(rows) == 1:
        return first
    X: Any = source.X.take(rows, 0) if len(copies) else source.X
    if name == "single":
        ends, totals = spanning_tree.boruvka(source.measure, X, advance)
        heights = source.finish(totals)
    else:
        sizes = np.bincount(originals)[rows]
        ends, heights = centroid_linkage.centroid_linkage(X, sizes, name, advance)
    return Merges(np.vstack([first.ends, rows[ends]]), np.append(first.heights, heights))


def _originals(X: Array) -> Array:
    """Return for each row an equal one that stands for all its copies."""
    keys, originals = row_keys(X), np.arange(len(X))
    if np.diff(np.sort(keys)).all():
        return originals
    order = stable_order(keys)
    is_new = np.append(True, np.diff(X.take(order, 0), axis=0).any(axis=1))
    originals[order] = order[is_new][np.cumsum(is_new) - 1]
    return originals
