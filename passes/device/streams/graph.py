"""Which stages run together because streams join them, and the order in which those groups are launched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, pairwise
from typing import Generic, TypeVar

from xdsl.ir import Operation

from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.base.schedule import Key, Kind
from tkc.dialects import noc, tile
from tkc.dialects.base import looked_up_in, ops_in, reached, span_of, tensor_of
from tkc.dialects.records import Role
from tkc.passes.base import producer, schedule_of

StageT = TypeVar("StageT", tile.StageOp, tile.ProgramOp)


class CannotStream(KernelError):
    """`remedy` names the temporaries that would have to be streamed as well, if that could help."""

    def __init__(
        self, kernel: tile.KernelOp, name: str, why: str, help: str, remedy: Iterable[str] = ()
    ) -> None:
        span = schedule_of(kernel).spans.get(Key("", Kind.PLACE, name)) or span_of(kernel.tensors[name])
        super().__init__(Diagnostic(f"`{name}` cannot be streamed: {why}", span, help))
        self.why, self.remedy = why, frozenset(remedy)


def tensor_uses(stage: Operation) -> Iterator[tuple[Operation, str, bool]]:
    """At any level of the IR: each op that touches a tensor, the tensor, and whether it writes."""
    for op in stage.walk():
        match op:
            case tile.LoadOp():
                yield op, op.tensor.data, False
            case tile.ReadOp() | tile.ReadElementsOp():
                yield op, op.source.data.symbol, False
            case tile.StoreOp() | tile.WriteOp():
                yield op, op.destination.data.symbol, True
            case noc.TransferOp() | noc.GatherOp():
                yield op, op.tensor.data.symbol, isinstance(op, noc.WriteOp)
            case _:
                pass


def reads_of(stage: Operation) -> list[str]:
    return list(dict.fromkeys(name for _, name, writes in tensor_uses(stage) if not writes))


def writes_of(stage: Operation) -> list[str]:
    return list(dict.fromkeys(name for _, name, writes in tensor_uses(stage) if writes))


@dataclass(frozen=True)
class Link:
    """A tensor with the stage that writes it and one that reads it, by their places in a pipeline."""

    tensor: str
    writer: int
    reader: int


@dataclass(frozen=True)
class Pipeline(Generic[StageT]):
    """The stages of one launch, producers first."""

    stages: list[StageT]
    streams: list[Link]
    overwritten: list[Link]
    """The `inout` tensors that one stage reads and a later one writes."""

    @property
    def names(self) -> list[str]:
        return [stage.symbol.data for stage in self.stages]

    def between(self, first: int, last: int) -> list[int]:
        """The other stages on the paths from one to another."""
        inner = range(first + 1, last)
        return [n for n in inner if self.feeds(first, n) and self.feeds(n, last)]

    def feeds(self, first: int, last: int) -> bool:
        reached = {first}
        for link in sorted(self.streams, key=lambda link: link.writer):
            if link.writer in reached:
                reached.add(link.reader)
        return last in reached


def pipelines(kernel: tile.KernelOp, stages: Sequence[StageT]) -> list[Pipeline[StageT]]:
    """In launch order, which is the stages' own as far as streams allow. A stage with no stream is alone."""
    reads = [{*reads_of(each), *looked_up_in(each)} for each in stages]
    writes = [set(writes_of(each)) for each in stages]
    streams = _streams(kernel, stages, reads, writes)
    group = list(range(len(stages)))
    for link in streams:
        joined = group[link.writer], group[link.reader]
        group = [min(joined) if number in joined else number for number in group]

    def refusal(number: int, names: Iterable[str]) -> CannotStream:
        stream = next(link.tensor for link in streams if group[link.writer] == number)
        blocking = sorted(set(names) - {link.tensor for link in streams})
        listed = ", ".join(f"`{name}`" for name in blocking)
        could = [name for name in blocking if kernel.tensors[name].role.data is Role.TEMPORARY]
        why = f"its stages run at the same time, but one of them must wait for {listed} from another"
        help = f"stream {listed} as well, or spill `{stream}`" if could == blocking else f"spill `{stream}`"
        return CannotStream(kernel, stream, why, help, could)

    waits: dict[int, dict[int, set[str]]] = {number: {} for number in group}
    overwritten: list[Link] = []
    for early, late in combinations(range(len(stages)), 2):
        made, reused = writes[early] & (reads[late] | writes[late]), reads[early] & writes[late]
        if group[early] == group[late]:
            if made - {link.tensor for link in streams}:
                raise refusal(group[late], made)
            overwritten += [Link(name, late, early) for name in sorted(reused)]
        elif made or reused or stages[early].rounds or stages[late].rounds:
            # Nothing passes a loop's stages, which must stay neighbours.
            waits[group[late]].setdefault(group[early], set()).update(made, reused)
    sorter = TopologicalSorter(waits)
    try:
        sorter.prepare()
    except CycleError as failure:
        cycle: list[int] = failure.args[1]
        names = (name for early, late in pairwise(cycle) for name in waits[late][early])
        raise refusal(next(number for number in cycle if group.count(number) > 1), names) from None

    order, ready = list[int](), set[int]()
    while ready := ready.union(sorter.get_ready()):
        order.append(first := min(ready))
        ready.remove(first)
        sorter.done(first)
    return [
        _pipeline(stages, [n for n, g in enumerate(group) if g == each], streams, overwritten)
        for each in order
    ]


def _streams(
    kernel: tile.KernelOp, stages: Sequence[StageT], reads: list[set[str]], writes: list[set[str]]
) -> list[Link]:
    links: list[Link] = []
    swapped = {name for stage in stages for each in stage.rounds for pair in each.swaps for name in pair}
    for name, tensor in kernel.tensors.items():
        if not tensor.memory.data.is_stream or tensor.memory.data.shards:
            continue
        if tensor.role.data is not Role.TEMPORARY:
            raise CannotStream(
                kernel, name, "it is an argument of the kernel", "stream a value between two steps"
            )
        writers = [n for n in range(len(stages)) if name in writes[n]]
        readers = [n for n in range(len(stages)) if name in reads[n]]
        if name in swapped or any(stages[n].rounds for n in (*writers, *readers)):
            raise CannotStream(kernel, name, "a rolled loop makes or reads it", f"spill `{name}`")
        if any(_chooses_tiles(stages[n], name) for n in (*writers, *readers)):
            why = "a stage that makes or reads it chooses its tiles at run time"
            raise CannotStream(kernel, name, why, f"spill `{name}`")
        if readers and (len(writers) != 1 or readers[0] <= writers[0]):
            raise CannotStream(kernel, name, "no one stage makes all of it", f"spill `{name}`")
        links += [Link(name, writers[0], reader) for reader in readers]
    return links


def _chooses_tiles(stage: Operation, stream: str) -> bool:
    """The two ends of a stream must know from the start which tiles pass, and in what order."""
    if stream in looked_up_in(stage):
        return True
    if ops_in(stage, tile.LoadOp):
        gathers = ops_in(stage, tile.GatherOp)
        tables = (producer(op.table) for op in gathers if len(tensor_of(op.table).dims) > len(op.indices) + 1)
        behind = reached(list(tables), lambda op: map(producer, op.operands) if op else ())
        is_table = any(isinstance(op, tile.LoadOp) and op.tensor.data == stream for op in behind)
        return is_table or bool(ops_in(stage, tile.ScatterOp) or looked_up_in(stage))
    return any(looked_up_in(op) for op, name, writes in tensor_uses(stage) if writes or name == stream)


def _pipeline(
    stages: Sequence[StageT], members: list[int], streams: list[Link], overwritten: list[Link]
) -> Pipeline[StageT]:
    def own(links: list[Link]) -> list[Link]:
        inside = (link for link in links if link.writer in members)
        return [Link(link.tensor, members.index(link.writer), members.index(link.reader)) for link in inside]

    return Pipeline([stages[n] for n in members], own(streams), own(overwritten))
