"""The ops that keep the largest integers of each column, as many as a tile has rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def

from tkc.base.formats import TILE, DType
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import dtype_of, flag, require, tensor_of
from tkc.dialects.index import along
from tkc.dialects.records import Dim
from tkc.dialects.tile.values import Index, MathOp, ValueOp, rank_of

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder, Value


def lowest(is_signed: bool) -> int:
    return -(2**31) if is_signed else 0


@irdl_op_definition
class LargestOp(MathOp):
    """The 32 largest of each column, from the largest down. None is negative unless it is `signed`, and a
    short column is filled up with the lowest there can be."""

    name = "tile.largest"
    input = operand_def()
    signed = opt_prop_def(UnitAttr)
    assembly_format = "(`signed` $signed^)? $input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, rows: Dim, signed: bool) -> None:
        *batch, _, cols = tensor_of(input).dims
        type = TensorType(replace(tensor_of(input), dims=(*batch, rows, cols)))
        self.assemble([input], [type], signed=flag(signed))

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return tensor_of(self.input).dims[-2:-1]

    @property
    def reads(self) -> Sequence[Index]:
        rank = rank_of(self.result)
        return [(*map(along, range(rank - 2)), along(rank), along(rank - 1))]

    @property
    def is_exact(self) -> bool:
        return True

    def derivative(self, b: Builder, g: Value, n: int) -> None:
        """Integers have none."""

    def verify_(self) -> None:
        given, made = tensor_of(self.input).shape, tensor_of(self.result).shape
        require(dtype_of(self.input) is dtype_of(self.result) is DType.I32, "it takes i32")
        require(len(given) > 1 and made == (*given[:-2], TILE, given[-1]), f"the rows become {TILE}")


@irdl_op_definition
class KeepLargestOp(ValueOp):
    """`tile.largest` of each two tiles, of which the one in `kept` is sorted already."""

    name = "tile.keep_largest"
    new = operand_def()
    kept = operand_def()
    signed = opt_prop_def(UnitAttr)
    assembly_format = (
        "(`signed` $signed^)? $new `,` $kept attr-dict `:` type($new) `,` type($kept) `->` type($result)"
    )

    def __init__(self, new: SSAValue, kept: SSAValue, signed: bool) -> None:
        self.assemble([new, kept], [kept.type], signed=flag(signed))

    def verify_(self) -> None:
        require(self.new.type == self.kept.type == self.result.type, "all three have one type")
        require(dtype_of(self.result) is DType.I32, "it takes i32")
