"""Seeded data for the workloads, and real data where its folder is given."""

import gzip
import os
from pathlib import Path

import numpy as np


def noise(n, d, dtype="f4"):
    return np.random.default_rng(0).standard_normal((n, d), dtype)


def blobs(n, d, k, dtype="f4"):
    rng = np.random.default_rng(1)
    X = noise(n, d, dtype)
    X += 2 * rng.standard_normal((k, d), dtype)[rng.integers(k, size=n)]
    return X


def uniform(n, d, dtype="f4"):
    return np.random.default_rng(0).random((n, d), dtype)


def documents(n, vocabulary=100_000, length=60):
    """tf-idf rows of words drawn by Zipf's law."""
    import scipy.sparse as sp

    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, n * length, p=odds / odds.sum()).astype(np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * length
    X = sp.csr_matrix((np.ones(n * length, "f4"), words, starts), (n, vocabulary))
    X.sum_duplicates()
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices)))[X.indices]
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X


def _file(variable, name):
    if variable not in os.environ:
        raise NotImplementedError(f"{variable} is not set")  # asv's way to skip
    return Path(os.environ[variable], name)


def fashion():
    packed = _file("FASTML_FASHION_DIR", "train-images-idx3-ubyte.gz").read_bytes()
    return np.frombuffer(gzip.decompress(packed), np.uint8, offset=16).reshape(-1, 784).astype("f4")


def vectors(name):
    return np.load(_file("FASTML_VECTORS_DIR", f"{name}.base.npy"))


def glosses():
    from sklearn.feature_extraction.text import TfidfVectorizer

    files = [_file("FASTML_WORDNET_DIR", f"data.{part}") for part in ("noun", "verb", "adj", "adv")]
    lines = [line for file in files for line in file.read_text().splitlines() if line[0] != " "]
    X = TfidfVectorizer(dtype=np.float32).fit_transform(line.partition(" | ")[2] for line in lines)
    return X[np.random.default_rng(0).permutation(X.shape[0])].sorted_indices()
