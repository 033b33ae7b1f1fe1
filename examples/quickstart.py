"""Search, cluster and classify vectors: python examples/quickstart.py [vectors.npy]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastml
from fastml.cluster import KMeans
from fastml.index import build_index
from fastml.neighbors import KNeighborsClassifier

if len(sys.argv) > 1:
    X = np.load(sys.argv[1], mmap_mode="r")
else:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 64))[rng.integers(20, size=50_000)] + rng.normal(size=(50_000, 64))
    X = X.astype(np.float32)
n_queries = min(1000, len(X) // 5 + 1)
queries, rows = X[:n_queries], X[n_queries:]
print(f"{len(rows):,} rows and {n_queries:,} queries. The first run compiles for a few seconds.")

index = build_index(rows)
index.search(queries, k=5)
start = time.perf_counter()
distances, ids = index.search(queries, k=5)
print(f"{index} answered in {time.perf_counter() - start:.3f} s")
print(f"Nearest to the first query: rows {ids[0]} at {distances[0].round(2)}")

kmeans = KMeans(min(20, len(rows)), random_state=0).fit(rows)
print(f"k-means: inertia {kmeans.inertia_:.4g} after {kmeans.n_iter_} iterations")

classifier = KNeighborsClassifier(min(5, len(rows))).fit(rows, kmeans.labels_)
with tempfile.TemporaryDirectory() as folder:
    fastml.save(classifier, Path(folder, "model.fastml"))
    loaded = fastml.load(Path(folder, "model.fastml"))
share = loaded.score(queries, kmeans.predict(queries))
print(f"Neighbours vote for the query's own cluster {share:.0%} of the time")
