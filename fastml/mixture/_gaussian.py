import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.estimator import Estimator
from fastml._core.matrices import as_numbers, check_matrix
from fastml._core.targets import check_weights
from fastml._drivers import gaussians
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.exceptions import ConvergenceWarning


def _not_sparse(X: Any) -> Any:
    if frames.is_sparse(X):
        raise TypeError("GaussianMixture takes no sparse input. Pass X.toarray(), or reduce it.")
    return X


def _spread_shape(kind: str, k: int, width: int) -> tuple[int, ...]:
    shapes = {"full": (k, width, width), "tied": (width, width), "diag": (k, width)}
    return shapes.get(kind, (k,))


def _checked(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_numbers(values, name).astype(float, copy=False)
    if array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {array.shape}.")
    return array


def _inward(spreads: Any, name: str, kind: str, k: int, width: int) -> Array:
    """From scikit-learn's shapes to those of the drivers."""
    spreads = _checked(spreads, name, _spread_shape(kind, k, width))
    if kind == "spherical":
        return spreads[:, None].repeat(width, axis=1)
    return spreads[None] if kind == "tied" else spreads


def _outward(spreads: Array, kind: str) -> Array:
    if kind == "spherical":
        return spreads[:, 0].copy()
    return spreads[0] if kind == "tied" else spreads


def _inverted(precisions: Array) -> Array:
    if precisions.ndim == 2:
        if not (precisions > 0).all():
            raise ValueError("precisions_init should be positive.")
        return 1 / precisions
    try:
        lower = np.linalg.cholesky(precisions)
    except np.linalg.LinAlgError:
        raise ValueError("precisions_init should be positive-definite.") from None
    scales = np.sqrt(np.einsum("cjj->cj", precisions))
    errors = (precisions - precisions.transpose(0, 2, 1)) / scales[:, None] / scales[:, :, None]
    if np.abs(errors).max() > 1e-5:
        raise ValueError("precisions_init should be symmetric.")
    inverse = np.linalg.inv(lower)
    return inverse.transpose(0, 2, 1) @ inverse


class GaussianMixture(Estimator):
    """A mixture of Gaussians, fitted by EM. Missing values are integrated out.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag" or "spherical"
        A matrix for each component, one for all, a variance for each column, or one for all.
    tol : float
        A run ends when a step raises the mean log-likelihood by less than this.
    reg_covar : "auto" or float
        "auto" keeps each covariance above a floor: 1e-6, but between 1e-10 and 1e-6 times the
        column's variance within the first clusters. A number is added to every variance instead.
    max_iter : int
    n_init : int
        The best of this many runs is kept.
    init_params : "kmeans", "k-means++", "random_from_data" or "random"
        The first clusters: those of k-means, those around some rows, or random ones.
    weights_init, means_init, precisions_init : array or None
        Parts of the start, shaped like the fitted attributes. With means, the other parts come
        from the rows that are nearest to each.
    random_state : int, Generator, RandomState or None
    warm_start : bool
        Whether `fit` goes on from the last fit.
    verbose : int or bool
        Whether to show a progress bar.
    verbose_interval : int
        A hint.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (k, d, d), (d, d), (k, d) or (k,), in the order of the types above.
    lower_bounds_ : array of shape (n_iter_,)
        The mean log-likelihood before each step of the best run. It never falls.
    lower_bound_ : float
        The last of those.
    converged_ : bool
    n_iter_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_components": params.integer(1),
        "covariance_type": params.one_of("full", "tied", "diag", "spherical"),
        "tol": params.real(0),
        "reg_covar": params.one_of("auto") | params.finite(0),
        "max_iter": params.integer(0),
        "n_init": params.integer(1),
        "init_params": params.one_of("kmeans", "k-means++", "random_from_data", "random"),
        "weights_init": params.ARRAY | params.NONE,
        "means_init": params.ARRAY | params.NONE,
        "precisions_init": params.ARRAY | params.NONE,
        "random_state": params.RANDOM_STATE,
        "warm_start": params.BOOLEAN,
        "verbose": params.VERBOSE,
        "verbose_interval": params.integer(1),
    }
    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    lower_bound_: float
    _kind: str
    _floors: Array

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. In the likelihood, a weight counts as that many copies of a row."""
        from fastml._drivers.mixture_em import rows_here

        self._check_params()
        names = frames.column_names(X)
        X = self._training_rows(X)
        self._check_size(len(X))
        weights = check_weights(sample_weight, len(X))
        if not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        if np.isnan(X[0]).any():
            self._check_columns(names, np.isnan(X).all(axis=0))
        return self._fit_rows(names, rows_here(X, weights))

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _training_rows(self, X: Any) -> Array:
        return self._rows(X) if self._is_warm else check_matrix(_not_sparse(X), if_missing=None)

    def _check_size(self, n_rows: int) -> None:
        if n_rows < max(k := self.n_components, 2):
            raise ValueError(f"n_samples={n_rows} should be >= n_components={k}, and >= 2.")

    def _check_columns(self, names: list[str] | None, is_empty: Array) -> None:
        if is_empty.any():
            column = (names or range(len(is_empty)))[is_empty.argmax()]
            raise ValueError(f"Column {column!r} of X has only missing values. Leave it out.")

    def _fit_rows(self, names: list[str] | None, rows: Any) -> Self:
        from fastml._drivers.mixture_em import Given, Options, fit_mixture

        k, kind = int(self.n_components), self.covariance_type
        given = Given(*(self._last_fit() if self._is_warm else self._chosen_start(rows.width)))
        ridge = None if self.reg_covar == "auto" else float(self.reg_covar)
        limits = self.n_init, self.max_iter, self.tol, bool(self.verbose)
        options = Options(kind, ridge, self.init_params, *limits)
        found = fit_mixture(rows, k, given, options, params.make_rng(self.random_state))
        if self._is_warm and self.max_iter == 1:  # its one gain is over the last fit
            gain = found.history[0] - self.lower_bound_
            found = found._replace(converged=bool(abs(gain) < self.tol))
        if self.max_iter and not found.converged:
            warnings.warn(
                f"The best run did not converge in max_iter={self.max_iter} steps. Raise max_iter "
                "or tol, or try other starts.",
                sklearn_bridge.shared_class(ConvergenceWarning),
                stacklevel=3,
            )
        self._set_fitted(
            names,
            rows.width,
            weights_=found.model.weights.copy(),
            means_=found.model.means.copy(),
            covariances_=_outward(found.model.covariances, kind),
            precisions_cholesky_=_outward(found.model.roots, kind),
            precisions_=_outward(found.model.precisions, kind),
            lower_bounds_=np.array(found.history[: self.max_iter]),
            lower_bound_=float(found.history[-1]),
            n_iter_=min(len(found.history), self.max_iter),
            converged_=found.converged,
            _kind=kind,
            _floors=found.floors,
        )
        return self

    def _last_fit(self) -> tuple:
        if (self._kind, len(self.means_)) != (self.covariance_type, self.n_components):
            raise ValueError(
                "warm_start needs the n_components and covariance_type of the last fit."
            )
        return *self._mixture()[:3], self._floors

    def _chosen_start(self, width: int) -> tuple:
        k, weights, means, covariances = self.n_components, None, None, None
        for name in "weights_init", "precisions_init":
            if (given := getattr(self, name)) is not None:
                check_matrix(as_numbers(given, name).reshape(1, -1), name)
        if self.weights_init is not None:
            weights = _checked(self.weights_init, "weights_init", (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(f"weights_init should be shares that add up to 1; got {weights}.")
            weights = weights / weights.sum()
        if self.means_init is not None:
            means = densified(check_matrix(self.means_init, "means_init"))
            means = _checked(means, "means_init", (k, width))
        if self.precisions_init is not None:
            given = _inward(self.precisions_init, "precisions_init", self.covariance_type, k, width)
            covariances = _inverted(given)
        return weights, means, covariances, None

    def _mixture(self) -> gaussians.Mixture:
        self._check_fitted()
        shape = len(self.weights_), self.n_features_in_
        names = "covariances_", "precisions_cholesky_", "precisions_"
        return gaussians.Mixture(
            _checked(self.weights_, "weights_", (max(shape[0], 1),)),
            _checked(self.means_, "means_", shape),
            *(_inward(getattr(self, name), name, self._kind, *shape) for name in names),
        )

    def _rows(self, X: Any) -> Array:
        return self._check_like_fit(_not_sparse(X), if_missing=None)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the likeliest component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """Return the likeliest component of each row."""
        return gaussians.score(self._mixture(), self._rows(X), labelled=True).labels

    def predict_proba(self, X: Any) -> Array:
        """Return the probability that each row came from each component."""
        X = self._rows(X)
        return gaussians.score(self._mixture(), X, dtype=X.dtype.type).responsibilities

    def score_samples(self, X: Any) -> Array:
        """Return the log density of the values that each row has."""
        return gaussians.score(self._mixture(), self._rows(X)).log_densities

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density."""
        total, count = self._log_likelihood(X, sample_weight)
        return total / count

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return 2 * (-self._log_likelihood(X, sample_weight)[0] + self._n_parameters())

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        total, count = self._log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(count) - 2 * total

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows, and return them in the order of their components, and those components."""
        self._check_fitted()
        params.integer(1).check("n_samples", n_samples)
        return gaussians.sample(self._mixture(), n_samples, params.make_rng(self.random_state))

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        log_densities = self.score_samples(X)
        weights = check_weights(sample_weight, len(log_densities))
        return float((weights * log_densities).sum()), float(weights.sum())

    def _n_parameters(self) -> int:
        k, width = self.means_.shape
        triangle = width * (width + 1) // 2
        spreads = {"full": k * triangle, "tied": triangle, "diag": k * width, "spherical": k}
        return spreads[self._kind] + k * width + k - 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags
