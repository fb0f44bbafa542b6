"""What the builder's methods take and give."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation, OpResult, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import reached, tensor_of
from tkc.dialects.index import Expr
from tkc.dialects.numbers import ZERO, Kind, Number
from tkc.dialects.records import Dim, Tensor

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder

Dims = tuple[Dim, ...]
UNIT = Dim(1)


def _operator(function: str, order: int = 1) -> Callable[..., Value]:
    def apply(self: Any, *others: Operand) -> Value:
        return self.builder.map(function, *(self, *others)[::order])

    return apply


@dataclass(frozen=True)
class Value:
    """An SSA value with numpy's operators, which add ops. `==` only says whether two are the same value."""

    ssa: SSAValue
    builder: Builder = field(compare=False, repr=False)

    __add__, __radd__ = _operator("add"), _operator("add", -1)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", -1)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", -1)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", -1)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __pow__, __and__, __neg__ = _operator("pow"), _operator("and"), _operator("neg")

    def name(self, variable: str, depth: float) -> None:
        """The first name stays, unless this one is nearer the kernel. A loop's results have none."""
        if variable and isinstance(self.op, tile.MathOp | tile.LoadOp | tile.ScatterOp):
            written = tile.written_of(self.op)
            if not written.variable or depth < written.depth:
                tile.set_written(self.op, written._replace(variable=variable, depth=depth))

    @property
    def type(self) -> Tensor:
        return tensor_of(self.ssa)

    @property
    def dims(self) -> Dims:
        return self.type.dims

    @property
    def is_empty(self) -> bool:
        return not all(dim.size for dim in self.dims)

    @property
    def kind(self) -> Kind:
        type = self.type
        return Kind.of(type.dtype) if type.kind is None else type.kind

    @property
    def op(self) -> Operation | None:
        return self.ssa.op if isinstance(self.ssa, OpResult) else None

    @property
    def written(self) -> tile.Written:
        """A loop's, for what it carries."""
        op = self.op or self.ssa.owner.parent_op()
        assert op is not None
        return tile.written_of(op)

    @property
    def operands(self) -> list[Value]:
        op = self.op
        return [] if op is None else [Value(each, self.builder) for each in op.operands]

    @property
    def function(self) -> str:
        """The elementwise function that gives it, if one does."""
        op = self.op
        return op.function_name.data if isinstance(op, tile.MapOp) else ""

    @property
    def literal(self) -> float | None:
        """The number in every element, if there is one that no dim changes."""
        op = self.op
        return (
            op.value.data if isinstance(op, tile.ConstantOp) and not tile.written_of(op).form.terms else None
        )

    @property
    def is_on_host(self) -> bool:
        return isinstance(self.op, tile.ConstantOp | tile.ScalarOp)


@dataclass(frozen=True)
class Position:
    """A whole number that depends on loop variables."""

    expr: Expr
    text: str = field(default="", compare=False)
    """As source, which unlike `expr` holds at any sizes. Only counting loops' variables give one."""
    first: Number = field(default=ZERO, compare=False)
    """With a `text`, its value in a first round."""
    kind = Kind.INT

    @staticmethod
    def of(variable: str) -> Position:
        return Position(Expr.of(variable), variable)

    def __str__(self) -> str:
        return ast.unparse(ast.parse(self.text))


@dataclass(frozen=True)
class Block:
    """The variable of a block loop. If `dim` is no block, it stands for the slice `cut`."""

    dim: Dim
    cut: Cut | None = None


@dataclass(frozen=True)
class Quoted:
    text: str


@dataclass(frozen=True)
class Cut:
    """A slice."""

    start: Argument = None
    stop: Argument = None
    step: Argument = None


ALL = Cut()
Numeric = Value | Number | Position
Operand = Numeric | float
Argument = Numeric | Block | Cut | Quoted | DType | EllipsisType | tuple["Argument", ...] | None


def whole(value: Argument) -> int | None:
    """The value, if it is a constant whole number."""
    return value.value if isinstance(value, Number) and type(value.value) is int else None


def index_expr(value: Argument) -> Expr | None:
    """The value, if it is a whole number that depends on nothing but loop variables."""
    if isinstance(value, Position):
        return value.expr
    number = whole(value)
    return None if number is None else Expr.of(number)


def first_of(value: Argument) -> Argument:
    return value.first if isinstance(value, Position) else value


def dims_of(value: Argument) -> Dims:
    return value.dims if isinstance(value, Value) else ()


def show(dims: Iterable[Dim]) -> str:
    def spell(dim: Dim) -> str:
        if dim.is_block:
            return dim.name
        return f"{dim.name}={dim.size}" if dim.name and "." not in dim.name else str(dim.size)

    return f"[{', '.join(map(spell, dims))}]"


def _is_of_scalars(x: Value) -> bool:
    """Whether it is arithmetic on runtime scalars and numbers alone."""
    parts = reached([x], lambda each: each.operands if each.function else ())
    is_plain = not x.dims and all(each.function or each.is_on_host for each in parts)
    return is_plain and any(isinstance(each.op, tile.ScalarOp) for each in parts)


def describe(value: Argument) -> str:
    match value:
        case Value() if _is_of_scalars(value):
            return "a runtime scalar"
        case Value():
            return f"{'a mask ' if value.kind is Kind.MASK else value.type.dtype}{show(value.dims)}"
        case Number():
            return f"`{str(value.value).lower()}`"
        case Position():
            return "a loop variable"
        case Block():
            return f"the block `{value.dim.name}`"
        case Cut():
            return "a slice"
        case Quoted():
            return "a string"
        case tuple():
            return f"a list of {len(value)}"
        case _:
            return "`...`" if value is ... else f"`{value}`"
