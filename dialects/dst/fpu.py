"""The FPU's steps other than the matrix product. They take their operands straight from buffers."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.dialects.attributes import AccessAttr, AxisAttr, CountAttr, RegisterAttr, WordAttr
from tkc.dialects.base import flag, require
from tkc.dialects.dst.compute import StepOp, Touch, Touches
from tkc.dialects.dst.rates import Cycles, Rates, Unit
from tkc.dialects.dst.setup import FormatOp, InitPairwiseOp, InitPoolOp, StateOp
from tkc.dialects.index import TILE_K
from tkc.dialects.records import Access, Axis
from tkc.dialects.tile.blocks import TILES
from tkc.dialects.tile.fpu import PAIRWISE, spread_axes


@irdl_op_definition
class PairwiseOp(StepOp):
    """`tile.pairwise` of awaited tiles. A product takes `phases`, and is added to its register."""

    name = "dst.pairwise"
    function = prop_def(WordAttr)
    lhs = prop_def(AccessAttr)
    rhs = prop_def(AccessAttr)
    rows = opt_prop_def(UnitAttr)
    cols = opt_prop_def(UnitAttr)
    phases = prop_def(CountAttr)
    register = prop_def(RegisterAttr)
    assembly_format = (
        "$function $lhs `,` $rhs (`rows` $rows^)? (`cols` $cols^)? `phases` $phases `->` $register attr-dict"
    )

    def __init__(
        self, function: str, lhs: Access, rhs: Access, spreads: Collection[Axis], phases: int, register: int
    ) -> None:
        self.assemble(
            function=WordAttr(function),
            lhs=AccessAttr(lhs),
            rhs=AccessAttr(rhs),
            rows=flag(Axis.ROWS in spreads),
            cols=flag(Axis.COLS in spreads),
            phases=CountAttr(phases),
            register=RegisterAttr(register),
        )

    @property
    def spreads(self) -> tuple[Axis, ...]:
        return spread_axes(self.rows, self.cols)

    def verify_(self) -> None:
        require(self.function.data in PAIRWISE, f"the function must be one of {', '.join(PAIRWISE)}")
        most = 4 if self.function.data == "mul" else 1
        require(0 < self.phases.data <= most, "a sum has one phase, and a product up to four")

    @property
    def unit(self) -> Unit:
        return Unit.FPU

    def set_up(self) -> list[StateOp]:
        lhs, rhs = self.lhs.data.symbol, self.rhs.data.symbol
        init = InitPairwiseOp(self.function.data, lhs, rhs, self.spreads, self.phases.data)
        return [FormatOp("srca", lhs), FormatOp("srcb", rhs), init]

    def touches(self) -> Touches:
        yield self, Touch.ADDS_TO if self.function.data == "mul" else Touch.WRITES, self.register.data

    def cycles(self, rates: Rates) -> Cycles:
        return Cycles(fpu=self.tiles * rates.pairwise(self.lhs.data, self.rhs.data, self.phases.data))


@irdl_op_definition
class PoolOp(StepOp):
    """`tile.pool` of the awaited tiles for each `tk` below `depth`, into a register not yet written."""

    name = "dst.pool"
    window = prop_def(AccessAttr)
    ones = prop_def(AccessAttr)
    depth = prop_def(CountAttr)
    axis = prop_def(AxisAttr)
    register = prop_def(RegisterAttr)
    assembly_format = "$window `,` $ones `depth` $depth `over` $axis `->` $register attr-dict"

    def __init__(self, window: Access, ones: Access, depth: int, axis: Axis, register: int) -> None:
        self.assemble(
            window=AccessAttr(window),
            ones=AccessAttr(ones),
            depth=CountAttr(depth),
            axis=AxisAttr(axis),
            register=RegisterAttr(register),
        )

    @property
    def terms_along_k(self) -> int:
        return self.depth.data

    def own_variables(self) -> frozenset[str]:
        return TILES | {TILE_K}

    def verify_(self) -> None:
        require(not self.ones.data.position.variables & self.own_variables(), "the ones are a single tile")

    @property
    def unit(self) -> Unit:
        return Unit.FPU

    def set_up(self) -> list[StateOp]:
        buffer, ones = self.window.data.symbol, self.ones.data.symbol
        return [FormatOp("srca", buffer), FormatOp("srcb", ones), InitPoolOp(buffer, ones, self.axis.data)]

    def touches(self) -> Touches:
        yield self, Touch.NEEDS_CLEARED, self.register.data

    def cycles(self, rates: Rates) -> Cycles:
        return Cycles(fpu=self.tiles * rates.pool(self.window.data, self.depth.data, self.axis.data))
