import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.stats import multivariate_normal
from sklearn import model_selection as theirs

from fastml.model_selection import bic_curve, kmeans_scree, train_test_split


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"test_size": 0.33},
        {"train_size": 7},
        {"train_size": 0.5, "test_size": 2},
        {"shuffle": False},
    ],
)
def test_a_seed_gives_scikit_learns_split(options, rng):
    arrays = rng.random((50_001, 9)), np.arange(50_001)
    wanted = theirs.train_test_split(*arrays, random_state=3, **options)
    assert_equal(train_test_split(*arrays, random_state=3, **options), wanted)


def test_shares_that_add_up_to_one_use_every_row():
    train, test = train_test_split(range(100), train_size=0.93, test_size=0.07, random_state=2**40)
    assert sorted(train + test) == list(range(100))


def test_each_part_has_the_type_that_was_given():
    values = np.arange(1, 9)
    frame = pd.DataFrame({"a": values}, index=values[::-1])
    given = [values, values.tolist(), frame, frame["a"], pd.Categorical(values), values.astype("O")]
    given += [pl.from_pandas(frame), pl.Series(values), pa.array(values), pa.table({"a": values})]
    *tests, sparse = train_test_split(*given, sp.coo_array(values[:, None]), random_state=0)[1::2]
    for whole, part in zip(given, tests, strict=True):
        assert type(part) is type(whole)
        assert_array_equal(np.ravel(np.asarray(part)), sparse.toarray()[:, 0])


@given(st.lists(st.integers(1, 40), max_size=6), st.floats(0.1, 0.5), st.sampled_from([None, 0.3]))
def test_each_class_is_split_in_proportion(sizes, test_size, train_size):
    y = np.arange(len(sizes) + 1).repeat(sizes := [*sizes, 9])
    options = {"test_size": test_size, "train_size": train_size, "random_state": 0}
    train, test = train_test_split(np.arange(len(y)), stratify=y.astype(str), **options)
    assert [len(train), len(test)] == list(map(len, theirs.train_test_split(y, **options)))
    assert len({*train, *test}) == len(train) + len(test)
    for part, slack in (test, 1), (train, 2 if train_size else 1):
        counts = np.bincount(y[part], minlength=len(sizes))
        assert abs(counts - np.array(sizes) * len(part) / len(y)).max() < slack


def test_strata_of_two_columns_give_every_row_its_chance():
    strata = pd.DataFrame({"a": list("xxxxyyyy"), "b": [0, 0, 1, 1] * 2})
    options = {"stratify": strata, "test_size": 4}
    tests = [train_test_split(np.arange(8), random_state=seed, **options)[1] for seed in range(200)]
    assert (np.sort(tests) // 2 == np.arange(4)).all()
    assert abs(np.bincount(np.ravel(tests)) - 100).max() < 25


@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_any_values_are_strata_and_their_form_changes_no_split(form):
    ratings = np.tile([4.5, np.nan, 0.5, 3], 151)
    words = [None if np.isnan(each) else str(each) for each in ratings]
    rows = pd.DataFrame({"gather": np.arange(len(ratings))})
    tests = [
        train_test_split(rows, stratify=strata, random_state=0)[1]["gather"]
        for strata in (ratings, form(words))
    ]
    assert_array_equal(*tests)
    assert sorted(np.bincount(tests[0] % 4)) == [37, 38, 38, 38]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train_test_split([1, 2], [1]), "inconsistent"),
        (lambda: train_test_split([1]), "needs a row"),
        (lambda: train_test_split([1, 2], test_size=1.5), "test_size"),
        (lambda: train_test_split([1, 2], stratify=[0, 1], shuffle=False), "shuffle"),
        (lambda: train_test_split([1, 2], stratify=[0, 0, 0]), "inconsistent"),
        (lambda: train_test_split([1, 2, 3], stratify=[0.1, 0.2, 0.3]), "continuous"),
        (lambda: kmeans_scree(np.eye(5), 4), "ks must list"),
        (lambda: kmeans_scree(np.eye(5), range(1, 9)), "only 5 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def blobs(rng, k, width):
    return rng.normal(size=(100 * k, width)) + (10 * np.eye(k, width) + 1e6).repeat(100, 0)


@pytest.mark.parametrize("k", [2, 3, 5, 8])
def test_the_elbow_is_at_the_number_of_blobs(k, rng):
    X = blobs(rng, k, 8)
    scree = kmeans_scree(X, random_state=0)
    assert scree.elbow == k and scree.ks.tolist() == list(range(1, 13))
    assert_allclose(scree.distortions[0], X.var(axis=0).sum() * len(X))


def test_the_elbow_of_few_distinct_rows():
    assert kmeans_scree(np.eye(4).repeat(20, 0) / 10, random_state=0).elbow == 4


def test_the_lowest_bic_is_at_the_number_of_blobs(rng):
    X = blobs(rng, 3, 3)
    curve = bic_curve(X, range(1, 7), random_state=0)
    log_likelihood = multivariate_normal(X.mean(0), np.cov(X.T, ddof=0)).logpdf(X).sum()
    assert_allclose(curve.bics[0], -2 * log_likelihood + 9 * np.log(300))
    assert curve.best == 3
