"""What least squares keeps of its rows, and factors of the normal matrix S + alpha I.

S is the scatter of the columns, or their plain cross-products if there is no intercept.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from fastml._drivers.moments import Moments
from fastml._runtime.kinds import Array

_EPSILON = np.finfo(float).eps
# What rounding in a factorisation can leave of a dependent column, as a share of its length.
_ROUNDING = 1e-12
NO_SCATTER = np.zeros((0, 0))


class Totals(NamedTuple):
    """The moments of the columns and then the targets.

    Where the scatter would lose digits or be too large, a `root` with root'root = scatter stands
    in its place.
    """

    moments: Moments
    root: Array | None
    n_columns: int
    precision: float  # that of the type in which the columns came

    def scatter(self, centred: bool) -> Array:
        scatter = self.moments.scatter if self.root is None else self.root.T @ self.root
        mean = self.moments.mean
        return scatter if centred else scatter + np.outer(self.moments.weight * mean, mean)

    def squares(self) -> Array:
        """Return the diagonal of the scatter."""
        root = self.root
        return (
            self.moments.scatter.diagonal() if root is None else np.einsum("ij,ij->j", root, root)
        )

    def any_root(self, centred: bool) -> Array:
        root = _root_of(self.moments.scatter) if self.root is None else self.root
        mean = np.sqrt(self.moments.weight) * self.moments.mean
        return root if centred else np.vstack([mean, root])

    def merge_roots(self, other: "Totals") -> "Totals":
        parts = self.any_root(True), other.any_root(True), self.moments.gaps(other.moments)
        means = Moments(*self.moments.merged_means(other.moments), NO_SCATTER)
        precision = max(self.precision, other.precision)
        return Totals(means, compressed(np.vstack(parts)), self.n_columns, precision)

    def noise(self, lengths: Array) -> Array:
        """Return how much of each column may be rounding alone; infinity if it is constant."""
        offsets = np.sqrt(self.moments.weight) * abs(self.moments.mean[: self.n_columns])
        stored = np.minimum(2 * self.precision * (lengths + offsets), 1e-3 * lengths)
        return np.where(lengths > 2 * _EPSILON * offsets, _ROUNDING * lengths + stored, np.inf)

    def as_state(self) -> dict[str, Any]:
        return self._asdict() | {"moments": self.moments._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Totals":
        return cls(**state)._replace(moments=Moments(**state["moments"]))


def compressed(rows: Array) -> Array:
    """Return no more rows than columns, with the same cross-products."""
    return np.asarray(np.linalg.qr(rows, "r")) if len(rows) > rows.shape[1] else rows


def _pivoted_cholesky(matrix: Array, lengths: Array, least: float) -> tuple[Array, Array]:
    """Return the rows of the factor whose scaled pivots exceed `least`, and the columns' order."""
    upper, order, rank, _ = lapack.dpstrf(matrix / lengths / lengths[:, None], least)
    return np.triu(upper[:rank]) * lengths[order - 1], order - 1


def _root_of(scatter: Array) -> Array:
    lengths = np.sqrt(abs(scatter.diagonal()))
    upper, order = _pivoted_cholesky(scatter, np.where(lengths > 0, lengths, 1), 1e-14)
    return upper[:, np.argsort(order)]


def _solve_upper(upper: Array, right: Array, transposed: bool = False) -> Array:
    return lapack.dtrtrs(upper, right, trans=int(transposed))[0] if right.size else right


class Factor(NamedTuple):
    """upper'upper is the normal matrix of the `live` columns, in an orthonormal `basis` if any.

    The basis spans the rows of X, so that solutions have the least norm.
    """

    n_columns: int
    live: Array
    basis: Array | None
    upper: Array
    condition: float

    def expand(self, half: Array) -> Array:
        solved, coef = _solve_upper(self.upper, half), np.zeros((self.n_columns, half.shape[1]))
        coef[self.live] = solved if self.basis is None else self.basis @ solved
        return coef

    def solve(self, right: Array) -> Array:
        right = right[self.live] if self.basis is None else self.basis.T @ right[self.live]
        return self.expand(_solve_upper(self.upper, right, transposed=True))

    def inverse_root(self) -> Array:
        """Return F such that F F' is the inverse of the normal matrix."""
        return self.expand(np.eye(len(self.upper)))


def cholesky(matrix: Array) -> tuple[Array, float]:
    """Return the upper factor, and the condition number of the matrix with a unit diagonal."""
    if not len(matrix):
        return matrix, 1.0
    lengths = np.sqrt(matrix.diagonal())
    scaled = matrix / lengths
    scaled /= lengths[:, None]
    norm = lapack.dlange("1", scaled.T)
    upper, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    reciprocal = 0.0 if failed else lapack.dpocon(upper, norm)[0]
    upper *= lengths
    return upper, 1 / reciprocal if reciprocal > 0 else np.inf


def factor_scatter(totals: Totals, centred: bool, alpha: float) -> tuple[Factor, Array]:
    """Return the Cholesky factor and the coefficients. The factor's condition tells their worth."""
    scatter, width = totals.scatter(centred), totals.n_columns
    squares = scatter.diagonal()[:width]
    noise = totals.noise(np.sqrt(squares))
    live = np.flatnonzero(noise < np.inf)
    matrix = scatter[:width, :width].copy() if len(live) == width else scatter[np.ix_(live, live)]
    np.fill_diagonal(matrix, squares[live] + alpha)
    upper, condition = cholesky(matrix)
    if (noise[live] ** 2 / matrix.diagonal()).max(initial=1e-300) * min(condition, 1e300) > 1:
        condition = np.inf  # the columns may differ by their rounding alone
    factor = Factor(width, live, None, upper, condition)
    return factor, factor.solve(scatter[:width, width:])


def factor_root(totals: Totals, centred: bool, alpha: float) -> tuple[Factor, Array]:
    """Return the factor and the coefficients by QR with pivoting, which finds the rank."""
    root, width = totals.any_root(centred), totals.n_columns
    noise = totals.noise(np.linalg.norm(root[:, :width], axis=0))
    live = np.flatnonzero(noise < np.inf)
    if not len(live):
        return Factor(width, live, None, NO_SCATTER, 1.0), np.zeros((width, root.shape[1] - width))
    q, upper, order = scipy.linalg.qr(root[:, live] / noise[live], mode="economic", pivoting=True)
    rank, live = int((abs(upper.diagonal()) > 1).sum()), live[order]
    upper, half, basis = upper[:rank] * noise[live], q[:, :rank].T @ root[:, width:], None
    if rank < len(live):
        recipes = _solve_upper(upper[:, :rank], upper[:, rank:])
        # A part that is mere rounding would draw an unrelated column into the least norm.
        recipes[
            abs(recipes) * np.linalg.norm(upper[:, :rank], axis=0)[:, None] < noise[live[rank:]]
        ] = 0
        basis = np.linalg.qr(np.vstack([np.eye(rank), recipes.T]))[0]
        upper = upper @ basis
    if basis is not None or alpha:
        ridge = np.sqrt(alpha) * np.eye(rank * (alpha > 0), rank + half.shape[1])
        both = scipy.linalg.qr(np.vstack([np.hstack([upper, half]), ridge]), mode="r")[0][:rank]
        upper, half = both[:, :rank], both[:, rank:]
    factor = Factor(width, live, basis, upper, np.inf)
    return factor, factor.expand(half)


def factorise(totals: Totals, centred: bool, alpha: float) -> tuple[Factor, Array]:
    if totals.root is None:
        factor, coef = factor_scatter(totals, centred, alpha)
        if factor.condition < np.inf:
            return factor, coef
    return factor_root(totals, centred, alpha)


class Dependence(NamedTuple):
    """A guess, from the scatter, that some columns are combinations of the others."""

    combinations: Array  # each row should make a column of zeros
    allowed: Array  # the lengths that rounding explains
    root: Array  # that of the scatter, if the guess is right


def guess_dependence(totals: Totals, most_condition: float) -> Dependence | None:
    """Return None if the remaining columns are themselves nearly dependent."""
    scatter, width = totals.moments.scatter, totals.n_columns
    lengths = np.sqrt(scatter.diagonal()[:width])
    noise = totals.noise(lengths)
    if not len(live := np.flatnonzero(noise < np.inf)):
        return None
    least = max(1e-10, 4 * ((noise[live] / lengths[live]) ** 2).max())
    upper, order = _pivoted_cholesky(scatter[np.ix_(live, live)], lengths[live], least)
    rank, live = len(upper), live[order]
    kept, rest = live[:rank], live[rank:]
    if lapack.dtrcon(upper[:, :rank] / lengths[kept])[0] ** 2 * most_condition < 1:
        return None
    combinations = np.zeros((len(rest), width))
    combinations[:, kept] = -_solve_upper(upper[:, :rank], upper[:, rank:]).T
    combinations[np.arange(len(rest)), rest] = 1
    half = _solve_upper(upper[:, :rank], scatter[kept, width:], transposed=True)
    unexplained = _root_of(scatter[width:, width:] - half.T @ half)
    root = np.zeros((rank + len(unexplained), len(scatter)))
    root[:rank, live], root[:rank, width:], root[rank:, width:] = upper, half, unexplained
    return Dependence(combinations, abs(combinations[:, live]) @ noise[live], root)
