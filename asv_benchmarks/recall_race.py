"""Recall against speed, beside the peers: python -m asv_benchmarks.recall_race FOLDER [pattern]

FOLDER holds the data sets of make_vectors.py. Each run that matches the pattern, such as
"glosses.*IVF", is made in a process of its own and kept in FOLDER/results. The tables and
FOLDER/recall.png are then made from all that is kept.
"""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from .race import environment, row
from .recall_peers import CONTESTANTS

DATA_SETS = ("fashion", "glosses", "sift", "fashion-rotated", "sift-rotated")
# Each k, and the recalls at which it is compared.
COMPARED = {10: (0.9, 0.95, 0.99), 1: (0.95,), 100: (0.95,)}
OURS = ("IVFIndex", "LSHIndex", "GraphIndex")
GRAPH_PEERS = ("faiss HNSW", "SymphonyQG", "SymphonyQG 8-bit", "SVS Vamana")


def _load(folder, name):
    source = name.removesuffix("-rotated")
    X, Q, truth = (np.load(folder / f"{source}.{part}.npy") for part in ("base", "query", "truth"))
    if name != source:  # whole numbers from 0 to 255 flatter 8-bit codes
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(X.shape[1],) * 2))[0]
        X, Q = X @ rotation.astype("f4"), Q @ rotation.astype("f4")
    return X, Q, truth


def timed(call, repeats):
    times = []
    while len(times) < repeats and sum(times) < 0.3:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def sweep(run, sweeps, truth, enough):
    """Return the recall, queries a second and setting at each setting, until recall is enough."""
    points, k = [], truth.shape[1]
    for settings in sweeps:
        before = -1
        for setting in settings:
            seconds, ids = timed(partial(run, setting), 7)
            recall = np.mean([len(set(a) & set(b)) for a, b in zip(ids, truth, strict=True)]) / k
            points.append((recall, len(truth) / seconds, setting))
            if recall > enough or 0 < recall - before < 0.0005 or seconds > 8:
                break
            before = recall
    return points


def _one_by_one(search, rows, setting):
    return [search(query, 10, setting)[0] for query in rows]


def _latencies(search, rows, setting):
    """Return the median and the 99th percentile."""
    clock = [time.perf_counter()]
    for query in rows:
        search(query, 10, setting)
        clock.append(time.perf_counter())
    return np.percentile(np.diff(clock), [50, 99]).tolist()


def _two_threads(index, Q):
    import fastml

    def seconds(n_threads):
        with fastml.config_context(n_threads=n_threads):
            return timed(lambda: index.search(Q), 15)[0]

    return seconds(1) / seconds(2)


def _two_callers(search, rows):
    def seconds(n_callers):
        with ThreadPoolExecutor(n_callers) as pool:
            work = partial(_one_by_one, search, setting=0.95)
            return timed(lambda: list(pool.map(work, [rows[::2], rows[1::2]])), 7)[0]

    return seconds(1) / seconds(2)


def measure(folder, name, contestant):
    X, Q, truth = _load(folder, name)
    build, metric = CONTESTANTS[contestant], "cosine" if name == "glosses" else "euclidean"
    if contestant in OURS:
        build(X[:20_000], metric)[0](Q, 10, 0.9)  # compile
    seconds, (search, sweeps) = timed(lambda: build(X, metric), 1)
    result = {"build": seconds, "points": {}}
    for k, recalls in COMPARED.items():
        if contestant in OURS:
            search(Q[:2], k, 0.9)  # the first search for a k measures its curve
        result["points"][k] = sweep(partial(search, Q, k), sweeps, truth[:, :k], max(recalls))
    rows = np.split(Q, len(Q))
    if contestant in ("GraphIndex", "IVFIndex", *GRAPH_PEERS):
        search(rows[0], 10, sweeps[0][0])
        points = sweep(partial(_one_by_one, search, rows), sweeps, truth[:, :10], 0.95)
        result["points"]["one"], result["latency"] = points, _latencies(search, rows, points[-1][2])
    if contestant in OURS:
        arrays = search.index.__getstate__()["segments"][0].values()
        result["size"] = sum(array.nbytes for array in arrays) / X.nbytes
        result["two threads"] = _two_threads(search.index, Q)
    if contestant == "GraphIndex":
        result["two callers"] = _two_callers(search, rows)
    return result


def frontier(points):
    """Return recalls and speeds of the points that no other beats on both."""
    best = []
    for recall, speed, _ in sorted(points, key=lambda point: (-point[0], -point[1])):
        if not best or speed > best[-1][1]:
            best.append((recall, speed))
    return np.array(best[::-1]).T


def speed_at(run, k, recall):
    """Interpolate on the frontier. Return 0 if the recall was never reached."""
    recalls, speeds = frontier(run["points"][str(k)])
    return float(np.exp(np.interp(recall, recalls, np.log(speeds), right=-np.inf)))


def print_graph_table(results):
    print("\nGraphIndex, one query a call, at recall 0.95")
    row("data", "queries a second", "x faiss HNSW", "x IVFIndex", "median / 99%, us", "build, s",
        "size", "2 callers")  # fmt: skip
    row(*["---"] * 8)
    for name, runs in results.items():
        speeds = {who: speed_at(r, "one", 0.95) for who, r in runs.items() if "one" in r["points"]}
        if "GraphIndex" not in speeds or not (rivals := speeds.keys() & GRAPH_PEERS):
            continue
        own, speed = runs["GraphIndex"], speeds["GraphIndex"]
        best, quickest = max(rivals, key=speeds.get), min(rivals, key=lambda p: runs[p]["build"])
        row(
            name,
            f"{speed / 1000:.1f}k: {speed / speeds[best]:.1f}x {best}",
            *(
                f"{speed / speeds[w]:.1f}" if w in speeds else ""
                for w in ("faiss HNSW", "IVFIndex")
            ),
            " / ".join(f"{seconds * 1e6:.0f}" for seconds in own["latency"]),
            f"{own['build']:.1f}: {runs[quickest]['build'] / own['build']:.1f}x {quickest}",
            f"{own['size']:.2f}",
            f"{own['two callers']:.2f}x",
        )


def print_tables(results):
    for ours in "IVFIndex", "LSHIndex":
        print(f"\n{ours}")
        cases = [(k, recall) for k, recalls in COMPARED.items() for recall in recalls]
        row("data", *(f"k={k}, {recall}" for k, recall in cases), "build, s", "size", "2 threads")
        row(*["---"] * (len(cases) + 4))
        for name, runs in results.items():
            rivals = {
                peer: run
                for peer, run in runs.items()
                if peer not in OURS and (ours == "IVFIndex" or peer == "faiss LSH")
            }
            if ours not in runs or not rivals:
                continue
            own, cells = runs[ours], []
            for case in cases:
                best, peer = max((speed_at(run, *case), peer) for peer, run in rivals.items())
                speed = speed_at(own, *case)
                versus = f"{speed / best:.1f}x {peer}" if best else "no peer got there"
                cells.append(f"{speed / 1000:.1f}k: {versus}")
            quickest, peer = min((run["build"], peer) for peer, run in rivals.items())
            build = f"{own['build']:.1f}: {quickest / own['build']:.1f}x {peer}"
            row(name, *cells, build, f"{own['size']:.2f}", f"{own['two threads']:.2f}x")
    print_graph_table(results)
    gaps = [
        (recall - asked, name, ours, k, asked)
        for name, runs in results.items()
        for ours in runs.keys() & OURS
        for k, points in runs[ours]["points"].items()
        for recall, _, asked in points
    ]
    print("\nLeast measured recall less recall asked:", *sorted(gaps)[:5], sep="\n")


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
    lines = {}
    for ax, (name, runs) in zip(axes.flat, results.items(), strict=False):
        for contestant, run in runs.items():
            recalls, speeds = frontier(run["points"]["10"])
            style = {"lw": 2.8, "marker": "o"} if contestant in OURS else {"lw": 1.1, "marker": "."}
            colour = f"C{list(CONTESTANTS).index(contestant)}"
            (lines[contestant],) = ax.semilogy(recalls, speeds, color=colour, **style)
        ax.set(
            title=name, xlim=(0.85, 1), xlabel="recall at 10", ylabel="queries a second, one thread"
        )
        ax.grid(alpha=0.3, which="both")
    for ax in axes.flat[len(results) :]:
        ax.axis("off")
    axes.flat[-1].legend(lines.values(), lines.keys(), loc="center", frameon=False)
    figure.savefig(path, dpi=80)


def main(folder, pattern=""):
    (folder / "results").mkdir(exist_ok=True)
    results = {}
    for name in DATA_SETS:
        for contestant in CONTESTANTS:
            path = folder / "results" / f"{name} {contestant}.json"
            if re.search(pattern, path.stem):
                command = [
                    sys.executable,
                    "-m",
                    __spec__.name,
                    "--one",
                    folder,
                    name,
                    contestant,
                    path,
                ]
                env = environment(contestant.split()[0]) | {
                    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"
                }
                if subprocess.run(command, env=env, stdout=subprocess.DEVNULL).returncode:
                    print(f"{path.stem} did not run", file=sys.stderr)
            if path.exists():
                results.setdefault(name, {})[contestant] = json.loads(path.read_text())
    results = {name: runs for name, runs in results.items() if runs.keys() - OURS}
    print_tables(results)
    plot(results, folder / "recall.png")


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        Path(sys.argv[5]).write_text(json.dumps(measure(Path(sys.argv[2]), *sys.argv[3:5])))
    else:
        main(Path(sys.argv[1]), *sys.argv[2:])
