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
    "quitefastmst",
    "scikit-learn-intelex; platform_machine in 'x86_64 AMD64'",
    "sparse_dot_topn",
    "superkmeans",
]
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
        session.run("pytest", "-q", "-n", "auto", "-m", "kernels", env=env)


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


@nox.session
def benchmarks(session):
    """Compare two commits with asv: nox -s benchmarks -- BASE NEW [asv options]."""
    session.install("asv", "virtualenv")
    session.run("asv", "machine", "--yes", silent=True)
    commits = session.posargs or ["HEAD~1", "HEAD"]
    # Kernels are cached by their source, so neither commit can run the other's.
    env = {"FASTML_CACHE_DIR": str(Path(".asv/kernels").resolve())}
    session.run("asv", "continuous", "--factor", "1.2", "--show-stderr", *commits, env=env)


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
