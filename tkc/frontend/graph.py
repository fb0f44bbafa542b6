"""Collects a kernel's values, each once, and writes the live ones out as labelled `tile` ops."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from tkc.diagnostics import KernelError, Span, error
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Op, set_label
from tkc.dialects.index import Expr, stop_of
from tkc.dialects.records import Dim, Tensor
from tkc.formats import DType
from tkc.frontend.limits import MAX_ELEMENTS, MAX_OPS, MAX_RANK, MAX_SIZE
from tkc.frontend.values import Dims, Kind, Node, show


class LimitError(KernelError):
    """An error after which there is no point in looking for more."""


@dataclass
class Carried:
    initial: Node
    argument: Node
    yielded: Node
    result: Node


@dataclass(eq=False)
class Loop:
    variable: str
    stop: Expr
    extent: Dim
    """The most that `stop` can be."""
    is_parallel: bool
    in_blocks: bool
    span: Span
    body: list[Node | Loop] = field(default_factory=list["Node | Loop"])
    carried: list[Carried] = field(default_factory=list[Carried])


class Names:
    """Hands out each name once: `m`, then `m_2`, and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self.taken.add(name)
        return name

    def rewind(self, taken: Iterable[str]) -> None:
        self.taken, self._counts = set(taken), {}


class Graph:
    def __init__(self, span: Span) -> None:
        self.span = span
        """The place in the source that new values and errors belong to."""
        self.owner = ""
        """The variable being assigned, after which new values are named."""
        self.loops: list[Loop] = []
        self.top: list[Node | Loop] = []
        self.temporaries: dict[Node, tuple[str, Tensor]] = {}
        """By the value that reads each one back."""
        self._known = ChainMap[Hashable, Node]()
        self._axis_names = Names()
        self._axes: dict[tuple[str, int], Dim] = {}
        self._count = 0

    def error(self, message: str, help: str | None = None) -> KernelError:
        return error(message, self.span, help)

    def add(
        self,
        what: str,
        key: Hashable,
        operands: Sequence[Node],
        dims: Dims,
        kind: Kind,
        make: Callable[[Sequence[SSAValue], Tensor], Op] | None,
        dtype: DType | None = None,
    ) -> Node:
        """`what` and `key` tell the op from all others with the same operands and type."""
        type = Tensor(dtype or kind.dtype, dims)
        sizes = tuple(dim if dim.is_block else dim.size for dim in dims)
        identity = what, key, tuple(operands), sizes, kind, type.dtype
        if known := self._known.get(identity):
            return known
        self.check_shape(dims)
        self._count += 1
        if self._count > MAX_OPS:
            raise LimitError(*self.error(f"the kernel has more than {MAX_OPS} operations").diagnostics)
        label = f"{self.owner}.{what}"
        node = Node(type, kind, self.span, label, tuple(operands), make)
        self._known[identity] = node
        self.body.append(node)
        return node

    @property
    def body(self) -> list[Node | Loop]:
        return self.loops[-1].body if self.loops else self.top

    def check_shape(self, dims: Dims) -> None:
        if len(dims) > MAX_RANK:
            raise self.error(f"this value has {len(dims)} axes, and the limit is {MAX_RANK}")
        if any(dim.size > MAX_SIZE for dim in dims) or math.prod(dim.size for dim in dims) > MAX_ELEMENTS:
            help = f"the limits are {MAX_SIZE} along an axis, and 2^48 elements"
            raise self.error(f"a value of {show(dims)} is too large", help)

    def dim(self, size: int, axis: int, name: str = "", owner: str = "") -> Dim:
        """An axis, named after its place in `owner` unless it has a name. One name means one size."""
        if name or size == 1:
            return Dim(size, name)
        key = f"{owner or self.owner}.{axis}", size
        if key not in self._axes:
            self._axes[key] = Dim(size, self._axis_names.fresh(key[0]))
        return self._axes[key]

    @contextmanager
    def inside(self, loop: Loop) -> Generator[None]:
        self.loops.append(loop)
        self._known = self._known.new_child()
        try:
            yield
        finally:
            self._known = self._known.parents
            self.loops.pop()

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        ranges = {loop.variable: (0, loop.extent.size - 1) for loop in self.loops}
        return ranges | {
            stop_of(loop.variable): (1, loop.extent.size) for loop in self.loops if loop.in_blocks
        }

    def bounds(self, expr: Expr) -> tuple[int, int]:
        """The least and greatest value, knowing that a loop may stop at an outer loop's variable."""
        low, high = expr.bounds(self.ranges)
        return max(low, -self._greatest(expr * -1)), min(high, self._greatest(expr))

    def _greatest(self, expr: Expr) -> int:
        for loop in reversed(self.loops):
            for name, last in ((loop.variable, loop.stop - 1), (stop_of(loop.variable), loop.stop)):
                if (expr.stride(name) or 0) > 0:
                    expr = expr.substitute({name: last})
        return expr.bounds(self.ranges)[1]

    def emit(self, stores: Sequence[Node]) -> tuple[list[tuple[str, Tensor]], list[Operation]]:
        """The temporaries and the ops that `stores` need."""
        live, pending = set(stores), list(stores)
        while pending:
            fresh = set(pending.pop().operands) - live
            live |= fresh
            pending += fresh
        writer = _Writer(live)
        ops = writer.write(self.top)
        writer.label()
        return [temporary for load, temporary in self.temporaries.items() if load in live], ops


class _Writer:
    def __init__(self, live: set[Node]) -> None:
        self.live = live
        self.values: dict[Node, SSAValue] = {}
        self.wishes: list[tuple[float, str, Operation]] = []
        """Each op with the label that it would like, and its place in the queue for it."""

    def write(self, items: Sequence[Node | Loop]) -> list[Operation]:
        ops = (self._loop(item) if isinstance(item, Loop) else self._node(item) for item in items)
        return [op for op in ops if op is not None]

    def label(self) -> None:
        names, clashes = Names(), list[tuple[str, Operation]]()
        for _, label, op in sorted(self.wishes, key=lambda wish: wish[0]):
            if label in names.taken:
                clashes.append((label, op))
            else:
                set_label(op, names.fresh(label))
        for label, op in clashes:
            set_label(op, names.fresh(label))

    def _node(self, node: Node) -> Operation | None:
        if node not in self.live:
            return None
        if node.make is None:
            self.values[node] = self.values[node.operands[0]]
            return None
        # A store has no value: the load that lists it as an operand only keeps it alive.
        operands = [self.values[each] for each in node.operands if each in self.values]
        op = node.make(operands, node.type).at(node.span)
        if op.results:
            self.values[node] = op.results[0]
        self.wishes.append((math.inf if node.named_at is None else node.named_at, node.label, op))
        return op

    def _loop(self, loop: Loop) -> Operation | None:
        carried = [each for each in loop.carried if each.argument in self.live]
        body = tile.region((), [TensorType(each.argument.type) for each in carried])
        self.values.update(zip((each.argument for each in carried), body.block.args, strict=True))
        body.block.add_ops(self.write(loop.body))
        if not carried and body.block.is_empty:
            return None
        if not loop.is_parallel:
            end = tile.YieldOp([self.values[each.yielded] for each in carried]).at(loop.span)
            body.block.add_op(end)
            self.wishes.append((math.inf, f"{loop.variable}.yield", end))
        initial = [self.values[each.initial] for each in carried]
        op = tile.LoopOp(
            loop.variable, loop.stop, body, initial, parallel=loop.is_parallel, blocks=loop.in_blocks
        )
        self.values.update(zip((each.result for each in carried), op.results, strict=True))
        self.wishes.append((math.inf, f"{loop.variable}.loop", op))
        return op.at(loop.span)
