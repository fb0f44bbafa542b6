"""The oracle: runs a kernel's syntax tree in float64 numpy, apart from everything that lowers it.

It assumes a kernel that `elaborate` accepts. A mask is a bool array, an i32 is an int64 array, and a whole
number that is known while compiling is a Python int.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tkc.base.diagnostics import Span, error, quoting
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to
from tkc.dialects.numbers import MAX_MULTIPLIED_POWER
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.dims import shape_of, solve_dims
from tkc.frontends.tk.scope import CONSTANTS, MARKERS, callee_of, inout_arguments, rebound_in

Meanings = Mapping[str, Callable[..., Any]]
"""What each operator and built-in function does. Unary minus is `neg`, and `cast` also stores arguments."""


def evaluate(
    source: s.SourceFile,
    kernel: s.Kernel,
    dims: Mapping[str, int],
    inputs: Mapping[str, ArrayLike],
    scalars: Mapping[str, float],
    block_size: int = 128,
    meanings: Meanings | None = None,
) -> dict[str, Array]:
    """Each `inout` and output, unrounded. Inputs are first rounded to their declared dtypes."""
    with quoting({source.file: source.text}), np.errstate(all="ignore"):
        call = _Call(source, kernel, dims, block_size, meanings or MEANINGS)
        return call.run_kernel(kernel, {**inputs, **scalars})


@dataclass
class _Call:
    source: s.SourceFile
    definition: s.Definition
    dims: Mapping[str, int]
    block_size: int
    meanings: Meanings
    variables: dict[str, Any] = field(default_factory=dict[str, Any])
    results: dict[str, s.TensorParameter] = field(default_factory=dict[str, s.TensorParameter])
    pending: dict[str, Array | None] | None = None
    """Inside loops, the variables from before them, each with the copy that takes its stores."""

    def run_kernel(self, kernel: s.Kernel, arguments: Mapping[str, Any]) -> dict[str, Array]:
        for parameter in kernel.parameters:
            value = arguments.get(parameter.name, getattr(parameter, "default", None))
            if value is None:
                raise error(f"`{parameter.name}` needs a value", parameter.span)
            if isinstance(parameter, s.TensorParameter):
                self.variables[parameter.name] = self.meanings["cast"](value, parameter.dtype)
            else:
                is_whole = parameter.dtype is DType.I32
                self.variables[parameter.name] = np.int64(value) if is_whole else float(value)
        self.variables |= {output.name: 0 for output in kernel.outputs}
        self.results = {each.name: each for each in kernel.inouts + kernel.outputs}
        self.run(kernel.body)
        return {name: self.writable(name) for name in self.results}

    def writable(self, name: str) -> Array:
        if name not in self.results:
            return np.array(self.variables[name])
        declared, value = self.results[name], np.asarray(self.variables[name])
        least = np.int64 if declared.dtype is DType.I32 else np.float64
        array = np.empty(shape_of(declared, self.dims), np.result_type(least, value.dtype))
        array[...] = value
        return array

    def run(self, statements: Sequence[s.Statement]) -> None:
        for statement in statements:
            if isinstance(statement, s.Loop):
                self.loop(statement)
                continue
            value = self.value(statement.value)
            values = [value] if len(statement.targets) == 1 else value
            for target, each in zip(statement.targets, values, strict=True):
                if target.index is None:
                    self.variables[target.name] = each
                else:
                    self.store(target, self.index(target.index), each)

    def store(self, target: s.Target, index: tuple[Any, ...], value: Any) -> None:
        name = target.name
        table = self.pending if self.pending is not None and name in self.pending else self.variables
        array = None if table is self.variables else table[name]
        array = self.writable(name) if array is None else array
        table[name] = array = array.astype(np.result_type(array, np.asarray(value).dtype), copy=False)
        _check_lookups(array.shape, index, target.span)
        parts = (
            part for each in index for part in ((each.start, each.stop) if type(each) is slice else [each])
        )
        if name in self.results and any(isinstance(part, np.ndarray | np.integer) for part in parts):
            # A store at run-time positions rounds.
            placed = np.empty(array[index].shape, array.dtype)
            placed[...] = value
            value = (
                placed
                if self.results[name].dtype.is_32_bit
                else self.meanings["cast"](placed, self.results[name].dtype)
            )
        array[index] = value

    def loop(self, loop: s.Loop) -> None:
        stop, step = int(self.value(loop.stop)), self.block_size if loop.in_blocks else 1
        carried = [name for name in rebound_in(loop, self.source, self.definition) if name in self.variables]
        is_outermost = self.pending is None
        if self.pending is None:
            self.pending = {name: None for name in self.variables if name not in carried}
        outer, start = self.variables, 0
        while start < stop:
            variable = range(start, min(start + step, stop)) if loop.in_blocks else start
            self.variables = outer | {loop.variable: variable}
            self.run(loop.body)
            pairs = {name: np.broadcast_arrays(outer[name], self.variables[name]) for name in carried}
            # A carried value has one shape from the start: if the body widens it, begin again from that.
            is_wider = any(pair[0].shape != np.shape(outer[name]) for name, pair in pairs.items())
            outer |= {name: pair[0 if is_wider else 1] for name, pair in pairs.items()}
            start += 0 if is_wider else step
        self.variables = outer
        if is_outermost:
            outer |= {name: array for name, array in self.pending.items() if array is not None}
            self.pending = None

    def value(self, e: s.Expression) -> Any:
        match e:
            case s.Literal():
                return e.value
            case s.String():
                return e.text
            case s.Name():
                dtypes = {name: each.value for name, each in self.source.dtypes.items()}
                scopes = (self.variables, self.dims, dtypes, CONSTANTS, MARKERS)
                return next(scope[e.text] for scope in scopes if e.text in scope)
            case s.Unary():
                return self.meanings["neg" if e.operator == "-" else "~"](self.value(e.operand))
            case s.Binary():
                links = s.chain(e)
                value = self.value(links[0].lhs)
                for link in links:
                    value = self.meanings[link.operator](value, self.value(link.rhs))
                return value
            case s.Attribute():
                base = self.value(e.base)
                return np.swapaxes(base, -1, -2) if e.name == "mT" else getattr(base, e.name)
            case s.Slice():
                return slice(*[part and self.value(part) for part in (e.start, e.stop, e.step)])
            case s.Subscript():
                array, index = np.asarray(self.value(e.base)), self.index(e.index)
                _check_lookups(array.shape, index, e.span)
                return array[index]
            case s.Items():
                return tuple([self.value(item) for item in e.items])
            case s.Call():
                return self.call(e)

    def index(self, entries: Sequence[s.Expression]) -> tuple[Any, ...]:
        values = [self.value(entry) for entry in entries]
        return tuple(slice(each.start, each.stop) if isinstance(each, range) else each for each in values)

    def call(self, call: s.Call) -> Any:
        assert isinstance(call.function, s.Name)
        arguments = [self.value(argument) for argument in call.arguments]
        keywords = {keyword.name: self.value(keyword.value) for keyword in call.keywords}
        callee = callee_of(call, self.source, self.definition)
        if callee is None:
            if call.function.text == "add_at":
                given = dict(zip(("x", "idx"), arguments, strict=False)) | keywords
                _check_lookups(np.shape(given["x"]), indices_in(given["idx"]), call.span)
            return self.meanings[call.function.text](*arguments, **keywords)
        inner = _Call(self.source, callee, self.dims, self.block_size, self.meanings)
        if isinstance(callee, s.Function):
            defaults = {name: inner.value(default) for name, default in callee.defaults.items()}
            inner.variables = (
                defaults | keywords | dict(zip((p.text for p in callee.parameters), arguments, strict=False))
            )
            inner.run(callee.body)
            return inner.value(callee.result)
        given = keywords | dict(zip((p.name for p in callee.parameters), arguments, strict=False))
        shapes = {each.name: np.shape(given[each.name]) for each in callee.inputs}
        inner.dims = solve_dims(self.source, callee, {}, shapes, self.dims)
        results = inner.run_kernel(callee, given)
        stored = self.meanings["cast"]
        results = {name: stored(value, inner.results[name].dtype) for name, value in results.items()}
        for parameter, argument in inout_arguments(call, callee).items():
            assert isinstance(argument, s.Name)
            self.variables[argument.text] = results[parameter]
        outputs = tuple(results[output.name] for output in callee.outputs)
        return outputs[0] if len(outputs) == 1 else outputs


def _check_lookups(shape: tuple[int, ...], index: tuple[Any, ...], span: Span) -> None:
    entries = [entry for entry in index if entry is not None]
    axis = 0
    for entry in entries:
        if isinstance(entry, np.ndarray | np.integer):
            lookups = np.asarray(entry, np.int64)
            if len(outside := np.argwhere((lookups < -shape[axis]) | (lookups >= shape[axis]))):
                place = f"the index {lookups[tuple(outside[0])]}"
                place += f" at {outside[0].tolist()}" * (lookups.ndim > 0)
                raise error(f"{place} is outside an axis of size {shape[axis]}", span)
        axis += len(shape) - len(entries) + 1 if entry is ... else 1


def indices_in(idx: Any) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.index_exp[idx]))


def _stored(x: Any, dtype: DType) -> Array:
    return round_to(x, dtype).astype(np.int64 if dtype is DType.I32 else np.float64)


def _float(x: Any) -> Array:
    return np.asarray(x, np.float64)


def _counted(x: Any) -> Array:
    array = np.asarray(x)
    return array.astype(np.int64) if array.dtype.kind == "b" else array


def _wrapped(x: Any) -> Array:
    array = np.asarray(x)
    return array.astype(np.int32).astype(np.int64) if array.dtype.kind == "i" else array


def _exact(function: Callable[..., Any], convert: Callable[[Any], Array] = _counted) -> Callable[..., Any]:
    """A function that keeps whole numbers whole. Those of a tensor wrap at 32 bits."""

    def apply(*operands: Any) -> Any:
        if not all(isinstance(each, int) for each in operands):
            return _wrapped(function(*map(convert, operands)))
        rough = function(*map(_float, operands)) if convert is _counted else 0.0
        return function(*map(convert, operands)).item() if abs(rough) < 2**63 else float(rough)

    return apply


def _real(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any) -> Any:
        return function(_float(x))

    return apply


def _power(base: Any, exponent: Any) -> Any:
    largest = MAX_MULTIPLIED_POWER * (4 if isinstance(base, int) else 1)
    if isinstance(exponent, int) and 0 <= exponent <= largest:
        return _exact(np.power)(base, exponent)
    return np.power(_float(base), _float(exponent))


def _divide(a: Any, b: Any) -> Any:
    return _float(a) / _float(b)


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _gated(x: Array, gate: Array) -> Array:
    """`x * gate`, but with its limit of 0 at minus infinity."""
    return np.where(gate == 0, 0.0, x * gate)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, axis: Any = None, keepdims: Any = False) -> Array:
        return _wrapped(function(np.asarray(x), axis=axis, keepdims=bool(keepdims)))

    return apply


def _sizes(shape: int | range | tuple[int | range, ...]) -> list[int]:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    return [len(size) if isinstance(size, range) else size for size in sizes]


def _hadamard(n: int) -> Array:
    matrix = np.ones((1, 1))
    while len(matrix) < n:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


def _pairwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(a: Any, b: Any) -> Any:
        return _exact(function, np.asarray)(a, b)

    return apply


def _where(condition: Any, a: Any, b: Any) -> Any:
    chosen: Array = np.where(np.asarray(condition), np.asarray(a), np.asarray(b))
    return chosen.item() if all(isinstance(each, int | float) for each in (condition, a, b)) else chosen


def _transpose(x: Any, axes: Any = None) -> Array:
    return np.transpose(np.asarray(x), axes)


def _reshape(x: Any, shape: Any) -> Array:
    return np.asarray(x).reshape(_sizes(shape))


def _concatenate(tensors: Sequence[Array], axis: int = 0) -> Array:
    return np.concatenate(tensors, axis)


def _full(shape: Any, value: Any = 0.0) -> Array:
    return np.full(_sizes(shape), value)


def _arange(n: int) -> Array:
    return np.arange(n, dtype=np.int64)


def _abs(x: Any) -> Any:
    return _exact(np.abs)(x)


def _shift(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(n: Any, count: Any) -> Any:
        shifted = function(_counted(n), _counted(count))
        return shifted.item() if isinstance(n, int) and isinstance(count, int) else _wrapped(shifted)

    return apply


def _topk(x: Any, k: int) -> tuple[Array, Array]:
    """NaN counts as the largest."""
    x = _counted(x)
    places = x.shape[-1] - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., : -k - 1 : -1]
    return np.take_along_axis(x, places, axis=-1), places


def _running(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, axis: Any = None) -> Array:
        return _wrapped(function(_counted(x), axis))

    return apply


def _var(x: Any, axis: Any = None, keepdims: Any = False, ddof: float = 0) -> Array:
    centred = _float(x) - MEANINGS["mean"](x, axis, True)
    squares = MEANINGS["sum"](centred * centred, axis, keepdims)
    return _divide(squares, max(np.size(x) / max(1, np.size(squares)) - ddof, 0))


def _mean(x: Array, axis: Any, keepdims: bool) -> Array:
    """numpy's own warns of an empty axis."""
    return np.mean(x, axis, keepdims=keepdims) if x.size else np.sum(x, axis, keepdims=keepdims) * np.nan


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    raised = x if min is None else MEANINGS["maximum"](x, min)
    return raised if max is None else MEANINGS["minimum"](raised, max)


def _einsum(formula: str, *operands: Any) -> Array:
    arrays = [np.asarray(each) for each in operands]
    is_copy = len(arrays) == 1 and np.einsum(formula, *arrays).size == arrays[0].size
    return _wrapped(np.einsum(formula, *(arrays if is_copy else map(_counted, arrays)), optimize="greedy"))


def _add_at(x: Any, idx: Any, v: Any) -> Array:
    result = np.array(x, np.result_type(_counted(x), _counted(v)))
    np.add.at(result, idx, np.broadcast_to(v, result[idx].shape))  # Its own broadcasting misreads `v`.
    return _wrapped(result)


def _pad(x: Any, widths: Any, value: Any = False) -> Array:
    fill = np.asarray(value)
    return np.pad(np.asarray(x, np.result_type(np.asarray(x), fill)), widths, constant_values=fill)


_OPERATORS: Meanings = {
    "neg": _exact(np.negative),
    "~": _exact(np.invert, np.asarray),
    "+": _exact(np.add),
    "-": _exact(np.subtract),
    "*": _exact(np.multiply),
    "@": _exact(np.matmul),
    "/": _divide,
    "**": _power,
    "//": _exact(np.floor_divide),
    "%": _exact(np.mod),
    "<<": _shift(np.left_shift),
    ">>": _shift(np.right_shift),
    "^": _pairwise(np.bitwise_xor),
    "&": _pairwise(np.bitwise_and),
    "|": _pairwise(np.bitwise_or),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

_REAL: dict[str, Callable[[Array], Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "floor", "tanh", "sin", "cos")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: _each(math.erf, x),
    "sigmoid": _sigmoid,
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "gelu": lambda x: _gated(x, _each(math.erfc, -x / math.sqrt(2)) / 2),
    "relu": lambda x: np.maximum(x, 0.0),
}

MEANINGS: Meanings = {
    **_OPERATORS,
    **{name: _real(function) for name, function in _REAL.items()},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min", "argmax", "argmin")},
    **{name: _running(getattr(np, name)) for name in ("cumsum", "cumprod")},
    "mean": _reduction(_mean),
    "var": _var,
    "clip": _clip,
    "einsum": _einsum,
    "add_at": _add_at,
    "pad": _pad,
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    "topk": _topk,
    "abs": _abs,
    "maximum": _pairwise(np.maximum),
    "minimum": _pairwise(np.minimum),
    "where": _where,
    "cast": _stored,
    "transpose": _transpose,
    "reshape": _reshape,
    "concatenate": _concatenate,
    "zeros": _full,
    "full": _full,
    "arange": _arange,
    "hadamard": _hadamard,
}
