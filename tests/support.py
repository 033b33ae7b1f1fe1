"""Finding every public class, and running code in a new process."""

import copy
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import textwrap

import traits

import fastml
from fastml._core.estimator import Estimator
from fastml.index import Index

PUBLIC_MODULES = [
    f"fastml.{found.name}"
    for found in pkgutil.iter_modules(fastml.__path__)
    if found.name[0] != "_"
]
_METHODS = "predict predict_proba decision_function score_samples transform kneighbors search"


def _subclasses(base):
    modules = map(importlib.import_module, PUBLIC_MODULES)
    members = [getattr(module, name) for module in modules for name in module.__all__]
    return [m for m in members if isinstance(m, type) and issubclass(m, base) and m is not base]


ESTIMATORS, INDEXES = _subclasses(Estimator), _subclasses(Index)


def make(cls, **params):
    seed = {"random_state": 0} if "random_state" in inspect.signature(cls).parameters else {}
    return cls(**seed | copy.deepcopy(traits.of(cls).params) | params)  # a pipeline fits its steps


def answers(model, X):
    """Return the result of each method that takes X alone, as dense arrays."""
    results = []
    for method in _METHODS.split():
        if hasattr(model, method):
            result = getattr(model, method)(X)
            results += result if isinstance(result, tuple) else [result]
    results = results or [model.labels_]  # it clusters only the rows that it was fitted on
    return [result.toarray() if hasattr(result, "toarray") else result for result in results]


def start(*args, **env):
    environment = os.environ | {name: str(value) for name, value in env.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *args], text=True, env=environment, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, err[-3000:]
    return out.strip()


def run(code, **env):
    return finish(start("-c", textwrap.dedent(code), **env))
