"""`precision`: the format in which each block is held."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import Op, block_of, dtype_of, ops_in
from tkc.dialects.records import Block
from tkc.passes.base import READS, ProgramPass, convert, inherit, is_only_multiplied, producer, users
from tkc.passes.block.facts import is_exact_in_bf16


@dataclass(frozen=True)
class ChoosePrecision(ProgramPass):
    """Between operations a value stays as wide as DST. It is rounded only for the FPU, which takes bf16, and
    for the tensor that stores it."""

    name = "precision"

    def rewrite(self, program: tile.ProgramOp) -> None:
        tensors = tile.kernel_of(program).tensors
        _hold_as_dst_does(program)
        _hold_extremes_narrow(program)
        for product in ops_in(program, tile.MatmulOp):
            for n in range(2):
                _prepare_operand(product, n)
        for write in ops_in(program, tile.WriteOp):
            stored = tensors[write.destination.data.symbol].type.data.dtype
            if dtype_of(write.value) is not stored:
                if stored is DType.BF16:
                    _round_before_choosing(write.value)
                write.operands[0] = convert(write.value, stored, before=write)


def _round_before_choosing(value: SSAValue) -> None:
    """Where bf16 is chosen beside computed values, only those are rounded, so that it keeps every bit."""
    op = producer(value)
    if not value.has_one_use() or not _moves_bf16(value):
        return
    if isinstance(op, tile.MaskOp):
        _round_before_choosing(op.input)
    elif isinstance(op, tile.MapOp | tile.ChooseOp):
        for n in (-2, -1):
            if _moves_bf16(branch := op.operands[n]):
                _round_before_choosing(branch)
            if not (is_exact_in_bf16(branch) or dtype_of(branch).is_block_float):
                rounded = inherit(tile.MapOp("round_away", [branch], branch.type), op)
                Rewriter.insert_op(rounded, InsertPoint.before(op))
                op.operands[len(op.operands) + n] = rounded.results[0]


def _moves_bf16(value: SSAValue) -> bool:
    op = producer(value)
    if isinstance(op, tile.ChooseOp) or (isinstance(op, tile.MapOp) and op.function.name == "where"):
        return any(map(_moves_bf16, op.operands[-2:]))
    return (
        _moves_bf16(op.input)
        if isinstance(op, tile.MaskOp)
        else dtype_of(value) is DType.BF16 and not isinstance(op, tile.MapOp)
    )


def _retype(value: SSAValue, dtype: DType) -> SSAValue:
    if dtype_of(value) is dtype:
        return value
    return Rewriter.replace_value_with_new_type(value, BlockType(Block(dtype, block_of(value).shape)))


def _hold_as_dst_does(program: tile.ProgramOp) -> None:
    """Nothing that has been in DST is held wider than DST, or packed back into a block float."""
    for op in ops_in(program, Op):
        if isinstance(op, READS):
            continue
        for value in (*op.results, *(op.body.block.args if isinstance(op, tile.ForOp) else ())):
            dtype = dtype_of(value)
            if isinstance(op, tile.PickOp):
                _retype(value, dtype_of(op.panel))
            elif not _holds_reads(value) and (dtype.is_block_float or dtype is DType.F32):
                _retype(value, DType.BF16 if dtype.is_block_float else program.dst.data)


def _hold_extremes_narrow(program: tile.ProgramOp) -> None:
    """The largest of some bf16 numbers is one too. Held so, it unpacks beside them in one format."""
    values: list[SSAValue] = [op.result for op in ops_in(program, tile.FoldOp)]
    for loop in ops_in(program, tile.ForOp):
        values += (value for n in loop.carried for value in (loop.outputs[n], loop.body.block.args[n]))
    for value in [value for value in values if dtype_of(value) is DType.F32 and is_exact_in_bf16(value)]:
        for pick in users(_retype(value, DType.BF16)):
            if isinstance(pick, tile.PickOp):
                _retype(pick.result, DType.BF16)


def _collected(panel: SSAValue) -> SSAValue | None:
    """The block that each iteration adds to a panel."""
    loop = producer(panel)
    if isinstance(loop, tile.ForOp) and (n := loop.outputs.index(panel)) in loop.collected:
        return tile.yielded(loop.body)[n]
    return None


def _holds_reads(value: SSAValue) -> bool:
    while (inner := _collected(value)) is not None:
        value = inner
    return isinstance(producer(value), READS)


def _is_carried(value: SSAValue) -> bool:
    """Then it has one buffer inside its loop and after it."""
    loop = producer(value)
    return loop is None or (isinstance(loop, tile.ForOp) and loop.outputs.index(value) in loop.carried)


def _prepare_operand(product: tile.MatmulOp, n: int) -> None:
    """A 32-bit buffer feeds either the FPU or DST, so a value that goes to both needs a second one."""
    value = product.operands[n]
    pick = producer(value)
    held = pick.panel if isinstance(pick, tile.PickOp) else value
    if dtype_of(value) is not DType.F32:
        return
    if is_only_multiplied(held) and not _is_carried(held) and _holds_reads(held):
        return
    if is_only_multiplied(held) and _collected(held) is not None:
        _round_panel(held)
        return
    rounded = convert(value, DType.BF16)
    value.replace_uses_with_if(rounded, lambda use: isinstance(use.operation, tile.MatmulOp))


def _round_panel(panel: SSAValue) -> SSAValue:
    """Round each block as it is collected, so that the panel takes half the room."""
    block, loop = _collected(panel), producer(panel)
    assert block is not None and isinstance(loop, tile.ForOp)
    end, n = loop.body.block.last_op, loop.outputs.index(panel)
    assert end is not None
    is_panel = _collected(block) is not None and len(users(block)) == 1
    end.operands[n] = _round_panel(block) if is_panel else convert(block, DType.BF16, before=end)
    for pick in users(panel):
        if isinstance(pick, tile.PickOp):
            _retype(pick.result, DType.BF16)
    return _retype(panel, DType.BF16)
