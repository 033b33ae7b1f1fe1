"""Standard errors, tests and intervals for the coefficients of an unpenalised fit."""

from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.kinds import Array
from fastml.linear_model._base import OPEN_INTERVAL


class Summary(NamedTuple):
    """The arrays have one entry for each of `terms`. Printing it gives a table.

    A coefficient that the data cannot tell from others has NaN for its error.
    """

    title: str
    terms: list[str]
    estimates: Array
    standard_errors: Array
    statistics: Array  # t where the dispersion is estimated, and z otherwise
    p_values: Array
    confidence_intervals: Array
    confidence: float
    n_observations: float
    df_residual: float
    dispersion: float
    deviance: float
    null_deviance: float
    log_likelihood: float
    aic: float
    bic: float
    statistic_name: str

    def __repr__(self) -> str:
        tail, letter = 50 * (1 - self.confidence), self.statistic_name
        heads = "estimate", "std. error", letter, f"P>|{letter}|", f"{tail:g}%", f"{100 - tail:g}%"
        table = np.column_stack(self[2:7])
        terms = [term if term.isprintable() else repr(term) for term in self.terms]
        width = max(map(len, terms))
        lines = [self.title, " " * width + "".join(f"{head:>13}" for head in heads)]
        for term, row in zip(terms, table, strict=True):
            lines.append(term.ljust(width) + "".join(f"{value:13.6g}" for value in row))
        return "\n".join(
            [
                *lines,
                f"observations {self.n_observations:.10g}, residual degrees of freedom "
                f"{self.df_residual:.10g}, dispersion {self.dispersion:.6g}",
                f"deviance {self.deviance:.6g}, null deviance {self.null_deviance:.6g}",
                f"log-likelihood {self.log_likelihood:.6g}, AIC {self.aic:.6g}, BIC {self.bic:.6g}",
            ]
        )


def critical_value(confidence: float, df: float) -> float:
    """Return the half-width of an interval, in standard errors. `df` may be infinite."""
    from scipy.special import stdtrit

    OPEN_INTERVAL.check("confidence", confidence)
    return float(stdtrit(df, (1 + confidence) / 2))


def term_names(model: Any, has_intercept: bool) -> list[str]:
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(model.n_features_in_)])
    return ["intercept"] * has_intercept + list(names)


def summarise(
    title: str,
    terms: list[str],
    confidence: float,
    *,
    estimates: Array,
    standard_errors: Array,
    n_observations: float,
    n_parameters: float,
    df_residual: float,
    dispersion: float | None,
    deviance: float,
    null_deviance: float,
    log_likelihood: float,
) -> Summary:
    """`dispersion` is None for a family that has none to estimate."""
    from scipy.special import stdtr

    df = np.inf if dispersion is None else df_residual
    reach = critical_value(confidence, df) * standard_errors
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = estimates / standard_errors
    return Summary(
        title,
        terms,
        estimates,
        standard_errors,
        statistics,
        2 * stdtr(df, -abs(statistics)),
        np.column_stack([estimates - reach, estimates + reach]),
        confidence,
        n_observations,
        df_residual,
        1.0 if dispersion is None else dispersion,
        deviance,
        null_deviance,
        log_likelihood,
        2 * n_parameters - 2 * log_likelihood,
        float(np.log(n_observations) * n_parameters - 2 * log_likelihood),
        "z" if dispersion is None else "t",
    )
