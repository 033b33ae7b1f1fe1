"""Time the whole catalogue beside scikit-learn, on inputs of many shapes and forms."""

import argparse
import importlib
import math
import multiprocessing
import re
import signal
import sys
import time
import timeit
import warnings
from functools import partial

import numpy as np

from .catalogue import CATALOGUE
from .measuring import peak_memory
from .tasks import HELD

_USUAL, _LARGE = "usual", "10x rows"
_REPEAT_SECONDS, _MOST_REPEATS = 0.06, 30
_FEW_REPEATS_SECONDS, _FEW_REPEATS = 0.3, 3
_OTHER_METHODS = ("apply", "decision_function", "predict_proba", "score_samples", "transform")
_UNTIMED_LIMIT = 60  # seconds for making data or computing a loss
_LEEWAY = 2.5  # on growth, for logarithms, iterations and the CPU's caches
_SMALL_MEMORY = 2**20


def cases(entry):
    """Return each shape by name. Wider data has fewer rows, so that it costs about the same."""
    usual, task = entry.shape, entry.task

    def fewer(divisor, least=0):
        return max(usual.rows // divisor, entry.fewest_rows, least)

    widest = entry.most_columns
    # The smallest goes first, and bears the cost of imports.
    shapes = {"100 rows": usual._replace(rows=100), _USUAL: usual}
    if usual.form != "sparse":
        forms = ["float32", "pandas", "Polars"] + ["Fortran"] * task.has_table
        shapes |= {form: usual._replace(form=form) for form in forms}
        rows, columns = (fewer(25), min(784, widest)) if task.has_table else (usual.rows, 2)
        shapes["real"] = usual._replace(
            rows=min(rows, 10_000 - HELD), columns=columns, classes=10, form="real"
        )
    if task.has_table:
        shapes["2 columns"] = usual._replace(columns=2)
    if task.has_table and usual.form != "sparse":
        shapes[f"{widest} columns"] = usual._replace(rows=fewer(50), columns=widest)
    if task.has_table and usual.form != "sparse" and entry.takes_sparse:
        shapes["sparse"] = usual._replace(rows=fewer(4), columns=min(500, widest), form="sparse")
    if task.has_classes:
        shapes["2 classes"] = usual._replace(classes=2)
        shapes["200 classes"] = usual._replace(rows=fewer(10, 1000), classes=200)
    return shapes | {_LARGE: usual._replace(rows=10 * usual.rows)}


def _within(limit, call):
    """Return the result and the time. The alarm ends the process, even inside native code."""
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        start = time.perf_counter()
        return call(), time.perf_counter() - start
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _wants_another(times):
    """Memory that a process touches for the first time can be slow, so few calls stand alone."""
    budget = _FEW_REPEATS_SECONDS if len(times) < _FEW_REPEATS else _REPEAT_SECONDS
    return sum(times) < budget and len(times) < _MOST_REPEATS


def _measure(name, case, library, limit, once):
    """Yield (what, value) as each becomes known, so that a later failure loses nothing."""
    entry = CATALOGUE[name]
    job, _ = _within(_UNTIMED_LIMIT, partial(entry.prepare, cases(entry)[case], library))

    def timed(what, call):
        yield "running", what
        result, first = _within(limit, call)
        times = [first]
        if not once:
            if library == "fastml":  # that call loaded the kernels
                times = [_within(limit, call)[1]]
            while _wants_another(times):
                times.append(_within(limit, call)[1])
        yield what, min(times)
        if library == "fastml" and case in (_USUAL, _LARGE) and not once:
            yield f"{what} memory", _within(_UNTIMED_LIMIT, partial(peak_memory, call))[0]
        return result

    fitted = yield from timed("fit", job.fit)
    if job.method:
        yield from timed("batch", partial(getattr(fitted, job.method), job.batch))
    for method in _OTHER_METHODS:
        if method != job.method and hasattr(fitted, method):
            yield from timed(method, partial(getattr(fitted, method), job.batch))
    yield "running", "loss"
    loss, _ = _within(max(limit, _UNTIMED_LIMIT), partial(entry.loss, fitted, job.sample))
    yield "loss", float(loss)


def _serve(pipe, other_end, library, limit, once):
    other_end.close()  # or the worker would outlive a sweep that is killed
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        name, case = pipe.recv()
        try:
            for message in _measure(name, case, library, limit, once):
                pipe.send(message)
        except Exception as error:
            pipe.send(("error", " ".join(f"{type(error).__name__}: {error}".split())[:150]))
        pipe.send(None)


class Worker:
    """One library's process. It is forked again only after it has died."""

    def __init__(self, library, limit, once=False):
        self.settings, self.process = (library, limit, once), None

    def measure(self, name, case):
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            fork = multiprocessing.get_context("fork")
            self.process = fork.Process(target=_serve, args=(theirs, self.pipe, *self.settings))
            self.process.start()
            theirs.close()
        self.pipe.send((name, case))
        found = {"running": "data"}
        try:
            for what, value in iter(self.pipe.recv, None):
                found[what] = value
        except EOFError:
            self.process.join()
            code, self.process = self.process.exitcode, None
            if code == -signal.SIGALRM:
                found |= {"error": "cut off", f"{found['running']} exceeds": self.settings[1]}
            else:
                found["error"] = f"died with exit code {code}"
        return found

    def close(self):
        if self.process:
            self.process.kill()
            self.process.join()


def _calls(name):
    entry = CATALOGUE[name]
    first = name if not entry.task.holds_out else f"{name}.fit"
    others = {method: f"{name}.{method}" for method in _OTHER_METHODS}
    return {"fit": first, "batch": f"{name}.{entry.method}"} | others


def _ratios(results):
    """Yield scikit-learn's time over ours, and a line. A call that was cut off gives a bound."""
    for (name, case), (ours, theirs) in results.items():
        losses = " / ".join(f"{s['loss']:.5g}" if "loss" in s else "-" for s in (ours, theirs))
        for what, call in _calls(name).items():
            times = [s.get(what, s.get(f"{what} exceeds")) for s in (ours, theirs)]
            if times[0] is None:
                continue
            shown = [
                f"{s[what] * 1e3:.2f}" if what in s else "cut off" if seconds else "-"
                for s, seconds in zip((ours, theirs), times, strict=True)
            ]
            ratio, text = math.inf, "-"
            is_same_job = what != "fit" or CATALOGUE[name].peer_builds
            if is_same_job and times[1] and (what in ours or what in theirs):
                ratio = times[1] / times[0]
                text = ("<" if what not in ours else ">" * (what not in theirs)) + f"{ratio:.2f}"
            yield ratio, f"{text:>8} {shown[0]:>9} {shown[1]:>9}  {call:42} {case:13} {losses}"


def _seconds_to_fill(size):
    """Small arrays reuse memory that is in the CPU's cache, and large ones need fresh pages."""
    return min(timeit.repeat(partial(np.ones, int(size), np.uint8), number=1, repeat=2))


def _growths(results):
    """Yield the worse of time's and memory's growth over what is needed, and a line."""
    for name in dict.fromkeys(name for name, _ in results):
        usual, large = (results.get((name, case), [{}])[0] for case in (_USUAL, _LARGE))
        for what, call in _calls(name).items():
            memory = f"{what} memory"
            if memory in usual and memory in large:
                grown = large[what] / usual[what], large[memory] / max(usual[memory], _SMALL_MEMORY)
                needed = [10**power for power in CATALOGUE[name].growth]
                paging = _seconds_to_fill(large[memory]) / usual[what]
                excess = max((grown[0] - paging) / needed[0], grown[1] / needed[1])
                cells = [f"{g:6.1f} ({n:3.0f})" for g, n in zip(grown, needed, strict=True)]
                verdict = "too steep" if excess > _LEEWAY else "ok"
                yield excess, f"{' '.join(cells)} {large[memory] / 1e6:8.1f}  {call:42} {verdict}"


def _failures(results):
    for (name, case), sides in results.items():
        for library, side in zip(("fastml", "scikit-learn"), sides, strict=True):
            if "error" in side:
                yield f"{library}: {name}, {case}, in {side['running']}: {side['error']}"


def report(results):
    print("Times in ms, worst ratio first. Losses are fastml's / scikit-learn's.")
    print(f"{'ratio':>8} {'fastml':>9} {'sklearn':>9}  {'call':42} {'case':13} losses")
    print(*(line for _, line in sorted(_ratios(results))), sep="\n")
    print("\nGrowth with ten times the rows, and in brackets what the algorithm needs.")
    print(f"{'time':>12} {'memory':>12} {'peak MB':>8}  call")
    print(*(line for _, line in sorted(_growths(results), reverse=True)), sep="\n")
    print("\nCalls that did not finish.", *sorted(_failures(results)), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="for names such as svm.SVC")
    parser.add_argument("--cases", default="", help="a pattern for cases such as '2 columns'")
    parser.add_argument("--compile", action="store_true", help="only run fastml's calls, once")
    parser.add_argument("--peer-limit", type=float, default=2, help="seconds for a peer's call")
    parser.add_argument("--limit", type=float, default=30, help="seconds for a call of fastml")
    options = parser.parse_args()
    entries = {n: e for n, e in CATALOGUE.items() if re.search(options.pattern, e.path)}
    if not entries:
        parser.error(f"nothing in the catalogue matches {options.pattern!r}")
    # Imported here, a new worker has them at once. Nothing runs here, so forking is safe.
    peers = {f"sklearn.{e.peer.rpartition('.')[0]}" for e in entries.values() if e.peer}
    for module in ["pandas", *sorted(peers)]:
        importlib.import_module(module)
    ours = Worker("fastml", options.limit * (10 if options.compile else 1), options.compile)
    theirs, results = Worker("sklearn", options.peer_limit), {}
    try:
        for name, entry in entries.items():
            start = time.perf_counter()
            chosen = [case for case in cases(entry) if re.search(options.cases, case)]
            # All of one side, then all of the other, whose idle threads spin for a while.
            for case in chosen:
                results[name, case] = ours.measure(name, case), {}
            for case in chosen if entry.peer and not options.compile else []:
                results[name, case][1].update(theirs.measure(name, case))
            print(f"{name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    finally:
        ours.close()
        theirs.close()
        if options.compile:
            print(*_failures(results), sep="\n")
        else:
            report(results)


if __name__ == "__main__":
    main()
