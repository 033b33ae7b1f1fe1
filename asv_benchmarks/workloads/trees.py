"""Trees and forests. The loss is 1 - score on rows that the fit did not see."""

import gzip
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from .. import contestants, data
from . import SKLEARN, WITH_INTELEX, workload

WITH_YDF = (*WITH_INTELEX, "ydf")
_HELD = 10_000


def _made_apart(name, *args, **options):
    """Call a maker of scikit-learn's in a child, so that its import is in nobody's peak memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_make, name, *args, **options).result()


def _make(name, *args, **options):
    import sklearn.datasets

    return getattr(sklearn.datasets, name)(*args, random_state=0, **options)


def classes(n, d, k=2, dtype="f8"):
    X, y = _made_apart("make_classification", n + _HELD, d, n_informative=d // 2, n_classes=k)
    return X.astype(dtype), y


def curve(n, d):
    """Friedman's first function of five columns, with noise."""
    return _made_apart("make_friedman1", n + _HELD, d, noise=1)


def topics(n, k, vocabulary=100_000):
    """Documents whose class follows from their words, with noise."""
    X, rng = data.documents(n + _HELD, vocabulary), np.random.default_rng(2)
    return X, (X @ rng.normal(size=(vocabulary, k)) + rng.normal(0, 0.2, (X.shape[0], k))).argmax(1)


def fashion():
    packed = data._file("FASTML_FASHION_DIR", "train-labels-idx1-ubyte.gz").read_bytes()
    return data.fashion(), np.frombuffer(gzip.decompress(packed), np.uint8, offset=8)


def adult():
    import pandas as pd

    files = (data._file("FASTML_REFERENCE_DIR", f"adult_{n}.csv.gz") for n in ("train", "test"))
    rows = pd.concat(map(pd.read_csv, files), ignore_index=True)
    return rows.drop(columns="income"), rows["income"].to_numpy(str)


def as_codes(X):
    """Peers get categories as numbers, made outside the timing."""
    return np.column_stack([X[c] if X[c].dtype.kind == "i" else X[c].factorize()[0] for c in X])


class _Ydf:
    """Its forest, set to grow full trees as scikit-learn's does."""

    def __init__(self, n_trees):
        self.n_trees = n_trees

    @staticmethod
    def _table(X):
        import pandas as pd

        return pd.DataFrame(X).rename(columns=str)

    def fit(self, X, y):
        import ydf

        self.classes, codes = np.unique(y, return_inverse=True)
        full = {"max_depth": -1, "min_examples": 1, "compute_oob_performances": False}
        learner = ydf.RandomForestLearner(
            "y", num_trees=self.n_trees, num_threads=contestants.CORES, **full
        )
        self.model = learner.train(self._table(X).assign(y=codes), verbose=0)
        return self

    def predict(self, X):
        return self.classes[self.model.predict_class(self._table(X)).astype(int)]


def job(make, path, method, library, n_rows=None, frame=None, peer=None, **params):
    """`method` is "fit", a method to time after a fit, or both, as in "fit predict_proba"."""
    X, y = make()
    if hasattr(X, "columns") and library not in ("fastml", "ydf"):
        X = as_codes(X)
    elif frame and library == "fastml":
        X = __import__(frame).from_pandas(X)
    if library == "ydf":
        model = _Ydf(params["n_estimators"])
    else:
        if "Forest" in path and (n_rows or len(y) - _HELD) > 100:
            params["n_jobs"] = -1
        path = path if library == "fastml" else peer or path
        model = contestants.estimator(library, path, **params)
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
    fit, held = partial(model.fit, X[:-_HELD], y[:-_HELD]), y[-_HELD:]

    def loss(_):
        predicted = model.predict(X[-_HELD:])
        if "Regressor" in path:
            return np.mean((predicted - held) ** 2) / held.var()
        return np.mean(predicted != held)

    if method.startswith("fit"):
        then, rows = method[4:], fit.args[0]
        return (lambda: getattr(fit(), then)(rows)) if then else fit, loss
    fit()
    queries = X[:n_rows] if n_rows <= len(y) else np.resize(X, (n_rows, X.shape[1]))
    return partial(getattr(model, method), queries), loss


_TREE, _ID3 = "tree.DecisionTreeClassifier", "tree.ID3Classifier"
_FOREST, _REGRESSOR = "ensemble.RandomForestClassifier", "ensemble.RandomForestRegressor"
_MAIN, _TEXT = partial(classes, 100_000, 30), partial(topics, 10_000, 4, 30_000)
tree = partial(workload, job, peers=SKLEARN)
forest = partial(workload, job, peers=WITH_YDF)

WORKLOADS = {
    "tree fit, entropy, 200k x 30": tree(
        partial(classes, 200_000, 30), _TREE, "fit", criterion="entropy", targets=(1, 8)
    ),
    "tree fit, depth 6, 300k x 20, 5 classes": tree(
        partial(classes, 300_000, 20, 5, "f4"), _TREE, "fit", max_depth=6
    ),
    "tree fit, regression, 100k x 20": tree(
        partial(curve, 100_000, 20), "tree.DecisionTreeRegressor", "fit"
    ),
    "tree fit, 10k documents": tree(_TEXT, _TREE, "fit"),
    "tree fit, ID3, adult, Polars": tree(
        adult, _ID3, "fit", frame="polars", peer=_TREE, criterion="entropy"
    ),
    "tree fit, 100 rows": tree(partial(classes, 100, 8), _TREE, "fit"),
    "tree predict, 1M rows": tree(partial(classes, 20_000, 30), _TREE, "predict", n_rows=10**6),
    "forest fit, 50 trees, 100k x 30": forest(
        _MAIN, _FOREST, "fit", n_estimators=50, targets=(2, 10)
    ),
    "forest fit, 100 trees, adult": forest(adult, _FOREST, "fit", n_estimators=100),
    "forest fit, 20 trees, Fashion-MNIST": workload(job, fashion, _FOREST, "fit", n_estimators=20),
    "forest fit, regression, 20 trees, 50k x 20": workload(
        job, partial(curve, 50_000, 20), _REGRESSOR, "fit", n_estimators=20
    ),
    "forest fit, 20 trees, 10k documents": tree(_TEXT, _FOREST, "fit", n_estimators=20),
    "forest fit, 100 rows": workload(job, partial(classes, 100, 8), _FOREST, "fit"),
    "forest predict, 100 trees, 200k rows": workload(
        job, partial(classes, 50_000, 30), _FOREST, "predict", n_rows=200_000, targets=(2, 3)
    ),
    "forest predict, 100 trees, adult": forest(
        adult, _FOREST, "predict", n_rows=48_000, n_estimators=100
    ),
    "forest predict, 20 trees, documents": tree(
        _TEXT, _FOREST, "predict", n_rows=20_000, n_estimators=20
    ),
    "forest predict, 1 row": workload(
        job, partial(classes, 10_000, 30), _FOREST, "predict", n_rows=1, targets=(1, 50)
    ),
}
