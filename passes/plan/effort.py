"""How long a stage is searched, which grows with the work in it."""

from __future__ import annotations

import math
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.base.formats import TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import enclosing, tensor_of


class Effort(NamedTuple):
    plans: int
    """How many to lower."""
    engine_steps: int

    def for_share(self, share: float) -> Effort:
        """For a stage that takes this share of its kernel's time."""
        plans, steps = self.plans * min(1, math.sqrt(2 * share)), self.engine_steps * share**0.75
        return Effort(max(_LEAST.plans, int(plans)), int(steps))


_LEAST = Effort(3, 0)
_BY_TILE_OPERATIONS = (
    (16, _LEAST),
    (400, Effort(20, 40_000)),
    (100_000, Effort(48, 100_000)),
    (math.inf, Effort(80, 250_000)),
)
_FEW_STAGES = 2
_USUAL_OPS = 48
"""A longer stage is slower to lower, so fewer of its plans are."""
_ELEMENTWISE_PLANS = 8
"""With nothing reduced, shared or sliced, there is little to choose."""
_ELEMENTWISE = tile.StageOp | tile.LoadOp | tile.MapOp | tile.ConstantOp | tile.ScalarOp | tile.StoreOp


def effort_for(stage: tile.StageOp, stages: int) -> Effort:
    """Among many stages, a small one is not worth a search."""
    work = _tile_operations(stage)
    level = next(n for n, (most, _) in enumerate(_BY_TILE_OPERATIONS) if work <= most)
    plans, steps = _BY_TILE_OPERATIONS[0 if stages > _FEW_STAGES and level == 1 else level][1]
    ops = list(stage.walk())
    if all(isinstance(op, _ELEMENTWISE) for op in ops) and not _broadcasts(ops):
        plans = min(plans, _ELEMENTWISE_PLANS)
    share = min(1, _USUAL_OPS / len(ops)) ** 2
    return Effort(max(_LEAST.plans, int(plans * share)), int(steps * share))


def _broadcasts(ops: list[Operation]) -> bool:
    return len({tensor_of(op.result).shape for op in ops if isinstance(op, tile.LoadOp)}) > 1


def _tile_operations(stage: tile.StageOp) -> int:
    total = 0
    for op in stage.walk():
        if isinstance(op, tile.StoreOp | tile.MatmulOp | tile.MapOp | tile.ReduceOp):
            tiles = tensor_of(
                op.operands[0] if isinstance(op, tile.StoreOp | tile.ReduceOp) else op.result
            ).tiles
            depth = ceil_div(tensor_of(op.lhs).shape[-1], TILE) if isinstance(op, tile.MatmulOp) else 1
            total += tiles * depth * _scalar_rounds(op)
    return total * stage.times


def _scalar_rounds(op: tile.StoreOp | tile.MatmulOp | tile.MapOp | tile.ReduceOp) -> int:
    loops = (loop for loop in enclosing(op, tile.LoopOp) if loop.blocks is None)
    return math.prod(loop.stop.data.constant or 1 for loop in loops)
