"""`insert-copies`: gives a block a buffer of its own wherever it cannot share one."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import Op, block_of, dtype_of, ops_in
from tkc.dialects.index import TILE_COL, TILE_ROW
from tkc.passes.base import GENERATED, READS, TAKEN_BY_MOVERS, ProgramPass, convert, producer, users
from tkc.passes.block.dst_steps import COMPUTED, FROM_BUFFERS


@dataclass(frozen=True)
class InsertCopies(ProgramPass):
    """A buffer has one producer and one consumer. So a block that goes to a data mover or into a loop's
    buffer must be made for that alone, in the same iteration. A copy of a computed block is a second pack."""

    name = "insert-copies"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for op in ops_in(program, Op):
            for n, value in enumerate(list(op.operands)):
                if (dtype := _copy_format(op, n, value)) is not None:
                    op.operands[n] = convert(value, dtype, before=op)


def _copy_format(op: Operation, n: int, value: SSAValue) -> DType | None:
    """The format of the copy that `op` needs of its operand `n`, if it needs one."""
    source, dtype = producer(value), dtype_of(value)
    loop = op.parent_op() if isinstance(op, tile.YieldOp) else op
    if isinstance(loop, tile.ForOp):
        wanted = dtype_of(loop.outputs[n])
        may_be_read = n in loop.collected
        is_direct = _is_exclusive(op, value) and (may_be_read or not _is_read(value))
        is_panel = isinstance(source, tile.ForOp)
        return None if is_direct and dtype is wanted and not (is_panel and n in loop.summed) else wanted
    if isinstance(op, tile.ReadElementsOp) and value is op.table:
        return None
    if isinstance(op, tile.WriteOp) and _is_finished_sum(op, value):
        return None
    if isinstance(op, tile.ShuffleOp) and dtype is not dtype_of(op.result):
        return dtype_of(op.result)
    if isinstance(op, TAKEN_BY_MOVERS):
        return None if _is_exclusive(op, value) and not isinstance(source, tile.ForOp) else dtype
    if isinstance(op, tile.MatmulOp) and isinstance(source, tile.PickOp):
        rows, cols = block_of(value).shape
        position = source.position.data
        is_even = rows == 1 or (position.stride(TILE_ROW) or 0) > 0
        return None if (is_even if n == 0 else cols == 1 or position.stride(TILE_COL) == 1) else dtype
    needs_buffer = isinstance(op, FROM_BUFFERS | tile.PickOp)
    return dtype if needs_buffer and isinstance(source, GENERATED) else None


def _is_exclusive(op: Operation, value: SSAValue) -> bool:
    source = producer(value)
    if source is None or source.parent is not op.parent or len(users(value)) > 1:
        return False
    if isinstance(source, tile.ForOp):
        return source.outputs.index(value) in source.collected
    return isinstance(source, COMPUTED | READS)


def _is_finished_sum(write: tile.WriteOp, value: SSAValue) -> bool:
    """Whether the packer can add the value up in the writer's own buffer."""
    loop = producer(value)
    if not isinstance(loop, tile.ForOp) or loop.outputs.index(value) not in loop.summed:
        return False
    return write.parent is loop.parent and len(users(value)) == 1


def _is_read(value: SSAValue) -> bool:
    source = producer(value)
    if isinstance(source, tile.ForOp):
        return _is_read(tile.yielded(source.body)[source.outputs.index(value)])
    return isinstance(source, READS)
