"""Every `dst` step finds the unpacker, the FPU, the SFPU and the packer set up for it."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Operation

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.engine.runtime import Machine, Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import Place
from tkc.dialects import cb, dst
from tkc.dialects.dst.state import State, effect, missing
from tkc.dialects.text import print_ir

Settings = frozenset[tuple[str, Hashable]]
"""A `State`. It is empty until `dst.startup`."""


class SetupRules(Observer):
    def start(self, machine: Machine) -> None:
        self._buffers = cb.buffers_of(machine.program)
        self._settings: list[Settings] = [frozenset()] * len(machine.workers)

    def summary(self) -> Hashable:
        return tuple(self._settings)

    def watch(self, step: Step) -> Watcher | None:
        op = step.op
        if isinstance(op, dst.ComputeOp):
            # The second subblock starts from what the first leaves, and so do all later ones.
            ops = list(op.body.ops) * (1 if op.shape.data == op.subblock.data else 2)
        elif isinstance(op, dst.StateOp):
            ops = [op]
        else:
            return None
        settings, known = self._settings, dict[Settings, Settings]()

        def advance(worker: Worker) -> None:
            before = settings[worker.number]
            if (after := known.get(before)) is None:
                state = dict(before)
                for each in ops:
                    self._apply(each, state, worker.core.place)
                after = known[before] = frozenset(state.items())
            settings[worker.number] = after

        return advance

    def _apply(self, op: Operation, state: State, place: Place) -> None:
        if isinstance(op, dst.StartupOp) and state:
            raise fault(op, place, "`dst.startup` runs a second time", "use `dst.format` to change formats")
        if not isinstance(op, dst.StartupOp) and not state:
            raise fault(op, place, f"`{op.name}` runs before `dst.startup`", "run `insert-inits`")
        if isinstance(op, dst.InitSfpuOp) and state["lent"]:
            raise fault(op, place, "the pack thread may be using the SFPU", "put `dst.reclaim_sfpu` first")
        if lacking := missing(op, state, self._buffers):
            needed = " and ".join(f"`{print_ir(each).strip()}`" for each in lacking)
            raise fault(op, place, f"`{op.name}` needs {needed} first", "run `insert-inits`")
        state |= effect(op, self._buffers)
