"""Replays published measurements from real cards through the timing model, and reports its error.

Where the measured plans are not tkc's to replay, it reports the speed-up of tkc's own.

`--json` prints each file's predictions in row order. A row that cannot be replayed is named on standard error
and predicted as `null`, and the exit status is then 1. Rows of noc.csv in which all cores take part are
compared with the slowest core, and have a fitted floor that belongs to the benchmark and not to the model.
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from replay import DATASETS
from replay.dataset import Dataset, Row

from tkc.base.diagnostics import KernelError

_PLOTS_ACROSS = 4
_SLOWER = 1.2
"""A row on which tkc takes more than this many times as long is listed."""


class Point(NamedTuple):
    measured: float
    modelled: float
    held_out: bool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="where the CSV files are")
    parser.add_argument("--json", action="store_true", help="print each file's predictions, in row order")
    parser.add_argument("--plot", type=Path, metavar="OUT", help="draw modelled against measured")
    args = parser.parse_args()

    datasets = [dataset for dataset in DATASETS if dataset.path(args.data).is_file()]
    if not datasets:
        parser.error(f"{args.data} has none of {', '.join(f'{dataset.stem}.csv' for dataset in DATASETS)}")

    rows = {dataset: dataset.load(args.data) for dataset in datasets}
    predictions = {
        dataset.stem: [_predict(dataset, row, line) for line, row in enumerate(rows[dataset], 2)]
        for dataset in datasets
    }
    points = {
        dataset: list(_points(dataset, rows[dataset], predictions[dataset.stem])) for dataset in datasets
    }
    if args.json:
        print(json.dumps(predictions))
    else:
        print(_error_table({dataset: each for dataset, each in points.items() if dataset.stand_in is None}))
        for dataset in datasets:
            print(*_speed_ups(dataset, rows[dataset], predictions[dataset.stem]), sep="\n", end="")
    if args.plot:
        _plot(points, args.plot)
    sys.exit(int(any(None in each for each in predictions.values())))


def _predict(dataset: Dataset, row: Row, line: int) -> float | None:
    """A row that cannot be replayed is reported, and does not cost the others their predictions."""
    try:
        return dataset.predict(row)
    except (KernelError, LookupError, ValueError, TypeError, ArithmeticError) as error:
        print(f"{dataset.stem}.csv:{line}: cannot replay this row: {error!r}", file=sys.stderr)
        return None


def _points(dataset: Dataset, rows: list[Row], predictions: list[float | None]) -> Iterator[Point]:
    """The rows that have both a measurement and a prediction."""
    for row, modelled in zip(rows, predictions, strict=True):
        with suppress(ValueError):
            if modelled is not None and (measured := float(row.get(dataset.measured) or 0)) > 0:
                yield Point(measured, modelled, dataset.is_held_out(row))


def _error_table(points: dict[Dataset, list[Point]]) -> str:
    columns = f"{'rows':>8}{'median':>8}{'90th':>8}"
    lines = [f"{'error':<16}{'held out':>24}{'all':>24}", f"{'':<16}{columns}{columns}"]
    for dataset, scored in points.items():
        held_out = [point for point in scored if point.held_out]
        lines.append(f"{dataset.stem:<16}{_errors(held_out)}{_errors(scored)}")
    return "\n".join(lines)


def _errors(points: list[Point]) -> str:
    if not points:
        return f"{0:>8}{'-':>8}{'-':>8}"
    median, high = np.percentile([abs(point.modelled / point.measured - 1) for point in points], [50, 90])
    return f"{len(points):>8}{median:>8.1%}{high:>8.1%}"


def _speed_ups(dataset: Dataset, rows: list[Row], predictions: list[float | None]) -> Iterator[str]:
    if dataset.stand_in is None:
        return
    gains, notes = defaultdict[str, list[float]](list), list[str]()
    for line, (row, modelled) in enumerate(zip(rows, predictions, strict=True), 2):
        for point in _points(dataset, [row], [modelled]):
            where, gain = f"{dataset.stem}.csv:{line}: {row['op']}", point.measured / point.modelled
            if reason := dataset.stand_in(row):
                notes.append(f"{where} is left out: {reason}")
                continue
            gains[row["op"]].append(gain)
            notes += [f"{where} takes {1 / gain:.2f} times as long"] * (gain * _SLOWER < 1)
    yield f"\n{'speed-up':<16}{'rows':>8}{'geometric mean':>16}"
    for name, each in [*sorted(gains.items()), (dataset.stem, [*chain(*gains.values())])]:
        yield f"{name:<16}{len(each):>8}{geometric_mean(each or [math.nan]):>16.2f}"
    yield from (*notes, "")


def _plot(points: dict[Dataset, list[Point]], out: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit("--plot needs matplotlib: pip install '.[bench]'")

    measured = {dataset: scored for dataset, scored in points.items() if scored}
    if not measured:
        sys.exit("--plot needs the measured columns")
    across = min(_PLOTS_ACROSS, len(measured))
    down = math.ceil(len(measured) / across)
    figure = Figure(figsize=(4 * across, 4 * down), layout="constrained")
    for number, (dataset, scored) in enumerate(measured.items(), 1):
        axes = figure.add_subplot(down, across, number)
        for held_out, label in ((False, "fitting half"), (True, "held out")):
            half = [point for point in scored if point.held_out == held_out]
            axes.loglog([p.measured for p in half], [p.modelled for p in half], ".", alpha=0.6, label=label)
        span = [min(point.measured for point in scored), max(point.measured for point in scored)]
        axes.loglog(span, span, color="grey", linewidth=0.8)
        axes.set(title=dataset.stem, xlabel=f"measured {dataset.measured}", ylabel="modelled")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.legend()
    figure.savefig(out, dpi=150)


if __name__ == "__main__":
    main()
