"""The tiles of a window that an op touches, as the bits of an integer."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import Integers
from tkc.backends.machine.engine.state import Variables
from tkc.dialects.index import TILE_COL, TILE_K, TILE_ROW
from tkc.dialects.records import Access, Shape

_EVERYTHING = -1


def block(shape: Shape, depth: int = 1) -> dict[str, int]:
    return {TILE_ROW: shape.rows, TILE_COL: shape.cols, TILE_K: depth}


class Footprint:
    """An access, with the extent of each variable that the op itself runs through."""

    def __init__(self, op: Operation, access: Access, extents: Mapping[str, int], capacity: int) -> None:
        self.op, self.buffer = op, access.symbol
        self._position, self._capacity = access.position, capacity
        own = [name for name in extents if name in self._position.variables]
        self._own = dict(zip(own, np.indices([extents[name] for name in own], sparse=True), strict=True))
        self._outer = sorted(self._position.variables.difference(own))
        self._masks: dict[tuple[int, ...], int] = {}

    def positions(self, variables: Variables) -> Integers:
        return np.asarray(self._position.evaluate({**variables, **self._own}))

    def mask(self, variables: Variables) -> int:
        """If any tile is outside the buffer, all bits are set, and so no window holds them."""
        key = tuple([variables[name] for name in self._outer]) if self._outer else ()
        if (mask := self._masks.get(key)) is None:
            positions = self.positions(variables)
            mask = _EVERYTHING
            if positions.min() >= 0 and positions.max() < self._capacity:
                mask = sum(1 << position for position in set(positions.ravel().tolist()))
            self._masks[key] = mask
        return mask
