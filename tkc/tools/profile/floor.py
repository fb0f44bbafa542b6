"""The physical floor: a time that no plan of the same work, at the same fidelity, can beat.

Batches that meet the same matrix may share tiles. The SFPU has no padding, sums are free since the packer can
add, and differences and products go at the FPU's rate. In DRAM an output has all its padding, and an input
that beside its rows; a vector may be flat, and a short read counts as the least time that a request holds a
bank. A table counts for what is looked up, as if no index were repeated, and at most once. A serial round is
its longest chain on one vector or one tile, but a recurrence of sums, products and extremes could be a
parallel scan, and does not count.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType
from tkc.base.placement import Layout
from tkc.base.schedule import Key, Kind
from tkc.base.targets import Target
from tkc.dialects import dst, tile
from tkc.dialects.base import label_of, ops_in, tensor_of
from tkc.dialects.forms import FINE_ERROR
from tkc.dialects.records import Role, Storage
from tkc.passes.base import collect_remarks, schedule_of
from tkc.passes.tensor.band_windows import filter_of
from tkc.passes.tensor.forms import ChooseForms
from tkc.passes.tensor.look_up import LookUp
from tkc.runtime.driver import Compiled, run_passes
from tkc.tools.profile.needs import Needs
from tkc.tools.profile.traffic_floor import dram_bytes

_SFPU_LANES = 32
_ON_FPU = 0.5
"""Cycles for as many elements: it takes 16 for a tile."""
_SCANNED = {
    prefix + name
    for prefix in ("", "i")
    for name in ("add", "sub", "mul", "neg", "copy", "maximum", "minimum")
}
"""A recurrence of only these functions can be a parallel scan or a tree, so its rounds need not be serial."""


@dataclass(frozen=True)
class Floor:
    us: float
    """A launch, and the largest of the four after that."""
    launch_us: float
    fpu_us: float
    sfpu_us: float
    dram_us: float
    serial_us: float
    """The rounds of a loop that must wait for each other, however little work each has."""
    math_us: float
    """The FPU and the SFPU in turn, which only a plan that overlaps them can beat."""
    flops: float
    """Of the tile products, and one for each element of each SFPU function."""
    dram_bytes: float


def microseconds(target: Target, cycles: float) -> float:
    return cycles / target.clock_ghz / 1000


def available_cores(compiled: Compiled) -> int:
    kernel = tile.kernel_of(compiled.module)
    grid = compiled.job.options.grid or kernel.target.grid
    return max([math.prod(grid), *(len(program.cores) for program in kernel.programs)])


def kernel_floor(compiled: Compiled) -> Floor:
    """Only the arguments must cross DRAM, and only those that live there."""
    kernel = tile.kernel_of(compiled.module)
    roles = {name: op.role.data for name, op in kernel.tensors.items()}
    read = [name for name, role in roles.items() if role in (Role.INPUT, Role.INOUT)]
    written = [name for name, role in roles.items() if role in (Role.OUTPUT, Role.INOUT)]
    # These two take away work that need not be done, and no schedule has a say in them.
    module = compiled.job.module.clone()
    with collect_remarks():
        run_passes(module, [each for each in compiled.job.passes if isinstance(each, LookUp | ChooseForms)])
    return _floor(compiled, [module], kernel.programs, read, written)


def program_floor(compiled: Compiled, stages: Sequence[tile.StageOp], program: tile.ProgramOp) -> Floor:
    """A program must also move the temporaries that its stages load and store."""
    tensors = tile.kernel_of(program).tensors
    return _floor(compiled, stages, [program], tensors, tensors)


def _floor(
    compiled: Compiled,
    work: Sequence[Operation],
    programs: Sequence[tile.ProgramOp],
    read: Collection[str],
    written: Collection[str],
) -> Floor:
    needs, cores = Needs(work), available_cores(compiled)
    target, ops = tile.kernel_of(compiled.module).target, [op for each in work for op in each.walk()]
    products = {
        op: needs.products(op) / TILE**3 if _can_be_banded(op) else needs.tile_products(op)
        for op in ops
        if isinstance(op, tile.MatmulOp) and op.fast_operand is None
    }
    each_product = {op: _product_cycles(op, programs, target) for op in products}
    on_fpu = {op: products[op] * each_product[op] for op in products if op.on_sfpu is None}
    fpu_us = microseconds(target, sum(on_fpu.values()) / cores)
    elements = {op: needs.elements(op.result) for op in ops if isinstance(op, tile.MapOp)}
    lane_cycles = sum(n * _vector_cycles(op) for op, n in elements.items())
    lane_cycles += sum(needs.products(op) for op in products if op not in on_fpu)
    sfpu_us = microseconds(target, lane_cycles / _SFPU_LANES / cores)

    nbytes = dram_bytes(_storages(compiled), target, ops, needs, read, written)
    dram_us = nbytes / (target.dram_peak_gb_s * target.noc.dram_efficiency) / 1000

    # One vector, or one tile: a product's operand comes from L1, so it is packed and unpacked first.
    rates, tile_bytes = target.compute, DType.BF16.tile_bytes
    through_l1 = tile_bytes / rates.pack_bytes_per_cycle + tile_bytes / rates.unpack_bytes_per_cycle
    latencies: dict[Operation, float] = {op: _vector_cycles(op) for op, n in elements.items() if n}
    latencies |= {op: through_l1 + cycles for op, cycles in each_product.items() if products[op]}
    for loop in reversed([op for op in ops if isinstance(op, tile.LoopOp)]):
        latencies[loop] = _serial_cycles(loop, latencies)
    serial_us = microseconds(
        target, max((latencies[op] for op in ops if isinstance(op, tile.LoopOp)), default=0)
    )

    launch_us = microseconds(target, rates.launch_cycles * bool(programs))
    parts, flops = (
        (fpu_us, sfpu_us, dram_us, serial_us),
        2 * TILE**3 * sum(products.values()) + sum(elements.values()),
    )
    return Floor(launch_us + max(parts), launch_us, *parts, fpu_us + sfpu_us, flops, nbytes)


def _can_be_banded(op: tile.MatmulOp) -> bool:
    """Then its one filter need not leave the tiles nearly empty."""
    return isinstance(op.parent_op(), tile.KernelOp) and filter_of(op) is not None


def _storages(compiled: Compiled) -> dict[str, Storage]:
    """A vector could be flat, unless the schedule that was given says otherwise."""
    pins = schedule_of(tile.kernel_of(compiled.job.module)).answers
    return {
        name: op.storage
        if len(op.type.data.dims) != 1 or Key("", Kind.LAYOUT, name) in pins
        else replace(op.storage, layout=Layout.FLAT)
        for name, op in tile.kernel_of(compiled.module).tensors.items()
    }


def _vector_cycles(op: tile.MapOp) -> float:
    """The packer can add and rectify, so those need not visit the SFPU. The FPU can subtract and multiply.

    A routine that suits only some operands counts, but a coarse one only where the results allow it.
    """
    allowed = FINE_ERROR if op.routine.error <= FINE_ERROR else math.inf
    cheapest = min(each.least_cycles for each in op.function.routines if each.error <= allowed)
    return {"add": 0, "relu": 0, "sub": _ON_FPU, "mul": _ON_FPU}.get(op.function.name, cheapest)


def _product_cycles(op: tile.MatmulOp, programs: Sequence[tile.ProgramOp], target: Target) -> float:
    """Of one tile by another, in as many pieces as the precision asks for."""
    times = 1 if op.pieces is None else sum(op.pieces.data) - 1
    return times * _fewest_phases(op, programs) * target.compute.matmul_phase_cycles


def _serial_cycles(loop: tile.LoopOp, latencies: Mapping[Operation, float]) -> float:
    """In each round, the longest chain from a carried value to its own next value."""
    if loop.blocks is not None or loop.stop.data.variables:
        return 0
    longest = 0.0
    for start, end in zip(loop.body.block.args, tile.yielded(loop.body), strict=False):
        chains: dict[SSAValue, tuple[bool, float]] = {start: (False, 0.0)}
        for op in loop.body.ops:
            if before := [chains[value] for value in op.operands if value in chains]:
                is_serial, cycles = max(before)
                is_scanned = isinstance(op, tile.MapOp) and op.function.name in _SCANNED
                is_serial |= op in latencies and not is_scanned
                chains |= dict.fromkeys(op.results, (is_serial, cycles + latencies.get(op, 0)))
        longest = max(longest, math.prod(chains.get(end, (0, 0))))
    return longest * loop.stop.data.offset


def _fewest_phases(product: tile.MatmulOp, programs: Sequence[tile.ProgramOp]) -> int:
    """In the programs that compute this product, or else in any that multiplies."""
    found = [
        (label_of(op), each.fidelity.data.phases) for each in programs for op in ops_in(each, dst.MatmulOp)
    ]
    own = [phases for label, phases in found if label == label_of(product)]
    return min(own or [phases for _, phases in found], default=0)


def filled_share(storage: Storage) -> float:
    return math.prod(storage.tensor.shape) * storage.tensor.dtype.tile_bytes / TILE**2 / storage.bytes


class Fill(NamedTuple):
    name: str
    shape: tuple[int, ...]
    cost: float
    """In whole tiles, in any unit."""
    share: float
    """Of that, what is not padding."""


def fills_of(stage: tile.StageOp, of_products: bool) -> list[Fill]:
    """How full the tiles of a stage's products are, or else those of its functions, in SFPU cycles."""
    needs, fills = Needs([stage]), list[Fill]()
    for op in ops_in(stage, tile.MatmulOp) if of_products else ():
        if tiles := needs.tile_products(op, folded=False):
            shape = min((tensor_of(value).shape for value in op.operands), key=lambda sizes: min(sizes[-2:]))
            fills.append(Fill(label_of(op), shape, tiles, needs.products(op) / tiles / TILE**3))
    for op in () if of_products else ops_in(stage, tile.MapOp):
        if len(shape := tensor_of(op.result).shape) > 1 and (lanes := needs.elements(op.result, padded=2)):
            cycles = lanes * max(1, _vector_cycles(op)) / _SFPU_LANES
            fills.append(Fill(label_of(op), shape, cycles, needs.elements(op.result) / lanes))
    return fills
