"""The compute thread's settings, which `insert-inits` provides for each step and the checker verifies."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from xdsl.ir import Operation

from tkc.base.formats import DType
from tkc.dialects import dst
from tkc.dialects.cb import BufferOp

State = dict[str, Hashable]
"""The settings `srca`, `srcb`, `pack`, `relu`, `fpu`, `sfpu` and `replay`; None or absent if unknown.

`replay` is the math thread's replay buffer. A matmul and a 32-bit transpose keep instructions there, and the
compiler of the SFPU's code may put its own over them. `lent` is whether the pack thread may be using the
SFPU, whose vector registers all threads share.
"""


def effect(op: Operation, buffers: Mapping[str, BufferOp]) -> State:
    """The settings that an op changes. A step can spoil one too."""

    def source(name: str) -> Hashable:
        return buffers[name].dtype.data, buffers[name].direct is not None

    match op:
        case dst.StartupOp():
            packed = buffers[op.pack.data].dtype.data, False
            formats = {"srca": source(op.srca.data), "srcb": source(op.srcb.data), "pack": packed}
            return formats | {"relu": False, "lent": False}
        case dst.FormatOp() if op.unit.data == "pack":
            return {"pack": (buffers[op.buffer.data].dtype.data, op.verbatim is not None)}
        case dst.FormatOp():
            return {op.unit.data: source(op.buffer.data)}
        case dst.InitUnpackOp():
            buffer, flipped = buffers[op.buffer.data], op.flipped is not None
            goes_straight_to_dst = buffer.direct is not None or buffer.dtype.data is DType.I32
            replay: State = {"replay": "transpose"} if flipped and goes_straight_to_dst else {}
            return {"fpu": ("unpack", source(op.buffer.data), flipped), **replay}
        case dst.InitMatmulOp():
            sources = source(op.lhs.data), source(op.rhs.data)
            setting = "matmul", sources, op.subblock.data, op.row_stride.data, op.flipped is not None
            return {"fpu": setting, "replay": "matmul"}
        case dst.InitPairwiseOp():
            sources = source(op.lhs.data), source(op.rhs.data)
            return {"fpu": (op.function.data, sources, op.spreads, op.phases.data)}
        case dst.InitPoolOp():
            return {"fpu": ("pool", source(op.buffer.data), source(op.ones.data), op.axis.data)}
        case dst.RectifyOp():
            return {"relu": op.on is not None}
        case dst.InitSfpuOp():
            return {"sfpu": True}
        case dst.ReclaimSfpuOp():
            return {"lent": False}
        case dst.StepOp() if op.uses_sfpu:
            return {"lent": True} if op.is_on_pack_thread else {"replay": None}
        case _:
            return {}


def missing(step: Operation, state: State, buffers: Mapping[str, BufferOp]) -> list[dst.StateOp]:
    """Those of a step's set-up ops that would change `state`."""
    state = dict(state)
    lacking: list[dst.StateOp] = []
    for op in step.set_up() if isinstance(step, dst.StepOp) else ():
        changes = effect(op, buffers)
        if any(state.get(unit) != value for unit, value in changes.items() if value is not None):
            lacking.append(op)
            state |= changes
    return lacking
