"""`join-stages`: stages that take turns become one program, in which the cores meet at barriers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import cast

from tkc.backends.machine.engine.limits import buffer_bytes
from tkc.backends.machine.engine.memory import l1_map_of
from tkc.dialects import cb, dst, semaphore, tile
from tkc.dialects.attributes import RoundsAttr
from tkc.dialects.base import looked_up_in, ops_in
from tkc.dialects.tile.launches import rounds_of
from tkc.passes.base import KernelPass, remark
from tkc.passes.code_size import is_too_long
from tkc.passes.device.join_stages.sequence import joined, round_of
from tkc.passes.device.streams.graph import reads_of, tensor_uses, writes_of
from tkc.passes.tensor.split_reductions import is_parts

__all__ = ["JoinStages", "looping_alone", "round_of"]


@dataclass(frozen=True)
class JoinStages(KernelPass):
    """The stages of a rolled loop become one launch for all its rounds, and what does not change between
    rounds is read once. So do the two stages of a split reduction, whose partial results then go from core to
    core. Stages that do not fit a core together stay a launch each, in every round."""

    name = "join-stages"

    l1_budget: int | None = None

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for depth in range(max((len(program.rounds) for program in kernel.programs), default=0), 0, -1):
            groups = groupby(kernel.body.ops, lambda op, depth=depth: rounds_of(op)[:depth])
            for ops in [list(group) for rounds, group in groups if len(rounds) == depth]:
                programs = [op for op in ops if isinstance(op, tile.ProgramOp) and len(op.rounds) == depth]
                if len(programs) == len(ops) and not any(program.threaded for program in programs):
                    self._join(programs, loops=True)
        shared = {op.program for op in ops_in(kernel, tile.LaunchOp)}
        has_streams = any(op.memory.data.is_stream for op in kernel.tensors.values())
        for second in [] if has_streams else kernel.programs:
            first = second.prev_op
            is_pair = isinstance(first, tile.ProgramOp) and shared.isdisjoint([first.symbol, second.symbol])
            if is_pair and _hands_over_parts(first := cast(tile.ProgramOp, first), second):
                self._join([first, second], loops=False)

    def _join(self, programs: Sequence[tile.ProgramOp], loops: bool) -> None:
        kernel, names = tile.kernel_of(programs[0]), ", ".join(f"`{each.symbol.data}`" for each in programs)
        block, program = kernel.body.block, joined([each.clone() for each in programs], loops)
        block.insert_op_before(program, programs[0])
        for each in programs:
            each.detach()
        if problem := _difference(programs) or self._excess(program):
            block.insert_ops_before(programs, program)
            program.detach()
        remark(
            programs[0], f"{names} cannot be one launch: {problem}" if problem else f"one launch does {names}"
        )

    def _excess(self, program: tile.ProgramOp) -> str:
        kernel = tile.kernel_of(program)
        budget = min(self.l1_budget or kernel.target.l1_bytes, kernel.target.l1_bytes)
        rooms = zip(tile.launches_of(kernel), l1_map_of(kernel).held, strict=True)
        if any(buffer_bytes(launch.program) + held > budget for launch, held in rooms):
            return "their buffers do not fit L1 together"
        if is_too_long(program) or len(semaphore.semaphores_of(program)) > kernel.target.max_semaphores:
            return "a core has no room for all their code, buffers and semaphores"
        return ""


def looping_alone(program: tile.ProgramOp) -> tile.ProgramOp:
    """For timing one stage of a loop without the others."""
    *outer, rounds = program.rounds
    program.repeats = RoundsAttr((*outer, rounds._replace(swaps=())))
    return joined([program], loops=True)


def _hands_over_parts(first: tile.ProgramOp, second: tile.ProgramOp) -> bool:
    if first.rounds or second.rounds or first.threaded or second.threaded:
        return False
    tensors, written = tile.kernel_of(first).tensors, writes_of(first)
    lying = {op.shard.data for each in (first, second) for op in cb.buffers_of(each).values() if op.shard}
    both = {*reads_of(first), *written} & {*reads_of(second), *writes_of(second)}
    are_near = (is_parts(name) and tensors[name].memory.data.in_l1 and name in both for name in written)
    changed = set(reads_of(second)) & set(writes_of(second))
    return all(are_near) and lying.isdisjoint(both | changed)


def _difference(programs: Sequence[tile.ProgramOp]) -> str:
    fidelities = {each.fidelity for each in programs if ops_in(each, dst.MatmulOp)}
    is_mixed = len(fidelities) > 1 or len({each.dst for each in programs}) > 1
    written = {name for each in programs for name in writes_of(each)}
    chosen = {name for each in programs for op, name, _ in tensor_uses(each) if looked_up_in(op)}
    if written & chosen.union(*map(looked_up_in, programs)):
        return "one writes the positions that another looks up, or what it reads there"
    return "a program has one fidelity and one DST format" * is_mixed
