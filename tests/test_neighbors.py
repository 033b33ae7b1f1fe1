import copy

import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import fastml
from fastml.neighbors import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    KNeighborsTransformer,
    NearestNeighbors,
)


def both(cls, X, y=None, **params):
    theirs = getattr(sklearn.neighbors, cls.__name__)
    return cls(**params).fit(X, y), theirs(**params).fit(X, y)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(150, 4))
    return X, (X[:, :3] + rng.normal(size=(150, 3))).argmax(1), rng.normal(size=(40, 4))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"algorithm": "brute"},
        {"algorithm": "kd_tree", "p": 1},
        {"algorithm": "ball_tree", "p": 3},
        {"p": np.inf},
        {"metric": "cosine", "radius": 0.2},
        {"metric": "sqeuclidean", "n_jobs": 1},
        {"metric": "nan_euclidean"},
    ],
)
def test_searches_and_graphs_agree_with_scikit_learn(params, data):
    X, _, Q = data
    if params.get("metric") == "nan_euclidean":
        X[::3, 0] = Q[::4, 1] = np.nan
    ours, theirs = both(NearestNeighbors, X, **params)
    assert ours.effective_metric_ == theirs.effective_metric_
    for queries in Q, None:
        assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))
        for method in "kneighbors_graph", "radius_neighbors_graph":
            for mode in "distance", "connectivity":
                got, wanted = (getattr(m, method)(queries, mode=mode) for m in (ours, theirs))
                assert type(got) is type(wanted)
                assert_allclose(got.toarray(), wanted.toarray())
        got, wanted = (m.radius_neighbors(queries, sort_results=True) for m in (ours, theirs))
        assert_array_equal(np.concatenate(got[1]), np.concatenate(wanted[1]))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_discrete_metrics_are_in_scikit_learns_units(metric, rng):
    X = rng.random((80, 10)) < 0.4
    ours, theirs = both(NearestNeighbors, X, metric=metric, radius=0.3)
    assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0])
    assert (ours.radius_neighbors_graph() != theirs.radius_neighbors_graph()).nnz == 0


def test_a_row_is_not_its_own_neighbour_among_duplicates():
    rows = NearestNeighbors(n_neighbors=2).fit(np.zeros((5, 1))).kneighbors(return_distance=False)
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformer_agrees_with_scikit_learn(mode, data):
    X, _, Q = data
    ours, theirs = both(KNeighborsTransformer, X, mode=mode)
    for queries in X, Q:
        assert_array_equal(ours.transform(queries).indices, theirs.transform(queries).indices)
        assert_allclose(ours.transform(queries).data, theirs.transform(queries).data)


@pytest.mark.kernels
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_predictions_agree_with_scikit_learn(weights, outputs, data):
    X, y, Q = data
    Q[:5], y = X[:5], y if outputs == 1 else np.c_[y, y[::-1]]
    for cls in KNeighborsRegressor, KNeighborsClassifier:
        ours, theirs = both(cls, X, y, n_neighbors=4, weights=weights)
        assert_allclose(ours.predict(Q), theirs.predict(Q))
        assert_allclose(ours.predict(None), theirs.predict(None))
        if cls is KNeighborsRegressor or outputs == 1:
            mass = np.arange(40)
            assert_allclose(ours.score(Q, y[:40], mass), theirs.score(Q, y[:40], mass))
    assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q))


def test_tie_breaks():
    X = np.array([1, 2, 3, 4, 5, 6, 7, 90, 91, 92.0])[:, None]
    y = list("dbcaabc") + list("ccd")  # among the first seven, a, b and c have two votes each

    def vote(rule, seed=0):
        return (
            KNeighborsClassifier(7, tie_break=rule, random_state=seed).fit(X, y).predict([[0]])[0]
        )

    assert [vote("lowest"), vote("nearest"), vote("prior")] == ["a", "b", "c"]
    counts = np.unique([vote("random", seed) for seed in range(300)], return_counts=True)
    assert counts[0].tolist() == ["a", "b", "c"] and counts[1].min() > 70


def test_a_random_tie_break_is_the_same_in_any_batch(data):
    X, y, Q = data
    model = KNeighborsClassifier(2, tie_break="random").fit(X, y)
    assert_array_equal(model.predict(Q), [model.predict([q])[0] for q in Q])


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("cls", [KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors])
def test_partial_fit_equals_one_fit(cls, wrap, data, tmp_path):
    X, y, Q = data
    order = np.argsort(-y, kind="stable")  # each new class sorts before those already seen
    X, y = X[order], y[order]
    params = {"tie_break": "prior"} if cls is KNeighborsClassifier else {}
    online, whole = cls(**params), cls(**params).fit(X, y)
    for batch in np.split(np.arange(150), [1, 2, 9, 70, 71, 140]):
        buffer = X[batch]
        fastml.save(online.partial_fit(wrap(buffer), y[batch]), tmp_path / "model")
        buffer[:] = 0
    for model in online, fastml.load(tmp_path / "model"):
        assert_allclose(model.kneighbors(), whole.kneighbors())
        for method in {"predict", "predict_proba"} & set(dir(cls)):
            assert_allclose(getattr(model, method)(Q), getattr(whole, method)(Q))


def test_partial_fit_with_classes_named_ahead():
    model = KNeighborsClassifier(1).partial_fit([[0]], ["b"], classes=["a", "b"])
    assert model.predict_proba([[0]]).tolist() == [[0, 1]]
    assert model.partial_fit([[5]], ["longer"]).predict([[4], [1]]).tolist() == ["longer", "b"]
    with pytest.raises(ValueError, match="one type"):
        model.partial_fit([[1]], [3])
    assert model.n_samples_fit_ == 2


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("cls", [KNeighborsClassifierCV, KNeighborsRegressorCV])
def test_each_k_scores_as_a_separate_fit_would(cls, weights, data):
    X, y, _ = data
    theirs = getattr(sklearn.neighbors, cls.__name__.removesuffix("CV"))
    models = [theirs(k, weights=weights) for k in range(1, 7)]
    chosen = cls(6, weights=weights).fit(X[:50], y[:50], X[50:], y[50:])
    assert_allclose(chosen.scores_, [m.fit(X[:50], y[:50]).score(X[50:], y[50:]) for m in models])
    assert_allclose(chosen.predict(X), models[chosen.scores_.argmax()].predict(X))

    score = sklearn.metrics.r2_score if "Reg" in cls.__name__ else sklearn.metrics.accuracy_score
    wanted = [score(y[:50], cross_val_predict(m, X[:50], y[:50], cv=LeaveOneOut())) for m in models]
    assert_allclose(cls(6, weights=weights).fit(X[:50], y[:50]).scores_, wanted)


def test_a_validation_label_that_training_lacks_is_a_miss():
    model = KNeighborsClassifierCV().fit([[0], [9]], ["a", "c"], [[0], [9]], ["a", "b"])
    assert model.scores_.tolist() == [0.5, 0.5]


def test_regression_on_targets_far_from_zero(data):
    X, y, Q = data
    far, near = (KNeighborsRegressorCV().fit(X, y + shift) for shift in (1e9, 0))
    assert_allclose(far.scores_, near.scores_, 1e-9)
    assert_allclose(far.predict(Q) - 1e9, near.predict(Q), atol=1e-6)


def test_a_row_that_shares_no_column_with_any_other_still_gets_an_answer():
    model = KNeighborsRegressor(2, metric="nan_euclidean", weights="distance")
    assert model.fit([[1, None], [2, None]], [1, 3]).predict([[None, 0]]) == 2


def test_categorical_frame():
    X = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "wind": [True, False, True, False]})
    model = KNeighborsClassifier(1, metric="hamming").fit(X, list("abcd"))
    assert model.predict(X[::-1]).tolist() == list("dcba")
    assert_array_equal(
        model.kneighbors(X[:1], 4)[0], naive.distances([[0], [0.5], [0.5], [1]], [[0]])
    )


def test_a_row_that_is_left_out_does_not_count_towards_the_prior(rng):
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 2
    refitted = cross_val_predict(KNeighborsClassifier(2, tie_break="prior"), X, y, cv=LeaveOneOut())
    assert KNeighborsClassifierCV(2, tie_break="prior").fit(X, y).scores_[1] == np.mean(
        refitted == y
    )


@pytest.mark.kernels
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_large_power_neither_overflows_nor_underflows(algorithm, scale, rng):
    X = rng.normal(size=(100, 11))
    distances, rows = (
        NearestNeighbors(p=100, algorithm=algorithm).fit(X * scale).kneighbors(X * scale)
    )
    naive.assert_nearest(
        (distances / scale, rows), naive.distances(X, X, "minkowski", 100), np.arange(100), 5
    )


def test_a_model_that_outgrows_a_scan_moves_to_a_tree(rng):
    X = rng.normal(size=(40_000, 9))
    online, whole = (
        NearestNeighbors().partial_fit(X[:9]).partial_fit(X[9:]),
        NearestNeighbors().fit(X),
    )
    assert type(online._index) is type(whole._index) is fastml.index.KDTreeIndex
    assert_array_equal(online.kneighbors(X[:20]), whole.kneighbors(X[:20]))


def test_a_copy_learns_on_its_own():
    model = KNeighborsClassifier(1).partial_fit([[0]], [0], classes={0, 1}).partial_fit([[1]], [0])
    other = copy.copy(model).partial_fit([[9]], [1])
    assert (model.predict([[9]]), other.predict([[9]])) == (0, 1)


def test_a_misspelt_weighting_after_fit_is_refused(data):
    with pytest.raises(ValueError, match="unifrom"):
        KNeighborsRegressor().fit(*data[:2]).set_params(weights="unifrom").predict(data[2])


@pytest.mark.parametrize("is_graph", [False, True])
def test_precomputed_distances_give_what_the_rows_give(is_graph, data, tmp_path):
    X, y, Q = data
    X[1] = X[0]  # a stored zero is a neighbour
    given = KNeighborsTransformer(n_neighbors=20).fit(X).transform if is_graph else None
    given = given or (lambda rows: naive.distances(X, rows, "euclidean", 2))
    fastml.save(KNeighborsClassifier(metric="precomputed").fit(given(X), y), tmp_path / "model")
    model, plain = fastml.load(tmp_path / "model"), KNeighborsClassifier().fit(X, y)
    for distances, rows in (given(Q), Q), (None, None):
        assert_array_equal(model.predict(distances), plain.predict(rows))
        assert_allclose(model.kneighbors(distances), plain.kneighbors(rows))
        got, wanted = model.radius_neighbors(distances, 0.8), plain.radius_neighbors(rows, 0.8)
        assert_array_equal(np.concatenate(got[1]), np.concatenate(wanted[1]))
    if is_graph:
        assert_allclose(model.kneighbors(given(Q).sorted_indices()), plain.kneighbors(Q))
    refusals = {
        "square": lambda: model.fit(given(Q), y[:40]),
        "Negative": lambda: model.predict(-given(Q)),
        "radius": lambda: model.radius_neighbors(given(Q), -1),
        "150 features": lambda: model.predict(abs(Q)),
        "only 21" if is_graph else "n_samples_fit": lambda: model.kneighbors(None, 150 - is_graph),
    }
    for words, call in refusals.items():
        with pytest.raises(ValueError, match=words):
            call()


def test_precomputed_distances_have_no_partial_fit():
    for cls in KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors:
        model = cls(metric="precomputed")
        assert not hasattr(model, "partial_fit")
        model.fit(1 - np.eye(3), [0, 1, 1]).set_params(metric="euclidean")
        with pytest.raises(AttributeError, match="matrix of distances"):
            model.partial_fit(np.eye(3), [0, 1, 1])


def test_cross_validation_cuts_precomputed_distances_both_ways(data):
    X, y, _ = data
    distances = naive.distances(X, X, "euclidean", 2)
    got = cross_val_predict(KNeighborsRegressor(metric="precomputed"), distances, y)
    assert_allclose(got, cross_val_predict(KNeighborsRegressor(), X, y))
