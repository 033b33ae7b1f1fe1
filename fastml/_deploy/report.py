"""`python -m fastml info`."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import fastml
from fastml._runtime import cache, kernel, target
from fastml._runtime.config import thread_count

_VECTOR_FEATURES = re.compile(r"avx|ss+e|fma|neon|sve|dotprod")
_VARIABLES = ("FASTML_", "NUMBA_CPU_", "OMP_NUM_THREADS")


def report() -> str:
    cpu, host = target.current(), target.named("host")
    features = sorted(filter(_VECTOR_FEATURES.match, host.features))
    lines = [
        ("fastml", f"{fastml.__version__} in {Path(fastml.__file__).parent}"),
        ("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        *((name, version(name)) for name in ("numpy", "scipy", "numba", "llvmlite")),
        ("cpu", " ".join([f"{host.cpu or 'generic'}:", *features])),
        ("target", f"{target.current_name()}, with {cpu.register_bits}-bit registers"),
        ("threads", str(thread_count())),
    ]
    lines += [("cache", _state(folder, cpu)) for folder in cache.folders()]
    lines += [("debug", "bounds are checked, and the cache is not used")] * kernel.DEBUG
    settings = sorted(name for name in os.environ if name.startswith(_VARIABLES))
    lines += [("set", f"{name}={os.environ[name]}") for name in settings]
    return "\n".join(f"{name:<10}{text}" for name, text in lines)


def _state(folder: Path, cpu: target.Target) -> str:
    if not os.access(folder, os.R_OK | os.X_OK):
        return f"{folder}: absent or unreadable"
    generation = cache.generation_in(folder, cpu)
    if generation.exists() and not cache.is_private(generation):
        return f"{folder}: not used, because other users can write there"
    access = "writable" if os.access(folder, os.W_OK) else "read-only"
    n_others = len(set(cache.generations(folder)) - {generation})
    return f"{folder}: {describe(generation)}, {access}, {n_others} other generations"


def describe(generation: Path) -> str:
    sizes = {path.name: path.stat().st_size for path in cache.entries(generation)}
    mark = ", prebuilt" if sizes.pop(cache.PREBUILT, None) else ""
    return f"{len(sizes)} kernels in {sum(sizes.values()) / 1e6:.1f} MB{mark}"
