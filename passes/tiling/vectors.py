"""Which vectors are worked on flat, with 1,024 elements to a tile, in a kernel that has matrices too."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import enclosing, reached, tensor_of
from tkc.dialects.records import Tensor
from tkc.passes.base import producer, users

LONG_VECTOR = 1 << 14
"""Elements. A shorter one takes no longer in rows than the launch that packing it may add."""

_MANY_TIMES = 8

_BY_ELEMENTS = tile.MapOp | tile.ViewOp | tile.InsertOp


def is_long_vector(tensor: Tensor) -> bool:
    return len(tensor.dims) == 1 and tensor.shape[0] >= LONG_VECTOR and not tensor.dims[0].is_block


def can_fill_tiles(value: SSAValue, stored: Container[SSAValue] = ()) -> bool:
    """Whether nothing between memory and the value needs a side of the tiles for an axis of its own."""

    def sources(each: SSAValue) -> Iterator[SSAValue]:
        if isinstance(op := producer(each), _BY_ELEMENTS):
            yield from (v for v in op.operands if v not in stored and _size(v) > 1)

    def has_axis(op: Operation | None) -> bool:
        if isinstance(op, tile.ReduceOp):
            return max(op.axes.data) >= len(tensor_of(op.input).dims) - 2
        return op is None or isinstance(op, tile.MatmulOp | tile.ScanOp | tile.LargestOp | tile.LoopOp)

    return not any(has_axis(producer(each)) for each in reached([value], sources))


def is_only_repeated(value: SSAValue) -> bool:
    """Whether all that is made of a vector is wanted along one side of a matrix's tiles."""

    def is_repeat(op: Operation) -> bool:
        if isinstance(op, tile.MatmulOp | tile.ScanOp | tile.LargestOp | tile.LoopOp) or enclosing(
            op, tile.LoopOp
        ):
            return True
        is_larger = bool(op.results) and _size(op.results[0]) >= _MANY_TIMES * _size(value)
        return is_larger and len(tensor_of(op.results[0]).dims) > 1

    def following(op: Operation) -> list[Operation]:
        is_passed_on = isinstance(op, _BY_ELEMENTS | tile.GatherOp | tile.ConvertOp) and not is_repeat(op)
        return list(users(op.results[0])) if is_passed_on else []

    return all(is_repeat(op) or following(op) for op in reached(users(value), following))


def _size(value: SSAValue) -> int:
    return math.prod(tensor_of(value).shape)
