"""How far random large kernels are from their floors, in modelled time, as `tkc fuzz --speed` draws them.

    python benchmarks/cliffs.py RESULTS [--count 300] [--seed 0] [--jobs 2] [--plot docs/cliffs.svg]

Each result is added to the file RESULTS as it comes, so a run that is stopped goes on where it was.
"""

import argparse
import json
import math
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tkc.tools.fuzz.large import Recipe
from tkc.tools.fuzz.speed import Speed, described, measure, spread


def measured(recipe):
    return recipe, measure(recipe.text)


def plot(speeds, path):
    import matplotlib.pyplot as plt

    ratios = sorted(each.ratio for each in speeds if math.isfinite(each.ratio))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tkc"}
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    axes.step([1, *ratios], [100 * n / len(speeds) for n in range(len(ratios) + 1)], where="post")
    axes.scatter([2, 5, 20], [50, 95, 100], marker="x", color="black", label="goals", clip_on=False)
    axes.set(xscale="log", xlim=(1, max([25, *ratios])), ylim=(0, 100))
    axes.set(xlabel="modelled time over the floor, on n150", ylabel=f"% of {len(speeds)} kernels within it")
    ticks = [each for each in (1, 2, 3, 5, 10, 20, 50, 100, 1000) if each <= max([25, *ratios])]
    axes.set_xticks(ticks, map(str, ticks))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--plot")
    args = parser.parse_args()
    args.results.touch()
    known = {name: Speed(*rest) for name, *rest in map(json.loads, args.results.read_text().splitlines())}
    recipes = [Recipe.draw(args.seed, number) for number in range(args.count)]
    with ProcessPoolExecutor(args.jobs) as pool, args.results.open("a") as file:
        for recipe, speed in pool.map(measured, [each for each in recipes if each.start not in known]):
            known[recipe.start] = speed
            print(json.dumps([recipe.start, *speed]), file=file, flush=True)
            print(f"{recipe.start}: {speed}", flush=True)
    speeds = [known[each.start] for each in recipes]
    print(described(spread(speeds)))
    if args.plot:
        plot(speeds, args.plot)


if __name__ == "__main__":
    main()
