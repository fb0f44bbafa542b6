"""`parallel` and `for`: their variables, and the values that a `for` carries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from xdsl.rewriter import Rewriter

from tkc.base.diagnostics import error
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import Loop, TooLong, typed
from tkc.dialects.builder.values import UNIT, Argument, Block, Cut, Dims, Position, describe, index_expr, show
from tkc.dialects.builder.views import common_dims, same_shape
from tkc.dialects.index import RESERVED_VARIABLES
from tkc.dialects.numbers import MAX_SIZE, Kind, Number
from tkc.dialects.records import Dim
from tkc.dialects.run_time import MOST_ROUNDS
from tkc.frontends.tk import masked
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.limits import MAX_LOOP_DEPTH
from tkc.frontends.tk.variables import Frame
from tkc.passes.tensor.loops.predicate import lengthen

RESERVED = RESERVED_VARIABLES | {"blocks", "parallel", "floordiv", "eq", "ne", "from", "of", "in"}
"""Words that the IR cannot have as a loop's variable."""


def run_loop(
    frame: Frame,
    syntax: s.Loop,
    stop: Argument,
    rebound: Mapping[str, s.Target | s.Name],
    names: Names,
    run_body: Callable[[], None],
) -> Dim:
    """Gives the extent. A loop of run-time length is written again until it fits all that it indexes."""
    b, span, taken = frame.b, frame.b.span, set(names.taken)
    if b.is_for_printing and syntax.in_blocks and isinstance(stop, Number):
        extent = _open(frame, syntax, stop, names, MOST_ROUNDS).extent
        _run_whole(frame, syntax, extent, rebound, run_body)
        return extent
    most = MOST_ROUNDS
    if syntax.in_blocks:
        most = min(most, max(op.type.data.elements for op in b.kernel.tensors.values()))
    while True:
        loop = _open(frame, syntax, stop, names, most)
        try:
            _run(frame, syntax, loop, rebound, names, run_body)
            break
        except TooLong as excess:
            if excess.loop is not loop:
                raise
            b.span, most = span, excess.most
            names.rewind(taken)
    if not b.loops and isinstance(stop, Position):
        b.limit_scalar(stop.expr, 0, loop.extent.size)
    return loop.extent


def run_masked(
    frame: Frame,
    syntax: s.Loop,
    stop: Value | Position,
    most: int,
    rebound: Mapping[str, s.Target | s.Name],
    names: Names,
    run_body: Callable[[], None],
) -> None:
    """A loop whose length varies, for printing. Its blocks have one element."""
    if most == MOST_ROUNDS:
        help = "bound its length, as in `minimum(n, 100)`"
        raise frame.b.error(f"the gradient would keep all {most} rounds that this loop may have", help)
    loop = replace(_open(frame, syntax, Number(most), names, most), in_blocks=False, length=stop)
    _run(frame, syntax, loop, rebound, names, run_body)


def _counter(b: Builder, syntax: s.Loop, loop: Loop, block: Dim) -> Argument:
    """What the loop's variable stands for."""
    if loop.in_blocks:
        return Block(block)
    # Past an end that an outer loop sets, `x[i - j]` would leave its axis, so it must become a gather.
    at = Position.of(loop.variable)
    start = b.tensor(at) if isinstance(loop.length, Position) else at
    return Block(UNIT, Cut(start, b.elementwise("add", start, 1))) if syntax.in_blocks else start


def _run_whole(
    frame: Frame,
    syntax: s.Loop,
    extent: Dim,
    rebound: Mapping[str, s.Target | s.Name],
    run_body: Callable[[], None],
) -> None:
    """A loop over blocks, in one block."""
    b, outer, initial = frame.b, frame.variables, _initial_values(frame, syntax, rebound)
    types = {name: (value.dims, value.kind) for name, value in initial.items()}
    pending = {name: len(each) for name, each in frame.deferred.items()}
    while True:
        frame.variables = dict(outer)
        for name, type in types.items():
            frame.bind(name, _converted(b, name, initial[name], *type))
        frame.bind(syntax.variable, Block(extent, Cut(stop=extent.number)))
        run_body()
        widened = {name: _joined(frame, name, *type, None) for name, type in types.items()}
        if _are_alike(widened, types):
            break
        types = widened
        for name, deferred in frame.deferred.items():
            del deferred[pending.get(name, 0) :]
    for name, type in types.items():
        frame.bind(name, _converted(b, name, frame.read(name), *type))
    outer.update({name: frame.variables[name] for name in outer})
    frame.variables = outer


def _are_alike(a: Mapping[str, tuple[Dims, Kind]], b: Mapping[str, tuple[Dims, Kind]]) -> bool:
    return all(same_shape(a[name][0], dims) and a[name][1] is kind for name, (dims, kind) in b.items())


def _run(
    frame: Frame,
    syntax: s.Loop,
    loop: Loop,
    rebound: Mapping[str, s.Target | s.Name],
    names: Names,
    run_body: Callable[[], None],
) -> None:
    """A carried value's type covers its first value and the body's, so the body may be run again."""
    b = frame.b
    span, block = b.span, Dim(loop.extent.size, loop.variable, is_block=True)
    initial = _initial_values(frame, syntax, rebound)
    types = {name: (value.dims, value.kind) for name, value in initial.items()}
    outer, taken = frame.variables, set(names.taken)
    while True:
        b.span, frame.variables = span, dict(outer)
        firsts = [_converted(b, name, initial[name], *type) for name, type in types.items()]
        try:
            with b.inside(loop, firsts, [typed(*type) for type in types.values()]) as op:
                frame.bind(syntax.variable, _counter(b, syntax, loop, block))
                given = dict(zip(types, map(b.value, op.body.block.args), strict=True))
                for name, x in given.items():
                    frame.bind(name, masked.fenced(b, x, [loop]) if x.kind is Kind.FLOAT else x)
                    x.ssa.name_hint = name if b.is_for_printing else None
                run_body()
                widened = {name: _joined(frame, name, *type, block) for name, type in types.items()}
                lasts = [_converted(b, name, frame.read(name), *widened[name]) for name in types]
                b.span = span
                if _are_alike(widened, types) and (live := masked.is_live(b, [loop])):
                    lasts = [b.map("where", live, *pair) for pair in zip(lasts, given.values(), strict=True)]
                if not loop.is_parallel:
                    b.carry(lasts)
        except TooLong:
            Rewriter.erase_op(b.cursor.insertion_point.block.last_op or b.kernel)
            frame.forget(loop)
            raise
        finally:
            inner, frame.variables = frame.variables, outer
            frame.expired |= inner.keys() - outer.keys()
            for name in outer.keys() & inner.keys():
                if inner[name].is_broken:
                    frame.spoil(name)
        if _are_alike(widened, types):
            break
        types = widened
        Rewriter.erase_op(op)
        names.rewind(taken)
        frame.forget(loop)
    if loop.stop.looked_up and frame.stores_in(loop):
        lengthen(op)
    for name, result in zip(types, op.outputs, strict=True):
        frame.bind(name, b.value(result))
    if not b.loops:
        frame.apply_deferred()


def _open(frame: Frame, syntax: s.Loop, stop: Argument, names: Names, longest: int) -> Loop:
    b, expr = frame.b, index_expr(stop)
    if expr is None:
        raise b.error(f"a loop's length is one whole number, not {describe(stop)}")
    if expr.looked_up:
        expr = b.required(expr, 0, longest)
    most = b.bounds(expr)[1]
    if not 1 <= most <= MAX_SIZE:
        raise b.error(f"a loop's length is from 1 to {MAX_SIZE}, not {most}")
    b.span = frame.library_call or syntax.span
    if len(b.loops) == MAX_LOOP_DEPTH:
        raise b.error(f"loops are nested more than {MAX_LOOP_DEPTH} deep")
    if syntax.variable in frame.variables:
        raise b.error(f"`{syntax.variable}` is already a variable", "give the loop's variable another name")
    variable = names.fresh(syntax.variable)
    extent = b.dim(stop if isinstance(stop, Number) else Number(most), 0, variable)
    return Loop(variable, expr, extent, syntax.is_parallel, syntax.in_blocks)


def _initial_values(
    frame: Frame, syntax: s.Loop, rebound: Mapping[str, s.Target | s.Name]
) -> dict[str, Value]:
    initial: dict[str, Value] = {}
    for name, place in rebound.items():
        if name == syntax.variable:
            raise error(f"cannot assign to the loop variable `{name}`", place.span)
        if name not in frame.variables:
            continue
        if syntax.is_parallel:
            help = f"store to a part of it, as in `{name}[{syntax.variable}] = ...`, or use `for` to carry it"
            raise error(
                f"a `parallel` loop cannot assign `{name}`, which is from outside it", place.span, help
            )
        if frame.variables[name].written == ():
            help = (
                f"start with `{name} = 0`, or store to a part of it, as in `{name}[{syntax.variable}] = ...`"
            )
            raise error(f"`{name}` needs a value before the loop that assigns it", place.span, help)
        frame.b.owner = name
        initial[name] = frame.b.tensor(frame.read(name))
    return initial


def _joined(frame: Frame, name: str, dims: Dims, kind: Kind, block: Dim | None) -> tuple[Dims, Kind]:
    b = frame.b
    b.span, b.owner = frame.variables[name].span, name
    last = b.tensor(frame.read(name))
    joined = common_dims(dims, last.dims)
    if block and block in last.dims:
        help = f"reduce over that axis, or store to `{name}[{block.name}]`"
        raise b.error(
            f"`{name}` is carried to the next block, so it cannot have the axis `{block.name}`", help
        )
    if joined is None:
        raise b.error(f"`{name}` enters the loop as {show(dims)}, but becomes {show(last.dims)}")
    return joined, max(kind, last.kind)


def _converted(b: Builder, name: str, value: Argument, dims: Dims, kind: Kind) -> Value:
    b.owner = name
    return b.broadcast(b.tensor(value, kind), dims)
