"""The order in which the body of a `dst.sfpu` visits a tile's 32 vectors, and what that costs.

A strip is four rows of a tile, in four vectors. Taking two or four through the body together hides the
multiplier's latency, and whatever is the same all along a row is done once for all of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import FACE, GREATEST_FLOAT, TILE, ceil_div
from tkc.dialects.dst.vectors import LoadOp, StoreOp
from tkc.dialects.forms import Routine
from tkc.dialects.index import COL, ROW
from tkc.dialects.records import Shape
from tkc.dialects.tile.values import ConstantOp, IotaOp, MapOp, ScalarOp

VECTOR_REGISTERS = 8
TILE_VECTORS = 32

STRIP = (0, 1, 8, 9)
"""Where a strip's vectors are, from its first."""

_MOST_INSTRUCTIONS = 240
"""A loop is widened and unrolled no further than this."""

ENTRY_CYCLES = 12  # for tt-metal's code to point the SFPU at a slot and to leave again, and for the call
LANE_CYCLES = 10  # for `tk::lane_row` or `tk::lane_col`
_IMMEDIATE_CYCLES = 2  # a 32-bit constant is loaded in halves
_OFFSET_CYCLES = 1
_LARGEST_STEP = 2047 // 17  # between columns, for the farthest offset to fit an instruction
_BRANCH_CYCLES = 2
_HALF_TILE_CYCLES = 4  # from the last strip of one half to the first of the other
_SKIP_CYCLES = 8  # past the vectors of a face that are left out, and on to the next face
_ADDRESS_CYCLES = 8  # to build a load whose slot is not a constant, before the loop
_SCALAR_CYCLES = 10  # and to build the two loads of a runtime scalar

Vector = tuple[SSAValue, int]
"""A value, at one of the places in `STRIP`, or at that place in a later tile."""


class Extent(NamedTuple):
    """The part of each tile that a loop visits: its first strips, up to four or else all, and of each the
    left face or both."""

    strips: int = 8
    faces: int = 2

    @staticmethod
    def of(lanes: Shape) -> Extent:
        return Extent(ceil_div(lanes.rows, 4) if lanes.rows <= FACE else 8, ceil_div(lanes.cols, FACE))

    @property
    def lanes(self) -> Shape:
        return Shape(self.strips * 4, self.faces * FACE)

    @property
    def vectors(self) -> int:
        return self.lanes.tiles // TILE


WHOLE = Extent()


class Statement(NamedTuple):
    """An op, for one vector or for a pair."""

    op: Operation
    places: tuple[int, ...]
    operands: tuple[Vector, ...]

    @property
    def results(self) -> list[Vector]:
        return [(value, place) for place in self.places for value in self.op.results]

    @property
    def routine(self) -> Routine | None:
        if not isinstance(self.op, MapOp):
            return None
        routine = self.op.routine
        return routine.pair if len(self.places) == 2 else routine

    @property
    def is_offset(self) -> bool:
        return isinstance(self.op, IotaOp) and bool(self.operands)

    def may_overwrite(self, vector: Vector) -> bool:
        routine, operands = self.routine, self.operands[: len(self.op.operands)]
        is_kept = routine and (routine.is_one_mad or vector not in operands[: routine.overwrites])
        return vector in operands and not is_kept


@dataclass(frozen=True)
class VectorLoop:
    width: int
    """The vectors that go through the body together."""
    statements: Sequence[Statement]
    tiles: int = 1
    """Those that take turns in each round, and so share its loads of shared, level registers."""
    extent: Extent = WHOLE
    held: tuple[Statement, ...] = ()
    """Constants that are loaded before the loop, and keep a register throughout."""

    @cached_property
    def registers(self) -> int:
        """The most that are in use at once."""
        live = {vector for each in self.held for vector in each.results}
        most = 0
        for statement in reversed(self.statements):
            survivors = live.difference(statement.results)
            most = max(most, _registers(statement, survivors))
            live = survivors.union(statement.operands)
        return most

    @cached_property
    def body_cycles(self) -> int:
        last_use = {vector: n for n, each in enumerate(self.statements) for vector in each.operands}
        total = 1  # the last statement is a store
        for n, (statement, following) in enumerate(pairwise(self.statements)):
            routine = statement.routine
            if routine is None:
                total += _OFFSET_CYCLES if statement.is_offset else _cycles(statement.op)
            elif routine.is_one_mad:
                # The routine for a pair starts by loading a constant.
                total += 1 + (statement.results[0] in following.operands and len(following.places) == 1)
            else:
                # A routine may overwrite its operands, so those that outlive it are copied.
                total += routine.cycles + sum(
                    last_use[each] > n for each in statement.operands[: routine.overwrites]
                )
        return total

    @property
    def unroll(self) -> int:
        """A loop over strips has four to a half of the tile."""
        options = (4, 2) if self.width == len(STRIP) else (8, 4, 2)
        in_a_run = min(self.extent.strips, 4) * (2 if self.width == 1 else 1)
        options = (
            options if self.extent == WHOLE else [n for n in range(in_a_run, 1, -1) if in_a_run % n == 0]
        )
        return next((n for n in options if n * self.body_cycles <= _MOST_INSTRUCTIONS), 1)

    @property
    def instructions(self) -> int:
        return self.unroll * self.body_cycles

    @property
    def cycles(self) -> int:
        """For one tile."""
        rounds = self.extent.vectors // self.width
        overhead = (
            ENTRY_CYCLES
            + _IMMEDIATE_CYCLES * len(self.held)
            + rounds
            + rounds // self.unroll * _BRANCH_CYCLES
        )
        if self.extent != WHOLE:
            runs = ceil_div(self.extent.strips, 4) * (1 if self.width == len(STRIP) else self.extent.faces)
            overhead += _SKIP_CYCLES * runs * (runs > 1)
        elif self.width == len(STRIP):
            overhead += 2 * (_HALF_TILE_CYCLES + _BRANCH_CYCLES * (self.unroll < 4))
        if self.tiles == 1:
            overhead += _ADDRESS_CYCLES * sum("shared" in each.op.properties for each in self.statements)
        overhead += _SCALAR_CYCLES * sum(isinstance(each.op, ScalarOp) for each in self.statements)
        return ceil_div(overhead + rounds * self.body_cycles, self.tiles)

    @property
    def fits(self) -> bool:
        return self.body_cycles <= _MOST_INSTRUCTIONS and self.registers <= VECTOR_REGISTERS


def vector_loop(body: Iterable[Operation], tiles: int = 1, extent: Extent = WHOLE) -> VectorLoop:
    """The widest loop that fits the registers and is not too long, for a subblock of so many tiles."""
    ops = list(body)
    loops = (
        VectorLoop(width, list(_statements(ops, width)), 1, extent) for width in (4, 2, 1)[2 - extent.faces :]
    )
    loop = next(each for each in loops if each.width == 1 or each.fits)
    alone = _holding_constants(loop) if loop.width < len(STRIP) and extent == WHOLE else loop
    if tiles > 1 and any(map(is_common, ops)) and not any(isinstance(op, IotaOp) for op in ops):
        joint = _across_tiles(loop, tiles)
        return joint if joint.fits and joint.cycles < alone.cycles else alone
    return alone


def _holding_constants(loop: VectorLoop) -> VectorLoop:
    """A narrow loop would load each many times over."""
    for constant in loop.statements:
        if not isinstance(constant.op, ConstantOp) or not abs(constant.op.value.data) <= GREATEST_FLOAT:
            continue
        if not any(each.may_overwrite(constant.results[0]) for each in loop.statements):
            rest = [each for each in loop.statements if each is not constant]
            tried = replace(loop, statements=rest, held=(*loop.held, constant))
            loop = tried if tried.registers <= VECTOR_REGISTERS and tried.cycles < loop.cycles else loop
    return loop


class LoopCost(NamedTuple):
    cycles: int
    instructions: int


def loop_cost(body: Iterable[Operation], tiles: int = 1, extent: Extent = WHOLE) -> LoopCost:
    """That of its `vector_loop`. The planner's candidates have the same few bodies over and over."""
    ops = list(body)
    makers: dict[SSAValue, int] = {value: n for n, op in enumerate(ops) for value in op.results}
    form = [(type(op), *op.properties.items(), *map(makers.get, op.operands)) for op in ops]
    known = _costs_by_tiles((extent, *form))
    if tiles not in known:
        loop = vector_loop(ops, tiles, extent)
        known[tiles] = LoopCost(loop.cycles, loop.instructions)
    return known[tiles]


@lru_cache(maxsize=4096)
def _costs_by_tiles(form: Hashable) -> dict[int, LoopCost]:
    """For the caller to fill, since a key that held the ops would keep their whole program alive."""
    return {}


def is_common(op: Operation) -> bool:
    """Whether it gives one vector for a strip of any tile."""
    return isinstance(op, LoadOp) and op.shared is not None and op.level is not None


def _across_tiles(loop: VectorLoop, tiles: int) -> VectorLoop:
    statements = [each for each in loop.statements if is_common(each.op)]
    common = {value for each in statements for value in each.op.results}
    for first in range(0, tiles * TILE_VECTORS, TILE_VECTORS):
        for op, places, operands in loop.statements:
            if not is_common(op):
                moved = ((value, place if value in common else first + place) for value, place in operands)
                statements.append(Statement(op, tuple(first + place for place in places), tuple(moved)))
    return VectorLoop(loop.width, statements, tiles, loop.extent)


def vector_registers(body: Iterable[Operation]) -> int:
    """The fewest that the body can be run in."""
    return VectorLoop(1, list(_statements(list(body), 1))).registers


def _statements(ops: Sequence[Operation], width: int) -> Iterator[Statement]:
    level: set[SSAValue] = set()
    for op in ops:
        if _is_level(op, level):
            level.update(op.results)
            groups = [(0,)]
        elif width > 1 and isinstance(op, MapOp) and op.routine.pair:
            groups = [STRIP[n : n + 2] for n in range(0, width, 2)]
        else:
            groups = [(place,) for place in STRIP[:width]]
        for places in groups:
            operands = ((value, 0 if value in level else place) for place in places for value in op.operands)
            if isinstance(op, IotaOp) and places[0] and abs(op.value.data.stride(COL) or 0) <= _LARGEST_STEP:
                operands = [(op.result, 0)]  # The other vectors of a strip are its first, plus a number.
            yield Statement(op, places, tuple(operands))


def _registers(statement: Statement, survivors: set[Vector]) -> int:
    routine = statement.routine
    if routine is None:
        # A store may round, in a spare register if its value is used again.
        return len(survivors) + (2 if isinstance(statement.op, IotaOp) and not statement.is_offset else 1)
    if routine.is_one_mad or routine.cycles == 1:
        return max(len(survivors) + 1, len(survivors.union(statement.operands)))
    is_pair = len(statement.places) == 2
    return routine.registers + len(survivors if is_pair else survivors.difference(statement.operands))


def _is_level(op: Operation, level: set[SSAValue]) -> bool:
    """Whether the op's result is the same all along each row."""
    if isinstance(op, LoadOp):
        return op.level is not None
    if isinstance(op, IotaOp):
        return COL not in op.value.data.variables
    return bool(op.results) and level.issuperset(op.operands)


def _cycles(op: Operation) -> int:
    if isinstance(op, IotaOp):
        return _IMMEDIATE_CYCLES + LANE_CYCLES * len(op.value.data.variables & {ROW, COL})
    return 1 if isinstance(op, LoadOp | StoreOp) else _IMMEDIATE_CYCLES
