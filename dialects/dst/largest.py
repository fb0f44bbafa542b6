"""The SFPU's step that merges a tile into the sorted columns of another."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.dialects.attributes import RegisterAttr
from tkc.dialects.base import flag, require
from tkc.dialects.dst.compute import Touch, Touches
from tkc.dialects.dst.routines import TAKE_ROWS_CYCLES, SfpuStep

LARGEST_CYCLES = {"network": 1180, "mirror": 174}
"""Both tiles are first turned so that a vector is a row, and mirrored if signed. The result goes back."""


@irdl_op_definition
class KeepLargestOp(SfpuStep):
    """`tile.keep_largest` in `register`. It spoils `new`."""

    name = "dst.keep_largest"
    new = prop_def(RegisterAttr)
    register = prop_def(RegisterAttr)
    signed = opt_prop_def(UnitAttr)
    assembly_format = "(`signed` $signed^)? $new `->` $register attr-dict"

    def __init__(self, new: int, register: int, signed: bool) -> None:
        self.assemble(new=RegisterAttr(new), register=RegisterAttr(register), signed=flag(signed))

    def verify_(self) -> None:
        require(self.new != self.register, "it takes two registers")

    def touches(self) -> Touches:
        yield from ((self, Touch.READS, each.data) for each in (self.new, self.register))
        yield self, Touch.SPOILS, self.new.data

    def tile_cycles(self) -> float:
        turning = TAKE_ROWS_CYCLES["join"] + LARGEST_CYCLES["mirror"] * (self.signed is not None)
        return LARGEST_CYCLES["network"] + 3 * turning
