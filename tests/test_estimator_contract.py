"""What every estimator promises."""

import importlib
import inspect
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
import traits
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks
from sklearn.utils import get_tags
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from support import ESTIMATORS, answers, make

import fastml
from fastml._core.matrices import check_matrix
from fastml.cluster import KMeans
from fastml.neighbors import KNeighborsClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
every_estimator = pytest.mark.parametrize("cls", ESTIMATORS)
NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def data(rng):
    X = rng.integers(0, 120, (90, 4)).astype(float)
    return X, (X[:, 0] // 40).astype(int)


def fit(cls, X, y):
    return make(cls).fit(X, traits.of(cls).target(y))


def takes(cls):
    return get_tags(make(cls)).input_tags


def assert_same(got, wanted, tolerance):
    for part, wanted_part in zip(got, wanted, strict=True):
        assert_allclose(part, wanted_part, 0, tolerance * abs(wanted_part * 1.0).max())


def namesake(cls):
    module = importlib.import_module("sklearn." + cls.__module__.split(".")[1])
    return getattr(module, cls.__name__, None)


@every_estimator
def test_scikit_learn_checks(cls):
    excused = PER_ESTIMATOR_XFAIL_CHECKS.get(namesake(cls))
    checks.check_estimator(make(cls), expected_failed_checks=excused, on_skip=None)


@every_estimator
def test_checks_that_scikit_learn_skips_for_outsiders(cls):
    named = [checks.check_dataframe_column_names_consistency]
    if is_clusterer(make(cls)):
        named += [checks.check_clustering, checks.check_clusterer_compute_labels_predict]
    if hasattr(make(cls), "transform"):
        named += [
            checks.check_get_feature_names_out_error,
            checks.check_transformer_get_feature_names_out,
            checks.check_transformer_get_feature_names_out_pandas,
            checks.check_set_output_transform,
            checks.check_set_output_transform_pandas,
            checks.check_set_output_transform_polars,
            checks.check_global_output_transform_pandas,
            checks.check_global_set_output_transform_polars,
        ]
    for check in named:
        check(cls.__name__, make(cls))


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="we follow scikit-learn 1.9")
@every_estimator
def test_namesakes_have_the_same_parameters_and_defaults(cls):
    ours, theirs = (inspect.signature(each).parameters for each in (cls, namesake(cls) or cls))
    assert theirs.keys() <= ours.keys() == cls._rules.keys()
    differing = {name for name in theirs if repr(theirs[name].default) != repr(ours[name].default)}
    assert differing == set(traits.of(cls).own_defaults)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


def split_entries(X):
    whole = sp.csr_array(X / 2)
    parts = np.repeat(whole.data, 2), np.repeat(whole.indices, 2).astype(np.int64), whole.indptr * 2
    return sp.csr_array(parts, X.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ("u1", "i1", "i2", "u8", "f2", "f4", "O")
    },
    "csc": sp.csc_matrix,
    "dok": sp.dok_array,
    "duplicate entries": split_entries,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
    "arrow-backed": lambda X: pd.DataFrame(X, columns=NAMES).astype("double[pyarrow]"),
    "categorical numbers": lambda X: pd.DataFrame(X, columns=NAMES).astype({"a": "category"}),
    "sparse columns": lambda X: pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.DataFrame(X, NAMES).cast({"a": pl.UInt8, "b": pl.Decimal(9, 2)}),
    "arrow": lambda X: pa.table(list(X.T), NAMES),
    "record batch": lambda X: pa.record_batch(list(X.T), NAMES),
}


@every_estimator
def test_every_form_of_the_data_gives_the_same_answer(cls, data):
    X, y = data
    wanted = answers(fit(cls, X, y), X)
    for form, convert in FORMS.items():
        given = convert(X.copy())
        if form in traits.of(cls).other_meanings or (sp.issparse(given) and not takes(cls).sparse):
            continue
        print(form)  # shown if it fails
        before = pickle.dumps(given)
        assert_same(answers(fit(cls, given, y), given), wanted, traits.of(cls).tolerance)
        if isinstance(given, pd.DataFrame):  # whose pickle can hold caches
            pd.testing.assert_frame_equal(given, convert(X.copy()), check_exact=True)
        else:
            assert pickle.dumps(given) == before


MOVES = {"origin": lambda X: X + np.array([2.0**30, 0, 0, 0]), "unit": lambda X: X * 2.0**-30}


@pytest.mark.parametrize(
    ("cls", "move"),
    [
        (cls, move)
        for cls in ESTIMATORS
        for move in traits.of(cls).indifferent_to
        if {"predict", "kneighbors_graph", "fit_predict"} & set(dir(cls))
    ],
)
def test_units_and_origin_change_no_prediction(cls, move, data):
    def predictions(X):
        model = fit(cls, X, data[1])
        if hasattr(model, "predict"):
            return [model.predict(X)]
        return [model.labels_ if is_clusterer(model) else model.kneighbors_graph(X).toarray()]

    for wrap in [np.asarray, sp.csr_array][: 1 + takes(cls).sparse]:
        moved = wrap(MOVES[move](data[0]))
        assert_same(predictions(moved), predictions(data[0]), traits.of(cls).tolerance)


def with_cell(X, value):
    X = X.astype(object)
    X[5, 2] = value
    return X


def bad_index(X):
    X = sp.csr_array(X)
    X.indices[3] = 10**6
    return X


def bad_coordinate(X):
    X = sp.coo_array(X)
    X.row[3] = -7
    return X


def with_column(X, value):
    return pd.DataFrame(X, columns=NAMES).assign(d=value)


AT_CELL, IN_COLUMN = "NaN.* row 5, column 2", "NaN.*column 'c'"
BAD_INPUT = [
    ("missing", lambda X: with_cell(X, np.nan), AT_CELL),
    ("missing", lambda X: with_cell(X, None), AT_CELL),
    ("missing", lambda X: with_cell(X, pd.NA), AT_CELL),
    ("missing", lambda X: np.ma.masked_invalid(with_cell(X, np.inf).astype(float)), AT_CELL),
    (
        "missing",
        lambda X: pd.DataFrame(with_cell(X, None), None, NAMES).convert_dtypes(),
        IN_COLUMN,
    ),
    (
        "missing",
        lambda X: pl.DataFrame(with_cell(X, None).tolist(), NAMES, orient="row"),
        IN_COLUMN,
    ),
    ("infinite", lambda X: with_cell(X, -np.inf).astype(float), "infinity in row 5, column 2"),
    ("infinite", lambda X: sp.csr_array(with_cell(X, -np.inf).astype(float)), "infinity in row 5"),
    ("huge", lambda X: with_cell(X, 1e200), "past the limit"),
    ("text", lambda X: with_column(X, "x"), "Column 'd'"),
    ("dates", lambda X: with_column(X, pd.Timestamp(0)), "Column 'd'"),
    ("lazy", pl.LazyFrame, "Collect"),
    ("ragged", lambda X: [[1, 2], [3]], "rectangular"),
    ("flat", lambda X: X[:, 0], "Reshape"),
    ("malformed", bad_index, "malformed"),
    ("malformed", bad_coordinate, "malformed"),
]


@every_estimator
def test_bad_input_is_named_and_leaves_the_model_as_it_was(cls, data):
    X, y = data[0], traits.of(cls).target(data[1])
    model, tags = fit(cls, *data), takes(cls)
    before = pickle.dumps(model)
    accepted = [*traits.of(cls).accepts, *["missing"] * tags.allow_nan, *["text"] * tags.string]
    calls = [
        partial(getattr(model, name), y=y) for name in {"fit", "partial_fit"} & set(dir(model))
    ]
    if {"predict", "transform", "kneighbors"} & set(dir(model)):
        calls.append(partial(answers, model))
    for (kind, spoil, message), call in itertools.product(BAD_INPUT, calls):
        if kind not in accepted:
            spoilt = spoil(X)
            is_refused = sp.issparse(spoilt) and not tags.sparse
            with pytest.raises(
                (ValueError, TypeError), match="[Ss]parse" if is_refused else message
            ):
                call(spoilt)
    assert pickle.dumps(model) == before


@pytest.mark.kernels
def test_a_large_sparse_matrix_is_checked_like_a_small_one(rng):
    X = rng.integers(1, 9, (30_000, 4)).astype(float)
    for given in sp.csr_array(X), split_entries(X), sp.csr_array(X[:, ::-1])[:, ::-1]:
        assert_array_equal(check_matrix(given).data, X.ravel())
    for part, at, value in ("indices", -1, 4), ("indices", 40, -1), ("indptr", 9, 10**7):
        spoilt = sp.csr_array(X)
        getattr(spoilt, part)[at] = value
        with pytest.raises(ValueError, match="malformed"):
            check_matrix(spoilt)


@every_estimator
def test_each_parameter_is_checked_by_name(cls, data):
    for name in cls._rules:
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            make(
                cls,
                **{name: 42j if name in ("memory", "missing_values", "fill_value") else "nonsense"},
            ).fit(data[0], traits.of(cls).target(data[1]))


@every_estimator
def test_refitting_forgets_old_column_names(cls, data):
    model = fit(cls, pd.DataFrame(data[0], columns=NAMES), data[1])
    model.fit(data[0], traits.of(cls).target(data[1]))
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("cls", [c for c in ESTIMATORS if {"predict", "transform"} & set(dir(c))])
def test_unfitted_error_is_ours_and_scikit_learns(cls, data):
    with pytest.raises(NotFittedError) as caught:
        answers(make(cls), data[0])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), fastml.exceptions.NotFittedError)


@every_estimator
def test_same_bits_from_one_thread_two_threads_and_four_callers(cls, rng):
    X = rng.normal(size=(6000, 25)).astype(np.float32)
    X = abs(X) if takes(cls).positive_only else X
    y = X[:, :3].argmax(1)
    with fastml.config_context(n_threads=1):
        wanted = answers(fit(cls, X, y), X[:500])
    with fastml.config_context(n_threads=2):
        model = fit(cls, X, y)
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(answers, [model] * 4, [X[:500]] * 4):
            assert_same(got, wanted, 0)


@pytest.mark.parametrize("cls", [cls for cls in ESTIMATORS if is_classifier(make(cls))])
@pytest.mark.parametrize(
    "classes",
    [
        np.array(["a", "b", "c"]),
        np.array([b"a", b"b", b"c"]),
        np.array([-1.0, 0.0, 1e9]),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]"),
        pd.Categorical(["x", "y", "z"], ["z", "y", "x", "unused"]),
        pd.array([1, 2, 2**60 + 1], "Int64"),
        pl.Series(["a", "b", "c"], dtype=pl.Categorical),
        pa.array(["a", "b", "c"]),
        pd.cut([1, 2, 3], 3),
        pd.period_range("2020-01", periods=3, freq="M"),
    ],
)
def test_labels_of_any_kind(cls, classes, data, tmp_path):
    X, y = data
    labels = classes.take(y) if isinstance(classes, pa.Array) else classes[y]
    fastml.save(make(cls).fit(X, labels), tmp_path / "model")
    model, plain = fastml.load(tmp_path / "model"), make(cls).fit(X, y)
    assert_array_equal(model.predict(X), np.asarray(classes)[plain.predict(X)])
    assert model.score(X, labels) == plain.score(X, y)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None, "b"], "missing"),
        (["a", np.nan, "b"], "missing"),
        (pd.array([1, None, 2]), "missing"),
        (["a", 1, "b"], "one type"),
        ([0.5, 1, 2], "continuous"),
    ],
)
def test_ambiguous_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier().fit(np.eye(3), labels)


def test_pipeline_and_grid_search(data):
    steps = StandardScaler(), KMeans(random_state=0), KNeighborsClassifier()
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 12]}).fit(*data)
    assert search.best_params_ == {"kmeans__n_clusters": 12}
    assert search.best_estimator_[-1].feature_names_in_[-1] == "kmeans11"


def test_metadata_routing_reaches_fit(data):
    X, weights = data[0], np.arange(90.0)
    with sklearn.config_context(enable_metadata_routing=True):
        step = KMeans(1).set_fit_request(sample_weight="mass")
        fitted = clone(make_pipeline(step)).fit(X, mass=weights)
    assert_allclose(fitted[0].cluster_centers_[0], np.average(X, 0, weights))
