"""Measure two commits with asv, and fail if the second is slower, larger or worse.

`asv continuous` has one threshold for times and losses, and fails on one disturbed measurement.
Here the commits take turns, and whatever looks worse is measured again until it is cleared.
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from .history import ASV, add_choice_of_benchmarks, chosen

# By unit, the rise that is let pass: a share of the old value, plus an amount.
TOLERANCES = {
    "seconds": (0.15, 0),
    "bytes": (0.15, 2**16),
    "loss": (1e-4, 1e-9),
    "share": (1e-4, 1e-9),  # such as recall, where a fall is the change for the worse
    "checksum": (1e-6, 1e-12),
}
_MOST_ROUNDS = 8
FAILED = math.inf  # and asv gives NaN for a benchmark that was skipped


def _is_worse(unit, base, new):
    share, amount = TOLERANCES[unit]
    rise = {"checksum": abs(new - base), "share": base - new}.get(unit, new - base)
    return rise > share * abs(base) + amount


def verdict(unit, bases, news):
    """Say what is wrong, if anything, given each commit's value in each round."""
    if FAILED in news:
        return "failed"
    if not all(map(math.isfinite, bases)):
        return None
    if any(map(math.isnan, news)):
        return "gone"
    # Noise only adds, so the least values are the truest. The vote disarms one lucky round.
    votes = [_is_worse(unit, base, new) for base, new in zip(bases, news, strict=True)]
    if _is_worse(unit, min(bases), min(news)) and 2 * sum(votes) >= len(votes):
        return {"seconds": "slower", "bytes": "larger"}.get(unit, "worse answer")
    return None


def _is_unsettled(unit, bases, news):
    if unit not in ("seconds", "bytes") or not all(map(math.isfinite, bases + news)):
        return False  # answers are seeded
    # Until a second round bears out the base's best time, noise in it could hide a slowdown.
    is_borne_out = len(bases) > 1 and not _is_worse(unit, *sorted(bases)[:2])
    if unit == "seconds" and not is_borne_out and len(bases) < _MOST_ROUNDS // 2:
        return True
    return _is_worse(unit, min(bases), min(news))


def take_turns(measure, commits, patterns):
    """Return {benchmark: (unit, base's values, new's values)}."""
    units, values = {}, defaultdict(lambda: ([], []))
    for turn in range(_MOST_ROUNDS):
        for side in (1, 0) if turn % 2 else (0, 1):
            for name, (unit, value) in measure(commits[side], patterns).items():
                units[name] = unit
                values[name][side].append(value)
        again = [name for name, unit in units.items() if _is_unsettled(unit, *values[name])]
        if not again:
            break
        patterns = [f"^{re.escape(name)}$" for name in again]
    return {name: (unit, *values[name]) for name, unit in units.items()}


def measure(commit, patterns):
    """Run asv once, on a folder of results of its own. Return {benchmark: (unit, value)}."""
    print(f"Measuring {commit[:8]}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        config = json.loads(Path("asv.conf.json").read_text()) | {"results_dir": folder}
        for key in ("repo", "benchmark_dir", "env_dir"):
            config[key] = str(Path(config[key]).resolve())
        path = Path(folder, "asv.conf.json")
        path.write_text(json.dumps(config))
        options = [f"--config={path}", "--record-samples", "--show-stderr"]
        options += [f"--bench={pattern}" for pattern in patterns]
        command = [*ASV, "run", *options, f"{commit}^!"]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if run.returncode:
            print(run.stdout)
        files = list(Path(folder).glob(f"*/{commit[:8]}-*.json"))
        if not files:
            sys.exit(f"asv measured nothing on {commit[:8]}.")
        benchmarks = json.loads(Path(folder, "benchmarks.json").read_text())
        found = dict(_values(json.loads(files[0].read_text()), benchmarks))
    return {name: found[name] for name in found if any(re.search(p, name) for p in patterns)}


def _values(saved, benchmarks):
    for name, row in saved["results"].items():
        columns = dict(zip(saved["result_columns"], row, strict=False))
        for i, params in enumerate(itertools.product(*columns["params"])):
            value, samples = (columns.get(key) and columns[key][i] for key in ("result", "samples"))
            value = min(samples) if samples else FAILED if value is None else value
            label = f"{name}({', '.join(params)})" if params else name
            yield label, (benchmarks[name]["unit"], value)


def _hash(revision):
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    found = subprocess.run(command, capture_output=True, text=True)
    if found.returncode:
        raise argparse.ArgumentTypeError(f"{revision!r} is not a commit")
    return found.stdout.strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", nargs="?", default="HEAD~1", type=_hash)
    parser.add_argument("new", nargs="?", default="HEAD", type=_hash)
    add_choice_of_benchmarks(parser)
    options = parser.parse_args()
    results = take_turns(measure, (options.base, options.new), chosen(options))
    verdicts = {name: verdict(*result) for name, result in results.items()}
    print(f"\n{'base':>12} {'new':>12} {'ratio':>7} {'rounds':>6}  benchmark")
    for name in sorted(results, key=lambda name: bool(verdicts[name])):
        unit, bases, news = results[name]
        base, new = min(bases), min(news)
        cells = f"{base:12.6g} {new:12.6g} {new / base if base else math.nan:7.3f} {len(news):6}"
        print(f"{cells}  {name} [{unit}] {(verdicts[name] or '').upper()}")
    n_worse = sum(map(bool, verdicts.values()))
    print(f"\n{n_worse} of {len(results)} benchmarks got worse.")
    return 1 if n_worse else 0


if __name__ == "__main__":
    sys.exit(main())
