"""Whole processes, from start to exit."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .catalogue import CATALOGUE

# Those that race.py shows. asv tracks every module and family.
MODELS = ("KMeans", "KNeighborsClassifier", "LogisticRegression", "RandomForestClassifier", "SVC")
IMPORTS = ("fastml.cluster", "fastml.ensemble", "fastml.index", "fastml.linear_model", "fastml.svm")


def seconds(code, repeats=1, given=None, **env):
    """Return the least time of some code, which finds `given` under that name.

    Python may write .pyc files, as it would for a user. -P keeps the current folder off the path.
    """
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | env
    if given is not None:
        code = f"import pickle, sys; given = pickle.load(sys.stdin.buffer); {code}"
    command, sent, times = [sys.executable, "-P", "-c", code], pickle.dumps(given), []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(command, input=sent, check=True, env=environment)
        times.append(time.perf_counter() - start)
    return min(times)


def importing(module, repeats=15):
    return seconds(f"import {module}", repeats)


def first_fit(name):
    """Fit and answer a batch with an empty cache."""
    job = CATALOGUE[name].prepare()
    code = "fit, method, batch = given; fitted = fit(); method and getattr(fitted, method)(batch)"
    with tempfile.TemporaryDirectory() as cache:
        return seconds(code, given=(job.fit, job.method, job.batch), FASTML_CACHE_DIR=cache)


def load_and_answer(name, package="fastml"):
    """Load a saved model, by pickle for scikit-learn, and answer one row."""
    import fastml

    job = CATALOGUE[name].prepare(library=package)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        if package == "fastml":
            fastml.save(job.fit(), path)
            load, repeats = f"import fastml; model = fastml.load({str(path)!r}, mmap=True)", 15
        else:
            path.write_bytes(pickle.dumps(job.fit()))
            load, repeats = f"model = pickle.load(open({str(path)!r}, 'rb'))", 4
        return seconds(f"{load}; model.{job.method}(given)", repeats, given=job.batch[:1])
