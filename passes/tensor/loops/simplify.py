"""`simplify-loops`: takes out of the source's loops whatever needs a stage of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

from xdsl.ir import Operation, SSAValue

from tkc.base.diagnostics import KernelError, did_you_mean, error
from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.base.schedule.choices import Looping
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import enclosing, label_of, ops_in, reached, span_of, tensor_of, variables_of
from tkc.passes.base import (
    KernelPass,
    block_around,
    collect_remarks,
    outer_operands,
    producer,
    remark,
    remove_dead_values,
    schedule_of,
    users,
)
from tkc.passes.code_size import will_be_too_long
from tkc.passes.tensor.loops.predicate import has_run_time_length, run_to_the_end
from tkc.passes.tensor.loops.scans import is_recurrence
from tkc.passes.tensor.loops.stored import predates_rolling
from tkc.passes.tensor.loops.whole import copies_of_body, sets_a_length, to_whole_tensors
from tkc.passes.tensor.spills import LONGEST_STAGE, cuts_for_length
from tkc.passes.tensor.staging import forced_cuts
from tkc.passes.tensor.ties import ties_of
from tkc.passes.tiling import Obstacle, try_tiling

_MOST_UNROLLED = 256
"""Copies of a nest's body. Each may become several programs."""
_FUSED_OPS = 48
"""A loop with no more ops in all its rounds is unrolled, since its rounds may then share a stage."""

_MOST_VIEWS = 256
"""Of one value in a loop. A core has room for the code of far fewer."""

_FEW_PRODUCTS = 3
"""With more rounds of products or reductions, planning each would take long and gain little."""

_SHORT_NEST, _WIDE_VALUE = 32, 16
"""A nest of at most so many copies, with a value of at least so many tiles, is worth spreading out."""
_LONG_OP, _SPARE_CORES = 8, 8
"""From so many steps on tiles, with so many cores for each iteration, sharing an op repays a barrier."""
_LONG_ITERATION = 64
"""Steps of one op. A core takes longer over so many than a few more stages would add."""
_CARRIED_COPIES = 6
"""A carried value takes two slots, and its operands and temporaries take room beside it."""

_REASONS = {
    Looping.LOCAL: "a core can do all its rounds",
    Looping.ROLLED: "each round has work for many cores",
    Looping.UNROLLED: "it is short, carries nothing, or sets another's length",
}


@dataclass(frozen=True)
class SimplifyLoops(KernelPass):
    """What does not change with a loop moves out of it. A nest of loops is then one stage, in which nothing
    can be spilled. One that needs a spill, carries more than a core holds, would leave most cores idle or
    moves single rows is turned into ops on whole tensors. Only its longer loops that carry values stay."""

    name = "simplify-loops"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for nest in _nests(kernel):
            _hoist(nest)
        if _nests(kernel) or _pins(kernel):
            _check_pins(kernel)
            _Simplifier(kernel, may_roll=not predates_rolling(kernel, _simplified)).run()


def _simplified(kernel: tile.KernelOp, may_roll: bool) -> tile.KernelOp:
    with collect_remarks():
        _Simplifier(copy := kernel.clone(), may_roll).run()
    return copy


class _Simplifier:
    def __init__(self, kernel: tile.KernelOp, may_roll: bool) -> None:
        self.kernel, self.may_roll, self.pins = kernel, may_roll, _pins(kernel)
        self.ways = dict.fromkeys((loop.variable.data for loop in _named(kernel)), Looping.LOCAL)

    def run(self) -> None:
        kernel = self.kernel
        for nest in _nests(kernel):
            pinned = {self.pins.get(loop.variable.data) for loop in _named(nest)}
            if pinned - {None, Looping.LOCAL}:
                self.remove(nest, "the schedule says so")
            elif reason := _hindrance(nest) or (Looping.LOCAL not in pinned and self.waste(nest)):
                self.remove(nest, reason)
        # Later passes may change the shapes of the temporaries that the schedule places.
        given = schedule_of(kernel)
        own = {k: v for k, v in given.answers.items() if k.kind is not Kind.PLACE or k.name in kernel.tensors}
        while nests := _nests(kernel):
            spills = {key: answer is True for key, answer in own.items() if key.kind is Kind.SPILL}
            long = dict.fromkeys(cuts_for_length(kernel, spills), True)
            obstacle = forced_cuts(kernel, Schedule(long | own, given.spans), self.obstacle).blocked
            nest = next((each for each in nests if obstacle and label_of(each) in obstacle.loops), None)
            if nest is None or not self.remove(nest, str(obstacle)):
                break  # `plan` reports whatever is left.
        if ways := {
            Key("", Kind.LOOP, name): way for name, way in self.ways.items() if name not in self.pins
        }:
            kernel.schedule = ScheduleAttr(schedule := schedule_of(kernel).over(ways))
            schedule.reasons |= {key: _REASONS[way] for key, way in ways.items()}

    def obstacle(self, stage: tile.StageOp, choices: Choices) -> Obstacle | None:
        if not (loops := [loop for loop in ops_in(stage, tile.LoopOp) if not loop.rolled]):
            return None
        label = label_of(loops[0])
        too_long = Obstacle(label, "has more code than a core can hold", span_of(loops[0]), (label,))
        try:
            tiled = try_tiling(stage, choices)
        except RecursionError:  # Only a schedule can have kept such a body local.
            return too_long
        if isinstance(tiled, Obstacle):
            return tiled
        # The estimate of code is generous, so a schedule overrules it.
        is_open = self.may_roll and not any(loop.variable.data in self.pins for loop in loops)
        return too_long if is_open and will_be_too_long(tiled[0], self.kernel.target) else None

    def waste(self, nest: tile.LoopOp) -> str:
        loops = ops_in(nest, tile.LoopOp)
        if self.may_roll and _longest_chain(nest) > 2 * LONGEST_STAGE:
            return "its body is too long for one stage"
        if has_run_time_length(nest):
            return ""  # Anywhere else it would take the time of its greatest length.
        # A loop over blocks is the author's own tiling.
        is_tiled = any(loop.blocks is not None for loop in loops)
        if (
            not is_tiled
            and _leaves_cores_idle(nest)
            and (self.may_roll or copies_of_body(nest, (), {}) <= _SHORT_NEST)
        ):
            return "it has work for more cores than it has parallel iterations"
        if not is_tiled and self.may_roll and _has_an_op_to_share(nest):
            return "idle cores can share the work of each round"
        if not is_tiled and self.may_roll and _multiplies_single_vectors(nest):
            return "its iterations multiply one vector each by the same matrix"
        if is_tiled and self.may_roll and _has_few_long_blocks(nest):
            return "it has too few blocks for the cores, and much work in each"
        only_scans = all(loop.blocks is None and is_recurrence(loop) for loop in loops if loop.initial)
        if self.may_roll and only_scans and not any(map(sets_a_length, loops)):
            if any(map(_moves_rows, loops)):
                return "it moves single rows"
            if nest.initial and max(map(_tiles, nest.outputs)) > 1:
                return "each core can follow some of its elements"
        return ""

    def way(self, loop: tile.LoopOp) -> Looping:
        if (pinned := self.pins.get(loop.variable.data)) is not None:
            return pinned
        if not (self.may_roll and _carries(loop)) or sets_a_length(loop):
            return Looping.UNROLLED
        ops = sum(not isinstance(op, tile.ViewOp | tile.YieldOp) for op in loop.body.walk())
        is_short = loop.stop.data.constant is not None and loop.stop.data.offset * ops <= _FUSED_OPS
        # Products and reductions end a stage anyway.
        reduces = any(op.reduced for op in ops_in(loop, tile.MathOp))
        is_short &= not (reduces and loop.stop.data.offset > _FEW_PRODUCTS)
        stores_steps = ops_in(loop, tile.StoreOp) and is_recurrence(loop)
        return Looping.UNROLLED if is_short and not stores_steps else Looping.ROLLED

    def remove(self, nest: tile.LoopOp, reason: str) -> bool:
        run_to_the_end(nest, reason)
        ways = {loop.variable.data: self.way(loop) for loop in _named(nest)}
        rolled = [name for name, way in ways.items() if way is Looping.ROLLED]
        is_too_long = copies_of_body(nest, rolled, {}) > _MOST_UNROLLED
        for name in ways.keys() & self.pins.keys():
            if ways[name] is Looping.LOCAL:
                raise _refusal(self.kernel, name, f"cannot be local: {reason}")
            if ways[name] is Looping.UNROLLED and is_too_long:
                raise _refusal(self.kernel, name, f"cannot be unrolled into over {_MOST_UNROLLED} copies")
        if is_too_long:
            remark(nest, f"this loop is too long to unroll, though {reason}")
            return False
        remark(nest, f"this loop is {'spread over the grid' if rolled else 'unrolled'}: {reason}")
        to_whole_tensors(nest, rolled)
        remove_dead_values(self.kernel)
        self.ways |= ways
        return True


def _pins(kernel: tile.KernelOp) -> dict[str, Looping]:
    answers = schedule_of(kernel).answers
    return {key.name: cast(Looping, way) for key, way in answers.items() if key.kind is Kind.LOOP}


def _check_pins(kernel: tile.KernelOp) -> None:
    loops, spans = {loop.variable.data: loop for loop in _named(kernel)}, schedule_of(kernel).spans
    for name, way in _pins(kernel).items():
        if name not in loops and (span := spans.get(Key("", Kind.LOOP, name))) and span.file != "<schedule>":
            hint = did_you_mean(name, loops) or f"the choices are: {', '.join(loops) or 'none'}"
            raise error(f"there is no loop `{name}` that is outermost or carries values", span, hint)
        if name in loops and way is Looping.ROLLED:
            if not _carries(loops[name]):
                raise _refusal(
                    kernel, name, "cannot be rolled: only a `for` that counts and carries values can"
                )
            if sets_a_length(loops[name]):
                raise _refusal(kernel, name, "cannot be rolled: it sets the length of a loop inside it")


def _refusal(kernel: tile.KernelOp, name: str, problem: str) -> KernelError:
    span = schedule_of(kernel).spans.get(Key("", Kind.LOOP, name))
    return error(f"the loop `{name}` {problem}", span, "remove this from the schedule")


def _named(root: Operation) -> list[tile.LoopOp]:
    """Those that a schedule has an answer for: each nest, and the loops in it that could stay rolled."""
    loops = (op for op in ops_in(root, tile.LoopOp) if not op.rolled)
    return [loop for loop in loops if _carries(loop) or isinstance(loop.parent_op(), tile.KernelOp)]


def _carries(loop: tile.LoopOp) -> bool:
    return bool(loop.initial) and loop.blocks is None


def _hindrance(nest: tile.LoopOp) -> str:
    kernel = tile.kernel_of(nest)
    if _carried_bytes(nest) * _CARRIED_COPIES > kernel.target.l1_bytes:
        return "what it carries is too large for one core"
    if _fewest_buffers(nest) > kernel.target.max_buffers:
        return "it has more tensors than a core has buffers"
    if _has_too_many_views(nest):
        return "it takes slices of slices, which would each be computed afresh"
    is_tied = any(map(nest.is_ancestor, ties_of(kernel).stored))
    return "it compares a value with its own maximum or minimum" * is_tied


def _longest_chain(nest: tile.LoopOp) -> int:
    """Of ops. A product or a reduction counts for three, since it has a loop and steps of its own."""
    lengths: dict[Operation | None, int] = {}
    for op in ops_in(nest, tile.MathOp):
        earlier = (lengths.get(producer(value), 0) for value in op.operands)
        lengths[op] = max(earlier, default=0) + (3 if op.reduced else 1)
    return max(lengths.values(), default=0)


def _has_too_many_views(nest: tile.LoopOp) -> bool:
    """Tiling copies an op for each chain of views through which it is needed."""
    chains: dict[Operation, set[tuple[Operation, ...]]] = {}
    for op in reversed(ops_in(nest, tile.MathOp)):
        later = {chain for user in users(op.result) for chain in chains.get(user, [()])}
        chains[op] = {(op, *chain) for chain in later} if isinstance(op, tile.ViewOp) else later
        if len(later) > _MOST_VIEWS:
            return True
    return False


def _moves_rows(loop: tile.LoopOp) -> bool:
    """Whether it counts along a side of some tensor's tiles, or stores a row in a tile of its own."""
    indices = (view.index.data[-2:] for view in ops_in(loop, tile.ViewOp))
    stored = (tensor_of(store.value).dims[-2:] for store in ops_in(loop, tile.StoreOp))
    is_in_tiles = any(0 < abs(e.stride(loop.variable.data) or 0) < TILE for index in indices for e in index)
    return loop.blocks is None and (is_in_tiles or any(dims[0].is_unit for dims in stored))


def _nests(kernel: tile.KernelOp) -> list[tile.LoopOp]:
    return [op for op in kernel.body.ops if isinstance(op, tile.LoopOp) and not op.rolled]


def _hoist(loop: tile.LoopOp) -> None:
    for op in list(loop.body.ops):
        if isinstance(op, tile.LoopOp):
            _hoist(op)
    for op in list(loop.body.ops):
        if op.results and not ops_in(op, tile.StoreOp) and not _changes_with(op, loop):
            op.detach()
            block_around(loop).insert_op_before(op, loop)


def _changes_with(op: Operation, loop: tile.LoopOp) -> bool:
    inner = list(op.walk())
    blocks = {dim.name for each in inner for v in each.results for dim in tensor_of(v).dims if dim.is_block}
    is_indexed = loop.inner_variables() & blocks.union(*map(variables_of, inner))
    return bool(is_indexed) or any(loop.is_ancestor(value.owner) for value in outer_operands(op))


def _tiles(value: SSAValue) -> int:
    sizes = [TILE if dim.is_block else dim.size for dim in tensor_of(value).dims]
    return math.prod(sizes[:-2]) * math.prod(ceil_div(size, TILE) for size in sizes[-2:])


def _cores_per_iteration(nest: tile.LoopOp) -> float:
    parallel = takewhile(lambda loop: loop.parallel is not None, ops_in(nest, tile.LoopOp))
    iterations = math.prod(loop.stop.data.constant or 1 for loop in parallel)
    return math.prod(tile.kernel_of(nest).target.grid) / iterations


def _leaves_cores_idle(nest: tile.LoopOp) -> bool:
    values = (value for op in nest.walk() if not isinstance(op, tile.ViewOp) for value in op.results)
    return max(map(_tiles, values), default=0) >= _WIDE_VALUE and _cores_per_iteration(nest) >= 2


def _steps(op: tile.MapOp | tile.MatmulOp) -> int:
    """A narrow result may still take a large matrix, as in a recurrent layer with a small batch."""
    if isinstance(op, tile.MapOp) or (depth := op.reduced[0]).is_block:
        return _tiles(op.result)
    return _tiles(op.result) * ceil_div(depth.size, TILE)


def _work_in(nest: tile.LoopOp) -> list[tile.MapOp | tile.MatmulOp]:
    return [op for op in nest.walk() if isinstance(op, tile.MapOp | tile.MatmulOp)]


def _has_an_op_to_share(nest: tile.LoopOp) -> bool:
    longest = max(map(_steps, _work_in(nest)), default=0)
    return longest >= _LONG_OP and _cores_per_iteration(nest) >= _SPARE_CORES


def _multiplies_single_vectors(nest: tile.LoopOp) -> bool:
    """By one matrix, so that those of 32 iterations would cost no more than each does."""
    turns = math.ceil(1 / _cores_per_iteration(nest))
    return any(
        tensor_of(op.result).dims[side].is_unit and not nest.is_ancestor(matrix.owner)
        for op in ops_in(nest, tile.MatmulOp)
        for side, matrix in ((-2, op.rhs), (-1, op.lhs))
        if turns * _steps(op) >= _LONG_OP
    )


def _has_few_long_blocks(nest: tile.LoopOp) -> bool:
    """No result depends on a block's size, so one block of everything will do. A length that varies would
    then be the longest, and a schedule's names would be lost."""
    loops, kernel = ops_in(nest, tile.LoopOp), tile.kernel_of(nest)
    variables, pins = {loop.variable.data for loop in loops}, schedule_of(kernel)
    is_pinned = any(key.stage or key.name in variables or key.kind is Kind.SPREAD for key in pins.answers)
    if is_pinned or any(loop.stop.data.constant is None for loop in loops):
        return False

    def length(loop: tile.LoopOp) -> int:
        return ceil_div(loop.stop.data.offset, 1 if loop.blocks is None else TILE)

    parallel = list(takewhile(lambda loop: loop.parallel is not None, loops))
    serial = (
        _steps(op) * math.prod(length(each) for each in enclosing(op, tile.LoopOp) if each not in parallel)
        for op in _work_in(nest)
    )
    cores = math.prod(Choices(pins).peek(Kind.GRID, "", kernel.target.grid))
    return 2 * math.prod(map(length, parallel)) <= cores and max(serial, default=0) >= _LONG_ITERATION


def _carried_bytes(nest: tile.LoopOp) -> int:
    carried = (value for loop in ops_in(nest, tile.LoopOp) for value in loop.outputs)
    return sum(map(_tiles, carried)) * DType.F32.tile_bytes


def _fewest_buffers(nest: tile.LoopOp) -> int:
    """One for each tensor and for a block in between, and two for each carried value."""
    sources = reached(
        map(producer, outer_operands(nest)),
        lambda op: map(producer, op.operands) if isinstance(op, tile.MapOp | tile.ViewOp) else (),
    )
    tensors = sum(isinstance(op, tile.LoadOp) for op in sources) + len(ops_in(nest, tile.StoreOp))
    return 1 + tensors + 2 * sum(len(loop.outputs) for loop in ops_in(nest, tile.LoopOp))
