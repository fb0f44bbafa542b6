"""Gets loops ready for the reverse sweep, and keeps what their rounds compute for those that undo them."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.diagnostics import KernelError
from tkc.dialects import tile
from tkc.dialects.base import Names, enclosing, ops_in
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop
from tkc.dialects.builder.indexing import Entries, expanded
from tkc.dialects.builder.values import ALL, Argument, Cut, Dims, Position, first_of
from tkc.dialects.index import along
from tkc.dialects.numbers import ONE, Number
from tkc.frontends.tk import stores
from tkc.frontends.tk.stores import Deferred

Moves = Mapping[str, Position]
"""For each loop's variable, what stands for it in the loop that undoes that one."""


def loop_of(op: tile.LoopOp) -> Loop:
    return tile.written_of(op).form


def entries_of(x: Value) -> Entries:
    """As written, if it is a part of a tensor or a function of loops' variables."""
    is_position = isinstance(x.op, tile.IotaOp) and not x.dims
    return (x.written.form,) if is_position else x.written.form if x.written.what == "index" else ()


def positions_in(entries: Entries) -> list[Position]:
    parts = (
        part for each in entries for part in ((each.start, each.stop) if isinstance(each, Cut) else [each])
    )
    return [part for part in parts if isinstance(part, Position)]


def moved(entry: Argument, moves: Moves) -> Argument:
    if isinstance(entry, Cut):
        return Cut(moved(entry.start, moves), moved(entry.stop, moves), entry.step)
    if not isinstance(entry, Position):
        return entry
    text = re.sub(
        r"\w+", lambda word: f"({moves[word[0]].text})" if word[0] in moves else word[0], entry.text
    )
    return replace(
        entry, expr=entry.expr.substitute({name: each.expr for name, each in moves.items()}), text=text
    )


@contextmanager
def verbatim(b: Builder, place: InsertPoint | None = None) -> Generator[None]:
    """New ops stay as they are written, and go to `place`."""
    simplify, cursor = b.simplify, b.cursor.insertion_point
    b.simplify, b.cursor.insertion_point = (lambda x: x), place or cursor
    try:
        yield
    finally:
        b.simplify, b.cursor.insertion_point = simplify, cursor


def hoist(b: Builder) -> None:
    """What every round computes alike goes before its loop."""
    for loop in reversed(ops_in(b.kernel, tile.LoopOp)):
        for op in [op for op in loop.body.ops if isinstance(op, tile.MathOp)]:
            x = b.value(op.result)
            words = {word for each in positions_in(entries_of(x)) for word in re.findall(r"\w+", each.text)}
            is_fixed = not any(loop.body.is_ancestor(each.owner) for each in op.operands)
            if is_fixed and loop.variable.data not in words and x.written.what != "piece":
                op.detach()
                Rewriter.insert_op(op, InsertPoint.before(loop))


def gather_shared_reads(b: Builder) -> None:
    """A part that one round alone reads has its gradient stored there. Any other becomes a gather."""
    for op in ops_in(b.kernel, tile.ViewOp):
        if not positions_in(entries := entries_of(x := b.value(op.result))):
            continue
        with verbatim(b, InsertPoint.before(op)):
            b.span, b.owner = x.written.span, x.written.owner
            if not _is_read_once(x.operands[0], entries):
                gathered = _gathered(x.operands[0], entries, x.dims)
                gathered.name(x.written.variable, x.written.depth)
                Rewriter.replace_op(op, [], [gathered.ssa])


def _is_read_once(source: Value, entries: Entries) -> bool:
    b = source.builder
    try:
        stores.place(b, "", b.select(source.dims, entries), b.loops)
    except KernelError:
        return False
    return source.op is not None and source.op.parent_op() is b.kernel


def _gathered(x: Value, entries: Entries, dims: Dims) -> Value:
    b, kept, sizes = x.builder, list[Argument](), iter(dims)
    for entry in expanded(entries, len(x.dims)):
        before, dim = (
            [ALL] * (len(kept) - kept.count(None)),
            next(sizes) if isinstance(entry, Cut | None) else None,
        )
        if isinstance(entry, Position):
            x = b.index(x, [*before, b.tensor(entry)])
        elif isinstance(entry, Cut) and isinstance(entry.start, Position) and dim:
            steps = b.iota(along(0), (dim,))
            x = b.index(
                x, [*before, (steps * entry.step if isinstance(entry.step, Number) else steps) + entry.start]
            )
            kept.append(ALL)
        else:
            kept.append(replace(entry, stop=first_of(entry.stop)) if isinstance(entry, Cut) else entry)
    return b.index(x, kept)


class Rounds:
    """New loops, and stores in loops, under names of their own."""

    def __init__(self, b: Builder) -> None:
        stored = (op.destination.data.symbol for op in ops_in(b.kernel, tile.StoreOp))
        variables = (op.variable.data for op in ops_in(b.kernel, tile.LoopOp))
        self.b, self._names = b, Names([*b.kernel.tensors, *b.kernel.parameters, *stored, *variables])

    def like(self, op: tile.LoopOp, suffix: str) -> tuple[Loop, Position]:
        """A loop that is as long, and what stands in it for the old one's variable. If the old one carries
        anything, that counts down."""
        old = loop_of(op)
        new = replace(old, variable=self._names.fresh(f"{old.variable}_{suffix}"), is_parallel=False)
        step = Position.of(new.variable)
        if not op.initial:
            return new, step
        last = old.extent.number - ONE
        return new, Position(step.expr * -1 + int(last), f"{last} - {step.text}", last)

    def store(self, dims: Dims, entries: Entries, value: Value) -> Deferred:
        with verbatim(self.b):
            return stores.defer_at(self.b, self._names.fresh(f"{self.b.owner}.stored"), dims, entries, value)

    def tapes(self, nest: tile.LoopOp) -> dict[Value, Value]:
        """What each round starts from and each inner loop ends with, stacked along an axis for each loop."""
        b, found = self.b, dict[Value, Value]()
        for op in ops_in(nest, tile.LoopOp):
            places = [(each, InsertPoint.at_start(op.body.block)) for each in op.body.block.args]
            for n, (ssa, place) in enumerate(
                places + [(each, InsertPoint.after(op)) for each in op.outputs if op is not nest]
            ):
                x, b.owner = b.value(ssa), f"{places[n % len(places)][0].name_hint or 'value'}_rounds"
                with verbatim(b, place):
                    dims = (*(each.extent for each in b.loops), *x.dims)
                    deferred = self.store(dims, [Position.of(each.variable) for each in b.loops], x)
                found[x] = stores.read_back(b, b.zeros(dims, x.kind), deferred)
                found[x].name(b.owner, 0)
        return found

    def cleared(self, x: Value, store: tile.StoreOp) -> Value:
        """`x`, with zeros wherever the store goes."""
        b = self.b

        def within(loops: Sequence[tile.LoopOp], moves: Moves) -> Deferred:
            if not loops:
                entries = [moved(each, moves) for each in tile.written_of(store).form]
                return self.store(x.dims, entries, b.tensor(0.0))
            loop, step = self.like(loops[0], "clear")
            with b.inside(loop, [], []):
                deferred = within(loops[1:], {**moves, loops[0].variable.data: step})
                b.carry([])
            return deferred

        owner, deferred = b.owner, within(enclosing(store, tile.LoopOp), {})
        b.owner = owner
        return stores.read_back(b, x, deferred)
