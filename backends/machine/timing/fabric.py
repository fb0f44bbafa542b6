"""What one transfer asks of the links, ports and banks, before it meets any other.

A multicast goes to its rectangle's first corner, and from there along that column and each row. Every packet
first reserves this tree, at a cost for each hop of the longest branch, unless the packet before it was
linked. Each receiver acknowledges each packet, and the acknowledgements share the sender's port with its
looped-back data. Multicasts take turns where their trees meet, and interleave with other traffic. A semaphore
increment pays only latency.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tkc.backends.machine.timing import routes
from tkc.backends.machine.timing.routes import Core, Endpoint, Rect
from tkc.base.targets import Target

Direction = Literal["read", "write"]

Pages = tuple[tuple[Endpoint, int], ...]
"""How many pages a block has at each endpoint."""

Cycles = NDArray[np.float64]
Resources = NDArray[np.intp]

_CACHED_DEMANDS = 1 << 14


@dataclass(frozen=True, eq=False, slots=True)
class Demand:
    """The cycles for which a transfer occupies each resource on its way."""

    resources: Resources
    cycles: Cycles


@dataclass(frozen=True, eq=False, slots=True)
class UnicastDemand(Demand):
    blocking: Cycles  # the most that each resource loses on top, when others queue for it too
    blocking_slope: Cycles  # what it loses for each cycle of their queue
    turnaround: Cycles | None  # the most that each loses among reads; None unless this writes to DRAM
    reads_dram: bool
    port: int  # the resource through which the issuing core's data passes
    port_cycles: float
    packets: int
    issue_cycles: float  # for each packet
    alone_cycles: float  # from the call until the last byte is on its way, on an idle chip
    outward_cycles: float  # the latency to the farthest endpoint
    round_trip_cycles: float


@dataclass(frozen=True, eq=False, slots=True)
class MulticastDemand(Demand):
    wire_cycles: float
    packets: int
    reserving_packet_cycles: float  # a packet that must first reserve the path
    held_packet_cycles: float  # one that finds it held
    outward_cycles: float
    round_trip_cycles: float

    def sending_cycles(self, *, linked: bool, held: bool) -> float:
        """Every packet reserves the path anew, unless the one before it was linked."""
        reserving = (1 if linked else self.packets) - held
        return reserving * self.reserving_packet_cycles + (self.packets - reserving) * self.held_packet_cycles


class _Path(NamedTuple):
    """The way between a core and one endpoint."""

    resources: Resources  # from the data's source to its destination: a port or a bank, links, another
    outward_hops: int
    round_trip_hops: int


class Fabric:
    """Numbers a chip's resources (links, then the cores' ports, then banks) and costs transfers."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.links = routes.all_links(target)
        self._link_numbers = {link: number for number, link in enumerate(self.links)}
        ports = [
            (noc, router, sending)
            for noc in routes.NOCS
            for router in routes.routers(target)
            for sending in (False, True)
        ]
        self._port_numbers = {port: number for number, port in enumerate(ports, len(self.links))}
        self.first_bank = len(self.links) + len(ports)
        self.size = self.first_bank + target.dram_banks
        self._blocking_weights = np.zeros(self.size)
        self._blocking_weights[: len(self.links)] = [
            target.noc.row_blocking if link.source[1] == link.destination[1] else 1.0 for link in self.links
        ]
        self.unicast = lru_cache(_CACHED_DEMANDS)(self._unicast)
        self.multicast = lru_cache(_CACHED_DEMANDS)(self._multicast)
        self._path = lru_cache(None)(self._find_path)

    def outward_cycles(self, hops: int) -> float:
        return hops * self.target.noc.hop_cycles + self.target.noc.turn_cycles / 2

    def round_trip_cycles(self, hops: int) -> float:
        return hops * self.target.noc.hop_cycles + self.target.noc.turn_cycles

    def _unicast(
        self, core: Core, noc: int, direction: Direction, pages: Pages, page_bytes: int
    ) -> UnicastDemand:
        rates = self.target.noc
        reading = direction == "read"
        packets_per_page, flits = self._split(page_bytes)
        wire = flits * rates.flit_cycles
        bank = self._bank_cycles(direction, page_bytes / packets_per_page)
        l1 = flits * rates.l1_read_flit_cycles if reading else wire
        dram_latency = rates.dram_read_cycles if reading else rates.dram_write_cycles

        load = np.zeros(self.size)
        packets = banks = 0
        packet_cycles = outward = round_trip = 0.0
        for endpoint, count in pages:
            path = self._path(core, noc, direction, endpoint)
            is_bank = isinstance(endpoint, int)
            far_end, latency = (bank, dram_latency) if is_bank else (l1, 0.0)
            sent = count * packets_per_page
            load[path.resources] += sent * wire
            load[path.resources[0 if reading else -1]] += sent * (far_end - wire)
            if is_bank and reading and rates.requests_by_noc:
                load[self._port(endpoint, noc, sending=True)] += sent * rates.dram_request_cycles
                far_end = max(far_end, rates.dram_request_cycles)
            packets += sent
            banks += is_bank
            packet_cycles = max(packet_cycles, wire, far_end)
            outward = max(outward, self.outward_cycles(path.outward_hops) + latency)
            round_trip = max(round_trip, self.round_trip_cycles(path.round_trip_hops) + latency)

        resources = np.flatnonzero(load)
        cycles = load[resources]
        issue = self._issue_cycles(direction, banks) + rates.page_address_cycles / packets_per_page
        blocking = self._blocking_weights[resources] * (
            rates.read_blocking if reading else rates.write_blocking
        )
        turnaround = cycles * rates.dram_turnaround * (resources >= self.first_bank)
        return UnicastDemand(
            resources,
            cycles,
            blocking=cycles * blocking,
            blocking_slope=blocking / rates.blocking_queue,
            turnaround=turnaround if banks and not reading else None,
            reads_dram=reading and banks > 0,
            port=self._port(core, noc, sending=not reading),
            port_cycles=packets * wire,
            packets=packets,
            issue_cycles=issue,
            alone_cycles=max(packets * issue + packet_cycles, issue + float(cycles.max())),
            outward_cycles=outward,
            round_trip_cycles=round_trip,
        )

    def _multicast(
        self, core: Core, noc: int, rect: Rect, nbytes: int, count: int, loopback: bool
    ) -> MulticastDemand:
        target, rates = self.target, self.target.noc
        x0, y0, x1, y1 = rect
        inside = [(x, y) for y in range(y0, y1 + 1) for x in range(x0, x1 + 1)]
        receivers = [other for other in inside if loopback or other != core]
        tree = routes.multicast_tree(target, noc, core, rect)
        resources = [self._port(core, noc, sending=True)]
        resources += [self._link_numbers[link] for link in tree.links]
        resources += [self._port(receiver, noc, sending=False) for receiver in receivers]

        packets_per_call, flits = self._split(nbytes)
        packets = count * packets_per_call
        wire = flits * rates.flit_cycles
        streaming = flits * rates.multicast_flit_cycles
        # Each receiver answers each packet with one flit. A looped-back packet comes in by the same port.
        incoming = len(receivers) + (streaming if core in receivers else 0.0)
        here = routes.position(target, core)
        round_trip = max(
            routes.round_trip_hops(target, here, routes.position(target, other)) for other in inside
        )
        return MulticastDemand(
            np.array(resources, dtype=np.intp),
            np.full(len(resources), packets * wire),
            wire_cycles=packets * wire,
            packets=packets,
            reserving_packet_cycles=tree.depth * rates.path_hop_cycles + wire,
            held_packet_cycles=max(rates.l1_write_issue_cycles, streaming, incoming),
            outward_cycles=self.outward_cycles(tree.depth),
            round_trip_cycles=self.round_trip_cycles(max(round_trip, tree.depth)),
        )

    def _find_path(self, core: Core, noc: int, direction: Direction, endpoint: Endpoint) -> _Path:
        target = self.target
        reading = direction == "read"
        here, there = routes.position(target, core), routes.position(target, endpoint, noc)
        near = self._port(core, noc, sending=not reading)
        if isinstance(endpoint, int):
            far = self.first_bank + endpoint
        else:
            far = self._port(endpoint, noc, sending=reading)
        way = routes.route(target, noc, there, here) if reading else routes.route(target, noc, here, there)
        links = [self._link_numbers[link] for link in way]
        return _Path(
            np.array([far, *links, near] if reading else [near, *links, far], dtype=np.intp),
            routes.hops(target, noc, here, there),
            routes.round_trip_hops(target, here, there),
        )

    def _port(self, endpoint: Endpoint, noc: int, *, sending: bool) -> int:
        return self._port_numbers[noc, routes.position(self.target, endpoint, noc), sending]

    def _split(self, nbytes: int) -> tuple[int, float]:
        """The packets that one call makes, and their mean length in flits, with the header."""
        rates = self.target.noc
        packets = -(-nbytes // rates.packet_bytes)
        return packets, -(-nbytes // rates.link_bytes) / packets + 1

    def _bank_cycles(self, direction: Direction, packet_bytes: float) -> float:
        target, rates = self.target, self.target.noc
        peak_bytes_per_cycle = target.dram_peak_gb_s / target.dram_banks / target.clock_ghz
        streaming = packet_bytes / (peak_bytes_per_cycle * rates.dram_efficiency)
        if direction == "read":
            return max(streaming, 0 if rates.requests_by_noc else rates.dram_request_cycles)
        return rates.dram_short_write_cycles if packet_bytes <= rates.dram_short_write_bytes else streaming

    def _issue_cycles(self, direction: Direction, banks: int) -> float:
        rates = self.target.noc
        if banks == 0:
            return rates.l1_read_issue_cycles if direction == "read" else rates.l1_write_issue_cycles
        issue = rates.dram_read_issue_cycles if direction == "read" else rates.dram_write_issue_cycles
        return issue + (rates.bank_lookup_cycles if banks > 1 else 0.0)


@lru_cache(maxsize=8)
def fabric_of(target: Target) -> Fabric:
    """One fabric for each chip, so that runs and estimates share its routes."""
    return Fabric(target)
