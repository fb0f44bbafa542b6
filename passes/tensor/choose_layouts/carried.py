"""Lets a loop carry a value in the shape that its body has come to work in."""

from __future__ import annotations

import math

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, dtype_of, label_of, set_label, tensor_of
from tkc.dialects.builder.values import Dims
from tkc.dialects.records import Tensor
from tkc.dialects.tile.values import Index, axes_of
from tkc.passes.base import producer, replace_op, users
from tkc.passes.tensor.choose_layouts.moving import View


def is_carried(value: SSAValue) -> bool:
    return isinstance(value.owner, Block)


def carry_as_computed(loop: tile.LoopOp, labels: Names) -> None:
    """Where each round ends with a view that the next begins by undoing, both leave the loop."""

    def viewed(value: SSAValue, index: Index, dims: Dims, point: InsertPoint) -> tile.ViewOp:
        op = tile.ViewOp(value, index, Tensor(dtype_of(value), dims)).at(loop)
        set_label(op, labels.fresh(f"{label_of(loop)}.view"))
        Rewriter.insert_op(op, point)
        return op

    def reshape(value: SSAValue, dims: Dims, back: Index, point: InsertPoint) -> SSAValue:
        """Its users get it in its old shape."""
        old = tensor_of(value).dims
        value = Rewriter.replace_value_with_new_type(value, TensorType(Tensor(dtype_of(value), dims)))
        view = viewed(value, back, old, point)
        value.replace_uses_with_if(view.result, lambda use: use.operation is not view)
        return value

    body = loop.body.block
    for n, value in enumerate(tile.yielded(loop.body)):
        if not isinstance(last := producer(value), tile.ViewOp) or body.last_op is None:
            continue
        firsts, dims = [op for op in users(body.args[n]) if _undoes(op, last)], tensor_of(last.input).dims
        if not firsts or not isinstance(first := firsts[0], tile.ViewOp):
            continue
        start = View.of(loop.initial[n], first.index.data, dims)
        initial = start.source
        if not start.is_identity:
            initial = viewed(start.source, start.at, dims, InsertPoint.before(loop)).result
        loop.operands[n], body.last_op.operands[n] = initial, last.input
        reshape(loop.outputs[n], dims, last.index.data, InsertPoint.after(loop))
        state = reshape(body.args[n], dims, last.index.data, InsertPoint.at_start(body))
        for op in firsts:
            replace_op(op, [], [state])


def _undoes(op: Operation, last: tile.ViewOp) -> bool:
    if not isinstance(op, tile.ViewOp) or is_carried(last.input):
        return False
    is_fixed = all(expr.variables <= axes_of(each.result) for each in (op, last) for expr in each.index.data)
    is_whole = math.prod(tensor_of(last.input).shape) == math.prod(tensor_of(last.result).shape)
    both = View.of(last.result, op.index.data, tensor_of(op.result).dims)
    return is_fixed and is_whole and both.source is last.input and both.is_identity
