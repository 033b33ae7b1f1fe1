"""What the models that are fitted by maximum likelihood share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix, name_bad_value
from fastml._drivers.families import Bernoulli, Dirichlet, Family, Link, Multinomial
from fastml._drivers.mapped import is_mapped
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml.linear_model._base import LinearModel, warn_unconverged

if TYPE_CHECKING:
    from fastml._drivers.glm_problem import Model, Problem
    from fastml.linear_model._summary import Summary

_SOLVERS = {"auto": "auto", "newton": "newton", "lbfgs": "lbfgs", "gd": "gd"} | dict.fromkeys(
    ("newton-cholesky", "newton-cg", "liblinear", "sag", "saga"), "auto"
)
RULES = {
    "fit_intercept": params.BOOLEAN,
    "solver": params.one_of(*_SOLVERS),
    "max_iter": params.integer(1),
    "tol": params.real(0),
    "warm_start": params.BOOLEAN,
    "verbose": params.VERBOSE,
    "inference": params.BOOLEAN,
}
# With more values than this, the check of X is left to a pass that the solver needs anyway.
_MANY_VALUES = 2_000_000


class LikelihoodModel(LinearModel):
    fit_intercept: bool
    solver: str
    max_iter: int
    tol: float
    warm_start: bool
    verbose: int
    inference: bool
    _inference: dict[str, Any] | None

    def _problem(self, given: Any, sample: tuple, model: "Model") -> "Problem":
        """`sample` is the unscanned X, y, weights and offsets."""
        from fastml._drivers.glm_problem import Problem, Sample

        rows, X = Sample(*sample), sample[0]
        is_unscanned = not frames.is_sparse(X)
        if is_unscanned and (X.size < _MANY_VALUES or not rows.weights.all()):
            name_bad_value(given, X)
            is_unscanned = False
        # The solver skips rows without weight. Inference and the fit of a precision do not.
        must_drop = self.inference or isinstance(model.likelihood.family, Dirichlet)
        if not rows.weights.all() and (must_drop or not is_mapped(X)):
            rows = rows.take(kept := np.flatnonzero(rows.weights), rows.weights[kept])
        problem = Problem(rows, model)
        if is_unscanned:
            name_bad_value(given, problem.leverages)
        return problem

    def _maximise(
        self,
        pose: Callable[["Model"], Any],
        family: Family,
        link: Link | None,
        penalties: tuple[float, float],
        labels: Any = (),
    ) -> dict[str, Any]:
        """Return the fitted attributes. `pose` gives the objective of a model on the rows."""
        from fastml._drivers import glm, glm_inference
        from fastml._drivers.glm_problem import Model
        from fastml._drivers.likelihoods import likelihood_of

        if self.inference and any(penalties):
            raise ValueError(
                "inference=True holds for unpenalised fits alone. Use alpha=0, or C=np.inf."
            )
        model = Model(likelihood_of(family, link), bool(self.fit_intercept), *map(float, penalties))
        settings = glm.Settings(_SOLVERS[self.solver], self.max_iter, self.tol, bool(self.verbose))
        with blas.one_thread():
            problem = pose(model)
            found = glm.fit(problem, settings, self._warm_params(problem.origin, problem.shape))
            inference = glm_inference.infer(problem, found.params) if self.inference else None
            coef, levels = problem.parts(found.params)
            intercept = levels - coef @ problem.origin

        if not found.converged:
            warn_unconverged(
                f"{type(self).__name__} had not converged after {found.n_iter} iterations. "
                "Raise max_iter, or use the default solver and link.",
                stacklevel=5,
            )
        elif found.is_exact and not any(penalties) and isinstance(family, Bernoulli | Multinomial):
            warn_unconverged(
                "The classes are separable, so the likelihood has no maximum. The coefficients "
                "separate them, but their size means nothing. Add a penalty to fix it.",
                stacklevel=5,
            )
        title = f"{type(family).__name__} regression"
        return {
            "coef_": coef,
            "intercept_": intercept - intercept.mean() * (len(intercept) > 1),
            "n_iter_": found.n_iter,
            "cost_history_": found.objectives,
            "_inference": inference
            and {"title": title, "labels": list(map(str, labels)), "figures": inference},
        }

    def _warm_params(self, origin: Array, shape: tuple[int, int]) -> Array | None:
        coef = np.atleast_2d(getattr(self, "coef_", ()))
        if not self.warm_start or coef.shape != (shape[0], len(origin)):
            return None
        return np.column_stack([coef, self.intercept_ + coef @ origin])[:, : shape[1]].copy()

    def summary(self, confidence: float = 0.95) -> "Summary":
        """Return the errors, tests and intervals of the coefficients, and the deviance, as a table.

        It needs an unpenalised fit with `inference=True`.
        """
        from fastml.linear_model._summary import summarise, term_names

        self._check_fitted()
        if self._inference is None:
            raise ValueError("summary needs a fit with inference=True and no penalty.")
        title, labels, figures = self._inference.values()
        has_precision = hasattr(self, "precision_")
        width = (len(figures["estimates"]) - has_precision) // max(1, len(labels) - 1)
        terms = term_names(self, width > self.n_features_in_)
        if labels:
            terms = [f"{label} vs {labels[0]}: {term}" for label in labels[1:] for term in terms]
        return summarise(title, terms + ["precision"] * has_precision, confidence, **figures)


def check_rows(X: Any) -> tuple[Any, list[str] | None]:
    """Return X, with dense values still to be scanned, and its column names."""
    return check_matrix(X, scan=False), frames.column_names(X)


def one_hot(codes: Array, n_classes: int) -> Array:
    require_memory(17 * len(codes) * n_classes, f"A fit of {n_classes:,} classes")
    marks = np.zeros((len(codes), n_classes), np.uint8)
    marks[np.arange(len(codes)), codes] = 1
    return marks
