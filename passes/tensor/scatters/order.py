"""What must be stored before a tensor is updated in place, since it comes from the tensor's old value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.passes.base import ancestor_in, block_around, producer


def stored_before_updates(order: Mapping[Operation, int]) -> set[Operation]:
    """A stage holds its own copy of all that is behind its results, so nothing may reach past an update."""
    stored: set[Operation] = set()
    for update in (op for op in order if isinstance(op, tile.ScatterOp)):
        old = producer(update.base)
        assert old is not None
        first = set(_first_values(update.base, update, order))
        stored |= {old} if old in first else first
    return stored


def _first_values(
    value: SSAValue, update: tile.ScatterOp, order: Mapping[Operation, int]
) -> Iterator[Operation]:
    """Those made from `value` that are not views of most of it, or itself if it is needed later."""
    own = producer(value)
    assert own is not None
    for use in value.uses:
        user = ancestor_in(block_around(update), use.operation)
        if user is None or (user is update and use.index == 1) or _is_dead(user):
            continue
        if isinstance(user, tile.ViewOp) and order[user] < order[update]:
            is_small = 2 * tensor_of(user.result).elements <= tensor_of(value).elements
            yield from [user] if is_small else _first_values(user.result, update, order)
        elif order[user] >= order[update] or isinstance(user, tile.StoreOp):
            yield own
        elif not isinstance(user, tile.LoopOp | tile.RoundsOp):
            yield user


def _is_dead(op: Operation) -> bool:
    return isinstance(op, tile.MathOp) and op.result.first_use is None
