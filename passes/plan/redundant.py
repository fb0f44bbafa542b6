"""Plans for a few long rows: every core repeats a row's reduction, and then finishes its own part of the row.

That saves a launch. The reduction then wants long blocks and the result short ones, so each has its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from xdsl.ir import Operation

from tkc.base.formats import ceil_div
from tkc.base.placement import Sender, Thread
from tkc.base.schedule import Kind, Spread
from tkc.dialects import tile
from tkc.dialects.base import ops_in, reached
from tkc.passes.base import producer, tensors_of
from tkc.passes.plan.space import Space
from tkc.passes.tiling.outline import Answers
from tkc.passes.tiling.reductions import REDUCED

_LONGEST_BLOCK = 10

_CORES_ON_A_ROW = 8
"""To start from. More of them finish the row sooner, but fetch it more often."""


def repeating_reductions(space: Space) -> Iterator[Answers]:
    parallel, stage = space.survey.parallel, space.trials.stage
    last = next(reversed(parallel), "")
    reductions = ops_in(stage, tile.ReduceOp)
    reduced = {dim.name for op in reductions for dim in op.reduced}
    if space.has_products or not last or last not in reduced or (length := parallel[last]) < 2:
        return
    if (cores := math.prod(space.grid) // (math.prod(parallel.values()) // length)) < 2:
        return
    spread = Spread(all=tuple(name for name, count in parallel.items() if count > 1))
    even = max(size for size in range(1, _LONGEST_BLOCK + 1) if length % size == 0)
    blocks = {last: ceil_div(length, min(cores, _CORES_ON_A_ROW))}
    blocks[last + REDUCED] = even if 2 * even > min(length, _LONGEST_BLOCK) else _LONGEST_BLOCK
    answers = dict(space.seed(spread, 1)) | {
        space.key(Kind.BLOCK, name): size for name, size in blocks.items()
    }
    # What only the results need is fetched meanwhile by the other data mover.
    behind = reached(list[Operation](reductions), lambda op: filter(None, map(producer, op.operands)))
    later = set(tensors_of(stage)) - {op.tensor.data for op in behind if isinstance(op, tile.LoadOp)}
    answers |= {space.key(Kind.MOVER, name): Thread.WRITER for name in sorted(later)}
    yield answers
    answers = answers | {space.key(Kind.SENDER, name): Sender.EACH for name in tensors_of(stage)}
    yield answers
    # A core with no part of the result would still fetch the row.
    if (units := math.prod(parallel.values())) <= math.prod(space.grid):
        grids = ((width, ceil_div(units, width)) for width in range(space.grid[0], 0, -1))
        grid = min((each for each in grids if each[1] <= space.grid[1]), key=math.prod)
        yield answers | {space.key(Kind.BLOCK, last): 1, space.key(Kind.GRID): grid}
