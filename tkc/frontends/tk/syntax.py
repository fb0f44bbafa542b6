"""The syntax tree. Nodes compare and hash by identity, so they can key a table of facts about them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from tkc.base.diagnostics import Span, did_you_mean, error
from tkc.base.formats import DType
from tkc.dialects.records import Role

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False)
def _node(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, eq=False)(cls)


@_node
class Name:
    """Also `inf`, `true`, `None`, `...` and the dtypes, which are built-in names."""

    text: str
    span: Span


@_node
class Literal:
    value: int | float
    span: Span


@_node
class String:
    text: str
    span: Span


@_node
class Unary:
    operator: str
    operand: Expression
    span: Span


@_node
class Binary:
    operator: str
    lhs: Expression
    rhs: Expression
    span: Span


@_node
class Keyword:
    name: str
    value: Expression
    span: Span


@_node
class Call:
    function: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[Keyword, ...]
    span: Span


@_node
class Attribute:
    base: Expression
    name: str
    span: Span


@_node
class Slice:
    start: Expression | None
    stop: Expression | None
    step: Expression | None
    span: Span


@_node
class Subscript:
    base: Expression
    index: tuple[Expression, ...]
    span: Span


@_node
class Items:
    """`[a, b]` or `(a, b)`, or the bare `a, b` after `=` or `return`."""

    items: tuple[Expression, ...]
    span: Span


Expression = Name | Literal | String | Unary | Binary | Call | Attribute | Slice | Subscript | Items


@_node
class Target:
    name: str
    index: tuple[Expression, ...] | None
    span: Span


@_node
class Assign:
    """With no targets, a call of a kernel that only updates its `inout` arguments."""

    targets: tuple[Target, ...]
    value: Expression
    span: Span


@_node
class Loop:
    """One variable's loop. `parallel b in B, i in blocks(S)` is two, one inside the other."""

    variable: str
    stop: Expression
    is_parallel: bool
    in_blocks: bool
    body: tuple[Statement, ...]
    span: Span


Statement = Assign | Loop


@_node
class DimDeclaration:
    name: str
    default: Expression | None
    span: Span


@_node
class DTypeDeclaration:
    name: str
    value: DType | None
    """Its default, until `bind_dtypes` gives it another."""
    span: Span


@_node
class TensorParameter:
    name: str
    role: Role
    dtype: DType
    shape: tuple[Expression, ...]
    span: Span
    is_const: bool = False
    dtype_name: Name | None = None
    """The declared `dtype` that it is written with, whose value `dtype` holds."""


@_node
class ScalarParameter:
    name: str
    default: float | None
    span: Span
    dtype: DType = DType.F32


@_node
class Function:
    name: str
    parameters: tuple[Name, ...]
    body: tuple[Statement, ...]
    result: Expression
    span: Span
    defaults: Mapping[str, Expression]


@_node
class Kernel:
    name: str
    parameters: tuple[TensorParameter | ScalarParameter, ...]
    outputs: tuple[TensorParameter, ...]
    body: tuple[Statement, ...]
    span: Span

    @property
    def inputs(self) -> tuple[TensorParameter, ...]:
        """The tensors that a caller passes, `inout` ones included."""
        return tuple(each for each in self.parameters if isinstance(each, TensorParameter))

    @property
    def inouts(self) -> tuple[TensorParameter, ...]:
        return tuple(each for each in self.inputs if each.role is Role.INOUT)

    @property
    def scalars(self) -> tuple[ScalarParameter, ...]:
        return tuple(each for each in self.parameters if isinstance(each, ScalarParameter))

    @property
    def tensors(self) -> tuple[TensorParameter, ...]:
        return self.inputs + self.outputs


Definition = Function | Kernel


@_node
class SourceFile:
    file: str
    text: str
    dims: Mapping[str, DimDeclaration]
    dtypes: Mapping[str, DTypeDeclaration]
    definitions: Mapping[str, Definition]
    schedules: tuple[tuple[str, Span], ...]
    """The text of each `schedule` block, and where it starts."""

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {name: each for name, each in self.definitions.items() if isinstance(each, Kernel)}

    def pick_kernel(self, name: str | None = None) -> Kernel:
        """The kernel of that name, or else the only one that no other calls."""
        kernels = self.kernels
        if not kernels:
            example = "kernel double(x: bf16[64]) -> (y: bf16[64]) { y = 2 * x }"
            raise error(f"{self.file} has no kernel", help=f"write one, such as `{example}`")
        if name is not None:
            if name not in kernels:
                help = did_you_mean(name, kernels) or f"it has {', '.join(kernels)}"
                raise error(f"{self.file} has no kernel `{name}`", help=help)
            return kernels[name]
        called = {callee for each in self.definitions.values() for callee in _callees(each)}
        roots = [each for each in kernels if each not in called] or list(kernels)
        if len(roots) > 1:
            raise error(
                f"{self.file} has several kernels: {', '.join(roots)}", help="choose one with --kernel"
            )
        return kernels[roots[0]]


def children(node: Expression | Statement) -> tuple[Expression | Statement, ...]:
    match node:
        case Name() | Literal() | String():
            return ()
        case Unary():
            return (node.operand,)
        case Binary():
            return node.lhs, node.rhs
        case Call():
            return node.function, *node.arguments, *(keyword.value for keyword in node.keywords)
        case Attribute():
            return (node.base,)
        case Slice():
            return tuple(part for part in (node.start, node.stop, node.step) if part is not None)
        case Subscript():
            return node.base, *node.index
        case Items():
            return node.items
        case Assign():
            return *(entry for target in node.targets for entry in target.index or ()), node.value
        case Loop():
            return node.stop, *node.body


def walk(roots: Iterable[Expression | Statement]) -> Iterator[Expression | Statement]:
    """Every node, parents first, without recursion."""
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        yield node
        pending += children(node)[::-1]


def chain(expression: Binary) -> list[Binary]:
    """The operations of `a + b - c ...` in order. A long chain is too deep to recurse on."""
    links = [expression]
    while isinstance(inner := links[-1].lhs, Binary):
        links.append(inner)
    return links[::-1]


def _callees(definition: Definition) -> set[str]:
    roots = (*definition.body, definition.result) if isinstance(definition, Function) else definition.body
    functions = [node.function for node in walk(roots) if isinstance(node, Call)]
    return {function.text for function in functions if isinstance(function, Name)} - {definition.name}
