"""Run-time integers as positions: the bounds of slices and the lengths of loops."""

from __future__ import annotations

from functools import cached_property

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tkc.dialects import tile
from tkc.dialects.attributes import IndexAttr
from tkc.dialects.base import fresh_name
from tkc.dialects.builder.values import Argument, Position, Value
from tkc.dialects.builder.views import Views
from tkc.dialects.index import Apply, Expr, confined
from tkc.dialects.numbers import Kind, Number
from tkc.dialects.records import Role
from tkc.dialects.tile.integers import MOST_TABLE_TILES, Tracer, kept_in


class Positions(Views):
    @cached_property
    def _tables(self) -> dict[SSAValue, str]:
        return {}

    def position(self, value: Argument) -> Argument:
        """One whole number as an expression. Anything else stays as it is."""
        if not isinstance(value, Value) or value.dims or value.kind not in (Kind.INT, Kind.COUNT):
            return value
        expr = Tracer(self._table).at(self.tensor(value, Kind.INT).ssa, ())
        if expr is None:
            help = (
                f"compute it before the loops, as an i32 tensor of at most {MOST_TABLE_TILES} tiles, "
                "and take one element of that"
            )
            raise self.error("a core cannot work out this position where it needs it", help)
        return Position(expr) if expr.terms else Number(expr.offset)

    def _table(self, value: SSAValue) -> str | None:
        """An input is looked up where it is. What may change, or is computed, is first stored."""
        op, tensors = value.owner, self.kernel.tensors
        if isinstance(op, tile.LoadOp) and tensors[op.tensor.data].role.data is Role.INPUT:
            return op.tensor.data
        if value not in self._tables and isinstance(op, Operation) and op.parent_op() is self.kernel:
            x, taken = self.value(value), {*tensors, *self.kernel.parameters}
            name = self._tables[value] = fresh_name(f"{x.written.variable or self.owner}.positions", taken)
            self.declare(name, Role.TEMPORARY, x.type)
            outside, self.cursor.insertion_point = self.cursor.insertion_point, InsertPoint.after(op)
            self.store(name, x)
            self.cursor.insertion_point = outside
        return self._tables.get(value)

    def required(self, expr: Expr, low: int, high: int) -> Expr:
        """A run-time integer that the kernel's caller must keep from `low` to `high`."""
        if (found := kept_in(expr, low, high, self.ranges, is_required=True)) is None:
            raise self.error("this arithmetic on run-time integers may overflow an i32")
        return found

    def limit_scalar(self, expr: Expr, low: int, high: int) -> None:
        """If `expr` is a multiple of one scalar, plus a constant, a launch will keep it in that range."""
        sign = -1 if expr.terms and expr.terms[0][1] < 0 else 1
        low, high = sorted((low * sign, high * sign))
        match confined("within", expr * sign, low, high).terms:
            case [(Apply("within", Expr(((Apply("scalar", symbol=name), 1),)), most, least), _)]:
                op = self.kernel.parameters[name]
                ends = op.range or (least, most.offset)
                op.ends = IndexAttr((Expr.of(max(ends[0], least)), Expr.of(min(ends[1], most.offset))))
            case _:
                pass
