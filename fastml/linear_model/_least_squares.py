from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import as_numbers, check_matrix, name_bad_value
from fastml._core.roles import as_columns, check_outputs
from fastml._drivers.histories import sum_histories
from fastml._runtime import blas
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml._runtime.pool import slices
from fastml.linear_model._base import warn_unconverged
from fastml.linear_model._gaussian import MANY_COLUMNS, GaussianModel

if TYPE_CHECKING:
    from fastml._drivers.least_squares import Solution
    from fastml._drivers.least_squares_rows import AnyData, Data
    from fastml._drivers.normal_equations import Totals

_SOLVERS = "auto", "gd", "cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"
_RULES = {
    "fit_intercept": params.BOOLEAN,
    "copy_X": params.BOOLEAN,
    "tol": params.real(0),
    "positive": params.BOOLEAN,
    "solver": params.one_of(*_SOLVERS),
    "max_iter": params.integer(1) | params.NONE,
    "learning_rate": params.FINITE_POSITIVE | params.one_of("auto"),
}
# Targets are solved in sets of about this many, or else their own cross-products cost the most.
_TARGETS_AT_ONCE = 64


class _LeastSquares(GaussianModel):
    fit_intercept: bool
    tol: float
    positive: bool
    solver: str
    max_iter: int | None
    learning_rate: float | str

    def _alphas(self, n_targets: int) -> Array:
        return np.zeros(n_targets)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or one for each column of y. A weight counts as so many rows."""
        return self._fit(X, y, sample_weight, is_partial=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far, up to rounding."""
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Array:
        """Return X @ coef_.T + intercept_."""
        return self._linear_prediction(X)

    def _check_params(self) -> None:
        super()._check_params()
        if self.positive and self.solver == "gd":
            raise ValueError('solver="gd" cannot keep coefficients positive. Use solver="auto".')

    def _fit(self, given: Any, y: Any, sample_weight: Any, is_partial: bool) -> Self:
        from fastml._drivers.least_squares_rows import Data

        self._check_params()
        goes_on, scan = is_partial and self.__sklearn_is_fitted__(), sample_weight is not None
        X = self._check_like_fit(given, scan=scan) if goes_on else check_matrix(given, scan=scan)
        names = getattr(self, "feature_names_in_", None)
        names = names if goes_on else frames.column_names(given)
        y = targets.check_values(y, X.shape[0], type(self).__name__)
        Y = check_outputs(y, len(self._sums["errors"])) if goes_on else as_columns(y)
        weights = None if sample_weight is None else targets.check_weights(sample_weight, len(Y))
        alphas, sets = self._alphas(Y.shape[1]), _target_sets(X.shape[1], Y.shape[1])
        earlier = self._totals("partial_fit") if goes_on else [None] * len(sets)

        is_factor_large = min(X.shape) > MANY_COLUMNS and not self._iterates(X, is_partial)
        threads = blas.allowed_threads if is_factor_large else blas.one_thread
        with jobs_context(getattr(self, "n_jobs", None)), threads():
            found = []
            for own, before in zip(sets, earlier, strict=True):
                data = Data(
                    X, np.ascontiguousarray(Y[:, own], float), weights, bool(self.fit_intercept)
                )
                found.append(self._solve(given, data, alphas[own], before, is_partial))
        is_flat = np.ndim(self.coef_) == 1 if goes_on else self._is_flat(y)
        return self._keep(names, found, alphas, (is_flat, y.ndim == 1), is_partial)

    def _keep(
        self,
        names: Any,
        found: list["Solution"],
        alphas: Array,
        flat: tuple[bool, bool],
        is_partial: bool,
    ) -> Self:
        """`flat` says whether the coefficients, and the intercept, lose the targets' axis."""
        if not all(part.converged for part in found):
            warn_unconverged(
                f"{type(self).__name__} did not reach tol. Raise max_iter.", stacklevel=5
            )

        coef, intercept, errors = (np.hstack(parts) for parts in list(zip(*found, strict=True))[:3])
        sums = {"errors": errors, "alphas": alphas, "centred": bool(self.fit_intercept)}
        if all(_is_worth_keeping(part.totals, is_partial) for part in found):
            sums["totals"] = [part.totals.as_state() for part in found if part.totals]
        histories = [part.costs for part in found if part.costs is not None]
        steps = max(map(len, histories), default=0)
        vars(self).pop("cost_history_", None)
        self._set_fitted(
            names,
            len(coef),
            coef_=np.ascontiguousarray(coef[:, 0] if flat[0] else coef.T),
            intercept_=intercept[0] if flat[1] else intercept,
            rank_=found[0].rank,
            n_iter_=max(1, steps - 1),
            _sums=sums | {"is_free": not self.positive},
        )
        if histories:
            self.cost_history_ = sum_histories(histories)
        return self

    def _is_flat(self, y: Array) -> bool:
        return y.ndim == 1

    def _iterates(self, X: Any, is_partial: bool) -> bool:
        """Whether to descend on the rows, without ever forming their cross-products."""
        is_large = X.shape[1] > MANY_COLUMNS and not (is_partial or self.positive)
        is_sparse = frames.is_sparse(X) and self.solver not in ("cholesky", "svd")
        return is_large and (is_sparse or self.solver == "gd")

    def _solve(
        self, given: Any, data: "Data", alphas: Array, earlier: "Totals | None", is_partial: bool
    ) -> "Solution":
        from fastml._drivers import descent, least_squares
        from fastml._drivers.least_squares_rows import summarise

        if self._iterates(data.X, is_partial):
            if not frames.is_sparse(data.X):
                check_matrix(given)
            return descent.fit_rows(data, alphas, self._descent())
        with np.errstate(invalid="ignore", over="ignore"):
            totals = summarise(data, is_final=not is_partial)
            sizes = totals.squares()
        name_bad_value(given, np.append(sizes, totals.moments.anchors))
        if not np.isfinite(sizes).all():
            raise ValueError("The squares of X or y overflow. Rescale them.")
        if is_partial:
            solution = least_squares.extend(earlier, data, totals, alphas)
            if solution.totals is None or not (self.positive or self.solver == "gd"):
                return solution
            totals = solution.totals
        return self._from_totals(data, totals, alphas)

    def _descent(self) -> Any:
        from fastml._drivers.descent import Settings

        is_given = self.solver == "gd" and self.learning_rate != "auto"
        rate = float(self.learning_rate) if is_given else None
        return Settings(self.solver != "gd", rate, self.max_iter or 10_000, self.tol)

    def _from_totals(self, data: "AnyData", totals: "Totals", alphas: Array) -> "Solution":
        from fastml._drivers import descent, least_squares

        if self.positive:
            return least_squares.fit_positive(totals, data.centred, alphas)
        if self.solver == "gd":
            return descent.fit_totals(totals, data.centred, alphas, self._descent())
        return least_squares.fit(data, totals, alphas)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _target_sets(n_columns: int, n_targets: int) -> list[slice]:
    return slices(0, n_targets, max(n_columns, _TARGETS_AT_ONCE))


def _is_worth_keeping(totals: "Totals | None", is_partial: bool) -> bool:
    if totals is None:
        return False
    is_wide = totals.root is not None and 2 * len(totals.root) < totals.n_columns
    return is_partial or totals.n_columns <= MANY_COLUMNS or not is_wide


class LinearRegression(_LeastSquares):
    """Least squares. Where several solutions fit alike, it gives the one of least norm.

    Parameters
    ----------
    fit_intercept : bool
    copy_X : bool
        A hint. X is never changed.
    tol : float
        Iterative solvers stop when the scaled gradient has shrunk by this factor. It plays no part
        in the rank, which is judged against the rounding of each column.
    n_jobs : int or None
        The most threads. None is all of them.
    positive : bool
        Whether to keep the coefficients at or above zero.
    solver : str
        "auto" solves directly, or by conjugate gradients if X is sparse with more than 1,000
        columns. "cholesky" and "svd" always solve directly. "gd" is batch gradient descent (the LMS
        rule). Ridge's other names in scikit-learn mean "auto".
    max_iter : int or None
        The most steps of an iterative solver. None is 10,000.
    learning_rate : float or "auto"
        The step of "gd", on half the mean squared error of standardised columns. "auto" takes the
        best step each time.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    rank_ : int, or None after an iterative or positive fit
    singular_ : array
    noise_variance_, log_likelihood_ : float or array of shape (n_targets,)
    cost_history_ : array of shape (n_iter_ + 1,)
        After an iterative fit: half the objective, at the start and after each step.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES | {"n_jobs": params.N_JOBS}

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | str = "auto",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.solver = solver
        self.max_iter = max_iter
        self.learning_rate = learning_rate

    @property
    def singular_(self) -> Array:
        """The singular values of the weighted columns, centred if there is an intercept."""
        totals = self._totals("singular_", AttributeError)[0]
        root = totals.any_root(self._sums["centred"])[:, : totals.n_columns]
        values = np.linalg.svd(np.asarray_chkfinite(root), compute_uv=False)
        is_tall = totals.root is None or totals.moments.weight >= totals.n_columns
        return np.pad(values, (0, (totals.n_columns - len(values)) * is_tall))


class Ridge(_LeastSquares):
    """Least squares with a penalty: minimise |y - X coef - intercept|^2 + alpha |coef|^2.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
    random_state : int, Generator, RandomState or None
        A hint. No solver here draws anything.

    The other parameters, and the attributes, are those of `LinearRegression`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES | {
        "alpha": params.real(0) | params.ARRAY,
        "random_state": params.RANDOM_STATE,
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        learning_rate: float | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.learning_rate = learning_rate

    @property
    def solver_(self) -> str:
        """The route that was taken: "sparse_cg", "gd", or "cholesky" for any direct one."""
        self._check_fitted()
        if not hasattr(self, "cost_history_"):
            return "cholesky"
        return "gd" if self.solver == "gd" else "sparse_cg"

    def _is_flat(self, y: Array) -> bool:
        return as_columns(y).shape[1] == 1

    def _alphas(self, n_targets: int) -> Array:
        alphas = as_numbers(self.alpha, "alpha").astype(float).ravel()
        if len(alphas) not in (1, n_targets) or not ((alphas >= 0) & (alphas < np.inf)).all():
            raise ValueError(
                f"alpha must be one finite number of at least 0, or one for each of the "
                f"{n_targets} targets; got {self.alpha!r}."
            )
        return alphas.repeat(n_targets // len(alphas))
