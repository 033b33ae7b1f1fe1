"""Kernels' arguments, the vector operations, and the targets."""

import importlib
import pkgutil
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import PUBLIC_MODULES, run

from fastml._runtime import kernel as runtime
from fastml._runtime import target
from fastml._runtime import vector as v
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output


class Scaled(NamedTuple):
    out: Output
    factor: float

    @helper
    def put(self, i, value):
        self.out[i] = value * self.factor


@kernel
def half(count: int):
    return count / 2


@kernel
def scale(values: Array, count: int, to: Scaled):
    for i in range(count):
        to.put(i, values[i])
    return count


@kernel
def checked_first(values: Array):
    if values[0] < 0:
        raise ValueError("negative")
    return int(values[0])


@kernel
def sum_every(values: Array, step: int):
    total = 0
    for i in range(0, len(values), step):
        total += int(values[i])
    return total


@kernel
def read_vector(values: Array, offset: int, out: Output):
    v.store(out, 0, v.load(values, offset))


@kernel
def byte_products(unsigned: Array, signed: Array, out: Output):
    sums = v.add_byte_products(v.zero_byte_sums(), v.load(unsigned, 0), v.load(signed, 0))
    v.store(out, 0, v.byte_totals(sums))


@kernel
def lanewise(a: Array, b: Array, out: Output):
    x, y = v.load(a, 0), v.load(b, 0)
    v.store(out[0], 0, v.fma(x, 2, abs(y)) / 4)
    v.store(out[1], 0, v.select(x > y, v.sqrt(x * x), v.lane_numbers(a)))
    v.store(out[2], 0, v.count_if(x != y, v.maximum(x, y) - v.minimum(x, 1)))
    out[3, 0], out[3, 1], out[3, 2] = v.reduce_sum(x), v.reduce_min(x), v.reduce_max(x)
    return v.bits(x <= y)


@pytest.mark.kernels
def test_a_kernel_follows_the_kinds_of_its_arguments():
    out = np.zeros(3)
    for dtype in ["f8", "f4", "i2", "f8"] * 2:
        values = np.array([1, 2, 3], dtype)
        values.flags.writeable = dtype == "f4"
        assert scale(values, np.int8(2), Scaled(out, np.float32(1.5))) == 2
        assert scale(values, 1, Scaled(out, 4.0)) == 1
        assert out.tolist() == [4, 3, 0]


@pytest.mark.parametrize(
    ("values", "count", "out", "message"),
    [
        (np.ones(4, ">f8"), 2, np.zeros(2), "native byte order"),
        (np.ones(4)[::2], 2, np.zeros(2), "C-contiguous"),
        (np.frombuffer(bytes(33), offset=1), 2, np.zeros(2), "aligned"),
        (np.ones(4), 2, np.frombuffer(bytes(16)), "writable"),
        (np.ones(4), 2**64, np.zeros(2), "64 bits"),
        ([1.0, 1.0], 2, np.zeros(2), "not list"),
    ],
)
def test_compiled_code_refuses_what_it_would_misread(values, count, out, message):
    scale(np.ones(4), 2, Scaled(np.zeros(2), 1.0))
    with pytest.raises((TypeError, ValueError, OverflowError), match=message):
        scale(values, count, Scaled(out, 1.0))
    assert not out.any()


@pytest.mark.skipif(runtime.DEBUG, reason="debug mode runs every kernel through Numba")
def test_a_kernel_cannot_return_a_float():
    with pytest.raises(TypeError, match="returns float64"):
        half(3)


@pytest.mark.skipif(runtime.DEBUG, reason="debug mode runs every kernel through Numba")
def test_a_kernel_that_can_raise_runs_through_numba():
    assert checked_first(np.array([3.0])) == 3
    with pytest.raises(ValueError, match="negative"):
        checked_first(np.array([-1.0]))
    assert sum_every(np.arange(5.0), 2) == 6
    with pytest.raises(ValueError, match="must not be zero"):
        sum_every(np.arange(5.0), 0)
    runtime.fallbacks.remove("checked_first")
    runtime.fallbacks.remove("sum_every")


@pytest.mark.kernels
@pytest.mark.skipif(not runtime.DEBUG, reason="needs FASTML_DEBUG=1")
def test_debug_mode_checks_bounds():
    values = np.zeros(v.lanes_of("f4"), "f4")
    read_vector(values, 0, values)
    for arguments in (values, 1, values), (values, -1, values), (values, 0, values[1:]):
        with pytest.raises(IndexError):
            read_vector(*arguments)
    with pytest.raises(IndexError):
        scale(np.ones(2), 3, Scaled(np.zeros(3), 1.0))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_vector_operations_agree_with_numpy(dtype, rng):
    lanes = v.lanes_of(dtype)
    (x, y), out = rng.integers(-3, 4, (2, lanes)).astype(dtype), np.zeros((4, lanes), dtype)
    assert lanewise(x, y, out) == sum(1 << int(i) for i in np.flatnonzero(x <= y))
    assert_array_equal(out[0], (2 * x + abs(y)) / 4)
    assert_array_equal(out[1], np.where(x > y, abs(x), np.arange(lanes)))
    assert_array_equal(out[2], np.maximum(x, y) - np.minimum(x, 1) + (x != y))
    assert_array_equal(out[3, :3], [x.sum(), x.min(), x.max()])


@pytest.mark.kernels
def test_byte_products_are_exact(rng):
    lanes, largest = v.lanes_of("i4"), 64 if target.current().sums_bytes_in_pairs else 127
    unsigned = rng.integers(0, 256, (lanes, 4), np.uint8)
    signed = rng.integers(-largest, largest + 1, (lanes, 4), np.int8)
    unsigned[:2], signed[0], signed[1], out = 255, largest, -largest, np.zeros(lanes, np.int32)
    byte_products(unsigned.view(np.int32), signed.view(np.int32), out)
    assert_array_equal(out, (unsigned.astype(int) * signed).sum(1))


@pytest.mark.skipif("sse2" not in target.host_features(), reason="the instructions are x86's")
@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [("generic", "xmm", "ymm"), ("avx2", "vpmaddubsw", "zmm"), ("avx512", "vpdpbusd", "maddubs")],
)
def test_each_target_gets_its_own_instructions(name, present, absent):
    """The code is only read, so this holds on any x86 CPU."""
    assembly = run(f"""
        import sys, numpy as np
        from fastml._runtime import target
        target.current = lambda: target.baseline({name!r})
        from fastml._runtime import compiler
        sys.path.insert(0, {__file__.rpartition("test_")[0]!r})
        from test_runtime import byte_products
        _, kind = byte_products.specialisation((np.zeros(32, np.int32),) * 3)
        module = compiler.optimised_module(byte_products.function, kind, "entry")
        print(target.current().machine().emit_assembly(module))
    """)
    assert present in assembly and absent not in assembly


def test_numbas_own_choice_of_target_is_followed():
    code = "from fastml._runtime import target; print(target.current().register_bits)"
    assert run(code, NUMBA_CPU_NAME="generic", FASTML_TARGET="") == "128"


def test_importing_loads_nothing_heavy():
    loaded = run(f"import sys, {', '.join(PUBLIC_MODULES)}; print(*sys.modules)").split()
    heavy = {
        "numba",
        "llvmlite",
        "scipy",
        "sklearn",
        "narwhals",
        "tqdm",
        "matplotlib",
        "dask",
        "numpy.random",
    }
    assert not heavy & set(loaded)


def test_imports_point_only_down():
    allowed = {
        "_kernels": ("_kernels", "_runtime"),
        "_drivers": ("_drivers", "_kernels", "_runtime"),
    }
    for layer, below in allowed.items():
        package = importlib.import_module(f"fastml.{layer}")
        for found in pkgutil.iter_modules(package.__path__):
            source = found.module_finder.find_spec(found.name).loader.get_source(found.name)
            imported = [
                line.split()[1] for line in source.splitlines() if line[:12] == "from fastml."
            ]
            assert {name.split(".")[1] for name in imported} <= set(below), found.name
