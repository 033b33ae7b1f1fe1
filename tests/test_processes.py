"""Models in servers and pools of processes, and saves that are cut short."""

import functools
import multiprocessing
import os
import signal
import textwrap

import pytest
from numpy.testing import assert_array_equal
from samples import sample
from support import run, start

import fastml
from fastml.cluster import KMeans
from fastml.index import FlatIndex

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def test_a_pre_forking_server_answers_from_one_mapped_index(tmp_path):
    code = f"""
        import os, socket, threading, numpy as np, fastml
        from concurrent.futures import ThreadPoolExecutor
        fastml.set_config(n_threads=2)
        X = np.random.default_rng(0).normal(size=(6000, 30))
        fastml.save(fastml.index.FlatIndex(X), {str(tmp_path / "index")!r})
        index = fastml.load({str(tmp_path / "index")!r}, mmap=True)
        index.search(X[:600])  # the master has a pool of threads when it forks

        def serve(connection):
            while request := connection.recv(8, socket.MSG_WAITALL):
                first, count = np.frombuffer(request, np.int32)
                connection.sendall(index.search(X[first : first + count], 1)[1].tobytes())
            os._exit(0 if threading.active_count() > 1 else 1)

        clients, workers = [], []
        for _ in range(3):
            client, connection = socket.socketpair()
            if (worker := os.fork()) == 0:
                serve(connection)
            connection.close()
            clients.append(client)
            workers.append(worker)

        def ask(client):
            for first, count in enumerate([1, 600, 1, 5, 600, 1]):
                client.sendall(np.array([first, count], np.int32).tobytes())
                found = np.frombuffer(client.recv(8 * count, socket.MSG_WAITALL), np.int64)
                assert found.tolist() == list(range(first, first + count))
            client.shutdown(socket.SHUT_WR)

        list(ThreadPoolExecutor(3).map(ask, clients))
        print([os.waitpid(worker, 0)[1] for worker in workers])
    """
    assert run(code) == "[0, 0, 0]"


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_fits_and_searches_as_this_one_does(method, rng):
    X = rng.normal(size=(5000, 30))
    model, search = KMeans(random_state=0), functools.partial(FlatIndex(X).search, k=3)
    wanted = KMeans(random_state=0).fit(X).cluster_centers_, search(X[:600])
    with multiprocessing.get_context(method).Pool(2) as pool:
        fitted, found = pool.apply_async(model.fit, [X]), pool.apply_async(search, [X[:600]])
        assert_array_equal(fitted.get(120).cluster_centers_, wanted[0])
        assert_array_equal(found.get(120), wanted[1])


def test_the_workers_of_a_grid_search_share_the_cores(monkeypatch):
    for name in "FASTML_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    code = """
        import threading, joblib, numpy as np, fastml
        from sklearn.model_selection import GridSearchCV
        def count_threads(model, X, y):
            model.predict(X)
            return 1 + sum(each.name.startswith("fastml_") for each in threading.enumerate())
        X = np.random.default_rng(0).normal(size=(6000, 30))
        model, y = fastml.neighbors.KNeighborsClassifier(), X[:, 0] > 0
        search = GridSearchCV(model, {"n_neighbors": [1, 3]}, scoring=count_threads, cv=2, n_jobs=2)
        in_workers = search.fit(X, y).best_score_
        cores = joblib.cpu_count()
        print(in_workers <= max(cores // 2, 1), count_threads(search, X, y) >= min(cores, 2))
    """
    assert run(code) == "True True"


@pytest.mark.parametrize("on_full_disk", ["SIG_IGN", "SIG_DFL"], ids=["error", "killed"])
def test_a_save_that_stops_half_way_leaves_the_old_file_whole(on_full_disk, tmp_path):
    """Past the limit a write fails, or by default the signal ends the process on the spot."""
    fastml.save(sample(KMeans), path := tmp_path / "model")
    before = path.read_bytes()
    code = f"""
        import resource, signal, numpy as np, fastml
        index = fastml.index.FlatIndex(np.ones((100_000, 3)))
        signal.signal(signal.SIGXFSZ, signal.{on_full_disk})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        fastml.save(index, {str(path)!r})
    """
    process = start("-c", textwrap.dedent(code))
    errors = process.communicate()[1]
    if on_full_disk == "SIG_IGN":
        assert "File too large" in errors and os.listdir(tmp_path) == ["model"]
    else:
        assert process.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before
