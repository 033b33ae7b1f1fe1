"""Ten million vectors from a file, on Linux: python -m asv_benchmarks.large_race FOLDER [step ...]

FOLDER holds sift from make_vectors.py, and needs 25 GB free. Each step runs in its own process.
"""

import os
import re
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

import fastml
from fastml.cluster import KMeans
from fastml.index import FlatIndex, IVFIndex
from fastml.metrics import recall_at_k

from . import recall_peers
from .race import environment
from .recall_race import speed_at, sweep, timed

N_ROWS = 10_000_000
_FAISS_LISTS = 8192


def make_rows(folder):
    """Move each sift row by a quarter of the difference of two others, ten times over."""
    base, rng = np.load(folder / "sift.base.npy"), np.random.default_rng(0)

    def moved(rows):
        first, second = rng.integers(len(base), size=(2, len(rows)))
        return rows + (base[first] - base[second]) / 4

    X = np.lib.format.open_memmap(folder / "large.base.npy", "w+", "f4", (N_ROWS, 128))
    for part in np.split(X, N_ROWS // len(base)):
        part[:] = moved(base)
    X.flush()
    np.save(folder / "large.query.npy", moved(np.load(folder / "sift.query.npy")))
    X, Q = _rows(folder)
    np.save(folder / "large.truth.npy", FlatIndex(X).search(Q)[1])


def _rows(folder):
    return np.load(folder / "large.base.npy", mmap_mode="r"), np.load(folder / "large.query.npy")


def _watched(call):
    """Return the seconds that a call takes, and the peak of private memory in GB."""
    peaks, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            peaks.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    seconds, _ = timed(call, 1)
    done.set()
    return seconds, max(peaks)


def _report_search(folder, search, sweeps):
    truth = np.load(folder / "large.truth.npy")
    points = sweep(partial(search, _rows(folder)[1], 10), sweeps, truth, 0.95)
    print(f"{speed_at({'points': {'10': points}}, 10, 0.95):,.0f} queries a second at recall 0.95")
    return points


def race_fastml(folder, compact=False):
    (X, Q), path = _rows(folder), folder / "large.fastml"
    IVFIndex.build_file(path, X[:50_000], compact=compact).search(Q)  # compile
    for count in N_ROWS // 10, N_ROWS:
        os.sync()
        seconds, peak = _watched(partial(IVFIndex.build_file, path, X[:count], compact=compact))
        print(f"{count:,} rows: built in {seconds:.1f} s and {peak:.2f} GB of private memory")
    start = time.perf_counter()
    index = fastml.load(path, mmap=True)
    print(f"opened in {(time.perf_counter() - start) * 1e3:.1f} ms")
    print(f"{(path.stat().st_size - X.nbytes) / N_ROWS:.1f} bytes a row beside the vectors")
    fastml.set_config(n_threads=1)
    search = lambda Q, k, recall: index.search(Q, k, recall=recall)[1]  # noqa: E731
    search(Q, 10, 0.98)  # a process pays once to map each page that it reads
    for recall, _, asked in _report_search(folder, search, [(0.9, 0.93, 0.95, 0.97, 0.98, 0.99)]):
        print(f"recall {recall:.3f} where {asked} was asked")
    index.calibrate(Q[::2])
    found, truth = index.search(Q[1::2])[1], np.load(folder / "large.truth.npy")[1::2]
    print(f"recall {recall_at_k(truth, found):.3f} at 0.95, once calibrated on other queries")


def race_faiss(folder):
    """Only its search is raced, so its lists are trained and filled by quicker means."""
    import faiss

    X, index = _rows(folder)[0], faiss.index_factory(128, f"IVF{_FAISS_LISTS},PQ64x4fs,RFlat")
    sample, lists = X[::20].copy(), faiss.extract_index_ivf(index)
    centres = KMeans(_FAISS_LISTS, init=sample[:_FAISS_LISTS], max_iter=10).fit(sample)
    exact, quick = lists.quantizer, faiss.index_factory(128, "PQ64x4fs,RFlat")
    quick.train(centres.cluster_centers_)
    for quantizer in exact, quick:
        quantizer.add(centres.cluster_centers_)
    index.train(sample)
    quick.k_factor, lists.own_fields, lists.quantizer = 16, False, quick
    index.add(X)
    lists.quantizer = exact
    sweeps = [[(probes, refine) for probes in recall_peers.PROBES[8:]] for refine in (4, 8, 24)]
    _report_search(folder, recall_peers.faiss_search(index), sweeps)


STEPS = {
    "rows": make_rows,
    "fastml": race_fastml,
    "compact": partial(race_fastml, compact=True),
    "faiss": race_faiss,
}

if __name__ == "__main__":
    if sys.argv[1] == "--one":
        STEPS[sys.argv[3]](Path(sys.argv[2]))
    else:
        for step in sys.argv[2:] or STEPS:
            print(f"\n{step}", flush=True)
            command = [sys.executable, "-m", __spec__.name, "--one", sys.argv[1], step]
            subprocess.run(command, env=environment(step), check=True)
