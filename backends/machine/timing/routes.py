"""Where cores and banks sit on the torus, and which links a packet crosses.

Each NoC is a torus of one-way links. NoC 0 goes right and then down, and NoC 1 up and then left. The banks
stand in two columns. A read's data on NoC 0 leaves along its bank's own row, but on NoC 1 it first travels up
the bank's column, which half of the banks or more share. Writes are the mirror image.
"""

from collections.abc import Container
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tkc.base.targets import Position, Target

Core = tuple[int, int]
"""A worker's logical (x, y)."""

Endpoint = int | Core
"""A DRAM bank's number, or a core's L1."""

Rect = tuple[int, int, int, int]
"""The cores from (x0, y0) to (x1, y1), inclusive."""

Places = tuple[NDArray[np.int64], NDArray[np.int64]]
"""The x and the y of many cores."""

NOCS = (0, 1)
_X, _Y = 0, 1


class Link(NamedTuple):
    """The one-way wire between two neighbouring routers."""

    noc: int
    source: Position
    destination: Position


class Tree(NamedTuple):
    """The way that a multicast takes."""

    links: list[Link]
    depth: int  # hops along its longest branch


def noc_at(core: Core, usual: int, crossed: Container[int]) -> int:
    """The NoC of a data mover that has the `usual` one outside the `crossed` columns."""
    return usual ^ (core[0] in crossed)


def position(target: Target, endpoint: Endpoint, noc: int = 0) -> Position:
    """The router of a core or a bank. A bank may have a different one on each NoC."""
    if isinstance(endpoint, int):
        return target.noc.bank_positions[noc][endpoint]
    x, y = endpoint
    return target.noc.worker_columns[x], target.noc.worker_rows[y]


def route(target: Target, noc: int, source: Position, destination: Position) -> list[Link]:
    """NoC0 goes right and then down; NoC1 goes up and then left."""
    first, second = (_X, _Y) if noc == 0 else (_Y, _X)
    corner = (destination[_X], source[_Y]) if noc == 0 else (source[_X], destination[_Y])
    return _leg(target, noc, source, corner, first) + _leg(target, noc, corner, destination, second)


def hops(target: Target, noc: int, source: Position, destination: Position) -> int:
    """The length of a route."""
    return sum(_distance(target, noc, source, destination, axis) for axis in (_X, _Y))


def round_trip_hops(target: Target, here: Position, there: Position) -> int:
    """A reply uses the same one-way rings, so a round trip circles each axis that it moves along."""
    return sum(target.noc.torus[axis] for axis in (_X, _Y) if here[axis] != there[axis])


def busiest_link(target: Target, noc: int, sources: Places, destinations: Places) -> int:
    """The most packets that cross one link, if one goes from each of those cores to its counterpart."""
    lines = np.array(target.noc.worker_columns), np.array(target.noc.worker_rows)
    starts, ends = (
        [line[each] for line, each in zip(lines, side, strict=True)] for side in (sources, destinations)
    )
    most = 0
    for axis, size in enumerate(target.noc.torus):
        is_first_leg = axis == (_X if noc == 0 else _Y)
        ring = (starts if is_first_leg else ends)[1 - axis]
        first, last = (_heading(noc) * each[axis] % size for each in (starts, ends))
        # Along each ring, the load rises where packets join it, and falls where they leave.
        links = target.noc.torus[1 - axis] * size
        changes = np.bincount(ring * size + first, minlength=links) - np.bincount(
            ring * size + last, minlength=links
        )
        wrapping = np.bincount(ring[last < first], minlength=links // size)
        most = max(most, int((changes.reshape(-1, size).cumsum(axis=1).max(axis=1) + wrapping).max()))
    return most


def multicast_tree(target: Target, noc: int, sender: Core, rect: Rect) -> Tree:
    """Along the sender's row to the rectangle's first column, along that column, then along each row."""
    source = position(target, sender)
    low, high = position(target, rect[:2]), position(target, rect[2:])
    start, end = (low, high) if noc == 0 else (high, low)
    corner = (start[_X], source[_Y])
    links = _leg(target, noc, source, corner, _X)
    links += _leg(target, noc, corner, start, _Y)
    links += _leg(target, noc, start, end, _Y)
    for y in range(low[_Y], high[_Y] + 1):
        links += _leg(target, noc, (start[_X], y), end, _X)
    depth = hops(target, noc, source, start) + hops(target, noc, start, end)
    return Tree(list(dict.fromkeys(links)), depth)


def all_links(target: Target) -> list[Link]:
    """Each router has one link out along each axis, on each NoC."""
    return [
        Link(noc, router, _moved(target.noc.torus, noc, router, axis, 1))
        for noc in NOCS
        for router in routers(target)
        for axis in (_X, _Y)
    ]


def routers(target: Target) -> list[Position]:
    width, height = target.noc.torus
    return [(x, y) for y in range(height) for x in range(width)]


def _leg(target: Target, noc: int, source: Position, towards: Position, axis: int) -> list[Link]:
    """The links from `source` along one axis, until level with `towards`."""
    length = _distance(target, noc, source, towards, axis)
    return list(_ring(target.noc.torus, noc, source, axis)[:length])


@cache
def _ring(torus: tuple[int, int], noc: int, source: Position, axis: int) -> tuple[Link, ...]:
    """The links from `source` once round the torus."""
    stops = [_moved(torus, noc, source, axis, steps) for steps in range(torus[axis] + 1)]
    return tuple(Link(noc, here, there) for here, there in pairwise(stops))


def _distance(target: Target, noc: int, source: Position, destination: Position, axis: int) -> int:
    return _heading(noc) * (destination[axis] - source[axis]) % target.noc.torus[axis]


def _moved(torus: tuple[int, int], noc: int, router: Position, axis: int, steps: int) -> Position:
    moved = (router[axis] + _heading(noc) * steps) % torus[axis]
    return (moved, router[_Y]) if axis == _X else (router[_X], moved)


def _heading(noc: int) -> int:
    return 1 if noc == 0 else -1
