"""The `tile` ops that mean the same on whole tensors, on blocks and in vector registers."""

from __future__ import annotations

from collections.abc import Sequence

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
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr, axis
from tkc.dialects.records import Dim, Scalar
from tkc.formats import DType

LANES = frozenset({TILE_ROW, TILE_COL, ROW, COL})
"""The variables that place an element in a block."""


class ValueOp(Op):
    """An op with one result and no effects."""

    result = result_def()
    traits = traits_def(Pure())


def broadcasts_to(dims: Sequence[Dim], target: Sequence[Dim]) -> bool:
    pairs = zip(reversed(dims), reversed(target), strict=False)
    return len(dims) <= len(target) and all(dim.is_unit or dim.matches(other) for dim, other in pairs)


def axes_of(value: SSAValue) -> frozenset[str]:
    return frozenset(axis(n) for n in range(len(tensor_of(value).dims)))


@irdl_op_definition
class ConstantOp(ValueOp):
    """One number in every element."""

    name = "tile.constant"
    value = prop_def(NumberAttr)
    assembly_format = "$value attr-dict `:` type($result)"

    def __init__(self, value: float, type: Attribute) -> None:
        self.assemble(results=[type], value=NumberAttr(float(value)))


@irdl_op_definition
class ScalarOp(ValueOp):
    """A runtime scalar, or a formula of them, in every element."""

    name = "tile.scalar"
    formula = prop_def(ScalarAttr)
    assembly_format = "$formula attr-dict `:` type($result)"

    def __init__(self, formula: Scalar, type: Attribute) -> None:
        self.assemble(results=[type], formula=ScalarAttr(formula))


@irdl_op_definition
class IotaOp(ValueOp):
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
class MapOp(ValueOp):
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
class MatmulOp(ValueOp):
    """A matrix product. Tensors have rank 2 or more, and their leading axes broadcast.

    On tensors, `pieces` says into how many bf16 numbers each operand is cut, and `on_sfpu` keeps it from the
    FPU. On blocks, `flipped` transposes each tile of the right operand where it stands.
    """

    name = "tile.matmul"
    lhs = operand_def()
    rhs = operand_def()
    flipped = opt_prop_def(UnitAttr)
    pieces = opt_prop_def(CountsAttr)
    on_sfpu = opt_prop_def(UnitAttr)
    assembly_format = (
        "$lhs `,` $rhs (`flipped` $flipped^)? (`pieces` $pieces^)? (`on_sfpu` $on_sfpu^)? "
        "attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)"
    )

    def __init__(self, lhs: SSAValue, rhs: SSAValue, type: Attribute, flipped: bool = False) -> None:
        self.assemble([lhs, rhs], [type], flipped=flag(flipped))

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
class ConvertOp(ValueOp):
    """Rounds to the result's format by storing in it."""

    name = "tile.convert"
    input = operand_def()
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, type: Attribute) -> None:
        self.assemble([input], [type])

    def verify_(self) -> None:
        shape_of = block_of if isinstance(self.result.type, BlockType) else tensor_of
        require(shape_of(self.input).shape == shape_of(self.result).shape, "a conversion keeps the shape")
        kinds = {dtype_of(value) is DType.I32 for value in (self.input, self.result)}
        require(len(kinds) == 1, "`to_int` and `to_float` convert between integers and floats")
