"""The LLVM code of exp and log: split off a power of two, and sum a short series for the rest."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 355 / 512, -2.121944400546905827679e-4


class _Floats:
    """Emits arithmetic on one floating-point type. Python numbers become constants."""

    def __init__(self, builder: ir.IRBuilder, type_: ir.Type) -> None:
        element = getattr(type_, "element", type_)
        self.builder, self.type = builder, type_
        self.is_single = element == ir.FloatType()
        self.info: Any = np.finfo(np.float32 if self.is_single else np.float64)
        self.word_type, self.name = ir.IntType(self.info.bits), element.intrinsic_name
        if isinstance(type_, ir.VectorType):
            self.word_type = ir.VectorType(self.word_type, type_.count)
            self.name = f"v{type_.count}{self.name}"

    def value(self, x: Any) -> ir.Value:
        return x if isinstance(x, ir.Value) else _filled(self.type, float(x))

    def word(self, x: int) -> ir.Value:
        return _filled(self.word_type, int(x))

    def bits(self, x: Any) -> ir.Value:
        return self.builder.bitcast(self.value(x), self.word_type)

    def from_bits(self, word: ir.Value) -> ir.Value:
        return self.builder.bitcast(word, self.type)

    def add(self, a: Any, b: Any) -> ir.Value:
        return self.builder.fadd(self.value(a), self.value(b))

    def fma(self, *args: Any) -> ir.Value:
        signature, name = ir.FunctionType(self.type, [self.type] * 3), f"llvm.fmuladd.{self.name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, list(map(self.value, args)))

    def where(self, a: Any, sign: str, b: Any, then: Any, otherwise: Any) -> ir.Value:
        holds = self.builder.fcmp_ordered(sign, self.value(a), self.value(b))
        return self.builder.select(holds, self.value(then), self.value(otherwise))

    def polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        total = self.value(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = self.fma(total, x, coefficient)
        return total


def _filled(type_: ir.Type, number: float) -> ir.Value:
    return type_([number] * type_.count if isinstance(type_, ir.VectorType) else number)


def exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """e ** x = 2 ** (n - 1) * 2 e ** r, where the halving lets n reach one past its range."""
    f = _Floats(builder, x.type)
    least, most = f.info.minexp * math.log(2), (f.info.maxexp + 0.4) * math.log(2)
    x = f.where(least, ">", x, least, x)
    x = f.where(most, "<", x, most, x)
    # Adding this rounds to a whole number, and leaves the biased n - 1 in the lowest bits.
    rounder = 1.5 * 2.0**f.info.nmant - f.info.minexp
    shifted = f.fma(x, 1 / math.log(2), rounder)
    n = f.add(shifted, -rounder)
    r = f.fma(n, -_LOG_TWO_TAIL, f.fma(n, -_LOG_TWO_HEAD, x))
    series = f.polynomial(r, [2 / math.factorial(i) for i in range(8 if f.is_single else 13)])
    return builder.fmul(series, f.from_bits(builder.shl(f.bits(shifted), f.word(f.info.nmant))))


def decay(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2 ** x = 2 ** n * 2 ** r. A loop of these waits on each chain, so the chain is kept short."""
    f = _Floats(builder, x.type)
    x = f.where(x, ">", f.info.minexp - 1, x, f.info.minexp - 1)
    x = f.where(x, "<", f.info.tiny, x, f.info.tiny)
    rounder = 1.5 * 2.0**f.info.nmant + 1 - f.info.minexp
    shifted = f.add(x, rounder)
    r = builder.fsub(x, f.add(shifted, -rounder))
    # The Taylor series of (2 ** r - 1) / r, economised on the range of r.
    taylor = np.polynomial.Polynomial([math.log(2) ** i / math.factorial(i) for i in range(1, 18)])
    short = taylor.convert([-0.5, 0.5], np.polynomial.Chebyshev).truncate(6 if f.is_single else 11)
    terms, square = [1.0, *short.convert(kind=np.polynomial.Polynomial).coef], builder.fmul(r, r)
    series = f.fma(r, f.polynomial(square, terms[1::2]), f.polynomial(square, terms[::2]))
    return builder.fmul(series, f.from_bits(builder.shl(f.bits(shifted), f.word(f.info.nmant))))


def log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """log x = n log 2 + 2 atanh((m - 1) / (m + 1)), with m from sqrt(1/2) to sqrt(2)."""
    f = _Floats(builder, x.type)
    digits, tiny, root = f.info.nmant, f.info.tiny, f.bits(0.5**0.5)
    normal = f.where(x, "<", tiny, builder.fmul(x, f.value(2.0**digits)), x)
    word = builder.add(f.bits(normal), builder.sub(f.bits(1), root))
    m = f.from_bits(builder.add(builder.and_(word, f.word(2**digits - 1)), root))
    lifted = f.from_bits(builder.or_(builder.lshr(word, f.word(digits)), f.bits(2.0**digits)))
    lift = 2.0**digits + f.info.maxexp - 1
    n = f.add(lifted, f.where(x, "<", tiny, -lift - digits, -lift))
    s = builder.fdiv(f.add(m, -1), f.add(m, 1))
    terms = [2 / (2 * i + 1) for i in range(5 if f.is_single else 10)]
    rest = f.fma(s, f.polynomial(builder.fmul(s, s), terms), f.fma(n, _LOG_TWO_TAIL, 0))
    result = f.where(x, "<", math.inf, f.fma(n, _LOG_TWO_HEAD, rest), x)
    return f.where(x, ">", 0, result, f.where(x, "==", 0, -math.inf, math.nan))


def log1p(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    f = _Floats(builder, x.type)
    rounded = f.add(x, 1)
    lost = builder.fdiv(builder.fsub(x, f.add(rounded, -1)), rounded)
    return f.add(log(builder, rounded), f.where(lost, "==", lost, lost, 0))
