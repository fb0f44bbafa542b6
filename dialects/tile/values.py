"""The `tile` ops that mean the same on whole tensors, on blocks and in vector registers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from tkc.base.formats import DType
from tkc.dialects.attributes import (
    BlockType,
    CountsAttr,
    ExprAttr,
    NumberAttr,
    ScalarAttr,
    TensorType,
    WordAttr,
)
from tkc.dialects.base import Op, block_of, dtype_of, flag, require, tensor_of
from tkc.dialects.forms import Function, Routine
from tkc.dialects.functions import FORMS
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr, along, axis
from tkc.dialects.records import Dim, Scalar

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder, Value

LANES = frozenset({TILE_ROW, TILE_COL, ROW, COL})
"""The variables that place an element in a block."""


class ValueOp(Op):
    """An op with one result and no effects."""

    result = result_def()
    traits = traits_def(Pure())


Index = tuple[Expr, ...]


class MathOp(ValueOp):
    """A value op that works on whole tensors, and says what it does there, so that passes need not know."""

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return ()

    @property
    def reducer(self) -> str:
        """The function that combines the elements along the reduced axes."""
        return ""

    @property
    def selected(self) -> range:
        """The operands, by position, of which each element of the result is simply some element."""
        return range(0)

    @property
    def uses_integers(self) -> bool:
        """Whether working it out takes any, if only positions."""
        return dtype_of(self.result) is DType.I32

    @property
    def has_fast_product(self) -> bool:
        """Whether it is a matrix by which whole rows or columns can be multiplied in butterflies."""
        return False

    @property
    def takes_whole_rows(self) -> bool:
        """Whether it reads all of a row of its first operand before it gives any of that row."""
        return False

    def behind_axes(self, count: int) -> dict[str, Attribute]:
        """The properties that number its axes, once `count` more stand before them."""
        return {}

    @property
    @abstractmethod
    def reads(self) -> Sequence[Index]:
        """For each operand, the element that is read at a point of the op's iteration space. That has the
        result's axes, `d.0`, `d.1` and so on, and after them the reduced ones."""

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """Whether it never rounds, so that it gives the same bits however it is computed."""

    @abstractmethod
    def derivative(self, b: Builder, g: Value, n: int) -> Value | None:
        """The gradient of operand `n`, if it has one, from the gradient `g` of the result, as it was written.

        A gradient may be narrower than its value, and then stands for its own broadcast.
        """


class GeneratorOp(MathOp):
    """Has no operands, so it is made again wherever its value is wanted."""

    @property
    def reads(self) -> Sequence[Index]:
        return ()

    @property
    def is_exact(self) -> bool:
        return True

    def derivative(self, b: Builder, g: Value, n: int) -> None:
        """There is no operand to ask about."""


def aligned(dims: Sequence[Dim], rank: int) -> Index:
    """The index into `dims` when they are broadcast to the first `rank` axes of an iteration space."""
    return tuple(Expr() if dim.is_unit else along(n) for n, dim in enumerate(dims, rank - len(dims)))


def rank_of(value: SSAValue) -> int:
    return len(tensor_of(value).dims)


def broadcasts_to(dims: Sequence[Dim], target: Sequence[Dim]) -> bool:
    pairs = zip(reversed(dims), reversed(target), strict=False)
    return len(dims) <= len(target) and all(dim.is_unit or dim.matches(other) for dim, other in pairs)


def axes_of(value: SSAValue) -> frozenset[str]:
    return frozenset(axis(n) for n in range(rank_of(value)))


@irdl_op_definition
class ConstantOp(GeneratorOp):
    """One number in every element."""

    name = "tile.constant"
    value = prop_def(NumberAttr)
    assembly_format = "$value attr-dict `:` type($result)"

    def __init__(self, value: float, type: Attribute) -> None:
        self.assemble(results=[type], value=NumberAttr(float(value)))


@irdl_op_definition
class ScalarOp(GeneratorOp):
    """A runtime scalar, or a formula of them, in every element."""

    name = "tile.scalar"
    formula = prop_def(ScalarAttr)
    assembly_format = "$formula attr-dict `:` type($result)"

    def __init__(self, formula: Scalar, type: Attribute) -> None:
        self.assemble(results=[type], formula=ScalarAttr(formula))


@irdl_op_definition
class IotaOp(GeneratorOp):
    """Each element is an expression of its own position. Below tensors, it is linear in `row` and `col`."""

    name = "tile.iota"
    value = prop_def(ExprAttr)
    assembly_format = "$value attr-dict `:` type($result)"

    def __init__(self, value: Expr, type: Attribute) -> None:
        self.assemble(results=[type], value=ExprAttr(value))

    def own_variables(self) -> frozenset[str]:
        return axes_of(self.result) if isinstance(self.result.type, TensorType) else LANES

    def verify_(self) -> None:
        require(dtype_of(self.result) is DType.I32, "positions are i32")
        require(None not in map(self.value.data.stride, (ROW, COL)), "the value must be linear in the lanes")


@irdl_op_definition
class MapOp(MathOp):
    """An elementwise function from the table in `functions`. Axes and sides of size 1 broadcast.

    A name such as `exp.coarse` also picks one of its cheaper routines.
    """

    name = "tile.map"
    function_name = prop_def(WordAttr)
    inputs = var_operand_def()
    assembly_format = "$function_name `(` $inputs `)` attr-dict `:` type($inputs) `->` type($result)"

    def __init__(self, function: str, inputs: Sequence[SSAValue], type: Attribute) -> None:
        self.assemble(inputs, [type], function_name=WordAttr(function))

    @property
    def function(self) -> Function:
        return FORMS[self.function_name.data].function

    @property
    def routine(self) -> Routine:
        return FORMS[self.function_name.data].routine

    @property
    def selected(self) -> range:
        name = self.function.name.removeprefix("i")
        return range(1, 3) if name == "where" else range(2 * (name in ("maximum", "minimum")))

    @property
    def reads(self) -> Sequence[Index]:
        return [aligned(tensor_of(value).dims, rank_of(self.result)) for value in self.inputs]

    @property
    def is_exact(self) -> bool:
        return self.function.is_exact

    def derivative(self, b: Builder, g: Value, n: int) -> Value | None:
        # The slope goes inside the `where`s around `g`, so that a NaN which they drop stays dropped.
        y, masks = b.value(self.result), list[list["Value"]]()
        while g.function == "where" and 0 in (g.operands[1].literal, g.operands[2].literal):
            masks.append(g.operands)
            g = g.operands[1 if g.operands[2].literal == 0 else 2]
        assert self.function.derivative is not None
        if (share := self.function.derivative(b.map, g, y, *y.operands)[n]) is None:
            return None
        for condition, chosen, other in reversed(masks):
            share = b.map("where", condition, *((share, other) if other.literal == 0 else (chosen, share)))
        return b.summed_to(share, y.dims, y.operands[n].dims)

    def verify_(self) -> None:
        require(self.function_name.data in FORMS, f"there is no function `{self.function_name.data}`")
        wanted = [dtype is DType.I32 for dtype in (*self.function.operands, self.function.result)]
        given = [dtype_of(value) is DType.I32 for value in (*self.inputs, self.result)]
        require(wanted == given, f"`{self.function.name}` takes {', '.join(self.function.operands)}")
        for value in self.inputs:
            if isinstance(self.result.type, TensorType):
                fits = broadcasts_to(tensor_of(value).dims, tensor_of(self.result).dims)
            elif isinstance(self.result.type, BlockType):
                sides = zip(block_of(value).shape, block_of(self.result).shape, strict=True)
                fits = all(side in (1, wanted_side) for side, wanted_side in sides)
            else:
                fits = isinstance(value.type, type(self.result.type))
            require(fits, "an operand does not broadcast to the result")


@irdl_op_definition
class MatmulOp(MathOp):
    """A matrix product. Tensors have rank 2 or more, and their leading axes broadcast.

    On tensors, `pieces` says into how many bf16 numbers each operand is cut, and `on_sfpu` keeps it from the
    FPU. If it is `banded`, a zero makes a term zero whatever it meets, as it always does on blocks.
    On blocks, `flipped` transposes each tile of the right operand where it stands.
    """

    name = "tile.matmul"
    lhs = operand_def()
    rhs = operand_def()
    flipped = opt_prop_def(UnitAttr)
    pieces = opt_prop_def(CountsAttr)
    on_sfpu = opt_prop_def(UnitAttr)
    banded = opt_prop_def(UnitAttr)
    assembly_format = (
        "$lhs `,` $rhs (`flipped` $flipped^)? (`pieces` $pieces^)? (`on_sfpu` $on_sfpu^)? "
        "(`banded` $banded^)? attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)"
    )

    def __init__(self, lhs: SSAValue, rhs: SSAValue, type: Attribute, flipped: bool = False) -> None:
        self.assemble([lhs, rhs], [type], flipped=flag(flipped))

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return tensor_of(self.lhs).dims[-1:]

    @property
    def reducer(self) -> str:
        return "add"

    @property
    def fast_operand(self) -> int | None:
        makers = ((n, self.operands[n].owner) for n in (1, 0))
        return next((n for n, op in makers if isinstance(op, MathOp) and op.has_fast_product), None)

    @property
    def takes_whole_rows(self) -> bool:
        return self.fast_operand == 1

    @property
    def reads(self) -> Sequence[Index]:
        batch = rank_of(self.result) - 2
        left, right = (aligned(tensor_of(value).dims[:-2], batch) for value in self.operands)
        row, col, depth = map(along, range(batch, batch + 3))
        return (*left, row, depth), (*right, depth, col)

    @property
    def is_exact(self) -> bool:
        return False

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        y = b.value(self.result)
        g, other = b.broadcast(g, y.dims), b.swap_last_two(y.operands[1 - n])
        share = b.matmul(other, g) if n else b.matmul(g, other)
        return b.summed_to(share, share.dims, y.operands[n].dims)

    def verify_(self) -> None:
        values = (self.lhs, self.rhs, self.result)
        require(DType.I32 not in map(dtype_of, values), "the FPU multiplies floats only")
        require(
            self.pieces is None or [0 < n < 4 for n in self.pieces.data] == [True] * 2, "two counts up to 3"
        )
        if isinstance(self.result.type, BlockType):
            lhs, rhs, result = (block_of(value).shape for value in values)
            require(lhs.cols == rhs.rows and result == (lhs.rows, rhs.cols), "the shapes do not agree")
            return
        a, b, c = (tensor_of(value).dims for value in values)
        require(min(len(a), len(b), len(c)) >= 2, "operands have rank 2 or more")
        require(
            a[-1].matches(b[-2]) and a[-2].matches(c[-2]) and b[-1].matches(c[-1]), "the shapes do not agree"
        )
        require(
            broadcasts_to(a[:-2], c[:-2]) and broadcasts_to(b[:-2], c[:-2]), "the batches do not broadcast"
        )


@irdl_op_definition
class ConvertOp(MathOp):
    """Rounds to the result's format by storing in it."""

    name = "tile.convert"
    input = operand_def()
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, type: Attribute) -> None:
        self.assemble([input], [type])

    @property
    def reads(self) -> Sequence[Index]:
        return [aligned(tensor_of(self.input).dims, rank_of(self.result))]

    @property
    def is_exact(self) -> bool:
        return False

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        return g

    def verify_(self) -> None:
        shape_of = block_of if isinstance(self.result.type, BlockType) else tensor_of
        require(shape_of(self.input).shape == shape_of(self.result).shape, "a conversion keeps the shape")
        kinds = {dtype_of(value) is DType.I32 for value in (self.input, self.result)}
        require(len(kinds) == 1, "`to_int` and `to_float` convert between integers and floats")
