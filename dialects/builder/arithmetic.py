"""Elementwise maths, products and reductions: their kinds and their shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.updates import Updates
from tkc.dialects.builder.values import (
    ALL,
    UNIT,
    Argument,
    Dims,
    Numeric,
    Position,
    Value,
    describe,
    dims_of,
    first_of,
    index_expr,
    show,
    whole,
)
from tkc.dialects.builder.views import agree, common_dims
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import Expr, stop_of
from tkc.dialects.index import apply as apply_to_indices
from tkc.dialects.numbers import (
    COMPARISONS,
    LOGIC,
    LONGEST_SORTED,
    MAX_MULTIPLIED_POWER,
    MAX_SIZE,
    ONE,
    SHIFTS,
    SYMBOLS,
    ZERO,
    Kind,
    Number,
    apply,
)
from tkc.dialects.records import Dim

_LONGEST_POSITION = 200


class Arithmetic(Updates):
    def map(self, function: str, *values: Argument | float) -> Value:
        return self.tensor(self.elementwise(function, *values))

    def elementwise(self, function: str, *values: Argument | float) -> Numeric:
        """Numbers give a number, and so do loop variables where an index can express it."""
        operands = [self.numeric(value) for value in values]
        if function in COMPARISONS:
            operands = [self.elementwise("mul", x, 1.0) if _is_past_i32(x) else x for x in operands]
        inner, result = self._kinds(function, operands)
        if len(numbers := [each for each in operands if isinstance(each, Number)]) == len(operands):
            return apply(function, *numbers)
        if known := self._position(function, operands):
            symbol, firsts = SYMBOLS.get(function), partial(apply, function)
            form = (
                f"{function}({{}}, {{}})" if not symbol else f"{{}} {symbol} {{}}" if operands[1:] else "-{}"
            )
            return self._spelt(known, form, firsts, operands)
        dims = common_dims(*map(dims_of, operands))
        if dims is None:
            shapes = [dims_of(each) for each in operands if dims_of(each)]
            raise self.error(f"cannot broadcast {' with '.join(map(show, shapes))}", _broadcast_help(shapes))
        kinds = [Kind.FLOAT if function == "where" and n == 0 else inner for n in range(len(operands))]
        inputs = [self.tensor(each, kind) for each, kind in zip(operands, kinds, strict=True)]
        name = f"i{function}" if inner is Kind.INT and function != "pow" else function
        return self.mapped(name, inputs, typed(dims, result))

    def _kinds(self, function: str, operands: Sequence[Numeric]) -> tuple[Kind, Kind]:
        """The kind that the function works in, and the kind of its result."""
        kind = max(each.kind for each in operands[function == "where" :])
        if kind is Kind.FLOAT and function in ("xor", *SHIFTS):
            help = "write a power as `x ** 2`" if function == "xor" else "convert with `cast(x, i32)`"
            raise self.error(f"`{SYMBOLS[function]}` takes i32, not floats", help)
        if function in SHIFTS:
            return Kind.INT, Kind.INT
        if function in LOGIC:
            if kind is Kind.FLOAT:
                help = "`&` and `|` bind tighter than comparisons: write `(a < b) & (c < d)`"
                raise self.error("`&`, `|` and `~` take masks or i32, not floats", help)
            return (kind, kind) if kind is Kind.MASK else (Kind.INT, Kind.INT)
        if function in COMPARISONS:
            return kind, Kind.MASK
        last = operands[-1]
        is_product = (
            function == "pow" and isinstance(last, Number) and 0 <= last.value <= MAX_MULTIPLIED_POWER
        )
        if f"i{function}" not in FUNCTIONS and not is_product:
            return Kind.FLOAT, Kind.FLOAT
        if function not in ("where", "maximum", "minimum"):
            kind = max(kind, Kind.COUNT)
        return kind, kind

    def _position(self, function: str, operands: Sequence[Numeric]) -> Numeric | None:
        exprs = [expr for each in operands if (expr := index_expr(each)) is not None]
        match function, exprs if len(exprs) == len(operands) else None:
            case "neg", [a]:
                return self._positioned(a * -1)
            case "add" | "sub", [a, b]:
                return self._positioned(a + b if function == "add" else a - b)
            case "mul", [a, b] if not (a.terms and b.terms):
                return self._positioned(a * b.offset if a.terms else b * a.offset)
            case "minimum" | "maximum", [a, b]:
                return self._positioned(apply_to_indices("min" if function == "minimum" else "max", a, b))
            case _:
                return None

    def _spelt(
        self, x: Numeric, form: str, function: Callable[..., Number], operands: Sequence[Numeric]
    ) -> Numeric:
        """With the text that printing it needs. What is a constant at these sizes may not be at others."""
        texts = [each.text if isinstance(each, Position) else str(each) for each in operands]
        if not (self.is_for_printing and all(texts)):
            return x
        text = form.format(*(each if each.isalnum() else f"({each})" for each in texts))
        return Position(index_expr(x) or Expr(), text, function(*map(first_of, operands)))

    def _positioned(self, expr: Expr) -> Number | Position:
        if len(str(expr)) > _LONGEST_POSITION or max(map(abs, self.bounds(expr))) > MAX_SIZE:
            self.shorten_loops(expr + MAX_SIZE, 2 * MAX_SIZE)
            raise self.error("this arithmetic on loop variables is too long, or overflows an i32")
        return Position(expr) if expr.terms else Number(expr.offset)

    def whole_division(self, operator: str, lhs: Argument, rhs: Argument) -> Numeric:
        """`//` or `%`."""
        a, b = self.numeric(lhs), self.numeric(rhs)
        expr, divisor = index_expr(a), whole(b)
        if expr is None or divisor is None:
            return self.divided("floordiv" if operator == "//" else "mod", a, b)
        if divisor == 0 or (divisor < 0 and expr.terms):
            raise self.error("a loop variable's divisor must be positive" if divisor else "division by zero")

        def divide(a: Number, b: Number) -> Number:
            return a // b if operator == "//" else a - a // b * b

        if isinstance(a, Number) and isinstance(b, Number):
            return divide(a, b)
        found = self._positioned(expr // divisor if operator == "//" else expr % divisor)
        return self._spelt(found, f"{{}} {operator} {{}}", divide, [a, b])

    def divided(self, function: str, a: Numeric, b: Numeric) -> Value:
        """`floordiv` or `mod` of tensors."""
        if (dims := common_dims(*(shapes := [dims_of(a), dims_of(b)]))) is None:
            raise self.error(f"cannot broadcast {' with '.join(map(show, shapes))}", _broadcast_help(shapes))
        kind = max(a.kind, b.kind, Kind.INT)
        inputs = [self.tensor(each, kind).ssa for each in (a, b)]
        return self.add(tile.CompositeOp(function, inputs, (), typed(dims, kind)), function)

    def arg_extreme(self, function: str, x: Value, axes: Sequence[int]) -> Value:
        """`argmax` or `argmin`. The axes stay, and several count as one, in reading order."""
        self._check_searched(function, [x.dims[n] for n in axes], MAX_SIZE)
        kept = tuple(UNIT if n in axes else dim for n, dim in enumerate(x.dims))
        return self.add(tile.CompositeOp(function, [x.ssa], axes, typed(kept, Kind.INT)), function)

    def top(self, function: str, x: Value, count: Dim) -> Value:
        """`top` or `argtop`."""
        self._check_searched("topk", x.dims[-1:], LONGEST_SORTED)
        type = typed((*x.dims[:-1], count), max(x.kind, Kind.INT) if function == "top" else Kind.INT)
        return self.add(tile.CompositeOp(function, [x.ssa], [len(x.dims) - 1], type), function)

    def _check_searched(self, name: str, dims: Sequence[Dim], most: int) -> None:
        for dim in dims:
            if dim.is_block:
                help = "the compiler picks the block's size; take the whole axis"
                raise self.error(f"`{name}` cannot search the block `{dim.name}`", help)
        if not (size := math.prod(dim.size for dim in dims)):
            raise self.error(f"`{name}` cannot search an axis of size 0")
        if size > most:
            raise self.error(f"`{name}` would search {size} elements, and the limit is {most}")

    def matmul(self, lhs: Argument, rhs: Argument) -> Value:
        a, b = self.numeric(lhs), self.numeric(rhs)
        if not (isinstance(a, Value) and isinstance(b, Value) and a.dims and b.dims):
            message = f"`@` needs vectors or matrices, not {describe(a)} and {describe(b)}"
            raise self.error(message, "scale with `*`")
        if Kind.INT in (a.kind, b.kind):
            if Kind.FLOAT not in (a.kind, b.kind):
                raise self.error("`@` multiplies floats, not i32", "convert with `cast(x, f32)`")
            a, b = self.tensor(a, Kind.FLOAT), self.tensor(b, Kind.FLOAT)
        has_rows, has_cols = len(a.dims) > 1, len(b.dims) > 1
        left, right = a.dims if has_rows else (UNIT, *a.dims), b.dims if has_cols else (*b.dims, UNIT)
        problem = f"cannot multiply {show(a.dims)} by {show(b.dims)}"
        if not left[-1].matches(right[-2]):
            help = "the left's last axis must match the right's rows"
            if has_cols and left[-1].matches(right[-1]):
                help = "the right operand fits if it is transposed: add `.mT` to it"
            elif has_rows and left[-2].matches(right[-2]):
                help = "the left operand fits if it is transposed: add `.mT` to it"
            raise self.error(problem, help)
        if not (has_rows or has_cols):
            # As matrices, the vectors would fill one row of each tile.
            return self.reduce("add", a * b, [0], keepdims=False)
        batch = common_dims(left[:-2], right[:-2])
        if batch is None:
            raise self.error(problem, "the axes before the last two must broadcast")
        a, b = a if has_rows else self.index(a, [None]), b if has_cols else self.index(b, [ALL, None])
        type = typed((*batch, left[-2], right[-1]), max(a.kind, b.kind, Kind.COUNT))
        if left[-1].size:
            product = self.add(tile.MatmulOp(a.ssa, b.ssa, TensorType(type)), "matmul")
        else:
            product = self.zeros(type.dims, max(a.kind, b.kind, Kind.COUNT))
        return self.without_axes(product, [len(batch)] * (not has_rows) + [len(batch) + 1] * (not has_cols))

    def without_axes(self, x: Value, axes: Collection[int]) -> Value:
        return self.index(x, [ZERO if n in axes else ALL for n in range(max(axes, default=-1) + 1)])

    def reduce(self, function: str, x: Value, axes: Collection[int], keepdims: bool) -> Value:
        """`function` is `add`, `maximum`, `minimum` or `mean`."""
        real_axes = sorted(n for n in axes if not x.dims[n].is_unit)
        kind = max(x.kind, {"add": Kind.COUNT, "mean": Kind.FLOAT}.get(function, Kind.MASK))
        kept = tuple(UNIT if n in axes else dim for n, dim in enumerate(x.dims))
        if not real_axes:
            result = self.as_kind(x, kind)
        elif not all(x.dims[n].size for n in axes):
            if function not in ("add", "mean"):
                raise self.error(f"an axis of size 0 has no {function}")
            result = self.filled(0 if function == "add" else math.nan, kept, kind)
        elif function == "mean":
            total = self.cast(x, DType.F32) if x.kind is Kind.INT else x
            total = self.reduce("add", total, real_axes, keepdims=True)
            operands = [total, self.tensor(self.count_of([x.dims[n] for n in real_axes]), Kind.FLOAT)]
            result = self.mapped("div", operands, typed(total.dims, Kind.FLOAT), "mean")
        else:
            op = tile.ReduceOp("i" * (kind is Kind.INT) + function, x.ssa, real_axes, typed(kept, kind))
            result = self.add(op, "sum" if function == "add" else function[:3])
        return result if keepdims else self.without_axes(result, axes)

    def count_of(self, dims: Sequence[Dim]) -> Numeric:
        return reduce(lambda a, b: self.elementwise("mul", a, b), [*map(_size, dims)] or [ONE])

    def cast(self, value: Argument, dtype: DType) -> Value:
        if dtype is DType.I32:
            return self.tensor(self.tensor(value), Kind.INT)
        x = self.tensor(value, Kind.FLOAT)
        if isinstance(x.op, tile.LoadOp | tile.ConvertOp) and x.type == typed(x.dims, Kind.FLOAT, dtype):
            return x
        return self.add(tile.ConvertOp(x.ssa, TensorType(typed(x.dims, Kind.FLOAT, dtype))), "convert")

    def summed_to(self, x: Value, wide: Dims, narrow: Dims) -> Value:
        """The reverse of broadcasting `narrow` to `wide`. `x` and the result stand for their broadcasts."""

        def at(dims: Dims, n: int) -> Dim:
            return dims[n] if -n <= len(dims) else UNIT

        spread = [n for n in range(-len(wide), 0) if not agree(wide[n], at(narrow, n))]
        sides = [(at(dims, n), wide[n]) for n in spread for dims in (x.dims, narrow)]
        if any(not (own.is_unit or agree(own, full)) for own, full in sides):
            x = self.broadcast(x, wide)
        for n in (n for n in spread if not at(narrow, n).is_unit):
            # A dim that is 1 for now: this is right whether or not it stays so.
            place, copies = len(wide) + n, self.dim(wide[n].number // narrow[n].number, n)
            split = self.reshape(x, (*x.dims[:place], copies, narrow[n], *x.dims[place + 1 :]))
            x = self.reduce("add", split, [place], keepdims=False)
        spread = [n for n in spread if at(narrow, n).is_unit]
        count = reduce(Number.__mul__, [wide[n].number for n in spread if at(x.dims, n).is_unit], ONE)
        x = self.reduce("add", x, [len(x.dims) + n for n in spread if -n <= len(x.dims)], keepdims=True)
        x = self.without_axes(x, range(len(x.dims) - len(narrow)))
        return x if count == ONE else x * count


def _is_past_i32(x: Numeric) -> bool:
    return not -(2**31) <= (whole(x) or 0) < 2**31


def _size(dim: Dim) -> Numeric:
    return Position(Expr.of(stop_of(dim.name)) - Expr.of(dim.name)) if dim.is_block else dim.number


def _broadcast_help(shapes: Sequence[Dims]) -> str:
    short, long = min(shapes, key=len), max(shapes, key=len)
    if len(short) < len(long) and common_dims((*short, UNIT), long):
        return "axes line up from the right: reduce with `keepdims=true`, or add an axis with `[..., None]`"
    if any(dim.is_block for shape in shapes for dim in shape):
        return "a block axis matches only itself: index the other operand with the same loop variable"
    return "from the right, each pair of sizes must be equal, or one of them 1"
