"""What an expression evaluates to while a kernel is elaborated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from types import EllipsisType

from xdsl.ir import SSAValue

from tkc.diagnostics import Span
from tkc.dialects.base import Op
from tkc.dialects.index import Expr
from tkc.dialects.records import Dim, Scalar, Tensor
from tkc.formats import DType

Dims = tuple[Dim, ...]
UNIT = Dim(1)


class Kind(IntEnum):
    """What the elements are. Mixing two kinds gives the later one."""

    MASK = 0
    COUNT = 1
    """Whole numbers made from masks and literals. They are held as floats until they meet an i32."""
    INT = 2
    FLOAT = 3

    @property
    def dtype(self) -> DType:
        return DType.I32 if self is Kind.INT else DType.F32

    @staticmethod
    def of(dtype: DType) -> Kind:
        return Kind.INT if dtype is DType.I32 else Kind.FLOAT


@dataclass(eq=False)
class Node:
    """A tensor value, and the op that will compute it if anything turns out to need it."""

    type: Tensor
    kind: Kind
    span: Span
    label: str
    operands: tuple[Node, ...] = field(default=(), repr=False)
    make: Callable[[Sequence[SSAValue], Tensor], Op] | None = None
    """None for a value that a loop defines, and for one that is its operand seen as another kind."""
    named_at: int | None = None
    """If the label is a variable's name, how many calls deep that variable is."""
    constant: float | None = None
    view: tuple[Expr, ...] | None = None

    @property
    def dims(self) -> Dims:
        return self.type.dims


@dataclass(frozen=True)
class Number:
    """A bool, an int or a float that is known now."""

    value: float
    name: str = ""
    """The dim that it is, if it is a plain one."""

    @property
    def kind(self) -> Kind:
        if isinstance(self.value, bool):
            return Kind.MASK
        if isinstance(self.value, int):
            return Kind.COUNT if abs(self.value) <= 2**24 else Kind.INT
        return Kind.FLOAT


@dataclass(frozen=True)
class Runtime:
    """Arithmetic on runtime scalars alone."""

    formula: Scalar
    kind: Kind = Kind.FLOAT
    size: int = 1


@dataclass(frozen=True)
class Position:
    """A whole number that depends on loop variables."""

    expr: Expr
    kind = Kind.INT


@dataclass(frozen=True)
class Block:
    """The variable of a block loop."""

    dim: Dim


@dataclass(frozen=True)
class Cut:
    """A slice."""

    start: Value
    stop: Value
    step: Value


Numeric = Node | Number | Runtime | Position
Value = Numeric | Block | Cut | DType | EllipsisType | tuple["Value", ...] | None


def whole(value: Value) -> int | None:
    """The value, if it is a constant whole number."""
    return value.value if isinstance(value, Number) and type(value.value) is int else None


def index_expr(value: Value) -> Expr | None:
    """The value, if it is a whole number that depends on nothing but loop variables."""
    if isinstance(value, Position):
        return value.expr
    number = whole(value)
    return None if number is None else Expr.of(number)


def dims_of(value: Value) -> Dims:
    return value.dims if isinstance(value, Node) else ()


def show(dims: Iterable[Dim]) -> str:
    def spell(dim: Dim) -> str:
        if dim.is_block:
            return dim.name
        return f"{dim.name}={dim.size}" if dim.name and "." not in dim.name else str(dim.size)

    return f"[{', '.join(map(spell, dims))}]"


def describe(value: Value) -> str:
    match value:
        case Node():
            return f"{'a mask ' if value.kind is Kind.MASK else value.type.dtype}{show(value.dims)}"
        case Number():
            return f"`{str(value.value).lower()}`"
        case Runtime():
            return "a runtime scalar"
        case Position():
            return "a loop variable"
        case Block():
            return f"the block `{value.dim.name}`"
        case Cut():
            return "a slice"
        case tuple():
            return f"a list of {len(value)}"
        case _:
            return "`...`" if value is ... else f"`{value}`"
