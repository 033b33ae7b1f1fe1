import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from support import run

import fastml
from fastml.cluster import KMeans
from fastml.impute import SimpleImputer
from fastml.neighbors import KNeighborsClassifier
from fastml.pipeline import Pipeline, make_pipeline
from fastml.preprocessing import PolynomialFeatures, StandardScaler


@pytest.fixture
def data(rng):
    X = pd.DataFrame(rng.normal(size=(90, 2)) * [1, 1e4], columns=["a", "b"])
    return X, np.where(X["a"] > 0, "yes", "no")


def test_it_does_what_its_steps_do_in_turn(data):
    X, y = data[0].mask(data[0] > 1e4), data[1]
    model = make_pipeline(SimpleImputer(), "passthrough", StandardScaler(), KNeighborsClassifier())
    model.fit(X, y)
    rows = preprocessing.scale(X.fillna(X.mean()))
    alone = KNeighborsClassifier().fit(rows, y)
    assert_allclose(model[:-1].transform(X), rows)
    assert_array_equal(model.predict_proba(X), alone.predict_proba(rows))
    assert model.score(X, y, np.arange(90)) == alone.score(rows, y, np.arange(90))
    assert model.classes_.tolist() == ["no", "yes"] and list(model.feature_names_in_) == ["a", "b"]
    assert model["standardscaler"] is model.named_steps.standardscaler is model[2]
    assert is_classifier(model) and not hasattr(model, "transform")


def test_transformers_alone_with_names_and_an_inverse(data):
    model = make_pipeline(StandardScaler(), StandardScaler(with_mean=False), None)
    assert list(model.named_steps) == ["standardscaler-1", "standardscaler-2", "nonetype"]
    assert_allclose(model.inverse_transform(model.fit_transform(data[0])), data[0])
    model.set_params(nonetype=PolynomialFeatures(), nonetype__include_bias=False)
    terms = model.set_output(transform="pandas").fit_transform(data[0])
    assert list(terms) == list(model.get_feature_names_out()) == ["a", "b", "a^2", "a b", "b^2"]
    assert not hasattr(model, "inverse_transform") and not hasattr(model, "predict")


def test_grid_search_over_nested_and_foreign_steps(data):
    inner = Pipeline([("fill", SimpleImputer()), ("scale", None)])
    model = Pipeline([("prepare", inner), ("vote", KNeighborsClassifier())])
    grid = {"prepare__scale": [None, preprocessing.RobustScaler()], "vote__n_neighbors": [3, 60]}
    best = GridSearchCV(model, grid, scoring="roc_auc").fit(*data).best_params_
    assert best["prepare__scale"] is not None and inner["scale"] is None
    assert not hasattr(clone(model.fit(*data)), "n_features_in_")


def test_weights_reach_the_step_that_is_named_or_that_asks(data):
    X, weights = data[0], np.arange(90.0)
    model = make_pipeline(StandardScaler(), KMeans(2))
    labels = model.fit_predict(X, standardscaler__sample_weight=weights)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(model[0].mean_, np.average(X, 0, weights))
    with pytest.raises(ValueError, match="kmeans__sample_weight"):
        model.fit(X, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        model[0].set_fit_request(sample_weight="mass")
        model[1].set_fit_request(sample_weight=False)
        assert_allclose(clone(model).fit(X, mass=weights**2)[0].mean_, np.average(X, 0, weights**2))


def test_a_failure_in_a_later_step_undoes_the_earlier_ones(data):
    model = make_pipeline(make_pipeline(StandardScaler()), KNeighborsClassifier()).fit(*data)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(data[0] * 2, data[1][:-1])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([KMeans()], "pairs"),
        ([("a", None), ("a", None)], "name 'a'"),
        ([("a__b", None)], "name 'a__b'"),
        ([("a", KNeighborsClassifier()), ("b", None)], "transform"),
        ([("a", KMeans)], "object with fit"),
        (list(zip("ab", [StandardScaler()] * 2, strict=True)), "two steps"),
    ],
)
def test_bad_steps_are_named(steps, message, data):
    with pytest.raises((ValueError, TypeError), match=message):
        Pipeline(steps).fit(*data)


def test_one_file_answers_without_numba_scipy_or_scikit_learn(data, tmp_path):
    steps = SimpleImputer(), StandardScaler(), PolynomialFeatures(), KNeighborsClassifier()
    fastml.save(model := make_pipeline(*steps).fit(*data), tmp_path / "model")
    code = f"""
        import sys, fastml
        model = fastml.load({str(tmp_path / "model")!r})
        print(*model.predict([[2, None]]), *{{"numba", "scipy", "sklearn"}} & set(sys.modules))
    """
    assert model.predict([[2, None]]) == run(code) == "yes"
