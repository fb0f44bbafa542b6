"""Every elementwise function: what it means, how it is spelled for the SFPU, and what that costs.

The spellings name routines in backends/tensix/include. benchmarks/sfpu_cycles.py compares the cycles and
registers with what the compiler emits; tests/metal/test_sfpu.py holds the routines to their errors. Those are
the largest seen on ttsim, with a margin. They hold for sines and cosines of up to 1e5, for divisors up to
2^126, and for dividends above TINY. The error of a fine power grows with its logarithm, to the bound given.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tkc.formats import DType
from tkc.rounding import Array

TINY = 1e-30
"""The SFPU flushes subnormals, also part way through a routine, so any result may be off by this much."""


class Accuracy(StrEnum):
    COARSE = "coarse"
    """A relative error of about 2e-4, for results that end in bf16."""
    FINE = "fine"
    """A few fp32 ulps."""


@dataclass(frozen=True)
class Routine:
    """One way to compute a function on a vector of 32 lanes."""

    spelling: str
    """A C++ expression, as a format string over the names of the operands."""
    cycles: int
    """Modelled, from the instructions emitted for Wormhole, stalls included."""
    registers: int
    """The most vector registers in use at once, counting operands that outlive the call."""
    error: float = 0.0
    """The result is within `error * abs(exact) + absolute_error` of the exact one."""
    absolute_error: float = 0.0
    pair: Routine | None = None
    """The same on two vectors at once, where that is quicker. Its registers are for operands that die."""
    is_one_mad: bool = False
    """A single multiply-add, whose second cycle any instruction that does not need its result can fill."""

    @property
    def least_cycles(self) -> float:
        """For each vector, when several go through a loop together."""
        return 1 if self.is_one_mad else self.pair.cycles / 2 if self.pair else self.cycles


@dataclass(frozen=True)
class Function:
    name: str
    operands: tuple[DType, ...]
    result: DType
    meaning: Callable[..., Array]
    """Broadcasts, and keeps the width of its floats."""
    fine: Routine
    coarse: Routine | None = None

    def routine(self, accuracy: Accuracy) -> Routine:
        return self.coarse if self.coarse and accuracy == Accuracy.COARSE else self.fine


def _erfc_of_magnitude(x: Array) -> Array:
    """erfc(|x|) in float64, as t * exp(p(t) - x * x) with t = 2 / (2 + |x|)."""
    magnitude = np.abs(x, dtype=np.float64)
    t = 2 / (2 + magnitude)
    return t * np.exp(np.polyval(_ERFC_EXPONENT, t) - np.square(np.minimum(magnitude, 30)))


def _fit_erfc_exponent() -> Array:
    t = 0.54 + 0.46 * np.cos(np.linspace(0, np.pi, 64))
    exponent = [math.log(math.erfc(x) / u) + x * x for u, x in zip(t, 2 / t - 2, strict=True)]
    return np.polyfit(t, exponent, 14)


_ERFC_EXPONENT = _fit_erfc_exponent()


def _erf(x: Array) -> Array:
    small = np.clip(x, -0.03, 0.03, dtype=np.float64)
    series = small * (1 - small * small * (1 / 3 - small * small / 10)) * (2 / math.sqrt(math.pi))
    return np.where(small == x, series, np.copysign(1 - _erfc_of_magnitude(x), x)).astype(np.result_type(x))


def _gelu(x: Array) -> Array:
    tail = _erfc_of_magnitude(np.multiply(x, math.sqrt(0.5), dtype=np.float64)) / 2
    return (np.maximum(x, 0) - np.minimum(np.abs(x), 64) * tail).astype(np.result_type(x))


def _sigmoid(x: Array) -> Array:
    one = np.result_type(x).type(1)
    with np.errstate(over="ignore"):
        return one / (one + np.exp(-x))


def _silu(x: Array) -> Array:
    real = np.result_type(x).type
    with np.errstate(over="ignore"):
        return np.maximum(x, real(-1000)) / (real(1) + np.exp(-x))


def _round_bf16(x: Array) -> Array:
    bits = np.asarray(x, np.float32).view(np.uint32)
    with np.errstate(over="ignore"):
        carried = bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))
    rounded = (carried & np.uint32(0xFFFF0000)).view(np.float32)
    return np.where(np.isnan(x), x, rounded)


def _to_int(x: Array) -> Array:
    """Truncates, and saturates outside the range of int32."""
    return np.clip(np.nan_to_num(np.asarray(x, np.float64)), -(2**31), 2**31 - 1).astype(np.int32)


def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


def _mask(test: Callable[..., Array]) -> Callable[..., Array]:
    """A test of floats that gives 0.0 or 1.0, as wide as its operands."""
    return lambda *operands: test(*operands).astype(np.result_type(*operands))


def _int_mask(test: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: test(*operands).astype(np.float32)


def _to_float(n: Array) -> Array:
    return np.asarray(n, np.float32)


def _rsqrt(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Rounded once. The SFPU keeps only a few more bits of the product, so cancelling magnifies its error."""
    return (np.multiply(a, b, dtype=np.float64) + c).astype(np.result_type(a, b, c))


def _relu(x: Array) -> Array:
    return np.maximum(x, np.result_type(x).type(0))


_F, _I = DType.F32, DType.I32
_ULP = 2.0**-23

# fmt: off
_TABLE = (
    Function("add", (_F, _F), _F, np.add, Routine("{0} + {1}", 2, 3, _ULP, is_one_mad=True)),
    Function("sub", (_F, _F), _F, np.subtract, Routine("tk::sub({0}, {1})", 2, 3, _ULP, is_one_mad=True)),
    Function("mul", (_F, _F), _F, np.multiply, Routine("tk::mul({0}, {1})", 2, 3, _ULP, is_one_mad=True)),
    Function("mad", (_F, _F, _F), _F, _multiply_add,
             Routine("tk::mad({0}, {1}, {2})", 2, 4, _ULP, is_one_mad=True)),
    Function("div", (_F, _F), _F, np.divide,
             Routine("tk::div_fine({0}, {1})", 22, 6, 2e-7),
             Routine("tk::div_coarse({0}, {1})", 16, 6, 7e-5)),
    Function("pow", (_F, _F), _F, np.power,
             Routine("tk::pow_fine({0}, {1})", 127, 6, 2e-5),
             Routine("tk::pow_coarse({0}, {1})", 107, 6, 1.5e-4)),
    Function("neg", (_F,), _F, np.negative, Routine("tk::negate({0})", 2, 2)),
    Function("abs", (_F,), _F, np.abs, Routine("tk::absolute({0})", 1, 2)),
    Function("floor", (_F,), _F, np.floor, Routine("tk::floor({0})", 14, 4)),
    Function("recip", (_F,), _F, np.reciprocal,
             Routine("tk::recip_fine({0})", 22, 5, 2e-7),
             Routine("tk::recip_coarse({0})", 14, 5, 7e-5)),
    Function("exp", (_F,), _F, np.exp,
             Routine("tk::exp_fine({0})", 38, 5, 2e-7),
             Routine("tk::exp_coarse({0})", 17, 5, 1.4e-4, pair=Routine("tk::exp_coarse({0}, {1})", 28, 7))),
    Function("log", (_F,), _F, np.log,
             Routine("tk::log_fine({0})", 51, 5, 2e-7),
             Routine("tk::log_coarse({0})", 39, 5, 7e-5)),
    Function("log1p", (_F,), _F, np.log1p,
             Routine("tk::log1p_fine({0})", 63, 6, 3e-7),
             Routine("tk::log1p_coarse({0})", 51, 6, 7e-5)),
    Function("sqrt", (_F,), _F, np.sqrt,
             Routine("tk::sqrt_fine({0})", 30, 5, 2e-7),
             Routine("tk::sqrt_coarse({0})", 21, 5, 7e-5)),
    Function("rsqrt", (_F,), _F, _rsqrt,
             Routine("tk::rsqrt_fine({0})", 33, 5, 2e-7),
             Routine("tk::rsqrt_coarse({0})", 27, 5, 7e-5)),
    Function("tanh", (_F,), _F, np.tanh,
             Routine("tk::tanh_fine({0})", 57, 6, 4e-7),
             Routine("tk::tanh_coarse({0})", 40, 6, 1.3e-4)),
    Function("erf", (_F,), _F, _erf,
             Routine("tk::erf_fine({0})", 64, 6, 4e-7),
             Routine("tk::erf_coarse({0})", 44, 6, 1.2e-4)),
    Function("sin", (_F,), _F, np.sin,
             Routine("tk::sin_fine({0})", 33, 5, 3e-7, 1e-9),
             Routine("tk::sin_coarse({0})", 30, 5, 2e-6, 1e-9)),
    Function("cos", (_F,), _F, np.cos,
             Routine("tk::cos_fine({0})", 37, 5, 3e-7, 1e-9),
             Routine("tk::cos_coarse({0})", 34, 5, 2e-6, 1e-9)),
    Function("sigmoid", (_F,), _F, _sigmoid,
             Routine("tk::sigmoid_fine({0})", 58, 6, 3e-7),
             Routine("tk::sigmoid_coarse({0})", 31, 5, 2e-4)),
    Function("silu", (_F,), _F, _silu,
             Routine("tk::silu_fine({0})", 64, 6, 3e-7),
             Routine("tk::silu_coarse({0})", 32, 6, 2e-4)),
    Function("gelu", (_F,), _F, _gelu,
             Routine("tk::gelu_fine({0})", 70, 6, 4e-7, 2e-8),
             Routine("tk::gelu_coarse({0})", 38, 6, 2e-4, 2e-7)),
    Function("relu", (_F,), _F, _relu, Routine("tk::relu({0})", 2, 2)),
    Function("maximum", (_F, _F), _F, np.maximum, Routine("tk::maximum({0}, {1})", 2, 4)),
    Function("minimum", (_F, _F), _F, np.minimum, Routine("tk::minimum({0}, {1})", 2, 4)),
    Function("where", (_F, _F, _F), _F, _where, Routine("tk::where({0}, {1}, {2})", 4, 4)),
    Function("lt", (_F, _F), _F, _mask(np.less), Routine("tk::lt({0}, {1})", 8, 4)),
    Function("le", (_F, _F), _F, _mask(np.less_equal), Routine("tk::le({0}, {1})", 19, 5)),
    Function("gt", (_F, _F), _F, _mask(np.greater), Routine("tk::lt({1}, {0})", 8, 4)),
    Function("ge", (_F, _F), _F, _mask(np.greater_equal), Routine("tk::le({1}, {0})", 19, 5)),
    Function("eq", (_F, _F), _F, _mask(np.equal), Routine("tk::eq({0}, {1})", 13, 4)),
    Function("ne", (_F, _F), _F, _mask(np.not_equal), Routine("tk::ne({0}, {1})", 13, 4)),
    Function("and", (_F, _F), _F, _mask(np.logical_and), Routine("tk::both({0}, {1})", 1, 3)),
    Function("or", (_F, _F), _F, _mask(np.logical_or), Routine("tk::either({0}, {1})", 1, 3)),
    Function("not", (_F,), _F, _mask(np.logical_not), Routine("tk::sub(1.0f, {0})", 2, 2)),
    Function("round_bf16", (_F,), _F, _round_bf16, Routine("tk::round_bf16({0})", 8, 3)),
    Function("copy", (_F,), _F, np.asarray, Routine("{0}", 0, 2)),
    Function("to_float", (_I,), _F, _to_float, Routine("tk::to_float({0})", 6, 3)),
    Function("to_int", (_F,), _I, _to_int, Routine("tk::to_int({0})", 19, 4)),
    Function("iadd", (_I, _I), _I, np.add, Routine("{0} + {1}", 1, 3)),
    Function("isub", (_I, _I), _I, np.subtract, Routine("{0} - {1}", 1, 3)),
    Function("imul", (_I, _I), _I, np.multiply, Routine("tk::imul({0}, {1})", 63, 6)),
    Function("ineg", (_I,), _I, np.negative, Routine("-{0}", 1, 2)),
    Function("iabs", (_I,), _I, np.abs, Routine("tk::absolute({0})", 1, 2)),
    Function("imaximum", (_I, _I), _I, np.maximum, Routine("tk::maximum({0}, {1})", 5, 4)),
    Function("iminimum", (_I, _I), _I, np.minimum, Routine("tk::minimum({0}, {1})", 5, 4)),
    Function("iwhere", (_F, _I, _I), _I, _where, Routine("tk::where({0}, {1}, {2})", 4, 4)),
    Function("iand", (_I, _I), _I, np.bitwise_and, Routine("{0} & {1}", 1, 3)),
    Function("ior", (_I, _I), _I, np.bitwise_or, Routine("{0} | {1}", 1, 3)),
    Function("inot", (_I,), _I, np.invert, Routine("~{0}", 1, 2)),
    Function("icopy", (_I,), _I, np.asarray, Routine("{0}", 0, 2)),
    Function("ilt", (_I, _I), _F, _int_mask(np.less), Routine("tk::lt({0}, {1})", 9, 4)),
    Function("ile", (_I, _I), _F, _int_mask(np.less_equal), Routine("tk::le({0}, {1})", 10, 4)),
    Function("igt", (_I, _I), _F, _int_mask(np.greater), Routine("tk::lt({1}, {0})", 9, 4)),
    Function("ige", (_I, _I), _F, _int_mask(np.greater_equal), Routine("tk::le({1}, {0})", 10, 4)),
    Function("ieq", (_I, _I), _F, _int_mask(np.equal), Routine("tk::eq({0}, {1})", 6, 3)),
    Function("ine", (_I, _I), _F, _int_mask(np.not_equal), Routine("tk::ne({0}, {1})", 4, 3)),
)
# fmt: on

FUNCTIONS = {function.name: function for function in _TABLE}

REDUCERS: dict[str, float | int] = {
    "add": 0.0,
    "maximum": -math.inf,
    "minimum": math.inf,
    "iadd": 0,
    "imaximum": -(2**31),
    "iminimum": 2**31 - 1,
}
"""The functions that can reduce, with their identities. In C++ the operation is `tk::op::NAME`."""

FOLD_CYCLES = {"rows": 115, "cols": 268}
"""Modelled cycles for `tk::fold_rows` and `tk::fold_cols` to add up one tile."""

SPREAD_CYCLES = {"rows": 53, "cols": 183}
"""Modelled cycles for `tk::spread_rows` and `tk::spread_cols` on one tile."""

TAKE_ROWS_CYCLES = {"call": 12, "strip": 5, "row": 1, "part": 2, "at run time": 748}
"""Modelled cycles for `tk::take_rows`: for each strip of four rows that it reads, and each row that it
stores. From a start that is known only at run time, every instruction counts, though some are skipped.
`tk::repeat_rows` also tests for each part."""

JOIN_ROWS_CYCLES = 84
"""Modelled cycles for `tk::join_rows` on one tile."""

BUTTERFLIES_CYCLES = {2: 244, 4: 564}
"""Modelled cycles for `tk::butterflies` on one run of tiles, by radix."""

MASK_CYCLES = 134
"""Modelled cycles for `tk::mask` on a tile that crosses the limit."""

COMBINE_CYCLES = 26
"""Modelled cycles that the loop of `tk::combine` adds to those of its body."""

ENTRY_CYCLES = 12
"""Modelled cycles for tt-metal's code to point the SFPU at a slot and to leave again, and for the call."""

LANE_CYCLES = 10
"""Modelled cycles per vector for `tk::lane_row` or `tk::lane_col`."""
