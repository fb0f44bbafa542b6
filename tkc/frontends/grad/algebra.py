"""The rules that keep a gradient short. They may round differently, so they apply to no other op."""

from __future__ import annotations

from tkc.dialects import tile
from tkc.dialects.builder import Value
from tkc.dialects.builder.indexing import Entries, expanded
from tkc.dialects.builder.values import Argument, Cut
from tkc.dialects.numbers import ONE, ZERO, Number
from tkc.frontends.grad.rounds import positions_in
from tkc.passes.tensor.canonicalise.patterns import Rule


def accumulate(a: Value, b: Value) -> Value:
    """The sum of two gradients of one value. One that is zero outside a slice is added to that slice only."""
    whole, part = (a, b) if _is_scatter(b) else (b, a)
    if not _is_scatter(part):
        return a + b
    assert isinstance(part.op, tile.InsertOp)
    builder, whole = part.builder, part.builder.broadcast(whole, part.dims)
    place, stored = builder.select(part.dims, part.written.form), builder.value(part.op.stored)
    return builder.update(whole, place, builder.read(whole, place) + stored)


def _is_scatter(x: Value) -> bool:
    return isinstance(x.op, tile.InsertOp) and x.operands[1].literal == 0


def _signs(x: Value) -> Value | None:
    """Signs move outwards, where they cancel or turn a sum into a difference."""
    negated = [each.function == "neg" for each in x.operands]
    bare = [
        each.operands[0] if is_negated else each for each, is_negated in zip(x.operands, negated, strict=True)
    ]
    match x.function, negated:
        case "neg", [True]:
            return bare[0]
        case "mul" | "div", [True, _] | [_, True]:
            product = x.builder.map(x.function, *bare)
            return product if all(negated) else -product
        case "add", [_, True]:
            return x.operands[0] - bare[1]
        case "add", [True, _]:
            return bare[1] - bare[0]
        case _:
            return None


def _sums(x: Value) -> Value | None:
    if x.function not in ("add", "sub"):
        return None
    builder, (a, b) = x.builder, x.operands
    if a.literal == 0:
        return b if x.function == "add" else -b
    if b.literal == 0:
        return a
    if a == b and x.function == "add":
        return 2 * a.operands[0] * a.operands[1] if a.function == "mul" else 2 * a
    if a.function == b.function == "where" and a.operands[0] == b.operands[0]:
        sides = (builder.map(x.function, a.operands[n], b.operands[n]) for n in (1, 2))
        return builder.map("where", a.operands[0], *sides)
    if a.function == b.function == "div" and a.operands[1] == b.operands[1]:
        return builder.map(x.function, a.operands[0], b.operands[0]) / a.operands[1]
    return None


def _factors(x: Value) -> Value | None:
    """What does not vary along a sum's axes is taken out of it."""
    if not isinstance(x.op, tile.ReduceOp) or x.op.reducer != "add":
        return None
    builder, (term,), axes = x.builder, x.operands, x.op.axes.data
    for n in {"neg": [0], "div": [0], "mul": [0, 1]}.get(term.function, []):
        varying, rest = term.operands[n], term.operands[:n] + term.operands[n + 1 :]
        lengths = [
            dim for each in rest for k, dim in enumerate(each.dims, len(x.dims) - len(each.dims)) if k in axes
        ]
        if len(varying.dims) == len(x.dims) and all(dim.is_unit for dim in lengths):
            return builder.map(term.function, builder.reduce("add", varying, axes, keepdims=True), *rest)
    return None


def _leading_axes(x: Value) -> Value | None:
    """Leading axes are dropped at the sum that they come from, inside its factors."""
    if x.written.what != "index" or (term := x.operands[0]).function not in ("neg", "mul", "div"):
        return None
    if any(entry != ZERO for entry in x.written.form) or not all(
        dim.is_unit for dim in term.dims[: len(x.written.form)]
    ):
        return None
    parts = (x.builder.without_axes(each, range(len(each.dims) - len(x.dims))) for each in term.operands)
    return x.builder.map(term.function, *parts)


def _outer_product(x: Value) -> Value | None:
    is_outer = isinstance(x.op, tile.MatmulOp) and x.op.reduced[0].is_unit
    return x.operands[0] * x.operands[1] if is_outer else None


def _views(x: Value) -> Value | None:
    if not isinstance(x.op, tile.ViewOp):
        return None
    builder, (source,), (_, _, what, form, *_) = x.builder, x.operands, x.written
    if what == source.written.what == "reshape":
        return builder.reshape(source.operands[0], x.dims)
    if what == source.written.what == "transpose":
        return builder.permute(source.operands[0], [source.written.form[n] for n in form])
    if what != "index":
        return None
    # A slice skips the stores that leave it alone.
    while isinstance(source.op, tile.InsertOp) and _are_apart(source.written.form, form, len(source.dims)):
        source = source.operands[1]
    if source.literal == 0:
        return builder.zeros(x.dims)
    return None if source == x.operands[0] else builder.index(source, form)


def _are_apart(a: Entries, b: Entries, rank: int) -> bool:
    """Whether it can be shown that two indices share no element, at any sizes."""
    if positions_in(b):
        return False
    cuts = ([_bounds(entry) for entry in expanded(each, rank) if entry is not None] for each in (a, b))
    for (start, stop, step), (other_start, other_stop, other_step) in zip(*cuts, strict=True):
        if min(start.value, other_start.value, step.value, other_step.value) < 0:
            continue
        gap = start - other_start
        if step == other_step and not (step.terms or gap.terms) and gap.value % step.value:
            return True
        ends = (stop, other_start), (other_stop, start)
        if any(end and end.value >= 0 and (first - end).is_never_negative() for end, first in ends):
            return True
    return False


def _bounds(entry: Argument) -> tuple[Number, Number | None, Number]:
    if isinstance(entry, Number):
        return entry, entry + 1, ONE
    assert isinstance(entry, Cut)
    start, stop, step = (
        each if isinstance(each, Number) else None for each in (entry.start, entry.stop, entry.step)
    )
    return start or ZERO, stop, step or ONE


RULES: list[Rule] = [_signs, _sums, _factors, _leading_axes, _outer_product, _views]
