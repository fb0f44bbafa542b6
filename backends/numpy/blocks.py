"""The meanings of the ops on blocks. Only `tile.convert` and `tile.write` round."""

from __future__ import annotations

from functools import partial

import numpy as np

from tkc.backends.numpy import tiles
from tkc.backends.numpy.frame import Frame, Meanings, nothing
from tkc.backends.numpy.memory import Memory, poison, poisoned
from tkc.backends.numpy.values import held_as, largest, number, scan_rows
from tkc.base.formats import TILE
from tkc.base.rounding import Array, round_to
from tkc.dialects import tile
from tkc.dialects.base import block_of, dtype_of
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import CORE_X, CORE_Y


def run_blocks(program: tile.ProgramOp, memory: Memory) -> None:
    """Run a program's body for one core after another."""
    frame = Frame(BLOCK_MEANINGS, memory)
    for x, y in program.cores:
        frame.variables = {CORE_X: x, CORE_Y: y}
        frame.run(program.body)


def _for(frame: Frame, op: tile.ForOp, *initial: Array) -> list[Array]:
    carried, summed = list(initial), op.summed
    sums = [tiles.filled(held_as(0, op.outputs[n]), block_of(op.outputs[n]).shape) for n in summed]
    panels: dict[int, list[Array]] = {n: [] for n in op.collected}
    outer, variable, body = frame.variables, op.variable.data, op.body
    for step in range(op.count.data.evaluate(outer)):
        frame.variables = outer | {variable: step}
        yielded = frame.run(body, carried)
        carried = yielded[: len(carried)]
        sums = [total + yielded[n] for total, n in zip(sums, summed, strict=True)]
        for n, panel in panels.items():
            panel.append(yielded[n])
    frame.variables = outer
    collected = [
        np.concatenate(panel).reshape(*block_of(op.outputs[n]).shape, TILE, TILE)
        for n, panel in panels.items()
    ]
    return carried + sums + collected


def _if(frame: Frame, op: tile.IfOp) -> None:
    holds = all(condition.evaluate(frame.variables) for condition in op.conditions.data)
    if (branch := op.then if holds else op.otherwise).blocks:
        frame.run(branch)


def _group(frame: Frame, op: tile.GroupOp) -> list[Array]:
    return frame.run(op.body)


def _number(frame: Frame, op: tile.ConstantOp | tile.ScalarOp) -> Array:
    return tiles.filled(number(frame, op), block_of(op.result).shape)


def _iota(frame: Frame, op: tile.IotaOp) -> Array:
    shape = block_of(op.result).shape
    (values,) = tiles.for_elements([op.value.data], shape, frame.variables)
    return tiles.filled(held_as(values, op.result), shape)


def _map(frame: Frame, op: tile.MapOp, *inputs: Array) -> Array:
    return tiles.filled(op.function.meaning(*inputs), block_of(op.result).shape)


def _matmul(frame: Frame, op: tile.MatmulOp, lhs: Array, rhs: Array) -> Array:
    rhs = rhs if op.flipped is None else tiles.flip(rhs)
    return tiles.to_block(tiles.product(tiles.to_matrix(lhs), tiles.to_matrix(rhs)))


def _multiply(frame: Frame, op: tile.MultiplyOp, lhs: Array, rhs: Array) -> Array:
    return tiles.multiply(lhs, rhs, op.terms.data)


def _convert(frame: Frame, op: tile.ConvertOp, input: Array) -> Array:
    return round_to(input, dtype_of(op.result))


def _read(frame: Frame, op: tile.ReadOp) -> Array:
    tensor, shape = frame.memory.tensors[op.source.data.symbol], block_of(op.result).shape
    inside, numbers = tensor.pages_at(tiles.for_tiles(op.source.data.index, shape, frame.variables), shape)
    block = poisoned((*shape, TILE, TILE), tensor.dtype)
    block[inside] = tensor.pages[numbers]
    if op.within is not None:
        top, bottom, left, right = op.within.data
        is_read = np.zeros((shape.rows * TILE, shape.cols * TILE), bool)
        is_read[top:bottom, left:right] = True
        block[~tiles.to_block(is_read)] = poison(tensor.dtype)
    return block if op.keep is None else tiles.mask(block, op.keep.data, 0, shape, frame.variables)


def _read_elements(frame: Frame, op: tile.ReadElementsOp, *inputs: Array) -> Array:
    tensor, shape = frame.memory.tensors[op.source.data.symbol], block_of(op.result).shape
    locate = partial(tiles.for_elements, op.source.data.index, shape, frame.variables)
    pages = tensor.pages if op.table is None else inputs[-1].reshape(-1, TILE, TILE)
    return tiles.filled(tiles.gathered(op, tensor, pages, locate, inputs[: len(op.lookups)]), shape)


def _shuffle(frame: Frame, op: tile.ShuffleOp, panel: Array) -> Array:
    return tiles.shuffled(op, panel, dtype_of(op.result), block_of(op.result).shape, frame.variables)


def _write(frame: Frame, op: tile.WriteOp, value: Array) -> None:
    destination, shape = op.destination.data, block_of(op.value).shape
    tensor = frame.memory.tensors[destination.symbol]
    inside, numbers = tensor.pages_at(tiles.for_tiles(destination.index, shape, frame.variables), shape)
    tensor.write_pages(numbers, round_to(value[inside], tensor.dtype, overwrite=True))


def _pick(frame: Frame, op: tile.PickOp, panel: Array) -> Array:
    shape = block_of(op.result).shape
    (position,) = tiles.for_tiles([op.position.data], shape, frame.variables)
    rows, cols = np.divmod(np.broadcast_to(position, shape), panel.shape[1])
    inside = (rows >= 0) & (rows < len(panel))
    block = panel[rows * inside, cols]
    block[~inside] = poison(dtype_of(op.result))
    return block


def _flip(frame: Frame, op: tile.FlipOp, input: Array) -> Array:
    return tiles.flip(input)


def _spread(frame: Frame, op: tile.SpreadOp, input: Array) -> Array:
    return tiles.spread(input, op.axis.data)


def _slice(frame: Frame, op: tile.SliceOp, *inputs: Array) -> Array:
    stacked = np.concatenate(inputs if op.flipped is None else [*map(tiles.flip, inputs)], axis=-2)
    return tiles.take_rows(op, stacked, poisoned((), dtype_of(op.result)), frame.variables)


def _scan_rows(frame: Frame, op: tile.ScanRowsOp, *values: Array) -> Array:
    return scan_rows(op, values, frame.variables)


def _keep_largest(frame: Frame, op: tile.KeepLargestOp, new: Array, kept: Array) -> Array:
    return largest(np.concatenate([new, kept], axis=-2), op.signed is not None)


def _butterflies(frame: Frame, op: tile.ButterfliesOp, input: Array) -> Array:
    return tiles.butterflies(input, op.radix.data)


def _mask(frame: Frame, op: tile.MaskOp, input: Array) -> Array:
    return tiles.mask(input, op.keep.data, op.fill.data, block_of(op.result).shape, frame.variables)


def _choose(frame: Frame, op: tile.ChooseOp, input: Array, other: Array) -> Array:
    return tiles.mask(input, op.keep.data, other, block_of(op.result).shape, frame.variables)


def _combine(frame: Frame, op: tile.CombineOp, input: Array) -> Array:
    return tiles.combine(op.function.data, input, op.axis.data)


def _fold(frame: Frame, op: tile.FoldOp, input: Array) -> Array:
    return tiles.filled(tiles.fold(op.function.data, input, op.axis.data), block_of(op.result).shape)


def _pairwise(frame: Frame, op: tile.PairwiseOp, lhs: Array, rhs: Array) -> Array:
    result = FUNCTIONS[op.function.data].meaning(lhs, tiles.pairwise_operand(rhs, op.spreads))
    return tiles.filled(result, block_of(op.result).shape)


def _pool(frame: Frame, op: tile.PoolOp, input: Array, ones: Array) -> Array:
    largest = tiles.fold("maximum", tiles.combine("maximum", input, op.axis.data), op.axis.data)
    return tiles.filled(tiles.pooled(largest, op.axis.data), block_of(op.result).shape)


def _rectify(frame: Frame, op: tile.RectifyOp, input: Array) -> Array:
    return round_to(FUNCTIONS["relu"].meaning(input), dtype_of(op.result))


def _onto(frame: Frame, op: tile.OntoOp, input: Array, base: Array) -> Array:
    return input + base


BLOCK_MEANINGS: Meanings = {
    tile.YieldOp: nothing,
    tile.ForOp: _for,
    tile.IfOp: _if,
    tile.GroupOp: _group,
    tile.ConstantOp: _number,
    tile.ScalarOp: _number,
    tile.IotaOp: _iota,
    tile.MapOp: _map,
    tile.MatmulOp: _matmul,
    tile.MultiplyOp: _multiply,
    tile.PairwiseOp: _pairwise,
    tile.PoolOp: _pool,
    tile.ConvertOp: _convert,
    tile.RectifyOp: _rectify,
    tile.OntoOp: _onto,
    tile.ReadOp: _read,
    tile.ReadElementsOp: _read_elements,
    tile.ShuffleOp: _shuffle,
    tile.WriteOp: _write,
    tile.PickOp: _pick,
    tile.FlipOp: _flip,
    tile.SpreadOp: _spread,
    tile.SliceOp: _slice,
    tile.ButterfliesOp: _butterflies,
    tile.ScanRowsOp: _scan_rows,
    tile.KeepLargestOp: _keep_largest,
    tile.MaskOp: _mask,
    tile.ChooseOp: _choose,
    tile.CombineOp: _combine,
    tile.FoldOp: _fold,
}
