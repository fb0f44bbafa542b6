"""Elementwise maths, products and reductions: their kinds, their shapes, and what folds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import Expr, apply, stop_of
from tkc.dialects.records import Formula
from tkc.formats import DType
from tkc.frontend.graph import Graph
from tkc.frontend.limits import MAX_MULTIPLIED_POWER, MAX_SIZE
from tkc.frontend.numbers import LOGIC, OPERATORS, TESTS, fold
from tkc.frontend.values import (
    UNIT,
    Block,
    Dims,
    Kind,
    Node,
    Number,
    Numeric,
    Position,
    Runtime,
    Value,
    describe,
    dims_of,
    index_expr,
    show,
    whole,
)
from tkc.frontend.views import common_dims, constant, iota, reshape, same_shape

_LARGEST_FORMULA = 64
"""In terms. What a formula would have beyond this is computed on the device."""
_LONGEST_POSITION = 200


def numeric(g: Graph, value: Value) -> Numeric:
    if isinstance(value, Numeric):
        return value
    help = None
    if isinstance(value, Block):
        name = value.dim.name
        help = f"use `{name}.start` or `{name}.stop`, or `arange(N)[{name}]` for each position"
    raise g.error(f"expected a tensor or a number, not {describe(value)}", help)


def tensor(g: Graph, value: Value, kind: Kind | None = None) -> Node:
    """The value as a tensor, held as `kind` is. A float never comes here to be made an i32."""
    x = numeric(g, value)
    kind = x.kind if kind is None else kind
    if isinstance(x, Number):
        return constant(g, x.value, (), kind)
    if isinstance(x, Position):
        x = iota(g, x.expr)
    elif isinstance(x, Runtime):
        formula = x.formula
        x = g.add("scalar", repr(formula), (), (), x.kind, lambda _, t: tile.ScalarOp(formula, TensorType(t)))
    if (x.kind is Kind.INT) == (kind is Kind.INT):
        return x
    if x.constant is not None:
        return constant(g, x.constant, x.dims, kind)
    return _map(g, "to_int" if kind is Kind.INT else "to_float", [x], x.dims, kind)


def _map(
    g: Graph, name: str, inputs: Sequence[Node], dims: Dims, kind: Kind, dtype: DType | None = None
) -> Node:
    return g.add(name, (), inputs, dims, kind, lambda v, t: tile.MapOp(name, v, TensorType(t)), dtype)


def binary(g: Graph, operator: str, lhs: Value, rhs: Value) -> Numeric:
    a, b = numeric(g, lhs), numeric(g, rhs)
    if operator == "@":
        return _matmul(g, a, b)
    if operator in ("//", "%"):
        return _whole_division(g, operator, a, b)
    if isinstance(a, Node | Position) and operator in ("/", "**"):
        return _divide(g, a, b) if operator == "/" else _power(g, a, b)
    return elementwise(g, OPERATORS[operator], a, b)


def elementwise(g: Graph, function: str, *values: Value) -> Numeric:
    operands = [numeric(g, value) for value in values]
    inner, result = _kinds(g, function, operands)
    if all(isinstance(each, Number) for each in operands):
        return Number(fold(function, *(each.value for each in operands if isinstance(each, Number))))
    if known := _position(g, function, operands) or _formula(function, operands, inner, result):
        return known
    dims = common_dims(*map(dims_of, operands))
    if dims is None:
        shapes = [dims_of(each) for each in operands if dims_of(each)]
        raise g.error(f"cannot broadcast {' with '.join(map(show, shapes))}", _broadcast_help(shapes))
    kinds = [Kind.FLOAT if function == "where" and n == 0 else inner for n in range(len(operands))]
    inputs = [tensor(g, each, kind) for each, kind in zip(operands, kinds, strict=True)]
    return _map(g, f"i{function}" if inner is Kind.INT else function, inputs, dims, result)


def _kinds(g: Graph, function: str, operands: Sequence[Numeric]) -> tuple[Kind, Kind]:
    """The kind that the function works in, and the kind of its result."""
    kind = max(each.kind for each in operands[function == "where" :])
    if function in LOGIC:
        if kind is Kind.FLOAT:
            help = "`&` and `|` bind tighter than comparisons: write `(a < b) & (c < d)`"
            raise g.error("`&`, `|` and `~` take masks or i32, not floats", help)
        return (kind, kind) if kind is Kind.MASK else (Kind.INT, Kind.INT)
    if function in TESTS:
        return kind, Kind.MASK
    if f"i{function}" not in FUNCTIONS:
        return Kind.FLOAT, Kind.FLOAT
    if function not in ("where", "maximum", "minimum"):
        kind = max(kind, Kind.COUNT)
    return kind, kind


def _broadcast_help(shapes: Sequence[Dims]) -> str:
    short, long = min(shapes, key=len), max(shapes, key=len)
    if len(short) < len(long) and common_dims((*short, UNIT), long):
        return "axes line up from the right: reduce with `keepdims=true`, or add an axis with `[..., None]`"
    if any(dim.is_block for shape in shapes for dim in shape):
        return "a block axis matches only itself: index the other operand with the same loop variable"
    return "from the right, each pair of sizes must be equal, or one of them 1"


def _position(g: Graph, function: str, operands: Sequence[Numeric]) -> Numeric | None:
    exprs = [expr for each in operands if (expr := index_expr(each)) is not None]
    if len(exprs) < len(operands):
        return None
    match function, exprs:
        case "neg", [a]:
            result = a * -1
        case "add" | "sub", [a, b]:
            result = a + b if function == "add" else a - b
        case "mul", [a, b] if not (a.terms and b.terms):
            result = a * b.offset if a.terms else b * a.offset
        case "minimum" | "maximum", [a, b]:
            result = apply("min" if function == "minimum" else "max", a, b)
        case _:
            return None
    return _positioned(g, result)


def _positioned(g: Graph, expr: Expr) -> Number | Position:
    if len(str(expr)) > _LONGEST_POSITION or max(map(abs, g.bounds(expr))) > MAX_SIZE:
        raise g.error("this arithmetic on loop variables is too long, or overflows an i32")
    return Position(expr) if expr.terms else Number(expr.offset)


def _formula(function: str, operands: Sequence[Numeric], inner: Kind, result: Kind) -> Runtime | None:
    parts = [Runtime(float(each.value)) if isinstance(each, Number) else each for each in operands]
    scalars = [part for part in parts if isinstance(part, Runtime)]
    size = 1 + sum(part.size for part in scalars)
    if len(scalars) < len(parts) or size > _LARGEST_FORMULA or inner is Kind.INT:
        return None
    return Runtime(Formula(function, tuple(part.formula for part in scalars)), result, size)


def _whole_division(g: Graph, operator: str, a: Numeric, b: Numeric) -> Numeric:
    expr, divisor = index_expr(a), whole(b)
    if expr is None or divisor is None:
        help = "a tensor of whole numbers has the quotient `floor((a + 0.5) / b)`"
        raise g.error(f"`{operator}` takes dims, loop variables and whole numbers", help)
    if divisor == 0 or (divisor < 0 and expr.terms):
        raise g.error("division by zero" if divisor == 0 else "a loop variable's divisor must be positive")
    if not expr.terms:
        return Number(expr.offset // divisor if operator == "//" else expr.offset % divisor)
    return _positioned(g, expr // divisor if operator == "//" else expr % divisor)


def _divide(g: Graph, a: Numeric, b: Numeric) -> Numeric:
    """Only a power of two has an exact reciprocal."""
    if isinstance(b, Number) and abs(math.frexp(b.value)[0]) == 0.5 and 1e-37 < abs(b.value) < 1e37:
        return elementwise(g, "mul", a, Number(1 / b.value))
    return elementwise(g, "div", a, b)


def _power(g: Graph, base: Numeric, exponent: Numeric) -> Numeric:
    n = exponent.value if isinstance(exponent, Number) else None
    if n in (0.5, -0.5):
        return elementwise(g, "sqrt" if n == 0.5 else "rsqrt", base)
    if n is None or not abs(n) <= MAX_MULTIPLIED_POWER or n != int(n):
        return elementwise(g, "pow", base, exponent)
    kind = max(base.kind, exponent.kind, Kind.FLOAT if n < 0 else Kind.COUNT)
    if n == 0:
        return constant(g, 1, dims_of(base), kind)
    result = x = as_kind(g, tensor(g, base), kind)
    for bit in f"{abs(int(n)):b}"[1:]:
        result = elementwise(g, "mul", result, result)
        if bit == "1":
            result = elementwise(g, "mul", result, x)
    return elementwise(g, "div", Number(1), result) if n < 0 else result


def _matmul(g: Graph, a: Numeric, b: Numeric) -> Node:
    if not (isinstance(a, Node) and isinstance(b, Node) and a.dims and b.dims):
        raise g.error(f"`@` needs vectors or matrices, not {describe(a)} and {describe(b)}", "scale with `*`")
    if Kind.INT in (a.kind, b.kind):
        if Kind.FLOAT not in (a.kind, b.kind):
            raise g.error("`@` multiplies floats, not i32", "convert with `cast(x, f32)`")
        a, b = tensor(g, a, Kind.FLOAT), tensor(g, b, Kind.FLOAT)
    lhs = a if len(a.dims) > 1 else reshape(g, a, (UNIT, *a.dims))
    rhs = b if len(b.dims) > 1 else reshape(g, b, (*b.dims, UNIT))
    problem = f"cannot multiply {show(a.dims)} by {show(b.dims)}"
    if not lhs.dims[-1].matches(rhs.dims[-2]):
        help = "the left's last axis must match the right's rows"
        if len(b.dims) > 1 and lhs.dims[-1].matches(rhs.dims[-1]):
            help = "the right operand fits if it is transposed: add `.mT` to it"
        elif len(a.dims) > 1 and lhs.dims[-2].matches(rhs.dims[-2]):
            help = "the left operand fits if it is transposed: add `.mT` to it"
        raise g.error(problem, help)
    if len(a.dims) == len(b.dims) == 1:
        # As matrices, the vectors would fill one row of each tile.
        return reduce(g, "add", tensor(g, elementwise(g, "mul", a, b)), [0], keepdims=False)
    batch = common_dims(lhs.dims[:-2], rhs.dims[:-2])
    if batch is None:
        raise g.error(problem, "the axes before the last two must broadcast")
    rows, cols = lhs.dims[-2], rhs.dims[-1]
    kind = max(a.kind, b.kind, Kind.COUNT)
    product = g.add(
        "matmul",
        (),
        [lhs, rhs],
        (*batch, rows, cols),
        kind,
        lambda v, t: tile.MatmulOp(v[0], v[1], TensorType(t)),
    )
    return reshape(g, product, batch + (rows,) * (len(a.dims) > 1) + (cols,) * (len(b.dims) > 1))


def reduce(g: Graph, function: str, x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    """`function` is `add`, `maximum`, `minimum` or `mean`."""
    kept = tuple(UNIT if n in axes else dim for n, dim in enumerate(x.dims))
    real_axes = sorted(n for n in axes if not x.dims[n].is_unit)
    kind = {"mean": Kind.FLOAT, "add": max(x.kind, Kind.COUNT)}.get(function, x.kind)
    result = tensor(g, x, kind) if real_axes else as_kind(g, x, kind)
    if not same_shape(kept, x.dims):
        plain = "add" if function == "mean" else function
        name = f"i{plain}" if kind is Kind.INT else plain
        what = {"add": "sum", "maximum": "max", "minimum": "min"}[plain]
        result = g.add(
            what, tuple(real_axes), [result], kept, kind, lambda v, t: tile.ReduceOp(name, v[0], real_axes, t)
        )
    if function == "mean" and real_axes:
        count: Numeric = Number(1.0)
        for dim in (x.dims[n] for n in real_axes):
            size = (
                Position(Expr.of(stop_of(dim.name)) - Expr.of(dim.name)) if dim.is_block else Number(dim.size)
            )
            count = size if count == Number(1.0) else elementwise(g, "mul", count, size)
        result = tensor(g, _divide(g, result, count))
        if result.label in (f"{g.owner}.mul", f"{g.owner}.div"):
            result.label = f"{g.owner}.mean"
    return (
        result if keepdims else reshape(g, result, tuple(dim for n, dim in enumerate(kept) if n not in axes))
    )


def cast(g: Graph, value: Value, dtype: DType) -> Node:
    x = tensor(g, value)
    if dtype is DType.I32:
        if x.kind is Kind.FLOAT:
            return _map(g, "to_int", [x], x.dims, Kind.INT)
        return tensor(g, x, Kind.INT)
    x = tensor(g, x, Kind.FLOAT)
    held = x.type.dtype
    if dtype is DType.F32 or x.kind is Kind.MASK or (dtype is DType.BF16 and held is not DType.F32):
        return as_kind(g, x, Kind.FLOAT)
    if dtype is DType.BF16:
        return _map(g, "round_bf16", [x], x.dims, Kind.FLOAT, dtype)
    # A view regroups the elements that share an exponent, so it has to be rounded again.
    if held is dtype and x.view is None:
        return x
    return g.add(
        "convert", (), [x], x.dims, Kind.FLOAT, lambda v, t: tile.ConvertOp(v[0], TensorType(t)), dtype
    )


def as_kind(g: Graph, x: Node, kind: Kind) -> Node:
    """The same elements, known to be no more than `kind`."""
    x = tensor(g, x, kind)
    return x if x.kind is kind else g.add("alias", (), [x], x.dims, kind, None, x.type.dtype)
