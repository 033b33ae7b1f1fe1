"""The top of a hierarchy of clusters."""

import heapq
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._core import params
from fastml._core.matrices import check_matrix
from fastml.plot._canvas import GREY, Axes, axes, first_attribute, last_step, palette, plain


class _Hierarchy(NamedTuple):
    root: int
    children: Callable[[int], list[int]]
    rank: Callable[[int], float]  # the lowest is opened first
    height: Callable[[int], float]
    name: Callable[[int], Any]
    measure: str


def dendrogram(
    source: Any, *, max_leaves: int = 30, labels: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the last merges of a hierarchy. A leaf that stands for several rows shows their number.

    `source` is a fitted AgglomerativeClustering, whose clusters are coloured, a linkage matrix in
    SciPy's format, or a HierarchicalKMeans. `labels` names the rows.
    """
    params.integer(2).check("max_leaves", max_leaves)
    if params.ARRAY.accepts(source):
        hierarchy, n_clusters = _of_linkage(source, labels), 1
    else:
        name, found = first_attribute(
            source, ["linkage_matrix_", "tree_"], "a hierarchy of clusters"
        )
        is_divided = name == "tree_"
        hierarchy = _of_centres(found) if is_divided else _of_linkage(found, labels)
        n_clusters = 1 if is_divided else last_step(source).n_clusters_
    opened = _opened(hierarchy, max_leaves)
    leaves = _leaves(hierarchy.root, opened)
    ax = axes(ax, (min(max(len(leaves) / 7, 8), 40), 4.8))
    from matplotlib.collections import LineCollection

    places = {leaf: (float(x), 0.0) for x, leaf in enumerate(leaves)}
    lines: dict[int, list] = {}
    for node, children in reversed(opened.items()):
        ends, top = [places[child] for child in children], hierarchy.height(node)
        places[node] = (ends[0][0] + ends[-1][0]) / 2, top
        lines |= {c: [places[c], (places[c][0], top), places[node]] for c in children}
    colours = _colours(opened, n_clusters)
    ax.add_collection(
        LineCollection(list(lines.values()), colors=[colours.get(c, GREY) for c in lines])
    )
    room = ax.bbox.width * 72 / ax.figure.dpi / len(leaves)  # for each name, in points
    step = math.ceil(5 / room)
    names = [plain(hierarchy.name(leaf), 30) for leaf in leaves[::step]]
    ax.set_xticks(
        range(0, len(leaves), step), names, rotation=90, fontsize=min(9, 0.9 * room * step)
    )
    top = max(height for _, height in places.values())
    ax.set(xlim=(-1, len(leaves)), ylim=(0, 1.05 * top or 1), ylabel=hierarchy.measure)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _of_linkage(matrix: Any, labels: Any) -> _Hierarchy:
    matrix = check_matrix(matrix, "The linkage matrix")
    n, made = len(matrix) + 1, np.arange(len(matrix))[:, None] + len(matrix) + 1
    parts = matrix[:, :2]
    is_tree = matrix.shape[1] == 4 and ((parts >= 0) & (parts < made)).all()
    if not is_tree or np.bincount(parts.astype(int).ravel()).max() > 1:
        raise ValueError(
            "A linkage matrix has 4 columns, and each row merges two earlier clusters."
        )
    names = np.arange(n) if labels is None else np.asarray(labels)
    if names.shape != (n,):
        raise ValueError(f"labels must name each of the {n} rows; it has shape {names.shape}.")
    return _Hierarchy(
        2 * n - 2,
        lambda node: parts[node - n].astype(int).tolist() if node >= n else [],
        lambda node: -node,
        lambda node: matrix[node - n, 2],
        lambda node: f"({matrix[node - n, 3]:,.0f})" if node >= n else names[node],
        "distance",
    )


def _of_centres(tree: Any) -> _Hierarchy:
    if not hasattr(tree, "inertias"):
        raise TypeError("This plot needs a hierarchy of clusters. plot.tree draws a decision tree.")
    return _Hierarchy(
        0,
        lambda node: (tree.first_children[node] + np.arange(tree.n_children[node])).tolist(),
        lambda node: -tree.inertias[node],
        lambda node: tree.inertias[node],
        lambda node: f"({tree.weights[node]:,.0f})",
        "distortion",
    )


def _opened(hierarchy: _Hierarchy, max_leaves: int) -> dict[int, list[int]]:
    """Return the children of each node that is drawn open, from the top down."""
    opened: dict[int, list[int]] = {}
    waiting, n_leaves = [(0.0, hierarchy.root)], 1
    while waiting and n_leaves < max_leaves:
        node = heapq.heappop(waiting)[1]
        if children := hierarchy.children(node):
            opened[node], n_leaves = children, n_leaves + len(children) - 1
            for child in children:
                heapq.heappush(waiting, (hierarchy.rank(child), child))
    return opened


def _leaves(root: int, opened: dict[int, list[int]]) -> list[int]:
    leaves, waiting = [], [root]
    while waiting:
        if (node := waiting.pop()) in opened:
            waiting += opened[node][::-1]
        else:
            leaves.append(node)
    return leaves


def _colours(opened: dict[int, list[int]], n_clusters: int) -> dict[int, Any]:
    """Give the line above each node its cluster's colour, unless it joins whole clusters."""
    above_cut = set(list(opened)[: n_clusters - 1])
    unused = iter(palette(min(n_clusters, len(opened))))
    colours: dict[int, Any] = {}
    for node, children in opened.items():
        if node not in above_cut:
            colours |= dict.fromkeys(children, colours[node] if node in colours else next(unused))
    return colours
