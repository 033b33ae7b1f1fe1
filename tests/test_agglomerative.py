import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from fastml.cluster import AgglomerativeClustering

ANY_METRIC = ["single", "complete", "average", "weighted"]
LINKAGES = [*ANY_METRIC, "ward", "centroid", "median"]
every_linkage = pytest.mark.parametrize("linkage", LINKAGES)


def tree(X, linkage, metric="euclidean"):
    return AgglomerativeClustering(linkage=linkage, metric=metric).fit(X).linkage_matrix_


def blobs(rng, n, d):
    return rng.normal(size=(n, d)) + 6 * rng.normal(size=(7, d))[rng.integers(7, size=n)]


@every_linkage
@pytest.mark.parametrize(
    "shape",
    [(2, 1), (33, 3), pytest.param((700, 2), marks=pytest.mark.kernels), (2600, 11), (1100, 32)],
)
def test_the_tree_is_scipys(linkage, shape, rng):
    X = blobs(rng, *shape)
    assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), 1e-9)


@pytest.mark.kernels
@pytest.mark.parametrize("linkage", ["ward", "centroid", "median"])
def test_a_few_long_rows_with_copies(linkage, rng):
    X = blobs(rng, 70, 40)[rng.integers(70, size=90)]
    found, wanted = tree(X, linkage), hierarchy.linkage(X, linkage)
    assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(wanted), 1e-9)


@pytest.mark.kernels
def test_ward_by_the_tile(rng):
    X = blobs(rng, 500, 9)
    assert_allclose(tree(X, "ward"), hierarchy.linkage(X, "ward"), 1e-9)


@pytest.mark.parametrize("linkage", ["single", "average"])
@pytest.mark.parametrize(
    "metric", ["cityblock", "cosine", "correlation", "canberra", "seuclidean", "mahalanobis"]
)
def test_other_metrics(linkage, metric, rng):
    X = blobs(rng, 150, 4)
    assert_allclose(tree(X, linkage, metric), hierarchy.linkage(X, linkage, metric), 1e-7)


@pytest.mark.parametrize("linkage", ANY_METRIC)
def test_precomputed_callable_and_haversine_agree(linkage, rng):
    X = rng.uniform(-1.5, 1.5, (40, 2))
    table = haversine_distances(X)
    wanted = hierarchy.linkage(squareform(table, checks=False), linkage)
    assert_allclose(tree(table, linkage, "precomputed"), wanted)
    assert_allclose(tree(X, linkage, "haversine"), wanted)
    assert_allclose(tree(X, linkage, lambda a, b: abs(a - b).sum()), tree(X, linkage, "l1"))


@pytest.mark.parametrize("linkage", ANY_METRIC)
def test_ties_that_rounding_breaks_in_a_circle(linkage):
    exact = np.full((8, 8), 5.0) - 5 * np.eye(8)
    exact[:3, :3] /= 5
    table = exact.copy()
    table[:3, :3] += 1e-9 * np.array([[0, 0, 1], [1, 0, -1], [-2, 0, 0]])
    found = tree(table, linkage, "precomputed")
    assert_allclose(hierarchy.cophenet(found), squareform(exact))


def distance_between(X, a, b, linkage):
    """A cluster is a vector of weights over the rows."""
    across = squareform(pdist(X))[np.ix_(a > 0, b > 0)]
    if linkage in ("single", "complete"):
        return across.min() if linkage == "single" else across.max()
    if linkage in ("average", "weighted"):
        return a[a > 0] @ across @ b[b > 0] / a.sum() / b.sum()
    gap = np.linalg.norm(a @ X / a.sum() - b @ X / b.sum())
    return gap * np.sqrt(2 / (1 / a.sum() + 1 / b.sum())) if linkage == "ward" else gap


@every_linkage
@given(arrays(float, st.tuples(st.integers(2, 9), st.just(2)), elements=st.integers(0, 3)))
def test_among_ties_each_merge_is_a_nearest_pair(linkage, X):
    clusters = dict(enumerate(np.eye(len(X))))
    for new, (a, b, height, size) in enumerate(tree(X, linkage), len(X)):
        pairs = [(u, v) for i, u in clusters.items() for j, v in clusters.items() if i < j]
        least = min(distance_between(X, *pair, linkage) for pair in pairs)
        a, b = clusters.pop(a), clusters.pop(b)
        assert_allclose([height, distance_between(X, a, b, linkage)], least, atol=1e-12)
        clusters[new] = (a + b) / (2 if linkage in ("weighted", "median") else 1)
        assert size == np.count_nonzero(clusters[new])


@every_linkage
def test_copies_a_line_of_growing_gaps_and_extreme_units(linkage, rng):
    copies = rng.normal(size=(30, 2))[rng.integers(30, size=900)]
    line = np.cumsum(1 + np.arange(900.0) / 50 + rng.random(900) / 100)[:, None]
    for X in copies, line:
        wanted = hierarchy.linkage(X, linkage)[:, 2]
        for unit in 1, 1e-140, 1e145:
            assert_allclose(tree(X * unit, linkage)[:, 2] / unit, wanted, 1e-9, 1e-12)


@every_linkage
def test_a_large_offset_changes_no_height(linkage, rng):
    X = rng.integers(0, 2**20, (500, 3)) / 2**20
    assert_allclose(tree(X + 2.0**31, linkage), hierarchy.linkage(X, linkage), 1e-9)


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
@pytest.mark.parametrize("cut", [{"n_clusters": 9}, {"n_clusters": None, "distance_threshold": 2}])
def test_cuts_are_scikit_learns(linkage, cut, rng):
    X = blobs(rng, 200, 3)
    ours = AgglomerativeClustering(linkage=linkage, **cut).fit(X)
    theirs = sklearn.cluster.AgglomerativeClustering(linkage=linkage, **cut).fit(X)
    assert ours.n_clusters_ == theirs.n_clusters_
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert_array_equal(pd.unique(ours.labels_), np.arange(ours.n_clusters_))


def test_a_merge_below_the_threshold_needs_its_parts():
    triangle = [[0, 0], [1, 0], [0.5, 0.9]]
    model = AgglomerativeClustering(None, linkage="centroid", distance_threshold=0.95)
    assert_allclose(model.fit(triangle).distances_, [1, 0.9])
    assert_array_equal(model.labels_, [0, 1, 2])


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"metric": "l1"}, np.eye(3), "needs metric='euclidean'"),
        ({"distance_threshold": 1}, np.eye(3), "Exactly one"),
        ({"n_clusters": 4}, np.eye(3), "n_samples=3"),
        ({"connectivity": np.eye(3)}, np.eye(3), "not supported"),
        ({"linkage": "average", "metric": "precomputed"}, np.ones((3, 2)), "square"),
        ({"linkage": "average", "metric": "precomputed"}, np.tri(3), r"X\[0, 1\] is 0"),
        ({"linkage": "single", "metric": "cosine"}, [[1, 2], [0, 0]], "Row 1 of X is zero"),
        ({"linkage": "average", "metric": "braycurtis"}, np.zeros((3, 2)), "gives nan"),
    ],
)
def test_refusals(params, X, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**params).fit(X)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match=r"GiB.*'ward', 'single', 'centroid' and 'median'"):
        tree(np.zeros((2_000_000, 1)), "average")


@pytest.mark.parametrize("linkage", ["single", "ward", "centroid", "median"])
def test_memory_is_linear(linkage, rng):
    X = rng.normal(size=(6000, 2))
    tree(X[:500], linkage)
    tracemalloc.start()
    tree(X, linkage)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)


def test_ward_on_all_cities_adds_up_to_their_scatter(outside_file):
    cities = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "cities.csv.gz"))
    X = cities[["latitude", "longitude"]].to_numpy()
    model = AgglomerativeClustering(50).fit(X)
    within = sum(
        len(part) * part.var(0).sum() for part in (X[model.labels_ == c] for c in range(50))
    )
    assert_allclose((model.distances_[:-49] ** 2).sum() / 2, within, 1e-10)
