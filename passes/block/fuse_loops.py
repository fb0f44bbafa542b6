"""`fuse-loops`: neighbouring loops over one axis become one, and share what they read."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import block_of, label_of, ops_in
from tkc.dialects.index import Expr
from tkc.dialects.tile.values import ValueOp
from tkc.passes.base import (
    READS,
    ProgramPass,
    ancestor_in,
    erase,
    inherit,
    outer_operands,
    producer,
    remark,
    replace_op,
    take_ops,
    users,
)
from tkc.passes.tiling.lanes import row_major


@dataclass(frozen=True)
class FuseLoops(ProgramPass):
    """Two products with one left operand then read it once, and a kept value is used as it is made."""

    name = "fuse-loops"

    def rewrite(self, program: tile.ProgramOp) -> None:
        _fuse_in(program.body.block, {})


def _fuse_in(block: Block, outer: dict[Hashable, SSAValue]) -> None:
    last: dict[Hashable, tile.ForOp] = {}
    for loop in [op for op in block.ops if isinstance(op, tile.ForOp) and _only_computes(op)]:
        key = loop.variable.data, loop.count.data
        earlier = last.get(key)
        last[key] = _merge(earlier, loop) if earlier is not None and _make_adjacent(earlier, loop) else loop
        if earlier is not None and last[key] is loop:
            remark(
                loop, f"the loop for `{label_of(loop)}` must wait until that for `{label_of(earlier)}` ends"
            )
    known = dict(outer)
    for op in list(block.ops):
        if isinstance(op, tile.ForOp):
            _fuse_in(op.body.block, known)
        elif isinstance(op, ValueOp | READS):
            key = type(op), tuple(op.operands), tuple(op.properties.values()), op.result.type
            if known.setdefault(key, op.result) is not op.result:
                replace_op(op, [], [known[key]])


def _only_computes(loop: tile.ForOp) -> bool:
    """A loop that only reads stays apart, so that its data mover can run ahead of the loops that use it."""
    reads = (isinstance(producer(value), READS) for value in tile.yielded(loop.body))
    return not loop.summed and not any(reads) and not ops_in(loop, tile.WriteOp)


def _make_adjacent(first: tile.ForOp, second: tile.ForOp) -> bool:
    """Move the ops between two loops out of the way, if `second` needs only what `first` has just made."""
    waiting = set[SSAValue](first.results)
    before, after = list[Operation](), list[Operation]()
    op = first.next_op
    while op is not None and op is not second:
        if isinstance(op, tile.WriteOp) or (op.regions and ops_in(op, tile.WriteOp)):
            return False
        if waiting.intersection(outer_operands(op)):
            waiting.update(op.results)
            after.append(op)
        else:
            before.append(op)
        op = op.next_op
    needed = waiting.intersection(outer_operands(second))
    if not all(_picks_current(first, value, second) for value in needed):
        return False
    assert first.parent is not None
    for op in before + after:
        op.detach()
    first.parent.insert_ops_before(before, first)
    first.parent.insert_ops_after(after, second)
    return True


def _picks_current(first: tile.ForOp, panel: SSAValue, second: tile.ForOp) -> bool:
    """Whether `second` takes from a panel only the block that `first` yields in the same iteration."""
    if panel not in first.outputs[first.collected.start :]:
        return False
    shape = block_of(tile.yielded(first.body)[first.outputs.index(panel)]).shape
    current = Expr.of(first.variable.data) * shape.tiles + row_major(shape)
    return all(
        isinstance(user, tile.PickOp)
        and user.position.data == current
        and block_of(user.result).shape == shape
        for user in users(panel)
        if second.is_ancestor(user)
    )


def _merge(first: tile.ForOp, second: tile.ForOp) -> tile.ForOp:
    remark(second, f"the loops for `{label_of(first)}` and `{label_of(second)}` run as one")
    for n in first.collected:
        for pick in users(first.outputs[n]):
            if ancestor_in(second.body.block, pick) is not None:
                replace_op(pick, [], [tile.yielded(first.body)[n]])
    loops = first, second
    slots = [(loop, n) for loop in loops for n in loop.carried]
    slots += [(loop, n) for loop in loops for n in loop.collected if loop.outputs[n].first_use is not None]
    yields = [tile.yielded(loop.body)[n] for loop, n in slots]
    arguments = [*first.body.block.args, *second.body.block.args]
    body = tile.region(argument_types=[argument.type for argument in arguments])
    body.block.add_op(tile.YieldOp(yields))
    assert body.block.last_op is not None
    for loop in loops:
        if isinstance(end := loop.body.block.last_op, tile.YieldOp):
            erase(end)
        body.block.insert_ops_before(take_ops(loop.body.block), body.block.last_op)
    for old, new in zip(arguments, body.block.args, strict=True):
        old.replace_all_uses_with(new)
    types = [loop.outputs[n].type for loop, n in slots]
    merged = tile.ForOp(first.variable.data, first.count.data, body, [*first.initial, *second.initial], types)
    assert second.parent is not None
    second.parent.insert_op_after(inherit(merged, second), second)
    for (loop, n), result in zip(slots, merged.outputs, strict=True):
        loop.outputs[n].replace_all_uses_with(result)
    erase(second)
    erase(first)
    return merged
