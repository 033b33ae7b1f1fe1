import numpy as np
import pytest
import sklearn.discriminant_analysis
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import OAS

from fastml.discriminant_analysis import LinearDiscriminantAnalysis as LDA

Theirs = sklearn.discriminant_analysis.LinearDiscriminantAnalysis


def classes(rng, n, d, k):
    y = np.r_[np.arange(k).repeat(3), rng.integers(k, size=n - 3 * k)]
    noise = rng.normal(size=(n, d))
    return noise + noise[:, :1] + rng.normal(size=(k, d))[y], y


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("priors", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"solver": "eigen"},
        {"solver": "eigen", "shrinkage": 0.3},
        {"solver": "eigen", "shrinkage": "auto"},
        {"solver": "lsqr", "covariance_estimator": OAS()},
    ],
)
def test_answers_are_scikit_learns(k, priors, params, rng):
    X, y = classes(rng, 150, 6, k)
    params = params | ({"priors": rng.dirichlet(np.ones(k))} if priors else {})
    ours, theirs = LDA(**params).fit(X, y), Theirs(**params).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-10)
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.decision_function(X), (X @ ours.coef_.T + ours.intercept_).squeeze())
    if "solver" in params:
        assert_allclose(ours.covariance_, theirs.covariance_)
    else:
        for name in "coef_", "intercept_", "means_", "xbar_", "explained_variance_ratio_":
            assert_allclose(getattr(ours, name), getattr(theirs, name))
        assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)))


@given(st.integers(0, 99))
def test_units_origins_and_redundant_columns_change_nothing(seed):
    rng = np.random.default_rng(seed)
    X, y = classes(rng, 80, 4, 3)
    raw = np.c_[X, X[:, 0] - X[:, 1], np.full(80, 0.1)] + [0, 0, 1e8, 0, 0, 0]
    raw *= 10.0 ** rng.integers(-9, 10, 6)
    plain, model = LDA().fit(X, y), LDA().fit(raw, y)
    assert_allclose(model.predict_proba(raw), plain.predict_proba(X), atol=1e-6)
    assert_allclose(abs(model.transform(raw)), abs(plain.transform(X)), atol=1e-6)


def test_a_small_difference_of_two_columns_is_used(rng):
    y, start = np.arange(200) % 2, 1.7e9 + rng.uniform(0, 3e7, 200)
    X = np.c_[start, start + 300 * y + rng.normal(0, 40, 200)]
    assert LDA().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("mixed", [False, True])
def test_a_direction_without_spread_decides_and_the_others_still_count(mixed, rng):
    X, y = classes(rng, 300, 3, 3)
    raw = np.c_[X, (y == 0) + mixed * X[:, 0]]
    predicted = LDA().fit(raw, y).predict(raw)
    assert_array_equal(predicted == 0, y == 0)
    assert (predicted == y).mean() >= LDA().fit(X, y).score(X, y)


@pytest.mark.parametrize("shrinkage", [None, 0.4])
def test_more_columns_than_rows(shrinkage, rng):
    X, y = classes(rng, 400, 90, 3)
    X += 3 * rng.normal(size=X.shape)
    wide, square = (
        LDA(shrinkage=shrinkage, store_covariance=s).fit(X[:40], y[:40]) for s in (False, True)
    )
    assert_allclose(wide.predict_proba(X), square.predict_proba(X), atol=1e-8)
    theirs = Theirs("lsqr" if shrinkage else "svd", shrinkage).fit(X[:40], y[:40])
    assert wide.score(X[40:], y[40:]) >= theirs.score(X[40:], y[40:])


@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_weights_are_copies_and_a_class_without_any_is_never_chosen(shrinkage, rng):
    X, y = classes(rng, 120, 5, 4)
    weights = rng.integers(0, 4, 120) * (y != 3)
    weighted = LDA(shrinkage=shrinkage).fit(X, y, weights)
    plain = LDA(shrinkage=shrinkage).fit(X.repeat(weights, 0), y.repeat(weights))
    assert_allclose(weighted.predict_proba(X), np.c_[plain.predict_proba(X), np.zeros(120)])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_components": 3}, "cannot be larger"),
        ({"priors": [0.5, 0.5]}, "3 non-negative"),
        ({"shrinkage": 0.1, "covariance_estimator": OAS()}, "neither shrinkage"),
    ],
)
def test_refusals(params, message, rng):
    with pytest.raises(ValueError, match=message):
        LDA(**params).fit(*classes(rng, 30, 4, 3))
