"""Raw tables: the encoder, and the published results of the models that use it."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._core.tables import learn_table
from fastml.ensemble import RandomForestClassifier
from fastml.metrics import entropy, information_gain
from fastml.naive_bayes import CategoricalNB, MixedNB
from fastml.tree import DecisionTreeClassifier, ID3Classifier, export_text

NAN, DAY = np.nan, 86_400e6
RAW = {
    "text": ["b", None, "a", "b"],
    "flag": [True, False, None, True],
    "count": [3, None, 1, 2],
    "date": [datetime.date(1970, 1, 3), None, datetime.date(1970, 1, 1), None],
    "wait": [None, datetime.timedelta(1), None, datetime.timedelta(2)],
    "price": [decimal.Decimal("0.5"), None, None, decimal.Decimal(2)],
    "empty": [None] * 4,
}
CODED = [
    [1, NAN, 0, 1],
    [1, 0, NAN, 1],
    [3, NAN, 1, 2],
    [2 * DAY, NAN, 0, NAN],
    [NAN, DAY, NAN, 2 * DAY],
    [0.5, NAN, NAN, 2],
    [NAN] * 4,
]
FORMS = {
    "pandas": pd.DataFrame,
    "objects": lambda raw: pd.DataFrame(raw, dtype=object),
    "NaN": lambda raw: pd.DataFrame(raw, dtype=object).fillna(np.nan),
    "nullable": lambda raw: pd.DataFrame(raw).convert_dtypes(),
    "arrow-backed": lambda raw: pa.table(raw).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda raw: pd.DataFrame(raw).astype(
        {"text": pd.CategoricalDtype(["unused", "b", "a"]), "date": "M8[ns]"}
    ),
    "polars": pl.DataFrame,
    "polars categorical": lambda raw: pl.DataFrame(raw).cast({"text": pl.Categorical}),
    "polars enum": lambda raw: pl.DataFrame(raw).cast({"text": pl.Enum(["b", "z", "a"])}),
    "arrow": pa.table,
    "dictionary": lambda raw: pa.table(raw | {"text": pa.array(raw["text"]).dictionary_encode()}),
    "rows": lambda raw: list(zip(*raw.values(), strict=True)),
}


@pytest.mark.parametrize("wrap", [pl.DataFrame, pa.table])
def test_a_long_column_of_text_may_be_all_gaps(wrap):
    given = wrap(pa.table({"text": pa.array([None] * 600, pa.string())}))
    model = MixedNB().fit(wrap({"text": ["a", "b"]}), [0, 1])
    assert_array_equal(learn_table(given).X, np.full((600, 1), np.nan))
    assert_array_equal(model.predict_proba(given), np.full((600, 2), 0.5))


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_codes(form, copies):
    given = FORMS[form]({name: values * copies for name, values in RAW.items()})
    table, wanted = learn_table(given), np.tile(CODED, copies).T
    assert_array_equal(table.X, wanted)
    assert table.books == {0: {"a": 0, "b": 1}, 1: {False: 0, True: 1}}
    assert_array_equal(MixedNB().fit(pl.DataFrame(RAW), [0, 1, 0, 1])._read(given), wanted)


@pytest.mark.parametrize("chosen", [["b"], [1], [False, True], np.array([1])])
def test_columns_of_numbers_can_be_named_as_categories(chosen):
    table = learn_table(pd.DataFrame({"a": [5, 7] * 300, "b": [2**60 + 1, 2**60] * 300}), chosen)
    assert table.X[:2].tolist() == [[5, 1], [7, 0]]


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
@pytest.mark.parametrize("wrap", [np.asfortranarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("last", [0, 255, 0.5, -1])
def test_small_whole_numbers_get_the_codes_that_objects_get(dtype, wrap, last, rng):
    X = rng.integers([2, 9, 200], size=(60, 3)).astype(dtype)
    X[-1, -1] = np.array(last).astype(dtype)
    table, wanted = learn_table(wrap(X), "all"), learn_table(X.astype(object), "all")
    assert_array_equal(table.X, wanted.X)
    assert (repr(table.books), table.kinds) == (repr(wanted.books), {})
    model = ID3Classifier(categorical_features="all").fit(X[:5], X[:5, 0])
    assert_array_equal(model._read(wrap(X)), model._read(X.astype(object)))


@pytest.mark.parametrize("cls", [DecisionTreeClassifier, ID3Classifier, MixedNB, CategoricalNB])
def test_new_values_and_empty_columns_are_never_a_crash(cls, tmp_path):
    fastml.save(cls().fit(pd.DataFrame(RAW), [0, 1, 0, 1]), tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    for change in {"text": "new", "flag": "maybe", "empty": "x"}, dict.fromkeys(RAW, np.nan):
        assert_allclose(model.predict_proba(pd.DataFrame(RAW).assign(**change)).sum(1), 1)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1.5, "?"], None, r"Column 'x' of X mixes numbers with values like '\?'"),
        ([1.5, np.inf], None, "infinity in row 1, column 'x'"),
        ([1j, 2], None, "Complex.*Column 'x'"),
        ([1.5, 2], ["a", "b"], "Column 'x' of X held numbers"),
        (["1", "5+"], [1, 1], "Column 'x' of X held '1' in fit, and now 1"),
        ([True, False], ["true", "false"], "Use one type"),
        (pd.to_datetime([0, 1]), [0, 1], "held dates"),
    ],
)
def test_what_is_ambiguous_is_refused_by_name(first, second, message):
    with pytest.raises(ValueError, match=message):
        model = ID3Classifier().fit(pd.DataFrame({"t": "a", "x": first}), [0, 1])
        model.predict(pd.DataFrame({"t": "a", "x": second}))


def test_bad_choices_of_categories():
    with pytest.raises(ValueError, match="'z', which is no column"):
        learn_table(pd.DataFrame(RAW), ["z"])
    with pytest.raises(TypeError, match="Sparse"):
        learn_table(sp.eye_array(3), [0])


@pytest.fixture(params=["pandas", "polars"])
def read(request, outside_file):
    def read(name, target, complete=False):
        path = outside_file("FASTML_REFERENCE_DIR", name)
        if request.param == "polars":
            rows = pl.read_csv(path).drop_nulls() if complete else pl.read_csv(path)
            return rows.drop(target), rows[target]
        rows = pd.read_csv(path).dropna() if complete else pd.read_csv(path)
        return rows.drop(columns=target), rows[target]

    return read


def test_weather_gives_quinlans_gains_and_tree(read):
    X, y = read("weather.csv", "play")
    gains = [information_gain(X[name], y) for name in X.columns]
    assert_allclose([entropy(y), *gains], [0.940, 0.246, 0.029, 0.151, 0.048], atol=1e-3)
    lines = export_text(ID3Classifier().fit(X, y)).splitlines()
    assert [line.partition("--- ")[2] for line in lines] == [
        *["outlook = overcast", "class: yes"],
        *["outlook = rainy", "windy = False", "class: yes", "windy = True", "class: no"],
        *["outlook = sunny", "humidity = high", "class: no", "humidity = normal", "class: yes"],
    ]


def test_id3_separates_mushrooms(read):
    X, y = read("mushroom.csv.gz", "edibility")
    model = ID3Classifier().fit(X, y)
    assert model.score(X, y) == 1 and model.get_depth() == 4
    assert ID3Classifier(max_depth=1).fit(X, y).score(X, y) == 1 - 120 / 8124  # odor alone


@pytest.mark.parametrize(
    ("model", "least"),
    [(ID3Classifier(), 0.9), (RandomForestClassifier(random_state=0), 0.94), (MixedNB(), 0.87)],
)
def test_votes_work_with_their_holes(read, model, least):
    X, y = read("votes.csv", "Class")
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > least


def test_adult_reaches_the_published_errors(read):
    X, y = read("adult_train.csv.gz", "income", complete=True)
    test = read("adult_test.csv.gz", "income", complete=True)
    assert 1 - MixedNB().fit(X, y).score(*test) < 0.1612 + 0.015
    for model in DecisionTreeClassifier(random_state=0), ID3Classifier(criterion="gain_ratio"):
        model.fit(X[:20_000], y[:20_000]).prune(X[20_000:], y[20_000:])
        assert 1 - model.score(*test) < 0.1554 + 0.005
