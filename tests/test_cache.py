"""The kernel cache, in new processes, on a copy of the package that the tests may edit."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest
from support import finish, run, start

import fastml
from fastml._runtime import cache, target

CHECK = """
import sys, numpy as np
from fastml._kernels.checks import count_outside
print(count_outside(np.array([1.0, 2.0, 3.0]), 2.0, 1), 'numba' in sys.modules)
"""
COMPILED, LOADED = "1 True", "1 False"


@pytest.fixture
def env(tmp_path):
    shutil.copytree(Path(fastml.__file__).parent, tmp_path / "fastml")
    return {"FASTML_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": tmp_path, "PYTHONSAFEPATH": 1}


def entries(env):
    return [path for path in env["FASTML_CACHE_DIR"].rglob("*") if path.is_file()]


def test_a_changed_source_or_target_is_never_served_stale_code(env):
    assert [run(CHECK, **env), run(CHECK, **env)] == [COMPILED, LOADED]
    assert run(CHECK, **env, FASTML_TARGET="generic") == COMPILED
    package = env["PYTHONPATH"] / "fastml"
    with (package / "_runtime/vector.py").open("a") as other_file:
        other_file.write("# changed\n")
    assert run(CHECK, **env) == COMPILED
    source = package / "_kernels/checks.py"
    source.write_text(source.read_text().replace("> limit", ">= limit"))
    assert run(CHECK, **env) == "2 True"


def test_a_change_to_an_imported_helper_or_an_arguments_class_is_seen(env):
    folder = env["PYTHONPATH"] / "fastml/_kernels"
    head = "from typing import NamedTuple\nfrom fastml._runtime.kernel import helper, kernel\n"
    sources = {
        "inner": "@helper\ndef one():\n    return 1",
        "middle": "from fastml._kernels.inner import one",
        "variant": "class Ten(NamedTuple):\n x: int\n @helper\n def get(self): return 10",
        "outer": "from fastml._kernels.middle import *\n@kernel\ndef add(a): return one()+a.get()",
    }
    code = """
        from fastml._kernels import outer, variant
        print(outer.add(variant.Ten(0)))
    """
    for changed, total in [("", "11"), ("inner", "12"), ("variant", "21")]:
        for name, source in sources.items():
            source = source.replace("return 1", "return +2") if name == changed else source
            (folder / f"{name}.py").write_text(head + source)
        assert run(code, **env) == total


def test_kernel_modules_import_each_other_only_in_the_form_that_the_cache_follows():
    for path in Path(fastml.__file__).parent.glob("_kernels/*.py"):
        for line in re.findall(r"^ *(?:from|import) (?:\.|fastml).*", path.read_text(), re.M):
            assert re.match(r"from fastml\.(_kernels\.\w+|_runtime[.\w]*) import", line), path


def test_a_fork_while_compiling_does_not_hold_a_lock_that_numba_needs():
    code = """
        import os, threading, time
        from fastml._runtime import kernel
        import logging
        holding = threading.Event()
        def compile():
            with kernel._lock:
                holding.set()
                time.sleep(0.2)
                logging.getLogger("numba")
        threading.Thread(target=compile).start()
        holding.wait()
        print(os.fork() or os._exit(0))
    """
    assert int(run(code)) > 0


def test_ctrl_c_during_the_first_compile_spoils_no_later_one(env):
    code = """
        import signal, sys, numpy as np
        from fastml._kernels.collect import sort_nearest
        def interrupt(*_):
            if "numba.core.typing.builtins" in sys.modules:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt
        distances, rows = np.array([[2.0, 1.0]]), np.array([[5, 7]])
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        try:
            sort_nearest(distances, rows)
        except KeyboardInterrupt:
            sort_nearest(distances, rows)
            print(rows)
    """
    assert run(code, **env) == "[[7 5]]"


def test_a_damaged_entry_is_replaced(env):
    run(CHECK, **env)
    (entry,) = entries(env)
    whole = entry.read_bytes()
    for damaged in b"", whole[: len(whole) // 2], whole[:-200] + bytes(200):
        entry.write_bytes(damaged)
        assert run(CHECK, **env) == COMPILED
    assert run(CHECK, **env) == LOADED


def test_a_read_only_cache_is_read_and_left_alone(env):
    run(CHECK, **env)
    paths = [env["FASTML_CACHE_DIR"], *env["FASTML_CACHE_DIR"].rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = [path.stat().st_mtime_ns for path in paths]
    assert run(CHECK, **env) == LOADED
    assert [path.stat().st_mtime_ns for path in paths] == before


def test_with_nowhere_to_write_kernels_compile_in_memory(env):
    env["FASTML_CACHE_DIR"].write_text("a file, so that even root can make no folder here")
    assert [run(CHECK, **env), run(CHECK, **env)] == [COMPILED, COMPILED]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_a_cache_that_others_can_write_is_not_trusted(env):
    run(CHECK, **env)
    env["FASTML_CACHE_DIR"].chmod(0o777)
    assert run(CHECK, **env) == COMPILED


def test_several_processes_fill_one_cache(env):
    processes = [start("-c", CHECK, **env) for _ in range(4)]
    assert {finish(process) for process in processes} <= {COMPILED, LOADED}
    assert len(entries(env)) == 1 and run(CHECK, **env) == LOADED


def test_first_calls_from_four_threads_and_a_fork_meanwhile(env):
    code = """
        import os, threading, time, numpy as np
        from fastml._kernels.checks import count_outside
        results = []
        def count(dtype):
            results.append(count_outside(np.array([1, 2, 3], dtype), 2.0, 1))
        threads = [threading.Thread(target=count, args=[t]) for t in ("f4", "f8", "f8", "i4")]
        for thread in threads:
            thread.start()
        time.sleep(0.05)
        if (child := os.fork()) == 0:
            os._exit(count_outside(np.array([5, 6], "i2"), 2.0, 1))
        for thread in threads:
            thread.join()
        print(results, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(code, **env) == run(code, **env) == "[1, 1, 1, 1] 2"


def test_a_saved_model_answers_without_numba_scipy_or_scikit_learn(tmp_path):
    code = f"""
        import sys, numpy as np, fastml
        X = np.random.default_rng(0).normal(size=(3000, 30))
        for model in fastml.cluster.KMeans(random_state=0), fastml.neighbors.KNeighborsClassifier():
            fastml.save(model.fit(X, X[:, 0] > 0), {str(tmp_path / "model")!r})
            fastml.load({str(tmp_path / "model")!r}).predict(X)
        print(sorted({{"numba", "scipy", "sklearn"}} & set(sys.modules)))
    """
    run(code)
    assert run(code) == "[]"


def test_the_fastest_prebuilt_target_that_the_cpu_has_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTML_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FASTML_TARGET", raising=False)
    monkeypatch.setattr(cache, "_generation", lambda cpu: f"{hash(cpu) % 16**16:016x}")
    features = target.baseline("avx2").features | {"sha"}
    monkeypatch.setattr(target, "host_features", lambda: features)
    choose, chosen = target.current_name.__wrapped__, []
    for name in "avx512", "generic", "avx2", "host":
        cpu = target.named(name) if name == "host" else target.baseline(name)
        cache.create(generation := cache.generation_in(tmp_path, cpu))
        cache.store(generation, cache.PREBUILT, b"")
        chosen.append(choose())
    assert chosen == ["host", "generic", "avx2", "host"]


def test_only_our_own_entries_of_old_and_surplus_generations_are_deleted(tmp_path, monkeypatch):
    def generation(folder, age_in_days):
        cache.create(folder)
        cache.store(folder, entry, b"code")
        return aged(folder, age_in_days)

    def aged(folder, days):
        os.utime(folder, (time.time() - days * 86400,) * 2)
        return folder

    entry, root = "kernel_" + 32 * "a", tmp_path / "cache"
    monkeypatch.setenv("FASTML_CACHE_DIR", str(root))
    live = [generation(root / f"{n:016x}", 1) for n in range(7)]
    old, mixed = (generation(root / (16 * letter), 9) for letter in "ab")
    (root / (16 * "c")).symlink_to(generation(tmp_path / "elsewhere", 9))
    (empty := root / (16 * "d")).mkdir()
    strangers = [mixed / "notes.txt", mixed / ("photo_" + 32 * "b"), root / "notes.txt"]
    for path in strangers:
        path.write_text("not fastml's")
    aged(mixed, 9), aged(empty, 9)

    cache.write(entry, b"the first of a new generation")
    assert not old.exists() and not (mixed / entry).exists()
    kept = [*strangers, empty, tmp_path / "elsewhere" / entry, *(each / entry for each in live)]
    assert all(path.exists() for path in kept)

    own = cache.generation_in(root, target.current())
    for days, folder in enumerate([*live, own], 100):
        aged(folder, days)
    assert cache.read(entry, target.current())  # which makes it the last to be used
    cache.prune(root)
    assert cache.generations(root) == [own, *live[:4]]
