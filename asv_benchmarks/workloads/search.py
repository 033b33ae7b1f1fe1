"""Exact search, the neighbour estimators and k-means."""

from functools import partial

import numpy as np

from .. import contestants, data
from . import SKLEARN, WITH_INTELEX, workload

WITH_FAISS = (*WITH_INTELEX, "faiss")
WITH_SUPERKMEANS = (*WITH_FAISS, "superkmeans")
TREES = (*WITH_INTELEX, "scipy", "pykdtree", "pynanoflann")
SPARSE = (*SKLEARN, "sparse_dot_topn")


def _distances(X, q, metric):
    if not isinstance(X, np.ndarray):
        return 1 - (X @ q.toarray().ravel().astype(float))  # the rows have unit length
    from scipy.spatial.distance import cdist

    name = {"manhattan": "cityblock"}.get(metric, metric)
    return np.concatenate([cdist(X[at : at + 4096], [q], name) for at in range(0, len(X), 4096)])[
        :, 0
    ]


def search(make, n_queries, library, k=10, metric="euclidean", algorithm="brute", build=False):
    """The loss is the share of true neighbours that the first 20 queries miss."""
    rows = make()
    X, Q = rows[:-n_queries], rows[-n_queries:]
    make_index, find = contestants.searcher(library, X, metric, algorithm)

    def loss(found):
        hits = []
        for i in range(min(20, n_queries)):
            true = _distances(X, Q[i], metric)
            hits.append((true[found[i]] <= np.partition(true, k - 1)[k - 1] + 1e-7).sum() / k)
        return 1 - np.mean(hits)

    if build:
        return make_index, lambda index: loss(find(index, Q, k))
    return partial(find, make_index(), Q, k), loss


def whole_graph(make, library, metric="euclidean"):
    """The loss is the share of 15 neighbours that are missed, for 500 of the rows."""
    from fastml.index import FlatIndex
    from fastml.neighbors import KNeighborsTransformer

    X, model = make(), KNeighborsTransformer(n_neighbors=15, metric=metric, recall=0.95)
    if library == "pynndescent":
        from pynndescent import NNDescent

        def call(rows):
            return NNDescent(rows, metric, n_neighbors=16, n_jobs=-1).neighbor_graph[0]

        call(X[:3000])  # it compiles too
    else:

        def call(rows):
            return model.fit_transform(rows).indices.reshape(len(rows), 16)

    def loss(found):
        true = FlatIndex(X, metric).search(X[:500], 16)[1]
        return sum(len(set(a) - set(b)) for a, b in zip(true, found, strict=False)) / (500 * 15)

    return partial(call, X), loss


def _inertia(X, centres):
    """Return the mean squared distance to the nearest centre."""
    centres, total = centres.astype(float), 0.0
    for at in range(0, X.shape[0], 2048):
        rows = X[at : at + 2048].astype(float)
        squares = rows * rows if isinstance(rows, np.ndarray) else rows.power(2)
        total += squares.sum() + ((centres**2).sum(1) - 2 * (rows @ centres.T)).min(1).sum()
    return total / X.shape[0]


def lloyd(make, k, library):
    X = make()
    return contestants.lloyd(library, X, k, 20), partial(_inertia, X)


def kmeans(make, k, method, library, n_rows=None, **params):
    X = make()
    model = contestants.estimator(library, "cluster.KMeans", n_clusters=k, random_state=0, **params)
    if method != "fit":
        model.set_params(init=X[:k], n_init=1, max_iter=1).fit(X[: 50 * k])
    return partial(getattr(model, method), X[:n_rows]), lambda _: _inertia(
        X, model.cluster_centers_
    )


def neighbours(make, name, method, n_queries, library, frame=None):
    """The loss is 1 - score, or the mean distance in a graph."""
    rows = make()
    y = rows[:, :3].argmax(1) if "Classifier" in name else rows[:, :3].sum(1)
    if frame:
        rows = __import__(frame).DataFrame({f"x{j}": column for j, column in enumerate(rows.T)})
    held = max(n_queries, 50)
    X, Q = rows[:-held], rows[-held:]
    model = contestants.estimator(
        library, f"neighbors.{name}", n_jobs=-1 if n_queries > 100 else None
    )
    model.fit(X, y[:-held])
    if method == "fit":
        return partial(model.fit, X, y[:-held]), lambda _: 1 - model.score(Q, y[-held:])
    call = partial(getattr(model, method), Q[:n_queries])
    if hasattr(model, "score"):
        return call, lambda _: 1 - model.score(Q, y[-held:])
    return call, lambda graph: graph.data.mean()


def _noise(n, d, dtype="f4"):
    return partial(data.noise, n, d, dtype)


def _blobs(n, d, k, dtype="f4"):
    return partial(data.blobs, n, d, k, dtype)


_POINTS, _DOCUMENTS = partial(data.uniform, 2_500_000, 3), partial(data.documents, 201_000)
_DESCENT = {"peers": ("pynndescent",), "targets": (3, 1)}
_TREE = {"algorithm": "kd_tree", "peers": TREES}
_TEXT = {"metric": "cosine", "peers": SPARSE, "targets": (3, 10)}
_EXACT = {"peers": WITH_FAISS, "targets": (2, 3)}
_MANY_CENTRES = {"peers": WITH_SUPERKMEANS, "targets": (2, 3)}
_CLASSIFIER, _REGRESSOR = "KNeighborsClassifier", "KNeighborsRegressor"

WORKLOADS = {
    "10-NN, 200k x 128, 5k queries": workload(search, _noise(205_000, 128), 5000, **_EXACT),
    "10-NN, Fashion-MNIST, 2k queries": workload(search, data.fashion, 2000, **_EXACT),
    "10-NN, cosine, 100k x 384": workload(
        search, _blobs(102_000, 384, 500), 2000, metric="cosine", **_EXACT
    ),
    "10-NN, float64, 100k x 50": workload(search, _noise(105_000, 50, "f8"), 5000, **_EXACT),
    "10-NN, 300k x 20": workload(search, _noise(305_000, 20), 5000, **_EXACT),
    "100-NN, 200k x 128": workload(search, _noise(202_000, 128), 2000, k=100, peers=WITH_FAISS),
    "10-NN, manhattan, 50k x 64": workload(
        search, _noise(51_000, 64), 1000, metric="manhattan", peers=WITH_FAISS
    ),
    "10-NN, 200k x 128, 1 query": workload(search, _noise(200_001, 128), 1, peers=WITH_FAISS),
    "10-NN, 200k x 128, 20 queries": workload(search, _noise(200_020, 128), 20, peers=WITH_FAISS),
    "KD-tree build, 2M x 3": workload(
        search, _POINTS, 500_000, build=True, targets=(2, 8), **_TREE
    ),
    "KD-tree 10-NN, 500k queries": workload(search, _POINTS, 500_000, targets=(2, 8), **_TREE),
    "KD-tree 10-NN, float64, 300k x 6": workload(
        search, _blobs(330_000, 6, 20, "f8"), 30_000, **_TREE
    ),
    "sparse 10-NN, 200k documents": workload(search, _DOCUMENTS, 1000, **_TEXT),
    "sparse 10-NN, WordNet glosses": workload(search, data.glosses, 1000, **_TEXT),
    "k-means, 1M x 16 blobs, k=64": workload(lloyd, _blobs(10**6, 16, 64), 64, **_EXACT),
    "k-means, 1M x 16 noise, k=64": workload(lloyd, _noise(10**6, 16), 64, **_EXACT),
    "k-means, 200k x 128 blobs, k=1024": workload(
        lloyd, _blobs(200_000, 128, 256), 1024, **_MANY_CENTRES
    ),
    "k-means, 200k x 128 noise, k=1024": workload(
        lloyd, _noise(200_000, 128), 1024, **_MANY_CENTRES
    ),
    "k-means, Fashion-MNIST, k=100": workload(lloyd, data.fashion, 100, **_MANY_CENTRES),
    "k-means, float64, 2M x 3, k=8": workload(lloyd, _noise(2 * 10**6, 3, "f8"), 8),
    "k-means, 50k documents, k=20": workload(lloyd, partial(data.documents, 50_000, 30_000), 20),
    "k-means defaults, 200k x 32, k=100": workload(kmeans, _blobs(200_000, 32, 300), 100, "fit"),
    "k-means fit, 100 rows": workload(kmeans, _blobs(100, 4, 8, "f8"), 8, "fit"),
    "k-means predict, 1M x 16, k=64": workload(kmeans, _blobs(10**6, 16, 64), 64, "predict"),
    "k-means predict, 1 row": workload(kmeans, _blobs(2000, 16, 64), 64, "predict", n_rows=1),
    "k-means transform, 200k x 64, k=100": workload(
        kmeans, _blobs(200_000, 64, 64), 100, "transform"
    ),
    "kNN predict, 1 row of 10k x 20": workload(
        neighbours, _noise(10_050, 20, "f8"), _CLASSIFIER, "predict", 1, targets=(1, 10)
    ),
    "kNN fit, 100 rows": workload(neighbours, _noise(150, 4, "f8"), _CLASSIFIER, "fit", 50),
    "kNN predict, 100 rows": workload(
        neighbours, _noise(200, 4, "f8"), _CLASSIFIER, "predict", 100
    ),
    "kNN predict_proba, pandas, 50k x 30": workload(
        neighbours, _noise(60_000, 30, "f8"), _CLASSIFIER, "predict_proba", 10_000, frame="pandas"
    ),
    "kNN regression, Polars, 200k x 4": workload(
        neighbours, _noise(300_000, 4, "f8"), _REGRESSOR, "predict", 100_000, frame="polars"
    ),
    "kNN graph, 30k x 12": workload(
        neighbours,
        _blobs(60_000, 12, 30),
        "KNeighborsTransformer",
        "transform",
        30_000,
        peers=SKLEARN,
    ),
    "15-NN graph at 0.95, Fashion-MNIST": workload(whole_graph, data.fashion, **_DESCENT),
    "15-NN graph at 0.95, glosses": workload(
        whole_graph, partial(data.vectors, "glosses"), metric="cosine", **_DESCENT
    ),
    "radius graph, 50k x 5": workload(
        neighbours, _noise(55_000, 5), "NearestNeighbors", "radius_neighbors_graph", 5000
    ),
}
