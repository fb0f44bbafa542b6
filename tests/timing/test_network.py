import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tkc.backends.machine.timing import routes
from tkc.backends.machine.timing.network import Network
from tkc.backends.machine.timing.transfer_time import (
    Flow,
    interleaved,
    multicast_cycles,
    steady_cycles,
    transfer_cycles,
)
from tkc.base.targets import TARGETS

N150 = TARGETS["n150"]
PAGE = 2048
ROW = (1, 0, 7, 0)
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def cores_of(target):
    return [(x, y) for y in range(target.grid[1]) for x in range(target.grid[0])]


def bank_peak_bytes_per_cycle(target):
    return target.dram_peak_gb_s / target.dram_banks / target.clock_ghz


def finish(target, blocks):
    """When (core, noc, direction, pages) blocks that start together are all done."""
    network = Network(target)
    return max(
        getattr(network, way)(core, noc, pages, PAGE, 0).acknowledged for core, noc, way, pages in blocks
    )


def all_cores(target, noc, direction):
    return [(core, noc, direction, interleaved(target, 20 * target.dram_banks)) for core in cores_of(target)]


@every_target
def test_every_core_and_bank_has_its_own_router(target):
    width, height = target.max_grid
    endpoints = [(x, y) for x in range(width) for y in range(height)] + list(range(target.dram_banks))
    for noc in routes.NOCS:
        places = {routes.position(target, endpoint, noc) for endpoint in endpoints}
        assert len(places) == len(endpoints)
        assert places <= set(routes.routers(target))


def test_noc0_goes_right_then_down_and_noc1_up_then_left():
    assert [link.destination for link in routes.route(N150, 0, (8, 1), (0, 2))] == [(9, 1), (0, 1), (0, 2)]
    assert [link.destination for link in routes.route(N150, 1, (2, 1), (1, 11))] == [(2, 0), (2, 11), (1, 11)]


@every_target
def test_routes_connect_and_round_trips_circle_the_torus(target):
    rng = random.Random(0)
    for _ in range(50):
        (here, there), noc = rng.sample(routes.routers(target), 2), rng.choice(routes.NOCS)
        out, back = routes.route(target, noc, here, there), routes.route(target, noc, there, here)
        assert (out[0].source, out[-1].destination) == (here, there)
        assert all(a.destination == b.source for a, b in pairwise(out + back))
        assert len(out + back) == routes.round_trip_hops(target, here, there)


@pytest.mark.parametrize("noc", routes.NOCS)
@pytest.mark.parametrize("sender", [(0, 0), (3, 2), (7, 7)])
def test_a_multicast_tree_reaches_its_whole_rectangle(noc, sender):
    reached = {routes.position(N150, sender)}
    for link in routes.multicast_tree(N150, noc, sender, (2, 1, 5, 6)).links:
        assert link.source in reached
        reached.add(link.destination)
    assert {routes.position(N150, (x, y)) for x in range(2, 6) for y in range(1, 7)} <= reached


@every_target
def test_random_traffic_keeps_its_order_and_stays_below_the_peaks(target):
    rng, network, cores = random.Random(1), Network(target), cores_of(target)[:20]
    now, end, dram_bytes, last_multicast = 0.0, 0.0, 0, {}
    for _ in range(1000):
        now += rng.uniform(0, 20)
        core, noc, kind = rng.choice(cores), rng.choice(routes.NOCS), rng.randrange(4)
        if kind == 0:
            nbytes, linked = rng.choice([4, 40_000]), rng.random() < 0.5
            transfer = network.multicast(core, noc, (0, 0, 3, 3), nbytes, now, loopback=True, linked=linked)
            assert transfer.arrived >= last_multicast.get((core, noc), 0)
            last_multicast[core, noc] = transfer.arrived
        elif kind == 1:
            transfer = network.increment(core, noc, rng.choice(cores), now)
        else:
            pages = rng.randint(1, 40)
            block = (*interleaved(target, pages, rng.randrange(12)), (rng.choice(cores), 2))
            transfer = (network.read if kind == 2 else network.write)(core, noc, block, PAGE, now)
            dram_bytes += pages * PAGE
        assert now < transfer.issued <= transfer.left <= transfer.arrived <= transfer.acknowledged
        end = max(end, transfer.arrived)

    moved = sum(network.bank_busy()) * bank_peak_bytes_per_cycle(target) * target.noc.dram_efficiency
    assert moved == pytest.approx(dram_bytes)
    assert max(*network.link_busy().values(), *network.bank_busy()) <= end


def test_a_write_occupies_exactly_the_links_of_its_route():
    network = Network(N150)
    network.write((0, 0), 0, (((2, 1), 10),), PAGE, 0)
    busy = {link: cycles for link, cycles in network.link_busy().items() if cycles}
    assert set(busy) == set(routes.route(N150, 0, network.position((0, 0)), network.position((2, 1))))
    assert list(busy.values()) == pytest.approx([10 * (PAGE / 32 + 1) * N150.noc.flit_cycles] * 3)


@every_target
@pytest.mark.parametrize("direction", ["read", "write"])
def test_nothing_beats_a_link_or_a_bank(target, direction):
    cores = cores_of(target)
    one_core = finish(target, [((0, 0), 0, direction, interleaved(target, 1000))])
    assert one_core > 1000 * PAGE / target.noc.link_bytes
    one_bank = finish(target, [(core, sum(core) % 2, direction, ((0, 100),)) for core in cores])
    assert one_bank > len(cores) * 100 * PAGE / bank_peak_bytes_per_cycle(target)


@every_target
def test_routes_favour_reading_on_noc0_and_writing_on_noc1(target):
    def time(noc, direction):
        return finish(target, all_cores(target, noc, direction))

    assert time(1, "read") > 1.2 * time(0, "read")
    assert time(0, "write") > 1.2 * time(1, "write")


def test_readers_beside_their_banks_share_no_links():
    beside = {(0, 0): 1, (0, 4): 2, (0, 5): 3, (4, 0): 4, (4, 1): 6, (4, 4): 10, (4, 5): 11}
    blocks = [(core, 0, "read", ((bank, 500),)) for core, bank in beside.items()]
    assert finish(N150, blocks) == pytest.approx(finish(N150, blocks[:1]), rel=0.01)


def test_writes_and_reads_turn_the_bank_round_whichever_come_first():
    read, write = ((0, 0), 0, "read", ((1, 100),)), ((1, 0), 1, "write", ((1, 100),))
    assert finish(N150, [read, write]) > 1.2 * (finish(N150, [read]) + finish(N150, [write]))
    assert finish(N150, [write, read]) == pytest.approx(finish(N150, [read, write]), rel=0.05)


def test_only_a_linked_multicast_spares_its_flag_the_path_set_up():
    def flag_delay(linked):
        network = Network(N150)
        data = network.multicast((0, 0), 0, ROW, 8192, 0, loopback=False, linked=linked)
        flag = network.multicast((0, 0), 0, ROW, 4, data.issued, loopback=False, linked=False)
        return flag.arrived - data.arrived

    set_up = 8 * N150.noc.path_hop_cycles
    assert 0 < flag_delay(linked=True) < set_up < flag_delay(linked=False)


def test_multicasts_wait_for_each_other_only_where_they_meet():
    def second_arrival(first_sender, first_rect):
        network = Network(N150)
        network.multicast(first_sender, 0, first_rect, 65536, 0, loopback=False, linked=True)
        return network.multicast((0, 0), 0, ROW, 65536, 0, loopback=False, linked=True).arrived

    assert second_arrival((1, 0), (2, 0, 7, 0)) > 1.8 * second_arrival((0, 1), (1, 1, 7, 1))


def test_an_increment_does_not_wait_behind_data():
    network = Network(N150)
    network.write((0, 0), 0, (((7, 0), 500),), PAGE, 0)
    assert network.increment((1, 0), 0, (7, 0), 0) == Network(N150).increment((1, 0), 0, (7, 0), 0)


@every_target
@pytest.mark.parametrize("direction", ["read", "write"])
def test_closed_forms_agree_with_the_network(target, direction):
    for pages in (interleaved(target, 1), interleaved(target, 50), (((2, 2), 8),), (((1, 1), 8),)):
        alone = finish(target, [((1, 1), 0, direction, pages)])
        assert transfer_cycles(target, (1, 1), 0, direction, pages, PAGE) == pytest.approx(alone)

    options = {"loopback": False, "linked": direction == "read", "count": 3}
    sent = Network(target).multicast((0, 0), 1, ROW, 20_000, 0, **options)
    assert multicast_cycles(target, (0, 0), 1, ROW, 20_000, **options) == pytest.approx(sent.acknowledged)

    for noc in routes.NOCS:
        flows = [Flow(core, noc, direction, 20 * target.dram_banks * PAGE) for core in cores_of(target)]
        loaded = finish(target, all_cores(target, noc, direction))
        assert steady_cycles(target, flows) == pytest.approx(loaded, rel=0.12)


@pytest.mark.parametrize("noc", [0, 1])
@pytest.mark.parametrize("name", ["n150", "p150"])
def test_the_busiest_link_is_that_of_the_routes(name, noc):
    target, rng = TARGETS[name], np.random.default_rng(0)
    for count in (1, 5, 200):
        ends = [tuple(rng.integers(size, size=count) for size in target.grid) for _ in range(2)]
        sources, destinations = (
            [routes.position(target, core) for core in zip(*end, strict=True)] for end in ends
        )
        ways = (routes.route(target, noc, *pair) for pair in zip(sources, destinations, strict=True))
        loads = Counter(link for way in ways for link in way)
        assert routes.busiest_link(target, noc, *ends) == max(loads.values(), default=0)
