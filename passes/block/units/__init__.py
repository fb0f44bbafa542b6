"""`choose-units`: the FPU and the packer take work from the SFPU, if they are faster and as good."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import ProgramPass, remove_dead_values
from tkc.passes.block.units.elementwise import try_adding_in_l1, try_packer, try_pairwise
from tkc.passes.block.units.reductions import Ones, try_pooling, try_summing


@dataclass(frozen=True)
class ChooseUnits(ProgramPass):
    """The FPU reads its operands from buffers as fast as they can be unpacked, where the SFPU needs 32 cycles
    a tile for each instruction. But it takes only 16-bit data, keeps 11 bits of a sum, and knows no NaN.

    So it gets the sums, differences and products that `choose-forms` marked `rough`, with the spread of an
    operand; the maxima that need keep no NaN; and the sums along rows of block floats, which it adds exactly,
    or of another product's operand. The packer gets a last `relu`, and adds products to a rescaled total.
    """

    name = "choose-units"

    def rewrite(self, program: tile.ProgramOp) -> None:
        ones = Ones(program)
        for fold in ops_in(program, tile.FoldOp):
            if not try_pooling(fold, ones):
                try_summing(fold, ones)
        for attempt in (try_pairwise, try_packer, try_adding_in_l1):
            for op in ops_in(program, tile.MapOp):
                attempt(op, program)
        remove_dead_values(program)
