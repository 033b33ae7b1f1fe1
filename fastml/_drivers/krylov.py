"""The top eigenpairs of a symmetric operator that is not negative, from products with it.

Vectors are columns. Call with BLAS on one thread.
"""

from __future__ import annotations  # or np.random would be imported at once

from collections.abc import Callable

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks

Multiply = Callable[[Array], Array]

BLOCK = 8
_MOST_RESTARTS = 1000
_ROUNDING = 1e-14


def inner(A: Array, B: Array) -> Array:
    """Return A'B for tall arrays."""
    size = A.shape[1] * B.shape[1]
    cost = A.shape[1] / 2 + size / 20
    return sum_blocks(lambda rows: (A[rows].T @ B[rows],), len(A), cost, size)[0]


def combined(A: Array, factors: Array) -> Array:
    """Return A factors for a tall array."""
    out, factors = np.empty((len(A), factors.shape[1]), A.dtype), factors.astype(A.dtype)
    cost = 1 + A.shape[1] / 2 + factors.size / 20
    run_blocks(lambda rows: np.matmul(A[rows], factors, out=out[rows]), len(A), cost)
    return out


def orthonormal(A: Array) -> tuple[Array, Array]:
    """Return Q and the triangle R of A = Q R: by Cholesky where that is safe, else by LAPACK."""
    gram = inner(A, A).astype(float)
    try:
        triangle = np.linalg.cholesky(gram).T
        if np.linalg.cond(triangle / np.sqrt(gram.diagonal())) < 300:
            return combined(A, np.linalg.inv(triangle)), triangle
    except np.linalg.LinAlgError:
        pass
    return np.linalg.qr(A)


def outside(block: Array, *bases: Array) -> Array:
    """Return the block less its parts along some orthonormal bases."""
    for basis in bases:
        if basis.shape[1]:
            block = block - combined(basis, inner(basis, block))
    return block


def completed(basis: Array, count: int) -> Array:
    """Append unit vectors, up to `count`, that depend on nothing but the span of the basis."""
    if basis.shape[1] >= count:
        return basis
    extra = np.random.default_rng(0).standard_normal((count - basis.shape[1], len(basis))).T
    for _ in range(2):
        extra = orthonormal(outside(extra, basis))[0]
    return np.hstack([basis, extra])


def room_for(k: int, block: int = BLOCK) -> int:
    """Return how many vectors `lanczos` keeps."""
    return (2 * k // block + 16) * block


def lanczos(
    multiply: Multiply, k: int, locked: Array, tol: float, largest: float = 0.0, block: int = BLOCK
) -> tuple[Array, Array]:
    """Block Lanczos with thick restarts (Wu and Simon, 2000), outside the span of `locked`.

    It ends when each residual is within `tol` of its eigenvalue, or lost in rounding. That
    grows with the `largest` eigenvalue of the locked vectors.
    """
    size, room, rng = len(locked), room_for(k, block), np.random.default_rng(0)
    require_memory(16 * size * room, f"{k} vectors of length {size:,}")
    basis, projected = np.empty((room, size)).T, np.zeros((room, room))
    new = orthonormal(outside(rng.standard_normal((size, block)), locked))[0]
    count = checked = restarts = 0
    while True:
        own, count = slice(count, count + block), count + block
        basis[:, own], images = new, outside(multiply(new), locked)
        projected[:count, own] = inner(basis[:, :count], images)
        rest = images - combined(basis[:, :count], projected[:count, own])
        # Once the span is invariant, what is left is rounding, and this noise opens a new one.
        noise = 1e-17 * (np.abs(projected[:count, :count]).max() or 1) / size**0.5
        new = orthonormal(rest + noise * rng.random((size, block)))[0]
        new = orthonormal(outside(new, locked, basis[:, :count]))[0]
        if count < room and count < max(k + block, checked * 1.15):
            continue
        values, vectors = np.linalg.eigh(projected[:count, :count], "U")
        values, vectors, checked = values[::-1], vectors[:, ::-1], count
        residuals = np.linalg.norm(inner(new, rest) @ vectors[own, :k], axis=0)
        rounding = _ROUNDING * abs(values[0]) ** 0.5 * max(abs(values[0]), largest) ** 0.5
        if (residuals <= np.maximum(tol * values[:k], rounding)).all():
            break
        if restarts == _MOST_RESTARTS:
            raise np.linalg.LinAlgError(
                f"The top {k} singular values lie too close to the others to be told apart in "
                f"{restarts} restarts. Ask for more components, or for the randomized solver."
            )
        if count == room:
            count = checked = (k + (room - k) // 3) // block * block
            basis[:, :count] = combined(basis, vectors[:, :count])
            projected[:count, :count], restarts = np.diag(values[:count]), restarts + 1
    # A block finds only so many copies of one eigenvalue, so there may be more.
    lows = values[block - 1 : k]
    is_crowded = (lows >= values[: len(lows)] * (1 - 1e-8)) & (lows > values[k - 1] * (1 + 1e-8))
    if (is_crowded & (lows > _ROUNDING * values[0])).any() and block < k:
        if room_for(k, 2 * block) + 2 * block + locked.shape[1] <= size:
            return lanczos(multiply, k, locked, tol, largest, 2 * block)
        others = completed(locked, size)[:, locked.shape[1] :]
        values, vectors = np.linalg.eigh(inner(others, multiply(others)))
        return values[::-1][:k], combined(others, vectors[:, ::-1][:, :k])
    return values[:k], combined(basis[:, :count], vectors[:, :k])


def dominant_span(multiply: Multiply, start: Array, n_steps: int) -> Array:
    """Power steps (Halko, Martinsson and Tropp, 2011), shifted as in Feng et al., 2024.

    The least singular value of an image bounds an unwanted eigenvalue from below. Taking half of
    that from the operator makes the unwanted part shrink faster.
    """
    span, shift = start, 0.0
    for step in range(n_steps):
        images = multiply(span)
        span, triangle = orthonormal(images - shift * span if shift else images)
        if step:  # the start was not orthonormal
            shift = max(shift, (float(np.linalg.svd(triangle, compute_uv=False)[-1]) + shift) / 2)
    return span
