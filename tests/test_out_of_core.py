"""An IVFIndex that is built into its file, against one built in memory and against brute force."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from test_approximate import exact_search_looks_slow, make_rows, recall_of  # noqa: F401

import fastml
from fastml._drivers import scratch
from fastml.index import IVFIndex, _file_building


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_STEP", 4096)  # so that small arrays go to disk too
    return tmp_path / "index"


def mapped(X, path):
    np.save(path.with_name("rows.npy"), X)
    return np.load(path.with_name("rows.npy"), mmap_mode="r")


def wide_rows(rng, n, width):
    factors = rng.standard_normal((n, 12), np.float32) @ rng.standard_normal(
        (12, width), np.float32
    )
    return factors + rng.standard_normal((n, width), np.float32)


FORMS = {
    "map": mapped,
    "Fortran map": lambda X, path: mapped(np.asfortranarray(X), path),
    "big-endian": lambda X, path: X.astype(">f4"),
    "chunks": lambda X, path: iter(np.split(X, [0, 1, 1, 700, 4000])),
    "frame": lambda X, path: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    "batches": lambda X, path: map(
        pa.Table.from_pandas, (pd.DataFrame(part) for part in np.split(X, 5))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_gives_the_index_that_memory_gives(form, path, rng):
    rows = make_rows(rng, n=5100)
    X, Q = rows[:5000], rows[5000:]
    index = IVFIndex.build_file(path, FORMS[form](X, path), "cosine", recall=0.9)
    wanted = IVFIndex(X, "cosine", recall=0.9).search(Q)
    assert_array_equal(index.search(Q), wanted)
    assert_array_equal(fastml.load(path).search(Q), wanted)
    assert {file.name for file in path.parent.iterdir()} <= {"index", "rows.npy"}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_many_segments_with_ids_in_any_order(is_chunked, path, rng, monkeypatch):
    monkeypatch.setattr(_file_building, "SEGMENT_ROWS", 5000)
    rows, ids = make_rows(rng, n=13_600), rng.permutation(13_000) * 3
    X, Q, order = rows[:13_000], rows[13_000:], ids.argsort()
    index = IVFIndex.build_file(path, np.array_split(X, 26) if is_chunked else X, ids=ids)
    assert len(index._snapshot.segments) == 3
    assert 0.94 <= recall_of(index, X[order], Q, ids=ids[order]) < 1
    assert index.add(Q[0]) == ids.max() + 1
    index.remove(ids[:10])
    assert not np.isin(index.search(X[:10])[1], ids[:10]).any()


def test_chunks_of_other_types_lose_nothing(path):
    chunks = [
        np.full((2, 3), 200, "u1"),
        np.full((1, 3), -5, "i1"),
        [[0.1] * 3],
        np.ones((1, 3), "f4"),
    ]
    distances, ids = IVFIndex.build_file(path, chunks).search(np.vstack(chunks), 1)
    assert ids.ravel().tolist() == [0, 0, 2, 3, 4] and not distances.any()


@pytest.mark.parametrize(
    ("chunks", "ids", "message"),
    [
        ([np.ones((2, 3)), np.ones((2, 4))], None, "4 features"),
        ([np.ones((2, 3)), np.full((1, 3), np.nan)], None, r"X\[2:\] contains NaN"),
        ([np.ones((2, 3))], [1], "1 ids for 2 rows"),
        ([np.ones((2, 3))], [1, 2, 3], "3 ids for 2 rows"),
        ([np.ones((2, 3))], [1, 1], "distinct"),
        (iter([]), None, "no chunks"),
        (np.ones(3), None, "2D"),
    ],
)
def test_a_failed_build_leaves_the_old_file(chunks, ids, message, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        IVFIndex.build_file(path, chunks, ids=ids)
    assert path.read_text() == "old" and len(list(path.parent.iterdir())) == 1


def test_private_memory_stays_far_below_the_rows(path, rng):
    X = mapped(wide_rows(rng, 200_000, 256), path)
    IVFIndex(X[:5000]).search(X[:100])  # compile
    tracemalloc.start()
    try:
        with fastml.config_context(n_threads=2):
            index = IVFIndex.build_file(path, X)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 3 and kept < X.nbytes / 30
    assert_array_equal(index.search(X[:100], 1)[1][:, 0], np.arange(100))


@pytest.mark.parametrize(("n", "width"), [(4100, 64), (9000, 100), (5000, 400)])
def test_compact_keeps_an_eighth_and_the_recall_also_after_growth(n, width, path, rng):
    rows = wide_rows(rng, 2 * n + 500, width)
    index = IVFIndex.build_file(path, rows[:n], compact=True)
    for count in n, 2 * n:
        index.add(rows[len(index) : count])
        (arrays,) = index.__getstate__()["segments"]
        hot = [a for name, a in arrays.items() if not name.startswith(("rows", "curve", "held"))]
        assert sum(array.nbytes for array in hot) <= rows[:count].nbytes / 8
        assert 0.94 <= recall_of(index, rows[:count], rows[-500:]) < 1


def test_compact_refuses_rows_too_short_for_it():
    with pytest.raises(ValueError, match="64 columns"):
        IVFIndex(np.ones((5, 63)), compact=True)
