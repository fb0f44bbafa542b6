"""How a block goes through DST a subblock at a time, and which subblock suits a product."""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import NamedTuple

from tkc.base.formats import DType, Fidelity
from tkc.base.targets import TARGETS
from tkc.dialects.dst.rates import matmul_cycles
from tkc.dialects.records import Shape

_USUAL_DEPTH = 8
_PART_COST = 0.015
"""The share of the time charged for each part, since it is one more copy of the code."""


class Part(NamedTuple):
    """A rectangle of a block that one size of subblock fills."""

    first_row: int
    first_col: int
    shape: Shape
    subblock: Shape


def parts_of(block: Shape, subblock: Shape) -> list[Part]:
    """The block's edges cut short the subblocks that do not fit, so a side of 13 tiles is 3 * 4 + 1."""

    def runs(length: int, step: int) -> list[tuple[int, int, int]]:
        rest = length % step
        return [run for run in ((0, length - rest, step), (length - rest, rest, rest)) if run[1]]

    return [
        Part(top, left, Shape(height, width), Shape(rows, cols))
        for top, height, rows in runs(block.rows, subblock.rows)
        for left, width, cols in runs(block.cols, subblock.cols)
    ]


def subblocks_in(block: Shape, most_tiles: int) -> list[Shape]:
    sides = (range(1, min(side, most_tiles) + 1) for side in block)
    return [Shape(rows, cols) for rows, cols in product(*sides) if rows * cols <= most_tiles]


def fills(block: Shape, subblock: Shape) -> bool:
    return block.rows % subblock.rows == block.cols % subblock.cols == 0


@cache
def fastest_subblock(
    target_name: str, block: Shape, most_tiles: int, lhs: DType, rhs: DType, fidelity: Fidelity
) -> Shape:
    target = TARGETS[target_name]
    handing_over = target.compute.subblock_cycles / _USUAL_DEPTH

    def cycles(subblock: Shape) -> float:
        parts = parts_of(block, subblock)
        return (1 + _PART_COST * len(parts)) * sum(
            (matmul_cycles(target, part.subblock, lhs, rhs, fidelity) + handing_over)
            * (part.shape.tiles // part.subblock.tiles)
            for part in parts
        )

    return min(subblocks_in(block, most_tiles), key=cycles)
