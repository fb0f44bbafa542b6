"""Which temporaries stay sharded in L1 between their stages, chosen by the residency integer program."""

from __future__ import annotations

from dataclasses import replace

from tkc.backends.engine.memory import tensor_l1_bytes
from tkc.dialects.records import Role, Storage
from tkc.formats import ceil_div
from tkc.passes.base import tensors_of
from tkc.passes.plan.kernel_search import KernelSearch, Staging, compared, lifetimes
from tkc.passes.plan.trial import Trial
from tkc.placement import Memory, Shards
from tkc.residency import Infeasible, Item, Option, Point, solve
from tkc.schedule import Choices, Key, Kind

_LARGEST_SHARE = 0.5
"""A tensor that takes more of L1 than this starves its stages' buffers."""
_HARMLESS_SHARE = 0.1
"""If all of them together take no more than this, there is nothing to trade."""


def place_temporaries(search: KernelSearch, in_dram: Staging) -> Staging:
    """Searches the stages in full too. Each offers its plans, large and fast or small and slow, and each
    temporary can stay or go. The answer is applied, and tightened while the real allocation is over."""
    kernel = in_dram.kernel
    grid = Choices(search.pins).peek(Kind.GRID, "", kernel.target.grid)
    candidates, held = dict[Key, Memory](), 0
    for name, tensor in kernel.tensors.items():
        key, memory = Key("", Kind.PLACE, name), _sharded(tensor.storage, grid)
        size = tensor_l1_bytes(replace(tensor.storage, memory=memory), kernel.target)
        if tensor.role.data is Role.TEMPORARY and search.is_open(key):
            search.reasons[key] = "it would leave too little L1 for buffers"
            if size <= _LARGEST_SHARE * search.l1_budget:
                candidates[key], held = memory, held + size
    if candidates and held <= _HARMLESS_SHARE * search.l1_budget:
        in_l1 = search.as_asked(in_dram.answers | candidates)
        if in_l1.cost < in_dram.cost:
            search.reasons |= dict.fromkeys(candidates, compared(in_l1.cost, in_dram.cost, "DRAM"))
            in_l1.improve()
            return in_l1
    in_dram.improve()
    if not candidates or in_dram.cost == float("inf"):
        return in_dram
    # This only prices each temporary, so they need not fit all at once.
    in_l1 = search.as_asked(in_dram.answers | candidates, {key.name for key in candidates})
    in_l1.improve()
    items = [*_stage_items(in_dram, in_l1), *_tensor_items(in_dram, in_l1, candidates)]
    points = [Point(search.l1_budget - budget) for budget in in_dram.budgets]
    budget = search.l1_budget
    while True:
        try:
            chosen = solve(points, items, budget)
        except Infeasible:
            return in_dram
        kept = {key: memory for key, memory in candidates.items() if chosen[f"tensor {key.name}"] == "l1"}
        applied = search.as_asked(in_dram.answers | kept)
        applied.improve()
        if applied.cost < float("inf"):
            break
        budget -= search.l1_budget // 16
    best = min(applied, in_dram, key=lambda staging: staging.cost)
    for key in candidates:
        is_kept = best is applied and key in kept
        reason = (
            compared(applied.cost, in_dram.cost, "DRAM")
            if is_kept
            else "its L1 is worth more to other things"
        )
        search.reasons[key] = reason
    return best


def _sharded(storage: Storage, grid: tuple[int, int]) -> Memory:
    """By blocks, by rows or by columns: whichever gives the smallest shards."""
    (x, y), width = grid, storage.tile_grid[-1]
    height = storage.pages // width
    shapes = [
        (ceil_div(height, down), ceil_div(width, across))
        for down, across in ((y, x), (x, y), (x * y, 1), (1, x * y))
    ]
    return Memory(True, Shards(min(shapes, key=lambda shape: shape[0] * shape[1]), grid))


def _stage_items(in_dram: Staging, in_l1: Staging) -> list[Item]:
    """Each stage's plans that no other beats in both time and L1, with every temporary in DRAM."""
    items: list[Item] = []
    for n, (search, lean) in enumerate(zip(in_dram.searches, in_l1.trials, strict=True)):
        search.trials.try_(lean.answers)
        front: list[Trial] = []
        for trial in sorted(search.trials.done.values(), key=lambda trial: trial.cost):
            if trial.fits(in_dram.budgets[n]) and (not front or trial.l1_bytes < front[-1].l1_bytes):
                front.append(trial)
        options = [Option(str(k), trial.cost, {n: trial.l1_bytes}) for k, trial in enumerate(front)]
        items.append(Item(f"stage {n}", options))
    return items


def _tensor_items(in_dram: Staging, in_l1: Staging, candidates: dict[Key, Memory]) -> list[Item]:
    """What L1 saves a stage is put down to its temporaries in proportion to their sizes."""
    kernel, names = in_dram.kernel, [key.name for key in candidates]
    savings = dict.fromkeys(names, 0.0)
    for search, lean in zip(in_dram.searches, in_l1.trials, strict=True):
        same_in_dram = search.trials.try_(lean.answers) or lean
        sizes = {
            name: kernel.tensors[name].storage.bytes
            for name in tensors_of(search.trials.stage)
            if name in names
        }
        for name, size in sizes.items():
            saved = same_in_dram.cost - lean.cost
            savings[name] += max(0.0, saved) * size / sum(sizes.values())
    spans, items = lifetimes(kernel), list[Item]()
    for key, memory in candidates.items():
        size = tensor_l1_bytes(replace(kernel.tensors[key.name].storage, memory=memory), kernel.target)
        stay, go = Option("l1", 0.0, dict.fromkeys(spans[key.name], size)), Option("dram", savings[key.name])
        items.append(Item(f"tensor {key.name}", [go, stay]))
    return items
