"""Raise covariances to a diagonal floor, and factorise them. Call with BLAS on one thread."""

from typing import NamedTuple

import numpy as np

from fastml._runtime import blas, pool
from fastml._runtime.kinds import Array

# Above this many columns, the factors of the covariances are most of the work.
_WIDE = 128
# A variance of this share of the floor is left out before it is raised.
_NEGLIGIBLE = 1e-5
# Beside a total variance of so many floors, rounding swallows the floor.
_MOST_FLOORS = 1e14


class Spreads(NamedTuple):
    covariances: Array
    roots: Array  # upper triangles U of the precisions U U'
    precisions: Array


def factorised(covariances: Array, floors: Array) -> Spreads:
    """Each covariance is a matrix, or a row of variances."""
    if covariances.ndim == 2:
        covariances = np.maximum(covariances, floors)
        return Spreads(covariances, covariances**-0.5, 1 / covariances)
    if len(floors) > _WIDE:
        out = Spreads(*np.zeros((3, *covariances.shape)))
        pool.run_all(
            lambda c: _factorise(covariances[c], floors, Spreads(*(part[c] for part in out))),
            range(len(covariances)),
        )
        return out
    if not _is_positive(covariances - np.diag(floors)):
        covariances = np.array([_raised(each, floors) for each in covariances])
    # The inverse of an upper triangle needs no pivots, so it is as accurate as substitution.
    roots = np.linalg.inv(np.linalg.cholesky(covariances).transpose(0, 2, 1))
    return Spreads(covariances, roots, roots @ roots.transpose(0, 2, 1))


def _factorise(covariance: Array, floors: Array, out: Spreads) -> None:
    """Fill in one wide component, by routines that know of triangles."""
    from scipy.linalg import lapack

    with blas.one_thread():  # SciPy has a BLAS of its own
        if (excess := _low_rank_excess(covariance, floors)) is not None:
            return _factorise_low_rank(excess, floors, out)
        out.covariances[:] = _raised(covariance, floors)
        out.roots[:] = lapack.dtrtri(np.linalg.cholesky(out.covariances).T, overwrite_c=1)[0]
        np.matmul(out.roots, out.roots.T, out=out.precisions)


def _low_rank_excess(covariance: Array, floors: Array) -> Array | None:
    """Return the `_excess` in units of the floor, if it has few rows. Some columns tell first."""
    if (covariance.diagonal() / floors).sum() > _MOST_FLOORS:
        return None
    if len(_pivoted_root(_in_units(covariance[::4, ::4], floors[::4]))) > len(floors) / 6:
        return None
    excess = _excess(_in_units(covariance, floors))
    return excess if len(excess) <= len(floors) / 4 else None


def _factorise_low_rank(excess: Array, floors: Array, out: Spreads) -> None:
    """In units of the floor, the covariance is I + E'E. Each row of E costs one pass over it.

    A band of the root whitens what the earlier columns leave unexplained of the band's own.
    All that it needs of those is the triangle R with R'R = I + E E' over them.
    """
    (rank, width), scales = excess.shape, np.sqrt(floors)
    spreading, whitening = excess * scales, excess / scales
    triangle: Array = np.eye(rank)
    inverse: Array = triangle
    for band in pool.slices(0, width, max(rank, 48)):
        news = inverse.T @ excess[:, band]
        corner = np.linalg.inv(_stacked_root(np.eye(news.shape[1]), news))
        out.roots[band, band] = corner / scales[band, None]
        out.roots[: band.start, band] = whitening[:, : band.start].T @ (-inverse @ (news @ corner))
        triangle = _stacked_root(triangle, excess[:, band].T)
        inverse = np.linalg.inv(triangle)
    np.matmul(spreading.T, spreading, out=out.covariances)
    np.einsum("jj->j", out.covariances)[:] += floors
    explained = inverse.T @ whitening
    if (np.einsum("ij,ij->j", explained, explained) * floors > 0.999).any():  # digits would cancel
        np.matmul(out.roots, out.roots.T, out=out.precisions)
    else:
        np.negative(np.matmul(explained.T, explained, out=out.precisions), out=out.precisions)
        np.einsum("jj->j", out.precisions)[:] += 1 / floors


def _stacked_root(A: Array, B: Array) -> Array:
    """Return the Cholesky factor R of A'A + B'B, without squaring."""
    triangle = np.asarray(np.linalg.qr(np.vstack([A, B]), "r"))
    return triangle * np.sign(triangle.diagonal())[:, None]


def _in_units(covariance: Array, floors: Array) -> Array:
    factors = floors**-0.5
    scaled = covariance * factors
    return np.multiply(scaled, factors[:, None], out=scaled)


def _is_positive(matrices: Array) -> bool:
    """Whether they are positive definite, by more than rounding."""
    try:
        pivots = np.einsum("...jj->...j", np.linalg.cholesky(matrices)) ** 2
    except np.linalg.LinAlgError:
        return False
    return bool((pivots > 1e-14 * np.einsum("...jj->...j", matrices)).all())


def _raised(covariance: Array, floors: Array) -> Array:
    """Raise the eigenvalues to the floor, or higher if rounding would swallow that."""
    while not _is_positive(covariance - np.diag(floors)):
        scales = np.sqrt(floors := np.maximum(floors, 1e-13 * covariance.diagonal()))
        lifted = _at_least_one(_in_units(covariance, floors))
        if _is_positive(covariance := lifted * scales * scales[:, None]):
            break
        floors = floors * 10
    return covariance


def _at_least_one(matrix: Array) -> Array:
    """Raise the eigenvalues to 1. The matrix may be overwritten."""
    if len(matrix) > _WIDE:
        excess = _excess(matrix)
        return excess.T @ excess + np.eye(len(matrix))
    values, vectors = np.linalg.eigh(matrix)
    lifts = vectors * np.sqrt(np.maximum(1 - values, 0))
    return matrix + lifts @ lifts.T


def _excess(matrix: Array) -> Array:
    """Return E, where I + E'E is the matrix with its eigenvalues raised to 1."""
    root = _pivoted_root(matrix)
    values, vectors = np.linalg.eigh(root @ root.T)
    return (vectors[:, values > 1] * np.sqrt(1 - 1 / values[values > 1])).T @ root


def _pivoted_root(matrix: Array) -> Array:
    """Return R, with as many rows as the rank, where R'R is the matrix. That is overwritten."""
    from scipy.linalg import lapack

    triangle, pivots, rank, _ = lapack.dpstrf(matrix.T, _NEGLIGIBLE, overwrite_a=1)
    return np.triu(triangle[:rank])[:, np.argsort(pivots)]
