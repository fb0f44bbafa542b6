"""A kernel cut into the pieces of a training step, around the values that its forward pass saves."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tkc.diagnostics import quoting
from tkc.formats import DType
from tkc.grad import gradient_ports, input_ports, naming, seed_ports, terms
from tkc.grad.printer import Port, dims_text, kernel_text, type_of
from tkc.grad.reverse import sweep
from tkc.grad.sizes import ONE
from tkc.grad.spelling import listed
from tkc.grad.terms import Term
from tkc.grad.trace import Trace


class Pieces:
    """Each piece is the source of a kernel, which takes the inputs and the `saved` values that it needs.

    A saved value has the format `dtype`, or f32 if it is only a row or a column.
    """

    def __init__(self, traced: Trace, wrt: Sequence[str], dtype: DType) -> None:
        self._traced = traced
        with quoting({traced.source.file: traced.source.text}):
            self._seeds = seed_ports(traced)
            self._gradients = sweep(traced, {name: port.term for name, port in self._seeds.items()}, wrt)
            self._results = gradient_ports(traced, self._gradients, wrt)
        savable = _savable(traced)
        read = set(terms.in_order((port.term for port in self._results), savable))
        taken = naming.reserved(traced) | {*traced.parameters, *traced.results}
        taken |= {port.name for port in (*self._seeds.values(), *self._results)}
        labels, self._ports = naming.forward_labels(traced), dict[str, Port]()
        for term in (term for term in savable if term in read):
            name = naming.unused(labels[term], {*taken, *self._ports})
            is_thin = term.rank < 2 or ONE in term.shape[-2:]
            shape = listed(size if size.is_factor else size.value for size in term.shape)
            self._ports[name] = Port(name, f"{DType.F32 if is_thin else dtype}{shape}", term)

    @property
    def activations(self) -> tuple[str, ...]:
        """The forward values that the backward pass reads, each after those that it is made from."""
        return tuple(self._ports)

    @property
    def products(self) -> tuple[str, ...]:
        """The activations that cannot be had from the others without multiplying matrices."""

        def is_product(own: Term) -> bool:
            others = {port.term for port in self._ports.values()} - {own}
            return any(term.op == "@" and term not in others for term in terms.in_order([own], others))

        return tuple(name for name, port in self._ports.items() if is_product(port.term))

    def saving(self, saved: Collection[str]) -> str:
        return self._text("saving", (), [self._ports[name] for name in saved])

    def forward(self, saved: Collection[str]) -> str:
        outputs = self._traced.kernel.outputs
        return self._text(
            "forward", saved, [Port(y.name, type_of(y), self._traced.results[y.name]) for y in outputs]
        )

    def recomputing(self, name: str, saved: Collection[str]) -> str:
        return self._text(name, [other for other in saved if other != name], [self._ports[name]])

    def backward(self, saved: Collection[str]) -> str:
        """It computes the activations that are not saved where it needs them."""
        return self._text("backward", saved, self._results, list(self._seeds.values()))

    def _text(
        self, suffix: str, saved: Collection[str], results: Sequence[Port], seeds: Sequence[Port] = ()
    ) -> str:
        traced, kernel = self._traced, self._traced.kernel
        offered = [self._ports[name] for name in saved]
        needed = terms.in_order((port.term for port in results), {port.term for port in offered})
        parameters = [*input_ports(traced, kernel.inputs), *(port for port in offered if port.term in needed)]
        parameters += [*seeds, *input_ports(traced, kernel.scalars)]
        with quoting({traced.source.file: traced.source.text}):
            text = kernel_text(traced, f"{kernel.name}_{suffix}", parameters, results, self._gradients)
        return dims_text(traced.source, traced.dims) + text


def _savable(traced: Trace) -> dict[Term, None]:
    """The computed floats that depend on the first input and that rounding does not harm, in order."""
    order = terms.in_order(traced.results.values())
    varying = {traced.parameters[traced.kernel.inputs[0].name]}
    for term in order:
        if not varying.isdisjoint(term.operands):
            varying.add(term)
    unsaved = {*traced.results.values(), *terms.in_order(filter(_is_brittle, order))}
    # The gradient of a maximum goes to the elements that equal it, so both must come from one copy.
    cheap = {"parameter", "max", "min", *terms.VIEWS}
    return dict.fromkeys(
        t for t in order if t in varying and t.is_float and t.op not in cheap and t not in unsaved
    )


def _is_brittle(term: Term) -> bool:
    """Whether rounding what it is made from can change it at many elements, as in `s == max(s)`."""
    if term.op in terms.COMPARISONS:
        is_threshold = term.op not in ("==", "!=") and any(x.literal is not None for x in term.operands)
        return not is_threshold and any(x.is_float for x in term.operands)
    return term.op == "floor" or (term.op == "cast" and not term.is_float)
