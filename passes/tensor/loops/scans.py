"""Turns a loop in which each element follows only its own past into scans, with all else done in batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, ops_in, tensor_of
from tkc.dialects.index import Expr, along
from tkc.dialects.records import Dim, Formula, Scalar, Tensor
from tkc.dialects.recurrences import Recurrence
from tkc.passes.base import ORDINARY, producer, users
from tkc.passes.tensor.loops.flow import Flow
from tkc.passes.tensor.loops.whole import WholeLoops
from tkc.passes.tiling.scans import fits_in_tiles

_LONGEST_FORMULA = 256
"""Functions, with each use of a value written out."""
_FEW_TILES = 64
"""A state of at most so many leaves cores idle in each round. Storing every step of it costs less."""


def is_recurrence(loop: tile.LoopOp) -> bool:
    """Whether the loop is elementwise on its way from each round's states to the next's."""
    flow, ops = Flow(loop), list(loop.body.ops)[:-1]
    core = _core(flow)
    if not all(isinstance(op, tile.MathOp | tile.StoreOp) for op in ops):
        return False
    sizes: dict[Operation | None, int] = {}
    for op in filter(core.__contains__, ops):
        sizes[op] = 1 + sum(sizes.get(producer(value), 0) for value in op.operands)
        if not isinstance(op, tile.MapOp) or sizes[op] > _LONGEST_FORMULA:
            return False
    after = (op for op in ops if op not in core and op not in flow.independent)
    is_fused = all(isinstance(op, tile.MapOp | tile.ViewOp | tile.StoreOp) for op in after)
    is_small = max(tensor_of(state).tiles for state in loop.outputs) <= _FEW_TILES
    fits = all(flow.fits_all_rounds(op) for op in ops if op.results)
    return fits and (is_fused or is_small)


def _core(flow: Flow) -> set[Operation]:
    """The ops between the states and their next values."""
    behind = flow.behind(map(producer, tile.yielded(flow.loop.body)))
    return behind.difference(flow.independent)


def to_scans(loop: tile.LoopOp) -> None:
    _Scanner(loop).run()


class _Direction(NamedTuple):
    """Where memory has the loop's steps."""

    from_end: int
    backwards: bool = False


_IN_BATCHES = _Direction(2)


class _Scanner:
    def __init__(self, loop: tile.LoopOp) -> None:
        self.loop, self.flow, self.whole = loop, Flow(loop), WholeLoops(loop)
        self.core = _core(self.flow)
        self.following = dict[SSAValue, SSAValue](
            zip(loop.body.block.args, tile.yielded(loop.body), strict=True)
        )
        self.steps = Dim(loop.stop.data.offset, loop.variable.data)
        self.whole.batch = (self.steps,)

    def run(self) -> None:
        loop, whole = self.loop, self.whole
        for op in self.flow.independent:
            whole.values[op.results[0]] = whole.copy(op, {})
        after = [
            op for op in list(loop.body.ops)[:-1] if op not in self.core and op not in self.flow.independent
        ]
        for value in dict.fromkeys(each for op in after for each in op.operands):
            if value in self.following or producer(value) in self.core:
                whole.values[value] = self.scan(value, last=False)
        for op in after:
            if isinstance(op, tile.StoreOp):
                whole.store(op, {})
            else:
                whole.values[op.results[0]] = whole.copy(op, {})
        whole.replace_nest([self.scan(state, last=True) for state in self.following])

    def scan(self, value: SSAValue, last: bool) -> SSAValue:
        """Every step of a value, as `WholeLoops` batches them, or else a state as the loop leaves it."""
        states, inputs = [value] * last, list[SSAValue]()

        @cache
        def formula(value: SSAValue, is_operand: bool = False) -> Scalar:
            op = producer(value)
            if isinstance(op, tile.MapOp) and op in self.core:
                return Formula(op.function_name.data, tuple(formula(each, True) for each in op.inputs))
            # Formulas are compared, and neither a NaN nor -0 would be told apart.
            if is_operand and isinstance(op, tile.ConstantOp) and repr(op.value.data) not in ("nan", "-0.0"):
                return op.value.data
            kind, known = ("s", states) if value in self.following else ("x", inputs)
            known += [value] * (value not in known)
            return f"{kind}{known.index(value)}"

        gives, updates = formula(self.following[value] if last else value), list[Scalar]()
        while len(updates) < len(states):
            updates.append(formula(self.following[states[len(updates)]]))
        recurrence, own = Recurrence(gives, tuple(updates)), tensor_of(value).dims
        is_short = fits_in_tiles(recurrence, len(inputs) + len(states))
        direction = self.direction(inputs, own) if is_short else _IN_BATCHES
        # An axis of size 1 is left out, or it would take a side of the tiles.
        kept = [n for n, dim in enumerate(own) if not dim.is_unit or direction.from_end > 1]
        kept = [-1] * (min(2, max(1, direction.from_end)) - len(kept)) + kept
        place = 0 if direction.from_end > 1 else len(kept) - direction.from_end
        dims = [own[n] if n >= 0 else Dim(1) for n in kept]
        dims.insert(place, self.steps)
        at = {n: along(k + (k >= place)) for k, n in enumerate(kept)}
        step = self.reversed_if(direction.backwards, along(place))
        firsts = [self.loop.initial[list(self.following).index(state)] for state in states]
        origin = producer(value) or self.loop
        operands = [
            self.arranged(each, dims, place, step, [at.get(n, Expr()) for n in range(len(own))], origin)
            for each in (*inputs, *firsts)
        ]
        tensor = Tensor(DType.I32 if dtype_of(value) is DType.I32 else DType.F32, tuple(dims))
        op = tile.ScanOp(recurrence, operands, tensor, place, backwards=direction.backwards, last=last)
        if ORDINARY in origin.attributes:
            op.attributes[ORDINARY] = origin.attributes[ORDINARY]
        scanned = self.whole.add(op, origin, suffix=".last" * last)
        result = own if last else (self.steps, *[Dim(1)] * (2 - len(own)), *own)
        index = [along(len(result) - len(own) + n) if n >= 0 else Expr() for n in kept]
        index.insert(place, Expr() if last else self.reversed_if(direction.backwards, along(0)))
        view = tile.ViewOp(scanned, index, Tensor(tensor.dtype, result))
        return self.whole.add(view, origin, batched=int(not last), suffix=".view")

    def reversed_if(self, backwards: bool, step: Expr) -> Expr:
        return Expr.of(self.steps.size - 1) - step if backwards else step

    def arranged(
        self,
        old: SSAValue,
        dims: Sequence[Dim],
        place: int,
        step: Expr,
        own: Sequence[Expr],
        origin: Operation,
    ) -> SSAValue:
        """A view with the scan's axes. `own` has the one that each axis of the scanned value has become."""
        value, sizes = self.whole.new(old), tensor_of(old).dims
        index = [
            Expr() if dim.is_unit else each
            for dim, each in zip(sizes, own[len(own) - len(sizes) :], strict=True)
        ]
        index = self.whole.index_of(value, index, [step])
        used = frozenset[str]().union(*(each.variables for each in index))
        narrow = tuple(dim if along(n).variables & used else Dim(1) for n, dim in enumerate(dims))
        return self.whole.add(
            tile.ViewOp(value, index, Tensor(dtype_of(value), narrow)), origin, suffix=".view"
        )

    def direction(self, inputs: Sequence[SSAValue], state: Sequence[Dim]) -> _Direction:
        """That of the largest slice that the inputs come from, or else that of what the loop stores."""
        name, behind = self.loop.variable.data, self.flow.behind(map(producer, inputs))
        views = (op for op in self.flow.independent if isinstance(op, tile.ViewOp) and op in behind)
        found = [
            (math.prod(tensor_of(view.result).shape), _Direction(n, stride < 0))
            for view in views
            for n, expr in enumerate(reversed(view.index.data))
            if (stride := expr.stride(name))
        ]
        for store in ops_in(self.loop, tile.StoreOp):
            target = store.destination.data
            loads = (
                op for op in ops_in(tile.kernel_of(store), tile.LoadOp) if op.tensor.data == target.symbol
            )
            for view in (op for load in loads for op in users(load.result) if isinstance(op, tile.ViewOp)):
                step, rank = (
                    view.index.data[target.index.index(Expr.of(name))],
                    len(tensor_of(view.result).dims),
                )
                size = math.prod(tensor_of(store.value).shape)
                found += [
                    (size, _Direction(rank - 1 - n, s < 0))
                    for n in range(rank)
                    if (s := step.stride(f"d.{n}"))
                ]
        direction = max(found, key=lambda each: each[0], default=(0, _IN_BATCHES))[1]
        return direction if direction.from_end < 2 else _IN_BATCHES
