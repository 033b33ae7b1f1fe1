"""Build, check, save and serve an index: python examples/vector_search.py [vectors.npy]

It writes vectors.fastml.
"""

import sys
import time

import numpy as np

import fastml
from fastml.index import FlatIndex, IVFIndex
from fastml.metrics import recall_at_k
from fastml.model_selection import train_test_split

if len(sys.argv) > 1:
    X = np.load(sys.argv[1])
else:  # like embeddings, these have fewer directions than columns
    rng = np.random.default_rng(0)
    X = np.tanh(rng.normal(size=(50_000, 12)) @ rng.normal(size=(12, 64)) / 4).astype(np.float32)
rows, queries = train_test_split(X, test_size=min(1000, len(X) // 5), random_state=0)

fastml.save(IVFIndex(rows), "vectors.fastml")

index = fastml.load("vectors.fastml", mmap=True)  # as a server would, at once
truth = FlatIndex(rows).search(queries, k=10)
for recall in 0.9, 0.99:
    index.search(queries, k=10, recall=recall)  # the first call may compile
    start = time.perf_counter()
    found = index.search(queries, k=10, recall=recall)
    rate = len(queries) / (time.perf_counter() - start)
    print(
        f"asked for {recall}, found {recall_at_k(truth, found):.3f}, {rate:,.0f} queries a second"
    )

index.add(queries[:1], ids=[len(rows)])
print(f"A row that is added is found: id {index.search(queries[:1], k=1)[1][0, 0]}")
