"""dram_wormhole.csv: cores paired with banks at random, or so as to share no links.

The pairings are not published, so both kinds are made afresh. The model has only the static virtual
channels that tt-metal writes on, and predicts the same for dynamic ones.
"""

import random
import statistics
from collections import defaultdict

from replay.cards import mebibyte_each_gb_s, row_by_row
from replay.dataset import Dataset, Row
from tkc.backends.machine.timing import routes
from tkc.backends.machine.timing.routes import Core, Link
from tkc.base.targets import TARGETS, Target

_RANDOM_PAIRINGS = 9


def gb_s(target: Target, row: Row) -> float:
    direction, noc = row["direction"], int(row["noc"])
    banks = [number % int(row["banks"]) for number in range(int(row["cores"]))]
    width, height = target.grid
    cores = row_by_row(width * height, width)
    if row["placement"] == "careful":
        pairings = [_careful_pairing(target, direction, noc, cores, banks)]
    else:
        choices = [random.Random(seed).sample(cores, len(banks)) for seed in range(_RANDOM_PAIRINGS)]
        pairings = [dict(zip(chosen, banks, strict=True)) for chosen in choices]
    return statistics.median(mebibyte_each_gb_s(target, direction, noc, pairing) for pairing in pairings)


def _careful_pairing(
    target: Target, direction: str, noc: int, cores: list[Core], banks: list[int]
) -> dict[Core, int]:
    """Gives each bank in turn the free core whose route meets the least of other banks' traffic."""
    users: defaultdict[Link, list[int]] = defaultdict(list)

    def way(core: Core, bank: int) -> list[Link]:
        ends = routes.position(target, bank, noc), routes.position(target, core)
        return routes.route(target, noc, *(ends if direction == "read" else ends[::-1]))

    def cost(core: Core, bank: int) -> tuple[int, int]:
        links = way(core, bank)
        return max(sum(user != bank for user in users[link]) for link in links), len(links)

    pairing: dict[Core, int] = {}
    for bank in banks:
        _, core = min((cost(core, bank), core) for core in cores if core not in pairing)
        pairing[core] = bank
        for link in way(core, bank):
            users[link].append(bank)
    return pairing


DATASET = Dataset(
    stem="dram_wormhole",
    inputs=("banks", "cores", "placement", "direction", "vc", "noc"),
    measured="gb_per_s",
    predictor=lambda row: gb_s(TARGETS["n150"], row),
)
