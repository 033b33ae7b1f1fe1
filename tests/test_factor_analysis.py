import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.datasets
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from fastml.decomposition import FactorAnalysis


def factored(rng, n, d, k):
    noise = rng.normal(size=(n, d)) * rng.uniform(0.3, 2, d)
    return rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + noise


@pytest.mark.filterwarnings("ignore:FactorAnalysis did not converge")
@pytest.mark.parametrize("k", [1, 3, 5])
@pytest.mark.parametrize("source", ["tall", "wide", "wine", "diabetes"])
def test_likelihood_is_as_high_as_scikit_learns(source, k, rng):
    if shape := {"tall": (500, 15), "wide": (30, 200)}.get(source):
        X = factored(rng, *shape, 3)
    else:
        X = getattr(sklearn.datasets, f"load_{source}")().data
    ours, theirs = FactorAnalysis(k).fit(X), sklearn.decomposition.FactorAnalysis(k).fit(X)
    assert ours.loglike_[-1] > theirs.loglike_[-1] - 0.01
    assert (np.diff(ours.loglike_) >= 0).all()
    assert_allclose(ours.loglike_[-1], ours.score(X) * len(X))


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_the_fit_is_stationary_and_its_methods_follow_the_model(wrap, rng):
    X = factored(rng, 400, 9, 2)
    model = FactorAnalysis(2, tol=1e-10).fit(wrap(X))
    W = model.components_
    covariance = W.T @ W + np.diag(model.noise_variance_)
    precision = np.linalg.inv(covariance)
    slope = precision @ (np.cov(X.T, bias=True) - covariance) @ precision
    assert_allclose(np.vstack([W @ slope, slope.diagonal()]), 0, atol=1e-6)
    assert_allclose(model.get_covariance(), covariance)
    assert_allclose(model.get_precision(), precision)
    assert_allclose(model.transform(wrap(X)), (X - X.mean(0)) @ precision @ W.T)
    assert_allclose(model.score_samples(X), multivariate_normal.logpdf(X, X.mean(0), covariance))


@given(st.integers(0, 99), st.sampled_from([None, "varimax"]), st.sampled_from([12, 200]))
def test_units_change_nothing_else(seed, rotation, n):
    rng = np.random.default_rng(seed)
    X, units = factored(rng, n, 20, 3), 10.0 ** rng.integers(-9, 10, 20)
    plain, scaled = (FactorAnalysis(3, rotation=rotation).fit(Z) for Z in (X, X * units))
    assert_allclose(scaled.components_ / units, plain.components_, atol=1e-5)
    assert_allclose(scaled.noise_variance_ / units**2, plain.noise_variance_, atol=1e-5)
    assert_allclose(scaled.transform(X * units), plain.transform(X), atol=1e-4)


@pytest.mark.parametrize("rotation", ["varimax", "quartimax"])
def test_rotation_is_scikit_learns_on_standardised_columns(rotation, rng):
    X = factored(rng, 300, 12, 3)
    X /= X.std(0)
    ours, theirs = (
        cls(3, rotation=rotation, tol=1e-9, svd_method="lapack").fit(X).components_
        for cls in (FactorAnalysis, sklearn.decomposition.FactorAnalysis)
    )
    assert_allclose(np.sort(abs(ours), 0), np.sort(abs(theirs), 0), atol=3e-3)


def test_many_columns_need_no_square_matrix(rng):
    X = factored(rng, 20, 20_000, 2)
    FactorAnalysis(2).fit(X[:, :500])
    tracemalloc.start()
    score = FactorAnalysis(2).fit(X).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes and score > FactorAnalysis(1).fit(X).score(X)


def test_constant_and_repeated_columns_and_weights(rng):
    X, weights = factored(rng, 100, 7, 2), rng.integers(0, 4, 100)
    plain = FactorAnalysis(2).fit(X.repeat(weights, 0))
    padded = FactorAnalysis(2).fit(np.c_[X, np.full(100, 0.1)], sample_weight=weights)
    assert_allclose(padded.components_, np.c_[plain.components_, [0, 0]], atol=1e-7)
    twinned = FactorAnalysis(2).fit(np.c_[X, X[:, 0]])
    assert twinned.noise_variance_[0] < 1e-6 and np.isfinite(twinned.loglike_).all()


def test_weights_that_are_shares_do_not_end_the_fit_early(rng):
    X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 9)) + rng.normal(size=(300, 9))
    shared = FactorAnalysis(2).fit(X, sample_weight=np.full(300, 2.0**-10))
    assert_allclose(shared.noise_variance_, FactorAnalysis(2).fit(X).noise_variance_, 1e-6)
