"""Linear support vector machines, held to independent minima of their objectives."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import svm as theirs

from fastml._drivers import linear_svm, margin_newton
from fastml.exceptions import ConvergenceWarning
from fastml.svm import LinearSVC, LinearSVR

pytestmark = pytest.mark.filterwarnings("error")
LOSSES = {
    "hinge": LinearSVC,
    "squared_hinge": LinearSVC,
    "epsilon_insensitive": LinearSVR,
    "squared_epsilon_insensitive": LinearSVR,
}
every_loss = pytest.mark.parametrize("loss", LOSSES)


def make(loss, library=None, **params):
    cls = getattr(library, LOSSES[loss].__name__) if library else LOSSES[loss]
    return cls(loss=loss, **params | ({} if "hinge" in loss else {"epsilon": 0.2}))


def targets(loss, X, rng):
    scores = X @ rng.normal(size=X.shape[1])
    scores = (scores - scores.mean()) / (scores.std() or 1) + 0.5 * rng.normal(size=len(scores))
    return np.where(scores > np.median(scores), 1, -1) if "hinge" in loss else scores + 1


def objective(model, X, y, weights=1):
    w, b = model.coef_.ravel(), np.ravel(model.intercept_)[0]
    decisions = X @ w + b
    errors = 1 - y * decisions if "hinge" in model.loss else abs(y - decisions) - model.epsilon
    losses = np.maximum(errors, 0) ** (2 if "squared" in model.loss else 1)
    return (w @ w + (b / model.intercept_scaling) ** 2) / 2 + model.C * (weights * losses).sum()


def peer_objective(loss, X, y, weights=None, **params):
    peer = make(loss, theirs, tol=1e-7, max_iter=20_000, random_state=0, **params)
    with warnings.catch_warnings(action="ignore"):
        return objective(peer.fit(X, y, weights), X, y, 1 if weights is None else weights)


@pytest.fixture(params=["chosen", "descent", "factored", "conjugate"])
def route(request, monkeypatch):
    if request.param != "chosen":
        monkeypatch.setattr(linear_svm, "_NARROW", 0)
    if request.param in ("factored", "conjugate"):
        monkeypatch.setattr(linear_svm, "_descend", lambda *_: (0, False))
    if request.param == "conjugate":
        monkeypatch.setattr(margin_newton, "MOST_FACTORED_COLUMNS", 0)
    return request.param


@pytest.mark.kernels
@every_loss
@settings(max_examples=8)
@example(n=10, d=10, C=30, intercept={}, seed=0)  # conjugate gradients stall on these
@example(n=46, d=10, C=30, intercept={}, seed=10)
@example(n=29, d=17, C=30, intercept={"fit_intercept": False}, seed=1)
@given(
    n=st.integers(2, 90),
    d=st.integers(1, 30),
    C=st.sampled_from([1e-3, 1, 30]),
    intercept=st.sampled_from([{}, {"fit_intercept": False}, {"intercept_scaling": 5}]),
    seed=st.integers(0, 999),
)
def test_the_objective_is_as_low_as_liblinears(loss, route, n, d, C, intercept, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(n, d)), rng.integers(1, 4, n) * 1.0
    y = targets(loss, X, rng)
    found = objective(make(loss, C=C, **intercept).fit(X, y, weights), X, y, weights)
    excess = 5e-6 if "squared" in loss else {"conjugate": 1e-4, "descent": 2e-5}.get(route, 5e-6)
    assert found <= peer_objective(loss, X, y, weights, C=C, **intercept) * (1 + excess) + 1e-12


@every_loss
@pytest.mark.parametrize("shape", [(3000, 10), (300, 1500), (1500, 300)])
def test_larger_dense_and_sparse_rows(loss, shape, rng):
    X = sp.random_array(shape, density=0.05, rng=rng, format="csr")
    y = targets(loss, X, rng)
    least = peer_objective(loss, X.toarray(), y)
    for form in X, X.toarray():
        assert_allclose(objective(make(loss).fit(form, y), X, y), least, 5e-6)


@every_loss
@pytest.mark.parametrize(
    "wrap", [np.asarray, pytest.param(sp.csr_array, marks=pytest.mark.kernels)]
)
def test_raw_columns(loss, route, wrap, rng):
    """The peer is a simplex search in standard units, which starts from our answer."""
    Z = rng.normal(size=(400, 4))
    scales, offsets = np.array([1e7, 3e4, 1, 1e-9]), np.array([1.7e9, 6e4, 1e9, 0])
    X, y = Z * scales + offsets, targets(loss, Z, rng)
    X = np.c_[X, np.zeros((400, 60))]
    model = make(loss).fit(wrap(X), y)
    found, start = objective(model, X, y), model.coef_.ravel()[:4].copy()
    intercept = model.intercept_[0]

    def moved(change):
        model.coef_.flat[:4] = start + np.r_[change[0] / 1e7, change[1] / 3e4, 0, change[2]]
        model.intercept_[0] = intercept + change[3]
        shift = (model.coef_.ravel()[:4] - start) @ offsets + change[3]
        model.coef_.flat[2] += (change[4] - shift) / 1e9  # the column that is all but constant
        return objective(model, X, y)

    simplex = {"initial_simplex": np.r_[np.zeros((1, 5)), 0.1 * np.eye(5)]}
    assert (
        found <= minimize(moved, np.zeros(5), method="Nelder-Mead", options=simplex).fun * 1.00001
    )


@every_loss
def test_a_few_wide_rows_far_from_zero(loss, monkeypatch, rng):
    X = (100 + 20 * rng.normal(size=(15, 200))).repeat(2, axis=0)
    y = targets(loss, X, rng)
    found = objective(make(loss).fit(X, y), X, y)
    monkeypatch.setattr(linear_svm, "_MOST_COPIED", 0)  # one unknown for each column
    assert_allclose(found, objective(make(loss).fit(X, y), X, y), 5e-6)


@every_loss
def test_collinear_constant_and_duplicated_data(loss, route, rng):
    X = rng.normal(size=(40, 2)).repeat(5, axis=0)
    y = targets(loss, X, rng)
    wanted = objective(make(loss).fit(X * 1e7, y), X * 1e7, y)
    X = np.c_[X, X, X.sum(1), np.zeros(200)] * 1e7
    assert_allclose(objective(make(loss).fit(X, y), X, y), wanted, 1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 2: 0.5}])
def test_many_classes_agree_with_scikit_learn(class_weight, rng):
    X = rng.normal(size=(300, 5))
    y = (X[:, :4] + rng.normal(size=(300, 4)) + [1, 0, 0, 0]).argmax(1)
    ours = LinearSVC(class_weight=class_weight).fit(X, y)
    peer = theirs.LinearSVC(class_weight=class_weight, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=2e-3)
    assert (ours.predict(X) == peer.predict(X)).mean() > 0.99


@pytest.mark.parametrize(
    "shape", [(200, 8), pytest.param((40, 100), marks=pytest.mark.kernels), (300, 4000)]
)
@pytest.mark.parametrize("intercept", [{"intercept_scaling": 3}, {"fit_intercept": False}])
def test_the_l1_penalty_meets_its_optimality_conditions(shape, intercept, rng):
    X = sp.random_array(shape, density=min(1, 30 / shape[1]), rng=rng, format="csr")
    y = targets("hinge", X, rng)
    for form in X, X.toarray():
        model = LinearSVC("l1", C=0.5, **intercept).fit(form, y)
        w, pulls = model.coef_[0], y * np.maximum(1 - y * model.decision_function(X), 0)
        assert 0 < np.count_nonzero(w) <= len(y) and abs(pulls @ X).max() < 1.01
        assert_allclose((pulls @ X)[w != 0], np.sign(w[w != 0]), atol=0.01)
        if model.intercept_:
            assert_allclose(3 * pulls.sum(), np.sign(model.intercept_), atol=0.01)


@pytest.mark.parametrize("offset", [1e4, 1e9])
def test_the_l1_penalty_on_offset_columns(offset, rng):
    """A far column that is constant gives an intercept at no cost, as a large scaling does."""
    X = rng.normal(size=(300, 5))
    y = targets("hinge", X, rng)
    far = LinearSVC("l1").fit(np.c_[X + offset, np.full(300, 1e4 * offset)], y)
    with warnings.catch_warnings(action="ignore"):
        peer = theirs.LinearSVC("l1", intercept_scaling=1e4, tol=1e-8, random_state=0).fit(X, y)
    assert_allclose(far.coef_[:, :5], peer.coef_, atol=1e-3)


def test_the_l1_penalty_with_many_far_columns_does_not_depend_on_their_order(rng):
    Z = rng.normal(size=(600, 200))
    X, y = Z + 10.0 ** rng.integers(0, 10, 200) * (rng.random(200) < 0.3), targets("hinge", Z, rng)
    forward, backward = (LinearSVC("l1", C=0.01).fit(each, y) for each in (X, X[:, ::-1]))
    assert_allclose(forward.coef_, backward.coef_[:, ::-1], atol=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_tall_sparse_rows(loss, rng):
    X = sp.random_array((5000, 500), density=0.01, rng=rng, format="csr")
    X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")
    y = targets(loss, X, rng)
    share = 1e-4 if loss == "hinge" else 1e-7
    assert_allclose(objective(make(loss).fit(X, y), X, y), peer_objective(loss, X, y), share)


@every_loss
def test_a_weight_counts_as_copies(loss, route, rng):
    X, copies = rng.normal(size=(80, 3)), rng.integers(0, 4, 80)
    y = targets(loss, X, rng)
    weighted = make(loss, tol=1e-9).fit(X, y, copies)
    repeated = make(loss, tol=1e-9).fit(X.repeat(copies, 0), y.repeat(copies))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


def test_a_class_without_weight_is_never_predicted(rng):
    X = rng.normal(size=(200, 3))
    y, far = X.argmax(1), 100 * rng.normal(size=(500, 3))
    assert 1 not in LinearSVC().fit(X, y, y != 1).predict(far)
    assert 1 not in LinearSVC(class_weight={1: 0}).fit(X, y).predict(far)
    assert_array_equal(LinearSVC().fit(X, y == 0, y == 0).predict(far), True)


def test_a_cut_fit_warns_and_missing_options_are_refused(rng):
    X = rng.normal(size=(200, 3))
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        LinearSVR(max_iter=1).fit(X, X[:, 0] ** 2)
    with pytest.raises(ValueError, match="needs loss='squared_hinge'"):
        LinearSVC("l1", "hinge").fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="'multi_class' parameter"):
        LinearSVC(multi_class="crammer_singer").fit(X, X[:, 0] > 0)
