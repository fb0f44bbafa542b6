"""The format in which a spilled value is stored, and what follows for the stages that write and read it."""

from __future__ import annotations

from xdsl.ir import SSAValue

from tkc.base.formats import DType, Precision
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, ops_in, tensor_of
from tkc.dialects.index import along
from tkc.dialects.records import Tensor
from tkc.passes.base import (
    WORTH_STORING,
    erase,
    inherit,
    is_only_multiplied,
    is_padding,
    producer,
)
from tkc.passes.tensor.cut_graph import Graph
from tkc.passes.tiling.lanes import variables_in


def spill_format(value: SSAValue, graph: Graph, may_round: bool) -> DType:
    dtype, precision = dtype_of(value), graph.kernel.precision.data
    if (held := _block_float_kept_by(value)) is not None:
        return held
    if dtype.is_block_float and not isinstance(value.owner, tile.ConvertOp):
        return DType.BF16
    if dtype is not DType.F32 or not may_round:
        return dtype
    is_rough = precision is Precision.FAST and value.owner not in graph.ties.unrounded
    return DType.BF16 if is_rough or is_only_multiplied(value) else dtype


def _block_float_kept_by(value: SSAValue) -> DType | None:
    """That of the rows which a shifted copy moves whole, with zeros around them."""
    op = producer(value)
    if op is None or WORTH_STORING not in op.attributes:
        return None
    while isinstance(op, tile.ViewOp) or is_padding(op):
        source, fill, last = (
            op.operands[0],
            producer(op.operands[-1]),
            along(len(tensor_of(op.result).dims) - 1),
        )
        is_filled = isinstance(op, tile.InsertOp) and isinstance(fill, tile.ConstantOp) and fill.value.data
        is_cut = tensor_of(op.result).shape[-1] < tensor_of(source).shape[-1]
        if is_filled or is_cut or op.reads[0][-1] != last or last.variables & variables_in(op.reads[0][:-1]):
            return None
        op = producer(source)
    if not isinstance(op, tile.LoadOp | tile.ConvertOp) or len(tensor_of(op.result).dims) < 2:
        return None
    return dtype_of(op.result) if dtype_of(op.result).is_block_float else None


def unrounded(value: SSAValue, dtype: DType) -> SSAValue:
    """`value` without a last rounding that storing it as `dtype` would repeat."""
    op = producer(value)
    if isinstance(op, tile.ConvertOp) and dtype_of(value) is dtype:
        return op.input
    if isinstance(op, tile.MapOp) and op.function.name == "round_bf16" and dtype is DType.BF16:
        return op.inputs[0]
    return value


def tidy(stage: tile.StageOp) -> None:
    """Drop what `unrounded` left behind, and give views the format that their input now has."""
    for op in list(stage.walk(reverse=True)):
        if isinstance(op, tile.ConvertOp | tile.MapOp) and op.result.first_use is None:
            erase(op)
    for view in ops_in(stage, tile.ViewOp):
        if dtype_of(view.input) is not dtype_of(view.result):
            retyped = Tensor(dtype_of(view.input), tensor_of(view.result).dims)
            new = inherit(tile.ViewOp(view.input, view.index.data, retyped), view)
            assert view.parent is not None
            view.parent.insert_op_before(new, view)
            view.result.replace_all_uses_with(new.results[0])
            erase(view)
