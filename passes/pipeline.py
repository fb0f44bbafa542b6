"""The whole compiler, from whole tensors to a proved device program."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.passes import ModulePass

from tkc.passes.allocate import Allocate
from tkc.passes.check import Check
from tkc.passes.forms import ChooseForms
from tkc.passes.insert_inits import InsertInits
from tkc.passes.lowering import TO_DEVICE
from tkc.passes.partition import Partition
from tkc.passes.plan import Plan
from tkc.passes.simplify_loops import SimplifyLoops
from tkc.passes.split_reductions import SplitReductions
from tkc.passes.split_threads import SplitThreads
from tkc.passes.streams import JoinStreams
from tkc.passes.tile import Tile

OPTIONAL = (
    "multicast",
    "batch-multicast",
    "l1-accumulate",
    "double-buffer",
    "fuse-loops",
    "bypass-dst",
    "write-strips",
    "overlap-streams",
)
"""The optimisations: without any of them a program is slower, and still right."""


def pipeline(disabled: Collection[str] = (), l1_budget: int | None = None) -> list[ModulePass]:
    passes = [
        SimplifyLoops(),
        ChooseForms(),
        Plan(l1_budget, tuple(name for name in OPTIONAL if name in disabled)),
        SplitReductions(),
        Partition(),
        Tile(),
        *TO_DEVICE,
        SplitThreads(),
        InsertInits(),
        JoinStreams(),
        Allocate(),
        Check(),
    ]
    return [each for each in passes if each.name not in disabled]


PASSES: dict[str, type[ModulePass]] = {each.name: type(each) for each in pipeline()}
