"""Race fastml against its peers, each in a process of its own, and print the ratios.

python -m asv_benchmarks.race [--publish] [regular expression for the workloads' names]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from . import startup
from .publish import HEADER, publish
from .workloads import WORKLOADS

_SECONDS_EACH = 1.0
_WARM = "FASTML_RACE_IS_WARM"


def _compiles(call):
    call()
    return "numba" in sys.modules and not os.environ.get(_WARM)


def measure(name, library):
    """Return the best time, the whole process's peak memory in MB (on Linux), and the loss."""
    call, loss = WORKLOADS[name].prepare(library)
    if library == "fastml" and _compiles(call):
        # Start again, without the compiler's memory.
        os.execve(sys.executable, sys.orig_argv, os.environ | {_WARM: "1"})
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the data
    times = []
    while sum(times) < _SECONDS_EACH and len(times) < 2000:
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    memory = 0
    if sys.platform == "linux":
        memory = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return {"seconds": min(times), "memory": memory, "loss": float(loss(result))}


def environment(library):
    env = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    if library == "faiss":  # its old OpenBLAS falls back to SSE on a CPU that it does not know
        from fastml._runtime.target import host_features

        if "avx2" in host_features():
            env["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in host_features() else "Haswell"
    return env


def _run(name, library):
    command = [sys.executable, "-m", __spec__.name, "--one", name, library]
    done = subprocess.run(command, env=environment(library), capture_output=True, text=True)
    if done.returncode:
        reason = (done.stderr.strip() or f"exit code {done.returncode}").splitlines()[-1]
        print(f"{name}: {library} did not run: {reason}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def _time(seconds):
    unit, factor = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def _ratio(ratio, target):
    return f"{ratio:.1f}" + (f" (short of {target})" if ratio < target else "")


def row(*cells):
    print(line := f"| {' | '.join(cells)} |", flush=True)
    return line


def race(names):
    print(HEADER, end="")
    for name in names:
        workload = WORKLOADS[name]
        ours = _run(name, "fastml")
        peers = {peer: run for peer in workload.peers if ours and (run := _run(name, peer))}
        if not peers:
            continue
        best = min(peers, key=lambda peer: peers[peer]["seconds"])
        usual = peers.get("scikit-learn")
        yield row(
            name,
            _time(ours["seconds"]),
            f"{best} {_time(peers[best]['seconds'])}",
            _ratio(peers[best]["seconds"] / ours["seconds"], workload.targets[0]),
            _ratio(usual["seconds"] / ours["seconds"], workload.targets[1]) if usual else "",
            f"{ours['loss']:.5g} / {peers[best]['loss']:.5g}",
            f"{ours['memory']:.0f}" + (f" / {usual['memory']:.0f}" if usual else ""),
        )


def race_startup():
    print()
    row("whole process", "time", "x import numpy", "x faster than scikit-learn")
    row(*["---"] * 4)
    for module in startup.IMPORTS:
        ours, numpy = startup.importing(module), startup.importing("numpy")
        row(f"import {module}", _time(ours), f"{ours / numpy:.2f}", "")
    for model in startup.MODELS:
        ours, numpy = startup.load_and_answer(model), startup.importing("numpy")
        faster = startup.load_and_answer(model, "sklearn") / ours
        row(
            f"load a {model}, answer one row", _time(ours), f"{ours / numpy:.2f}", _ratio(faster, 7)
        )
    for model in startup.MODELS:
        row(f"first {model} fit and predict, empty cache", _time(startup.first_fit(model)), "", "")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("pattern", nargs="?", default="")
        parser.add_argument("--publish", action="store_true", help="rewrite docs/benchmarks.md")
        options = parser.parse_args()
        lines = list(race([name for name in WORKLOADS if re.search(options.pattern, name)]))
        if options.publish:
            publish(lines)
        if re.search(options.pattern, "start-up"):
            race_startup()
