import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, r2_score
from test_trees import noisy

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.tree import ID3Classifier, export_text

MIXED = {"categorical_features": [4], "random_state": 0}
both = pytest.mark.parametrize("cls", [RandomForestClassifier, RandomForestRegressor])


def problem(cls, rng, n_rows):
    X, y = noisy(rng, n_rows)
    X[:, 4] = X[:, 4].round()
    return X, y if cls is RandomForestRegressor else np.digitize(y, [-1, 1])


def values(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@both
def test_as_accurate_as_scikit_learn(cls, rng):
    X, y = problem(cls, rng, 5000)
    ours, theirs = (
        each(40, random_state=0).fit(X[:1000], y[:1000])
        for each in (cls, getattr(sklearn.ensemble, cls.__name__))
    )
    assert ours.score(X[1000:], y[1000:]) > theirs.score(X[1000:], y[1000:]) - 0.012
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.02)


@both
@pytest.mark.parametrize("limit", [{}, {"min_samples_leaf": 5}, {"max_depth": 6}], ids=str)
def test_at_most_half_the_size_of_scikit_learns(cls, limit, rng):
    X, y = problem(cls, rng, 1500)
    ours, theirs = (
        len(pickle.dumps(each(8, random_state=0, **limit).fit(X, y)))
        for each in (cls, getattr(sklearn.ensemble, cls.__name__))
    )
    assert ours <= theirs / 2


@both
@pytest.mark.kernels
def test_the_forest_is_the_mean_of_trees_on_its_samples(cls, rng):
    X, y = problem(cls, rng, 300)
    model = cls(25, max_depth=4, oob_score=True, **MIXED).fit(X, y)
    each = np.array([values(tree, X) for tree in model.estimators_])
    assert_allclose(values(model, X), each.mean(0), atol=1e-12)
    assert_array_equal(model.apply(X).T, [tree.apply(X) for tree in model])
    assert len(model) == 25 and model[-1] is model.estimators_[24] and cls()
    path, starts = model.decision_path(X)
    assert (path[:, starts[1] : starts[2]] != model.estimators_[1].decision_path(X)).nnz == 0

    counts = np.array([np.bincount(rows, minlength=300) for rows in model.estimators_samples_])
    for tree, own in zip(model.estimators_, counts, strict=True):
        weights = tree.decision_path(X).T @ own
        assert_array_equal(tree.tree_.weighted_n_node_samples, weights)
    left_out = np.array([each[counts[:, i] == 0, i].mean(0) for i in range(300)])
    if cls is RandomForestClassifier:
        assert_allclose(model.oob_decision_function_, left_out)
        assert model.oob_score_ == accuracy_score(y, left_out.argmax(1))
    else:
        assert_allclose(model.oob_prediction_, left_out)
        assert_allclose(model.oob_score_, r2_score(y, left_out))
    measure = accuracy_score if cls is RandomForestClassifier else r2_score
    assert_allclose(model.oob_score_, model.set_params(oob_score=measure).fit(X, y).oob_score_)
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


@pytest.mark.kernels
def test_many_rows_with_gaps_and_rare_categories_follow_the_rules_of_the_nodes(rng):
    X, y = problem(RandomForestClassifier, rng, 600)
    X[:, 0] = np.r_[100:160, rng.integers(51, size=540)]
    X[60:][rng.random((540, 5)) < 0.15] = np.nan
    model = RandomForestClassifier(10, categorical_features=[0], bootstrap=False, random_state=0)
    model.fit(X[20:], y[20:], ~(X[20:, 0] >= 100))  # the high codes are known, and in no set
    tree, found = model[3].tree_, model.apply(X)[:, 3]
    for row, end in zip(X, found, strict=True):
        node = 0
        while tree.children_left[node] >= 0:
            value = row[tree.feature[node]]
            if listed := tree.categories(node):
                goes_right = (None if np.isnan(value) else value) in listed
            elif np.isnan(value):
                goes_right = not tree.missing_go_to_left[node]
            else:
                goes_right = value > tree.threshold[node]
            node = tree.children_left[node] + goes_right
        assert node == end


@pytest.mark.kernels
def test_hard_voting_counts_trees(rng):
    X, y = problem(RandomForestClassifier, rng, 300)
    model = RandomForestClassifier(9, max_depth=3, voting="hard", **MIXED).fit(X, y)
    votes = np.mean([np.eye(3)[tree.predict(X)] for tree in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(X), votes)
    assert_array_equal(model.predict(X), votes.argmax(1))


def test_multiway_trees():
    rows = pd.DataFrame({"colour": ["red", "green", "blue"] * 20, "size": np.arange(60)})
    model = RandomForestClassifier(5, multiway=True, max_features=None).fit(rows, rows["colour"])
    assert type(model.estimators_[0]) is ID3Classifier
    assert "colour = green" in export_text(model.estimators_[0])
    assert model.score(rows, rows["colour"]) == 1


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("cls", "wrap"), [(RandomForestClassifier, sp.csr_array), (RandomForestRegressor, np.asarray)]
)
def test_importances_are_the_loss_from_shuffling_whole_columns(cls, wrap, rng):
    X, y = problem(cls, rng, 200)
    X[abs(X) < 0.3] = 0
    options = MIXED if wrap is np.asarray else {"random_state": 0}
    model, rises = cls(4, oob_importances=True, **options).fit(wrap(X), y), np.zeros(5)

    def loss(tree, X, y):
        return np.mean((tree.predict(X) - y) ** 2 if y.dtype == float else tree.predict(X) != y)

    for tree, drawn in zip(model.estimators_, model.estimators_samples_, strict=True):
        rows = np.setdiff1d(np.arange(200), drawn)
        donors = np.random.default_rng([tree.random_state, 1]).permutation(rows)
        for j in range(5):
            shuffled = np.where(np.arange(5) == j, X[donors], X[rows])
            rises[j] += loss(tree, shuffled, y[rows]) - loss(tree, X[rows], y[rows])
    assert_allclose(model.oob_importances_, rises / 4, atol=1e-12)


@pytest.mark.kernels
@pytest.mark.parametrize("options", [{}, {"min_samples_leaf": 6, "keep_targets": True}], ids=str)
def test_quantiles_are_those_of_the_targets_that_share_leaves(options, rng):
    X, y = problem(RandomForestRegressor, rng, 150)
    X[:3] = X[3]
    model, levels = (
        RandomForestRegressor(7, **MIXED, **options).fit(X, y),
        [0.93, 0.11, 0.52],
    )
    queries = np.vstack([X[:2], noisy(rng, 20)[0]])
    counts = np.array([np.bincount(rows, minlength=150) for rows in model.estimators_samples_]).T
    for found, leaves in zip(
        model.predict_quantiles(queries, levels), model.apply(queries), strict=True
    ):
        shared = (model.apply(X) == leaves) * counts
        weights = (shared / shared.sum(0)).sum(1)
        assert_array_equal(found, np.quantile(y, levels, weights=weights, method="inverted_cdf"))
    assert model.predict_quantiles(queries, 0.5).shape == (22,)


def test_quantiles_of_several_outputs_and_their_refusals(rng):
    X, y = noisy(rng, 200)
    model = RandomForestRegressor(5, max_depth=3, keep_targets=True).fit(X, np.c_[y, y + 10])
    found = model.predict_quantiles(X)
    assert_allclose(found[:, 0] + 10, found[:, 1])
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.predict_quantiles(X, 95)
    with pytest.raises(ValueError, match="keep_targets=True"):
        RandomForestRegressor(5, max_depth=3).fit(X, y).predict_quantiles(X)


@both
def test_a_warm_start_gives_the_forest_of_one_fit(cls, rng):
    X, y = problem(cls, rng, 200)
    model = cls(3, warm_start=True, random_state=0).fit(X, y).set_params(n_estimators=7).fit(X, y)
    assert_array_equal(values(model, X), values(cls(7, random_state=0).fit(X, y), X))
    with pytest.raises(ValueError, match="at least the 7"):
        model.set_params(n_estimators=2).fit(X, y)


def test_weights_set_the_odds_of_being_drawn(rng):
    X, weights = noisy(rng, 300)[0], np.arange(300) % 3
    model = RandomForestClassifier(20, max_samples=0.5, random_state=0).fit(X, weights, weights)
    drawn = np.concatenate(model.estimators_samples_)
    assert len(drawn) == 20 * 150 and not model.predict_proba(X)[:, 0].any()
    assert_allclose(np.bincount(weights[drawn]) / len(drawn), [0, 1 / 3, 2 / 3], atol=0.03)
    with pytest.warns(UserWarning, match="only 1 rows"):
        model.fit(X, weights, weights / 300)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_each_sample_can_be_balanced(bootstrap, rng):
    X, y = noisy(rng, 300)
    model = RandomForestClassifier(3, class_weight="balanced_subsample", bootstrap=bootstrap)
    assert_allclose([tree.tree_.value[0, 0] for tree in model.fit(X, y > 1).estimators_], 0.5)


def test_rows_that_no_tree_left_out_are_not_scored(rng):
    X, y = noisy(rng, 100)
    with pytest.warns(UserWarning, match="every tree"):
        model = RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, y)
    is_scored = ~np.isnan(model.oob_prediction_)
    assert_allclose(model.oob_score_, r2_score(y[is_scored], model.oob_prediction_[is_scored]))
    with pytest.raises(ValueError, match="bootstrap=True"):
        RandomForestRegressor(oob_score=True, bootstrap=False).fit(X, y)
