"""LinearRegression and Ridge, against exact arithmetic, NIST, LAPACK and statsmodels."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model as theirs
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastml._drivers import linear
from fastml.exceptions import ConvergenceWarning
from fastml.linear_model import LinearRegression, Ridge

either_storage = pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])


def exact_solution(X, y):
    """The intercept and the coefficients, by elimination in rational numbers."""
    rows = np.vectorize(Fraction, otypes=[object])(np.c_[np.ones(len(y)), X, y])
    system = rows[:, :-1].T @ rows
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1].astype(float)


def least_norm(X, Y, weights, alpha=0.0, centred=True):
    means = [np.average(part, 0, weights) * centred for part in (X, Y)]
    root = np.sqrt(weights)[:, None]
    u, s, vt = np.linalg.svd((X - means[0]) * root, full_matrices=False)
    gains = np.divide(s, s**2 + alpha, out=0 * s, where=s > 1e-11 * s[0])
    coef = (vt.T * gains) @ u.T @ ((Y - means[1]) * root)
    return coef.T, means[1] - means[0] @ coef


def in_batches(model, X, y, size):
    for at in range(0, len(y), size):
        model.partial_fit(X[at : at + size], y[at : at + size])
    return model


@pytest.mark.parametrize("name", ["Norris", "Pontius", "NoInt1", "Longley", "Wampler1", "Wampler3"])
def test_nist_certified_values(name, outside_file):
    certified = json.loads(outside_file("FASTML_REFERENCE_DIR", "nist/certified.json").read_text())[
        name
    ]
    table = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", f"nist/{name}.csv")).to_numpy(float)
    y, X = table[:, 0], table[:, 1:]
    X = X ** np.arange(1, certified["degree"] + 1) if certified["degree"] else X
    whole, parts = (LinearRegression(fit_intercept=certified["intercept"]) for _ in range(2))
    for model, tolerance in (whole.fit(X, y), 1e-11), (in_batches(parts, X, y, 4), 1e-7):
        summary = model.summary()
        assert_allclose(summary.estimates, np.array(certified["coef"], float), tolerance)
        assert_allclose(summary.standard_errors, np.array(certified["stderr"], float), 1e-7, 1e-8)


@pytest.mark.kernels
@either_storage
@pytest.mark.parametrize(
    ("x", "degree", "noise"),
    [(np.linspace(-8.8, -3.1, 82), 10, 1e6), (np.arange(21.0), 5, 2e7)],
    ids=["like Filip", "like Wampler5"],
)
def test_the_hardest_polynomials(x, degree, noise, wrap, rng):
    X = x[:, None] ** np.arange(1, degree + 1)
    basis, errors = np.linalg.qr(np.c_[x**0, X])[0], rng.normal(size=len(x)) * noise
    y = 1 + X.sum(1) + errors - basis @ (basis.T @ errors)
    wanted = exact_solution(X, y)
    for copies in 1, 300:
        model = LinearRegression().fit(wrap(np.tile(X, (copies, 1))), np.tile(y, copies))
        assert_allclose(np.append(model.intercept_, model.coef_), wanted, 1e-9)


@either_storage
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("alpha", [0, 3.0])
@pytest.mark.parametrize("shape", [(50, 6), (5000, 9), (8, 20), (120, 170), (1, 3)])
@pytest.mark.parametrize("is_dependent", [False, True])
def test_the_least_norm_solution(shape, alpha, centred, is_dependent, wrap, rng):
    X, Y = rng.normal(1, 2, shape), rng.normal(size=(shape[0], 2))
    weights = rng.integers(shape[0] == 1, 4, shape[0])
    if is_dependent:
        X[:, 0], X[:, 2] = 7, 100 * X[:, 1] - X[:, -1]
    model = Ridge(alpha, fit_intercept=centred).fit(wrap(X), Y, weights)
    coef, intercept = least_norm(X, Y, weights, alpha, centred)
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert_allclose(model.intercept_, intercept, atol=1e-8)
    if alpha and len(X) > 1:
        variance = np.average((Y - model.predict(X)) ** 2, 0, weights)
        assert_allclose(
            model.log_likelihood_, -weights.sum() / 2 * np.log(2 * np.pi * np.e * variance)
        )


@pytest.mark.parametrize("n", [60, 9000])
def test_dummies_beside_columns_in_extreme_units(n, rng):
    numbers, dummies = rng.normal(size=(n, 2)), np.eye(3)[np.arange(n) % 3]
    y = numbers @ [1, 2] + dummies @ [-1, 0, 1]
    model = LinearRegression().fit(np.c_[numbers * [1e-9, 1e9], dummies], y)
    assert_allclose(model.coef_ * [1e-9, 1e9, 1, 1, 1], [1, 2, -1, 0, 1], atol=1e-9)
    assert model.rank_ == 4 and model.noise_variance_ < 1e-20
    assert np.isnan(model.summary().standard_errors).tolist() == [1, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("n", [60, 9000])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 0), ("f8", 1e9)])
def test_columns_that_differ_by_rounding_alone_are_dependent(dtype, offset, n, rng):
    X = (rng.normal(size=(n, 3)) + offset).astype(dtype)
    X[:, 2] = X[:, 0] + X[:, 1]
    model = LinearRegression().fit(X, rng.normal(size=n))
    assert model.rank_ == 2 and abs(model.coef_).max() < 1


@given(st.integers(1, 40), st.sampled_from([0, 0.5]), st.sampled_from([0, 1e9]), st.booleans())
def test_partial_fit_is_fit(size, alpha, offset, is_dependent):
    rng = np.random.default_rng(size)
    X, y = rng.normal(size=(60, 5)).round(2) * [1, 1e-6, 1e6, 1, 1], rng.normal(size=60)
    X[:, 0] += offset
    X[:, 4] = X[:, 3] if is_dependent else X[:, 4]
    parts, whole = in_batches(Ridge(alpha), X, y, size), Ridge(alpha).fit(X, y)
    assert_allclose(parts.coef_, whole.coef_, 1e-8)
    assert_allclose(parts.noise_variance_, whole.noise_variance_, 1e-8)
    went_on = Ridge(alpha).fit(X[:size], y[:size]).partial_fit(X[size:], y[size:])
    assert_allclose(went_on.coef_, whole.coef_, 1e-8)


def test_many_targets_each_with_its_own_alpha(rng):
    X, Y, alphas = rng.normal(size=(40, 3)), rng.normal(size=(40, 70)), np.arange(70.0) % 3
    model, peer = Ridge(alphas).fit(X, Y), theirs.Ridge(alphas).fit(X, Y)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-12)
    alone = LinearRegression().fit(X, Y[:, 69]).summary()
    assert_allclose(model.summary(target=69).null_deviance, alone.null_deviance)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("alpha", "n"), [(0, 3000), (0, 300), (2, 3000)])
def test_large_sparse_rows_by_iteration(alpha, n, centred, rng):
    X, Y = sp.random_array((n, 1001), density=0.02, rng=rng).toarray(), rng.normal(size=(n, 2))
    weights = rng.integers(1, 3, n)
    model = Ridge(alpha, fit_intercept=centred, tol=1e-10).fit(sp.csr_array(X), Y, weights)
    direct = Ridge(alpha, fit_intercept=centred).fit(X, Y, weights)
    assert_allclose(model.coef_, direct.coef_, atol=1e-6)
    assert_allclose(model.intercept_, direct.intercept_, atol=1e-6)
    with pytest.raises(ValueError, match="partial_fit throughout"):
        model.partial_fit(X, Y)


def test_iteration_on_a_timestamp_column(rng):
    X = sp.random_array((4000, 1001), density=0.01, rng=rng).toarray()
    X[:, 0], X[:, 1] = 1.7e9 + rng.normal(size=4000), X[:, 1] * 1e-9
    y = X[:, 0] - 1.7e9 + X[:, 1] * 1e9
    assert_allclose(LinearRegression().fit(sp.csr_array(X), y).predict(X), y, atol=1e-4)


def test_gradient_descent_is_the_lms_rule(rng):
    X, y = rng.normal(size=(80, 3)) * [1, 1e4, 1e-4] + 50, rng.normal(size=80)
    Z, coef, costs = (X - X.mean(0)) / X.std(0), np.zeros(3), []
    for _ in range(6):
        errors = y - y.mean() - Z @ coef
        costs.append(errors @ errors / 2)
        coef += 0.3 * errors @ Z / len(y)
    with pytest.warns(ConvergenceWarning):
        model = LinearRegression(solver="gd", learning_rate=0.3, max_iter=5).fit(X, y)
    assert_allclose(model.cost_history_, costs, 1e-9)
    assert_allclose(LinearRegression(solver="gd").fit(X, y).coef_, exact_solution(X, y)[1:], 1e-4)
    with pytest.raises(ValueError, match="diverged"):
        LinearRegression(solver="gd", learning_rate=5).fit(X, y)


def test_positive_coefficients_and_singular_values(rng):
    X, y = rng.normal(size=(50, 8)), rng.normal(size=50)
    ours, peer = (
        cls(positive=True).fit(X, y) for cls in (LinearRegression, theirs.LinearRegression)
    )
    assert_allclose(ours.coef_, peer.coef_, atol=1e-12)
    assert_allclose(ours.singular_, theirs.LinearRegression().fit(X, y).singular_)


@pytest.mark.parametrize("centred", [True, False])
def test_the_gaussian_reading_agrees_with_statsmodels(centred, rng):
    X, weights = rng.normal(3, 1, (40, 3)), rng.integers(1, 4, 40)
    y, design = X[:, 0] + rng.normal(size=40), sm.add_constant(X) if centred else X
    peer = sm.OLS(y.repeat(weights), design.repeat(weights, 0)).fit()
    model = LinearRegression(fit_intercept=centred).fit(
        pd.DataFrame(X, columns=list("abc")), y, weights
    )
    ours = model.summary(0.9)
    assert_allclose(
        np.column_stack(ours[2:7]),
        np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)],
    )
    assert_allclose(
        [model.noise_variance_, model.log_likelihood_, ours.aic, ours.bic],
        [peer.scale, peer.llf, peer.aic, peer.bic],
    )
    for noise in True, False:
        wanted = peer.get_prediction(design).conf_int(obs=noise)
        assert_allclose(np.column_stack(model.predict_interval(X, noise=noise)), wanted)
    assert str(ours).splitlines()[-4].split()[:2] == ["c", f"{peer.params[-1]:.6g}"]
    with pytest.raises(ValueError, match="unpenalised"):
        Ridge().fit(X, y).summary()


@pytest.mark.parametrize("outlier", [1, 1e5])
def test_many_float32_rows_give_the_coefficients_of_their_float64_copy(outlier, rng):
    X = rng.normal(100, 1, (50_000, 6)).astype(np.float32)
    X[7] *= outlier
    y = X @ np.arange(1.0, 7) + rng.normal(0, 0.01, len(X))
    single, double = (LinearRegression().fit(rows, y) for rows in (X, X.astype(float)))
    assert_allclose(single.coef_, double.coef_, 3e-7)
    assert_allclose(single.noise_variance_, double.noise_variance_, 1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(5, 3, 1), (2100, 9, 2), (70_000, 8, 3), (50, 6, 20)])
def test_rows_in_fortran_order_are_scored_and_checked(shape, rng):
    X = np.asfortranarray(rng.normal(size=shape[:2]))
    model = Ridge()
    model.coef_, model.intercept_ = rng.normal(size=(shape[2], shape[1])), rng.normal(size=shape[2])
    model.n_features_in_ = shape[1]
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-12)
    X[4, 2] = np.nan
    with pytest.raises(ValueError, match="row 4, column 2"):
        model.predict(X)


@pytest.mark.kernels
@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
def test_few_columns_about_a_centre_and_the_best_of_few_scores(width, rng):
    X, coef = rng.integers(3, size=(70, width)) + 1e15, rng.integers(3, size=(2, width))
    for rows in X, np.asfortranarray(X):
        scores = linear.scores(rows, coef, [1, 2], centre=X[0])
        assert (scores == (X - X[0]) @ coef.T + [1, 2]).all()
    X[X.min() == X] = -np.inf
    assert (linear.best_columns(X) == X.argmax(1)).all()


def test_many_wide_rows(rng):
    X, y = rng.normal(size=(600, 700)), rng.normal(size=600)
    model = Ridge().fit(X, y)
    assert_allclose(model.coef_, theirs.Ridge().fit(X, y).coef_, atol=1e-10)
    assert model.solver_ == "cholesky"


@pytest.mark.parametrize("unit", [1e3, 3e4, 1e8])
def test_wide_rows_whose_products_lose_digits(unit, rng):
    X, y = rng.normal(size=(150, 200)), rng.normal(size=150)
    X[:, :5] *= unit
    wanted = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-13)[0]
    assert_allclose(LinearRegression().fit(X, y).coef_, wanted, atol=1e-15 * unit + 1e-12)
