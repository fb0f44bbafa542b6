"""Fits the NoC's and DRAM's constants to the fitting half of the measurements, and prints them."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from replay import dram_scaling, noc
from replay.dataset import Dataset, Row
from scipy.optimize import least_squares

from tkc.base.targets import Target

# The bounds keep links and banks below their peaks.
_BOUNDS = {
    "flit_cycles": (1.0, 1.5),
    "l1_read_flit_cycles": (1.0, 1.5),
    "multicast_flit_cycles": (1.0, 1.5),
    "turn_cycles": (10.0, 200.0),
    "l1_read_issue_cycles": (1.0, 100.0),
    "l1_write_issue_cycles": (1.0, 100.0),
    "dram_read_issue_cycles": (1.0, 100.0),
    "dram_write_issue_cycles": (1.0, 100.0),
    "bank_lookup_cycles": (0.0, 100.0),
    "path_hop_cycles": (1.0, 40.0),
    "read_blocking": (0.0, 2.0),
    "write_blocking": (0.0, 2.0),
    "row_blocking": (0.0, 2.0),
    "dram_efficiency": (0.5, 1.0),
    "dram_read_cycles": (0.0, 300.0),
    "dram_write_cycles": (0.0, 300.0),
    "dram_request_cycles": (0.0, 100.0),
    "dram_short_write_cycles": (0.0, 200.0),
    "crowd_cycles": (0.0, 3000.0),
}

_OUTLIER = 0.05  # relative errors beyond this count for less and less, as single points can be far off


def fit(arch: str, data: Path) -> dict[str, float]:
    bench, card = noc.BENCHES[arch], dram_scaling.CARDS[arch]
    noc_rows = _fitting_rows(noc.DATASET, arch, data)
    dram_rows = _fitting_rows(dram_scaling.DATASET, arch, data)

    def log_errors(values: np.ndarray) -> list[float]:
        constants = dict(zip(_BOUNDS, values.tolist(), strict=True))
        crowd_cycles = constants.pop("crowd_cycles")
        trial_bench = noc.Bench(_with(bench.target, constants), crowd_cycles)
        trial_card = _with(card, constants)
        ratios = [noc.cycles(trial_bench, row) / measured for row, measured in noc_rows]
        ratios += [dram_scaling.gb_s(trial_card, row) / measured for row, measured in dram_rows]
        return [math.log(ratio) for ratio in ratios]

    today = vars(bench.target.noc) | {"crowd_cycles": bench.crowd_cycles}
    low, high = np.array(list(_BOUNDS.values())).T
    start = [today[name] for name in _BOUNDS]
    best = least_squares(
        log_errors, start, bounds=(low, high), x_scale=high - low, loss="cauchy", f_scale=_OUTLIER, max_nfev=6
    )
    return dict(zip(_BOUNDS, best.x.tolist(), strict=True))


def _fitting_rows(dataset: Dataset, arch: str, data: Path) -> list[tuple[Row, float]]:
    rows = [row for row in dataset.load(data) if row["arch"] == arch and not dataset.is_held_out(row)]
    return [(dataset.set_up(row), float(row[dataset.measured])) for row in rows]


def _with(target: Target, constants: dict[str, float]) -> Target:
    return replace(target, noc=replace(target.noc, **constants))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="where the CSV files are")
    data = parser.parse_args().data
    for arch in noc.BENCHES:
        print(arch)
        for name, value in fit(arch, data).items():
            print(f"    {name}={value:.4g},")


if __name__ == "__main__":
    main()
