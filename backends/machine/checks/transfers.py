"""Each data mover's transfers in flight, its barriers, and the rules for rectangles and linked chains."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xdsl.ir import Operation

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.order import Arrival, Event, History
from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import Machine, Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import ATOMICS, FLUSHES, READS, WRITES
from tkc.base.placement import Thread
from tkc.dialects import noc

Rectangle = tuple[int, int, int, int]

_BARRIERS = {READS: "noc.read_barrier", WRITES: "noc.write_barrier", ATOMICS: "noc.atomic_barrier"}


class Mover:
    """What one thread on one core has started and not yet waited for."""

    __slots__ = ("barriers", "broadcast", "chain", "history", "unacknowledged", "unflagged")

    def __init__(self, history: History) -> None:
        self.history = history
        self.barriers: dict[int, tuple[Event, Operation]] = {}  # each kind that is due, and what for
        self.chain: tuple[Rectangle, Operation] | None = None
        self.unacknowledged: Operation | None = None  # the last multicast, until a write barrier
        self.broadcast: tuple[Event, Operation] | None = None  # the last, and when it is done with its word
        self.unflagged: dict[Rectangle, list[tuple[Event, Arrival]]] = {}  # multicasts, with their flushes

    def next_barrier(self, kind: int, op: Operation) -> Event:
        if kind not in self.barriers:
            self.barriers[kind] = Event(self.history.worker), op
        return self.barriers[kind][0]

    def pass_barrier(self, kind: int) -> None:
        if due := self.barriers.pop(kind, None):
            self.history.reach(due[0])
        if kind == WRITES:
            self.pass_barrier(FLUSHES)
            self.unflagged.clear()
            self.unacknowledged = None

    def summary(self) -> Hashable:
        return (
            frozenset(self.barriers),
            self.chain,
            self.unacknowledged is None,
            self.broadcast is None or self.broadcast[0].has_happened,
            tuple((key, flush.has_happened) for key, sent in self.unflagged.items() for flush, _ in sent),
        )


class TransferRules(Observer):
    def __init__(self, histories: Sequence[History]) -> None:
        self.movers = {thread: list(map(Mover, histories)) for thread in (Thread.READER, Thread.WRITER)}

    def summary(self) -> Hashable:
        return tuple(mover.summary() for movers in self.movers.values() for mover in movers)

    def watch(self, step: Step) -> Watcher | None:
        if step.thread is Thread.COMPUTE:
            return None
        movers, op = self.movers[step.thread], step.op
        if isinstance(step, steps.Barrier):
            return lambda worker: movers[worker.number].pass_barrier(step.kind)
        if isinstance(step, steps.RectangleSend):
            return lambda worker: _multicast(step, worker, movers[worker.number])
        if isinstance(step, steps.Send):
            return lambda worker: _unicast(step, worker, movers[worker.number])
        if isinstance(step, steps.Push):
            return lambda worker: _check_settled(op, worker, movers[worker.number])
        if isinstance(step, steps.Reserve | steps.Wait | steps.SemaphoreWait) or isinstance(
            op, noc.GatherOp | noc.ShuffleOp
        ):
            return lambda worker: _check_unlinked(op, worker, movers[worker.number])
        return None

    def finish(self, machine: Machine) -> None:
        for movers in self.movers.values():
            for worker, mover in zip(machine.workers, movers, strict=True):
                place = worker.core.place
                if mover.chain is not None:
                    raise fault(mover.chain[1], place, "the thread ends in a linked chain", _CHAIN_HELP)
                for kind, (_, op) in mover.barriers.items():
                    if kind in _BARRIERS:
                        problem = f"the thread may end with this `{op.name}` unfinished"
                        raise fault(op, place, problem, f"add `{_BARRIERS[kind]}` before the thread ends")


_CHAIN_HELP = "follow a linked multicast with a multicast or a broadcast to the same rectangle"


def _check_unlinked(op: Operation, worker: Worker, mover: Mover) -> None:
    if mover.chain is not None:
        problem = f"`{op.name}` breaks a linked chain of multicasts"
        raise fault(op, worker.core.place, problem, _CHAIN_HELP, mover.chain[1])


def _check_settled(op: Operation, worker: Worker, mover: Mover) -> None:
    if mover.broadcast is not None and not mover.broadcast[0].has_happened:
        help = "put `noc.flush` before the push, or `noc.write_barrier` if the broadcast loops back"
        raise fault(op, worker.core.place, "a push while a broadcast is in flight", help, mover.broadcast[1])


def _unicast(step: steps.Send, worker: Worker, mover: Mover) -> None:
    _check_unlinked(step.op, worker, mover)
    mover.next_barrier(step.barrier, step.op)


def _multicast(step: steps.RectangleSend, worker: Worker, mover: Mover) -> None:
    op, place, rectangle = step.op, worker.core.place, step.rectangle(worker)
    assert isinstance(op, noc.RectangleOp)
    receivers = step.receivers(worker)
    if step.loopback and worker.core not in receivers:
        raise fault(op, place, f"`loopback` from outside the rectangle {list(rectangle)}", "drop `loopback`")
    if len(receivers) == step.loopback:
        raise fault(op, place, "a multicast to nobody but its sender", "a group of one core needs none")
    if len(receivers) != op.count.data:
        problem = f"the count is {op.count.data}, but {list(rectangle)} has {len(receivers)} receivers"
        raise fault(
            op, place, problem, "count every core of the rectangle, and the sender only with `loopback`"
        )
    if mover.chain is not None and mover.chain[0] != rectangle:
        _check_unlinked(op, worker, mover)
    if mover.chain is None and mover.unacknowledged is not None:
        problem = "an earlier multicast may still hold the path, which can hang a card"
        raise fault(
            op, place, problem, "link the two, or put `noc.write_barrier` between", mover.unacknowledged
        )
    mover.unacknowledged = op
    mover.chain = (rectangle, op) if isinstance(op, noc.MulticastOp) and op.linked is not None else None
    if isinstance(step, steps.Multicast) and mover.chain is None and step.packets > 1:
        problem = "each packet asks for the path that the last may still hold, which can hang a card"
        raise fault(op, place, problem, "make it `linked`, at least up to its last tile")
    mover.next_barrier(WRITES, op)
    if isinstance(step, steps.Broadcast):
        mover.broadcast = mover.next_barrier(WRITES if step.loopback else FLUSHES, op), op
