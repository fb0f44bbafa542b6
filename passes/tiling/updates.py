"""Tiles a store in place: each tile that it touches is read, takes its new elements, and is written back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import DType, ceil_div
from tkc.base.placement import Layout, Sender, Thread
from tkc.base.schedule import Spread
from tkc.dialects import tile
from tkc.dialects.base import Names, dtype_of, reached, tensor_of
from tkc.dialects.index import COL, ROW, Condition, Expr, along, apply, axis
from tkc.dialects.records import Access, Block, Route, Shape
from tkc.dialects.tile.integers import Tracer, in_32_bits
from tkc.passes.base import IN_ORDER, inherit, producer
from tkc.passes.tiling.context import NeedsSpill, StageContext
from tkc.passes.tiling.demand import Demand
from tkc.passes.tiling.distribute import distribute
from tkc.passes.tiling.lanes import Lane, as_whole_tiles
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.positions import position_of


def independent_axes(op: tile.ScatterOp) -> dict[int, int]:
    """The axes of its indices along which no two updates meet in a tile, each with the batch axis of the base
    that counts along it."""
    found, dims = dict[int, int](), op.index_dims
    ranges = {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
    for n, index in op.indexed.items():
        expr = Tracer(lambda _: None).at(index, [along(k) for k in range(len(dims))])
        if (
            expr is not None
            and n < len(op.steps.data) - 2
            and not expr.looked_up
            and expr.bounds(ranges)[0] >= 0
        ):
            found |= {
                k: n for k in range(len(dims)) if set(expr.variables) == {axis(k)} and expr.stride(axis(k))
            }
    return found


@dataclass(frozen=True)
class _Loop:
    name: str
    count: int
    tiles: int = 1


@dataclass(frozen=True)
class _Side:
    """How a block lies along one axis of the tensor."""

    coordinate: Expr
    offset: Expr
    """From the first element that is stored. So many `steps` of that many follow it."""
    steps: int = 0
    step: int = 1


def tile_update(
    context: StageContext, demand: Demand, op: tile.ScatterOp, store: tile.StoreOp
) -> list[Scope]:
    """The program's body, and the loops in it that are still open."""
    name, base = store.destination.data.symbol, tensor_of(op.base)
    _check_piece(op)
    lanes = ([Lane.NONE] * len(base.dims) + [Lane.ROWS, Lane.COLS])[2:]
    lanes = [Lane.FLAT] if context.storage[name].layout is Layout.FLAT else lanes
    names, independent = Names(), independent_axes(op)
    slices = {
        n: _slice_loop(context, op, n, lanes[n], names.fresh(base.dims[n].name or f"axis{n}"))
        for n in op.sliced
    }
    updates = [_Loop(names.fresh(dim.name or "update"), dim.size) for dim in op.index_dims]
    parallel = [*(updates[k] for k in independent), *slices.values()]
    context.survey.parallel |= {loop.name: loop.count * loop.tiles for loop in parallel}
    counts = {loop.name: loop.count for loop in parallel}
    scopes, numbers = distribute(context, counts, Spread(all=tuple(counts)), ())
    numbers = {name: _never_negative(n, counts[name], scopes[-1]) for name, n in numbers.items()}
    in_turn = [loop for loop in updates if loop not in parallel and loop.count > 1]
    for loop in in_turn:
        scopes.append(scopes[-1].open(loop.name, loop.count, is_sweep=False))
        numbers[loop.name] = Expr.of(scopes[-1].variable)
    scope, shape = scopes[-1], Shape(1, 1)
    for n, loop in slices.items():
        shape = lanes[n].widen(shape, loop.tiles)
    ranges, number = scope.lane_ranges(shape), [numbers.get(loop.name, Expr()) for loop in updates]
    sides = [
        _sliced(op, n, lane, slices[n], numbers[slices[n].name])
        if n in slices
        else _indexed(context, op, n, lane, number, scope)
        for n, lane in enumerate(lanes)
    ]
    # A core's round past the end of a loop must land outside the tensor.
    for n, loop in (*slices.items(), *((n, updates[k]) for k, n in independent.items())):
        past = (numbers[loop.name] // loop.count).simplify(ranges) * ceil_div(
            base.shape[n], lanes[n].per_tile
        )
        sides[n] = replace(sides[n], coordinate=sides[n].coordinate + past * lanes[n].per_tile)
    index = tuple(side.coordinate.simplify(ranges) for side in sides)
    whole = as_whole_tiles(context.storage[name].locate(index), ranges)
    assert whole is not None
    place, maths = Access(name, whole.tiles), Maths(scope, op)
    inner = [*number, *((sides[n].offset // sides[n].step).simplify(ranges) for n in slices)]
    block = demand(op.piece, inner, shape, scope)
    if tests := [
        test
        for side, size in zip(sides, base.shape, strict=True)
        for test in _tests(side, size, maths, shape)
    ]:
        # One thread does both, so that a tile is written before the next update reads it.
        route = Route(Thread.WRITER, 1, Sender.EACH) if in_turn else context.read_route(name, None)
        old = inherit(tile.ReadOp(place, route, Block(dtype_of(op.result), shape)), producer(op.base) or op)
        scope.block.add_op(old)
        is_new = reduce(lambda a, b: maths.map("and", a, b), tests)
        block = maths.map(
            "iwhere" if dtype_of(op.result) is DType.I32 else "where", is_new, block, old.results[0]
        )
    block = maths.mask(block, _limits(index, base.shape, lanes), 0, shape)
    write = inherit(tile.WriteOp(block, place, Route(Thread.WRITER, 1 if in_turn else 2)), store)
    write.attributes |= {IN_ORDER: UnitAttr()} if in_turn else {}
    scope.block.add_op(write)
    return scopes


def _never_negative(number: Expr, count: int, scope: Scope) -> Expr:
    """A spare round goes past the loop's end, where no run-time start can bring it back into the tensor."""
    if number.bounds(scope.ranges)[0] >= 0:
        return number
    return apply("max", apply("max", number, number * -count), Expr())


def _check_piece(op: tile.ScatterOp) -> None:
    behind = reached([producer(op.piece)], lambda each: map(producer, each.operands) if each else ())
    if op.indices and any(isinstance(each, tile.MathOp) and each.reduced for each in behind):
        source = producer(op.piece)
        while isinstance(source, tile.ViewOp):
            source = producer(source.input)
        raise NeedsSpill(source or op, "would be computed again for each row that is stored")


def _slice_loop(context: StageContext, op: tile.ScatterOp, n: int, lane: Lane, name: str) -> _Loop:
    size = op.sliced[n].size
    if lane is Lane.NONE:
        return _Loop(name, size)
    span = (op.starts.data[n] % lane.per_tile).bounds({})[1] + (size - 1) * op.steps.data[n] + 1
    length = ceil_div(min(span, tensor_of(op.base).shape[n]), lane.per_tile)
    tiles = 1 if length == 1 else context.block_tiles(name, length)
    return _Loop(name, ceil_div(length, tiles), tiles)


def _sliced(op: tile.ScatterOp, n: int, lane: Lane, loop: _Loop, number: Expr) -> _Side:
    start, step, steps = op.starts.data[n], op.steps.data[n], op.sliced[n].size - 1
    if lane is Lane.NONE:
        return _Side(start + number * step, number, -1)
    element = lane.element(number, loop.tiles)
    return _Side(
        start // lane.per_tile * lane.per_tile + element, element - start % lane.per_tile, steps, step
    )


def _indexed(
    context: StageContext, op: tile.ScatterOp, n: int, lane: Lane, number: Sequence[Expr], scope: Scope
) -> _Side:
    """An index out of range is the size of the axis, which is in its padding or in no tile."""
    index = op.indexed[n]
    place = position_of(context, index, number, scope.ranges)
    if (place := place and in_32_bits(place)) is None:
        raise NeedsSpill(producer(index) or op, "is an index, which a data mover must be able to look up")
    size = tensor_of(op.base).shape[n]
    if place.looked_up or place.bounds(scope.ranges)[0] < 0:
        place = apply("wrap", place, Expr.of(size), scope.ranges)
    if lane is Lane.NONE:
        return _Side(place, Expr(), -1)
    element = lane.element(Expr(), 1)
    return _Side(place // lane.per_tile * lane.per_tile + element, element - place % lane.per_tile)


def _tests(side: _Side, size: int, maths: Maths, shape: Shape) -> list[SSAValue]:
    """Those that tell the new elements from the old ones. The padding is masked anyway."""
    if side.steps < 0:
        return []
    ranges, last = maths.scope.lane_ranges(shape), side.steps * side.step
    low, high = side.offset.simplify(ranges).bounds(ranges)
    ends = [("ige", 0)] * (low < 0) + [("ile", last)] * (high > last and last + 1 < size)
    tests = [
        maths.map(name, maths.iota(side.offset, shape), maths.constant(end, DType.I32)) for name, end in ends
    ]
    return [*tests, maths.divides(side.step, side.offset, shape)] if side.step > 1 else tests


def _limits(index: Sequence[Expr], shape: Sequence[int], lanes: Sequence[Lane]) -> list[Condition]:
    sides = zip(index, shape, lanes, strict=True)
    limits = [Condition(element, "<", Expr.of(size)) for element, size, lane in sides if size % lane.per_tile]
    used = {direction.value for lane in lanes for direction in lane.axes}
    return limits + [
        Condition(Expr.of(lane), "<", Expr.of(1)) for lane in (ROW, COL) if f"{lane}s" not in used
    ]
