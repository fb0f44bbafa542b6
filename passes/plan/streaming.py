"""Turns spills into streams: those that the schedule asks for, and those that are faster than DRAM."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from tkc.backends.machine.engine.memory import arguments_of, lifetimes, map_l1, through_rounds
from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.placement import STREAM, Memory
from tkc.base.schedule import Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.attributes import MemoryAttr, ScheduleAttr
from tkc.dialects.records import Role
from tkc.passes.base import tensors_of
from tkc.passes.code_size import may_share_a_core
from tkc.passes.device.streams.graph import CannotStream, Pipeline, pipelines
from tkc.passes.plan.kernel_search import KernelSearch, Staging
from tkc.passes.plan.pipeline_search import PipelinePlan, PipelineSearch
from tkc.passes.plan.reasons import compared
from tkc.passes.plan.search import StageSearch
from tkc.passes.plan.trial import Trial
from tkc.passes.tensor.staging import in_stages

Joined = list[Pipeline[tile.StageOp]]
Ranked = list[tuple[Schedule, float | None]]

_LEAST_SHARE = 0.1
"""A stream is tried only if the trip through DRAM that it saves is this much of its stages' time."""
_WORTHWHILE = 0.95
"""And it is taken only if it needs less than this share of that time."""
_PROMISING = 1.25
"""A full search seldom gains more than this over a glance."""
_MOST_UNITS = 1 << 13
"""The proof runs every unit of a stream, so a longer one is there only if the schedule asks for it."""


def _place(name: str) -> Key:
    return Key("", Kind.PLACE, name)


def without_streams(pins: Schedule) -> Schedule:
    """The kernel is first planned with each stream as a spill."""
    answers = {key: Memory() if value == STREAM else value for key, value in pins.answers.items()}
    return Schedule(answers, pins.spans, pins.reasons)


@dataclass
class _Choice:
    search: PipelineSearch
    plan: PipelinePlan

    @property
    def streams(self) -> set[str]:
        return {link.tensor for link in self.search.pipeline.streams}


def with_streams(
    search: KernelSearch, staging: Staging, trials: Mapping[StageSearch, Trial], pins: Schedule, plans: Ranked
) -> Ranked:
    """`plans` are ranked and have no streams. The first is made of `staging` and `trials`."""
    streaming = _Streaming(search, staging, trials, pins, plans[0][0])
    try:
        streaming.obey()
    except KernelError as refusal:
        # The user may never have heard of the stages that the refusal names.
        cuts = [Diagnostic(f"`{key.name}` is spilled: {why}") for key, why in staging.forced.items()]
        first = refusal.diagnostics[0]
        raise KernelError(replace(first, notes=(*first.notes, *cuts))) from None
    is_bound = bool(streaming.chosen)
    streaming.explore()
    if staging.uncut is None:
        streaming.check_pins()
    if not streaming.chosen:
        return plans
    return [streaming.result(), *([] if is_bound else plans)][: len(plans)]


class _Streaming:
    def __init__(
        self,
        search: KernelSearch,
        staging: Staging,
        trials: Mapping[StageSearch, Trial],
        pins: Schedule,
        schedule: Schedule,
    ) -> None:
        self.search, self.staging, self.pins, self.schedule = search, staging, pins, schedule
        self.stages = {each.name: (each.found.trials, trials[each.found]) for each in staging.stages}
        looping = zip(staging.uses, staging.cut.parts, strict=True)
        fixed = (names for names, part in looping if part.rounds or part.is_update)
        self.unstreamed = {name for names in fixed for name in names}
        self.chosen: list[_Choice] = []
        self.evicted: set[str] = set()
        """The temporaries that give up their L1 to a pipeline."""

    def obey(self) -> None:
        asked = {key.name for key, value in self.pins.answers.items() if value == STREAM}
        joined = self.joined_by(asked, is_asked=True) if asked else []
        # Stages that run together change where the temporaries of later ones lie, too.
        for names in (
            [name for each in joined for name in self.live_during(each)],
            self.staging.cut.storages,
        ):
            for name in names if joined else ():
                tensor = tile.kernel_of(joined[0].stages[0]).tensors[name]
                is_open = tensor.role.data is Role.TEMPORARY and self.search.is_open(_place(name))
                if is_open and tensor.memory.data.in_l1 and not tensor.memory.data.is_stream:
                    tensor.memory = MemoryAttr(Memory())
                    self.evicted.add(name)
            if not joined or self.others_fit(joined):
                break
        for pipeline in joined:
            search = self.search_for(pipeline, joined)
            self.chosen.append(choice := _Choice(search, search.finish(search.glance())))
            for name in choice.streams:
                self.schedule.reasons[_place(name)] = (
                    "pinned" if name in asked else "it joins stages that run together"
                )

    def explore(self) -> None:
        """One temporary at a time, so that a pipeline may grow."""
        refused: dict[Hashable, str] = {}
        situations = {name: self.staging.situation(_place(name)) for name in self.candidates()}
        for name, situation in situations.items():
            alike = [_place(other) for other, its in situations.items() if its == situation]
            streams = {stream for choice in self.chosen for stream in choice.streams}
            if name in streams or self.staging.is_slight(alike):
                continue
            # What did not help in one layer of a stack will not in the next.
            if (earlier := refused.setdefault(situation, name)) != name:
                self.schedule.reasons[_place(name)] = self.schedule.reasons.get(_place(earlier), "")
                continue
            if len(refused) > self.staging.most_trials:
                break
            try:
                for pipeline in (joined := self.joined_by(streams | {name})):
                    if any(link.tensor == name for link in pipeline.streams):
                        self.consider(name, pipeline, joined)
            except KernelError:
                continue
            if any(name in choice.streams for choice in self.chosen):
                del refused[situation]

    def candidates(self) -> Iterator[str]:
        target, cut = self.search.kernel.target, self.staging.cut
        for name, storage in cut.storages.items():
            if name not in cut.arguments and not storage.memory.in_l1 and self.may_stream(name):
                using = [
                    self.stages[each.name][1] for each in self.staging.having[name] if name in each.tensors
                ]
                trip = len(using) * storage.bytes * target.clock_ghz / target.dram_peak_gb_s
                if trip >= _LEAST_SHARE * sum(trial.simulated or trial.estimate.cycles for trial in using):
                    yield name

    def may_stream(self, name: str) -> bool:
        if name in self.unstreamed:
            return False
        return self.search.is_open(_place(name)) and self.search.is_open(Key("", Kind.SPILL, name))

    def consider(self, name: str, pipeline: Pipeline[tile.StageOp], joined: Joined) -> None:
        numbers = [list(self.stages).index(stage) for stage in pipeline.names]
        if numbers[-1] - numbers[0] >= len(numbers):
            # Moving a stage out of the way would change what is in L1 while it runs.
            return
        if not self.could_join(link.tensor for link in pipeline.streams):
            return
        budgets = self.budgets(joined)
        earlier = (
            choice.search for choice in self.chosen if choice.search.pipeline.names[0] not in pipeline.names
        )
        if not self.others_fit(joined) or any(
            budgets[each.pipeline.names[0]] < each.l1_budget for each in earlier
        ):
            return
        search = self.search_for(pipeline, joined)
        plan = search.glance(1)
        if plan.cutting.units > _MOST_UNITS:
            return
        apart = self.cycles(pipeline.names)
        if plan.cycles < _PROMISING * apart:
            plan = search.finish(plan)
        if plan.cycles >= _WORTHWHILE * apart:
            reasons, key = self.schedule.reasons, _place(name)
            reasons[key] = "; ".join(
                filter(None, (reasons.get(key), compared(apart, plan.cycles, "streaming it")))
            )
            return
        choice = _Choice(search, plan)
        for stream in choice.streams.difference(*(other.streams for other in self.chosen)):
            self.schedule.reasons[_place(stream)] = compared(plan.cycles, apart, "spilling it")
        self.chosen = [*(other for other in self.chosen if not other.streams <= choice.streams), choice]

    def could_join(self, streams: Iterable[str]) -> bool:
        """Whether the code of the stages at their ends might fit one core, as a pipeline's must."""
        ends = {each.name for name in streams for each in self.staging.having[name] if name in each.tensors}
        return may_share_a_core((self.stages[end][1].program for end in ends), self.search.kernel.target)

    def joined_by(self, names: set[str], is_asked: bool = False) -> list[Pipeline[tile.StageOp]]:
        """In a copy of the kernel. Whatever else passes between a pipeline's stages is streamed too."""
        stages = in_stages(self.search.kernel, self.search.pins.over(self.staging.answers))
        kernel = tile.kernel_of(stages[0])
        kernel.schedule = ScheduleAttr(self.pins)
        for name in self.evicted:
            kernel.tensors[name].memory = MemoryAttr(Memory())
        added = set[str]()
        while True:
            for name in names:
                kernel.tensors[name].memory = MemoryAttr(STREAM)
            try:
                return [pipeline for pipeline in pipelines(kernel, stages) if pipeline.streams]
            except CannotStream as refusal:
                if not refusal.remedy or not all(map(self.may_stream, refusal.remedy)):
                    raise
                added |= (names := set(refusal.remedy))
                if not is_asked and not self.could_join(added):
                    raise

    def live_during(self, pipeline: Pipeline[tile.StageOp]) -> list[str]:
        first, last = (list(self.stages).index(pipeline.names[end]) for end in (0, -1))
        lives = lifetimes(self.staging.uses, ())
        return [name for name, life in lives.items() if life.start <= last and first < life.stop]

    def budgets(self, joined: Joined) -> dict[str, int]:
        """The L1 that each stage has, or shares with its pipeline, for buffers and rings."""
        kernel = tile.kernel_of(joined[0].stages[0])
        programs = pipelines(kernel, [op for op in kernel.body.ops if isinstance(op, tile.StageOp)])
        uses = [[name for stage in each.stages for name in tensors_of(stage)] for each in programs]
        uses = through_rounds(uses, [each.stages[0].rounds for each in programs])
        storages = {name: op.storage for name, op in kernel.tensors.items() if not op.memory.data.is_stream}
        held = map_l1(storages, arguments_of(kernel), uses, kernel.target).held
        return {
            name: self.search.l1_budget - held[n] for n, each in enumerate(programs) for name in each.names
        }

    def others_fit(self, joined: Joined) -> bool:
        budgets, inside = self.budgets(joined), {name for each in joined for name in each.names}
        return all(name in inside or trial.fits(budgets[name]) for name, (_, trial) in self.stages.items())

    def search_for(self, pipeline: Pipeline[tile.StageOp], joined: Joined) -> PipelineSearch:
        return PipelineSearch(
            pipeline, self.pins, self.budgets(joined)[pipeline.names[0]], self.search.lowering
        )

    def cycles(self, names: Collection[str]) -> float:
        """Of some stages as they are planned so far, on the engine."""
        inside = [choice for choice in self.chosen if set(choice.search.pipeline.names) <= set(names)]
        total = sum(choice.plan.cycles for choice in inside)
        for name in set(names).difference(*(choice.search.pipeline.names for choice in inside)):
            trials, trial = self.stages[name]
            trials.simulate(trial)
            total += trial.simulated or math.inf
        return total

    def check_pins(self) -> None:
        stages = {name for choice in self.chosen for name in choice.search.pipeline.names}
        streams = {name for choice in self.chosen for name in choice.streams}
        for key, span in self.pins.spans.items():
            if key.kind is Kind.SLOTS and key.name not in streams:
                raise error(
                    f"`{key.name}` has no slots, since it is not streamed", span, f"add `stream {key.name}`"
                )
            if key.kind is Kind.CORES and (key.stage not in stages if key.stage else not stages):
                help = "use `grid` to limit the cores of any other stage"
                raise error("`cores` is for a stage that makes or reads a stream", span, help)

    def result(self) -> tuple[Schedule, float | None]:
        joined = [name for choice in self.chosen for name in choice.search.pipeline.names]
        answers = {key: value for key, value in self.schedule.answers.items() if key.stage not in joined}
        reasons = {key: reason for key, reason in self.schedule.reasons.items() if key in answers}
        answers |= dict.fromkeys(map(_place, self.evicted), Memory())
        reasons |= dict.fromkeys(map(_place, self.evicted), "a pipeline needs the L1")
        for choice in self.chosen:
            own = choice.search.schedule(choice.plan)
            answers |= dict.fromkeys(map(_place, choice.streams), STREAM) | own.answers
            reasons |= {
                key: why if self.search.is_open(key) else "pinned" for key, why in own.reasons.items()
            }
        times = [choice.plan.cycles for choice in self.chosen]
        others = [trial.simulated for name, (_, trial) in self.stages.items() if name not in joined]
        total = None if None in others else sum(times) + sum(filter(None, others))
        return Schedule(answers, self.pins.spans, reasons), total
