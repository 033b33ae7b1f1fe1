"""The CPU that kernels are compiled for. It decides code generation, lanes and cache keys."""

import functools
import os
from typing import Any, NamedTuple

_AVX2 = "avx avx2 bmi bmi2 fma lzcnt popcnt sse4.2 ssse3"
_BASELINES = {
    "generic": "",
    "wide": "",  # the lanes and byte codes of avx512 in portable code, to test them on any CPU
    "avx2": _AVX2,
    "avx512": f"{_AVX2} avx512f avx512bw avx512dq avx512vl avx512vnni",
}
# Those that a cache can be built for, from the fastest.
PORTABLE = ("avx512", "avx2", "generic")


class Target(NamedTuple):
    cpu: str
    features: frozenset[str]
    register_bits: int

    @property
    def has_vnni(self) -> bool:
        """Whether one instruction adds four byte products to each 32-bit lane."""
        return ("avx512vnni" if self.register_bits == 512 else "avxvnni") in self.features

    @property
    def sums_bytes_in_pairs(self) -> bool:
        """Whether byte products are fastest when they are summed in 16-bit lanes."""
        return "avx2" in self.features and not self.has_vnni

    @property
    def has_fast_bytes(self) -> bool:
        return self.register_bits > 128

    def machine(self) -> Any:
        """Return a new LLVM target machine."""
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A CPU's name implies features that a hypervisor may have turned off.
        absent = sorted(set(llvm.get_host_cpu_features()) - self.features) if self.cpu else []
        flags = [f"-{name}" for name in absent] + [f"+{name}" for name in sorted(self.features)]
        return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            self.cpu, ",".join(flags), opt=3, codemodel="jitdefault", jit=True
        )


def describe(cpu: str, features: frozenset[str]) -> Target:
    bits = 512 if "avx512bw" in features else 256 if "avx2" in features else 128
    return Target(cpu, features, bits)


def baseline(name: str) -> Target:
    found = describe("", frozenset(_BASELINES[name].split()))
    return found._replace(register_bits=512) if name == "wide" else found


@functools.cache
def host_features() -> frozenset[str]:
    import llvmlite.binding as llvm

    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


@functools.cache
def current() -> Target:
    return named(current_name())


@functools.cache
def current_name() -> str:
    """Return FASTML_TARGET, or else the fastest target for this CPU that has a prebuilt cache."""
    from fastml._runtime import cache

    if name := os.environ.get("FASTML_TARGET"):
        return name
    features = _numba_target().features
    usable = ["host", *(name for name in PORTABLE if baseline(name).features <= features)]
    return next((n for n in usable if cache.read(cache.PREBUILT, named(n)) is not None), "host")


def named(name: str) -> Target:
    """Return a baseline that this CPU can run, or for "host" what Numba would compile for."""
    if name == "host":
        return _numba_target()
    if name not in _BASELINES:
        raise ValueError(f"FASTML_TARGET must be host or one of {list(_BASELINES)}; got {name!r}.")
    if missing := baseline(name).features - host_features():
        raise ValueError(f"The target {name} needs {sorted(missing)}, which this CPU lacks.")
    return baseline(name)


def _numba_target() -> Target:
    import llvmlite.binding as llvm

    cpu, flags = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if flags is not None:
        return describe("", frozenset(flag[1:] for flag in flags.split(",") if flag[:1] == "+"))
    if cpu == "generic":
        return baseline("generic")
    return describe(cpu or llvm.get_host_cpu_name(), host_features())
