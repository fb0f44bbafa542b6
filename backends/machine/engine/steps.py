"""What each op does to the machine. A step is an op with everything looked up that can be beforehand."""

from __future__ import annotations

from xdsl.ir import Operation

from tkc.backends.machine.engine.runtime import Machine, Step, Transfer, Worker
from tkc.backends.machine.engine.state import ATOMICS, FLUSHES, READS, WRITES, Core, Counter
from tkc.base.diagnostics import error
from tkc.base.formats import ceil_div
from tkc.dialects import cb, noc, semaphore
from tkc.dialects.base import span_of


def _block(worker: Worker, counter: Counter, value: int) -> bool:
    worker.awaited = value
    worker.next -= 1
    counter.waiters.append(worker.number)
    return False


class QueueStep(Step):
    def __init__(self, op: cb.QueueOp) -> None:
        super().__init__(op)
        self.buffer = op.buffer.data
        self.tiles = op.tiles.data.evaluate


class Reserve(QueueStep):
    def run(self, worker: Worker) -> bool:
        queue = worker.core.buffers[self.buffer]
        needed = queue.filled + self.tiles(worker.variables) - queue.capacity
        return Step.run(self, worker) if queue.pops.value >= needed else _block(worker, queue.pops, needed)


class Wait(QueueStep):
    def run(self, worker: Worker) -> bool:
        queue = worker.core.buffers[self.buffer]
        needed, pushes = queue.pops.value + self.tiles(worker.variables), queue.pushes
        return Step.run(self, worker) if pushes.value >= needed else _block(worker, pushes, needed)


class Push(QueueStep):
    def connect(self, machine: Machine) -> None:
        super().connect(machine)
        self.delay = machine.clock.push(self)

    def run(self, worker: Worker) -> bool:
        machine, queue = worker.machine, worker.core.buffers[self.buffer]
        now = machine.now
        for watcher in self.watchers:
            watcher(worker)
        tiles = self.tiles(worker.variables)
        queue.filled += tiles
        if self.delay is not None and (seen := self.delay(worker, now)) > now:
            machine.at(seen, machine.add, (queue.pushes, tiles))
        else:
            machine.add((queue.pushes, tiles))
        return self.timer is None or machine.sleep(worker, self.timer(worker, now))


class Pop(QueueStep):
    def run(self, worker: Worker) -> bool:
        machine = worker.machine
        for watcher in self.watchers:
            watcher(worker)
        machine.add((worker.core.buffers[self.buffer].pops, self.tiles(worker.variables)))
        return self.timer is None or machine.sleep(worker, self.timer(worker, machine.now))


class SemaphoreWait(Step):
    def __init__(self, op: semaphore.WaitOp) -> None:
        super().__init__(op)
        self.semaphore = op.semaphore.data
        self.more = op.more.data

    def run(self, worker: Worker) -> bool:
        word, totals = worker.core.semaphores[self.semaphore], worker.core.ports[self.thread].totals
        needed = totals[self.semaphore] + self.more
        if word.value < needed:
            return _block(worker, word, needed)
        totals[self.semaphore] = needed
        return Step.run(self, worker)


class Barrier(Step):
    _KINDS: dict[type[Operation], int] = {
        noc.ReadBarrierOp: READS,
        noc.FlushOp: FLUSHES,
        noc.WriteBarrierOp: WRITES,
        noc.AtomicBarrierOp: ATOMICS,
    }

    def __init__(self, op: noc.BarrierOp) -> None:
        super().__init__(op)
        self.kind = self._KINDS[type(op)]

    def run(self, worker: Worker) -> bool:
        until = worker.core.ports[self.thread].drained[self.kind]
        if until > worker.machine.now and not worker.machine.sleep(worker, until):
            worker.next -= 1
            return False
        return Step.run(self, worker)


class Send(Step):
    """An op that starts a transfer."""

    barrier = WRITES

    def connect(self, machine: Machine) -> None:
        self.courier = machine.clock.send(self)
        self.watchers = [watcher for observer in machine.observers if (watcher := observer.watch(self))]

    def begin(self, worker: Worker) -> Transfer:
        raise NotImplementedError

    def leave(self, transfer: Transfer) -> None:
        for observer in transfer.worker.machine.observers:
            observer.left(transfer)

    def land(self, transfer: Transfer) -> None:
        for observer in transfer.worker.machine.observers:
            observer.landed(transfer)

    def run(self, worker: Worker) -> bool:
        machine, transfer = worker.machine, self.begin(worker)
        now = machine.now
        issued, left, arrived, acknowledged = self.courier(transfer, now)
        worker.free_at = issued
        for watcher in self.watchers:
            watcher(worker)
        drained = worker.core.ports[self.thread].drained
        if acknowledged > drained[self.barrier]:
            drained[self.barrier] = acknowledged
        if self.barrier == WRITES and left > drained[FLUSHES]:
            drained[FLUSHES] = left
        if arrived <= now:
            self.leave(transfer)
            self.land(transfer)
        else:
            self.schedule(transfer, left, arrived)
        return issued <= now or machine.sleep(worker, issued)

    def schedule(self, transfer: Transfer, left: float, arrived: float) -> None:
        machine = transfer.worker.machine
        if machine.observers:
            machine.at(left, self.leave, transfer)
            machine.at(arrived, self.land, transfer)


class Read(Send):
    barrier = READS

    def __init__(self, op: noc.ReadOp) -> None:
        super().__init__(op)
        self.buffer = op.window.data.symbol

    def begin(self, worker: Worker) -> Transfer:
        return Transfer(worker, self, worker.core.buffers[self.buffer].back, ())


class Write(Send):
    def __init__(self, op: noc.WriteOp) -> None:
        super().__init__(op)
        self.buffer = op.window.data.symbol

    def begin(self, worker: Worker) -> Transfer:
        return Transfer(worker, self, worker.core.buffers[self.buffer].front, ())


class RectangleSend(Send):
    def __init__(self, op: noc.RectangleOp) -> None:
        super().__init__(op)
        self.corners = [corner.evaluate for corner in op.rectangle.data]
        self.loopback = op.loopback is not None
        self._receivers: dict[tuple[Core, tuple[int, ...]], tuple[Core, ...]] = {}

    def rectangle(self, worker: Worker) -> tuple[int, int, int, int]:
        (x0, y0, x1, y1), variables = self.corners, worker.variables
        return x0(variables), y0(variables), x1(variables), y1(variables)

    def receivers(self, worker: Worker) -> tuple[Core, ...]:
        key = worker.core, self.rectangle(worker)
        if (found := self._receivers.get(key)) is None:
            x0, y0, x1, y1 = key[1]
            cores = worker.machine.cores
            if x0 > x1 or y0 > y1 or (x0, y0) not in cores or (x1, y1) not in cores:
                raise error(
                    f"core {worker.core.place} sends to {list(key[1])}, which is no rectangle of the "
                    f"{worker.machine.program.grid.data} grid",
                    span_of(self.op),
                    "a rectangle is [x0, y0, x1, y1], low corner first, with both corners inside it",
                )
            inside = [cores[x, y] for y in range(y0, y1 + 1) for x in range(x0, x1 + 1)]
            found = tuple(core for core in inside if self.loopback or core is not worker.core)
            self._receivers[key] = found
        return found


class Multicast(RectangleSend):
    def __init__(self, op: noc.MulticastOp) -> None:
        super().__init__(op)
        self.buffer, self.tiles = op.window.data.symbol, op.tiles.data

    def connect(self, machine: Machine) -> None:
        nbytes = self.tiles * cb.buffers_of(machine.program)[self.buffer].dtype.data.tile_bytes
        self.packets = ceil_div(nbytes, machine.target.noc.packet_bytes)
        super().connect(machine)

    def begin(self, worker: Worker) -> Transfer:
        return Transfer(worker, self, worker.core.buffers[self.buffer].back, self.receivers(worker))


class Broadcast(RectangleSend):
    def __init__(self, op: semaphore.BroadcastOp) -> None:
        super().__init__(op)
        self.semaphore = op.semaphore.data

    def begin(self, worker: Worker) -> Transfer:
        totals = worker.core.ports[self.thread].totals
        totals[self.semaphore] += 1
        worker.machine.set(worker.core.semaphores[self.semaphore], totals[self.semaphore])
        return Transfer(worker, self, 0, self.receivers(worker))

    def leave(self, transfer: Transfer) -> None:
        transfer.payload = transfer.worker.core.semaphores[self.semaphore].value
        super().leave(transfer)

    def land(self, transfer: Transfer) -> None:
        super().land(transfer)
        machine = transfer.worker.machine
        for core in transfer.receivers:
            machine.set(core.semaphores[self.semaphore], transfer.payload)

    def schedule(self, transfer: Transfer, left: float, arrived: float) -> None:
        transfer.worker.machine.at(left, self.leave, transfer)
        transfer.worker.machine.at(arrived, self.land, transfer)


class Increment(Send):
    barrier = ATOMICS

    def __init__(self, op: semaphore.IncrementOp) -> None:
        super().__init__(op)
        self.semaphore = op.semaphore.data
        self.x, self.y = (coordinate.evaluate for coordinate in op.core.data)

    def receiver(self, worker: Worker) -> Core:
        place = self.x(worker.variables), self.y(worker.variables)
        if (core := worker.machine.cores.get(place)) is None:
            raise error(
                f"core {worker.core.place} increments `{self.semaphore}` on core {place}, which is outside "
                f"the {worker.machine.program.grid.data} grid",
                span_of(self.op),
            )
        return core

    def begin(self, worker: Worker) -> Transfer:
        return Transfer(worker, self, 0, (self.receiver(worker),))

    def land(self, transfer: Transfer) -> None:
        super().land(transfer)
        transfer.worker.machine.add((transfer.receivers[0].semaphores[self.semaphore], 1))

    def schedule(self, transfer: Transfer, left: float, arrived: float) -> None:
        machine = transfer.worker.machine
        if machine.observers:
            machine.at(left, self.leave, transfer)
        machine.at(arrived, self.land, transfer)
