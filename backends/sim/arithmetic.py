"""Where a Tensix core rounds, flushes subnormals, or loses a NaN.

Two things are approximated. The SFPU's functions are numpy's, in float32. And the FPU rounds each of 8
products to 10 fraction bits below the largest before it adds them, which no BLAS call can do, so here their
*sum* is rounded to 10 fraction bits instead. The sum is a few times the largest term, so one coarser rounding
errs about as much as the 8 finer ones, and like them it leaves products with the identity exact. It is left
out where a greater error hides it: in the later phases, which are 32 times smaller, and with bf16 in DST.
So a product has the size of error that it has on the chip, but not the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tkc.backends.numpy.compute import Arithmetic
from tkc.base.formats import FACE, LEAST_NORMAL, TILE, DType
from tkc.base.rounding import (
    BF16_BITS,
    TF32_BITS,
    Array,
    pack_to,
    round_away,
    round_to,
    truncate,
    without_nan,
)
from tkc.dialects import cb, tile
from tkc.dialects.functions import FORMS

_LEFT_BITS, _RIGHT_BITS = (6, 10), (4, 9)
"""The fraction bits of an operand that the multiplier sees in its high part, and in both parts."""

_PHASE_SHIFTS = 1.0, 2.0**-5, 2.0**-7, 2.0**-12
"""The weight of each phase's partial product."""

_GROUP, _SUM_BITS = 8, 10
"""The FPU adds this many products at a time, and its adders keep this many fraction bits."""

_CHUNK = 1 << 16
"""Partial sums made by one call, few enough to stay in the CPU's cache."""


class ChipArithmetic(Arithmetic):
    def __init__(self, program: tile.ProgramOp) -> None:
        super().__init__(program)
        self._is_narrow = program.dst.data is DType.BF16
        self._phases = program.fidelity.data.phases

    def unpack(self, values: Array, buffer: cb.BufferOp) -> Array:
        if buffer.dtype.data is not DType.F32:
            return values
        if self._is_narrow:
            return truncate(values, BF16_BITS)
        return truncate(values, TF32_BITS) if buffer.direct is None else values

    def compute(self, form: str, apply: Callable[..., Array], *operands: Array) -> Array:
        function, routine = FORMS[form].function, FORMS[form].routine
        operands = tuple(without_nan(x) if n in routine.loses_nan else x for n, x in enumerate(operands))
        if function.selects:
            return apply(*operands)
        return _flushed(apply(*map(_flushed, operands)))

    def store(self, values: Array) -> Array:
        return pack_to(values, DType.BF16) if self._is_narrow and values.dtype == np.float32 else values

    def combine(self, function: str, terms: Array, at_once: int) -> Array:
        if not self._is_narrow or function != "add":
            return super().combine(function, terms, at_once)
        total = terms[0]
        for first in range(1, len(terms), at_once):
            total = self.store(sum(terms[first : first + at_once], total))
        return total

    def matmul(self, total: Array, lhs: Array, rhs: Array) -> Array:
        lhs, rhs = _flushed(lhs), _flushed(rhs)
        result = self._finite_matmul(total, lhs, rhs)
        if not (is_special := ~np.isfinite(result)).any():
            return _flushed(result)
        # The FPU takes the greatest exponent for an ordinary one, and gives infinity whenever it gets there.
        total, lhs, rhs = (_as_numbers(each) for each in (total, lhs, rhs))
        return _flushed(np.where(is_special, (total + lhs @ rhs).astype(np.float32), result))

    def _finite_matmul(self, total: Array, lhs: Array, rhs: Array) -> Array:
        (left, left_low), (right, right_low) = _split(lhs, *_LEFT_BITS), _split(rhs, *_RIGHT_BITS)
        phases = [(left, right), (left, right_low), (left_low, right), (left_low, right_low)][: self._phases]
        return _narrow_sum(total, phases) if self._is_narrow else _wide_sum(total, phases)

    def pairwise(self, function: str, total: Array, lhs: Array, rhs: Array, phases: int) -> Array:
        """With the chip's own bits, for bf16 and block floats."""
        lhs, rhs = (_as_numbers(_flushed(each)).astype(np.float64) for each in (lhs, rhs))
        if function != "mul":
            rhs = rhs if function == "add" else -rhs
            step = _last_place(np.maximum(np.abs(lhs), np.abs(rhs)), _SUM_BITS)
            return self._held(_to_multiple(lhs, step) + _to_multiple(rhs, step))
        # The left operand goes to SrcA, unlike a matrix product's.
        left, right = _high_part(lhs, _RIGHT_BITS[0]), _high_part(rhs, _LEFT_BITS[0])
        parts = [(left, right), (lhs - left, right), (left, rhs - right), (lhs - left, rhs - right)]
        scale = _last_place(lhs, 0) * _last_place(rhs, 0)
        for (a, b), shift in zip(parts[:phases], _PHASE_SHIFTS, strict=False):
            old, term = (
                _as_numbers(total).astype(np.float64),
                np.where(scale * shift < LEAST_NORMAL, 0, a * b),
            )
            if self._is_narrow:
                step = np.maximum(_last_place(old, _SUM_BITS), scale * shift * 2.0**-_SUM_BITS)
                old, term = _to_multiple(old, step), _to_multiple(term, step, ties_up=True)
            total = self._held(old + term)
        return total

    def _held(self, sums: Array) -> Array:
        """In DST, after the FPU's adder."""
        sums = _to_multiple(sums, _last_place(sums, BF16_BITS)) if self._is_narrow else sums
        with np.errstate(over="ignore"):
            return _flushed(sums.astype(np.float32)) + np.float32(0)

    def pool(self, terms: Array) -> Array:
        return _flushed(without_nan(terms))

    def pack(self, values: Array, dtype: DType, onto: Array | None) -> Array:
        packed = pack_to(values, dtype)
        return packed if onto is None else _flushed(round_to(onto + packed, dtype, overwrite=True))


def _flushed(values: Array) -> Array:
    """Arithmetic takes a subnormal for 0."""
    if values.dtype != np.float32:
        return values
    is_tiny = np.abs(values) < np.float32(LEAST_NORMAL)
    return np.where(is_tiny, values * np.float32(0), values) if is_tiny.any() else values


def _as_numbers(values: Array) -> Array:
    special = np.copysign(np.where(np.isnan(values), 1.5, 1) * 2.0**128, values)
    return np.where(np.isfinite(values), values, special)


def _last_place(values: Array, fraction_bits: int) -> Array:
    """What the last of so many bits is worth, in float64. That of 0 is too small to matter."""
    return np.ldexp(1.0, np.where(values == 0, -400, np.frexp(values)[1] - 1 - fraction_bits))


def _to_multiple(values: Array, step: Array, ties_up: bool = False) -> Array:
    """The nearest, with ties away from zero unless they go up."""
    if ties_up:
        return np.floor(values / step + 0.5) * step
    return np.copysign(np.floor(np.abs(values) / step + 0.5) * step, values)


def _high_part(values: Array, fraction_bits: int) -> Array:
    step = _last_place(values, fraction_bits)
    return np.trunc(values / step) * step


def _split(operand: Array, high_bits: int, all_bits: int) -> tuple[Array, Array]:
    high = truncate(operand, high_bits)
    return high, truncate(operand, all_bits) - high


def _partial_sums(lhs: Array, rhs: Array, terms: int) -> Iterator[Array]:
    """The products of each run of `terms` values of K, stacked, for some whole tiles of K at a time."""
    rows, cols = len(lhs), rhs.shape[1]
    left, right = lhs.reshape(rows, -1, terms).swapaxes(0, 1), rhs.reshape(-1, terms, cols)
    in_tile = TILE // terms
    step = in_tile * max(1, _CHUNK // (rows * cols * in_tile))
    for start in range(0, len(right), step):
        yield left[start : start + step] @ right[start : start + step]


def _wide_sum(total: Array, phases: list[tuple[Array, Array]]) -> Array:
    for sums in _partial_sums(*phases[0], _GROUP):
        total = total + round_away(sums, _SUM_BITS).sum(axis=0)
    for lhs, rhs in phases[1:]:
        total += lhs @ rhs
    return total


def _narrow_sum(total: Array, phases: list[tuple[Array, Array]]) -> Array:
    """A tile at a time, each phase adds 16 values of K twice, and each addition rounds twice."""
    in_tile = TILE // FACE
    for chunks in zip(*(_partial_sums(lhs, rhs, FACE) for lhs, rhs in phases), strict=True):
        for first in range(0, len(chunks[0]), in_tile):
            for sums in chunks:
                for addend in sums[first : first + in_tile]:
                    total = round_away(round_away(total + addend, _SUM_BITS), BF16_BITS)
    return total
