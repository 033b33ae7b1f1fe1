"""The LLVM code of the operations that vector.py declares.

Each definition takes Numba's argument types and returns a signature and a function that emits the
code, as for `numba.extending.intrinsic`, or None where the types do not fit.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from fastml._runtime import series, target
from fastml._runtime.kernel import DEBUG
from fastml._runtime.vector import DOUBLES, LINE, lanes_of

Definition = tuple[Any, Callable] | None
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = 0) -> None:
        self.dtype, self.lanes = dtype, lanes or lanes_of(dtype.name)
        super().__init__(f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def template(name: object, define: Callable[..., Definition]) -> Any:
    """Make a Numba template from a definition. For a method, the owner is the first argument."""

    class Template(templates.AbstractTemplate):
        key = name

        def generic(self, args: tuple, keywords: dict) -> Any:
            owner = [self.this] if hasattr(self, "this") else []
            if keywords or (found := define(*owner, *map(types.unliteral, args))) is None:
                return None
            signature, emit = found
            if signature.args not in emitters:
                emitters[signature.args] = emit
                lower_builtin(name, *signature.args)(emit)
            method = templates.signature(signature.return_type, *signature.args[1:])
            return method.replace(recvr=self.this) if owner else signature

    emitters: dict[tuple, Callable] = {}
    return Template


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _intrinsic(name: str, builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic that is overloaded on the type of its first argument."""
    type_ = args[0].type
    prefix = f"v{type_.count}" if isinstance(type_, ir.VectorType) else ""
    return call(builder, f"llvm.{name}.{prefix}{_element(type_).intrinsic_name}", type_, *args)


def _element(type_: ir.Type) -> ir.Type:
    return getattr(type_, "element", type_)


def _is_integer(value: ir.Value) -> bool:
    return isinstance(_element(value.type), ir.IntType)


def _pick(builder: ir.IRBuilder, lanes: Sequence[int], *sources: ir.Value) -> ir.Value:
    """Gather the given lanes of one vector, or of two laid end to end."""
    mask = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(sources[0], sources[-1], mask)


def _halves(builder: ir.IRBuilder, vector: ir.Value) -> list[ir.Value]:
    half = vector.type.count // 2
    return [_pick(builder, range(at, at + half), vector) for at in (0, half)]


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return _pick(builder, [0] * lanes, builder.insert_element(empty, scalar, _I32(0)))


def _convert(builder: ir.IRBuilder, vector: ir.Value, source: Any, to: ir.Type) -> ir.Value:
    if vector.type == to:
        return vector
    if isinstance(source, types.Integer):
        return (builder.sitofp if source.signed else builder.uitofp)(vector, to)
    if isinstance(to.element, ir.IntType):
        whole = builder.fptosi(vector, ir.VectorType(_I32, to.count))
        return whole if whole.type == to else builder.trunc(whole, to)
    return (builder.fpext if source == types.float32 else builder.fptrunc)(vector, to)


# Memory


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> ir.Value:
    """Return a pointer to `count` elements of args[0] at offset args[1]."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    if DEBUG and count:
        end = builder.add(args[1], _I64(count))
        before = builder.icmp_signed("<", args[1], _I64(0))
        with builder.if_then(builder.or_(before, builder.icmp_signed(">", end, array.nitems))):
            context.call_conv.return_user_exc(builder, IndexError, ("vector is out of bounds",))
    elements = ir.VectorType(array.data.type.pointee, count or 1)
    return builder.bitcast(builder.gep(array.data, [args[1]]), elements.as_pointer())


def _reading(array: Any, result: Vector, count: int) -> Definition:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        value = builder.load(_address(context, builder, signature, args, count), align=1)
        if count == 1:
            return _pick(builder, [0] * result.lanes, value)
        return _convert(builder, value, array.dtype, context.get_value_type(result))

    return (result(array, types.intp), emit) if array.layout == "C" else None


def _store(array: Any, _: Any, vector: Vector) -> Definition:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, vector.lanes)
        to = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        builder.store(_convert(builder, args[2], vector.dtype, to), address, align=1)

    writable = array.layout == "C" and array.mutable
    return (types.none(array, types.intp, vector), emit) if writable else None


def _converting(vector: Vector, array: Any) -> Definition:
    result = Vector(array.dtype, vector.lanes)
    return result(vector, array), lambda context, builder, _, args: _convert(
        builder, args[0], vector.dtype, context.get_value_type(result)
    )


def _prefetch(array: Any, _: Any) -> Definition:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 0), _I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.none(array, types.intp), emit


def _constant(result: Any, value: Any, *args: Any) -> Definition:
    return result(*args), lambda context, *_: context.get_value_type(result)(value)


def _plain(signature: Any, emit: Callable[..., ir.Value]) -> Definition:
    return signature, lambda _, builder, __, args: emit(builder, *args)


# Lane by lane


def _lanewise(emit: Callable[..., ir.Value], *, masks: int = 0, tests: bool = False) -> Callable:
    """Define an operation on one type: the vector's, or else that of the first number."""

    def define(*args: Any) -> Definition:
        operands = args[masks:]
        common = next((arg for arg in operands if isinstance(arg, Vector)), operands[0])
        is_vector = isinstance(common, Vector)
        if any(isinstance(arg, Vector) and arg != common for arg in operands):
            return None
        taken = [common.dtype if is_vector and arg != common else common for arg in operands]

        def lower(_: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
            spread = [
                _broadcast(builder, value, common.lanes) if type_ != common else value
                for value, type_ in zip(values[masks:], taken, strict=True)
            ]
            return emit(builder, *values[:masks], *spread)

        result = Vector(types.boolean, common.lanes) if tests else common
        return result(*args[:masks], *taken), lower

    return define


def _arithmetic(name: str, builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
    return getattr(builder, name if _is_integer(args[0]) else f"f{name}")(*args)


def _compare(sign: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    if _is_integer(a):
        return builder.icmp_signed(sign, a, b)
    return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)


def _extreme(sign: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(_compare(sign, builder, a, b), a, b)


def _count_if(builder: ir.IRBuilder, mask: ir.Value, total: ir.Value) -> ir.Value:
    return builder.fadd(total, builder.uitofp(mask, total.type))


def _slide(builder: ir.IRBuilder, before: ir.Value, vector: ir.Value) -> ir.Value:
    return _pick(builder, range(vector.type.count - 1, 2 * vector.type.count - 1), before, vector)


def _reducing(join: Callable[..., ir.Value]) -> Callable:
    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        while vector.type.count > 1:
            vector = join(builder, *_halves(builder, vector))
        return builder.extract_element(vector, _I32(0))

    return lambda vector: _plain(vector.dtype(vector), emit)


def _bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), _I64)


# Byte products


def _byte_sums() -> Vector:
    in_pairs = target.current().sums_bytes_in_pairs
    return Vector(types.int16, 2 * lanes_of("int32")) if in_pairs else Vector(types.int32)


def _per_register(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call an x86 intrinsic on each of a vector's two registers."""
    half = ir.VectorType(result.element, result.count // 2)
    parts = zip(*(_halves(builder, arg) for arg in args), strict=True)
    return _pick(builder, range(result.count), *(call(builder, name, half, *p) for p in parts))


def _add_byte_products(builder: ir.IRBuilder, sums: ir.Value, *words: ir.Value) -> ir.Value:
    cpu = target.current()
    if cpu.has_vnni:
        name = f"llvm.x86.avx512.vpdpbusd.{cpu.register_bits}"
        return _per_register(builder, name, sums.type, sums, *words)
    count = 4 * words[0].type.count
    unsigned, signed = (builder.bitcast(word, ir.VectorType(_I8, count)) for word in words)
    if cpu.sums_bytes_in_pairs:
        name = "avx512.pmaddubs.w.512" if cpu.register_bits == 512 else "avx2.pmadd.ub.sw"
        products = _per_register(builder, f"llvm.x86.{name}", sums.type, unsigned, signed)
        return builder.add(sums, products)
    wide = ir.VectorType(_I32, count)
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    return builder.add(sums, _add_pairs(builder, _add_pairs(builder, products)))


def _add_pairs(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.add(*(_pick(builder, range(at, vector.type.count, 2), vector) for at in (0, 1)))


def _byte_totals(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    if not (cpu := target.current()).sums_bytes_in_pairs:
        return sums
    name = "avx512.pmaddw.d.512" if cpu.register_bits == 512 else "avx2.pmadd.wd"
    totals = ir.VectorType(_I32, sums.type.count // 2)
    return _per_register(
        builder, f"llvm.x86.{name}", totals, sums, sums.type([1] * sums.type.count)
    )


def _nibble_products(codes: Any, _: Any, signed: Any, *__: Any) -> Definition:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        def line(array: int, offset: int) -> ir.Value:
            own = types.none(signature.args[array])
            address = _address(context, builder, own, [args[array], args[offset]], LINE)
            return builder.load(address, align=1)

        packed = line(0, 1)
        low = builder.and_(packed, packed.type([15] * LINE))
        high = builder.lshr(packed, packed.type([4] * LINE))
        sums = builder.add(
            _byte_pairs(builder, low, line(2, 3)), _byte_pairs(builder, high, line(2, 4))
        )
        sums = builder.add(*_halves(builder, sums))
        return _add_pairs(builder, builder.sext(sums, ir.VectorType(_I32, sums.type.count)))

    return Vector(types.int32, 8)(codes, types.intp, signed, types.intp, types.intp), emit


def _byte_pairs(builder: ir.IRBuilder, small: ir.Value, signed: ir.Value) -> ir.Value:
    """Return int16 sums of pairs of products of a line of bytes."""
    if "avx2" in target.current().features:
        result = ir.VectorType(_I16, LINE // 2)
        return _per_register(builder, "llvm.x86.avx2.pmadd.ub.sw", result, small, signed)
    wide = ir.VectorType(_I16, LINE)
    products = builder.mul(builder.zext(small, wide), builder.sext(signed, wide))
    return builder.add(*_halves(builder, products))


partial = functools.partial
OPERATIONS: dict[str, Callable[..., Definition]] = {
    "lanes": lambda array: _constant(types.intp, lanes_of(array.dtype.name), array),
    "load": lambda array, _: _reading(array, Vector(array.dtype), lanes_of(array.dtype.name)),
    "load_doubles": lambda array, _: _reading(array, Vector(types.float64, DOUBLES), DOUBLES),
    "splat": lambda array, _: _reading(array, Vector(array.dtype), 1),
    "store": _store,
    "prefetch": _prefetch,
    "zeros": lambda array: _constant(Vector(array.dtype), None, array),
    "lane_numbers": lambda array: _constant(
        Vector(array.dtype), list(range(lanes_of(array.dtype.name))), array
    ),
    "convert": _converting,
    "zero_doubles": lambda: _constant(Vector(types.float64, DOUBLES), None),
    "fma": _lanewise(partial(_intrinsic, "fmuladd")),
    "minimum": _lanewise(partial(_extreme, "<")),
    "maximum": _lanewise(partial(_extreme, ">")),
    "select": _lanewise(ir.IRBuilder.select, masks=1),
    "count_if": _lanewise(_count_if, masks=1),
    "sqrt": _lanewise(partial(_intrinsic, "sqrt")),
    "power": _lanewise(partial(_intrinsic, "pow")),
    "exp": _lanewise(series.exp),
    "decay": _lanewise(series.decay),
    "log": _lanewise(series.log),
    "log1p": _lanewise(series.log1p),
    "popcount": _lanewise(partial(_intrinsic, "ctpop")),
    "slide": _lanewise(_slide),
    "reduce_sum": _reducing(partial(_arithmetic, "add")),
    "reduce_min": _reducing(partial(_extreme, "<")),
    "reduce_max": _reducing(partial(_extreme, ">")),
    "bits": lambda mask: _plain(types.int64(mask), _bits),
    "lowest_bit": lambda _: _plain(
        types.int64(types.int64), lambda builder, word: builder.cttz(word, cgutils.true_bit)
    ),
    "unsigned": lambda _: _plain(types.uint64(types.int64), lambda _, index: index),
    "zero_byte_sums": lambda: _constant(_byte_sums(), None),
    "add_byte_products": lambda *args: _plain(_byte_sums()(*args), _add_byte_products),
    "nibble_products": _nibble_products,
    "byte_totals": lambda sums: _plain(Vector(types.int32)(sums), _byte_totals),
}

_OPERATORS: dict[Callable, Callable[..., Definition]] = {
    operator.add: _lanewise(partial(_arithmetic, "add")),
    operator.sub: _lanewise(partial(_arithmetic, "sub")),
    operator.mul: _lanewise(partial(_arithmetic, "mul")),
    operator.truediv: _lanewise(ir.IRBuilder.fdiv),
    operator.xor: _lanewise(ir.IRBuilder.xor),
    operator.or_: _lanewise(ir.IRBuilder.or_),
    operator.and_: _lanewise(ir.IRBuilder.and_),
    operator.neg: _lanewise(partial(_arithmetic, "neg")),
    operator.invert: _lanewise(ir.IRBuilder.not_),
    operator.gt: _lanewise(partial(_compare, ">"), tests=True),
    operator.ge: _lanewise(partial(_compare, ">="), tests=True),
    operator.lt: _lanewise(partial(_compare, "<"), tests=True),
    operator.le: _lanewise(partial(_compare, "<="), tests=True),
    operator.eq: _lanewise(partial(_compare, "=="), tests=True),
    operator.ne: _lanewise(partial(_compare, "!="), tests=True),
    abs: _lanewise(partial(_intrinsic, "fabs")),
}


def _for_vectors(define: Callable[..., Definition], *args: Any) -> Definition:
    return define(*args) if any(isinstance(arg, Vector) for arg in args) else None


for _operator, _define in _OPERATORS.items():
    _template = template(_operator, partial(_for_vectors, _define))
    templates.infer_global(_operator, types.Function(_template))
