"""Principal components and linear discriminants over partitions."""

import functools
from typing import Any

from fastml._core import targets
from fastml._core.matrices import check_matrix
from fastml._drivers import principal
from fastml._drivers.discriminants import Labelled, SplitLabelled
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.distributed._cluster import WorkerParts
from fastml.distributed._partitions import Partitions
from fastml.distributed._rows import Block, read_labelled, read_rows, refuse


def fit_pca(model: Any, given: Partitions) -> Any:
    rows = read_rows(given, check_matrix)
    summary, width = rows.weighty.merged(principal.merged, _summary), rows.shape[1]
    wanted = model._wanted(principal.most_components(summary.n_rows, summary.weight, width), width)
    found = principal.from_summary(summary, wanted, model.standardize)
    return model._keep(rows.names, found, rows.dtype)


def _summary(block: Block) -> principal.Summary:
    return principal.absorb(None, block.X, block.weights_if_any)


def fit_discriminants(model: Any, given: Partitions) -> Any:
    refuse(model, covariance_estimator=model.covariance_estimator is not None)
    rows = read_labelled(given, check_matrix, model)
    totals = rows.class_totals(classes := rows.classes())

    def with_priors(priors: Array) -> SplitLabelled:
        parts = rows.weighty.derive(_labelled, classes, priors)
        return _split(parts, priors, totals[totals.any(axis=1)])

    return model._fit_classes(rows.names, rows.shape[1], classes, totals.sum(axis=0), with_priors)


def _labelled(block: Block, classes: Array, priors: Array) -> Labelled:
    codes = targets.known_codes(block.y, classes)
    return Labelled(densified(block.X), codes, block.weights_if_any, priors)


def _split(parts: WorkerParts, priors: Array, totals: Array) -> SplitLabelled:
    return SplitLabelled(parts, priors, functools.partial(_members, parts, priors, totals))


def _members(parts: WorkerParts, priors: Array, totals: Array, code: int) -> SplitLabelled:
    has_some = totals[:, code] > 0
    return _split(parts.only(has_some).derive(Labelled.members, code), priors, totals[has_some])
