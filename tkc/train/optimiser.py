"""Fits an optimiser's kernel to a parameter of any shape and format."""

from __future__ import annotations

import math
from typing import NamedTuple

from tkc.diagnostics import error, quoting
from tkc.dialects.records import Role
from tkc.formats import DType
from tkc.frontend import Kernel, SourceFile
from tkc.grad.naming import unused
from tkc.grad.printer import type_of
from tkc.grad.spelling import listed


class Update(NamedTuple):
    """A kernel's source, and what its tensors are called."""

    text: str
    parameter: str
    gradient: str
    master: str | None
    """The optimiser's own copy of the parameter, if its format differs."""


def update_for(
    source: SourceFile, optimiser: Kernel, shape: tuple[int, ...], dtype: DType, gradient_dtype: DType
) -> Update:
    gradients = [each for each in optimiser.inputs if each.role is Role.INPUT]
    ranks = {len(each.shape) for each in optimiser.inputs}
    if optimiser.outputs or not optimiser.inouts or len(gradients) != 1 or len(ranks) != 1:
        help = "it takes the weight and then its state as `inout`, and the gradient, all of one shape"
        with quoting({source.file: source.text}):
            raise error(f"`{optimiser.name}` does not have the form of an optimiser", optimiser.span, help)
    (gradient,), (rank,), weight = gradients, ranks, optimiser.inouts[0]
    # The optimiser sees the leading axes as one, or some more of size 1.
    cut = max(0, len(shape) - rank + 1)
    seen = ((1,) * rank + (math.prod(shape[:cut]), *shape[cut:]))[-rank:] if rank else ()
    taken = {*source.dims, *source.definitions, *(each.name for each in optimiser.parameters)}
    views = {each.name: unused(f"{each.name}_seen", taken) for each in optimiser.inputs}
    parameters = [f"inout {each.name}: {each.dtype}{listed(shape)}" for each in optimiser.inouts]
    parameters.append(f"{gradient.name}: {gradient_dtype}{listed(shape)}")
    parameters += [f"{each.name}: {type_of(each)}" for each in optimiser.scalars]
    lines = [f"{view} = reshape({name}, {listed(seen)})" for name, view in views.items()]
    lines.append(
        f"{optimiser.name}({', '.join(views.get(each.name, each.name) for each in optimiser.parameters)})"
    )
    lines += [f"{each.name} = reshape({views[each.name]}, {listed(shape)})" for each in optimiser.inouts]
    parameter, master, results = weight.name, None, ""
    if weight.dtype is not dtype:
        parameter, master = unused("parameter", taken), weight.name
        results = f" -> ({parameter}: {dtype}{listed(shape)})"
        lines.append(f"{parameter} = {master}")
    heading = f"kernel {unused(f'{optimiser.name}_update', taken)}({', '.join(parameters)}){results} {{"
    text = "\n".join([source.text, heading, *(f"    {line}" for line in lines), "}\n"])
    return Update(text, parameter, gradient.name, master)
