"""The two NoCs and the DRAM banks under load.

Every link, port and bank is a first-come, first-served queue, kept as the time at which it falls idle.
A block joins all the queues on its routes at once, and is done when the slowest has served it.
Calls must come in order of `now`.

A block also waits for its data mover to issue its last packet, and for the round trip. Two losses come on
top. A blocked packet holds the links behind it, so a link loses time as other cores' data queues for it;
writes lose more, as they share one virtual channel. And a bank with both reads and writes outstanding loses
time turning its bus round.
"""

from collections import defaultdict
from collections.abc import Container

import numpy as np

from tkc.backends.machine.engine.runtime import Moments
from tkc.backends.machine.timing import routes
from tkc.backends.machine.timing.fabric import Cycles, Demand, Pages, UnicastDemand, fabric_of
from tkc.backends.machine.timing.routes import Core, Endpoint, Link, Rect
from tkc.base.targets import Position, Target


class _Sender:
    """What one core has under way on one NoC. Its writes keep their order, and so do its multicasts."""

    def __init__(self) -> None:
        self.write_left = 0.0
        self.multicast_left = 0.0
        self.multicast_arrived = 0.0
        self.holds_path = False


class Network:
    """One run's traffic on one chip. Cores are logical (x, y). Those in `crossed` columns use the other NoC
    than the one that a call names."""

    def __init__(self, target: Target, crossed: Container[int] = ()) -> None:
        self.target, self._crossed = target, crossed
        self._fabric = fabric_of(target)
        self._idle_at = np.zeros(self._fabric.size)
        self._path_free_at = np.zeros(self._fabric.size)  # the multicast channel of each resource
        self._dram_reads_end = self._dram_writes_end = 0.0
        self._turns_owed = np.zeros(self._fabric.size)  # by writes under way that have met no read yet
        self._senders: defaultdict[tuple[Core, int], _Sender] = defaultdict(_Sender)
        self._served: defaultdict[Demand, int] = defaultdict(int)

    def read(self, core: Core, noc: int, sources: Pages, page_bytes: int, now: float) -> Moments:
        """Fetches at least one page into the core's L1."""
        noc = routes.noc_at(core, noc, self._crossed)
        demand = self._fabric.unicast(core, noc, "read", sources, page_bytes)
        cycles = demand.cycles
        if demand.reads_dram and now < self._dram_writes_end:
            turning = np.minimum(self._turns_owed[demand.resources], cycles * self.target.noc.dram_turnaround)
            self._turns_owed[demand.resources] -= turning
            cycles = cycles + turning
        sent = self._queue(demand, cycles, now)
        if demand.reads_dram:
            self._dram_reads_end = max(self._dram_reads_end, sent)
        issued = _last_issue(demand, now, sent, self.target.noc.reads_in_flight)
        arrived = sent + demand.round_trip_cycles
        return Moments(issued, sent + demand.outward_cycles, arrived, arrived)

    def write(self, core: Core, noc: int, destinations: Pages, page_bytes: int, now: float) -> Moments:
        """Sends at least one page from the core's L1."""
        noc = routes.noc_at(core, noc, self._crossed)
        demand = self._fabric.unicast(core, noc, "write", destinations, page_bytes)
        sender = self._senders[core, noc]
        cycles = demand.cycles + self._turning(demand, now)
        left = max(self._queue(demand, cycles, now), sender.write_left + demand.port_cycles)
        if demand.turnaround is not None:
            self._dram_writes_end = max(self._dram_writes_end, left)
        # There is one command buffer for writes, which is free once the packet before has left.
        issued = max(_last_issue(demand, now, left, 1), sender.write_left)
        sender.write_left = left
        return Moments(issued, left, left + demand.outward_cycles, left + demand.round_trip_cycles)

    def multicast(
        self,
        core: Core,
        noc: int,
        rect: Rect,
        nbytes: int,
        now: float,
        *,
        loopback: bool,
        linked: bool,
        count: int = 1,
    ) -> Moments:
        """Makes `count` calls of `nbytes` each. If `linked`, the core's next one finds the path held."""
        noc = routes.noc_at(core, noc, self._crossed)
        demand = self._fabric.multicast(core, noc, rect, nbytes, count, loopback)
        self._served[demand] += 1
        sender = self._senders[core, noc]
        issue = self.target.noc.l1_write_issue_cycles
        start = max(now + issue, sender.multicast_left)
        sending = demand.sending_cycles(linked=linked, held=sender.holds_path)

        # Multicasts take turns on their own virtual channel. Other traffic shares the wire with them flit
        # by flit, so however long its queue is, it can at worst halve their rate.
        path_free_at = np.maximum(self._path_free_at[demand.resources], now)
        idle_at = np.maximum(self._idle_at[demand.resources], now)
        path_wait = 0.0 if sender.holds_path else _latest(path_free_at) - start
        wire_wait = min(_latest(idle_at) - start, demand.wire_cycles)
        self._path_free_at[demand.resources] = path_free_at + sending
        self._idle_at[demand.resources] = idle_at + demand.wire_cycles

        left = start + max(0.0, path_wait, wire_wait) + sending
        issued = max(start, left - (left - start) / demand.packets)
        arrived = max(left + demand.outward_cycles, sender.multicast_arrived)
        sender.multicast_left, sender.multicast_arrived, sender.holds_path = left, arrived, linked
        return Moments(issued, left, arrived, max(arrived, left + demand.round_trip_cycles))

    def increment(self, core: Core, noc: int, destination_core: Core, now: float) -> Moments:
        """Adds to a semaphore. Its one flit slips between the flits of longer packets, and joins no queue."""
        noc = routes.noc_at(core, noc, self._crossed)
        demand = self._fabric.unicast(core, noc, "write", ((destination_core, 1),), 4)
        self._served[demand] += 1
        issued = now + demand.issue_cycles
        return Moments(issued, issued, issued + demand.outward_cycles, issued + demand.round_trip_cycles)

    def link_busy(self) -> dict[Link, float]:
        """The cycles for which each link has carried data."""
        links = self._fabric.links
        return dict(zip(links, self._busy()[: len(links)].tolist(), strict=True))

    def bank_busy(self) -> list[float]:
        """The cycles for which each DRAM bank has moved data."""
        return self._busy()[self._fabric.first_bank :].tolist()

    def position(self, endpoint: Endpoint, noc: int = 0) -> Position:
        """Where a core or a bank is on the torus, in the coordinates of `link_busy`."""
        return routes.position(self.target, endpoint, noc)

    def _turning(self, write: UnicastDemand, now: float) -> Cycles | float:
        """A bank turns round only while there are reads to turn to. Reads that come later pay the rest."""
        if write.turnaround is None:
            return 0.0
        if now >= self._dram_writes_end:
            self._turns_owed[:] = 0.0
        reading = max(0.0, self._dram_reads_end - now)
        turning = np.minimum(write.turnaround, reading * self.target.noc.dram_turnaround)
        self._turns_owed[write.resources] += write.turnaround - turning
        return turning

    def _queue(self, demand: UnicastDemand, cycles: Cycles, now: float) -> float:
        """Joins the queues, and returns when the last byte is on its way."""
        self._served[demand] += 1
        idle_at = np.maximum(self._idle_at[demand.resources], now)
        # A blocked packet holds the links behind it. That loss grows with the queue of other cores' data,
        # which is whatever outlasts the queue at this core's own port.
        others = np.maximum(idle_at - max(now, self._idle_at.item(demand.port)), 0.0)
        idle_at += np.minimum(others * demand.blocking_slope, demand.blocking)
        idle_at += cycles
        self._idle_at[demand.resources] = idle_at
        return max(now + demand.alone_cycles, _latest(idle_at) + demand.issue_cycles)

    def _busy(self) -> Cycles:
        busy = np.zeros(self._fabric.size)
        for demand, times in self._served.items():
            busy[demand.resources] += times * demand.cycles
        return busy


def _last_issue(demand: UnicastDemand, now: float, sent: float, in_flight: int) -> float:
    """When the last packet is issued, if only `in_flight` of them can be under way at once."""
    held_back = sent - (sent - now) * in_flight / demand.packets
    return max(now + demand.packets * demand.issue_cycles, held_back)


def _latest(times: Cycles) -> float:
    # Several times faster than `max` on arrays this short.
    return times.item(times.argmax())
