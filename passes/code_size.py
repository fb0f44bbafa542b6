"""Whether a program's code will fit a core."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation

from tkc.backends.machine.engine.limits import tables_to_fetch
from tkc.base.placement import Thread
from tkc.base.targets import Target
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.base import Op, ops_in
from tkc.dialects.dst.vector_loop import loop_cost

# Generous sizes of compiled code, in bytes. tt-metal has the last word, but too late to replan.
_MOVER_CODE_LIMIT = 14_000
_CODE_BYTES: dict[type[Operation], int] = {
    noc.GatherOp: 900,
    noc.ShuffleOp: 700,
    noc.ReadOp: 450,
    noc.WriteOp: 450,
    noc.MulticastOp: 600,
    cb.ZeroPaddingOp: 400,
    dst.TakeRowsOp: 400,
    dst.SpreadOp: 150,
    dst.KeepLargestOp: 5000,
}
_STEP_CODE_BYTES = 700
_FIXED_CODE_BYTES = 12_000


def _code_of(program: tile.ProgramOp) -> dict[Thread, int]:
    code = dict.fromkeys(Thread, 0)
    for op in ops_in(program, Op):
        if type(op) in _CODE_BYTES:
            code[tile.thread_of(op)] += _CODE_BYTES[type(op)]
        elif isinstance(op, dst.StepOp):
            instructions = loop_cost(op.body.ops).instructions if isinstance(op, dst.SfpuOp) else 0
            code[Thread.COMPUTE] += _STEP_CODE_BYTES + 6 * instructions
    return code


def is_too_long(program: tile.ProgramOp) -> bool:
    """Whether it has more buffers or more code than a core can hold."""
    code, target = _code_of(program), tile.kernel_of(program).target
    tables = len(tables_to_fetch(program))  # They may need scratch too.
    code[Thread.READER] += tables * _CODE_BYTES[noc.GatherOp]
    return (
        len(cb.buffers_of(program)) + tables + bool(tables) > target.max_buffers
        or max(code[Thread.READER], code[Thread.WRITER]) > _MOVER_CODE_LIMIT
        or sum(code.values()) + _FIXED_CODE_BYTES > target.max_code_bytes
    )


def may_share_a_core(programs: Iterable[tile.ProgramOp], target: Target) -> bool:
    """Whether their arithmetic would fit one. Only that counts, since joining them changes how data moves."""
    return (
        sum(_code_of(each)[Thread.COMPUTE] for each in programs) + _FIXED_CODE_BYTES <= target.max_code_bytes
    )


def will_be_too_long(tiled: tile.ProgramOp, target: Target) -> bool:
    """Whether a program on blocks has too many reads or steps for a core, however it is lowered."""
    reads = len(ops_in(tiled, tile.ReadOp)) + len(ops_in(tiled, tile.ReadElementsOp))
    steps = sum(isinstance(op, tile.MatmulOp | tile.SliceOp) for op in tiled.walk())
    return (
        reads * _CODE_BYTES[noc.ReadOp] > 2 * _MOVER_CODE_LIMIT
        or steps * _STEP_CODE_BYTES + _FIXED_CODE_BYTES > target.max_code_bytes
    )
