"""How many cores each stage of a pipeline gets, and how many slots each of its rings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tkc.base.formats import ceil_div
from tkc.dialects import tile
from tkc.passes.device.streams import DEFAULT_SLOTS
from tkc.passes.device.streams.graph import Pipeline
from tkc.passes.device.streams.team import peers, wraps

Sizes = tuple[int, ...]
"""The cores of each stage."""

_PEER_COST = 0.003
"""The share of the time charged for each further peer, which is one more test in every handshake."""


def balanced(
    costs: Sequence[float],
    units: int,
    cores: int,
    pinned: Sequence[int | None],
    allows: Callable[[Sizes], bool],
) -> list[Sizes]:
    """Ways to share the cores, fastest first. `costs` is each stage's time for one unit on one core.

    If `allows` refuses them all, the smallest is returned, so that using it gives the reason.
    """
    found = {sizes for step in range(1, cores + 1) for sizes in _growing(costs, units, cores, pinned, step)}

    def rank(sizes: Sizes) -> tuple[float, int, Sizes]:
        most_peers = max(sizes) // math.gcd(*sizes)
        return _finish(costs, units, sizes) * (1 + _PEER_COST * most_peers), sum(sizes), sizes

    ranked = sorted(filter(allows, found), key=rank)
    return ranked or [tuple(min(units, size or 1) for size in pinned)]


def _growing(
    costs: Sequence[float], units: int, cores: int, pinned: Sequence[int | None], step: int
) -> Iterator[Sizes]:
    """Gives the slowest stage `step` more cores, again and again. A common factor keeps peers few."""
    sizes = [min(units, size or step) for size in pinned]
    while sum(sizes) <= cores:
        yield tuple(sizes)
        can_grow = [n for n, size in enumerate(sizes) if pinned[n] is None and size + step <= units]
        if not can_grow:
            return
        sizes[max(can_grow, key=lambda n: costs[n] / sizes[n])] += step


def _finish(costs: Sequence[float], units: int, sizes: Sizes) -> float:
    """The slowest stage's rounds, and one unit's way through the others."""
    return sum(costs) + max(
        cost * (ceil_div(units, size) - 1) for cost, size in zip(costs, sizes, strict=True)
    )


def slots_for(pipeline: Pipeline[tile.StageOp], sizes: Sizes, units: int) -> dict[str, int]:
    """Where paths reconverge, the short one must hold every unit that is under way on the long one: on
    each of its cores one being worked on, and one coming or going."""
    slots: dict[str, int] = {}
    for link in pipeline.streams:
        under_way = 2 * sum(sizes[n] for n in pipeline.between(link.writer, link.reader))
        wanted = DEFAULT_SLOTS + ceil_div(under_way, sizes[link.writer])
        slots[link.tensor] = max(slots.get(link.tensor, 1), min(wanted, ceil_div(units, sizes[link.writer])))
    return slots


def semaphores_for(
    pipeline: Pipeline[tile.StageOp], sizes: Sizes, units: int, slots: Mapping[str, int]
) -> int:
    """The most that one stage waits on."""
    counts = [0] * len(sizes)
    for link in pipeline.streams:
        producers, consumers = sizes[link.writer], sizes[link.reader]
        counts[link.reader] += peers(producers, consumers)
        counts[link.writer] += peers(consumers, producers) * wraps(units, producers, slots[link.tensor])
    for link in pipeline.overwritten:
        counts[link.writer] += peers(sizes[link.reader], sizes[link.writer])
    return max(counts)
