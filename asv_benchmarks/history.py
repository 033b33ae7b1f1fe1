"""Measure a range of commits with asv, and build its site. Other options go to `asv run`."""

import argparse
import subprocess
import sys

from .catalogue import QUICK

ASV = [sys.executable, "-m", "asv"]


def add_choice_of_benchmarks(parser):
    parser.add_argument("--all", action="store_true", help="every benchmark, not the quick set")
    parser.add_argument("--bench", "-b", action="append", help="only those that match a pattern")


def chosen(options):
    return options.bench or (["."] if options.all else QUICK)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("range", help="as for git rev-list, such as HEAD~20..HEAD")
    add_choice_of_benchmarks(parser)
    options, others = parser.parse_known_args()
    benches = [f"--bench={pattern}" for pattern in chosen(options)]
    run = subprocess.run([*ASV, "run", "--show-stderr", *benches, *others, options.range])
    # A benchmark that fails on one commit leaves a gap in the site, which is still worth having.
    subprocess.run([*ASV, "publish"], check=True)
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
