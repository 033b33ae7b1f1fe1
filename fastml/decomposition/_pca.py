from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.targets import check_weights
from fastml._drivers.low_rank import LowRankGaussian
from fastml._runtime.kinds import Array
from fastml.decomposition._projection import NORMALIZERS, GaussianProjection, reading

if TYPE_CHECKING:
    from fastml._drivers.principal import Principal

_SHARE = params.Rule("a share between 0 and 1", lambda v: params.SHARE.accepts(v) and v < 1)
_POWER_STEPS = 7


class PCA(GaussianProjection):
    """Principal component analysis: the orthogonal axes along which the rows vary most.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count, the share of the variance to exceed, Minka's choice, or all.
    standardize : bool
        Whether each column is first scaled to unit variance, as StandardScaler does.
    copy : bool
        A hint. X is never changed.
    whiten : bool
        Whether `transform` scales each component to unit variance.
    svd_solver : "auto", "full", "covariance_eigh", "arpack" or "randomized"
        Only "randomized" allows an approximation. The others are hints.
    tol, power_iteration_normalizer
        Hints.
    iterated_power : int or "auto"
        The power steps of "randomized"; "auto" is 7.
    n_oversamples : int
        The spare vectors of "randomized".
    random_state : int, Generator, RandomState or None
        Used by "randomized" alone.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
        Unit vectors in the space of (X - mean_) / scale_.
    explained_variance_, explained_variance_ratio_, singular_values_ : one value for each
    mean_, scale_ : arrays of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_components": params.integer(0) | _SHARE | params.one_of("mle") | params.NONE,
        "standardize": params.BOOLEAN,
        "copy": params.BOOLEAN,
        "whiten": params.BOOLEAN,
        "svd_solver": params.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": params.real(0),
        "iterated_power": params.integer(0) | params.one_of("auto"),
        "n_oversamples": params.integer(1),
        "power_iteration_normalizer": NORMALIZERS,
        "random_state": params.RANDOM_STATE,
    }
    explained_variance_: Array
    mean_: Array
    scale_: Array
    noise_variance_: float
    _summary: tuple | None

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        standardize: bool = False,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. A weight counts as that many copies of a row."""
        from fastml._drivers import principal, singular

        self._check_params()
        sketch = None
        if self.svd_solver == "randomized":
            steps = _POWER_STEPS if self.iterated_power == "auto" else int(self.iterated_power)
            sketch = singular.Sketch(steps, self.n_oversamples, params.make_rng(self.random_state))
        with reading(X, sample_weight) as (names, X, weights):
            weight, n_rows = principal.totals(X, weights)
            most = principal.most_components(n_rows, weight, X.shape[1])
            wanted = self._wanted(most, X.shape[1])
            found = principal.principal_components(X, weights, wanted, self.standardize, sketch)
        return self._keep(names, found, X.dtype)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, with the result of one `fit` on all of them.

        Until enough rows have come, there are fewer components than `n_components`.
        """
        from fastml._drivers import principal

        self._check_params()
        names, old = frames.column_names(X), None
        if not self.__sklearn_is_fitted__():
            X = check_matrix(X)
        else:
            names, X = getattr(self, "feature_names_in_", None), self._check_like_fit(X)
            if self._summary is None:
                raise ValueError(
                    "fit kept too little of this many columns for partial_fit to go on exactly. "
                    "Use partial_fit from the first batch on."
                )
            old = principal.Summary(*self._summary)
        weights = None if sample_weight is None else check_weights(sample_weight, X.shape[0])
        wanted, summary = self._wanted(X.shape[1], X.shape[1]), principal.absorb(old, X, weights)
        return self._keep(names, principal.from_summary(summary, wanted, self.standardize), X.dtype)

    def _wanted(self, most: int, width: int) -> Any:
        wanted: Any = self.n_components
        if wanted == "mle" and most < width:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        if params.integer(most + 1).accepts(wanted):
            raise ValueError(
                f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}."
            )
        return wanted.item() if isinstance(wanted, np.generic) else wanted

    def _keep(self, names: Any, found: "Principal", dtype: Any) -> Self:
        variances = found.squares / found.degrees
        self._set_fitted(
            names,
            len(found.mean),
            components_=found.axes.astype(dtype, copy=False),
            explained_variance_=variances,
            explained_variance_ratio_=found.squares / (found.total or 1),
            singular_values_=np.sqrt(found.squares),
            mean_=found.mean,
            scale_=found.scales,
            noise_variance_=float(found.mean_rest / found.degrees),
            n_components_=len(variances),
            n_samples_=found.n_rows,
            _summary=found.summary and tuple(found.summary),
        )
        return self

    def _coefficients(self) -> tuple[Array, Array]:
        coef = self.components_ / self.scale_
        if self.whiten:  # a component without variance has nothing to scale up
            spreads = np.sqrt(self.explained_variance_)
            coef /= np.where(spreads > 0, spreads, np.inf)[:, None]
        return coef, self.mean_

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that have these coordinates, and none along other components."""
        self._check_fitted()
        spreads = np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1
        return self._restore(X, self.components_ * self.scale_ * spreads, self.mean_)

    def _gaussian(self) -> LowRankGaussian:
        # Rows that lie in a subspace have no density, so rounding stands in for the missing spread.
        least = np.finfo(self.components_.dtype).eps ** 2 * 1e4 * self.explained_variance_.sum()
        noise = max(self.noise_variance_, least) or 1e-300
        variances, axes = np.maximum(self.explained_variance_, noise), self.components_
        return LowRankGaussian(self.mean_, self.scale_, axes.astype(float), variances, noise)
