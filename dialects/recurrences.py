"""One step of a scan, as formulas over its inputs `x0`, `x1`, ... and its states `s0`, `s1`, ...

Unlike a monoid, a formula need not be linear, and its steps keep their order and their rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tkc.base.formats import DType
from tkc.dialects.functions import FORMS
from tkc.dialects.records import Formula, Scalar

T = TypeVar("T")


@dataclass(frozen=True)
class Recurrence:
    gives: Scalar
    """The step's element of the result."""
    updates: tuple[Scalar, ...]
    """Each state's next value."""

    def step(
        self,
        inputs: Sequence[T],
        states: Sequence[T],
        apply: Callable[[str, list[T]], T],
        constant: Callable[[float, DType], T],
    ) -> tuple[T, list[T]]:
        """The result and the next states. Each distinct formula is applied once, operands first."""
        known: dict[Scalar, T] = {f"x{n}": each for n, each in enumerate(inputs)}
        known |= {f"s{n}": each for n, each in enumerate(states)}

        def value(formula: Scalar, dtype: DType = DType.F32) -> T:
            if isinstance(formula, float):
                return constant(formula, dtype)
            if isinstance(formula, Formula) and formula not in known:
                operands = zip(formula.operands, FORMS[formula.function].function.operands, strict=True)
                known[formula] = apply(formula.function, [value(*each) for each in operands])
            return known[formula]

        return value(self.gives), [value(each) for each in self.updates]

    def of_state(self, n: int) -> Recurrence:
        return Recurrence(self.updates[n], self.updates)

    @cached_property
    def formulas(self) -> list[Formula]:
        """Each distinct one, in the order in which they are applied."""
        found: dict[Formula, None] = {}

        def visit(formula: Scalar) -> None:
            if isinstance(formula, Formula) and formula not in found:
                for operand in formula.operands:
                    visit(operand)
                found[formula] = None

        for each in (self.gives, *self.updates):
            visit(each)
        return list(found)

    @property
    def leaves(self) -> list[Scalar]:
        """Each use of an input, a state or a number."""
        used = (self.gives, *self.updates, *(each for formula in self.formulas for each in formula.operands))
        return [each for each in used if not isinstance(each, Formula)]

    @property
    def registers(self) -> int:
        """The most vector registers in use at once, if inputs and numbers are loaded for each use."""
        formulas, states = self.formulas, [f"s{n}" for n in range(len(self.updates))]
        last = {each: n for n, formula in enumerate(formulas) for each in formula.operands}
        last |= dict.fromkeys((self.gives, *self.updates), len(formulas))
        return max(
            (
                FORMS[formula.function].routine.registers
                + sum(
                    last.get(each, -1) > n and each not in formula.operands
                    for each in (*states, *formulas[:n])
                )
                for n, formula in enumerate(formulas)
            ),
            default=len(states) + 1,
        )

    def problem(self, inputs: int) -> str:
        names = {
            f"{kind}{n}" for kind, count in (("x", inputs), ("s", len(self.updates))) for n in range(count)
        }
        if (
            not self.updates
            or inputs < 0
            or any(isinstance(each, float) for each in (self.gives, *self.updates))
        ):
            return "a scan has an operand for each state, and no formula that is just a number"
        if unknown := [each for each in self.leaves if isinstance(each, str) and each not in names]:
            return f"there is no `{unknown[0]}`"
        wrong = (
            f
            for f in self.formulas
            if f.function not in FORMS or len(f.operands) != len(FORMS[f.function].function.operands)
        )
        return next((f"`{each.function}` is misused" for each in wrong), "")
