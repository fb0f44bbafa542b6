"""Fits the compute constants to the fitting half of matmul_tuned.csv, and prints them.

The engine is too slow to sit inside an optimiser. Each round takes its slopes in the constants that it reads,
and fits with those. The constants that only turn cycles into wall time need no run.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from peers.plan import STEP_BUDGET, as_written
from replay import matmul
from replay.dataset import Row
from scipy.optimize import least_squares

from tkc.backends.machine.timing.run import time_program
from tkc.backends.machine.timing.wall import fpu_cycles_of, wall_us
from tkc.base.targets import TARGETS, Target
from tkc.dialects.tile import ProgramOp, kernel_of

_IN_ENGINE = {
    "unpack_bytes_per_cycle": (32.0, 128.0),
    "product_cycles": (0.0, 8.0),
    "subblock_cycles": (0.0, 200.0),
    "page_address_cycles": (0.0, 60.0),
}
_IN_WALL_TIME = {
    "launch_cycles": (0.0, 5000.0),
    "sustained_gap": (0.0, 0.3),
    "sustained_onset_cycles": (0.0, 2e7),
}
_BOUNDS = _IN_ENGINE | _IN_WALL_TIME

_ROUNDS = 2
_NUDGE = -0.05  # of a constant's range, for its slope
_OUTLIER = 0.05  # relative errors beyond this count for less


def fit(card: str, rows: list[Row]) -> dict[str, float]:
    target = TARGETS[card]
    programs = [kernel_of(as_written(matmul.tuned_plan(row).lower())).programs[0] for row in rows]
    today = vars(target.compute) | vars(target.noc)
    values = np.array([today[name] for name in _BOUNDS])
    for _ in range(_ROUNDS):
        values = _improve(target, values, rows, programs)
    return dict(zip(_BOUNDS, values.tolist(), strict=True))


def _improve(target: Target, start: np.ndarray, rows: list[Row], programs: list[ProgramOp]) -> np.ndarray:
    low, high = np.array(list(_BOUNDS.values())).T
    nudges = np.diag((high - low) * _NUDGE)[: len(_IN_ENGINE)]
    base = _run(_with(target, start), programs)
    slopes = np.stack([(_run(_with(target, start + n), programs) - base) / n.sum() for n in nudges], axis=-1)
    measured_us = np.array([float(row["time_ns"]) / 1000 for row in rows])
    counted = np.array([_math_thread_cycles(target, row) for row in rows])
    # The math thread's time leaves out the last write, so it is the program's only if the result stays in L1.
    stays = np.array([row["out_memory"] == "L1" for row in rows])

    def log_errors(values: np.ndarray) -> np.ndarray:
        cycles, fpu_cycles = (base + slopes @ (values - start)[: len(_IN_ENGINE)]).T
        trial = _with(target, values)
        modelled_us = [wall_us(trial, *each) for each in zip(cycles, fpu_cycles, strict=True)]
        return np.log([*(modelled_us / measured_us), *(cycles / counted)[stays]])

    return least_squares(
        log_errors, start, bounds=(low, high), x_scale=high - low, loss="soft_l1", f_scale=_OUTLIER
    ).x


def _run(target: Target, programs: list[ProgramOp]) -> np.ndarray:
    # A kernel names its chip, and looks it up each time.
    with patch.dict(TARGETS, {target.name: target}):
        return np.array([(time_program(p, budget=STEP_BUDGET).cycles, fpu_cycles_of(p)) for p in programs])


def _math_thread_cycles(target: Target, row: Row) -> float:
    problem = matmul.problem_of(row)
    products = np.prod(problem.tiles) / np.prod(problem.grid)
    ideal = products * problem.fidelity.phases * target.compute.matmul_phase_cycles
    return ideal / (float(row["math_thread_util_pct"]) / 100)


def _with(target: Target, values: np.ndarray) -> Target:
    constants = dict(zip(_BOUNDS, values.tolist(), strict=True))
    noc = replace(target.noc, page_address_cycles=constants.pop("page_address_cycles"))
    return replace(target, noc=noc, compute=replace(target.compute, **constants))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="where the CSV files are")
    rows = [row for row in matmul.TUNED.load(parser.parse_args().data) if not matmul.TUNED.is_held_out(row)]
    for card in dict.fromkeys(row["card"] for row in rows):
        print(card)
        for name, value in fit(card, [row for row in rows if row["card"] == card]).items():
            print(f"    {name}={value:.4g},")


if __name__ == "__main__":
    main()
