"""Roughly what it costs to read a value through a view, in cycles summed over the cores.

These only have to tell a few times from many. The planner times what comes of them.
"""

from __future__ import annotations

import math
from functools import lru_cache

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.dialects.index import COL, ROW, Expr, axis
from tkc.dialects.records import Shape
from tkc.dialects.runs import longest_run
from tkc.passes.tiling.lanes import Index, as_whole_tiles, distinct_lanes, flipped, variables_in
from tkc.passes.tiling.windows import LONGEST_STEP

MEMORY_CYCLES = 700
"""Reading or writing a tile of bf16, at a core's share of DRAM."""
PRODUCT_CYCLES, WINDOW_CYCLES = 50, 500
"""Multiplying two tiles, and cutting one from its neighbours."""
_PIECE_CYCLES, _TURNING_CYCLES = 45, 4000
"""Moving a row of a face, and shuffling both the rows and the columns."""
SHUFFLE_CYCLES = TILE * _PIECE_CYCLES
"""Moving each row of a tile, with both data movers."""


def tiles_in(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-2]) * math.prod(ceil_div(size, TILE) for size in shape[-2:])


@lru_cache(maxsize=4096)
def regrouping_cycles(index: Index, shape: tuple[int, ...], source: tuple[int, ...]) -> tuple[float, bool]:
    """Making the tiles of a view with `shape` from those of its source, and whether a data mover must."""
    ranges, place, lanes = dict[str, tuple[int, int]](), dict[str, Expr](), {ROW: 1, COL: 1}
    for n, size in enumerate(shape):
        lane = {len(shape) - 2: ROW, len(shape) - 1: COL}.get(n) if size > 1 else None
        ranges[axis(n)] = 0, (ceil_div(size, TILE) if lane else size) - 1
        if lane:
            place[axis(n)], lanes[lane] = Expr.of(axis(n)) * TILE + Expr.of(lane), min(size, TILE)
    ranges |= dict.fromkeys(lanes, (0, TILE - 1))
    at = (Expr(),) * (2 - len(index)) + tuple(expr.substitute(place, ranges) for expr in index)
    if as_whole_tiles(at, ranges) is not None:
        return 0, False
    used = variables_in(at)
    tiles = math.prod(high + 1 for name, (_, high) in ranges.items() if name in used and name not in lanes)
    steps = [(expr.stride(ROW), expr.stride(COL)) for expr in at[-2:]]
    is_even = all(step is not None and abs(step) <= LONGEST_STEP for pair in steps for step in pair)
    is_window = is_even and not any(map(all, steps)) and not variables_in(at[:-2]) & lanes.keys()
    # Tiles that are much emptier than their source's are each a small part of one, and are made together.
    if is_window and tiles < 2 * tiles_in(source):
        return tiles * WINDOW_CYCLES, False
    filled = Shape(*map(min, lanes.values(), distinct_lanes(used)))
    costs = [_TURNING_CYCLES]
    for each, own in ((at, filled), (flipped(at), Shape(filled.cols, filled.rows))):
        run = longest_run(each, ranges, Shape(own.rows, max(own.cols, FACE)))
        costs.append(run.count(own) * run.pieces * _PIECE_CYCLES)
    return tiles * min(costs), True
