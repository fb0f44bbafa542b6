"""The sets of ops that work on one shape, and so are best laid out together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.dialects.builder.values import Dims
from tkc.dialects.records import Dim
from tkc.passes.base import producer, users
from tkc.passes.tensor.choose_layouts.frames import Digit, Frame, folded, like_other_side

Member = tile.MapOp | tile.ReduceOp | tile.MatmulOp | tile.ConvertOp


def space_of(op: Member) -> Dims:
    return tensor_of(op.input if isinstance(op, tile.ReduceOp) else op.result).dims


def carriers(op: Member) -> list[SSAValue]:
    """The operands that take the op's layout. A product's right one has rows of another kind."""
    return [op.lhs] if isinstance(op, tile.MatmulOp) else list(op.operands)


def padded(dims: Dims, rank: int) -> Dims:
    return (Dim(1),) * (rank - len(dims)) + dims


@dataclass(eq=False)
class Region:
    """The ops' shapes broadcast to `space`, but for the last axis, which a product changes."""

    space: Dims
    ops: list[Member] = field(default_factory=list[Member])

    def admits(self, dims: Dims) -> bool:
        pairs = zip(dims[:-1], self.space, strict=False)
        return len(dims) == len(self.space) and all(own.size in (1, its.size) for own, its in pairs)

    def views(self) -> Iterator[tuple[tile.ViewOp, bool]]:
        """Those that lead into it, and then true, or out of it."""
        for op in self.ops:
            yield from ((each, True) for v in carriers(op) if isinstance(each := producer(v), tile.ViewOp))
            yield from ((each, False) for each in users(op.result) if isinstance(each, tile.ViewOp))

    def frames(self) -> list[Frame]:
        found, shape = list(folded(self.space)), tuple(dim.size for dim in self.space)
        for view, is_into in self.views():
            result, source = tensor_of(view.result), tensor_of(view.input)
            own = (result if is_into else source).shape
            if own[:-1] == shape[:-1] and own and not any(d.is_block for d in (*result.dims, *source.dims)):
                frames = like_other_side(view.index.data, result.dims, source.dims, is_into)
                found += (
                    each for each in frames if own == shape or each.groups[-1] == (Digit(len(own) - 1),)
                )
        return list({(frame.arrangement, frame.groups): frame for frame in found}.values())

    def can_move(self, op: Member, frame: Frame) -> bool:
        """Whether the op does the same work in the frame."""
        dims, last = space_of(op), Digit(len(self.space) - 1)
        if dims[-1].size not in (1, self.space[-1].size) and (last,) not in frame.groups:
            return False
        if isinstance(op, tile.ConvertOp) and frame.groups[-1] != (last,):
            return False  # Other elements would share an exponent.
        if isinstance(op, tile.MatmulOp):
            *_, rows, cols = frame.groups
            left, right = (padded(tensor_of(value).dims, len(dims)) for value in op.operands)
            is_shared = all(each.axis == last.axis - 1 or each.of(right) == 1 for each in rows)
            is_plain = cols == (last,) and op.fast_operand is None and frame.fills(left, self.space)
            if not (is_plain and is_shared and frame.fills(self.batch_of(op), self.space)):
                return False
        if isinstance(op, tile.ReduceOp) and not frame.within(op.axes.data, dims):
            return False
        return frame.fills(dims, self.space)

    def batch_of(self, op: tile.MatmulOp) -> Dims:
        """The right operand's shape without its matrix."""
        return *padded(tensor_of(op.rhs).dims, len(self.space))[:-2], Dim(1), Dim(1)


def regions_of(block: Block) -> list[Region]:
    home: dict[Operation | None, Region] = {}
    for op in block.ops:
        if not isinstance(op, Member) or len(dims := space_of(op)) < 2:
            continue
        if any(dim.is_block for value in (op.result, *op.operands) for dim in tensor_of(value).dims):
            continue
        near = [each for v in carriers(op) if (each := home.get(producer(v))) and each.admits(dims)]
        region = max(near, key=lambda each: math.prod(dim.size for dim in each.space), default=Region(dims))
        for other in near:
            if other is not region and _leading(other) == _leading(region):
                home |= dict.fromkeys(other.ops, region)
                region.ops, other.ops = region.ops + other.ops, []
        if region.space[-1].is_unit:
            region.space = *region.space[:-1], dims[-1]
        home[op] = region
        region.ops.append(op)
    order = {op: n for n, op in enumerate(home)}
    regions = list(dict.fromkeys(home.values()))
    for region in regions:
        region.ops.sort(key=order.__getitem__)
    return regions


def _leading(region: Region) -> list[int]:
    return [dim.size for dim in region.space[:-1]]
