"""Link cached object code into this process. The caller holds the runtime's lock."""

import ctypes
import functools
import logging
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from fastml._runtime import cache, target
from fastml._runtime.kinds import TupleKind

# The entry holds the GIL while it reads its arguments, and then releases it itself.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.py_object)


def load(function: Callable, kind: TupleKind) -> Callable[[tuple, tuple], int] | None:
    """Return the kernel's native entry, or None if it can only run inside Numba."""
    name = cache.key(function, kind)
    if (payload := cache.read(name, target.current())) is None:
        from fastml._runtime import compiler

        logging.getLogger("fastml").info("Compiling %s.%s", function.__module__, name)
        symbols, code = compiler.compile_object(function, kind, name)
        payload = " ".join(symbols).encode() + b"\n" + code
        cache.write(name, payload)
    header, _, code = payload.partition(b"\n")
    engine = _engine()
    # LLVM ends the process if it meets a symbol that it cannot find.
    if not all(map(_resolve, header.decode().split())):
        return None
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(name)
    return _ENTRY(address) if address else None


def _resolve(symbol: str) -> bool:
    if symbol.startswith("Py"):
        address = ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value
        llvm.add_symbol(symbol, address)
    # Numba's own functions would be there in the process that compiled, and in no later one.
    return not symbol.startswith(("numba", "NRT_")) and bool(llvm.address_of_symbol(symbol))


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.current().machine())
    engine.close = lambda: None  # a daemon thread may still be inside a kernel at exit
    return engine
