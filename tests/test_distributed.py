"""A cluster of separate processes gives the answers of one machine."""

import os
import signal
import sys
from concurrent.futures import CancelledError

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from dask.distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastml
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from fastml.distributed import ShardedIndex, _cluster, _kmeans, fit, predict
from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.index import FlatIndex
from fastml.linear_model import GeneralizedLinearModel as GLM
from fastml.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from fastml.mixture import GaussianMixture
from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MixedNB, MultinomialNB
from fastml.svm import SVC

CUTS = (0, 1, 250, 0, 49, 300)
RNG = np.random.default_rng(0)
CODES = np.sort(RNG.integers(0, 3, 600))  # so that partitions lack classes
LABELS = np.array(["a", "bb", "ccc"])[CODES]
X = RNG.normal(size=(600, 5)) + 2 * np.eye(5)[CODES]
Y = X @ RNG.normal(size=5) / 4 + RNG.normal(size=600)
WEIGHTS = RNG.integers(0, 4, 600) * (np.arange(600) // 50 != 5) * (np.arange(600) != 0)
FAR = X + np.array([1e9, 0, 0, 0, 0])


def spread(rows, columns=-1):
    return da.from_array(rows, (CUTS, columns)[: rows.ndim])


def assert_alike(found, expected, tol):
    assert vars(found).keys() == vars(expected).keys()
    if getattr(expected, "inference", False):
        for pair in zip(found.summary()[2:-1], expected.summary()[2:-1], strict=True):
            assert_allclose(*pair, tol, tol)
    for name, value in vars(expected).items():
        if name.endswith("_") and name not in ("n_iter_", "cost_history_"):
            own = getattr(found, name)
            for pair in zip(own, value, strict=True) if type(value) is list else [(own, value)]:
                assert np.shape(pair[0]) == np.shape(pair[1]), name
                if np.asarray(pair[1]).dtype.kind == "f":
                    assert_allclose(*pair, tol, tol, err_msg=name)
                else:
                    assert_array_equal(*pair, err_msg=name)


def test_without_dask_or_a_client_the_error_says_so(monkeypatch):
    def no_client():
        raise ValueError("No global client found and no address provided")

    monkeypatch.setattr("distributed.get_client", no_client)
    with pytest.raises(RuntimeError, match=r"Start dask\.distributed\.Client"):
        fit(PCA(), spread(X))
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match='extra "dask"'):
        ShardedIndex(X)


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (LinearRegression(), FAR, Y),
        (LinearRegression(), np.c_[X, X[:, 0] - X[:, 1]], Y),
        (LinearRegression(), np.vander(np.linspace(1, 2, 600), 6), Y),
        (Ridge([1.0, 50], fit_intercept=False), X, np.c_[Y, -Y]),
        (LogisticRegression(class_weight="balanced", tol=1e-7), FAR, LABELS),
        (LogisticRegression(l1_ratio=1, C=0.05, tol=1e-7), X, CODES == 1),
        (LogisticRegression(solver="lbfgs", tol=1e-7), X, CODES),
        (PoissonRegressor(solver="gd", tol=1e-7), X, np.round(np.exp(Y / 2))),
        (GLM("multinomial", alpha=0.01, tol=1e-7), X, LABELS),
        (GLM("beta", inference=True), X[:, :1], 1 / (1 + np.exp(Y))),
        (GLM("gamma", inference=True), X, np.exp(Y)),
        (GaussianNB(), np.where(X > 3, np.nan, FAR), LABELS),
        (MultinomialNB(), abs(X), LABELS),
        (BernoulliNB(), np.where(X > 4, np.nan, X), LABELS),
        (CategoricalNB(), np.round(abs(X)), LABELS),
        (KMeans(4, random_state=0), FAR, None),
        (KMeans(4, metric="cosine", init="random", n_init=2, random_state=0), X, None),
        (KMeans(4, init=np.r_[X[:2], X[:2] + 100]), X, None),
        (KMeans(4, init=np.r_[X[:2], X[:2] + 100], empty_cluster="drop"), X, None),
        (GaussianMixture(3, means_init=FAR[::200]), FAR, None),
        (
            GaussianMixture(3, covariance_type="diag", means_init=X[::200]),
            np.where(X < -2, np.nan, X),
            None,
        ),
        (PCA(0.9), FAR, None),
        (PCA(2, standardize=True), X.astype("f4"), None),
        (LDA(), X, LABELS),
        (LDA("eigen", "auto", [0.2, 0.3, 0.5]), X, LABELS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_fits_are_those_of_one_machine(model, rows, y):
    lazy_y = None if y is None else da.from_array(y, 170)
    found = fit(clone(model), spread(rows, 3), lazy_y, pd.Series(WEIGHTS))
    assert_alike(found, clone(model).fit(rows, y, WEIGHTS), 1e-5)


@pytest.mark.parametrize(
    "model", [Ridge(), LogisticRegression(), MultinomialNB(), KMeans(3, random_state=0)], ids=repr
)
def test_sparse_partitions(model):
    rows = abs(X) * (X > 1) + np.array([0, 0, 0, 0, 50])
    lazy = spread(rows).map_blocks(sp.csr_array, meta=sp.csr_array((0, 0)))
    found, expected = fit(clone(model), lazy, CODES), clone(model).fit(rows, CODES)
    assert_allclose(predict(found, lazy).compute(), expected.predict(rows))


def test_a_source_that_orders_its_rows_anew_is_read_once_for_X_and_y():
    table = np.c_[X[:, :2], X[:, 0] + 2 * X[:, 1]]
    rows = spread(table).map_blocks(lambda own: np.random.default_rng().permutation(own))
    assert_allclose(fit(LinearRegression(), rows[:, :2], rows[:, 2]).coef_, [1, 2])
    frame = dd.from_pandas(pd.DataFrame(table, columns=["u", "v", "y"]), npartitions=3)
    frame = frame.map_partitions(lambda own: own.sample(frac=1))
    assert_allclose(fit(LinearRegression(), frame[["u", "v"]], frame["y"]).coef_, [1, 2])


def test_offsets_and_results_that_are_merged_in_rounds(monkeypatch):
    monkeypatch.setattr(_cluster, "_MOST_MERGED", 2)
    counts = np.round(np.exp(Y))
    found = fit(PoissonRegressor(), spread(X), counts.tolist(), offset=spread(Y / 2))
    assert_alike(found, PoissonRegressor().fit(X, counts, offset=Y / 2), 1e-5)


def test_a_sampled_start_finds_a_few_far_rows(monkeypatch):
    monkeypatch.setattr(_kmeans, "_LEAST_SAMPLE", 0)
    monkeypatch.setattr(_kmeans, "_SAMPLE_A_CENTRE", 10)
    rows = X + 1e3 * (np.arange(600) == 300)[:, None]
    model = fit(KMeans(4, max_iter=1, random_state=0), spread(rows))
    assert np.count_nonzero(model.labels_ == model.labels_[300]) == 1


@pytest.mark.parametrize("start", ["kmeans", "random_from_data", "random"])
def test_mixtures_from_their_own_starts(start):
    rows = np.where(X < -2, np.nan, X)
    found = fit(GaussianMixture(2, init_params=start, random_state=0), spread(rows))
    assert found.score(rows) >= found.lower_bound_ > GaussianMixture(1).fit(rows).score(rows) - 0.01


@pytest.fixture(scope="module")
def frames():
    frame = pd.DataFrame(X[:, :3], columns=["u", "v", "w"]).assign(label=LABELS, y=Y)
    frame["town"] = np.where(X[:, 3] > 1, None, np.char.add(LABELS, (X[:, 4] > 0).astype(str)))
    frame["is_kept"] = (frame.index < 150) | (frame.index > 310)
    lazy = dd.from_pandas(frame, npartitions=4)
    return frame[frame["is_kept"]], lazy[lazy["is_kept"]]


def test_frames_with_text_and_unknown_sizes(frames, tmp_path):
    (frame, lazy), names = frames, ["u", "town", "w"]
    model = fit(MixedNB(), lazy[names], lazy["label"].repartition(npartitions=3))
    expected = MixedNB().fit(frame[names], frame["label"])
    assert_alike(model, expected, 1e-10)
    fastml.save(model, tmp_path / "model")
    answers = predict(fastml.load(tmp_path / "model"), lazy[names])
    assert answers.compute().to_dict() == dict(
        zip(frame.index, expected.predict(frame[names]), strict=True)
    )
    shares = predict(model, lazy[names], "predict_proba").compute()
    assert_allclose(shares, expected.predict_proba(frame[names]))
    with pytest.raises(ValueError, match="same order"):
        predict(model, lazy[names[::-1]])

    unknown = lazy[["u", "v"]].values
    model = fit(Ridge(), unknown, lazy["y"])
    assert_allclose(
        predict(model, unknown).compute(),
        Ridge().fit(frame[["u", "v"]], frame["y"]).predict(frame[["u", "v"]]),
    )


def test_forests_on_sorted_partitions_are_about_as_good_as_one_machines(frames):
    (frame, lazy), names = frames, ["u", "v", "w"]
    model = fit(RandomForestClassifier(21, random_state=0), lazy[names], lazy["label"])
    assert len(model.estimators_) == model.n_estimators == 21
    assert not hasattr(model, "estimators_samples_")
    codes = np.arange(900) % 3
    fresh = pd.DataFrame(
        np.random.default_rng(1).normal(size=(900, 3)) + 2 * np.eye(3)[codes], columns=names
    )
    truth, local = np.unique(LABELS)[codes], clone(model).fit(frame[names], frame["label"])
    assert model.score(fresh, truth) > local.score(fresh, truth) - 0.03
    model = fit(
        RandomForestRegressor(3, random_state=0),
        lazy[["town"]],
        (lazy["label"] == "a").astype(float),
    )
    assert_allclose(model.predict(pd.DataFrame({"town": ["aTrue", "cccFalse"]})), [1, 0])


def test_prediction_is_lazy():
    model = PCA(2).fit(X)
    found = predict(model, spread(X, 2), "transform")
    expected = model.transform(X)
    model.fit(X[:9])
    assert found.chunks == (CUTS, (2,))
    assert_allclose(found.compute(), expected, atol=1e-12)
    failing = predict(model, spread(X * np.nan), "score_samples")
    with pytest.raises(ValueError, match="NaN"):
        failing.compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(SVC(), spread(X), CODES), "SVC cannot be fitted on a cluster"),
        (lambda: fit(Ridge(), X, Y), "Dask array or frame"),
        (lambda: fit(Ridge(), spread(X), Y[1:]), "600 rows, and 599 in y"),
        (lambda: fit(Ridge(), spread(X), Y, 0), "zero for every row"),
        (lambda: fit(Ridge(), spread(X), np.r_[Y[1:], np.nan]), "starts at row 300.* in row 299"),
        (lambda: fit(KMeans(init=max), spread(X)), "with init="),
        (lambda: fit(RandomForestRegressor(oob_score=True), spread(X), Y), "with oob_score=True"),
        (lambda: ShardedIndex(spread(X), ids=np.arange(600) % 599), "these repeat: 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_exact_shards_answer_as_one_index(rng):
    rows, ids = np.round(X).astype("f4"), rng.permutation(600) * 7  # with many ties
    for own_ids, allow in (None, None), (ids, ids[::70]):
        sharded, flat = ShardedIndex(spread(rows, 2), ids=own_ids), FlatIndex(rows, ids=own_ids)
        for Q in rows[:20], rows[0]:
            found, expected = (own.search(Q, 12, allow=allow) for own in (sharded, flat))
            assert_array_equal(found[0], expected[0], strict=True)
            assert_array_equal(found[1], expected[1], strict=True)


def test_approximate_shards_keep_the_promise_of_recall(rng):
    rows = (rng.normal(size=(30_200, 12)) @ rng.normal(size=(12, 32))).astype("f4")
    index, Q = (
        ShardedIndex(da.from_array(rows[200:], ((18_000, 12_000), -1)), recall=0.9),
        rows[:200],
    )
    limits = FlatIndex(rows[200:]).search(Q)[0][:, -1:]
    assert (
        np.mean(index.search(Q, effort=1)[0] <= limits)
        < 0.9
        <= np.mean(index.search(Q)[0] <= limits)
    )


def test_saved_shards_are_whole_or_an_error(tmp_path):
    ShardedIndex(spread(-X)).save(tmp_path)
    stale = next(tmp_path.glob("shard-*-2.fastml")).read_bytes()
    ShardedIndex(spread(X), "cosine").save(tmp_path)
    index = ShardedIndex.load(tmp_path, mmap=True)
    assert (len(index), index.metric, len(os.listdir(tmp_path))) == (600, "cosine", 5)
    assert_array_equal(index.search(X[:9])[1], FlatIndex(X, "cosine").search(X[:9])[1])
    (shard := next(tmp_path.glob("shard-*-2.fastml"))).write_bytes(stale)
    with pytest.raises(ValueError, match="stale"):
        ShardedIndex.load(tmp_path)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match="is missing"):
        ShardedIndex.load(tmp_path)


def kill_the_holder(client, future):
    """End the process of the worker that holds a part. Its nanny starts another."""
    dask.distributed.wait(future)
    address = client.who_has([future])[future.key][0]
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGTERM)


@pytest.mark.parametrize(
    ("model", "moment"),
    [
        (KMeans(6, tol=0, random_state=0), "summarise"),
        (LogisticRegression(tol=1e-7), "loss_hessian"),
    ],
    ids=["KMeans", "LogisticRegression"],
)
def test_a_worker_that_dies_in_a_fit_changes_nothing(client, monkeypatch, model, moment):
    submit, calls = _cluster.WorkerParts._tasks, []

    def submit_after_a_death(parts, task, work, args):
        if any(getattr(own, "__name__", "") == moment for own in (work, *args)):
            calls.append(work)
            if len(calls) == 3:
                kill_the_holder(client, parts.futures[-1])
        return submit(parts, task, work, args)

    monkeypatch.setattr(_cluster.WorkerParts, "_tasks", submit_after_a_death)
    assert_alike(fit(clone(model), spread(X), LABELS), clone(model).fit(X, LABELS), 1e-7)
    assert len(calls) > 3


def test_a_lost_shard_is_built_again_or_is_an_error(client):
    client.wait_for_workers(2)
    scattered = client.scatter(X)
    sources = {
        "steady": spread(X),
        "changing": da.from_delayed(
            dask.delayed(lambda: np.random.default_rng().random((9, 5)))(), (9, 5), float
        ),
        "gone": da.from_delayed(scattered, X.shape, float),
    }
    indexes = {name: ShardedIndex(source) for name, source in sources.items()}
    for pid in client.run(os.getpid).values():
        os.kill(pid, signal.SIGTERM)
    assert_array_equal(indexes["steady"].search(X[::50])[1], FlatIndex(X).search(X[::50])[1])
    with pytest.raises(RuntimeError, match="other rows"):
        indexes["changing"].search(X[0])
    with pytest.raises(CancelledError):
        indexes["gone"].search(X[0])
