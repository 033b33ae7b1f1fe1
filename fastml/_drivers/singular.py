"""The top singular values and right vectors of an operand M, as accurate as LAPACK's SVD.

They come from the eigenpairs of M'M or M M', whichever is smaller. Squaring loses the values that
are far below the largest, so where those are wanted, M is read again in their subspace alone.
"""

from __future__ import annotations  # or np.random would be imported at once

import functools
from typing import NamedTuple

import numpy as np

from fastml._drivers import krylov
from fastml._drivers.operands import DenseOperand, Operand, plain
from fastml._runtime import blas
from fastml._runtime.kinds import Array

# An eigenvalue above this share of the largest has about nine right digits.
_TRUSTED = 1e-7
# Below this share, an eigenvalue is what rounding leaves of zero.
_NULL = 1e-27
_RESIDUAL, FLOAT32_RESIDUAL = 1e-9, 1e-6
# Up to this size, LAPACK finds all eigenpairs about as fast as a few can be found.
SMALL = 500


class Spectrum(NamedTuple):
    squares: Array  # of the singular values, falling
    vectors: Array  # one column for each


class Sketch(NamedTuple):
    """Leave to approximate, with the effort to spend."""

    n_steps: int
    n_spare: int
    rng: np.random.Generator


def eigenpairs(gram: Array) -> Spectrum:
    """Return all of them."""
    with blas.one_thread() if len(gram) <= SMALL else blas.allowed_threads():
        values, vectors = np.linalg.eigh(gram)
    return Spectrum(np.maximum(values[::-1], 0), vectors[:, ::-1])


def unrefined(gram: Array, k: int, tol: float = _RESIDUAL) -> Spectrum:
    """Return at least the top k eigenpairs of a matrix."""
    if len(gram) <= max(SMALL, 250 + 8 * k):
        return eigenpairs(gram)
    with blas.one_thread():
        locked = np.empty((len(gram), 0))
        return Spectrum(*krylov.lanczos(lambda V: krylov.combined(gram, V), k, locked, tol))


def wants_gram(shape: tuple[int, ...], is_dense: bool, k: int) -> bool:
    """Whether forming the smaller product is quicker than iterating on the operand."""
    return min(shape) <= (1500 + 25 * k if is_dense else 600 + 8 * k)


def wants_sketch(shape: tuple[int, ...], is_dense: bool, k: int) -> bool:
    """Whether an approximation would save any time."""
    return min(shape) > (min(max(20 * k, 300), 1000 + 3 * k) if is_dense else 200 + 3 * k)


def decompose(
    M: Operand, k: int, gram: Array | None = None, sketch: Sketch | None = None
) -> Spectrum:
    """Return at least the top k, and all if that costs no more. `gram` is M'M, if it is at hand."""
    if gram is None and M.shape[0] < M.shape[1]:
        return _from_left(M.transposed(), k, sketch)
    is_dense, size = isinstance(M, DenseOperand), M.shape[1]
    if sketch is not None:
        with blas.one_thread():
            return _sketched(M, k, sketch)
    if gram is None and wants_gram(M.shape, is_dense, k):
        with blas.one_thread():
            gram = M.gram()
    found = Spectrum(np.empty(0), np.empty((size, 0))) if gram is None else unrefined(gram, k)
    with blas.one_thread():
        squares, vectors = (_refined if len(found.squares) == size else _iterated)(M, k, found)
        rank = np.count_nonzero(squares > _NULL * squares[0])
        if rank < k:
            vectors = krylov.completed(vectors[:, :rank], len(squares))
    return Spectrum(squares * (np.arange(len(squares)) < rank), vectors)


def _refined(M: Operand, k: int, found: Spectrum) -> Spectrum:
    squares, vectors, first = *found, 0
    trusted = _TRUSTED / 1000 if M.X.dtype == np.float32 else _TRUSTED
    # The sum of the rest matters too: it is the error of the best approximation.
    while squares[first] > _NULL * squares[0] and (
        min(squares[k - 1 : k + 1]) < trusted * squares[first]
    ):
        first = int(np.count_nonzero(squares >= trusted * squares[first]))
        tail = eigenpairs(_gram_along(M, vectors[:, first:]))
        squares[first:] = np.minimum(tail.squares, squares[first - 1])
        vectors[:, first:] = vectors[:, first:] @ tail.vectors
    return Spectrum(squares, vectors)


def _gram_along(M: Operand, vectors: Array) -> Array:
    """Return (M V)'(M V), without holding all of M V."""
    steps = M.steps(vectors.shape[1]) if isinstance(M, DenseOperand) else [M]
    grams = (plain(np.ascontiguousarray(step.times(vectors))).gram() for step in steps)
    return functools.reduce(np.add, grams)


def _iterated(M: Operand, k: int, found: Spectrum) -> Spectrum:
    """Keep the eigenpairs that can be trusted, and look for the others outside their span."""
    (squares, vectors), first = found, 0
    tol = FLOAT32_RESIDUAL if M.X.dtype == np.float32 else _RESIDUAL
    while True:
        if len(squares):
            if squares[first] <= _NULL * squares[0]:
                break
            first = int(np.count_nonzero(squares >= 100 * _TRUSTED * squares[first]))
            if first == k:
                break
        values, new = krylov.lanczos(
            M.normal, k - first, vectors[:, :first], tol, squares.max(initial=0)
        )
        squares, vectors = np.append(squares[:first], values), np.hstack([vectors[:, :first], new])
    return Spectrum(np.maximum(squares, 0), vectors)


def _sketched(M: Operand, k: int, sketch: Sketch) -> Spectrum:
    size, is_single = M.shape[1], False
    if not isinstance(M, DenseOperand) and M.X.dtype == np.float32:
        # The steps take fourth powers of the values, which must stay within float32.
        is_single = 1e-5 < max(M.X.data.max(initial=0), -M.X.data.min(initial=0)) < 1e4
    start = sketch.rng.random((size, min(k + sketch.n_spare, size)), np.float32) - np.float32(0.5)
    span = start if is_single else start.astype(float)
    span = krylov.dominant_span(M.normal, span, sketch.n_steps + 1)
    span = krylov.orthonormal(span)[0]
    squares, rotation = decompose(plain(np.ascontiguousarray(M.times(span))), k)
    return Spectrum(squares[:k], krylov.combined(span, rotation[:, :k]))


def _from_left(transposed: Operand, k: int, sketch: Sketch | None) -> Spectrum:
    squares, left = decompose(transposed, min(k, transposed.shape[1]), sketch=sketch)
    rank = min(k, int(np.count_nonzero(squares)))
    with blas.one_thread():
        right = np.empty((transposed.shape[0], 0))
        if rank:
            right = transposed.times(left[:, :rank] / np.sqrt(squares[:rank]).astype(left.dtype))
        if rank and (sketch or squares[rank - 1] < 1e-4 * squares[0]):
            right = krylov.orthonormal(right)[0]
        vectors = krylov.completed(right, k)
    return Spectrum(np.append(squares, np.zeros(max(k - len(squares), 0))), vectors)


def signed(rows: Array) -> Array:
    """Flip rows so that the first of each one's largest entries is positive."""
    sizes = np.abs(rows)
    largest = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-6)).argmax(axis=1)
    signs = np.where(rows[np.arange(len(rows)), largest] < 0, -1, 1).astype(rows.dtype)
    return np.multiply(rows, signs[:, None], order="C")
