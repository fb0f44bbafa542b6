"""noc.csv: the cycles for `count` transfers and one barrier, from tt-metal's NoC estimator tests."""

from typing import NamedTuple

from replay.cards import BLACKHOLE_120, row_by_row, start_together
from replay.dataset import Dataset, Row
from tkc.backends.machine.timing.fabric import Pages
from tkc.backends.machine.timing.network import Network
from tkc.backends.machine.timing.transfer_time import interleaved
from tkc.base.targets import TARGETS, Target


class Bench(NamedTuple):
    target: Target
    # Runs on many cores take this long beyond their issue time, however little they move. It belongs to the
    # benchmark, probably to the polling barrier that starts it, and so is no part of the model. Fitted.
    crowd_cycles: float


BENCHES = {"wormhole": Bench(TARGETS["n300"], 1120.0), "blackhole": Bench(BLACKHOLE_120, 1638.0)}

_PEERS = {"same_column": (0, 1), "diagonal": (1, 1)}


def cycles(bench: Bench, row: Row) -> float:
    return (
        _multicast_cycles(bench.target, row) if row["op"].startswith("mcast") else _unicast_cycles(bench, row)
    )


def _unicast_cycles(bench: Bench, row: Row) -> float:
    target = bench.target
    _, direction, pattern = row["op"].split("_", 2)
    count = int(row["count"])

    def block(core_number: int) -> Pages:
        if pattern == "interleaved":
            return interleaved(target, count, first_page=core_number)
        return ((0 if pattern == "one_bank" else _PEERS[pattern], count),)

    cores = row_by_row(int(row["issuing_cores"]), target.grid[0])
    blocks = {core: block(number) for number, core in enumerate(cores)}
    transfers = start_together(target, direction, int(row["noc"]), blocks, int(row["bytes"]))
    slowest = max(transfer.acknowledged for transfer in transfers)
    if len(cores) == 1:
        return slowest
    return max(slowest, min(transfer.issued for transfer in transfers) + bench.crowd_cycles)


def _multicast_cycles(target: Target, row: Row) -> float:
    width, height = map(int, row["rect"].split("x"))
    rect = (0, 0, width - 1, height - 1)
    noc, count, nbytes, loopback = (
        int(row["noc"]),
        int(row["count"]),
        int(row["bytes"]),
        row["loopback"] == "1",
    )
    just_outside = (0, height) if height == 1 or width >= target.grid[0] else (width, 0)
    sender = (0, 0) if loopback else just_outside

    # A linked chain ends with an unlinked call, which releases the path.
    chain = count - 1 if row["op"] == "mcast_linked" else 0
    network, now = Network(target), 0.0
    if chain:
        now = network.multicast(
            sender, noc, rect, nbytes, now, loopback=loopback, linked=True, count=chain
        ).issued
    last = network.multicast(
        sender, noc, rect, nbytes, now, loopback=loopback, linked=False, count=count - chain
    )
    return last.acknowledged


DATASET = Dataset(
    stem="noc",
    inputs=("arch", "op", "noc", "issuing_cores", "rect", "loopback", "count", "bytes"),
    measured="cycles",
    predictor=lambda row: cycles(BENCHES[row["arch"]], row),
)
