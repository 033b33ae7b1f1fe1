"""Tests, lint, types and benchmarks. `nox -l` lists them."""

from pathlib import Path

import nox

nox.options.sessions = ["tests", "lint", "types"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PEERS = [
    "faiss-cpu",
    "fastcluster",
    "glum",
    "pykdtree",
    "pynanoflann",
    "pynndescent",
    "quitefastmst",
    "scikit-learn-intelex; platform_machine in 'x86_64 AMD64'",
    "sparse_dot_topn",
    "superkmeans",
    "ydf",
]
PYTHONS = ["3.11", "3.12", "3.13"]
# A kernel's name in the cache is a hash of its source, so no commit can run another's.
ASV_ENV = {"FASTML_CACHE_DIR": str(Path(".asv/kernels").resolve()), "PYTHONDONTWRITEBYTECODE": ""}
REGISTER_BITS = "from fastml._runtime import target; print(target.current().register_bits)"


@nox.session
def tests(session):
    """Run all tests, then the kernels' tests on other targets, one of them with bounds checks."""
    session.install("-e", ".[test]")
    session.run("pytest", "-q", "-n", "auto", *session.posargs)
    if session.posargs:
        return
    # With this CPU's own, these cover all three widths of vector.
    is_wide = session.run("python", "-c", REGISTER_BITS, silent=True).strip() == "512"
    checked = {"FASTML_TARGET": "avx2" if is_wide else "wide", "FASTML_DEBUG": "1"}
    for env in [{"FASTML_TARGET": "generic"}, checked]:
        session.log(env)
        # By file, or each process would compile every kernel.
        session.run("pytest", "-q", "-n", "auto", "--dist=loadfile", "-m", "kernels", env=env)


@nox.session
def lint(session):
    """Run ruff on all code."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Run mypy on the package."""
    session.install("mypy", "-e", ".")
    session.run("mypy")


@nox.session(venv_backend="uv")
@nox.parametrize(
    "python,resolution",
    [
        *(nox.param(python, "highest", id=python) for python in PYTHONS),
        nox.param(PYTHONS[0], "lowest-direct", id="oldest"),
    ],
)
def versions(session, resolution):
    """Run the tests on each Python, and on the oldest dependencies that we declare."""
    # Named in a file, the dependencies are direct; those of "." alone would not be.
    declared = ["-r", "pyproject.toml", "--extra", "test"]
    session.install("--upgrade", f"--resolution={resolution}", *declared, "-e", ".")
    session.run("pytest", "-q", "-n", "auto", *session.posargs)


def _track(session, command):
    session.install("asv>=0.6.6", "numpy", "uv")
    session.run("asv", "machine", "--yes", silent=True)
    session.run("python", "-m", f"asv_benchmarks.{command}", *session.posargs, env=ASV_ENV)


@nox.session
def compare(session):
    """Fail if NEW is slower or worse than BASE: nox -s compare -- BASE NEW [--all]."""
    _track(session, "compare")


@nox.session
def history(session):
    """Measure a range of commits and build asv's site: nox -s history -- RANGE [--all]."""
    _track(session, "history")


@nox.session
def sweep(session):
    """Time everything beside scikit-learn on many shapes: nox -s sweep [-- pattern]."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "asv_benchmarks.sweep", *session.posargs)


@nox.session
def cluster(session):
    """Race fastml.distributed against dask-ml."""
    session.install("-e", ".[dask]", "dask-ml")
    session.run("python", "-m", "asv_benchmarks.cluster_race", *session.posargs)


@nox.session
def reference(session):
    """Build the API reference in build/reference."""
    session.install("-e", ".[plot]", "pdoc")
    session.run("python", "docs/build_reference.py", "build/reference")


@nox.session
def peers(session):
    """Race fastml against its peers: nox -s peers [-- pattern of workload names]."""
    session.install("-e", ".[test]", *PEERS)
    session.run("python", "-m", "asv_benchmarks.race", "--publish", *session.posargs)


@nox.session
def recall(session):
    """Race the approximate indexes against their peers: nox -s recall -- FOLDER [pattern]."""
    session.install("-e", ".", "faiss-cpu", "matplotlib", "rabitqlib", "scalable-vs", "scann")
    session.run("python", "-m", "asv_benchmarks.recall_race", *session.posargs)
