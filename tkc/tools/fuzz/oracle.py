"""The float64 reference, with a bound on the error of each element carried along.

The bounds follow from the source, the data and the precision mode alone, never from the compiled program.

What each operation adds:
- i32 arithmetic, indexing, and sums and products of small whole numbers: nothing. One case in three has such
  data.
- An elementwise function: the error that `dialects/functions.py` lists for its routine.
- A sum: one rounding of the sum of magnitudes for each tile added.
- A product: about 2^-8 of the sum of the terms' magnitudes, more for inexact operands or at `fast`, and
  fp32's roundings at `exact`.
- A NaN or an infinity: nothing, but under the exceptions of docs/precision.md, where it may be anything.
- A comparison or `where`: either answer, for the elements whose bounds overlap.
- Rounding: both ends are rounded, so most bf16 elements must match exactly. For a block float they are also
  cut short, as the packer may.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tkc.base.formats import FACE, GREATEST_FLOAT, LEAST_NORMAL, TILE, DType, Precision, ceil_div
from tkc.base.rounding import Array, round_to, truncate
from tkc.dialects.forms import FINE_ERROR
from tkc.dialects.functions import FUNCTIONS
from tkc.frontends.reference import MEANINGS, Meanings, evaluate
from tkc.runtime.driver import Job
from tkc.tools.fuzz.bounded import (
    DOUBTFUL_INTEGER,
    DOUBTFUL_MASK,
    as_bounded,
    at_corners,
    block_float,
    bounded,
    error_of,
    flushing,
    grain_of,
    is_exact_in,
    is_lost,
    looser,
    may_be_zero,
    size_of,
    value_of,
)
from tkc.tools.fuzz.composites import Composites

_BF16, _F32 = 2.0**-8, 2.0**-23
"""Relative errors of holding a value in each format."""

_FPU_SUM = 2.0**-8
"""The FPU rounds each of 8 products to 10 fraction bits below the largest."""

_FPU_PAIR = 2.0**-10
"""Of a sum or a product of two bf16 numbers on the FPU, relatively."""

_ROUTINES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_STEEPEST = {"abs": 1.0, "sin": 1.0, "cos": 1.0, "silu": 1.1, "gelu": 1.13}
_MONOTONE = {*(MEANINGS.keys() & FUNCTIONS.keys()), "*", "-"} - {*_STEEPEST, "where"}
_KEEP_INTEGERS = ("+", "-", "*", "**", "neg", "abs", "maximum", "minimum", "where", *_COMPARISONS)


def expected(job: Job, inputs: Mapping[str, Array], scalars: Mapping[str, float]) -> dict[str, Array]:
    """Each result as it is stored: its value, plus `1j` times its tolerance."""
    results = {each.name: each.dtype for each in job.kernel.inouts + job.kernel.outputs}
    wanted: dict[str, Array] = {}
    for is_wide in {dtype.is_32_bit for dtype in results.values()}:
        bounds = _Bounds(job.options.precision, is_wide)
        # The smallest blocks make the most roundings.
        values = evaluate(job.source, job.kernel, job.dims, inputs, scalars, TILE, bounds.meanings())
        with np.errstate(all="ignore"):
            own = (name for name, dtype in results.items() if dtype.is_32_bit == is_wide)
            wanted |= {name: as_bounded(bounds.cast(values[name], results[name])) for name in own}
    return wanted


def _mask(value: Array, is_doubtful: Array) -> Array:
    return np.asarray(value + 1j * is_doubtful, DOUBTFUL_MASK) if np.any(is_doubtful) else np.asarray(value)


def _is_whole(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "ib" or np.asarray(x).dtype in (DOUBTFUL_MASK, DOUBTFUL_INTEGER)


def _integer(x: Array) -> Array:
    """Beyond 32 bits it has wrapped, by how much is not known."""
    return looser(x, lost=size_of(x) >= 2.0**31).astype(DOUBTFUL_INTEGER)


def _logic(name: str, *operands: Any) -> Any:
    if not any(map(np.iscomplexobj, operands)):
        return MEANINGS[name](*operands)
    is_mask = all(np.asarray(x).dtype in (np.dtype(bool), DOUBTFUL_MASK) for x in operands)
    value = MEANINGS[name](*(value_of(as_bounded(x)).astype(bool if is_mask else np.int64) for x in operands))
    is_doubtful = np.asarray(sum(error_of(as_bounded(x)) for x in operands)) > 0
    return _mask(value, is_doubtful) if is_mask else _integer(bounded(value, 0, is_doubtful))


class _Bounds:
    """For the results that have 32 bits if `is_wide`, and else for the others."""

    def __init__(self, precision: Precision, is_wide: bool) -> None:
        self.is_fast, self.is_exact = precision is Precision.FAST, precision is Precision.EXACT
        self.held, self.unit = (DType.BF16, _BF16) if self.is_fast else (DType.F32, _F32)
        self.worst = FINE_ERROR if self.is_exact or (is_wide and not self.is_fast) else math.inf
        """The most error of a routine that may be used."""
        self.additions = 0
        """The most roundings of a running total in any product so far."""
        self.products: list[tuple[Array, Array | None]] = []
        """Each of the FPU's, and if it is exact, how far from 0 its running total may go."""
        self.block_floats: list[Array] = []
        self.has_overflowed = False
        """Whether any product of finite numbers has."""

    def meanings(self) -> Meanings:
        rules: dict[str, Callable[..., Any]] = {
            **{name: partial(self.monotone, name) for name in _MONOTONE},
            **{name: partial(self.smooth, name) for name in _STEEPEST},
            **{name: partial(self.compare, name) for name in _COMPARISONS},
            "+": self.add,
            "/": self.divide,
            "**": self.power,
            "@": self.matmul,
            "where": self.where,
        }
        simple = {
            **MEANINGS,
            **{name: partial(self.apply, name, rule) for name, rule in rules.items()},
            **{name: partial(self.reduce, name) for name in ("sum", "mean", "max", "min")},
            **{name: partial(_logic, name) for name in ("&", "|", "^", "~", "<<", ">>")},
            **{name: partial(self.whole_division, name) for name in ("//", "%")},
            **{name: partial(self.arg_extreme, name) for name in ("argmax", "argmin")},
            "topk": self.top,
            "cast": self.cast,
        }
        return simple | Composites(simple).meanings()

    def apply(self, name: str, rule: Callable[..., Any], *operands: Any) -> Any:
        """Arithmetic on i32 is exact, and that on literals and scalars is done in float64."""
        if all(isinstance(x, int | float) for x in operands):
            return np.asarray(MEANINGS[name](*operands)).item()
        is_integer = name in _KEEP_INTEGERS and all(map(_is_whole, operands))
        is_integer &= any(
            np.asarray(x).dtype in (np.dtype(np.int64), DOUBTFUL_INTEGER) and not isinstance(x, int)
            for x in operands
        )
        if is_integer and not any(map(np.iscomplexobj, operands)):
            return MEANINGS[name](*operands)
        result = rule(*map(self.load, operands))
        if name == "+" and any(np.may_share_memory(x, each) for x in operands for each, _ in self.products):
            # The FPU may add its terms on top of the other operand.
            is_huge = sum(size_of(as_bounded(x)) for x in operands) > 2.0**100
            result = looser(result, lost=np.isnan(value_of(result)) | is_huge)
        return _integer(result) if is_integer and name not in _COMPARISONS else result

    def load(self, operand: Any) -> Array:
        """Any operand may have been through DST or a temporary. 16-bit DST has no NaN."""
        x = as_bounded(operand)
        if self._swing(x) is not None or np.asarray(operand).dtype == DOUBTFUL_MASK:
            return x
        error = np.where(is_exact_in(x, self.held), 0, self.unit * size_of(x)) + flushing(x)
        loaded = looser(x, error, self.is_fast & np.isnan(value_of(x)))
        if any(np.may_share_memory(x, each) for each in self.block_floats):
            self.block_floats.append(loaded)
        return loaded

    def _swing(self, x: Array) -> Array | None:
        return next((swing for product, swing in self.products if product is x), None)

    def computed(self, name: str, x: Array) -> Array:
        """With the error of the SFPU's routine. Adding and multiplying are exact if their result fits."""
        routines = [
            each for each in FUNCTIONS[_ROUTINES.get(name, name)].routines if each.error <= self.worst
        ]
        relative, absolute = (
            max(each.error for each in routines),
            max(each.absolute_error for each in routines),
        )
        is_exact = (is_exact_in(x, DType.F32) & (name in "+-*")) | (relative == 0)
        return looser(x, np.where(is_exact, 0, relative * size_of(x) + absolute) + flushing(x))

    def monotone(self, name: str, *operands: Array) -> Array:
        result = self.computed(name, at_corners(MEANINGS[name], *operands))
        if name in ("+", "-", "*") and math.isinf(self.worst):
            result = self.on_fpu(name, result, operands)
        if name == "*":
            # A multiply-add may bring back a product that only just overflows.
            exponents = sum(np.frexp(np.abs(value_of(x)) - error_of(x))[1] for x in operands)
            are_finite = np.isfinite(value_of(operands[0]) * value_of(operands[1]))
            overflows = np.isinf(value_of(result)) & are_finite
            self.has_overflowed |= bool(overflows.any())
            # In 16-bit DST a later phase may round an earlier one's infinity away.
            return looser(result, lost=overflows & (self.is_fast | (exponents < 130)))
        if name in ("+", "-") and self.has_overflowed:
            # Beside an infinity it takes any such product for finite, and so gives no NaN.
            are_infinite = np.isinf(value_of(operands[0])) & np.isinf(value_of(operands[1]))
            return looser(result, lost=np.isnan(value_of(result)) & are_infinite)
        # Wormhole's arithmetic drops the sign of a zero, and so that of what it makes infinite.
        return (
            looser(result, lost=np.isinf(value_of(result)) & may_be_zero(operands[0]))
            if name in ("rsqrt", "**")
            else result
        )

    def on_fpu(self, name: str, result: Array, operands: tuple[Array, ...]) -> Array:
        """It takes 16-bit operands. In 16-bit DST each phase rounds, and special values are mere numbers."""
        a, b = (np.asarray(value_of(x), np.complex128) for x in operands)
        may_be_used = self.is_fast | (is_exact_in(a, DType.BF16) & is_exact_in(b, DType.BF16))
        relative = _FPU_PAIR + 3 * self.unit * (name == "*")
        error = np.where(may_be_used & ~is_exact_in(result, DType.BF16), relative * size_of(result), 0)
        return looser(result, error, self.is_fast & ~(np.isfinite(a) & np.isfinite(b)))

    def smooth(self, name: str, x: Array) -> Array:
        return self.computed(name, bounded(MEANINGS[name](value_of(x)), error_of(x) * _STEEPEST[name]))

    def add(self, a: Array, b: Array) -> Array:
        """A product may be added up on top of the other operand."""
        size = sum(size_of(x) if (swing := self._swing(x)) is None else swing for x in (a, b))
        is_exact = size * self.unit <= min(grain_of(a), grain_of(b))
        return looser(self.monotone("+", a, b), np.where(is_exact, 0, self.additions * self.unit * size))

    def divide(self, a: Array, b: Array) -> Array:
        """Perhaps as a product with a reciprocal that has been through DST."""
        quotient = self.computed("/", at_corners(np.divide, a, b))
        is_lost = may_be_zero(b) & ~(np.isnan(value_of(quotient)) & (error_of(a) + error_of(b) == 0))
        tiny = self.is_fast * LEAST_NORMAL * (size_of(a) > 0) * 4
        return looser(quotient, 2 * self.unit * size_of(quotient) + tiny, is_lost)

    def whole_division(self, name: str, a: Any, b: Any) -> Any:
        """A remainder moves smoothly until the quotient steps."""
        if all(map(_is_whole, (a, b))) or all(isinstance(x, int | float) for x in (a, b)):
            return _logic(name, a, b)
        a, b = self.load(a), self.load(b)
        ratio, times = self.divide(a, b), MEANINGS["//"](value_of(a), value_of(b))
        low, high = (np.floor(value_of(ratio) + sign * error_of(ratio)) for sign in (-1, 1))
        is_unsure = (low != high) & (error_of(a) + error_of(b) > 0) | is_lost(ratio) | ~np.isfinite(ratio)
        if name == "//":
            return bounded(times, 4 * self.unit * np.abs(times), is_unsure)
        error = error_of(a) + np.abs(times) * error_of(b) + 2 * self.unit * size_of(b)
        return bounded(MEANINGS[name](value_of(a), value_of(b)), error, is_unsure)

    def _ranked(self, operand: Any) -> tuple[Array, Array]:
        """The values to compare, and their errors."""
        if not np.iscomplexobj(operand) and _is_whole(operand):
            return operand, np.zeros(np.shape(operand))
        return value_of(x := self.load(operand)), error_of(x)

    def arg_extreme(self, name: str, operand: Any, axis: Any = None, keepdims: Any = False) -> Array:
        values, errors = self._ranked(operand)
        error = np.max(errors, axis, keepdims=True)
        gaps = np.abs(values * 1.0 - MEANINGS[name.removeprefix("arg")](values, axis, True))
        rivals = np.sum(~(gaps > 2 * error) & (error > 0), axis, keepdims=bool(keepdims))
        return _integer(bounded(MEANINGS[name](values, axis, keepdims), 0, rivals > 1))

    def top(self, operand: Any, k: int) -> tuple[Array, Array]:
        """No value of a sorted row is further out than the furthest of the row."""
        values, errors = self._ranked(operand)
        error = np.max(errors, -1, keepdims=True)
        best, places = MEANINGS["topk"](values, min(k + 1, values.shape[-1]))
        gaps = -np.diff(best * 1.0, prepend=np.inf, append=-np.inf)
        is_unsure = ~(np.minimum(gaps[..., :-1], gaps[..., 1:]) > 2 * error) & (error > 0)
        is_unsure |= np.any(np.isnan(best * 1.0), -1, keepdims=True) & (error > 0)
        best = bounded(best, error)[..., :k]
        return _integer(best) if _is_whole(operand) else best, _integer(
            bounded(places, 0, is_unsure)[..., :k]
        )

    def power(self, base: Array, exponent: Array) -> Array:
        n = value_of(exponent).item() if exponent.ndim == 0 and error_of(exponent) == 0 else math.inf
        if not (abs(n) <= 16 and n == int(n)):
            return self.monotone("**", base, exponent)
        result = as_bounded(np.ones(base.shape))
        for _ in range(abs(int(n))):
            result = self.load(self.monotone("*", result, base))
        return self.divide(as_bounded(1), result) if n < 0 else result

    def compare(self, name: str, a: Array, b: Array) -> Array:
        error, gap = error_of(a) + error_of(b), np.abs(value_of(a) - value_of(b))
        return _mask(
            MEANINGS[name](value_of(a), value_of(b)), np.isinf(error) | ((error > 0) & (gap <= error))
        )

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        is_doubtful = (error_of(condition) > 0) & may_be_zero(condition)
        chosen, other = np.where(value_of(condition) != 0, a, b), np.where(value_of(condition) != 0, b, a)
        either = np.maximum(error_of(chosen), np.abs(value_of(other) - value_of(chosen)) + error_of(other))
        return bounded(value_of(chosen), np.where(is_doubtful, either, error_of(chosen)))

    def matmul(self, a: Array, b: Array) -> Array:
        additions = 2 * ceil_div(a.shape[-1], FACE) + 2
        self.additions = max(self.additions, additions)
        finite = [np.nan_to_num(np.abs(value_of(x)), posinf=0) for x in (a, b)]
        value, size = value_of(a) @ value_of(b), finite[0] @ finite[1]
        # Operands of four bits are exact at every fidelity. So is the sum of their terms, in any order, if
        # that of the positive ones fits, and that of the negative ones.
        swing, grains = (size + np.abs(value)) / 2, (grain_of(a), grain_of(b))
        are_short = all(np.all(size_of(x) <= 16 * grain) for x, grain in zip((a, b), grains, strict=True))
        if all(grains) and are_short and np.all(swing * self.unit <= math.prod(grains)):
            result = bounded(value, 0)
        else:
            result, swing = self._inexact_product(a, b, value, size, additions), None
        self.products += [(result, swing)] * (not self.is_exact or swing is not None)
        return result

    def _inexact_product(self, a: Array, b: Array, value: Array, size: Array, additions: int) -> Array:
        def meets(left: Array, right: Array) -> Array:
            """Whether any term has such a left and such a right factor."""
            return np.broadcast_to(left, a.shape) * 1.0 @ (np.broadcast_to(right, b.shape) * 1.0) > 0

        left, right, always = *(np.where(is_lost(x), 0, size_of(x)) for x in (a, b)), np.array(True)
        lost = meets(is_lost(a), always) | meets(always, is_lost(b))
        if self.is_exact:
            unsure = [may_be_zero(x) & (error_of(x) > 0) for x in (a, b)]
            lost |= meets(np.isinf(a), unsure[1]) | meets(unsure[0], np.isinf(b))
            relative, floor = (TILE + additions) * _F32, LEAST_NORMAL
        else:
            lost |= ~np.isfinite(value) | meets(np.isinf(a), always) | meets(always, np.isinf(b))
            left, right = (
                each * (1 + np.where(is_exact_in(x, DType.BF16), 0, _BF16)) + (each > 0) * LEAST_NORMAL
                for each, x in ((left, a), (right, b))
            )
            lost |= meets(left > GREATEST_FLOAT, always) | meets(always, right > GREATEST_FLOAT)
            # HiFi3 and HiFi2 leave out some partial products, and LoFi all but 5 bits of a right operand.
            relative = _FPU_SUM + 2.0**-10 + self.is_fast * 2.0**-6 + additions * self.unit
            relative += 2.0**-4 * (self.is_fast and all(map(self._may_be_block_float, (a, b))))
            floor = LEAST_NORMAL * 2**13
        most = (left @ right) * (1 + relative)
        return bounded(
            value, most - size + (most > 0) * a.shape[-1] * floor, lost | (most > GREATEST_FLOAT / 2)
        )

    def _may_be_block_float(self, x: Array) -> bool:
        """A reshape or a gather hides where an array came from, but not that its elements have 7 bits."""
        values = np.asarray(value_of(x), np.float32)
        is_short = not np.any(error_of(x)) and np.array_equal(truncate(values, 6), values)
        return is_short or any(np.may_share_memory(x, each) for each in self.block_floats)

    def reduce(self, name: str, operand: Any, axis: Any = None, keepdims: Any = False) -> Array:
        function = partial(MEANINGS[name], axis=axis, keepdims=keepdims)
        if (np.asarray(operand).dtype.kind == "i" and name != "mean") or not np.size(operand):
            return function(operand)
        x = self.load(operand)
        value, ends = function(value_of(x)), [function(value_of(x) + sign * error_of(x)) for sign in (1, -1)]
        error = np.where(np.isfinite(value), np.maximum(*(np.abs(end - value) for end in ends)), 0)
        result = bounded(value, error, MEANINGS["max"](is_lost(x), axis, keepdims))
        size = MEANINGS["sum"](size_of(x), axis, keepdims)
        is_exact = name == "sum" and (grain := grain_of(x)) and np.all(size * self.unit <= grain)
        if name in ("sum", "mean") and not is_exact:
            # Whole tiles are added one after another, and then one tile is folded in fp32.
            axes = range(x.ndim) if axis is None else [int(n) % x.ndim for n in np.atleast_1d(axis)]
            sizes = [(x.shape[n], n >= x.ndim - 2 and x.shape[n] > 8) for n in axes]
            steps = math.prod(ceil_div(size, TILE) if is_tiled else size for size, is_tiled in sizes)
            relative, count = (steps + 3) * self.unit + TILE * _F32, x.size / max(1, np.size(size))
            error = relative * function(size_of(x)) + (size > 0) * 2 * count * LEAST_NORMAL
            result = looser(result, error, size > GREATEST_FLOAT * (1 - relative))
            result = (
                self.computed("/", looser(result, self.unit * size_of(result))) if name == "mean" else result
            )
        return (
            _integer(result) if np.asarray(operand).dtype == DOUBTFUL_INTEGER and name != "mean" else result
        )

    def cast(self, operand: Any, dtype: DType) -> Array:
        stored = self._cast(np.asarray(operand), dtype)
        self.block_floats += [stored] * dtype.is_block_float
        return stored

    def _cast(self, given: Array, dtype: DType) -> Array:
        if given.dtype == np.float32:
            return as_bounded(given)  # One of the kernel's inputs.
        if dtype is DType.I32 and _is_whole(given):
            return given.astype(DOUBTFUL_INTEGER if np.iscomplexobj(given) else np.int64)
        if dtype is DType.I32:
            # The host converts a literal or a scalar, in float64.
            x = as_bounded(given) if given.dtype == np.float64 and not given.ndim else self.load(given)
            whole = at_corners(lambda end: round_to(end, DType.I32).astype(np.float64), x)  # pyright: ignore
            return (
                whole.astype(DOUBTFUL_INTEGER)
                if np.any(error_of(whole))
                else value_of(whole).astype(np.int64)
            )
        x = self.load(given)
        if dtype.is_block_float:
            return block_float(x, dtype, by_bf16=~is_exact_in(x, DType.BF16) & (not self.is_exact))
        if dtype is DType.BF16:
            # A tie may go either way.
            x = looser(x, _F32 * size_of(x))
            return at_corners(lambda end: round_to(end, DType.BF16).astype(np.float64), x)  # pyright: ignore
        return x
