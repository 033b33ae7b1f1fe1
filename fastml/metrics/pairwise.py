"""Kernel functions between the rows of two matrices, as the support vector machines use them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core import columns, frames, params
from fastml._core.matrices import check_matrix
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array

__all__ = ["linear_kernel", "pairwise_kernels", "polynomial_kernel", "rbf_kernel", "sigmoid_kernel"]


def linear_kernel(X: Any, Y: Any = None, dense_output: bool = True) -> Any:
    """Return x . y for each row x of X and y of Y. Y defaults to X.

    With `dense_output=False`, two sparse matrices give a sparse one.
    """
    params.BOOLEAN.check("dense_output", dense_output)
    X, Y = _checked(X, Y, keep_fortran=not (frames.is_sparse(X) or frames.is_sparse(Y)))
    if frames.is_sparse(X) and frames.is_sparse(Y) and not dense_output:
        return X @ Y.T
    return _matrix(X, Y, "linear", 1, 0, 1)


def polynomial_kernel(
    X: Any, Y: Any = None, degree: float = 3, gamma: float | None = None, coef0: float = 1
) -> Array:
    """Return (gamma x . y + coef0) ** degree. `gamma` defaults to 1 / n_features."""
    params.finite(1).check("degree", degree)
    if degree == int(degree):
        return _matrix(*_checked(X, Y), "poly", gamma, coef0, int(degree))
    bases = _matrix(*_checked(X, Y), "poly", gamma, coef0, 1)
    return np.power(bases, degree, out=bases)


def sigmoid_kernel(X: Any, Y: Any = None, gamma: float | None = None, coef0: float = 1) -> Array:
    """Return tanh(gamma x . y + coef0). `gamma` defaults to 1 / n_features."""
    return _matrix(*_checked(X, Y), "sigmoid", gamma, coef0, 1)


def rbf_kernel(X: Any, Y: Any = None, gamma: float | None = None) -> Array:
    """Return exp(-gamma |x - y|^2). `gamma` defaults to 1 / n_features."""
    X, Y = _checked(X, Y)
    values = _matrix(X, Y, "rbf", gamma, 0, 1)
    if X is Y:
        np.fill_diagonal(values, 1)
    return values


_BY_NAME: dict[str, Callable[..., Any]] = {
    "linear": linear_kernel,
    "poly": polynomial_kernel,
    "polynomial": polynomial_kernel,
    "rbf": rbf_kernel,
    "sigmoid": sigmoid_kernel,
}


def pairwise_kernels(
    X: Any,
    Y: Any = None,
    metric: str | Callable[..., float] = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    **kwds: Any,
) -> Any:
    """Return the values of a kernel that is named, "precomputed", or a function of two rows.

    `kwds` go to the kernel. With `filter_params`, a named kernel drops those that it does not take.
    """
    (params.one_of(*_BY_NAME, "precomputed") | params.CALLABLE).check("metric", metric)
    params.N_JOBS.check("n_jobs", n_jobs)
    if callable(metric):
        X, Y = _checked(X, Y)
        return np.array(
            [[metric(x, y, **kwds) for y in Y] for x in X], np.result_type(X.dtype, Y.dtype)
        )
    if metric == "precomputed":
        X = check_matrix(X)
        n_others = X.shape[0] if Y is None else check_matrix(Y, "Y").shape[0]
        columns.check_count(n_others, X.shape[1], "a precomputed kernel")
        return X
    if filter_params:
        taken = inspect.signature(_BY_NAME[metric]).parameters
        kwds = {name: value for name, value in kwds.items() if name in taken}
    with jobs_context(n_jobs):
        return _BY_NAME[metric](X, Y, **kwds)


def _checked(X: Any, Y: Any, **options: Any) -> tuple[Any, Any]:
    if Y is None or Y is X:
        X = check_matrix(X, **options)
        return X, X
    found = frames.as_frame(X), frames.as_frame(Y)  # once, since that takes 0.1 ms
    columns.check_names(*map(frames.column_names, found))
    X, Y = (each if frame is None else frame for each, frame in zip((X, Y), found, strict=True))
    X, Y = check_matrix(X, **options), check_matrix(Y, "Y", **options)
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"Incompatible dimension: X has {X.shape[1]} columns and Y {Y.shape[1]}.")
    return X, Y


def _matrix(X: Any, Y: Any, name: str, gamma: float | None, coef0: float, degree: int) -> Array:
    from fastml._drivers.kernel_matrix import kernel_matrix
    from fastml._drivers.kernel_values import Kernel

    (params.finite(0) | params.NONE).check("gamma", gamma)
    params.finite().check("coef0", coef0)
    gamma = 1 / X.shape[1] if gamma is None else float(gamma)
    return kernel_matrix(X, Y, Kernel(name, gamma, float(coef0), degree, keeps_origin=True))
