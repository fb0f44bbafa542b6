"""Arrays in which each element has a bound on its error.

Such an array is complex: the real part is the reference's value, and the imaginary part is how far from it a
correct result may lie. So numpy's indexing, joining and broadcasting move both, and anything exact is
promoted to an error of 0. A NaN or an infinity must be matched. An element whose error is infinite is *lost*:
it may be anything.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from tkc.base.formats import FACE, GREATEST_FLOAT, LEAST_NORMAL, DType
from tkc.base.rounding import Array, round_to

DOUBTFUL_MASK, DOUBTFUL_INTEGER = np.dtype(np.complex64), np.dtype(np.clongdouble)
"""The types of a mask and of an i32 with some inexact elements."""

_GRAINS = [2.0**-n for n in range(10)]


def value_of(x: Any) -> Array:
    return x.real


def error_of(x: Any) -> Array:
    return x.imag


def is_lost(x: Array) -> Array:
    return np.isinf(error_of(x))


def outside(actual: Array, wanted: Array) -> Array:
    """Which elements of a result are wrong."""
    with np.errstate(invalid="ignore"):
        is_near = np.abs(actual - value_of(wanted)) <= error_of(wanted)
    return ~(is_near | _same(actual, value_of(wanted)) | is_lost(wanted))


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def as_bounded(x: Any) -> Array:
    return np.asarray(x, np.complex128)


def bounded(value: Any, error: Any, lost: Any = False) -> Array:
    """What is surely too large for float32 is infinite, and what may be is lost."""
    result = np.empty(np.broadcast(value, error, lost).shape, np.complex128)
    overflows = np.abs(value) - error > GREATEST_FLOAT * (1 + 2.0**-7)
    may_overflow = np.abs(value) + error > GREATEST_FLOAT * (1 - 2.0**-7 * (np.asarray(error) > 0))
    lost = lost | ~np.isfinite(error) | (may_overflow & ~overflows)
    parts = result[..., None].view(np.float64)
    parts[..., 0] = np.where(lost, 0, np.where(overflows, np.inf * np.where(value < 0, -1, 1), value))
    parts[..., 1] = np.where(lost, np.inf, np.where(overflows | np.isnan(value), 0, error))
    return result


def looser(x: Array, error: Any = 0, lost: Any = False) -> Array:
    return bounded(value_of(x), error_of(x) + error, lost)


def size_of(x: Array) -> Array:
    """The greatest magnitude that `x` may have. A special value is never rounded, so it counts as 0."""
    return np.where(np.isfinite(value_of(x)), np.abs(value_of(x)), 0) + error_of(x)


def may_be_zero(x: Array) -> Array:
    return np.abs(value_of(x)) <= error_of(x)


def flushing(x: Array) -> Array:
    """What arithmetic may lose by taking a subnormal for 0."""
    return np.where(np.abs(value_of(x)) - error_of(x) < LEAST_NORMAL, np.minimum(size_of(x), LEAST_NORMAL), 0)


def is_exact_in(x: Array, dtype: DType) -> Array:
    return (error_of(x) == 0) & _same(round_to(value_of(x), dtype), value_of(x))


def grain_of(x: Array) -> float:
    """The largest power of two, up to 1, of which each element is exactly a multiple; 0 if there is none."""
    if np.any(error_of(x)) or not np.all(np.isfinite(x)):
        return 0
    return next((grain for grain in _GRAINS if not np.any(value_of(x) % grain)), 0)


def at_corners(function: Callable[..., Any], *operands: Array) -> Array:
    """A function that is monotone in each operand has its extremes at the ends of their intervals."""
    value, error = function(*(value_of(x) for x in operands)), np.zeros(())
    for corner in product(*((value_of(x) - error_of(x), value_of(x) + error_of(x)) for x in operands)):
        other = function(*corner)
        error = np.maximum(error, np.where(_same(other, value), 0, np.abs(other - value)))
    # An operand that is lost may be NaN, which even a bounded function passes on.
    return bounded(value, error, np.isinf(sum(error_of(x) for x in operands)))


def block_float(x: Array, dtype: DType, by_bf16: Any = False) -> Array:
    """The host rounds, and the packer may cut short, to a step that the largest of 16 neighbours sets.

    What goes `by_bf16`, in 16-bit DST, is rounded twice, and may end at the step on either side of it.
    """
    value, error = np.atleast_1d(value_of(x), error_of(x))

    def exponents(sizes: Array) -> Array:
        starts = list(range(0, sizes.shape[-1], FACE))
        largest = np.maximum(np.maximum.reduceat(sizes, starts, axis=-1), LEAST_NORMAL)
        return np.floor(np.log2(largest)).repeat(FACE, axis=-1)[..., : sizes.shape[-1]]

    # The packer first rounds to 7 bits, which may raise the exponent and moves a tie.
    raised = (np.abs(value) + error) * (1 + 2.0**-7 + by_bf16 * 2.0**-8)
    least, most = exponents(np.abs(value) - error), exponents(raised)
    step, nudge = 2.0 ** (most - (6 if dtype is DType.BFP8 else 2)), 2.0 ** (most - 7.5)
    low = np.minimum(np.trunc((value - error) / step), np.rint((value - error - nudge) / step)) * step
    high = np.maximum(np.trunc((value + error) / step), np.rint((value + error + nudge) / step)) * step
    low = np.where(by_bf16, np.floor((value - error) / step) * step, low)
    high = np.where(by_bf16, np.ceil((value + error) / step) * step, high)
    is_known = (least == most) & (step > LEAST_NORMAL)
    unknown = np.where(np.abs(value) + error == 0, 0, error + step + LEAST_NORMAL)
    return bounded(
        np.where(is_known, (low + high) / 2, value),
        np.where(is_known, (high - low) / 2, unknown),
        ~(most < 128),
    ).reshape(x.shape)
