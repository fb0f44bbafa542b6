"""Transfer times in closed form, from the same routes and constants as the network under load."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tkc.backends.machine.timing.fabric import Direction, Pages, UnicastDemand, fabric_of
from tkc.backends.machine.timing.routes import Core, Rect
from tkc.base.targets import Target


class Flow(NamedTuple):
    """One core's stream to or from DRAM, spread evenly over all banks unless it has its own `banks`."""

    core: Core
    noc: int
    direction: Direction
    nbytes: float
    page_bytes: int = 2048
    banks: Pages = ()


def interleaved(target: Target, pages: int, first_page: int = 0) -> Pages:
    """Where consecutive pages of an interleaved tensor are."""
    banks = target.dram_banks
    rounds, extra = divmod(pages, banks)
    return tuple(((first_page + i) % banks, rounds + (i < extra)) for i in range(min(pages, banks)))


def transfer_cycles(
    target: Target, core: Core, noc: int, direction: Direction, pages: Pages, page_bytes: int
) -> float:
    """One read or write on an idle chip, until its barrier returns."""
    demand = fabric_of(target).unicast(core, noc, direction, pages, page_bytes)
    return demand.alone_cycles + demand.round_trip_cycles


def multicast_cycles(
    target: Target,
    core: Core,
    noc: int,
    rect: Rect,
    nbytes: int,
    *,
    loopback: bool,
    linked: bool,
    count: int = 1,
) -> float:
    """One multicast on an idle chip, path set-up included, until its barrier returns."""
    demand = fabric_of(target).multicast(core, noc, rect, nbytes, count, loopback)
    sending = demand.sending_cycles(linked=linked, held=False)
    return target.noc.l1_write_issue_cycles + sending + demand.round_trip_cycles


def steady_cycles(target: Target, flows: Iterable[Flow]) -> float:
    """What concurrent flows need at the busiest link, port or bank, without latency or issue time."""
    fabric, every_bank = fabric_of(target), interleaved(target, target.dram_banks)
    streams: list[tuple[UnicastDemand, float]] = []
    for core, noc, direction, nbytes, page_bytes, banks in flows:
        pages = sum(count for _, count in banks) or target.dram_banks
        demand = fabric.unicast(core, noc, direction, banks or every_bank, page_bytes)
        streams.append((demand, nbytes / page_bytes / pages))
    reads, writes = np.zeros((2, fabric.size))
    for demand, rounds in streams:
        (reads if demand.reads_dram else writes)[demand.resources] += rounds * demand.cycles

    data = reads + writes
    busy = data.copy()
    for demand, rounds in streams:
        others = data[demand.resources] - rounds * demand.cycles
        busy[demand.resources] += np.minimum(others * demand.blocking_slope, rounds * demand.blocking)
    busy[fabric.first_bank :] += np.minimum(reads, writes)[fabric.first_bank :] * target.noc.dram_turnaround
    return float(busy.max())


def host_link_cycles(target: Target, nbytes: int) -> float:
    """Moving bytes between the host and DRAM, at the link's nominal rate."""
    return nbytes / target.host_link_gb_s * target.clock_ghz
