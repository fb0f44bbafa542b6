"""The least work that whole-tensor ops ask for, however they are planned.

A forward pass finds what each value varies with, since what repeats is computed once. A backward pass finds
the share of each value that reaches a store, since what is sliced away is never computed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import enclosing, tensor_of, variables_of
from tkc.dialects.index import axis, stop_of
from tkc.dialects.records import Dim
from tkc.dialects.tile.values import axes_of
from tkc.tools.profile.masks import open_share

Names = frozenset[str]
"""Axes (`d.0`, `d.1`, ...) and the variables of loops."""


class Needs:
    """Of a kernel on whole tensors, or of some of its stages."""

    def __init__(self, roots: Sequence[Operation]) -> None:
        ops = [op for root in roots for op in root.walk()]
        self._varies: dict[SSAValue, Names] = {}
        self._shares = defaultdict[SSAValue, float](float)
        self._open: dict[SSAValue, float] = {}
        """The share that a run-time mask leaves of each value that follows from it element by element."""
        for op in ops:
            if isinstance(op, tile.MapOp | tile.ViewOp | tile.ConvertOp):
                self._open[op.result] = min(open_share(op), *(self._open.get(x, 1) for x in op.operands))
            if isinstance(op, tile.LoopOp):
                self._varies |= {arg: axes_of(arg) | {op.variable.data} for arg in op.body.block.args}
                self._varies |= {value: axes_of(value) for value in op.outputs}
            elif op.results:
                self._varies[op.results[0]] = self._variation(op)
        for op in reversed(ops):
            for value in op.results:
                # A product need not take the terms that are masked.
                terms = self._open.get(op.lhs if isinstance(op, tile.MatmulOp) else value, 1)
                self._shares[value] = max(self._shares[value], self._sliced_share(value))
                self._shares[value] = min(self._shares[value], terms)
            for value, share in self._demands(op):
                self._shares[value] = max(self._shares[value], min(1.0, share))

    def elements(self, value: SSAValue, padded: int = 0) -> float:
        """How many distinct elements of a value are needed, over all iterations of the loops around it.

        A value that is needed in full has its last `padded` axes rounded up to whole tiles.
        """
        return self._shares[value] * self._size(value, padded * (self._shares[value] == 1))

    def stored(self, op: tile.StoreOp) -> float:
        """Every element is written, even if all are the same."""
        loops = frozenset[str]().union(*(start.variables for start in op.destination.data.index))
        return _count(op, tensor_of(op.value).dims, loops)

    def tile_products(self, op: tile.MatmulOp, *, folded: bool = True) -> float:
        """The FPU multiplies whole tiles. Batches that meet the same matrix can be `folded` into them."""
        share, depth = self._shares[op.result], _padded(tensor_of(op.lhs).dims[-1])
        exact, padded = (self._varying_dims(op.result, axes * (share == 1)) for axes in (0, 2))
        least = whole = _count(op, [*padded, depth], self._varies[op.result])
        for side, matrix in ((len(exact) - 2, op.rhs), (len(exact) - 1, op.lhs)) if folded else ():
            dims = [*padded[:side], exact[side], *padded[side + 1 :], depth]
            packed = _count(op, dims, self._varies[op.result])
            least = min(least, max(packed, whole / self._sharing(op, matrix)))
        return share * least / TILE**3

    def _sharing(self, op: tile.MatmulOp, matrix: SSAValue) -> float:
        """How many products take the same matrix, and need not wait for each other."""
        dims, its = self._varying_dims(op.result)[:-2], self._varying_dims(matrix)[:-2]
        batches = math.prod(dim.size for dim in dims) / math.prod(dim.size for dim in its)
        free = {loop.variable.data for loop in enclosing(op, tile.LoopOp) if not loop.initial}
        return max(1, batches * _count(op, (), (self._varies[op.result] & free) - self._varies[matrix]))

    def products(self, op: tile.MatmulOp) -> float:
        """Of single elements."""
        dims = [*self._varying_dims(op.result), tensor_of(op.lhs).dims[-1]]
        return self._shares[op.result] * _count(op, dims, self._varies[op.result])

    def _sliced_share(self, value: SSAValue) -> float:
        """What slices of it that do not overlap need between them."""
        apart: list[list[range]] = []
        views = (use.operation for use in value.uses if isinstance(use.operation, tile.ViewOp))
        for box in filter(None, (_box(view) for view in views if self._shares[view.results[0]] == 1)):
            if all(any(map(_are_apart, box, other)) for other in apart):
                apart.append(box)
        return sum(math.prod(map(len, box)) for box in apart) / math.prod(tensor_of(value).shape)

    def _shows(self, op: tile.InsertOp) -> bool:
        """Whether its piece is needed whole, since later pieces go elsewhere, as in a concatenation."""
        last = op
        while self._shares[last.result] < 1:
            user = last.result.get_user_of_unique_use()
            if not (isinstance(user, tile.InsertOp) and user.base is last.result):
                return False
            if not any(map(_are_apart, _place(op), _place(last := user))):
                return False
        return True

    def _size(self, value: SSAValue, padded: int = 0) -> float:
        origin = value.owner if isinstance(value.owner, Operation) else value.owner.first_op
        assert origin is not None
        return _count(origin, self._varying_dims(value, padded), self._varies[value])

    def _varying_dims(self, value: SSAValue, padded: int = 0) -> list[Dim]:
        """With the last `padded` axes in whole tiles."""
        dims, varies = tensor_of(value).dims, self._varies[value]
        kept = [dim if axis(n) in varies else Dim(1) for n, dim in enumerate(dims)]
        return [_padded(dim) if n >= len(dims) - padded else dim for n, dim in enumerate(kept)]

    def _variation(self, op: Operation) -> Names:
        result = op.results[0]
        loops = frozenset[str]().union(*(self._varies[value] - axes_of(value) for value in op.operands))
        if isinstance(op, tile.LoadOp) and op.changing:
            return axes_of(result).union(enclosing(op, tile.StageOp)[0].first_round)
        if not isinstance(op, tile.MathOp) or isinstance(op, tile.InsertOp | tile.ScanOp | tile.LargestOp):
            return loops | axes_of(result)
        if not op.operands:
            return variables_of(op) if op.properties else axes_of(result)
        places = (
            place.variables
            for value, index in zip(op.operands, op.reads, strict=True)
            for n, place in enumerate(index)
            if axis(n) in self._varies[value]
        )
        return loops.union(*places) & (loops | axes_of(result) | variables_of(op))

    def _demands(self, op: Operation) -> Iterator[tuple[SSAValue, float]]:
        match op:
            case tile.StoreOp():
                # What a scatter leaves as it is need not move.
                yield op.value, float(not isinstance(op.value.owner, tile.ScatterOp))
            case tile.YieldOp() | tile.LoopOp():
                loop = op if isinstance(op, tile.LoopOp) else enclosing(op, tile.LoopOp)[-1]
                for value, result in zip(op.operands, loop.outputs, strict=True):
                    yield value, float(self._shares[result] > 0)
            case tile.ViewOp():
                yield op.input, self.elements(op.result) / max(1, self._size(op.input))
            case tile.InsertOp():
                unneeded = 1 - self._shares[op.result]
                covered = math.prod(tensor_of(op.piece).shape) / math.prod(tensor_of(op.base).shape)
                yield op.piece, 1.0 if self._shows(op) else 1 - unneeded / covered
                yield op.base, 1 - unneeded - covered
            case tile.ScatterOp():
                yield from ((value, 1.0) for value in (op.piece, *op.indices))
                covered = tensor_of(op.piece).elements / tensor_of(op.base).elements
                yield op.base, (self._shares[op.result] - covered) * (op.tensor is None)
            case tile.GatherOp():
                # No plan can count on an index being repeated.
                yield op.table, self.elements(op.result) / max(1, self._size(op.table))
                yield from ((index, self._shares[op.result]) for index in op.indices)
            case _:
                yield from ((value, self._shares[op.results[0]]) for value in op.operands)


def _box(view: tile.ViewOp) -> list[range] | None:
    """The elements that it takes along each axis, if it is a plain slice."""
    sizes = {axis(n): dim.size for n, dim in enumerate(tensor_of(view.result).dims) if not dim.is_block}
    box: list[range] = []
    for expr in view.index.data:
        atom, step = expr.terms[0] if expr.terms else ("", 1)
        if len(expr.terms) > 1 or not isinstance(atom, str) or (atom and atom not in sizes):
            return None
        taken = range(expr.offset, expr.offset + step * sizes.pop(atom, 1), step)
        box.append(taken if step > 0 else taken[::-1])
    return box


def _place(op: tile.InsertOp) -> list[range]:
    pieces = zip(op.starts.data, tensor_of(op.piece).shape, op.steps.data, strict=True)
    return [range(start, start + size * step, step) for start, size, step in pieces]


def _are_apart(a: range, b: range) -> bool:
    return a[-1] < b[0] or b[-1] < a[0] or (a.start - b.start) % math.gcd(a.step, b.step) != 0


def _padded(dim: Dim) -> Dim:
    return dim if dim.is_block else Dim(ceil_div(dim.size, TILE) * TILE)


def _count(op: Operation, dims: Sequence[Dim], varies: Names) -> float:
    """The points of `dims`, over the loops around `op` that make them differ."""
    loops = enclosing(op, tile.LoopOp)
    counted = {dim.name for dim in dims if dim.is_block}
    counted |= {loop.variable.data for loop in loops if loop.blocks is None} & varies
    rounds = (
        each for stage in enclosing(op, tile.StageOp) for each in stage.rounds if each.variable in varies
    )
    sizes = *(dim.size for dim in dims if not dim.is_block), *(each.stop for each in rounds)
    return math.prod(sizes) * _steps(loops, counted, {})


def _steps(loops: Sequence[tile.LoopOp], counted: Collection[str], values: Mapping[str, int]) -> int:
    """Blocks are one tile long, which wastes least where an inner loop stops at an outer block's end."""
    if not loops:
        return 1
    loop, inner = loops[0], loops[1:]
    name, stop = loop.variable.data, max(0, int(loop.stop.data.evaluate(values)))
    if not any(loop.inner_variables() & variables_of(other) for other in inner):
        return (stop if name in counted else min(stop, 1)) * _steps(inner, counted, values)
    step = 1 if loop.blocks is None else TILE
    spans = [(start, min(start + step, stop)) for start in range(0, stop, step)]
    inside = [_steps(inner, counted, {**values, name: start, stop_of(name): end}) for start, end in spans]
    if name not in counted:
        return max(inside, default=0)
    return sum((end - start) * steps for (start, end), steps in zip(spans, inside, strict=True))
