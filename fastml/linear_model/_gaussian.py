"""Least squares read as a model with Gaussian noise: its variance, likelihood and intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core import params
from fastml._core.roles import Regressor
from fastml._runtime.kinds import Array
from fastml.linear_model._base import LinearModel

if TYPE_CHECKING:
    from fastml._drivers.gaussian import Uncertainty
    from fastml._drivers.normal_equations import Totals
    from fastml.linear_model._summary import Summary

# Beyond so many columns, sparse rows are solved by iteration and wide rows are not kept.
MANY_COLUMNS = 1000


class GaussianModel(LinearModel, Regressor):
    _sums: dict[str, Any]

    def _totals(self, purpose: str, error: type = ValueError) -> list[Any]:
        from fastml._drivers.normal_equations import Totals

        self._check_fitted()
        if "totals" not in self._sums:
            raise error(
                f"{purpose} needs the cross-products of the columns, which fit does not keep for "
                f"sparse or wide X of more than {MANY_COLUMNS:,} columns. "
                "Use partial_fit throughout."
            )
        return list(map(Totals.from_state, self._sums["totals"]))

    def _uncertainties(
        self, purpose: str, error: type = ValueError
    ) -> tuple["Totals", list["Uncertainty"]]:
        """Return the totals of the first targets, and each target's uncertainty."""
        from fastml._drivers.gaussian import uncertainty

        totals, alphas = self._totals(purpose, error)[0], self._sums["alphas"].tolist()
        if not self._sums["is_free"]:
            raise error(f"{purpose} does not hold for a fit with positive=True.")
        found = {alpha: uncertainty(totals, self._sums["centred"], alpha) for alpha in set(alphas)}
        return totals, [found[alpha] for alpha in alphas]

    def _noise(self, totals: "Totals", each: list["Uncertainty"]) -> tuple[Array, Array]:
        """Return each target's noise variance and residual degrees of freedom."""
        df = totals.moments.weight - np.array([part.n_parameters for part in each])
        return self._sums["errors"] / np.where(df > 0, df, np.nan), df

    def _like_targets(self, values: Array) -> Any:
        return values[..., 0][()] if np.ndim(self.coef_) == 1 else values

    @property
    def noise_variance_(self) -> Any:
        """The squared errors over the residual degrees of freedom; NaN if none are left."""
        return self._like_targets(
            self._noise(*self._uncertainties("noise_variance_", AttributeError))[0]
        )

    @property
    def log_likelihood_(self) -> Any:
        """The log-likelihood of the training targets, at the variance that makes it largest."""
        weight = self._totals("log_likelihood_", AttributeError)[0].moments.weight
        with np.errstate(divide="ignore"):
            return self._like_targets(
                -weight / 2 * (np.log(2 * np.pi * self._sums["errors"] / weight) + 1)
            )

    def predict_interval(
        self, X: Any, confidence: float = 0.95, *, noise: bool = True
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds for a new target at each row.

        Without `noise`, they bound the mean of such targets.
        """
        from fastml.linear_model._summary import critical_value

        totals, each = self._uncertainties("predict_interval")
        (variances, df), rows = self._noise(totals, each), self._check_like_fit(X)
        spreads = {id(part): part for part in each}
        found = {key: part.of_predictions(rows) + bool(noise) for key, part in spreads.items()}
        reach = np.sqrt(np.column_stack([found[id(part)] for part in each]) * variances)
        reach = self._like_targets(reach * [critical_value(confidence, own) for own in df])
        middle = self.predict(X)
        return (middle - reach).astype(middle.dtype), (middle + reach).astype(middle.dtype)

    def summary(self, confidence: float = 0.95, *, target: int = 0) -> "Summary":
        """Return the errors, t tests and intervals of one target's coefficients, as a table."""
        from fastml.linear_model._summary import summarise, term_names

        totals, each = self._uncertainties("summary")
        params.integer(0).check("target", target)
        if target >= len(each):
            raise ValueError(f"target must be below {len(each)}; got {target}.")
        if self._sums["alphas"][target]:
            raise ValueError("summary holds for unpenalised fits alone. Use alpha=0.")
        (variances, df), centred = self._noise(totals, each), self._sums["centred"]
        part, place = divmod(target, len(totals.moments.mean) - totals.n_columns)
        spread = self._totals("summary")[part].any_root(centred)[:, totals.n_columns + place]
        estimates = np.append(np.ravel(self.intercept_)[target], np.atleast_2d(self.coef_)[target])
        return summarise(
            "Least squares",
            term_names(self, centred),
            confidence,
            estimates=estimates[1 - centred :],
            standard_errors=np.sqrt(variances[target] * each[target].of_coefficients())[
                1 - centred :
            ],
            n_observations=totals.moments.weight,
            n_parameters=each[target].n_parameters,
            df_residual=df[target],
            dispersion=variances[target],
            deviance=self._sums["errors"][target],
            null_deviance=spread @ spread,
            log_likelihood=np.ravel(self.log_likelihood_)[target],
        )
