"""Finds the values that are compared with their own maximum or minimum, as in `d == min(d, axis=-1)`.

Computing a value twice can give other bits, since a sum's order depends on how its block lies. The two sides
would then never be equal, so such a value is computed once and stored.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from tkc.dialects import tile
from tkc.dialects.numbers import COMPARISONS
from tkc.passes.base import producer


class Ties(NamedTuple):
    stored: frozenset[Operation]
    unrounded: frozenset[Operation]
    """What is made from a compared value without rounding, and so must keep all its bits if it is stored."""


def ties_of(kernel: tile.KernelOp) -> Ties:
    # For each op, the last ones before it that may round, and those of them that it has an extreme of.
    origins: dict[Operation | None, frozenset[Operation]] = {None: frozenset()}
    extremes = dict(origins)
    compared: frozenset[Operation] = frozenset()
    for op in kernel.body.walk():
        if not (isinstance(op, tile.MathOp) and op.is_exact and op.operands):
            origins[op], extremes[op] = frozenset([op]), frozenset()
            continue
        operands = [producer(value) for value in op.operands]
        origins[op] = frozenset[Operation]().union(*(origins[each] for each in operands))
        inherited = frozenset[Operation]().union(*(extremes[each] for each in operands))
        extremes[op] = origins[op] if op.reduced else inherited
        if isinstance(op, tile.MapOp) and op.function.name.removeprefix("i") in COMPARISONS:
            a, b = operands
            compared |= extremes[a] & origins[b] | extremes[b] & origins[a]
    return Ties(
        frozenset(
            op
            for op in compared
            if isinstance(op, tile.MathOp) and (op.reduced or isinstance(op, tile.MapOp))
        ),
        frozenset(op for op in kernel.work if op not in compared and origins[op] & compared),
    )
