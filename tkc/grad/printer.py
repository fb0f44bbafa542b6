"""Writes terms as a kernel that a person can read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tkc.diagnostics import error
from tkc.formats import DType
from tkc.frontend import syntax as s
from tkc.grad import naming, terms
from tkc.grad.spelling import Text, binary, listed, spell, subscript, written_size
from tkc.grad.terms import Term
from tkc.grad.trace import Trace

_WIDTH = 110
_LONGEST_EXPRESSION = 88
_LONGEST_REPEATED = 20
"""A view is written out at each use while it is this short."""


@dataclass(frozen=True)
class Port:
    """A parameter or a result of the kernel being written. A name that is both is `inout`."""

    name: str
    type: str
    term: Term


def type_of(declared: s.TensorParameter | s.ScalarParameter, dtype: DType | None = None) -> str:
    if isinstance(declared, s.ScalarParameter):
        return "f32" if declared.default is None else f"f32 = {declared.default!r}"
    return f"{dtype or declared.dtype}{listed(written_size(size).text for size in declared.shape)}"


def dims_text(source: s.SourceFile, defines: Mapping[str, int]) -> str:
    """The source's dims, with `defines` as their new defaults."""
    defaults = {name: dim.default and written_size(dim.default).text for name, dim in source.dims.items()}
    dims = [name if value is None else f"{name} = {value}" for name, value in {**defaults, **defines}.items()]
    return f"dim {', '.join(dims)}\n\n" if dims else ""


def kernel_text(
    trace: Trace,
    name: str,
    parameters: Sequence[Port],
    results: Sequence[Port],
    gradients: Mapping[Term, Term],
) -> str:
    """Whatever the results need, and the parameters do not give, is computed."""
    for each in trace.kernel.parameters:
        if each.name in naming.reserved(trace):
            raise error(f"`{each.name}` hides a name that the derived kernel needs", each.span, "rename it")
    inouts = {port.name for port in parameters} & {port.name for port in results}
    body = _Body(trace, parameters, results, gradients).write(
        [port for port in results if port.name not in inouts],
        [port for port in results if port.name in inouts],
    )
    taken = [f"{'inout ' * (port.name in inouts)}{port.name}: {port.type}" for port in parameters]
    given = [f"{port.name}: {port.type}" for port in results if port.name not in inouts]
    lines = _wrapped(f"kernel {name}(", taken)
    if given:
        rest = _wrapped(lines[-1] + " -> (", given)
        is_short = len(rest) == 1 and len(rest[0]) <= _WIDTH
        lines[-1:] = rest if is_short else [lines[-1], *_wrapped("        -> (", given)]
    return "\n".join([*lines[:-1], lines[-1] + " {", *(f"    {line}" for line in body), "}\n"])


def _wrapped(start: str, items: Sequence[str]) -> list[str]:
    lines = [start + "".join(items[:1])]
    for item in items[1:]:
        if len(lines[-1]) + len(item) + len(", ) {") > _WIDTH:
            lines[-1] += ","
            lines.append(" " * len(start) + item)
        else:
            lines[-1] += f", {item}"
    return [*lines[:-1], lines[-1] + ")"]


class _Body:
    def __init__(
        self,
        trace: Trace,
        parameters: Sequence[Port],
        results: Sequence[Port],
        gradients: Mapping[Term, Term],
    ) -> None:
        self.texts = {port.term: Text(port.name) for port in parameters}
        self.taken = naming.reserved(trace) | {port.name for port in (*parameters, *results)}
        self.lines: list[str] = []
        needed = terms.in_order((port.term for port in results), self.texts)
        # The forward values come first, in the source's order, and then the gradients, last value first.
        live = set(needed) - {port.term for port in results if port.term not in trace.spans}
        first = [term for term in (*trace.spans, *gradients.values()) if term in live]
        self.order = [term for term in terms.in_order(first + needed, self.texts) if term not in self.texts]
        self.uses = Counter(operand for term in self.order for operand in term.operands)
        self.uses.update(port.term for port in results)
        self.variables = {term for term in trace.names if term.op != "parameter"}
        known = naming.forward_labels(trace)
        for term, gradient in sorted(gradients.items(), key=lambda pair: pair[0] not in self.variables):
            known.setdefault(gradient, f"d_{known[term]}")
        self.variables |= {gradients[term] for term in self.variables if term in gradients}
        self.labels = naming.labels(self.order, known | {p.term: p.name for p in (*results, *parameters)})
        self.names: dict[Term, str] = {}

    def write(self, outputs: Sequence[Port], inouts: Sequence[Port]) -> list[str]:
        self.names = {port.term: port.name for port in reversed(outputs) if port.term not in self.texts}
        self.variables -= {port.term for port in inouts}
        for term in reversed(self.order):
            if term.op in terms.STORES and self.is_private(term.operands[0]):
                self.names[term.operands[0]] = self.name(term)
        for term in self.order:
            if term.op in terms.STORES:
                self.store(term)
            else:
                self.compute(term)
        for port in outputs:
            self.assign(port.name, self.texts[port.term].text)
        # These come last and at once, because each may read what another replaces.
        changed = [port for port in inouts if self.texts[port.term].text != port.name]
        self.assign(", ".join(port.name for port in changed), ", ".join(self.words(p.term for p in changed)))
        return self.lines

    def is_private(self, base: Term) -> bool:
        """Whether a store may update `base` in place, as nothing else reads it."""
        return base.op in terms.STORES and self.uses[base] == 1 and base not in self.texts

    def words(self, some: Iterable[Term]) -> list[str]:
        return [self.texts[term].text for term in some]

    def name(self, term: Term) -> str:
        if term not in self.names:
            self.names[term] = naming.unused(self.labels[term], self.taken)
            self.taken.add(self.names[term])
        return self.names[term]

    def assign(self, target: str, text: str) -> None:
        if target != text:
            self.lines.append(f"{target} = {text}")

    def bind(self, term: Term) -> None:
        self.assign(self.name(term), self.texts[term].text)
        self.texts[term] = Text(self.name(term))

    def store(self, term: Term) -> None:
        name, (base, value) = self.name(term), term.operands
        self.assign(name, self.texts[base].text)
        place, text = Text(name + subscript(term.detail)), self.texts[value]
        if term.op != "store":
            text = binary(term.op[0], place, text)
        self.assign(place.text, text.text)
        self.texts[term] = Text(name)

    def compute(self, term: Term) -> None:
        inlined = {each: len(self.texts[each].text) for each in term.operands if each.operands}
        longest_first = sorted(inlined, key=lambda each: -inlined[each])
        while True:
            self.texts[term] = spell(term, [self.texts[operand] for operand in term.operands])
            if len(self.texts[term].text) <= _LONGEST_EXPRESSION or not longest_first:
                break
            if not self.texts[operand := longest_first.pop(0)].text.isidentifier():
                self.bind(operand)
        is_brief = term.op in terms.VIEWS and len(self.texts[term].text) <= _LONGEST_REPEATED
        is_brief |= term.op == "full" and term.operands[0].literal is not None
        is_shared = self.uses[term] > 1 and not is_brief
        if term in self.names or (term.operands and (is_shared or term in self.variables)):
            self.bind(term)
