"""The tiles in each core's circular buffers."""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine import Core
from tkc.backends.numpy import tiles
from tkc.backends.numpy.memory import poisoned
from tkc.base.diagnostics import error
from tkc.base.formats import TILE
from tkc.base.rounding import Array
from tkc.dialects import cb, tile
from tkc.dialects.base import span_of
from tkc.dialects.records import Access, Shape


class Buffers:
    def __init__(self, program: tile.ProgramOp) -> None:
        self.declarations = cb.buffers_of(program)
        self._contents: dict[tuple[Core, str], Array] = {}

    def of(self, core: Core, name: str) -> Array:
        if (core, name) not in self._contents:
            declaration = self.declarations[name]
            self._contents[core, name] = poisoned(
                (declaration.tiles.data, TILE, TILE), declaration.dtype.data
            )
        return self._contents[core, name]

    def slots(
        self, op: Operation, window: Access, start: int, shape: Shape, variables: tiles.Variables
    ) -> Array:
        """The slot of each tile of a block, in a window that begins at the slot `start`."""
        (position,) = tiles.for_tiles(window.index, shape, variables)
        return self.checked(op, window.symbol, np.full(shape, start) + position)

    def checked(self, op: Operation, name: str, slots: Array) -> Array:
        capacity = self.declarations[name].tiles.data
        numbers: list[Any] = slots.ravel().tolist()
        if numbers and not 0 <= min(numbers) <= max(numbers) < capacity:
            message = f"this uses slots {min(numbers)} to {max(numbers)} of `{name}`, which has {capacity}"
            raise error(message, span_of(op), "a window does not wrap round its buffer's end")
        return slots
