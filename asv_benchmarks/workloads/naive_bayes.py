"""Naive Bayes. The loss is the error rate on rows that the fit did not see."""

from functools import partial

import numpy as np

from .. import contestants, data
from . import SKLEARN, workload
from .trees import adult, job, topics


def clouds(n, d, k, dtype="f8"):
    X, rng = data.noise(n + 10_000, d, dtype), np.random.default_rng(1)
    y = rng.integers(k, size=len(X))
    X += rng.normal(0, 0.3, (k, d)).astype(dtype)[y]
    return X, y


def levels(n, d, k):
    X, y = clouds(n, d, k)
    return (2 * X + 4).clip(0, 8).astype(int), y


def mixed(library):
    """scikit-learn has no such model. Its nearest is GaussianNB after an encoder."""
    X, y = adult()
    if library == "fastml":
        model = contestants.estimator(library, "naive_bayes.MixedNB")
    else:
        from sklearn import compose, naive_bayes, pipeline, preprocessing

        codes = preprocessing.OrdinalEncoder(encoded_missing_value=-1)
        text = list(X.select_dtypes(exclude="number"))
        encoder = compose.make_column_transformer((codes, text), remainder="passthrough")
        model = pipeline.make_pipeline(encoder, naive_bayes.GaussianNB())
    rows, held = slice(-10_000), slice(-10_000, None)
    return (
        lambda: model.fit(X[rows], y[rows]).predict_proba(X[rows]),
        lambda _: 1 - model.score(X[held], y[held]),
    )


def bayes(make, name, method="fit predict_proba", **options):
    return workload(job, make, f"naive_bayes.{name}", method, peers=SKLEARN, **options)


_TEXT, _LEVELS = partial(topics, 300_000, 10), partial(levels, 500_000, 30, 5)

WORKLOADS = {
    "Gaussian NB, 1M x 50, 10 classes": bayes(
        partial(clouds, 10**6, 50, 10), "GaussianNB", targets=(1, 10)
    ),
    "Gaussian NB, float32, 2M x 6, 2 classes": bayes(
        partial(clouds, 2 * 10**6, 6, 2, "f4"), "GaussianNB"
    ),
    "Gaussian NB, 100 rows": bayes(partial(clouds, 100, 8, 3), "GaussianNB"),
    "Gaussian NB predict, 1 row": bayes(
        partial(clouds, 1000, 50, 10), "GaussianNB", "predict", n_rows=1
    ),
    "multinomial NB, sparse 300k x 100k": bayes(_TEXT, "MultinomialNB", targets=(1, 3)),
    "multinomial NB, dense 500k x 30": bayes(_LEVELS, "MultinomialNB"),
    "multinomial NB, 100 rows": bayes(partial(levels, 100, 8, 3), "MultinomialNB"),
    "multinomial NB predict, 1 document": bayes(
        partial(topics, 10_000, 10), "MultinomialNB", "predict", n_rows=1
    ),
    "Bernoulli NB, sparse 300k x 100k": bayes(_TEXT, "BernoulliNB"),
    "categorical NB, 500k x 30": bayes(_LEVELS, "CategoricalNB"),
    "categorical NB, 100 rows": bayes(
        partial(levels, 100, 8, 3), "CategoricalNB", min_categories=9
    ),
    "mixed NB, adult": workload(mixed, peers=SKLEARN),
}
