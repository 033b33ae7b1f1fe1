"""A fitted tree, laid open."""

import numpy as np

from fastml._core.categories import Codebooks
from fastml._drivers.tree_summary import depths_of, summarise
from fastml._drivers.trees import Trees
from fastml._kernels import tree_layout

# scikit-learn's marks for the children of a leaf, and for its column and threshold.
LEAF, UNDEFINED = -1, -2


class Structure:
    """Arrays with one entry for each node, under scikit-learn's names. The root is node 0.

    A node's children are those from `children_left` to `children_right`, both included. A split by
    category has a `threshold` of NaN, and `categories` describes it. Changing the arrays changes no
    prediction.
    """

    def __init__(self, trees: Trees, books: Codebooks) -> None:
        tree, summary = trees[0], summarise(trees)
        is_leaf, first = tree.is_leaf, tree.nodes["child"].astype(np.intp)
        is_numeric = tree.rules <= tree_layout.MISSING_RIGHT
        self._tree, self._books = tree, {column: [None, *book] for column, book in books.items()}
        self.node_count, self.n_leaves = len(is_leaf), int(is_leaf.sum())
        self.n_features, self.max_depth = trees.n_columns, int(depths_of(summary.parents).max())
        n_children = np.bincount(summary.parents[1:], minlength=self.node_count)
        self.children_left = np.where(is_leaf, LEAF, first)
        self.children_right = np.where(is_leaf, LEAF, first + n_children - 1)
        self.feature = np.where(is_leaf, UNDEFINED, tree.nodes["column"]).astype(np.intp)
        thresholds = np.where(is_numeric, tree.nodes["threshold"], np.nan)
        self.threshold = np.where(is_leaf, UNDEFINED, thresholds)
        self.missing_go_to_left = ((tree.rules == tree_layout.MISSING_LEFT) & ~is_leaf).astype("u1")
        self.impurity, self.n_node_samples = summary.impurities, summary.sizes
        self.weighted_n_node_samples = summary.weights

        edges = trees.edges if len(trees.edges) else np.arange(summary.values.shape[1] + 1)
        self.n_classes, self.n_outputs = np.diff(edges), len(edges) - 1
        self.value = np.zeros((self.node_count, self.n_outputs, self.n_classes.max()))
        for output, part in enumerate(np.split(summary.values, edges[1:-1], axis=1)):
            self.value[:, output, : part.shape[1]] = part

    def is_multiway(self, node: int) -> bool:
        return bool(self._tree.rules[node] == tree_layout.MULTIWAY)

    def categories(self, node: int) -> list:
        """Return the categories that go right, or at a multiway node that of each child.

        None stands for a missing value. The list is empty unless the node splits by category.
        """
        tree = self._tree
        rule, detail = tree.rules[node], int(tree.details[node])
        if rule <= tree_layout.MISSING_RIGHT:
            return []
        keys = [key for key in range(tree_layout.SET_BITS) if detail >> key & 1]
        if rule != tree_layout.SET_OF_BITS:
            keys = tree.members[detail + 1 :][: tree.members[detail]].tolist()
        return [self._books[int(self.feature[node])][key] for key in keys]
