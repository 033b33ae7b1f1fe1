"""The promise of recall, against brute force."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._drivers import projection
from fastml._drivers.flat import Flat
from fastml._drivers.inverted import Inverted
from fastml.index import (
    FlatIndex,
    GraphIndex,
    InvertedIndex,
    IVFIndex,
    KDTreeIndex,
    LSHIndex,
    build_index,
)
from fastml.neighbors import KNeighborsClassifier

KINDS = IVFIndex, LSHIndex, GraphIndex
every_kind = pytest.mark.parametrize("kind", KINDS)
PAIRS = [(kind, m) for kind in KINDS for m in kind.metrics if m != "sqeuclidean"]
N, N_QUERIES = 8000, 600


@pytest.fixture(autouse=True)
def exact_search_looks_slow(monkeypatch):
    """On so few rows an index would rightly choose to search exactly, and test nothing."""
    for exact in Flat, Inverted:
        monkeypatch.setattr(exact, "batch_cost", lambda self, probes: 1e6 * probes.shape[0])
    monkeypatch.setattr(Flat, "single_cost", lambda self: 1e6)


def make_rows(rng, metric="euclidean", n=N + N_QUERIES):
    X = rng.normal(size=(n, 9)) @ rng.normal(size=(9, 40)) + 0.5 * rng.normal(size=(n, 40))
    match metric:
        case "hamming":
            return np.digitize(X, [-2, 0, 2]).astype(np.uint8)
        case "hamming_packed":
            return np.packbits(X @ rng.normal(size=(40, 104)) > 0, axis=1)
        case "jaccard":
            return sp.csr_array(X @ rng.normal(size=(40, 200)) > 20)
    return X.astype(np.float32)


def recall_of(index, X, Q, k=10, ids=None, **options):
    """Also holds the results to be distinct, sorted, and at their true distances."""
    ids = np.arange(X.shape[0]) if ids is None else ids
    distances, found = index.search(Q, k, **options)
    assert np.isin(found, ids).all() and np.diff(np.sort(found)).all()
    assert (np.diff(distances) >= 0).all()
    table = naive.distances(X[ids.searchsorted(found[0])], Q[:1], index.metric)
    assert_allclose(distances[:1], table, 1e-5, 1e-9)
    exact = InvertedIndex if sp.issparse(X) else FlatIndex
    return np.mean(distances <= exact(X, index.metric).search(Q, k)[0][:, -1:])


@pytest.mark.parametrize(("kind", "metric"), PAIRS)
def test_the_recall_asked_for_is_reached_and_not_by_exact_search(kind, metric, rng):
    rows = make_rows(rng, metric)
    X, Q = rows[:N], rows[N:]
    index = kind(X, metric)
    for k, asked in (10, 0.8), (10, 0.95), (10, 0.99), (1, 0.9), (35, 0.9):
        assert recall_of(index, X, Q, k, recall=asked) >= asked - 0.01
    low, high = (recall_of(index, X, Q, effort=effort) for effort in (1, 300))
    assert low < 0.97 < high and recall_of(index, X, Q, recall=0.8) < 1
    assert recall_of(index, X, Q, recall=1) == 1


SPOILERS = {
    "half identical": lambda X, rng: np.where(np.arange(len(X))[:, None] < N // 2, X[0], X),
    "zero rows": lambda X, rng: X * (rng.random((len(X), 1)) > 0.1),
    "offset": lambda X, rng: X + np.float64(1e9),
    "tiny": lambda X, rng: X * 1e-20,
    "outliers": lambda X, rng: X * np.where(np.arange(len(X))[:, None] % 500 == 3, 1e18, 1),
    "heavy tails": lambda X, rng: X * np.exp(2 * rng.normal(size=(len(X), 1))),
    "far clusters": lambda X, rng: X + 1e5 * rng.integers(0, 3, (len(X), 1)),
    "each row five times": lambda X, rng: np.vstack([X[: N // 5].repeat(5, axis=0), X[N:]]),
    "all identical": lambda X, rng: np.ones_like(X),
    "sorted": lambda X, rng: np.vstack([X[:N][X[:N, 0].argsort()], X[N:]]),
}


@pytest.mark.parametrize(("kind", "metric"), [pair for pair in PAIRS if pair[1][0] in "eci"])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_awkward_rows(kind, metric, spoiler, rng):
    rows = SPOILERS[spoiler](make_rows(rng), rng)
    assert recall_of(kind(rows[:N], metric), rows[:N], rows[N:]) >= 0.94


@every_kind
@pytest.mark.parametrize("n_copies", [3, 20])
def test_near_copies_of_rows_do_not_flatter_the_curve(kind, n_copies, rng):
    rows = make_rows(rng, n=20_000 // n_copies + N_QUERIES)
    X, Q = rows[N_QUERIES:].repeat(n_copies, axis=0), rows[:N_QUERIES]
    X += 0.05 * rng.standard_normal(X.shape, np.float32)
    assert recall_of(kind(X), X, Q) >= 0.94


@every_kind
@pytest.mark.parametrize("share", [0.01, 0.15, 0.6])
@pytest.mark.parametrize("is_regional", [False, True])
def test_filters(kind, share, is_regional, rng):
    rows = make_rows(rng)
    keys = rows[:N, 0] if is_regional else rng.random(N)
    allowed = np.flatnonzero(keys < np.quantile(keys, share))
    assert recall_of(kind(rows[:N]), rows[allowed], rows[N:], ids=allowed, allow=allowed) >= 0.94


@every_kind
def test_filters_and_removals_that_hide_the_clumps_of_many_queries(kind, rng):
    clumps = rng.integers(40, size=N + N_QUERIES)
    rows = make_rows(rng) + rng.normal(0, 4, (40, 40)).astype(np.float32)[clumps]
    index = kind(rows[:N])
    for is_allowed in clumps[:N] < 20, (clumps[:N] < 6) | (rng.random(N) < 0.01):
        allowed = np.flatnonzero(is_allowed)
        assert recall_of(index, rows[allowed], rows[N:], ids=allowed, allow=allowed) >= 0.94
    index.calibrate(rows[N : N + 300])
    index.remove(np.flatnonzero(clumps[:N] < 11))
    kept = np.flatnonzero(clumps[:N] >= 11)
    assert recall_of(index, rows[kept], rows[N + 300 :], ids=kept) >= 0.94


@every_kind
@pytest.mark.parametrize("share", [0.25, 0.5])
def test_removal(kind, share, rng):
    rows = make_rows(rng, n=12_600)
    index, kept = kind(rows[:12_000]), np.flatnonzero(rng.random(12_000) > share)
    index.remove(np.setdiff1d(np.arange(12_000), kept))
    assert recall_of(index, rows[kept], rows[12_000:], ids=kept) >= 0.94


@every_kind
def test_growing_a_hundredfold_from_drifting_data(kind, rng):
    rows = make_rows(rng, n=20_000) + np.linspace(0, 30, 20_000, dtype=np.float32)[:, None]
    Q, X = rows[::40], np.delete(rows, np.s_[::40], axis=0)
    first, *rest = np.array_split(X, 100)
    index = kind(first)
    for batch in rest:
        index.add(batch)
    assert 0.94 <= recall_of(index, X, Q) < 1


@every_kind
def test_calibration_on_unlike_queries_outlasts_saving_and_growth(kind, rng, tmp_path):
    X, Q = make_rows(rng), rng.normal(0, 4, (1500, 40)).astype(np.float32)
    index = kind(X[:5000], recall=0.9)
    index.calibrate(Q[:900])
    fastml.save(index, tmp_path / "index")
    loaded = fastml.load(tmp_path / "index", mmap=True)
    assert_array_equal(loaded.search(Q), index.search(Q))
    assert recall_of(loaded, X[:5000], Q[900:]) >= 0.89
    loaded.add(X[5000:])
    assert recall_of(loaded, X, Q[900:], 20) >= 0.89


@pytest.mark.parametrize(
    ("kind", "metric"),
    [pytest.param(*pair, marks=[pytest.mark.kernels] * (pair[1][0] in "ehj")) for pair in PAIRS],
)
def test_one_answer_for_any_batch_thread_count_and_after_saving(kind, metric, rng, tmp_path):
    rows = make_rows(rng, metric, 4300)
    with fastml.config_context(n_threads=1):
        wanted = kind(rows[:4200], metric).search(rows[4200:])
    with fastml.config_context(n_threads=2):
        fastml.save(kind(rows[:4200], metric), tmp_path / "index")
        index = fastml.load(tmp_path / "index")
        for size in 1, 2, 7, 100:
            assert_array_equal(index.search(rows[4200:][:size]), [part[:size] for part in wanted])
    assert 0.93 <= recall_of(index, rows[:4200], rows[4200:]) < 1


@pytest.mark.parametrize("rank", [0, 30, 150])
def test_axes_found_in_blocks_are_orthonormal_and_nearly_the_best(rank, rng, monkeypatch):
    monkeypatch.setattr(projection, "_MOST_EXACT_COLUMNS", 0)
    monkeypatch.setattr(projection, "_AXES_BLOCK", 40)
    rows = (rng.normal(size=(150, rank)) / np.arange(1, rank + 1) ** 0.5).astype(np.float32)
    scatter = rows @ rows.T
    axes = np.hstack([vectors for _, vectors in projection._eigenpairs(scatter)])
    np.testing.assert_allclose(axes.T @ axes, np.eye(150), atol=1e-6)
    best = np.linalg.eigvalsh(scatter)[::-1].cumsum()
    assert (np.diag(axes.T @ scatter @ axes).cumsum() >= 0.98 * best).all()


def test_recall_chooses_among_the_kinds(rng):
    X = make_rows(rng)
    assert type(build_index(X, recall=0.9)) is IVFIndex and type(build_index(X)) is FlatIndex
    assert type(build_index(X, recall=0.9, one_at_a_time=True)) is GraphIndex
    assert type(build_index(X[:, :3], recall=0.9)) is KDTreeIndex
    assert type(build_index(X, "manhattan", recall=0.9)) is FlatIndex
    assert type(build_index(X > 0, "jaccard", recall=0.9)) is LSHIndex
    y = X[:N, 0] > 0
    rough, exact = (
        KNeighborsClassifier(10, recall=r).fit(X[:N], y).kneighbors(X[N:])[0] for r in (0.9, 1)
    )
    assert 0.89 <= np.mean(rough <= exact[:, -1:]) < 1


def test_data_that_no_index_can_speed_up_is_searched_exactly(monkeypatch, rng):
    monkeypatch.undo()
    X = rng.normal(size=(5200, 100))
    assert recall_of(IVFIndex(X[:5000]), X[:5000], X[5000:], recall=0.99) == 1


CLUMPS = {
    "plain": lambda X, rng: X,
    "half identical": SPOILERS["half identical"],
    "many far clumps": lambda X, rng: (
        X + 30 * rng.normal(size=(100, 40))[rng.integers(100, size=N)]
    ),
}


@pytest.mark.parametrize("shape", CLUMPS)
def test_every_row_of_a_graph_is_reached_from_its_entries_and_finds_itself(shape, rng):
    X = CLUMPS[shape](make_rows(rng, n=N), rng).astype(np.float32)
    index = GraphIndex(X)
    graph = index._snapshot.segments[0].structure.graph
    links = np.column_stack([graph.edges, np.arange(N) + (graph.codes.floats[:, -2] < 0)])
    starts = np.arange(N + 1) * links.shape[1]
    matrix = sp.csr_array((np.ones(links.size), links.ravel(), starts))
    assert (sp.csgraph.dijkstra(matrix, indices=graph.entries, min_only=True) < np.inf).all()
    assert np.mean(index.search(X, 1, recall=0.99)[0] == 0) > 0.98


@every_kind
def test_rounds_of_adding_and_removing_keep_recall_and_size(kind, rng):
    rows = make_rows(rng, n=15_600)
    index = kind(rows[:6000])
    size = len(pickle.dumps(index))
    for start in range(0, 9000, 750):
        index.remove(np.arange(start, start + 750))
        index.add(rows[start + 6000 : start + 6750])
        assert sum(len(segment.ids) for segment in index._snapshot.segments) < 1.45 * 6000
    ids = np.arange(9000, 15_000)
    assert recall_of(index, rows[ids], rows[15_000:], ids=ids) >= 0.94
    assert len(pickle.dumps(index)) < 1.1 * size


@every_kind
def test_single_searches_beside_changes_find_only_rows_that_were_there(kind, rng):
    rows = make_rows(rng)
    index, done = kind(rows[:5000]), threading.Event()

    def search(first):
        hits = []
        while not (done.is_set() and hits):
            row = (first + len(hits)) % 4000
            distances, ids = index.search(rows[row], 3)
            assert_allclose(distances, np.linalg.norm(rows[ids] - rows[row], axis=1), 1e-5)
            hits.append(ids[0] == row)
        return np.mean(hits)

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search, first) for first in (0, 1000, 2000)]
        try:
            for start in range(5000, 6500, 50):
                index.add(rows[start : start + 50])
                index.remove(np.arange(start - 1000, start - 970))
        finally:
            done.set()
        assert min(future.result() for future in searches) > 0.9
