"""How the ops of a loop's body depend on what it carries."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import label_of, reached, tensor_of
from tkc.passes.base import behind_views, outer_operands, producer

_MOST_TILES = 1 << 17
"""Of one value in all rounds together: half a gigabyte in f32."""


class Flow:
    def __init__(self, loop: tile.LoopOp) -> None:
        self.loop = loop
        self.dependent = set[SSAValue](loop.body.block.args)
        self.independent: list[Operation] = []
        """Those that could be done for all rounds before the first, in order."""
        for op in loop.body.ops:
            if isinstance(op, tile.MathOp) and self.dependent.isdisjoint(outer_operands(op)):
                self.independent.append(op)
            else:
                self.dependent.update(op.results)

    def behind(self, ops: Iterable[Operation | None]) -> set[Operation]:
        """Those of `ops` that are in the body, and all there that they take their operands from."""

        def inside(ops: Iterable[Operation | None]) -> list[Operation]:
            return [op for op in ops if op is not None and op.parent is self.loop.body.block]

        return reached(inside(ops), lambda op: inside(map(producer, op.operands)))

    def fits_all_rounds(self, op: Operation) -> bool:
        """Whether it is never stored, or would be small enough."""
        is_light = isinstance(op, tile.MapOp | tile.ViewOp | tile.IotaOp)
        return is_light or tensor_of(op.results[0]).tiles * self.loop.stop.data.offset <= _MOST_TILES


def state_name(loop: tile.LoopOp, n: int) -> str:
    """The variable that a loop carries. The front end numbers its later bindings."""
    label = label_of(behind_views(tile.yielded(loop.body)[n]) or loop)
    return re.sub(r"(_\d+)*(\..*)?$", "", label) or "carried"
