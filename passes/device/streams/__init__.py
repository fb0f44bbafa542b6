"""`join-streams`: stages that streams join become one program, in which each has cores of its own.

Stages take consecutive cores in reading order. A ring is an ordinary sharded tensor, and several consumers
read the same slot. A producer waits for `free`, writes the slot, and increments `full` on the consumer, which
waits for that, reads, and increments `free`. A core has a semaphore for each peer, so no signal can stand in
for another. A stage that overwrites an `inout` waits for a signal from each earlier stage that reads it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tkc.base.diagnostics import Span, error
from tkc.base.formats import DType, Fidelity, ceil_div
from tkc.base.placement import STREAM, Memory
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects import dst, tile
from tkc.dialects.attributes import MemoryAttr
from tkc.dialects.base import ops_in, span_of
from tkc.dialects.records import Role
from tkc.passes.base import KernelPass, erase, remark, replace_op, schedule_of
from tkc.passes.device.streams.graph import CannotStream, Pipeline, pipelines
from tkc.passes.device.streams.merge import merge_buffers, merge_semaphores, merge_threads
from tkc.passes.device.streams.rings import Ring, settle, write_after_reading
from tkc.passes.device.streams.slabs import Slab, slab_of, units_of
from tkc.passes.device.streams.team import Team, teams_of

DEFAULT_SLOTS = 2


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
        try:
            slab_of(kernel, link, writer, reader)
        except CannotStream:
            why = f"stage `{writer.symbol.data}` could overwrite `{link.tensor}` before it has been read"
            raise CannotStream(kernel, stream, why, f"spill `{stream}`") from None
    return slabs


def teams_for(pipeline: Pipeline[tile.ProgramOp], schedule: Schedule) -> list[Team]:
    units, target = units_of(pipeline.stages[0]), tile.kernel_of(pipeline.stages[0]).target
    stages = [Choices(schedule, name) for name in pipeline.names]
    sizes = [min(units, choices.peek(Kind.CORES, "", 1)) for choices in stages]
    width, height = smallest_grid(stages, target.grid)
    if sum(sizes) > width * height:
        raise error(
            f"stages {_listed(pipeline)} need {sum(sizes)} cores at once, and the grid has {width * height}",
            _blamed(pipeline, schedule, Kind.CORES),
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
    settings = teams[0].grid, fidelity_of(programs), _dst_format(pipeline, schedule)
    signals: set[str] = set()
    for name, slab in slabs.items():
        links = [link for link in pipeline.streams if link.tensor == name]
        team, old = teams[links[0].writer], kernel.tensors[name]
        slots = min(Choices(schedule).peek(Kind.SLOTS, name, DEFAULT_SLOTS), ceil_div(units, team.size))
        ring = Ring(name, slab, slots, units, team)
        ring.connect(
            programs[links[0].writer], [(programs[to.reader], teams[to.reader]) for to in links], signals
        )
        remark(
            old, f"`{name}` goes in {units} units of {slab.tiles} tiles, through {slots} slots on each core"
        )
        replace_op(old, [tile.TensorOp(name, Role.TEMPORARY, ring.storage(old.type.data.dtype)).at(old)])
    for link in pipeline.overwritten:
        reader, writer = ((programs[n], teams[n]) for n in (link.reader, link.writer))
        write_after_reading(link.tensor, reader, writer, signals)
    semaphores = merge_semaphores(programs, kernel.target.max_semaphores)
    if len(semaphores) > kernel.target.max_semaphores:
        raise error(
            f"one of the stages {_listed(pipeline)} needs {len(semaphores)} semaphores, "
            f"and a core has {kernel.target.max_semaphores}",
            _blamed(pipeline, schedule, Kind.CORES),
            "give the stages numbers of `cores` with a large common factor, or use fewer streams",
        )
    for program in programs:
        for thread in program.threads.values():
            settle(thread, list(slabs))
    body = [
        *merge_buffers(programs, kernel.target.max_buffers),
        *semaphores,
        *merge_threads(programs, teams, units),
    ]
    joined = tile.ProgramOp(pipeline.names[-1], *settings, body, threaded=True).at(programs[-1])
    replace_op(programs[-1], [joined])
    for program in programs[:-1]:
        erase(program)
    return joined


def _listed(pipeline: Pipeline[tile.ProgramOp]) -> str:
    return ", ".join(f"`{name}`" for name in pipeline.names)


def _blamed(pipeline: Pipeline[tile.ProgramOp], schedule: Schedule, kind: Kind) -> Span | None:
    """Where the user pinned that for one of the stages, or else asked for one of the streams."""
    keys = [Key(name, kind) for name in (*pipeline.names, "")]
    keys += [Key("", Kind.PLACE, link.tensor) for link in pipeline.streams]
    return next(filter(None, map(schedule.spans.get, keys)), span_of(pipeline.stages[0]))


def fidelity_of(programs: Sequence[tile.ProgramOp]) -> Fidelity:
    """A program has one, so it is the highest that any product asks for."""
    multiplying = [program for program in programs if ops_in(program, dst.MatmulOp)] or programs
    return max((program.fidelity.data for program in multiplying), key=list(Fidelity).index)


def _dst_format(pipeline: Pipeline[tile.ProgramOp], schedule: Schedule) -> DType:
    if len({program.dst.data for program in pipeline.stages}) > 1:
        message = f"stages {_listed(pipeline)} are one program, which has one DST format"
        raise error(message, _blamed(pipeline, schedule, Kind.DST), "give them all the same `dst`")
    return pipeline.stages[0].dst.data
