"""Questions about boxes of elements, which have a range with a positive step along each axis."""

import math
from collections.abc import Sequence
from itertools import pairwise

from tkc.dialects.builder.updates import Box


def overlap(a: Box, b: Box) -> bool:
    return all(map(_meet, a, b))


def _meet(a: range, b: range) -> bool:
    common = math.gcd(a.step, b.step)
    if (b.start - a.start) % common:
        return False
    period = b.step // common
    shared = a.start + a.step * ((b.start - a.start) // common * pow(a.step // common, -1, period))
    low = max(a.start, b.start)
    return low + (shared - low) % (a.step * period) <= min(a[-1], b[-1])


def first_gap(wanted: Box, boxes: Sequence[Box]) -> tuple[int, ...] | None:
    """An element of `wanted` that is in none of the boxes."""
    # Each set of boxes, as bits, that holds some index on the axes so far, with one such index.
    holders: dict[int, tuple[int, ...]] = {(1 << len(boxes)) - 1: ()}
    for axis, span in enumerate(wanted):
        classes = _classes(span, [box[axis] for box in boxes])
        narrowed: dict[int, tuple[int, ...]] = {}
        for bits, index in holders.items():
            for other, position in classes.items():
                narrowed.setdefault(bits & other, (*index, position))
        holders = narrowed
    return holders.get(0)


def _classes(wanted: range, ranges: Sequence[range]) -> dict[int, int]:
    """Between two ends the pattern repeats, so one period of each stretch shows every case."""
    ends = {end for each in (wanted, *ranges) for end in (each.start, each[-1] + 1)}
    classes: dict[int, int] = {}
    for low, high in pairwise(sorted(end for end in ends if wanted.start <= end <= wanted[-1] + 1)):
        active = [(1 << n, each) for n, each in enumerate(ranges) if each.start <= low < each.stop]
        period = math.lcm(wanted.step, *(each.step for _, each in active))
        for position in range(low + (wanted.start - low) % wanted.step, min(high, low + period), wanted.step):
            bits = sum(bit for bit, each in active if position in each)
            classes.setdefault(bits, position)
            if not bits:
                return classes
    return classes
