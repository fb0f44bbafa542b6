"""The reverse sweep. Each op gives its own derivative."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce

from tkc.base.diagnostics import KernelError, error
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.dialects.builder import Builder, Value
from tkc.dialects.derivatives import flat
from tkc.dialects.numbers import Kind
from tkc.frontends.grad.algebra import RULES, accumulate
from tkc.frontends.grad.shifts import cancels
from tkc.frontends.tk.printer import names_of
from tkc.passes.tensor.canonicalise.cleanup import Merge
from tkc.passes.tensor.canonicalise.patterns import Rules


def sweep(b: Builder, seeds: Mapping[str, Value], wrt: Collection[str]) -> dict[str, Value]:
    """Adds the ops that give the gradients of the inputs `wrt`, from those of the results, all by name."""
    for loop in ops_in(b.kernel, tile.LoopOp):
        help = "write it on whole tensors, or write its backward kernel by hand"
        raise error("a loop cannot be differentiated yet", tile.written_of(loop).span, help)
    Rules(b, [merge := Merge(as_written=True)]).sweep()
    inputs, results = b.inputs, {name: x for name, x in b.results.items() if name in seeds}
    order, active = b.behind(results.values()), {inputs[name] for name in wrt}
    for x in order:
        is_reached = x.kind is Kind.FLOAT and not active.isdisjoint(x.operands)
        is_flat = isinstance(x.op, tile.MapOp) and x.op.function.derivative is flat
        if is_reached and not is_flat and not cancels(x, order, results.values()):
            active.add(x)
    shares, names, gradients = defaultdict[Value, list[Value]](list), names_of(order), dict[Value, Value]()
    for name, result in results.items():
        shares[result].append(seeds[name])
    with Rules(b, [merge, *RULES]).on_new_ops():
        for x in (x for x in reversed(order) if x in active and shares[x]):
            b.span, b.owner = x.written.span, f"d_{names[x]}"
            g = gradients[x] = reduce(accumulate, shares[x])
            g.name(b.owner, 0 if x.written.variable else math.inf)
            for operand in dict.fromkeys(each for each in reversed(x.operands) if each in active):
                if parts := _shares(x, g, operand, wrt):
                    shares[operand].insert(0, reduce(accumulate, parts))
    return {name: gradients.get(inputs[name]) or b.tensor(0.0) for name in wrt}


def _shares(x: Value, g: Value, operand: Value, wrt: Collection[str]) -> list[Value]:
    """What `operand` gets from each place in which `x` uses it."""
    assert isinstance(x.op, tile.MathOp)
    b = x.builder
    try:
        parts = [x.op.derivative(b, g, n) for n, each in enumerate(x.operands) if each == operand]
    except KernelError as failure:
        (fault,), sources = failure.diagnostics, b.behind([operand])
        others = [name for name in wrt if b.inputs[name] not in sources]
        help = f"leave it out with `--wrt {','.join(others)}`, or {fault.help}" if others else fault.help
        raise KernelError(replace(fault, help=help)) from None
    return [part for part in parts if part is not None]
