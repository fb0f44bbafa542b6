"""Tiles a scan: a loop along its axis carries the states from each block to the next.

If every step is wanted, that is the stage's own loop along the same axis, so that what follows is fused in.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import block_of, dtype_of, ops_in, tensor_of
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr, along, apply, axis
from tkc.dialects.records import Axis, Block, Shape
from tkc.dialects.recurrences import Recurrence
from tkc.passes.base import inherit, producer
from tkc.passes.tiling.context import NeedsSpill, StageContext
from tkc.passes.tiling.lanes import ACROSS, DOWN, Index, Lane, flipped, variables_in
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.reductions import Demand

_SLOTS = 4
"""The tiles that 32-bit DST holds."""
_MOST_UNROLLED = 48
"""Functions, in the steps that one trip takes without leaving DST."""


def fits_in_tiles(recurrence: Recurrence, operands: int) -> bool:
    """Whether the SFPU can follow it through the rows of a tile."""
    every = recurrence, *map(recurrence.of_state, range(len(recurrence.updates)))
    return operands <= _SLOTS and all(each.registers <= VECTOR_REGISTERS for each in every)


def scanned_axis(stores: Sequence[tile.StoreOp]) -> tuple[int, bool] | None:
    """The axis of the stores along which some scan gives every step, and whether it runs backwards there."""
    parent, dims = stores[0].parent_op(), tensor_of(stores[0].value).dims
    if parent is None or not ops_in(parent, tile.ScanOp):
        return None
    ranges = {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
    pending = [(store.value, tuple(along(n).simplify(ranges) for n in range(len(dims)))) for store in stores]
    seen = set(pending)
    while pending:
        value, index = pending.pop()
        if isinstance(op := producer(value), tile.ScanOp) and op.last is None:
            step = index[op.axis.data].simplify(ranges)
            for n, dim in enumerate(dims):
                if dim.size == op.length.data and step in (along(n), Expr.of(dim.size - 1) - along(n)):
                    return n, (op.backwards is not None) == (step == along(n))
        elif isinstance(op, tile.MathOp):
            at = {axis(n): expr for n, expr in enumerate(index)}
            at |= {axis(len(index) + n): Expr.of(f"reduced.{n}") for n in range(len(op.reduced))}
            reads = zip(op.operands, op.reads, strict=True)
            following = [(operand, tuple(expr.substitute(at) for expr in read)) for operand, read in reads]
            pending += (each for each in following if each not in seen)
            seen.update(following)
    return None


def may_take_several(context: StageContext, ops: Sequence[Operation]) -> bool:
    """Whether a block can have several steps, one in each row of tiles. A reduction needs those itself."""
    reduces = (isinstance(op, tile.MathOp) and op.reduced and not isinstance(op, tile.ScanOp) for op in ops)
    return not any(reduces) and not context.gathers


@dataclass
class Timeline:
    """A loop that takes `length` steps along a lane, or else through `tiles` rows of tiles at a time."""

    scope: Scope
    lane: Lane
    tiles: int
    length: int
    backwards: bool
    initial: list[SSAValue] = field(default_factory=list[SSAValue])
    updated: list[SSAValue] = field(default_factory=list[SSAValue])

    @staticmethod
    def open(scope: Scope, name: str, lane: Lane, tiles: int, length: int, backwards: bool) -> Timeline:
        count = ceil_div(length, tiles * lane.per_tile)
        own = scope.open(name, count, is_sweep=False) if count > 1 else scope
        return Timeline(own, lane, tiles, length, backwards)

    @property
    def is_loop(self) -> bool:
        """A single trip needs none."""
        return self.length > self.tiles * self.lane.per_tile

    @property
    def element(self) -> Expr:
        """Backwards, whole tiles are taken from the end, and the steps inside them stay where they lie."""
        trip, count = (
            (Expr.of(self.scope.variable), self.scope.count) if self.is_loop else (Expr(), Expr.of(1))
        )
        if self.lane is Lane.NONE:
            element = trip * self.tiles + Expr.of(TILE_ROW if self.tiles > 1 else 0)
            return Expr.of(self.length - 1) - element if self.backwards else element
        return self.lane.element(count - 1 - trip if self.backwards else trip, 1)

    def close(self, origin: Operation) -> Sequence[SSAValue]:
        if not self.is_loop:
            return self.updated
        types = [argument.type for argument in self.scope.block.args]
        return inherit(self.scope.close(self.updated, self.initial, types), origin).results

    def begin(self, demand: Demand, op: tile.ScanOp, index: Index, shape: Shape) -> list[SSAValue]:
        """The states as each trip finds them."""
        outside, block = self.scope.parent if self.is_loop else self.scope, self.scope.block
        assert outside is not None
        firsts = [Maths(outside, op).expand(demand(v, index, shape, outside), shape) for v in op.initial]
        if not self.is_loop:
            return firsts
        self.initial += firsts
        return [block.insert_arg(BlockType(Block(_wide(each), shape)), len(block.args)) for each in firsts]

    def through_rows(self, demand: Demand, op: tile.ScanOp, index: Index, shape: Shape) -> SSAValue:
        """Its tiles are transposed if the steps go across them."""
        maths, recurrence = Maths(self.scope, op), op.recurrence.data
        index = flipped(index) if self.lane is Lane.COLS else index
        states = self.begin(demand, op, index, shape)
        values = [maths.expand(demand(each, index, shape, self.scope), shape) for each in op.inputs] + states
        left = Expr.of(self.length) - self.element.substitute(dict.fromkeys(DOWN | ACROSS, 0))
        rows = apply("min", left, Expr.of(TILE), self.scope.ranges)

        def scanned(recurrence: Recurrence, like: SSAValue) -> SSAValue:
            return maths.add(
                tile.ScanRowsOp(recurrence, values, Block(_wide(like), shape), rows, self.backwards)
            )

        self.updated += [scanned(recurrence.of_state(n), state) for n, state in enumerate(states)]
        return scanned(recurrence, op.result)

    def through_tiles(
        self, demand: Demand, op: tile.ScanOp, index: Index, shape: Shape, one: Shape
    ) -> SSAValue:
        """`one` is the part of `shape` that a single step takes."""
        states = self.begin(demand, op, index, one)
        inputs = [demand(each, index, shape, self.scope) for each in op.inputs]

        def step(number: Expr, states: Sequence[SSAValue], maths: Maths) -> tuple[SSAValue, list[SSAValue]]:
            own = [each if shape == one else _row_of_tiles(each, number, maths) for each in inputs]
            given, updated = op.recurrence.data.step(
                own, states, lambda f, x: maths.map(f, *x), maths.constant
            )
            return maths.expand(given, one), [maths.expand(each, one) for each in updated]

        if op.last is not None or self.tiles == 1:
            given = states[0]
            for number in range(self.tiles):
                given, states = step(Expr.of(number), states, Maths(self.scope, op))
            self.updated += states
            return given
        types = [state.type for state in states]
        inner = self.scope.open("step", self.tiles, is_sweep=False, carried=types)
        given, updated = step(Expr.of(inner.variable), inner.block.args, Maths(inner, op))
        panel = BlockType(Block(dtype_of(given), Shape(self.tiles, shape.cols)))
        *last, every = inherit(inner.close([*updated, given], states, [*types, panel]), op).results
        self.updated += last
        return every


def scan(
    demand: Demand, context: StageContext, op: tile.ScanOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    if op.last is not None:
        return _last_step(demand, context, op, index, shape, scope)
    timeline, along_scan = context.timeline, op.axis.data
    if timeline is not None and not timeline.is_loop:
        timeline = replace(timeline, scope=scope)
    if timeline is None or timeline.scope is not scope:
        raise NeedsSpill(op, "is a scan, but is not wanted step by step")
    element = (
        timeline.element
        if timeline.backwards == (op.backwards is not None)
        else Expr.of(op.length.data - 1) - timeline.element
    )
    others = variables_in((*index[:along_scan], *index[along_scan + 1 :]))
    is_in_step = index[along_scan] == element.simplify(scope.lane_ranges(shape))
    if not is_in_step or others & element.variables or timeline.length != op.length.data:
        raise NeedsSpill(op, "is a scan, but is not wanted step by step")
    if timeline.lane is Lane.NONE:
        one = Shape(1, shape.cols) if timeline.tiles > 1 else shape
        return timeline.through_tiles(demand, op, index, shape, one)
    if not fits_in_tiles(op.recurrence.data, len(op.values)):
        raise NeedsSpill(op, "is a scan with too many values to be followed within a tile")
    return Maths(scope, op).flip_if(
        timeline.lane is Lane.COLS, timeline.through_rows(demand, op, index, shape)
    )


def _last_step(
    demand: Demand, context: StageContext, op: tile.ScanOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    """A reduction, in a loop of its own."""
    used, along_scan, length, maths = variables_in(index), op.axis.data, op.length.data, Maths(scope, op)
    lane, tiles, recurrence = Lane.NONE, 1, op.recurrence.data
    is_steady = all(tensor_of(each).shape[along_scan] == 1 for each in op.inputs)
    if along_scan >= len(index) - 2 and fits_in_tiles(recurrence, len(op.values)):
        free = [each for each, own in ((Lane.ROWS, DOWN), (Lane.COLS, ACROSS)) if not used & own]
        if not free:
            raise NeedsSpill(op, "is a scan within tiles, but is wanted along both of their sides")
        lane = free[-1] if along_scan == len(index) - 1 else free[0]
    else:
        if is_steady or (
            shape.rows == 1 and may_take_several(context, list(op.parent.ops) if op.parent else [])
        ):
            most = min(
                context.block_tiles("steps", length), _MOST_UNROLLED // max(1, len(recurrence.formulas))
            )
            tiles = max((size for size in range(1, most + 1) if length % size == 0), default=1)
    timeline = Timeline.open(scope, "steps", lane, tiles, length, op.backwards is not None)
    index = (*index[:along_scan], timeline.element, *index[along_scan + 1 :])
    if lane is Lane.NONE:
        every = shape if is_steady or tiles == 1 else Shape(tiles, shape.cols)
        timeline.through_tiles(demand, op, index, every, shape)
        return timeline.close(op)[0]
    timeline.through_rows(demand, op, index, shape)
    state, row = timeline.close(op)[0], 0 if timeline.backwards else (length - 1) % TILE
    state = maths.add(tile.SliceOp([state], Expr.of(row), 1, flipped=False)) if row else state
    return maths.flip_if(lane is Lane.COLS, maths.add(tile.SpreadOp(state, Axis.ROWS)))


def _row_of_tiles(block: SSAValue, number: Expr, maths: Maths) -> SSAValue:
    rows, cols = block_of(block).shape
    return block if rows == 1 else maths.pick(block, number * cols + Expr.of(TILE_COL), Shape(1, cols))


def _wide(value: SSAValue) -> DType:
    return DType.I32 if dtype_of(value) is DType.I32 else DType.F32
