"""How near predicted numbers are to true ones. All sums are in float64."""

from typing import Any

import numpy as np

from fastml._core import params
from fastml._core.matrices import check_matrix
from fastml._core.roles import as_columns, explained_shares
from fastml._drivers.errors import Errors, sum_errors
from fastml._runtime.kinds import Array
from fastml.metrics._inputs import count_rows, read_numbers, read_weights, warn_undefined

_MULTIOUTPUT = params.one_of("raw_values", "uniform_average") | params.ARRAY


def mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the mean of the squared errors.

    With several outputs, `multioutput` is "uniform_average", "raw_values" for the error of each,
    or a weight for each.
    """
    errors = _errors(y_true, y_pred, sample_weight)
    return _over_outputs(errors.squares / errors.weight, multioutput)


def root_mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the root of each output's mean squared error, averaged as `multioutput` says."""
    errors = _errors(y_true, y_pred, sample_weight)
    return _over_outputs(np.sqrt(errors.squares / errors.weight), multioutput)


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the mean of the absolute errors. `multioutput` is as for `mean_squared_error`."""
    errors = _errors(y_true, y_pred, sample_weight)
    return _over_outputs(errors.sizes / errors.weight, multioutput)


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return R^2: 1 less the squared errors as a share of those of always predicting the mean.

    `multioutput` may also be "variance_weighted". A constant target scores 1 if it is predicted
    exactly and else 0, or, without `force_finite`, NaN and -inf.
    """
    params.BOOLEAN.check("force_finite", force_finite)
    _, errors, _, spreads = _errors(y_true, y_pred, sample_weight, spreads=True)
    if count_rows(y_true, "y_true") < 2:
        warn_undefined("R^2 score is not well-defined with less than two samples.")
        return np.nan
    scores = explained_shares(errors, spreads)
    if not force_finite:
        scores = np.where(spreads > 0, scores, np.where(errors > 0, -np.inf, np.nan))
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        multioutput = spreads if spreads.any() else "uniform_average"
    return _over_outputs(scores, multioutput)


def _errors(y_true: Any, y_pred: Any, sample_weight: Any, spreads: bool = False) -> Errors:
    truth = as_columns(read_numbers(y_true, "y_true"))
    predicted = as_columns(read_numbers(y_pred, "y_pred", len(truth)))
    if truth.shape != predicted.shape:
        raise ValueError(
            f"y_true has {truth.shape[1]} outputs, and the predictions have {predicted.shape[1]}."
        )
    errors = sum_errors(truth, predicted, read_weights(sample_weight, len(truth)), spreads=spreads)
    if not np.isfinite(errors.squares + errors.spreads).all():  # only now look for the row to name
        for values, name in (truth, "y_true"), (predicted, "y_pred"):
            check_matrix(values, name, if_missing="Drop such rows.")
    return errors


def _over_outputs(values: Array, multioutput: Any) -> Any:
    _MULTIOUTPUT.check("multioutput", multioutput)
    if isinstance(multioutput, str):
        return values if multioutput == "raw_values" else float(values.mean())
    shares = np.atleast_1d(read_numbers(multioutput, "multioutput"))
    if shares.shape != values.shape or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise ValueError(
            f"multioutput must hold a weight for each of the {len(values)} outputs, none negative "
            f"and not all zero; got {shares}."
        )
    return float(np.average(values[shares > 0], weights=shares[shares > 0]))
