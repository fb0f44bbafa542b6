"""The rules that fold numbers and views, and spell out powers and casts. None changes a result."""

from __future__ import annotations

import math

from tkc.base.formats import DType
from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.builder import Value
from tkc.dialects.builder.views import same_shape
from tkc.dialects.index import along, axis
from tkc.dialects.numbers import MAX_MULTIPLIED_POWER, Kind, Number, apply
from tkc.dialects.records import Formula, Scalar
from tkc.dialects.tile.integers import Tracer
from tkc.passes.base import FAR, POSITION_TESTS
from tkc.passes.tensor.canonicalise.patterns import Rule

_LARGEST_FORMULA = 64
"""In terms. What a formula would have beyond this is computed on the device."""
_LONGEST_INDEX = 400
"""In characters. Composing reshapes can double an index each time, so past this a view stays apart."""


def formula_of(x: Value) -> Scalar:
    assert isinstance(x.op, tile.ConstantOp | tile.ScalarOp)
    return x.op.value.data if isinstance(x.op, tile.ConstantOp) else x.op.formula.data


def _terms(scalar: Scalar) -> int:
    return 1 + sum(map(_terms, scalar.operands)) if isinstance(scalar, Formula) else 1


def on_host(x: Value) -> Value | None:
    """Arithmetic on constants and runtime scalars alone is the host's, in float64."""
    b, operands = x.builder, x.operands
    if not x.function or not all(each.is_on_host for each in operands):
        return None
    parts = tuple(map(formula_of, operands))
    numbers = [Number(part) for part in parts if isinstance(part, float)]
    if numbers and x.function in ("to_int", "to_float"):
        return b.constant(apply(x.function, *numbers) if x.kind is Kind.INT else numbers[0], x.dims, x.kind)
    if x.dims or any(each.kind is Kind.INT for each in operands):
        return None
    if len(numbers) == len(parts):
        return b.constant(apply(x.function, *numbers), (), x.kind)
    if _terms(formula := Formula(x.function, parts)) > _LARGEST_FORMULA:
        return None
    return b.add(tile.ScalarOp(formula, TensorType(x.type)), "scalar")


def _copy(x: Value) -> Value | None:
    return x.operands[0] if x.function == "copy" else None


def _view(x: Value) -> Value | None:
    if not isinstance(x.op, tile.ViewOp):
        return None
    b, (source,) = x.builder, x.operands
    if isinstance(source.op, tile.ConstantOp):
        return b.constant(Number(source.op.value.data), x.dims, x.kind)
    index = b.simplified(x.op.index.data, x.dims)
    if isinstance(source.op, tile.ViewOp):
        outer = {axis(n): entry for n, entry in enumerate(index)}
        composed = b.simplified((entry.substitute(outer) for entry in source.op.index.data), x.dims)
        if sum(len(str(entry)) for entry in composed) <= _LONGEST_INDEX:
            (source,), index = source.operands, composed
    if b.is_identity(source, index, x.dims):
        return source
    is_unchanged = (source.ssa, index, source.type.dtype) == (x.op.input, x.op.index.data, x.type.dtype)
    return None if is_unchanged else b.view(source, index, x.dims)


def _whole_insert(x: Value) -> Value | None:
    return (
        x.operands[0] if isinstance(x.op, tile.InsertOp) and same_shape(x.operands[0].dims, x.dims) else None
    )


def _power(x: Value) -> Value | None:
    """Small whole powers are products, and a half is a root."""
    if x.function != "pow" or x.operands[1].dims or (n := x.operands[1].literal) is None:
        return None
    b, base = x.builder, x.operands[0]
    if n == 0.5:
        return b.map("sqrt", base)
    if n == -0.5:
        # A power is 0 at minus infinity and positive at minus 0, and a root is neither.
        return b.map("where", b.map("eq", base, -math.inf), 0.0, b.map("abs", b.map("rsqrt", base)))
    if not abs(n) <= MAX_MULTIPLIED_POWER or n != int(n):
        return None
    if n == 0:
        return b.constant(Number(1), x.dims, x.kind)

    def times(p: Value, q: Value) -> Value:
        return b.mapped("imul" if x.kind is Kind.INT else "mul", [p, q], x.type)

    def raised(count: int) -> Value:
        result = base
        for bit in f"{count:b}"[1:]:
            result = times(result, result)
            result = times(result, base) if bit == "1" else result
        return result

    if n > 0:
        return raised(int(n))
    # The 4 keeps the divisor from being flushed to 0 while the quotient is still finite.
    top, divisor = (1.0, base) if n == -1 else (4.0, times(base * 4.0, raised(-int(n) - 1)))
    return b.mapped("div", [b.tensor(top), divisor], x.type, "recip")


def _division(x: Value) -> Value | None:
    """Only a power of two has an exact reciprocal."""
    if x.function != "div":
        return None
    (top, divisor), what = x.operands, x.written.what
    # Schedules name a quotient after the cheaper form that `precision` may give it.
    if what == "div" and top.literal == 1 and not top.dims:
        what = "recip"
    elif what == "div" and (_axes(divisor) < _axes(x) or (divisor.is_on_host and not divisor.dims)):
        what = "mul"
    c = 0 if divisor.dims else divisor.literal or 0
    if abs(math.frexp(c)[0]) == 0.5 and 1e-37 < abs(c) < 1e37:
        return x.builder.mapped("mul", [top, x.builder.tensor(1 / c)], x.type, what)
    return x.builder.mapped("div", x.operands, x.type, what)


def _axes(x: Value) -> int:
    return sum(not dim.is_unit for dim in x.dims)


def _settled_test(x: Value) -> Value | None:
    """A condition on positions that always holds, such as a window as long as its axis, is left out."""
    if x.function != "and":
        return None
    pairs = (x.operands, x.operands[::-1])
    return next(
        (kept for kept, other in pairs if same_shape(kept.dims, x.dims) and _always_holds(other)), None
    )


def _always_holds(test: Value) -> bool:
    if test.function not in POSITION_TESTS:
        return False
    own, (sign, slack) = tuple(map(along, range(len(test.dims)))), POSITION_TESTS[test.function]
    ranges = {axis(n): (0, dim.size - 1) for n, dim in enumerate(test.dims)}
    a, b = (Tracer(lambda _: None).at(each.ssa, own) for each in test.operands)
    if a is None or b is None or any(abs(end) > FAR for each in (a, b) for end in each.bounds(ranges)):
        return False
    return ((a - b) * sign).bounds(ranges)[1] < slack


def _rounded_constant(x: Value) -> Value | None:
    if isinstance(x.op, tile.ConvertOp) and x.type.dtype is DType.F32 and x.operands[0].literal is not None:
        return x.builder.constant(Number(float(round_to(x.operands[0].literal, DType.F32))), x.dims)
    return None


def _cast(x: Value) -> Value | None:
    """Only a block float has to be stored to be rounded."""
    if not isinstance(x.op, tile.ConvertOp):
        return None
    (source,), dtype = x.operands, x.type.dtype
    held = source.type.dtype
    if dtype is DType.F32 or source.kind is Kind.MASK or (dtype is DType.BF16 and held is not DType.F32):
        return source
    if dtype is DType.BF16:
        return x.builder.mapped("round_bf16", [source], x.type)
    # A view regroups the elements that share an exponent, so it has to be rounded again.
    return source if held is dtype and not isinstance(source.op, tile.ViewOp) else None


EARLY: list[Rule] = [
    _copy,
    on_host,
    _rounded_constant,
    _view,
    _whole_insert,
    _power,
    _division,
    _settled_test,
]
LATE: list[Rule] = [_cast, _view]
