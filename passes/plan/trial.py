"""Tries a set of answers on one stage: lowers it for real, so that its L1 is exact, and costs the result."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

from xdsl.ir import Operation

from tkc.backends.engine.limits import buffer_bytes
from tkc.backends.timing.extrapolate import Shortening
from tkc.backends.timing.run import launched_cycles
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.vector_loop import vector_loop
from tkc.passes.base import collect_remarks
from tkc.passes.insert_inits import InsertInits
from tkc.passes.lowering import TO_DEVICE
from tkc.passes.plan.estimate import Estimate, estimate
from tkc.passes.split_threads import SplitThreads
from tkc.passes.tile import NeedsSpill, Survey, tile_stage
from tkc.placement import Thread
from tkc.schedule import Choices, Key, Schedule

Answers = Mapping[Key, Hashable]
_Open = frozenset[tuple[Key, Hashable]]

_TRAFFIC_WEIGHT = 0.25
"""DRAM traffic is charged this share of its time again: of two plans nearly as fast, the leaner one suffers
less from whatever else uses DRAM, and from the model's errors."""
_SPILL_WEIGHT = 0.75
"""The same again for a temporary, which takes up DRAM too."""

_HALO_WEIGHT = 4.0
"""The same for a halo. Thin blocks gain a stencil a few percent at most, and read much of its input twice."""

_STEP_WEIGHT = 1.0
"""Cycles for each step of a core, so that a tie goes to the larger blocks, which hide more latency."""

_ENGINE_STEPS = 60_000
"""A longer run of the engine is extrapolated."""

# Generous sizes of compiled code, in bytes. tt-metal has the last word, but too late to replan.
_MOVER_CODE_LIMIT = 14_000
_CODE_BYTES: dict[type[Operation], int] = {
    noc.GatherOp: 900,
    noc.ReadOp: 450,
    noc.WriteOp: 450,
    noc.MulticastOp: 600,
    cb.ZeroPaddingOp: 400,
    dst.TakeRowsOp: 400,
    dst.SpreadOp: 150,
}
_STEP_CODE_BYTES = 700
_FIXED_CODE_BYTES = 12_000


@dataclass(eq=False)
class Trial:
    answers: dict[Key, Hashable]
    """What was asked, and the answer: the stage's full schedule."""
    survey: Survey
    estimate: Estimate
    l1_bytes: int
    """Of buffers; tensors in L1 come on top."""
    is_too_long: bool
    """Whether it has more buffers or more code than a core can hold."""
    dst_slots: int
    charge: float
    """In cycles, for its DRAM traffic and its steps."""
    program: tile.ProgramOp = field(repr=False)
    simulated: float | None = None

    @property
    def cost(self) -> float:
        """In closed form."""
        return self.estimate.cycles + self.charge

    @property
    def best_known_cost(self) -> float:
        """On the engine, if that has timed it."""
        return (self.simulated or self.estimate.cycles) + self.charge

    def fits(self, l1_budget: int) -> bool:
        return self.l1_bytes <= l1_budget and not self.is_too_long


class Trials:
    """Remembers each trial of one stage."""

    def __init__(self, stage: tile.StageOp, pins: Schedule, without: Collection[str]) -> None:
        self.stage, self.pins, self.without = stage, pins, without
        self.name = stage.symbol.data
        self.kernel = tile.kernel_of(stage)
        self.target = self.kernel.target
        self.done: dict[_Open, Trial] = {}
        self._tiled: dict[_Open, tuple[tile.ProgramOp, Survey, dict[Key, Hashable]]] = {}

    def open_part(self, answers: Answers) -> _Open:
        """Answers that differ only where the user has decided give one plan."""
        return frozenset(item for item in answers.items() if self.pins.find(item[0]) is None)

    def tiled(self, answers: Answers) -> tuple[tile.ProgramOp, Survey, dict[Key, Hashable]]:
        if (key := self.open_part(answers)) not in self._tiled:
            choices = Choices(self.pins.over(answers), self.name)
            self._tiled[key] = *tile_stage(self.stage, choices), choices.made
        return self._tiled[key]

    def survey(self, answers: Answers) -> tuple[Survey, dict[Key, Hashable]]:
        return self.tiled(answers)[1:]

    def attempt(self, answers: Answers) -> Trial:
        key = self.open_part(answers)
        if key not in self.done:
            program, survey, made = self.tiled(answers)
            # A pass that is switched off must leave the plan alone, so long as the plan still fits.
            slower = [(program.clone(), self.without)] if self.without else []
            l1_bytes, is_too_long = 0, False
            for variant, without in (*slower, (program, ())):
                self.kernel.body.block.add_op(variant)
                with collect_remarks():
                    for each in TO_DEVICE:
                        if each.name not in without:
                            each.rewrite(variant)
                l1_bytes, is_too_long = (
                    max(l1_bytes, buffer_bytes(variant)),
                    is_too_long or self.is_too_long(variant),
                )
                if variant is not program:
                    variant.detach()
            estimated, slots = estimate(program), program.dst_slots
            program.detach()
            traffic = _TRAFFIC_WEIGHT * estimated.dram_bytes + _SPILL_WEIGHT * estimated.spilled_bytes
            traffic += _HALO_WEIGHT * estimated.halo_bytes
            charge = traffic * self.target.clock_ghz / self.target.dram_peak_gb_s
            charge += _STEP_WEIGHT * estimated.steps / len(program.cores)
            self.done[key] = Trial(made, survey, estimated, l1_bytes, is_too_long, slots, charge, program)
        return self.done[key]

    def try_(self, answers: Answers | None) -> Trial | None:
        """None if there is nothing to try, or the stage cannot be tiled that way."""
        try:
            return None if answers is None else self.attempt(answers)
        except NeedsSpill:
            return None

    def simulate(self, trial: Trial, most_steps: float = math.inf) -> int:
        """Time a trial on the engine unless that takes too long, and return about how many steps it took."""
        if trial.simulated is not None:
            return 0
        self.kernel.body.block.add_op(trial.program)
        if trial.program.threaded is None:
            with collect_remarks():
                SplitThreads().rewrite(trial.program)
                InsertInits().rewrite(trial.program)
        shortening = Shortening(trial.program, _ENGINE_STEPS)
        if shortening.steps <= most_steps:
            trial.simulated = launched_cycles(trial.program, shortening)
        trial.program.detach()
        return int(shortening.steps)

    def is_too_long(self, program: tile.ProgramOp) -> bool:
        code = dict.fromkeys(Thread, 0)
        for op in program.walk():
            if type(op) in _CODE_BYTES:
                code[tile.thread_of(op)] += _CODE_BYTES[type(op)]
            elif isinstance(op, dst.StepOp):
                instructions = vector_loop(op.body.ops).instructions if isinstance(op, dst.SfpuOp) else 0
                code[Thread.COMPUTE] += _STEP_CODE_BYTES + 6 * instructions
        return (
            len(cb.buffers_of(program)) > self.target.max_buffers
            or max(code[Thread.READER], code[Thread.WRITER]) > _MOVER_CODE_LIMIT
            or sum(code.values()) + _FIXED_CODE_BYTES > self.target.max_code_bytes
        )
