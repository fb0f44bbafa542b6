"""Puts the stages of a pipeline side by side in one program: their names, their units and their threads."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from xdsl.ir import Attribute, Operation

from tkc.base.placement import Thread
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.attributes import (
    ExprAttr,
    SymbolAttr,
    WordAttr,
)
from tkc.dialects.base import Op, fresh_name, ops_in, set_label, substituted, with_accesses
from tkc.dialects.index import UNIT, Expr
from tkc.dialects.records import Access
from tkc.passes.base import take_ops
from tkc.passes.device.streams.team import Team


def merge_buffers(programs: Sequence[tile.ProgramOp], most: int) -> list[cb.BufferOp]:
    """Every core has every buffer, though it uses only its own stage's. So while there are more than `most`,
    a stage takes over a like buffer of an earlier one."""
    taken: dict[str, cb.BufferOp] = {}
    kinds: dict[str, Hashable] = {}
    excess = sum(len(cb.buffers_of(program)) for program in programs) - most
    for program in programs:
        names: dict[str, str] = {}
        for name, buffer in cb.buffers_of(program).items():
            ends = {
                (type(op), tile.thread_of(op)) for op in ops_in(program, cb.QueueOp) if op.buffer.data == name
            }
            kind = buffer.tiles, buffer.dtype, buffer.direct, frozenset(ends)
            alike = [other for other in taken if kinds[other] == kind and other not in names.values()]
            buffer.detach()
            if excess > 0 and ends and alike:
                names[name], excess = alike[0], excess - 1
                continue
            wish = f"{name}_in_{program.symbol.data.replace('.', '_')}" if name in taken else name
            names[name] = own = fresh_name(wish, taken)
            taken[own], kinds[own], buffer.symbol = buffer, kind, SymbolAttr(own)
        _rename_buffers(program, names)
    return list(taken.values())


def _rename_buffers(program: tile.ProgramOp, names: Mapping[str, str]) -> None:
    def renamed(value: Attribute) -> Attribute:
        if isinstance(value, SymbolAttr):
            return SymbolAttr(names[value.data])
        return with_accesses(value, lambda access: Access(names[access.symbol], access.index))

    for op in ops_in(program, Op)[1:]:
        other = "tensor" if isinstance(op, noc.TransferOp | noc.GatherOp) else "semaphore"
        op.properties = {key: old if key == other else renamed(old) for key, old in op.properties.items()}


def merge_semaphores(programs: Sequence[tile.ProgramOp], most: int) -> list[semaphore.DeclareOp]:
    """A semaphore counts only on the cores that wait for it. So if there are more than `most`, each stage's
    first becomes one and the same, and so on."""
    awaited = [
        list(dict.fromkeys(op.semaphore.data for op in ops_in(program, semaphore.WaitOp)))
        for program in programs
    ]
    is_short = sum(map(len, awaited)) > most
    names = {name: f"signal_{n}" if is_short else name for own in awaited for n, name in enumerate(own)}
    for op in (op for program in programs for op in program.walk()):
        if isinstance(op, semaphore.WaitOp | semaphore.IncrementOp):
            op.semaphore = SymbolAttr(names[op.semaphore.data])
    return [semaphore.DeclareOp(name) for name in dict.fromkeys(names.values())]


def merge_threads(
    programs: Sequence[tile.ProgramOp], teams: Sequence[Team], units: int
) -> list[tile.ThreadOp]:
    """Each thread has a branch for each stage, labelled with its name."""
    branches: dict[Thread, list[Operation]] = {Thread.READER: [], Thread.COMPUTE: [], Thread.WRITER: []}
    for program, team in zip(programs, teams, strict=True):
        _deal_units(program, team, units)
        for thread, op in program.threads.items():
            branch = tile.IfOp(team.is_member, take_ops(op.body.block)).at(program)
            set_label(branch, program.symbol.data)
            branches[thread].append(branch)
    return [tile.ThreadOp(thread, ops).at(programs[-1]) for thread, ops in branches.items() if ops]


def _deal_units(program: tile.ProgramOp, team: Team, units: int) -> None:
    loops = ops_in(program, tile.ForOp)
    counter = fresh_name("turn", {loop.variable.data for loop in loops})
    unit = {UNIT: Expr.of(counter) * team.size + team.first_unit if units > 1 else Expr()}
    for op in ops_in(program, Op):
        op.properties = substituted(op.properties, unit)
    for loop in loops:
        if loop.variable.data == UNIT:
            loop.variable, loop.count = WordAttr(counter), ExprAttr(team.rounds(units))
