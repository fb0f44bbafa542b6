"""dram_scaling.csv: cores taken row by row, each streaming to or from one bank on NoC0."""

from replay.cards import BLACKHOLE_120, mebibyte_each_gb_s, row_by_row
from replay.dataset import Dataset, Row
from tkc.base.targets import TARGETS, Target

CARDS = {"wormhole": TARGETS["n150"], "blackhole": BLACKHOLE_120}


def gb_s(target: Target, row: Row) -> float:
    cores = row_by_row(int(row["cores"]), target.max_grid[0])
    banks = {core: number % int(row["banks"]) for number, core in enumerate(cores)}
    return mebibyte_each_gb_s(target, row["direction"], 0, banks)


DATASET = Dataset(
    stem="dram_scaling",
    inputs=("arch", "direction", "cores", "banks"),
    measured="gb_per_s",
    predictor=lambda row: gb_s(CARDS[row["arch"]], row),
)
