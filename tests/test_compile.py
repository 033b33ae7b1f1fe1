"""`python -m fastml`, and that its rehearsals reach the kernels."""

import importlib
import os
import pkgutil
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import finish, make, run, start

import fastml
from fastml import _kernels
from fastml._deploy import library, models
from fastml._deploy.building import run as run_scene
from fastml._deploy.indexes import rehearse_index
from fastml._deploy.inputs import FORMS
from fastml._deploy.settings import SPECIAL
from fastml._runtime.kernel import Kernel
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.index import Index, InvertedIndex, KDTreeIndex, LSHIndex
from fastml.linear_model import LogisticRegression
from fastml.pipeline import Pipeline
from fastml.svm import SVC

DENSE, SPARSE = FORMS["float64"], FORMS["sparse64"]


@pytest.fixture
def calls(monkeypatch):
    """Collect each kernel that is called, with the kinds of its arguments."""
    seen, add = set(), Kernel._add_entry
    forget_kernels()
    monkeypatch.setattr(Kernel, "_add_entry", lambda *call: (seen.add(call), add(*call)))
    return seen


def forget_kernels():
    for kernel in all_kernels():
        kernel._loaded, kernel._entries = (), {}


def all_kernels():
    names = [found.name for found in pkgutil.iter_modules(_kernels.__path__)]
    modules = [importlib.import_module(f"fastml._kernels.{name}") for name in names]
    return {each for module in modules for each in vars(module).values() if type(each) is Kernel}


def names(kernels):
    return sorted(f"{each.function.__module__}.{each.function.__name__}" for each in kernels)


def test_the_rehearsals_reach_every_kernel(calls):
    """This is a small part of them. If it fails, add a setting in fastml/_deploy/settings.py."""

    def scene():
        for cls in library.classes():
            if issubclass(cls, Index):
                form = SPARSE if cls is InvertedIndex else DENSE
                rehearse_index(cls, "euclidean", None, form, [])
            else:
                for form in DENSE, SPARSE:
                    library.rehearse_class(cls, SPECIAL.get(cls.__name__, []), form, [form])
        for metric, form in ("hamming", DENSE), ("hamming_packed", DENSE), ("jaccard", SPARSE):
            rehearse_index(LSHIndex, metric, None, form, [])
        rehearse_index(KDTreeIndex, "haversine", None, DENSE, [])
        library.rehearse_metrics(DENSE, [("euclidean", None)])
        library.rehearse_metrics(SPARSE, [("euclidean", None)])
        for form in DENSE, SPARSE:
            models.rehearse_checks(form)

    run_scene(scene)
    assert not " ".join(names(all_kernels() - {kernel for kernel, _ in calls}))


@pytest.mark.parametrize("cls", [KMeans, LogisticRegression, PCA, Pipeline, SVC])
def test_a_saved_models_rehearsal_covers_other_traffic(cls, calls, rng, tmp_path):
    X = rng.normal(size=(5000, 40))
    fastml.save(make(cls).fit(X[:300], X[:300, :4].argmax(1)), path := str(tmp_path / "model"))
    forget_kernels()
    calls.clear()
    for scene in models.saved_model_scenes(path, [DENSE, SPARSE]):
        run_scene(scene)
    rehearsed, model = set(calls), fastml.load(path)
    for rows in X[:1], X[:3], X[:70], X:
        forms = [rows, pd.DataFrame(rows).astype(int), sp.csc_matrix(rows)]
        for form in forms[:2] if cls is Pipeline else forms:
            models.ask(model, form)
    assert names(kernel for kernel, _ in calls - rehearsed) == []


@pytest.fixture
def install():
    """A copy of the package that any user can read, with no cache folder named."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(
            Path(fastml.__file__).parent,
            Path(folder, "fastml"),
            ignore=shutil.ignore_patterns("kernels"),
        )
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.skipif(os.name != "posix", reason="POSIX users and permissions")
def test_a_baseline_serves_a_user_with_no_home_on_a_read_only_install(install, monkeypatch):
    for name in "FASTML_CACHE_DIR", "FASTML_TARGET", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(install)
    env = {"PYTHONPATH": install, "HOME": install / "no-home"}
    fastml.save(fastml.linear_model.Ridge().fit(np.eye(3), [1, 2, 3]), "model")
    command = "-m", "fastml", "compile", "model", "--target", "generic", "--input", "float64"
    assert "prebuilt for the target generic" in finish(start(*command, "--jobs", "1", **env))
    assert not (install / "no-home").exists()

    for path in (paths := [install, *install.rglob("*")]):
        path.chmod(0o555)
    code = """
        import concurrent.futures.thread, encodings.cp437, os, sys, numpy as np, platformdirs
        import fastml._core.archive, fastml._core.state, fastml.linear_model
        from fastml._runtime import cache, loader
        if os.geteuid() == 0:
            cache._software()  # like the imports, first: Python and Numba may be root's alone
            del os.environ["HOME"]
            os.setgid(54321)
            os.setuid(54321)
        model = fastml.load("model")
        found = [model.predict(np.ones((n, 3)))[0].round(6) for n in (1, 5, 50_000)]
        print(*found, "numba" in sys.modules)
    """
    assert run(code, **env) == "2.0 2.0 2.0 False"
    info = finish(start("-m", "fastml", "info", **env))
    assert "generic, with 128-bit" in info and "prebuilt" in info and np.__version__ in info
    assert len(paths) == 1 + len(list(install.rglob("*")))
    for path in paths:
        path.chmod(0o755)


def test_a_mistaken_name_is_refused(tmp_path):
    process = start("-m", "fastml", "compile", "KMean", FASTML_CACHE_DIR=tmp_path)
    assert process.communicate()[1].startswith("fastml: 'KMean' is neither") and process.returncode
