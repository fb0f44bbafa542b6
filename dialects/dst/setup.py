"""The `dst` ops that set up the compute thread's units, for the steps that follow."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.dialects.attributes import AxisAttr, ConditionsAttr, CountAttr, ShapeAttr, SymbolAttr, WordAttr
from tkc.dialects.base import Op, flag, require
from tkc.dialects.index import Condition
from tkc.dialects.records import Axis, Shape
from tkc.dialects.tile.fpu import spread_axes


class StateOp(Op):
    """Sets up the unpacker, the FPU, the SFPU or the packer. Each step says what it needs."""


@irdl_op_definition
class AccumulateOp(StateOp):
    """From here on, packs add to what is in L1 if the conditions hold, and otherwise overwrite it."""

    name = "dst.accumulate"
    conditions = prop_def(ConditionsAttr)
    assembly_format = "`if` $conditions attr-dict"

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.assemble(conditions=ConditionsAttr(tuple(conditions)))


@irdl_op_definition
class OverwriteOp(StateOp):
    """From here on, packs overwrite what is in L1."""

    name = "dst.overwrite"
    assembly_format = "attr-dict"

    def __init__(self) -> None:
        self.assemble()


@irdl_op_definition
class StartupOp(StateOp):
    """Comes first and once: sets SrcA, SrcB and the packer to these buffers' formats."""

    name = "dst.startup"
    srca = prop_def(SymbolAttr)
    srcb = prop_def(SymbolAttr)
    pack = prop_def(SymbolAttr)
    assembly_format = "$srca `,` $srcb `->` $pack attr-dict"

    def __init__(self, srca: str, srcb: str, pack: str) -> None:
        self.assemble(srca=SymbolAttr(srca), srcb=SymbolAttr(srcb), pack=SymbolAttr(pack))


@irdl_op_definition
class FormatOp(StateOp):
    """Switches `srca`, `srcb` or `pack` to a buffer's format. `verbatim` packs have their own."""

    name = "dst.format"
    unit = prop_def(WordAttr)
    buffer = prop_def(SymbolAttr)
    verbatim = opt_prop_def(UnitAttr)
    assembly_format = "$unit $buffer (`verbatim` $verbatim^)? attr-dict"

    def __init__(self, unit: str, buffer: str, verbatim: bool = False) -> None:
        self.assemble(unit=WordAttr(unit), buffer=SymbolAttr(buffer), verbatim=flag(verbatim))

    def verify_(self) -> None:
        require(self.unit.data in ("srca", "srcb", "pack"), "the unit is srca, srcb or pack")


@irdl_op_definition
class InitUnpackOp(StateOp):
    """Prepares for `dst.unpack` and `dst.combine` from buffers of this one's format."""

    name = "dst.init_unpack"
    buffer = prop_def(SymbolAttr)
    flipped = opt_prop_def(UnitAttr)
    assembly_format = "$buffer (`flipped` $flipped^)? attr-dict"

    def __init__(self, buffer: str, flipped: bool) -> None:
        self.assemble(buffer=SymbolAttr(buffer), flipped=flag(flipped))


@irdl_op_definition
class InitMatmulOp(StateOp):
    """Prepares for `dst.matmul` with these formats, this subblock and this row stride."""

    name = "dst.init_matmul"
    lhs = prop_def(SymbolAttr)
    rhs = prop_def(SymbolAttr)
    subblock = prop_def(ShapeAttr)
    row_stride = prop_def(CountAttr)
    flipped = opt_prop_def(UnitAttr)
    assembly_format = "$lhs `,` $rhs (`flipped` $flipped^)? `by` $subblock `stride` $row_stride attr-dict"

    def __init__(self, lhs: str, rhs: str, subblock: Shape, row_stride: int, flipped: bool) -> None:
        self.assemble(
            lhs=SymbolAttr(lhs),
            rhs=SymbolAttr(rhs),
            subblock=ShapeAttr(subblock),
            row_stride=CountAttr(row_stride),
            flipped=flag(flipped),
        )


@irdl_op_definition
class InitPairwiseOp(StateOp):
    """Prepares for `dst.pairwise` with this function, these formats and spreads, and so many phases."""

    name = "dst.init_pairwise"
    function = prop_def(WordAttr)
    lhs = prop_def(SymbolAttr)
    rhs = prop_def(SymbolAttr)
    rows = opt_prop_def(UnitAttr)
    cols = opt_prop_def(UnitAttr)
    phases = prop_def(CountAttr)
    assembly_format = "$function $lhs `,` $rhs (`rows` $rows^)? (`cols` $cols^)? `phases` $phases attr-dict"

    def __init__(self, function: str, lhs: str, rhs: str, spreads: Collection[Axis], phases: int) -> None:
        self.assemble(
            function=WordAttr(function),
            lhs=SymbolAttr(lhs),
            rhs=SymbolAttr(rhs),
            rows=flag(Axis.ROWS in spreads),
            cols=flag(Axis.COLS in spreads),
            phases=CountAttr(phases),
        )

    @property
    def spreads(self) -> tuple[Axis, ...]:
        return spread_axes(self.rows, self.cols)


@irdl_op_definition
class InitPoolOp(StateOp):
    """Prepares for `dst.pool` along this axis, from buffers of these formats."""

    name = "dst.init_pool"
    buffer = prop_def(SymbolAttr)
    ones = prop_def(SymbolAttr)
    axis = prop_def(AxisAttr)
    assembly_format = "$buffer `,` $ones `over` $axis attr-dict"

    def __init__(self, buffer: str, ones: str, axis: Axis) -> None:
        self.assemble(buffer=SymbolAttr(buffer), ones=SymbolAttr(ones), axis=AxisAttr(axis))


@irdl_op_definition
class RectifyOp(StateOp):
    """From here on, packs make 0 of what is negative if this is `on`, and otherwise do not."""

    name = "dst.rectify"
    on = opt_prop_def(UnitAttr)
    assembly_format = "(`on` $on^)? attr-dict"

    def __init__(self, on: bool) -> None:
        self.assemble(on=flag(on))


@irdl_op_definition
class InitSfpuOp(StateOp):
    """Prepares for every step that uses the SFPU."""

    name = "dst.init_sfpu"
    assembly_format = "attr-dict"

    def __init__(self) -> None:
        self.assemble()


@irdl_op_definition
class ReclaimSfpuOp(StateOp):
    """The math thread waits until all that it has handed over is packed, and may then use the SFPU again."""

    name = "dst.reclaim_sfpu"
    assembly_format = "attr-dict"

    def __init__(self) -> None:
        self.assemble()
