"""How each library does each job. A function sets up, and returns the call that is timed."""

import importlib
import os

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_PACKAGES = {"fastml": "fastml", "scikit-learn": "sklearn", "intelex": "sklearnex"}


def estimator(library, path, **params):
    module, name = path.split(".")
    cls = getattr(importlib.import_module(f"{_PACKAGES[library]}.{module}"), name)
    return cls(**params)


def searcher(library, X, metric, algorithm):
    """Return build() and search(built, Q, k), which gives the rows that were found."""
    match library:
        case "faiss":
            return _faiss(X, metric)
        case "scipy":
            from scipy.spatial import KDTree

            return (
                lambda: KDTree(X, balanced_tree=False, compact_nodes=False),
                lambda tree, Q, k: tree.query(Q, k, workers=-1)[1],
            )
        case "pykdtree":
            from pykdtree.kdtree import KDTree

            return lambda: KDTree(X), lambda tree, Q, k: tree.query(Q, k)[1]
        case "pynanoflann":
            import pynanoflann

            def build():
                tree = pynanoflann.KDTree()
                tree.fit(X)
                return tree

            return build, lambda tree, Q, k: tree.kneighbors(Q, k, n_jobs=CORES)[1]
        case "sparse_dot_topn":
            from sparse_dot_topn import sp_matmul_topn

            def search(transposed, Q, k):
                found = sp_matmul_topn(Q, transposed, k, sort=True, n_threads=CORES)
                return np.split(found.indices, found.indptr[1:-1])

            return lambda: X.T.tocsr(), search
    params = {
        "metric": metric,
        "n_jobs": -1,
        "algorithm": "auto" if library == "fastml" else algorithm,
    }
    model = estimator(library, "neighbors.NearestNeighbors", **params)
    return lambda: model.fit(X), lambda fitted, Q, k: fitted.kneighbors(Q, k)[1]


def _faiss(X, metric):
    import faiss

    def rows(A):
        return A / np.linalg.norm(A, axis=1, keepdims=True) if metric == "cosine" else A

    def build():
        kinds = {"euclidean": "L2", "cosine": "INNER_PRODUCT", "manhattan": "L1"}
        index = faiss.IndexFlat(X.shape[1], getattr(faiss, f"METRIC_{kinds[metric]}"))
        index.add(rows(X))
        return index

    return build, lambda index, Q, k: index.search(rows(Q), k)[1]


def lloyd(library, X, k, n_iter):
    """The call returns centres. superkmeans takes no start, so it draws its own rows."""
    if library == "faiss":
        import faiss

        def train():
            model = faiss.Kmeans(X.shape[1], k, niter=n_iter, max_points_per_centroid=len(X))
            model.train(X, init_centroids=X[:k])
            return model.centroids

        return train
    if library == "superkmeans":
        from superkmeans import SuperKMeans

        options = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
        options |= {"iters": n_iter, "max_points_per_cluster": len(X)}
        return lambda: SuperKMeans(k, X.shape[1], **options).train(X)
    start = X[:k] if isinstance(X, np.ndarray) else X[:k].toarray()
    params = {"n_clusters": k, "init": start, "n_init": 1, "max_iter": n_iter, "tol": 0}
    model = estimator(library, "cluster.KMeans", **params)
    return lambda: model.fit(X).cluster_centers_
