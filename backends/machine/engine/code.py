"""Flattens a program into one list of steps for each thread, with jumps for its loops and conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from xdsl.ir import Operation

from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import Machine, Step, Worker
from tkc.base.diagnostics import error
from tkc.dialects import cb, dst, noc, semaphore
from tkc.dialects.base import enclosing, ops_in, span_of
from tkc.dialects.tile import ForOp, IfOp, ProgramOp, ThreadOp, YieldOp

Skips = Mapping[ForOp, range]
"""Iterations to leave out of long loops."""

NO_SKIPS: Skips = {}

_STEPS: dict[type[Operation], Callable[[Any], Step]] = {
    cb.ReserveOp: steps.Reserve,
    cb.PushOp: steps.Push,
    cb.WaitOp: steps.Wait,
    cb.PopOp: steps.Pop,
    cb.IntegersOp: steps.Wait,
    cb.ZeroPaddingOp: Step,
    noc.ReadOp: steps.Read,
    noc.WriteOp: steps.Write,
    noc.GatherOp: Step,
    noc.ShuffleOp: Step,
    noc.MulticastOp: steps.Multicast,
    semaphore.IncrementOp: steps.Increment,
    semaphore.WaitOp: steps.SemaphoreWait,
    semaphore.BroadcastOp: steps.Broadcast,
    dst.ComputeOp: Step,
}


class Jump(Step):
    """Control flow, which takes no time and which nobody is told of."""

    target = 0

    def connect(self, machine: Machine) -> None:
        pass

    def run(self, worker: Worker) -> bool:
        worker.next = self.target
        return True


class End(Jump):
    def run(self, worker: Worker) -> bool:
        worker.next -= 1
        return False


class Branch(Jump):
    def __init__(self, op: IfOp) -> None:
        super().__init__(op)
        self.tests = [condition.evaluate for condition in op.conditions.data]

    def run(self, worker: Worker) -> bool:
        for test in self.tests:
            if not test(worker.variables):
                worker.next = self.target
                break
        return True


class Enter(Jump):
    def __init__(self, op: ForOp) -> None:
        super().__init__(op)
        self.variable = op.variable.data
        self.count = op.count.data.evaluate

    def run(self, worker: Worker) -> bool:
        count = self.count(worker.variables)
        if count > 0:
            worker.variables[self.variable] = 0
            worker.loop_ends.append(count)
        else:
            worker.next = self.target
        return True


class Repeat(Jump):
    def __init__(self, op: ForOp, skipped: range) -> None:
        super().__init__(op)
        self.variable = op.variable.data
        self.loop = op
        self.skip_from, self.skip_to = skipped.start, skipped.stop
        self.panel_pushes = panel_pushes(op) if skipped else []

    def connect(self, machine: Machine) -> None:
        self.pauses = machine.clock.pauses(self.loop)

    def run(self, worker: Worker) -> bool:
        if self.pauses:
            worker.machine.paused.append(worker)
            return False
        return self.advance(worker)

    def advance(self, worker: Worker) -> bool:
        value = worker.variables[self.variable] + 1
        if value == self.skip_from:
            self._fill_panels(worker, min(self.skip_to, worker.loop_ends[-1]) - value)
            value = self.skip_to
        if value < worker.loop_ends[-1]:
            worker.variables[self.variable] = value
            worker.next = self.target
        else:
            worker.loop_ends.pop()
        return True

    def _fill_panels(self, worker: Worker, iterations: int) -> None:
        """Whatever waits for a whole panel must find it there, though iterations were left out."""
        for push in self.panel_pushes:
            queue, tiles = worker.core.buffers[push.buffer.data], iterations * push.tiles.data.offset
            queue.filled += tiles
            worker.machine.add((queue.pushes, tiles))


def panel_pushes(loop: ForOp) -> list[cb.PushOp]:
    """The pushes with which each iteration adds to a buffer that its own thread empties after the loop."""
    around = {*enclosing(loop, ForOp), *enclosing(loop, ThreadOp)}
    pops = ops_in(enclosing(loop, ProgramOp)[0], cb.PopOp)
    emptied_elsewhere = {pop.buffer.data for pop in pops if pop.parent_op() not in around}
    pushes = (op for op in loop.body.ops if isinstance(op, cb.PushOp) and op.tiles.data.constant)
    return [push for push in pushes if push.buffer.data not in emptied_elsewhere]


def flatten(program: ProgramOp, skips: Skips) -> list[list[Step]]:
    """The code of each worker on a core."""
    threads = list(program.threads.values()) if program.threaded else [program]
    listings: list[list[Step]] = []
    for thread in threads:
        code: list[Step] = []
        _emit(thread.body.ops, skips, code)
        listings.append([*code, End(thread)])
    return listings


def _emit(ops: Iterable[Operation], skips: Skips, code: list[Step]) -> None:
    for op in ops:
        if make := _STEPS.get(type(op)):
            code.append(make(op))
        elif isinstance(op, noc.BarrierOp):
            code.append(steps.Barrier(op))
        elif isinstance(op, dst.StateOp):
            code.append(Step(op))
        elif isinstance(op, ThreadOp):
            _emit(op.body.ops, skips, code)
        elif isinstance(op, ForOp):
            enter, repeat = Enter(op), Repeat(op, skips.get(op, range(0)))
            code.append(enter)
            repeat.target = len(code)
            _emit(op.body.ops, skips, code)
            code.append(repeat)
            enter.target = len(code)
        elif isinstance(op, IfOp):
            _emit_if(op, skips, code)
        elif not isinstance(op, cb.BufferOp | semaphore.DeclareOp | YieldOp):
            raise error(f"`{op.name}` cannot run on a core", span_of(op), "run the passes up to `bufferize`")


def _emit_if(op: IfOp, skips: Skips, code: list[Step]) -> None:
    branch = Branch(op)
    code.append(branch)
    _emit(op.then.ops, skips, code)
    branch.target = len(code)
    if op.otherwise.blocks:
        over = Jump(op)
        code.append(over)
        branch.target = len(code)
        _emit(op.otherwise.ops, skips, code)
        over.target = len(code)
