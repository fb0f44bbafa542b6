"""Which iterations of a loop synchronise alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import Integers
from tkc.dialects import cb, dst, noc
from tkc.dialects.base import accesses_of, expressions_of
from tkc.dialects.index import Condition, Expr, Ranges
from tkc.dialects.tile import ForOp, IfOp, IotaOp, ranges_at

_MOST_POINTS = 1 << 22
LONGEST_PERIOD = 32


class Periods:
    """Tabulates, over the loop's counter, everything in the body that the checker's run looks at.

    A table covers all values of the other variables, so a likeness holds on any core and in any outer
    iteration.
    """

    def __init__(self, loop: ForOp, is_contested: Callable[[Operation], bool]) -> None:
        self._variable = loop.variable.data
        self._trips = loop.count.data.bounds(ranges_at(loop))[1]
        self._tables = [
            self._tabulate(formula, ranges_at(op))
            for op in loop.body.walk()
            for formula in formulas(op, is_contested(op))
            if self._variable in formula.variables
        ]
        self._changes: dict[int, Integers] = {}

    @property
    def has_repeats(self) -> bool:
        """Whether there may be the three like periods that it takes to leave one out."""
        periods = range(1, min(LONGEST_PERIOD, (self._trips - 1) // 3) + 1)
        if any(table is None for table in self._tables):
            return False
        return any(self._trips - period - len(self._changes_at(period)) >= 2 * period for period in periods)

    def repeats_throughout(self, period: int) -> bool:
        """From the second iteration on."""
        return (
            not any(table is None for table in self._tables) and self.repeats_until(1, period) == self._trips
        )

    def repeats_until(self, first: int, period: int) -> int:
        """The end of the stretch, from iteration `first` on, that repeats with this period."""
        changes = self._changes_at(period)
        later = changes[np.searchsorted(changes, first) :]
        return int(later[0]) + period if len(later) else self._trips

    def _changes_at(self, period: int) -> Integers:
        """The iterations that differ from the one a period later."""
        if period not in self._changes:
            differs = np.zeros(max(0, self._trips - period) if self._tables else 0, np.bool_)
            for table in self._tables:
                assert table is not None
                differs |= (table[period:] != table[:-period]).any(axis=1)
            self._changes[period] = np.flatnonzero(differs).astype(np.int64)
        return self._changes[period]

    def _tabulate(self, formula: Expr | Condition, ranges: Ranges) -> Integers | None:
        """A row for each iteration; None if that is too much to work out."""
        if isinstance(formula, Expr):
            formula = Expr(tuple(t for t in formula.terms if self._variable in Expr((t,)).variables))
        names = [self._variable, *sorted(formula.variables - {self._variable})]
        if self._trips < 1 or not ranges.keys() >= set(names):
            return None
        sizes = [ranges[name][1] + 1 for name in names]
        if math.prod(sizes) > _MOST_POINTS:
            return None
        values = formula.evaluate(dict(zip(names, np.indices(sizes, sparse=True), strict=True)))
        return np.broadcast_to(values, sizes).reshape(self._trips, -1)


def formulas(op: Operation, is_contested: bool) -> Iterator[Expr | Condition]:
    """All but those that only choose data: padding, element values, and tiles that need no order."""
    if isinstance(op, IfOp | dst.AccumulateOp):
        yield from op.conditions.data
    elif isinstance(op, noc.TransferOp | noc.GatherOp):
        yield from (access.position for access in accesses_of(op) if access is not op.tensor.data)
        yield from op.tensor.data.index if is_contested and isinstance(op, noc.TransferOp) else ()
    elif isinstance(op, noc.ShuffleOp):
        yield from (op.panel.data.position, op.window.data.position)
    elif isinstance(op, cb.ZeroPaddingOp):
        yield op.window.data.position
    elif not isinstance(
        op, dst.MaskOp | dst.ChooseOp | dst.SfpuOp | dst.TakeRowsOp | dst.ScanRowsOp | IotaOp
    ):
        yield from expressions_of(op)
