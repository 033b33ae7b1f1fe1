"""Mini-batch and hierarchical k-means."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from fastml.cluster import HierarchicalKMeans, MiniBatchKMeans
from fastml.exceptions import ConvergenceWarning

dense_and_sparse = pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])


def blobs(rng, n, d=6, k=12):
    return rng.normal(size=(n, d)) + 3 * rng.normal(size=(k, d))[rng.integers(k, size=n)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans),
        (HierarchicalKMeans, sklearn.cluster.BisectingKMeans),
    ],
)
@threadpool_limits.wrap(1, "openmp")  # whose threads spin while other tests need the cores
def test_inertia_is_as_low_as_scikit_learns(ours, theirs, rng):
    X = blobs(rng, 5000)
    inertias = [[c(20, random_state=s).fit(X).inertia_ for s in range(5)] for c in (ours, theirs)]
    assert np.mean(inertias[0]) < 1.005 * np.mean(inertias[1])


@dense_and_sparse
def test_each_centre_is_the_weighted_mean_of_the_rows_that_it_won(wrap, rng):
    X = np.pad(blobs(rng, 300), ((0, 0), (0, 9)))
    weights, start = rng.integers(0, 4, 300), X[:4] + 0.1
    model, centres = MiniBatchKMeans(4, init=start, reassignment_ratio=0), start.copy()
    sums, masses = np.zeros_like(start), np.zeros(4)
    for rows in np.split(np.arange(300), [100, 101, 180]):
        weights[rows[0]] = 1
        model.partial_fit(wrap(X[rows]), sample_weight=weights[rows])
        won = np.eye(4)[cdist(X[rows], centres).argmin(1)] * weights[rows, None]
        sums, masses = sums + won.T @ X[rows], masses + won.sum(0)
        centres = sums / masses[:, None]
        assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    assert model.n_steps_ == 4
    assert_allclose(model.inertia_, weights[rows] @ cdist(X[rows], centres).min(1) ** 2)


def test_small_batches_still_move_float32_centres():
    model = MiniBatchKMeans(1).partial_fit(np.full((5000, 1), 1e4, "f4"))
    for _ in range(100):
        model.partial_fit(np.full((1, 1), 1e4 + 1, "f4"))
    assert_allclose(model.cluster_centers_ - 1e4, 100 / 5100, atol=1e-3)


def test_a_starved_centre_starts_again(rng):
    X, start = rng.random((500, 2)), [[0.5, 0.5], [9, 9]]
    assert MiniBatchKMeans(2, init=start, random_state=0).fit(X).cluster_centers_.max() < 1
    assert MiniBatchKMeans(2, init=start, reassignment_ratio=0).fit(X).cluster_centers_.max() == 9


@dense_and_sparse
def test_batches_stop_as_told_and_skip_weightless_rows(wrap, rng):
    X, weights = wrap(np.vstack([blobs(rng, 900), np.full((100, 6), 1e6)])), np.arange(1000) < 900
    options = {"batch_size": 100, "max_iter": 7, "max_no_improvement": None, "random_state": 0}
    model = MiniBatchKMeans(5, compute_labels=False, **options).fit(X, sample_weight=weights)
    assert (model.n_steps_, model.n_iter_) == (70, 7) and not hasattr(model, "labels_")
    assert_allclose(model.inertia_, -model.score(X, sample_weight=weights), 0.1)
    assert MiniBatchKMeans(5, tol=0.01, **options).fit(X, sample_weight=weights).n_steps_ < 70


def assert_sound(model, X, weights):
    """Walk the tree by hand."""
    tree, members = model.tree_, {0: np.arange(len(X))}
    for node, centre in enumerate(tree.centers):
        rows = members[node]
        squares = ((X[rows] - centre) ** 2).sum(1)
        assert_allclose(tree.weights[node], weights[rows].sum())
        assert_allclose(tree.inertias[node], weights[rows] @ squares, 1e-9, 1e-20)
        children = tree.first_children[node] + np.arange(tree.n_children[node])
        if len(children):
            assert (tree.parents[children] == node).all()
            assert (tree.depths[children] == tree.depths[node] + 1).all()
            nearest = children[cdist(X[rows], tree.centers[children]).argmin(1)]
            members |= {child: rows[nearest == child] for child in children}
        else:
            assert (model.labels_[rows] == tree.labels[node]).all()
            assert_array_equal(model.cluster_centers_[tree.labels[node]], centre)
            assert_allclose(centre, np.average(X[rows], 0, weights[rows]), atol=1e-9)


@pytest.mark.kernels
@dense_and_sparse
@given(st.integers(1, 30), st.integers(2, 7), st.integers(0, 99))
def test_the_tree_has_the_leaves_asked_for_and_predict_descends_it(wrap, k, branching, seed):
    rng = np.random.default_rng(seed)
    X, weights = blobs(rng, 120, 9), rng.integers(0, 4, 120)
    model = HierarchicalKMeans(k, branching=branching, tol=0, n_init=2, random_state=seed)
    model.fit(wrap(X), sample_weight=weights)
    assert model.n_clusters_ == k and model.tree_.n_children.max() <= branching
    assert_sound(model, X, weights)
    assert_array_equal(model.predict(wrap(X)), model.labels_)
    assert_allclose(model.score(wrap(X), sample_weight=weights), -model.inertia_)


def test_large_nodes_and_stopping_by_depth(rng):
    X = blobs(rng, 9000, 60, 30)
    model = HierarchicalKMeans(branching=6, max_depth=2, tol=0, random_state=0).fit(X)
    assert model.n_clusters_ == 36
    assert_sound(model, X, np.ones(len(X)))
    assert_array_equal(model.apply(X, 1), model.tree_.parents[model.apply(X)])
    assert_array_equal(model.apply(X, 1) - 1, model.labels_ // 6)


def test_sparse_rows_far_from_zero_split_as_dense_ones(rng):
    X = blobs(rng, 200) * (rng.random((200, 6)) < 0.5)
    X[:, 0] = 1.7e9 * (np.arange(200) % 3 > 0)
    dense, sparse = (HierarchicalKMeans(random_state=0).fit(f(X)) for f in (np.array, sp.csr_array))
    assert_array_equal(sparse.labels_, dense.labels_)


def test_stopping_by_leaf_size(rng):
    model = HierarchicalKMeans(branching=3, max_leaf_size=10, random_state=0).fit(blobs(rng, 500))
    assert_array_equal(model.tree_.weights > 10, model.tree_.n_children > 0)


def test_copies_of_a_row_are_never_parted():
    X = np.repeat([[0.1], [0.7], [5.3]], 50, 0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        assert HierarchicalKMeans(9, branching=4).fit(X).inertia_ < 1e-25
    assert HierarchicalKMeans(max_leaf_size=1).fit(X).n_clusters_ == 3


def test_a_damaged_tree_is_not_followed_out_of_bounds(rng):
    model = HierarchicalKMeans(4).fit(X := blobs(rng, 50))
    model.tree_.first_children[0] = 10**9
    assert not model.apply(X).any()
