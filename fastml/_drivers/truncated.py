"""The top singular values and vectors of weighted rows that are not centred."""

from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear, moments, operands, principal, singular
from fastml._drivers.singular import Sketch
from fastml._runtime import blas
from fastml._runtime.kinds import Array


class Truncated(NamedTuple):
    axes: Array
    singular_values: Array
    variances: Array  # of the rows along each axis
    total_variance: float


def truncated_svd(X: Any, weights: Array | None, k: int, sketch: Sketch | None) -> Truncated:
    is_dense, weight = isinstance(X, np.ndarray), principal.totals(X, weights)[0]
    if sketch and not singular.wants_sketch(X.shape, is_dense, k + sketch.n_spare):
        sketch = None
    with_gram = (
        not sketch and X.shape[1] <= X.shape[0] and singular.wants_gram(X.shape, is_dense, k)
    )
    (mean, variances), _, _, scatter = principal.centre(X, weights, False, with_gram)
    gram = None if scatter is None else scatter + weight * np.outer(mean, mean)
    squares, vectors = singular.decompose(operands.plain(X, weights), k, gram, sketch)
    axes, squares = singular.signed(vectors[:, :k].T), squares[:k]
    with blas.one_thread():
        along = squares / weight - (axes @ mean) ** 2
    is_wide_sketch = sketch and X.shape[0] < X.shape[1]  # whose values are only lower bounds
    if is_wide_sketch or (along < 1e-3 * squares / weight).any():
        own = np.ones(X.shape[0]) if weights is None else weights
        means, along = moments.column_moments(linear.scores(X, axes), own)
        squares = weight * (along + means**2)
    order = np.argsort(-squares, kind="stable")
    return Truncated(axes[order], np.sqrt(squares[order]), along[order], float(variances.sum()))
