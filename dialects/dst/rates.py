"""How fast the unpacker, the FPU and the packer work."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from tkc.base.formats import TILE, DType, Fidelity
from tkc.base.targets import Target
from tkc.dialects.cb import buffers_of
from tkc.dialects.records import Access, Axis, Shape
from tkc.dialects.tile.structure import ProgramOp, kernel_of


class Unit(StrEnum):
    UNPACKER = "unpacker"
    FPU = "FPU"
    SFPU = "SFPU"
    PACKER = "packer"


class Cycles(NamedTuple):
    unpack: float = 0
    fpu: float = 0
    sfpu: float = 0
    pack: float = 0

    @property
    def math(self) -> float:
        """The first three take turns on the math thread, unless the visit is `overlapped`."""
        return self.unpack + self.fpu + self.sfpu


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


def pairwise_phases(target: Target, function: str, rhs: DType, dst_format: DType) -> int:
    """Enough to see every bit, or as many as the erratum allows. A block float fits SrcB's high part."""
    if function != "mul":
        return 1
    return 2 if rhs.is_block_float else 3 if target.hifi4_erratum and dst_format is DType.F32 else 4


def pairwise_cycles(target: Target, lhs: DType, rhs: DType, phases: int) -> float:
    """One tile. The FPU works on one face while the next is unpacked."""
    rates = target.compute
    return max(
        (lhs.tile_bytes + rhs.tile_bytes) / rates.unpack_bytes_per_cycle, phases * rates.eltwise_phase_cycles
    )


def pool_cycles(target: Target, dtype: DType, depth: int, axis: Axis) -> float:
    """So many tiles into one. Each face comes with a row of ones."""
    rates = target.compute
    unpacking = (dtype.tile_bytes + 2 * DType.BF16.tile_bytes / TILE) / rates.unpack_bytes_per_cycle
    return depth * max(unpacking, rates.pool_cycles) + rates.pool_turn_cycles * (axis is Axis.COLS)


def pack_cycles(target: Target, dtype: DType, dst_format: DType, accumulating: bool) -> float:
    """Packing one tile, which is read from DST at its full width whatever it becomes."""
    rates = target.compute
    rate = rates.accumulating_pack_bytes_per_cycle if accumulating else rates.pack_bytes_per_cycle
    return max(dtype.tile_bytes / rate, dst_format.tile_bytes / 2 / rates.pack_bytes_per_cycle)


class Rates:
    """Those of one program's buffers, while the packer is `accumulating` or not."""

    def __init__(self, program: ProgramOp, accumulating: bool = False) -> None:
        self.program, self.accumulating = program, accumulating
        self.target, self._buffers = kernel_of(program).target, buffers_of(program)

    def _dtype(self, window: Access) -> DType:
        return self._buffers[window.symbol].dtype.data

    def unpack(self, window: Access) -> float:
        return unpack_cycles(self.target, self._dtype(window))

    def matmul(self, subblock: Shape, lhs: Access, rhs: Access) -> float:
        return matmul_cycles(
            self.target, subblock, self._dtype(lhs), self._dtype(rhs), self.program.fidelity.data
        )

    def pairwise(self, lhs: Access, rhs: Access, phases: int) -> float:
        return pairwise_cycles(self.target, self._dtype(lhs), self._dtype(rhs), phases)

    def pool(self, window: Access, depth: int, axis: Axis) -> float:
        return pool_cycles(self.target, self._dtype(window), depth, axis)

    def pack(self, window: Access, sums: bool) -> float:
        return pack_cycles(self.target, self._dtype(window), self.program.dst.data, self.accumulating or sums)
