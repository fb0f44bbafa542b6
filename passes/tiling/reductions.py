"""Tiles the ops that have an axis of their own: reductions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce as fold_left

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType
from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import block_of, dtype_of, reached, tensor_of
from tkc.dialects.functions import FORMS, REDUCERS
from tkc.dialects.index import TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.index import axis as axis_variable
from tkc.dialects.records import Axis, Block, Dim, Shape
from tkc.passes.base import GENERATED, inherit, producer
from tkc.passes.tiling.context import NeedsSpill, StageContext
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane, transposed, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.products import product
from tkc.passes.tiling.vectors import LONG_VECTOR, can_fill_tiles

Demand = Callable[[SSAValue, Sequence[Expr], Shape, Scope], SSAValue]

REDUCED = "_r"

_UNROLLED_STEPS = 4
"""A reduction across whole tiles with no more steps than this needs no loop."""

LONGEST_BY_ELEMENTS = 8
"""An axis within the tiles that is any longer is worth reducing in a stage of its own."""

_SHORT_ON_ITS_SIDE = 4
"""Tiles. Folding rows is cheaper than folding columns, which pays for flipping so many."""


@dataclass(frozen=True)
class _Sweep:
    """A reduced axis, and how it is stepped through."""

    name: str
    lane: Lane
    tiles: int
    count: Expr
    extent: Expr

    def element(self, step: Expr) -> Expr:
        return self.lane.element(step, self.tiles)

    def limits(self, step: Expr) -> list[Condition]:
        return [] if self.lane is Lane.NONE else [Condition(self.element(step), "<", self.extent)]


def _sweep(context: StageContext, dim: Dim, lane: Lane, name: str) -> _Sweep:
    return _Sweep(name, lane, *context.steps(dim, lane, name), context.extent(dim))


def _loop_name(context: StageContext, axis: str) -> str:
    """A reduction steps as the results along its axis do, unless the schedule gives it blocks of its own."""
    return axis + REDUCED * bool(context.choices.peek(Kind.BLOCK, axis + REDUCED, 0))


def _accumulate(
    function: str,
    sweeps: Sequence[_Sweep],
    term: Callable[[list[Expr], Scope], SSAValue],
    shape: Shape,
    maths: Maths,
    steps: Sequence[Expr] = (),
) -> SSAValue:
    """Combine, element by element, the blocks that `term` gives for every step of `sweeps`."""
    if not sweeps:
        return term(list(steps), maths.scope)
    sweep, count = sweeps[0], sweeps[0].count.constant

    def rest(step: Expr, maths: Maths) -> SSAValue:
        return _accumulate(function, sweeps[1:], term, shape, maths, [*steps, step])

    if count == 1 or (count and count <= _UNROLLED_STEPS and sweep.lane is Lane.NONE and len(sweeps) <= 2):
        terms = [rest(Expr.of(step), maths) for step in range(count)]
        return fold_left(lambda total, value: maths.map(function, total, value), terms)
    total = BlockType(Block(FORMS[function].function.result, shape))
    initial = maths.constant(REDUCERS[function], total.data.dtype, shape)
    body = Maths(maths.scope.open(sweep.name, sweep.count, is_sweep=True, carried=[total]), maths.origin)
    updated = body.map(function, body.scope.block.args[0], rest(Expr.of(body.scope.variable), body))
    return inherit(body.scope.close([updated], [initial], [total]), maths.origin).results[0]


def reduce(
    demand: Demand, context: StageContext, op: tile.ReduceOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    function, dims, maths = op.function.data, tensor_of(op.input).dims, Maths(scope, op)
    lanes = _reduction_lanes(context, op, variables_in(index))
    if variables_in(index) & (DOWN | ACROSS) and _is_on_its_side(op, lanes):
        # Flipping the result is less work than flipping every term.
        other = Shape(shape.cols, shape.rows)
        upright = maths.expand(demand(op.result, transposed(index), other, scope), other)
        position = Expr.of(TILE_COL) * other.cols + Expr.of(TILE_ROW)
        return maths.pick(maths.add(tile.FlipOp(upright)), position, shape)
    sweeps = {
        n: _sweep(context, dims[n], lane, _loop_name(context, dims[n].name or f"axis{n}"))
        for n, lane in sorted(lanes.items())
    }
    for sweep in sweeps.values():
        shape = sweep.lane.widen(shape, sweep.tiles)

    axes, dtype = (
        sorted(axis for sweep in sweeps.values() for axis in sweep.lane.axes),
        FORMS[function].function.result,
    )

    def reduced(shape: Shape, axes: Sequence[Axis]) -> Shape:
        return Shape(1 if Axis.ROWS in axes else shape.rows, 1 if Axis.COLS in axes else shape.cols)

    def combined(value: SSAValue, maths: Maths) -> SSAValue:
        for axis in axes:
            if (narrower := reduced(block_of(value).shape, [axis])) != block_of(value).shape:
                value = maths.add(tile.CombineOp(function, value, axis, Block(dtype, narrower)))
        return value

    # The packer keeps a sum for each tile of a block. Anything else is carried through DST, so it is narrow.
    is_narrow = function != "add"

    def term(steps: list[Expr], inner: Scope) -> SSAValue:
        at, limits, maths = list(index), list[Condition](), Maths(inner, op)
        for (n, sweep), step in zip(sweeps.items(), steps, strict=True):
            at[n] = sweep.element(step)
            limits += sweep.limits(step)
        value = maths.mask(demand(op.input, at, shape, inner), limits, REDUCERS[function], shape)
        return combined(value, maths) if is_narrow else value

    carried = reduced(shape, axes) if is_narrow else shape
    value = combined(_accumulate(function, list(sweeps.values()), term, carried, maths), maths)
    for axis in reversed(axes):
        value = maths.add(tile.FoldOp(function, value, axis, Block(dtype, block_of(value).shape)))
    return value


def _is_on_its_side(op: tile.ReduceOp, lanes: Mapping[int, Lane]) -> bool:
    """Whether a long axis would be swept across the way that most of what is behind it lies in memory."""
    if len(swept := [n for n, lane in lanes.items() if lane in (Lane.ROWS, Lane.COLS)]) != 1:
        return False
    dim = tensor_of(op.input).dims[swept[0]]
    is_long = not dim.is_block and dim.size > _SHORT_ON_ITS_SIDE * TILE
    return is_long and _stored_lane(op.input, swept[0]) not in (Lane.NONE, lanes[swept[0]])


def _stored_lane(value: SSAValue, n: int) -> Lane:
    """How axis `n` of a value runs through the tiles of the largest tensor that it is made of."""

    def sources(each: tuple[SSAValue, int]) -> Iterator[tuple[SSAValue, int]]:
        if isinstance(op := producer(each[0]), tile.MapOp | tile.ViewOp | tile.InsertOp):
            for operand, index in zip(op.operands, op.reads, strict=True):
                yield from (
                    (operand, k) for k, e in enumerate(index) if e.stride(axis_variable(each[1])) == 1
                )

    ends = [
        (
            math.prod(shape),
            len(shape) - k if isinstance(op, tile.LoadOp) and 1 not in (1, 1, *shape)[-2:] else 0,
        )
        for end, k in reached([(value, n)], sources)
        if not isinstance(op := producer(end), tile.MapOp | tile.ViewOp | tile.InsertOp | GENERATED)
        and (shape := tensor_of(end).shape)
    ]
    return {1: Lane.COLS, 2: Lane.ROWS}.get(max(ends, default=(0, 0))[1], Lane.NONE)


def _reduction_lanes(context: StageContext, op: tile.ReduceOp, used: frozenset[str]) -> dict[int, Lane]:
    """The last two axes take the lanes that the result leaves free, their own if they can."""
    dims = tensor_of(op.input).dims
    lanes = dict.fromkeys(op.axes.data, Lane.NONE)
    free = [lane for lane, variables in ((Lane.COLS, ACROSS), (Lane.ROWS, DOWN)) if not used & variables]
    in_tiles = [n for n in sorted(lanes, reverse=True) if n >= len(dims) - 2 and not dims[n].is_unit]
    if len(free) == 2 and len(in_tiles) == 1 and not dims[n := in_tiles[0]].is_block:
        is_long = dims[n].size >= TILE * TILE and math.prod(dim.size for dim in dims) >= LONG_VECTOR
        if context.reads_flat or (is_long and n == len(dims) - 1 and can_fill_tiles(op.input)):
            return lanes | {n: Lane.FLAT}
    for own_only in (True, False):
        for n in in_tiles:
            own = Lane.COLS if n == len(dims) - 1 else Lane.ROWS
            if lanes[n] is Lane.NONE and free and (own in free or not own_only):
                lanes[n] = own if own in free else free[0]
                free.remove(lanes[n])
    is_slow = any(lanes[n] is Lane.NONE and dims[n].size > LONGEST_BY_ELEMENTS for n in in_tiles)
    if is_slow and isinstance(op.parent_op(), tile.StageOp):
        raise NeedsSpill(op, "reduces within tiles, but is wanted along both of their sides")
    return lanes


def multiply(
    demand: Demand, context: StageContext, op: tile.MatmulOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    *batch, row, col = index
    is_upright = not (row.variables & ACROSS or col.variables & DOWN)
    if variables_in(batch) & (DOWN | ACROSS) or not (
        is_upright or not (row.variables & DOWN or col.variables & ACROSS)
    ):
        raise NeedsSpill(op, "is a matrix product, but is wanted with its axes mixed within a block")
    dim = tensor_of(op.lhs).dims[-1]
    name = dim.name or "k"
    name += "_k" * (name in context.survey.parallel and not dim.is_block)
    across, down = _sweep(context, dim, Lane.COLS, name), _sweep(context, dim, Lane.ROWS, name)

    def operand(value: SSAValue, sweep: _Sweep, step: Expr, inner: Scope, is_lhs: bool) -> SSAValue:
        k, block = sweep.element(step), sweep.lane.widen(shape, sweep.tiles)
        at = (*batch, row, k) if is_lhs else (*batch, k, col)
        found = demand(value, at[len(at) - len(tensor_of(value).dims) :], block, inner)
        # Both sides are masked, since zero times a stray infinity is not zero.
        return Maths(inner, op).mask(found, sweep.limits(step), 0, block)

    def term(steps: list[Expr], inner: Scope) -> SSAValue:
        # Wanted on its side, the product is (b.mT @ a.mT).mT.
        left = operand(op.lhs if is_upright else op.rhs, across, steps[0], inner, is_upright)
        right = operand(op.rhs if is_upright else op.lhs, down, steps[0], inner, not is_upright)
        formats = (dtype_of(each) if op.pieces is None else DType.BF16 for each in (left, right))
        subblock, terms = context.subblock(shape, *formats), TILE if dim.is_block else dim.size
        return product(Maths(inner, op), op, left, right, subblock, not is_upright, terms)

    return _accumulate("add", [across], term, shape, Maths(scope, op))
