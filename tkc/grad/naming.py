"""Names for the values that the source leaves unnamed, which say how they were made."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tkc.frontend.scope import CONSTANTS, MARKERS
from tkc.grad import terms
from tkc.grad.terms import Term
from tkc.grad.trace import Trace

_LONGEST = 20
_NOUNS = (
    {"+": "sum", "-": "difference", "*": "product", "@": "product", "/": "ratio", "**": "power"}
    | {"neg": "negated", "where": "selected", "concatenate": "joined", "gather": "gathered"}
    | dict.fromkeys((*terms.COMPARISONS, "&", "|", "~"), "mask")
    | dict.fromkeys(terms.VIEWS, "view")
    | dict.fromkeys(terms.STORES, "parts")
)


def reserved(trace: Trace) -> set[str]:
    return {*CONSTANTS, *MARKERS, *trace.source.dims}


def unused(name: str, taken: Collection[str]) -> str:
    count, found = 1, name
    while found in taken:
        count += 1
        found = f"{name}_{count}"
    return found


def forward_labels(trace: Trace) -> dict[Term, str]:
    known = trace.names | {term: name for name, term in trace.parameters.items()}
    return labels(terms.in_order(trace.results.values()), known)


def labels(order: Sequence[Term], known: Mapping[Term, str]) -> dict[Term, str]:
    """`silu(x @ w1)` is `silu_x_w1`. What has no such name is called after the variable that it goes into."""
    owners = dict(known)
    for term in reversed(order):
        for operand in term.operands:
            owners.setdefault(operand, owners.get(term, "result"))
    found, stems = dict(known), dict(known)
    for term in (term for term in order if term not in known):
        parts = [stems[operand] for operand in term.operands if operand in stems]
        name = ""
        if term.op == "@":
            name = "_".join(parts) if len(parts) == 2 else ""
        elif parts and term.op not in _NOUNS:
            name = f"{term.op}_{parts[0]}"
        if 0 < len(name) <= _LONGEST:
            found[term] = stems[term] = name
        else:
            found[term] = f"{owners.get(term, 'result')}_{_NOUNS.get(term.op, term.op)}"
            stems |= {term: parts[0]} if parts else {}
    return found
