"""Explains a deadlock: who waits for what, and for whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tkc.backends.machine.engine import steps
from tkc.backends.machine.engine.runtime import Machine, Step, Worker
from tkc.backends.machine.engine.state import Place
from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.dialects.base import span_of

_MOST_NOTES = 8


def deadlock(machine: Machine, stuck: Sequence[Worker]) -> KernelError:
    """Follows the waits from one stuck thread until they close a cycle or reach a thread that has ended."""
    chain: list[Worker] = []
    worker: Worker | None = stuck[0]
    while worker is not None and worker not in chain:
        chain.append(worker)
        worker = next(iter(_providers(worker, stuck)), None)
    culprits = chain[::-1] if worker is None else chain[chain.index(worker) :]

    alike: defaultdict[tuple[Step, str], list[Place]] = defaultdict(list)
    for each in (*culprits, *(other for other in stuck if other not in culprits)):
        alike[_step(each), _wish(each)].append(each.core.place)
    notes = [
        Diagnostic(f"the {step.thread} thread on {_cores(places)} {wish}", span_of(step.op))
        for (step, wish), places in alike.items()
    ]
    if worker is None:
        cause = f"{_name(culprits[0])} waits for something that no running thread will provide"
    elif len(culprits) == 1:
        cause = f"{_name(worker)} waits for itself"
    else:
        cause = f"{_name(worker)} waits for " + ", which waits for ".join(map(_name, [*culprits[1:], worker]))
    help = "every reserve, push, wait, pop and signal needs its counterpart, with the same count and in order"
    message = f"deadlock in `{machine.program.symbol.data}`: {cause}"
    return KernelError(Diagnostic(message, notes[0].span, help, tuple(notes[:_MOST_NOTES])))


def _step(worker: Worker) -> Step:
    return worker.code[worker.next]


def _name(worker: Worker) -> str:
    return f"the {_step(worker).thread} thread on core {worker.core.place}"


def _cores(places: Sequence[Place]) -> str:
    others = len(places) - 1
    return f"core {places[0]}" + (f" and {others} more" if others else "")


def _wish(worker: Worker) -> str:
    step = _step(worker)
    if isinstance(step, steps.SemaphoreWait):
        value = worker.core.semaphores[step.semaphore].value
        return f"waits for `{step.semaphore}` to reach {worker.awaited}, and it is {value}"
    assert isinstance(step, steps.QueueStep)
    queue, tiles = worker.core.buffers[step.buffer], step.tiles(worker.variables)
    held = queue.filled - queue.pops.value
    if isinstance(step, steps.Reserve):
        free = f"{queue.capacity - held} of {queue.capacity} are free"
        return f"waits for room for {tiles} tiles in `{step.buffer}`, where {free}"
    return f"waits for {tiles} tiles in `{step.buffer}`, which holds {held} of {queue.capacity}"


def _providers(worker: Worker, stuck: Sequence[Worker]) -> list[Worker]:
    """The stuck threads whose code could end this one's wait, the likeliest first."""
    step = _step(worker)
    if isinstance(step, steps.SemaphoreWait):
        others = [other for other in stuck if _signals(other, step.semaphore, worker)]
        return sorted(others, key=lambda other: (other is worker, _hears(other, worker)))
    assert isinstance(step, steps.QueueStep)
    kind = steps.Pop if isinstance(step, steps.Reserve) else steps.Push
    return [
        other
        for other in stuck
        if other.core is worker.core
        and any(isinstance(each, kind) and each.buffer == step.buffer for each in other.code)
    ]


def _hears(worker: Worker, sender: Worker) -> bool:
    step = _step(worker)
    return isinstance(step, steps.SemaphoreWait) and _signals(sender, step.semaphore, worker)


def _signals(worker: Worker, name: str, listener: Worker) -> bool:
    """Whether the worker has an op that, with its counters as they stand, signals the listener's core."""
    variables, (x, y) = defaultdict(int, worker.variables), listener.core.place
    for step in worker.code:
        if isinstance(step, steps.Increment) and step.semaphore == name:
            if (step.x(variables), step.y(variables)) == (x, y):
                return True
        elif isinstance(step, steps.Broadcast) and step.semaphore == name:
            x0, y0, x1, y1 = (corner(variables) for corner in step.corners)
            if x0 <= x <= x1 and y0 <= y <= y1:
                return True
    return False
