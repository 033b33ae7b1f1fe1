"""Random forests: trees on random samples of rows, and what the rows that they left out say."""

from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.growing import BATCH_ROWS, Grower, Targets
from fastml._drivers.pruning import prune_by_cost
from fastml._drivers.trees import Tree, Trees
from fastml._kernels import draws, permutation
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.pool import checkpoint, run_all, slices
from fastml._runtime.progress import progress_bar


class Sampling(NamedTuple):
    n_rows: int
    n_draws: int  # with replacement; or 0 for all rows, each once
    weights: Array | None  # the odds of being drawn, or with no draws the rows' weights
    is_balanced: bool = False  # the classes of each sample get equal weights

    def counts(self, seeds: Array) -> Array:
        """Return how often each row is drawn, as seeds x rows."""
        counts = np.full((len(seeds), self.n_rows), 0.0 if self.n_draws else 1.0)
        bounds = np.empty(0) if self.weights is None else np.cumsum(self.weights)
        draws.count_draws(
            seeds, self.n_draws, bounds.reshape(self.n_rows * (len(bounds) > 0)), counts
        )
        return counts

    def row_weights(self, seeds: Array, targets: Targets) -> Array:
        weights = self.counts(seeds)
        if not self.n_draws and self.weights is not None:
            weights *= self.weights
        for own in weights if self.is_balanced else ():
            for codes, totals in [(codes, np.bincount(codes, own)) for codes in targets.values]:
                own *= (totals.sum() / np.count_nonzero(totals) / np.maximum(totals, 1))[codes]
        return weights


def grow_forest(
    grower: Grower,
    sampling: Sampling,
    seeds: Array,
    alpha: float,
    keeps_targets: bool | None,
    verbose: bool,
) -> list[Trees]:
    """With `keeps_targets` None, a regression tree keeps them if that adds little to its size."""

    def grow_batch(batch: slice) -> Trees:
        weights = sampling.row_weights(seeds[batch], grower.targets)
        trees = grower.grow(weights, seeds[batch])
        if alpha:
            trees = trees.like([prune_by_cost(trees.like([tree]), alpha) for tree in trees.each()])
        if keeps_targets is not False and trees.joined.impurities.any():
            trees = trees.like(list(map(keep_targets, trees.each(), weights, [trees] * len(trees))))
        advance(len(trees))
        return trees

    def keep_targets(tree: Tree, weights: Array, kin: Trees) -> Tree:
        if not keeps_targets and 3 * tree.sizes[tree.impurities > 0].sum() > len(tree.sizes):
            return tree
        is_drawn = weights > 0
        leaves = (np.cumsum(tree.is_leaf) - 1)[kin.like([tree]).ends(grower.X, is_drawn)[0]]
        rows = np.flatnonzero(is_drawn & (tree.impurities[leaves] > 0))
        rows = rows[np.argsort(leaves[rows], stable=True)]
        shares = (weights[rows] / tree.weights[leaves[rows]]).astype(np.float32)
        return tree._replace(kept_targets=grower.targets.values.T[rows], kept_shares=shares)

    size = max(min(BATCH_ROWS // sampling.n_rows, -(-len(seeds) // 2)), 1)
    with progress_bar("Growing trees", len(seeds), verbose) as advance:
        return run_all(grow_batch, slices(0, len(seeds), size))


def out_of_bag(trees: Trees, X: Any, sampling: Sampling, seeds: Array, votes: bool) -> Array:
    """Return each row's mean value over the trees that left it out; NaN if none did."""
    totals, n_trees = np.zeros((X.shape[0], trees.joined.values.shape[1])), np.zeros(X.shape[0])
    for tree, seed in zip(trees.each(), seeds[:, None], strict=True):
        is_out = sampling.counts(seed)[0] == 0
        trees.like([tree]).add_totals(X, is_out, votes, totals)
        n_trees += is_out
    return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None]


def permutation_importances(
    trees: Trees, X: Any, targets: Targets, sampling: Sampling, seeds: Array
) -> Array:
    """Return how much a tree's loss on its left-out rows rises, on average, when a column is
    shuffled among them (Breiman, 2001)."""
    is_dense = isinstance(X, np.ndarray)
    cells = permutation.DenseCells(X) if is_dense else permutation.SparseCells(as_csr(X))
    weights = np.ones(X.shape[0]) if sampling.weights is None else sampling.weights

    def rises(number: int) -> Array | None:
        seed, tree = int(seeds[number]), trees.like([trees[number]]).forest
        rows = np.flatnonzero((sampling.counts(seeds[[number]])[0] == 0) & (weights > 0))
        pairs = np.column_stack([rows, np.random.default_rng([seed, 1]).permutation(rows)])
        out = np.zeros((2, X.shape[1]))
        for block in slices(0, len(rows), 20_000):
            checkpoint()
            out[1] = 0
            permutation.add_rises(
                cells, tree, trees.edges, targets.values, pairs[block], weights, out
            )
        return out[0] / weights[rows].sum() if len(rows) else None

    found = [each for each in run_all(rises, range(len(trees))) if each is not None]
    return np.mean(found, axis=0) if found else np.full(X.shape[1], np.nan)
