"""The metrics against scikit-learn and plain definitions."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy.stats import mannwhitneyu
from sklearn import metrics as theirs

import fastml
from fastml import metrics
from fastml.exceptions import UndefinedMetricWarning

CURVES = ["roc_curve", "precision_recall_curve"]
AREAS = ["roc_auc_score", "average_precision_score"]
ERRORS = ["mean_squared_error", "root_mean_squared_error", "mean_absolute_error", "r2_score"]


def agree(name, *args, rtol=1e-9, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        got, wanted = (getattr(each, name)(*args, **options) for each in (metrics, theirs))
    parts = zip(got, wanted, strict=True) if isinstance(got, tuple) else [(got, wanted)]
    for part, wanted_part in parts:
        assert np.shape(part) == np.shape(wanted_part)
        if part is not wanted_part:
            assert_allclose(part, wanted_part, rtol, 1e-13, err_msg=f"{name} {options}")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.integers(-4, 4), st.integers(0, 3)), max_size=30))
def test_ranking_with_ties_and_weights(rows):
    y, scores, weights = np.array([(1, 0, 1), (0, 1, 2), *rows]).T
    for sample_weight in None, weights:
        for name in AREAS:
            agree(name, y, scores, sample_weight=sample_weight)
        agree("roc_auc_score", y, scores, sample_weight=sample_weight, max_fpr=0.3)
        for name in CURVES:
            for drop in False, True:
                agree(name, y, scores, sample_weight=sample_weight, drop_intermediate=drop)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", ["smooth", "tied", "rare", "apart", "constant"])
def test_ranking_across_blocks(shape, rng):
    y = rng.random(150_000) < (0.002 if shape == "rare" else 0.5)
    scores = rng.normal(size=len(y)) + y * (20 if shape == "apart" else 1)
    scores = {"tied": scores.round(), "constant": scores * 0}.get(shape, scores)
    pairs = mannwhitneyu(scores[y], scores[~y], method="asymptotic").statistic
    assert_allclose(metrics.roc_auc_score(y, scores), pairs / y.sum() / (~y).sum(), 1e-14)
    agree("roc_curve", y, scores)
    agree("precision_recall_curve", y, scores, drop_intermediate=True)


def test_weighted_float32_ranking_is_the_same_on_any_number_of_threads(rng):
    y, scores, weights = rng.integers(2, size=200_000), *rng.random((2, 200_000), "f4")
    found = []
    for n_threads in 1, 3:
        with fastml.config_context(n_threads=n_threads):
            found.append(
                [metrics.roc_auc_score(y, scores, sample_weight=w) for w in (None, weights)]
            )
    assert found[0] == found[1]
    agree("average_precision_score", y, scores, sample_weight=weights.astype(float))


@pytest.mark.parametrize(
    "scores",
    [
        [1e-40, 2e-40, 3e-40, 4e-40],
        2**62 + np.arange(4),
        np.arange(4, dtype="u1"),
        [-np.inf, -1e308, 1e308, np.inf],
        [False, False, True, True],
        np.arange(4, dtype=">f8"),
        pl.DataFrame({"p": [1, 2, 3, 4]}),
        pd.array([1, 2, 3, 4], "Float32"),
        [[9, 1], [8, 2], [7, 3], [6, 4]],
    ],
)
def test_area_depends_on_order_alone(scores):
    assert metrics.roc_auc_score([0, 0, 1, 1], scores) == 1
    for scale in 1e-300, 1e300:
        assert metrics.roc_auc_score([0, 0, 1, 1], scores, sample_weight=[scale] * 4) == 1
    assert metrics.roc_curve([0, 0, 1, 1], scores)[1][-2] == 1


LABELS = {
    "text": lambda y: np.array(["a", "b"])[y],
    "list": lambda y: np.array(["a", "b"])[y].tolist(),
    "signs": lambda y: 2.0 * y - 1,
    "bool": lambda y: y > 0,
    "bytes": lambda y: (y + 254).astype("u1"),
    "huge": lambda y: y.astype("u8") + 2**63,
    "dates": lambda y: y.astype("M8[D]"),
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(1 - y, ["b", "a", "unused"])),
    "nullable": lambda y: pd.array(y + 7, "Int8"),
    "polars": lambda y: pl.Series(y).cast(str),
    "arrow": lambda y: pa.chunked_array([y]),
    "column": lambda y: pd.DataFrame({"y": y}),
}


@pytest.mark.parametrize("convert", LABELS.values(), ids=LABELS)
def test_labels_of_any_kind(convert, rng):
    (y, predicted), scores = rng.integers(2, size=(2, 600)), rng.random(600)
    for name in *CURVES, "roc_auc_score", "roc_auc_interval", "log_loss":
        assert_equal(getattr(metrics, name)(convert(y), scores), getattr(metrics, name)(y, scores))
    for name in "accuracy_score", "confusion_matrix", "precision_recall_fscore_support":
        measure = getattr(metrics, name)
        assert_equal(measure(convert(y), convert(predicted)), measure(y, predicted))
    first = np.asarray(convert(np.array([0, 1]))).ravel()[0]
    got = metrics.f1_score(convert(y), convert(predicted), pos_label=first)
    assert got == metrics.f1_score(1 - y, 1 - predicted)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_areas_over_several_classes(is_weighted, rng):
    y, chances = rng.choice(list("abcd"), 60), rng.multinomial(9, [0.25] * 4, 60) / 9
    counts = rng.integers(0, 3, 60) if is_weighted else np.ones(60, int)
    weights = {"sample_weight": counts} if is_weighted else {}
    flags = rng.permuted(np.tile([0, 1, 1, 0], (60, 1)), axis=1)
    for average in "macro", "weighted", "micro", None:
        agree("roc_auc_score", y, chances, multi_class="ovr", average=average, **weights)
        agree("average_precision_score", y, chances, average=average, **weights)
    for average in "macro", "weighted", "micro", "samples", None:
        for name in AREAS:
            agree(name, flags, chances, average=average, **weights)
    for average in "macro", "weighted":
        options = {"multi_class": "ovo", "average": average}
        wanted = theirs.roc_auc_score(y.repeat(counts), chances.repeat(counts, 0), **options)
        got = metrics.roc_auc_score(y, chances, labels=list("abcd"), **options, **weights)
        assert_allclose(got, wanted)


def test_what_has_no_value_warns():
    for y, weights in ([1, 1, 1], None), (["a"] * 3, None), ([0, 1, 1], [0, 1, 1]):
        with pytest.warns(UndefinedMetricWarning, match="one class"):
            assert np.isnan(metrics.roc_auc_score(y, [0.2, 0.5, 0.7], sample_weight=weights))
    with pytest.warns(UndefinedMetricWarning, match="Precision"):
        assert metrics.precision_score([0, 1], [0, 0]) == 0
    with pytest.warns(UndefinedMetricWarning, match="two samples"):
        assert np.isnan(metrics.r2_score([1], [2]))
    for name in *CURVES, "average_precision_score":
        agree(name, [0, 0], [0.1, 0.2])
        agree(name, [1, 1], [0.1, 0.2])


@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=12),
    st.sampled_from([1, -3, 1000]),
    st.sampled_from(["warn", 1, np.nan]),
    st.booleans(),
)
def test_counting_metrics(rows, stride, zero_division, is_weighted):
    y, predicted, weights = np.array([(1, 2, 1), *rows]).T
    pair, options = (y * stride, predicted * stride), {}
    if is_weighted:
        options["sample_weight"] = weights / 2
    agree("accuracy_score", *pair, normalize=stride > 0, **options)
    for labels in None, [stride, 77, 0]:
        for normalize in None, "true", "pred", "all":
            agree("confusion_matrix", *pair, labels=labels, normalize=normalize, **options)
        more = options | {"labels": labels, "zero_division": zero_division, "beta": 2}
        for average in None, "micro", "macro", "weighted":
            agree("precision_recall_fscore_support", *pair, average=average, **more)
    for name in "precision_score", "recall_score", "f1_score":
        agree(name, y % 2, predicted % 2, zero_division=zero_division, **options)


@pytest.mark.parametrize("n_classes", [3, 100, 700])
def test_counting_across_blocks(n_classes, rng):
    y, other = rng.integers(n_classes, size=(2, 200_000)).astype("i2")
    pair = y, np.where(rng.random(len(y)) < 0.7, y, other)
    for name in "accuracy_score", "confusion_matrix", "precision_recall_fscore_support":
        agree(name, *pair, sample_weight=rng.random(len(y)))
    assert metrics.confusion_matrix(*pair).dtype == np.int64
    agree("confusion_matrix", *(each[:999].astype("u1") for each in pair))
    assert metrics.confusion_matrix([0, 0], [0, 0], sample_weight=[2**62] * 2) == 2.0**63
    assert metrics.accuracy_score(y, y, sample_weight=rng.random(len(y))) == 1


@pytest.mark.parametrize("average", [None, "micro", "macro", "weighted", "samples"])
def test_several_labels_for_each_row(average, rng):
    y, predicted = rng.integers(2, size=(2, 40, 3))
    for options in {}, {"sample_weight": rng.random(40)}:
        agree("accuracy_score", sp.csr_array(y), sp.csr_array(predicted), **options)
        for labels in None, [2, 0]:
            more = options | {"labels": labels, "average": average}
            for form in np.asarray, sp.csr_matrix:
                agree("precision_recall_fscore_support", form(y), form(predicted), **more)


@pytest.mark.parametrize("n_rows", [20, 100_000])
def test_log_loss(n_rows, rng):
    y, chances = np.arange(n_rows) % 3, rng.dirichlet([1, 1, 1], n_rows)
    chances[0] = 0, 1, 0
    agree("log_loss", y, chances, sample_weight=rng.random(n_rows), normalize=False)
    agree("log_loss", y, chances.astype("f4"), rtol=1e-5)
    agree("log_loss", np.eye(3)[y], chances)
    agree("log_loss", y % 2, chances[:, 1])
    agree("log_loss", y % 2, chances, labels=[0, 1, 2])
    with pytest.warns(UserWarning, match="sum to one"):
        metrics.log_loss(y, chances / 2)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("shape", [(7,), (200_000,), (50, 3), (9000, 20)])
def test_errors_of_numbers(name, shape, rng):
    y = rng.normal(size=shape).round(3)
    predicted = y + rng.normal(size=shape)
    ways = ["uniform_average", "raw_values", *["variance_weighted"] * (name == "r2_score")]
    for multioutput in ways + [rng.random(n) for n in shape[1:]]:
        for weights in None, rng.random(len(y)):
            agree(name, y, predicted, sample_weight=weights, multioutput=multioutput)
    measure = getattr(metrics, name)
    assert_allclose(measure(y + 1e9, predicted + 1e9), measure(y, predicted), 1e-5, 1e-5)


def test_errors_on_raw_numbers():
    assert metrics.mean_squared_error(np.uint8([0, 255]), np.uint8([255, 0])) == 255**2
    constant = np.full(1000, 0.1)
    assert metrics.r2_score(constant, constant) == 1 and not metrics.r2_score(
        constant, constant + 1
    )
    assert metrics.r2_score(constant, constant + 1, force_finite=False) == -np.inf
    assert metrics.r2_score([1e9, 1, 2, 3], [0, 1, 2, 4], sample_weight=[0, 1, 1, 1]) == 0.5


@pytest.mark.kernels
def test_trapezoids():
    agree("auc", [3, 2, 0], [1, 4, 2])
    assert np.isnan(metrics.auc(np.full(40, np.nan), np.ones(40)))
    agree("auc", -(np.arange(40) ** 2), np.arange(40) % 7)
    steps = np.arange(700_001, dtype="f4")
    assert metrics.auc(steps, steps) == 700_000**2 / 2


@pytest.mark.parametrize(
    ("name", "args", "options", "message"),
    [
        ("roc_auc_score", ([0, 1], [0.1, None]), {}, "y_score contains NaN.* row 1"),
        ("roc_auc_score", ([0, None], [1, 2]), {}, "missing"),
        ("roc_auc_score", ([0, 1], [1, 2, 3]), {}, "inconsistent"),
        ("roc_auc_score", ([0.3, 0.6], [0, 1]), {}, "continuous"),
        ("roc_auc_score", ([0, 1, 2], [1, 2, 3]), {}, "3 classes"),
        ("roc_auc_score", ([0, 1, 2], np.eye(3)), {}, "multi_class"),
        ("roc_auc_score", ([0, 1, 1], np.eye(3)), {}, "labels="),
        ("roc_auc_score", ([], []), {}, "empty"),
        ("roc_auc_score", (None, [1]), {}, "y_true must be an array"),
        ("roc_curve", (["a", "b"], [1, 2]), {"pos_label": 1}, "pos_label"),
        ("roc_curve", ([0, 1], [1, 2]), {"sample_weight": [1, -1]}, "negative"),
        ("accuracy_score", (["0", "1"], [0, 1]), {}, "one type"),
        ("accuracy_score", (np.array([0, 1], "M8[D]"), [0, 1]), {}, "one type"),
        ("r2_score", ([0, 1e170], [0, 1.1e170]), {}, "past the limit"),
        ("accuracy_score", ([0, 1], [0.2, 0.9]), {}, "continuous"),
        ("accuracy_score", ([0, 1], np.eye(2)), {}, "outputs"),
        ("f1_score", ([0, 1, 2], [0, 1, 2]), {}, "multiclass"),
        ("f1_score", (["a", "a"], ["a", "a"]), {}, "pos_label"),
        ("confusion_matrix", ([0, 1], [0, 1]), {"labels": [5]}, "At least one"),
        ("confusion_matrix", ([0, 1], [0, 1]), {"labels": [0, 0]}, "once"),
        ("confusion_matrix", (np.arange(10**6),) * 2, {}, "GiB"),
        ("log_loss", ([0, 1], [0.5, 2]), {}, "probabilities.* row 1"),
        ("log_loss", ([1, 0], [0.9, 0.2]), {"labels": [1, 0]}, "sorted"),
        ("roc_auc_score", ([1, 0], [0.9, 0.2]), {"labels": [1, 0]}, "sorted"),
        ("accuracy_score", (pd.Series([[1], [0, 2]]), [0, 1]), {}, "one value"),
        ("log_loss", ([0, 5], [0.5, 0.5]), {"labels": [0, 1]}, "lacks"),
        ("r2_score", ([0, 1], [0, np.nan]), {}, "y_pred contains NaN.* row 1"),
        ("r2_score", ([np.inf, 1], [0, 1]), {"sample_weight": [0, 1]}, "y_true contains inf"),
        ("r2_score", (np.eye(2), np.eye(2)), {"multioutput": [1]}, "multioutput"),
        ("auc", ([0, 2, 1], [0, 1, 2]), {}, "neither"),
        ("recall_at_k", ([[1]], [[1, 2]]), {}, "k=2"),
        ("recall_at_k", ([[0.5]], [[1]]), {}, "ids"),
    ],
)
def test_bad_input_is_named(name, args, options, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        getattr(metrics, name)(*args, **options)


@given(st.integers(0, 999), st.integers(1, 5))
def test_recall_of_ids(seed, k):
    true, found = np.random.default_rng(seed).integers(-1, 9, (2, 6, 5))
    wanted = [set(row[:k]) - {-1} for row in true]
    hits = sum(len(ids & set(row[:k])) for ids, row in zip(wanted, found, strict=True))
    assert metrics.recall_at_k(true, found, k) == hits / sum(map(len, wanted))


def test_recall_forgives_ties_when_it_has_distances():
    true, tied = ([[0, 1]], [[0, 1]]), ([[0, 1]], [[0, 2]])
    assert metrics.recall_at_k(true, tied) == 1 and metrics.recall_at_k(true[1], tied[1]) == 0.5
    assert metrics.recall_at_k(true, ([[0, 5]], [[0, 3]])) == 0.5
    assert metrics.recall_at_k(true, ([[0, 0]], [[0, 0]])) == 0.5
