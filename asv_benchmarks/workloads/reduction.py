"""Mixtures and dimensionality reduction."""

import warnings

import numpy as np

from .. import data
from ..contestants import estimator
from . import SKLEARN, workload


def factored(n, d, k, dtype="f8"):
    """A few strong directions, and noise of another size in each column."""
    rng = np.random.default_rng(2)
    X = data.noise(n, d, dtype)
    X *= rng.uniform(0.5, 2, d).astype(dtype)
    X += rng.standard_normal((n, k), dtype) @ rng.standard_normal((k, d), dtype)
    return X


def mixture(make, k, library, kind="full", predict=False):
    """Twenty steps from the same start."""
    warnings.filterwarnings("ignore", ".*did not converge")
    X = make()
    identities = {"full": np.tile(np.eye(X.shape[1]), (k, 1, 1)), "diag": np.ones((k, X.shape[1]))}
    start = {
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k],
        "precisions_init": identities[kind],
    }
    params = {"covariance_type": kind, "max_iter": 20, "tol": 0, "init_params": "random_from_data"}
    model = estimator(library, "mixture.GaussianMixture", n_components=k, **params, **start)
    if predict:
        model.fit(X[:5000])
        return lambda: model.predict_proba(X), lambda _: -model.score(X)
    return lambda: model.fit(X), lambda fitted: -fitted.score(X)


def reduce(path, make, k, library):
    """The loss is the share of the variance that is left out."""
    X, model = make(), estimator(library, f"decomposition.{path}", n_components=k, random_state=0)
    return lambda: model.fit_transform(X), lambda _: 1 - model.explained_variance_ratio_.sum()


def factor(make, k, library):
    X, model = make(), estimator(library, "decomposition.FactorAnalysis", n_components=k)
    return lambda: model.fit(X), lambda fitted: -fitted.loglike_[-1] / len(X)


def discriminate(n, d, k, library):
    rng, params = np.random.default_rng(0), {"solver": "eigen"} if library == "eigen" else {}
    X, y = data.noise(n, d, "f8"), np.arange(n) % k
    X += (rng.standard_normal((k, d)) / 5)[y]
    library = "scikit-learn" if params else library
    model = estimator(library, "discriminant_analysis.LinearDiscriminantAnalysis", **params)
    return lambda: model.fit(X, y), lambda fitted: 1 - fitted.score(X, y)


def _alone(job, *args, **options):
    return workload(job, *args, peers=SKLEARN, **options)


WORKLOADS = {
    "Gaussian mixture, full, 200k x 16, k=16": _alone(
        mixture, lambda: data.blobs(200_000, 16, 16, "f8"), 16, targets=(10, 10)
    ),
    "Gaussian mixture, full, overlapping 50k x 16, k=16": _alone(
        mixture, lambda: data.noise(50_000, 16, "f8"), 16, targets=(10, 10)
    ),
    "Gaussian mixture, full, 20k x 100 f32, k=5": _alone(
        mixture, lambda: factored(20_000, 100, 9, "f4"), 5
    ),
    "Gaussian mixture, diagonal, 100k x 32 f32, k=32": _alone(
        mixture, lambda: data.blobs(100_000, 32, 50), 32, kind="diag"
    ),
    "Gaussian mixture, 100 x 4": _alone(mixture, lambda: data.noise(100, 4, "f8"), 3),
    "Gaussian mixture predict_proba, 200k x 16, k=16": _alone(
        mixture, lambda: data.blobs(200_000, 16, 16, "f8"), 16, predict=True
    ),
    "PCA, 500k x 200 f32, 20 components": workload(
        reduce, "PCA", lambda: factored(500_000, 200, 30, "f4"), 20, targets=(1.5, 1.5)
    ),
    "PCA, 200k x 50, all components": workload(
        reduce, "PCA", lambda: factored(200_000, 50, 9), None
    ),
    "PCA, 400 x 10k, 95%": _alone(reduce, "PCA", lambda: factored(400, 10_000, 50), 0.95),
    "PCA, 8k x 3k f32, 20 components": _alone(
        reduce, "PCA", lambda: factored(8000, 3000, 50, "f4"), 20
    ),
    "PCA, sparse 50k x 20k, 20 components": _alone(
        reduce, "PCA", lambda: data.documents(50_000, 20_000), 20
    ),
    "PCA, 100 x 4": _alone(reduce, "PCA", lambda: data.noise(100, 4), 2),
    "truncated SVD, sparse 200k x 50k, 100 components": _alone(
        reduce, "TruncatedSVD", lambda: data.documents(200_000, 50_000), 100, targets=(3, 3)
    ),
    "truncated SVD, sparse 20k x 100k f64, 50 components": _alone(
        reduce, "TruncatedSVD", lambda: data.documents(20_000).astype("f8"), 50
    ),
    "truncated SVD, 10k x 2k f32, 30 components": _alone(
        reduce, "TruncatedSVD", lambda: factored(10_000, 2000, 50, "f4"), 30
    ),
    "truncated SVD, 100 x 4": _alone(reduce, "TruncatedSVD", lambda: data.noise(100, 4), 2),
    "factor analysis, 100k x 100, 10 factors": _alone(
        factor, lambda: factored(100_000, 100, 10), 10, targets=(10, 10)
    ),
    "factor analysis, 200 x 20k, 10 factors": _alone(factor, lambda: factored(200, 20_000, 10), 10),
    "factor analysis, 100 x 8": _alone(factor, lambda: factored(100, 8, 2), 2),
    "LDA, 300k x 100, 10 classes": workload(
        discriminate, 300_000, 100, 10, peers=(*SKLEARN, "eigen"), targets=(2, 3)
    ),
    "LDA, 300 x 10k, 10 classes": _alone(discriminate, 300, 10_000, 10),
    "LDA, 100 x 4": _alone(discriminate, 100, 4, 3),
}
