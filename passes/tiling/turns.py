"""Shares a stage's shuffles and look-ups between the two data movers."""

from __future__ import annotations

from collections import Counter

from tkc.base.placement import Thread

_LIGHT = 700
"""Cycles for a tile of the result. A data mover with no more to do keeps up with DRAM."""


class Turns:
    """Counts each one's work. If one has much more, each takes half of that for every block."""

    def __init__(self, shared: Thread | None = None) -> None:
        self.shared = shared
        """Whose work is shared."""
        self.busiest: Thread | None = None
        self._cycles, self._turn = Counter[Thread](), shared

    def start(self, turn: Thread) -> None:
        self._cycles, self._turn = Counter[Thread](), turn

    @property
    def idlest(self) -> Thread:
        return min((Thread.READER, Thread.WRITER), key=self._cycles.__getitem__)

    def give(self, usual: Thread, cycles: float) -> Thread:
        """The data mover for some work, which is the `usual` one unless it is the other's turn."""
        self._cycles[usual] += round(cycles)
        return self._turn if usual is self.shared and self._turn is not None else usual

    def finish(self, tiles: int) -> None:
        """After a block of so many."""
        for mover, cycles in self._cycles.most_common(1):
            if cycles > 2 * (self._cycles.total() - cycles) + _LIGHT * tiles:
                self.busiest = mover
