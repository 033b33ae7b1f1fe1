"""Gaussian mixtures over partitions."""

import copy
import functools
from typing import Any

import numpy as np

from fastml._drivers import bayes, mixture_em
from fastml._drivers.gaussians import Statistics
from fastml._drivers.mixture_em import KMEANS, Options
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array
from fastml.distributed._cluster import WorkerParts
from fastml.distributed._kmeans import SplitSpace
from fastml.distributed._partitions import Partitions
from fastml.distributed._rows import Block, read_rows


def fit_mixture(model: Any, given: Partitions) -> Any:
    model._check_size(given.shape[0])
    rows = read_rows(given, copy.copy(model)._training_rows)
    blocks = rows.weighty.derive(lambda block: _some(block, block.weights > 0))
    counts, means, _ = blocks.merged(bayes.Statistics.merge, _columns).moments[:, 0]
    model._check_columns(rows.names, counts == 0)
    first = functools.partial(_first_statistics, blocks, means)
    pairs = blocks.derive(lambda block: (block.X, block.weights))
    return model._fit_rows(rows.names, mixture_em.Rows(pairs, rows.shape[1], rows.weight, first))


def _some(block: Block, is_kept: Array) -> Block:
    if is_kept.all():
        return block
    return block._replace(X=block.X[is_kept], weights=block.weights[is_kept])


def _columns(block: Block) -> bayes.Statistics:
    batch = Batch(np.zeros(len(block.X), np.int32), block.weights)
    return bayes.Statistics(moments=bayes.moments(block.X, batch, 1))


def _is_whole(block: Block) -> Array:
    return ~np.isnan(block.X).any(axis=1)


def _without_gaps(blocks: WorkerParts, means: Array, k: int) -> WorkerParts:
    """Return the complete rows if there are enough, and else all rows with means in their gaps."""
    n_whole, n_rows = np.transpose(blocks.each(lambda own: (_is_whole(own).sum(), len(own.X))))
    if n_whole.sum() == n_rows.sum() or mixture_em.are_enough(n_whole.sum(), n_rows.sum(), k):
        return blocks.only(n_whole).derive(lambda block: _some(block, _is_whole(block)))
    return blocks.derive(
        lambda own: own._replace(X=np.where(np.isnan(own.X), means.astype(own.X.dtype), own.X))
    )


def _first_statistics(
    blocks: WorkerParts,
    column_means: Array,
    k: int,
    means: Array | None,
    options: Options,
    rng: np.random.Generator,
) -> Statistics:
    seed = None
    if means is None and options.start == "random":
        means, seed = np.tile(column_means, (k, 1)), int(rng.integers(2**62))
    elif means is None:
        space = SplitSpace(_without_gaps(blocks, column_means, k), k, False)
        if options.start == "kmeans":
            means = space.fit("k-means++", 1, KMEANS, rng).centres
        else:
            means = space.choose_start(options.start.replace("_from_data", ""), rng)
    return blocks.merged(Statistics.merge, _gather, means, seed, options)


def _gather(block: Block, means: Array, seed: int | None, options: Options) -> Statistics:
    X, labels = block.X, None
    if seed is not None:
        order = np.random.default_rng([seed, block.start]).permutation(len(X))
        labels = (order + block.start) % len(means)
    return mixture_em.gather_by_centres(
        X, block.weights, mixture_em.gaps_of(X), means, labels, options
    )
