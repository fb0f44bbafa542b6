"""The physical floor: a time that no plan of the same work, at the same fidelity, can beat."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType
from tkc.base.targets import Target
from tkc.dialects import dst, tile
from tkc.dialects.base import label_of, ops_in, tensor_of
from tkc.dialects.records import Role, Storage
from tkc.runtime.driver import Compiled
from tkc.tools.profile.needs import Needs

_SFPU_LANES = 32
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
    return _floor(compiled, [compiled.job.module], kernel.programs, read, written)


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
    kernel, needs, cores = tile.kernel_of(compiled.module), Needs(work), available_cores(compiled)
    target, ops = kernel.target, [op for each in work for op in each.walk()]
    products = {
        op: needs.tile_products(op) for op in ops if isinstance(op, tile.MatmulOp) and op.fast_operand is None
    }
    each_product = {op: _fewest_phases(op, programs) * target.compute.matmul_phase_cycles for op in products}
    fpu_us = microseconds(target, sum(products[op] * each_product[op] for op in products) / cores)
    elements = {op: needs.elements(op.result) for op in ops if isinstance(op, tile.MapOp)}
    sfpu_us = microseconds(
        target, sum(n * _vector_cycles(op) for op, n in elements.items()) / _SFPU_LANES / cores
    )

    loads = [(op.tensor.data, needs.elements(op.result)) for op in ops if isinstance(op, tile.LoadOp)]
    stores = [(op.destination.data.symbol, needs.stored(op)) for op in ops if isinstance(op, tile.StoreOp)]
    nbytes = _dram_bytes(kernel, loads, read) + _dram_bytes(kernel, stores, written)
    dram_us = nbytes / target.dram_peak_gb_s / 1000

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


def _vector_cycles(op: tile.MapOp) -> float:
    """The packer can add, so a sum need not visit the SFPU."""
    return 0 if op.function.name == "add" else min(each.least_cycles for each in op.function.routines)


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


def _dram_bytes(
    kernel: tile.KernelOp, accesses: Sequence[tuple[str, float]], names: Collection[str]
) -> float:
    """Each tensor once. One that is moved in full is moved with its padding."""
    most = defaultdict[str, float](float)
    for name, elements in accesses:
        if name in names and not (storage := kernel.tensors[name].storage).memory.in_l1:
            share = elements / math.prod(storage.tensor.shape)
            most[name] = max(most[name], storage.bytes * (1 if share >= 1 else share * filled_share(storage)))
    return sum(most.values())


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
