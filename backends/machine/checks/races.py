"""Accesses to one tile of a tensor, of which one is a write, must be ordered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.checks.coverage import Contest, tile_name
from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.order import Event, History
from tkc.backends.machine.checks.transfers import TransferRules
from tkc.backends.machine.engine.instances import pages_moved
from tkc.backends.machine.engine.memory import TensorUse
from tkc.backends.machine.engine.runtime import Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import READS, WRITES, Place
from tkc.dialects import noc
from tkc.dialects.tile import kernel_of


class _Use(NamedTuple):
    op: Operation
    place: Place
    over: Event


class TensorRules(Observer):
    def __init__(self, contests: Mapping[str, Contest], transfers: TransferRules) -> None:
        self._contests, self._movers = contests, transfers.movers
        self._writes: dict[tuple[str, int], _Use] = {}
        self._reads: defaultdict[tuple[str, int], dict[Event, _Use]] = defaultdict(dict)  # since that write

    def follows(self, op: Operation) -> bool:
        return isinstance(op, TensorUse) and op.tensor.data.symbol in self._contests

    def watch(self, step: Step) -> Watcher | None:
        op = step.op
        if not self.follows(op):
            return None
        assert isinstance(op, TensorUse)
        name, movers = op.tensor.data.symbol, self._movers[step.thread]
        contested, storage = self._contests[name].pages, kernel_of(op).tensors[name].storage

        def access(worker: Worker) -> None:
            mover = movers[worker.number]
            if isinstance(op, noc.GatherOp):
                pages, over = np.flatnonzero(contested), mover.history.now()
            else:
                pages = pages_moved(op, storage, worker.variables)
                over = mover.next_barrier(WRITES if isinstance(op, noc.WriteOp) else READS, op)
            self._record(
                name, pages[contested[pages]].tolist(), _Use(op, worker.core.place, over), mover.history
            )

        return access

    def _record(self, name: str, pages: Iterable[int], use: _Use, history: History) -> None:
        is_write = isinstance(use.op, noc.WriteOp)
        for page in pages:
            key = name, page
            earlier = [self._writes[key]] if key in self._writes else []
            if is_write:
                earlier += self._reads.pop(key, {}).values()
                self._writes[key] = use
            elif earlier or self._contests[name].filled[page]:
                self._reads[key][use.over] = use
            else:
                raise fault(use.op, use.place, f"{_tile(use, name, page)} may be read before it is written")
            for other in earlier:
                if not history.follows(other.over):
                    theirs = "write" if isinstance(other.op, noc.WriteOp) else "read"
                    problem = (
                        f"a race on {_tile(use, name, page)}: this {'write' if is_write else 'read'} may "
                        f"overlap a {theirs} by core {other.place}"
                    )
                    help = "give each tile one writer, or put a barrier and a signal between the two"
                    raise fault(use.op, use.place, problem, help, other.op)


def _tile(use: _Use, name: str, page: int) -> str:
    return tile_name(name, kernel_of(use.op).tensors[name].storage, page)
