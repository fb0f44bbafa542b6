"""The box of a tensor's tiles that one unit of a stage writes, and whether a reader stays inside it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tkc.dialects import noc, tile
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.index import TILE_COL, TILE_ROW, UNIT, Expr
from tkc.passes.device.streams.graph import CannotStream, Link, tensor_uses


class _Side(NamedTuple):
    """One coordinate of a transfer: what the unit decides, and the range of the rest."""

    base: Expr
    low: int
    high: int


@dataclass(frozen=True)
class Slab:
    extents: tuple[int, ...]
    """In tiles, along each stored axis."""

    @property
    def tiles(self) -> int:
        return math.prod(self.extents)


def units_of(program: tile.ProgramOp) -> int:
    loops = (loop for loop in ops_in(program, tile.ForOp) if loop.variable.data == UNIT)
    return next((loop.count.data.offset for loop in loops), 1)


def within_unit(coordinate: Expr) -> Expr:
    """A tile's coordinate in its slab."""
    terms = (term for term in coordinate.terms if Expr((term,)).variables != frozenset({UNIT}))
    return Expr(tuple(terms), coordinate.offset)


def slab_of(kernel: tile.KernelOp, link: Link, writer: tile.ProgramOp, reader: tile.ProgramOp) -> Slab:
    """On blocks or on the device. Raises CannotStream unless unit n reads only what unit n writes."""
    name, units = link.tensor, units_of(writer)
    made, used = writer.symbol.data, reader.symbol.data
    writes, reads = list(_transfers(writer, name, True)), list(_transfers(reader, name, False))
    if None in reads:
        raise CannotStream(kernel, name, f"stage `{used}` picks single elements of it", f"spill `{name}`")
    help = f"spill `{name}`, or give both stages the same `spread` and the same `block` for its loops"
    if units_of(reader) != units:
        why = f"stage `{made}` works in {units} units, and stage `{used}` in {units_of(reader)}"
        raise CannotStream(kernel, name, why, help)
    extents = _extents(kernel.tensors[name].storage.tile_grid, units, writes, reads)
    if extents is None:
        why = f"a unit of stage `{used}` needs tiles that other units of stage `{made}` make"
        raise CannotStream(kernel, name, why, help)
    return Slab(extents)


def _extents(
    grid: Sequence[int], units: int, writes: Sequence[list[_Side] | None], reads: Sequence[list[_Side] | None]
) -> tuple[int, ...] | None:
    """The slabs must not overlap: then each tile in one is written by that slab's unit, or by none."""
    numbers = np.arange(units)
    extents: list[int] = []
    places = np.zeros(units, np.int64)
    for axis, size in enumerate(grid):
        written = [sides[axis] for sides in writes if sides]
        every = written + [sides[axis] for sides in reads if sides]
        bases = [side.base.evaluate({UNIT: numbers}) + 0 * numbers for side in every]
        if any((base != bases[0]).any() for base in bases):
            return None
        # A transfer may run past the ends of a whole axis, where it is clipped.
        extent = max(side.high for side in written) + 1 if bases[0].any() else size
        if bases[0].any() and any(side.low < 0 or side.high >= extent for side in every):
            return None
        if (bases[0] % extent).any():
            return None
        places = places * (size + 1) + bases[0] // extent
        extents.append(extent)
    return tuple(extents) if len(np.unique(places)) == units else None


def _transfers(program: tile.ProgramOp, name: str, writes: bool) -> Iterator[list[_Side] | None]:
    for op, tensor, is_write in tensor_uses(program):
        if (tensor, is_write) == (name, writes):
            yield _sides(op)


def _sides(op: Operation) -> list[_Side] | None:
    """None for an op on single elements."""
    match op:
        case noc.TransferOp():
            index, shape = op.tensor.data.index, op.shape.data
        case tile.ReadOp():
            index, shape = op.source.data.index, block_of(op.result).shape
        case tile.WriteOp():
            index, shape = op.destination.data.index, block_of(op.value).shape
        case _:
            return None
    ranges = tile.ranges_at(op) | {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1)}
    return [_Side(expr - within_unit(expr), *within_unit(expr).bounds(ranges)) for expr in index]
