"""What all of tkc's ops share: construction, source positions and typed views of values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Self, TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Operation, Region, SSAValue, SSAValues
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import VerifyException

from tkc.base.diagnostics import Span
from tkc.base.formats import DType
from tkc.dialects.accessors import NEXT_OP, QuickAccess, Result
from tkc.dialects.attributes import (
    AccessAttr,
    AccessesAttr,
    BlockType,
    ConditionsAttr,
    ExprAttr,
    IndexAttr,
    TensorType,
    VectorType,
)
from tkc.dialects.index import Condition, Expr, looked_up_among
from tkc.dialects.records import Access, Block, Tensor

T = TypeVar("T")
OpT = TypeVar("OpT", bound=Operation)

_NOWHERE = UnknownLoc()


class Op(IRDLOperation, metaclass=QuickAccess):
    # By identity, as xDSL's are, but with no call into Python.
    __eq__, __hash__ = object.__eq__, object.__hash__  # pyright: ignore[reportAssignmentType]
    next_op = NEXT_OP  # pyright: ignore[reportIncompatibleMethodOverride]

    def assemble(
        self,
        operands: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Attribute | None,
    ) -> None:
        """For `__init__`. It skips IRDL's builder, which the planner cannot afford and `verify` repeats, and
        what `Operation.__init__` does for successors, which no op has."""
        if operands:
            self.operands = operands
        if results:
            self.results = SSAValues([Result(each, self, n) for n, each in enumerate(results)])
        self.properties = {name: value for name, value in properties.items() if value is not None}
        self.attributes, self.location = {}, _NOWHERE
        for region in regions:
            self.add_region(region)

    def parent_op(self) -> Operation | None:
        """As xDSL's, in one call."""
        region = None if self.parent is None else self.parent.parent
        return None if region is None else region.parent

    def __post_init__(self) -> None:
        """IRDL would look for properties with defaults, and there are none."""

    def at(self, origin: Operation | Span | None) -> Self:
        """Take a source position, or that of the op that this one comes from."""
        if isinstance(origin, Span):
            self.location = FileLineColLoc(
                StringAttr(origin.file), IntAttr(origin.line), IntAttr(origin.column)
            )
        elif origin is not None:
            self.location = origin.location
        return self

    def own_variables(self) -> frozenset[str]:
        """The variables that the op itself runs through, which its index expressions may use."""
        return frozenset()

    def inner_variables(self) -> frozenset[str]:
        """The variables that the op defines for the ops in its regions."""
        return frozenset()


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def flag(is_set: bool) -> UnitAttr | None:
    return UnitAttr() if is_set else None


def span_of(op: Operation | None) -> Span | None:
    """Where the op, or else the nearest op around it, comes from."""
    while op is not None:
        if isinstance(place := op.location, FileLineColLoc):
            return Span(place.filename.data, place.line.data, place.column.data)
        op = op.parent_op()
    return None


def label_of(op: Operation) -> str:
    """The name by which a schedule knows the op's result; empty if it has none."""
    label = op.attributes.get("label")
    return label.data if isinstance(label, StringAttr) else ""


def set_label(op: Operation, label: str) -> None:
    op.attributes["label"] = StringAttr(label)


def tensor_of(value: SSAValue) -> Tensor:
    if not isinstance(value.type, TensorType):
        raise VerifyException(f"expected a tensor, not {value.type}")
    return value.type.data


def block_of(value: SSAValue) -> Block:
    if not isinstance(value.type, BlockType):
        raise VerifyException(f"expected a block, not {value.type}")
    return value.type.data


def dtype_of(value: SSAValue) -> DType:
    if isinstance(value.type, VectorType):
        return value.type.data
    return value.type.data.dtype if isinstance(value.type, BlockType) else tensor_of(value).dtype


def accesses_of(op: Operation) -> Iterator[Access]:
    for value in op.properties.values():
        if isinstance(value, AccessAttr):
            yield value.data
        elif isinstance(value, AccessesAttr):
            yield from value.data


def expressions_of(op: Operation) -> Iterator[Expr]:
    for access in accesses_of(op):
        yield from access.index
    for value in op.properties.values():
        if isinstance(value, ExprAttr):
            yield value.data
        elif isinstance(value, IndexAttr):
            yield from value.data
        elif isinstance(value, ConditionsAttr):
            for condition in value.data:
                yield from (condition.lhs, condition.rhs)


def variables_of(op: Operation) -> frozenset[str]:
    return frozenset[str]().union(*(expr.variables for expr in expressions_of(op)))


def looked_up_in(root: Operation) -> frozenset[str]:
    """The run-time scalars and tensors in the expressions of an op, and of those inside it."""
    return looked_up_among(name for op in ops_in(root, Op) for name in variables_of(op))


def substituted(
    properties: Mapping[str, Attribute], values: Mapping[str, Expr | int]
) -> dict[str, Attribute]:
    """An op's properties, with `values` for the variables of their expressions."""

    def index(old: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(expr.substitute(values) for expr in old)

    def condition(old: Condition) -> Condition:
        return Condition(old.lhs.substitute(values), old.relation, old.rhs.substitute(values))

    def updated(value: Attribute) -> Attribute:
        match value:
            case ExprAttr():
                return ExprAttr(value.data.substitute(values))
            case IndexAttr():
                return IndexAttr(index(value.data))
            case ConditionsAttr():
                return ConditionsAttr(tuple(map(condition, value.data)))
            case _:
                return with_accesses(value, lambda access: Access(access.symbol, index(access.index)))

    return {name: updated(value) for name, value in properties.items()}


def with_accesses(value: Attribute, change: Callable[[Access], Access]) -> Attribute:
    if isinstance(value, AccessesAttr):
        return AccessesAttr(tuple(map(change, value.data)))
    return AccessAttr(change(value.data)) if isinstance(value, AccessAttr) else value


def ops_in(root: Operation, kind: type[OpT]) -> list[OpT]:
    """The ops of one kind under `root`, in order, as a list that rewriting does not disturb."""
    # The planner spends much of its time here. `Operation.walk` nests a generator for each level.
    found: list[OpT] = []

    def visit(op: Operation) -> None:
        if isinstance(op, kind):
            found.append(op)
        for region in op.regions:
            inner = None if (block := region.first_block) is None else block.first_op
            while inner is not None:
                visit(inner)
                inner = inner.next_op

    visit(root)
    return found


def enclosing(op: Operation, kind: type[OpT]) -> list[OpT]:
    """The ops of one kind around `op`, outermost first."""
    found: list[OpT] = []
    parent = op.parent_op()
    while parent is not None:
        if isinstance(parent, kind):
            found.append(parent)
        parent = parent.parent_op()
    return found[::-1]


def reached(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> set[T]:
    """`roots`, their sources, the sources of those, and so on."""
    found = set(roots)
    pending = list(found)
    while pending:
        fresh = set(sources(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _spellings(wanted: str) -> Iterator[str]:
    yield wanted
    yield from (f"{wanted}_{number}" for number in count(2))


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """The first of `m`, `m_2`, and so on that is not taken."""
    return next(name for name in _spellings(wanted) if name not in taken)


class Names:
    """Hands out each `fresh_name` once, without going over those that it has tried."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._untried: dict[str, Iterator[str]] = {}

    def fresh(self, wanted: str) -> str:
        untried = self._untried.setdefault(wanted, _spellings(wanted))
        name = next(each for each in untried if each not in self.taken)
        self.taken.add(name)
        return name

    def rewind(self, taken: Iterable[str]) -> None:
        self.taken, self._untried = set(taken), {}
