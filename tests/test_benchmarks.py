"""The benchmarks cover the library, and the tools around them judge rightly."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from support import ESTIMATORS, INDEXES, PUBLIC_MODULES, run

from asv_benchmarks import catalogue, cluster_suites, compare, suites
from asv_benchmarks.entry import find
from asv_benchmarks.measuring import skipped_if_absent
from fastml import distributed, metrics


def test_every_public_class_metric_and_module_has_a_benchmark():
    classes = {cls for cls in ESTIMATORS + INDEXES if "distributed" not in cls.__module__}
    functions = {getattr(m, name) for m in (metrics, metrics.pairwise) for name in m.__all__}
    assert {find("fastml", e.path) for e in catalogue.CATALOGUE.values()} == classes | functions
    on_a_cluster = Path(cluster_suites.__file__).read_text()
    assert all(f"import {name}\n" in on_a_cluster for name in distributed.__all__)
    assert set(PUBLIC_MODULES) <= set(catalogue.MODULES)
    for name, suite in catalogue.FAMILIES.items():
        assert name in getattr(suites, suite).params[0]


def test_only_what_a_commit_lacks_is_skipped():
    for path in ("svm.Absent", "absent.SVC"):
        with pytest.raises(NotImplementedError), skipped_if_absent():
            find("fastml", path)
    with pytest.raises(AttributeError), skipped_if_absent():
        find("fastml", "svm.SVC")().absent()
    with pytest.raises(ImportError), skipped_if_absent():
        find("numpy", "absent.SVC")


@pytest.mark.parametrize(
    ("unit", "bases", "news", "expected"),
    [
        ("loss", [-2.0], [-1.999], "worse answer"),
        ("loss", [0.0], [0.001], "worse answer"),
        ("loss", [0.2], [0.1], None),
        ("share", [0.95], [0.94], "worse answer"),
        ("checksum", [0.2], [0.1], "worse answer"),
        ("bytes", [1e6], [2e6], "larger"),
        ("seconds", [0.7, 1, 1, 1], [1, 1, 1, 1], None),
        ("seconds", [math.nan], [1.0], None),
        ("seconds", [compare.FAILED], [1.0], None),
        ("seconds", [1.0], [math.nan], "gone"),
        ("seconds", [math.nan], [compare.FAILED], "failed"),
    ],
)
def test_verdicts(unit, bases, news, expected):
    assert compare.verdict(unit, bases, news) == expected


def test_a_slowdown_stands_out_from_noise(rng):
    def measure(commit, patterns):
        names = [n for n in map(str, range(20)) if any(re.search(p, n) for p in patterns)]
        noise = np.where(rng.random(20) < 0.2, 1.6, 1) * rng.uniform(1, 1.1, 20)
        slowdown = {"7": 1.4} if commit == "new" else {}
        return {name: ("seconds", noise[int(name)] * slowdown.get(name, 1)) for name in names}

    results = compare.take_turns(measure, ("base", "new"), ["."])
    assert [name for name, result in results.items() if compare.verdict(*result)] == ["7"]


def test_the_sweep_survives_a_hang_an_error_and_a_crash():
    code = """
        import os, time
        from asv_benchmarks import entry, sweep

        calls = {"hang": lambda *_: time.sleep(60), "raise": lambda *_: 1 / 0}
        calls |= {"crash": lambda *_: os._exit(3), "work": lambda *_: 2.0}
        entry.find = lambda library, path: calls[path]
        worker = sweep.Worker("fastml", 0.2, once=True)
        for name in calls:
            sweep.CATALOGUE[name] = sweep.CATALOGUE["auc"]._replace(path=name)
        for name in calls:
            found = worker.measure(name, "100 rows")
            print(found.get("error") or found["loss"])
        worker.close()
    """
    assert run(code).splitlines() == [
        "cut off",
        "ZeroDivisionError: division by zero",
        "died with exit code 3",
        "2.0",
    ]


def test_the_benchmarks_import_no_peer_until_they_run():
    """asv imports every module, on each run and in an environment without the peers."""
    code = """
        import importlib, pkgutil, sys, asv_benchmarks
        for found in pkgutil.iter_modules(asv_benchmarks.__path__, "asv_benchmarks."):
            importlib.import_module(found.name)
        print(*sys.modules)
    """
    assert not {"dask", "faiss", "matplotlib", "pandas", "sklearn"} & set(run(code).split())
