"""Confidence intervals. Each assumes independent rows that the model was not fitted on."""

import math
from typing import Any, NamedTuple

from fastml._core import params
from fastml._drivers import roc, tallies
from fastml.metrics._classification import read_pair
from fastml.metrics._scores import Scored

CONFIDENCE = params.Rule("above 0 and below 1", lambda v: params.SHARE.accepts(v) and v < 1)


class Interval(NamedTuple):
    low: float
    high: float


def error_interval(
    y_true: Any, y_pred: Any, confidence: float = 0.95, *, method: str = "wilson"
) -> Interval:
    """Return (low, high) for the share of future rows that the model will get wrong.

    Parameters
    ----------
    y_true, y_pred : labels
    confidence : float
    method : "wilson", "normal" or "exact"
        Wilson's score interval; E +- z sqrt(E (1 - E) / n), which is too narrow where errors are
        few; or the binomial interval of Clopper and Pearson, which never covers less than it says.
    """
    CONFIDENCE.check("confidence", confidence)
    params.one_of("wilson", "normal", "exact").check("method", method)
    right, n = tallies.matches(*read_pair(y_true, y_pred), None)
    errors = n - right
    if method == "exact":
        from scipy.special import betainccinv, betaincinv

        tail = (1 - confidence) / 2
        low, high = (
            betaincinv(errors, n - errors + 1, tail),
            betainccinv(errors + 1, n - errors, tail),
        )
    else:
        z, rate = _normal_quantile(confidence), errors / n
        extra = z * z / n if method == "wilson" else 0
        reach = z * math.sqrt((rate * (1 - rate) + extra / 4) / n)
        low, high = ((rate + extra / 2 + side) / (1 + extra) for side in (-reach, reach))
    return _within_unit(low if errors > 0 else 0, high if errors < n else 1)


def roc_auc_interval(
    y_true: Any,
    y_score: Any,
    confidence: float = 0.95,
    *,
    pos_label: Any = None,
    method: str = "logit",
) -> Interval:
    """Return (low, high) for the area under the ROC curve, from DeLong's variance.

    Parameters
    ----------
    y_true, y_score, pos_label
        As for `roc_curve`. Each class needs at least two rows.
    confidence : float
    method : "logit" or "normal"
        The area +- z standard errors, on the scale of log-odds or as it is. The second is the usual
        form, and too narrow where a class has few rows and the area is near 1.
    """
    CONFIDENCE.check("confidence", confidence)
    params.one_of("logit", "normal").check("method", method)
    ranked = Scored(y_true, y_score, None).binary(pos_label)
    if min(ranked[0].total, ranked[1].total) < 2:
        raise ValueError(
            f"An interval needs two rows of each class, and y_true has {ranked[0].total:.0f} "
            f"positives and {ranked[1].total:.0f} negatives."
        )
    return area_interval(*ranked, roc.area(*ranked), confidence, method)


def area_interval(
    positives: roc.Ranked, negatives: roc.Ranked, area: float, confidence: float, method: str
) -> Interval:
    if area in (0, 1):
        # The variance is 0, which proves nothing. The rows make m pairs that share no row, and all
        # of those are in order with a chance of area ** m.
        bound = ((1 - confidence) / 2) ** (1 / min(positives.total, negatives.total))
        return Interval(bound, 1.0) if area else Interval(0.0, 1 - bound)
    reach = _normal_quantile(confidence) * math.sqrt(roc.area_variance(positives, negatives, area))
    if method == "normal":
        return _within_unit(area - reach, area + reach)
    factor = math.exp(reach / (area * (1 - area)))
    return Interval(area / (area + (1 - area) * factor), area / (area + (1 - area) / factor))


def _normal_quantile(confidence: float) -> float:
    from statistics import NormalDist

    return -NormalDist().inv_cdf((1 - float(confidence)) / 2)


def _within_unit(low: float, high: float) -> Interval:
    return Interval(max(float(low), 0.0), min(float(high), 1.0))
