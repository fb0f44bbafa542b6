"""`allocate`: numbers for buffers and semaphores, and places in L1."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import cb, semaphore, tile
from tkc.dialects.attributes import CountAttr
from tkc.passes.base import ProgramPass


@dataclass(frozen=True)
class Allocate(ProgramPass):
    """Buffers lie end to end in the order of their numbers, as tt-metal lays them out. Every core has them
    all, so a multicast lands at the same address everywhere."""

    name = "allocate"

    def rewrite(self, program: tile.ProgramOp) -> None:
        offset = 0
        for number, buffer in enumerate(cb.buffers_of(program).values()):
            buffer.number, buffer.offset = CountAttr(number), CountAttr(offset)
            offset += buffer.bytes
        for number, declaration in enumerate(semaphore.semaphores_of(program).values()):
            declaration.number = CountAttr(number)
