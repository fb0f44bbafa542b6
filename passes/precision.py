"""`precision`: the format in which each block is held, and how accurate each function must be."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tkc.dialects import tile
from tkc.dialects.attributes import AccuracyAttr, BlockType
from tkc.dialects.base import Op, block_of, dtype_of, ops_in
from tkc.dialects.functions import Accuracy
from tkc.dialects.records import Block, Role
from tkc.formats import DType, Precision
from tkc.passes.base import READS, ProgramPass, convert, is_only_multiplied, producer, users
from tkc.passes.block_facts import is_exact_in_bf16

_KEEP_RELATIVE_ERROR = frozenset(
    {"mul", "div", "neg", "abs", "recip", "sqrt", "rsqrt", "relu", "maximum", "minimum", "copy", "round_bf16"}
)
"""Functions whose result is no less accurate, relatively, than their operands."""


@dataclass(frozen=True)
class ChoosePrecision(ProgramPass):
    """Between operations a value stays as wide as DST. It is rounded only for the FPU, which takes bf16
    unless the kernel has f32 results or is `exact`, and for the tensor that stores it."""

    name = "precision"

    def rewrite(self, program: tile.ProgramOp) -> None:
        kernel = tile.kernel_of(program)
        stored = {name: op.type.data.dtype for name, op in kernel.tensors.items()}
        results = [op for op in kernel.tensors.values() if op.role.data in (Role.OUTPUT, Role.INOUT)]
        precision = kernel.precision.data
        is_wide = precision is Precision.EXACT or any(op.type.data.dtype.is_32_bit for op in results)
        if precision is Precision.FAST or not is_wide:
            _choose_accuracy(program, stored, everywhere=program.dst.data is DType.BF16)
        _hold_as_dst_does(program)
        _hold_extremes_narrow(program)
        operand = DType.F32 if is_wide and program.dst.data is DType.F32 else DType.BF16
        for product in ops_in(program, tile.MatmulOp):
            for n in range(2):
                _prepare_operand(product, n, operand)
        for write in ops_in(program, tile.WriteOp):
            if dtype_of(write.value) is not stored[write.destination.data.symbol]:
                write.operands[0] = convert(write.value, stored[write.destination.data.symbol], before=write)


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


def _prepare_operand(product: tile.MatmulOp, n: int, dtype: DType) -> None:
    """A 32-bit buffer feeds either the FPU or DST, so a value that goes to both needs a second one."""
    value = product.operands[n]
    pick = producer(value)
    held = pick.panel if isinstance(pick, tile.PickOp) else value
    if dtype_of(value) is not DType.F32:
        return
    if is_only_multiplied(held) and not _is_carried(held) and (_holds_reads(held) or dtype is DType.F32):
        return
    if is_only_multiplied(held) and _collected(held) is not None:
        _round_panel(held, dtype)
        return
    rounded = convert(value, dtype)
    value.replace_uses_with_if(rounded, lambda use: isinstance(use.operation, tile.MatmulOp))


def _round_panel(panel: SSAValue, dtype: DType) -> SSAValue:
    """Round each block as it is collected, so that the panel takes half the room."""
    block, loop = _collected(panel), producer(panel)
    assert block is not None and isinstance(loop, tile.ForOp)
    end, n = loop.body.block.last_op, loop.outputs.index(panel)
    assert end is not None
    is_panel = _collected(block) is not None and len(users(block)) == 1
    end.operands[n] = _round_panel(block, dtype) if is_panel else convert(block, dtype, before=end)
    for pick in users(panel):
        if isinstance(pick, tile.PickOp):
            _retype(pick.result, dtype)
    return _retype(panel, dtype)


def _choose_accuracy(program: tile.ProgramOp, stored: dict[str, DType], everywhere: bool) -> None:
    """A function may be coarse if its error reaches only bf16 results and nothing magnifies it on the way."""
    delicate: set[SSAValue] = set()
    pending = [value for op in program.walk() for value in op.operands if _magnifies(op, value, stored)]
    while pending and not everywhere:
        value = pending.pop()
        if value not in delicate:
            delicate.add(value)
            pending += _sources(value)
    for op in ops_in(program, tile.MapOp):
        if op.function.coarse is not None and op.result not in delicate:
            op.accuracy = AccuracyAttr(Accuracy.COARSE)


def _magnifies(op: Operation, value: SSAValue, stored: dict[str, DType]) -> bool:
    if isinstance(op, tile.WriteOp):
        return stored[op.destination.data.symbol].is_32_bit
    if not isinstance(op, tile.MapOp):
        return False
    if op.function.name == "where":
        return value is op.inputs[0]
    # A running total is a reduction, whose terms are no better than a product's.
    is_reduction = op.function.name == "add" and any(
        isinstance(user, tile.YieldOp) for user in users(op.result)
    )
    return op.function.name not in _KEEP_RELATIVE_ERROR and not is_reduction


def _sources(value: SSAValue) -> list[SSAValue]:
    """The values whose error reaches `value` undiminished."""
    op = producer(value)
    if isinstance(op, tile.MatmulOp) or (isinstance(op, tile.MapOp) and op.function.name == "round_bf16"):
        return []
    if op is not None and not isinstance(op, tile.ForOp):
        return list(op.operands)
    loop = op or value.owner.parent_op()
    assert isinstance(loop, tile.ForOp)
    n = (loop.outputs if op else loop.body.block.args).index(value)
    return [tile.yielded(loop.body)[n], *loop.initial[n : n + 1]]
