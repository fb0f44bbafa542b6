"""tkc against ttnn's measured matmuls, at the same dtype, fidelity, DST width, grid and placement."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from replay.dataset import Dataset
from replay.matmul import DEFAULT, TUNED, default_plan, tuned_plan

from planning.ours import heading, planned, row

_SHARED_WITH_PEER = ("grid", "fidelity", "dst", "place")


def _without_plan(text: str) -> str:
    """A peer's source, with only those lines of its schedule that make the comparison fair."""
    kernel, _, schedule = text.partition("schedule matmul {\n")
    pins = [line for line in schedule.splitlines() if line.strip().startswith(_SHARED_WITH_PEER)]
    return "\n".join([kernel, "schedule matmul {", *pins, "}"])


def _compare(dataset: Dataset, plan_of, data: Path, every: int) -> None:
    columns = "Case", "Measured, us", "Their plan, modelled", "tkc, modelled", "Floor", "Speed-up"
    heading(f"{dataset.stem}.csv", *columns)
    gains, against_plan = defaultdict(list), []
    for case in dataset.load(data)[::every]:
        peer, measured = plan_of(case), float(case["time_ns"]) / 1000
        ours, theirs = (
            planned(_without_plan(peer.text), defines=peer.dims, target=peer.target),
            peer.modelled_us(),
        )
        name = "{card} {grid_x}x{grid_y} {m}x{k}x{n} {dtype} {fidelity}".format(**case)
        row(name, measured, theirs, ours.us, ours.floor.us, f"{measured / ours.us:.2f}")
        gains[case["card"]].append(measured / ours.us)
        against_plan.append(theirs / ours.us)
    means = ", ".join(f"{geometric_mean(values):.2f}x on {card}" for card, values in gains.items())
    overall = geometric_mean([gain for values in gains.values() for gain in values])
    slower = sum(ratio < 1 for ratio in against_plan)
    print(f"\nGeometric mean against the measured time: {means}; {overall:.2f}x in all.")
    print(f"Slower than their plan in our model on {slower}; at worst {min(against_plan):.3f}x its speed.")


def default(data: Path, every: int) -> None:
    _compare(DEFAULT, default_plan, data, every)


def tuned(data: Path, every: int) -> None:
    _compare(TUNED, tuned_plan, data, every)
