"""Linear models. A loss is the objective on the training rows, worked out here in float64."""

import gzip
from functools import partial

import numpy as np

from .. import contestants, data
from . import SKLEARN, WITH_INTELEX, workload

NEWTON = "scikit-learn newton-cholesky"


def _noise(n, d, dtype="f8"):
    return partial(data.noise, n, d, dtype)


def _correlated(n, d):
    """Columns as tables have them: correlated, and each with its own offset and unit."""
    X = data.noise(n, d, "f8")
    for j in range(1, d):
        X[:, j] += 0.9 * X[:, j - 1]
    X += np.arange(d) % 3
    X *= 10.0 ** (np.arange(d) % 4 - 1)
    return X


def _dummies(n, d):
    """Half the columns are one full set of dummies, which the intercept makes dependent."""
    X = data.noise(n, d, "f8")
    X[:, d // 2 :] = np.random.default_rng(3).integers(d - d // 2, size=(n, 1)) == np.arange(
        d - d // 2
    )
    return X


def _scores(X, k=1):
    rng = np.random.default_rng(2)
    units = X[:2000].std(0) if isinstance(X, np.ndarray) else np.ones(X.shape[1])
    scores = X @ (rng.standard_normal((X.shape[1], k)) / units[:, None]).astype(X.dtype)
    return (scores - scores.mean(0)) / scores.std(0), rng


def values(X):
    scores, rng = _scores(X)
    return scores[:, 0] + rng.standard_normal(len(scores), X.dtype) / 2


def labels(X, k=2):
    scores, rng = _scores(X, k)
    return (2 * scores + rng.gumbel(size=scores.shape)).argmax(1)


def counts(X):
    scores, rng = _scores(X)
    return rng.poisson(np.exp(0.5 + scores[:, 0] / 2)).astype(X.dtype)


def amounts(X):
    scores, rng = _scores(X)
    return rng.gamma(2, np.exp(scores[:, 0] / 2)).astype(X.dtype)


def fashion_labels(_):
    packed = data._file("FASTML_FASHION_DIR", "train-labels-idx1-ubyte.gz").read_bytes()
    return np.frombuffer(gzip.decompress(packed), np.uint8, offset=8)


def _objective(name, params, X, y, model):
    from scipy.special import kl_div, log_softmax

    coef = np.atleast_2d(model.coef_).astype(float)
    parts = [X[at : at + 4096] @ coef.T for at in range(0, len(y), 4096)]
    scores, share = np.vstack(parts) + model.intercept_, params.get("l1_ratio", 0)
    penalty = (1 - share) * (coef**2).sum() / 2 + share * abs(coef).sum()
    score, alpha = scores[:, 0], getattr(model, "alpha", 0)
    match name:
        case "LogisticRegression":
            scores = np.hstack([0 * scores, scores]) if len(coef) == 1 else scores
            return (penalty / model.C - log_softmax(scores, 1)[np.arange(len(y)), y].sum()) / len(y)
        case "PoissonRegressor" | "GeneralizedLinearModel":
            return kl_div(y, np.exp(score)).mean() + alpha * penalty
        case "GammaRegressor":
            return (y / np.exp(score) + score - np.log(y) - 1).mean() + alpha * penalty
        case "SGDClassifier":
            margins = scores * np.where(y[:, None] == model.classes_[-len(coef) :], 1, -1)
            losses = (
                np.maximum(1 - margins, 0) if model.loss == "hinge" else np.logaddexp(0, -margins)
            )
            return losses.sum(1).mean() + alpha * penalty
    return ((score - y) ** 2).mean() / 2 + alpha * penalty / (len(y) if name == "Ridge" else 1)


def _model(library, name, params):
    if library == "glum":
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family="poisson", alpha=params["alpha"])
    if name == "GeneralizedLinearModel" and library == "fastml":
        params = params | {"family": "poisson"}
    elif name == "GeneralizedLinearModel":
        name = "PoissonRegressor"
    library, _, solver = library.partition(" ")
    params = params | ({"solver": solver} if solver else {})
    if library != "fastml" and params.get("l1_ratio"):
        params |= {"solver": "liblinear"}
    return contestants.estimator(library, f"linear_model.{name}", **params)


def fit(name, make, target, library, frame=None, **params):
    X = make()
    y, model = target(X), _model(library, name, params)
    rows = __import__(frame).DataFrame({f"x{j}": x for j, x in enumerate(X.T)}) if frame else X
    return partial(model.fit, rows, y), partial(_objective, name, params, X, y)


def answer(name, make, target, method, n_rows, library):
    X = make()
    y = target(X)
    model = _model(library, name, {}).fit(X[:5000], y[:5000])
    return partial(getattr(model, method), X[:n_rows]), lambda _: 1 - model.score(X, y)


def local(n, d, n_queries, library, bandwidth=0.3):
    """statsmodels stands in for scikit-learn, which has no such model. The loss is the error."""
    rows = data.noise(n + n_queries, d, "f8")
    truth = np.sin(rows).sum(1)
    X, Q, y = rows[:n], rows[n:], truth[:n] + np.random.default_rng(1).normal(0, 0.3, n)

    def call():
        if library == "fastml":
            model = contestants.estimator(library, "linear_model.LocallyWeightedRegression")
            return model.set_params(bandwidth=bandwidth).fit(X, y).predict(Q)
        from statsmodels.nonparametric.kernel_regression import KernelReg

        return KernelReg(y, X, "c" * d, bw=[bandwidth] * d).fit(Q)[0]

    return call, lambda found: ((found - truth[n:]) ** 2).mean()


def _classes(k):
    return partial(labels, k=k)


OLS, LOGISTIC = "LinearRegression", "LogisticRegression"
_WORDS, _FEWER_WORDS = partial(data.documents, 300_000), partial(data.documents, 50_000, 20_000)
_ALL = (*WITH_INTELEX, NEWTON)
_EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0, "peers": SKLEARN}
_POISSON = {"alpha": 1e-4, "peers": (*SKLEARN, NEWTON, "glum"), "targets": (2, 3)}

WORKLOADS = {
    "least squares, 1M x 50": workload(fit, OLS, _noise(10**6, 50), values, targets=(2, 10)),
    "least squares, 1M x 50 f32": workload(
        fit, OLS, _noise(10**6, 50, "f4"), values, targets=(2, 10)
    ),
    "least squares, 300k x 60, dependent dummies": workload(
        fit, OLS, partial(_dummies, 300_000, 60), values, targets=(2, 10)
    ),
    "least squares, 300k x 30, pandas": workload(
        fit, OLS, _noise(300_000, 30), values, frame="pandas"
    ),
    "least squares, 100 x 10": workload(fit, OLS, _noise(100, 10), values),
    "ridge, 20k x 1000": workload(fit, "Ridge", _noise(20_000, 1000), values),
    "ridge, 1000 x 10k": workload(fit, "Ridge", _noise(1000, 10_000), values, peers=SKLEARN),
    "ridge, sparse 300k x 100k": workload(fit, "Ridge", _WORDS, values, peers=SKLEARN),
    "logistic, 500k x 50": workload(
        fit, LOGISTIC, _noise(500_000, 50), labels, peers=_ALL, targets=(2, 3)
    ),
    "logistic, 500k x 50 f32": workload(
        fit, LOGISTIC, _noise(500_000, 50, "f4"), labels, peers=_ALL, targets=(2, 3)
    ),
    "logistic, 200k x 40, raw columns": workload(
        fit, LOGISTIC, partial(_correlated, 200_000, 40), labels, peers=_ALL, targets=(2, 3)
    ),
    "logistic, 20k x 1000": workload(fit, LOGISTIC, _noise(20_000, 1000), labels),
    "logistic, sparse 300k x 100k": workload(fit, LOGISTIC, _WORDS, labels, peers=SKLEARN),
    "logistic L1, 200k x 50": workload(
        fit, LOGISTIC, _noise(200_000, 50), labels, peers=SKLEARN, C=0.001, l1_ratio=1
    ),
    "logistic L1, sparse 50k x 20k": workload(
        fit, LOGISTIC, _FEWER_WORDS, labels, peers=SKLEARN, l1_ratio=1
    ),
    "logistic, 100 x 10": workload(fit, LOGISTIC, _noise(100, 10), labels),
    "softmax, 100k x 100, 10 classes": workload(
        fit, LOGISTIC, _noise(100_000, 100), _classes(10), targets=(2, 3)
    ),
    "softmax, sparse 50k x 20k, 10 classes": workload(
        fit, LOGISTIC, _FEWER_WORDS, _classes(10), peers=SKLEARN
    ),
    "softmax, Fashion-MNIST": workload(fit, LOGISTIC, lambda: data.fashion() / 255, fashion_labels),
    "softmax, 100 x 10, 3 classes": workload(fit, LOGISTIC, _noise(100, 10), _classes(3)),
    "Poisson, 500k x 50": workload(
        fit, "PoissonRegressor", _noise(500_000, 50), counts, **_POISSON
    ),
    "Poisson GLM, 100 x 10": workload(
        fit, "GeneralizedLinearModel", _noise(100, 10), counts, peers=(*SKLEARN, NEWTON), alpha=0
    ),
    "gamma, 500k x 20": workload(
        fit, "GammaRegressor", _noise(500_000, 20), amounts, peers=(*SKLEARN, NEWTON), alpha=1e-4
    ),
    "SGD regressor, 1M x 50, 5 epochs": workload(
        fit, "SGDRegressor", _noise(10**6, 50), values, targets=(3, 3), **_EPOCHS
    ),
    "SGD classifier, 1M x 50, 5 epochs": workload(
        fit, "SGDClassifier", _noise(10**6, 50), labels, targets=(3, 3), **_EPOCHS
    ),
    "SGD classifier, sparse 300k x 100k, 5 epochs": workload(
        fit, "SGDClassifier", _WORDS, labels, targets=(2, 2), **_EPOCHS
    ),
    "SGD classifier, 100 x 10": workload(
        fit, "SGDClassifier", _noise(100, 10), labels, peers=SKLEARN, random_state=0
    ),
    "locally weighted, 50k x 3, 500 queries": workload(
        local, 50_000, 3, 500, peers=SKLEARN, targets=(20, 20)
    ),
    "logistic predict, one row": workload(
        answer, LOGISTIC, _noise(5000, 50), labels, "predict", 1, targets=(8, 8)
    ),
    "softmax predict_proba, 500k x 50 f32, 10 classes": workload(
        answer, LOGISTIC, _noise(500_000, 50, "f4"), _classes(10), "predict_proba", None
    ),
    "least squares predict, 1M x 50": workload(
        answer, OLS, _noise(10**6, 50), values, "predict", None
    ),
}
