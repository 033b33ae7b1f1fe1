"""PCA and truncated SVD, against LAPACK in float64."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from fastml._drivers.operands import operand
from fastml.decomposition import PCA, TruncatedSVD

dense_and_sparse = pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])


def with_spectrum(rng, n, d, values):
    """Rows of mean zero."""
    left = rng.normal(size=(n, len(values)))
    left = np.linalg.qr(left - left.mean(0))[0]
    return left * values @ np.linalg.qr(rng.normal(size=(d, len(values))))[0].T


def assert_svd(model, A, rtol=1e-8, atol=1e-13):
    """Vectors are held to their residuals, which ties among the values leave defined."""
    values, V = model.singular_values_, model.components_.astype(float)
    wanted = np.append(np.linalg.svd(A, compute_uv=False), np.zeros(len(values)))
    assert_allclose(values, wanted[: len(values)], rtol, atol * wanted[0])
    assert_allclose(V @ V.T, np.eye(len(V)), atol=rtol)
    assert_allclose(np.linalg.norm(A @ V.T, axis=0), values, rtol, 1e3 * atol * wanted[0])
    assert_allclose(V @ A.T @ A, values[:, None] ** 2 * V, atol=rtol * wanted[0] ** 2)


@dense_and_sparse
@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 30), st.integers(0, 99))
def test_any_shape_and_rank(wrap, n, d, rank, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 3, (n, rank)) @ rng.integers(-1, 2, (rank, d)) * 1.0
    model = PCA().fit(wrap(X))
    assert_svd(model, (X * n - X.sum(0)) / n, atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(wrap(X))), X, atol=1e-9)
    assert_svd(TruncatedSVD(d).fit(wrap(X)), X)


@dense_and_sparse
@pytest.mark.parametrize("shape", [(300, 24), (25, 300)])
def test_twelve_orders_of_magnitude(wrap, shape, rng):
    X = with_spectrum(rng, *shape, np.logspace(0, -12, 24))
    assert_svd(PCA().fit(wrap(X)), X, atol=1e-15 * 100)
    assert_allclose(PCA(20).fit(wrap(X)).noise_variance_, PCA(20).fit(X).noise_variance_, 1e-3)


@pytest.mark.parametrize("values", [np.logspace(0, -9, 12), np.linspace(2, 1, 300), np.ones(3)])
@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array, lambda X: sp.csr_array(X.T)])
def test_few_components_of_a_large_matrix(wrap, values, rng):
    X = wrap(with_spectrum(rng, 760, 720, values))
    A = X.toarray() if sp.issparse(X) else X
    assert_svd(PCA(10).fit(X), A - A.mean(0), atol=1e-12)


def test_a_singular_value_that_repeats_more_often_than_a_block_is_wide():
    values = np.r_[np.full(20, 3.0), np.linspace(2, 1, 1500)]
    model = TruncatedSVD(24, algorithm="exact").fit(sp.diags_array(values))
    assert_allclose(model.singular_values_, values[:24])


@pytest.mark.parametrize("decay", [0.93, 0.3])
@pytest.mark.parametrize("k", [8, 40])
def test_float32_far_from_zero(decay, k, rng):
    X = (with_spectrum(rng, 9000, 40, 1e4 * decay ** np.arange(40)) + 1e3).astype("f4")
    model = PCA(k).fit(X)
    assert_svd(model, X - X.mean(0, float), 1e-5, 1e-9)
    assert model.components_.dtype == model.transform(X).dtype == np.float32


@dense_and_sparse
@pytest.mark.parametrize("wanted", [None, 3, 0.95, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_attributes_and_methods_are_scikit_learns(wrap, wanted, whiten, rng):
    X = with_spectrum(rng, 200, 9, [50, 30, 20, 10]) + rng.normal(size=(200, 9)) / 5 + 7
    ours = PCA(wanted, whiten=whiten).fit(wrap(X))
    theirs = sklearn.decomposition.PCA(wanted, whiten=whiten, svd_solver="full").fit(X)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), value, atol=1e-9)
    assert_allclose(Z := ours.transform(wrap(X)), theirs.transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(Z), theirs.inverse_transform(Z))
    covariance = theirs.set_params(whiten=False).get_covariance()
    assert_allclose(ours.get_covariance(), covariance)
    assert_allclose(ours.get_precision(), np.linalg.inv(covariance), atol=1e-9)
    assert_allclose(ours.score_samples(wrap(X)), theirs.score_samples(X))


@dense_and_sparse
def test_standardising_makes_units_irrelevant(wrap, rng):
    X = np.c_[rng.normal(size=(80, 4)) @ rng.normal(size=(4, 4)), np.full(80, 0.1)]
    raw = X * [1e9, 1e-9, 1, 1, 1] + [0, 0, 1e6, 0, 0]
    model = PCA(2, standardize=True).fit(wrap(raw))
    plain = sklearn.decomposition.PCA(2).fit(Z := (X - X.mean(0)) / [*X.std(0)[:4], 1])
    assert_allclose(model.transform(wrap(raw)), plain.transform(Z), atol=1e-8)
    assert_allclose(model.score(wrap(raw)), plain.score(Z) - np.log(model.scale_).sum())


def test_a_share_and_the_likelihood_of_very_sparse_rows(rng):
    X = sp.random_array((1300, 1200), density=0.01, rng=rng) * 0.99 ** np.arange(1200)
    model, dense = PCA(0.8).fit(X), X.toarray()
    shares = np.cumsum(np.linalg.eigvalsh(np.cov(dense.T))[::-1]) / dense.var(0, ddof=1).sum()
    assert model.n_components_ == np.argmax(shares > 0.8) + 1 > 64
    wanted = multivariate_normal.logpdf(dense[:5], model.mean_, model.get_covariance())
    assert_allclose(model.score_samples(X.tocsr()[:5]), wanted)


def test_sparse_rows_stay_sparse(rng):
    X = sp.random_array((4000, 30_000), density=2e-4, rng=rng, format="csr")
    tracemalloc.start()
    Z = PCA(2).fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and abs(Z.mean(0)).max() < 1e-12


@dense_and_sparse
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("d", [6, 150])
def test_weights_and_batches_give_the_fit_of_repeated_rows(wrap, standardize, d, rng):
    X, weights = with_spectrum(rng, 100, d, np.logspace(0, -7, 6)) + 3, rng.integers(0, 3, 100)
    weights[:3], params = 1, {"n_components": 6, "standardize": standardize}
    wanted = PCA(**params).fit(X.repeat(weights, 0))
    whole, batched = PCA(**params).fit(wrap(X), sample_weight=weights), PCA(**params)
    resumed = PCA(**params).fit(wrap(X[:30]), sample_weight=weights[:30])
    for rows in np.split(np.arange(100), [1, 3, 30, 38]):
        for model in [batched, resumed][: 1 + (rows[0] >= 30)]:
            model.partial_fit(wrap(X[rows]), sample_weight=weights[rows])
    for model in whole, batched, resumed:
        assert_allclose(model.explained_variance_, wanted.explained_variance_, 1e-6)
        assert_allclose(model.components_, wanted.components_, atol=1e-6)
        assert_allclose(model.mean_, wanted.mean_)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("k", [1, 11, 20, 33])
def test_coordinates_of_many_rows(dtype, k, rng):
    X = (rng.normal(size=(203, 37)) + 1e4).astype(dtype)
    model = PCA(k).fit(X.astype(float))
    wanted = (X - model.mean_) @ model.components_.T
    assert_allclose(model.transform(X), wanted, atol=100 * np.finfo(dtype).eps)
    restored = model.inverse_transform(wanted.astype(dtype))
    assert_allclose(restored, wanted @ model.components_ + model.mean_, 4 * np.finfo(dtype).eps)
    X[200, 36] = np.nan
    with pytest.raises(ValueError, match="row 200, column 36"):
        model.transform(X)


def test_whitening_leaves_a_component_without_variance_at_zero(rng):
    X = rng.normal(size=(50, 2))
    Z = PCA(whiten=True).fit_transform(np.c_[X, X.sum(1)])
    assert_allclose(np.cov(Z.T), np.diag([1, 1, 0]), atol=1e-12)


def test_refusals(rng):
    with pytest.raises(ValueError, match=r"min\(n_samples, n_features\)=3"):
        PCA(4).fit(np.eye(3, 9))
    with pytest.raises(ValueError, match="n_features=3"):
        TruncatedSVD(4).fit(np.eye(3))
    with pytest.raises(ValueError, match="from the first batch"):
        PCA(2).fit(X := rng.normal(size=(9, 600))).partial_fit(X)


@dense_and_sparse
def test_truncated_svd_gives_all_three_factors(wrap, rng):
    X = rng.normal(size=(60, 8)) + 1e6 * np.eye(8)[0]
    model = TruncatedSVD(8).fit(wrap(X))
    U = model.left_vectors(wrap(X))
    assert_allclose(U.T @ U, np.eye(8), atol=1e-8)
    assert_allclose(U * model.singular_values_ @ model.components_, X, atol=1e-8)
    assert_allclose(model.explained_variance_, model.transform(X).var(0))
    assert_allclose(model.explained_variance_ratio_.sum(), 1)


@pytest.mark.parametrize("cls", [PCA, TruncatedSVD])
@pytest.mark.parametrize("shape", [(1500, 700), (700, 1500)])
@pytest.mark.parametrize("form", ["f4", pytest.param("f8", marks=pytest.mark.kernels), "dense"])
def test_randomized_captures_as_much_as_scikit_learns(cls, shape, form, rng):
    X = sp.random_array(shape, density=0.02, rng=rng, format="csr")
    given = X.toarray() if form == "dense" else X.astype(form)
    params = {"random_state": 0} | ({"svd_solver": "randomized"} if cls is PCA else {})
    ours = cls(12, **params).fit(given)
    theirs = getattr(sklearn.decomposition, cls.__name__)(12, **params).fit(X.toarray())
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(12), atol=1e-5)
    assert (ours.transform(X) ** 2).sum() > (theirs.transform(X.toarray()) ** 2).sum()
    assert_allclose(ours.explained_variance_, ours.transform(X).var(0), 0.02)


@pytest.mark.kernels
def test_both_products_of_a_dense_operand(rng):
    X, V, weights = rng.normal(size=(23, 13)), rng.normal(size=(13, 19)), rng.random(23)
    centre, scales = X[0].copy(), 1 + rng.random(13)
    M = np.sqrt(weights)[:, None] * (X - centre) / scales
    assert_allclose(operand(X, weights, centre, scales).normal(V), M.T @ M @ V)
