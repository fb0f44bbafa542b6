"""The chips, as data: limits, geometry and rates.

Times are in cycles of the core clock. Each constant names its source:

- [metal]: tenstorrent/tt-metal's headers and descriptors, as of ttnn 0.81.1.
- [isa]: tenstorrent/tt-isa-documentation.
- [cards]: the specifications at docs.tenstorrent.com/aibs.
- [fitted]: fitted to published measurements, as docs/timing.md describes.
- [unconfirmed]: an estimate that no document or measurement isolates.
"""

from dataclasses import dataclass, replace

Position = tuple[int, int]
"""A router's place on the torus, in NoC0's numbering."""


@dataclass(frozen=True)
class Noc:
    """The two networks on chip, and the DRAM banks on them."""

    torus: tuple[int, int]  # routers across and down [metal]
    worker_columns: tuple[int, ...]  # physical x of each logical x; fused columns vary by card [metal]
    worker_rows: tuple[int, ...]  # physical y of each logical y; fused rows vary by card [metal]
    bank_positions: tuple[tuple[Position, ...], tuple[Position, ...]]  # by NoC, then by bank [metal]
    link_bytes: int  # one flit, which a link carries each cycle [isa]
    packet_bytes: int  # the largest payload; longer transfers are split [isa]
    hop_cycles: int  # from one router to the next [isa]
    flit_cycles: float  # what a flit really takes in a long stream [fitted]
    l1_read_flit_cycles: float  # the same where an L1 answers a read [fitted]
    multicast_flit_cycles: float  # the same on a held multicast path, whose branches move in step [fitted]
    turn_cycles: float  # the rest of a round trip: entering, leaving, L1, the barrier's poll [fitted]
    l1_read_issue_cycles: float  # a data mover's time for each packet [fitted]
    l1_write_issue_cycles: float  # also for multicasts and increments [fitted]
    dram_read_issue_cycles: float  # [fitted]
    dram_write_issue_cycles: float  # [fitted]
    bank_lookup_cycles: float  # added for each packet when pages go round the banks [fitted]
    page_address_cycles: float  # a kernel's loop finding each page, which the NoC tests leave out [fitted]
    path_hop_cycles: float  # reserving one hop of a multicast's longest branch, out and back [fitted]
    read_blocking: float  # link time lost behind blocked packets, for each cycle of data [fitted]
    write_blocking: float  # the same for writes, which all share one virtual channel [fitted]
    row_blocking: float  # a row link's loss, relative to a column link's [fitted]
    blocking_queue: float  # how many transfers must queue at a link for all of that loss [unconfirmed]
    reads_in_flight: int  # requests that the routers buffer before the reader stalls [unconfirmed]
    dram_efficiency: float  # the share of a bank's peak that refresh leaves [fitted]
    dram_read_cycles: float  # a bank's latency beyond an L1's [fitted]
    dram_write_cycles: float  # [fitted]
    dram_request_cycles: float  # the least that a read occupies a bank [fitted]
    requests_by_noc: bool  # that is at its endpoint on one NoC, and the other's goes on [tt-metal 55898]
    dram_short_write_bytes: int  # writes up to this size are slow, as if read, modified and written [fitted]
    dram_short_write_cycles: float  # what such a write occupies a bank [fitted; cause unconfirmed]
    dram_turnaround: float  # bank time lost per cycle of writing among reads [fitted; cause unconfirmed]


@dataclass(frozen=True)
class Compute:
    """The costs of one core's unpack, math and pack stages."""

    unpack_bytes_per_cycle: float  # both unpackers together, while others use L1 too [fitted]
    pack_bytes_per_cycle: float  # all packers together [isa; unconfirmed on Blackhole]
    accumulating_pack_bytes_per_cycle: float  # when a pack adds to what is in L1 [isa; mode unconfirmed]
    matmul_phase_cycles: float  # one fidelity phase of one tile product [isa]
    product_cycles: float  # what a tile product takes beyond its phases, swapping source banks [fitted]
    eltwise_phase_cycles: float  # an FPU add of one tile, or one phase of a multiply [isa]
    pool_cycles: float  # a tile's four GMPOOLs, each waiting out the last one's latency of 5 [isa]
    pool_turn_cycles: float  # turning a tile's row maxima into a column, through SrcB [unconfirmed]
    subblock_cycles: float  # handing DST from math to pack and back [fitted]
    init_cycles: float  # one init or reconfigure call [unconfirmed]
    launch_cycles: float  # dispatching a program from a trace, and starting and ending its kernels [fitted]
    sustained_gap: float  # wall time that no counter sees, per cycle of products [fitted; cause unconfirmed]
    sustained_onset_cycles: float  # the products that a program runs before that gap opens [fitted]


@dataclass(frozen=True)
class Target:
    """One chip, as a kernel sees it."""

    name: str
    arch: str
    grid: tuple[int, int]  # the cores left for kernels by default [metal]
    max_grid: tuple[int, int]  # with Ethernet dispatch (n300) or firmware from before 2026 (p150) [metal]
    clock_ghz: float  # cores and NoC [cards]
    l1_base: int  # the first free address; moves by a few KiB between releases [metal]
    l1_bytes: int  # free for circular buffers and L1 tensors together [metal]
    max_buffers: int  # circular buffers per core [metal]
    max_semaphores: int  # per core [metal]
    max_runtime_args: int  # 32-bit words per kernel [metal]
    max_code_bytes: int  # a core's five binaries, arguments, buffer table and semaphores [metal]
    dst_tiles: int  # 16-bit tiles in half sync; half as many in 32 bits [isa]
    dram_banks: int  # [metal]
    dram_bank_bytes: int  # [metal]
    dram_peak_gb_s: float  # all banks together [cards]
    dram_read_alignment: int  # a read's source and destination are equal modulo this [isa]
    flush_before_flag: bool  # multicast data must be flushed before its flag is sent [metal]
    unthrottled_cores: int  # ttnn never throttles products on so few [metal]
    hifi4_erratum: bool  # HiFi4 with 32-bit DST occasionally gives a wrong element [isa]
    has_quiet_nans: bool  # every NaN from the SFPU's multiply-add is 0x7fc00000 [isa]
    host_link_gb_s: float  # PCIe x16 each way, at its nominal rate [cards; sustained rate unconfirmed]
    noc: Noc
    compute: Compute


_WORMHOLE_BANKS = (
    *((0, y) for y in (11, 1, 5, 7)),
    *((5, y) for y in (1, 11, 2, 9, 8, 3, 5, 7)),
)

_N150 = Target(
    name="n150",
    arch="wormhole",
    grid=(8, 8),
    max_grid=(8, 8),
    clock_ghz=1.0,
    l1_base=105_824,
    l1_bytes=1_393_312,
    max_buffers=32,
    max_semaphores=16,
    max_runtime_args=341,
    max_code_bytes=69 * 1024,
    dst_tiles=8,
    dram_banks=12,
    dram_bank_bytes=1 << 30,
    dram_peak_gb_s=288.0,
    dram_read_alignment=32,
    flush_before_flag=False,
    unthrottled_cores=48,
    hifi4_erratum=True,
    has_quiet_nans=False,
    host_link_gb_s=31.5,
    noc=Noc(
        torus=(10, 12),
        worker_columns=(1, 2, 3, 4, 6, 7, 8, 9),
        worker_rows=(1, 2, 3, 4, 5, 7, 8, 9),
        bank_positions=(_WORMHOLE_BANKS, _WORMHOLE_BANKS),
        link_bytes=32,
        packet_bytes=8192,
        hop_cycles=9,
        flit_cycles=1.065,
        l1_read_flit_cycles=1.121,
        multicast_flit_cycles=1.064,
        turn_cycles=73.4,
        l1_read_issue_cycles=24.3,
        l1_write_issue_cycles=22.0,
        dram_read_issue_cycles=21.1,
        dram_write_issue_cycles=25.6,
        bank_lookup_cycles=13.8,
        page_address_cycles=11.2,
        path_hop_cycles=16.4,
        read_blocking=0.375,
        write_blocking=0.756,
        row_blocking=0.969,
        blocking_queue=8.0,
        reads_in_flight=64,
        dram_efficiency=0.92,
        dram_read_cycles=85.2,
        dram_write_cycles=123.4,
        dram_request_cycles=9.6,
        requests_by_noc=False,
        dram_short_write_bytes=64,
        dram_short_write_cycles=65.6,
        dram_turnaround=0.9,
    ),
    compute=Compute(
        unpack_bytes_per_cycle=52.5,
        pack_bytes_per_cycle=64.0,
        accumulating_pack_bytes_per_cycle=32.0,
        matmul_phase_cycles=16.0,
        product_cycles=1.15,
        eltwise_phase_cycles=8.0,
        pool_cycles=20.0,
        pool_turn_cycles=90.0,
        subblock_cycles=54.0,
        init_cycles=60.0,
        launch_cycles=1920.0,
        sustained_gap=0.165,
        sustained_onset_cycles=5100.0,
    ),
)


def _blackhole_banks(west_rows: tuple[int, ...], east_rows: tuple[int, ...]) -> tuple[Position, ...]:
    return (*((0, y) for y in west_rows), *((9, y) for y in east_rows))


_P150 = Target(
    name="p150",
    arch="blackhole",
    grid=(11, 10),
    max_grid=(13, 10),
    clock_ghz=1.35,
    l1_base=111_744,
    l1_bytes=1_461_120,
    max_buffers=64,
    max_semaphores=16,
    max_runtime_args=341,
    max_code_bytes=69 * 1024,
    dst_tiles=8,
    dram_banks=8,
    dram_bank_bytes=4_278_190_080,
    dram_peak_gb_s=512.0,
    dram_read_alignment=64,
    flush_before_flag=True,
    unthrottled_cores=0,
    hifi4_erratum=False,
    has_quiet_nans=True,
    host_link_gb_s=63.0,
    noc=Noc(
        torus=(17, 12),
        worker_columns=(1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15),
        worker_rows=(2, 3, 4, 5, 6, 7, 8, 9, 10, 11),
        bank_positions=(
            _blackhole_banks((11, 2, 9, 5), (11, 3, 8, 6)),
            _blackhole_banks((1, 10, 4, 7), (1, 10, 4, 7)),
        ),
        link_bytes=64,
        packet_bytes=16384,
        hop_cycles=9,
        flit_cycles=1.033,
        l1_read_flit_cycles=1.037,
        multicast_flit_cycles=1.089,
        turn_cycles=77.7,
        l1_read_issue_cycles=34.6,
        l1_write_issue_cycles=22.9,
        dram_read_issue_cycles=22.0,
        dram_write_issue_cycles=25.9,
        bank_lookup_cycles=4.9,
        page_address_cycles=18.3,
        path_hop_cycles=16.5,
        read_blocking=0.156,
        write_blocking=0.523,
        row_blocking=0.62,
        blocking_queue=8.0,
        reads_in_flight=64,
        dram_efficiency=0.977,
        dram_read_cycles=115.3,
        dram_write_cycles=18.4,
        dram_request_cycles=17.0,
        requests_by_noc=True,
        dram_short_write_bytes=0,
        dram_short_write_cycles=0.0,
        dram_turnaround=0.4,
    ),
    compute=Compute(
        unpack_bytes_per_cycle=128.0,
        pack_bytes_per_cycle=128.0,
        accumulating_pack_bytes_per_cycle=64.0,
        matmul_phase_cycles=16.0,
        product_cycles=0.32,
        eltwise_phase_cycles=8.0,
        pool_cycles=20.0,
        pool_turn_cycles=90.0,
        subblock_cycles=101.0,
        init_cycles=60.0,
        launch_cycles=2900.0,
        sustained_gap=0.223,
        sustained_onset_cycles=8.9e6,
    ),
)

# The fused rows and columns of these two are those that best explain the measured multicast set-up times.
_N300 = replace(
    _N150,
    name="n300",
    grid=(8, 7),
    noc=replace(_N150.noc, worker_rows=(1, 2, 3, 5, 7, 8, 9, 10)),
    # Its published times come from the device's cycle counter, which cannot see such a gap.
    compute=replace(_N150.compute, sustained_gap=0.0),
)

_P100 = replace(
    _P150,
    name="p100",
    max_grid=(11, 10),
    dram_banks=7,
    dram_peak_gb_s=448.0,
    noc=replace(
        _P150.noc,
        worker_columns=(1, 2, 3, 4, 5, 6, 11, 12, 13, 14, 15),
        # Which bank is fused off varies by card; this takes the last.
        bank_positions=(_P150.noc.bank_positions[0][:7], _P150.noc.bank_positions[1][:7]),
    ),
)

TARGETS: dict[str, Target] = {target.name: target for target in (_N150, _N300, _P100, _P150)}
