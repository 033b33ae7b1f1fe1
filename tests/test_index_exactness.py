"""Every kind of index and every metric, against float64 brute force."""

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._drivers.flat import Flat
from fastml._runtime import target
from fastml.index import FlatIndex, InvertedIndex, KDTreeIndex

pytestmark = pytest.mark.kernels

METRICS = {
    FlatIndex: "euclidean cosine inner_product manhattan chebyshev minkowski hamming "
    "hamming_packed nan_euclidean haversine",
    KDTreeIndex: "euclidean sqeuclidean manhattan chebyshev minkowski haversine",
    InvertedIndex: "euclidean cosine inner_product jaccard manhattan",
}
PAIRS = [(kind, metric) for kind, names in METRICS.items() for metric in names.split()]
every_metric = pytest.mark.parametrize(("kind", "metric"), PAIRS)
STYLES = ["normal", "ties", "duplicates", "offset", "tiny", "huge", "tails", "far", "sorted"]


def make_rows(rng, kind, metric, style, n, d):
    if metric == "hamming_packed":
        return rng.integers(0, 4 if style == "ties" else 256, (n, d), np.uint8)
    if metric == "haversine":
        X = rng.uniform([-np.pi / 2, -np.pi], [np.pi / 2, np.pi], (n, 2))
        return X[rng.integers(0, 5, n) % n] if style == "duplicates" else X
    X = rng.normal(size=(n, d))
    if style == "ties" or metric == "hamming":
        X = rng.integers(-2, 3, (n, d)) * 1.0
    if kind is InvertedIndex:
        X *= rng.random((n, d)) < 1 / (1 + np.arange(d) / 2)
    match style:
        case "duplicates":
            X[rng.random(n) < 0.7] = X[0]
            X[rng.random(n) < 0.1] = 0
        case "offset":
            X[:, 0] += 1e9
        case "tiny":
            X *= 1e-40
        case "huge":
            X *= 1e30 ** (rng.random((n, 1)) < 0.05)
        case "tails":
            X *= np.exp(3 * rng.normal(size=(n, 1)))
        case "far":
            X += 1e6 * rng.integers(0, 3, (n, 1))
        case "sorted":
            X = np.sort(X, axis=0)
    if metric == "nan_euclidean":
        X[rng.random(X.shape) < 0.3] = np.nan
    return X


def build(kind, metric, X, ids=None):
    X = sp.csr_array(X) if kind is InvertedIndex else X
    return kind(X, metric, ids, p=3 if metric == "minkowski" else None)


def check(index, X, ids, Q, k, style, **options):
    metric, order = index.metric, np.argsort(ids)
    table = naive.distances(X[order], Q, metric, 3)
    is_whole = style == "ties" and metric not in ("cosine", "haversine")
    atol = {"cosine": 1e-14, "haversine": 1e-12}.get(metric, 0)
    if metric == "inner_product" and len(X):
        atol = 1e-14 * np.abs(Q).max() * np.median(np.abs(X).max(1))
    naive.assert_nearest(index.search(Q, k, **options), table, ids[order], k, is_whole, atol)
    return table, ids[order]


@every_metric
@pytest.mark.parametrize("style", STYLES)
def test_batches_that_take_the_fast_path(kind, metric, style, rng):
    d = {FlatIndex: 37, KDTreeIndex: 3, InvertedIndex: 40}[kind]
    rows = make_rows(rng, kind, metric, style, 9040 if kind is InvertedIndex else 3040, d)
    X, Q = rows[:-25], rows[-40:]
    check(build(kind, metric, X), X, np.arange(len(X)), Q, 7, style)


@every_metric
@given(
    seed=st.integers(0, 2**32),
    style=st.sampled_from(STYLES),
    n=st.sampled_from([1, 2, 31, 33, 65, 400, 2500]),
    d=st.sampled_from([1, 2, 7, 8, 17, 24, 131]),
    k=st.sampled_from([1, 2, 10, 70]),
)
@settings(max_examples=15)
def test_any_shape(kind, metric, seed, style, n, d, k):
    rows = make_rows(np.random.default_rng(seed), kind, metric, style, n + 35, d)
    check(build(kind, metric, rows[:n]), rows[:n], np.arange(n), rows[-36:], k, style)


@every_metric
@given(
    seed=st.integers(0, 2**32),
    style=st.sampled_from(["normal", "ties", "duplicates", "offset"]),
    steps=st.lists(
        st.sampled_from(["add", "add", "remove", "allow", "save"]), min_size=3, max_size=8
    ),
)
@settings(max_examples=8)
def test_any_history(kind, metric, tmp_path, seed, style, steps):
    rng = np.random.default_rng(seed)
    rows = make_rows(rng, kind, metric, style, 4000, 5)
    all_ids, Q = rng.permutation(10**5)[: len(rows)] - 10**5 - 1, rows[-30:]
    present, used = np.arange(2000), 2000
    index = build(kind, metric, rows[present], all_ids[present])
    for step in steps:
        shown, options = present, {}
        chosen = rng.random(len(present)) < rng.choice([0.002, 0.1, 0.6, 1])
        if step == "add":
            new = np.arange(used, used := used + rng.choice([1, 20, 240]))
            index.add(rows[new], all_ids[new])
            shown = present = np.append(present, new)
        elif step == "remove":
            index.remove(all_ids[present[chosen]])
            shown = present = present[~chosen]
        elif step == "allow":
            shown, options = present[chosen], {"allow": [5, *all_ids[present[chosen]]]}
        else:
            fastml.save(index, tmp_path / "index")
            index = fastml.load(tmp_path / "index", mmap=True)
        assert len(index) == len(present)
        check(index, rows[shown], all_ids[shown], Q, 6, style, **options)


# Those left out meet a radius as manhattan does, and each would compile anew.
@pytest.mark.parametrize(
    ("kind", "metric"), [p for p in PAIRS if not p[1].startswith(("chebyshev", "hamming"))]
)
@pytest.mark.parametrize("style", ["normal", "ties"])
def test_radius_search(kind, metric, style, rng):
    rows = make_rows(rng, kind, metric, style, 2530, 3 if kind is KDTreeIndex else 26)
    X, Q = rows[:2500], rows[-40:]
    index = build(kind, metric, X)
    index.remove(range(0, 2500, 9))
    table = naive.distances(X, Q, metric, 3)
    table[:, ::9] = np.nan
    radius = np.nanquantile(table, 0.03, method="lower")
    if style == "normal" or metric in ("cosine", "haversine", "minkowski"):
        radius += 1e-9  # elsewhere rows lie exactly on the boundary, which is inside
    for row, distances, ids in zip(table, *index.radius_search(Q, radius), strict=True):
        assert_array_equal(np.sort(ids), np.flatnonzero(row <= radius))
        assert_allclose(distances, row[ids], 1e-6, 1e-12)
        assert_array_equal(np.lexsort([ids, distances]), np.arange(len(ids)))


@pytest.mark.parametrize("kind", METRICS)
@pytest.mark.parametrize("dtype", ["f4", "u1", "i1"])
def test_narrow_rows_with_wide_queries(kind, dtype, rng):
    X = (
        rng.integers(0, 256, (3000, 30)) if dtype != "f4" else rng.normal(1e4, 1, (3000, 30))
    ).astype(dtype)
    Q = X[:40] + rng.normal(0, 0.01, (40, 30))
    check(kind(X), X, np.arange(3000), Q, 5, "normal")
    assert kind(X).search(X[:2].astype("f4"))[0].dtype == np.float32


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("d", [24, 127, 128, 129, 700])
def test_codes_at_their_extremes(metric, d, rng):
    """Rows that are parallel or opposite give the largest sums that the byte tile can meet."""
    patterns = np.array(
        [np.ones(d), np.resize([1, 1, 0, 0], d), np.eye(d)[0], rng.choice([-1, 1], d)]
    )
    rows = np.vstack([patterns, -patterns])[rng.integers(0, 8, 2040)] + rng.normal(
        0, 1e-3, (2040, d)
    )
    check(FlatIndex(rows[:2000], metric), rows[:2000], np.arange(2000), rows[2000:], 5, "normal")


@every_metric
def test_one_answer_for_any_batch_and_thread_count(kind, metric, rng):
    rows = make_rows(rng, kind, metric, "normal", 6300, 4 if kind is KDTreeIndex else 30)
    index, Q = build(kind, metric, rows[:6000]), rows[6000:]
    with fastml.config_context(n_threads=1):
        wanted = index.search(Q)
    with fastml.config_context(n_threads=2):
        for size in (1, 3, 40, 300):
            assert_array_equal(index.search(Q[:size]), [part[:size] for part in wanted])
    one = sp.csr_array(Q[:1]) if kind is InvertedIndex else Q[:1]
    assert_array_equal(index.search(one), [part[:1] for part in wanted])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("d", [13, 150])
def test_small_batches_over_kept_codes(metric, style, d, rng):
    rows = make_rows(rng, FlatIndex, metric, style, 3021, d)
    index, ids = FlatIndex(rows[:3001], metric), np.arange(1, 3001)
    index.remove([0])
    used = []
    for batch in np.split(rows[2990:], [6, 12, 13, 14, 17]):
        check(index, rows[1:3001], ids, batch, 4, style)
        used.append(index._snapshot.segments[0].structure.kept is not None)
    if style == "normal":
        assert used[-1] == target.current().has_fast_bytes and not used[0]


def test_many_probes_of_a_large_tree_return_to_their_places(rng):
    from scipy.spatial import KDTree

    X, Q = rng.random((60_000, 3)), rng.random((5000, 3))
    index = KDTreeIndex(X)
    assert_array_equal(index.search(Q, 3)[1], KDTree(X).query(Q, 3)[1])
    found = index.radius_search(Q, 0.02)[1]
    assert [sorted(ids) for ids in found] == list(KDTree(X).query_ball_point(Q, 0.02))


@pytest.mark.parametrize(("rank", "is_scanned"), [(2, False), (21, True)])
def test_a_wide_tree_and_a_scan_agree_to_the_bit(rank, is_scanned, rng, monkeypatch):
    rows = rng.integers(-20, 20, (3100, rank)) @ rng.integers(-2, 3, (rank, 21)) / 10  # many ties
    X, Q = rows[:3000], rows[3000:]
    tree, flat = KDTreeIndex(X), FlatIndex(X)
    for index in tree, flat:
        index.remove(range(0, 3000, 9))
    wanted = flat.search(Q)
    within = flat.radius_search(Q, radius := np.median(wanted[0]))
    scans = []
    monkeypatch.setattr(Flat, "_run", lambda *args, run=Flat._run: scans.append(run(*args)))
    for size in 20, 100:
        assert_array_equal(tree.search(Q[:size]), [part[:size] for part in wanted])
        for got, part in zip(tree.radius_search(Q[:size], radius), within, strict=True):
            assert_array_equal(np.concatenate(got), np.concatenate(part[:size]))
    assert len(scans) == 2 * is_scanned


def test_a_mapped_tree_is_scanned_in_pieces(rng, monkeypatch, tmp_path):
    X, Q = rng.integers(2, size=(20_000, 21)) / 10, rng.integers(2, size=(70, 21)) / 10
    fastml.save(KDTreeIndex(X), tmp_path / "tree")
    tree, flat = fastml.load(tmp_path / "tree", mmap=True), FlatIndex(X)
    for index in tree, flat:
        index.remove(range(0, 20_000, 9))
    wanted, within = flat.search(Q, 2000), flat.radius_search(Q, 0.21)
    sizes = []
    monkeypatch.setattr("fastml._drivers.kd_tree._PIECE_BYTES", X.nbytes // 10)
    monkeypatch.setattr(
        Flat, "_run", lambda own, *args, run=Flat._run: sizes.append(len(own)) or run(own, *args)
    )
    assert_array_equal(tree.search(Q, 2000), wanted)  # more than any piece shows
    assert_array_equal(tree.search(Q), [part[:, :10] for part in wanted])
    for got, part in zip(tree.radius_search(Q, 0.21), within, strict=True):
        assert_array_equal(np.concatenate(got), np.concatenate(part))
    assert sum(sizes) == 3 * len(X)
    assert max(sizes) <= len(X) / 9


def test_tree_with_a_whole_region_hidden(rng):
    X, Q = rng.random((5000, 2)), rng.random((60, 2)) / 4
    allowed = np.flatnonzero(X[:, 0] > 0.4)
    check(KDTreeIndex(X), X[allowed], allowed, Q, 4, "normal", allow=allowed)


def test_rows_at_equal_angles_tie_by_id():
    X = np.array([[7, 7, 0], [1, 1, 0], [0, 0, 2], [3, 3, 0], [0, 0, 0], [0, 0, 5.0]])
    for kind in FlatIndex, InvertedIndex:
        assert kind(X, "cosine").search([3, 1, 0], 6)[1].tolist() == [0, 1, 3, 2, 4, 5]
        assert kind(X, "cosine").search([5, 5, 0], 3)[0].tolist() == [0, 0, 0]


def test_sparse_rows_of_any_width_are_never_made_dense():
    width, columns = 2**40, [5, 2**35, 2**35, 2**39]
    X = sp.csr_array(([3.0, 4, 1, 2], columns, [0, 2, 3, 4]), (3, width))
    index = InvertedIndex(X, "cosine")
    index.add(sp.csr_array((1, width)))
    distances, ids = index.search(sp.csr_array(([2.0], [2**35], [0, 1]), (1, width)), 5)
    assert ids.tolist() == [[1, 0, 2, 3, -1]]
    assert_allclose(distances, [[0, 0.2, 1, 1, np.inf]])
