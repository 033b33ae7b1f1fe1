"""A tree as indented text, or in Graphviz's DOT language."""

import colorsys
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._core import params
from fastml._core.raw_columns import DATES, DURATIONS
from fastml.tree._classes import SingleTree

_DEPTH = params.integer(0) | params.NONE


class _Branch(NamedTuple):
    node: int
    parent: int
    depth: int
    test: str  # what the parent's column must be for a row to come here


class Wording:
    """Puts the nodes of a tree in the user's own words."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any, decimals: int) -> None:
        if not isinstance(model, SingleTree):
            raise TypeError(
                f"decision_tree must be one of fastml's trees, not {type(model).__name__}. "
                "Those of a forest are in its estimators_."
            )
        self.tree, self.kinds, self.decimals = model.tree_, model._kinds, decimals
        numbered = [f"feature_{j}" for j in range(model.n_features_in_)]
        known = getattr(model, "feature_names_in_", numbered)
        self.columns = _checked_names(feature_names, known, "feature_names")
        self.classes: list[list[str]] = []
        if hasattr(model, "classes_"):
            self.classes = [list(map(str, own)) for own in model._all_classes]  # type: ignore[attr-defined]
            if model.n_outputs_ == 1 and not isinstance(class_names, bool):
                self.classes = [_checked_names(class_names, self.classes[0], "class_names")]

    def branches(self, max_depth: int | None) -> Iterator[_Branch]:
        """Yield the nodes from the top down, each followed by all below it."""
        pending = [_Branch(0, -1, 0, "")]
        while pending:
            yield (branch := pending.pop())
            first = int(self.tree.children_left[branch.node])
            if first >= 0 and (max_depth is None or branch.depth <= max_depth):
                tests = list(enumerate(self._tests(branch.node), first))[::-1]
                pending += [_Branch(n, branch.node, branch.depth + 1, test) for n, test in tests]

    def is_leaf(self, node: int) -> bool:
        return bool(self.tree.children_left[node] < 0)

    def column(self, node: int) -> str:
        return self.columns[self.tree.feature[node]]

    def _tests(self, node: int) -> list[str]:
        tree = self.tree
        values, threshold = tree.categories(node), tree.threshold[node]
        if tree.is_multiway(node):
            return ["is missing" if value is None else f"= {value}" for value in values]
        if values == [None] or threshold == np.inf:
            return ["is not missing", "is missing"]
        if threshold == -np.inf:
            return ["is missing", "is not missing"]
        if values:
            listed = ", ".join("(missing)" if value is None else str(value) for value in values)
            return [f"not in {{{listed}}}", f"in {{{listed}}}"]
        kind, text = self.kinds.get(int(tree.feature[node])), self.number(threshold)
        if kind in (DATES, DURATIONS):
            time = np.timedelta64(int(np.floor(threshold)), "us")
            text = str((time + np.datetime64(0, "us") if kind == DATES else time).item())
        return [f"<= {text}", f">  {text}"]

    def number(self, value: float) -> str:
        """A value that would round to zero keeps its digits."""
        is_tiny = 0 < abs(value) < 10.0**-self.decimals
        return f"{value:.{self.decimals}{'e' if is_tiny else 'f'}}"

    def numbers(self, values: Any) -> str:
        return f"[{', '.join(map(self.number, values))}]"

    def values(self, node: int, as_weights: bool) -> str:
        value = self.tree.value[node]
        if not self.classes:
            return self.numbers(value[:, 0])
        value = value * (self.tree.weighted_n_node_samples[node] if as_weights else 1)
        pairs = zip(value, self.classes, strict=True)
        return ", ".join(self.numbers(own[: len(names)]) for own, names in pairs)

    def answer(self, node: int) -> str:
        pairs = zip(self.classes, self.tree.value[node].argmax(1), strict=True)
        return ", ".join(names[code] for names, code in pairs)


def _checked_names(given: Any, default: Any, name: str) -> list[str]:
    if given is not None and len(given) != len(default):
        raise ValueError(f"{name} must contain {len(default)} elements, got {len(given)}.")
    return [str(each) for each in (default if given is None else given)]


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """Return a tree's rules as indented lines.

    Parameters
    ----------
    decision_tree : a fitted tree
    feature_names, class_names : lists of str or None
        By default, the names that `fit` saw.
    max_depth : int or None
        Splits below this depth are cut off.
    spacing : int
        The indentation of each level.
    decimals : int
    show_weights : bool
        Whether a leaf shows the weight of each class.
    """
    _DEPTH.check("max_depth", max_depth)
    params.integer(1).check("spacing", spacing)
    params.integer(0).check("decimals", decimals)
    words, lines = Wording(decision_tree, feature_names, class_names, decimals), []

    def add(depth: int, text: str) -> None:
        one_line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
        lines.append(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {one_line}\n")

    for node, parent, depth, test in words.branches(max_depth):
        if depth:
            add(depth - 1, f"{words.column(parent)} {test}")
        if not words.is_leaf(node):
            if max_depth is not None and depth > max_depth:
                add(depth, f"truncated branch of {words.tree.n_node_samples[node]} rows")
        elif words.classes:
            weights = f"weights: {words.values(node, True)} " if show_weights else ""
            add(depth, f"{weights}class: {words.answer(node)}")
        else:
            add(depth, f"value: {words.values(node, False)}")
    return "".join(lines)


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
) -> str | None:
    """Describe a tree in the DOT language. A node names its column, and each edge has its test.

    Parameters
    ----------
    decision_tree : a fitted tree
    out_file : path, open text file or None
        With None, the text is returned.
    max_depth : int or None
        Nodes below this depth are cut off.
    feature_names, class_names : lists of str or None
        By default, the names that `fit` saw.
    label : "all", "root" or "none"
        The nodes whose figures are named.
    filled : bool
        Whether to colour nodes by their class and purity, or by their value.
    leaves_parallel, rotate, rounded : bool
        Put all leaves in the last row; grow from left to right; round the corners.
    impurity, node_ids : bool
        Whether nodes show these.
    proportion : bool
        Whether to show shares in the place of counts.
    special_characters : bool
        Whether to write "≤" for "<=".
    precision : int
    fontname : str
    """
    _DEPTH.check("max_depth", max_depth)
    params.one_of("all", "root", "none").check("label", label)
    params.integer(0).check("precision", precision)
    words = Wording(decision_tree, feature_names, class_names, precision)
    tree, font = words.tree, f"fontname={_quoted(fontname)}"
    styles = ", ".join(["filled"] * bool(filled) + ["rounded"] * bool(rounded))
    lines = [f'node [shape=box, style="{styles}", {font}] ;', f"edge [{font}] ;"]
    lines += ["rankdir=LR ;"] * bool(rotate)
    colours, leaves = node_colours(words) if filled else [], []

    def figures(node: int) -> dict[str, str]:
        size = tree.n_node_samples[node]
        share = f"{100 * size / tree.n_node_samples[0]:.1f}%"
        name = "entropy" if decision_tree.criterion == "gain_ratio" else decision_tree.criterion
        return (
            ({"node": f"#{node}"} if node_ids else {})
            | ({name: words.number(tree.impurity[node])} if impurity else {})
            | {"samples": share if proportion else str(size)}
            | {"value": words.values(node, not proportion)}
            | ({"class": words.answer(node)} if words.classes else {})
        )

    for node, parent, depth, test in words.branches(max_depth):
        is_named = label == "all" or (label == "root" and not node)
        texts = [] if words.is_leaf(node) else [words.column(node)]
        texts += [f"{name} = {text}" if is_named else text for name, text in figures(node).items()]
        is_cut = max_depth is not None and depth > max_depth
        colour = f', fillcolor="{colours[node]}"' if filled else ""
        lines.append(f"{node} [label={_quoted(*['(...)'] if is_cut else texts)}{colour}] ;")
        if depth:
            test = f"≤{test[2:]}" if special_characters and test.startswith("<=") else test
            lines.append(f"{parent} -> {node} [label={_quoted(test)}] ;")
        leaves += [f"{node}; "] * (is_cut or words.is_leaf(node))
    lines += [f"{{rank=same; {''.join(leaves)}}}"] * bool(leaves_parallel)
    text = "\n".join(["digraph Tree {", *lines, "}\n"])

    if out_file is None:
        return text
    if isinstance(out_file, str | os.PathLike):
        with open(out_file, "w", encoding="utf-8") as file:
            file.write(text)
    else:
        out_file.write(text)
    return None


def _quoted(*lines: str) -> str:
    """In a DOT string, a backslash begins an escape and an ampersand an entity."""
    special = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    escaped = [special.get(c, c if c.isprintable() else " ") for c in "\n".join(lines)]
    # Graphviz refuses a string of over 16 kB, but joins shorter ones.
    pieces = ("".join(escaped[at : at + 2000]) for at in range(0, len(escaped) or 1, 2000))
    return " + ".join(f'"{piece}"' for piece in pieces)


def node_colours(words: Wording) -> list[str]:
    values = words.tree.value[:, 0]
    if words.classes:
        ranked = np.sort(np.column_stack([np.zeros(len(values)), values]))
        hues, strengths = 0.07 + values.argmax(1) / values.shape[1], ranked[:, -1] - ranked[:, -2]
    else:
        hues = np.full(len(values), 0.07)
        strengths = (values[:, 0] - values.min()) / (np.ptp(values) or 1)
    colours = map(colorsys.hsv_to_rgb, hues % 1, 0.65 * strengths, np.ones(len(values)))
    return ["#" + bytes(round(255 * part) for part in colour).hex() for colour in colours]
