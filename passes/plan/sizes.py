"""The block sizes of a loop that are worth a trial."""

from __future__ import annotations

from functools import cache

from tkc.base.formats import ceil_div

_LARGEST_BLOCK = 32
_TOLERATED_PADDING = 1.13
"""A block size may pad a loop by this much, beyond what the best size does."""


@cache
def block_sizes(length: int, cores: int, alongside: int, is_swept: bool) -> tuple[int, ...]:
    """For a loop of `length` tiles that is dealt to `cores`, `alongside` so many iterations of others.

    The size matters less, so fewer are tried, if the loop `is_swept`: its blocks only follow one another.
    """

    def padded(size: int) -> int:
        return ceil_div(ceil_div(length, size) * alongside, cores) * size

    options = range(1, min(length, _LARGEST_BLOCK) + 1)
    least = min(map(padded, options))
    best = [size for size in options if padded(size) == least]
    smallest_for_rounds = {padded(size) // size: size for size in reversed(options)}
    others = {size for size in smallest_for_rounds.values() if padded(size) <= _TOLERATED_PADDING * least}
    fill_dst = {size for size in options if size % 4 == 0 and padded(size) < 1.04 * least}
    # A size that pads is worth a trial only where no size near it does not.
    near = 1.45 if is_swept else 1.3
    chosen = set(best)
    for size in sorted(others | fill_dst, key=lambda size: (size not in fill_dst, padded(size), -size)):
        rivals = chosen if is_swept else best
        if not any(1 / near < size / other < near for other in rivals):
            chosen.add(size)
    return tuple(sorted(chosen))
