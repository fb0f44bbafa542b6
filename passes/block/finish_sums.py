"""`finish-sums`: the last step of a sum of products is done together with what follows it."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import CountAttr, ExprAttr
from tkc.dialects.base import block_of, enclosing, label_of, ops_in, reached, set_label, substituted
from tkc.dialects.dst.vector_loop import TILE_VECTORS
from tkc.passes.base import ProgramPass, block_around, inherit, producer, remark, users
from tkc.passes.block.bufferize.buffers import STREAM

_SWITCHES = 4
"""From unpacking a total to multiplying, and back: a format and an init each way."""


@dataclass(frozen=True)
class FinishSums(ProgramPass):
    """An activation unpacks its totals in any case. If the last products are added to them there, the FPU has
    work that `overlap-units` can hide behind the SFPU's, or the other way round."""

    name = "finish-sums"

    def rewrite(self, program: tile.ProgramOp) -> None:
        switching = _SWITCHES * tile.kernel_of(program).target.compute.init_cycles
        for loop in filter(only_sums_products, ops_in(program, tile.ForOp)):
            sums, shape = len(loop.outputs), block_of(loop.outputs[0]).shape
            has_room = 2 * sums <= program.dst_slots < shape.tiles * sums
            if has_room and _cycles_after(loop) > sums * switching:
                remark(loop, f"the last step of `{label_of(loop)}` is done beside what follows it")
                peel(loop)
            else:
                reason = "too little follows it" if has_room else "its blocks would not take turns in DST"
                remark(loop, f"`{label_of(loop)}` keeps its last step: {reason}")


def only_sums_products(loop: tile.ForOp) -> bool:
    """Whether that is all that it does, for blocks of one shape, and it can give up its last iteration."""
    if (loop.count.data.constant or 0) < 2 or not 0 < len(loop.summed) == len(loop.outputs):
        return False
    terms = tile.yielded(loop.body)
    return (
        not any(isinstance(op, tile.ForOp | tile.WriteOp) or STREAM in op.attributes for op in loop.body.ops)
        and all(isinstance(producer(term), tile.MatmulOp) and term.has_one_use() for term in terms)
        and all(loop.is_ancestor(term.owner) for term in terms)
        and len({block_of(value).shape for value in (*terms, *loop.outputs)}) == 1
    )


def _cycles_after(loop: tile.ForOp) -> float:
    """The SFPU's, for a tile, in the maps that can follow the products. 0 if a total goes elsewhere."""
    shape = block_of(loop.outputs[0]).shape

    def is_near(op: Operation) -> bool:
        return isinstance(op, tile.MapOp) and op.parent is loop.parent and block_of(op.result).shape == shape

    def following(op: Operation) -> list[Operation]:
        return [user for value in op.results for user in users(value) if is_near(user)]

    if not all(is_near(user) for total in loop.outputs for user in users(total)):
        return 0
    maps = (op for op in reached([loop], following) if isinstance(op, tile.MapOp))
    return TILE_VECTORS * sum(op.routine.least_cycles for op in maps)


def peel(loop: tile.ForOp) -> None:
    """Its last iteration follows it, and reads into the same buffers."""
    loop.count = ExprAttr(loop.count.data - 1)
    program, copies = enclosing(loop, tile.ProgramOp)[0], dict[SSAValue, SSAValue]()
    for read in ops_in(loop, tile.ReadOp):
        read.attributes[STREAM] = CountAttr(ops_in(program, tile.ReadOp).index(read))
    *body, _ = loop.body.ops
    last = [op.clone(copies) for op in body]
    for op in last:
        op.properties = substituted(op.properties, {loop.variable.data: loop.count.data})
    for term, total in zip(tile.yielded(loop.body), loop.outputs, strict=True):
        whole = inherit(tile.MapOp("add", [total, copies[term]], total.type), producer(term) or loop)
        if (product := producer(copies[term])) and label_of(product):
            set_label(product, f"{label_of(product)}.last")
        total.replace_uses_with_if(whole.results[0], lambda use, whole=whole: use.operation is not whole)
        last.append(whole)
    block_around(loop).insert_ops_after(last, loop)
