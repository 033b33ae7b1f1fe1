"""Scenes for the public classes and functions, which are found by their `__all__`."""

import contextlib
import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastml import metrics
from fastml._core.estimator import Estimator
from fastml._core.roles import Classifier, Preprocessor, Regressor
from fastml._core.saving import MODEL_MODULES
from fastml._deploy.indexes import rehearse_index, stand_in
from fastml._deploy.inputs import Form, clumps
from fastml._deploy.models import (
    REFUSALS,
    Scene,
    rehearse_centres,
    rehearse_checks,
    rehearse_estimator,
)
from fastml._deploy.settings import SHAPES, SPECIAL, quick
from fastml.cluster._centres import CentreModel
from fastml.index import Index
from fastml.index._metrics import _METRICS
from fastml.metrics import pairwise
from fastml.neighbors._base import NeighborsBase
from fastml.pipeline import Pipeline

# A small and a large power have terms of their own.
METRICS = [*((name, None) for name in _METRICS), ("minkowski", 3.0), ("minkowski", 9.0)]


def classes() -> list[type]:
    """Return the estimators and indexes. A pipeline has no kernel of its own."""
    modules = [importlib.import_module(f"fastml.{name}") for name in MODEL_MODULES]
    members = [getattr(module, name) for module in modules for name in module.__all__]
    found = [each for each in members if isinstance(each, type) and each not in (Index, Pipeline)]
    return [cls for cls in found if issubclass(cls, Estimator | Index)]


def library_scenes(names: list[str], forms: list[Form]) -> Iterator[Scene]:
    """Yield the scenes of these modules and classes, or of all."""
    places = {cls: {cls.__name__, cls.__module__.split(".")[1]} for cls in classes()}
    if unknown := set(names).difference(["metrics"], *places.values()):
        raise ValueError(f"{min(unknown)!r} is neither a file nor a module or class with kernels.")
    chosen = [cls for cls, own in places.items() if not names or own & set(names)]
    if any(issubclass(cls, NeighborsBase) for cls in chosen):
        chosen += [cls for cls in places if issubclass(cls, Index) and cls not in chosen]
    yield from (partial(rehearse_checks, form) for form in forms)
    # Scenes that run side by side differ in form, so they seldom compile the same thing.
    for cls in chosen:
        if issubclass(cls, Index):
            for (metric, p), form in ((metric, form) for metric in METRICS for form in forms):
                yield partial(_rehearse_if_offered, cls, metric, p, form, form.asked_in(forms))
        else:
            settings = [*SPECIAL.get(cls.__name__, []), *_options(cls)]
            for form in forms:
                yield partial(rehearse_class, cls, settings, form, form.asked_in(forms))
    if not names or "metrics" in names:
        for form in forms:
            yield partial(rehearse_metrics, form, METRICS)


def _rehearse_if_offered(
    cls: type[Index], metric: str, p: float | None, form: Form, asked_in: list[Form]
) -> None:
    try:
        stand_in(cls, metric, p, form.of(np.ones((0, 2))))
    except REFUSALS:
        return
    rehearse_index(cls, metric, p, form, asked_in)


def _options(cls: Any) -> list[dict[str, Any]]:
    """Return each word and flag that a parameter takes, on its own. Indexes cover the search."""
    defaults, found = cls().get_params(), []
    for name, rule in cls._rules.items():
        if not (name == "verbose" or (name == "metric" and issubclass(cls, NeighborsBase))):
            values = [*re.findall(r"'([^' ]+)'", rule.description), True, False]
            found += [{name: v} for v in values if rule.accepts(v) and v != defaults[name]]
    return found


def rehearse_class(
    cls: type, settings: list[dict[str, Any]], form: Form, asked_in: list[Form]
) -> None:
    """Fit an estimator in each shape with its defaults, and then with other settings."""
    for number, shape in enumerate(SHAPES):
        # A class must take floats. It may refuse the rest.
        with contextlib.suppress(*REFUSALS if form.index_dtype else ()):
            _fit(cls, {}, shape, form, asked_in if number < 2 else [form])
    for params in settings:
        params = dict(params)
        for shape in [params.pop("shape")] if "shape" in params else SHAPES[:2]:
            with contextlib.suppress(*REFUSALS):
                _fit(cls, params, shape, form, [form])
    if issubclass(cls, CentreModel):
        rehearse_centres(form)


def _fit(cls: type, params: dict, shape: tuple, form: Form, asked_in: list[Form]) -> None:
    n_rows, width, n_classes = shape
    X, labels = clumps(n_rows, width, min(0.2, 10 / width) if form.index_dtype else 1)
    X, labels, model = form.of(X), labels % n_classes, quick(cls, params)
    y = labels if isinstance(model, Classifier) else labels + 1 + np.arange(n_rows) % 7 / 9
    y = y.astype(np.float32) if isinstance(model, Regressor) and form.dtype == "float32" else y
    model.fit(X, labels if getattr(model, "family", "") in ("bernoulli", "multinomial") else y)
    if form.index_dtype and isinstance(model, Preprocessor):  # these can work by columns
        model.fit(X.tocsc())
    for other in asked_in:
        rehearse_estimator(model, other)
    model.__setstate__(model.__getstate__())
    calls: dict[str, tuple] = {"summary": (), "margins": (X, y), "prune": (X, y)}
    calls |= {"score": (X, y), "partial_fit": (X, y)}
    for name, arguments in calls.items():
        if hasattr(model, name):
            with contextlib.suppress(*REFUSALS):
                getattr(model, name)(*arguments)
    if not params and "sample_weight" in inspect.signature(model.fit).parameters:
        quick(cls, params).fit(X, y, sample_weight=1 + np.arange(n_rows) % 3 / 2)


def rehearse_metrics(form: Form, distances: list[tuple[str, float | None]]) -> None:
    for n_rows, width in (60, 4), (600, 100):
        X, labels = clumps(n_rows, width, 0.02 if form.index_dtype else 1)
        X = form.of(X)
        for name in pairwise.__all__:
            getattr(pairwise, name)(X)
        pairwise.rbf_kernel(X, gamma=100.0)  # so narrow a kernel is made from differences
        for metric, p in distances:
            options: dict[str, Any] = {"p": p} if p else {}
            with contextlib.suppress(*REFUSALS):
                metrics.silhouette_score(X, labels, metric=metric, **options)
    apart = form.of(1 - np.eye(24))
    metrics.silhouette_score(apart, np.arange(24) % 2, metric="precomputed")
    truth = np.arange(300_000) % 2
    scores = np.random.default_rng(0).random(len(truth)).astype(form.dtype)
    metrics.roc_auc_score(truth, scores, sample_weight=1.0 + truth)  # a long sort is in blocks
    truth, scores = truth[:2000], scores[:2000]
    for name, first, second, weights in itertools.product(
        metrics.__all__,
        (truth.astype(form.dtype), truth.astype(float)),
        (scores, scores > 0.5),
        ({}, {"sample_weight": 1.0 + truth}),
    ):
        with contextlib.suppress(*REFUSALS):
            getattr(metrics, name)(first, second, **weights)
