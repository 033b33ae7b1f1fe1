import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from fastml.mixture import GaussianMixture

KINDS = ["full", "tied", "diag", "spherical"]
every_kind = pytest.mark.parametrize("kind", KINDS)
pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


def blobs(rng, n, d=5, k=3, spread=2):
    centres = spread * rng.normal(size=(k, d))
    return rng.normal(size=(n, d)) @ rng.normal(size=(d, d)) / 2 + centres[rng.integers(k, size=n)]


def fit(X, kind="full", k=3, sample_weight=None, **params):
    model = GaussianMixture(k, covariance_type=kind, **{"random_state": 0} | params)
    return model.fit(X, sample_weight=sample_weight)


def start_of(model):
    return {
        f"{name}_init": getattr(model, f"{name}_") for name in ("weights", "means", "precisions")
    }


def matrices(model):
    (k, d), spreads = model.means_.shape, model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(spreads, (k, d, d))
    return spreads.reshape(k, -1, 1) * np.eye(d)


def test_old_faithful_has_the_published_likelihood(outside_file):
    X = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "faithful.csv"))
    model = fit(X, k=2)
    assert_allclose([model.score(X) * len(X), model.bic(X)], [-1130.264, 2322.192], atol=2e-3)
    assert sorted(np.bincount(model.predict(X))) == [97, 175]


@pytest.mark.kernels
@every_kind
@pytest.mark.parametrize("d", [1, 5, 19])
def test_steps_are_scikit_learns(kind, d, rng):
    X = blobs(rng, 700, d, spread=0.5)
    params = start_of(fit(X, kind, max_iter=0)) | {"reg_covar": 1e-6, "max_iter": 6, "tol": 0}
    ours = fit(X, kind, **params)
    theirs = sklearn.mixture.GaussianMixture(3, covariance_type=kind, **params).fit(X)
    for name in "weights", "means", "covariances", "precisions_cholesky", "lower_bounds":
        assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), 1e-7, 1e-9)
    assert_allclose(ours.precisions_, theirs.precisions_, 1e-7, 1e-9)
    for name in ["predict", "predict_proba", "score_samples", "score", "aic", "bic"]:
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-7, 1e-9)


@pytest.mark.kernels
@every_kind
def test_a_step_with_gaps_is_that_of_the_textbook(kind, rng):
    X, weights = blobs(rng, 150), rng.random(150)
    X[(rng.random(X.shape) < 0.3) & (np.arange(5) != rng.integers(5, size=(150, 1)))] = np.nan
    old = fit(X, kind, max_iter=2)
    joint, filled, extra = np.zeros((3, 150)), np.stack([X] * 3), np.zeros((3, 150, 5, 5))
    for c, (mean, S) in enumerate(zip(old.means_, matrices(old), strict=True)):
        for i, (o, m) in enumerate(zip(~np.isnan(X), np.isnan(X), strict=True)):
            density = multivariate_normal.logpdf(X[i, o], mean[o], S[o][:, o])
            joint[c, i] = np.log(old.weights_[c]) + density
            slopes = S[m][:, o] @ np.linalg.inv(S[o][:, o])
            filled[c, i, m] = mean[m] + slopes @ (X[i, o] - mean[o])
            extra[c, i][np.ix_(m, m)] = S[m][:, m] - slopes @ S[o][:, m]
    assert_allclose(old.score_samples(X), logsumexp(joint, 0))
    assert_allclose(old.predict_proba(np.full((1, 5), np.nan))[0], old.weights_)

    shares = np.exp(joint - logsumexp(joint, 0)) * weights
    masses = shares.sum(1)
    means = np.einsum("ci,cij->cj", shares, filled) / masses[:, None]
    gaps = filled - means[:, None]
    scatters = np.einsum("ci,cijk->cjk", shares, extra + gaps[..., None] * gaps[:, :, None])
    full = scatters / masses[:, None, None]
    diagonal = np.einsum("cjj->cj", full)
    wanted = [full, scatters.sum(0) / masses.sum(), diagonal, diagonal.mean(1)][KINDS.index(kind)]
    new = fit(X, kind, sample_weight=weights, max_iter=1, **start_of(old))
    assert_allclose(new.means_, means)
    assert_allclose(new.covariances_, wanted)


@every_kind
def test_weights_are_copies(kind, rng):
    X, weights = blobs(rng, 300), rng.integers(0, 4, 300)
    start, repeated = start_of(fit(X, kind, max_iter=0)), X.repeat(weights, 0)
    weighted, plain = fit(X, kind, 3, weights, **start), fit(repeated, kind, **start)
    assert_allclose(weighted.covariances_, plain.covariances_)
    assert_allclose(weighted.bic(X, weights), plain.bic(repeated))


@every_kind
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random_from_data", "random"])
@given(st.integers(0, 999), st.integers(-9, 9), st.sampled_from(["auto", 0, 0.1]), st.booleans())
def test_degenerate_data_gives_a_density_and_a_rising_history(kind, start, seed, power, reg, gaps):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, rng.integers(1, 5), (30, 2)) * 10.0**power
    X = np.c_[X, X.sum(1), np.full(30, 0.1), rng.normal(size=30)][:, : rng.integers(3, 6)]
    X[1:][rng.random(X[1:].shape) < 0.1 * gaps] = np.nan
    model = fit(X, kind, 5, init_params=start, reg_covar=reg, max_iter=15, tol=0)
    assert (np.diff(model.lower_bounds_) >= 0).all() and np.isfinite(model.score(X))
    assert_allclose(model.predict_proba(X).sum(1), 1)


@every_kind
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_change_nothing(kind, unit, origin, rng):
    X = blobs(rng, 400)
    plain, moved = fit(X, kind), fit(X * unit + origin, kind)
    assert_allclose(moved.covariances_ / unit**2, plain.covariances_, 1e-4, 1e-6)
    assert_array_equal(moved.predict(X * unit + origin), plain.predict(X))


def test_float32_far_from_zero_and_one_wild_row(rng):
    X = np.vstack([rng.normal(2e4, 1, (300, 2)), [1e12, 1e12]]).astype("f4")
    model = fit(X, k=2)
    assert_allclose(model.covariances_[model.weights_.argmax()], np.cov(X[:-1].T, bias=True))
    assert model.predict_proba(X).dtype == np.float32


@every_kind
def test_likelihood_is_as_high_as_scikit_learns(kind, rng):
    X = np.c_[blobs(rng, 1500, 4, 6), np.zeros(1500)]
    params = {"n_init": 4, "random_state": 0, "tol": 1e-4}
    theirs = sklearn.mixture.GaussianMixture(6, covariance_type=kind, **params).fit(X)
    assert fit(X, kind, 6, **params).score(X) > theirs.score(X) - 2e-3


@every_kind
def test_samples_have_the_models_moments(kind, rng):
    model = fit(blobs(rng, 300, 3), kind)
    X, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / len(X), model.weights_, atol=0.01)
    for c in range(3):
        assert_allclose(X[labels == c].mean(0), model.means_[c], atol=0.05)
        assert_allclose(np.cov(X[labels == c].T), matrices(model)[c], 0.05, 0.05)


@pytest.mark.parametrize(("n", "n_varying"), [(60, 150), (20, 150), (60, 9)])
def test_more_columns_than_rows_raise_only_the_missing_variances(n, n_varying, rng):
    X = rng.normal(size=(n, 150)) * rng.uniform(0.5, 50, 150) * (rng.permutation(150) < n_varying)
    model = GaussianMixture().fit(X)
    scales = np.sqrt(np.where(X[0], np.minimum(1e-6 * X.var(axis=0), 1e-6), 1e-6))
    wanted = np.linalg.eigvalsh(np.cov((X / scales).T, bias=True)).clip(1)
    (covariance,), (root,) = model.covariances_, model.precisions_cholesky_
    assert_allclose(np.linalg.eigvalsh(covariance / scales / scales[:, None]), wanted, 1e-4)
    assert_allclose(root.T @ covariance @ root, np.eye(150), atol=1e-5)
    assert_array_equal(root, np.triu(root))
    lengths = np.linalg.norm(root, axis=1)
    assert np.abs((model.precisions_[0] - root @ root.T) / lengths / lengths[:, None]).max() < 1e-8


def test_a_warm_start_goes_on(rng):
    X = blobs(rng, 300, spread=0.5)
    warm = fit(X, max_iter=2, tol=0, warm_start=True).fit(X)
    assert_allclose(warm.means_, fit(X, max_iter=4, tol=0).means_)


def test_single_warm_steps_converge_when_one_fit_does(rng):
    X = blobs(rng, 300, spread=0.5)
    warm, n_steps = fit(X, max_iter=1, warm_start=True), fit(X).n_iter_
    assert [warm.fit(X).converged_ for _ in range(1, n_steps)] == [False] * (n_steps - 2) + [True]


def test_a_ridge_is_added_even_if_the_start_is_likelier_without(rng):
    X = blobs(rng, 300)
    model = fit(X, warm_start=True).set_params(reg_covar=50.0).fit(X)
    assert np.linalg.eigvalsh(model.covariances_).min() >= 50


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"weights_init": [0.5, 0.4, 0.4]}, "add up to 1"),
        ({"means_init": np.ones((3, 4))}, "means_init should have the shape"),
        ({"precisions_init": -np.ones((3, 5, 5))}, "positive-definite"),
        ({"precisions_init": [np.eye(5) + np.eye(5, k=1)] * 3}, "symmetric"),
        ({"k": 50}, "n_samples=20"),
    ],
)
def test_refusals(params, message, rng):
    with pytest.raises(ValueError, match=message):
        fit(blobs(rng, 20), **params)


def test_a_column_without_values_is_named():
    with pytest.raises(ValueError, match="Column 'b'"):
        fit(pd.DataFrame({"a": [1.0, 2, 3], "b": np.nan}), k=1)
