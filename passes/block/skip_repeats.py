"""`skip-repeats`: what is the same in every row is worked out for the first rows alone."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.dialects import tile
from tkc.dialects.base import block_of, label_of, ops_in, reached
from tkc.dialects.dst.routines import SPREAD_CYCLES
from tkc.dialects.dst.vector_loop import ENTRY_CYCLES, STRIP, TILE_VECTORS, Extent
from tkc.dialects.records import Axis
from tkc.passes.base import GENERATED, ProgramPass, inherit, producer, remark, replace_op, users
from tkc.passes.block.facts import is_level, repeats_along
from tkc.passes.block.lanes import needed_lanes

_SPLITTING_CYCLES = SPREAD_CYCLES[Axis.ROWS] + ENTRY_CYCLES + 2 * TILE_VECTORS
"""A spread between two vector loops, which store and load the value."""


@dataclass(frozen=True)
class SkipRepeats(ProgramPass):
    """A costly function of a column's statistic is spread over the rows after it is computed, and a spread
    goes if only its first row or column is used. `bufferize` then leaves the lanes that nothing needs, these
    and the padding, out of each vector loop."""

    name = "skip-repeats"

    def rewrite(self, program: tile.ProgramOp) -> None:
        spreads, folds = ops_in(program, tile.SpreadOp), ops_in(program, tile.FoldOp)
        if any(op.axis.data is Axis.ROWS for op in (*spreads, *folds)):
            _spread_late(program)
        needed = needed_lanes(program) if spreads else {}
        for op in spreads:
            lanes = needed[op.result]
            if _is_between_picks(op):
                continue
            # A vector loop takes each strip of a level value once, which it could not without the spread.
            if (
                lanes.rows == 1
                if op.axis.data is Axis.ROWS
                else lanes.cols == 1 and not _is_mapped(op.result)
            ):
                replace_op(op, [], [op.input])


def _is_between_picks(op: tile.SpreadOp) -> bool:
    """The second needs a buffer to pick from, which the first does not make."""
    return isinstance(producer(op.input), tile.PickOp) and any(
        isinstance(user, tile.PickOp) for user in users(op.result)
    )


def _is_mapped(value: SSAValue) -> bool:
    return not all(isinstance(user, tile.MaskOp) for user in users(value))


def _spread_late(program: tile.ProgramOp) -> None:
    maps = [op for op in ops_in(program, tile.MapOp) if repeats_along(op.result, Axis.ROWS)]
    upright, needed = set[Operation](maps), needed_lanes(program) if maps else {}

    def sources(op: Operation) -> list[Operation]:
        made_by = (each for each in map(producer, op.operands) if each is not None)
        return [each for each in made_by if each in upright and each.parent is op.parent]

    for op in maps:
        if upright.issuperset(users(op.result)):
            continue
        own = [each for each in reached([op], sources) if isinstance(each, tile.MapOp)]
        if all(
            isinstance(producer(value), GENERATED) or producer(value) in own
            for e in own
            for value in e.inputs
        ):
            continue
        extent, tiles = Extent.of(needed[op.result]), block_of(op.result).shape.tiles
        vectors = (extent.strips - 1) * (1 if is_level(op.result) else len(STRIP) * extent.faces // 2)
        cycles = sum(each.routine.least_cycles * block_of(each.result).shape.tiles for each in own)
        if vectors * cycles > _SPLITTING_CYCLES * tiles:
            remark(op, f"`{label_of(op)}` is the same in every row, so it is computed for the first alone")
            spread = inherit(tile.SpreadOp(op.result, Axis.ROWS), op)
            op.result.replace_uses_with_if(
                spread.results[0], lambda use, new=spread: use.operation not in (new, *upright)
            )
            Rewriter.insert_op(spread, InsertPoint.after(op))
