"""The ops on blocks that the FPU and the packer do in the SFPU's place. `choose-units` makes them."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from tkc.dialects.attributes import AxisAttr, WordAttr
from tkc.dialects.base import block_of, dtype_of, flag, require
from tkc.dialects.records import Axis
from tkc.dialects.tile.values import ValueOp

PAIRWISE = "add", "sub", "mul"
"""The functions that the FPU has."""


def spread_axes(rows: UnitAttr | None, cols: UnitAttr | None) -> tuple[Axis, ...]:
    return tuple(axis for axis, given in ((Axis.ROWS, rows), (Axis.COLS, cols)) if given is not None)


@irdl_op_definition
class PairwiseOp(ValueOp):
    """A sum, difference or product of two blocks in buffers, element by element, on the FPU.

    A sum keeps 11 bits, and no operand is NaN or infinite to it. With `rows` or `cols` the right operand is
    first spread over them, as by `tile.spread`. Sides of size 1 broadcast.
    """

    name = "tile.pairwise"
    function = prop_def(WordAttr)
    lhs = operand_def()
    rhs = operand_def()
    rows = opt_prop_def(UnitAttr)
    cols = opt_prop_def(UnitAttr)
    assembly_format = (
        "$function `(` $lhs `,` $rhs (`rows` $rows^)? (`cols` $cols^)? `)` "
        "attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)"
    )

    def __init__(
        self, function: str, lhs: SSAValue, rhs: SSAValue, spreads: Collection[Axis], type: Attribute
    ) -> None:
        rows, cols = (flag(axis in spreads) for axis in Axis)
        self.assemble([lhs, rhs], [type], function=WordAttr(function), rows=rows, cols=cols)

    @property
    def spreads(self) -> tuple[Axis, ...]:
        return spread_axes(self.rows, self.cols)

    def verify_(self) -> None:
        require(self.function.data in PAIRWISE, f"the function must be one of {', '.join(PAIRWISE)}")
        for value in self.operands:
            sides = zip(block_of(value).shape, block_of(self.result).shape, strict=True)
            require(all(side in (1, wanted) for side, wanted in sides), "an operand does not broadcast")
            require(not dtype_of(value).is_32_bit, "the FPU takes bf16 and block floats")


@irdl_op_definition
class PoolOp(ValueOp):
    """The largest of a block along an axis, on the FPU. It is left in each tile's first row or column, and
    the rest holds anything. A NaN may be lost. `ones` is a tile of ones, which the FPU scales by."""

    name = "tile.pool"
    input = operand_def()
    ones = operand_def()
    axis = prop_def(AxisAttr)
    assembly_format = (
        "$input `,` $ones `over` $axis attr-dict `:` type($input) `,` type($ones) `->` type($result)"
    )

    def __init__(self, input: SSAValue, ones: SSAValue, axis: Axis, type: Attribute) -> None:
        self.assemble([input, ones], [type], axis=AxisAttr(axis))

    @property
    def depth(self) -> int:
        """The tiles that go into each one of the result."""
        return block_of(self.input).shape.tiles // block_of(self.result).shape.tiles

    def verify_(self) -> None:
        rows, cols = block_of(self.input).shape
        wanted = (1, cols) if self.axis.data is Axis.ROWS else (rows, 1)
        require(block_of(self.result).shape == wanted, "the pooled side is one tile long")
        require(not dtype_of(self.input).is_32_bit, "the FPU takes bf16 and block floats")


@irdl_op_definition
class RectifyOp(ValueOp):
    """As `tile.convert`, with the packer making 0 of whatever is negative. A NaN may be lost."""

    name = "tile.rectify"
    input = operand_def()
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, type: Attribute) -> None:
        self.assemble([input], [type])

    def verify_(self) -> None:
        require(block_of(self.input).shape == block_of(self.result).shape, "the shape stays the same")


@irdl_op_definition
class OntoOp(ValueOp):
    """`input + base`, by the packer. `base` is computed for this alone, and becomes the result in place."""

    name = "tile.onto"
    input = operand_def()
    base = operand_def()
    assembly_format = "$input `,` $base attr-dict `:` type($input) `,` type($base) `->` type($result)"

    def __init__(self, input: SSAValue, base: SSAValue) -> None:
        self.assemble([input, base], [base.type])

    def verify_(self) -> None:
        require(self.input.type == self.base.type == self.result.type, "all three have one type")
        require(self.base.has_one_use(), "nothing else can use the base")
