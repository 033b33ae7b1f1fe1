"""The pool, the settings and progress bars."""

import os
import threading

import pytest
from support import run

import fastml
from fastml._runtime import pool
from fastml._runtime.config import jobs_context, thread_count
from fastml.cluster import KMeans
from fastml.index import FlatIndex


def test_blocks_run_side_by_side_and_return_in_order():
    meeting = threading.Barrier(2, timeout=60)
    with fastml.config_context(n_threads=2):
        assert pool.run_all(lambda i: (meeting.wait(), i)[1], range(6)) == list(range(6))


def test_one_thread_and_small_work_stay_on_the_caller():
    me = {threading.get_ident()}
    assert set(pool.run_blocks(lambda _: threading.get_ident(), 1000, 1)) == me
    with fastml.config_context(n_threads=1):
        assert set(pool.run_blocks(lambda _: threading.get_ident(), 1000, 10**6)) == me


def test_a_failure_stops_the_other_tasks_and_reaches_the_caller():
    meeting = threading.Barrier(2, timeout=60)

    def work(i):
        meeting.wait()
        while i:
            pool.checkpoint()
        raise KeyError("first")

    with fastml.config_context(n_threads=2), pytest.raises(KeyError, match="first"):
        pool.run_all(work, range(100))


def test_settings_nest_and_stay_in_their_thread():
    seen = []
    with fastml.config_context(n_threads=3), fastml.config_context(progress=True):
        assert fastml.get_config() == {"n_threads": 3, "progress": True}
        for n_jobs, wanted in (None, 3), (-1, 3), (-2, 2), (-9, 1), (1, 1), (8, 3):
            with jobs_context(n_jobs):
                assert thread_count() == wanted
        thread = threading.Thread(target=lambda: seen.append(fastml.get_config()))
        thread.start()
        thread.join()
    assert seen == [fastml.get_config()] == [{"n_threads": None, "progress": False}]
    with pytest.raises(ValueError, match="n_threads"):
        fastml.set_config(n_threads=0)


def test_the_environment_limits_threads(monkeypatch):
    monkeypatch.delenv("FASTML_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert thread_count() == 3
    monkeypatch.setenv("FASTML_NUM_THREADS", "5")
    assert thread_count() == 5
    fastml.set_config(n_threads=2)
    try:
        assert thread_count() == 2
    finally:
        fastml.set_config(n_threads=None)


def test_progress_is_shown_only_when_asked_for(rng, capsys):
    X = rng.normal(size=(5000, 30))
    KMeans().fit(X)
    FlatIndex(X).search(X)
    assert capsys.readouterr() == ("", "")
    KMeans(verbose=True).fit(X)
    assert "k-means" in capsys.readouterr().err
    with fastml.config_context(progress=True):
        FlatIndex(X).search(X)
    assert "search: 100%" in capsys.readouterr().err


SETUP = """
        import atexit, os, signal, sys, threading, numpy as np, fastml
        fastml.set_config(n_threads=2)
        X = np.random.default_rng(0).normal(size=(20_000, 30))
        index = fastml.index.FlatIndex(X)
        def finds_itself():
            return (index.search(X[:600], 1)[1][:, 0] == np.arange(600)).all()
        assert finds_itself()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_pool_of_its_own():
    code = """
        if (child := os.fork()) == 0:
            os._exit(0 if finds_itself() and threading.active_count() > 1 else 1)
        print(os.waitpid(child, 0)[1], finds_itself())
    """
    assert run(SETUP + code) == "0 True"


def test_searching_while_python_shuts_down():
    assert run(SETUP + "        atexit.register(lambda: print(finds_itself()))") == "True"


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
def test_ctrl_c_abandons_a_long_search():
    code = """
        from fastml._drivers import flat
        steps, scan = [], flat.Scanner.scan
        def counting(*args):
            steps.append(1)
            if len(steps) == 3:
                os.kill(os.getpid(), signal.SIGINT)
            return scan(*args)
        flat.Scanner.scan = counting
        try:
            index.search(X)
        except KeyboardInterrupt:
            interrupted = len(steps)
        index.search(X)
        print(interrupted < len(steps) / 4, finds_itself())
    """
    assert run(SETUP + code) == "True True"
