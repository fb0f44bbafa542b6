"""Semaphores: each only rises, and a wait learns only from signals that it needs in every interleaving.

So if several threads increment one counter, each increment beyond a wait's total must provably come after
that wait. Two double-buffered receivers that share a ready counter fail this: one's two credits can satisfy a
wait meant for both. One counter for each slot passes.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.order import Arrival, Event, History, Stamp
from tkc.backends.machine.checks.transfers import Mover, Rectangle, TransferRules
from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import Machine, Observer, Step, Watcher, Worker
from tkc.backends.machine.engine.state import FLUSHES, WRITES, Core
from tkc.base.diagnostics import KernelError
from tkc.base.placement import Thread


class _Signal(NamedTuple):
    op: Operation
    stamp: Stamp
    arrival: Arrival | None = None  # of a broadcast
    path: tuple[Mover, Rectangle] | None = None  # broadcasts along one path keep their order


class _Word:
    """One semaphore on one core."""

    __slots__ = ("incrementers", "last_store", "last_wait", "name", "outgoing", "owner", "unheard", "value")

    def __init__(self, name: str) -> None:
        self.name = name
        self.value = 0
        self.owner: Thread | None = None
        self.unheard: deque[_Signal] = deque()
        self.incrementers: set[int] = set()
        self.last_wait: tuple[Event, Operation] | None = None
        self.last_store: _Signal | None = None
        self.outgoing: tuple[Event, Operation] | None = None  # this core's last broadcast, with its flush

    def summary(self, core: Core) -> Hashable:
        store = self.last_store
        return (
            frozenset(Counter((s.op, s.stamp.worker) for s in self.unheard).items())
            if self.unheard
            else None,
            self.owner,
            len(self.incrementers),
            store and store.arrival and (store.op, store.path, store.arrival.progress(core)),
            self.outgoing is None or self.outgoing[0].has_happened,
        )


class SignalRules(Observer):
    def __init__(self, histories: Sequence[History], transfers: TransferRules) -> None:
        self._histories, self._movers = histories, transfers.movers

    def start(self, machine: Machine) -> None:
        self._flush_before_flag = machine.target.flush_before_flag
        self._words = {
            core: {name: _Word(name) for name in core.semaphores} for core in machine.cores.values()
        }

    def summary(self) -> Hashable:
        return tuple(word.summary(core) for core, words in self._words.items() for word in words.values())

    def values(self) -> list[int]:
        return [word.value for words in self._words.values() for word in words.values()]

    def are_all_recent(self, amounts: Sequence[int]) -> bool:
        """Whether every signal that is still unheard is among the last so many of its semaphore."""
        every = (word for words in self._words.values() for word in words.values())
        return all(len(word.unheard) <= amount for word, amount in zip(every, amounts, strict=True))

    def add(self, amounts: Sequence[int]) -> None:
        """Counts signals as sent and heard, so that a later broadcast meets the values of a whole run."""
        every = ((core, word) for core, words in self._words.items() for word in words.values())
        for (core, word), amount in zip(every, amounts, strict=True):
            if word.owner is not None:
                word.value += amount
                core.semaphores[word.name].value += amount
                core.ports[word.owner].totals[word.name] += amount

    def watch(self, step: Step) -> Watcher | None:
        if isinstance(step, steps.Increment):
            return lambda worker: self._increment(step, worker)
        if isinstance(step, steps.SemaphoreWait):
            return lambda worker: self._wait(step, worker)
        if isinstance(step, steps.Broadcast):
            return lambda worker: self._broadcast(step, worker)
        return None

    def finish(self, machine: Machine) -> None:
        for core, words in self._words.items():
            for word in words.values():
                if word.unheard:
                    op, stamp, *_ = word.unheard[0]
                    problem = f"core {core.place} never waits for this signal on `{word.name}`"
                    help = "a core must wait for every signal, or one could land in the next program"
                    raise fault(op, machine.workers[stamp.worker].core.place, problem, help)

    def _increment(self, step: steps.Increment, worker: Worker) -> None:
        history, receiver = self._histories[worker.number], step.receiver(worker)
        word = self._words[receiver][step.semaphore]
        if word.last_store is not None:
            raise _mixed(step.op, worker, word, word.last_store.op)
        word.incrementers.add(worker.number)
        if len(word.incrementers) > 1 and word.last_wait and not history.follows(word.last_wait[0]):
            raise _ambiguous(word.last_wait[1], receiver, word, step.op)
        word.value += 1
        word.unheard.append(_Signal(step.op, history.release()))

    def _wait(self, step: steps.SemaphoreWait, worker: Worker) -> None:
        history, core = self._histories[worker.number], worker.core
        word = self._own_word(step, worker)
        now = history.now()
        for _ in range(step.more):
            signal = word.unheard.popleft()
            history.acquire(signal.stamp)
            if signal.arrival is not None:
                signal.arrival.heard[core] = now
        if word.unheard and len(word.incrementers) > 1:
            raise _ambiguous(step.op, core, word, word.unheard[0].op)
        word.last_wait = now, step.op

    def _broadcast(self, step: steps.Broadcast, worker: Worker) -> None:
        mover, op = self._movers[step.thread][worker.number], step.op
        history, rectangle = mover.history, step.rectangle(worker)
        arrival = Arrival(mover.next_barrier(WRITES, op))
        unordered: list[tuple[Event, Arrival]] = []
        for flush, earlier in mover.unflagged.pop(rectangle, ()):
            if self._flush_before_flag and not flush.has_happened:
                unordered.append((flush, earlier))
            else:
                earlier.heard = arrival.heard
        if unordered:
            mover.unflagged[rectangle] = unordered

        own, value = self._own_word(step, worker), worker.core.ports[step.thread].totals[step.semaphore]
        stored = arrival if step.loopback else Arrival(history.now())
        stamp = history.release()
        _store(own, worker.core, value, _Signal(op, stamp, stored), worker, history)
        own.outgoing = mover.next_barrier(FLUSHES, op), op
        signal = _Signal(op, stamp, arrival, (mover, rectangle))
        for core in step.receivers(worker):
            if core is not worker.core:
                word = self._words[core][step.semaphore]
                _store(word, core, value, signal, worker, history)
                word.unheard.append(signal)

    def _own_word(self, step: steps.SemaphoreWait | steps.Broadcast, worker: Worker) -> _Word:
        word = self._words[worker.core][step.semaphore]
        if word.owner not in (None, step.thread):
            problem = f"the {word.owner} thread keeps a total of `{word.name}` too"
            raise fault(step.op, worker.core.place, problem, "give each thread its own semaphores")
        word.owner = step.thread
        return word


def _store(word: _Word, core: Core, value: int, signal: _Signal, worker: Worker, history: History) -> None:
    op, place, last = signal.op, worker.core.place, word.last_store
    if word.value and last is None:
        raise _mixed(op, worker, word, None)
    if word.outgoing is not None and not history.follows(word.outgoing[0]):
        problem = f"`{word.name}` may change on core {core.place} before that core's broadcast of it has left"
        raise fault(op, place, problem, "put `noc.flush` after the broadcast", word.outgoing[1])
    if value != word.value + 1:
        problem = f"a broadcast takes `{word.name}` from {word.value} to {value} on core {core.place}"
        help = "a semaphore rises by one: a core must wait for every broadcast before it makes the next"
        raise fault(op, place, problem, help, last and last.op)
    if last is not None and last.arrival is not None:
        in_order = signal.path is not None and signal.path == last.path
        if not in_order and not last.arrival.precedes(history, core):
            problem = f"`{word.name}` could fall on core {core.place}: an earlier broadcast may land later"
            help = "the earlier one needs a `noc.write_barrier`, or its receiver's answer, first"
            raise fault(op, place, problem, help, last.op)
    word.value, word.last_store = value, signal


def _mixed(op: Operation, worker: Worker, word: _Word, other: Operation | None) -> KernelError:
    problem = f"`{word.name}` is both incremented and broadcast, so an increment could be lost"
    return fault(op, worker.core.place, problem, "use two semaphores", other)


def _ambiguous(wait: Operation, core: Core, word: _Word, increment: Operation) -> KernelError:
    problem = f"an increment meant for a later wait on `{word.name}` can satisfy this one"
    help = "use one counter for each buffer slot, or let no core increment again until this wait is over"
    return fault(wait, core.place, problem, help, increment)
