"""Scenes for a fitted model: all that it can be asked."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import fastml
from fastml._core.matrices import check_matrix
from fastml._core.raw_columns import TIME_TYPES
from fastml._deploy.indexes import rehearse_index
from fastml._deploy.inputs import FORMS, Form, clumps, ones
from fastml.cluster import KMeans
from fastml.cluster._centres import CentreModel
from fastml.index import Index
from fastml.pipeline import Pipeline

Scene = Callable[[], None]
# What a class raises for input or parameters that it has no meaning for.
REFUSALS = (TypeError, ValueError)
# Above every threshold of the drivers, but for those of search and k-means, which have stand-ins.
_MANY_ROWS, _MANY_VALUES = 256, 4096
# Between the thresholds. The last is the most rows that a projection takes in float64.
_FEWER_ROWS = (1, 8, 40, 199)
_MOST_DENSE_VALUES = 1 << 24
# Centres, columns and rows.
_CENTRE_SHAPES = [
    *((2, 4, 8), (200, 4, 26_000), (100, 200, 2000)),
    *((300, 200, 1200), (6000, 8, 600), (2000, 40, 500)),
]


def saved_model_scenes(path: str, forms: list[Form]) -> Iterator[Scene]:
    yield from (partial(_rehearse_file, path, form) for form in forms)
    for part in _parts(fastml.load(path, mmap=True)):
        index = part if isinstance(part, Index) else vars(part).get("_index")
        if isinstance(index, Index):
            kind = type(index), index.metric, index._metric.p
            yield from (partial(rehearse_index, *kind, own, forms) for own in _row_forms(index))


def _parts(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if hasattr(step, "fit")]
        return [part for step in steps for part in _parts(step)]
    if not isinstance(model, Index):
        model._check_fitted()
    return [model]


def _row_forms(index: Index) -> set[Form]:
    """Return the form in which rows were given, and those in which they are kept."""
    kept = [segment.structure.take(slice(1)).dtype for segment in index._snapshot.segments]
    names = {dtype.name for dtype in (index._snapshot.dtype, *kept)} & FORMS.keys()
    if index._layout.is_dense:
        return {Form(name) for name in names}
    return {Form(name, "int32") for name in names}


def _rehearse_file(path: str, form: Form) -> None:
    rehearse_checks(form)
    for part in _parts(fastml.load(path, mmap=True)):
        if not isinstance(part, Index):
            rehearse_estimator(part, form)
        if isinstance(part, CentreModel):
            rehearse_centres(form)


def rehearse_checks(form: Form) -> None:
    # A large matrix has kernels of its own if it is sparse, or stored by column.
    check_matrix(form.of(np.ones((1100, 100), order="F")))


def rehearse_centres(form: Form) -> None:
    """Which kernel assigns rows to centres hangs on their values too, so stand-ins take each."""
    for k, width, n_rows in _CENTRE_SHAPES:
        model, X = KMeans(k), clumps(max(n_rows, k), width)[0]
        model._set_fitted(None, width, cluster_centers_=X[:k])
        model.predict(form.of(X[:n_rows]))


def rehearse_estimator(model: Any, form: Form) -> None:
    """Call each method that takes rows, on one, a few and many."""
    width = model.n_features_in_
    narrowest = 2 if hasattr(model, "inverse_transform") else width
    many = max(_MANY_ROWS, _MANY_VALUES // narrowest)
    many = many if form.index_dtype else min(many, _MOST_DENSE_VALUES // width + 1)
    # Sparse rows take other routes when they leave most columns unused.
    batches = [ones(1, width, 0), *(ones(n, width, 2) for n in _FEWER_ROWS if n < many)]
    batches.append(ones(many, width, 8 + 4 * width // many))
    for X in batches:
        X = _with_categories(model, form.of(X))
        with contextlib.suppress(*REFUSALS if form.index_dtype else ()):
            ask(model, X)
    if form.index_dtype:
        with contextlib.suppress(*REFUSALS):
            ask(model, form.of(batches[-1]).tocsc())
    else:  # as frames are stored
        ask(model, np.asfortranarray(X))
    if form.dtype.startswith("float"):
        X = form.of(batches[-1])
        (X.data if form.index_dtype else X).flat[0] = np.nan
        with contextlib.suppress(*REFUSALS):
            ask(model, X)
    for name in "feature_importances_", "tree_":
        getattr(model, name, None)


def _with_categories(model: Any, X: Any) -> Any:
    """Put values that the model knows in the columns that do not hold numbers."""
    books = getattr(vars(model).get("_index", model), "_books", {})
    known = {j: next(iter(book)) for j, book in books.items() if book}
    known |= {j: None for j, kind in getattr(model, "_kinds", {}).items() if kind in TIME_TYPES}
    if not (known and isinstance(X, np.ndarray)):
        return X
    X = X.astype(object)
    for j, value in known.items():
        X[:, j].fill(value)
    return X


def ask(model: Any, X: Any) -> None:
    """Call every public method that can do with X alone, unless it fits."""
    for name in _methods(model.__class__):
        # The other methods may refuse because of how the model was fitted.
        with contextlib.suppress(*() if name in ("predict", "transform") else REFUSALS):
            if hasattr(model, name):
                rows = model.transform(X) if name == "inverse_transform" else X
                getattr(model, name)(rows, **{"radius": 0.0} if "radius" in name else {})


@cache
def _methods(cls: type) -> list[str]:
    found = {"predict_proba"}  # a property of some classes
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        parameters = list(inspect.signature(method).parameters)
        if name[0] != "_" and "fit" not in name and parameters[1:2] == ["X"]:
            found.add(name)
    return sorted(found)
