"""The built-in functions. After the builder, their Python parameters are those of the language."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, reduce

from tkc.base.formats import TILE, DType
from tkc.dialects import tile
from tkc.dialects.builder import Builder
from tkc.dialects.builder.values import Argument, Block, Dims, Numeric, Quoted, describe, dims_of, show, whole
from tkc.dialects.builder.views import fits
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import along
from tkc.dialects.numbers import MOST_TAKEN, ONE, SYMBOLS, ZERO, Kind, Number
from tkc.dialects.records import Dim, Tensor
from tkc.frontends.tk import einsum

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


def _running(name: str) -> Callable[..., Argument]:
    def function(b: Builder, x: Argument, axis: Argument = None) -> Argument:
        operand = b.tensor(x)
        if isinstance(axis, tuple):
            raise b.error(f"`{name}` takes one axis, or none for all", "merge the axes first, with `reshape`")
        if axis is None:
            return b.running(name, b.reshape(operand, (b.dim(_elements(operand.dims), 0),)), 0)
        return b.running(name, operand, *_axes(b, axis, operand.dims))

    return function


def _prod(b: Builder, x: Argument, axis: Argument = None, keepdims: Argument = _FALSE) -> Argument:
    result, keeps = b.tensor(x), _keeps_dims(b, keepdims)
    axes = range(len(result.dims)) if axis is None else _axes(b, axis, result.dims)
    for n in axes:
        result = b.running("prod", result, n)
    return result if keeps else b.without_axes(result, axes)


def _var(
    b: Builder, x: Argument, axis: Argument = None, keepdims: Argument = _FALSE, ddof: Argument = ZERO
) -> Argument:
    operand, keeps = b.tensor(x), _keeps_dims(b, keepdims)
    axes = range(len(operand.dims)) if axis is None else _axes(b, axis, operand.dims)
    if not isinstance(ddof, Number):
        raise b.error(f"`ddof` is a number, not {describe(ddof)}")
    centred = operand - b.reduce("mean", operand, axes, keepdims=True)
    if ddof == ZERO:
        return b.reduce("mean", centred * centred, axes, keeps)
    count = b.elementwise("sub", b.count_of([operand.dims[n] for n in axes]), ddof)
    return b.reduce("add", centred * centred, axes, keeps) / b.elementwise("maximum", count, 0)


def _clip(b: Builder, x: Argument, min: Argument = None, max: Argument = None) -> Argument:
    raised = b.numeric(x) if min is None else b.elementwise("maximum", x, min)
    return raised if max is None else b.elementwise("minimum", raised, max)


def _einsum(b: Builder, formula: Argument, **operands: Argument) -> Argument:
    if not isinstance(formula, Quoted):
        raise b.error(f"`einsum` starts with a string, not {describe(formula)}", einsum.EXAMPLE)
    return b.contract(*einsum.factors(b, formula.text, [b.tensor(each) for each in operands.values()]))


def _add_at(b: Builder, x: Argument, idx: Argument, v: Argument) -> Argument:
    if idx == ():
        raise b.error("`add_at` needs an index")
    return b.add_at(b.tensor(x), _listed(idx), b.numeric(v))


def _pad(b: Builder, x: Argument, widths: Argument, value: Argument = None) -> Argument:
    operand, given = b.tensor(x), _listed(widths)
    pairs = [_listed(each) for each in given] if any(isinstance(each, tuple) for each in given) else [given]
    if len(pairs) not in (1, len(operand.dims)) or any(len(each) not in (1, 2) for each in pairs):
        raise b.error(f"`pad` takes `[before, after]` for each axis of {show(operand.dims)}")
    checked = [(_count(b, each[0], "a width"), _count(b, each[-1], "a width")) for each in pairs]
    fill = None if value is None else b.numeric(value)
    return b.pad(operand, checked * len(operand.dims) if len(checked) == 1 else checked, fill)


def _sliding_window_view(b: Builder, x: Argument, window_shape: Argument, axis: Argument = None) -> Argument:
    operand, sizes = b.tensor(x), [_count(b, each, "a size") for each in _listed(window_shape)]
    axes = (
        range(len(operand.dims))
        if axis is None
        else [_axes(b, each, operand.dims)[0] for each in _listed(axis)]
    )
    if len(sizes) != len(axes):
        raise b.error(
            f"there are {len(sizes)} sizes for {len(axes)} axes", "list the axes too, as in `axis=[1, 2]`"
        )
    return b.windows(operand, sizes, axes)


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
        if not _elements(others).value:
            raise b.error("beside a size of 0, -1 could be any size")
        rest = _elements(operand.dims) // _elements(others)
        sizes[gaps[0]] = rest if rest.value or operand.is_empty else ONE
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
        else:
            dims.append(b.dim(_count(b, entry, "a size"), n))
    b.check_shape(tuple(dims))
    return tuple(dims)


def _count(b: Builder, entry: Argument, what: str) -> Number:
    if isinstance(entry, Number) and whole(entry) is not None and entry.value >= 0:
        return entry
    help = "divide sizes with `//`" if isinstance(entry, Number) and entry.kind is Kind.FLOAT else None
    raise b.error(f"{what} is a whole number from 0 up, not {describe(entry)}", help)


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
    "prod": _prod,
    "var": _var,
    "cumsum": _running("cumsum"),
    "cumprod": _running("cumprod"),
    "clip": _clip,
    "einsum": _einsum,
    "add_at": _add_at,
    "pad": _pad,
    "sliding_window_view": _sliding_window_view,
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
def parameters_of(name: str, count: int) -> dict[str, bool]:
    """A built-in function's parameters in a call with so many arguments, and whether each may be left out."""
    _, *parameters = inspect.signature(BUILTINS[name]).parameters.values()
    found = {
        each.name: each.default is not each.empty for each in parameters if each.kind is not each.VAR_KEYWORD
    }
    more = range(max(1, count - len(found)) if len(found) < len(parameters) else 0)
    return found | {f"x{n + 1}": False for n in more}
