"""Tries a set of answers on one stage: lowers it for real, so that its L1 is exact, and costs the result."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tkc.backends.machine.engine.limits import buffer_bytes
from tkc.backends.machine.timing.extrapolate import Shortening
from tkc.backends.machine.timing.run import launched_cycles
from tkc.base.schedule import Choices, Key, Schedule
from tkc.dialects import tile
from tkc.passes.base import ProgramPass, collect_remarks
from tkc.passes.code_size import is_too_long
from tkc.passes.device.join_stages import looping_alone
from tkc.passes.plan.estimate import Estimate, estimate
from tkc.passes.tiling import Obstacle, Survey, try_tiling
from tkc.passes.tiling.outline import Answers

_Open = frozenset[tuple[Key, Hashable]]

_ENGINE_STEPS = 60_000
"""A longer run of the engine is extrapolated."""


class Lowering(NamedTuple):
    """The part of the pipeline that a candidate goes through once it is tiled."""

    to_device: Sequence[ProgramPass]
    to_threads: Sequence[ProgramPass]
    """Only the engine needs these."""
    without: tuple[str, ...]
    """Passes that are switched off. They leave the plan alone, so long as it still fits."""


class Tiled(NamedTuple):
    program: tile.ProgramOp
    survey: Survey
    answers: dict[Key, Hashable]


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
    program: tile.ProgramOp = field(repr=False)
    simulated: float | None = None

    @property
    def cost(self) -> float:
        """In closed form."""
        return self.estimate.cycles

    @property
    def best_known_cost(self) -> float:
        """On the engine, if that has timed it."""
        return self.simulated or self.estimate.cycles

    def beats(self, other: Trial, share: float, on_engine: bool = False) -> bool:
        """Whether it needs less than that share of the time, or else no more time and fewer bytes of DRAM."""
        own, its = (each.best_known_cost if on_engine else each.cost for each in (self, other))
        return own < share * its or (own <= its and self.estimate.dram_bytes < other.estimate.dram_bytes)

    def fits(self, l1_budget: int) -> bool:
        return self.l1_bytes <= l1_budget and not self.is_too_long


class Trials:
    """Remembers each trial of one stage."""

    def __init__(self, stage: tile.StageOp, pins: Schedule, lowering: Lowering) -> None:
        self.stage, self.name, self.lowering = stage, stage.symbol.data, lowering
        self.pins = Schedule(pins.by_stage()(self.name), pins.spans)
        self.kernel = tile.kernel_of(stage)
        self.target = self.kernel.target
        self.done: dict[_Open, Trial] = {}
        self._tiled: dict[_Open, Tiled | Obstacle] = {}

    def open_part(self, answers: Answers) -> _Open:
        """Answers that differ only where the user has decided give one plan."""
        return frozenset(item for item in answers.items() if self.pins.find(item[0]) is None)

    def tiled(self, answers: Answers) -> Tiled | Obstacle:
        if (key := self.open_part(answers)) not in self._tiled:
            found = try_tiling(self.stage, choices := Choices(self.pins.over(answers), self.name))
            self._tiled[key] = tiled = found if isinstance(found, Obstacle) else Tiled(*found, choices.made)
            self._tiled.setdefault(self.open_part(choices.made) if isinstance(tiled, Tiled) else key, tiled)
        return self._tiled[key]

    def attempt(self, answers: Answers | None) -> Trial | None:
        """None if there is nothing to try, or the stage cannot be tiled that way."""
        if answers is None or isinstance(tiled := self.tiled(answers), Obstacle):
            return None
        if (key := self.open_part(tiled.answers)) not in self.done:
            program, without = tiled.program, self.lowering.without
            variants = [(program.clone(), without), (program, ())] if without else [(program, ())]
            l1_bytes, is_long = 0, False
            for variant, skipped in variants:
                self._lower(variant, [each for each in self.lowering.to_device if each.name not in skipped])
                l1_bytes, is_long = (
                    max(l1_bytes, buffer_bytes(variant)),
                    is_long or is_too_long(variant),
                )
            costs = estimate(program), l1_bytes, is_long, program.dst_slots
            self.done[key] = Trial(tiled.answers, tiled.survey, *costs, program)
            for variant, _ in variants:
                variant.detach()
        return self.done[key]

    def simulate(self, trial: Trial, most_steps: float = math.inf) -> int:
        """Time a trial on the engine unless that takes too long, and return about how many steps it took."""
        if trial.simulated is not None:
            return 0
        if trial.program.rounds and trial.program.threaded is None:
            trial.program = looping_alone(trial.program)
        self._lower(trial.program, self.lowering.to_threads if trial.program.threaded is None else ())
        shortening = Shortening(trial.program, _ENGINE_STEPS)
        if shortening.steps <= most_steps:
            trial.simulated = trial.program.times * launched_cycles(trial.program, shortening)
        trial.program.detach()
        return int(shortening.steps)

    def _lower(self, program: tile.ProgramOp, passes: Sequence[ProgramPass]) -> None:
        """It is left in the kernel."""
        self.kernel.body.block.add_op(program)
        with collect_remarks():
            for each in passes:
                each.rewrite(program)
