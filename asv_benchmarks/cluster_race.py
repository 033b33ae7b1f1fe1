"""Race fastml.distributed against dask-ml, on one local cluster and the same persisted data.

    python -m asv_benchmarks.cluster_race [--rows N] [--only kmeans|logistic]

Each line has the least time of a few fits, and the loss on all rows as NumPy works it out.
"""

import argparse
import functools
import os
import time
import warnings

import numpy as np

from . import data

N_CLUSTERS, N_ITERATIONS = 32, 10


def local_cluster(n_workers=None):
    from dask.distributed import Client

    return Client(
        n_workers=n_workers or os.cpu_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
    )


def persisted(client, rows):
    """Return a Dask array with two partitions on each worker."""
    import dask.array as da

    workers = list(client.nthreads())
    parts = np.array_split(rows, 2 * len(workers))
    futures = [client.scatter(part, [workers[i % len(workers)]]) for i, part in enumerate(parts)]
    blocks = zip(futures, parts, strict=True)
    return da.concatenate([da.from_delayed(f, p.shape, p.dtype) for f, p in blocks]).persist()


def labelled(n_rows, width=50):
    X, rng = data.noise(n_rows, width, "f8"), np.random.default_rng(2)
    return X, (X @ rng.normal(size=width) / 3 + rng.logistic(size=n_rows) > 0.5).astype(int)


def kmeans(client, n_rows):
    """Both make the same iterations from the same start, which spares dask-ml its slow seeding."""
    from dask_ml.cluster import KMeans as Theirs
    from sklearn.metrics import pairwise_distances_argmin_min

    from fastml.cluster import KMeans
    from fastml.distributed import fit

    rows = data.blobs(n_rows, 32, N_CLUSTERS)
    X, options = (
        persisted(client, rows),
        {"init": rows[:N_CLUSTERS], "max_iter": N_ITERATIONS, "tol": 0},
    )

    def loss(model):
        return np.mean(
            pairwise_distances_argmin_min(rows, model.cluster_centers_)[1] ** 2, dtype=float
        )

    return loss, {
        "fastml": lambda: fit(KMeans(N_CLUSTERS, **options), X),
        "dask-ml": lambda: Theirs(N_CLUSTERS, **options).fit(X),
    }


def logistic(client, n_rows):
    from dask_ml.linear_model import LogisticRegression as Theirs

    from fastml.distributed import fit
    from fastml.linear_model import LogisticRegression

    rows, labels = labelled(n_rows)
    X, y = persisted(client, rows), persisted(client, labels)

    def loss(model):
        coef = np.ravel(model.coef_)
        margins = (rows @ coef + model.intercept_) * (2 * labels - 1)
        return (np.logaddexp(0, -margins).sum() + coef @ coef / 2) / n_rows

    def theirs(solver):
        return Theirs(solver=solver).fit(X, y)

    peers = {f"dask-ml {s}": functools.partial(theirs, s) for s in ("lbfgs", "newton")}
    return loss, {"fastml": lambda: fit(LogisticRegression(), X, y)} | peers


RACES = {"kmeans": kmeans, "logistic": logistic}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=RACES)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with local_cluster() as client:
        for race in [options.only] if options.only else RACES:
            loss, contestants = RACES[race](client, options.rows)
            best = {}
            for name, run in contestants.items():
                times = []
                for _ in range(options.repeats):
                    start, model = time.perf_counter(), run()
                    times.append(time.perf_counter() - start)
                best[name] = min(times)
                ratio = best[name] / best["fastml"]
                print(
                    f"{race:9}{name:15}{best[name]:7.3f} s{ratio:6.1f}x  loss {loss(model):.9f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
