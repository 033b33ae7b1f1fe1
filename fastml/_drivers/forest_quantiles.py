"""Quantiles of a regression forest. A pure leaf stands for its own targets."""

from typing import Any

import numpy as np

from fastml._drivers.sorting import new_sorter
from fastml._drivers.trees import Trees
from fastml._kernels.descend import NODES
from fastml._kernels.quantiles import Pool, weighted_quantiles
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks, slices


def can_give_quantiles(trees: Trees) -> bool:
    joined = trees.joined
    return joined.sizes[joined.impurities > 0].sum() == len(joined.kept_targets)


def quantiles(trees: Trees, X: Any, levels: Array) -> Array:
    """Return outputs x rows x levels."""
    joined, order = trees.joined, np.argsort(levels)
    is_mixed, n_leaves = joined.impurities > 0, len(joined.impurities)
    kept = np.where(is_mixed, joined.sizes, 0).astype(np.int32)
    sizes = np.where(is_mixed, kept, 1).astype(np.int64)
    starts = np.where(is_mixed, n_leaves + np.cumsum(kept) - kept, np.arange(n_leaves))
    targets = np.concatenate([joined.values, joined.kept_targets]).T.astype(np.float64, order="C")
    shares = np.concatenate([np.ones(n_leaves), joined.kept_shares])
    if sizes.min() < 1 or (starts + sizes).max() > min(len(shares), targets.shape[1]):
        raise ValueError("The forest's kept targets do not match its leaves.")
    leaf_numbers = np.cumsum(np.concatenate([tree.is_leaf for tree in trees.each()])) - 1
    out = np.empty((len(targets), X.shape[0], len(levels)))

    def fill(leaves: Array, result: Array) -> None:
        own_starts, own_sizes = starts[leaves], sizes[leaves]
        sorter = new_sorter(int(own_sizes.sum(1).max()))
        for values, part in zip(targets, result, strict=True):
            pool = Pool(values, values.view(np.int64), shares)
            weighted_quantiles(pool, own_starts, own_sizes, levels[order], sorter, part)

    for block in slices(0, X.shape[0], 2**22 // len(trees) + 1):
        nodes, result = trees.ends(X[block]).T, out[:, block]
        run_blocks(
            lambda rows, nodes=nodes, result=result: fill(  # type: ignore[misc]
                leaf_numbers[np.ascontiguousarray(nodes[rows]) + trees.starts[:-1, NODES]],
                result[:, rows],
            ),
            len(nodes),
            30 * len(trees) * float(sizes.mean()),
        )
    return out[:, :, np.argsort(order)]
