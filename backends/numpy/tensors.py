"""The meanings of the ops on whole tensors. Every value has its full shape, if only by broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tkc.backends.numpy import tiles
from tkc.backends.numpy.frame import Frame, Meanings, nothing
from tkc.backends.numpy.memory import Memory, share
from tkc.backends.numpy.values import held_as, largest, number, reduce, scan
from tkc.backends.numpy.views import Sizes, compact, coordinates, view
from tkc.base.diagnostics import KernelError, error
from tkc.base.rounding import Array, host_type, round_to
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, span_of, tensor_of
from tkc.dialects.index import axis, stop_of

Indexed = tile.GatherOp | tile.ScatterOp

_CHUNK = 1 << 16
"""Elements that a function of several steps takes at a time, so that its temporaries stay in the cache."""


class TensorFrame(Frame):
    def __init__(self, meanings: Meanings, memory: Memory, block_size: int) -> None:
        super().__init__(meanings, memory)
        self.block_size = block_size

    def shape_of(self, value: SSAValue) -> Sizes:
        return tuple(
            self.variables[stop_of(dim.name)] - self.variables[dim.name] if dim.is_block else dim.size
            for dim in tensor_of(value).dims
        )

    def expand(self, array: Array, value: SSAValue) -> Array:
        shape = self.shape_of(value)
        return array if array.shape == shape else np.broadcast_to(array, shape)


def _number(frame: TensorFrame, op: tile.ConstantOp | tile.ScalarOp) -> Array:
    return frame.expand(number(frame, op), op.result)


def _iota(frame: TensorFrame, op: tile.IotaOp) -> Array:
    values = op.value.data.evaluate(frame.variables | coordinates(frame.shape_of(op.result)))
    return frame.expand(held_as(values, op.result), op.result)


def _hadamard(frame: TensorFrame, op: tile.HadamardOp) -> Array:
    matrix = np.ones((1, 1), np.float32)
    while matrix.shape != frame.shape_of(op.result):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


def _map(frame: TensorFrame, op: tile.MapOp, *inputs: Array) -> Array:
    operands = [compact(operand) for operand in inputs]
    shape, kind = np.broadcast_shapes(*(x.shape for x in operands)), host_type(dtype_of(op.result))
    spare = (x for x in operands if x.flags.writeable and x.shape == shape and x.dtype == kind)
    out = next(spare, None)
    out = np.empty(shape, kind) if out is None else out
    _apply(op.function.meaning, operands, out)
    return frame.expand(out, op.result)


def _apply(meaning: Callable[..., Array], operands: Sequence[Array], out: Array) -> None:
    if isinstance(meaning, np.ufunc):
        meaning(*operands, out=out)
    elif out.size <= _CHUNK:
        out[...] = meaning(*operands)
    else:
        modes: list[Any] = [["readonly"]] * len(operands) + [["writeonly"]]
        with np.nditer([*operands, out], ["external_loop", "buffered"], modes, buffersize=_CHUNK) as chunks:
            for *parts, result in chunks:
                result[...] = meaning(*parts)


def _matmul(frame: TensorFrame, op: tile.MatmulOp, lhs: Array, rhs: Array) -> Array:
    multiply = tiles.product if op.banded else np.matmul
    return frame.expand(multiply(_for_blas(lhs), _for_blas(rhs)), op.result)


def _for_blas(matrices: Array) -> Array:
    """numpy falls back to a slow loop, with one running sum, unless rows or columns are contiguous."""
    (rows, cols), (down, across), size = matrices.shape[-2:], matrices.strides[-2:], matrices.itemsize
    fits = (across == size and down >= cols * size) or (down == size and across >= rows * size)
    return matrices if fits else np.ascontiguousarray(matrices)


def _convert(frame: TensorFrame, op: tile.ConvertOp, input: Array) -> Array:
    return round_to(input, dtype_of(op.result), overwrite=True)


def _load(frame: TensorFrame, op: tile.LoadOp) -> Array:
    return share(frame.memory.tensors[op.tensor.data].array)


def _store(frame: TensorFrame, op: tile.StoreOp, value: Array) -> None:
    if not value.flags.writeable:
        frame.pin(op.value)
    starts = [start.evaluate(frame.variables) for start in op.destination.data.index]
    frame.memory.tensors[op.destination.data.symbol].store(value, starts)


def _view(frame: TensorFrame, op: tile.ViewOp, input: Array) -> Array:
    frame.pin(op.input)
    try:
        return view(input, op.index.data, frame.shape_of(op.result), frame.variables)
    except IndexError:
        message = f"this reads outside a tensor of shape {list(input.shape)}"
        raise error(message, span_of(op), "keep the index within the tensor") from None


def _insert(frame: TensorFrame, op: tile.InsertOp, piece: Array, base: Array) -> Array:
    result = base if base.flags.writeable else base.copy()
    places = zip(op.starts.data, op.steps.data, piece.shape, strict=True)
    result[tuple(slice(start, start + size * step, step) for start, step, size in places)] = piece
    return result


def _reduce(frame: TensorFrame, op: tile.ReduceOp, input: Array) -> Array:
    return reduce(op.function.data, input, op.axes.data)


def _largest(frame: TensorFrame, op: tile.LargestOp, input: Array) -> Array:
    return largest(input, op.signed is not None)


def _scan(frame: TensorFrame, op: tile.ScanOp, *values: Array) -> Array:
    steps, along = range(op.length.data)[:: -1 if op.backwards else 1], op.axis.data
    result = np.empty(frame.shape_of(op.result), host_type(dtype_of(op.result)))
    for step, given in zip(steps, scan(op.recurrence.data, values, along, steps), strict=True):
        place = 0 if op.last else step
        result[(slice(None),) * along + (slice(place, place + 1),)] = given
    return result


def check_range(frame: TensorFrame, op: Indexed, indices: Sequence[Array]) -> None:
    sizes = frame.shape_of(op.table) if isinstance(op, tile.GatherOp) else op.sizes
    for value, index, size in zip(op.indices, indices, sizes, strict=False):
        if index.min() < -size or index.max() >= size:
            raise _bad_index(frame, op, value, index, size)


def _gather(frame: TensorFrame, op: tile.GatherOp, table: Array, *indices: Array) -> Array:
    check_range(frame, op, indices)
    # An index of rank 0 would make a view of the table.
    return frame.expand(
        table[tuple(index[None] for index in np.broadcast_arrays(*indices))][0, ...], op.result
    )


def _scatter(frame: TensorFrame, op: tile.ScatterOp, piece: Array, base: Array, *indices: Array) -> Array:
    check_range(frame, op, indices)
    result, count = np.array(base), math.prod(dim.size for dim in op.index_dims)
    starts = {n: op.starts.data[n].evaluate(frame.variables) for n in op.sliced}
    slices = [
        slice(starts[n], starts[n] + dim.size * op.steps.data[n], op.steps.data[n])
        for n, dim in op.sliced.items()
    ]
    places = [np.broadcast_to(each, piece.shape[: len(op.index_dims)]).reshape(count) for each in indices]
    pieces = piece.reshape(count, *piece.shape[len(op.index_dims) :])
    # numpy does not promise which of equal indices wins.
    keys = np.ravel_multi_index(places, op.sizes, mode="wrap") if places else np.zeros(1)
    last = count - 1 - np.unique(keys[::-1], return_index=True)[1]
    chosen = pieces[last] if places else pieces[0]
    result.transpose(*op.indexed, *op.sliced)[*(each[last] for each in places), *slices] = chosen
    return result if op.tensor is None else round_to(result, dtype_of(op.result), overwrite=True)


def _bad_index(frame: TensorFrame, op: Indexed, value: SSAValue, index: Array, size: int) -> KernelError:
    position: list[int] = np.argwhere((index < -size) | (index >= size))[0].tolist()
    found = index[tuple(position)]
    while isinstance(source := value.owner, tile.ViewOp):
        variables = frame.variables | {axis(n): at for n, at in enumerate(position)}
        value, position = source.input, [expr.evaluate(variables) for expr in source.index.data]
    for n, dim in enumerate(tensor_of(value).dims):
        position[n] += frame.variables[dim.name] if dim.is_block else 0
    name = f" of `{source.tensor.data}`" if isinstance(source, tile.LoadOp) else ""
    message = f"index {found} at position {position}{name} is out of range for an axis of size {size}"
    return error(message, span_of(op), f"an index here must be from {-size} to {size - 1}")


def _loop(frame: TensorFrame, op: tile.LoopOp, *initial: Array) -> list[Array]:
    for value in op.initial:
        frame.pin(value)
    name, stop = op.variable.data, op.stop.data.evaluate(frame.variables)
    step = 1 if op.blocks is None else frame.block_size
    outer, carried = frame.variables, list(initial)
    for start in range(0, stop, step):
        frame.variables = outer | {name: start, stop_of(name): min(start + step, stop)}
        carried = frame.run(op.body, carried)
    frame.variables = outer
    return carried


def _rounds(frame: TensorFrame, op: tile.RoundsOp) -> None:
    (rounds,), outer, tensors = op.rounds, frame.variables, frame.memory.tensors
    pairs = {name: tensors[name] for pair in rounds.swaps for name in pair}
    for n in range(rounds.stop):
        frame.variables = outer | {rounds.variable: n}
        tensors |= {name: pairs[other] for name, other in rounds.names(n).items()}
        frame.run(op.body)
        tensors |= pairs
    frame.variables = outer


def _stage(frame: TensorFrame, op: tile.StageOp) -> None:
    frame.run(op.body)


TENSOR_MEANINGS: Meanings = {
    tile.TensorOp: nothing,
    tile.ParameterOp: nothing,
    tile.YieldOp: nothing,
    tile.StageOp: _stage,
    tile.LoopOp: _loop,
    tile.RoundsOp: _rounds,
    tile.ConstantOp: _number,
    tile.ScalarOp: _number,
    tile.IotaOp: _iota,
    tile.HadamardOp: _hadamard,
    tile.MapOp: _map,
    tile.MatmulOp: _matmul,
    tile.ConvertOp: _convert,
    tile.LoadOp: _load,
    tile.StoreOp: _store,
    tile.ViewOp: _view,
    tile.InsertOp: _insert,
    tile.ReduceOp: _reduce,
    tile.ScanOp: _scan,
    tile.LargestOp: _largest,
    tile.GatherOp: _gather,
    tile.ScatterOp: _scatter,
}
