"""Which reductions may be split over the cores, and which are before any search."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.base.formats import TILE, ceil_div
from tkc.base.schedule import Key, Kind
from tkc.dialects import tile
from tkc.dialects.base import label_of, reached, tensor_of
from tkc.passes.base import producer
from tkc.passes.tensor.spills import spill, values_of
from tkc.passes.tensor.split_reductions import Reduction, parts_label, reduced_steps
from tkc.passes.tiling.running import running_in

_FEWEST_TILES = 4
"""That one part of a split reduction goes through."""

_SURELY_SPLIT = 128
"""Tiles for each tile of the result. One core takes several times as long over them as a split adds."""


class Splits(NamedTuple):
    ways: dict[Key, list[dict[Key, Hashable]]]
    """For each long reduction with too few results to occupy the cores, the most parts first."""
    start: dict[Key, Hashable]
    """Those that are taken at once. Tried one at a time, they would hide each other's gains."""


def splits(kernel: tile.KernelOp, cores: int, cuts: Mapping[Key, bool], fixed: Container[Key]) -> Splits:
    """`cuts` are the spills so far. The `fixed` splits are not the planner's to choose."""
    found = Splits({}, {})
    alike = defaultdict[Hashable, list[Key]](list)
    stored = {op for op in values_of(kernel) if cuts.get(spill(op))}
    # `rescale-sums` has seen to these.
    together = {op for group in running_in(kernel) for op in group.reductions}
    for op in values_of(kernel):
        if (
            op in together
            or not isinstance(op, Reduction)
            or (results := tensor_of(op.result).tiles) > cores // 2
        ):
            continue
        key, partials = Key("", Kind.SPLIT, label_of(op)), Key("", Kind.SPILL, parts_label(label_of(op)))
        steps = math.prod(reduced_steps(op).values())
        tiles = max([steps, *(each // results for each in _inner_sweeps(op, stored))])
        pieces = min(steps, tiles // _FEWEST_TILES)
        if (most := min(cores // results, pieces)) < 2 or key in fixed:
            continue
        counts = [most, max(2, most // 4)]
        if isinstance(op, tile.MatmulOp) and pieces >= cores * results:
            # With a part for each core, no two cores need the same operands.
            counts.append(cores)
        found.ways[key] = [{key: parts, partials: True} for parts in dict.fromkeys(counts)]
        if isinstance(op, tile.ReduceOp) and tiles >= _SURELY_SPLIT:
            found.start.update(found.ways[key][0])
            stored.add(op)
        elif isinstance(op, tile.ReduceOp):
            alike[tensor_of(op.input).shape, op.axes.data].append(key)
    # While one reduction of a row is whole, its stage is on few cores, whatever is done with the others.
    for first, *others in (keys for keys in alike.values() if len(keys) > 1):
        at_once = {key: value for each in (first, *others) for key, value in found.ways[each][0].items()}
        found.ways[first].append(at_once)
    return found


def _inner_sweeps(op: Reduction, stored: Container[Operation]) -> Iterator[int]:
    """The tiles that each reduction or product behind `op` goes through, if it is in the same stage."""

    def makers(each: Operation) -> Iterable[Operation]:
        return (maker for maker in map(producer, each.operands) if maker is not None and maker not in stored)

    for each in reached(makers(op), makers):
        if isinstance(each, tile.MatmulOp):
            yield tensor_of(each.result).tiles * ceil_div(tensor_of(each.lhs).shape[-1], TILE)
        elif isinstance(each, tile.ReduceOp):
            yield tensor_of(each.result).tiles * math.prod(reduced_steps(each).values())
