import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, sklearn_bridge
from fastml._core.matrices import as_numbers
from fastml._drivers.low_rank import LowRankGaussian
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml.decomposition._projection import GaussianProjection, reading
from fastml.exceptions import ConvergenceWarning


class FactorAnalysis(GaussianProjection):
    """Explain the correlations of the columns by a few factors, and the rest by their own noise.

    The rows are N(mean_, components_' components_ + diag(noise_variance_)), fitted by EM.
    `transform` gives each row's expected factors. A column's units change only its own entries.

    Parameters
    ----------
    n_components : int or None
        The number of factors; at most, and by default, min(n_samples, n_features).
    tol : float
        The fit ends when two iterations in a row each raise the log-likelihood by less than this.
    max_iter : int
    noise_variance_init : array of shape (n_features,) or None
    rotation : None, "varimax" or "quartimax"
        It is chosen on the loadings of standardised columns.
    copy, svd_method, iterated_power, random_state
        Hints. X is never changed, and nothing is approximate or random.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The loadings, strongest factor first.
    mean_, noise_variance_ : arrays of shape (n_features,)
    loglike_ : list of float
        The log-likelihood after each iteration. It never falls.
    n_iter_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_components": params.integer(1) | params.NONE,
        "tol": params.real(0),
        "copy": params.BOOLEAN,
        "max_iter": params.integer(1),
        "noise_variance_init": params.ARRAY | params.NONE,
        "svd_method": params.one_of("randomized", "lapack"),
        "iterated_power": params.integer(0),
        "rotation": params.one_of("varimax", "quartimax") | params.NONE,
        "random_state": params.RANDOM_STATE,
    }
    mean_: Array
    noise_variance_: Array
    _regression: Array  # of the factors on the centred columns

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float = 1e-2,
        copy: bool = True,
        max_iter: int = 1000,
        noise_variance_init: Any = None,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        rotation: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.copy = copy
        self.max_iter = max_iter
        self.noise_variance_init = noise_variance_init
        self.svd_method = svd_method
        self.iterated_power = iterated_power
        self.rotation = rotation
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. In the likelihood, a weight counts as that many copies of a row."""
        from fastml._drivers.factors import Options, factor_analysis

        self._check_params()
        with reading(X, sample_weight) as (names, X, weights):
            options = Options(self.tol, self.max_iter, self._first_noise(X.shape[1]), self.rotation)
            found = factor_analysis(X, weights, self.n_components, options)
        if not found.converged:
            warnings.warn(
                f"FactorAnalysis did not converge in max_iter={self.max_iter} iterations. "
                "Raise max_iter or tol.",
                sklearn_bridge.shared_class(ConvergenceWarning),
                stacklevel=2,
            )
        self._set_fitted(
            names,
            X.shape[1],
            components_=found.loadings,
            mean_=found.mean,
            noise_variance_=found.noise,
            loglike_=found.history,
            n_iter_=len(found.history),
            _regression=found.regression,
        )
        return self

    def _first_noise(self, width: int) -> Array | None:
        if self.noise_variance_init is None:
            return None
        noise = as_numbers(self.noise_variance_init, "noise_variance_init")
        if noise.shape != (width,) or not (np.isfinite(noise) & (noise > 0)).all():
            raise ValueError(f"noise_variance_init must be {width} positive numbers; got {noise}.")
        return noise

    def _coefficients(self) -> tuple[Array, Array]:
        return self._regression, self.mean_

    def _gaussian(self) -> LowRankGaussian:
        scales = np.sqrt(self.noise_variance_)
        loadings = np.asarray_chkfinite(self.components_ / scales)  # LAPACK can hang on inf
        with blas.one_thread():
            axes, values, _ = np.linalg.svd(loadings.T, full_matrices=False)
        return LowRankGaussian(self.mean_, scales, axes.T, 1 + values**2, 1.0)
