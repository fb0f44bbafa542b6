"""Arithmetic for gradients, which leaves out the trivial steps.

A gradient may be narrower than its value, and then stands for its own broadcast. That spares a `full` after
every sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tkc.grad import terms
from tkc.grad.sizes import ONE, Shape, Size, agree, at, product
from tkc.grad.terms import Term, elementwise, lift

Operand = Term | Size | float
NOTHING = lift(0.0)


def negative(x: Term) -> Term:
    if x.literal is not None:
        return lift(-x.literal)
    return x.operands[0] if x.op == "neg" else elementwise("neg", x)


def add(a: Term, b: Term) -> Term:
    if a is b:
        return multiply(2, a)
    if _is_scatter(a) or _is_scatter(b):
        base, piece = (a, b) if _is_scatter(b) else (b, a)
        value = piece.operands[1]
        if _beneath(base, piece.detail) is piece.operands[0]:
            return terms.store(base, piece.detail, value)
        op, value = ("-=", value.operands[0]) if value.op == "neg" else ("+=", value)
        return terms.store(widened(base, piece.shape), piece.detail, value, op)
    if a.op == b.op == "where" and a.operands[0] is b.operands[0]:
        pairs = zip(a.operands[1:], b.operands[1:], strict=True)
        return elementwise("where", a.operands[0], *(add(x, y) for x, y in pairs))
    if 0 in (a.literal, b.literal):
        return b if a.literal == 0 else a
    a, b = (b, a) if a.op == "neg" and b.op != "neg" else (a, b)
    op, b = ("-", b.operands[0]) if b.op == "neg" else ("+", b)
    if a.op == b.op == "/" and a.operands[1] is b.operands[1]:
        return elementwise("/", elementwise(op, a.operands[0], b.operands[0]), a.operands[1])
    return elementwise(op, a, b)


def _is_scatter(x: Term) -> bool:
    return x.op == "store" and x.operands[0] is terms.full(x.shape, NOTHING)


def _beneath(x: Term, entries: terms.Index) -> Term:
    """`x` without its last stores, as far as they leave `x[entries]` alone."""
    while x.op in terms.STORES and terms.are_apart(x.detail, entries, x.rank):
        x = x.operands[0]
    return x


def part_of(g: Term, entries: terms.Index) -> Term:
    return terms.index(_beneath(g, entries), entries)


def multiply(*factors: Operand) -> Term:
    result = lift(factors[0])
    for factor in map(lift, factors[1:]):
        if result.literal is not None and factor.literal is not None:
            result = lift(result.literal * factor.literal)
        elif result.literal == 1 and factor.is_float:
            result = factor
        elif factor.literal != 1:
            result = _signed("*", result, factor)
    return result


def divide(a: Operand, b: Operand) -> Term:
    return lift(a) if lift(b).literal == 1 else _signed("/", lift(a), lift(b))


def _signed(op: str, a: Term, b: Term) -> Term:
    """Signs move outwards, where they cancel or turn a sum into a difference."""
    result = elementwise(op, *(x.operands[0] if x.op == "neg" else x for x in (a, b)))
    return negative(result) if (a.op == "neg") != (b.op == "neg") else result


def only_where(condition: Term, g: Term) -> Term:
    return elementwise("where", condition, g, 0)


def under_masks(g: Term, rule: Callable[[Term], Term]) -> Term:
    """Applies an elementwise rule inside the `where`s around `g`, so that a NaN they drop stays dropped."""
    layers: list[Term] = []
    while g.op == "where" and 0 in (g.operands[1].literal, g.operands[2].literal):
        layers.append(g)
        g = g.operands[1 if g.operands[2].literal == 0 else 2]
    result = rule(g)
    for layer in reversed(layers):
        condition, chosen, other = layer.operands
        sides = (result, other) if other.literal == 0 else (chosen, result)
        result = elementwise("where", condition, *sides)
    return result


def widened(g: Term, shape: Shape) -> Term:
    """`g` with its broadcast carried out."""
    if g.rank == len(shape) and all(map(agree, g.shape, shape)):
        return g
    return terms.full(shape, g)


def with_axes(g: Term, axes: Sequence[int]) -> Term:
    """Puts back the axes, counted from the end, that a reduction dropped."""
    entries: list[terms.Entry] = []
    while entries.count(terms.ALL) < g.rank:
        entries.insert(0, None if -len(entries) - 1 in axes else terms.ALL)
    return terms.index(g, tuple(entries))


def total(g: Term, axes: Sequence[int], keepdims: bool) -> Term:
    """A sum over axes counted from the end, with the factors that do not vary along them taken out."""

    def is_constant(x: Term) -> bool:
        return all(at(x.shape, axis) == ONE if keepdims else x.rank < -axis for axis in axes)

    outside: list[tuple[str, Term]] = []
    while axes:
        if g.op == "neg":
            outside.append(("neg", g))
            g = g.operands[0]
        elif g.op in ("*", "/") and is_constant(g.operands[1]) and g.operands[1].rank <= g.operands[0].rank:
            outside.append((g.op, g.operands[1]))
            g = g.operands[0]
        elif g.op == "*" and is_constant(g.operands[0]) and g.operands[0].rank <= g.operands[1].rank:
            outside.append((g.op, g.operands[0]))
            g = g.operands[1]
        else:
            break
    result = terms.reduce("sum", g, axes, keepdims)
    for op, factor in reversed(outside):
        result = negative(result) if op == "neg" else _signed(op, result, factor)
    return result


def narrowed(g: Term, wide: Shape, narrow: Shape) -> Term:
    """The gradient of a value of shape `narrow`, from that of its broadcast to `wide`."""
    spread = [axis for axis in range(-len(wide), 0) if not agree(wide[axis], at(narrow, axis))]
    sizes = [
        at(shape, axis) for axis in spread for shape in (g.shape, narrow) if at(shape, axis) != wide[axis]
    ]
    if any(size != ONE and size.value == 1 for size in sizes):
        g = widened(g, wide)
    for axis in spread:
        if (size := at(narrow, axis)) != ONE:
            # A dim that is 1 for now: this is right whether or not it stays so.
            split = (*g.shape[:axis], wide[axis] // size, size, *g.shape[g.rank + axis + 1 :])
            g = terms.reduce("sum", terms.reshape(g, split), [axis - 1], keepdims=False)
    spread = [axis for axis in spread if at(narrow, axis) == ONE]
    copies = product(wide[axis] for axis in spread if at(g.shape, axis) == ONE)
    inner = [axis for axis in spread if -axis <= len(narrow) and at(g.shape, axis) != ONE]
    g = total(total(g, range(-g.rank, -len(narrow)), keepdims=False), inner, keepdims=True)
    return multiply(g, copies)
