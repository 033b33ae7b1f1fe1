"""Estimators and the flat index read a mapped file in place, and answer as they do in memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml import config_context
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.index import FlatIndex
from fastml.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from fastml.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

N_ROWS, WIDTH = 60_000, 200


@pytest.fixture(scope="module", params=["f4", "f8"])
def mapped(request, tmp_path_factory):
    X = np.random.default_rng(0).random((N_ROWS, WIDTH), request.param)
    X[:, :4] += 3 * (np.arange(N_ROWS)[:, None] % 4 == np.arange(4))
    X[:, 100:] *= 1e-6  # which makes PCA read the rows twice
    np.save(path := tmp_path_factory.mktemp("mapped") / "X.npy", X)
    return np.load(path, mmap_mode="r")


def check(answer, X):
    expected = answer(np.array(X))
    tracemalloc.start()
    try:
        with config_context(n_threads=2):  # each thread has scratch of its own
            found = answer(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert_allclose(found, expected, 2e-3, 2e-3)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LogisticRegression(),
        PoissonRegressor(),
        GaussianNB(),
        MultinomialNB(),
        BernoulliNB(binarize=0.5),
    ],
    ids=repr,
)
def test_supervised_models(mapped, model, rng):
    y, weights = mapped[:, 5] + rng.random(N_ROWS) > 1, rng.integers(0, 4, N_ROWS)
    predict = getattr(model, "predict_proba", model.predict)
    check(lambda X: model.fit(X, y, weights) and predict(X), mapped)


def test_kmeans(mapped):
    model = KMeans(20, max_iter=2, random_state=0)
    check(lambda X: model.fit(X).predict(X), mapped)


def test_pca(mapped):
    check(lambda X: PCA(3).fit(X).transform(X), mapped)
    check(lambda X: np.log(PCA(150).fit(X).singular_values_), mapped)


def test_flat_index(mapped):
    check(lambda X: FlatIndex(X).search(X[:50], 3)[1], mapped)


def test_a_mapped_row_without_weight_cannot_overflow_the_loss(tmp_path, rng):
    X, y, weights = rng.normal(size=(300, 3)), rng.poisson(2, 300), np.ones(300)
    X[::7], weights[::7] = X[::7] * 1e12, 0
    np.save(tmp_path / "X.npy", X)
    found = PoissonRegressor().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y, weights)
    assert_allclose(found.coef_, PoissonRegressor().fit(X[weights > 0], y[weights > 0]).coef_, 1e-6)
