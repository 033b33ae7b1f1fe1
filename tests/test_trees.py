import html
import io
import pickle
import re

import naive_trees
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.tree
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastml
from fastml._drivers.sorting import argsort
from fastml.metrics import entropy, gain_ratio, information_gain
from fastml.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ID3Classifier,
    export_graphviz,
    export_text,
)

# Tests marked `kernels` give dense tables a categorical column, so that they share one compile.
seeds = st.integers(0, 2**32)
CRITERIA = ["gini", "entropy", "squared_error", "poisson"]


def tree_for(criterion, **params):
    cls = DecisionTreeClassifier if criterion in ("gini", "entropy") else DecisionTreeRegressor
    return cls(criterion=criterion, random_state=0, **params)


def awkward(rng, n_rows, criterion, n_outputs=1):
    """Columns: smooth, few values, mostly 0, with gaps, and categories with gaps."""
    X = rng.normal(size=(n_rows, 5))
    X[:, 1], X[:, 4] = X[:, 1].round(), rng.integers(5, size=n_rows)
    X[rng.random(n_rows) < 0.7, 2] = 0
    signal = X @ (rng.normal(size=(5, n_outputs)) * rng.choice([0, 0.3, 3]))
    y = signal - signal.mean(0) + rng.normal(size=signal.shape)
    X[:, 3:][rng.random((n_rows, 2)) < 0.2] = np.nan
    if criterion in ("gini", "entropy"):
        return X, np.digitize(y, np.arange(rng.integers(1, 4)) - 0.5)
    return X, y.clip(0) + np.eye(n_rows, 1) if criterion == "poisson" else y


def noisy(rng, n_rows, n_columns=5):
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32).astype(float)
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) / 2


def assert_optimal(model, X, y, weights, categorical, least_rows=1):
    tree, visits = model.tree_, model.decision_path(X).toarray().T.astype(bool) & (weights > 0)
    risks = tree.impurity * tree.weighted_n_node_samples
    assert_array_equal(visits.sum(1), tree.n_node_samples)
    for node, rows in enumerate(visits):
        own = y[rows], weights[rows], model.criterion
        assert_allclose(risks[node], naive_trees.risk(*own), 1e-9, 1e-9)
        if tree.children_left[node] >= 0:
            found = risks[tree.children_left[node]] + risks[tree.children_right[node]]
            best = naive_trees.least_risk(X[rows], *own, categorical, least_rows)
            assert_allclose(found, best, 1e-9, 1e-9)


@pytest.mark.kernels
@given(seeds, st.sampled_from(CRITERIA), st.sampled_from([7, 40, 130]), st.integers(1, 2))
def test_every_split_is_the_best_there_is(seed, criterion, n_rows, n_outputs):
    rng = np.random.default_rng(seed)
    X, y = awkward(rng, n_rows, criterion, n_outputs)
    weights = rng.choice([0, 0.1, 1, 7.3], n_rows) + np.eye(n_rows)[0]
    if criterion != "poisson":  # its best set need not be a run, since no mean may be 0
        model = tree_for(criterion, max_depth=2, categorical_features=[4]).fit(X, y, weights)
        assert_optimal(model, X, y, weights, [4])
    least_rows = int(rng.integers(1, 6))
    X = np.c_[X, np.ones(n_rows)]
    model = tree_for(criterion, max_depth=2, min_samples_leaf=least_rows, categorical_features=[5])
    assert_optimal(model.fit(X, y, weights), X, y, weights, [], least_rows)


@pytest.mark.parametrize("criterion", CRITERIA)
@given(seeds, st.sampled_from([300, 5000]), st.sampled_from([0, 0.05, 1]))
def test_no_threshold_is_lost_in_a_large_node(criterion, seed, n_rows, strength):
    rng = np.random.default_rng(seed)
    X = rng.permuted(np.tile(np.arange(n_rows * 1.0), (3, 1)), axis=1).T.copy()
    y = np.exp(strength * np.sin(X[:, 0] * 9 / n_rows) + rng.normal(size=n_rows))
    y = y if criterion in ("squared_error", "poisson") else y.astype(int).clip(0, seed % 5 + 1)
    weights, ours = rng.exponential(size=n_rows), tree_for(criterion, max_depth=1)
    theirs = getattr(sklearn.tree, type(ours).__name__)(criterion=criterion, max_depth=1)
    ours, theirs = (model.fit(X, y, weights).tree_ for model in (ours, theirs))
    assert (ours.feature[0], ours.threshold[0]) == (theirs.feature[0], theirs.threshold[0])
    assert_allclose(ours.impurity, theirs.impurity, 1e-7, 1e-9)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.05},
        {"min_samples_split": 300},
        {"min_weight_fraction_leaf": 0.04},
        {"max_leaf_nodes": 14},
        {"min_impurity_decrease": 0.01},
        {"ccp_alpha": 0.01},
    ],
    ids=str,
)
def test_limits_give_the_tree_of_scikit_learn(criterion, limit, rng):
    X, y = noisy(rng, 1500)
    y = np.exp(y / 3) if criterion in ("squared_error", "poisson") else np.digitize(y, [-1, 1])
    weights, ours = rng.random(1500) + 0.5, tree_for(criterion, **limit)
    theirs = getattr(sklearn.tree, type(ours).__name__)(criterion=criterion, **limit)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_array_equal(ours.decision_path(X).sum(1), theirs.decision_path(X).sum(1))


def test_cost_path_is_that_of_scikit_learn_and_each_step_removes_leaves(rng):
    X, y = noisy(rng, 200)
    ours = DecisionTreeRegressor(max_depth=5, min_samples_leaf=4)
    path = ours.cost_complexity_pruning_path(X, y)
    theirs = sklearn.tree.DecisionTreeRegressor(max_depth=5, min_samples_leaf=4)
    wanted = theirs.cost_complexity_pruning_path(X, y)
    assert_allclose(path, [wanted.ccp_alphas, wanted.impurities], atol=1e-10)
    sizes = [ours.set_params(ccp_alpha=a).fit(X, y).get_n_leaves() for a in path["ccp_alphas"]]
    assert (np.diff(sizes) < 0).all() and sizes[-1] == 1


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 2: 0}])
def test_class_weights_are_those_of_scikit_learn(class_weight, rng):
    X, y = noisy(rng, 600)
    classes = DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier
    models = [cls(max_depth=2, class_weight=class_weight) for cls in classes]
    assert_allclose(*[model.fit(X, np.digitize(y, [-1, 1])).predict_proba(X) for model in models])


@pytest.mark.parametrize(
    "criterion", [pytest.param("gini", marks=pytest.mark.kernels), "squared_error"]
)
@given(seeds, st.sampled_from([None, 2]), st.sampled_from([1, 3]))
def test_sparse_rows_give_the_same_tree(criterion, seed, max_features, least_rows):
    rng = np.random.default_rng(seed)
    X, y = awkward(rng, 200, criterion)
    X = np.hstack([X * (rng.random(X.shape) < 0.3), np.zeros((200, 1)), np.ones((200, 1))])
    model = tree_for(criterion, max_features=max_features, min_samples_leaf=least_rows)
    dense = clone(model).set_params(categorical_features=[6]).fit(X, y)
    wanted = export_text(dense, max_depth=None), dense.apply(X)
    assert export_text(model.fit(sp.csr_array(X), y), max_depth=None) == wanted[0]
    assert_array_equal(model.apply(sp.csr_array(X)), wanted[1])


@pytest.mark.kernels
def test_rows_that_are_nearly_empty_end_as_dense_ones_do(rng):
    X = rng.choice([0, -2, -1, 1, 2, np.nan], (700, 400), p=[0.995] + [0.001] * 5)
    model = tree_for("gini").set_params(categorical_features=None)
    model.fit(sp.csr_array(X[:500]), rng.integers(9, size=500))
    assert X[X != 0].size < 0.02 * 700 * np.count_nonzero(model.feature_importances_)
    assert_array_equal(model.apply(sp.csr_array(X)), model.apply(X))


@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("n_rows", "width"), [(30_000, 4), (6000, 150)])
def test_rows_end_alike_in_any_layout_and_block(wrap, n_rows, width, rng):
    X = rng.integers(-2, 3, (n_rows, width)) * 1.0
    X[n_rows // 2 :: 3, 1] = np.nan
    model = DecisionTreeRegressor(random_state=0).fit(X[-200:], np.nansum(X[-200:, :3], axis=1))
    tree, nodes = model.tree_, np.zeros(n_rows, int)
    for _ in range(tree.max_depth):
        values = X[np.arange(n_rows), tree.feature[nodes]]
        is_left = (values <= tree.threshold[nodes]) | np.isnan(values) & tree.missing_go_to_left[
            nodes
        ]
        children = np.where(is_left, tree.children_left[nodes], tree.children_right[nodes])
        nodes = np.where(children < 0, nodes, children)
    assert_array_equal(model.apply(wrap(X)), nodes)


@pytest.mark.parametrize("cls", [DecisionTreeClassifier, ID3Classifier])
@pytest.mark.parametrize("criterion", ["entropy", "gain_ratio"])
def test_a_tree_that_threads_share_is_the_one_grown_in_one_piece(cls, criterion, rng):
    X, y = noisy(rng, 30_000, 8)
    X[:, 3] = (X[:, 2] * 30).round()
    model = cls(criterion=criterion, categorical_features=[3], random_state=0)
    shared = export_text(model.fit(X, y > 0), max_depth=None)
    assert model.score(X, y > 0) == 1
    with fastml.config_context(n_threads=1):  # a limit on leaves keeps subtrees together
        model.set_params(max_leaf_nodes=10**6).fit(X, y > 0)
    assert export_text(model, max_depth=None) == shared


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_categories", [12, 700])
def test_one_split_parts_many_categories(n_classes, n_categories, rng):
    X = rng.integers(n_categories, size=(3000, 1)) * 1.0
    y = rng.integers(n_classes, size=n_categories)[X[:, 0].astype(int)]
    model = DecisionTreeClassifier(categorical_features="all").fit(X, y)
    assert model.get_n_leaves() == n_classes and model.score(X, y) == 1


def test_gain_ratio_passes_over_an_identifier():
    rows = pd.DataFrame(
        {"id": list("abcdefgh"), "good": list("xxxxyyyy"), "poor": list("uvuvuvuv")}
    )
    y = [0, 0, 0, 0, 1, 1, 1, 1]
    assert ID3Classifier().fit(rows, y).tree_.feature[0] == 0
    assert ID3Classifier(criterion="gain_ratio").fit(rows, y).tree_.feature[0] == 1


@given(seeds)
def test_id3_takes_the_column_that_the_public_measures_pick(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers([2, 3, 5, 9], size=(60, 4)), rng.integers(3, size=60)
    weights = rng.random(60)
    gains, ratios = (
        np.array([measure(x, y, sample_weight=weights) for x in X.T])
        for measure in (information_gain, gain_ratio)
    )
    tree = ID3Classifier(categorical_features="all").fit(X, y, weights).tree_
    assert tree.feature[0] == gains.argmax()
    assert_allclose(tree.impurity[0], entropy(y, sample_weight=weights))
    tree = (
        ID3Classifier(criterion="gain_ratio", categorical_features="all").fit(X, y, weights).tree_
    )
    assert tree.feature[0] == np.where(gains >= gains.mean(), ratios, 0).argmax()


def test_information_of_plain_cases():
    assert entropy(["a", "b", None, np.nan]) == 1.5 and entropy([7]) == 0
    assert information_gain([1, 1, 2, 2], pl.Series(list("aabb"))) == 1
    assert gain_ratio([1, 2, 3, 4], pd.Series(list("aabb"))) == 0.5
    assert gain_ratio([1, 1], [0, 1]) == 0
    with pytest.raises(ValueError, match="attribute has 1 values"):
        information_gain([1], [1, 2])


def test_what_was_not_seen_takes_the_answer_of_the_node_or_of_the_heavier_child():
    X, y = [["a"]] * 2 + [["b"]] * 5 + [["c"]], [0] * 2 + [1] * 5 + [0]
    strangers = [["z"], [None]]
    assert_allclose(ID3Classifier().fit(X, y).predict_proba(strangers), [[3 / 8, 5 / 8]] * 2)
    assert DecisionTreeClassifier().fit(X, y).predict(strangers).tolist() == [1, 1]
    for numbers in [0, 1, 2, 3, 4, 5, 6, 7], [7, 6, 5, 4, 3, 2, 1, 0]:
        model = DecisionTreeClassifier().fit(np.c_[numbers] * 1.0, [0] * 2 + [1] * 6)
        assert model.predict([[np.nan]]) == 1


@pytest.mark.kernels
@given(seeds, st.sampled_from([DecisionTreeClassifier, ID3Classifier, DecisionTreeRegressor]))
def test_pruning_is_that_of_removing_the_best_node_again_and_again(seed, cls):
    X, y = noisy(np.random.default_rng(seed), 160)
    X[:, 2] = (2 * X[:, 2]).round()
    y = y if cls is DecisionTreeRegressor else np.digitize(y, [-1, 1])
    model = cls(categorical_features=[2], max_depth=5, random_state=0).fit(X[:70], y[:70])
    wanted, n_inner = naive_trees.pruned_answers(model, X[70:120], y[70:120], X)
    assert_allclose(model.prune(X[70:120], y[70:120]).predict(X), wanted)
    assert model.tree_.node_count - model.get_n_leaves() == n_inner
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), wanted)


def test_pruning_takes_weights_and_labels_that_fit_did_not_see(rng):
    X, y = noisy(rng, 400)
    labels, weights = np.where(y > 0, "yes", "no"), rng.integers(3, size=200)
    first, second = (ID3Classifier().fit(X[:200], labels[:200]) for _ in range(2))
    first.prune(X[200:], np.where(weights, labels[200:], "new"), weights + (weights == 0))
    second.prune(X[200:].repeat(weights, 0), labels[200:].repeat(weights))
    assert export_text(first) == export_text(second)
    with pytest.raises(ValueError, match="one type"):
        first.prune(X, y > 0)


def test_depth_has_no_limit():
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    model = DecisionTreeClassifier().fit(X, y)
    assert model.get_depth() == 1499 and model.score(X, y) == 1
    assert export_graphviz(model).count("->") == 2998 == model.prune(X, y).tree_.node_count - 1


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(40.0),
        np.arange(40) * 1e-300,
        np.r_[0:37, 254, 255, np.nan],
        np.r_[0:38, 254, 255] - 7.0,
        1 + np.arange(40) * 2.0**-52,
        np.r_[-1e150, np.arange(38), 1e150],
        np.arange(40, dtype="f4") * np.float32(1e-45),
    ],
)
def test_any_two_values_can_be_parted(values, rng):
    y = rng.integers(2, size=40)
    assert DecisionTreeClassifier().fit(values[:, None], y).score(values[:, None], y) == 1


@pytest.mark.parametrize(("offset", "unit", "mass"), [(2.0**30, 1, 1e200), (0, 2.0**-600, 1e-200)])
def test_the_units_of_targets_and_weights_change_no_split(offset, unit, mass, rng):
    X, y = noisy(rng, 300)
    y, model = (y * 64).round(), DecisionTreeRegressor(random_state=0, min_samples_leaf=3)
    wanted = model.fit(X, y).apply(X)
    assert_array_equal(model.fit(X, y * unit + offset, np.full(300, mass)).apply(X), wanted)


def test_options_that_would_change_the_answer_are_refused_by_name():
    for name, value in (
        ("splitter", "random"),
        ("monotonic_cst", [1]),
        ("criterion", "absolute_error"),
    ):
        with pytest.raises(ValueError, match=name):
            DecisionTreeRegressor(**{name: value}).fit([[0]], [0])
    with pytest.raises(ValueError, match="poisson"):
        DecisionTreeRegressor(criterion="poisson").fit([[0], [1]], [1, -1])


def test_text_has_the_names_of_the_user():
    rows = pd.DataFrame(
        {
            "sky": ["sun", "sun", "rain", None, "rain"],
            "day": pd.to_datetime(["2020-01-01", "2020-01-03"] + ["2020-01-01"] * 3),
        }
    )
    y = ["in", "out", "out", "in", "out"]
    assert export_text(ID3Classifier().fit(rows, y)).splitlines() == [
        "|--- sky is missing",
        "|   |--- class: in",
        "|--- sky = rain",
        "|   |--- class: out",
        "|--- sky = sun",
        "|   |--- day <= 2020-01-02 00:00:00",
        "|   |   |--- class: in",
        "|   |--- day >  2020-01-02 00:00:00",
        "|   |   |--- class: out",
    ]
    text = export_text(DecisionTreeClassifier().fit(rows[2:], y[2:]), show_weights=True)
    assert "|--- sky is missing\n|   |--- weights: [1.00, 0.00] class: in\n" in text
    assert "<= 1.50e-09" in export_text(DecisionTreeRegressor().fit([[1e-9], [2e-9]], [0, 1]))


def test_text_of_numbers_is_that_of_scikit_learn(rng):
    X, y = noisy(rng, 300)
    ours, theirs = (
        m.DecisionTreeRegressor(max_depth=2).fit(X, y) for m in (fastml.tree, sklearn.tree)
    )
    assert export_text(ours) == sklearn.tree.export_text(theirs)


def test_names_stay_text_in_graphviz(tmp_path):
    name = 'a"] ; 9 [label="\\N &amp; <b>\\'
    model = ID3Classifier().fit(pd.DataFrame({name: [name, "x"]}), [name, "y"])
    options = dict.fromkeys(["filled", "rounded", "node_ids", "leaves_parallel", "rotate"], True)
    dot = export_graphviz(model, **options)
    strings = r'"((?:[^"\\]|\\.)*)"'
    assert "<b>" not in re.sub(strings, "", dot)
    read = [re.sub(r"\\([^n])", r"\1", html.unescape(text)) for text in re.findall(strings, dot)]
    assert sum(name in text for text in read) == 3 and f"= {name}" in read
    export_graphviz(model, tmp_path / "tree.dot", **options)
    export_graphviz(model, buffer := io.StringIO(), **options)
    assert (tmp_path / "tree.dot").read_text("utf-8") == buffer.getvalue() == dot


@pytest.mark.kernels
@pytest.mark.parametrize("field", ["child", "column", "slots", "rules", "members", "starts"])
@pytest.mark.parametrize("change", [-(10**6), -1, 10**6])
def test_a_damaged_tree_is_refused_or_stays_in_bounds(field, change, rng):
    X, y = rng.integers(90, size=(200, 2)) * 1.0, rng.integers(3, size=200)
    state = ID3Classifier(categorical_features=[0]).fit(X, y).__getstate__()
    part = (
        state["_trees"]["nodes"][field] if field in ("child", "column") else state["_trees"][field]
    )
    part += np.array(change).astype(part.dtype)
    try:
        (model := ID3Classifier()).__setstate__(state)
    except ValueError as error:
        assert "not consistent" in str(error)
    else:
        assert model.predict_proba(X).shape == (200, 3)


@pytest.mark.kernels
@given(seeds, st.sampled_from([0, 1, 17, 3000]), st.integers(0, 3))
def test_radix_sort_is_a_stable_sort(seed, size, kind):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=size) * [1, 10.0 ** rng.integers(-320, 308, size), 1e-7, 1][kind]
    values = [values, values, values + 1e9, rng.choice([-np.inf, -0.0, 0, 1, np.inf], size)][kind]
    order, keys = argsort(values)
    assert_array_equal(order, np.argsort(values, stable=True))
    assert_array_equal(keys[1:] == keys[:-1], values[order][1:] == values[order][:-1])


def test_radix_sort_in_blocks(rng):
    values = np.where(rng.random(600_000) < 0.4, 0.5, rng.random(600_000))
    assert_array_equal(argsort(values).order, np.argsort(values, stable=True))


def test_rows_past_two_billion_cells_are_read_where_they_lie():
    X = np.zeros((12_000, 200_000), np.uint8)  # pages that are never written take no memory
    X[-1, 5] = 1
    model = DecisionTreeClassifier().fit(X[-2:], [0, 1])
    assert_array_equal(np.flatnonzero(model.predict(X)), [len(X) - 1])
