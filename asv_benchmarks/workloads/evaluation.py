"""Metrics, splits, preprocessing and pipelines. A metric's loss is its own value."""

import importlib

import numpy as np

from .. import data
from ..contestants import estimator
from . import SKLEARN, WITH_INTELEX, workload

_PACKAGES = {"fastml": "fastml", "scikit-learn": "sklearn", "intelex": "sklearnex"}


def _function(library, path):
    module, name = path.split(".")
    return getattr(importlib.import_module(f"{_PACKAGES[library]}.{module}"), name)


def _summary(result):
    first = result[0] if isinstance(result, tuple | list) else result
    return abs(first).mean() if hasattr(first, "mean") else first


def call(path, make, library, weighted=False, **options):
    function, arguments = _function(library, path), make()
    if weighted:
        options["sample_weight"] = np.random.default_rng(1).random(len(arguments[0]))
    return lambda: function(*arguments, **options), _summary


def scored(n, dtype="f8", share=0.5, decimals=30):
    rng = np.random.default_rng(0)
    y = (rng.random(n) < share).astype(int)
    return y, (rng.standard_normal(n) + y).round(decimals).astype(dtype)


def labelled(n, k, dtype=int):
    rng = np.random.default_rng(0)
    y, other = rng.integers(k, size=(2, n))
    return y.astype(dtype), np.where(rng.random(n) < 0.8, y, other).astype(dtype)


def chances(n, k):
    rng = np.random.default_rng(0)
    return rng.integers(k, size=n), rng.dirichlet(np.ones(k), n)


def numbers(n, dtype="f8"):
    return data.noise(2, n, dtype)


def clustered(X, k):
    return X, np.random.default_rng(0).integers(k, size=X.shape[0])


def with_gaps(n, d, dtype="f8"):
    return np.where(data.uniform(n, d) < 0.1, np.nan, data.noise(n, d, dtype))


def as_frame(X):
    import pandas

    return pandas.DataFrame(X).add_prefix("x")


def prepare(path, make, library, **params):
    X, model = make(), estimator(library, path, **params)
    return lambda: model.fit_transform(X), _summary


def chain(n, library, predict=False):
    X, steps = with_gaps(n, 20), ("impute.SimpleImputer", "preprocessing.StandardScaler")
    last = estimator(library, "cluster.KMeans", init=np.eye(8, 20), n_init=1, max_iter=10, tol=0)
    model = _function(library, "pipeline.make_pipeline")(
        *(estimator(library, step) for step in steps), last
    )
    if predict:
        model.fit(X)
    return lambda: model.predict(X[:1]) if predict else model.fit(X), lambda _: -model.score(X)


def _metric(name, make, peers=SKLEARN, **options):
    return workload(call, f"metrics.{name}", make, peers=peers, **options)


def _auc(make, **options):
    return _metric("roc_auc_score", make, WITH_INTELEX, **options)


def _silhouette(make, k, **options):
    return _metric("silhouette_score", lambda: clustered(make(), k), **options)


def _split(make, **options):
    path = "model_selection.train_test_split"
    return workload(call, path, make, random_state=0, **options)


def _step(path, make, **params):
    return workload(prepare, path, make, peers=SKLEARN, **params)


_SCALER, _TERMS = "preprocessing.StandardScaler", "preprocessing.PolynomialFeatures"
_IMPUTER, _M = "impute.SimpleImputer", 1_000_000

WORKLOADS = {
    "ROC AUC, 10M": _auc(lambda: scored(10 * _M), targets=(2, 10)),
    "ROC AUC, 3M f32, 1% positive, ties": _auc(lambda: scored(3 * _M, "f4", 0.01, 2)),
    "ROC AUC, weighted 3M": _auc(lambda: scored(3 * _M), weighted=True),
    "ROC AUC, one against one, 200k x 10": _metric(
        "roc_auc_score", lambda: chances(200_000, 10), multi_class="ovo"
    ),
    "ROC AUC, 100": _auc(lambda: scored(100)),
    "ROC curve, 3M": _metric("roc_curve", lambda: scored(3 * _M)),
    "average precision, 3M": _metric("average_precision_score", lambda: scored(3 * _M)),
    "accuracy, 10M": _metric("accuracy_score", lambda: labelled(10 * _M, 10)),
    "confusion matrix, 5M, 10 classes": _metric("confusion_matrix", lambda: labelled(5 * _M, 10)),
    "F1, 1M text labels": _metric("f1_score", lambda: labelled(_M, 20, "U8"), average="macro"),
    "F1, 100": _metric("f1_score", lambda: labelled(100, 2)),
    "log loss, 2M x 10": _metric("log_loss", lambda: chances(2 * _M, 10)),
    "mean squared error, 10M": _metric("mean_squared_error", lambda: numbers(10 * _M)),
    "R2, 10M f32": _metric("r2_score", lambda: numbers(10 * _M, "f4")),
    "silhouette, 15k x 10": _silhouette(lambda: data.noise(15_000, 10, "f8"), 10),
    "silhouette, 8k x 784 f32": _silhouette(lambda: data.noise(8000, 784), 10),
    "silhouette, cosine, sparse 8k x 100k": _silhouette(
        lambda: data.documents(8000), 20, metric="cosine"
    ),
    "silhouette, 100 x 4": _silhouette(lambda: data.noise(100, 4), 3),
    "train_test_split, 1M x 50": _split(lambda: [data.noise(_M, 50, "f8")]),
    "scaler, 1M x 50": _step(_SCALER, lambda: data.noise(_M, 50, "f8")),
    "scaler, frame 1M x 50 f32": _step(_SCALER, lambda: as_frame(data.noise(_M, 50))),
    "scaler, sparse 100k x 100k": _step(_SCALER, lambda: data.documents(100_000), with_mean=False),
    "imputer, mean, 500k x 50": _step(_IMPUTER, lambda: with_gaps(500_000, 50)),
    "imputer, median, 200k x 50": _step(
        _IMPUTER, lambda: with_gaps(200_000, 50), strategy="median"
    ),
    "polynomial terms, 200k x 20": _step(_TERMS, lambda: data.noise(200_000, 20, "f8")),
    "polynomial terms, sparse 20k x 100k": _step(_TERMS, lambda: data.documents(20_000)),
    "pipeline, fit 300k x 20": workload(chain, 300_000, peers=SKLEARN),
    "pipeline, predict one row": workload(chain, 1000, peers=SKLEARN, predict=True),
}
