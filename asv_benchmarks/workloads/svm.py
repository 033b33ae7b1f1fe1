"""Support vector machines and their kernel functions."""

import gzip
import importlib
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from .. import contestants, data
from . import SKLEARN, workload

_HELD_OUT = 2000


def _classification(*args, **options):
    from sklearn.datasets import make_classification

    return make_classification(*args, **options, flip_y=0.05, random_state=0)


def clumps(n, d, k=2, dtype="f8"):
    """Another process makes them, so that scikit-learn's modules do not count in our memory."""
    with ProcessPoolExecutor(1) as pool:
        made = pool.submit(_classification, n + _HELD_OUT, d, n_informative=d // 2, n_classes=k)
        X, y = made.result()
    return X.astype(dtype, copy=False), y


def curve(n, d, dtype="f8"):
    """A smooth function of the first three columns, with noise."""
    X = data.noise(n + _HELD_OUT, d, dtype)
    return X, X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * np.random.default_rng(1).normal(size=len(X))


def overlapping(n, d, dtype="f8"):
    X, y = curve(n, d, dtype)
    return X, y > 0


def fashion(n):
    packed = data._file("FASTML_FASHION_DIR", "train-labels-idx1-ubyte.gz").read_bytes()
    labels = np.frombuffer(gzip.decompress(packed), np.uint8, offset=8)
    return data.fashion()[: n + _HELD_OUT] / 255, labels[: n + _HELD_OUT]


def topics(n, k=2):
    X, rng = data.documents(n + _HELD_OUT).astype("f8"), np.random.default_rng(1)
    scores = X @ rng.normal(size=(X.shape[1], k))
    return X, (scores - scores.mean(0) + 0.3 * rng.normal(size=scores.shape)).argmax(1)


def _objective(model, X, y):
    decisions = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if hasattr(model, "classes_"):
        errors = (
            1 - np.where(y[:, None] == model.classes_[-decisions.shape[1] :], 1, -1) * decisions
        )
    else:
        errors = abs(y[:, None] - decisions) - model.epsilon
    losses = np.maximum(errors, 0) ** (2 if "squared" in model.loss else 1)
    weights = np.append(model.coef_, model.intercept_)
    is_lasso = getattr(model, "penalty", "") == "l1"
    return (abs(weights) if is_lasso else weights**2 / 2).sum() + model.C * losses.sum()


def machine(name, make, method, library, n_rows=None, **params):
    """The loss is a linear machine's objective, or else 1 - score on held-out rows."""
    warnings.simplefilter("ignore")
    rows, targets = make()
    X, y = rows[:-_HELD_OUT], targets[:-_HELD_OUT]
    model = contestants.estimator(library, f"svm.{name}", **params)

    def loss(_):
        if name.startswith("Linear"):
            return _objective(model, X, y)
        return 1 - model.score(rows[-_HELD_OUT:], targets[-_HELD_OUT:])

    if method == "fit":
        return partial(model.fit, X, y), loss
    return partial(getattr(model.fit(X, y), method), X[:n_rows]), loss


def kernel_values(name, make, library):
    """The loss is the mean of the first row."""
    package = "sklearn" if library == "scikit-learn" else library
    function = getattr(importlib.import_module(f"{package}.metrics.pairwise"), name)
    return partial(function, make()), lambda values: values[0].mean()


def _job(name, method, make, *sizes, **options):
    return workload(machine, name, partial(make, *sizes), method, **options)


_FIT, _PREDICT = {"C": 10, "targets": (2, 10)}, {"C": 10, "targets": (2, 20)}
_ALONE = {"peers": SKLEARN}
_LINEAR = {"peers": SKLEARN, "targets": (2, 2)}

WORKLOADS = {
    "SVC fit, 20k x 30": _job("SVC", "fit", clumps, 20_000, 30, **_FIT),
    "SVC fit, 20k x 30, overlapping": _job("SVC", "fit", overlapping, 20_000, 30, **_FIT),
    "SVC fit, 20k x 30, float32": _job("SVC", "fit", clumps, 20_000, 30, 2, "f4", **_FIT),
    "SVC fit, Fashion-MNIST 20k": _job("SVC", "fit", fashion, 20_000, C=10),
    "SVC fit, 10k x 16, 26 classes": _job("SVC", "fit", clumps, 10_000, 16, 26),
    "SVC fit, 5k documents": _job("SVC", "fit", topics, 5000),
    "SVC fit, linear kernel, 10k x 30": _job("SVC", "fit", clumps, 10_000, 30, kernel="linear"),
    "SVC fit, 100 rows": _job("SVC", "fit", clumps, 100, 8, 3, **_ALONE),
    "SVC fit, probabilities, 100 rows": _job(
        "SVC", "fit", clumps, 100, 8, 3, probability=True, **_ALONE
    ),
    "SVC predict, 20k x 30": _job("SVC", "predict", clumps, 20_000, 30, **_PREDICT),
    "SVC predict, 20k x 30, float32": _job(
        "SVC", "predict", clumps, 20_000, 30, 2, "f4", **_PREDICT
    ),
    "SVC predict, Fashion-MNIST 5k": _job("SVC", "predict", fashion, 5000, C=10),
    "SVC predict, 1 row": _job("SVC", "predict", clumps, 3000, 30, n_rows=1, **_ALONE),
    "SVR fit, 15k x 20": _job("SVR", "fit", curve, 15_000, 20, targets=(1, 5)),
    "SVR fit, 100 rows": _job("SVR", "fit", curve, 100, 4, **_ALONE),
    "SVR predict, 10k x 20": _job("SVR", "predict", curve, 10_000, 20, targets=(1, 5)),
    "LinearSVC fit, 1M x 50": _job("LinearSVC", "fit", clumps, 10**6, 50, **_LINEAR),
    "LinearSVC fit, hinge, 100k x 50": _job(
        "LinearSVC", "fit", clumps, 10**5, 50, loss="hinge", **_LINEAR
    ),
    "LinearSVC fit, 300k documents": _job("LinearSVC", "fit", topics, 300_000, **_LINEAR),
    "LinearSVC fit, 50k documents, 10 classes": _job(
        "LinearSVC", "fit", topics, 50_000, 10, **_LINEAR
    ),
    "LinearSVC fit, Fashion-MNIST 10k": _job("LinearSVC", "fit", fashion, 10_000, C=0.1, **_LINEAR),
    "LinearSVC fit, L1, 20k documents": _job(
        "LinearSVC", "fit", topics, 20_000, penalty="l1", **_LINEAR
    ),
    "LinearSVC fit, 100 rows": _job("LinearSVC", "fit", clumps, 100, 8, 3, **_ALONE),
    "LinearSVC predict, 1M x 50": _job("LinearSVC", "predict", clumps, 10**6, 50, **_ALONE),
    "LinearSVR fit, 200k x 50": _job("LinearSVR", "fit", curve, 200_000, 50, **_LINEAR),
    "LinearSVR fit, 100 rows": _job("LinearSVR", "fit", curve, 100, 4, **_ALONE),
    "RBF kernel, 5k x 50": workload(
        kernel_values, "rbf_kernel", partial(data.noise, 5000, 50, "f8"), **_ALONE
    ),
}
