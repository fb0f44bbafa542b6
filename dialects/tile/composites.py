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
SCANS = "cumsum", "cumprod", "prod"


@irdl_op_definition
class CompositeOp(MathOp):
    """`floordiv` or `mod`, element by element; `argmax`, `argmin` or `prod` over `axes`, which stay with
    size 1; `cumsum` or `cumprod` along one; what `topk` gives, as `top` and `argtop`; `add_at`, of a
    tensor, its terms and their indices; or a tensor with what loops have `stored` to it. `canonicalise`
    spells each out in other ops."""

    name = "tile.composite"
    function = prop_def(WordAttr)
    inputs = var_operand_def()
    axes = prop_def(CountsAttr)
    assembly_format = "$function `(` $inputs `)` `over` $axes attr-dict `:` type($inputs) `->` type($result)"

    def __init__(self, function: str, inputs: Sequence[SSAValue], axes: Sequence[int], type: Tensor) -> None:
        self.assemble(inputs, [TensorType(type)], function=WordAttr(function), axes=CountsAttr(tuple(axes)))

    @property
    def reduced(self) -> tuple[Dim, ...]:
        if self.function.data == "add_at":
            terms = tensor_of(self.inputs[1]).dims
            return terms[: len(terms) - rank_of(self.result) + len(self.inputs) - 2]
        return tuple(tensor_of(self.inputs[0]).dims[n] for n in self.axes.data)

    @property
    def reads(self) -> Sequence[Index]:
        rank, axes = rank_of(self.result), self.axes.data
        if self.function.data == "add_at":
            own, indices = tuple(map(along, range(rank))), self.inputs[2:]
            update = tuple(along(rank + n) for n in range(len(self.reduced)))
            places = (aligned(tensor_of(each).dims, rank + len(update)) for each in indices)
            return [own, update + own[len(indices) :], *places]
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
            case "add_at":
                return b.index(b.broadcast(g, y.dims), y.operands[2:]) if n else g
            case "cumsum":
                return _from_the_end(b.broadcast(g, y.dims), self.axes.data[0])
            case "cumprod":
                return _through_products(g, x, y, self.axes.data[0])
            case "prod":
                is_zero = b.map("eq", x, 0)
                others = b.map("where", is_zero, 1, x)
                has_other_zero = b.reduce("add", is_zero, self.axes.data, keepdims=True) > is_zero
                return b.map(
                    "where", has_other_zero, 0, g * b.running("prod", others, self.axes.data[0]) / others
                )
            case _:
                return None

    def verify_(self) -> None:
        counts = dict.fromkeys((*DIVISIONS, "stored"), 2) | dict.fromkeys(SELECTIONS + SCANS, 1)
        counts["add_at"] = max(3, len(self.inputs))
        require(counts.get(self.function.data) == len(self.inputs), "no such function takes so many operands")
        require(all(n < rank_of(self.inputs[0]) for n in self.axes.data), "the axes are not valid")


def _from_the_end(x: Value, n: int) -> Value:
    """The sum of each element and those after it."""
    return x.builder.flipped(x.builder.running("cumsum", x.builder.flipped(x, n), n), n)


def _through_products(g: Value, x: Value, y: Value, n: int) -> Value:
    """The gradient of `y = cumprod(x)`. Past the first zero it is 0, and at it the zero is left out."""
    b, f = x.builder, x.builder.map
    is_zero = f("eq", x, 0)
    is_first = is_zero & f("eq", b.running("cumsum", is_zero, n), 1)
    without = b.running("cumprod", f("where", is_first, 1, x), n)
    return f(
        "where", is_first, _from_the_end(g * without, n), _from_the_end(g * y, n) / f("where", is_zero, 1, x)
    )
