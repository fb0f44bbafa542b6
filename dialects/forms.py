"""What a row of the table in `functions` says about a function, and about each way to compute it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import product

import numpy as np

from tkc.base.formats import GREATEST_FLOAT, DType
from tkc.base.rounding import Array
from tkc.dialects.derivatives import Derivative
from tkc.dialects.ranges import INTEGERS, Range

UNGUARDED = "unguarded"
"""Ends the name of a form that may turn a NaN into a number."""

HALF_ULP = 2.0**-24
"""The error of a routine that rounds correctly."""

FINE_ERROR = 1e-6
"""A few fp32 ulps. A routine with more is coarse."""

_GUARD_CYCLES = 6
_SLACK = 2.0**-6
"""More than the error of any routine, and of rounding its result to bf16."""


class Use(Enum):
    """What a function does with an operand's error."""

    SELECTS = "the result has the operand's digits"
    SCALES = "the result is no less accurate, relatively"
    MAGNIFIES = "it may be much less accurate"
    DECIDES = "the last bit can change the result by a whole step"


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
    _: KW_ONLY
    tag: str = ""
    """Tells it from the function's first routine."""
    only_if: Callable[..., bool] | None = None
    """Given the operands' ranges, whether it is right for them."""
    loses_nan: tuple[int, ...] = ()
    """The operands in which a NaN may give a number."""
    pair: Routine | None = None
    """The same on two vectors at once, where that is quicker. Its registers are for operands that die."""
    overwrites: int | None = None
    """How many of its first operands it may overwrite, if not all."""
    is_one_mad: bool = False
    """A single multiply-add, whose second cycle any instruction that does not need its result can fill."""
    is_guarded: bool = False
    """Whether it ends by testing its operands for NaN, and writing a quiet one."""

    @property
    def least_cycles(self) -> float:
        """For each vector, when several go through a loop together."""
        return 1 if self.is_one_mad else self.pair.cycles / 2 if self.pair else self.cycles

    def variants(self) -> Iterator[Routine]:
        """One that loses a NaN comes with and without a test for it."""
        if not self.loses_nan or self.tag == UNGUARDED:
            yield self
            return
        spelling = self.spelling
        for n in self.loses_nan:
            spelling = f"tk::or_nan({{{n}}}, {spelling})"
        cycles = self.cycles + _GUARD_CYCLES * len(self.loses_nan)
        yield replace(self, spelling=spelling, cycles=cycles, loses_nan=(), pair=None, is_guarded=True)
        yield replace(self, tag=f"{self.tag}.{UNGUARDED}".lstrip("."))


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    operands: tuple[DType, ...]
    result: DType
    meaning: Callable[..., Array]
    """Broadcasts, and keeps the width of its floats."""
    use: Use | tuple[Use, ...]
    """Of all operands, or of each."""
    routines: list[Routine]
    """The first is right for any operands, and the most accurate."""
    _: KW_ONLY
    turns: tuple[float, ...] = ()
    """Apart from 0, where it stops being monotone or defined."""
    span: Range | None = None
    """Its finite results, if `turns` cannot describe it."""
    derivative: Derivative | None = None
    """Any function of floats that a kernel can be written with has one."""
    is_internal: bool = False
    """Whether only the compiler uses it. Any other function of floats is an operator or a built-in one."""

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        return self.use if isinstance(self.use, tuple) else (self.use,) * len(self.operands)

    @cached_property
    def forms(self) -> list[Form]:
        return [Form(self, variant) for routine in self.routines for variant in routine.variants()]

    @property
    def is_exact(self) -> bool:
        return not self.routines[0].error

    @property
    def is_arithmetic(self) -> bool:
        """Whether simple operands tend to give an exact result, whose last bit then means something."""
        return self.routines[0].error <= 2 * HALF_ULP

    @property
    def selects(self) -> bool:
        """Whether each result has the digits of an operand."""
        return Use.SELECTS in self.uses

    @cached_property
    def spreads_nan(self) -> bool:
        """Whether a NaN in any one operand makes the result a NaN."""
        if DType.I32 in (*self.operands, self.result):
            return False
        corners = np.array([*product((0, 1, np.nan), repeat=len(self.operands))])
        with np.errstate(all="ignore"):
            return bool(np.isnan(self.meaning(*corners[np.isnan(corners).any(axis=1)].T)).all())

    @cached_property
    def is_partial(self) -> bool:
        """Whether some ordinary numbers are outside its domain."""
        if DType.I32 in self.operands:
            return False
        with np.errstate(all="ignore"):
            return not np.isfinite(self.meaning(*np.meshgrid(*[[-1.5, 0, 1.5]] * len(self.operands)))).all()

    @cached_property
    def is_positive(self) -> bool:
        """Whether it is above 0 for every number, underflow apart."""
        return self.operands == (DType.F32,) and bool((self.meaning(np.arange(-8.0, 9)) > 0).all())

    def image(self, *operands: Range, are_same: bool = False) -> Range:
        """What any of its routines can give. `are_same` if all operands are one value."""
        points = [np.array(each.points(self.turns)) for each in operands]
        if self.span is not None and (self.result is DType.I32 or not self.span.is_finite):
            return self.span
        with np.errstate(all="ignore"):
            grid = points if are_same else np.meshgrid(*points)
            values = np.asarray(self.meaning(*grid), np.float64)
        if self.span is not None:
            return self.span._replace(nan=bool(np.isnan(values).any()))
        image = Range.of(values.flat)
        if self.result is DType.I32:
            return image if image | INTEGERS == INTEGERS else INTEGERS
        # On the way to a pole or an overflow, it passes every finite number.
        poles = values[np.isinf(values) & np.isfinite(grid).all(axis=0)]
        image |= Range.of(np.sign(poles) * GREATEST_FLOAT)
        if len(poles) and self.operands[-1] is DType.F32 and 0 in points[-1]:
            image = image._replace(minus_infinity=True, plus_infinity=True)  # a zero has either sign
        return image if self.selects else image.widened(_SLACK)


@dataclass(frozen=True, eq=False)
class Form:
    """A function, computed by one of its routines. An op names it as `exp` or `exp.coarse`."""

    function: Function
    routine: Routine

    @property
    def name(self) -> str:
        return f"{self.function.name}.{self.routine.tag}".rstrip(".")
