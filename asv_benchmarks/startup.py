"""Whole processes, from start to exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_DATA = "import numpy as np; X = np.sin(np.arange(1280_000, dtype='f4') ** 0.9).reshape(-1, 32)\n"
_ROW = "import numpy as np; row = np.ones((1, 32), 'f4')\n"
_FITS = {
    "KMeans": "from {0}.cluster import KMeans as M; model = M(20).fit(X)\n",
    "KNeighborsClassifier": "from {0}.neighbors import KNeighborsClassifier as M\n"
    "model = M().fit(X, X[:, 0] > 0)\n",
}
MODELS = tuple(_FITS)
IMPORTS = ("fastml.cluster", "fastml.index", "fastml.neighbors")


def seconds(code, repeats=1, **env):
    """Return the least time. Python may write .pyc files, as it would for a user."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | env
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        times.append(time.perf_counter() - start)
    return min(times)


def importing(module):
    return seconds(f"import {module}", 15)


def first_fit(model):
    """Fit and predict with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        code = _DATA + _FITS[model].format("fastml") + "model.predict(X[:2000])"
        return seconds(code, FASTML_CACHE_DIR=cache)


def load_and_answer(model, package="fastml"):
    """Load a saved model, by pickle for scikit-learn, and answer one row."""
    with tempfile.TemporaryDirectory() as folder:
        path = repr(str(Path(folder, "model")))
        save, load = f"import fastml; fastml.save(model, {path})", f"fastml.load({path}, mmap=True)"
        if package != "fastml":
            save = f"import pickle; pickle.dump(model, open({path}, 'wb'))"
            load = f"pickle.load(open({path}, 'rb'))"
        seconds(_DATA + _FITS[model].format(package) + save)
        module = "fastml" if package == "fastml" else "pickle"
        return seconds(
            f"{_ROW}import {module}; {load}.predict(row)", 15 if module == "fastml" else 4
        )
