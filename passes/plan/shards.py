"""Plans that give each core the work of its own shard, so that `use-shards` can leave that where it lies."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

from tkc.base.formats import ceil_div
from tkc.base.schedule import Key, Kind, Spread
from tkc.base.schedule.choices import Deal
from tkc.dialects.records import Storage
from tkc.passes.base import tensors_of
from tkc.passes.plan.space import Space
from tkc.passes.tiling.outline import Answers

_LARGEST_BLOCKS = 1024, 16
"""In tiles: all of a shard, for a stage that needs no other buffers, and then parts of it."""


def following_shards(space: Space) -> Iterator[Answers]:
    """For each way in which the stage's tensors are sharded, the largest tensor's first."""
    tensors = space.trials.kernel.tensors
    storages = [tensors[name].storage for name in tensors_of(space.trials.stage)]
    sharded = [each for each in storages if each.has_plain_shards and not each.memory.is_stream]
    ways = {(each.memory, each.tile_grid): each for each in sorted(sharded, key=lambda each: -each.bytes)}
    for storage in list(ways.values())[:2]:
        for largest in _LARGEST_BLOCKS:
            if (answers := _following(space, storage, largest)) is not None:
                yield answers


def _following(space: Space, storage: Storage, largest: int) -> Answers | None:
    shards = storage.memory.shards
    assert shards is not None
    *batch, height, width = storage.tile_grid
    rows, cols = min(shards.tiles[0], math.prod(batch) * height), min(shards.tiles[1], width)
    loops = {name: length for name, length in space.survey.parallel.items() if length > 1}
    down = _loop_of(space, storage, -2) if height > 1 else None
    across = _loop_of(space, storage, -1) if width > 1 else None
    outer = tuple(name for name in loops if name not in space.survey.blocked or name == down)
    bands, strips = ceil_div(math.prod(batch) * height, rows), ceil_div(width, cols)
    if (strips > 1 and across not in loops) or (bands > 1 and not outer) or across in outer:
        return None
    last = (across,) if across is not None else ()
    spread = Spread(all=outer) if strips == 1 else Spread(all=last) if bands == 1 else Spread(x=last, y=outer)
    block_cols = _divisor(cols, largest)
    block_rows = math.gcd(rows, height) if math.prod(batch) > 1 else rows
    block_rows = _divisor(block_rows, max(1, largest // block_cols))
    answers: dict[Key, Hashable] = dict(space.seed(spread, min(largest, _LARGEST_BLOCKS[-1])))
    for name, size in ((down, block_rows), (across, block_cols)):
        if name is not None:
            answers[space.key(Kind.BLOCK, name)] = size
    grid = min(shards.grid[0], bands * strips), ceil_div(bands * strips, shards.grid[0])
    return answers | {space.key(Kind.GRID): grid, space.key(Kind.DEAL): Deal.BAND}


def _loop_of(space: Space, storage: Storage, axis: int) -> str | None:
    """The blocked loop that runs along one of a tensor's last two axes: by its name, or else its length."""
    dims, blocked = storage.tensor.dims, space.survey.blocked
    if len(dims) >= -axis and dims[axis].name in blocked:
        return dims[axis].name
    loops = [*(name for name in space.survey.parallel if name in blocked), *blocked]
    alike = [name for name in dict.fromkeys(loops) if blocked[name] == storage.tile_grid[axis]]
    return alike[axis if len(alike) > 1 and axis == -1 else 0] if alike else None


def _divisor(size: int, most: int) -> int:
    return max(n for n in range(1, min(size, most) + 1) if size % n == 0)
