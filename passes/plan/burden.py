"""About the least that the busiest core must do under a spread, which is known before any tiling."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple, cast

from xdsl.ir import SSAValue

from tkc.base.formats import TILE, Fidelity, ceil_div
from tkc.base.schedule import Kind, Spread
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, ops_in, tensor_of
from tkc.dialects.dst.vector_loop import TILE_VECTORS
from tkc.dialects.index import axis
from tkc.passes.plan.space import Space
from tkc.passes.tiling.outline import Answers

_MOST_NEEDS = 4
"""Of one value. Leaving out the others only makes a burden lighter."""


class _Reach(NamedTuple):
    """What the stores need of one axis of a value."""

    loops: frozenset[str]
    """The parallel loops that it changes with."""
    size: int


_Need = tuple[_Reach, ...]
_Cycles = Counter[frozenset[str]]
"""By the loops that the work changes with. Cores that differ only in other loops all do the same."""


class Burdens:
    def __init__(self, space: Space) -> None:
        self.space, target = space, space.trials.target
        self._computing, self._reading = _Cycles(), _Cycles()
        fidelity = cast(Fidelity, space.defaults.get(space.key(Kind.FIDELITY), Fidelity.LOFI))
        for value, need in self._needs():
            op, loops = value.owner, frozenset[str]().union(*(each.loops for each in need))
            tiles = math.prod(each.size for each in need) / TILE**2
            if isinstance(op, tile.LoadOp):
                self._reading[loops] += round(tiles * dtype_of(value).tile_bytes / target.noc.link_bytes)
            elif isinstance(op, tile.MapOp):
                self._computing[loops] += round(tiles * op.routine.least_cycles * TILE_VECTORS)
            elif isinstance(op, tile.MatmulOp) and op.fast_operand is None:
                depth = ceil_div(tensor_of(op.lhs).shape[-1], TILE)
                self._computing[loops] += round(
                    tiles * depth * fidelity.phases * target.compute.matmul_phase_cycles
                )

    def of(self, spread: Spread, blocks: Answers | None = None) -> float:
        """In cycles, with the smallest blocks unless others are given. 0 if there is no telling."""
        space, counts = self.space, self._counts(blocks or {})

        def share(loops: frozenset[str]) -> float:
            part = 1.0
            for group, cores in zip(spread, (*space.grid, math.prod(space.grid)), strict=True):
                units = math.prod(counts.get(name, 1) for name in group)
                different = math.prod(counts[name] for name in loops.intersection(group))
                part *= ceil_div(ceil_div(units, cores) * different, units) / different
            return part

        units = self._computing, self._reading
        return max(sum(cycles * share(loops) for loops, cycles in each.items()) for each in units)

    def dealing(self, spread: Spread, blocks: Answers) -> Hashable:
        """Equal for two starts that give every core the same blocks."""
        counts = self._counts(blocks)
        groups = tuple(tuple(name for name in group if counts.get(name, 1) > 1) for group in spread)
        return groups, frozenset(item for item in blocks.items() if item[0].kind is Kind.BLOCK)

    def _counts(self, blocks: Answers) -> dict[str, int]:
        return {
            name: ceil_div(length, cast(int, blocks.get(self.space.key(Kind.BLOCK, name), 1)))
            for name, length in self.space.survey.parallel.items()
        }

    def _needs(self) -> Iterator[tuple[SSAValue, _Need]]:
        """The most that is needed of each value, from the stores backwards."""
        stage, loops = self.space.trials.stage, self.space.survey.parallel
        stored = [op.value for op in ops_in(stage, tile.StoreOp)]
        if self.space.survey.has_source_loops or len(shape := tensor_of(stored[0]).shape) != len(loops):
            return
        needs = defaultdict[SSAValue, dict[_Need, None]](dict)
        for value in stored:
            needs[value][tuple(map(_Reach, (frozenset([name]) for name in loops), shape))] = None
        for op in reversed(list(stage.body.ops)):
            if not op.results or not (own := list(needs[op.results[0]])[:_MOST_NEEDS]):
                continue
            yield op.results[0], min(own, key=lambda need: sum(len(each.loops) for each in need))
            if isinstance(op, tile.MathOp):
                for need in own:
                    for value, inner in _passed_on(op, need):
                        needs[value][inner] = None


def _passed_on(op: tile.MathOp, need: _Need) -> Iterator[tuple[SSAValue, _Need]]:
    whole = (_Reach(frozenset(), dim.size) for dim in op.reduced)
    reaches = {axis(n): each for n, each in enumerate((*need, *whole))}
    for value, index in zip(op.operands, op.reads, strict=True):
        inner: list[_Reach] = []
        for expr, size in zip(index, tensor_of(value).shape, strict=True):
            used = [reaches[name] for name in expr.variables if name in reaches]
            loops = frozenset[str]().union(*(each.loops for each in used))
            inner.append(_Reach(loops, min(size, math.prod(each.size for each in used))))
        yield value, tuple(inner)
