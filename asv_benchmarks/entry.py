"""What the catalogue says of a class or a metric, and the calls that follow from it."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .tasks import Sample, Shape, Task


class Job(NamedTuple):
    fit: Callable  # fits a model, builds an index or computes a metric
    method: str | None  # of what `fit` returns
    batch: object
    sample: Sample


class Entry(NamedTuple):
    path: str
    task: Task
    loss: Callable
    method: str | None
    # The usual shape, at which scikit-learn takes about 50 to 100 ms.
    shape: Shape
    # For both libraries. A value may be a function of the shape and the library's name.
    params: dict
    # scikit-learn's class or function for the same job, and the parameters that only it gets.
    peer: str | None
    peer_params: dict
    # The powers of the number of rows with which time and memory must grow.
    growth: tuple[float, float] = (1, 1)
    # Limits on other shapes: for a cost that explodes with width, or a method that needs rows.
    most_columns: int = 2000
    fewest_rows: int = 200
    # Whether the batch is the held rows, since a search for the fitted rows would be too easy.
    searches: bool = False
    takes_sparse: bool = True
    # Whether the peer's fit does the same job. That of a brute-force search only keeps the rows.
    peer_builds: bool = True

    def prepare(self, shape=None, library="fastml"):
        shape = shape or self.shape
        maker = find(library, self.path if library == "fastml" else self.peer)
        accepted = inspect.signature(maker).parameters
        params = self.params | ({} if library == "fastml" else self.peer_params)
        params = {k: v(shape, library) if callable(v) else v for k, v in params.items()}
        if library != "fastml" and self.peer != self.path:
            params = {name: value for name, value in params.items() if name in accepted}
        if self.task.holds_out and "random_state" in accepted:
            params["random_state"] = 0
        sample, method = self.task.sample(shape), self.method
        if hasattr(maker, "fit"):
            fit = partial(maker(**params).fit, *sample.arguments)
            method = "kneighbors" if method == "search" else method
        else:
            fit = partial(maker, *sample.arguments, **params)
        return Job(fit, method, sample.held if self.searches else sample.arguments[0], sample)


def find(library, path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"{library}.{module}"), name)
