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
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numpy as np

from fastml._runtime import target
from fastml._runtime.kinds import TupleKind, identities

_PACKAGE = Path(__file__).parents[1]
_KERNEL_MODULE = re.compile(r"fastml\._kernels\.(\w+)")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_GENERATION, _ENTRY = re.compile(r"[0-9a-f]{16}"), re.compile(r"\w+_[0-9a-f]{32}")
# Where `compile` puts kernels, so that every user of this install finds them.
INSTALLED = _PACKAGE / "__pycache__" / "kernels"
# An empty entry, by which `compile` offers a generation to other CPUs.
PREBUILT = "prebuilt_" + 32 * "0"
# A generation goes once so many others have been used since, and it has been idle so long.
_KEPT_GENERATIONS, _IDLE_SECONDS = 5, 2 * 24 * 3600

# A process goes on without these entries, but `compile` must not.
failed_writes: list[OSError] = []


def key(function: Callable, kind: TupleKind) -> str:
    """Return the name of a specialisation: its file in the cache, and its symbol."""
    classes = [each for each in identities(kind) if isinstance(each, type)]
    modules = [base.__module__ for cls in classes for base in cls.__mro__]
    files = {Path(function.__code__.co_filename), *_kernel_files(" ".join(modules))}
    generation = _generation(target.current())
    parts = (generation, sorted(_with_imports(files)), function.__qualname__, kind)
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
def _generation(cpu: target.Target) -> str:
    """Hash what all kernels depend on."""
    facts = (_software(), cpu.cpu, sorted(cpu.features), cpu.register_bits)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@functools.cache
def _software() -> str:
    """Numba's version is read from its file, not imported."""
    import llvmlite.binding as llvm

    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("fastml needs the package numba", name="numba")
    files = [_PACKAGE / "__init__.py", *_PACKAGE.glob("_runtime/*.py")]  # the first has the version
    versions = (sys.implementation.cache_tag, llvmlite.__version__, np.__version__)
    facts = (versions, llvm.get_process_triple(), object.__basicsize__)
    digest = hashlib.sha256(repr(facts).encode())
    for path in [Path(numba.origin).with_name("_version.py"), *sorted(files)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def folders() -> list[Path]:
    """Return the folders that are read. New kernels go to the last."""
    if chosen := os.environ.get("FASTML_CACHE_DIR"):
        return [Path(chosen)]
    import platformdirs

    # For a user with no home, platformdirs raises or leaves the "~" in, by its version.
    with contextlib.suppress(RuntimeError):
        if (own := platformdirs.user_cache_path("fastml", appauthor=False)).is_absolute():
            return [INSTALLED, own]
    return [INSTALLED]


def generation_in(folder: Path, cpu: target.Target) -> Path:
    return folder / _generation(cpu)


def read(name: str, cpu: target.Target) -> bytes | None:
    """Return what was stored under this name, or None if it is absent, damaged or untrusted."""
    for folder in folders():
        generation = generation_in(folder, cpu)
        if (payload := _read(generation / name)) is not None:
            _note_use(generation)
            return payload
    return None


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            if not (is_private(path.parent) and _is_trusted(os.fstat(file.fileno()))):
                return None
            checksum, payload = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    return payload if checksum == _checksum(path.name, payload) else None


def _note_use(generation: Path) -> None:
    with contextlib.suppress(OSError):
        if time.time() - generation.stat().st_mtime > 3600:
            os.utime(generation)


def write(name: str, payload: bytes) -> None:
    """Store bytes atomically, if the folder can be written."""
    generation = generation_in(folders()[-1], target.current())
    try:
        is_new = not generation.exists()
        create(generation)
        if not is_private(generation):
            warnings.warn(
                f"Other users can write to {generation.parent}, so fastml keeps no kernels there "
                "and compiles them in each process. Set FASTML_CACHE_DIR to a folder of your own.",
                stacklevel=1,
            )
            return
        store(generation, name, payload)
        if is_new:
            prune(generation.parent)
    except OSError as error:
        failed_writes.append(error.with_traceback(None))


def create(generation: Path) -> None:
    for path in (generation.parent, generation):
        path.mkdir(mode=0o755, parents=True, exist_ok=True)


def store(generation: Path, name: str, payload: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=generation) as scratch:
        partial = Path(scratch, name)
        partial.write_bytes(_checksum(name, payload) + payload)
        partial.chmod(0o644)
        partial.replace(generation / name)


def generations(folder: Path) -> list[Path]:
    """Return the generations in a folder, from the one that was used last."""
    found = [path for path in folder.glob("*") if _GENERATION.fullmatch(path.name)]
    found = [path for path in found if not path.is_symlink() and any(entries(path))]
    return sorted(found, key=os.path.getmtime, reverse=True)


def entries(generation: Path) -> Iterator[Path]:
    """Yield the files whose checksums prove them to be ours."""
    named = (path for path in generation.glob("*") if _ENTRY.fullmatch(path.name))
    return (path for path in named if path.is_file() and _read(path) is not None)


def prune(folder: Path) -> None:
    """Delete the entries of old generations, and nothing else."""
    with contextlib.suppress(OSError):  # another process may be pruning too
        for generation in generations(folder)[_KEPT_GENERATIONS:]:
            with contextlib.suppress(OSError):
                if time.time() - generation.stat().st_mtime > _IDLE_SECONDS:
                    for path in list(entries(generation)):
                        path.unlink()
                    generation.rmdir()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def is_private(generation: Path) -> bool:
    return _is_trusted(generation.stat()) and _is_trusted(generation.parent.stat())


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only those who could change the running code anyway can write here."""
    if sys.platform == "win32":
        return True
    # Many systems give each user a group of their own and let it write by default.
    shared = stat.S_IWOTH | (0 if status.st_gid == status.st_uid else stat.S_IWGRP)
    owners = (0, os.geteuid(), _PACKAGE.stat().st_uid)
    return status.st_uid in owners and not status.st_mode & shared
