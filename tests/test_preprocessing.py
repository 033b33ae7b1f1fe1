"""The scaler, the polynomial terms and the imputer, against scikit-learn and NumPy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute, preprocessing

import fastml
from fastml.impute import SimpleImputer
from fastml.preprocessing import PolynomialFeatures, StandardScaler

both_forms = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
every_form = pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_matrix])


def dense(X):
    return X.toarray() if sp.issparse(X) else X


def with_gaps(rng, shape=(60, 5)):
    X = rng.integers(-2, 4, shape) * 1.5
    return np.where(rng.random(shape) < 0.2, np.nan, X)


@pytest.mark.kernels
@every_form
@pytest.mark.parametrize("shape", [(60, 5), (40_000, 19)])
def test_scaler_with_gaps_and_weights(form, shape, rng):
    X, options = with_gaps(rng, shape), {"with_mean": form is np.asarray}
    for weights in None, rng.integers(0, 3, len(X)) / 2:
        ours = StandardScaler(**options).fit(form(X), sample_weight=weights)
        theirs = preprocessing.StandardScaler(**options).fit(X, sample_weight=weights)
        for name in "mean_", "var_", "scale_", "n_samples_seen_":
            assert_allclose(getattr(ours, name), getattr(theirs, name))
        assert_allclose(dense(scaled := ours.transform(form(X))), theirs.transform(X))
        assert_allclose(dense(ours.inverse_transform(scaled)), X, atol=1e-12)
        assert type(scaled) is type(form(X))
    X[3, 1] = np.inf
    with pytest.raises(ValueError, match="row 3, column 1"):
        ours.transform(form(X))


@every_form
def test_scaler_on_raw_columns(form, rng):
    steps = rng.integers(0, 9, 50_000) * 1.0
    constants = np.full(len(steps), 0.1), np.where(steps > 4, 0.3, 0.1 + 0.2)
    X = np.column_stack([steps * 2**-10 + 1.7e9, steps * 1e-30, *constants])
    X[0], weights = 1e12, np.append(0, rng.random(len(X) - 1))
    model = StandardScaler(with_mean=False).fit(form(X), sample_weight=weights)
    deviation = np.cov(steps, aweights=weights, ddof=0) ** 0.5
    assert_allclose(model.scale_, [deviation * 2**-10, deviation * 1e-30, 1, 1], 1e-10)
    assert model.mean_[2] == 0.1 and model.var_[2] == 0


@given(st.lists(st.integers(1, 59), unique=True, max_size=6), st.booleans(), st.booleans())
def test_scaler_in_batches(cuts, with_mean, with_std):
    X, options = (
        with_gaps(np.random.default_rng(0)) + 1e6,
        {"with_mean": with_mean, "with_std": with_std},
    )
    model = StandardScaler(**options)
    for batch in np.split(X, sorted(cuts)):
        model.partial_fit(batch)
    wanted = preprocessing.StandardScaler(**options).fit_transform(X)
    assert_allclose(model.transform(X), wanted, atol=1e-8)


@pytest.mark.kernels
@given(st.integers(1, 5), st.integers(0, 3), st.integers(0, 2), st.booleans(), st.booleans())
def test_polynomial_terms(width, least, more, interaction_only, include_bias):
    X = np.random.default_rng(width).integers(-2, 3, (20, width)) * 1.5
    include_bias |= least + more == 0 or (interaction_only and least > width)
    options = {"interaction_only": interaction_only, "include_bias": include_bias}
    ours = PolynomialFeatures((least, least + more), order="CF"[more % 2], **options).fit(X)
    theirs = preprocessing.PolynomialFeatures((least, least + more), **options).fit(X)
    assert_array_equal(ours.powers_, theirs.powers_)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    wanted = (X[:, None] ** theirs.powers_).prod(axis=2)
    assert_allclose(ours.transform(X), wanted)
    assert ours.transform(X).flags[ours.order]
    terms = ours.transform(sp.csr_array(X))
    terms.check_format()
    assert terms.has_canonical_format and np.allclose(terms.toarray(), wanted)


def test_polynomial_terms_of_wide_sparse_rows_and_limits():
    X = sp.csr_matrix(([2.0, 3.0], [5, 99_999], [0, 2]), (1, 100_000))
    terms = PolynomialFeatures().fit_transform(X)
    assert isinstance(terms, sp.csr_matrix) and terms.data.tolist() == [1, 2, 3, 4, 6, 9]
    assert terms.indices[-1] + 1 == terms.shape[1] == 100_001 * 100_002 // 2
    with pytest.raises(MemoryError, match="GiB"):
        PolynomialFeatures(3).fit_transform(X.toarray())
    with pytest.raises(ValueError, match="too high"):
        PolynomialFeatures(10**9).fit(X)


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore:Skipping features")
@both_forms
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant", np.ptp])
@pytest.mark.parametrize("marker", [np.nan, -999])
def test_imputer_on_numbers(form, strategy, marker, rng):
    X = with_gaps(rng, (60, 9)) * ([1] * 5 + [0, np.nan, 1, 1])
    X[:, 7], X[:45, 8] = 7, 0
    X = X[:, :6] if callable(strategy) else X  # which scikit-learn also calls on an empty column
    X = np.nan_to_num(X, nan=marker)
    for flag in False, True:
        options = {"missing_values": marker, "strategy": strategy, "fill_value": 5}
        options |= {"add_indicator": flag, "keep_empty_features": not flag}
        ours, theirs = SimpleImputer(**options).fit(form(X)), impute.SimpleImputer(**options).fit(X)
        assert_allclose(dense(filled := ours.transform(form(X))), theirs.transform(X))
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert_array_equal(ours.inverse_transform(filled), X)


COLUMNS = {"town": ["b", None, "a", "b", "a"], "age": [1, 2, None, 2, 5]}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"town": "category"}),
        pl.DataFrame(COLUMNS),
        list(zip(*COLUMNS.values(), strict=True)),
        [["b", 1], ["?", 2], ["a", "?"], ["b", 2], ["a", 5]],
    ],
)
def test_imputer_on_text_beside_numbers(table, tmp_path):
    model = SimpleImputer(missing_values="?", strategy="most_frequent", add_indicator=True)
    fastml.save(model.fit(table), tmp_path / "model")
    model = fastml.load(tmp_path / "model")
    assert model.transform(table)[1:3].tolist() == [["a", 2, 1, 0], ["a", 2, 0, 1]]
    frame = model.set_output(transform="polars").transform(table)
    assert frame.dtypes[0] == pl.String and frame.dtypes[1].is_numeric()
    filled = SimpleImputer(missing_values="?", strategy="constant").fit_transform(table)
    assert filled[1:3].tolist() == [["missing_value", 2], ["a", 0]]


@pytest.mark.parametrize("n_rows", [1, 6, 1500])
def test_medians_of_short_and_long_columns(n_rows, rng):
    X = np.vstack([np.ones(40), with_gaps(rng, (n_rows - 1, 40)) * rng.random((n_rows - 1, 40))])
    assert_array_equal(SimpleImputer(strategy="median").fit(X).statistics_, np.nanmedian(X, 0))


def test_text_fills_columns_of_objects_that_hold_no_text_yet():
    model = SimpleImputer(strategy="constant", fill_value="unknown")
    assert model.fit_transform(pd.DataFrame([True, None])).tolist() == [[True], ["unknown"]]


def test_imputer_names_what_it_drops_and_what_it_cannot_do():
    with pytest.warns(UserWarning, match=r"\['b'\]"):
        filled = SimpleImputer().fit_transform(pd.DataFrame({"a": [1, None, 3], "b": None}))
    assert filled.tolist() == [[1], [2], [3]]
    assert SimpleImputer(missing_values="?").fit_transform([[1], ["?"], [None], [3]]).sum() == 8
    mixed = pd.DataFrame({"a": np.float32([1, -9.9]), "b": [-9.9, 2]})
    assert SimpleImputer(missing_values=-9.9).fit_transform(mixed).tolist() == [[1, 2], [1, 2]]
    for marker in np.nan, "?":
        with pytest.raises(ValueError, match="Column 'town'"):
            SimpleImputer(missing_values=marker).fit(pd.DataFrame(COLUMNS))
    with pytest.raises(ValueError, match="dense"):
        SimpleImputer(missing_values=0).fit(sp.eye_array(3))
