"""The gradient of each operand of a term, from the gradient `g` of the term."""

from __future__ import annotations

import math
from collections.abc import Callable

from tkc.grad import terms
from tkc.grad.algebra import (
    NOTHING,
    divide,
    multiply,
    narrowed,
    negative,
    only_where,
    part_of,
    under_masks,
    widened,
    with_axes,
)
from tkc.grad.sizes import ZERO, Cut, Shape, at, broadcast, product
from tkc.grad.terms import Term, lift
from tkc.grad.terms import elementwise as f


def _silu(g: Term, x: Term, y: Term) -> Term:
    gate = f("sigmoid", x)
    return multiply(g, gate, f("+", 1, f("*", x, f("-", 1, gate))))


def _gelu(g: Term, x: Term, y: Term) -> Term:
    below = f("*", 0.5, f("+", 1, f("erf", f("*", x, math.sqrt(0.5)))))
    density = multiply(x, f("exp", multiply(-0.5, x, x)), 1 / math.sqrt(2 * math.pi))
    return multiply(g, f("+", below, density))


# Each takes the gradient, the operand and the result.
_UNARY: dict[str, Callable[[Term, Term, Term], Term]] = {
    "neg": lambda g, x, y: negative(g),
    "cast": lambda g, x, y: g,
    "exp": lambda g, x, y: multiply(g, y),
    "log": lambda g, x, y: divide(g, x),
    "log1p": lambda g, x, y: divide(g, f("+", 1, x)),
    "sqrt": lambda g, x, y: divide(multiply(0.5, g), y),
    "rsqrt": lambda g, x, y: multiply(-0.5, g, f("**", y, 3)),
    "abs": lambda g, x, y: multiply(g, f("-", f(">", x, 0), f("<", x, 0))),
    "tanh": lambda g, x, y: multiply(g, f("-", 1, f("*", y, y))),
    "erf": lambda g, x, y: multiply(g, f("exp", negative(f("*", x, x))), 2 / math.sqrt(math.pi)),
    "sin": lambda g, x, y: multiply(g, f("cos", x)),
    "cos": lambda g, x, y: negative(multiply(g, f("sin", x))),
    "sigmoid": lambda g, x, y: multiply(g, y, f("-", 1, y)),
    "silu": _silu,
    "gelu": _gelu,
    "relu": lambda g, x, y: only_where(f(">", x, 0), g),
}


def _elementwise(term: Term, n: int, g: Term) -> Term:
    if term.op in _UNARY:
        return _UNARY[term.op](g, term.operands[0], term)
    own, other = term.operands[n], term.operands[1 - n]
    match term.op:
        case "+" | "-":
            return negative(g) if term.op == "-" and n == 1 else g
        case "*":
            return multiply(2, g, other) if own is other else multiply(g, other)
        case "/":
            return divide(g, other) if n == 0 else negative(divide(multiply(g, term), own))
        case "**":
            return _base(g, own, other) if n == 0 else _exponent(g, other, term)
        case "where":
            return f("where", term.operands[0], *((g, 0) if n == 1 else (0, g)))
        case _:
            # As in PyTorch and JAX, the two sides of a tie share the gradient.
            wins = f(">=" if term.op == "maximum" else "<=", own, other)
            return only_where(wins, multiply(g, f("where", f("==", own, other), 0.5, 1)))


def _base(g: Term, base: Term, exponent: Term) -> Term:
    if (n := exponent.literal) is None:
        return only_where(f("!=", exponent, 0), multiply(g, exponent, f("**", base, f("-", exponent, 1))))
    return g if n == 1 else multiply(n, g, base if n == 2 else f("**", base, n - 1))


def _exponent(g: Term, base: Term, power: Term) -> Term:
    slope = multiply(g, power, f("log", base))
    return slope if base.literal else only_where(f("!=", base, 0), slope)


def _matmul(term: Term, n: int, g: Term) -> Term:
    (a, b), g = term.operands, widened(g, term.shape)
    if a.rank > 1 and b.rank > 1:
        other = terms.transpose(term.operands[1 - n], terms.last_two_swapped(term.operands[1 - n].rank))
        result = terms.matmul(g, other) if n == 0 else terms.matmul(other, g)
        return narrowed(result, result.shape, term.operands[n].shape)
    # With a vector, a product is a broadcast multiplication and a sum along one axis.
    axis = -1 if b.rank == 1 else -2
    lhs = a if b.rank == 1 else with_axes(a, [-1])
    result = multiply(with_axes(g, [axis]), b if n == 0 else lhs)
    result = narrowed(result, broadcast(lhs.shape, b.shape), (b if n else lhs).shape)
    return terms.reshape(result, a.shape) if n == 0 and lhs is not a else result


def _reduction(term: Term, g: Term) -> Term:
    (x,), (axes, keepdims) = term.operands, term.detail
    g, result = (each if keepdims else with_axes(each, axes) for each in (g, term))
    if term.op in ("sum", "mean"):
        return g if term.op == "sum" else divide(g, product(at(x.shape, axis) for axis in axes))
    # The elements that tie share the gradient equally.
    is_extreme = f("==", x, result)
    return only_where(is_extreme, divide(g, terms.reduce("sum", is_extreme, axes, keepdims=True)))


def _scattered(g: Term, entries: terms.Index, shape: Shape) -> Term:
    if all(entry in (terms.ALL, None, ...) for entry in entries):
        return terms.reshape(widened(g, terms.indexed_shape(shape, entries)), shape)
    return terms.store(terms.full(shape, NOTHING), entries, g)


def _piece(term: Term, n: int, g: Term) -> Term:
    axis: int = term.detail
    start = sum((piece.shape[axis] for piece in term.operands[:n]), ZERO)
    stop = None if n == len(term.operands) - 1 else start + term.operands[n].shape[axis]
    before = [...] if axis == -1 and term.rank > 2 else [terms.ALL] * (term.rank + axis)
    return terms.index(g, (*before, Cut(start if n else None, stop)))


def smooth_operands(term: Term) -> dict[int, Term]:
    """The operands that get a gradient from a term, by position. That of `x * x` is given once, doubled."""
    operands = dict(enumerate(term.operands))
    if not term.is_float or term.op == "floor" or (term.op == "**" and operands[1].literal == 0):
        return {}
    if term.op == "where" or (term.op == "*" and operands[0] is operands[1]):
        del operands[0]
    return operands


def pull_back(term: Term, n: int, g: Term) -> Term:
    """The gradient that operand `n` gets from `term`."""
    shape = term.operands[n].shape
    match term.op:
        case "@":
            return _matmul(term, n, g)
        case op if op in terms.REDUCTIONS:
            return _reduction(term, g)
        case "full":
            return narrowed(g, term.shape, shape)
        case "index":
            return _scattered(g, term.detail, shape)
        case "transpose":
            return terms.transpose(widened(g, term.shape), [term.detail.index(k) for k in range(term.rank)])
        case "reshape":
            return terms.reshape(widened(g, term.shape), shape)
        case "concatenate":
            return _piece(term, n, widened(g, term.shape))
        case "store" if n == 0:
            return terms.store(widened(g, term.shape), term.detail, lift(0))
        case "store":
            piece = part_of(widened(g, term.shape), term.detail)
            return narrowed(piece, piece.shape, shape)
        case _:
            return narrowed(under_masks(g, lambda g: _elementwise(term, n, g)), term.shape, shape)
