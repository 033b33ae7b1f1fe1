"""Seeded data of any shape and form, for each kind of job in the catalogue."""

import functools
import gzip
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import data

HELD = 2000  # the most rows that are held out of a fit


class Shape(NamedTuple):
    rows: int
    columns: int = 20
    classes: int = 5
    form: str = "float64"  # or float32, Fortran, sparse, pandas, Polars, real


class Sample(NamedTuple):
    arguments: tuple  # of the fit, or of the metric
    held: Any = None
    truth: Any = None  # the targets of the held rows


class Task(NamedTuple):
    make: Callable[[Any, np.ndarray], tuple]  # from rows and their classes to the arguments
    has_table: bool = True
    has_classes: bool = False
    holds_out: bool = True

    def sample(self, shape):
        n, form = shape.rows, shape.form
        source = {"sparse": _documents, "real": _images}.get(form, _blobs)
        made = self.make(*source(n + min(n, HELD), shape.columns, shape.classes))
        arguments = tuple(_in_form(part[:n], form) for part in made)
        if not self.holds_out:
            return Sample(arguments)
        return Sample(arguments, _in_form(made[0][n:], form), *(y[n:] for y in made[1:]))


def dense(X):
    return X.toarray() if hasattr(X, "toarray") else np.asarray(X)


def _rng():
    return np.random.default_rng(1)


@functools.lru_cache(1)
def _blobs(n, columns, classes):
    """Classes that overlap about equally at any width."""
    rng = _rng()
    codes = rng.permutation(n) % classes
    X = data.noise(n, columns, "f8")
    X += rng.normal(0, 2.5 / np.sqrt(columns), (classes, columns))[codes]
    return X, codes


def _documents(n, columns, classes):
    X = data.documents(n, columns, 20).astype("f8")
    ranks = np.argsort(np.argsort(X @ _rng().normal(size=columns)))
    return X, ranks * classes // n


@functools.cache
def _fashion(name, header):
    packed = data._file("FASTML_FASHION_DIR", f"t10k-{name}-ubyte.gz").read_bytes()
    return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)


def _images(n, columns, classes):
    """The middle pixels of Fashion-MNIST's 10,000 test images, unscaled."""
    first = min(406 - columns // 2, 784 - columns)
    X = _fashion("images-idx3", 16).reshape(-1, 784)[:n, first : first + columns]
    return X.astype("f8"), _fashion("labels-idx1", 8)[:n].astype(int)


def _in_form(array, form):
    if form == "float32" and array.dtype.kind == "f":
        return array.astype("f4")
    if form == "Fortran":
        return np.asfortranarray(array)
    if form in ("pandas", "Polars"):
        library = __import__(form.lower())
        if array.ndim == 1:
            return library.Series(array)
        return library.DataFrame({f"x{j}": column for j, column in enumerate(array.T)})
    return array


def _signal(X):
    """A linear function of the rows, with mean 0 and variance 1."""
    signal = X @ _rng().normal(size=X.shape[1])
    return (signal - signal.mean()) / signal.std()


def _numbers(X):
    return _signal(X) + _rng().normal(0, 0.5, X.shape[0])


def _levels(X):
    """Whole numbers from 0 to 3."""
    if hasattr(X, "toarray"):
        return (3 * X).ceil()
    return np.clip(np.round(X / X.std() + 1), 0, 3)


def _flattened(X):
    """Rows near a few dimensions, as embeddings are. On pure noise, an exact scan is fastest."""
    if hasattr(X, "toarray"):
        return X
    few = X[:, :10]
    return few @ _rng().normal(size=(few.shape[1], X.shape[1])) + X


def _with_gaps(X):
    X = X.copy()
    values = X.data if hasattr(X, "toarray") else X.reshape(-1)
    values[::7] = np.nan
    return X


def _guesses(X, codes):
    return np.where(_signal(X) < 1, codes, np.roll(codes, 1))


def _chances(X, codes):
    chances = _rng().random((len(codes), codes.max() + 1))
    chances[np.arange(len(codes)), codes] += 1
    return chances / chances.sum(1, keepdims=True)


def _found_ids(X, codes):
    true = np.arange(10 * len(codes)).reshape(-1, 10)
    return true, true + codes[:, None]


ROWS = Task(lambda X, codes: (X,))
VECTORS = Task(lambda X, codes: (_flattened(X),))
GAPS = Task(lambda X, codes: (_with_gaps(X),))
CLUSTERS = ROWS._replace(has_classes=True)
CLASSES = Task(lambda X, codes: (X, codes), has_classes=True)
LEVELS = Task(lambda X, codes: (_levels(X), codes), has_classes=True)
NUMBERS = Task(lambda X, codes: (X, _numbers(X)))
COUNTS = Task(lambda X, codes: (X, _rng().poisson(np.exp(_signal(X) / 2)).astype("f8")))
AMOUNTS = Task(lambda X, codes: (X, _rng().gamma(4, np.exp(_signal(X) / 2))))

_of_metric = functools.partial(Task, has_table=False, holds_out=False)
LABELS = _of_metric(lambda X, codes: (codes,), has_classes=True)
GUESSES = _of_metric(lambda X, codes: (codes, _guesses(X, codes)), has_classes=True)
CHANCES = _of_metric(lambda X, codes: (codes, _chances(X, codes)), has_classes=True)
SCORES = _of_metric(lambda X, codes: (codes % 2, _signal(X) + codes % 2))
ESTIMATES = _of_metric(lambda X, codes: (_numbers(X), _signal(X)))
CURVE = _of_metric(lambda X, codes: (np.linspace(0, 1, len(codes)), _signal(X) ** 2))
FOUND_IDS = _of_metric(_found_ids)
PAIRS = _of_metric(lambda X, codes: (X, X[:100]), has_table=True)
GROUPS = CLASSES._replace(holds_out=False)
