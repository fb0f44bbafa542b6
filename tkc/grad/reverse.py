"""The reverse sweep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from tkc.diagnostics import KernelError, did_you_mean, error
from tkc.formats import DType
from tkc.frontend import syntax as s
from tkc.grad.algebra import add, narrowed
from tkc.grad.rules import pull_back, smooth_operands
from tkc.grad.shifts import cancels
from tkc.grad.terms import Term, in_order
from tkc.grad.trace import Trace


def chosen_inputs(kernel: s.Kernel, wrt: Sequence[str] | None) -> list[str]:
    """Checks `wrt`, which is by default every tensor of floats, and puts it in the kernel's order."""
    floats = [each.name for each in kernel.inputs if each.dtype is not DType.I32]
    known = {each.name: each for each in kernel.parameters}
    for name in wrt or ():
        if name not in known:
            help = did_you_mean(name, known) or f"its inputs are {', '.join(known) or 'none'}"
            raise error(f"`{kernel.name}` has no input `{name}`", help=help)
        if isinstance(known[name], s.TensorParameter) and name not in floats:
            raise error(f"`{name}` holds whole numbers, so it has no gradient", known[name].span)
    chosen = [name for name in known if name in (floats if wrt is None else wrt)]
    if not chosen:
        raise error(f"`{kernel.name}` has no input of floats to differentiate by", kernel.span)
    return chosen


def sweep(trace: Trace, seeds: Mapping[str, Term], wrt: Collection[str]) -> dict[Term, Term]:
    """The gradient of each term between `wrt` and the results, given those of the results by name."""
    results = [trace.results[name] for name in seeds]
    order = in_order(results)
    active = {trace.parameters[name] for name in wrt}
    for term in order:
        is_reached = not active.isdisjoint(smooth_operands(term).values())
        if is_reached and not (term.op in ("max", "min") and cancels(term, order, results)):
            active.add(term)
    shares: defaultdict[Term, list[Term]] = defaultdict(list)
    for name, result in zip(seeds, results, strict=True):
        shares[result].append(narrowed(seeds[name], trace.shapes[name], result.shape))
    gradients: dict[Term, Term] = {}
    for term in (term for term in reversed(order) if term in active and shares[term]):
        gradients[term] = reduce(add, shares[term])
        for n, operand in reversed(smooth_operands(term).items()):
            if operand in active:
                if term.op == "gather":
                    raise _gather_error(trace, term, wrt)
                shares[operand].insert(0, pull_back(term, n, gradients[term]))
    return gradients


def _gather_error(trace: Trace, gather: Term, wrt: Collection[str]) -> KernelError:
    sources = in_order(gather.operands[:1])
    others = [name for name in wrt if trace.parameters[name] not in sources]
    help = f"leave it out with `--wrt {','.join(others)}`, or " * bool(others)
    help += "multiply the table by a one-hot mask, such as `arange(T) == indices[:, None]`"
    failure = error("a gather's table cannot be differentiated yet", trace.spans[gather], help)
    failure.sources[trace.source.file] = trace.source.text
    return failure
