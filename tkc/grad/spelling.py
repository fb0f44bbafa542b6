"""How the language spells one term, given its operands' text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tkc.frontend import syntax as s
from tkc.grad import terms
from tkc.grad.sizes import Cut, Size
from tkc.grad.terms import Term

_COMPARISON, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = 0, 3, 4, 5, 6, 7
_PRECEDENCE = {
    **dict.fromkeys(terms.COMPARISONS, _COMPARISON),
    "|": 1,
    "&": 2,
    "+": _SUM,
    "-": _SUM,
    "**": _POWER,
    **dict.fromkeys(("*", "/", "//", "@"), _PRODUCT),
}


class Text(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def spell(term: Term, operands: Sequence[Text]) -> Text:
    """A store is a statement, which the printer writes."""
    op, words = term.op, [each.text for each in operands]
    match op:
        case "parameter":
            return Text(term.detail)
        case "number":
            return _number(term.detail)
        case "size":
            return Text(str(term.detail), _ATOM if term.detail.is_factor else _SUM)
        case "neg" | "~":
            return _unary("-" if op == "neg" else op, operands[0])
        case _ if op in _PRECEDENCE:
            return binary(op, *operands)
        case "index" | "gather":
            return Text(operands[0].within(_ATOM) + subscript(term.detail, words[1:]))
        case "transpose" if term.detail == terms.last_two_swapped(term.rank):
            return Text(f"{operands[0].within(_ATOM)}.mT")
        case "full" if words == ["0.0"]:
            return Text(f"zeros({listed(term.shape)})")
        case _:
            return Text(f"{op}({', '.join(_arguments(term, words))})")


def _arguments(term: Term, words: list[str]) -> list[str]:
    match term.op:
        case "transpose":
            return [*words, f"axes={listed(term.detail)}"]
        case "reshape":
            return [*words, listed(term.shape)]
        case "full":
            return [listed(term.shape), *words]
        case "cast":
            return [*words, term.detail]
        case "arange" | "hadamard":
            return [str(term.shape[0])]
        case "concatenate":
            return [listed(words), f"axis={_axis(term.detail, term.rank)}"]
        case op if op in terms.REDUCTIONS:
            (axes, keepdims), rank = term.detail, term.operands[0].rank
            axis = _axis(axes[0], rank) if len(axes) == 1 else listed(n + rank for n in axes)
            return words + [f"axis={axis}"] * (len(axes) < rank) + ["keepdims=true"] * keepdims
        case _:
            return words


def _axis(axis: int, rank: int) -> int:
    return axis if axis == -1 else axis + rank


def _number(value: float) -> Text:
    if math.isnan(value):
        return Text("inf - inf", _SUM)
    return Text(repr(value).lower(), _UNARY if repr(value).startswith("-") else _ATOM)


def _unary(operator: str, operand: Text) -> Text:
    return Text(operator + operand.within(_POWER), _UNARY)


def binary(operator: str, lhs: Text, rhs: Text) -> Text:
    precedence = _PRECEDENCE[operator]
    left = lhs.within(precedence + (precedence in (_COMPARISON, _POWER)))
    return Text(f"{left} {operator} {rhs.within(precedence + 1)}", precedence)


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def subscript(entries: terms.Index, lookups: Iterable[str] = ()) -> str:
    remaining = iter(lookups)

    def entry_text(entry: terms.Entry) -> str:
        if isinstance(entry, Cut):
            parts = (str(part or "") for part in (entry.start, entry.stop, entry.step))
            return ":".join(parts).removesuffix(":")
        if entry is None or isinstance(entry, Size):
            return str(entry)
        return "..." if entry is ... else next(remaining)

    return listed(map(entry_text, entries))


def inline(term: Term) -> str:
    """A small term as one expression."""
    texts: dict[Term, Text] = {}
    for each in terms.in_order([term]):
        texts[each] = spell(each, [texts[operand] for operand in each.operands])
    return texts[term].text


def written_size(size: s.Expression) -> Text:
    """A size in a declaration, in the source's own order, which decides the dim that is solved from it."""
    if isinstance(size, s.Binary):
        links = s.chain(size)
        text = written_size(links[0].lhs)
        for link in links:
            text = binary(link.operator, text, written_size(link.rhs))
        return text
    if isinstance(size, s.Unary):
        return _unary(size.operator, written_size(size.operand))
    assert isinstance(size, s.Name | s.Literal)
    return Text(size.text if isinstance(size, s.Name) else str(size.value))
