"""The float64 reference, with a bound on the error of each element carried along.

An inexact tensor is a complex array: the real part is the reference's value, and the imaginary part is how
far from it a correct result may lie. So numpy's indexing, joining and broadcasting move both, and anything
exact is promoted to an error of 0. A mask with doubtful elements is `complex64`. The bounds follow from the
source and the precision mode alone, never from the compiled program.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tkc.dialects.functions import FUNCTIONS, TINY, Accuracy
from tkc.driver import Job
from tkc.formats import FACE, TILE, DType, Precision, ceil_div
from tkc.reference import MEANINGS, Meanings, evaluate
from tkc.rounding import Array, round_to

_BF16, _TF32, _F32 = 2.0**-8, 2.0**-9, 2.0**-23
"""Relative errors of holding a value in each format. The FPU cuts a right operand to 9 fraction bits."""

_FPU_SUM = 2.0**-8
"""The FPU rounds each of 8 products to 10 fraction bits below the largest."""

_HUGE, _LARGEST_ANGLE = 2.0**31, 1e5
"""Nothing is promised beyond these: an inexact i32 may have wrapped, and a sine has lost its argument."""

_GRAINS = [2.0**-n for n in range(10)]

_ROUTINES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MONOTONE = ("neg", "exp", "log", "log1p", "sqrt", "rsqrt", "floor", "tanh", "erf", "sigmoid", "relu")
_STEEPEST = {"abs": 1.0, "sin": 1.0, "cos": 1.0, "silu": 1.1, "gelu": 1.13}
_KEEP_INTEGERS = ("+", "-", "*", "**", "neg", "abs", "maximum", "minimum", "where", *_COMPARISONS)


def expected(job: Job, inputs: Mapping[str, Array], scalars: Mapping[str, float]) -> dict[str, Array]:
    """Each result as it is stored: its value, plus `1j` times its tolerance."""
    results = {each.name: each.dtype for each in job.kernel.inouts + job.kernel.outputs}
    bounds = _Bounds(
        job.options.precision,
        has_wide_results=any(dtype.is_32_bit for dtype in results.values()),
        has_block_floats=any(dtype in job.source.text for dtype in (DType.BFP8, DType.BFP4)),
    )
    # The smallest blocks make the most roundings.
    values = evaluate(job.source, job.kernel, job.dims, inputs, scalars, TILE, bounds.meanings())
    with np.errstate(all="ignore"):
        return {name: _complex(bounds.cast(values[name], dtype)) for name, dtype in results.items()}


def value_of(x: Any) -> Array:
    return x.real


def error_of(x: Any) -> Array:
    return x.imag


def outside(actual: Array, wanted: Array) -> Array:
    """Which elements of a result are wrong."""
    with np.errstate(invalid="ignore"):
        is_near = np.abs(actual - value_of(wanted)) <= error_of(wanted)
    return ~(is_near | (actual == value_of(wanted)) | np.isinf(error_of(wanted)))


def _complex(x: Any) -> Array:
    return np.asarray(x, np.complex128)


def _bounded(value: Any, error: Any) -> Array:
    result = np.empty(np.broadcast(value, error).shape, np.complex128)
    is_lost = np.isnan(value) | np.isnan(error) | (np.isfinite(value) & (np.abs(value) + error > _HUGE))
    parts = result[..., None].view(np.float64)
    parts[..., 0], parts[..., 1] = np.where(is_lost, 0, value), np.where(is_lost, np.inf, error)
    return result


def _size(x: Array) -> Array:
    """The greatest magnitude that `x` may have. An infinity is never rounded, so it counts as 0."""
    return np.where(np.isinf(value_of(x)), 0, np.abs(value_of(x))) + error_of(x)


def _is_exact_in(x: Array, dtype: DType) -> Array:
    return (error_of(x) == 0) & (round_to(value_of(x), dtype) == value_of(x))


def _grain(x: Array) -> float:
    """The largest power of two, up to 1, of which each element is exactly a multiple; 0 if there is none."""
    if np.any(error_of(x)) or np.any(np.isinf(x)):
        return 0
    return next((grain for grain in _GRAINS if not np.any(value_of(x) % grain)), 0)


def _at_corners(function: Callable[..., Any], *operands: Array) -> Array:
    """A function that is monotone in each operand has its extremes at the ends of their intervals."""
    value, error = function(*(value_of(x) for x in operands)), np.zeros(())
    for corner in product(*((value_of(x) - error_of(x), value_of(x) + error_of(x)) for x in operands)):
        other = function(*corner)
        error = np.maximum(error, np.where(other == value, 0, np.abs(other - value)))
    # An operand that is lost may be NaN, which even a bounded function passes on.
    return _bounded(value, np.where(np.isinf(sum(error_of(x) for x in operands)), np.inf, error))


def _mask(value: Array, is_doubtful: Array) -> Array:
    return np.asarray(value + 1j * is_doubtful, np.complex64) if np.any(is_doubtful) else np.asarray(value)


def _logic(name: str, *operands: Any) -> Any:
    if not any(map(np.iscomplexobj, operands)):
        return MEANINGS[name](*operands)
    is_mask = all(np.asarray(x).dtype.name in ("bool", "complex64") for x in operands)
    value = MEANINGS[name](*(value_of(_complex(x)).astype(bool if is_mask else np.int64) for x in operands))
    is_doubtful = np.asarray(sum(error_of(_complex(x)) for x in operands)) > 0
    return _mask(value, is_doubtful) if is_mask else _bounded(value, np.where(is_doubtful, np.inf, 0))


class _Bounds:
    def __init__(self, precision: Precision, has_wide_results: bool, has_block_floats: bool) -> None:
        is_fast = precision is Precision.FAST
        is_wide = not is_fast and (precision is Precision.EXACT or has_wide_results)
        self.held, self.unit = (DType.BF16, _BF16) if is_fast else (DType.F32, _F32)
        self.accuracy = Accuracy.FINE if is_wide else Accuracy.COARSE
        self.operand_error = _TF32 if is_wide else _BF16
        # The partial products that HiFi3, HiFi2 and LoFi leave out.
        self.fidelity_error = 2.0**-10 + is_fast * (2.0**-6 + has_block_floats * 2.0**-4)
        self.additions = 0
        """The most roundings of a running total in any product so far."""
        self.swings: list[tuple[Array, Array]] = []
        """Each exact product, with how far from 0 its running total may go."""

    def meanings(self) -> Meanings:
        rules: dict[str, Callable[..., Any]] = {
            **{name: partial(self.monotone, name) for name in (*_MONOTONE, "*", "-", "maximum", "minimum")},
            **{name: partial(self.smooth, name) for name in _STEEPEST},
            **{name: partial(self.compare, name) for name in _COMPARISONS},
            "+": self.add,
            "/": self.divide,
            "**": self.power,
            "@": self.matmul,
            "where": self.where,
        }
        return {
            **MEANINGS,
            **{name: partial(self.apply, name, rule) for name, rule in rules.items()},
            **{name: partial(self.reduce, name) for name in ("sum", "mean", "max", "min")},
            **{name: partial(_logic, name) for name in "&|~"},
            "cast": self.cast,
        }

    def apply(self, name: str, rule: Callable[..., Any], *operands: Any) -> Any:
        """Arithmetic on i32 is exact, and that on literals and scalars is done in float64."""
        kinds = {np.asarray(x).dtype.kind for x in operands}
        is_integer = name in _KEEP_INTEGERS and "i" in kinds and kinds <= {"i", "b"}
        is_integer &= any(not isinstance(x, int) and np.asarray(x).dtype.kind == "i" for x in operands)
        is_on_host = all(isinstance(x, int | float) for x in operands)
        if is_integer or is_on_host:
            result = MEANINGS[name](*operands)
            return np.asarray(result).item() if is_on_host else result
        return rule(*map(self.load, operands))

    def load(self, operand: Any) -> Array:
        """Any operand may have been through DST or a temporary."""
        x = _complex(operand)
        if self._swing(x) is not None:
            return x
        return _bounded(
            value_of(x), error_of(x) + np.where(_is_exact_in(x, self.held), 0, self.unit * _size(x))
        )

    def _swing(self, x: Array) -> Array | None:
        return next((swing for product, swing in self.swings if product is x), None)

    def computed(self, name: str, x: Array) -> Array:
        """With the error of the SFPU's routine. Adding and multiplying are exact if their result fits."""
        routine = FUNCTIONS[_ROUTINES.get(name, name)].routine(self.accuracy)
        if not routine.error:
            return x
        error = routine.error * _size(x) + routine.absolute_error + TINY
        is_exact = _is_exact_in(x, DType.F32) & (name in "+-*")
        return _bounded(value_of(x), error_of(x) + np.where(is_exact, 0, error))

    def monotone(self, name: str, *operands: Array) -> Array:
        return self.computed(name, _at_corners(MEANINGS[name], *operands))

    def smooth(self, name: str, x: Array) -> Array:
        is_lost = (name in ("sin", "cos")) & (np.abs(value_of(x)) > _LARGEST_ANGLE)
        error = np.where(is_lost, np.inf, error_of(x) * _STEEPEST[name])
        return self.computed(name, _bounded(MEANINGS[name](value_of(x)), error))

    def add(self, a: Array, b: Array) -> Array:
        """A product may be added up on top of the other operand."""
        total = self.monotone("+", a, b)
        size = sum(_size(x) if (swing := self._swing(x)) is None else swing for x in (a, b))
        is_exact = size * self.unit <= min(_grain(a), _grain(b))
        error = np.where(is_exact, 0, self.additions * self.unit * size)
        return _bounded(value_of(total), error_of(total) + error)

    def divide(self, a: Array, b: Array) -> Array:
        """Perhaps as a product with the reciprocal."""
        inverse = self.computed("recip", _at_corners(np.reciprocal, b))
        inverse = _bounded(
            value_of(inverse), np.where(np.abs(value_of(b)) > error_of(b), error_of(inverse), np.inf)
        )
        return self.monotone("*", a, self.load(inverse))

    def power(self, base: Array, exponent: Array) -> Array:
        n = value_of(exponent).item() if exponent.ndim == 0 and error_of(exponent) == 0 else math.inf
        if not (abs(n) <= 16 and n == int(n)):
            return self.monotone("**", base, exponent)
        result = _complex(np.ones(base.shape))
        for _ in range(abs(int(n))):
            result = self.load(self.monotone("*", result, base))
        return self.divide(_complex(1), result) if n < 0 else result

    def compare(self, name: str, a: Array, b: Array) -> Array:
        error = error_of(a) + error_of(b)
        return _mask(
            MEANINGS[name](value_of(a), value_of(b)),
            (error > 0) & ~(np.abs(value_of(a) - value_of(b)) > error),
        )

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        is_doubtful = (error_of(condition) > 0) & (np.abs(value_of(condition)) <= error_of(condition))
        chosen, other = np.where(value_of(condition) != 0, a, b), np.where(value_of(condition) != 0, b, a)
        either = np.maximum(error_of(chosen), np.abs(value_of(other) - value_of(chosen)) + error_of(other))
        return _bounded(value_of(chosen), np.where(is_doubtful, either, error_of(chosen)))

    def matmul(self, a: Array, b: Array) -> Array:
        additions = 2 * ceil_div(a.shape[-1], FACE) + 2
        self.additions = max(self.additions, additions)
        value, size = value_of(a) @ value_of(b), np.abs(value_of(a)) @ np.abs(value_of(b))
        # Operands of four bits are exact at every fidelity. So is the sum of their terms, in any order, if
        # that of the positive ones fits, and that of the negative ones.
        swing, grains = (size + np.abs(value)) / 2, (_grain(a), _grain(b))
        are_short = all(np.all(_size(x) <= 16 * grain) for x, grain in zip((a, b), grains, strict=True))
        if all(grains) and are_short and np.all(swing * self.unit <= math.prod(grains)):
            self.swings.append((exact := _bounded(value, 0), swing))
            return exact
        left, right = (
            _size(x) * (1 + np.where(_is_exact_in(x, DType.BF16), 0, self.operand_error)) for x in (a, b)
        )
        relative = _FPU_SUM + self.fidelity_error + additions * self.unit
        return _bounded(
            value, np.where(np.isinf(size), np.inf, (left @ right) * (1 + relative) - size + TINY)
        )

    def reduce(self, name: str, operand: Any, axis: Any = None, keepdims: Any = False) -> Array:
        function = partial(MEANINGS[name], axis=axis, keepdims=keepdims)
        kind = np.asarray(operand).dtype.kind
        if kind == "i" and name != "mean":
            return function(operand)
        x = self.load(operand)
        result = _bounded(function(value_of(x)), 0)
        ends = (np.abs(function(value_of(x) + sign * error_of(x)) - value_of(result)) for sign in (1, -1))
        error = np.where(MEANINGS["max"](error_of(x), axis, keepdims) == 0, 0, np.maximum(*ends))
        error = np.where(np.isinf(MEANINGS["max"](error_of(x), axis, keepdims)), np.inf, error)
        if name in ("max", "min"):
            return _bounded(value_of(result), error)
        size = function(_size(x))
        if name == "sum" and (grain := _grain(x)) and np.all(size * self.unit <= grain):
            return result
        # Whole tiles are added one after another, and then one tile is folded in fp32.
        axes = range(x.ndim) if axis is None else [int(n) % x.ndim for n in np.atleast_1d(axis)]
        sizes = [(x.shape[n], n >= x.ndim - 2 and x.shape[n] > 8) for n in axes]
        steps = math.prod(ceil_div(size, TILE) if is_tiled else size for size, is_tiled in sizes)
        relative = (steps + 3) * self.unit + TILE * _F32
        if name == "mean":
            relative += self.unit + FUNCTIONS["recip"].routine(self.accuracy).error
        return _bounded(value_of(result), error + relative * size)

    def cast(self, operand: Any, dtype: DType) -> Array:
        given = np.asarray(operand)
        if given.dtype == np.float32:
            return _complex(given)  # One of the kernel's inputs.
        if dtype is DType.I32 and given.dtype.kind in "ib":
            return given.astype(np.int64)
        x = self.load(given)
        if dtype is DType.I32:
            whole = _at_corners(np.trunc, x)
            is_doubtful = np.any(error_of(whole)) or np.any(np.isinf(whole))
            return whole if is_doubtful else value_of(whole).astype(np.int64)
        if dtype.is_block_float:
            return _block_float(x, dtype)
        if dtype is DType.BF16:
            # A tie may go either way.
            x = _bounded(value_of(x), error_of(x) + _F32 * _size(x))
            return _at_corners(lambda end: round_to(end, DType.BF16).astype(np.float64), x)  # pyright: ignore
        return x


def _block_float(x: Array, dtype: DType) -> Array:
    """The host rounds, and the packer may cut short, to a step that the largest of 16 neighbours sets."""
    value, error = np.atleast_1d(value_of(x), error_of(x))

    def exponents(sizes: Array) -> Array:
        starts = list(range(0, sizes.shape[-1], FACE))
        largest = np.maximum.reduceat(sizes, starts, axis=-1)
        return np.floor(np.log2(np.maximum(largest, TINY))).repeat(FACE, axis=-1)[..., : sizes.shape[-1]]

    # The packer first rounds to 7 bits, which may raise the exponent and moves a tie.
    least, most = exponents(np.abs(value) - error), exponents((np.abs(value) + error) * (1 + 2.0**-7))
    step, nudge = 2.0 ** (most - (6 if dtype is DType.BFP8 else 2)), 2.0 ** (most - 7.5)
    low = np.minimum(np.trunc((value - error) / step), np.rint((value - error - nudge) / step)) * step
    high = np.maximum(np.trunc((value + error) / step), np.rint((value + error + nudge) / step)) * step
    is_known = (least == most) & np.isfinite(most) & (step > TINY)
    unknown = np.where(np.abs(value) + error == 0, 0, error + step + TINY)
    return _bounded(
        np.where(is_known, (low + high) / 2, value), np.where(is_known, (high - low) / 2, unknown)
    ).reshape(x.shape)
