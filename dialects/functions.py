"""Every elementwise function: what it means, how it is spelled for the SFPU, and what that costs.

The spellings name routines in backends/tensix/include. benchmarks/sfpu_cycles.py compares the cycles and
registers with what the compiler emits; tests/metal/test_sfpu.py holds the routines to their errors. Those are
the largest seen on ttsim, with a margin. A subnormal operand or result of arithmetic counts as 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tkc.base.formats import LEAST_NORMAL, DType
from tkc.base.rounding import Array
from tkc.dialects import derivatives as d
from tkc.dialects import meanings as m
from tkc.dialects.forms import HALF_ULP, UNGUARDED, Function, Routine, Use
from tkc.dialects.ranges import ANYTHING, INTEGERS, MASK, Range

LARGEST_INVERTIBLE = 2.0**126
"""The reciprocal of any more is subnormal."""

HALF_BF16_PLACE = 0x8000
"""In the bits of a float32."""

_F, _I = DType.F32, DType.I32
_SELECTS, _SCALES, _MAGNIFIES, _DECIDES = Use
_R, _ULP, _FIRST = Routine, 2 * HALF_ULP, (0,)


def _near(x: Range) -> bool:
    return x.size <= 2**16


def _nonpositive(x: Range) -> bool:
    return x.is_nonpositive


def _falls(x: Range, rate: Range) -> bool:
    return x.is_nonpositive and rate.is_finite and _positive(rate)


def _positive(x: Range) -> bool:
    return x.low >= LEAST_NORMAL and not x.minus_infinity


def _natural(*operands: Range) -> bool:
    return all(each.is_nonnegative for each in operands)


def _apart(a: Range, b: Range) -> bool:
    """Whether their difference cannot underflow."""
    return a.has_none_under(2.0**-100) or b.has_none_under(2.0**-100)


def _invertible(*operands: Range) -> bool:
    return operands[-1].size <= LARGEST_INVERTIBLE


def _comparison(name: str, test: Callable[..., Array], call: str, cycles: int, registers: int) -> Function:
    tiny = _R(f"tk::{call}", cycles + 7, 5)
    apart = _R(f"tk::{call.replace('(', '<false>(')}", cycles, registers, tag="apart", only_if=_apart)
    return Function(name, (_F, _F), _F, m.mask(test), _DECIDES, [tiny, apart], span=MASK, derivative=d.flat)


def _sinusoid(
    name: str, meaning: Callable[..., Array], far: int, near: int, derivative: d.Derivative
) -> Function:
    call = f"tk::sinusoid<{str(name == 'cos').lower()}, %s>({{0}})"
    routines = [
        _R(call % "true, true", far, 8, 4e-7, 5e-9),
        _R(call % "true, false", near, 5, 3e-7, 1e-9, tag="near", only_if=_near),
        _R(call % "false, false", near - 3, 5, 2e-6, 1e-9, tag="near.coarse", only_if=_near),
    ]
    return Function(
        name, (_F,), _F, meaning, _MAGNIFIES, routines, span=Range(-1.001, 1.001), derivative=derivative
    )


# fmt: off
_TABLE = (
    Function("add", (_F, _F), _F, np.add, _MAGNIFIES, [_R("{0} + {1}", 2, 3, _ULP, is_one_mad=True)],
        derivative=lambda f, g, y, a, b: (g, g)),
    Function("sub", (_F, _F), _F, np.subtract, _MAGNIFIES, [
        _R("tk::sub({0}, {1})", 2, 3, _ULP, is_one_mad=True)], derivative=lambda f, g, y, a, b: (g, -g)),
    Function("mul", (_F, _F), _F, np.multiply, _SCALES, [
        _R("tk::mul({0}, {1})", 2, 3, _ULP, is_one_mad=True)],
        derivative=lambda f, g, y, a, b: (g * b, g * a)),
    Function("mad", (_F, _F, _F), _F, m.multiply_add, _MAGNIFIES, [
        _R("tk::mad({0}, {1}, {2})", 2, 4, _ULP, LEAST_NORMAL, is_one_mad=True)], is_internal=True),
    Function("div", (_F, _F), _F, np.divide, _SCALES, [
        _R("tk::divide_rounded({0}, {1})", 87, 8, HALF_ULP, loses_nan=(1,)),
        _R("tk::divide<true>({0}, {1})", 34, 8, 3e-7, tag="fine", loses_nan=(1,)),
        _R("tk::divide<false>({0}, {1})", 25, 8, 7e-5, tag="coarse", loses_nan=(1,)),
        _R("tk::mul({0}, tk::recip<false>({1}))", 17, 6, 7e-5, tag="coarse.invertible", loses_nan=(1,),
           only_if=_invertible)], derivative=lambda f, g, y, a, b: (g / b, -(g * y / b))),
    Function("recip", (_F,), _F, np.reciprocal, _SCALES, [
        _R("tk::recip<true>({0})", 19, 5, 2e-7, loses_nan=_FIRST),
        _R("tk::recip<false>({0})", 15, 5, 7e-5, tag="coarse", loses_nan=_FIRST)], is_internal=True),
    Function("quotient", (_F, _F, _F), _F, m.quotient, _SCALES, [
        _R("tk::quotient({0}, {1}, {2})", 8, 6, 3e-7)], is_internal=True),
    Function("pow", (_F, _F), _F, np.power, _MAGNIFIES, [
        _R("tk::pow_fine({0}, {1})", 222, 8, 7e-7),
        _R("tk::pow_coarse({0}, {1})", 121, 7, 1.6e-4, tag="coarse")], span=ANYTHING, derivative=d.power),
    Function("neg", (_F,), _F, np.negative, _SELECTS, [_R("tk::negate({0})", 2, 2)],
        derivative=lambda f, g, y, x: [-g]),
    Function("abs", (_F,), _F, np.abs, _SELECTS, [_R("tk::absolute({0})", 1, 2)],
        derivative=lambda f, g, y, x: [g * ((x > 0) - (x < 0))]),
    Function("floor", (_F,), _F, np.floor, _DECIDES, [_R("tk::floor({0})", 14, 4)], derivative=d.flat),
    Function("exp", (_F,), _F, np.exp, _MAGNIFIES, [
        _R("tk::exp_fine({0})", 45, 5, 2e-7, loses_nan=_FIRST),
        _R("tk::decay_fine({0})", 32, 6, 4e-7, tag="decay.fine", only_if=_nonpositive,
           pair=_R("tk::decay_fine({0}, {1})", 43, 7)),
        _R("tk::exp_coarse({0})", 16, 5, 1.4e-4, tag="coarse", loses_nan=_FIRST,
           pair=_R("tk::exp_coarse({0}, {1})", 27, 7)),
        _R("tk::exp_falling({0})", 14, 5, 1.4e-4, tag="falling", only_if=_nonpositive, loses_nan=_FIRST,
           pair=_R("tk::exp_falling({0}, {1})", 21, 7)),
        _R("tk::decay({0})", 20, 5, 1.4e-4, tag="decay", only_if=_nonpositive,
           pair=_R("tk::decay({0}, {1})", 31, 7))], derivative=lambda f, g, y, x: [g * y]),
    Function("exp_at_rate", (_F, _F), _F, m.exp_at_rate, _MAGNIFIES, [
        _R("tk::exp_at_rate({0}, {1})", 22, 7, 1.4e-4),
        _R("tk::fall_at_rate({0}, {1})", 14, 6, 1.4e-4, tag=UNGUARDED, only_if=_falls, loses_nan=(0, 1),
           overwrites=1, pair=_R("tk::fall_at_rate({0}, {1}, {2}, {3})", 21, 7, overwrites=1))],
        is_internal=True),
    Function("log", (_F,), _F, np.log, _MAGNIFIES, [
        _R("tk::log<true>({0})", 54, 5, 2e-7),
        _R("tk::log<false>({0})", 42, 5, 7e-5, tag="coarse")], derivative=lambda f, g, y, x: [g / x]),
    Function("log1p", (_F,), _F, np.log1p, _MAGNIFIES, [
        _R("tk::log1p<true>({0})", 67, 6, 3e-7),
        _R("tk::log1p<false>({0})", 55, 6, 7e-5, tag="coarse")], turns=(-1,),
        derivative=lambda f, g, y, x: [g / (1 + x)]),
    Function("sqrt", (_F,), _F, np.sqrt, _SCALES, [
        _R("tk::sqrt_fine<true>({0})", 72, 8, HALF_ULP),
        _R("tk::sqrt_fine<false>({0})", 43, 6, 2e-7, tag="fine"),
        _R("tk::sqrt_coarse({0})", 21, 5, 7e-5, tag="coarse")], derivative=lambda f, g, y, x: [0.5 * g / y]),
    Function("rsqrt", (_F,), _F, m.rsqrt, _SCALES, [
        _R("tk::rsqrt_fine({0})", 33, 5, 2e-7, loses_nan=_FIRST),
        _R("tk::rsqrt_positive({0})", 24, 5, 2e-7, tag="positive", only_if=_positive),
        _R("tk::rsqrt_coarse({0})", 27, 5, 7e-5, tag="coarse", loses_nan=_FIRST)],
        derivative=lambda f, g, y, x: [-0.5 * g * y**3]),
    Function("tanh", (_F,), _F, np.tanh, _MAGNIFIES, [
        _R("tk::tanh_fine({0})", 57, 6, 4e-7, loses_nan=_FIRST),
        _R("tk::tanh_coarse({0})", 40, 6, 1.3e-4, tag="coarse", loses_nan=_FIRST)],
        derivative=lambda f, g, y, x: [g * (1 - y * y)]),
    Function("erf", (_F,), _F, m.erf, _MAGNIFIES, [
        _R("tk::erf_fine({0})", 64, 6, 4e-7, loses_nan=_FIRST),
        _R("tk::erf_coarse({0})", 44, 6, 1.2e-4, tag="coarse", loses_nan=_FIRST)],
        derivative=lambda f, g, y, x: [g * f("exp", -(x * x)) * (2 / math.sqrt(math.pi))]),
    _sinusoid("sin", np.sin, 165, 33, lambda f, g, y, x: [g * f("cos", x)]),
    _sinusoid("cos", np.cos, 168, 37, lambda f, g, y, x: [-(g * f("sin", x))]),
    Function("sigmoid", (_F,), _F, m.sigmoid, _MAGNIFIES, [
        _R("tk::sigmoid_fine({0})", 63, 6, 4e-7, loses_nan=_FIRST),
        _R("tk::sigmoid_coarse({0})", 30, 5, 2e-4, tag="coarse", loses_nan=_FIRST)],
        derivative=lambda f, g, y, x: [g * y * (1 - y)]),
    Function("silu", (_F,), _F, m.silu, _MAGNIFIES, [
        _R("tk::silu_fine({0})", 74, 7, 5e-7, loses_nan=_FIRST),
        _R("tk::silu_coarse({0})", 31, 6, 2e-4, 1.1e-36, tag="coarse", loses_nan=_FIRST)], turns=(-1.28,),
        derivative=d.silu),
    Function("gelu", (_F,), _F, m.gelu, _MAGNIFIES, [
        _R("tk::gelu_fine({0})", 114, 7, 7e-7, LEAST_NORMAL, loses_nan=_FIRST),
        _R("tk::gelu_coarse({0})", 46, 6, 4.5e-4, 2e-37, tag="coarse", loses_nan=_FIRST)], turns=(-0.75,),
        derivative=d.gelu),
    Function("relu", (_F,), _F, m.relu, _SELECTS, [
        _R("tk::maximum({0}, 0.0f)", 8, 4),
        _R("tk::larger({0}, 0.0f)", 2, 2, tag=UNGUARDED, loses_nan=_FIRST)],
        derivative=lambda f, g, y, x: [f("where", x > 0, g, 0)]),
    Function("maximum", (_F, _F), _F, np.maximum, _SELECTS, [
        _R("tk::maximum({0}, {1})", 7, 4),
        _R("tk::larger({0}, {1})", 2, 4, tag=UNGUARDED, loses_nan=(0, 1))], derivative=d.extreme("ge")),
    Function("minimum", (_F, _F), _F, np.minimum, _SELECTS, [
        _R("tk::minimum({0}, {1})", 7, 4),
        _R("tk::smaller({0}, {1})", 2, 4, tag=UNGUARDED, loses_nan=(0, 1))], derivative=d.extreme("le")),
    Function("where", (_F, _F, _F), _F, m.where, (_DECIDES, _SELECTS, _SELECTS), [
        _R("tk::where({0}, {1}, {2})", 4, 4)],
        derivative=lambda f, g, y, c, a, b: (None, f("where", c, g, 0), f("where", c, 0, g))),
    _comparison("lt", np.less, "lt({0}, {1})", 8, 4),
    _comparison("le", np.less_equal, "le({0}, {1})", 19, 5),
    _comparison("gt", np.greater, "lt({1}, {0})", 8, 4),
    _comparison("ge", np.greater_equal, "le({1}, {0})", 19, 5),
    _comparison("eq", np.equal, "eq({0}, {1})", 13, 4),
    _comparison("ne", np.not_equal, "ne({0}, {1})", 13, 4),
    Function("and", (_F, _F), _F, m.mask(np.logical_and), _SELECTS, [_R("tk::both({0}, {1})", 1, 3)],
             span=MASK, derivative=d.flat),
    Function("or", (_F, _F), _F, m.mask(np.logical_or), _SELECTS, [_R("tk::either({0}, {1})", 1, 3)],
             span=MASK, derivative=d.flat),
    Function("xor", (_F, _F), _F, m.mask(np.logical_xor), _DECIDES, [_R("tk::one_of({0}, {1})", 1, 3)],
             span=MASK, derivative=d.flat),
    Function("not", (_F,), _F, m.mask(np.logical_not), _DECIDES, [_R("tk::sub(1.0f, {0})", 2, 2)], span=MASK,
        derivative=d.flat),
    Function("round_bf16", (_F,), _F, m.round_bf16, _SCALES, [
        _R("tk::round_bf16({0})", 8, 3, loses_nan=_FIRST)], is_internal=True),
    Function("round_away", (_F,), _F, m.round_ties_away, _SCALES, [
        _R("tk::round_away({0})", 5, 3)], is_internal=True),
    Function("carry", (_F, _I), _F, m.carry, _SCALES, [
        _R("tk::carry({0}, {1})", 1, 3, overwrites=1)], is_internal=True),
    Function("truncate", (_F,), _F, m.truncate_bf16, _SCALES, [
        _R("tk::leading<8>({0})", 2, 3, loses_nan=_FIRST)], is_internal=True),
    Function("copy", (_F,), _F, np.asarray, _SELECTS, [_R("{0}", 0, 2)], derivative=lambda f, g, y, x: [g],
        is_internal=True),
    Function("to_float", (_I,), _F, m.to_float, _SCALES, [_R("tk::to_float({0})", 6, 3)]),
    Function("to_int", (_F,), _I, m.to_int, _DECIDES, [_R("tk::to_int({0})", 23, 4)]),
    Function("fmod", (_F, _F), _F, np.fmod, _DECIDES, [_R("tk::fmod({0}, {1})", 411, 8)], span=ANYTHING,
        is_internal=True),
    Function("ordinal", (_F,), _I, m.ordinal, _DECIDES, [_R("tk::ordinal<0>({0})", 9, 4)],
        span=Range(-m.INFINITE_ORDINAL, m.NAN_ORDINAL), is_internal=True),
    Function("half_ordinal", (_F,), _I, m.half_ordinal, _DECIDES, [_R("tk::ordinal<1>({0})", 9, 4)],
        span=Range(-m.INFINITE_ORDINAL // 2, m.NAN_ORDINAL // 2), is_internal=True),
    Function("from_ordinal", (_I,), _F, m.from_ordinal, _DECIDES, [_R("tk::from_ordinal({0})", 2, 3)],
        span=ANYTHING, is_internal=True),
    Function("iadd", (_I, _I), _I, np.add, _MAGNIFIES, [_R("{0} + {1}", 1, 3)]),
    Function("isub", (_I, _I), _I, np.subtract, _MAGNIFIES, [_R("{0} - {1}", 1, 3)]),
    Function("imul", (_I, _I), _I, np.multiply, _SCALES, [_R("tk::imul({0}, {1})", 63, 6)]),
    Function("ifloordiv", (_I, _I), _I, m.floor_divide, _MAGNIFIES, [
        _R("tk::floor_divide({0}, {1})", 435, 6)], span=INTEGERS),
    Function("imod", (_I, _I), _I, m.modulo, _MAGNIFIES, [_R("tk::modulo({0}, {1})", 441, 6)], span=INTEGERS),
    Function("ineg", (_I,), _I, np.negative, _SELECTS, [_R("-{0}", 1, 2)]),
    Function("iabs", (_I,), _I, np.abs, _SELECTS, [_R("tk::absolute({0})", 1, 2)]),
    Function("imaximum", (_I, _I), _I, np.maximum, _SELECTS, [
        _R("tk::maximum({0}, {1})", 5, 4),
        _R("tk::larger({0}, {1})", 2, 4, tag="natural", only_if=_natural)]),
    Function("iminimum", (_I, _I), _I, np.minimum, _SELECTS, [_R("tk::minimum({0}, {1})", 5, 4)]),
    Function("iwhere", (_F, _I, _I), _I, m.where, (_DECIDES, _SELECTS, _SELECTS), [
        _R("tk::where({0}, {1}, {2})", 4, 4)]),
    Function("iand", (_I, _I), _I, np.bitwise_and, _MAGNIFIES, [_R("{0} & {1}", 1, 3)], span=INTEGERS),
    Function("ior", (_I, _I), _I, np.bitwise_or, _MAGNIFIES, [_R("{0} | {1}", 1, 3)], span=INTEGERS),
    Function("ixor", (_I, _I), _I, np.bitwise_xor, _MAGNIFIES, [_R("{0} ^ {1}", 1, 3)], span=INTEGERS),
    Function("ishl", (_I, _I), _I, np.left_shift, _MAGNIFIES, [_R("tk::shift_left({0}, {1})", 5, 4)],
        span=INTEGERS),
    Function("ishr", (_I, _I), _I, np.right_shift, _MAGNIFIES, [_R("tk::shift_right({0}, {1})", 12, 5)],
        span=INTEGERS),
    Function("inot", (_I,), _I, np.invert, _MAGNIFIES, [_R("~{0}", 1, 2)], span=INTEGERS),
    Function("icopy", (_I,), _I, np.asarray, _SELECTS, [_R("{0}", 0, 2)]),
    *(
        Function(name, (_I, _I), _F, m.int_mask(test), _DECIDES, [routine], span=MASK)
        for name, test, routine in (
            ("ilt", np.less, _R("tk::lt({0}, {1})", 9, 4)),
            ("ile", np.less_equal, _R("tk::le({0}, {1})", 10, 4)),
            ("igt", np.greater, _R("tk::lt({1}, {0})", 9, 4)),
            ("ige", np.greater_equal, _R("tk::le({1}, {0})", 10, 4)),
            ("ieq", np.equal, _R("tk::eq({0}, {1})", 6, 3)),
            ("ine", np.not_equal, _R("tk::ne({0}, {1})", 4, 3)),
        )
    ),
)
# fmt: on

FUNCTIONS = {function.name: function for function in _TABLE}
FORMS = {form.name: form for function in _TABLE for form in function.forms}

_FLOATS = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
_IDENTITIES = _FLOATS | {"iadd": 0, "imaximum": -(2**31), "iminimum": 2**31 - 1}

REDUCERS = {form.name: identity for name, identity in _IDENTITIES.items() for form in FUNCTIONS[name].forms}
"""The forms that can reduce, with their identities."""
