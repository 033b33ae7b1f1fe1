"""The interface of every index."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from support import INDEXES

import fastml
from fastml.index import FlatIndex, InvertedIndex, KDTreeIndex, build_index

every_index = pytest.mark.parametrize("kind", INDEXES)


@pytest.fixture
def X(rng):
    return rng.normal(size=(100, 3))


@every_index
def test_default_ids_are_never_reused(kind, X, tmp_path):
    index = kind(X)
    index.remove([99, 98])
    fastml.save(index, tmp_path / "index")
    index = fastml.load(tmp_path / "index")
    assert index.add(X[:2]).tolist() == [100, 101]
    index.add(X[0], ids=500)
    assert index.add(X[0]).tolist() == [501]
    assert index.search(X[0], 4)[1].tolist() == [0, 100, 500, 501]


@every_index
def test_a_removed_id_can_be_added_again(kind, X):
    index = kind(X)
    index.remove({3})
    index.add(X[7], ids=[3])
    assert index.search(X[7], 2)[1].tolist() == [3, 7]
    index.remove([3])
    assert index.search(X[7], 1)[1].tolist() == [7]


@every_index
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index, X: index.add(X[:2], [200, 7]), "in the index already: 7"),
        (lambda index, X: index.add(X[:2], [200, 200]), "repeat: 200"),
        (lambda index, X: index.add(X[:2], [200]), "1 ids for 2 rows"),
        (lambda index, X: index.add(X[:1], [-1]), "cannot hold -1"),
        (lambda index, X: index.add(X[:1], [200.5]), "whole numbers"),
        (lambda index, X: index.add(X[:1], ["a"]), "whole numbers"),
        (lambda index, X: index.add(X[:, :2]), "2 features"),
        (lambda index, X: index.add(X * np.nan), "nan_euclidean"),
        (lambda index, X: index.remove([3, 100]), "not in the index: 100"),
        (lambda index, X: index.search(X, 0), "k must be"),
        (lambda index, X: index.search(X, recall=2), "recall must be"),
        (lambda index, X: index.search(X, allow=X[:, 0] > 0), "flatnonzero"),
        (lambda index, X: index.search(X, 10**13), "GiB"),
        (lambda index, X: index.radius_search(X, -1), "negative"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(kind, X, change, message):
    index = kind(X)
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        change(index, X)
    assert_array_equal(index.search(X, 101), kind(X).search(X, 101))


@every_index
def test_an_empty_index_and_an_empty_batch(kind, X):
    index = kind(X[:0])
    assert len(index) == 0 and (index.search(X, 2)[1] == -1).all()
    index.add(X)
    assert index.search(X[:0], 2)[1].shape == (0, 2)
    assert index.radius_search(X[:0], 1) == ([], [])
    assert (index.search(X, 2, allow=[])[1] == -1).all()


@every_index
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: pd.DataFrame(X, copy=False), sp.csr_array])
def test_the_caller_may_reuse_its_buffer(kind, X, wrap):
    if wrap is sp.csr_array and kind is not InvertedIndex:
        with pytest.raises(ValueError, match="InvertedIndex"):
            kind(wrap(X))
        return
    buffer, more = X.copy(), X[:20] + 9
    given = wrap(buffer)
    index = kind(given)
    index.add(more)
    (given.data if sp.issparse(given) else buffer)[:] = more[:] = 0
    assert_array_equal(index.search(np.vstack([X, X[:20] + 9]), 1)[1][:, 0], np.arange(120))


@every_index
def test_adding_wider_rows_loses_nothing(kind):
    index = kind(np.array([[0], [200]], np.uint8))
    index.add(np.array([[-100]], np.int8))
    index.add([[1e9 + 0.5]])
    assert index.search([0], 4)[0].tolist() == [0, 100, 200, 1e9 + 0.5]


@every_index
def test_one_row_at_a_time_makes_few_segments(kind, rng):
    X = rng.normal(size=(700, 2))
    index = kind(X[:1])
    for row in X[1:]:
        index.add(row)
    assert len(index._snapshot.segments) <= 4
    assert_array_equal(pickle.loads(pickle.dumps(index)).search(X), kind(X).search(X))


@every_index
def test_columns_are_held_to_their_names(kind, X):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="c, where a was"):
        kind(frame).search(frame[["c", "b", "a"]])
    with pytest.raises(ValueError, match="c, where a was"):
        kind(frame).search(frame.iloc[0][["c", "b", "a"]])
    assert kind(frame).search(frame.iloc[7], 1)[1].tolist() == [7]


@every_index
def test_searches_beside_changes_see_whole_batches(kind, rng):
    X, done = rng.normal(size=(2000, 3)), threading.Event()
    index, far = kind(X), np.full((10, 3), 50.0)

    def search():
        seen = set()
        while not (done.is_set() and seen):
            seen.add(int((index.search(far[0], 40)[1] >= 2000).sum()))
        return seen

    def change():
        for _ in range(100):
            index.remove(index.add(far))

    with ThreadPoolExecutor(4) as pool:
        searches = [pool.submit(search) for _ in range(2)]
        try:
            for future in [pool.submit(change) for _ in range(2)]:
                future.result()
        finally:
            done.set()
        assert set.union(*(future.result() for future in searches)) <= {0, 10, 20}
    assert len(index) == 2000


@every_index
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_query_gets_the_answer_and_the_refusals_of_a_batch(kind, dtype, rng):
    X = rng.normal(size=(1500, 14)).astype(dtype)
    wrap = sp.csr_array if kind is InvertedIndex else np.asfortranarray
    index, Q = kind(X[:1200], ids=np.arange(1200) * 2), wrap(X[1400:1430])
    for change in partial(index.add, X[1200:1203]), partial(index.remove, [0, 2400]), tuple:
        wanted = index.search(Q, 8)
        for i in range(30):
            assert_array_equal(index.search(Q[i : i + 1], 8)[1], wanted[1][i : i + 1])
            assert_array_equal(index.search(Q[i], 8)[0], wanted[0][i], strict=True)
        assert any(index._snapshot.idle.values()), "the short route was not taken"
        change()
    for k in 0, 8.0, True:
        with pytest.raises(ValueError, match="k must be"):
            index.search(Q[0], k)
    with pytest.raises(ValueError, match="NaN"):
        index.search(Q[:1] * np.nan, 8)


def test_a_read_only_map_is_not_copied(X, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert np.shares_memory(FlatIndex(mapped)._all_rows().matrix, mapped)


def test_build_index_chooses_by_shape_sparsity_and_metric(rng):
    narrow, wide = rng.random((5000, 3)), rng.random((5000, 40))
    assert type(build_index(narrow)) is KDTreeIndex
    assert type(build_index(wide)) is type(build_index(narrow, "inner_product")) is FlatIndex
    assert type(build_index(sp.coo_array(wide))) is InvertedIndex
    assert type(build_index(wide > 0.5, "jaccard")) is InvertedIndex


TABLE = {
    "colour": ["red", "red", "blue", "green"],
    "size": [1, 2, 2, 3],
    "new": [True, False, False, True],
    "code": [2**60, 2**60 + 1, 2**60 + 1, 2**60 + 2],
}


@pytest.mark.parametrize(
    "wrap",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda table: pd.DataFrame(table).astype("category"),
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: list(zip(*table.values(), strict=True)),
    ],
)
def test_hamming_counts_the_attributes_that_differ(wrap, tmp_path):
    fastml.save(build_index(wrap(TABLE), "hamming"), tmp_path / "index")
    index = fastml.load(tmp_path / "index")
    query = {"colour": ["pink"], "size": [2], "new": [False], "code": [2**60 + 1]}
    for form in wrap, pd.DataFrame:
        assert_array_equal(index.search(form(query), 4), [[[1, 1, 4, 4]], [[1, 2, 0, 3]]])
    index.add(wrap(query))
    assert_array_equal(index.search(wrap(query), 1), [[[0]], [[4]]])
    with pytest.raises(ValueError, match="missing"):
        index.search(wrap(query | {"colour": [None]}))
    with pytest.raises(ValueError, match="held numbers"):
        index.search(wrap(query | {"size": ["2"]}))


def test_an_empty_index_learns_its_categories_from_the_first_rows():
    index = FlatIndex(pd.DataFrame(TABLE)[:0], "hamming")
    index.add(pd.DataFrame(TABLE))
    assert index.search(pd.DataFrame(TABLE), 1)[1][:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("X", "metric", "message"),
    [
        ([[48.1, 11.6]], "haversine", "np.radians"),
        ([[0.1, 0.1, 0.1]], "haversine", "latitude and longitude"),
        ([[True, False]], "hamming_packed", "packbits"),
        ([[300, 2]], "hamming_packed", "packbits"),
        (pl.DataFrame({"emb": np.eye(3)}), "cosine", "'emb'.*np.stack"),
        ([[1.0]], "canberra", "canberra"),
        (sp.eye_array(2), "chebyshev", "toarray"),
    ],
)
def test_input_that_does_not_suit_its_metric(X, metric, message):
    with pytest.raises(ValueError, match=message):
        build_index(X, metric)
