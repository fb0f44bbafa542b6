"""The meanings of the `dst` ops. A register holds all of a block's subblocks at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine import Core, Worker
from tkc.backends.numpy import tiles
from tkc.backends.numpy.buffers import Buffers
from tkc.backends.numpy.frame import Frame, Meanings, nothing
from tkc.backends.numpy.memory import Memory, poisoned
from tkc.backends.numpy.values import held_as, largest, number, reducer, scan_rows
from tkc.base.formats import TILE, DType
from tkc.base.rounding import BF16_BITS, Array, host_type, round_to, truncate
from tkc.dialects import cb, dst, tile
from tkc.dialects.attributes import ShapeAttr
from tkc.dialects.base import dtype_of
from tkc.dialects.forms import UNGUARDED
from tkc.dialects.functions import FORMS
from tkc.dialects.index import TILE_K
from tkc.dialects.records import Access, Axis, Shape


class Arithmetic:
    """The places where a chip may round. Here all is float32, and only a buffer's format rounds."""

    def __init__(self, program: tile.ProgramOp) -> None:
        self.program = program

    def unpack(self, values: Array, buffer: cb.BufferOp) -> Array:
        return values

    def compute(self, form: str, apply: Callable[..., Array], *operands: Array) -> Array:
        """What `apply` gives when the SFPU does it by that form of a function."""
        return apply(*operands)

    def store(self, values: Array) -> Array:
        """What DST holds after the SFPU has stored `values`."""
        return values

    def combine(self, function: str, terms: Array, at_once: int) -> Array:
        """Reduce along the first axis, in order. The total goes back to DST after each `at_once` terms."""
        return self.compute(function, partial(reducer(function).reduce, axis=0, dtype=terms.dtype), terms)

    def matmul(self, total: Array, lhs: Array, rhs: Array) -> Array:
        """`total + lhs @ rhs`, for matrices."""
        return total + tiles.product(lhs, rhs)

    def pairwise(self, function: str, total: Array, lhs: Array, rhs: Array, phases: int) -> Array:
        """On the FPU. Only a product is added to `total`."""
        result = FORMS[function].function.meaning(lhs, rhs)
        return total + result if function == "mul" else result

    def pool(self, terms: Array) -> Array:
        """As the FPU sees them when it compares them."""
        return terms

    def pack(self, values: Array, dtype: DType, onto: Array | None) -> Array:
        return round_to(values if onto is None else onto + values, dtype)


class ComputeFrame(Frame):
    """The compute threads of all cores. It is at one core's op at a time."""

    core: Core
    shape: Shape

    def __init__(self, memory: Memory, buffers: Buffers, arithmetic: Arithmetic) -> None:
        super().__init__(COMPUTE_MEANINGS, memory)
        self.buffers = buffers
        self.arithmetic = arithmetic
        self.registers: dict[int, Array] = {}
        self.shared: dict[int, Array] = {}
        self.preloaded: dict[Core, dict[int, Array]] = {}
        self.accumulating: set[Core] = set()

    def execute(self, op: Operation, worker: Worker) -> None:
        self.core, self.variables = worker.core, worker.variables
        self.meanings[type(op)](self, op)

    def register(self, number: int, dtype: DType | None = None, shared: bool = False) -> Array:
        """A register's bits, as `dtype` or else as they were written."""
        registers = self.shared if shared else self.registers
        held = registers[number] if number in registers else poisoned((), dtype or DType.F32)
        return tiles.filled(held if dtype is None else held.view(host_type(dtype)), self.shape)

    def unpack(self, op: Operation, window: Access, depth: int) -> Array:
        """Awaited tiles by `tk`, `tr` and `tc`. An axis that the window ignores has size 1."""
        steps = {TILE_K: np.arange(depth).reshape(depth, 1, 1)}
        (position,) = tiles.for_tiles(window.index, self.shape, self.variables | steps)
        name = window.symbol
        slots = self.buffers.checked(op, name, steps[TILE_K] * 0 + self.core.buffers[name].front + position)
        return self.arithmetic.unpack(
            self.buffers.of(self.core, name)[slots], self.buffers.declarations[name]
        )


def _within(lanes: ShapeAttr | None, block: Array) -> Array:
    """What a step leaves out holds anything."""
    if lanes is None:
        return block
    rows, cols = np.indices((TILE, TILE), sparse=True)
    anything = poisoned((), DType.I32 if block.dtype == np.int32 else DType.F32)
    return np.where((rows < lanes.data.rows) & (cols < lanes.data.cols), block, anything)


def _compute(frame: ComputeFrame, op: dst.ComputeOp) -> None:
    preloaded = frame.preloaded.pop(frame.core, {})
    frame.shape, frame.registers, frame.shared = op.shape.data, {}, preloaded if op.preloaded else {}
    frame.run(op.body)
    if op.preloads:
        frame.preloaded[frame.core] = frame.shared


def _unpack(frame: ComputeFrame, op: dst.UnpackOp) -> None:
    (block,) = frame.unpack(op, op.window.data, 1)
    registers = frame.registers if op.shared is None else frame.shared
    registers[op.register.data] = block if op.flipped is None else tiles.flip(block)


def _matmul(frame: ComputeFrame, op: dst.MatmulOp) -> None:
    (rows, cols), depth, register = frame.shape, op.depth.data, op.register.data
    lhs = frame.unpack(op, op.lhs.data, depth)[:, :, 0].swapaxes(0, 1)
    rhs = frame.unpack(op, op.rhs.data, depth)[:, 0]
    rhs = rhs if op.flipped is None else tiles.flip(rhs)
    frame.registers.setdefault(register, np.zeros((), np.float32))
    total = frame.arithmetic.matmul(
        tiles.to_matrix(frame.register(register, DType.F32)),
        tiles.to_matrix(tiles.filled(lhs, Shape(rows, depth))),
        tiles.to_matrix(tiles.filled(rhs, Shape(depth, cols))),
    )
    frame.registers[register] = tiles.to_block(total)


def _pairwise(frame: ComputeFrame, op: dst.PairwiseOp) -> None:
    (lhs,), (rhs,) = (frame.unpack(op, window.data, 1) for window in (op.lhs, op.rhs))
    lhs, rhs = (tiles.filled(each, frame.shape) for each in (lhs, tiles.pairwise_operand(rhs, op.spreads)))
    total = frame.registers.get(op.register.data, np.zeros((), np.float32))
    frame.registers[op.register.data] = frame.arithmetic.pairwise(
        op.function.data, total, lhs, rhs, op.phases.data
    )


def _pool(frame: ComputeFrame, op: dst.PoolOp) -> None:
    terms, (ones,) = frame.unpack(op, op.window.data, op.depth.data), frame.unpack(op, op.ones.data, 1)
    largest = tiles.fold("maximum", frame.arithmetic.pool(terms).max(axis=0), op.axis.data) * ones[0, 0, 0, 0]
    frame.registers[op.register.data] = tiles.pooled(largest, op.axis.data)


def _combine(frame: ComputeFrame, op: dst.CombineOp) -> None:
    terms = frame.unpack(op, op.window.data, op.depth.data)
    frame.registers[op.register.data] = _within(
        op.lanes, frame.arithmetic.combine(op.function.data, terms, len(op.spares))
    )
    frame.registers |= dict.fromkeys(op.spares[: op.depth.data - 1], poisoned((), DType.F32))


def _fold(frame: ComputeFrame, op: dst.FoldOp) -> None:
    function, register = op.function.data, op.register.data
    block = frame.register(register, FORMS[function].function.result)
    folded = frame.arithmetic.compute(function, partial(tiles.fold, function, axis=op.axis.data), block)
    frame.registers[register] = _within(op.lanes, frame.arithmetic.store(folded))


def _spread(frame: ComputeFrame, op: dst.SpreadOp) -> None:
    frame.registers[op.register.data] = _within(
        op.lanes, tiles.spread(frame.register(op.register.data), op.axis.data)
    )


def _take_rows(frame: ComputeFrame, op: dst.TakeRowsOp) -> None:
    source = frame.register(op.source.data)
    dtype = DType.I32 if source.dtype == np.int32 else DType.F32
    others = tiles.rows_as_vectors(frame.register(op.register.data, dtype))
    taken = tiles.take_rows(op, source, others, frame.variables)
    if op.verbatim is not None:
        taken = truncate(taken, BF16_BITS)
    frame.registers[op.register.data] = tiles.rows_as_vectors(taken) if op.last is None else taken


def _scan_rows(frame: ComputeFrame, op: dst.ScanRowsOp) -> None:
    def apply(name: str, operands: list[Array]) -> Array:
        return frame.arithmetic.compute(name, FORMS[name].function.meaning, *operands)

    blocks = [frame.register(n, DType.I32 if op.holds_integers(n) else DType.F32) for n in op.sources.data]
    frame.registers |= dict.fromkeys(op.sources.data, poisoned((), DType.F32))
    frame.registers[op.register.data] = frame.arithmetic.store(scan_rows(op, blocks, frame.variables, apply))


def _keep_largest(frame: ComputeFrame, op: dst.KeepLargestOp) -> None:
    both = np.concatenate([frame.register(each.data, DType.I32) for each in (op.new, op.register)], axis=-2)
    frame.registers[op.new.data] = poisoned((), DType.F32)
    frame.registers[op.register.data] = largest(both, op.signed is not None)


def _butterflies(frame: ComputeFrame, op: dst.ButterfliesOp) -> None:
    block = tiles.butterflies(frame.register(op.register.data, DType.F32), op.radix.data)
    frame.registers[op.register.data] = frame.arithmetic.store(block)


def _multiply(frame: ComputeFrame, op: dst.MultiplyOp) -> None:
    operands = (frame.register(register.data, DType.F32) for register in (op.lhs, op.rhs))
    product = frame.arithmetic.compute("mad", partial(tiles.multiply, terms=op.terms.data), *operands)
    frame.registers[op.register.data] = frame.arithmetic.store(product)


def _mask(frame: ComputeFrame, op: dst.MaskOp) -> None:
    block = frame.register(op.register.data, DType.F32 if op.integers is None else DType.I32)
    masked = tiles.mask(block, op.keep.data, op.fill.data, frame.shape, frame.variables)
    frame.registers[op.register.data] = masked


def _choose(frame: ComputeFrame, op: dst.ChooseOp) -> None:
    block = frame.register(op.register.data)
    other = frame.register(op.other.data).view(block.dtype)
    frame.registers[op.register.data] = tiles.mask(block, op.keep.data, other, frame.shape, frame.variables)


def _sfpu(frame: ComputeFrame, op: dst.SfpuOp) -> None:
    frame.run(op.body)
    is_partial = op.lanes or op.only_if
    for store in (each for each in op.body.ops if isinstance(each, dst.StoreOp)) if is_partial else ():
        block = frame.register(store.register.data)
        if op.only_if is not None:
            block = tiles.mask(block, op.only_if.data, 0, frame.shape, frame.variables)
        frame.registers[store.register.data] = _within(op.lanes, block)


def _load(frame: ComputeFrame, op: dst.LoadOp) -> Array:
    block = frame.register(op.register.data, dtype_of(op.result), op.shared is not None)
    return block if op.level is None else tiles.spread(block, Axis.COLS)


def _store(frame: ComputeFrame, op: dst.StoreOp, value: Array) -> None:
    stored = frame.arithmetic.store(value) if op.verbatim is None else truncate(value, BF16_BITS)
    frame.registers[op.register.data] = stored


def _iota(frame: ComputeFrame, op: tile.IotaOp) -> Array:
    (values,) = tiles.for_elements([op.value.data], frame.shape, frame.variables)
    return held_as(values, op.result)


def _map(frame: ComputeFrame, op: tile.MapOp, *inputs: Array) -> Array:
    return np.asarray(frame.arithmetic.compute(op.function_name.data, op.function.meaning, *inputs))


def _pack(frame: ComputeFrame, op: dst.PackOp) -> None:
    window, core = op.window.data, frame.core
    slots = frame.buffers.slots(op, window, core.buffers[window.symbol].back, frame.shape, frame.variables)
    buffer = frame.buffers.of(core, window.symbol)
    dtype = frame.buffers.declarations[window.symbol].dtype.data
    block = frame.register(op.register.data, dtype)
    if op.rectified is not None:
        block = frame.arithmetic.compute(f"relu.{UNGUARDED}", FORMS["relu"].function.meaning, block)
    if op.merged is not None:
        cols = op.compute.subblock.data.cols
        terms = np.stack([block[:, col::cols] for col in range(cols)])
        block, slots = frame.arithmetic.combine(op.merged.data, terms, cols), slots[:, ::cols]
    if op.verbatim is not None:
        buffer[slots] = block
    elif op.summed is not None:
        for col in range(frame.shape.cols):
            row = np.broadcast_to(slots, frame.shape)[:, col]
            buffer[row] = frame.arithmetic.pack(block[:, col], dtype, buffer[row] if col else None)
    elif core not in frame.accumulating:
        buffer[slots] = frame.arithmetic.pack(block, dtype, None)
    elif len(set(slots.flat)) == slots.size:
        buffer[slots] = frame.arithmetic.pack(block, dtype, buffer[slots])
    else:
        for place, slot in np.ndenumerate(slots):
            buffer[slot] = frame.arithmetic.pack(block[place], dtype, buffer[slot])


def _accumulate(frame: ComputeFrame, op: dst.AccumulateOp) -> None:
    holds = all(condition.evaluate(frame.variables) for condition in op.conditions.data)
    (frame.accumulating.add if holds else frame.accumulating.discard)(frame.core)


def _overwrite(frame: ComputeFrame, op: dst.OverwriteOp) -> None:
    frame.accumulating.discard(frame.core)


COMPUTE_MEANINGS: Meanings = {
    dst.ComputeOp: _compute,
    dst.UnpackOp: _unpack,
    dst.MatmulOp: _matmul,
    dst.PairwiseOp: _pairwise,
    dst.PoolOp: _pool,
    dst.CombineOp: _combine,
    dst.FoldOp: _fold,
    dst.SpreadOp: _spread,
    dst.TakeRowsOp: _take_rows,
    dst.ButterfliesOp: _butterflies,
    dst.MultiplyOp: _multiply,
    dst.ScanRowsOp: _scan_rows,
    dst.KeepLargestOp: _keep_largest,
    dst.MaskOp: _mask,
    dst.ChooseOp: _choose,
    dst.SfpuOp: _sfpu,
    dst.LoadOp: _load,
    dst.StoreOp: _store,
    dst.PackOp: _pack,
    dst.AccumulateOp: _accumulate,
    dst.OverwriteOp: _overwrite,
    tile.ConstantOp: number,
    tile.ScalarOp: number,
    tile.IotaOp: _iota,
    tile.MapOp: _map,
    # The checker proves that each step is set up, so here they all are.
    dst.StartupOp: nothing,
    dst.FormatOp: nothing,
    dst.InitUnpackOp: nothing,
    dst.InitMatmulOp: nothing,
    dst.InitPairwiseOp: nothing,
    dst.InitPoolOp: nothing,
    dst.InitSfpuOp: nothing,
    dst.ReclaimSfpuOp: nothing,
    dst.RectifyOp: nothing,
}
