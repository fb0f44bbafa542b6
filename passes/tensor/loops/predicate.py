"""Gives a loop of run-time length its greatest length, for when it cannot stay on a core."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tkc.base.diagnostics import error
from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import ExprAttr, TensorType
from tkc.dialects.base import (
    Names,
    Op,
    dtype_of,
    label_of,
    ops_in,
    set_label,
    span_of,
    substituted,
    tensor_of,
)
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import Expr, along, apply, stop_of
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.run_time import MOST_ROUNDS
from tkc.passes.base import block_around
from tkc.passes.tensor.rewriting import labels_in


def has_run_time_length(nest: tile.LoopOp) -> bool:
    return any(loop.stop.data.looked_up for loop in ops_in(nest, tile.LoopOp))


def run_to_the_end(nest: tile.LoopOp, reason: str) -> None:
    for loop in (each for each in ops_in(nest, tile.LoopOp) if each.stop.data.looked_up):
        name, stop = loop.variable.data, loop.stop.data
        if stop.greatest.bounds({})[0] >= MOST_ROUNDS:
            help = f"give it a limit, as in `for {name} in minimum(n, 100)`, and it will take that long"
            raise error(f"a loop of run-time length must fit one core, but {reason}", span_of(loop), help)
        lengthen(loop)


def lengthen(loop: tile.LoopOp) -> None:
    """Rounds past the real end leave what is carried as it is, and elements past it count in no reduction."""
    name, stop, labels = loop.variable.data, loop.stop.data, labels_in(tile.kernel_of(loop))
    end = {stop_of(name): apply("min", Expr.of(stop_of(name)), stop)}
    for op in ops_in(loop, Op)[1:] if loop.blocks is not None else ():
        op.properties = substituted(op.properties, end)
        if isinstance(op, tile.MathOp) and any(dim.is_block and dim.name == name for dim in op.reduced):
            op.operands = [_masked(op, n, name, stop, labels) for n in range(len(op.operands))]
    if isinstance(last := loop.body.block.last_op, tile.YieldOp):
        is_real = _before(last, Expr.of(name), stop, (), labels)
        pairs = zip(last.values, loop.body.block.args, strict=True)
        last.operands = [_where(last, is_real, new, old, labels) for new, old in pairs]
    loop.stop = ExprAttr(stop.greatest)


def _add(op: Op, user: Operation, labels: Names) -> SSAValue:
    set_label(op.at(user), labels.fresh(f"{label_of(user)}.within"))
    if "written" in user.attributes:
        tile.set_written(op, tile.written_of(user)._replace(what="within", form=None, variable=""))
    block_around(user).insert_op_before(op, user)
    return op.results[0]


def _before(user: Operation, position: Expr, stop: Expr, dims: Sequence[Dim], labels: Names) -> SSAValue:
    sides = [
        _add(tile.IotaOp(each, TensorType(Tensor(DType.I32, own))), user, labels)
        for each, own in ((position, tuple(dims)), (stop, ()))
    ]
    return _add(tile.MapOp("ilt", sides, TensorType(Tensor(DType.F32, tuple(dims)))), user, labels)


def _where(user: Operation, test: SSAValue, value: SSAValue, other: SSAValue, labels: Names) -> SSAValue:
    is_integer = dtype_of(value) is DType.I32
    type = TensorType(Tensor(DType.I32 if is_integer else DType.F32, tensor_of(value).dims))
    return _add(tile.MapOp("iwhere" if is_integer else "where", [test, value, other], type), user, labels)


def _masked(op: tile.MathOp, n: int, name: str, stop: Expr, labels: Names) -> SSAValue:
    """An operand, with the reduction's identity past the end of the block's axis."""
    value, dims, rank = op.operands[n], tensor_of(op.operands[n]).dims, len(tensor_of(op.result).dims)
    reduced = [along(rank + k) for k, dim in enumerate(op.reduced) if dim.is_block and dim.name == name]
    for k in (k for k, expr in enumerate(op.reads[n]) if expr in reduced):
        own = (dims[k], *[Dim(1)] * (len(dims) - 1 - k))
        type = TensorType(Tensor(DType.I32 if dtype_of(value) is DType.I32 else DType.F32, ()))
        identity = _add(tile.ConstantOp(REDUCERS[op.reducer], type), op, labels)
        value = _where(op, _before(op, Expr.of(name) + along(0), stop, own, labels), value, identity, labels)
    return value
