"""Finds the stage in which a spilled reduction can share its reads with others."""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from typing import Protocol, TypeVar

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.passes.base import RUNNING, users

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
    """An earlier stage that reduces a tensor behind `op` to the same shape, or that finds the same running
    maximum. `ops` compute the operands of `op`."""
    result, ops = tensor_of(op.results[0]), {op, *ops}
    peaks, only_reduces = set(filter(_is_running_peak, ops)), _only_reduces(ops)
    if len(result.dims) < 2 or not (peaks or only_reduces) or isinstance(op, tile.ConvertOp):
        return None
    needed = _read(ops, spilled)
    large = {each for each in needed if tensor_of(each).tiles >= _SHRINKS * result.tiles}
    for part in reversed(parts):
        stored = [value for value, _, _ in part.stores]
        if part.loop is not None or needed.intersection(stored):
            break
        first = tensor_of(stored[0])
        # A number for each row may be stored beside a wider value.
        ends = first.shape[-1:] + result.shape[-1:]
        if peaks & part.ops and first.shape[:-1] == result.shape[:-1] and min(ends) in (1, max(ends)):
            return None if isinstance(stored[0].owner, tile.ConvertOp) else part
        if (
            only_reduces
            and first.dims == result.dims
            and _only_reduces(part.ops)
            and large & _read(part.ops, spilled)
        ):
            return part
    return None


def _is_running_peak(op: Operation) -> bool:
    following = users(op.results[0]) if isinstance(op, tile.ReduceOp) else ()
    return any(RUNNING in user.attributes and user.operands[0].owner is op for user in following)


def _read(ops: Collection[Operation], spilled: Container[SSAValue]) -> set[SSAValue]:
    operands = (value for op in ops for value in op.operands)
    return {value for value in operands if value in spilled or isinstance(value.owner, tile.LoadOp)}


def _only_reduces(ops: Collection[Operation]) -> bool:
    """A product wants a plan of its own, and a block float a stage of its own."""
    kinds = set(map(type, ops))
    return tile.ReduceOp in kinds and kinds.isdisjoint([tile.MatmulOp, tile.ConvertOp])
