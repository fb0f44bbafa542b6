"""The built-in functions. After the graph, their Python parameters are those of the language."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import cache

from tkc.dialects import tile
from tkc.dialects.records import Dim
from tkc.formats import TILE, DType
from tkc.frontend import arithmetic, views
from tkc.frontend.arithmetic import elementwise, tensor
from tkc.frontend.graph import Graph
from tkc.frontend.values import Block, Dims, Kind, Number, Numeric, Value, describe, show, whole

_FALSE, _ZERO = Number(False), Number(0)


def _unary(name: str) -> Callable[..., Value]:
    def function(g: Graph, x: Value) -> Value:
        return elementwise(g, name, x)

    return function


def _binary(name: str) -> Callable[..., Value]:
    def function(g: Graph, a: Value, b: Value) -> Value:
        return elementwise(g, name, a, b)

    return function


def _where(g: Graph, condition: Value, a: Value, b: Value) -> Value:
    return elementwise(g, "where", condition, a, b)


def _cast(g: Graph, x: Value, dtype: Value) -> Value:
    if not isinstance(dtype, DType):
        raise g.error(f"expected a dtype, not {describe(dtype)}", f"the dtypes are {', '.join(DType)}")
    return arithmetic.cast(g, x, dtype)


def _reduction(name: str) -> Callable[..., Value]:
    def function(g: Graph, x: Value, axis: Value = None, keepdims: Value = _FALSE) -> Value:
        operand = tensor(g, x)
        is_operand = isinstance(axis, Numeric) and (whole(axis) is None or not operand.dims)
        if name in ("maximum", "minimum") and is_operand:
            raise g.error(
                f"`{name[:3]}` reduces one tensor along its axes", f"for two values, write `{name}(a, b)`"
            )
        if not isinstance(keepdims, Number) or keepdims.value not in (0, 1):
            raise g.error(f"`keepdims` is `true` or `false`, not {describe(keepdims)}")
        axes = range(len(operand.dims)) if axis is None else _axes(g, axis, operand.dims)
        return arithmetic.reduce(g, name, operand, axes, bool(keepdims.value))

    return function


def _transpose(g: Graph, x: Value, axes: Value = None) -> Value:
    operand = tensor(g, x)
    order = list(range(len(operand.dims)))[::-1] if axes is None else _axes(g, axes, operand.dims)
    if len(order) != len(operand.dims):
        raise g.error(f"`axes` must list every axis of {show(operand.dims)}")
    return views.permute(g, operand, order)


def _reshape(g: Graph, x: Value, shape: Value) -> Value:
    operand, sizes = tensor(g, x), list(_listed(shape))
    gaps = [n for n, size in enumerate(sizes) if whole(size) == -1]
    if len(gaps) == 1:
        others = _shape(g, tuple(Number(1) if n in gaps else size for n, size in enumerate(sizes)))
        total, known = (math.prod(d.size for d in dims if not d.is_block) for dims in (operand.dims, others))
        sizes[gaps[0]] = Number(max(1, total // known))
    return views.reshape(g, operand, _shape(g, tuple(sizes)))


def _concatenate(g: Graph, tensors: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(tensors, tuple) or not tensors or isinstance(axis, tuple):
        raise g.error(
            "`concatenate` takes a list of tensors and one axis", "write `concatenate([a, b], axis=0)`"
        )
    kind = max(arithmetic.numeric(g, each).kind for each in tensors)
    pieces = [tensor(g, each, kind) for each in tensors]
    first = pieces[0].dims
    (n,) = _axes(g, axis, first)
    for dims in (piece.dims for piece in pieces):
        if len(dims) != len(first) or not views.same_shape(
            dims[:n] + dims[n + 1 :], first[:n] + first[n + 1 :]
        ):
            raise g.error(f"cannot concatenate {show(first)} and {show(dims)} along axis {n}")
        if dims[n].is_block:
            raise g.error(f"cannot concatenate along the block `{dims[n].name}`")
    joined = g.dim(sum(piece.dims[n].size for piece in pieces), n)
    result = views.constant(g, 0, (*first[:n], joined, *first[n + 1 :]), kind)
    starts = [0] * len(first)
    for piece in pieces:
        result = views.insert(g, piece, result, tuple(starts), [1] * len(first))
        starts[n] += piece.dims[n].size
    return result


def _zeros(g: Graph, shape: Value) -> Value:
    return views.constant(g, 0.0, _shape(g, shape), Kind.FLOAT)


def _full(g: Graph, shape: Value, value: Value) -> Value:
    dims, fill = _shape(g, shape), tensor(g, value)
    if result := views.broadcast(g, fill, dims):
        return result
    raise g.error(f"cannot fill {show(dims)} with {describe(fill)}")


def _arange(g: Graph, n: Value) -> Value:
    if isinstance(n, Block):
        raise g.error("`arange` takes a size, not a block", f"write `arange(N)[{n.dim.name}]`")
    return views.iota(g, views.along(0), _shape(g, (n,)))


def _hadamard(g: Graph, n: Value) -> Value:
    (dim,) = _shape(g, (n,))
    if dim.is_block or dim.size.bit_count() != 1:
        raise g.error(f"`hadamard` takes a power of two, not {describe(n)}")
    # The op makes a tile at least, and each smaller matrix is a corner of that.
    side = dim if dim.size >= TILE else g.dim(TILE, 0)
    matrix = g.add("hadamard", (), (), (side, side), Kind.FLOAT, lambda _, t: tile.HadamardOp(t), DType.BF16)
    return views.view(g, matrix, [views.along(0), views.along(1)], (dim, dim))


def _listed(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def _axes(g: Graph, value: Value, dims: Dims) -> list[int]:
    axes: list[int] = []
    for entry in _listed(value):
        n = whole(entry)
        if n is None:
            raise g.error(f"an axis is a whole number, not {describe(entry)}")
        if not -len(dims) <= n < len(dims):
            raise g.error(f"{show(dims)} has no axis {n}")
        if n % len(dims) in axes:
            raise g.error(f"axis {n} is listed twice")
        axes.append(n % len(dims))
    return axes


def _shape(g: Graph, value: Value) -> Dims:
    dims: list[Dim] = []
    for n, entry in enumerate(_listed(value)):
        if isinstance(entry, Block):
            dims.append(entry.dim)
        elif isinstance(entry, Number) and (size := whole(entry) or 0) > 0:
            dims.append(g.dim(size, n, entry.name))
        else:
            help = (
                "divide sizes with `//`" if isinstance(entry, Number) and entry.kind is Kind.FLOAT else None
            )
            raise g.error(f"a size is a positive whole number, not {describe(entry)}", help)
    g.check_shape(tuple(dims))
    return tuple(dims)


_UNARY = ("exp", "log", "log1p", "sqrt", "rsqrt", "abs", "floor", "tanh", "erf", "sin", "cos")
_ACTIVATIONS = ("sigmoid", "silu", "gelu", "relu")

BUILTINS: dict[str, Callable[..., Value]] = {
    **{name: _unary(name) for name in _UNARY + _ACTIVATIONS},
    "maximum": _binary("maximum"),
    "minimum": _binary("minimum"),
    "where": _where,
    "cast": _cast,
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "min": _reduction("minimum"),
    "mean": _reduction("mean"),
    "transpose": _transpose,
    "reshape": _reshape,
    "concatenate": _concatenate,
    "zeros": _zeros,
    "full": _full,
    "arange": _arange,
    "hadamard": _hadamard,
}


@cache
def parameters_of(name: str) -> dict[str, bool]:
    """A built-in function's parameters, and whether each may be left out."""
    _, *parameters = inspect.signature(BUILTINS[name]).parameters.values()
    return {each.name: each.default is not inspect.Parameter.empty for each in parameters}
