"""The physical floor: a time that no plan of the same work, at the same fidelity, can beat."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace

from xdsl.ir import Operation

from tkc.dialects import dst, tile
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.functions import Accuracy
from tkc.dialects.records import Role
from tkc.driver import Compiled
from tkc.formats import TILE, Precision
from tkc.passes.base import producer
from tkc.profile.needs import Needs
from tkc.targets import Target

_SFPU_LANES = 32


@dataclass(frozen=True)
class Floor:
    us: float
    """The largest of the next three."""
    fpu_us: float
    sfpu_us: float
    dram_us: float
    math_us: float
    """The FPU and the SFPU in turn, as one math thread drives them. Overlapping them could beat it."""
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
    return _floor(compiled, compiled.job.module, kernel.programs, read, written)


def program_floor(compiled: Compiled, stages: Sequence[tile.StageOp], program: tile.ProgramOp) -> Floor:
    """A program must also move the temporaries that its stages load and store."""
    tensors = tile.kernel_of(program).tensors
    floors = [_floor(compiled, stage, [program], tensors, tensors) for stage in stages]
    total = Floor(*map(sum, zip(*map(astuple, floors), strict=True)))
    return replace(total, us=max(total.fpu_us, total.sfpu_us, total.dram_us))


def _floor(
    compiled: Compiled,
    work: Operation,
    programs: Sequence[tile.ProgramOp],
    read: Collection[str],
    written: Collection[str],
) -> Floor:
    kernel, needs, cores = tile.kernel_of(compiled.module), Needs(work), available_cores(compiled)
    target = kernel.target
    products = {op: needs.tile_products(op) for op in ops_in(work, tile.MatmulOp) if _needs_fpu(op)}
    phases = sum(count * _fewest_phases(op, programs) for op, count in products.items())
    fpu_us = microseconds(target, phases * target.compute.matmul_phase_cycles / cores)

    accuracy = Accuracy.FINE if kernel.precision.data is Precision.EXACT else Accuracy.COARSE
    elements = {op: needs.elements(op.result) for op in ops_in(work, tile.MapOp)}
    # The packer can add, so a sum need not visit the SFPU.
    lane_cycles = sum(
        count * op.function.routine(accuracy).least_cycles
        for op, count in elements.items()
        if op.function.name != "add"
    )
    sfpu_us = microseconds(target, lane_cycles / _SFPU_LANES / cores)

    loads = [(op.tensor.data, needs.elements(op.result)) for op in ops_in(work, tile.LoadOp)]
    stores = [(op.destination.data.symbol, needs.stored(op)) for op in ops_in(work, tile.StoreOp)]
    nbytes = _dram_bytes(kernel, loads, read) + _dram_bytes(kernel, stores, written)
    dram_us = nbytes / target.dram_peak_gb_s / 1000
    flops = 2 * TILE**3 * sum(products.values()) + sum(elements.values())
    return Floor(max(fpu_us, sfpu_us, dram_us), fpu_us, sfpu_us, dram_us, fpu_us + sfpu_us, flops, nbytes)


def _needs_fpu(op: tile.MatmulOp) -> bool:
    """A product with a Hadamard matrix can be done in far fewer steps, by butterflies."""
    for value in op.operands:
        source = producer(value)
        while isinstance(source, tile.ViewOp):
            source = producer(source.input)
        if isinstance(source, tile.HadamardOp):
            return False
    return True


def _fewest_phases(product: tile.MatmulOp, programs: Sequence[tile.ProgramOp]) -> int:
    """In the programs that compute this product, or else in any that multiplies."""
    found = [
        (label_of(op), each.fidelity.data.phases) for each in programs for op in ops_in(each, dst.MatmulOp)
    ]
    own = [phases for label, phases in found if label == label_of(product)]
    return min(own or [phases for _, phases in found], default=0)


def _dram_bytes(
    kernel: tile.KernelOp, accesses: Sequence[tuple[str, float]], names: Collection[str]
) -> float:
    """Each tensor once, without its padding."""
    most = defaultdict[str, float](float)
    for name, elements in accesses:
        if name in names and not (storage := kernel.tensors[name].storage).memory.in_l1:
            most[name] = max(most[name], elements * storage.tensor.dtype.tile_bytes / TILE**2)
    return sum(most.values())
