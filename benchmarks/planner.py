"""tkc's plans beside the peers' measured times, the peers' plans in our model, and the physical floor.

    python benchmarks/planner.py --data DIR [PART ...]

DIR holds the published measurements that docs/timing.md lists. Prints Markdown tables.
"""

import argparse
from pathlib import Path

from planning import exhaustive, kernels, matmuls

PARTS = {
    "swiglu": kernels.swiglus,
    "memory": kernels.memory_bound,
    "attention": kernels.attention,
    "passes": kernels.pass_gains,
    "default": matmuls.default,
    "tuned": matmuls.tuned,
    "sweep": kernels.sweep,
    "exhaustive": exhaustive.exhaustive,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only each Nth case")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part called {part}")
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.data, arguments.every)


if __name__ == "__main__":
    main()
