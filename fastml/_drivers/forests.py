"""Random forests: trees on random samples of rows, and what the rows that they left out say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.growing import Grower, Targets
from fastml._drivers.pruning import prune_by_cost
from fastml._drivers.trees import Tree, Trees
from fastml._kernels import permutation
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import checkpoint, run_all, slices
from fastml._runtime.progress import progress_bar


class Sampling(NamedTuple):
    n_rows: int
    n_draws: int  # with replacement; or 0 for all rows, each once
    weights: Array | None  # the odds of being drawn, or with no draws the rows' weights
    is_balanced: bool = False  # the classes of each sample get equal weights

    def draw(self, seed: int) -> Array:
        if not self.n_draws:
            return np.arange(self.n_rows)
        require_memory(16 * self.n_draws, "A sample of max_samples rows")
        rng = np.random.default_rng(seed)
        if self.weights is None:
            return rng.integers(self.n_rows, size=self.n_draws)
        bounds = np.cumsum(self.weights)
        return np.searchsorted(bounds / bounds[-1], np.sort(rng.random(self.n_draws)), "right")

    def counts(self, seed: int) -> Array:
        return np.bincount(self.draw(seed), minlength=self.n_rows)

    def row_weights(self, seed: int, targets: Targets) -> Array:
        if not self.n_draws and self.weights is not None:
            return self.weights
        weights = (counts := self.counts(seed)).astype(np.float64)
        for codes in targets.values if self.is_balanced else ():
            totals = np.bincount(codes, counts)
            weights *= (totals.sum() / np.count_nonzero(totals) / np.maximum(totals, 1))[codes]
        return weights


def alone(grower: Grower, tree: Tree) -> Trees:
    return Trees.join([tree], grower.X.shape[1], grower.targets.edges, grower.limits.uses_logs)


def grow_tree(grower: Grower, weights: Array, seed: int, alpha: float, is_alone: bool) -> Tree:
    tree = grower.grow(weights, seed, is_alone)
    return prune_by_cost(alone(grower, tree), alpha) if alpha else tree


def grow_forest(
    grower: Grower,
    sampling: Sampling,
    seeds: Sequence[int],
    alpha: float,
    keeps_targets: bool | None,
    verbose: bool,
) -> list[Tree]:
    """With `keeps_targets` None, a regression tree keeps them if that adds little to its size."""

    def grow_one(seed: int) -> Tree:
        weights = sampling.row_weights(seed, grower.targets)
        tree = grow_tree(grower, weights, seed, alpha, is_alone=False)
        n_mixed = tree.sizes[tree.impurities > 0].sum() if len(tree.impurities) else 0
        if n_mixed and (
            keeps_targets or (keeps_targets is None and 3 * n_mixed <= len(tree.sizes))
        ):
            tree = _with_targets(grower, tree, weights)
        advance(1)
        return tree

    with progress_bar("Growing trees", len(seeds), verbose) as advance:
        if sampling.n_rows < 2000:  # threads would only take turns at the Python between kernels
            return [grow_one(seed) for seed in seeds]
        return run_all(grow_one, seeds)


def _with_targets(grower: Grower, tree: Tree, weights: Array) -> Tree:
    is_drawn = weights > 0
    leaves = (np.cumsum(tree.is_leaf) - 1)[alone(grower, tree).ends(grower.X, is_drawn)[0]]
    rows = np.flatnonzero(is_drawn & (tree.impurities[leaves] > 0))
    rows = rows[np.argsort(leaves[rows], stable=True)]
    shares = (weights[rows] / tree.weights[leaves[rows]]).astype(np.float32)
    return tree._replace(kept_targets=grower.targets.values.T[rows], kept_shares=shares)


def out_of_bag(trees: Trees, X: Any, sampling: Sampling, seeds: Array, votes: bool) -> Array:
    """Return each row's mean value over the trees that left it out; NaN if none did."""
    totals, n_trees = np.zeros((X.shape[0], trees.joined.values.shape[1])), np.zeros(X.shape[0])
    for tree, seed in zip(trees.each(), seeds.tolist(), strict=True):
        is_out = sampling.counts(seed) == 0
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
        rows = np.flatnonzero((sampling.counts(seed) == 0) & (weights > 0))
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
