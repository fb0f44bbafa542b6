"""The op for what is written as one operation, and computed as many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def

from tkc.dialects.attributes import CountsAttr, TensorType, WordAttr
from tkc.dialects.base import require, tensor_of
from tkc.dialects.index import along
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import Index, MathOp, aligned, rank_of

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder, Value

DIVISIONS = {"floordiv": "//", "mod": "%"}
SELECTIONS = "argmax", "argmin", "top", "argtop"


@irdl_op_definition
class CompositeOp(MathOp):
    """`floordiv` or `mod`, element by element; `argmax` or `argmin` over `axes`, which stay with size 1; or
    what `topk` gives, as `top` and `argtop`. `canonicalise` spells each out in other ops."""

    name = "tile.composite"
    function = prop_def(WordAttr)
    inputs = var_operand_def()
    axes = prop_def(CountsAttr)
    assembly_format = "$function `(` $inputs `)` `over` $axes attr-dict `:` type($inputs) `->` type($result)"

    def __init__(self, function: str, inputs: Sequence[SSAValue], axes: Sequence[int], type: Tensor) -> None:
        self.assemble(inputs, [TensorType(type)], function=WordAttr(function), axes=CountsAttr(tuple(axes)))

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return tuple(tensor_of(self.inputs[0]).dims[n] for n in self.axes.data)

    @property
    def reads(self) -> Sequence[Index]:
        rank, axes = rank_of(self.result), self.axes.data
        if not axes:
            return [aligned(tensor_of(value).dims, rank) for value in self.inputs]
        return [tuple(along(rank + axes.index(n) if n in axes else n) for n in range(rank))]

    @property
    def is_exact(self) -> bool:
        return self.function.data in SELECTIONS

    def derivative(self, b: Builder, g: Value, n: int) -> Value | None:
        y = b.value(self.result)
        x = y.operands[n]
        match self.function.data:
            case "mod":
                return b.summed_to(-(g * b.divided("floordiv", *y.operands)) if n else g, y.dims, x.dims)
            case "top":
                places = b.index(b.top("argtop", x, y.dims[-1]), [..., None])
                is_taken = b.map("eq", places, b.iota(along(0), x.dims[-1:]))
                shares = b.map("where", is_taken, b.index(b.broadcast(g, y.dims), [..., None]), 0)
                return b.reduce("add", shares, [len(x.dims) - 1], keepdims=False)
            case _:
                return None

    def verify_(self) -> None:
        count = 2 * (self.function.data in DIVISIONS) + (self.function.data in SELECTIONS)
        require(count and count == len(self.inputs), "a division takes two operands, and a selection one")
        require(all(n < rank_of(self.inputs[0]) for n in self.axes.data), "the axes are not valid")
