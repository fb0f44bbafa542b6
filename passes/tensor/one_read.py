"""Finds the stage in which a spilled reduction can share its reads with others."""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from typing import Protocol, TypeVar

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import tensor_of

_SHRINKS = 4
"""What has so many times the tiles of a stage's result is most of its traffic."""


class _Part(Protocol):
    stores: list[tuple[SSAValue, str, Operation]]
    loop: tile.LoopOp | None
    ops: set[Operation]


P = TypeVar("P", bound=_Part)


def same_pass(
    op: Operation, ops: set[Operation], spilled: Container[SSAValue], parts: Sequence[P]
) -> P | None:
    """An earlier stage that reduces a tensor behind `op` to the same shape. `ops` compute its operands."""
    result, ops = tensor_of(op.results[0]), {op, *ops}
    if len(result.dims) < 2 or not _only_reduces(ops):
        return None
    needed = _read(ops, spilled)
    large = {each for each in needed if tensor_of(each).tiles >= _SHRINKS * result.tiles}
    for part in reversed(parts):
        stored = [value for value, _, _ in part.stores]
        if part.loop is not None or needed.intersection(stored):
            break
        is_alike = tensor_of(stored[0]).dims == result.dims and _only_reduces(part.ops)
        if is_alike and large & _read(part.ops, spilled):
            return part
    return None


def _read(ops: Collection[Operation], spilled: Container[SSAValue]) -> set[SSAValue]:
    operands = (value for op in ops for value in op.operands)
    return {value for value in operands if value in spilled or isinstance(value.owner, tile.LoadOp)}


def _only_reduces(ops: Collection[Operation]) -> bool:
    """A product wants a plan of its own, and a block float a stage of its own."""
    kinds = set(map(type, ops))
    return tile.ReduceOp in kinds and kinds.isdisjoint([tile.MatmulOp, tile.ConvertOp])
