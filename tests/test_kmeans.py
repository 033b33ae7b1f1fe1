import itertools

import naive
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from fastml._drivers.assignment import label_by_screen
from fastml._drivers.points import DensePoints
from fastml._drivers.seeding import kmeans_plus_plus
from fastml.cluster import KMeans
from fastml.exceptions import ConvergenceWarning

STYLES = {
    "plain": lambda X, rng: X,
    "offset": lambda X, rng: X + np.eye(X.shape[1])[0] * 1e6,
    "tiny": lambda X, rng: X * 1e-30,
    "far clumps": lambda X, rng: X + 1e5 * rng.integers(0, 2, (len(X), 1)),
    "wide column": lambda X, rng: X * (1 + 1e3 * np.eye(X.shape[1])[0]),
    "heavy tails": lambda X, rng: X * np.exp(rng.normal(size=(len(X), 1))),
}


def blobs(rng, n, d, k):
    return 2 * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


@pytest.mark.kernels
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(61, 2, 3), (7000, 3, 45), (1500, 17, 70), (700, 133, 101)]
)
def test_bounds_change_nothing_from_plain_lloyd(style, n, d, k, rng):
    X, weights = STYLES[style](blobs(rng, n, d, 9), rng), rng.uniform(0.1, 2, n)
    model = KMeans(k, init=X[:k], max_iter=6, tol=0).fit(X, sample_weight=weights)
    centres, labels, history = naive.lloyd(X, weights, X[:k], model.n_iter_)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centres, 1e-9, 1e-10 * np.abs(X).max())
    assert_allclose(model.inertia_history_, history, 1e-8)
    assert_allclose(model.inertia_, weights @ ((X - centres[labels]) ** 2).sum(1), 1e-8)


@pytest.mark.kernels
@given(
    seed=st.integers(0, 2**32),
    k=st.sampled_from([1, 2, 17, 33, 140]),
    d=st.sampled_from([1, 2, 16, 25]),
    form=st.sampled_from([np.float64, np.float32, np.uint8, sp.csr_array]),
    rule=st.sampled_from(["farthest", "random", "drop"]),
)
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_every_method_agrees_with_the_fitted_centres(seed, k, d, form, rule):
    rng = np.random.default_rng(seed)
    X, weights = form(rng.integers(0, 4, (1300, d)) * 1.0), rng.integers(0, 3, 1300)
    model = KMeans(k, random_state=seed, empty_cluster=rule).fit(X, sample_weight=weights)
    table = naive.distances(X, model.cluster_centers_).T
    if not sp.issparse(X):  # the route of larger batches
        assert_array_equal(label_by_screen(X, model.cluster_centers_.astype(float)), model.labels_)
    for labels in model.labels_, model.predict(X):
        assert_allclose(table[np.arange(1300), labels], table.min(1), 1e-12, 1e-12)
    assert_allclose(model.transform(X), table, 1e-6, 1e-6)
    inertia = weights @ table.min(1) ** 2
    assert_allclose([model.inertia_, -model.score(X, None, weights)], inertia, 1e-9, 1e-9)
    assert (np.diff(model.inertia_history_) <= 1e-9 * (1 + inertia)).all()


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("tol", [0, 1e-4])
@threadpool_limits.wrap(1, "openmp")  # whose threads spin while other tests need the cores
def test_same_run_as_scikit_learn(wrap, tol, rng):
    X, init = blobs(rng, 4000, 6, 5), rng.normal(size=(12, 6))
    init[0] = 100  # starts empty
    ours, theirs = (
        cls(12, init=init, tol=tol).fit(wrap(X)) for cls in (KMeans, sklearn.cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, 1e-9, 1e-12)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.kernels
@pytest.mark.parametrize("order", "CF")
def test_predict_reads_rows_as_they_are_stored(order, rng):
    X = np.array(rng.integers(0, 3, (203, 9)), float, order=order)  # with many ties
    model = KMeans(11).fit(X)
    model.cluster_centers_ = X[:11].copy()
    assert_array_equal(model.predict(X), ((X[:, None] - X[:11]) ** 2).sum(2).argmin(1))
    for bad, centre in (np.nan, 0), (-np.inf, 0), (1.1e150, 0), (1.1e150, 1e150):
        X[202, 8], model.cluster_centers_[:, 8] = bad, centre
        with pytest.raises(ValueError, match="row 0, column 8"):
            model.predict(X[202:])
        with pytest.raises(ValueError, match="row 202, column 8"):
            model.predict(X)


@pytest.mark.kernels
@pytest.mark.parametrize(("d", "k"), [(70, 300), (133, 40), (133, 130)])
def test_a_screen_labels_as_all_distances_do(d, k, rng):
    X = blobs(rng, 600, d, 9)
    assert_array_equal(label_by_screen(X, X[:k]), naive.distances(X, X[:k]).argmin(0))


def test_bounds_that_start_late_change_nothing(rng):
    X = rng.normal(size=(3000, 50))
    model = KMeans(7, init=X[:7], max_iter=12, tol=0).fit(X)
    assert_array_equal(model.labels_, naive.lloyd(X, np.ones(3000), X[:7], 12)[1])


def test_weights_are_repeated_rows(rng):
    X, counts = blobs(rng, 300, 3, 4), rng.integers(0, 4, 300)
    weighted = KMeans(6, init=X[:6]).fit(X, sample_weight=counts)
    repeated = KMeans(6, init=X[:6]).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_allclose(weighted.inertia_, repeated.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_without_weight_attract_no_centre(init, rng):
    X = np.vstack([rng.normal(size=(30, 2)), rng.normal(1e6, 1, (300, 2))])
    model = KMeans(4, init=init, random_state=0).fit(X, sample_weight=np.arange(330) < 30)
    assert np.abs(model.cluster_centers_).max() < 5


def test_one_far_row_neither_ends_the_run_nor_spoils_a_mean(rng):
    X = blobs(rng, 2000, 2, 3)
    plain = KMeans(6, init=X[:6], tol=0).fit(X)
    spoilt = np.vstack([X, [1e20, 0]])
    model = KMeans(7, init=spoilt[[0, 1, 2, 3, 4, 5, -1]]).fit(spoilt)
    assert model.inertia_ < 1.02 * plain.inertia_
    model = KMeans(7, init=X[:7], tol=0).fit(spoilt)  # the far row passes through a cluster
    means = [spoilt[model.labels_ == c].mean(0) for c in range(7)]
    assert_allclose(model.cluster_centers_, means, 1e-9)


def test_rules_for_an_empty_cluster():
    X, init = np.array([[0.0], [1], [10], [11], [15]]), [[0], [10], [99]]

    def centres(rule, seed=0):
        model = KMeans(3, init=init, empty_cluster=rule, random_state=seed, max_iter=1).fit(X)
        return model.cluster_centers_[:, 0].tolist()

    assert centres("farthest") == [0.5, 10.5, 15]
    assert centres("drop") == [0.5, 12]
    assert {centres("random", seed)[2] for seed in range(30)} == {1, 11, 15}


@pytest.mark.parametrize("wrap", [np.asarray, np.float32, sp.csr_array])
def test_more_clusters_than_distinct_rows(wrap, rng):
    X = wrap(np.repeat(rng.normal(size=(3, 4)), 5000, axis=0))
    with pytest.warns(ConvergenceWarning):
        model = KMeans(5, random_state=0, tol=0).fit(X)
    assert model.inertia_ < 1e-20 and model.n_iter_ < 5


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_cosine_reaches_a_fixed_point_of_spherical_k_means(wrap, rng):
    X = blobs(rng, 900, 5, 4) * np.exp(3 * rng.normal(size=(900, 1)))
    X[0] = 0
    model = KMeans(4, metric="cosine", tol=0, random_state=0).fit(wrap(X))
    table = naive.distances(X, model.cluster_centers_, "cosine").T
    assert_array_equal(model.labels_, table.argmin(1))
    assert_allclose(model.transform(wrap(X)), table, atol=1e-12)
    totals = [model.inertia_, model.inertia_history_[-1], -model.score(wrap(X))]
    assert_allclose(totals, table.min(1).sum())
    units = X[1:] / np.linalg.norm(X[1:], axis=1, keepdims=True)
    sums = np.array([units[model.labels_[1:] == c].sum(0) for c in range(4)])
    assert_allclose(model.cluster_centers_, sums / np.linalg.norm(sums, axis=1, keepdims=True))


def test_the_best_of_several_starts_is_kept():
    X, starts = np.array([[0.0, 0], [0, 1], [9, 0], [9, 1]]), iter([[0, 1], [0, 2], [2, 3]])
    model = KMeans(2, init=lambda X, k, random_state: X[next(starts)], n_init=3).fit(X)
    assert model.inertia_ == 1


def test_seeding_has_the_law_of_greedy_k_means_plus_plus(rng):
    X, weights = np.array([[0.0], [1.1], [3], [7.5], [8.3]]), np.array([1.0, 2, 1, 3, 0.5])
    squares, law = (X - X.T) ** 2, {(i,): w / weights.sum() for i, w in enumerate(weights)}
    for _ in range(2):  # k = 3 has three trials for each step
        law, earlier = {}, law
        for picked, chance in earlier.items():
            nearest = squares[list(picked)].min(0)
            odds = weights * nearest / (weights @ nearest)
            for trials in itertools.product(np.flatnonzero(odds), repeat=3):
                best = min(trials, key=lambda c: weights @ np.minimum(nearest, squares[c]))
                law[*picked, best] = (
                    law.get((*picked, best), 0) + chance * odds[list(trials)].prod()
                )
    points = DensePoints(X, 3)
    draws = [tuple(kmeans_plus_plus(points, weights, 3, rng)) for _ in range(3000)]
    common = [picked for picked, chance in law.items() if chance > 0.003]
    seen, expected = [draws.count(picked) for picked in common], [3000 * law[p] for p in common]
    test = scipy.stats.chisquare([*seen, 3000 - sum(seen)], [*expected, 3000 - sum(expected)])
    assert test.pvalue > 0.001


@pytest.mark.kernels
@pytest.mark.parametrize("d", [4, 40])
def test_seeding_finds_every_well_separated_cluster(d, rng):
    truth = np.arange(6000) % 60
    X = 1000 * rng.normal(size=(60, d))[truth] + rng.normal(size=(6000, d))
    picked = kmeans_plus_plus(DensePoints(X, 60), np.ones(6000), 60, rng)
    assert sorted(truth[picked]) == list(range(60))


@pytest.mark.kernels
def test_sparse_column_that_is_huge_in_some_rows_and_absent_in_the_rest(rng):
    X = blobs(rng, 600, 4, 5) * (rng.random((600, 4)) < 0.6)
    X[:, 0] = 1.7e9 * (np.arange(600) % 5 < 2)
    model = KMeans(10, init=X[:10], tol=0, max_iter=5).fit(sp.csr_array(X))
    _, labels, history = naive.lloyd(X, np.ones(600), X[:10], model.n_iter_)
    assert_array_equal([model.labels_, model.predict(sp.csr_array(X))], [labels, labels])
    assert_allclose(model.inertia_history_, history, 1e-7)


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_unused_sparse_columns_change_nothing(metric, rng):
    X = np.zeros((300, 60))
    X[:, ::12] = blobs(rng, 300, 5, 4)
    init = X[:6] + rng.normal(0, 0.2, (6, 60))
    dense, sparse = (
        KMeans(6, init=init, metric=metric).fit(f(X)) for f in (np.array, sp.csr_array)
    )
    assert_allclose(sparse.inertia_history_, dense.inertia_history_)
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-12)
    Q = np.eye(60)[:3]
    assert_allclose(sparse.transform(sp.csr_array(Q)), dense.transform(Q))
