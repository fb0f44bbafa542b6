"""What the compute thread's work costs, in closed form.

Unpacking feeds the FPU as it works, so each step takes the longer of the two. The SFPU's work follows on the
same thread. The packer empties one half of DST while the next subblock fills the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tkc.dialects import cb, dst
from tkc.dialects.base import enclosing
from tkc.dialects.functions import (
    BUTTERFLIES_CYCLES,
    COMBINE_CYCLES,
    FOLD_CYCLES,
    FUNCTIONS,
    JOIN_ROWS_CYCLES,
    MASK_CYCLES,
    SPREAD_CYCLES,
    TAKE_ROWS_CYCLES,
)
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition
from tkc.dialects.records import Access, Shape
from tkc.dialects.tile import ProgramOp, kernel_of
from tkc.dialects.vector_loop import TILE_VECTORS, vector_loop
from tkc.formats import TILE, DType, Fidelity, ceil_div
from tkc.targets import Target


class ComputeCost(NamedTuple):
    """The cycles of one `dst.compute`."""

    subblocks: int
    math: float  # for each subblock, from taking DST to handing it to the packer
    pack: float  # for each subblock

    @property
    def busy(self) -> float:
        """Its share of a long run of such ops."""
        return self.subblocks * max(self.math, self.pack)

    @property
    def latency(self) -> float:
        """From its start on an idle core to the end of its last pack."""
        return self.busy + min(self.math, self.pack)

    def ends(self, start: float, packer_free: float) -> tuple[float, float]:
        """When the math thread may go on, and when the last pack ends."""
        packed = max(start + self.latency, packer_free + self.subblocks * self.pack)
        # The last subblock gets its half of DST once all but one of those before it are packed.
        return max(
            start + self.subblocks * self.math, packed - self.pack - max(0, self.pack - self.math)
        ), packed


def unpack_cycles(target: Target, dtype: DType) -> float:
    """Copying one tile to DST."""
    return max(dtype.tile_bytes / target.compute.unpack_bytes_per_cycle, target.compute.eltwise_phase_cycles)


def matmul_cycles(target: Target, subblock: Shape, lhs: DType, rhs: DType, fidelity: Fidelity) -> float:
    """One step along K for a subblock. The tiles of its shorter side are held, and the others stream past.

    A source register has two banks. With one tile held, the next is unpacked at leisure. With two, both are
    replaced at once, and only the products of one streamed tile can hide that.
    """
    rates = target.compute
    sides = [(subblock.rows, lhs), (subblock.cols, rhs)]
    (held, held_format), (streamed, streamed_format) = sorted(sides, key=lambda side: side[0])
    refill = held * held_format.tile_bytes / rates.unpack_bytes_per_cycle
    unpack = streamed_format.tile_bytes / rates.unpack_bytes_per_cycle
    products = held * (fidelity.phases * rates.matmul_phase_cycles + rates.product_cycles)
    if held == 1:
        return max(refill + streamed * unpack, streamed * products)
    return max(refill + unpack, products) + (streamed - 1) * max(unpack, products)


def pack_cycles(target: Target, dtype: DType, dst_format: DType, accumulating: bool) -> float:
    """Packing one tile, which is read from DST at its full width whatever it becomes."""
    rates = target.compute
    rate = rates.accumulating_pack_bytes_per_cycle if accumulating else rates.pack_bytes_per_cycle
    return max(dtype.tile_bytes / rate, dst_format.tile_bytes / 2 / rates.pack_bytes_per_cycle)


def sfpu_cycles(ops: Iterable[Operation]) -> float:
    """One tile through the body of a `dst.sfpu`."""
    return vector_loop(ops).cycles


def merge_cycles(function: str, tiles: int) -> int:
    """`tk::combine`: a load and the function for each of so many tiles, between a load and a store."""
    routine = FUNCTIONS[function].fine
    return COMBINE_CYCLES + TILE_VECTORS * (2 + tiles * (1 + (1 if routine.is_one_mad else routine.cycles)))


def combine_cycles(step: dst.CombineOp) -> int:
    """The SFPU's share of a `dst.combine`, for one tile of the result."""
    rounds, rest = divmod(step.depth.data - 1, len(step.spares))
    function = step.function.data
    return rounds * merge_cycles(function, len(step.spares)) + (merge_cycles(function, rest) if rest else 0)


def rearranging_cycles(step: dst.TakeRowsOp | dst.ButterfliesOp) -> float:
    """For each tile."""
    if isinstance(step, dst.ButterfliesOp):
        return BUTTERFLIES_CYCLES[step.radix.data] / step.radix.data
    cycles = TAKE_ROWS_CYCLES["call"] + JOIN_ROWS_CYCLES * (step.last is not None)
    if step.repeat is not None:
        times = step.repeat.data
        strips = ceil_div(TILE // 4, times)
        choosing = times * TAKE_ROWS_CYCLES["part"]
        return cycles + choosing + strips * TAKE_ROWS_CYCLES["strip"] + TILE * TAKE_ROWS_CYCLES["row"]
    if (start := step.start.data.constant) is None:
        return cycles + TAKE_ROWS_CYCLES["at run time"]
    rows = [row for n in range(TILE) if 0 <= (row := start + n * step.step.data.offset) < TILE]
    return (
        cycles
        + len({row // 4 for row in rows}) * TAKE_ROWS_CYCLES["strip"]
        + len(rows) * TAKE_ROWS_CYCLES["row"]
    )


def padded_tiles(shape: Shape, keep: Iterable[Condition], variables: Mapping[str, int]) -> int:
    """The tiles of a block in which some element fails a condition. Conditions are upper limits."""
    rows, cols = np.indices(shape)
    whole = np.ones(shape, np.bool_)
    for condition in keep:
        corner = {lane: (TILE - 1) * ((condition.lhs.stride(lane) or 0) > 0) for lane in (ROW, COL)}
        whole &= condition.evaluate({**variables, TILE_ROW: rows, TILE_COL: cols, **corner})
    return shape.tiles - int(whole.sum())


def compute_cycles(op: dst.ComputeOp, *, accumulating: bool = False, masked_tiles: int = 0) -> ComputeCost:
    """The cost of an op in a program. `masked_tiles` is the `padded_tiles` of all its masks together."""
    program = enclosing(op, ProgramOp)[0]
    target, buffers = kernel_of(program).target, cb.buffers_of(program)
    subblock = op.subblock.data
    subblocks = op.shape.data.tiles // subblock.tiles

    def dtype(window: Access) -> DType:
        return buffers[window.symbol].dtype.data

    math, pack = target.compute.subblock_cycles + masked_tiles * MASK_CYCLES / max(1, subblocks), 0.0
    for step in op.body.ops:
        match step:
            case dst.UnpackOp():
                math += len(op.slots(step, 0)) * unpack_cycles(target, dtype(step.window.data))
            case dst.MatmulOp():
                math += _products_cycles(step, program, buffers)
            case dst.CombineOp():
                unpacking = step.depth.data * unpack_cycles(target, dtype(step.window.data))
                math += subblock.tiles * (unpacking + combine_cycles(step))
            case dst.SfpuOp():
                math += subblock.tiles * sfpu_cycles(step.body.ops)
            case dst.FoldOp():
                math += subblock.tiles * FOLD_CYCLES[step.axis.data]
            case dst.SpreadOp():
                math += subblock.tiles * SPREAD_CYCLES[step.axis.data]
            case dst.TakeRowsOp() | dst.ButterfliesOp():
                math += subblock.tiles * rearranging_cycles(step)
            case dst.PackOp():
                packed = dtype(step.window.data)
                sums = step.summed is not None
                pack += subblock.tiles * pack_cycles(target, packed, program.dst.data, accumulating or sums)
                pack += sums * (subblock.tiles + 1) * target.compute.init_cycles
            case dst.StateOp() if _sets_up_packer(step):
                pack += target.compute.init_cycles
            case dst.StateOp():
                math += target.compute.init_cycles
            case _:
                pass
    return ComputeCost(subblocks, math, pack)


def products_cycles(step: dst.MatmulOp) -> float:
    """One subblock of a product in a program."""
    program = enclosing(step, ProgramOp)[0]
    return _products_cycles(step, program, cb.buffers_of(program))


def _products_cycles(step: dst.MatmulOp, program: ProgramOp, buffers: Mapping[str, cb.BufferOp]) -> float:
    lhs, rhs = (buffers[window.data.symbol].dtype.data for window in (step.lhs, step.rhs))
    target, subblock = kernel_of(program).target, step.compute.subblock.data
    return step.depth.data * matmul_cycles(target, subblock, lhs, rhs, program.fidelity.data)


def _sets_up_packer(op: dst.StateOp) -> bool:
    """tt-metal compiles these calls for the pack thread alone."""
    is_format = isinstance(op, dst.FormatOp) and op.unit.data == "pack"
    return is_format or isinstance(op, dst.AccumulateOp | dst.OverwriteOp)
