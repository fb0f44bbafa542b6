"""`overlap-units`: the SFPU works in one half of DST while the unpacker and the FPU fill the other."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr

from tkc.backends.machine.timing.compute import compute_cycles
from tkc.backends.machine.timing.cost import Compute
from tkc.dialects import dst, tile
from tkc.dialects.base import label_of, ops_in
from tkc.passes.base import ProgramPass, remark


@dataclass(frozen=True)
class OverlapUnits(ProgramPass):
    """The math thread issues its steps in turn, so the SFPU and the FPU wait for each other. If a visit to
    DST ends with all of its SFPU steps, the pack thread can issue those instead, and then it is the packer
    that waits for them. That is done where filling DST takes longer than emptying it."""

    name = "overlap-units"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for op in ops_in(program, dst.ComputeOp):
            if op.can_overlap and op.visits > 1 and op.overlapped is None:
                _overlap_if_faster(op, program)
            elif not op.overlapped and any(step.unit is dst.Unit.SFPU for step in op.steps):
                reason = "there is only one visit to DST" if op.can_overlap else "it needs the unpacker again"
                remark(op, f"the math thread issues the SFPU's work for `{label_of(op)}`: {reason}")


def _overlap_if_faster(op: dst.ComputeOp, program: tile.ProgramOp) -> None:
    """The math thread may have to wait for the last subblock, if it needs the SFPU next."""
    masking = Compute(op).mean_edges(program)
    in_turn = compute_cycles(op, masking=masking).busy
    op.overlapped = UnitAttr()
    if compute_cycles(op, masking=masking).latency + tile.kernel_of(op).target.compute.init_cycles < in_turn:
        remark(op, f"the pack thread issues the SFPU's work for `{label_of(op)}`")
    else:
        op.overlapped = None
        remark(op, f"the math thread issues the SFPU's work for `{label_of(op)}`: that is quicker")
