"""Object code on disk, keyed on all that it depends on and checked before use."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numpy as np

from fastml._runtime import target
from fastml._runtime.kinds import TupleKind, identities

_PACKAGE = Path(__file__).parents[1]
_KERNEL_MODULE = re.compile(r"fastml\._kernels\.(\w+)")
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def key(function: Callable, kind: TupleKind) -> str:
    """Return the name of a specialisation: its file in the cache, and its symbol."""
    classes = [each for each in identities(kind) if isinstance(each, type)]
    modules = [base.__module__ for cls in classes for base in cls.__mro__]
    files = {Path(function.__code__.co_filename), *_kernel_files(" ".join(modules))}
    parts = (_generation(), sorted(_with_imports(files)), function.__qualname__, kind)
    return f"{function.__name__}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"


def _with_imports(files: set[Path]) -> list[str]:
    """Return the hashes of these files and of the kernel modules that they reach."""
    while more := {other for path in files for other in _source(path)[1]} - files:
        files = files | more
    return [_source(path)[0] for path in files]


@functools.cache
def _source(path: Path) -> tuple[str, list[Path]]:
    text = path.read_text("utf-8")
    return hashlib.sha256(text.encode()).hexdigest(), _kernel_files(text)


def _kernel_files(text: str) -> list[Path]:
    """Return the kernel modules that a text names. A test holds them to this form of import."""
    paths = [_PACKAGE / f"_kernels/{name}.py" for name in _KERNEL_MODULE.findall(text)]
    return [path for path in paths if path.exists()]


@functools.cache
def _generation() -> str:
    """Hash what all kernels depend on. Numba's version is read from its file, not imported."""
    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("fastml needs the package numba", name="numba")
    files = [_PACKAGE / "__init__.py", *_PACKAGE.glob("_runtime/*.py")]  # the first has the version
    cpu = target.current()
    versions = (sys.implementation.cache_tag, sys.platform, llvmlite.__version__, np.__version__)
    facts = (versions, object.__basicsize__, cpu.cpu, sorted(cpu.features), cpu.register_bits)
    digest = hashlib.sha256(repr(facts).encode())
    for path in [Path(numba.origin).with_name("_version.py"), *sorted(files)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def folder() -> Path:
    if chosen := os.environ.get("FASTML_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("fastml", appauthor=False)


def read(name: str) -> bytes | None:
    """Return what was stored under this name, or None if it is absent, damaged or untrusted."""
    path = folder() / _generation() / name
    try:
        with path.open("rb") as file:
            if not (_is_private(path.parent) and _is_trusted(os.fstat(file.fileno()))):
                return None
            checksum, payload = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    return payload if checksum == _checksum(name, payload) else None


def write(name: str, payload: bytes) -> None:
    """Store bytes atomically, if the folder can be written."""
    generation = folder() / _generation()
    with contextlib.suppress(OSError):
        for path in (generation.parent, generation):
            path.mkdir(mode=0o755, parents=True, exist_ok=True)
        if not _is_private(generation):
            warnings.warn(
                f"Other users can write to {folder()}, so fastml keeps no kernels there and "
                "compiles them in each process. Set FASTML_CACHE_DIR to a folder of your own.",
                stacklevel=1,
            )
            return
        with tempfile.TemporaryDirectory(dir=generation) as scratch:
            partial = Path(scratch, name)
            partial.write_bytes(_checksum(name, payload) + payload)
            partial.chmod(0o644)
            partial.replace(generation / name)


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _is_private(generation: Path) -> bool:
    return _is_trusted(generation.stat()) and _is_trusted(generation.parent.stat())


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only those who could change the running code anyway can write here."""
    if sys.platform == "win32":
        return True
    # Many systems give each user a group of their own and let it write by default.
    shared = stat.S_IWOTH | (0 if status.st_gid == status.st_uid else stat.S_IWGRP)
    owners = (0, os.geteuid(), _PACKAGE.stat().st_uid)
    return status.st_uid in owners and not status.st_mode & shared
