"""The native function through which Python calls a kernel.

`entry(identities, arguments)` takes two tuples. It checks each argument against the kind that the
kernel was compiled for, and returns OTHER_KINDS at the first that differs. Otherwise it releases
the GIL and runs the kernel. Checking here costs nanoseconds; in Python it would cost microseconds.
"""

import itertools
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from fastml._runtime.kernel import OTHER_KINDS
from fastml._runtime.kinds import ArrayKind, Kind, TupleKind
from fastml._runtime.lowering import call

_INT, _WORD, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()

# Offsets in 8-byte words. The fields are those of PyArrayObject_fields in NumPy's ndarraytypes.h.
_HEADER = object.__basicsize__ // 8
_TYPE, _LENGTH, _ITEMS = _HEADER - 1, _HEADER, tuple.__basicsize__ // 8
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEADER + field for field in (0, 1, 2, 5, 6))
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400


def argument_types(kind: TupleKind) -> tuple:
    return tuple(map(_numba_type, kind.items))


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, ArrayKind):
        return types.Array(numba.from_dtype(kind.dtype), kind.ndim, "C", readonly=not kind.written)
    if isinstance(kind, TupleKind):
        return types.BaseTuple.from_types(argument_types(kind), kind.cls)
    return types.int64 if kind is int else types.float64


def build(body: Any, kind: TupleKind, name: str) -> ir.Module:
    context = body.target_context
    module = context.create_module(name)
    function = ir.Function(module, ir.FunctionType(_WORD, [_POINTER, _POINTER]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    identities, arguments = function.args
    reader = _Reader(context, builder, identities)
    reader.expect_identity(arguments, _TYPE)
    values = reader.items(arguments, kind)

    thread = call(builder, "PyEval_SaveThread", _POINTER)
    status, result = context.call_internal_no_propagate(
        builder, body.fndesc, body.signature, values
    )
    with cgutils.if_unlikely(builder, status.is_error):
        # Unless LLVM proves this dead, the loader finds no such symbol and falls back to njit.
        call(builder, "kernel_may_raise", ir.VoidType())
    call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    returned = body.signature.return_type
    if not isinstance(returned, types.NoneType | types.Integer | types.Boolean):
        raise TypeError(f"{name} returns {returned}; a kernel returns an int, or writes an Output.")
    builder.ret(
        _WORD(0) if returned == types.none else context.cast(builder, result, returned, types.int64)
    )
    return module


class _Reader:
    """Emits the code that checks Python objects and turns them into Numba's values."""

    def __init__(self, context: Any, builder: ir.IRBuilder, identities: ir.Value) -> None:
        self.context, self.builder, self.identities = context, builder, identities
        self.next_identity = itertools.count(_ITEMS)

    def field(self, pointer: ir.Value, offset: int, type_: ir.Type = _POINTER) -> ir.Value:
        address = self.builder.gep(pointer, [_WORD(8 * offset)])
        return self.builder.load(self.builder.bitcast(address, type_.as_pointer()))

    def expect(self, found: ir.Value, wanted: ir.Value) -> None:
        with cgutils.if_unlikely(self.builder, self.builder.icmp_unsigned("!=", found, wanted)):
            self.builder.ret(_WORD(OTHER_KINDS))

    def expect_identity(self, pointer: ir.Value, offset: int) -> None:
        wanted = self.field(self.identities, next(self.next_identity))
        self.expect(self.field(pointer, offset), wanted)

    def read(self, pointer: ir.Value, kind: Kind) -> ir.Value:
        self.expect_identity(pointer, _TYPE)
        if isinstance(kind, ArrayKind):
            return self.array(pointer, kind)
        if isinstance(kind, TupleKind):
            return self.context.make_tuple(
                self.builder, _numba_type(kind), self.items(pointer, kind)
            )
        if kind is float:
            return call(self.builder, "PyFloat_AsDouble", ir.DoubleType(), pointer)
        overflow = cgutils.alloca_once(self.builder, _INT)
        value = call(self.builder, "PyLong_AsLongLongAndOverflow", _WORD, pointer, overflow)
        self.expect(self.builder.load(overflow), _INT(0))
        return value

    def items(self, pointer: ir.Value, kind: TupleKind) -> list[ir.Value]:
        self.expect(self.field(pointer, _LENGTH, _WORD), _WORD(len(kind.items)))
        return [self.read(self.field(pointer, _ITEMS + i), k) for i, k in enumerate(kind.items)]

    def array(self, pointer: ir.Value, kind: ArrayKind) -> ir.Value:
        builder = self.builder
        self.expect_identity(pointer, _DTYPE)
        self.expect(self.field(pointer, _NDIM, _INT), _INT(kind.ndim))
        flags = _INT(_C_CONTIGUOUS | _ALIGNED | (_WRITEABLE if kind.written else 0))
        self.expect(builder.and_(self.field(pointer, _FLAGS, _INT), flags), flags)

        shape = [self.field(self.field(pointer, _SHAPE), i, _WORD) for i in range(kind.ndim)]
        itemsize = _WORD(kind.dtype.itemsize)
        strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=itemsize))[::-1]
        array = self.context.make_array(_numba_type(kind))(self.context, builder)
        data = self.field(pointer, _DATA, array.data.type)
        populate_array(array, data, shape, strides, itemsize, meminfo=None)
        return array._getvalue()
