"""The cards on which data movement was measured, and what their benchmarks share."""

from dataclasses import replace

from tkc.backends.machine.engine.runtime import Moments
from tkc.backends.machine.timing.fabric import Pages
from tkc.backends.machine.timing.network import Network
from tkc.backends.machine.timing.routes import Core
from tkc.base.targets import TARGETS, Target

# Eight banks like a p150, but two columns fused off like a p100. Dispatch usually takes the twelfth.
BLACKHOLE_120 = replace(
    TARGETS["p150"],
    max_grid=(12, 10),
    noc=replace(TARGETS["p150"].noc, worker_columns=(*TARGETS["p100"].noc.worker_columns, 16)),
)


def row_by_row(cores: int, width: int) -> list[Core]:
    return [(i % width, i // width) for i in range(cores)]


def start_together(
    target: Target, direction: str, noc: int, blocks: dict[Core, Pages], page_bytes: int
) -> list[Moments]:
    """Each core reads or writes its block, from a common start on an idle chip.

    These benchmarks repeat a few addresses or step through them, so they spend no time finding a page.
    """
    network = Network(replace(target, noc=replace(target.noc, page_address_cycles=0.0)))
    move = {"read": network.read, "write": network.write}[direction]
    return [move(core, noc, pages, page_bytes, 0.0) for core, pages in blocks.items()]


def mebibyte_each_gb_s(target: Target, direction: str, noc: int, banks: dict[Core, int]) -> float:
    """Each core moves 1 MiB to or from its bank: all the bytes over the slowest core's time."""
    pages, page_bytes = 256, 4096
    blocks: dict[Core, Pages] = {core: ((bank, pages),) for core, bank in banks.items()}
    transfers = start_together(target, direction, noc, blocks, page_bytes)
    cycles = max(transfer.acknowledged for transfer in transfers)
    return len(banks) * pages * page_bytes / cycles * target.clock_ghz
