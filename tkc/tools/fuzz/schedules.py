"""Random valid schedules: other answers to the questions that lowering a kernel asks."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import takewhile
from typing import cast

from tkc.base.formats import DType, ceil_div
from tkc.base.placement import Layout, Memory, Sender, Shards, Thread
from tkc.base.schedule import Choices, Key, Kind, Schedule, Spread
from tkc.base.schedule.choices import Arrangement, Deal, Looping
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.records import Role
from tkc.dialects.tile.launches import rounds_of
from tkc.passes.base import KernelPass, schedule_of
from tkc.passes.pipeline import Plan, pipeline
from tkc.passes.plan.cuts import natural_cuts
from tkc.passes.plan.shards import following_shards
from tkc.passes.plan.space import Space
from tkc.passes.plan.trial import Lowering, Trials
from tkc.passes.tensor.choose_layouts import ChooseLayouts, key_of, moves_of, regions_in
from tkc.passes.tensor.loops.whole import sets_a_length
from tkc.passes.tensor.operands import is_shared_with_products, may_round_operands, operand_label
from tkc.passes.tensor.spills import cuts_for_length, spill, values_of
from tkc.passes.tensor.split_reductions import Reduction, parts_label
from tkc.passes.tensor.staging import cut_where_forced
from tkc.passes.tiling import Obstacle, Survey, tile_stage, try_tiling
from tkc.passes.tiling.reductions import REDUCED
from tkc.runtime.driver import Job
from tkc.tools.fuzz.builder import Dice
from tkc.tools.fuzz.streams import Answers, out_of_step, random_streams

_OPTIONS: dict[Kind, list[Hashable]] = {
    Kind.DEAL: list(Deal),
    Kind.BLOCK: [1, 2, 1, 2, 3, 4],
    Kind.SUBBLOCK: [(1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (3, 1)],
    Kind.DST: [DType.F32],
    Kind.KEEP: [False, True],
    Kind.MOVER: [Thread.READER, Thread.WRITER],
    Kind.TURNS: [False, True],
    Kind.DEPTH: [1, 2, 3],
    Kind.SENDER: list(Sender),
    Kind.LINKED: [False, True],
}
"""None of them makes a result less accurate than its precision mode allows."""


def fill_schedule(dice: Dice, job: Job, answers: Answers) -> None:
    """If the compiler fails, `answers` holds those that led there.

    Most schedules leave the planner little to decide, since its search takes longer than all the rest.
    """
    kernel = tile.kernel_of(job.module.clone())
    given = schedule_of(kernel).answers
    grid = job.options.grid or kernel.target.grid
    answers |= _for_tensors(dice, kernel, grid) | _for_loops(dice, kernel)
    kernel.schedule = ScheduleAttr(Schedule(given | answers))
    for each in takewhile(lambda each: not isinstance(each, Plan), pipeline()):
        if isinstance(each, ChooseLayouts):
            answers |= _for_regions(dice, kernel)
            kernel.schedule = ScheduleAttr(schedule_of(kernel).over(answers))
        cast(KernelPass, each).rewrite(kernel)
    answers |= {key: way for key, way in schedule_of(kernel).answers.items() if key not in given}
    wants_streams = dice.one_in(4)
    answers |= _for_values(dice, kernel, wants_streams)
    schedule = Schedule(given | answers)
    stages = cut_where_forced(kernel, schedule)
    answers |= {key: value for key, value in schedule.answers.items() if key not in given}
    if not dice.one_in(8):
        answers |= _for_temporaries(dice, tile.kernel_of(stages[0]), grid)
    if wants_streams:
        answers |= random_streams(dice, stages, Schedule(given | answers), grid)
    settled = set(answers)
    for stage in stages:
        _for_stage(dice, stage, given, answers)
    broken = out_of_step(stages, Schedule(given | answers))
    for key in [key for key in answers if key.stage in broken and key not in settled]:
        del answers[key]


def _for_loops(dice: Dice, kernel: tile.KernelOp) -> Answers:
    """Few small loops would be rolled if they were left alone."""
    nests = [ops_in(op, tile.LoopOp) for op in kernel.body.ops if isinstance(op, tile.LoopOp)]
    loops = [loop for nest in nests if not any(map(sets_a_length, nest)) for loop in nest]
    counting = (loop.variable.data for loop in loops if loop.initial and loop.blocks is None)
    return {Key("", Kind.LOOP, name): Looping.ROLLED for name in counting if not dice.one_in(3)}


def _for_tensors(dice: Dice, kernel: tile.KernelOp, grid: tuple[int, int]) -> Answers:
    answers: Answers = {}
    for name, op in kernel.tensors.items():
        if op.role.data is Role.TEMPORARY:
            continue
        if dice.one_in(6):
            answers[Key("", Kind.PLACE, name)] = _memory(dice, op, grid)
        if len(op.type.data.dims) == 1 and dice.one_in(6):
            answers[Key("", Kind.LAYOUT, name)] = dice.pick([Layout.TILED, Layout.FLAT])
        is_sharded = cast(Memory, answers.get(Key("", Kind.PLACE, name), Memory())).shards is not None
        if not is_sharded and not op.type.data.dtype.is_block_float and dice.one_in(10):
            answers[Key("", Kind.LAYOUT, name)] = Layout.ROW_MAJOR
    return answers


def _for_regions(dice: Dice, kernel: tile.KernelOp) -> Answers:
    """Each is pinned, since a later answer that names its loops would leave it as it is written. Moving one
    changes the views of its neighbours, so only one takes its shape from a view."""
    answers: Answers = {}
    for region in regions_in(kernel):
        if options := sorted({move.arrangement for move in moves_of(region)}):
            is_first = set(answers.values()) <= {Arrangement.WRITTEN}
            options = [each for each in options if is_first or each is Arrangement.FOLDED]
            answers[key_of(region)] = dice.pick([Arrangement.WRITTEN, *options])
    return answers


def _for_temporaries(dice: Dice, kernel: tile.KernelOp, grid: tuple[int, int]) -> Answers:
    twins = {second for op in kernel.body.ops for each in rounds_of(op) for _, second in each.swaps}
    return {
        Key("", Kind.PLACE, name): _memory(dice, op, grid) if dice.one_in(3) else Memory()
        for name, op in kernel.tensors.items()
        if op.role.data is Role.TEMPORARY and name not in twins
    }


def _for_values(dice: Dice, kernel: tile.KernelOp, wants_streams: bool) -> Answers:
    cuts = natural_cuts(kernel)
    answers: Answers = {key: dice.one_in(3) for key in cuts}
    for op in values_of(kernel) if may_round_operands(kernel) else ():
        if answers.get(spill(op)) and is_shared_with_products(op.results[0]) and dice.one_in(2):
            answers[Key("", Kind.SPILL, operand_label(op))] = True
    values = list(values_of(kernel))
    inputs = {name for name, op in kernel.tensors.items() if op.role.data is Role.INPUT}
    spill_every = max(16, len(values)) // (5 if wants_streams else 1)
    for op in values:
        if isinstance(op, Reduction):
            answers[Key("", Kind.SPLIT, label_of(op))] = parts = dice.pick([1, 1, 1, 1, 1, 1, 2, 3, 4, 6])
            if parts > 1:
                answers[Key("", Kind.SPILL, parts_label(label_of(op)))] = not dice.one_in(4)
        is_copied = isinstance(op, tile.LoadOp) and label_of(op) in inputs and dice.one_in(3)
        if (isinstance(op, tile.MapOp | tile.ViewOp) or is_copied) and dice.one_in(spill_every):
            answers[spill(op)] = True
    return answers | dict.fromkeys(cuts_for_length(kernel, {key: answers[key] is True for key in cuts}), True)


def _memory(dice: Dice, tensor: tile.TensorOp, grid: tuple[int, int]) -> Memory:
    if len(tensor.type.data.dims) < 2 or dice.one_in(3):
        return Memory(in_l1=True)
    (x, y), cols = grid, tensor.storage.tile_grid[-1]
    rows = tensor.storage.pages // cols
    down, across = dice.pick([(x * y, 1), (1, x * y), (y, x)])
    return Memory(True, Shards((ceil_div(rows, down), ceil_div(cols, across)), grid))


def _following_shards(stage: tile.StageOp, pins: Schedule) -> list[Answers]:
    """Random blocks would seldom lie in their cores' own shards."""
    return [dict(each) for each in following_shards(Space(Trials(stage, pins, Lowering((), (), ()))))]


def _for_stage(dice: Dice, stage: tile.StageOp, given: Answers, answers: Answers) -> None:
    """An answer may raise new questions: blocks and their spread decide what is kept and what is shared."""
    name = stage.symbol.data

    def questions() -> tuple[Survey, Answers]:
        choices = Choices(Schedule(given | answers), name)
        return tile_stage(stage, choices)[1], choices.made

    survey, usual = questions()
    is_streamed = Key(name, Kind.CORES) in answers
    following = [] if is_streamed else _following_shards(stage, Schedule(given | answers))
    if following and not dice.one_in(4):
        for key, value in dice.pick(following).items():
            answers.update({} if key in given else {key: answers.get(key, value)})
    for loop in survey.blocked:
        answers.setdefault(Key(name, Kind.BLOCK, loop), dice.pick(_OPTIONS[Kind.BLOCK]))
    if isinstance(try_tiling(stage, Choices(Schedule(given | answers), name)), Obstacle):
        # A block that spans two batches of a fused product cannot be made.
        answers |= {key: size for key, size in usual.items() if key.kind is Kind.BLOCK}
    reduced = {dim.name for op in ops_in(stage, tile.ReduceOp) for dim in op.reduced}
    if (both := sorted(reduced & survey.parallel.keys() & survey.blocked.keys())) and dice.one_in(3):
        own = Key(name, Kind.BLOCK, dice.pick(both) + REDUCED)
        answers[own] = dice.pick(_OPTIONS[Kind.BLOCK])
        if own not in questions()[1]:
            del answers[own]
    loops = dice.shuffled(list(survey.parallel))
    cut = dice.below(len(loops) + 1) if dice.one_in(3) else len(loops) // 2
    end = len(loops) - dice.one_in(6)
    apart = Spread(x=tuple(loops[:cut]), y=tuple(loops[cut:end]))
    spread = dice.pick([Spread(all=tuple(loops[:end])), apart, apart])
    if spread != Spread():
        answers.setdefault(Key(name, Kind.SPREAD), spread)
    if not is_streamed and dice.one_in(4):
        answers.setdefault(Key(name, Kind.CROSS), True)
    is_partial = dice.one_in(8)
    _, asked = questions()
    stored = {op.destination.data.symbol for op in ops_in(stage, tile.StoreOp)}
    for key in asked:
        if key.kind in _OPTIONS and key not in answers and not (is_partial and dice.one_in(2)):
            answers[key] = dice.pick([asked[key], *_OPTIONS[key.kind]])
        if key.kind is Kind.SENDER and dice.one_in(2):
            answers[key._replace(kind=Kind.BATCH)] = dice.pick([1, 2, 3, 4096])
        is_written = key.kind is Kind.DEPTH and key._replace(kind=Kind.MOVER) not in asked
        is_stored = key.kind is Kind.DEPTH and key.name in stored
        if (is_written or is_stored) and dice.one_in(2):
            answers[key._replace(kind=Kind.STRIPS)] = dice.between(2, 4)
            if dice.one_in(2):
                answers[key._replace(kind=Kind.ASSIST)] = dice.between(1, 2)
