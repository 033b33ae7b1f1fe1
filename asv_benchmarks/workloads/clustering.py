"""Hierarchies and mini-batch k-means."""

import numpy as np

from .. import data
from ..contestants import estimator
from . import SKLEARN, workload

_ON_VECTORS = ("single", "ward", "centroid", "median")


def agglomerate(make, linkage, library):
    """The loss is the sum of the heights, which is the same for all right answers."""
    X = make()
    if library == "fastcluster":
        import fastcluster

        build = fastcluster.linkage_vector if linkage in _ON_VECTORS else fastcluster.linkage
        return lambda: build(X, linkage)[:, 2], np.sum
    if library == "quitefastmst":
        import quitefastmst

        return lambda: quitefastmst.mst_euclid(X)[0], np.sum
    params = {"linkage": linkage, "compute_distances": True}
    model = estimator(library, "cluster.AgglomerativeClustering", **params)
    return lambda: model.fit(X).distances_, np.sum


def mini_batches(make, k, library):
    X, model = make(), estimator(library, "cluster.MiniBatchKMeans", n_clusters=k, random_state=0)
    return lambda: model.fit(X), lambda fitted: fitted.inertia_


def bisect(make, k, library, predict=False):
    name = "HierarchicalKMeans" if library == "fastml" else "BisectingKMeans"
    X, model = make(), estimator(library, f"cluster.{name}", n_clusters=k, random_state=0)
    if predict:
        model.fit(X[:20_000])
        return lambda: model.predict(X), lambda labels: (
            (X - model.cluster_centers_[labels]) ** 2
        ).sum(dtype=float)
    return lambda: model.fit(X), lambda fitted: fitted.inertia_


def _linkage(linkage, n, d, *peers, targets=(1, 1), make=data.noise):
    rows = (lambda: make(n, d, "f8")) if make is data.noise else (lambda: make(n, d, 30, "f8"))
    return workload(agglomerate, rows, linkage, peers=peers, targets=targets)


def _alone(job, *args, **options):
    return workload(job, *args, peers=SKLEARN, **options)


WORKLOADS = {
    "Ward, 20k x 10": _linkage("ward", 20_000, 10, "fastcluster", *SKLEARN, targets=(4, 10)),
    "Ward, blobs 5k x 300": _linkage("ward", 5000, 300, "fastcluster", *SKLEARN, make=data.blobs),
    "Ward, 100 x 4": _linkage("ward", 100, 4, *SKLEARN),
    "average linkage, 15k x 10": _linkage(
        "average", 15_000, 10, "fastcluster", *SKLEARN, targets=(2, 3)
    ),
    "complete linkage, blobs 5k x 300": _linkage(
        "complete", 5000, 300, "fastcluster", *SKLEARN, make=data.blobs
    ),
    "single linkage, 40k x 5": _linkage(
        "single", 40_000, 5, "quitefastmst", *SKLEARN, targets=(1.5, 3)
    ),
    "single linkage, blobs 200k x 2": _linkage(
        "single", 200_000, 2, "quitefastmst", make=data.blobs
    ),
    "single linkage, blobs 10k x 50": _linkage(
        "single", 10_000, 50, "quitefastmst", "fastcluster", make=data.blobs
    ),
    "centroid linkage, 20k x 3": _linkage("centroid", 20_000, 3, "fastcluster"),
    "median linkage, 5k x 50": _linkage("median", 5000, 50, "fastcluster"),
    "mini-batch k-means, 500k x 32 f32, k=100": _alone(
        mini_batches, lambda: data.blobs(500_000, 32, 300), 100
    ),
    "mini-batch k-means, sparse 50k x 100k, k=20": _alone(
        mini_batches, lambda: data.documents(50_000), 20
    ),
    "mini-batch k-means, 100 x 4": _alone(mini_batches, lambda: data.noise(100, 4), 8),
    "hierarchical k-means, 200k x 32 f32, 1000 leaves": _alone(
        bisect, lambda: data.blobs(200_000, 32, 300), 1000
    ),
    "hierarchical k-means, sparse 20k x 100k, 20 leaves": _alone(
        bisect, lambda: data.documents(20_000), 20
    ),
    "hierarchical k-means, 100 x 4": _alone(bisect, lambda: data.noise(100, 4), 8),
    "hierarchical k-means predict, 500k x 32 f32": _alone(
        bisect, lambda: data.blobs(500_000, 32, 300), 256, predict=True
    ),
}
