"""A call of a kernel that torch records. It saves its inputs for the kernel that `tkc grad` prints."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tkc.api import Kernel
from tkc.arguments import Arguments
from tkc.diagnostics import error
from tkc.formats import DType
from tkc.frontend import bind_dims, parse
from tkc.grad import backward_source
from tkc.train import autograd

# This is one of Kernel's own ways to be called, kept apart so that a plain call does not import it.
# pyright: reportPrivateUsage=false

_BACKWARDS: WeakKeyDictionary[Kernel, dict[Hashable, Kernel]] = WeakKeyDictionary()


def call_in_graph(
    kernel: Kernel, arguments: Arguments, backend: str | None, target: str | None
) -> dict[str, Any]:
    syntax, names = kernel._syntax, list(arguments.values)
    for each in (*syntax.inouts, *syntax.outputs):
        if each.name in arguments.tensors:
            message = f"`{each.name}` is written in place, which torch's graph cannot record"
            raise error(message, each.span, "call it under torch.no_grad(), or let it return a new output")

    def forward() -> tuple[Sequence[Any], autograd.Backward]:
        results = kernel._call_on_host(arguments, backend or "sim", target)
        return [results[each.name] for each in syntax.outputs], backward

    def backward(values: Sequence[Any], seeds: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
        given = dict(zip(names, values, strict=True))
        shapes = {each.name: tuple(np.shape(given[each.name])) for each in syntax.inputs}
        wrt = [name for name, is_wanted in zip(names, wanted, strict=True) if is_wanted]
        derived = _backward_of(kernel, shapes, wrt)
        outputs = zip(syntax.outputs, seeds, strict=True)
        given |= {f"d_{each.name}": seed for each, seed in outputs if each.dtype is not DType.I32}
        results = derived(**given, backend_=backend, target_=target)
        order = [each.name for each in derived._syntax.outputs]
        found = dict(zip(order, results if len(order) > 1 else [results], strict=True))
        return [found.get(f"d_{name}") for name in names]

    outputs = autograd.record(forward, list(arguments.values.values()))
    return {each.name: output for each, output in zip(syntax.outputs, outputs, strict=True)}


def _backward_of(kernel: Kernel, shapes: dict[str, tuple[int, ...]], wrt: Sequence[str]) -> Kernel:
    known, key = _BACKWARDS.setdefault(kernel, {}), (*shapes.items(), *wrt)
    if key not in known:
        source, syntax = kernel._source, kernel._syntax
        dims = bind_dims(source, syntax, kernel._options.defines, shapes)
        derived = parse(backward_source(source, syntax, dims, wrt, dims), f"<derived from {syntax.name}>")
        options = replace(kernel._options, kernel=None, defines=dims, schedule=None)
        known[key] = Kernel(derived, options, None, None)
    return known[key]
