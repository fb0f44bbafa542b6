"""The built-in functions. After the builder, their Python parameters are those of the language."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, reduce

from tkc.base.formats import TILE, DType
from tkc.dialects import tile
from tkc.dialects.builder import Builder
from tkc.dialects.builder.values import Argument, Block, Dims, Numeric, describe, dims_of, show, whole
from tkc.dialects.builder.views import fits
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import along
from tkc.dialects.numbers import MOST_TAKEN, ONE, SYMBOLS, ZERO, Kind, Number
from tkc.dialects.records import Dim, Tensor

_FALSE = Number(False)


def _elementwise(name: str) -> Callable[..., Argument]:
    def unary(builder: Builder, x: Argument) -> Argument:
        return builder.elementwise(name, x)

    def binary(builder: Builder, a: Argument, b: Argument) -> Argument:
        return builder.elementwise(name, a, b)

    def choice(builder: Builder, condition: Argument, a: Argument, b: Argument) -> Argument:
        return builder.elementwise(name, condition, a, b)

    return (unary, binary, choice)[len(FUNCTIONS[name].operands) - 1]


def _cast(b: Builder, x: Argument, dtype: Argument) -> Argument:
    if not isinstance(dtype, DType):
        raise b.error(f"expected a dtype, not {describe(dtype)}", f"the dtypes are {', '.join(DType)}")
    return b.cast(x, dtype)


def _reduction(name: str) -> Callable[..., Argument]:
    def function(b: Builder, x: Argument, axis: Argument = None, keepdims: Argument = _FALSE) -> Argument:
        operand = b.tensor(x)
        is_operand = isinstance(axis, Numeric) and (whole(axis) is None or not operand.dims)
        if name in ("maximum", "minimum") and is_operand:
            raise b.error(
                f"`{name[:3]}` reduces one tensor along its axes", f"for two values, write `{name}(a, b)`"
            )
        keeps = _keeps_dims(b, keepdims)
        axes = range(len(operand.dims)) if axis is None else _axes(b, axis, operand.dims)
        return b.reduce(name, operand, axes, keeps)

    return function


def _keeps_dims(b: Builder, keepdims: Argument) -> bool:
    if not isinstance(keepdims, Number) or keepdims.value not in (0, 1):
        raise b.error(f"`keepdims` is `true` or `false`, not {describe(keepdims)}")
    return bool(keepdims.value)


def _arg_extreme(name: str) -> Callable[..., Argument]:
    def function(b: Builder, x: Argument, axis: Argument = None, keepdims: Argument = _FALSE) -> Argument:
        operand, keeps = b.tensor(x), _keeps_dims(b, keepdims)
        if isinstance(axis, tuple):
            raise b.error(f"`{name}` takes one axis, or none for all", "merge the axes first, with `reshape`")
        axes = range(len(operand.dims)) if axis is None else _axes(b, axis, operand.dims)
        places = b.arg_extreme(name, operand, axes)
        return places if keeps else b.without_axes(places, axes)

    return function


def _topk(b: Builder, x: Argument, k: Argument) -> Argument:
    operand, count = b.tensor(x), whole(k)
    if not operand.dims:
        raise b.error(f"`topk` works along the last axis, and {describe(operand)} has none")
    if not isinstance(k, Number) or count is None or not 0 < count <= operand.dims[-1].size:
        raise b.error(f"`k` is a whole number from 1 to {operand.dims[-1].size}, not {describe(k)}")
    if count > MOST_TAKEN:
        raise b.error(f"`topk` would take {count} elements, and the limit is {MOST_TAKEN}")
    taken = b.dim(k, len(operand.dims) - 1)
    return b.top("top", operand, taken), b.top("argtop", operand, taken)


def _transpose(b: Builder, x: Argument, axes: Argument = None) -> Argument:
    operand = b.tensor(x)
    order = list(range(len(operand.dims)))[::-1] if axes is None else _axes(b, axes, operand.dims)
    if len(order) != len(operand.dims):
        raise b.error(f"`axes` must list every axis of {show(operand.dims)}")
    return b.permute(operand, order)


def _reshape(b: Builder, x: Argument, shape: Argument) -> Argument:
    operand, sizes = b.tensor(x), list(_listed(shape))
    gaps = [n for n, size in enumerate(sizes) if whole(size) == -1]
    if len(gaps) == 1:
        others = _shape(b, tuple(ONE if n in gaps else size for n, size in enumerate(sizes)))
        rest = _elements(operand.dims) // _elements(others)
        sizes[gaps[0]] = rest if rest.value else ONE
    return b.reshape(operand, _shape(b, tuple(sizes)))


def _elements(dims: Dims) -> Number:
    return reduce(Number.__mul__, (dim.number for dim in dims if not dim.is_block), ONE)


def _concatenate(b: Builder, tensors: Argument, axis: Argument = ZERO) -> Argument:
    if not isinstance(tensors, tuple) or not tensors or isinstance(axis, tuple):
        raise b.error(
            "`concatenate` takes a list of tensors and one axis", "write `concatenate([a, b], axis=0)`"
        )
    (n,) = _axes(b, axis, dims_of(b.numeric(tensors[0])))
    return b.concatenate(tensors, n)


def _zeros(b: Builder, shape: Argument) -> Argument:
    return b.zeros(_shape(b, shape))


def _full(b: Builder, shape: Argument, value: Argument) -> Argument:
    dims, fill = _shape(b, shape), b.tensor(value)
    if not fits(fill.dims, dims):
        raise b.error(f"cannot fill {show(dims)} with {describe(fill)}")
    return b.broadcast(fill, dims)


def _arange(b: Builder, n: Argument) -> Argument:
    if isinstance(n, Block):
        raise b.error("`arange` takes a size, not a block", f"write `arange(N)[{n.dim.name}]`")
    return b.iota(along(0), _shape(b, (n,)))


def _hadamard(b: Builder, n: Argument) -> Argument:
    (dim,) = _shape(b, (n,))
    if dim.is_block or dim.size.bit_count() != 1:
        raise b.error(f"`hadamard` takes a power of two, not {describe(n)}")
    # The op makes a tile at least, and each smaller matrix is a corner of that.
    side, form = dim if dim.size >= TILE else b.dim(Number(TILE), 0), (dim.number,)
    matrix = b.add(tile.HadamardOp(Tensor(DType.BF16, (side, side))), "hadamard", form)
    return matrix if side is dim else b.view(matrix, [along(0), along(1)], (dim, dim), "hadamard", form)


def _listed(value: Argument) -> tuple[Argument, ...]:
    return value if isinstance(value, tuple) else (value,)


def _axes(b: Builder, value: Argument, dims: Dims) -> list[int]:
    axes: list[int] = []
    for entry in _listed(value):
        n = whole(entry)
        if n is None:
            raise b.error(f"an axis is a whole number, not {describe(entry)}")
        if not -len(dims) <= n < len(dims):
            raise b.error(f"{show(dims)} has no axis {n}")
        if n % len(dims) in axes:
            raise b.error(f"axis {n} is listed twice")
        axes.append(n % len(dims))
    return axes


def _shape(b: Builder, value: Argument) -> Dims:
    dims: list[Dim] = []
    for n, entry in enumerate(_listed(value)):
        if isinstance(entry, Block):
            dims.append(entry.dim)
        elif isinstance(entry, Number) and (whole(entry) or 0) > 0:
            dims.append(b.dim(entry, n))
        else:
            help = (
                "divide sizes with `//`" if isinstance(entry, Number) and entry.kind is Kind.FLOAT else None
            )
            raise b.error(f"a size is a positive whole number, not {describe(entry)}", help)
    b.check_shape(tuple(dims))
    return tuple(dims)


BUILTINS: dict[str, Callable[..., Argument]] = {
    **{
        name: _elementwise(name)
        for name, row in FUNCTIONS.items()
        if not (row.is_internal or name in SYMBOLS or DType.I32 in (*row.operands, row.result))
    },
    "cast": _cast,
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "min": _reduction("minimum"),
    "mean": _reduction("mean"),
    "argmax": _arg_extreme("argmax"),
    "argmin": _arg_extreme("argmin"),
    "topk": _topk,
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
