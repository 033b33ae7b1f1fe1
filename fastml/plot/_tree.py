"""The top of a decision tree."""

import re
import textwrap
from typing import Any

import numpy as np

from fastml._core import params
from fastml.plot._canvas import GREY, Axes, axes, last_step, plain

# The most boxes side by side: by default, and at all.
_READABLE, _MOST_ACROSS = 12, 256
_DEEPEST_READABLE = 5


def tree(
    model: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    decimals: int = 2,
    ax: Axes | None = None,
) -> Axes:
    """Draw a decision tree. A box names the column that it tests, and each edge has its answer.

    Boxes are coloured by class and purity, or by value. By default the tree is cut at the depth
    that keeps it readable, and a box with a dashed edge has more below it.
    """
    from fastml.tree._export import Wording, node_colours

    (params.integer(0) | params.NONE).check("max_depth", max_depth)
    params.integer(0).check("decimals", decimals)
    words = Wording(last_step(model), feature_names, class_names, decimals)
    depth = _depth(words.tree, max_depth)
    branches = list(words.branches(depth - 1))
    places = _places(branches)
    n_across, colours = int(max(places.values())) + 1, node_colours(words)
    ax = axes(ax, (min(max(1.25 * n_across, 5), 30), min(1.3 * (depth + 1), 30)))
    ax.set(xlim=(-0.5, n_across - 0.5), ylim=(depth + 0.4, -0.4))
    ax.set_axis_off()

    boxes = {node: _describe(words, node) for node in places}
    style = {"ha": "center", "va": "center", "size": _font_size(ax, boxes, n_across, depth)}
    for node, parent, level, test in branches:
        is_cut = level == depth and not words.is_leaf(node)
        box = {"boxstyle": "round", "fc": colours[node], "ec": "0.3", "ls": "--" if is_cut else "-"}
        ax.text(places[node], level, "\n".join(boxes[node]), bbox=box, **style)
        if level:
            corners = [places[parent]] * 2 + [places[node]] * 2, level - np.array([1, 0.6, 0.6, 0])
            ax.plot(*corners, color=GREY, linewidth=1)
            answer = _describe_edge(test)
            ax.text(
                places[node], level - 0.45, answer, bbox={"fc": "w", "lw": 0, "pad": 1}, **style
            )
    return ax


def _depth(structure: Any, max_depth: int | None) -> int:
    """Return the deepest level to draw."""
    nodes, n_across, depth = np.array([0]), 1, 0
    while depth < min(_DEEPEST_READABLE if max_depth is None else max_depth, structure.max_depth):
        nodes = nodes[structure.children_left[nodes] >= 0]
        spans = zip(
            structure.children_left[nodes], structure.children_right[nodes] + 1, strict=True
        )
        children = np.concatenate([np.arange(*span) for span in spans])
        n_across += len(children) - len(nodes)
        if max_depth is None and depth and n_across > _READABLE:
            break
        if n_across > _MOST_ACROSS:
            raise ValueError(
                f"At depth {depth + 1} this tree is {n_across} boxes wide, and the limit is "
                f"{_MOST_ACROSS}. Lower max_depth, or use export_text or export_graphviz."
            )
        nodes, depth = children, depth + 1
    return depth


def _places(branches: list) -> dict[int, float]:
    """Put the lowest boxes one apart, and each other box midway over its children."""
    children: dict[int, list[int]] = {}
    for branch in branches:
        children.setdefault(branch.parent, []).append(branch.node)
    lowest = [branch.node for branch in branches if branch.node not in children]
    places = {node: float(x) for x, node in enumerate(lowest)}
    for branch in reversed(branches):
        if own := children.get(branch.node):
            places[branch.node] = (places[own[0]] + places[own[-1]]) / 2
    return places


def _describe(words: Any, node: int) -> list[str]:
    size = int(words.tree.n_node_samples[node])
    answer = words.answer(node) if words.classes else words.values(node, False)[1:-1]
    share = f" {int(100 * words.tree.value[node].max() + 1e-9)}%" if len(words.classes) == 1 else ""
    lines = [plain(answer, 18) + plain(share), f"{size:,} row{'s' * (size != 1)}"]
    return lines if words.is_leaf(node) else [*lines, plain(words.column(node), 20) + "?"]


def _describe_edge(test: str) -> str:
    text = re.sub("^> +", "> ", re.sub("^<=", "≤", test))
    return "\n".join(map(plain, textwrap.wrap(text, 16, max_lines=2, placeholder=" …")))


def _font_size(ax: Axes, boxes: dict[int, list[str]], n_across: int, depth: int) -> float:
    width, height = ax.bbox.size * 72 / ax.figure.dpi
    longest = max(len(line) for lines in boxes.values() for line in lines)
    return max(
        min(10, width / n_across / (0.58 * max(longest, 14) + 1), height / (depth + 1) / 8), 1
    )
