import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import sklearn.naive_bayes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import fastml
from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MixedNB, MultinomialNB

ALL = [BernoulliNB, CategoricalNB, GaussianNB, MixedNB, MultinomialNB]


def counts(rng, n_rows=120, n_columns=11):
    y = rng.integers(3, size=n_rows)
    return rng.poisson(rng.uniform(0.3, 3, (3, n_columns))[y]) * 1.0, y


def mixed(rng, n_rows=200):
    y = rng.integers(2, size=n_rows)
    colours = np.array(["red", "green", "blue", "grey"], object)
    frame = {"size": rng.normal(3 * y), "colour": colours[y + rng.integers(3, size=n_rows)]}
    return pd.DataFrame(frame | {"wet": rng.random(n_rows) < 0.2 + y / 2}), y


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("cls", "options", "wrap"),
    [
        (GaussianNB, {"var_smoothing": 0}, np.asarray),
        (GaussianNB, {"var_smoothing": 0, "priors": [0.2, 0.3, 0.5]}, np.asarray),
        (MultinomialNB, {"alpha": np.arange(1, 12), "fit_prior": False}, np.asarray),
        (MultinomialNB, {"class_prior": [0.2, 0.3, 0.5]}, sp.csr_array),
        (BernoulliNB, {"alpha": 0.3, "binarize": 1.5}, np.asarray),
        (CategoricalNB, {"alpha": 2}, np.asarray),
        (CategoricalNB, {"min_categories": 20}, np.asarray),
    ],
)
def test_the_model_is_that_of_scikit_learn(cls, options, wrap, rng):
    X, y = counts(rng)
    X, weights = wrap(X), rng.random(120)
    ours = cls(**options).fit(X, y, weights)
    theirs = getattr(sklearn.naive_bayes, cls.__name__)(**options).fit(X, y, weights)
    for method in "predict_joint_log_proba", "predict_log_proba", "predict_proba", "predict":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9)
    for name in [name for name in vars(theirs) if name.endswith("_") and name != "epsilon_"]:
        mine, wanted = getattr(ours, name), getattr(theirs, name)
        if isinstance(wanted, list):
            mine, wanted = np.hstack(mine), np.hstack(wanted)
        assert_allclose(mine, wanted, atol=1e-9)


@pytest.mark.parametrize("cls", ALL)
@given(st.integers(0, 2**32), st.sampled_from([1, 9, 40]))
def test_batches_give_the_model_of_one_fit(cls, seed, size):
    rng = np.random.default_rng(seed)
    X, y = counts(rng, 40, 3)
    X[rng.random(X.shape) < 0.3] = np.nan
    X += 1e9 * (cls is GaussianNB)
    model, weights = cls(), rng.random(40) + 0.1
    for rows in np.split(np.arange(40), range(size, 40, size)):
        model.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_allclose(model.predict_proba(X), cls().fit(X, y, weights).predict_proba(X), atol=1e-5)


def test_batches_may_bring_categories_and_fill_empty_columns(rng):
    rows, y = mixed(rng)
    rows = rows.sort_values("colour", ascending=False).astype(object)
    rows.iloc[:20, [0, 2]] = None
    model = MixedNB()
    for at in range(0, 200, 20):
        model.partial_fit(rows[at : at + 20], y[at : at + 20], classes=[0, 1])
    whole = MixedNB().fit(rows, y)
    assert_allclose(model.predict_joint_log_proba(rows), whole.predict_joint_log_proba(rows))
    assert model.categories_[1].tolist() == ["blue", "green", "grey", "red"]
    with pytest.raises(ValueError, match=r"labels \[2\]"):
        model.partial_fit(rows[:1], [2])


@pytest.mark.kernels
@pytest.mark.parametrize("cls", [BernoulliNB, CategoricalNB, GaussianNB, MixedNB])
def test_a_missing_value_is_left_out(cls, rng):
    X, y = counts(rng, 200, 3)
    X[rng.random(X.shape) < 0.3] = np.nan
    priors = np.log(np.bincount(y) / 200)
    wanted = np.tile(priors, (200, 1))
    for column in X.T:
        rows = ~np.isnan(column)
        alone = cls().fit(column[rows, None], y[rows])
        own_priors = np.log(np.bincount(y[rows]) / rows.sum())
        wanted[rows] += alone.predict_joint_log_proba(column[rows, None]) - own_priors
    assert_allclose(cls().fit(X, y).predict_joint_log_proba(X), wanted)


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_a_missing_count_adds_nothing(wrap, rng):
    X, y = counts(rng)
    holed = wrap(np.where(X == 2, np.nan, X))
    model, plain = MultinomialNB().fit(holed, y), MultinomialNB().fit(X * (X != 2), y)
    assert_allclose(model.predict_proba(holed), plain.predict_proba(X * (X != 2)))
    dense = BernoulliNB().fit(np.where(X == 2, np.nan, X), y)
    assert_allclose(BernoulliNB().fit(holed, y).predict_proba(holed), dense.predict_proba(holed))


def test_mixed_is_the_product_of_its_parts(rng):
    rows, y = mixed(rng)
    parts = GaussianNB().fit(rows[["size"]], y), CategoricalNB().fit(rows[["colour", "wet"]], y)
    wanted = sum(part.predict_joint_log_proba(rows[part.feature_names_in_]) for part in parts)
    found = MixedNB().fit(rows, y).predict_joint_log_proba(rows)
    assert_allclose(found, wanted - parts[1].class_log_prior_)
    flags = rows[["wet"]], rows[["wet"]].to_numpy()
    assert_allclose(*[MixedNB().fit(X, y).predict_proba(X) for X in flags])


def test_the_density_is_that_of_scipy(rng):
    X, y = counts(rng, 100, 3)
    model = GaussianNB().fit(X, y)
    each = scipy.stats.norm.pdf(X[:, None], model.theta_, np.sqrt(model.var_)).prod(2)
    assert_allclose(model.score_samples(X), np.log(each @ model.class_prior_))
    model = MultinomialNB().fit(X, y)
    each = [scipy.stats.multinomial.pmf(X, X.sum(1), p) for p in np.exp(model.feature_log_prob_)]
    wanted = np.log(np.exp(model.class_log_prior_) @ each)
    assert_allclose(model.score_samples(sp.csr_array(X)), wanted, atol=1e-12)


@pytest.mark.parametrize("cls", [BernoulliNB, CategoricalNB])
def test_probabilities_of_all_rows_add_up_to_one(cls, rng):
    X, y = counts(rng, 100, 3)
    every_row = list(itertools.product([0, 1], repeat=3))
    assert_allclose(np.exp(cls().fit(X.clip(0, 1), y).score_samples(every_row)).sum(), 1)


@pytest.mark.parametrize("cls", ALL)
def test_a_model_of_the_samples_is_the_model(cls, rng):
    X, y = mixed(rng) if cls is MixedNB else counts(rng, 400, 3)
    labels = np.array(list("abc"))[y]
    model = cls().fit(X, labels)
    again = cls().fit(*model.sample(20_000, random_state=0))
    assert abs(again.predict_proba(X) - model.predict_proba(X)).mean() < 0.015
    assert_array_equal(model.sample(5, 1)[0], model.sample(5, 1)[0])


def test_a_wide_column_does_not_drown_a_narrow_one():
    X = np.c_[np.tile([0, 1e6, 2e6, 3e6], 2), np.r_[10:14, 24:28] / 1000]
    y = np.repeat([0, 1], 4)
    assert GaussianNB().fit(X, y).predict_proba(X)[np.arange(8), y].min() > 0.999


@pytest.mark.parametrize("constant", [0, 0.1, 1.7e9 + 0.1])
def test_a_constant_column_marks_outliers_and_changes_no_class(constant, rng):
    X, y = counts(rng, 100, 2)
    model = GaussianNB().fit(np.c_[X, np.full(100, constant)], y, weights := rng.random(100))
    moved = np.c_[X, np.full(100, 2 * constant + 1000)]
    assert_allclose(model.predict_proba(moved), GaussianNB().fit(X, y, weights).predict_proba(X))
    assert model.score_samples(moved).max() < -1e6


def test_a_class_that_is_constant_in_a_column_neither_vetoes_nor_blurs(rng):
    X, y = load_digits(return_X_y=True)
    ours, theirs = (m.fit(X[::2], y[::2]) for m in (GaussianNB(), sklearn.naive_bayes.GaussianNB()))
    assert ours.score(X[1::2], y[1::2]) >= theirs.score(X[1::2], y[1::2])
    y = np.arange(2000) % 2
    X = rng.normal(size=(2000, 1)) * y[:, None] + 0.1
    assert GaussianNB().fit(X, y).score(X, y) > 0.995


def test_rare_flags_do_not_overrule_a_measurement_in_any_units(rng):
    y = np.arange(2000) % 2
    X = np.c_[rng.normal(4 * y), rng.random((2000, 60)) < 0.001 + 0.004 * y[:, None]]
    model = GaussianNB().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9
    moved = (X + 7) * 10.0 ** rng.integers(-9, 9, 61)
    assert_allclose(
        GaussianNB().fit(moved[:1000], y[:1000]).predict_proba(moved),
        model.predict_proba(X),
        atol=1e-6,
    )


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("n_levels", "variance"), [(8, 9 / (12 - 2 * np.log(12 * 0.0099))), (9, 9 * 0.0099)]
)
def test_a_narrow_class_is_widened_only_in_a_column_of_few_values(n_levels, variance):
    X = 3.0 * np.r_[np.zeros(99), 1, np.arange(100) % n_levels, 0.5, np.nan][:, None]
    y, weights = np.arange(202) >= 100, np.r_[np.ones(200), 0, 1]
    stream = GaussianNB()
    for rows in np.array_split(np.arange(202), 50):
        stream.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_allclose([stream.var_[0], GaussianNB().fit(X, y, weights).var_[0]], variance, 1e-6)


def test_a_flag_that_one_class_alone_has_decides(rng):
    y = np.arange(4000) < 8
    X = np.c_[rng.normal(size=4000), np.arange(4000) < 4]
    assert_array_equal(GaussianNB().fit(X, y).predict(X), X[:, 1])


def test_variances_that_all_underflow_are_refused(rng):
    X, y = counts(rng)
    wanted = GaussianNB().fit(X, y).predict_proba(X)
    assert_allclose(GaussianNB().fit(X * 1e-140, y).predict_proba(X * 1e-140), wanted)
    with pytest.raises(ValueError, match="less than 1e-150"):
        GaussianNB().fit(X * 1e-170, y)


def test_variances_keep_their_digits_far_from_the_origin(rng):
    X, y = rng.normal(2e4, 1, (5000, 2)).astype(np.float32), np.arange(5000) % 2
    assert_allclose(GaussianNB().fit(X, y).var_[0], X[::2].astype(float).var(0), 1e-8)


def test_an_unseen_category_says_nothing(tmp_path):
    model = CategoricalNB().fit([[0, "a"], [0, "b"], [10**12, "a"], [10**12, "b"]], [0, 0, 1, 1])
    fastml.save(model, tmp_path / "model")
    found = fastml.load(tmp_path / "model").predict_proba([[0, "z"], [7, None]])
    assert_allclose(found, [[0.75, 0.25], [0.5, 0.5]])


@pytest.mark.parametrize("cls", [BernoulliNB, CategoricalNB, MultinomialNB])
def test_no_smoothing_gives_certainty_and_no_nan(cls):
    model = cls(alpha=0).partial_fit([[1, 0], [0, 1]], [0, 1], classes=[0, 1, 2])
    assert_allclose(model.predict_proba([[1, 0], [1, 1]]), [[1, 0, 0], [0.5, 0.5, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GaussianNB(priors=[0.5, 0.6]), "sum of the priors"),
        (GaussianNB(priors=[1]), "Number of priors"),
        (CategoricalNB(class_prior=[2, -1]), "non-negative"),
        (BernoulliNB(alpha=[1, 1, 1]), "each of the 2 columns"),
        (BernoulliNB(binarize=None), "between 0 and 1"),
        (MultinomialNB(), "Negative values"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[1, -2], [3, 4]], [0, 1])
