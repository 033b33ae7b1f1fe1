"""Stochastic gradient descent, against scikit-learn's steps and against exact optima."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model as theirs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from fastml.exceptions import ConvergenceWarning
from fastml.linear_model import LogisticRegression, SGDClassifier, SGDRegressor

pytestmark = pytest.mark.filterwarnings("error::fastml.exceptions.ConvergenceWarning")
either_storage = pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
ERROR_LOSSES = ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
MARGIN_LOSSES = ["hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron"]


def raw_columns(rng, n=2000):
    """Return columns in wild units, and a score that needs them all."""
    Z = np.c_[rng.normal(size=(n, 3)), rng.random(n) < 0.1]
    return Z * [1e7, 1e-9, 1, 3e4] + [1.7e9, 0, 1e6, 0], Z @ [1, -1, 1, 3]


@pytest.mark.kernels
@pytest.mark.parametrize(
    "options",
    [
        *({"loss": loss} for loss in ERROR_LOSSES + MARGIN_LOSSES),
        *({"learning_rate": name} for name in ("invscaling", "pa1", "pa2")),
        {"learning_rate": "optimal", "penalty": None, "alpha": 0.1},
        {"average": True},
        {"average": 150},
        {"penalty": "l1", "alpha": 0.05},
        {"penalty": "elasticnet", "alpha": 0.01},
    ],
    ids=str,
)
def test_named_schedules_take_scikit_learns_steps(options, rng):
    X = rng.normal(size=(100, 11))
    y = (X[:, :3] + rng.normal(size=(100, 3))).argmax(1)
    options = {"learning_rate": "constant", "shuffle": False, "max_iter": 3, "tol": None} | options
    ours, peer = SGDClassifier(**options).fit(X, y), theirs.SGDClassifier(**options).fit(X, y)
    assert_allclose(ours.coef_, peer.coef_, atol=2e-4)
    assert_allclose(ours.intercept_, peer.intercept_, atol=2e-4)
    assert ours.t_ == peer.t_ and hasattr(ours, "predict_proba") == hasattr(peer, "predict_proba")
    if hasattr(ours, "predict_proba"):
        assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-3)


@either_storage
@pytest.mark.parametrize("unit", [1, 1e9])
@pytest.mark.parametrize("loss", ERROR_LOSSES)
def test_regression_converges_on_raw_columns(loss, unit, wrap, rng):
    X, score = raw_columns(rng)
    y = (score + 1000 + rng.normal(0, 0.3, len(X))) * unit
    model = SGDRegressor(loss, penalty=None, random_state=0).fit(wrap(X), y)
    assert np.sqrt(np.mean((model.predict(X) / unit - 1000 - score) ** 2)) < 0.06


@either_storage
@pytest.mark.parametrize("loss", MARGIN_LOSSES)
def test_classification_converges_on_raw_columns(loss, wrap, rng):
    X, score = raw_columns(rng)
    assert (
        SGDClassifier(loss, penalty=None, random_state=0)
        .fit(wrap(X), score > 0)
        .score(X, score > 0)
        > 0.98
    )


@either_storage
@pytest.mark.parametrize("size", [1, 200])
def test_one_pass_of_partial_fit_converges_on_raw_columns(size, wrap, rng):
    X, score = raw_columns(rng, 600 if size == 1 else 4000)
    regressor, classifier = (
        cls(penalty=None, random_state=0) for cls in (SGDRegressor, SGDClassifier)
    )
    for at in range(0, len(X), size):
        rows = slice(at, at + size)
        regressor.partial_fit(wrap(X[rows]), 1e6 + 1e3 * score[rows])
        classifier.partial_fit(wrap(X[rows]), score[rows] > 0, [False, True])
    assert regressor.score(X, 1e6 + 1e3 * score) > 0.99 and classifier.score(X, score > 0) > 0.9


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_objective_is_the_users(l1_ratio, rng):
    X = rng.normal(size=(3000, 12)) * (rng.random((3000, 12)) < np.linspace(0.05, 1, 12)) * 3
    y, weights = X[:, ::2].sum(1) + rng.logistic(size=3000) * 2 > 0, rng.integers(0, 4, 3000)
    ours = SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=0.02, l1_ratio=l1_ratio, random_state=0
    )
    best = LogisticRegression(C=50 / weights.sum(), l1_ratio=l1_ratio).fit(X, y, weights)

    def objective(model):
        penalty = l1_ratio * abs(model.coef_).sum() + (1 - l1_ratio) / 2 * (model.coef_**2).sum()
        return log_loss(y, model.predict_proba(X), sample_weight=weights) + 0.02 * penalty

    assert objective(ours.fit(X, y, sample_weight=weights)) < 1.003 * objective(best)
    assert (ours.coef_ == 0).sum() >= (best.coef_ == 0).sum() - 1


@pytest.mark.kernels
@given(
    st.integers(0, 99),
    st.sampled_from([5, 400]),
    st.sampled_from(["l2", "elasticnet"]),
    st.booleans(),
)
def test_sparse_batches_take_the_steps_of_dense_ones(seed, width, penalty, average):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(60, width)) * (rng.random((60, width)) < 2 / width), rng.normal(size=60)
    X[:, 1] = rng.integers(0, 5, 60)
    dense, sparse = (
        SGDRegressor(penalty=penalty, alpha=0.01, average=average, random_state=0) for _ in "ab"
    )
    for rows in np.split(np.arange(60), 4):
        dense.partial_fit(X[rows], y[rows])
        sparse.partial_fit(sp.csr_array(X[rows]), y[rows])
    assert_allclose(sparse.predict(X), dense.predict(X), atol=1e-9)


def test_stopping(rng):
    X = rng.normal(size=(600, 40))
    y = X[:, 0] + rng.normal(size=600) > 0
    assert SGDClassifier(tol=None, max_iter=70).fit(X, y).n_iter_ == 70
    assert 5 < SGDClassifier(early_stopping=True, random_state=0).fit(X, y).n_iter_ < 70
    fixed, adaptive = (
        SGDClassifier(learning_rate=name, random_state=0).fit(X, y)
        for name in ("constant", "adaptive")
    )
    assert adaptive.n_iter_ >= fixed.n_iter_ + 25
    with pytest.warns(ConvergenceWarning):
        SGDClassifier(max_iter=2).fit(X, y)
    with pytest.raises(ValueError, match='learning_rate="auto"'):
        SGDRegressor(learning_rate="constant").fit(X * 1e4, y)


def test_starts_and_weights(rng):
    X, y = rng.normal(size=(50, 3)), np.arange(50) % 2
    options = {"learning_rate": "constant", "shuffle": False, "tol": None}
    warm = SGDClassifier(max_iter=1, warm_start=True, **options).fit(X, y)
    given = SGDClassifier(max_iter=1, **options).fit(X, y, warm.coef_, warm.intercept_)
    assert_allclose(warm.fit(X, y).coef_, SGDClassifier(max_iter=2, **options).fit(X, y).coef_)
    assert_array_equal(given.coef_, warm.coef_)
    assert SGDClassifier(class_weight={0: 100}, random_state=0).fit(X, y).predict(X).mean() < 0.1
    with pytest.raises(ValueError, match="not in the classes"):
        warm.partial_fit(X, y + 1)


def test_a_class_without_weight_is_not_predicted_until_it_has_some(rng):
    X = rng.normal(size=(600, 2))
    y = np.digitize(X[:, 0] + rng.normal(0, 0.3, 600), [-1, -0.3, 0.3, 1])
    model = SGDClassifier(random_state=0).fit(X, y, sample_weight=y != 4)
    assert 4 not in model.predict(X)
    assert (model.partial_fit(X, y).predict(X)[y == 4] == 4).mean() > 0.5


@pytest.mark.kernels
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_steps_are_the_same_when_other_threads_prepare_the_rows(form, rng, monkeypatch):
    X = rng.normal(size=(3000, 12)) * (rng.random((3000, 12)) < np.linspace(0.1, 1, 12))
    model, y = SGDRegressor(max_iter=3, tol=None, random_state=0), X.sum(axis=1)
    alone = model.fit(form(X), y).coef_
    for name, value in ("_LEAST_SHARED", 0), ("_DENSE_BATCH", 2000), ("_SPARSE_BATCH", 2000):
        monkeypatch.setattr(f"fastml._drivers.sgd_epochs.{name}", value)
    assert_allclose(model.fit(form(X), y).coef_, alone, 1e-12)
