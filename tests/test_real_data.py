"""Real data, where the folders that hold it are given."""

import gzip

import naive
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances

from fastml.cluster import KMeans
from fastml.index import InvertedIndex, KDTreeIndex, build_index
from fastml.neighbors import KNeighborsClassifier


@pytest.fixture
def fashion(outside_file):
    def read(name, header):
        packed = outside_file("FASTML_FASHION_DIR", f"{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    X, Q = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    return X.astype(np.float32), read("train-labels-idx1", 8), Q[:500].astype(np.float32)


def test_fashion_neighbours_are_those_of_brute_force(fashion):
    X, y, Q = fashion
    wide = X.astype(float)  # whole numbers, so the products are exact
    table = (wide**2).sum(1) - 2 * Q.astype(float) @ wide.T
    found = KNeighborsClassifier(10).fit(X, y).kneighbors(Q, return_distance=False)
    assert_array_equal(found, np.argsort(table, kind="stable")[:, :10])


def test_fashion_inertia_is_scikit_learns(fashion):
    X = fashion[0]
    ours, theirs = (
        cls(40, init=X[:40], max_iter=20).fit(X) for cls in (KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(ours.inertia_, theirs.inertia_, 1e-4)


def test_nearest_cities(outside_file):
    cities = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "cities.csv.gz"))
    X = np.radians(cities[["latitude", "longitude"]]).to_numpy()
    Q = np.vstack([X[::3000], [[np.pi / 2, 0], [-0.3, np.pi], [-0.3, -np.pi]]])
    index = build_index(X, "haversine")
    assert isinstance(index, KDTreeIndex)
    table = naive.distances(X, Q, "haversine")
    naive.assert_nearest(index.search(Q), table, np.arange(len(X)), 10, atol=1e-13)
    counts = [len(ids) for ids in index.radius_search(Q, 50 / 6371)[1]]
    assert_array_equal(counts, (table <= 50 / 6371).sum(1))


def test_nearest_glosses(outside_file):
    lines = outside_file("FASTML_WORDNET_DIR", "data.noun").read_text().splitlines()
    X = TfidfVectorizer().fit_transform(
        line.partition(" | ")[2] for line in lines if line[0] != " "
    )
    found = InvertedIndex(X, "cosine").search(X[::300])
    naive.assert_nearest(
        found, cosine_distances(X[::300], X), np.arange(X.shape[0]), 10, atol=1e-13
    )
