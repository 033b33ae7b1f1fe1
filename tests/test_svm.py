"""Kernel machines, held to their optimality conditions, published figures and scikit-learn."""

import copy
import itertools
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, minimize
from scipy.spatial.distance import cdist
from sklearn import svm as theirs
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import fastml
from fastml._drivers import svm_probability, svm_training
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._drivers.svm_dual import Settings
from fastml.exceptions import ConvergenceWarning
from fastml.svm import SVC, SVR

pytestmark = pytest.mark.filterwarnings("error")
KERNELS = ["linear", "poly", "rbf", "sigmoid"]
INCOME_AND_AGE = [3e4, 10], [6e4, 40]


def naive_kernel(model, A, B):
    A, B = (each.toarray() if sp.issparse(each) else each for each in (A, B))
    A, B = A.astype(float), B.astype(float)
    if model.kernel == "rbf":
        return np.exp(-model.gamma * cdist(A, B, "sqeuclidean"))
    if model.kernel == "linear":
        return A @ B.T
    inner = model.gamma * A @ B.T + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def all_coefs(model, n_rows):
    coefs = np.zeros(n_rows)
    coefs[model.support_] = model.dual_coef_[0]
    return coefs


def assert_optimal(model, X, y, weights=1.0, decisions=None):
    """Check the Karush-Kuhn-Tucker conditions, which suffice for a convex problem."""
    coefs, costs = all_coefs(model, len(y)), model.C * weights * np.ones(len(y))
    if decisions is None:
        decisions = naive_kernel(model, X, X[model.support_]) @ model.dual_coef_[0]
        decisions += model.intercept_[0]
    if isinstance(model, SVC):
        y, epsilon = 2.0 * y - 1, 0
        lower, upper = np.where(y > 0, 0, -costs), np.where(y > 0, costs, 0)
    else:
        lower, upper, epsilon = -costs, costs, model.epsilon
    errors, slack = y - decisions, 1.2 * model.tol
    assert (lower <= coefs).all() and (coefs <= upper).all()
    assert abs(coefs.sum()) <= (1e-5 if model.kernel == "linear" else 1e-9) * abs(coefs).sum()
    assert (errors <= np.where(coefs >= 0, epsilon, -epsilon) + slack)[coefs < upper].all()
    assert (errors >= np.where(coefs <= 0, -epsilon, epsilon) - slack)[coefs > lower].all()
    return decisions


def noisy(rng, n, d, k=2):
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(size=(d, k)) / d**0.5 + np.sin(2 * X[:, :1]) * np.arange(k) / k
    return X, (scores + 0.3 * rng.normal(size=(n, k))).argmax(1)


def documents(rng, n):
    X = sp.random_array((n, 400), density=0.03, rng=rng, format="csr")
    X = sp.hstack([X, rng.random((n, 2))], "csr")
    return X, (X @ rng.normal(size=402) + 0.3 * rng.normal(size=n) > 0).astype(int)


@pytest.mark.kernels
@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=12)
@given(
    cls=st.sampled_from([SVC, SVR]),
    n=st.sampled_from([2, 7, 60, 600]),
    d=st.integers(1, 9),
    C=st.sampled_from([0.01, 1, 100]),
    has_duplicates=st.booleans(),
    seed=st.integers(0, 999),
)
def test_the_optimality_conditions_hold(kernel, cls, n, d, C, has_duplicates, seed):
    rng = np.random.default_rng(seed)
    X, y = noisy(rng, n, d)
    X, weights = X.round() if has_duplicates else X, rng.integers(0, 3, n) * 1.0
    y[:2], weights[:2] = (0, 1), 1
    y = y if cls is SVC else y + X[:, 0]
    model = cls(C=C, kernel=kernel, gamma=0.5 / d, coef0=0.5).fit(X, y, weights)
    wanted = assert_optimal(model, X, y, weights)
    found = model.decision_function(X) if cls is SVC else model.predict(X)
    assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("cls", [SVC, SVR])
@pytest.mark.parametrize(
    ("n", "d", "params"),
    [
        (2500, 3, {}),
        (1500, 3, {"shrinking": False}),
        (1500, 2, {"C": 3000}),  # past the precision of float32
        (1500, 3, {"tol": 1e-8}),
        (1500, 80, {}),
        (1500, 80, {"cache_size": 0.5}),
        (3000, 5, {"kernel": "linear"}),
    ],
)
def test_problems_larger_than_a_working_set(cls, n, d, params, rng):
    X, y = noisy(rng, n, d)
    assert_optimal(cls(gamma=1 / d, **params).fit(X, y), X, y)


@pytest.mark.kernels
def test_classes_share_a_cache_whose_size_changes_no_optimum(rng, monkeypatch):
    X, y = noisy(rng, 1300, 80, 3)
    made, fill = [], Gram.fill

    def counting_fill(self, chosen, which, *args):
        if len(which) in np.bincount(y):
            made.extend(itertools.product(chosen, which[:1]))
        fill(self, chosen, which, *args)

    monkeypatch.setattr(Gram, "fill", counting_fill)
    roomy = SVC(shrinking=False).fit(X, y)
    assert 1300 < len(made) == len(set(made))
    assert_allclose(SVC(cache_size=0.7).fit(X, y).dual_objective_, roomy.dual_objective_, 1e-6)


def test_memory_keeps_to_the_cache_size(rng):
    X, y = noisy(rng, 4000, 80)
    SVC().fit(X[:600], y[:600])
    tracemalloc.start()
    SVC(cache_size=8).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2**20 + 2.5 * X.nbytes  # the rows of all support vectors would take 45 MB


def test_heart_scale_gives_the_published_solution(outside_file):
    table = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "heart_scale.csv"))
    X, y = table.drop(columns="y"), table["y"]
    model = SVC(gamma="auto").fit(X, y)
    assert_allclose(model.dual_objective_, 100.877286, 1e-6)
    assert_allclose(model.intercept_, -0.424632, atol=1e-3)
    assert (len(model.support_), (abs(model.dual_coef_) == 1).sum()) == (132, 107)
    assert model.score(X, y) == 234 / 270


@pytest.mark.parametrize(
    ("is_scaled", "C", "gamma", "objective", "accuracy"),
    [
        (False, 1, 0.25, 1061.528918, 0.66925),
        (True, 1, 0.25, 507.307046, 0.9615),
        (True, 2, 2, None, 0.96875),
    ],
)
def test_svmguide1_gives_the_published_figures(
    is_scaled, C, gamma, objective, accuracy, outside_file
):
    names = "svmguide1_train.csv", "svmguide1_test.csv.gz"
    train, test = (pd.read_csv(outside_file("FASTML_REFERENCE_DIR", name)) for name in names)
    y, truth = train.pop("y"), test.pop("y")
    if is_scaled:
        train, test = (
            2 * (X - train.min()) / (train.max() - train.min()) - 1 for X in (train, test)
        )
    model = SVC(C=C, gamma=gamma).fit(train, y)
    # In the second case one row lies 2e-4 from the boundary, on the wrong side at the optimum.
    is_sure = abs(model.decision_function(test)) > model.tol
    n_right = (model.predict(test) == truth)[is_sure].sum()
    assert n_right <= round(4000 * accuracy) <= n_right + (~is_sure).sum() <= n_right + 2
    assert objective is None or model.dual_objective_ == pytest.approx(objective, 1e-6)


@pytest.mark.parametrize("kernel", KERNELS[:3])
@pytest.mark.parametrize(("n", "k"), [(120, 2), (200, 5), (1000, 3)])
def test_classification_agrees_with_scikit_learn(kernel, n, k, rng):
    X, y = noisy(rng, n + 200, 4, k)
    params = {"kernel": kernel, "tol": 1e-6, "class_weight": {0: 2}}
    ours, peer = (cls(**params).fit(X[:n], y[:n]) for cls in (SVC, theirs.SVC))
    for name in ("support_", "n_support_", "support_vectors_", "class_weight_", "shape_fit_"):
        assert_array_equal(getattr(ours, name), getattr(peer, name))
    for name in ["dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=5e-3)
    for choice in (
        {},
        {"break_ties": True},
        {"break_ties": False, "decision_function_shape": "ovo"},
    ):
        ours, peer = ours.set_params(**choice), peer.set_params(**choice)
        assert_array_equal(ours.predict(X), peer.predict(X))
        assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-3)
    assert hasattr(ours, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("kernel", KERNELS[:3])
def test_regression_agrees_with_scikit_learn(kernel, rng):
    X = rng.normal(size=(700, 4))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 5
    ours, peer = (cls(kernel=kernel, tol=1e-6).fit(X, y) for cls in (SVR, theirs.SVR))
    assert_allclose(ours.predict(X), peer.predict(X), atol=1e-3)
    losses = np.maximum(abs(y - ours.predict(X)) - 0.1, 0).sum()
    square = ours.dual_coef_[0] @ (ours.predict(ours.support_vectors_) - ours.intercept_)
    assert_allclose(ours.dual_objective_, square / 2 + losses, 1e-5)


@pytest.mark.parametrize("n", [60, 900, 4000])
@pytest.mark.parametrize("cls", [SVC, SVR])
@pytest.mark.parametrize("units", [INCOME_AND_AGE, ([1e7, 1], [1.7e9, 0])])
def test_unscaled_columns_leave_no_duality_gap(n, cls, units, rng):
    Z = rng.normal(size=(n, 2))
    X, y = Z * units[0] + units[1], (Z.sum(1) + rng.normal(size=n) > 0).astype(int)
    model = cls(kernel="linear").fit(X, y)
    decisions = X @ model.coef_[0] + model.intercept_
    assert_optimal(model, X, y, decisions=decisions)
    coefs, signs = all_coefs(model, n), 2 * y - 1
    if cls is SVC:
        losses, gains = np.maximum(1 - signs * decisions, 0), abs(coefs)
    else:
        losses, gains = np.maximum(abs(y - decisions) - 0.1, 0), coefs * y - 0.1 * abs(coefs)
    primal = (model.coef_**2).sum() / 2 + losses.sum()
    dual = gains.sum() - ((coefs @ (X - X.mean(0))) ** 2).sum() / 2
    assert primal - dual < 1e-5 * primal


@pytest.mark.parametrize("seed", range(8))
def test_a_rare_huge_column_and_a_rare_class(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2, (1500, 2)).round() * (rng.random((1500, 2)) < 0.1) * [1e7, 1] + [0, 1e3]
    y = rng.random(1500) < 0.05
    model = SVC(kernel="linear", C=100).fit(X, y)
    assert_optimal(model, X, y, decisions=X @ model.coef_[0] + model.intercept_)


@pytest.mark.kernels
def test_an_ill_conditioned_kernel_matrix_is_solved(rng):
    X, y = rng.normal(size=(60, 2)) * INCOME_AND_AGE[0], rng.integers(0, 2, 60)
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_optimal(model, X, y, decisions=model.decision_function(X @ X.T))
    assert model.n_iter_[0] < 10_000


def test_hopeless_and_cut_fits_warn(rng):
    X, y = noisy(rng, 80, 2)
    with pytest.warns(ConvergenceWarning, match="scale the columns"):
        assert SVC(kernel="poly").fit(X + 1000, y).fit_status_ == 1
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert SVC(max_iter=3).fit(X, y).n_iter_.tolist() == [3]
    with pytest.raises(ValueError, match="too large for float64"):
        SVC(kernel="poly", gamma=1).fit(X * 1e100, y)


def test_hard_margin_is_the_widest():
    X, y = np.array([[0, 0], [0, 5], [-3, 1], [4, 2], [9, 0.0]]), ["no"] * 3 + ["yes"] * 2
    model = SVC(C=np.inf, kernel="linear", tol=1e-9).fit(X, y)
    assert_allclose([*model.coef_[0], *model.intercept_], [0.5, 0, -1], atol=1e-8)
    functional, geometric = model.margins(X, y)
    assert_allclose(functional, [1, 1, 2.5, 1, 3.5])
    assert_allclose(geometric, [2, 2, 5, 2, 7])
    assert_allclose(model.margins(X[:1], ["yes"]).geometric, -2)
    with pytest.raises(ValueError, match="'maybe'] of y are not in the classes"):
        model.margins(X[:1], ["maybe"])


@settings(max_examples=40)
@given(n=st.sampled_from([6, 12, 25, 700]), d=st.integers(1, 8), seed=st.integers(0, 999))
def test_hard_margin_exists_exactly_when_a_linear_program_says_so(n, d, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X[:, 0] + rng.choice([0, 0.02, 1]) * rng.normal(size=n)
    y = (scores > np.median(scores)).astype(int)
    rows = (1 - 2 * y)[:, None] * np.c_[X, np.ones(n)]
    model = SVC(C=np.inf, kernel="linear")
    if linprog(np.zeros(d + 1), rows, -np.ones(n), bounds=(None, None)).success:
        assert model.fit(X, y).margins(X, y).functional.min() == pytest.approx(1, abs=2e-3)
    else:
        with pytest.raises(ValueError, match="Classes 0 and 1 cannot be separated"):
            model.fit(X, y)


@pytest.mark.parametrize("n", [40, 800])
@pytest.mark.parametrize("units", [INCOME_AND_AGE, ([1e7, 1], [1.7e9, 0]), ([1, 1e-9], [0, 0])])
def test_hard_margin_on_unscaled_columns(n, units, rng):
    Z = rng.normal(size=(n, 2))
    X, y = Z * units[0] + units[1], Z.sum(1) > 0
    model = SVC(C=np.inf, kernel="linear").fit(X, y)
    assert_optimal(model, X, y, decisions=X @ model.coef_[0] + model.intercept_)
    with pytest.raises(ValueError, match="cannot be separated"):
        model.fit(X, Z.prod(1) > 0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_hard_margin_refuses_a_row_with_two_labels(kernel, rng):
    X, y = noisy(rng, 30, 3)
    with pytest.raises(ValueError, match="cannot be separated"):
        SVC(C=np.inf, kernel=kernel).fit(np.r_[X, X[:1]], np.r_[y, 1 - y[0]])


def test_margins_with_many_classes_are_the_least_of_their_pairs(rng):
    X, y = noisy(rng, 90, 3, 3)
    model = SVC(kernel="linear").fit(X, y)
    wanted = np.full(90, np.inf)
    for (a, b), w, offset in zip(
        [(0, 1), (0, 2), (1, 2)], model.coef_, model.intercept_, strict=True
    ):
        distances = (X @ w + offset) / np.linalg.norm(w)
        wanted = np.minimum(wanted, np.select([y == a, y == b], [distances, -distances], np.inf))
    assert_allclose(model.margins(X, y).geometric, wanted, 1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n", [150, 700])
def test_sparse_rows(kernel, n, rng, tmp_path):
    X, y = documents(rng, n + 50)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    model = SVC(kernel=kernel, gamma=0.2).fit(X[:n], y[:n])
    assert_optimal(model, X[:n], y[:n])
    wanted = naive_kernel(model, X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    fastml.save(model, tmp_path / "model")
    loaded = fastml.load(tmp_path / "model")
    assert sp.issparse(loaded.support_vectors_)
    assert_allclose(loaded.decision_function(X), wanted, atol=1e-9)
    assert_allclose(model.decision_function(X.toarray()), wanted, atol=1e-9)


@pytest.mark.parametrize("cls", [SVC, SVR])
@pytest.mark.parametrize("n", [100, 900])
def test_precomputed_and_callable_kernels(cls, n, rng):
    X, y = noisy(rng, n + 30, 3, 3)
    named = cls(gamma=0.3, tol=1e-7).fit(X[:n], y[:n])
    values, method = naive_kernel(named, X, X[:n]), "predict" if cls is SVR else "decision_function"
    stored = cls(kernel="precomputed", tol=1e-7).fit(values[:n], y[:n])
    called = cls(kernel=lambda A, B: naive_kernel(named, A, B), tol=1e-7).fit(X[:n], y[:n])
    assert_allclose(getattr(stored, method)(values), getattr(named, method)(X), atol=1e-5)
    assert_allclose(getattr(called, method)(X), getattr(named, method)(X), atol=1e-5)
    assert cross_val_score(stored, values[:n], y[:n], cv=2).min() > 0
    with pytest.raises(ValueError, match="square matrix"):
        stored.fit(values, y)
    with pytest.raises(ValueError, match="one value for each pair"):
        cls(kernel=lambda A, B: A).fit(X, y)


@pytest.mark.parametrize("cls", [SVC, SVR])
def test_a_weight_counts_as_copies(cls, rng):
    (X, y), copies = noisy(rng, 80, 3), rng.integers(0, 4, 80)
    weighted = cls(tol=1e-8).fit(X, y, copies)
    repeated = cls(tol=1e-8).fit(X.repeat(copies, 0), y.repeat(copies))
    assert_allclose(weighted.dual_objective_, repeated.dual_objective_)
    assert_allclose(weighted.intercept_, repeated.intercept_, atol=1e-6)
    assert copies[weighted.support_].all()
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)


@pytest.mark.parametrize(("n", "kernel"), [(120, "rbf"), (1400, "rbf"), (2500, "linear")])
@pytest.mark.parametrize("absent", range(3))
def test_a_class_without_weight_is_never_predicted(n, kernel, absent, rng):
    X, y = noisy(rng, n, 3, 3)
    model = SVC(kernel=kernel, probability=True, random_state=0).fit(X, y, y != absent)
    without = SVC(kernel=kernel).fit(X[y != absent], y[y != absent])
    assert (model.predict(X) == without.predict(X)).mean() > 0.995
    assert absent not in model.predict(X) and model.predict_proba(X)[:, absent].max() < 1e-5


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("gamma", ["scale", 0.3])
def test_an_offset_column_changes_nothing(wrap, gamma, rng):
    X, y = documents(rng, 700)
    X = X.toarray()
    X[:, -1] = rng.integers(0, 3, 700)
    moved = X + np.r_[np.zeros(401), 1.7e9]
    wanted = SVC(gamma=1 / X.var(0).sum() if gamma == "scale" else gamma).fit(X, y)
    found = SVC(gamma=gamma).fit(wrap(moved), y).decision_function(wrap(moved))
    assert_allclose(found, wanted.decision_function(X), atol=3e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_clumps_far_apart_keep_their_detail(dtype, rng):
    X, y = noisy(rng, 900, 2)
    X = (X + 1e5 * rng.integers(0, 3, (900, 1))).astype(dtype)
    model = SVC(gamma=1.0).fit(X, y)
    assert_allclose(model.decision_function(X), assert_optimal(model, X, y), atol=1e-6)


@pytest.mark.parametrize("cls", [SVC, SVR])
def test_far_rows_spoil_nothing(cls, rng):
    X, y = noisy(rng, 90, 3)
    X[30:] = 1e20
    assert_optimal(cls(gamma=0.5).fit(X[:31], y[:31]), X[:31], y[:31])
    for kernel in KERNELS:
        weighted = cls(kernel=kernel, gamma=0.5).fit(X, y, np.arange(90) < 30)
        assert_optimal(weighted, X[:30], y[:30])


def test_gamma_counts_the_empty_columns_of_sparse_rows(rng):
    X = sp.random_array((20, 2000), density=0.005, rng=rng, format="csr")
    assert_allclose(SVC().fit(X, np.arange(20) % 2)._gamma, 1 / 2000 / X.toarray().var())


def test_targets_in_any_unit_and_origin(rng):
    X = rng.normal(size=(700, 2))
    y = np.sin(X.sum(1))
    wanted = SVR().fit(X, y).predict(X)
    assert_allclose(SVR().fit(X, y + 1e9).predict(X) - 1e9, wanted, atol=3e-3)
    for unit in 1e-9, 1e14:
        scaled = SVR(C=unit, epsilon=0.1 * unit).fit(X, y * unit)
        assert_allclose(scaled.predict(X) / unit, wanted, atol=3e-3)


@pytest.mark.parametrize("kernel", [*KERNELS, lambda A, B: A @ B.T])
def test_constant_rows_or_targets(kernel):
    X = np.arange(12.0).reshape(6, 2)
    flat = SVR(kernel=kernel).fit(X, np.full(6, 7.5))
    assert len(flat.support_) == 0 and flat.predict(X).tolist() == [7.5] * 6
    assert SVC(kernel=kernel).fit(X * 0 + 0.1, [0, 1, 1, 1, 1, 0]).predict(X * 0 + 0.1).all()


def test_float32_and_any_batch_size_give_the_same_decisions(rng):
    X, y = noisy(rng, 1500, 6)
    X = X.astype("f4")
    model = SVC(gamma=0.2).fit(X, y)
    whole = model.decision_function(X)
    assert_allclose(whole, assert_optimal(model, X, y), atol=1e-4)
    assert_array_equal([model.decision_function(row[None])[0] for row in X[:20]], whole[:20])
    assert_allclose(model.decision_function(X[:1] + np.float32(3e38)), model.intercept_)


def test_rows_on_the_boundary_get_the_label_of_their_decision(rng):
    X, y = noisy(rng, 1500, 3)
    model = SVC().fit(X, y)
    low, high = (X[model.predict(X) == label][:300] for label in (0, 1))
    for _ in range(32):
        middle = (low + high) / 2
        is_high = model.decision_function(middle)[:, None] > 0
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    assert_array_equal(model.predict(np.r_[low, high]), np.repeat([0, 1], 300))


@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_are_calibrated_as_well_as_scikit_learns(k, rng):
    X, y = noisy(rng, 2400, 3, k)
    model = SVC(probability=True, random_state=0).fit(X[:400], y[:400])
    with warnings.catch_warnings(action="ignore"):
        peer = theirs.SVC(probability=True, random_state=0).fit(X[:400], y[:400]).predict_proba(X)
    chances = model.predict_proba(X)
    assert_allclose(chances.sum(1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), chances)
    assert abs(chances - peer).mean() < 0.02
    assert log_loss(y[400:], chances[400:]) < log_loss(y[400:], peer[400:]) + 0.01
    assert not hasattr(SVC().fit(X[:50], y[:50]).set_params(probability=True), "predict_proba")


def test_probabilities_ignore_class_weights_and_the_scale_of_small_weights(rng):
    X = rng.normal(size=(300, 2))
    y = X[:, 0] + rng.normal(size=300) > 1.7
    model = SVC(probability=True, random_state=0)
    wanted = model.fit(X, y).predict_proba(X)
    model.set_params(C=256).fit(X, y, np.full(300, 1 / 256))
    assert_allclose(model.predict_proba(X), wanted, atol=1e-6)
    balanced = model.set_params(C=1, class_weight="balanced").fit(X, y).predict_proba(X)
    assert balanced[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize("n", [90, 900])
def test_held_out_decisions_are_those_of_a_fit_without_the_fold(n, rng):
    (X, y), folds = noisy(rng, n, 3, 3), rng.integers(0, 2, n)
    limits = Settings(1e-5, -1, True, 1e8)
    found = svm_training.held_out_decisions(X, Kernel("rbf"), y, 3, np.ones(n), limits, folds)
    peer = theirs.SVC(gamma=1, tol=1e-5, decision_function_shape="ovo")
    wanted = peer.fit(X[folds == 0], y[folds == 0]).decision_function(X)
    wanted = np.take_along_axis(wanted, np.array([[0, 1], [0, 2], [1, 2]])[y], axis=1)
    assert_allclose(found[folds == 1], wanted[folds == 1], atol=1e-3)


@pytest.mark.kernels
def test_sigmoid_and_coupling_solve_their_problems(rng):
    is_first = rng.random(200) < 0.3
    decisions = 40 * (rng.normal(size=200) + 2 * is_first)
    wanted = np.where(is_first, 1 - 1 / (is_first.sum() + 2), 1 / ((~is_first).sum() + 2))

    def loss(line):
        scores = line[0] * decisions + line[1]
        return wanted @ np.logaddexp(0, scores) + (1 - wanted) @ np.logaddexp(0, -scores)

    found = svm_probability._fit_sigmoids(decisions, np.zeros(200, int), is_first, np.ones(200), 1)
    assert loss(np.ravel(found)) <= minimize(loss, [0, 0]).fun + 1e-9
    chances = np.array([0.1, 0.2, 0.3, 0.4])
    odds = np.log([[a / b] for a, b in itertools.combinations(chances, 2)])
    assert_allclose(svm_probability.probabilities(odds, -np.ones(6), np.zeros(6), 4), [chances])


@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "n_support_", "intercept_"])
def test_damaged_state_is_refused(name, rng):
    X, y = noisy(rng, 60, 3, 3)
    model = pickle.loads(pickle.dumps(SVC().fit(X, y)))
    setattr(model, name, getattr(model, name)[..., :-1])
    with pytest.raises(ValueError, match="do not match"):
        model.predict(X)


def test_changing_a_parameter_leaves_the_fitted_kernel(rng):
    X, y = noisy(rng, 60, 3)
    model = SVR().fit(X, y)
    assert_array_equal(copy.copy(model).set_params(kernel="poly").predict(X), model.predict(X))


def test_progress_is_shown(rng, capsys):
    SVC(verbose=True).fit(*noisy(rng, 1200, 3, 3))
    assert "300/300" in capsys.readouterr().err
