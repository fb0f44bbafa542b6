"""Tiles a gather: a data mover looks each element up, in memory or in a copy of the table in its own L1."""

from __future__ import annotations

import math

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType
from tkc.base.placement import Thread
from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.base import label_of, tensor_of
from tkc.dialects.index import COL, ROW, TILE_ROW, Condition, Expr, apply, delinearise, lookup
from tkc.dialects.records import Access, Block, Shape
from tkc.dialects.run_time import LEAST
from tkc.dialects.tile.integers import in_32_bits
from tkc.passes.base import is_only_multiplied, producer
from tkc.passes.tiling.context import NeedsSpill, Repeat, StageContext
from tkc.passes.tiling.lanes import (
    Index,
    as_whole_tiles,
    distinct_lanes,
    flipped,
    runs_down,
    trailing,
    variables_in,
)
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.positions import position_of
from tkc.passes.tiling.reductions import Demand

_LOOK_UP_CYCLES = 20_000
"""Roughly, for a tile of single elements."""


def gather(
    demand: Demand, context: StageContext, op: tile.GatherOp, index: Index, shape: Shape, scope: Scope
) -> SSAValue:
    outer, sizes = index[: op.index_rank], tensor_of(op.table).shape[: len(op.indices)]
    at = (*(Expr.of(lookup(n)) for n in range(len(sizes))), *index[op.index_rank :])
    table = producer(op.table)
    while isinstance(table, tile.ViewOp):
        table, at = producer(table.input), context.through(table.index.data, at)
    if not isinstance(table, tile.LoadOp):
        raise NeedsSpill(table or op, "is a table, which must be in memory")
    name, storage = table.tensor.data, context.storage[table.tensor.data]
    if (block := _whole_tiles(demand, context, op, table, at, index, shape, scope)) is not None:
        return block
    if storage.tensor.dtype.is_block_float:
        raise NeedsSpill(table, "is a block float, so its elements can only be rearranged in a wider copy")

    lookups = [demand(value, trailing(outer, value), shape, scope) for value in op.indices]
    ranges = scope.lane_ranges(shape) | {lookup(n): (0, size - 1) for n, size in enumerate(sizes)}
    coordinates = tuple(expr.simplify(ranges) for expr in storage.locate(at))
    # A row of the table is read in runs only if it lies across the tile, with one index for all of it.
    if is_flipped := runs_down((*outer, *coordinates)) and ROW not in variables_in(outer):
        coordinates, outer = flipped(coordinates), flipped(outer)
    maths, mover = Maths(scope, table), _mover(context, op, name, index, shape)
    read = tile.ReadElementsOp(
        Access(name, coordinates),
        context.read_route(name, None, mover),
        Block(storage.tensor.dtype, shape),
        [Maths(scope, op).flip_if(is_flipped, block) for block in lookups],
        sizes,
        by_row=COL not in variables_in(outer),
        by_tile=variables_in(outer).isdisjoint({ROW, COL}),
        lanes=distinct_lanes(variables_in(index)),
        table=_copy_in_l1(context, table, maths, mover),
    )
    return maths.flip_if(is_flipped, maths.read_elements(read))


def _whole_tiles(
    demand: Demand,
    context: StageContext,
    op: tile.GatherOp,
    table: tile.LoadOp,
    at: Index,
    index: Index,
    shape: Shape,
    scope: Scope,
) -> SSAValue | None:
    """If each tile has one index, as with a page table, the look-up is part of a plain read.

    An index out of range reads the last entry, which is then masked. The FPU knows no NaN, so a product's
    operand goes to it as it is."""
    ranges, storage = scope.lane_ranges(shape), context.storage[table.tensor.data]
    places, limits = dict[str, Expr](), list[Condition]()
    for n, (value, size) in enumerate(zip(op.indices, tensor_of(op.table).shape, strict=False)):
        place = position_of(context, value, index[: op.index_rank], ranges)
        if (place := place and in_32_bits(place)) is None or place.variables & {ROW, COL}:
            return None
        place = apply("wrap", place, Expr.of(size), ranges)
        places[lookup(n)] = apply("min", place, Expr.of(size - 1), ranges)
        limits.append(Condition(Expr.of(ROW) + place // size * TILE, "<", Expr.of(TILE)))
    at, dtype = tuple(expr.substitute(places, ranges) for expr in at), storage.tensor.dtype
    whole = as_whole_tiles(storage.locate(at), ranges)
    # A data mover fetches single rows with less, but cannot take a block float apart.
    if not dtype.is_block_float and (whole is None or whole.spreads):
        return None
    block = demand(table.result, at, shape, scope)
    if is_only_multiplied(op.result):
        return block
    return Maths(scope, op).mask(block, limits, LEAST if dtype is DType.I32 else math.nan, shape)


def _mover(context: StageContext, op: tile.GatherOp, table: str, index: Index, shape: Shape) -> Thread:
    """The data movers take turns with a stage's gathers, unless L1 holds only one copy of the table.

    The reader has the last, so that it has read the indices of the writer's before it starts.
    """
    room = context.target.l1_bytes
    takes_turns = not room // 3 < context.storage[table].bytes <= room
    turn = Thread.WRITER if takes_turns and context.gathers[::-1].index(op) % 2 else Thread.READER
    usual = context.choices.ask(Kind.MOVER, label_of(op), context.choices.peek(Kind.MOVER, table, turn))
    # Whole rows come as quickly as DRAM gives them, and only NoC 0 gives them quickly.
    is_by_elements = takes_turns and {ROW, COL} <= variables_in(index[: op.index_rank])
    return context.turns.give(usual, shape.tiles * _LOOK_UP_CYCLES) if is_by_elements else usual


def _copy_in_l1(context: StageContext, table: tile.LoadOp, maths: Maths, mover: Thread) -> SSAValue | None:
    """All the table's pages, if it is to be kept. One core reads them, and multicasts them to the rest."""
    name, label = table.tensor.data, label_of(table)
    storage = context.storage[name]
    if storage.bytes > context.target.l1_bytes and not context.choices.peek(Kind.KEEP, label, False):
        return None
    is_kept = context.choices.ask(Kind.KEEP, label, False)
    context.survey.repeated[label] = Repeat(storage.bytes, True, is_kept)
    if not is_kept:
        return None
    block = Block(storage.tensor.dtype, Shape(storage.pages, 1))
    ranges = maths.scope.lane_ranges(block.shape)
    pages = tuple(expr.simplify(ranges) for expr in delinearise(Expr.of(TILE_ROW), storage.tile_grid))
    return maths.add(
        tile.ReadOp(Access(name, pages), context.read_route(name, pages, mover), block, is_table=True)
    )
