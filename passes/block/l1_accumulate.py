"""`l1-accumulate`: a running sum is left to the packer."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import block_of, label_of, ops_in
from tkc.dialects.records import Axis
from tkc.passes.base import (
    ProgramPass,
    erase,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)


@dataclass(frozen=True)
class L1Accumulate(ProgramPass):
    """`for k from 0 { yield total + term }` becomes `for k sums { yield term }`.

    The packer then adds each term in place. The total needs one buffer slot instead of two, is never set to
    zero, and is not unpacked until it is complete. The packer also adds up the tiles of a block as they
    leave DST.
    """

    name = "l1-accumulate"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for loop in ops_in(program, tile.ForOp):
            terms = {n: term for n in loop.carried if (term := _term(loop, n)) is not None}
            if terms:
                _sum_in_l1(loop, terms)
        remove_dead_values(program)
        for combine in ops_in(program, tile.CombineOp):
            if program.dst.data is DType.F32 and _is_fresh_sum(combine):
                combine.packed = UnitAttr()


def _is_fresh_sum(op: tile.CombineOp) -> bool:
    """Whether it adds up tiles that are in DST anyway, for no use but to be folded."""
    source = producer(op.input)
    is_fresh = isinstance(source, tile.MapOp | tile.MaskOp) and source.parent is op.parent
    only_folded = all(isinstance(user, tile.FoldOp) for user in users(op.result))
    return (op.function.data, op.axis.data) == ("add", Axis.COLS) and is_fresh and only_folded


def _term(loop: tile.ForOp, n: int) -> SSAValue | None:
    """What each iteration adds to carried value `n`, if that is all that happens to it."""
    total, initial, update = (
        loop.body.block.args[n],
        producer(loop.initial[n]),
        producer(tile.yielded(loop.body)[n]),
    )
    if not (isinstance(update, tile.MapOp) and update.function.name == "add" and users(total) == [update]):
        return None
    while isinstance(initial, tile.MapOp) and initial.function.name == "copy":
        initial = producer(initial.inputs[0])
    (term,) = (value for value in update.inputs if value is not total)
    if not (isinstance(initial, tile.ConstantOp) and initial.value.data == 0):
        reason = "it does not start from zero"
    elif len(users(update.result)) > 1 or block_of(term).shape != block_of(total).shape:
        reason = "the loop needs the running total"
    elif loop.count.data.bounds(tile.ranges_at(loop))[0] < 1:
        reason = "the loop may not run at all"
    else:
        remark(update, f"the packer adds up `{label_of(update)}` in L1")
        return term
    remark(update, f"`{label_of(update)}` is not added up in L1: {reason}")
    return None


def _sum_in_l1(loop: tile.ForOp, terms: dict[int, SSAValue]) -> None:
    body = loop.body.block
    carried = [n for n in loop.carried if n not in terms]
    order = [*carried, *terms, *loop.summed, *loop.collected]
    values, end = list(tile.yielded(loop.body)), body.last_op
    assert end is not None
    replace_op(end, [tile.YieldOp([terms.get(n, values[n]) for n in order])])
    for n in sorted(terms, reverse=True):
        erase(users(body.args[n])[0])
        body.erase_arg(body.args[n])
    initial, types = [loop.initial[n] for n in carried], [loop.outputs[n].type for n in order]
    sums = len(terms) + len(loop.summed)
    new = tile.ForOp(loop.variable.data, loop.count.data, loop.detach_region(loop.body), initial, types, sums)
    replace_op(loop, [inherit(new, loop)], [new.outputs[order.index(n)] for n in range(len(order))])
