"""Stands programs without run-time integers in for one that has them.

A loop of run-time length must pop all that it pushes, in blocks that divide the buffer, and cores that signal
each other in it must compute the same count. So the state after it does not depend on its length, but for
whole laps of buffers. The program is run with every such loop at its longest; with each count from 0 to two
periods past the first iteration, beyond which periods repeat; and with each loop running alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tkc.backends.machine.checks.periods import LONGEST_PERIOD, Periods
from tkc.backends.machine.checks.positions import varying_around
from tkc.backends.machine.engine.instances import ByCore, Runs, by_core, runs_of
from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.diagnostics import error
from tkc.dialects import cb, noc, tile
from tkc.dialects.attributes import AccessAttr, ExprAttr
from tkc.dialects.base import Op, enclosing, ops_in, span_of, variables_of
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr, Ranges, apply, looked_up_among
from tkc.dialects.records import Access

Nest = tuple[tuple[str, Expr], ...]
"""The counters and counts of a loop and of those around it, which each thread's copy has too."""


def _nest(loop: tile.ForOp) -> Nest:
    return tuple((each.variable.data, each.count.data) for each in (*enclosing(loop, tile.ForOp), loop))


def _ranges(op: noc.TransferOp) -> Ranges:
    rows, cols = op.shape.data
    return tile.ranges_at(op) | {TILE_ROW: (0, rows - 1), TILE_COL: (0, cols - 1)}


class Lengths:
    """Takes over a copy of the program that is in the kernel, and sets its trip counts."""

    def __init__(self, program: tile.ProgramOp) -> None:
        self.program, loops = program, [op for op in ops_in(program, tile.ForOp) if op.count.data.looked_up]
        self._counts = {loop: loop.count.data for loop in loops}
        self._ranges = {loop: loop.count.data.bounds(tile.ranges_at(loop)) for loop in loops}
        self._nests = {loop: _nest(loop) for loop in loops}
        self._moves = [
            (op, self._nests[around[-1]])
            for op in ops_in(program, cb.QueueOp)
            if isinstance(op, cb.PushOp | cb.PopOp) and (around := varying_around(op))
        ]
        self.unsure: dict[str, TensorUse] = {}
        """The tensors of which it is not known which tiles are read or written, so that all need a value."""
        uses = defaultdict[str, list[TensorUse]](list)
        for op in (op for op in ops_in(program, Op) if isinstance(op, TensorUse)):
            uses[op.tensor.data.symbol].append(op)
            if looked_up_among(variables_of(op)) or (isinstance(op, noc.WriteOp) and varying_around(op)):
                self.unsure[op.tensor.data.symbol] = op
        for name in self.unsure:
            _make_static([op for op in uses[name] if isinstance(op, noc.TransferOp)])
        self._set({})

    def shorter(self) -> Iterator[str]:
        """Sets each case in turn, and says which it is. Until then every loop is at its longest."""
        most, nests = (
            max(map(self._enough, self._counts), default=-1),
            list(dict.fromkeys(self._nests.values())),
        )
        cases = [(dict.fromkeys(nests, count), f"each runs {count} times") for count in range(most + 1)]
        for nest in nests if len(nests) > 1 else ():
            own = {other: 2 * (other == nest[: len(other)]) for other in nests}
            cases.append((own, f"only `{nest[-1][0]}` runs"))
        seen = {tuple(loop.count.data for loop in self._counts)}
        for counts, words in cases:
            self._set(counts)
            if (key := tuple(loop.count.data for loop in self._counts)) not in seen:
                seen.add(key)
                yield f"of the loops of run-time length, {words}"

    def check_balance(self) -> None:
        """Each loop pops what it pushes, so what follows it cannot tell how often it ran."""
        totals: dict[tuple[Nest, str], ByCore] = {}
        for op, nest in self._moves:
            tables = runs_of(op, op.tiles.data.variables)
            tiles = by_core(self.program, (Runs(r.values, r.times * r.column(op.tiles.data)) for r in tables))
            key = nest, op.buffer.data
            totals[key] = totals.get(key, 0) + (tiles if isinstance(op, cb.PushOp) else -tiles)
        for op, nest in self._moves:
            if np.any(totals[nest, op.buffer.data]):
                message = (
                    f"the pushes and pops of `{op.buffer.data}` do not balance in the loop `{nest[-1][0]}`"
                )
                raise error(message, span_of(op), "a loop of run-time length must pop all that it pushes")

    def _set(self, counts: Mapping[Nest, int]) -> None:
        for loop, count in self._counts.items():
            longest, nest = count.greatest, self._nests[loop]
            if nest in counts:
                longest = apply("min", Expr.of(max(counts[nest], self._ranges[loop][0])), longest)
            loop.count = ExprAttr(longest)

    def _enough(self, loop: tile.ForOp) -> int:
        """A first iteration, two like periods, and one more iteration for the buffers to come round."""
        least, most = self._ranges[loop]
        periods = Periods(loop, lambda _: False)
        for period in range(1, LONGEST_PERIOD + 1):
            if most <= least + 2 * period + 1 or periods.repeats_throughout(period):
                return min(most, max(least, 1) + 2 * period + 1)
        help = f"after the first, they must repeat with a period of at most {LONGEST_PERIOD}"
        raise error("the iterations of this loop of run-time length differ", span_of(loop), help)


def _make_static(ops: Sequence[noc.TransferOp]) -> None:
    """Checks by intervals that a tensor's tiles are in range. Then gives them indices that differ only where
    the real ones always do: an axis loses an offset that all share, or else counts as one tile."""
    for op in (op for op in ops if op.clipped is None and looked_up_among(variables_of(op))):
        name, ranges = op.tensor.data.symbol, _ranges(op)
        for expr, size in zip(
            op.tensor.data.index, tile.kernel_of(op).tensors[name].storage.tile_grid, strict=True
        ):
            low, high = expr.bounds(ranges)
            if expr.looked_up and (low < 0 or high >= size):
                message = (
                    f"this may reach tile {low if low < 0 else high} of {size} along an axis of `{name}`"
                )
                raise error(message, span_of(op), "`clamp` it, or mark the transfer `clipped`")
    axes = [_static_axis(column, ops) for column in zip(*(op.tensor.data.index for op in ops), strict=True)]
    for op, index in zip(ops, zip(*axes, strict=True), strict=True):
        op.tensor = AccessAttr(Access(op.tensor.data.symbol, index))


def _static_axis(column: Sequence[Expr], ops: Sequence[noc.TransferOp]) -> Sequence[Expr]:
    if not any(expr.looked_up for expr in column):
        return column
    offset = Expr(tuple(term for term in column[0].terms if Expr((term,)).looked_up))
    if len(offset.variables) == len(offset.looked_up):
        # With the offset at its least, a tile that is past the tensor's end is so at every value.
        rests = [expr - offset + offset.bounds({})[0] for expr in column]
        pairs = zip(rests, ops, strict=True)
        if all(not rest.looked_up and rest.bounds(_ranges(op))[0] >= 0 for rest, op in pairs):
            return rests
    return [Expr()] * len(column)
