"""Reads a block that is neither whole tiles nor a window of them: a reshape, a permutation, a sparse slice.

Memory is quick at long pieces, a data mover at copying the rows of faces within L1, and the compute engine at
transposing tiles. So the box that holds the block is fetched as a panel, and its rows are shuffled. Columns
that must part are first turned into rows, while an axis that stays whole rides along as the columns.

The unpacker's tilize would be quicker for a few of them, but cuts f32 to 19 bits on its usual path.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from tkc.backends.machine.timing.mover import shuffled_tile_cycles
from tkc.base.formats import FACE, TILE, ceil_div
from tkc.base.placement import Thread
from tkc.base.schedule import Kind
from tkc.base.targets import TARGETS
from tkc.dialects import tile
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr, delinearise, linearise
from tkc.dialects.noc import read_alignment
from tkc.dialects.records import Access, Block, Route, Shape, Storage
from tkc.dialects.runs import Shuffle, longest_run, power_of_two
from tkc.dialects.tile.blocks import WHOLE_TILE
from tkc.dialects.tile.values import LANES
from tkc.passes.tiling.boxes import Side, joined, number_in, parted, places_in, side_of
from tkc.passes.tiling.context import StageContext, panel_label
from tkc.passes.tiling.lanes import (
    Index,
    Lane,
    as_whole_tiles,
    distinct_lanes,
    flipped,
    lanes_within,
    variables_in,
)
from tkc.passes.tiling.maths import Maths

_MOST_PANEL_TILES = 128
"""Unless the block itself is near that size."""

_READ_CYCLES, _COPY_CYCLES, _FLIP_CYCLES = 60, 50, 150
"""Roughly: finding and reading a piece, copying it out of scratch, and transposing a tile. These only choose
the way to a block, which is then costed like any other."""

_GRAINS = 32, 16, 8, 4, 2, 1


class _Wanted(NamedTuple):
    """A block of a tensor, of whose tiles only the first `lanes` matter."""

    coordinates: Index
    shape: Shape
    lanes: Shape

    @property
    def on_its_side(self) -> _Wanted:
        return _Wanted(flipped(self.coordinates), self.shape, Shape(self.lanes.cols, self.lanes.rows))


@dataclass(frozen=True)
class _Way:
    """A block that is read from memory, or else shuffled from a panel, and then perhaps transposed."""

    wanted: _Wanted
    cycles: float
    panel: _Way | None = None
    index: Index = ()
    is_flipped: bool = False

    def flipped_if(self, is_flipped: bool) -> _Way:
        cycles = self.cycles + is_flipped * self.wanted.shape.tiles * _FLIP_CYCLES
        return replace(self, cycles=cycles, is_flipped=is_flipped)


def scattered(
    context: StageContext, maths: Maths, op: tile.LoadOp, coordinates: Index, shape: Shape, lanes: Shape
) -> SSAValue:
    """`maths` has the load as its origin. Only the first `lanes` of each tile are filled."""
    name, label = op.tensor.data, panel_label(op.tensor.data)
    ranges = frozenset((n, ends) for n, ends in maths.scope.ranges.items() if n in variables_in(coordinates))
    ways = _ways(context.target.name, context.storage[name], ranges)
    wanted = ways.trimmed(coordinates, shape, lanes)
    way = ways.best(wanted)
    has_choice = way.panel is not None and not context.storage[name].memory.is_stream
    if has_choice and not context.choices.ask(Kind.KEEP, label, True):
        way = ways.direct(wanted)
    return _emit(way, context, maths, name)


def _emit(way: _Way, context: StageContext, maths: Maths, name: str) -> SSAValue:
    coordinates, shape, lanes = way.wanted
    block = Block(context.storage[name].tensor.dtype, shape)
    if way.panel is not None:
        panel = _emit(way.panel, context, maths, name)
        panel = maths.expand(panel, way.panel.wanted.shape)
        route = Route(
            _mover(context, panel, way.cycles - way.panel.cycles), context.read_route(name, None).depth
        )
        value = maths.read_elements(tile.ShuffleOp(panel, way.index, route, shape, lanes))
    elif (whole := as_whole_tiles(coordinates, maths.scope.lane_ranges(shape))) is not None:
        read = tile.ReadOp(Access(name, whole.tiles), context.read_route(name, whole.tiles), block)
        value = maths.arrange(maths.add(read), whole)
    else:
        route, lanes = context.read_route(name, None), Shape(*map(power_of_two, lanes))
        value = maths.read_elements(tile.ReadElementsOp(Access(name, coordinates), route, block, lanes=lanes))
    return maths.flip_if(way.is_flipped, value)


def _mover(context: StageContext, panel: SSAValue, cycles: float) -> Thread:
    """The reader usually takes no shuffle for which it would have to await compute."""
    is_read = isinstance(panel.owner, tile.ReadOp | tile.ReadElementsOp)
    return context.turns.give(context.turns.idlest if is_read else Thread.WRITER, cycles)


@lru_cache(maxsize=256)
def _ways(target: str, storage: Storage, loops: frozenset[tuple[str, tuple[int, int]]]) -> _Ways:
    return _Ways(target, storage, dict(loops))


class _Ways:
    """To the blocks of one tensor. The planner asks for the same ones many times."""

    def __init__(self, target: str, storage: Storage, loops: dict[str, tuple[int, int]]) -> None:
        self.target, self.storage, self.loops = TARGETS[target], storage, loops
        self._best: dict[_Wanted, _Way] = {}

    def ranges(self, shape: Shape, lanes: Shape = WHOLE_TILE) -> dict[str, tuple[int, int]]:
        counts = zip((TILE_ROW, TILE_COL, ROW, COL), (*shape, *lanes), strict=True)
        return self.loops | {name: (0, count - 1) for name, count in counts}

    def trimmed(self, coordinates: Sequence[Expr], shape: Shape, lanes: Shape) -> _Wanted:
        """Without the lanes that only repeat the first, or are sure to lie past the end of a short axis."""
        ranges = self.ranges(shape)
        index = tuple(expr.simplify(ranges) for expr in coordinates)
        inside, distinct = (
            lanes_within(index, self.storage.shape, ranges),
            distinct_lanes(variables_in(index)),
        )
        rows, cols = map(min, lanes, inside, distinct)
        if index[-1].stride(COL) == 1 and COL not in variables_in(index[:-1]):
            # The row of a face comes in one piece, so less of it would be no quicker.
            cols = ceil_div(cols, FACE) * FACE
        return _Wanted(index, shape, Shape(rows, cols))

    def best(self, wanted: _Wanted) -> _Way:
        if wanted not in self._best:
            ways = [self.direct(wanted)]
            if as_whole_tiles(wanted.coordinates, self.ranges(wanted.shape)) is None:
                ways += self._shuffled(wanted)
            self._best[wanted] = min(ways, key=lambda way: way.cycles)
        return self._best[wanted]

    def direct(self, wanted: _Wanted) -> _Way:
        ranges = self.ranges(wanted.shape)
        if (whole := as_whole_tiles(wanted.coordinates, ranges)) is not None:
            each = self._streaming(TILE * TILE) + whole.flipped * _FLIP_CYCLES
            return _Way(wanted, wanted.shape.tiles * each)
        is_flipped = _runs_down(wanted)
        wanted = self._sideways(wanted) if is_flipped else wanted
        lanes = Shape(*map(power_of_two, wanted.lanes))
        run = longest_run(
            wanted.coordinates, ranges, Shape(1, lanes.cols) if self.storage.row_major else lanes
        )
        is_aligned = (
            run.piece_elements * self.storage.element_bytes % read_alignment(self.storage, self.target) == 0
        )
        each = _READ_CYCLES + (0 if is_aligned else _COPY_CYCLES) + self._streaming(run.piece_elements)
        return _Way(wanted, wanted.shape.tiles * run.count(lanes) * run.pieces * each).flipped_if(is_flipped)

    def _sideways(self, wanted: _Wanted) -> _Wanted:
        return self.trimmed(*wanted.on_its_side)

    def _streaming(self, elements: int) -> float:
        """A core's time for a piece, at its share of the banks, which take as long for any short one."""
        target, nbytes = self.target, elements * self.storage.element_bytes
        if self.storage.memory.in_l1:
            # A route is half a side of the grid long, so as many cores share each of its links.
            return nbytes / target.noc.link_bytes * max(target.grid) / 2
        bank_rate = target.dram_peak_gb_s / target.clock_ghz / target.dram_banks
        return (
            max(nbytes / bank_rate, target.noc.dram_request_cycles)
            * math.prod(target.grid)
            / target.dram_banks
        )

    def _shuffled(self, wanted: _Wanted) -> Iterator[_Way]:
        is_flipped = _runs_down(wanted)
        for way in self._from_box(self._sideways(wanted) if is_flipped else wanted):
            yield way.flipped_if(is_flipped)
        for is_flipped in (False, True):
            for way in self._from_turned_box(wanted.on_its_side if is_flipped else wanted):
                yield way.flipped_if(is_flipped)
        yield from self._from_other_rows(wanted)

    def _shuffle(self, wanted: _Wanted, panel: _Way, row: Expr, col: Expr) -> Iterator[_Way]:
        if panel.wanted.shape.tiles <= max(_MOST_PANEL_TILES, 2 * wanted.shape.tiles):
            ranges = self.ranges(wanted.shape)
            index = row.simplify(ranges), col.simplify(ranges)
            size = self.storage.element_bytes
            plan = Shuffle.of(index, panel.wanted.shape, wanted.lanes, size, ranges)
            cycles = wanted.shape.tiles * shuffled_tile_cycles(self.target, plan, size)
            yield _Way(wanted, panel.cycles + cycles, panel, index)

    def _from_box(self, wanted: _Wanted) -> Iterator[_Way]:
        """The panel's rows are those of the tensor, a few neighbours at a time."""
        *batch, row, col = wanted.coordinates
        *sizes, height, width = self.storage.shape
        ranges = self.ranges(wanted.shape, wanted.lanes)
        runs = joined(batch, sizes, ranges)
        outer = [_joint_side(batch, sizes, run, ranges) for run in runs]
        across = side_of(col, width, ranges, TILE)
        for grain in _GRAINS:
            sides = [*filter(None, (*outer, side_of(row, height, ranges, grain)))]
            if across is None or len(sides) <= len(outer):
                return
            shape, lanes, down = _panel_rows(sides, across.extent // TILE)
            *places, last = places_in(sides, down)
            column = across.at(Lane.COLS.element(Expr(), shape.cols))
            panel = self.trimmed((*_apart(places, sizes, runs), last, column), shape, lanes)
            yield from self._shuffle(wanted, self.direct(panel), number_in(sides), across.place)

    def _from_turned_box(self, wanted: _Wanted) -> Iterator[_Way]:
        """The block's columns are the panel's too. Its rows run along the tensor's last axis."""
        coordinates, sizes, whole = wanted.coordinates, self.storage.shape, self.ranges(wanted.shape)
        side, tiles = _tiles_along(coordinates, wanted.shape, whole)
        riding = frozenset({COL, side})
        riders, others = zip(*(parted(expr, riding) for expr in coordinates), strict=True)
        if riders[-1] != Expr() or COL not in variables_in(riders) or variables_in(riders) & LANES - riding:
            return
        ranges = self.ranges(wanted.shape, wanted.lanes)
        # An axis that a rider moves along is not known to be inside the tensor without it.
        limits = [size if rider == Expr() else 1 << 40 for rider, size in zip(riders, sizes, strict=True)]
        runs = joined(others[:-1], sizes[:-1], ranges)
        runs = [
            each
            for run in runs
            for each in ([run] if all(riders[n] == Expr() for n in run) else [range(n, n + 1) for n in run])
        ]
        found = [_joint_side(others, limits, run, ranges) for run in runs]
        sides = [*filter(None, (*found, side_of(others[-1], sizes[-1], ranges, TILE)))]
        if len(sides) <= len(runs):
            return
        shape, _, down = _panel_rows(sides, tiles)
        *places, last = places_in(sides, down)
        renamed = (rider.substitute({side: Expr.of(TILE_COL)}) for rider in riders)
        index = [a + b for a, b in zip((*_apart(places, sizes, runs), last), renamed, strict=True)]
        panel = self._sideways(_Wanted(tuple(index), shape, Shape(TILE, wanted.lanes.cols)))
        straight = self._straight(panel)
        column = Expr.of(side or 0) * TILE + Expr.of(COL)
        yield from self._shuffle(wanted, straight.flipped_if(True), number_in(sides), column)

    def _straight(self, wanted: _Wanted) -> _Way:
        """To a block whose rows are rows of the tensor."""
        return min([self.direct(wanted), *self._from_box(wanted)], key=lambda way: way.cycles)

    def _from_other_rows(self, wanted: _Wanted) -> Iterator[_Way]:
        """Rows and columns both cut the tensor's last axis. The axis along which the block's tiles are
        stacked does not, so in the panel it changes places with the rows."""
        coordinates, (stack, cols), lanes = wanted
        last = coordinates[-1].variables
        if {ROW, COL} <= last and TILE_ROW not in last and 1 < stack <= TILE:
            swapped = [e.substitute({ROW: Expr.of(TILE_ROW), TILE_ROW: Expr.of(ROW)}) for e in coordinates]
            panel = self.trimmed(swapped, Shape(lanes.rows, cols), Shape(stack, lanes.cols))
            row, col = Expr.of(ROW) * TILE + Expr.of(TILE_ROW), Lane.COLS.element(Expr(), cols)
            yield from self._shuffle(wanted, self.best(panel), row, col)


def _runs_down(wanted: _Wanted) -> bool:
    """Whether neighbours in a row of a stored tile go down the block's columns."""
    along = (wanted.coordinates[-1] % TILE).variables
    return ROW in along and COL not in along


def _tiles_along(coordinates: Index, shape: Shape, ranges: dict[str, tuple[int, int]]) -> tuple[str, int]:
    """The side of the block along which the columns go on from tile to tile, if any, and its length."""
    ranges = {name: (low, high + TILE * (name in LANES)) for name, (low, high) in ranges.items()}
    further = [expr.substitute({COL: Expr.of(COL) + TILE}, ranges) for expr in coordinates]
    for side, tiles in zip((TILE_ROW, TILE_COL), shape, strict=True):
        if tiles > 1 and further == [e.substitute({side: Expr.of(side) + 1}, ranges) for e in coordinates]:
            return side, tiles
    return "", 1


def _joint_side(
    coordinates: Sequence[Expr], sizes: Sequence[int], run: range, ranges: dict[str, tuple[int, int]]
) -> Side | None:
    own = sizes[run.start : run.stop]
    return side_of(linearise(coordinates[run.start : run.stop], own).simplify(ranges), math.prod(own), ranges)


def _apart(places: Sequence[Expr], sizes: Sequence[int], runs: Sequence[range]) -> list[Expr]:
    pairs = zip(places, runs, strict=True)
    return [each for place, run in pairs for each in delinearise(place, sizes[run.start : run.stop])]


def _panel_rows(sides: Sequence[Side], cols: int) -> tuple[Shape, Shape, Expr]:
    """The shape and the lanes of a panel with a row for each element of a box, and the number of each row."""
    count = math.prod(side.extent for side in sides)
    rows = ceil_div(count, TILE)
    return Shape(rows, cols), Shape(max(2, min(count, TILE)), TILE), Lane.ROWS.element(Expr(), rows)
