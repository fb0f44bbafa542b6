"""The shards that a temporary would have in L1, and which temporaries have them while cuts are compared."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tkc.backends.machine.engine.memory import map_l1, tensor_l1_bytes, through_rounds
from tkc.base.formats import ceil_div
from tkc.base.placement import Memory, Shards
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.dialects.records import Storage
from tkc.passes.base import TAKES_SCORES
from tkc.passes.tensor.partition import Cut, Part

LIKELY_SHARE = 0.4
"""Temporaries that together take no more of L1 than this nearly always end up there."""

_BESIDE_SCORES = 1 / 16
"""The share of L1 that one temporary of a stage with scores may take."""


def place(name: str) -> Key:
    return Key("", Kind.PLACE, name)


def goes_through_scores(part: Part) -> bool:
    """Such a stage does far more work for each byte than DRAM can hold up, and needs its L1 for blocks."""
    return any(TAKES_SCORES in op.attributes for op in part.ops)


def in_shards(cut: Cut, pins: Schedule) -> dict[str, Storage]:
    """Each temporary whose place is the planner's to choose."""
    grid = Choices(pins).peek(Kind.GRID, "", cut.graph.kernel.target.grid)
    with_products = (part for part in cut.parts if any(ops_in(op, tile.MatmulOp) for op in part.ops))
    multiplied = {cut.twins.get(name, name) for part in with_products for name in cut.tensors_of(part)}
    beside_scores = {name for part in filter(goes_through_scores, cut.parts) for name in cut.tensors_of(part)}
    most = _BESIDE_SCORES * cut.graph.kernel.target.l1_bytes * math.prod(grid)
    return {
        name: replace(storage, memory=_sharded(storage, grid, name in multiplied))
        for name, storage in cut.storages.items()
        if name not in cut.arguments
        and name not in cut.twins
        and pins.find(place(name)) is None
        and (name not in beside_scores or storage.bytes <= most)
    }


def held_by(cut: Cut, sharded: Mapping[str, Storage]) -> int:
    """The most L1 that they and their twins take at once."""
    twins = {second: sharded[first] for second, first in cut.twins.items() if first in sharded}
    uses = through_rounds([*map(cut.tensors_of, cut.parts)], [part.rounds for part in cut.parts])
    return max(map_l1({**sharded, **twins}, (), uses, cut.graph.kernel.target).held, default=0)


def likely_places(cut: Cut, pins: Schedule, l1_budget: int) -> dict[str, Memory]:
    """Those up to some size are in L1, so that equal layers are treated alike."""
    sharded, target = in_shards(cut, pins), cut.graph.kernel.target
    sizes, places = {n: tensor_l1_bytes(each, target) for n, each in sharded.items()}, dict[str, Memory]()
    for most in sorted(set(sizes.values()), reverse=True):
        small = {name: storage for name, storage in sharded.items() if sizes[name] <= most}
        if held_by(cut, small) <= LIKELY_SHARE * l1_budget:
            places = {name: storage.memory for name, storage in small.items()}
            break
    return dict.fromkeys(sharded, Memory()) | places


def _sharded(storage: Storage, grid: tuple[int, int], meets_products: bool) -> Memory:
    """By blocks, by rows or by columns: whichever gives the smallest shards. Only products want blocks."""
    (x, y), width = grid, storage.tile_grid[-1]
    height = storage.pages // width
    shapes = [
        (ceil_div(height, down), ceil_div(width, across))
        for down, across in ((y, x) if meets_products else (x * y, 1), (y, x), (x, y), (x * y, 1), (1, x * y))
    ]
    return Memory(True, Shards(min(shapes, key=lambda shape: shape[0] * shape[1]), grid))
