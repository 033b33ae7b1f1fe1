import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics as theirs

import fastml
from fastml.metrics import silhouette_samples, silhouette_score


def exact(X, labels, metric="euclidean"):
    return theirs.silhouette_samples(cdist(X, X, metric), labels, metric="precomputed")


def thin(rng, n_rows=300):
    return rng.normal(size=(n_rows, 30)) * (rng.random((n_rows, 30)) < 0.1)


@pytest.mark.kernels
@given(st.lists(st.sampled_from([1, 2, 7, 64, 127, 128, 300]), max_size=5), st.booleans())
def test_clusters_of_any_sizes_across_strips(sizes, is_sparse):
    rng = np.random.default_rng(len(sizes))
    labels = rng.permutation(np.arange(len(sizes) + 2).repeat([*sizes, 2, 1]))
    X = thin(rng, len(labels))
    got = silhouette_samples(sp.csr_array(X) if is_sparse else X, labels)
    assert_allclose(got, exact(X, labels), atol=1e-10)


@pytest.mark.kernels
def test_many_small_clusters_and_precomputed_distances(rng):
    X, labels = rng.normal(size=(400, 260)), rng.integers(200, size=400)
    assert_allclose(silhouette_samples(X, labels), exact(X, labels), atol=1e-12)
    got = silhouette_samples(cdist(X, X) - 1e-15, labels, metric="precomputed")
    assert_allclose(got, exact(X, labels), atol=1e-12)


@pytest.mark.kernels
def test_long_float32_rows_at_any_scale(rng):
    X, labels = rng.normal(size=(100, 1500)).astype("f4"), rng.integers(3, size=100)
    for factor in 1, 2.0**-80, 2.0**80:
        assert_allclose(silhouette_samples(X * factor, labels), exact(X, labels), atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_cosine_of_rows_that_are_nearly_parallel(form, rng):
    X, labels = thin(rng) * (np.arange(30) > 0), rng.integers(3, size=300)
    got = silhouette_samples(form(X + 1e9 * np.eye(30)[0]), labels, metric="cosine")
    assert_allclose(got, exact(X, labels, "sqeuclidean"), atol=1e-9)
    assert silhouette_score(form(np.ones((300, 1)) * X[:9].sum(0)), labels, metric="cosine") == 0


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "l2"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_metrics_with_rows_of_zeros(metric, form, rng):
    X, labels = thin(rng), rng.choice(["a", "b", "c"], 300)
    assert not X.any(axis=1).all()
    wanted = theirs.silhouette_samples(X, labels, metric=metric)
    assert_allclose(silhouette_samples(form(X), labels, metric=metric), wanted, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        *({"metric": name} for name in ("chebyshev", "correlation", "canberra", "seuclidean")),
        {"metric": "hamming"},
        {"metric": "minkowski", "p": 3},
        {"metric": "minkowski", "p": 1, "n_jobs": 1},
        {"metric": lambda a, b: abs(a - b)[0]},
    ],
)
def test_other_metrics(options, rng):
    X, labels = rng.normal(size=(150, 4)).round(1), rng.integers(3, size=150)
    wanted = theirs.silhouette_score(X, labels, **options)
    assert_allclose(silhouette_score(X, labels, **options), wanted)


@pytest.mark.kernels
def test_distances_on_a_sphere(rng):
    X, labels = rng.uniform(-1, 1, (200, 2)), rng.integers(40, size=200)
    wanted = theirs.silhouette_samples(X, labels, metric="haversine")
    assert_allclose(silhouette_samples(X, labels, metric="haversine"), wanted, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_origin_and_unit_change_nothing(form, rng):
    X, labels = thin(rng).round(2), rng.integers(3, size=300)
    for moved in X + 1.7e9 * np.eye(30)[0], X * 1e-9, X.astype("f4"):
        assert_allclose(silhouette_samples(form(moved), labels), exact(X, labels), atol=1e-6)
    assert silhouette_score(form(np.ones((9, 2))), np.arange(9) % 2) == 0


def test_memory_is_linear_and_threads_change_no_bit(rng):
    X, labels = rng.normal(size=(8000, 2)), rng.integers(1000, size=8000)
    with fastml.config_context(n_threads=1):
        wanted = silhouette_samples(X, labels)
    tracemalloc.start()
    with fastml.config_context(n_threads=2):
        assert_array_equal(silhouette_samples(X, labels), wanted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 1000 * 8 / 3


def test_a_seed_gives_scikit_learns_sample(rng):
    labels = rng.integers(3, size=900)
    X = rng.normal(size=(900, 2)) + 4 * labels[:, None]
    sampled = silhouette_score(X, labels, sample_size=300, random_state=0)
    assert_allclose(sampled, theirs.silhouette_score(X, labels, sample_size=300, random_state=0))
    options = {"metric": "precomputed", "sample_size": 300, "random_state": 0}
    assert_allclose(silhouette_score(cdist(X, X), labels, **options), sampled)


@pytest.mark.parametrize(
    ("X", "labels", "metric", "message"),
    [
        (np.eye(3), [0, 0, 0], "l2", "Number of labels is 1"),
        (np.eye(3), [0, 1], "l2", "inconsistent"),
        (np.eye(3), [0, 1, 1], "precomputed", "diagonal"),
        (np.eye(3) - 1, [0, 1, 1], "precomputed", "negative"),
        (np.zeros((3, 2)), [0, 1, 1], "precomputed", "square"),
        (np.eye(3), [0, 1, 1], "nonsense", "nonsense"),
    ],
)
def test_bad_input_is_named(X, labels, metric, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(X, labels, metric=metric)
