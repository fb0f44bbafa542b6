"""`parallel` and `for`: their variables, and the values that a `for` carries."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tkc.diagnostics import error
from tkc.dialects.index import RESERVED_VARIABLES, Expr
from tkc.dialects.records import Dim, Tensor
from tkc.frontend import syntax as s
from tkc.frontend.arithmetic import tensor
from tkc.frontend.graph import Carried, Loop, Names
from tkc.frontend.limits import MAX_LOOP_DEPTH, MAX_SIZE
from tkc.frontend.values import Block, Dims, Kind, Node, Number, Position, Value, describe, index_expr, show
from tkc.frontend.variables import Frame
from tkc.frontend.views import broadcast, common_dims, same_shape

RESERVED = RESERVED_VARIABLES | {"blocks", "parallel", "floordiv", "eq", "ne", "from", "of", "in"}
"""Words that the IR cannot have as a loop's variable."""


def run_loop(
    frame: Frame,
    syntax: s.Loop,
    stop: Value,
    rebound: Mapping[str, s.Target | s.Name],
    names: Names,
    run_body: Callable[[], None],
) -> None:
    """A carried value's type covers its first value and the body's, so the body may be run again."""
    g = frame.g
    loop = _open(frame, syntax, stop, names)
    initial = _initial_values(frame, syntax, rebound)
    types = {name: (value.dims, value.kind) for name, value in initial.items()}
    outer, taken = frame.variables, set(names.taken)
    while True:
        arguments = {
            name: Node(Tensor(kind.dtype, dims), kind, loop.span, name, named_at=0)
            for name, (dims, kind) in types.items()
        }
        frame.variables = dict(outer)
        try:
            with g.inside(loop):
                block = Dim(loop.extent.size, loop.variable, is_block=True)
                frame.bind(
                    syntax.variable, Block(block) if loop.in_blocks else Position(Expr.of(loop.variable))
                )
                for name, argument in arguments.items():
                    frame.bind(name, argument)
                run_body()
                widened = {name: _joined(frame, name, *type, block) for name, type in types.items()}
                is_stable = all(
                    same_shape(widened[n][0], dims) and widened[n][1] is kind
                    for n, (dims, kind) in types.items()
                )
                yielded = {name: _converted(frame, name, frame.read(name), *widened[name]) for name in types}
        finally:
            inner, frame.variables = frame.variables, outer
            frame.expired |= inner.keys() - outer.keys()
            for name in outer.keys() & inner.keys():
                if inner[name].is_broken:
                    frame.spoil(name)
        if is_stable:
            break
        types = widened
        loop.body.clear()
        names.rewind(taken)
        frame.forget(loop)
    for name, argument in arguments.items():
        g.span = loop.span
        first = _converted(frame, name, initial[name], *types[name])
        argument.operands = first, yielded[name]
        result = Node(argument.type, argument.kind, loop.span, name, (argument,), named_at=0)
        loop.carried.append(Carried(first, argument, yielded[name], result))
        frame.bind(name, result)
    g.body.append(loop)
    if not g.loops:
        frame.apply_deferred()


def _open(frame: Frame, syntax: s.Loop, stop: Value, names: Names) -> Loop:
    g, expr = frame.g, index_expr(stop)
    if expr is None:
        raise g.error(f"a loop's length is made of dims and loop variables, not {describe(stop)}")
    most = g.bounds(expr)[1]
    if not 1 <= most <= MAX_SIZE:
        raise g.error(f"a loop's length is from 1 to {MAX_SIZE}, not {most}")
    g.span = frame.library_call or syntax.span
    if len(g.loops) == MAX_LOOP_DEPTH:
        raise g.error(f"loops are nested more than {MAX_LOOP_DEPTH} deep")
    if syntax.variable in frame.variables:
        raise g.error(f"`{syntax.variable}` is already a variable", "give the loop's variable another name")
    variable = names.fresh(syntax.variable)
    extent = g.dim(most, 0, stop.name if isinstance(stop, Number) else "", owner=variable)
    return Loop(variable, expr, extent, syntax.is_parallel, syntax.in_blocks, g.span)


def _initial_values(
    frame: Frame, syntax: s.Loop, rebound: Mapping[str, s.Target | s.Name]
) -> dict[str, Node]:
    initial: dict[str, Node] = {}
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
        frame.g.owner = name
        initial[name] = tensor(frame.g, frame.read(name))
    return initial


def _joined(frame: Frame, name: str, dims: Dims, kind: Kind, block: Dim) -> tuple[Dims, Kind]:
    g = frame.g
    g.span, g.owner = frame.variables[name].span, name
    last = tensor(g, frame.read(name))
    joined = common_dims(dims, last.dims)
    if block in last.dims:
        help = f"reduce over that axis, or store to `{name}[{block.name}]`"
        raise g.error(
            f"`{name}` is carried to the next block, so it cannot have the axis `{block.name}`", help
        )
    if joined is None:
        raise g.error(f"`{name}` enters the loop as {show(dims)}, but becomes {show(last.dims)}")
    return joined, max(kind, last.kind)


def _converted(frame: Frame, name: str, value: Value, dims: Dims, kind: Kind) -> Node:
    frame.g.owner = name
    result = broadcast(frame.g, tensor(frame.g, value, kind), dims)
    assert result is not None
    return result
