"""Plans the stages that streams join: their units, each stage on one core, and then the cores of each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

from tkc.backends.machine.timing.extrapolate import Shortening
from tkc.backends.machine.timing.run import STEP_BUDGET, launched_cycles
from tkc.base.formats import ceil_div
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.attributes import ExprAttr
from tkc.dialects.base import ops_in
from tkc.dialects.index import UNIT, Expr
from tkc.passes.base import collect_remarks
from tkc.passes.code_size import is_too_long
from tkc.passes.device.streams import join, slabs_of, smallest_grid
from tkc.passes.device.streams.graph import CannotStream, Pipeline
from tkc.passes.plan.balance import Sizes, balanced, semaphores_for, slots_for
from tkc.passes.plan.reasons import compared, explain
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.trial import Lowering, Trial, Trials
from tkc.passes.plan.units import Answers, Cutter, Cutting, by_promise

_CUTTINGS = 3
"""How many cuttings that fit are compared."""
_BALANCES = 3
"""How many ways to share the cores are timed on the engine."""
_GLANCE = 2
"""How many plans of a stage are lowered to judge a cutting."""
_ROUNDS = 3
"""A longer pipeline is timed for this many rounds of its widest stage and for twice as many."""


@dataclass
class PipelinePlan:
    cutting: Cutting
    searches: list[StageSearch]
    trials: list[Trial]
    budgets: list[int]
    """The L1 that each stage was given for its buffers."""
    balances: list[Sizes]
    """The chosen one first."""
    cycles: float = math.inf


class PipelineSearch:
    """Every core has the buffers, rings and code of all the stages, so `l1_budget` is for their sum."""

    def __init__(
        self, pipeline: Pipeline[tile.StageOp], pins: Schedule, l1_budget: int, lowering: Lowering
    ) -> None:
        self.pipeline, self.pins, self.l1_budget, self.lowering = pipeline, pins, l1_budget, lowering
        self.kernel = tile.kernel_of(pipeline.stages[0])
        self.target = self.kernel.target
        self.choices = [Choices(pins, name) for name in pipeline.names]
        self.grid = smallest_grid(self.choices, self.target.grid)
        self._reasons: dict[Key, str] = {}

    def glance(self, most: int = _CUTTINGS) -> PipelinePlan:
        """The best of a few quick plans. Raises CannotStream if there is none."""
        cutter, plans = Cutter(self.pipeline, self.pins), list[PipelinePlan]()
        cuttings = by_promise(cutter.cuttings(), math.prod(self.grid))
        for cutting in cuttings:
            # Until the units are dealt, a stage has one core.
            alone = {Key(name, Kind.GRID): (1, 1) for name in self.pipeline.names}
            pins = Schedule(self.pins.answers | cutting.answers | alone, self.pins.spans)
            searches = [StageSearch(Trials(stage, pins, self.lowering)) for stage in self.pipeline.stages]
            plans += filter(None, [self._fitting(cutting, searches, thorough=False)])
            if len(plans) == most:
                break
        if not plans:
            if cutter.refusal is not None and not cuttings:
                raise cutter.refusal
            name = self.pipeline.streams[0].tensor
            why = f"its stages must share {self.l1_budget:,} bytes of L1, and one core's room for code"
            if cutter.refusal is not None and all(cutting.units == 1 for cutting in cuttings):
                why += f", and it cannot go in parts, since {cutter.refusal.why}"
            raise CannotStream(
                self.kernel, name, why, f"spill `{name}`, or pin smaller blocks and fewer slots"
            )
        return min(plans, key=lambda plan: plan.cycles)

    def finish(self, plan: PipelinePlan) -> PipelinePlan:
        """Search each stage in full, and time the best few ways to share the cores."""
        has_choices = any(
            trial.survey.repeated
            or any(key.kind is Kind.BLOCK for key in trial.answers.keys() - plan.cutting.answers)
            for trial in plan.trials
        )
        searched = self._fitting(plan.cutting, plan.searches, thorough=True) if has_choices else None
        if searched is not None and searched.cycles < plan.cycles:
            plan = searched
        times = {plan.balances[0]: plan.cycles}
        times |= {sizes: self.cycles(plan, sizes) for sizes in plan.balances[1:]}
        plan.balances.sort(key=times.__getitem__)
        plan.cycles = times[plan.balances[0]]
        for n, name in enumerate(self.pipeline.names):
            rival = next((sizes for sizes in plan.balances if sizes[n] != plan.balances[0][n]), None)
            self._reasons[Key(name, Kind.CORES)] = (
                "its share of the work"
                if rival is None
                else compared(plan.cycles, times[rival], f"`{rival[n]}`")
            )
        return plan

    def schedule(self, plan: PipelinePlan) -> Schedule:
        answers, reasons = self._answers(plan, plan.balances[0]), dict[Key, str]()
        for search, trial, budget in zip(plan.searches, plan.trials, plan.budgets, strict=True):
            reasons |= explain(search, trial, budget)
        reasons |= dict.fromkeys(plan.cutting.answers, "the unit in which the stages hand on their work")
        reasons |= {key: "enough for the units under way" for key in answers if key.kind is Kind.SLOTS}
        reasons |= {key: "the cores that its pipeline may use" for key in answers if key.kind is Kind.GRID}
        return Schedule(answers, reasons=reasons | self._reasons)

    def _answers(self, plan: PipelinePlan, sizes: Sizes) -> Answers:
        slots = self._slots(plan.cutting, sizes)
        answers: Answers = {Key("", Kind.SLOTS, name): count for name, count in slots.items()}
        for name, trial, size in zip(self.pipeline.names, plan.trials, sizes, strict=True):
            answers |= trial.answers | {Key(name, Kind.GRID): self.grid, Key(name, Kind.CORES): size}
        return answers

    def _slots(self, cutting: Cutting, sizes: Sizes) -> dict[str, int]:
        wanted = slots_for(self.pipeline, sizes, cutting.units)
        return {name: Choices(self.pins).peek(Kind.SLOTS, name, count) for name, count in wanted.items()}

    def _ring_bytes(self, cutting: Cutting, sizes: Sizes) -> int:
        producers = {link.tensor: sizes[link.writer] for link in self.pipeline.streams}
        return sum(
            min(count, ceil_div(cutting.units, producers[name]))
            * cutting.slabs[name].tiles
            * self.kernel.tensors[name].type.data.dtype.tile_bytes
            for name, count in self._slots(cutting, sizes).items()
        )

    def _fitting(self, cutting: Cutting, searches: list[StageSearch], thorough: bool) -> PipelinePlan | None:
        """Each stage may take an equal share of the L1 that those before it have left."""
        pinned = [choices.peek(Kind.CORES, "", None) for choices in self.choices]
        least = tuple(min(cutting.units, size or 1) for size in pinned)
        room, trials, budgets = self.l1_budget - self._ring_bytes(cutting, least), list[Trial](), list[int]()
        for n, search in enumerate(searches):
            budgets.append(max(0, room) // (len(searches) - n))
            if thorough:
                search.improve(budgets[-1], stages=len(searches))
            else:
                search.start(budgets[-1], _GLANCE)
            trials.append(search.best(budgets[-1]))
            room -= trials[-1].l1_bytes
        if not self._are_in_step(trials):
            # Each stage was searched alone. The cutting is known to suit their plain plans.
            plain = [cast(Trial, search.trials.attempt({})) for search in searches]
            room += sum(trial.l1_bytes for trial in trials) - sum(trial.l1_bytes for trial in plain)
            trials = plain
        if room < 0:
            return None

        def allows(sizes: Sizes) -> bool:
            semaphores = semaphores_for(self.pipeline, sizes, cutting.units, self._slots(cutting, sizes))
            more_l1 = self._ring_bytes(cutting, sizes) - self._ring_bytes(cutting, least)
            return semaphores <= self.target.max_semaphores and more_l1 <= room

        costs = [
            (trial.estimate.cycles - self.target.compute.launch_cycles) / cutting.units for trial in trials
        ]
        balances = balanced(costs, cutting.units, math.prod(self.grid), pinned, allows)
        plan = PipelinePlan(cutting, searches, trials, budgets, balances[:_BALANCES])
        plan.cycles = self.cycles(plan, balances[0])
        return plan if math.isfinite(plan.cycles) else None

    def _are_in_step(self, trials: list[Trial]) -> bool:
        programs = [trial.program for trial in trials]
        try:
            slabs_of(self.kernel, Pipeline(programs, self.pipeline.streams, self.pipeline.overwritten))
        except CannotStream:
            return False
        return True

    def cycles(self, plan: PipelinePlan, sizes: Sizes) -> float:
        """On the engine. In a steady state, time is linear in the units."""
        units, some = plan.cutting.units, _ROUNDS * max(sizes)
        if units <= 3 * some:
            return self._time(plan, sizes, units)
        short, longer = self._time(plan, sizes, some), self._time(plan, sizes, 2 * some)
        return longer + (longer - short) * (units / some - 2) if math.isfinite(longer) else longer

    def _time(self, plan: PipelinePlan, sizes: Sizes, units: int) -> float:
        """The first `units` units."""
        kernel, programs = self.kernel.clone(), [trial.program.clone() for trial in plan.trials]
        kernel.body.block.add_ops(programs)
        for program in programs:
            for each in self.lowering.to_threads:
                each.rewrite(program)
            for loop in ops_in(program, tile.ForOp):
                if loop.variable.data == UNIT:
                    loop.count = ExprAttr(Expr.of(units))
        schedule = Schedule(self._answers(plan, sizes), self.pins.spans)
        with collect_remarks():
            joined = join(Pipeline(programs, self.pipeline.streams, []), plan.cutting.slabs, schedule)
        if is_too_long(joined):
            return math.inf
        return launched_cycles(joined, Shortening(joined, STEP_BUDGET))
