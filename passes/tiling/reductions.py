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
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr
from tkc.dialects.index import axis as axis_variable
from tkc.dialects.records import Axis, Block, Shape
from tkc.passes.base import GENERATED, ORDINARY, inherit, pieces_of, producer
from tkc.passes.tiling.context import NeedsSpill, StageContext
from tkc.passes.tiling.intervals import SWEPT
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane, trailing, transposed, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.products import product
from tkc.passes.tiling.sweeps import Place, Sweep, Terms, bounded, own_sweep, sweep_of
from tkc.passes.tiling.vectors import LONG_VECTOR, can_fill_tiles

Demand = Callable[[SSAValue, Sequence[Expr], Shape, Scope], SSAValue]

REDUCED = "_r"

_UNROLLED_STEPS = 4
"""A reduction across whole tiles with no more steps than this needs no loop."""

LONGEST_BY_ELEMENTS = 8
"""An axis within the tiles that is any longer is worth reducing in a stage of its own."""

_SHORT_ON_ITS_SIDE = 4
"""Tiles. Folding rows is cheaper than folding columns, which pays for flipping so many."""


def _loop_name(context: StageContext, axis: str) -> str:
    """A reduction steps as the results along its axis do, unless the schedule gives it blocks of its own."""
    return axis + REDUCED * bool(context.choices.peek(Kind.BLOCK, axis + REDUCED, 0))


@dataclass(frozen=True)
class Folding:
    """A block of a `tile.reduce`, which goes along its `axes` in their order."""

    demand: Demand
    op: tile.ReduceOp
    index: Index
    shape: Shape
    axes: Sequence[int]

    def terms(self, outer: Sequence[Place], sweep: Sweep) -> Terms:
        shape = self.widened([place.sweep for place in outer])
        at = self.at([*(place.element for place in outer), Expr.of(SWEPT)])
        return Terms([(self.op.input, at)], REDUCERS[self.op.reducer], shape)

    def at(self, elements: Sequence[Expr]) -> Index:
        places = dict(zip(self.axes, elements, strict=True))
        return tuple(places.get(n, expr) for n, expr in enumerate(self.index))

    def widened(self, sweeps: Sequence[Sweep]) -> Shape:
        return fold_left(lambda shape, sweep: sweep.lane.widen(shape, sweep.tiles), sweeps, self.shape)

    def term(self, places: Sequence[Place], scope: Scope) -> SSAValue:
        shape = self.widened([place.sweep for place in places])
        value = self.demand(self.op.input, self.at([place.element for place in places]), shape, scope)
        limits = [limit for place in places for limit in place.limits]
        return Maths(scope, self.op).mask(value, limits, REDUCERS[self.op.reducer], shape)

    def combined(self, value: SSAValue, sweeps: Sequence[Sweep], scope: Scope) -> SSAValue:
        """With one tile left along each swept side."""
        for axis in _swept_sides(sweeps):
            rows, cols = shape = block_of(value).shape
            if (narrower := Shape(1, cols) if axis is Axis.ROWS else Shape(rows, 1)) != shape:
                value = self._add(tile.CombineOp, value, axis, narrower, scope)
        return value

    def folded(self, value: SSAValue, sweeps: Sequence[Sweep], scope: Scope) -> SSAValue:
        value = self.combined(value, sweeps, scope)
        for axis in reversed(_swept_sides(sweeps)):
            value = self._add(tile.FoldOp, value, axis, block_of(value).shape, scope)
        return value

    def _add(
        self,
        kind: type[tile.CombineOp | tile.FoldOp],
        value: SSAValue,
        axis: Axis,
        shape: Shape,
        scope: Scope,
    ) -> SSAValue:
        block = Block(FORMS[self.op.reducer].function.result, shape)
        return Maths(scope, self.op).add(kind(self.op.reducer, value, axis, block))


def _swept_sides(sweeps: Sequence[Sweep]) -> list[Axis]:
    return sorted(axis for sweep in sweeps for axis in sweep.lane.axes)


def _accumulate(
    context: StageContext,
    part: Folding | Multiplying,
    sweeps: Sequence[Sweep],
    scope: Scope,
    places: Sequence[Place] = (),
) -> SSAValue:
    """Combine, element by element, the terms for every step of `sweeps`."""
    function, maths = part.op.reducer, Maths(scope, part.op)
    # The packer keeps a sum for each tile of a block. Anything else is carried through DST, so it is narrow.
    is_narrow = function != "add"
    if not sweeps:
        term, swept = part.term(places, scope), [place.sweep for place in places]
        return part.combined(term, swept, scope) if is_narrow and isinstance(part, Folding) else term
    sweep, *inner = sweeps
    sweep = sweep if inner else bounded(context, sweep, [part.terms(places, sweep)], scope)

    def rest(step: Expr, scope: Scope) -> SSAValue:
        return _accumulate(context, part, inner, scope, [*places, sweep.place(step)])

    count = sweep.count.constant
    if count == 1 or (count and count <= _UNROLLED_STEPS and sweep.lane is Lane.NONE and len(sweeps) <= 2):
        terms = [rest(Expr.of(step), scope) for step in range(count)]
        return fold_left(lambda total, value: maths.map(function, total, value), terms)
    swept = [*(place.sweep for place in places), sweep, *inner]
    shape = part.widened(swept) if isinstance(part, Folding) and not is_narrow else part.shape
    total = BlockType(Block(FORMS[function].function.result, shape))
    initial = maths.constant(REDUCERS[function], total.data.dtype, shape)

    def loop(steps: Expr, scope: Scope, term: Callable[[Expr, Scope], SSAValue]) -> SSAValue:
        if steps.constant == 1:
            return term(Expr(), scope)
        body = Maths(scope.open(sweep.name, steps, is_sweep=True, carried=[total]), part.op)
        updated = body.map(function, body.scope.block.args[0], term(Expr.of(body.scope.variable), body.scope))
        return inherit(body.scope.close([updated], [initial], [total]), part.op).results[0]

    def within(number: Expr, scope: Scope, steps: int = TILE) -> SSAValue:
        return loop(Expr.of(steps), scope, lambda step, inner: rest(number * TILE + step, inner))

    if count is None or count <= TILE or sweep.lane is not Lane.NONE or not _cuts_tiles(part, len(places)):
        return loop(sweep.count, scope, rest)
    # With a loop of their own, the tiles are read once and not for every step.
    whole, left = divmod(count, TILE)
    value = loop(Expr.of(whole), scope, within)
    return maths.map(function, value, within(Expr.of(whole), scope, left)) if left else value


def _cuts_tiles(part: Folding | Multiplying, sweep: int) -> bool:
    """Whether each step of a sweep takes one row or column of some stored tiles."""
    return isinstance(part, Folding) and _stored_lane(part.op.input, part.axes[sweep]) is not Lane.NONE


def reduce(
    demand: Demand, context: StageContext, op: tile.ReduceOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    dims, maths = tensor_of(op.input).dims, Maths(scope, op)
    lanes = reduction_lanes(context, op, variables_in(index))
    if is_on_its_side(op, index, lanes):
        # Flipping the result is less work than flipping every term.
        other = Shape(shape.cols, shape.rows)
        upright = maths.expand(demand(op.result, transposed(index), other, scope), other)
        position = Expr.of(TILE_COL) * other.cols + Expr.of(TILE_ROW)
        return maths.pick(maths.add(tile.FlipOp(upright)), position, shape)
    sweeps = [
        sweep_of(context, dims[n], lane, _loop_name(context, dims[n].name or f"axis{n}"))
        for n, lane in sorted(lanes.items())
    ]
    folding = Folding(demand, op, index, shape, sorted(lanes))
    return folding.folded(_accumulate(context, folding, sweeps, scope), sweeps, scope)


def is_on_its_side(op: tile.ReduceOp, index: Index, lanes: Mapping[int, Lane]) -> bool:
    """Whether a long axis would be swept across the way that most of what is behind it lies in memory."""
    swept = [n for n, lane in lanes.items() if lane in (Lane.ROWS, Lane.COLS)]
    if len(swept) != 1 or not variables_in(index) & (DOWN | ACROSS):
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


def reduction_lanes(context: StageContext, op: tile.ReduceOp, used: frozenset[str]) -> dict[int, Lane]:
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


class Multiplying:
    """A block of a `tile.matmul`."""

    def __init__(
        self, demand: Demand, context: StageContext, op: tile.MatmulOp, index: Index, shape: Shape
    ) -> None:
        self.demand, self.context, self.op, self.index, self.shape = demand, context, op, index, shape
        # A block may go along a batch axis that only one operand has.
        pairs = (zip(self.place_of(n, Expr()), tensor_of(op.operands[n]).dims, strict=True) for n in (0, 1))
        sides = [variables_in(expr for expr, dim in own if not dim.is_unit) for own in pairs]
        self.is_upright = not (sides[0] & ACROSS or sides[1] & DOWN)
        is_mixed = not self.is_upright and bool(sides[0] & DOWN or sides[1] & ACROSS)
        if is_mixed or variables_in(index[:-2]) & {ROW, COL}:
            raise NeedsSpill(op, "is a matrix product, but is wanted with its axes mixed within a block")

    def place_of(self, n: int, k: Expr) -> Index:
        *batch, row, col = self.index
        return trailing((*batch, k, col) if n else (*batch, row, k), self.op.operands[n])

    def lane_of(self, n: int) -> Lane:
        """How the summed axis runs through a block of operand `n`."""
        return Lane.COLS if self.is_upright != bool(n) else Lane.ROWS

    def pieces(self, value: SSAValue, index: Index) -> tuple[list[SSAValue], Index]:
        """Those that were cut beforehand, or else just the value."""
        source, at = value, index
        while isinstance(view := producer(source), tile.ViewOp):
            source, at = view.input, self.context.through(view.index.data, at)
        return (pieces, at) if (pieces := pieces_of(source)) else ([value], index)

    def terms(self, outer: Sequence[Place], sweep: Sweep) -> Terms:
        factors = [(value, self.place_of(n, Expr.of(SWEPT))) for n, value in enumerate(self.op.operands)]
        # Zero times an infinity is not zero.
        return Terms(factors, 0 if ORDINARY in self.op.attributes else math.nan, self.shape)

    def term(self, places: Sequence[Place], scope: Scope) -> SSAValue:
        op, maths, dim = self.op, Maths(scope, self.op), places[0].sweep.dim

        def operand(n: int) -> list[SSAValue]:
            place = places[0].along(self.lane_of(n))
            block = place.sweep.lane.widen(self.shape, place.sweep.tiles)
            pieces, at = self.pieces(op.operands[n], self.place_of(n, place.element))
            # Both sides are masked, since zero times a stray infinity is not zero.
            return [
                maths.mask(self.demand(each, at, block, scope), place.limits, 0, block) for each in pieces
            ]

        # Wanted on its side, the product is (b.mT @ a.mT).mT.
        left, right = map(operand, (0, 1) if self.is_upright else (1, 0))
        formats = (dtype_of(each[0]) if op.pieces is None else DType.BF16 for each in (left, right))
        subblock, terms = self.context.subblock(self.shape, *formats), TILE if dim.is_block else dim.size
        return product(maths, op, left, right, subblock, not self.is_upright, terms)


def multiply(
    demand: Demand, context: StageContext, op: tile.MatmulOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    part = Multiplying(demand, context, op, index, shape)
    return _accumulate(context, part, [own_sweep(context, op.reduced[0], Lane.COLS)], scope)
