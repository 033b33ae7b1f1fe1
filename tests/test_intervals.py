import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.stats.proportion import proportion_confint

from fastml.metrics import error_interval, roc_auc_interval


def with_errors(count, n, *args, **options):
    return error_interval(np.zeros(n, bool), np.arange(n) < count, *args, **options)


@given(st.integers(0, 50), st.integers(0, 5000), st.sampled_from([0.5, 0.95, 0.999]))
def test_error_intervals_agree_with_scipy_and_statsmodels(errors, right, confidence):
    n = max(errors + right, 1)
    for method, name in ("wilson", "wilson"), ("normal", "normal"), ("exact", "beta"):
        got = with_errors(errors, n, confidence, method=method)
        assert_allclose(got, proportion_confint(errors, n, 1 - confidence, name), 1e-9, 1e-12)
        if method != "normal":
            wanted = stats.binomtest(errors, n).proportion_ci(confidence, method)
            assert_allclose(got, wanted, 1e-7, 1e-10)


@pytest.mark.parametrize(
    ("method", "n", "rate", "least", "most"),
    [
        ("wilson", 100, 0.1, 0.925, 0.97),
        ("wilson", 1000, 0.01, 0.935, 0.975),
        ("exact", 100, 0.1, 0.945, 0.99),
        ("normal", 2000, 0.3, 0.94, 0.96),
    ],
)
def test_error_intervals_cover(method, n, rate, least, most, rng):
    counts, how_often = np.unique(rng.binomial(n, rate, 20_000), return_counts=True)
    lows, highs = np.array([with_errors(count, n, method=method) for count in counts]).T
    assert least < np.average((lows <= rate) & (rate <= highs), weights=how_often) < most


@pytest.mark.parametrize(("n", "decimals"), [(30, 0), (500, 9), (100_000, 3)])
def test_delong_agrees_with_placements_by_midranks(n, decimals, rng):
    y = np.arange(n) % 3 == 0
    scores = (rng.normal(size=n) + y / 2).round(decimals)
    ranks = stats.rankdata(scores)
    placements = [(ranks[own] - stats.rankdata(scores[own])) / (~own).sum() for own in (y, ~y)]
    area, error = placements[0].mean(), np.hypot(*map(stats.sem, placements))
    usual = roc_auc_interval(y, scores, 0.9, method="normal")
    assert_allclose(usual, stats.norm.interval(0.9, area, error))
    odds = stats.norm.interval(0.9, special.logit(area), error / area / (1 - area))
    assert_allclose(roc_auc_interval(y, scores, 0.9), special.expit(odds))


@pytest.mark.parametrize(
    ("method", "sizes", "area", "confidence"),
    [
        ("normal", (150, 300), 0.75, 0.95),
        ("logit", (200, 200), 0.6, 0.8),
        ("logit", (30, 60), 0.9, 0.95),
    ],
)
def test_area_intervals_cover(method, sizes, area, confidence, rng):
    y = np.repeat([1, 0], sizes)
    draws = rng.normal(size=(2000, len(y))) + y * stats.norm.ppf(area) * 2**0.5
    lows, highs = np.array([roc_auc_interval(y, s, confidence, method=method) for s in draws]).T
    assert abs(np.mean((lows <= area) & (area <= highs)) - confidence) < 0.02


def test_a_perfect_order_of_few_rows_proves_little():
    y = np.repeat([0, 1], [9, 3])
    assert_allclose(roc_auc_interval(y, np.arange(12)), (0.025 ** (1 / 3), 1))
    assert_allclose(roc_auc_interval(y, np.arange(12), pos_label=0), (0, 1 - 0.025 ** (1 / 3)))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="confidence"):
        error_interval([0, 1], [0, 1], 95)
    with pytest.raises(ValueError, match="two rows of each class"):
        roc_auc_interval([0, 1, 1], [1, 2, 3])
