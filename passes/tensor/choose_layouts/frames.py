"""A frame lays the elements of a shape out anew: its axes are cut into digits, which are then regrouped."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tkc.base.formats import TILE
from tkc.base.schedule.choices import Arrangement
from tkc.dialects.builder.values import Dims
from tkc.dialects.index import Expr, along, axis, delinearise, linearise
from tkc.dialects.numbers import MAX_RANK
from tkc.dialects.records import Dim
from tkc.dialects.tile.values import Index

_LONGEST_AXIS = 1 << 22
"""A view is tried at every place along an axis, to see where it cuts that."""


class Digit(NamedTuple):
    """The part `(i // stride) % size` of a place along an axis."""

    axis: int
    stride: int = 1
    size: int = 0
    """0 for a whole axis, of whatever size a value has."""

    def of(self, dims: Dims) -> int:
        return 1 if dims[self.axis].is_unit else self.size or dims[self.axis].size


Group = tuple[Digit, ...]


@dataclass(frozen=True)
class Frame:
    """Each group of digits is an axis. It serves any value of the shape's rank that broadcasts to that."""

    arrangement: Arrangement
    groups: tuple[Group, ...]
    known: Dims = ()
    """Axes whose names a new one takes if it has the same size and place, so that their loops agree."""

    def dims(self, dims: Dims, space: Dims) -> Dims:
        """Of a value in the frame. One that varies along a part of a group is repeated along the rest."""
        return tuple(self._dim(n, dims, space) for n in range(-len(self.groups), 0))

    def _dim(self, n: int, dims: Dims, space: Dims) -> Dim:
        group = self.groups[n]
        if all(digit.of(dims) == 1 for digit in group):
            return Dim(1)
        long = [digit for digit in group if digit.of(space) > 1 or digit.of(dims) > 1]
        if len(long) == 1 and not long[0].size:
            return dims[long[0].axis]
        size = math.prod(digit.of(space) for digit in long)
        if len(self.known) >= -n and self.known[n].size == size:
            return self.known[n]
        names = (f"{space[each.axis].name}{f'.by{each.stride}' * bool(each.size)}" for each in long)
        return Dim(size, "_".join(names))

    def fills(self, dims: Dims, space: Dims) -> bool:
        """Whether a value needs no repeating."""
        return math.prod(dim.size for dim in self.dims(dims, space)) == math.prod(dim.size for dim in dims)

    def inward(self, dims: Dims, space: Dims) -> Index:
        """The element of a value at each place in the frame."""
        index = [Expr()] * len(dims)
        for n, group in enumerate(self.groups):
            sizes = [max(digit.of(space), digit.of(dims)) for digit in group]
            for digit, place in zip(group, delinearise(along(n), sizes), strict=True):
                index[digit.axis] += place * digit.stride * (digit.of(dims) > 1)
        return tuple(index)

    def outward(self, dims: Dims) -> Index:
        """Where each element of a value that fills the frame is in it."""

        def place(digit: Digit) -> Expr:
            if digit.of(dims) == 1:
                return Expr()
            return along(digit.axis) // digit.stride % digit.size if digit.size else along(digit.axis)

        return tuple(linearise(map(place, group), (d.of(dims) for d in group)) for group in self.groups)

    def without(self, groups: Collection[int]) -> Frame:
        """For what is left once those are reduced: the other digits of their axes close up."""
        gone = [digit for n in groups for digit in self.groups[n]]

        def closed(digit: Digit) -> Digit:
            below = (each.size for each in gone if each.axis == digit.axis and each.stride < digit.stride)
            return digit._replace(stride=digit.stride // math.prod(below))

        kept = (() if n in groups else tuple(map(closed, group)) for n, group in enumerate(self.groups))
        return Frame(self.arrangement, tuple(kept))

    def within(self, axes: Collection[int], space: Dims) -> list[int]:
        """The groups that have digits of those axes only."""
        long = ([digit for digit in group if digit.of(space) > 1] for group in self.groups)
        return [n for n, group in enumerate(long) if group and all(digit.axis in axes for digit in group)]


def folded(space: Dims) -> Iterator[Frame]:
    """Batch axes join the rows, or become the rows once both of a small matrix's axes are the columns."""
    whole = [Digit(n) for n in range(len(space))]
    for first in range(len(space) - 2):
        if not space[first].is_unit:
            groups = *((digit,) for digit in whole[:first]), tuple(whole[first:-1]), (whole[-1],)
            yield Frame(Arrangement.FOLDED, groups)
    if len(space) > 2 and all(1 < dim.size < TILE for dim in space[-2:]):
        yield Frame(Arrangement.FOLDED, (*((digit,) for digit in whole[:-2]), tuple(whole[-2:])))


def like_other_side(index: Index, result: Dims, source: Dims, is_into: bool) -> Iterator[Frame]:
    """For a view that only regroups digits, and leads `is_into` the space or else out of it. Both frames have
    the tiles of its other side. One also has that side's batch axes, and the other a batch axis a digit."""
    pairs = _digits_of(index, result, source)
    space, other = (result, source) if is_into else (source, result)
    if pairs is None or len(other) < 2:
        return
    pairs = [pair if is_into else pair[::-1] for pair in pairs]
    pairs.sort(key=lambda pair: (pair[1].axis, -pair[1].stride))
    by_axis = {
        n: tuple(own._replace(size=0) if own.size == space[own.axis].size else own for own, _ in group)
        for n, group in groupby(pairs, lambda pair: pair[1].axis)
    }
    groups = [by_axis.get(n, ()) for n in range(len(other))]
    *batch, rows, cols = groups
    apart = [(digit,) for group in (*batch, rows[:-1], cols[:-1]) for digit in group]
    if len(apart) + 2 <= MAX_RANK:
        yield Frame(Arrangement.SPLIT, (*apart, rows[-1:], cols[-1:]), other[-2:])
    yield Frame(Arrangement.MERGED, tuple(groups), other)


def _digits_of(index: Index, result: Dims, source: Dims) -> list[tuple[Digit, Digit]] | None:
    """Each digit of a view's result, with the digit of its source that it is."""
    pairs: list[tuple[Digit, Digit]] = []
    origin = {axis(n): 0 for n in range(len(result))}
    if not index or any(not expr.variables <= origin.keys() for expr in index):
        return None
    for n, dim in enumerate(result):
        stride = 1
        while stride < dim.size <= _LONGEST_AXIS:
            places = np.arange(0, dim.size, stride)
            found = np.array([expr.evaluate(origin | {axis(n): places}) + 0 * places for expr in index])
            moving = np.flatnonzero(found[:, 1])
            is_even = (found == found[:, 1:2] * np.arange(len(places))).all(axis=0)
            size = len(places) if is_even.all() else int(is_even.argmin())
            if len(moving) != 1 or size < 2 or len(places) % size:
                return None
            pairs.append((Digit(n, stride, size), Digit(int(moving[0]), int(found[moving[0], 1]), size)))
            stride *= size
    sides = zip((result, source), zip(*pairs, strict=True), strict=False)
    return pairs if pairs and all(_cover(digits, dims) for dims, digits in sides) else None


def _cover(digits: Sequence[Digit], dims: Dims) -> bool:
    """Whether each axis is made of just its digits."""
    for n, dim in enumerate(dims):
        own = [Digit(n, 1, 1), *sorted(digit for digit in digits if digit.axis == n), Digit(n, dim.size)]
        if any(low.stride * low.size != high.stride for low, high in pairwise(own)):
            return False
    return True
