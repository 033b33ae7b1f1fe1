"""What the models that are trained by stochastic gradient descent share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import as_numbers, check_matrix
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml.linear_model._base import (
    NEVER,
    OPEN_INTERVAL,
    UNIT_INTERVAL,
    LinearModel,
    warn_unconverged,
)

if TYPE_CHECKING:
    from fastml._drivers.sgd_epochs import Settings

RULES = {
    "penalty": params.one_of("l2", "l1", "elasticnet") | params.NONE,
    "alpha": params.finite(0),
    "l1_ratio": UNIT_INTERVAL | params.NONE,
    "fit_intercept": params.BOOLEAN,
    "max_iter": params.integer(1),
    "tol": params.real(0) | params.NONE,
    "shuffle": params.BOOLEAN,
    "verbose": params.VERBOSE,
    "epsilon": params.finite(0),
    "random_state": params.RANDOM_STATE,
    "learning_rate": params.one_of(
        "auto", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2"
    ),
    "eta0": params.FINITE_POSITIVE,
    "power_t": params.finite(),
    "early_stopping": params.BOOLEAN,
    "validation_fraction": OPEN_INTERVAL,
    "n_iter_no_change": params.integer(1),
    "warm_start": params.BOOLEAN,
    "average": params.BOOLEAN | params.integer(0),
}


class StochasticModel(LinearModel):
    loss: str
    penalty: str | None
    alpha: float
    l1_ratio: float | None
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    verbose: int
    epsilon: float
    random_state: Any
    learning_rate: str
    eta0: float
    power_t: float
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    average: int
    _training: dict[str, Any]

    def _settings(self, is_whole: bool) -> "Settings":
        from fastml._drivers.sgd_epochs import Settings

        self._check_params()
        if self.learning_rate == "optimal" and not self.alpha:
            raise ValueError(
                'alpha must be above 0 for learning_rate="optimal", which divides by it.'
            )
        if self.learning_rate[:2] == "pa" and self.loss not in ("hinge", "epsilon_insensitive"):
            raise ValueError(
                f'learning_rate={self.learning_rate!r} needs the loss "hinge" or '
                '"epsilon_insensitive".'
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError('l1_ratio must be set when penalty is "elasticnet".')
        if self.early_stopping and not is_whole:
            raise ValueError("early_stopping should be False with partial_fit.")
        alpha = self.alpha if self.penalty else 0.0
        share = {"l1": 1.0, "elasticnet": self.l1_ratio or 0.0}.get(str(self.penalty), 0.0)
        return Settings(
            self.loss,
            self.epsilon,
            alpha * (1 - share),
            alpha * share,
            self.alpha,
            bool(self.fit_intercept),
            self.learning_rate,
            self.eta0,
            self.power_t,
            int(self.average) - 1 if self.average else np.inf,
            bool(self.shuffle),
            int(self.max_iter) if is_whole else 1,
            is_whole,
            self.tol,
            self.n_iter_no_change,
            bool(self.verbose),
        )

    def _rows(self, X: Any, goes_on: bool) -> tuple[Any, Any]:
        if goes_on:
            return self._check_like_fit(X), getattr(self, "feature_names_in_", None)
        return check_matrix(X), frames.column_names(X)

    def _start(self, n_models: int, width: int, coef: Any, intercept: Any, keeps: bool) -> Array:
        """Return the first coefficients, with the intercepts as the last column."""
        start = np.zeros((n_models, width + 1))
        for name, given, own in (
            ("coef", coef, start[:, :-1]),
            ("intercept", intercept, start[:, -1]),
        ):
            given = getattr(self, f"{name}_", None) if given is None and keeps else given
            if given is not None:
                values = as_numbers(given.toarray() if frames.is_sparse(given) else given, name)
                if values.squeeze().shape != own.squeeze().shape or not np.isfinite(values).all():
                    raise ValueError(
                        f"Provided {name}_init, or the last {name}_, must be finite and of "
                        f"shape {own.shape}."
                    )
                own[:] = values.reshape(own.shape)
        start[start[:, -1] == NEVER] = 0  # such a class may have rows now
        return start

    def _train(
        self,
        X: Any,
        y: Array,
        weights: Array,
        positives: list[float],
        settings: "Settings",
        inits: tuple[Any, Any] = (None, None),
    ) -> dict[str, Any]:
        """Return the fitted attributes."""
        from fastml._drivers import sgd

        goes_on = not settings.is_whole and self.__sklearn_is_fitted__()
        start = self._start(len(positives), X.shape[1], *inits, keeps=goes_on or self.warm_start)
        state = sgd.State.starting_at(start)._replace(**self._training if goes_on else {})
        rng = params.make_rng(self.random_state)
        held_out = None
        if self.early_stopping:
            held_out = _held_out(y * (positives[0] >= 0), weights, self.validation_fraction, rng)
        job = sgd.Job(X, np.column_stack([y, weights]), positives, held_out)
        with jobs_context(getattr(self, "n_jobs", None)):
            state, costs, converged = sgd.train(job, state, settings, rng)
        if not converged:
            warn_unconverged(
                "Maximum number of iteration reached before convergence. Raise max_iter."
            )
        coef, training = state.reported(settings.average_from), state._asdict()
        if state.models.shape[1] == 1:
            del training["models"]  # they are coef_ and intercept_, which the user may change
        return {
            "coef_": np.ascontiguousarray(coef[:, :-1]),
            "intercept_": coef[:, -1].copy(),
            "n_iter_": len(costs),
            "cost_history_": costs,
            "t_": state.n_steps.max() + 1,
            "_training": training,
        }


def _held_out(groups: Array, weights: Array, share: float, rng: "np.random.Generator") -> Array:
    """Mark that share of each group's rows, at random."""
    rows = rng.permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    marks, count = np.zeros(len(weights), bool), int(np.ceil(share * len(rows)))
    if count >= len(rows):
        raise ValueError(
            f"validation_fraction={share} leaves none of {len(rows)} rows to train on."
        )
    marks[rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]] = True
    return marks
