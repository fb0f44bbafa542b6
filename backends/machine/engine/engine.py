"""The discrete-event engine that runs a device program for the checker, the profiler and `sim`."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.backends.machine.engine.code import End, Skips, flatten
from tkc.backends.machine.engine.deadlock import deadlock
from tkc.backends.machine.engine.runtime import Clock, Machine, Observer
from tkc.dialects.tile import ProgramOp


class Engine(Machine):
    """One run of one program."""

    def __init__(
        self,
        program: ProgramOp,
        clock: Clock | None = None,
        observers: Sequence[Observer] = (),
        skips: Skips | None = None,
    ) -> None:
        super().__init__(program, flatten(program, skips or {}), clock or Clock(), observers)

    def run(self) -> float:
        """Returns the cycles until all is quiet. A deadlock raises KernelError."""
        self.clock.start(self)
        for observer in self.observers:
            observer.start(self)
        for code in self.listings:
            for step in code:
                step.connect(self)
        for worker in self.workers:
            self.resume(worker)
        self.run_until_quiet()
        if stuck := [worker for worker in self.workers if not isinstance(worker.code[worker.next], End)]:
            raise deadlock(self, stuck)
        for observer in self.observers:
            observer.finish(self)
        ports = [port for core in self.cores.values() for port in core.ports.values()]
        return max(self.now, *(max(port.drained) for port in ports))
