"""Finds the stretch of a reduced axis outside which a mask on positions makes a value one known number.

That is `-inf` from a `where`, and then 0 through `exp` and any product. The ends are index expressions, so
run-time positions need nothing more.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np
from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, reached, tensor_of
from tkc.dialects.index import Expr
from tkc.passes.base import ORDINARY, POSITION_TESTS, RUNNING, producer
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.intervals import SWEPT, Interval, Solver
from tkc.passes.tiling.lanes import Index
from tkc.passes.tiling.positions import difference_of

_Known = dict[float, Interval]
"""For some numbers, where a value may be anything else."""
_At = tuple[SSAValue, Index]

_SURE = {"and": (0, 0), "or": (1, 1)}
_UNLESS_NAN = {
    "mul": (0, 0),
    "div": (0, None),
    "quotient": (0, None, None),
    "add": (-math.inf, -math.inf),
    "sub": (-math.inf, None),
    "minimum": (-math.inf, -math.inf),
}
"""For each operand, the number that a function gives back whatever the others are."""


class Support:
    def __init__(self, context: StageContext, solver: Solver) -> None:
        self.context, self.solver = context, solver
        self._known: dict[_At, _Known] = {}

    def of_terms(self, factors: Sequence[_At], identity: float) -> Interval:
        return reduce(self.solver.common, (self.known(*each).get(identity, Interval()) for each in factors))

    def loads(self, factors: Sequence[_At]) -> Iterator[Index]:
        """The index of each read behind them, with 0 for the axes of inner reductions."""
        found = reached(factors, lambda each: self._operands(*each))
        return (index for value, index in found if isinstance(producer(value), tile.LoadOp))

    def _operands(self, value: SSAValue, index: Index) -> list[_At]:
        if not isinstance(op := producer(value), tile.MathOp) or isinstance(op, tile.GatherOp):
            return []
        point = (*index, *[Expr()] * len(op.reduced))
        return [
            (each, tuple(e.simplify(self.solver.ranges) for e in self.context.through(reads, point)))
            for each, reads in zip(op.operands, op.reads, strict=True)
        ]

    def known(self, value: SSAValue, index: Index) -> _Known:
        if (value, index) not in self._known:
            found: _Known = {}
            for number, where in self._ways(value, index):
                found[number] = self.solver.common(found.get(number, Interval()), where)
            self._known[value, index] = {n: where for n, where in found.items() if where != Interval()}
        return self._known[value, index]

    def _ways(self, value: SSAValue, index: Index) -> Iterator[tuple[float, Interval]]:
        op, solver = producer(value), self.solver
        if isinstance(op, tile.ConstantOp):
            yield op.value.data, solver.nowhere
        elif isinstance(op, tile.ViewOp):
            yield from self.known(*self._operands(value, index)[0]).items()
        elif isinstance(op, tile.InsertOp):
            piece, base = (self.known(*each) for each in self._operands(value, index))
            inside = self._piece(op, index)
            for n, where in base.items():
                yield n, solver.hull(where, solver.common(inside, piece.get(n, Interval())))
        elif isinstance(op, tile.MapOp) and op.function.name in (*POSITION_TESTS, "ieq", "ine"):
            yield from self._compared(op, index)
        elif isinstance(op, tile.MapOp):
            yield from self._mapped(op, [self.known(*each) for each in self._operands(value, index)])

    def _piece(self, op: tile.InsertOp, index: Index) -> Interval:
        places = zip(index, op.starts.data, op.steps.data, tensor_of(op.piece).shape, strict=True)
        edges = (
            edge
            for at, start, step, size in places
            if SWEPT in at.variables
            for edge in (Expr.of(start - 1) - at, at - start - size * step)
        )
        return reduce(self.solver.common, map(self.solver.negative, edges), Interval())

    def _mapped(self, op: tile.MapOp, operands: list[_Known]) -> Iterator[tuple[float, Interval]]:
        name, solver = op.function.name, self.solver
        if name in ("where", "iwhere"):
            condition, *branches = operands
            taken = condition.get(0, Interval()), condition.get(1, Interval())
            for n in branches[0] | branches[1]:
                pairs = zip(taken, branches, strict=True)
                yield (
                    n,
                    solver.hull(*(solver.common(where, each.get(n, Interval())) for where, each in pairs)),
                )
            return
        # A running maximum is NaN or infinite only if a term that is not left out is NaN.
        may_absorb = ORDINARY in op.attributes or (RUNNING in op.attributes and name == "sub")
        absorbing = (_SURE | _UNLESS_NAN if may_absorb else _SURE).get(name, ())
        yield from (
            (n, each[n]) for n, each in zip(absorbing, operands, strict=False) if n is not None and n in each
        )
        kinds = [np.int32 if dtype_of(each) is DType.I32 else np.float32 for each in op.inputs]
        for choice in product(*(each.items() for each in operands)):
            with np.errstate(all="ignore"):
                numbers = (np.array([n], kind) for (n, _), kind in zip(choice, kinds, strict=True))
                number = float(op.function.meaning(*numbers)[0])
            if not math.isnan(number):
                yield number, reduce(solver.hull, (where for _, where in choice))

    def _compared(self, op: tile.MapOp, index: Index) -> Iterator[tuple[float, Interval]]:
        if (gap := difference_of(self.context, op, index, self.solver.ranges)) is None:
            return
        name, negative = op.function.name, self.solver.negative
        if name in POSITION_TESTS:
            sign, slack = POSITION_TESTS[name]
            margin = gap * sign - slack
            yield from ((0, negative(margin)), (1, negative(margin * -1 - 1)))
        else:
            yield int(name == "ine"), self.solver.common(negative(gap - 1), negative(gap * -1 - 1))
