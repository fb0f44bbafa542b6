"""The steps of the unpacker, the FPU and the packer."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)

from tkc.dialects.attributes import (
    AccessAttr,
    CountAttr,
    RegisterAttr,
    WordAttr,
)
from tkc.dialects.base import flag, require
from tkc.dialects.dst.compute import StepOp, Touch, Touches
from tkc.dialects.dst.rates import Cycles, Rates, Unit
from tkc.dialects.dst.routines import merge_cycles
from tkc.dialects.dst.setup import FormatOp, InitMatmulOp, InitSfpuOp, InitUnpackOp, RectifyOp, StateOp
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import TILE_COL, TILE_K, TILE_ROW
from tkc.dialects.records import Access
from tkc.dialects.tile.blocks import TILES


@irdl_op_definition
class UnpackOp(StepOp):
    """Copies awaited tiles into a register; `flipped` transposes each."""

    name = "dst.unpack"
    window = prop_def(AccessAttr)
    register = prop_def(RegisterAttr)
    flipped = opt_prop_def(UnitAttr)
    shared = opt_prop_def(UnitAttr)
    assembly_format = "$window (`flipped` $flipped^)? `->` $register (`shared` $shared^)? attr-dict"

    def __init__(self, window: Access, register: int, flipped: bool = False, shared: bool = False) -> None:
        self.assemble(
            window=AccessAttr(window),
            register=RegisterAttr(register),
            flipped=flag(flipped),
            shared=flag(shared),
        )

    def verify_(self) -> None:
        sides = zip((TILE_ROW, TILE_COL), self.compute.subblock.data, strict=True)
        varies = any(side > 1 and name in self.window.data.position.variables for name, side in sides)
        require(self.shared is None or not varies, "a shared register holds one tile for all of the subblock")

    @property
    def unit(self) -> Unit:
        return Unit.UNPACKER

    def set_up(self) -> list[StateOp]:
        buffer = self.window.data.symbol
        return [FormatOp("srca", buffer), InitUnpackOp(buffer, self.flipped is not None)]

    def touches(self) -> Touches:
        yield self, Touch.WRITES, self.register.data

    def cycles(self, rates: Rates) -> Cycles:
        return Cycles(unpack=len(self.compute.slots(self, 0)) * rates.unpack(self.window.data))


@irdl_op_definition
class MatmulOp(StepOp):
    """Adds `lhs` times `rhs`, for each `tk` below `depth`, to a register. One not yet written holds zeros."""

    name = "dst.matmul"
    lhs = prop_def(AccessAttr)
    rhs = prop_def(AccessAttr)
    depth = prop_def(CountAttr)
    register = prop_def(RegisterAttr)
    flipped = opt_prop_def(UnitAttr)
    assembly_format = "$lhs `,` $rhs (`flipped` $flipped^)? `depth` $depth `->` $register attr-dict"

    def __init__(self, lhs: Access, rhs: Access, depth: int, register: int, flipped: bool) -> None:
        self.assemble(
            lhs=AccessAttr(lhs),
            rhs=AccessAttr(rhs),
            depth=CountAttr(depth),
            register=RegisterAttr(register),
            flipped=flag(flipped),
        )

    @property
    def row_stride(self) -> int:
        """Tiles from one row of the left operand to the next."""
        return self.lhs.data.position.stride(TILE_ROW) or 1

    @property
    def terms_along_k(self) -> int:
        return self.depth.data

    def own_variables(self) -> frozenset[str]:
        return TILES | {TILE_K}

    def verify_(self) -> None:
        lhs, rhs = self.lhs.data.position, self.rhs.data.position
        rows, cols = self.compute.subblock.data
        require(TILE_COL not in lhs.variables and TILE_ROW not in rhs.variables, "the operands are mixed up")
        require(rows == 1 or (lhs.stride(TILE_ROW) or 0) > 0, "the left operand's rows must be evenly spaced")
        require(cols == 1 or rhs.stride(TILE_COL) == 1, "the right operand's columns must be adjacent")

    @property
    def unit(self) -> Unit:
        return Unit.FPU

    def set_up(self) -> list[StateOp]:
        lhs, rhs = self.lhs.data.symbol, self.rhs.data.symbol
        init = InitMatmulOp(lhs, rhs, self.compute.subblock.data, self.row_stride, self.flipped is not None)
        # The left operand goes to SrcB.
        return [FormatOp("srca", rhs), FormatOp("srcb", lhs), init]

    def touches(self) -> Touches:
        yield self, Touch.ADDS_TO, self.register.data

    def cycles(self, rates: Rates) -> Cycles:
        return Cycles(
            fpu=self.depth.data * rates.matmul(self.compute.subblock.data, self.lhs.data, self.rhs.data)
        )


@irdl_op_definition
class PackOp(StepOp):
    """Rounds a register to a buffer's format and stores it in the reserved window, or adds it to that.

    One that is `summed` stores the first tile of each row of the block, and adds the others to it. It must
    find the packer overwriting, and leaves it so.

    Rounding turns NaN into infinity, and subnormals and -0 into 0. A `verbatim` pack instead takes the bf16
    that a `verbatim` store left. A `rectified` one makes 0 of what is negative.

    In one that is `merged`, the pack thread first has the SFPU reduce each row of the subblock to one tile.
    So it can follow a plain pack of the same register, which it spoils.
    """

    name = "dst.pack"
    register = prop_def(RegisterAttr)
    window = prop_def(AccessAttr)
    summed = opt_prop_def(UnitAttr)
    verbatim = opt_prop_def(UnitAttr)
    rectified = opt_prop_def(UnitAttr)
    merged = opt_prop_def(WordAttr)
    assembly_format = (
        "$register (`verbatim` $verbatim^)? (`rectified` $rectified^)? (`merged` $merged^)? `->` $window "
        "(`summed` $summed^)? attr-dict"
    )

    def __init__(
        self,
        register: int,
        window: Access,
        summed: bool = False,
        verbatim: bool = False,
        rectified: bool = False,
        merged: WordAttr | None = None,
    ) -> None:
        self.assemble(
            register=RegisterAttr(register),
            window=AccessAttr(window),
            summed=flag(summed),
            verbatim=flag(verbatim),
            rectified=flag(rectified),
            merged=merged,
        )

    def verify_(self) -> None:
        is_one_tile = TILE_COL not in self.window.data.position.variables
        require(self.summed is None or is_one_tile, "each row of a sum goes to one tile")
        require(None in (self.verbatim, self.rectified), "a `verbatim` pack cannot rectify")
        if self.merged is not None:
            require(self.merged.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")
            require(
                not (self.summed or self.verbatim or self.rectified), "a `merged` pack is otherwise plain"
            )
            cols = self.compute.subblock.data.cols
            places = {self.window.data.position.substitute({TILE_COL: col}) for col in range(cols)}
            require(cols > 1 == len(places), "each row of a subblock is several tiles, and goes to one")
            is_own = all(step.is_on_pack_thread for step in self.compute.steps if step.uses_sfpu)
            require(is_own, "only one thread can use the SFPU: make the `dst.compute` `overlapped`")

    @property
    def uses_sfpu(self) -> bool:
        return self.merged is not None

    @property
    def unit(self) -> Unit:
        return Unit.PACKER

    def set_up(self) -> list[StateOp]:
        buffer = self.window.data.symbol
        packer = FormatOp("pack", buffer, self.verbatim is not None), RectifyOp(self.rectified is not None)
        return [InitSfpuOp(), *packer] if self.merged else [*packer]

    def touches(self) -> Touches:
        yield self, Touch.READS if self.verbatim is None else Touch.READS_VERBATIM, self.register.data
        if self.merged is not None:
            yield self, Touch.SPOILS, self.register.data

    def cycles(self, rates: Rates) -> Cycles:
        if self.merged is not None:
            rows, cols = self.compute.subblock.data
            merging = merge_cycles(self.merged.data, cols - 1)
            return Cycles(sfpu=rows * merging, pack=rows * rates.pack(self.window.data, False))
        sums = self.summed is not None
        switches = sums * (self.tiles + 1) * rates.target.compute.init_cycles
        return Cycles(pack=self.tiles * rates.pack(self.window.data, sums) + switches)
