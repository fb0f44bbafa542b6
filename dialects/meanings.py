"""The elementwise functions that numpy lacks. Each broadcasts, and keeps the width of its floats."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tkc.base.formats import DType
from tkc.base.rounding import BF16_BITS, Array, round_away, round_to, truncate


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


def erf(x: Array) -> Array:
    small = np.clip(x, -0.03, 0.03, dtype=np.float64)
    series = small * (1 - small * small * (1 / 3 - small * small / 10)) * (2 / math.sqrt(math.pi))
    return np.where(small == x, series, np.copysign(1 - _erfc_of_magnitude(x), x)).astype(np.result_type(x))


def gelu(x: Array) -> Array:
    tail = _erfc_of_magnitude(np.multiply(x, math.sqrt(0.5), dtype=np.float64)) / 2
    return (np.maximum(x, 0) - np.minimum(np.abs(x), 64) * tail).astype(np.result_type(x))


def sigmoid(x: Array) -> Array:
    one = np.result_type(x).type(1)
    with np.errstate(over="ignore"):
        return one / (one + np.exp(-x))


def silu(x: Array) -> Array:
    real = np.result_type(x).type
    with np.errstate(over="ignore"):
        return np.maximum(x, real(-1000)) / (real(1) + np.exp(-x))


def round_bf16(x: Array) -> Array:
    return round_to(x, DType.BF16).astype(np.result_type(x), copy=False)


def round_ties_away(x: Array) -> Array:
    return np.where(np.isnan(x), x, round_away(np.asarray(x, np.float32), BF16_BITS))


def truncate_bf16(x: Array) -> Array:
    return np.where(np.isnan(x), x, truncate(np.asarray(x, np.float32), BF16_BITS))


def quotient(a: Array, b: Array, inverse: Array) -> Array:
    """`a / b`, given `1 / b`."""
    return np.where(np.isnan(inverse), inverse, a / b)


def to_int(x: Array) -> Array:
    """Truncates, and saturates outside the range of int32."""
    return np.clip(np.nan_to_num(np.asarray(x, np.float64)), -(2**31), 2**31 - 1).astype(np.int32)


def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


def mask(test: Callable[..., Array]) -> Callable[..., Array]:
    """A test of floats that gives 0.0 or 1.0, as wide as its operands."""
    return lambda *operands: test(*operands).astype(np.result_type(*operands))


def int_mask(test: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: test(*operands).astype(np.float32)


def to_float(n: Array) -> Array:
    return np.asarray(n, np.float32)


def rsqrt(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


def multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Rounded once. The SFPU keeps only a few more bits of the product, so cancelling magnifies its error.
    A product whose exponents alone add up to an overflow is infinite, whatever is added to it."""
    product = np.multiply(a, b, dtype=np.float64)
    if (np.abs(product) >= 2.0**128).any():
        product = np.where(np.frexp(a)[1] + np.frexp(b)[1] >= 130, np.copysign(np.inf, product), product)
    return (product + c).astype(np.result_type(a, b, c))


def relu(x: Array) -> Array:
    return np.maximum(x, np.result_type(x).type(0))


def carry(x: Array, half: Array) -> Array:
    """Only the top half of its bits count, as a verbatim store takes them. `half` is half of their last."""
    return round_ties_away(np.broadcast_arrays(x, half)[0])


HALVINGS = 256
"""What a rate of 1 means to `exp_at_rate`. The SFPU's routine wants it so."""


def exp_at_rate(x: Array, rate: Array) -> Array:
    return np.exp2(x * rate * HALVINGS)


def floor_divide(a: Array, b: Array) -> Array:
    """It is 0 where `b` is."""
    with np.errstate(all="ignore"):
        return np.floor_divide(a, b)


def modulo(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.mod(a, b)


INFINITE_ORDINAL, NAN_ORDINAL = 0x7F800000, 0x7FC00000


def ordinal(x: Array) -> Array:
    """A whole number that sorts as the float does. Both zeros have the same, and every NaN has the last."""
    x = np.asarray(x, np.float32)
    size = np.abs(x).view(np.int32)
    return np.where(np.isnan(x), np.int32(NAN_ORDINAL), np.where(np.signbit(x), -size, size))


def half_ordinal(x: Array) -> Array:
    """It loses nothing of a bf16, and leaves 15 bits free at the bottom and one at the top."""
    return np.sign(whole := ordinal(x)) * (np.abs(whole) >> 1)


def from_ordinal(n: Array) -> Array:
    n = np.asarray(n, np.int32)
    return (np.abs(n) | n & np.int32(-(2**31))).view(np.float32)
