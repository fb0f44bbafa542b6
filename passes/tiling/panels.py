"""Reads all the blocks of a kept tensor as one, if the schedule's `batch` is so large.

A sender waits out the banks' queues once for each block. Among long streams that takes longer than the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.index import TILE_ROW, Expr, delinearise
from tkc.dialects.records import Access, Block, Shape
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.lanes import Index, as_whole_tiles
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope


def read_at_once(
    context: StageContext, op: tile.LoadOp, index: Index, shape: Shape, loops: Sequence[Scope], scope: Scope
) -> SSAValue | None:
    """The blocks at `index` for every iteration of `loops`, one under another."""
    name, counts = op.tensor.data, [loop.count.offset for loop in loops]
    storage, panel = context.storage[name], Shape(math.prod(counts) * shape.rows, shape.cols)
    if context.choices.peek(Kind.BATCH, name, 0) < panel.tiles or context.has_offsets:
        return None
    ranges = loops[-1].lane_ranges(shape)
    whole = as_whole_tiles([expr.simplify(ranges) for expr in storage.locate(index)], ranges)
    if whole is None:
        return None
    places = delinearise(Expr.of(TILE_ROW), [*counts, shape.rows])
    place = dict(zip((*(loop.variable for loop in loops), TILE_ROW), places, strict=True))
    tiles, maths = (
        tuple(expr.substitute(place, scope.lane_ranges(panel)) for expr in whole.tiles),
        Maths(scope, op),
    )
    read = tile.ReadOp(
        Access(name, tiles), context.read_route(name, tiles), Block(storage.tensor.dtype, panel)
    )
    return maths.arrange(maths.add(read), whole)
