"""Principal components: the singular vectors of the weighted, centred and perhaps scaled rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import moments, operands, singular
from fastml._drivers.moments import Columns, Moments
from fastml._drivers.operands import Operand
from fastml._drivers.singular import SMALL, Sketch, Spectrum
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified

# Products in float32 serve eigenvalues down to this share of the largest column's variance.
_TRUSTED_IN_FLOAT32 = 1e-3
_FIRST_GUESS = 64


class NotFinite(Exception):
    """X holds a value that the checks refuse. They can name it."""


class Summary(NamedTuple):
    """All that PCA needs to know of some rows."""

    weight: float
    n_rows: int  # that have weight
    anchor: Array
    shift: Array  # the mean less the anchor
    root: Array  # R'R is the scatter

    def means(self) -> Moments:
        return Moments(np.array([self.weight]), self.anchor[None], self.shift[None], np.empty(0))


class Principal(NamedTuple):
    mean: Array
    scales: Array
    axes: Array  # one row for each component
    squares: Array  # of their singular values
    total: float  # of all squares
    mean_rest: float  # of those that were left out
    weight: float
    n_rows: int
    summary: Summary | None

    @property
    def degrees(self) -> float:
        """n - 1. Weights are counts, unless they average less than 1."""
        return self.weight - min(self.weight / self.n_rows, 1) or 1


def most_components(n_rows: int, weight: float, width: int) -> int:
    return min(max(n_rows, int(weight)), width)


def scales_of(variances: Array) -> Array:
    return np.sqrt(np.where(variances > 0, variances, 1))


class Centred(NamedTuple):
    columns: Columns
    scales: Array
    operand: Operand
    gram: Array | None


def centre(
    X: Any, weights: Any, standardise: bool, with_gram: bool, single: bool = False
) -> Centred:
    if with_gram:
        found = moments.moments(X, weights, single=single)
        columns = Columns(found.means[0], found.scatter.diagonal() / found.weight)
    else:
        columns = moments.column_moments(X, np.ones(X.shape[0]) if weights is None else weights)
    require_finite(columns.variances)
    scales = scales_of(columns.variances) if standardise else np.ones(X.shape[1])
    gram = found.scatter / scales / scales[:, None] if with_gram else None
    return Centred(columns, scales, operands.centred(X, weights, columns, scales), gram)


def require_finite(values: Array, limit: float = 1e301) -> None:
    if not (values <= limit).all():
        raise NotFinite


def totals(X: Any, weights: Array | None) -> tuple[float, int]:
    """Return the weight, and the number of rows that have some."""
    if weights is None:
        return float(X.shape[0]), X.shape[0]
    return float(weights.sum()), int(np.count_nonzero(weights))


def principal_components(
    X: Any, weights: Array | None, wanted: Any, standardise: bool, sketch: Sketch | None
) -> Principal:
    """`wanted` is a count, a share of the variance, "mle", or None for all."""
    (weight, n_rows), width, is_dense = totals(X, weights), X.shape[1], isinstance(X, np.ndarray)
    most, is_share = most_components(n_rows, weight, width), isinstance(wanted, float)
    k = max(wanted, 1) if isinstance(wanted, int) else min(_FIRST_GUESS, most) if is_share else most
    if sketch and (is_share or not singular.wants_sketch(X.shape, is_dense, k + sketch.n_spare)):
        sketch = None
    has_gram = not sketch and singular.wants_gram(X.shape, is_dense, k)
    with_gram = has_gram and width <= X.shape[0]
    single = with_gram and _suits_float32(X, k, standardise)
    found = centre(X, weights, standardise, with_gram, single)
    while True:
        total = float(weight * (found.columns.variances / found.scales**2).sum())
        needed = most if width <= SMALL and not with_gram else k
        if single:
            assert found.gram is not None
            spectrum = singular.unrefined(found.gram, k, singular.FLOAT32_RESIDUAL)
        else:
            spectrum = singular.decompose(found.operand, needed, found.gram, sketch)
        count = _count(spectrum.squares[:most], total, wanted, weight)
        rest = spectrum.squares[count:].sum()
        if len(spectrum.squares) < most:
            rest = max(total - spectrum.squares[:count].sum(), 0)
        mean_rest = rest / max(most - count, 1)
        least = spectrum.squares[:count].min(initial=rest if count < most else np.inf)
        if single and not _is_trusted(least, found.gram):
            found, single = centre(X, weights, standardise, True), False
        elif is_share and k < most and not _is_settled(spectrum, count, k):
            k = count if count < len(spectrum.squares) else most if has_gram else min(3 * k, most)
        else:
            break
    summary, mean = None, found.columns.means
    if spectrum.vectors.shape[1] >= most and (width <= SMALL or count == most):
        root = (spectrum.vectors[:, :most] * np.sqrt(spectrum.squares[:most])).T * found.scales
        summary = Summary(weight, n_rows, mean, np.zeros(width), root)
    axes = singular.signed(spectrum.vectors[:, :count].T)
    squares = spectrum.squares[:count]
    return Principal(mean, found.scales, axes, squares, total, mean_rest, weight, n_rows, summary)


def _suits_float32(X: Any, k: int, standardise: bool) -> bool:
    """Whether products in float32 are worth a try. For most of the components, a sample tells."""
    n_rows, width = X.shape
    if not isinstance(X, np.ndarray) or X.dtype != np.float32 or X.size * width < 10**7:
        return False
    if 2 * k <= width or n_rows < 100 * width:
        return 2 * k <= width
    gram: Any = centre(X[:: n_rows // (8 * width)].copy(), None, standardise, True).gram
    with blas.one_thread():
        return _is_trusted(np.linalg.eigvalsh(gram)[-k], gram)


def _is_trusted(square: float, gram: Any) -> bool:
    return bool(square > _TRUSTED_IN_FLOAT32 * gram.diagonal().max())


def _is_settled(spectrum: Spectrum, count: int, k: int) -> bool:
    """Whether a share was reached, and by components that are as right as the top k."""
    squares, vectors = spectrum
    is_reached = count < len(squares) and count <= vectors.shape[1]
    return is_reached and (count <= k or squares[count] > 1e-7 * squares[0])


def _count(squares: Array, total: float, wanted: Any, weight: float) -> int:
    if wanted is None:
        return len(squares)
    if wanted == "mle":
        return _likeliest_rank(squares / weight, weight)
    if isinstance(wanted, float):
        return 1 + int(np.count_nonzero(np.cumsum(squares[:-1] / total) <= wanted)) if total else 1
    return min(wanted, len(squares))


def _likeliest_rank(variances: Array, n: float) -> int:
    """Minka's Laplace approximation to the evidence of probabilistic PCA (2000, equation 30)."""
    width, rank = len(variances), np.count_nonzero(variances > 1e-15 * variances[0])
    if rank < width or width == 1:
        return max(int(rank), 1)
    evidence, prior, pairs = np.empty(width - 1), 0.0, 0.0
    with np.errstate(divide="ignore"):
        for k in range(1, width):
            kept, noise, half = variances[:k], variances[k:].mean(), (width - k + 1) / 2
            prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
            pairs += (
                np.log(kept[-1] - variances[k:]).sum() + np.log(1 / kept[-1] - 1 / kept[:-1]).sum()
            )
            m = width * k - k * (k + 1) / 2
            hessian = pairs + (width - k) * np.log(1 / noise - 1 / kept).sum() + m * math.log(n)
            fit = np.log(kept).sum() + (width - k) * math.log(noise)
            volume = (m + k) * math.log(math.tau) - hessian - k * math.log(n)
            evidence[k - 1] = prior + (volume - n * fit) / 2
    return int(evidence.argmax()) + 1


def absorb(old: Summary | None, X: Any, weights: Array | None) -> Summary:
    """Add a batch."""
    (weight, n_rows), width = totals(X, weights), X.shape[1]
    if X.shape[0] > 2 * width:
        found = centre(X, weights, True, True)
        squares, vectors = singular.decompose(found.operand, width, found.gram)
        root = (vectors * np.sqrt(squares)).T * found.scales
        new = Summary(weight, n_rows, found.columns.means, np.zeros(width), root)
    else:
        X, weights = densified(X), np.ones(X.shape[0]) if weights is None else weights
        anchor = X[weights.argmax()].astype(float)
        shift = np.einsum("i,ij->j", weights / weight, offsets := X - anchor)
        root = ((offsets - shift) * np.sqrt(weights)[:, None])[weights > 0]
        new = Summary(weight, n_rows, anchor, shift, root)
    return _compressed(new) if old is None else merged(old, new)


def merged(old: Summary, new: Summary) -> Summary:
    """Roots are stacked, since adding scatters would square the condition number."""
    (weight,), (anchor,), (shift,) = old.means().merged_means(new.means())
    root = np.vstack([old.root, old.means().gaps(new.means()), new.root])
    return _compressed(Summary(float(weight), old.n_rows + new.n_rows, anchor, shift, root))


def _compressed(new: Summary) -> Summary:
    if len(new.root) <= (width := len(new.anchor)):
        return new
    with blas.one_thread() if width <= SMALL else blas.allowed_threads():
        return new._replace(root=np.asarray(np.linalg.qr(new.root, "r")))


def from_summary(summary: Summary, wanted: Any, standardise: bool) -> Principal:
    weight, n_rows, anchor, shift, root = summary
    most, squares = most_components(n_rows, weight, len(anchor)), np.einsum("ij,ij->j", root, root)
    scales = scales_of(squares / weight) if standardise else np.ones(len(anchor))
    total, M = (
        float((squares / scales**2).sum()),
        operands.plain(np.divide(root, scales, order="C")),
    )
    squares, vectors = singular.decompose(M, most)
    count = _count(squares[:most], total, wanted, weight)
    axes, rest = singular.signed(vectors[:, :count].T), squares[count:].sum() / max(most - count, 1)
    return Principal(
        anchor + shift, scales, axes, squares[:count], total, rest, weight, n_rows, summary
    )
