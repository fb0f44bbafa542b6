"""What the elements of a value can be: an interval of finite numbers, and which special values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tkc.base.formats import GREATEST_FLOAT, LEAST_NORMAL, DType


class Range(NamedTuple):
    low: float
    high: float
    """Of the finite elements. With none, `low` is above `high`."""
    minus_infinity: bool = False
    plus_infinity: bool = False
    nan: bool = False

    @staticmethod
    def of(numbers: Iterable[float]) -> Range:
        """The least that holds them as float32 does. What overflows may fall just short of that, and a
        subnormal may be any other, or 0."""
        values = np.fromiter(numbers, np.float64)
        finite = np.clip(values[np.isfinite(values)], -GREATEST_FLOAT, GREATEST_FLOAT)
        tiny = finite[np.abs(finite) < LEAST_NORMAL]
        finite = np.concatenate([finite, tiny * 0, np.sign(tiny) * LEAST_NORMAL])
        return Range(
            float(finite.min(initial=math.inf)),
            float(finite.max(initial=-math.inf)),
            bool((values < -GREATEST_FLOAT).any()),
            bool((values > GREATEST_FLOAT).any()),
            bool(np.isnan(values).any()),
        )

    @staticmethod
    def of_format(dtype: DType) -> Range:
        """Block floats have no special values that tkc keeps."""
        return INTEGERS if dtype is DType.I32 else FINITE if dtype.is_block_float else ANYTHING

    def __or__(self, other: Range) -> Range:
        specials = (mine or theirs for mine, theirs in zip(self[2:], other[2:], strict=True))
        return Range(min(self.low, other.low), max(self.high, other.high), *specials)

    @property
    def size(self) -> float:
        """The greatest finite magnitude."""
        return max(-self.low, self.high, 0)

    @property
    def is_finite(self) -> bool:
        return not any(self[2:])

    @property
    def is_nonpositive(self) -> bool:
        return self.high <= 0 and not self.plus_infinity

    @property
    def is_nonnegative(self) -> bool:
        return self.low >= 0 and not self.minus_infinity

    def has_none_under(self, size: float) -> bool:
        """But for 0, if that is all that it has."""
        return self.low >= size or self.high <= -size or self.low == self.high == 0

    def points(self, turns: Iterable[float] = ()) -> list[float]:
        """Between two of these, a function that has these `turns` is monotone."""
        inner = (0.0, LEAST_NORMAL, -LEAST_NORMAL, self.low, self.high, *turns)
        specials = zip((-math.inf, math.inf, math.nan), self[2:], strict=True)
        finite = dict.fromkeys(x for x in inner if self.low <= x <= self.high)
        return [*finite, *(x for x, is_there in specials if is_there)]

    def widened(self, share: float) -> Range:
        """With room for a relative error."""
        if self.low > self.high:
            return self
        return self | Range.of([self.low - abs(self.low) * share, self.high + abs(self.high) * share])


FINITE = Range(-GREATEST_FLOAT, GREATEST_FLOAT)
ANYTHING = Range(-GREATEST_FLOAT, GREATEST_FLOAT, True, True, True)
INTEGERS = Range(-(2**31), 2**31 - 1)
MASK = Range(0, 1)
