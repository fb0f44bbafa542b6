"""`tile`: each stage becomes a program of loops over blocks, spread over the grid."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from tkc.base.diagnostics import Span, error
from tkc.base.formats import DType, Fidelity, Precision
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.base import Op, dtype_of, enclosing, label_of, ops_in, span_of
from tkc.passes.base import (
    ROUGH,
    KernelPass,
    Rough,
    behind_views,
    remove_dead_values,
    replace_op,
    schedule_of,
    take_ops,
    tensors_of,
)
from tkc.passes.tiling.context import NeedsSpill, StageContext, Survey
from tkc.passes.tiling.halos import Halos
from tkc.passes.tiling.outline import Outline
from tkc.passes.tiling.statements import StageTiler
from tkc.passes.tiling.turns import Turns

__all__ = ["Obstacle", "Survey", "Tile", "tile_stage", "try_tiling"]


@dataclass(frozen=True)
class Tile(KernelPass):
    """Asks for each stored block in turn, and fuses in everything that it needs.

    A stage that differs from an earlier one only in its names, or in the slices of a tensor that it reads,
    becomes another launch of that one's program.
    """

    name = "tile"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        schedule, storages = schedule_of(kernel), {name: op.storage for name, op in kernel.tensors.items()}
        answers_of, first = schedule.by_stage(), dict[Hashable, tuple[str, Outline]]()
        # `join-streams` merges and reorders programs, so then each stage needs its own.
        may_share = not any(storage.memory.is_stream for storage in storages.values())
        for stage in [op for op in kernel.body.ops if isinstance(op, tile.StageOp)]:
            name = stage.symbol.data
            outline = Outline(stage, storages, answers_of(name))
            earlier, its = first.setdefault(outline.exact, (name, outline))
            if may_share and its is not outline and not stage.rounds:
                bindings = {
                    old: new for old, new in zip(its.tensors, outline.tensors, strict=True) if old != new
                }
                replace_op(stage, [tile.LaunchOp(name, earlier, bindings).at(stage)])
            elif isinstance(tiled := try_tiling(stage, Choices(schedule, name)), Obstacle):
                raise error(str(tiled), tiled.span, f"add `spill {tiled.label}` to the schedule")
            else:
                replace_op(stage, [tiled[0]])


class Obstacle(NamedTuple):
    """A value that is wanted in an arrangement that only reading it back from memory can give."""

    label: str
    reason: str
    span: Span | None
    loops: tuple[str, ...]
    """The labels of the loops that it is, or is in. Nothing can be spilled there."""

    def __str__(self) -> str:
        return f"`{self.label}` {self.reason}"


def try_tiling(stage: tile.StageOp, choices: Choices) -> tuple[tile.ProgramOp, Survey] | Obstacle:
    try:
        return tile_stage(stage, choices)
    except NeedsSpill as need:
        loops = [op for op in (*enclosing(need.op, tile.LoopOp), need.op) if isinstance(op, tile.LoopOp)]
        return Obstacle(label_of(need.op), need.reason, span_of(need.op), tuple(map(label_of, loops)))


def tile_stage(stage: tile.StageOp, choices: Choices) -> tuple[tile.ProgramOp, Survey]:
    """A new program, not yet in the kernel."""
    halos, shared = Halos(), None
    while True:
        context, halos.have_grown = StageContext(stage, choices, halos, Turns(shared)), False
        context.dst = _dst_format(stage, context)
        context.fidelity = _fidelity(stage, context)
        ops = take_ops(StageTiler(context).run(stage))
        if shared is None and context.turns.busiest is not None and _takes_turns(choices):
            shared = context.turns.busiest
        elif not halos.have_grown:
            break
    settings = stage.symbol.data, context.grid, context.fidelity, context.dst
    program = tile.ProgramOp(*settings, ops, rounds=stage.rounds, crossed=_crossed(context)).at(stage)
    remove_dead_values(program)
    return program, context.survey


def _takes_turns(choices: Choices) -> bool:
    """By default they do, unless the schedule says who moves something."""
    given = (key for key in choices.schedule.answers if key.stage in ("", choices.stage))
    return choices.ask(Kind.TURNS, "", not any(key.kind is Kind.MOVER for key in given))


def _crossed(context: StageContext) -> Sequence[int]:
    """Every fourth. A NoC carries a third as much against its grain as with it, so both end together."""
    is_crossed = not context.is_streamed and context.choices.peek(Kind.CROSS, "", False)
    return range(1, context.grid[0], 4) if is_crossed and context.choices.ask(Kind.CROSS, "", True) else ()


def _dst_format(stage: tile.StageOp, context: StageContext) -> DType:
    has_f32 = any(context.storage[name].tensor.dtype is DType.F32 for name in tensors_of(stage))
    has_integers = any(
        op.uses_integers if isinstance(op, tile.MathOp) else DType.I32 in map(dtype_of, op.results)
        for op in ops_in(stage, Op)
    )
    # 16-bit DST loses a NaN or a subnormal, which a move must keep.
    moves = any(_is_moved(op.value) for op in ops_in(stage, tile.StoreOp))
    is_narrow = tile.kernel_of(stage).precision.data is Precision.FAST and not (
        has_f32 or has_integers or moves or ops_in(stage, tile.ScanOp)
    )
    is_narrow |= not (has_f32 or has_integers) and _rounds_once_to_block_floats(stage, context)
    # The stages of a stream or a loop share one DST format, and only f32 suits any stage.
    is_alone = not (context.is_streamed or stage.rounds)
    dst = context.choices.ask(Kind.DST, "", DType.BF16 if is_narrow and is_alone else DType.F32)
    if dst is DType.BF16 and has_integers:
        span = context.choices.span(Kind.DST)
        raise error(
            f"stage `{stage.symbol.data}` has integers, which 16-bit DST cannot hold", span, "use `dst f32`"
        )
    return dst


def _rounds_once_to_block_floats(stage: tile.StageOp, context: StageContext) -> bool:
    """Then 16-bit DST, which holds twice the tiles, only rounds to 8 bits what the packer rounds to 7."""

    def has_one_rounding(value: SSAValue, may_round: bool) -> bool:
        op = behind_views(value)
        if isinstance(op, tile.MapOp) and op.function.name == "relu":
            return has_one_rounding(op.inputs[0], may_round)
        if isinstance(op, tile.MapOp) and may_round and op.attributes.get(ROUGH) == Rough.ALWAYS.value:
            return op.function.name != "mul" and all(has_one_rounding(each, False) for each in op.inputs)
        return isinstance(op, tile.LoadOp)

    stores = ops_in(stage, tile.StoreOp)
    formats = (context.storage[op.destination.data.symbol].tensor.dtype for op in stores)
    return (
        tile.kernel_of(stage).precision.data is not Precision.EXACT
        and all(dtype.is_block_float for dtype in formats)
        and all(has_one_rounding(op.value, True) for op in stores)
    )


def _is_moved(value: SSAValue) -> bool:
    source = behind_views(value)
    return isinstance(source, tile.LoadOp) and dtype_of(source.result) is DType.BF16


def _fidelity(stage: tile.StageOp, context: StageContext) -> Fidelity:
    """The fewest phases that the precision allows for every product in the stage."""
    products, precision = ops_in(stage, tile.MatmulOp), tile.kernel_of(stage).precision.data
    # On a chip with the erratum, HiFi4 into 32-bit DST is now and then badly wrong.
    best = Fidelity.HIFI3 if context.target.hifi4_erratum and context.dst is DType.F32 else Fidelity.HIFI4
    if not products:
        return best
    formats = {dtype_of(value) for op in products for value in op.operands}
    all_block_floats = all(dtype.is_block_float for dtype in formats)
    wants_f32 = any(storage.tensor.dtype is DType.F32 for storage in context.storage.values())
    if precision is Precision.FAST:
        enough = Fidelity.LOFI if all_block_floats else Fidelity.HIFI2
    elif all_block_floats:
        enough = Fidelity.LOFI if formats == {DType.BFP4} else Fidelity.HIFI2
    else:
        enough = (
            best if precision is Precision.EXACT or (wants_f32 and DType.F32 in formats) else Fidelity.HIFI3
        )
    return context.choices.ask(Kind.FIDELITY, "", enough)
