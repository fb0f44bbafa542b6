"""Tiles what a stage does, as opposed to what it computes: its stores, and the loops of the source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import Block as Body
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.placement import Layout, Thread
from tkc.base.schedule import Spread
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import block_of, dtype_of, enclosing, ops_in, tensor_of
from tkc.dialects.index import COL, ROW, Condition, Expr, apply, stop_of
from tkc.dialects.records import Access, Block, Shape
from tkc.passes.base import TAKES_SCORES, block_around, inherit
from tkc.passes.tiling.context import NeedsSpill, SourceLoop, StageContext
from tkc.passes.tiling.demand import Demand
from tkc.passes.tiling.distribute import distribute
from tkc.passes.tiling.lanes import Lane, as_whole_tiles
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.output_axes import OutputAxis, elements, halves, narrowed_to, output_axes
from tkc.passes.tiling.running import products_behind
from tkc.passes.tiling.scans import Timeline, may_take_several, scanned_axis
from tkc.passes.tiling.stacks import Stack, groups_for, periods_for, stack_for, taps_for
from tkc.passes.tiling.updates import tile_update


def _statements(body: Body) -> list[tile.StoreOp | tile.LoopOp]:
    return [op for op in body.ops if isinstance(op, tile.StoreOp | tile.LoopOp)]


class StageTiler:
    def __init__(self, context: StageContext) -> None:
        self.context = context
        self.demand = Demand(context)

    def run(self, stage: tile.StageOp) -> Body:
        """The body of the stage's program."""
        statements = _statements(stage.body.block)
        stores = [op for op in statements if isinstance(op, tile.StoreOp)]
        if stores and isinstance(update := stores[0].value.owner, tile.ScatterOp):
            scopes = tile_update(self.context, self.demand, update, stores[0])
        elif len(stores) == len(statements):
            scopes = self.spread_stores(stores)
        else:
            self.context.survey.has_source_loops = self.context.survey.is_uneven = True
            scopes = self.spread_loops(stage.body.block)
        _close(scopes[1:], statements[0])
        return scopes[0].block

    def spread_stores(self, stores: Sequence[tile.StoreOp]) -> list[Scope]:
        """The axes of the first are the parallel loops. Another has its shape, or a number for each row."""
        if (scanned := scanned_axis(stores)) is not None:
            return self.spread_scan(stores, *scanned)
        values = [store.value for store in stores]
        groups, periods = groups_for(self.context, values), periods_for(self.context, values)
        stack = stack_for(self.context, values)
        stack = None if stack and stack.has_rows and (groups or periods) else stack
        axes = output_axes(self.context, stores[0], stack, None, groups, periods)
        taps = None if stack or groups or (n := taps_for(self.context, values)) is None else axes[n]
        loops = [axis for axis in axes if axis is not taps]
        parallel = [a for a in (loops[:-1] if _transforms_in_place(stores) else loops) if not a.is_inner]
        self.context.survey.parallel |= {a.name: a.length for a in parallel}
        if stack and stack.has_rows:
            self.context.survey.stacked = axes[stack.axis].name, axes[-2].name
        ops = block_around(stores[0]).ops
        takers = (op for op in ops if isinstance(op, tile.MatmulOp) and TAKES_SCORES in op.attributes)
        if any(
            tensor_of(op.result).shape == tensor_of(values[0]).shape and products_behind(op) for op in takers
        ):
            self.context.survey.spanned.add(axes[-1].name)
        counts = {axis.name: axis.count.offset for axis in loops}
        across = next((axis.name for axis in axes if axis.lane is Lane.COLS and len(axes) > 1), None)
        default = Spread(all=tuple(a.name for a in loops if a.name != across and not a.is_inner))
        scopes, numbers = distribute(
            self.context, counts, default, {across, *(a.name for a in axes if a.is_inner)}
        )
        turns, parts = self.context.turns, halves(axes)
        parts = parts if parts and turns.shared is not None else [axes]
        for step in [{taps.name: Expr.of(n)} for n in range(taps.dim.size)] if taps else [{}]:
            self.write(stores, [(part, elements(part, numbers | step)) for part in parts], scopes[-1])
        is_plain = not self.context.is_streamed and not any(
            isinstance(op, tile.MathOp) and op.reduced for op in ops
        )
        if is_plain and halves(axes):
            turns.finish(math.prod(axis.tiles for axis in axes))
        return scopes

    def spread_scan(self, stores: Sequence[tile.StoreOp], along: int, backwards: bool) -> list[Scope]:
        """A core goes along the scanned axis in order. All the others are parallel."""
        context, rank = self.context, len(tensor_of(stores[0].value).dims)
        body = block_around(stores[0])
        takes_several = along < rank - 2 and may_take_several(context, list(body.ops))
        axes = output_axes(context, stores[0], Stack(along, 1) if takes_several else None, along)
        time, others = axes[along], axes[:along] + axes[along + 1 :]
        context.survey.parallel |= {a.name: a.length for a in others}
        counts = {axis.name: axis.count.offset for axis in others}
        scopes, numbers = distribute(context, counts, Spread(all=tuple(counts)), ())
        context.timeline = timeline = Timeline.open(
            scopes[-1], time.name, time.lane, time.tiles, time.dim.size, backwards
        )
        index = [timeline.element if axis is time else axis.element(numbers[axis.name]) for axis in axes]
        self.write(stores, [(axes, index)], timeline.scope)
        timeline.close(stores[0])
        return scopes

    def spread_loops(self, body: Body) -> list[Scope]:
        """The outermost `parallel` loops go to the grid. Without any, one core does it all."""
        loops: list[tile.LoopOp] = []
        while len(found := _statements(body)) == 1 and isinstance(loop := found[0], tile.LoopOp):
            if loop.parallel is None or loop.stop.data.constant is None:
                break
            loops.append(loop)
            body = loop.body.block
        counts: dict[str, int] = {}
        for loop in loops:
            name, length = loop.variable.data, loop.stop.data.offset
            self.context.survey.parallel[name] = ceil_div(length, 1 if loop.blocks is None else TILE)
            counts[name] = ceil_div(length, self.step(loop))
        scopes, numbers = distribute(self.context, counts, Spread(all=tuple(counts)), ())
        for loop in loops:
            number = numbers[loop.variable.data]
            self.enter(loop, number, loop.stop.data, scopes[-1].outermost_with(number.variables))
        self.lower(body, scopes[-1])
        return scopes

    def step(self, loop: tile.LoopOp) -> int:
        """The elements that one iteration of a loop of the source covers."""
        if loop.blocks is None:
            return 1
        ranges: dict[str, tuple[int, int]] = {}
        for outer in [*enclosing(loop, tile.LoopOp), loop]:
            most = max(1, outer.stop.data.bounds(ranges)[1])
            ranges |= {outer.variable.data: (0, most - 1), stop_of(outer.variable.data): (1, most)}
        return TILE * self.context.block_tiles(
            loop.variable.data, ceil_div(ranges[stop_of(loop.variable.data)][1], TILE)
        )

    def enter(self, loop: tile.LoopOp, number: Expr, stop: Expr, scope: Scope) -> None:
        step = self.step(loop)
        end = number * step + step
        if stop % step != Expr():
            end = apply("min", end, stop, scope.ranges)
        self.context.loops[loop.variable.data] = SourceLoop(number * step, end, step // TILE, scope.depth)

    def lower(self, body: Body, scope: Scope) -> None:
        for op in _statements(body):
            if isinstance(op, tile.LoopOp):
                self.loop(op, scope)
                continue
            axes, scopes, index = output_axes(self.context, op), [scope], list[Expr]()
            for axis in axes:
                if axis.count != Expr.of(1):
                    scopes.append(scopes[-1].open(axis.name, axis.count, is_sweep=axis is axes[-1]))
                index.append(axis.element(Expr.of(scopes[-1].variable if axis.count != Expr.of(1) else 0)))
            self.write([op], [(axes, index)], scopes[-1])
            _close(scopes[1:], op)

    def loop(self, loop: tile.LoopOp, scope: Scope) -> None:
        demand, arguments = self.demand, loop.body.block.args
        stop = loop.stop.data.substitute(self.context.bindings(), scope.ranges)
        step = self.step(loop)
        initial = [
            demand.materialise(v, like, scope, loop) for v, like in zip(loop.initial, arguments, strict=True)
        ]
        types = [
            BlockType(Block(DType.I32 if dtype_of(value) is DType.I32 else DType.F32, block_of(value).shape))
            for value in initial
        ]
        count = ((stop + step - 1) // step).simplify(scope.ranges)
        body = scope.open(loop.variable.data, count, is_sweep=False, carried=types)
        self.enter(loop, Expr.of(body.variable), stop, body)
        demand.carried |= zip(arguments, body.block.args, strict=True)
        self.lower(loop.body.block, body)
        pairs = zip(tile.yielded(loop.body), arguments, strict=True)
        updated = [demand.materialise(value, like, body, loop) for value, like in pairs]
        closed = inherit(body.close(updated, initial, types), loop)
        demand.carried |= zip(loop.outputs, closed.results, strict=True)
        del self.context.loops[loop.variable.data]

    def write(
        self,
        stores: Sequence[tile.StoreOp],
        parts: Sequence[tuple[Sequence[OutputAxis], Sequence[Expr]]],
        scope: Scope,
    ) -> None:
        """A block, or its two halves, each with its index. The writer's turn comes first, since the reader
        must fetch what that needs before its own."""
        blocks: list[tuple[tile.StoreOp, Sequence[Expr], SSAValue]] = []
        # Every value comes before any write, since an `inout` tensor may be among their sources.
        for (axes, index), turn in zip(parts, (Thread.WRITER, Thread.READER), strict=False):
            self.context.turns.start(turn)
            for store in stores:
                own, at = narrowed_to(store, axes, index)
                shape = reduce(lambda shape, axis: axis.widen(shape), own, Shape(1, 1))
                value = self.demand(store.value, at, shape, scope)
                blocks.append((store, at, Maths(scope, store).mask(value, self.limits(own, at), 0, shape)))
        for store, index, block in blocks:
            shape = block_of(block).shape
            name, bindings = store.destination.data.symbol, self.context.bindings()
            starts = [start.substitute(bindings) for start in store.destination.data.index]
            offsets = [*[Expr()] * (len(starts) - len(index)), *index]
            at = tuple(start + offset for start, offset in zip(starts, offsets, strict=True))
            whole = as_whole_tiles(self.context.storage[name].locate(at), scope.lane_ranges(shape))
            # Even where one block size happens to work, so that a schedule's blocks cannot remove their loop.
            is_flat = self.context.storage[name].layout is Layout.FLAT
            if whole is None or (is_flat and tensor_of(store.value).dims[0].is_block):
                raise NeedsSpill(store, "stores blocks to a flat vector")
            write = tile.WriteOp(block, Access(name, whole.tiles), self.context.write_route(name, shape))
            scope.block.add_op(inherit(write, store))

    def limits(self, axes: Sequence[OutputAxis], index: Sequence[Expr]) -> list[Condition]:
        """What keeps a block's padding out. Whole tiles past the edge are not written at all."""
        groups = {n - 1 for n, axis in enumerate(axes) if axis.is_inner}
        own = zip((axis for n, axis in enumerate(axes) if n not in groups), index, strict=True)
        limits = [
            Condition(element, "<", self.context.extent(axis.dim))
            for axis, element in own
            if axis.dim.size % axis.lane.per_tile
        ]
        used = {direction.value for axis in axes for direction in axis.lane.axes}
        return limits + [
            Condition(Expr.of(lane), "<", Expr.of(1)) for lane in (ROW, COL) if f"{lane}s" not in used
        ]


def _transforms_in_place(stores: Sequence[tile.StoreOp]) -> bool:
    """Then one core must do all of a row, or it could write what another has yet to read."""
    stage = enclosing(stores[0], tile.StageOp)[0]
    loaded = {op.tensor.data for op in ops_in(stage, tile.LoadOp)}
    is_in_place = any(store.destination.data.symbol in loaded for store in stores)
    return is_in_place and any(isinstance(op, tile.MathOp) and op.takes_whole_rows for op in stage.body.ops)


def _close(scopes: Sequence[Scope], origin: Operation) -> None:
    for scope in reversed(scopes):
        scope.close().at(origin)
