"""The reverse sweep. Each op gives its own derivative, and a loop becomes one that undoes its rounds."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from xdsl.ir import Block, SSAValue

from tkc.base.diagnostics import KernelError
from tkc.dialects import tile
from tkc.dialects.base import enclosing, ops_in, reached
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import Position
from tkc.dialects.derivatives import flat
from tkc.dialects.numbers import Kind
from tkc.frontends.grad.algebra import RULES, accumulate
from tkc.frontends.grad.rounds import (
    Moves,
    Rounds,
    entries_of,
    gather_shared_reads,
    hoist,
    moved,
    positions_in,
    verbatim,
)
from tkc.frontends.grad.shifts import cancels
from tkc.frontends.tk import stores
from tkc.frontends.tk.printer import names_of
from tkc.passes.tensor.canonicalise.cleanup import Merge
from tkc.passes.tensor.canonicalise.patterns import Rules

Shares = defaultdict[Value, list[Value]]
"""The terms of each value's gradient."""


def sweep(b: Builder, seeds: Mapping[str, Value], wrt: Collection[str]) -> dict[str, Value]:
    """Adds the ops that give the gradients of the inputs `wrt`, from those of the results, all by name."""
    hoist(b)
    gather_shared_reads(b)
    Rules(b, [merge := Merge(as_written=True)]).sweep()
    inputs, results = b.inputs, {name: x for name, x in b.results.items() if name in seeds}
    shares = Shares(list)
    for name, result in results.items():
        shares[result].append(seeds[name])
    with Rules(b, [merge, *RULES]).on_new_ops():
        _Sweep(b, list(results.values()), wrt).undo(_Round(b.kernel.body.block, shares))
        names = names_of(b.values)
        for x in (inputs[name] for name in wrt if shares[inputs[name]]):
            shares[x] = [_total(x, shares[x], names[x])]
    return {name: (shares[inputs[name]] or [b.tensor(0.0)])[0] for name in wrt}


def _total(x: Value, terms: list[Value], name: str) -> Value:
    x.builder.span, x.builder.owner = x.written.span, f"d_{name}"
    g = reduce(accumulate, terms)
    g.name(x.builder.owner, 0 if x.written.variable else math.inf)
    return g


@dataclass
class _Round:
    """A block of the forward kernel, as it is being undone."""

    block: Block
    shares: Shares
    copies: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    """The values of this round and those around it, computed again."""
    moves: Moves = field(default_factory=dict[str, Position])


class _Sweep:
    def __init__(self, b: Builder, results: list[Value], wrt: Collection[str]) -> None:
        self.b, self.wrt, self.rounds = b, wrt, Rounds(b)
        self.stores = {op.destination.data.symbol: op for op in ops_in(b.kernel, tile.StoreOp)}
        needed = reached(results, self.sources)
        order = [x for x in b.values_within(b.kernel) if x in needed]
        self.names, self.active = names_of(order), self.depending(order, results)
        self.tapes: dict[Value, Value] = {}
        self.of_stores: dict[tile.StoreOp, Value] = {}
        """The gradient of the tensor that each store in a loop goes to."""
        self.of_parts: list[tuple[Value, stores.Deferred]] = []
        """The gradients of the parts of tensors that the rounds read."""

    def sources(self, x: Value) -> list[Value]:
        if x.written.what == "stored":
            return [x.operands[0], self.b.value(self.stores[x.written.form.symbol].value)]
        loop = x.op or x.ssa.owner.parent_op()
        if not isinstance(loop, tile.LoopOp):
            return x.operands
        groups = zip(loop.initial, tile.yielded(loop.body), loop.body.block.args, loop.outputs, strict=True)
        return next([self.b.value(each) for each in group[:3]] for group in groups if x.ssa in group[2:])

    def depending(self, order: list[Value], results: list[Value]) -> set[Value]:
        """The floats that change with the inputs."""
        inputs, sources = self.b.inputs, {x: self.sources(x) for x in order}
        active = {inputs[name] for name in self.wrt} & sources.keys()
        carried = (each for x in order if x.written.what in ("loop", "stored") for each in sources[x])
        ends = [*results, *carried]
        idle = {x for x in order if x.kind is not Kind.FLOAT or _is_flat(x) or cancels(x, order, ends)}
        while True:
            count = len(active)
            for x in (x for x in order if x not in idle and not active.isdisjoint(sources[x])):
                active.add(x)
            if len(active) == count:
                return active

    def undo(self, round: _Round) -> None:
        b = self.b
        for op in reversed(list(round.block.ops)):
            if isinstance(op, tile.LoopOp):
                self.loop(op, round)
            elif isinstance(op, tile.StoreOp) and op in self.of_stores:
                entries = [moved(each, round.moves) for each in tile.written_of(op).form]
                b.span, b.owner = tile.written_of(op).span, f"d_{tile.written_of(op).owner}"
                round.shares[b.value(op.value)].append(b.index(self.of_stores[op], entries))
            elif (
                isinstance(op, tile.MathOp)
                and op.operands
                and round.shares[x := b.value(op.result)]
                and x in self.active
            ):
                self.pass_back(x, _total(x, round.shares[x], self.names[x]), round)

    def pass_back(self, x: Value, g: Value, round: _Round) -> None:
        b, copy = self.b, self.b.value(round.copies.get(x.ssa, x.ssa))
        if x.written.what == "stored":
            store, base = self.stores[x.written.form.symbol], x.operands[0]
            self.of_stores[store] = b.broadcast(g, x.dims)
            if base in self.active:
                round.shares[base].insert(0, self.rounds.cleared(self.of_stores[store], store))
        elif positions_in(entries := entries_of(copy)):
            self.of_parts.append((x.operands[0], self.rounds.store(x.operands[0].dims, entries, g)))
        else:
            for operand in dict.fromkeys(each for each in reversed(x.operands) if each in self.active):
                places = [n for n, each in enumerate(x.operands) if each == operand]
                if parts := self.derivatives(copy, g, places):
                    round.shares[operand].insert(0, reduce(accumulate, parts))

    def derivatives(self, x: Value, g: Value, places: list[int]) -> list[Value]:
        assert isinstance(x.op, tile.MathOp)
        b = self.b
        try:
            return [part for n in places if (part := x.op.derivative(b, g, n)) is not None]
        except KernelError as failure:
            (fault,), sources = failure.diagnostics, b.behind([x.operands[places[0]]])
            others = [name for name in self.wrt if b.inputs[name] not in sources]
            help = f"leave it out with `--wrt {','.join(others)}`, or {fault.help}" if others else fault.help
            raise KernelError(replace(fault, help=help)) from None

    def loop(self, op: tile.LoopOp, outer: _Round) -> None:
        """It carries the gradients of what the old one carried, and the sums of those of what it read."""
        b, is_outermost = self.b, not enclosing(op, tile.LoopOp)
        carried = [n for n, each in enumerate(op.body.block.args) if b.value(each) in self.active]
        lasts = [outer.shares[b.value(op.outputs[n])] for n in carried]
        if not any(lasts) and self.of_stores.keys().isdisjoint(ops_in(op, tile.StoreOp)):
            return
        b.span = tile.written_of(op).span
        self.tapes |= self.rounds.tapes(op) if is_outermost else {}
        states, read = (
            [b.value(op.body.block.args[n]) for n in carried],
            [x for x in b.read_in(op) if x in self.active],
        )
        ends = [
            _total(x, terms, self.names[x]) if terms else b.tensor(0.0)
            for x, terms in zip(states, lasts, strict=True)
        ]
        firsts = [b.broadcast(g, x.dims) for g, x in zip(ends, states, strict=True)] + [
            b.zeros(x.dims) for x in read
        ]
        loop, step = self.rounds.like(op, "back")
        round = _Round(
            op.body.block, Shares(list), dict(outer.copies), {**outer.moves, op.variable.data: step}
        )
        with b.inside(loop, firsts, [typed(x.dims, Kind.FLOAT) for x in (*states, *read)]) as new:
            given = [b.value(each) for each in new.body.block.args]
            for each, x in zip(given, (*states, *read), strict=True):
                each.ssa.name_hint = f"d_{self.names[x]}"
            self.compute_again(round)
            for n, g in zip(carried, given, strict=False):
                round.shares[b.value(tile.yielded(op.body)[n])].append(g)
            self.undo(round)
            following = [_total(x, round.shares[x] or [b.tensor(0.0)], self.names[x]) for x in states]
            following += [
                reduce(accumulate, round.shares[x], total)
                for x, total in zip(read, given[len(states) :], strict=True)
            ]
            b.carry([b.broadcast(g, x.dims) for g, x in zip(following, given, strict=True)])
        for n, (x, g) in enumerate(
            zip([*(b.value(op.initial[n]) for n in carried), *read], new.outputs, strict=True)
        ):
            outer.shares[x][:0] = [b.value(g)] * (n < len(carried) or bool(round.shares[x]))
        while is_outermost and self.of_parts:
            x, deferred = self.of_parts.pop()
            b.owner = f"d_{self.names[x]}"
            outer.shares[x].insert(0, stores.read_back(b, b.zeros(x.dims), deferred))

    def compute_again(self, round: _Round) -> None:
        b, copies = self.b, round.copies
        inner = (each for op in round.block.ops if isinstance(op, tile.LoopOp) for each in op.outputs)
        with verbatim(b):
            for each in (*round.block.args, *inner):
                b.owner = self.names.get(b.value(each), "value")
                copies[each] = (x := b.index(self.tapes[b.value(each)], list(round.moves.values()))).ssa
                x.name(b.owner, math.inf)
            for op in (op for op in round.block.ops if isinstance(op, tile.MathOp)):
                x = b.value(op.result)
                if not positions_in(entries := [moved(each, round.moves) for each in entries_of(x)]):
                    b.cursor.insert(op.clone(copies))
                    continue
                b.span, b.owner = x.written.span, x.written.owner
                again = b.index(x.operands[0], entries) if x.operands else b.tensor(entries[0])
                again.name(x.written.variable, x.written.depth)
                copies[x.ssa] = again.ssa


def _is_flat(x: Value) -> bool:
    return isinstance(x.op, tile.MapOp) and x.op.function.derivative is flat
