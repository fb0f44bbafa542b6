"""Gathers the overlapping slices of a tensor into rectangles that are each fetched once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple


class Area(NamedTuple):
    """A rectangle of elements."""

    rows: range
    cols: range

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.cols)

    def joined(self, other: Area) -> Area:
        sides = zip(self, other, strict=True)
        return Area(*(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in sides))


class Halos:
    """A rectangle is known only once all its slices have been met, so a stage is tiled again if one grew."""

    def __init__(self) -> None:
        self._areas = defaultdict[Hashable, list[Area]](list)
        self.have_grown = False

    def around(self, origin: Hashable, area: Area) -> Area:
        """What to fetch for `area`, which counts from `origin`."""
        known = self._areas[origin]
        if (whole := next((other for other in known if other.joined(area) == other), None)) is not None:
            return whole
        for other in known:
            if (both := other.joined(area)).size <= other.size + area.size:
                known.remove(other)
                self.have_grown = True
                return self.around(origin, both)
        known.append(area)
        return area
