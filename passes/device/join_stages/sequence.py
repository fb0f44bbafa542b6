"""Puts programs one after another in one, with barriers between, and perhaps a loop around them."""

from __future__ import annotations

import sys
from collections.abc import Container, Sequence
from itertools import groupby, takewhile

from xdsl.ir import Operation

from tkc.base.placement import Thread
from tkc.dialects import noc, semaphore, tile
from tkc.dialects.attributes import AccessAttr, SymbolAttr
from tkc.dialects.base import Names, Op, ops_in, set_label
from tkc.dialects.index import EACH_ROUND, Condition, Expr
from tkc.dialects.records import Access, Rounds, Shape
from tkc.passes.base import block_around, replace_op, take_ops
from tkc.passes.block.bufferize import finish_with
from tkc.passes.device.join_stages.barriers import Barriers, coordinates, writers_of
from tkc.passes.device.streams import fidelity_of
from tkc.passes.device.streams.graph import tensor_uses
from tkc.passes.device.streams.merge import merge_buffers


def round_of(program: tile.ProgramOp) -> tile.ForOp | None:
    """What it does in each round, unless that is all of it."""
    loops = (op for op in program.body.ops if isinstance(op, tile.ForOp))
    return next((loop for loop in loops if loop.variable.data == EACH_ROUND), None)


def joined(programs: Sequence[tile.ProgramOp], loops: bool) -> tile.ProgramOp:
    """It takes the programs apart. If it `loops`, it does all of their innermost rounds."""
    grid = Shape(*map(max, zip(*(program.grid.data for program in programs), strict=True)))
    fidelity, last, rounds = fidelity_of(programs), programs[-1], programs[-1].rounds
    signals = _merge_semaphores(programs)
    barriers = Barriers(grid, {each.symbol.data for each in signals})
    declarations = [*merge_buffers(programs, sys.maxsize), *signals, *barriers.declarations]
    shared = _shared_tensors(programs) | {
        name for each in rounds[-1:] for pair in each.swaps for name in pair
    }
    stages = [_Stage(program, grid, shared, loops) for program in programs]
    # The last stage of a round hands over to the first of the next.
    number = Expr.of(rounds[-1].variable if loops else 0)
    has_earlier = [Condition(Expr(), "<", number)]
    has_later = [Condition(number, "<", Expr.of(rounds[-1].stop - 1 if loops else 0))]
    body: list[Operation] = []
    for n, stage in enumerate(stages):
        waits, arrives = has_earlier * (n == 0), has_later * (stage is stages[-1])
        gathered = _when(waits, [barriers.gather(stages[n - 1].arrivals)])
        work = [
            *_when(waits, barriers.relay()),
            *stage.work,
            *_when(arrives, barriers.arrive(stage.writers)),
            *stage.late,
        ]
        body += [*stage.on_its_cores(stage.early), *gathered, *stage.on_its_cores(work, is_named=True)]
    if loops:
        body = [loop := tile.ForOp(rounds[-1].variable, rounds[-1].stop, tile.region(body))]
        set_label(loop, f"{rounds[-1].variable}.loop")
        _swap(loop, rounds[-1])
    before = [op for stage in stages for op in stage.on_its_cores(stage.before)]
    after = [op for stage in stages for op in stage.on_its_cores(stage.after)]
    ops, outer = [*declarations, *before, *body, *after], rounds[:-1] if loops else rounds
    settings, crossed = (last.symbol.data, grid, fidelity), max(each.crossed_columns for each in programs)
    program = tile.ProgramOp(*settings, last.dst.data, ops, rounds=outer, crossed=crossed).at(last)
    for thread in (Thread.READER, Thread.WRITER):
        finish_with(program, thread, noc.WriteBarrierOp())
        finish_with(program, thread, noc.AtomicBarrierOp())
    return program


def _shared_tensors(programs: Sequence[tile.ProgramOp]) -> set[str]:
    """Those that are both read and written."""
    uses = [(isinstance(op, noc.WriteOp), name) for each in programs for op, name, _ in tensor_uses(each)]
    return {name for is_write, name in uses if is_write} & {name for is_write, name in uses if not is_write}


class _Stage:
    """Only its transfers of `shared` tensors need a barrier. Others may come `early`, or `late`."""

    def __init__(self, program: tile.ProgramOp, grid: Shape, shared: Container[str], loops: bool) -> None:
        self._program, self.writers = program, writers_of(program)
        self.arrivals = len(program.cores) * len(self.writers)
        sides = zip(coordinates(grid), program.grid.data, grid, strict=True)
        self._is_member = [Condition(at, "<", Expr.of(own)) for at, own, whole in sides if own < whole]
        each = round_of(program) if loops else None
        ops = take_ops(program.body.block)
        while ops and all(isinstance(op, tile.ThreadOp | noc.BarrierOp) for op in ops[-1].walk()):
            ops.pop()
        self.before, self.after = list[Operation](), list[Operation]()
        if each is not None:
            self.before, self.after = ops[: ops.index(each)], ops[ops.index(each) + 1 :]
            ops = take_ops(each.body.block)

        def waits(op: Operation) -> bool:
            return any(name in shared for _, name, _ in tensor_uses(op))

        last = list(takewhile(_is_a_write, reversed(ops)))[::-1]
        self.late = [op for op in last if not waits(op)] if any(map(waits, last)) else []
        ops = [op for op in ops if op not in self.late]
        first = next((n for n, op in enumerate(ops) if waits(op)), 0)
        self.early, self.work = ops[:first], ops[first:]

    def on_its_cores(self, ops: Sequence[Operation], is_named: bool = False) -> list[Operation]:
        if not is_named:
            return _when(self._is_member, ops)
        set_label(branch := tile.IfOp(self._is_member, ops).at(self._program), self._program.symbol.data)
        return [branch]


def _is_a_write(op: Operation) -> bool:
    return isinstance(op, tile.ThreadOp) and bool(ops_in(op, noc.WriteOp))


def _when(conditions: Sequence[Condition], ops: Sequence[Operation]) -> list[Operation]:
    if not ops or any(each.decided({}) is False for each in conditions):
        return []
    return [tile.IfOp(conditions, ops)] if conditions else list(ops)


def _merge_semaphores(programs: Sequence[tile.ProgramOp]) -> list[semaphore.DeclareOp]:
    """Stages take turns, so those on the same cores can go on counting with the same semaphores."""
    names, fresh = dict[tuple[str, Shape], str](), Names().fresh
    for program in programs:
        for op in ops_in(program, Op):
            if isinstance(op, semaphore.WaitOp | semaphore.IncrementOp | semaphore.BroadcastOp):
                if (key := (op.semaphore.data, program.grid.data)) not in names:
                    names[key] = fresh(op.semaphore.data)
                op.semaphore = SymbolAttr(names[key])
        for declaration in semaphore.semaphores_of(program).values():
            declaration.detach()
    return [semaphore.DeclareOp(name) for name in names.values()]


def _swap(loop: tile.ForOp, rounds: Rounds) -> None:
    """Each run of transfers of a swapped tensor gets a twin for the odd rounds."""
    names, is_even = rounds.names(1), [Condition(Expr.of(rounds.variable) % 2, "==", Expr())]
    swapped = {op: names[name] for op, name, _ in tensor_uses(loop) if name in names}
    for block in dict.fromkeys(map(block_around, swapped)):
        for run in [list(run) for is_swapped, run in groupby(block.ops, swapped.__contains__) if is_swapped]:
            odd = [op.clone() for op in run]
            for op, twin in zip(run, odd, strict=True):
                assert isinstance(twin, noc.TransferOp | noc.GatherOp)
                twin.tensor = AccessAttr(Access(swapped[op], twin.tensor.data.index))
            block.insert_op_before(tile.IfOp(is_even, [op.clone() for op in run], odd).at(run[0]), run[0])
            for op in run:
                replace_op(op, [])
