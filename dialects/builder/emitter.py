"""Where new ops go, what they are called, and the kernel's declarations and loops."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import xdsl.builder
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from tkc.base.diagnostics import KernelError, Span, error
from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, Op, enclosing
from tkc.dialects.builder.values import Dims, Numeric, Value, show
from tkc.dialects.index import Expr, stop_of
from tkc.dialects.numbers import MAX_ELEMENTS, MAX_RANK, MAX_SIZE, ZERO, Kind, Number
from tkc.dialects.records import Dim, Role, Storage, Tensor

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder


@dataclass(frozen=True, eq=False)
class Loop:
    variable: str
    stop: Expr
    extent: Dim
    """The most that `stop` can be."""
    is_parallel: bool
    in_blocks: bool
    length: Numeric | None = None
    """For printing, a loop whose length varies runs to its extent, and this is where it really ends."""


class TooLong(Exception):
    """The loop's body must be written again, for this smaller extent."""

    def __init__(self, loop: Loop, most: int) -> None:
        super().__init__(loop.variable, most)
        self.loop, self.most = loop, most


def typed(dims: Dims, kind: Kind, dtype: DType | None = None) -> Tensor:
    return Tensor(dtype or kind.dtype, dims, kind if kind < Kind.INT else None)


class Emitter:
    def __init__(self, kernel: tile.KernelOp, span: Span) -> None:
        self.kernel = kernel
        self.cursor = xdsl.builder.Builder(InsertPoint.at_end(kernel.body.block))
        self.span = span
        """The place in the source that new ops and errors belong to."""
        self.owner = ""
        """The variable being assigned, after which new values are named."""
        self.simplify: Callable[[Value], Value] = lambda value: value
        """May give a simpler value in place of each new one."""
        self.is_for_printing = False
        """Whether loops are written so that they can be printed, and so differentiated."""
        self.count = 0
        self._axis_names = Names()
        self._axes: dict[tuple[str, int], str] = {}

    def error(self, message: str, help: str | None = None) -> KernelError:
        return error(message, self.span, help)

    def value(self, ssa: SSAValue) -> Value:
        return Value(ssa, cast("Builder", self))

    def emit(self, op: Op, what: str, form: object = None) -> None:
        tile.set_written(op, tile.Written(self.span, self.owner, what, form))
        self.cursor.insert(op)
        self.count += 1

    def add(self, op: Op, what: str, form: object = None) -> Value:
        value = self.value(op.results[0])
        self.check_shape(value.dims)
        if value.is_empty and not isinstance(op, tile.ConstantOp):
            # So nothing needs it, and no pass meets it.
            op.drop_all_references()
            return self.add(tile.ConstantOp(0, TensorType(value.type)), "constant", ZERO)
        self.emit(op, what, form)
        return self.simplify(value)

    def check_shape(self, dims: Dims) -> None:
        if len(dims) > MAX_RANK:
            raise self.error(f"this value has {len(dims)} axes, and the limit is {MAX_RANK}")
        if any(dim.size > MAX_SIZE for dim in dims) or math.prod(dim.size for dim in dims) > MAX_ELEMENTS:
            help = f"the limits are {MAX_SIZE} along an axis, and 2^48 elements"
            raise self.error(f"a value of {show(dims)} is too large", help)

    def dim(self, size: Number, axis: int, owner: str = "") -> Dim:
        """An axis, named after its place in `owner` unless its size has a name. One name means one size."""
        if size.terms and not size.value:
            help = "derive it at sizes that leave no axis empty, with -D"
            raise self.error(f"`{size}` is 0, so what is derived would not hold at other sizes", help)
        name, key = size.name, (f"{owner or self.owner}.{axis}", int(size))
        if not name and size.value != 1:
            name = self._axes[key] = self._axes.get(key) or self._axis_names.fresh(key[0])
        return Dim(int(size), name, symbolic=size if size.terms else None)

    def declare(self, name: str, role: Role, type: Tensor) -> None:
        self._declare(tile.TensorOp(name, role, Storage(Tensor(type.dtype, type.dims))))

    def _declare(self, declaration: Op) -> None:
        block = self.kernel.body.block
        work = next((op for op in block.ops if not isinstance(op, tile.TensorOp | tile.ParameterOp)), None)
        self.cursor.insert(declaration.at(self.span), InsertPoint(block, work))

    def scalar(self, name: str, default: float | None, dtype: DType = DType.F32) -> Value:
        """Declares a runtime scalar."""
        self._declare(tile.ParameterOp(name, default, dtype))
        value = self.add(tile.ScalarOp(name, TensorType(Tensor(dtype, ()))), "scalar", name)
        value.name(name, 0)
        return value

    def input(self, name: str, type: Tensor, role: Role = Role.INPUT) -> Value:
        self.declare(name, role, type)
        value = self.add(tile.LoadOp(name, type), "load", name)
        value.name(name, 0)
        return value

    def store(
        self, name: str, value: Value, starts: Sequence[Expr] | None = None, form: object = None
    ) -> None:
        self.emit(tile.StoreOp(value.ssa, name, starts), "store", form)

    @contextmanager
    def inside(self, loop: Loop, initial: Sequence[Value], types: Sequence[Tensor]) -> Generator[tile.LoopOp]:
        """New ops go into the loop's body. A `for` must end with `carry`."""
        body, first = tile.region((), list(map(TensorType, types))), [each.ssa for each in initial]
        op = tile.LoopOp(
            loop.variable, loop.stop, body, first, parallel=loop.is_parallel, blocks=loop.in_blocks
        )
        self.owner, outside = loop.variable, self.cursor.insertion_point
        self.emit(op, "loop", loop)
        self.cursor.insertion_point = InsertPoint.at_end(body.block)
        try:
            yield op
        finally:
            self.cursor.insertion_point = outside

    def carry(self, values: Sequence[Value]) -> None:
        self.owner = self.loops[-1].variable
        self.emit(tile.YieldOp([each.ssa for each in values]), "yield")

    @property
    def loops(self) -> list[Loop]:
        """Those around the cursor, outermost first."""
        around = self.cursor.insertion_point.block.parent_op()
        ops = [*enclosing(around, tile.LoopOp), around] if isinstance(around, tile.LoopOp) else []
        return [tile.written_of(op).form for op in ops]

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        loops = self.loops
        ranges = {loop.variable: (0, loop.extent.size - 1) for loop in loops}
        return ranges | {stop_of(loop.variable): (1, loop.extent.size) for loop in loops if loop.in_blocks}

    def bounds(self, expr: Expr) -> tuple[int, int]:
        """The least and greatest value, knowing that a loop may stop at an outer loop's variable."""
        low, high = expr.bounds(self.ranges)
        return max(low, -self._greatest(expr * -1)), min(high, self._greatest(expr))

    def _greatest(self, expr: Expr, lengths: Mapping[Loop, int] = {}) -> int:
        ranges = self.ranges
        for loop in reversed(self.loops):
            stop = Expr.of(lengths.get(loop, loop.stop))
            for name, last in ((loop.variable, stop - 1), (stop_of(loop.variable), stop)):
                if (expr.stride(name) or 0) > 0:
                    expr = expr.substitute({name: last})
                elif loop in lengths and name in ranges:
                    ranges[name] = ranges[name][0], last.offset
        return expr.bounds(ranges)[1]

    def shorten_loops(self, expr: Expr, size: int) -> None:
        """A loop of run-time length goes only as far as what it indexes. Raises TooLong if one must be
        shorter for `expr` to stay from 0 up to `size`."""
        for loop in (each for each in self.loops[::-1] if each.stop.looked_up):

            def overruns(length: int, loop: Loop = loop) -> bool:
                return (
                    self._greatest(expr, {loop: length}) >= size
                    or self._greatest(expr * -1, {loop: length}) > 0
                )

            most = bisect_left(range(1, loop.extent.size + 1), True, key=overruns)
            if 0 < most < loop.extent.size:
                raise TooLong(loop, most)
