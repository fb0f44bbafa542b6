"""`join-streams`: stages that streams join become one program, in which each has cores of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, Operation

from tkc.diagnostics import error
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.attributes import (
    AccessAttr,
    AccessesAttr,
    ConditionsAttr,
    ExprAttr,
    IndexAttr,
    MemoryAttr,
    SymbolAttr,
    WordAttr,
)
from tkc.dialects.base import Op, ops_in, set_label, span_of
from tkc.dialects.index import UNIT, Condition, Expr
from tkc.dialects.records import Access, Role
from tkc.formats import DType, Fidelity, ceil_div
from tkc.passes.base import KernelPass, erase, fresh_name, remark, replace_op, schedule_of, take_ops
from tkc.passes.streams.graph import CannotStream, Pipeline, pipelines
from tkc.passes.streams.rings import Ring, settle
from tkc.passes.streams.slabs import Slab, slab_of, units_of
from tkc.passes.streams.team import Team, teams_of
from tkc.placement import STREAM, Memory, Thread
from tkc.schedule import Choices, Kind, Schedule

DEFAULT_SLOTS = 2

_THREADS = Thread.READER, Thread.COMPUTE, Thread.WRITER


@dataclass(frozen=True)
class JoinStreams(KernelPass):
    """Each stage comes in as one core's loop over the same units. Its cores take the units in turn, and each
    streamed tensor shrinks to a ring in its producers' L1, from which the consumers read.

    Doing unit 0 in every stage, then unit 1 and so on, never blocks. So no graph can deadlock, however its
    paths reconverge and however few slots its rings have.
    """

    name = "join-streams"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        if not any(op.memory.data == STREAM for op in kernel.tensors.values()):
            return
        if any(program.threaded is None for program in kernel.programs):
            raise error(
                "streams join programs that have threads", span_of(kernel), "run `split-threads` first"
            )
        for pipeline in pipelines(kernel, kernel.programs):
            program = pipeline.stages[0]
            if pipeline.streams:
                program = join(pipeline, slabs_of(kernel, pipeline), schedule_of(kernel))
            program.detach()
            kernel.body.block.add_op(program)
        for op in kernel.tensors.values():
            if op.memory.data == STREAM and kernel.programs:
                # Tiling found that nothing reads it.
                op.memory = MemoryAttr(Memory())


def slabs_of(kernel: tile.KernelOp, pipeline: Pipeline[tile.ProgramOp]) -> dict[str, Slab]:
    """The slab of each stream. Raises CannotStream if the stages do not work through their units in step."""
    programs, stream = pipeline.stages, pipeline.streams[0].tensor
    slabs = {
        link.tensor: slab_of(kernel, link, programs[link.writer], programs[link.reader])
        for link in pipeline.streams
    }
    for link in pipeline.overwritten:
        writer, reader = programs[link.writer], programs[link.reader]
        why = f"stage `{writer.symbol.data}` could overwrite `{link.tensor}` before it has been read"
        refusal = CannotStream(kernel, stream, why, f"spill `{stream}`")
        if not pipeline.feeds(link.reader, link.writer):
            raise refusal
        try:
            slab_of(kernel, link, writer, reader)
        except CannotStream:
            raise refusal from None
    return slabs


def teams_for(pipeline: Pipeline[tile.ProgramOp], schedule: Schedule) -> list[Team]:
    units, target = units_of(pipeline.stages[0]), tile.kernel_of(pipeline.stages[0]).target
    stages = [Choices(schedule, name) for name in pipeline.names]
    sizes = [min(units, choices.peek(Kind.CORES, "", 1)) for choices in stages]
    width, height = smallest_grid(stages, target.grid)
    if sum(sizes) > width * height:
        spans = (choices.span(kind) for kind in (Kind.CORES, Kind.GRID) for choices in stages)
        raise error(
            f"stages {_listed(pipeline)} need {sum(sizes)} cores at once, and the grid has {width * height}",
            next(filter(None, spans), span_of(pipeline.stages[0])),
            "use a larger grid, fewer `cores` or fewer streams",
        )
    return teams_of(sizes, width)


def smallest_grid(stages: Sequence[Choices], default: tuple[int, int]) -> tuple[int, int]:
    """The cores that every one of the stages may use."""
    widths, heights = zip(*(choices.peek(Kind.GRID, "", default) for choices in stages), strict=True)
    return min(widths), min(heights)


def join(pipeline: Pipeline[tile.ProgramOp], slabs: Mapping[str, Slab], schedule: Schedule) -> tile.ProgramOp:
    """Replaces the pipeline's programs, in their kernel, by one."""
    programs = pipeline.stages
    kernel, units = tile.kernel_of(programs[0]), units_of(programs[0])
    teams = teams_for(pipeline, schedule)
    settings = teams[0].grid, _fidelity(programs), _dst_format(pipeline, schedule)
    semaphores: list[str] = []

    def declare(wish: str) -> str:
        semaphores.append(fresh_name(wish.replace(".", "_"), semaphores))
        return semaphores[-1]

    for name, slab in slabs.items():
        links = [link for link in pipeline.streams if link.tensor == name]
        team, old = teams[links[0].writer], kernel.tensors[name]
        slots = min(Choices(schedule).peek(Kind.SLOTS, name, DEFAULT_SLOTS), ceil_div(units, team.size))
        ring = Ring(name, slab, slots, units, team)
        ring.connect(
            programs[links[0].writer], [(programs[to.reader], teams[to.reader]) for to in links], declare
        )
        remark(
            old, f"`{name}` goes in {units} units of {slab.tiles} tiles, through {slots} slots on each core"
        )
        replace_op(old, [tile.TensorOp(name, Role.TEMPORARY, ring.storage(old.type.data.dtype)).at(old)])
    if len(semaphores) > kernel.target.max_semaphores:
        spans = (Choices(schedule, name).span(Kind.CORES) for name in pipeline.names)
        raise error(
            f"stages {_listed(pipeline)} need {len(semaphores)} semaphores between them, "
            f"and a core has {kernel.target.max_semaphores}",
            next(filter(None, spans), span_of(programs[0])),
            "give the stages numbers of `cores` with a large common factor, or use fewer streams",
        )

    buffers: dict[str, cb.BufferOp] = {}
    branches: dict[Thread, list[Operation]] = {thread: [] for thread in _THREADS}
    for program, team in zip(programs, teams, strict=True):
        _take_buffers(program, buffers)
        _deal_units(program, team, units)
        for thread, op in program.threads.items():
            settle(op, list(slabs))
            branch = tile.IfOp(team.is_member, take_ops(op.body.block)).at(program)
            set_label(branch, program.symbol.data)
            branches[thread].append(branch)
    threads = [tile.ThreadOp(thread, ops).at(programs[-1]) for thread, ops in branches.items() if ops]
    body = [*buffers.values(), *map(semaphore.DeclareOp, semaphores), *threads]
    joined = tile.ProgramOp(pipeline.names[-1], *settings, body, threaded=True).at(programs[-1])
    replace_op(programs[-1], [joined])
    for program in programs[:-1]:
        erase(program)
    return joined


def _listed(pipeline: Pipeline[tile.ProgramOp]) -> str:
    return ", ".join(f"`{name}`" for name in pipeline.names)


def _fidelity(programs: Sequence[tile.ProgramOp]) -> Fidelity:
    """A program has one, so it is the highest that any product asks for."""
    multiplying = [program for program in programs if ops_in(program, dst.MatmulOp)] or programs
    return max((program.fidelity.data for program in multiplying), key=list(Fidelity).index)


def _dst_format(pipeline: Pipeline[tile.ProgramOp], schedule: Schedule) -> DType:
    if len({program.dst.data for program in pipeline.stages}) > 1:
        spans = (Choices(schedule, name).span(Kind.DST) for name in pipeline.names)
        message = f"stages {_listed(pipeline)} are one program, which has one DST format"
        raise error(message, next(filter(None, spans), None), "give them all the same `dst`")
    return pipeline.stages[0].dst.data


def _take_buffers(program: tile.ProgramOp, taken: dict[str, cb.BufferOp]) -> None:
    """A buffer whose name an earlier stage has is called after its stage too."""
    names: dict[str, str] = {}
    for name, buffer in cb.buffers_of(program).items():
        wish = f"{name}_in_{program.symbol.data.replace('.', '_')}" if name in taken else name
        names[name] = fresh_name(wish, taken)
        taken[names[name]], buffer.symbol = buffer, SymbolAttr(names[name])
        buffer.detach()

    def renamed(value: Attribute) -> Attribute:
        if isinstance(value, SymbolAttr):
            return SymbolAttr(names[value.data])
        return _with_accesses(value, lambda access: Access(names[access.symbol], access.index))

    for op in ops_in(program, Op)[1:]:
        others = {"tensor"} if isinstance(op, noc.TransferOp | noc.GatherOp) else {"semaphore"}
        op.properties = {key: old if key in others else renamed(old) for key, old in op.properties.items()}


def _deal_units(program: tile.ProgramOp, team: Team, units: int) -> None:
    loops = ops_in(program, tile.ForOp)
    counter = fresh_name("turn", {loop.variable.data for loop in loops})
    unit = {UNIT: Expr.of(counter) * team.size + team.first_unit if units > 1 else Expr()}
    for op in ops_in(program, Op):
        op.properties = {key: _substituted(old, unit) for key, old in op.properties.items()}
    for loop in loops:
        if loop.variable.data == UNIT:
            loop.variable, loop.count = WordAttr(counter), ExprAttr(team.rounds(units))


def _substituted(value: Attribute, values: Mapping[str, Expr]) -> Attribute:
    def each(index: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(expr.substitute(values) for expr in index)

    if isinstance(value, ExprAttr):
        return ExprAttr(value.data.substitute(values))
    if isinstance(value, IndexAttr):
        return IndexAttr(each(value.data))
    if isinstance(value, ConditionsAttr):
        return ConditionsAttr(
            tuple(
                Condition(c.lhs.substitute(values), c.relation, c.rhs.substitute(values)) for c in value.data
            )
        )
    return _with_accesses(value, lambda access: Access(access.symbol, each(access.index)))


def _with_accesses(value: Attribute, change: Callable[[Access], Access]) -> Attribute:
    if isinstance(value, AccessesAttr):
        return AccessesAttr(tuple(map(change, value.data)))
    return AccessAttr(change(value.data)) if isinstance(value, AccessAttr) else value
