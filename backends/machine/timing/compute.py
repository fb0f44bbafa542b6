"""What the compute thread's work costs, in closed form.

Each step gives its own cycles. The pack thread empties one half of DST while the math thread fills the other.

The costs are these:
- Unpacking is a tile's bytes at the unpackers' rate. A product holds the shorter side of its subblock and
  streams the other. Each step takes the longer of that and the FPU's work.
- The FPU takes 16 cycles for each fidelity phase of a tile product, and a little to swap source banks.
  Element by element it takes 8 a tile for a sum or a phase, and 20 for a maximum, with 90 to turn row maxima
  into a column.
- The SFPU takes the generated loop's instructions, for each vector that is not only padding or repeats.
- Packing is a tile's bytes at the packers' rate, or half of it when they add to L1. A 32-bit DST is read at
  its full width.
- Each subblock pays a handover from math to pack, and each init or format switch a fixed cost.

A thread issues in order, so SFPU work adds to the unpacking and the products on the math thread, or to the
packing on the pack thread. Either may run one subblock ahead, and the math thread waits for the last pack
before it uses the SFPU again. Tenstorrent's counters for attention on p100 agree. With `exp` on the math
thread the FPU's and the SFPU's cycles add up exactly (tt-metal issue 55759). With it on the pack thread,
removing it saves under 0.3% (issue 55758), though data movement bounds those runs.
"""

from __future__ import annotations

from typing import NamedTuple

from tkc.dialects import dst
from tkc.dialects.base import enclosing
from tkc.dialects.dst.rates import Rates
from tkc.dialects.dst.routines import FILL_CYCLES
from tkc.dialects.tile import ProgramOp

Halves = tuple[float, float]
"""A time for each half of DST, first for the one that the math thread will take next."""


class ComputeCost(NamedTuple):
    """The cycles of one `dst.compute`."""

    subblocks: int
    math: float  # for each subblock, from taking DST to handing it to the packer
    pack: float  # for each subblock, on the pack thread

    @property
    def busy(self) -> float:
        """Its share of a long run of such ops."""
        return self.subblocks * max(self.math, self.pack)

    @property
    def latency(self) -> float:
        """From its start on an idle core to the end of its last pack."""
        return self.busy + min(self.math, self.pack)

    def ends(self, start: float, halves: Halves) -> tuple[float, Halves]:
        """When the math thread may go on, and when each half of DST is free again."""
        filled, period = max(start, halves[0]) + self.math, max(self.math, self.pack)
        first_pack = max(filled, halves[1])
        packed = first_pack + (self.subblocks - 1) * period + self.pack
        if self.subblocks == 1:
            return filled, (halves[1], packed)
        return first_pack + (self.subblocks - 2) * period + self.math, (packed - period, packed)


def compute_cycles(op: dst.ComputeOp, *, accumulating: bool = False, masking: int = 0) -> ComputeCost:
    """The cost of an op in a program. `masking` is the cycles of its masks, on the tiles that they cut."""
    rates = Rates(enclosing(op, ProgramOp)[0], accumulating)
    subblocks, constants = op.visits, rates.target.compute
    steps = [step.cycles(rates) for step in op.steps]
    settings = [_sets_up_packer(each) for each in op.body.ops if isinstance(each, dst.StateOp)]
    math = sum(step.math for step in steps) + settings.count(False) * constants.init_cycles
    math += constants.subblock_cycles
    pack = sum(step.pack for step in steps) + settings.count(True) * constants.init_cycles
    lent = sum(cycles.sfpu for cycles, step in zip(steps, op.steps, strict=True) if step.is_on_pack_thread)
    masks = masking / max(1, subblocks)
    if op.overlapped is None:
        return ComputeCost(subblocks, math - lent + masks, pack + lent)
    return ComputeCost(subblocks, math - lent, pack + lent + masks)


def skipped_cycles(step: dst.SfpuOp) -> int:
    """What a tile that fails its `only_if` saves, until the other thread is the limit."""
    saved = step.tile_cycles() - FILL_CYCLES
    if step.is_on_pack_thread:
        whole = compute_cycles(step.compute)
        saved = min(saved, max(0, whole.pack - whole.math) / step.tiles)
    return int(saved)


def products_cycles(step: dst.MatmulOp) -> float:
    """One subblock of a product in a program."""
    return step.cycles(Rates(enclosing(step, ProgramOp)[0])).fpu


def _sets_up_packer(op: dst.StateOp) -> bool:
    """tt-metal compiles these calls for the pack thread alone."""
    is_format = isinstance(op, dst.FormatOp) and op.unit.data == "pack"
    return is_format or isinstance(op, dst.AccumulateOp | dst.OverwriteOp | dst.RectifyOp)
