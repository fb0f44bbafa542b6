"""Fits an optimiser's kernel to a parameter of any shape and format."""

from __future__ import annotations

import math
from typing import NamedTuple

from tkc.base.diagnostics import error
from tkc.base.formats import DType
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder
from tkc.dialects.numbers import Number
from tkc.dialects.records import Role, Tensor
from tkc.frontends.tk import Kernel, SourceFile, as_written
from tkc.frontends.tk.dims import solve_dims
from tkc.runtime.driver import Options


class Update(NamedTuple):
    """A kernel, and what its tensors are called."""

    kernel: Builder
    parameter: str
    gradient: str
    master: str | None
    """The optimiser's own copy of the parameter, if its format differs."""


def update_for(
    source: SourceFile,
    optimiser: Kernel,
    options: Options,
    shape: tuple[int, ...],
    dtype: DType,
    gradient_dtype: DType,
) -> Update:
    gradients = [each for each in optimiser.inputs if each.role is Role.INPUT]
    ranks = {len(each.shape) for each in optimiser.inputs}
    if optimiser.outputs or not optimiser.inouts or len(gradients) != 1 or len(ranks) != 1:
        help = "it takes the weight and then its state as `inout`, and the gradient, all of one shape"
        raise error(f"`{optimiser.name}` does not have the form of an optimiser", optimiser.span, help)
    (gradient,), (rank,), weight = gradients, ranks, optimiser.inouts[0]
    # The optimiser sees the leading axes as one, or some more of size 1.
    cut = max(0, len(shape) - rank + 1)
    seen = ((1,) * rank + (math.prod(shape[:cut]), *shape[cut:]))[-rank:] if rank else ()
    sizes = solve_dims(source, optimiser, {}, {each.name: seen for each in optimiser.inputs}, options.defines)
    inner = as_written(source, optimiser, sizes, options.target, options.precision)
    b, wanted = inner.sibling(f"{optimiser.name}_update"), inner.inputs
    dims = tuple(b.dim(Number(size), n, weight.name) for n, size in enumerate(shape))
    arguments = {each.name: b.scalar(each.name, each.default, each.dtype) for each in optimiser.scalars}
    for each in optimiser.inputs:
        b.owner = each.name
        given = b.input(
            each.name, Tensor(gradient_dtype if each is gradient else each.dtype, dims), each.role
        )
        arguments[each.name] = b.reshape(b.cast(given, each.dtype), wanted[each.name].dims)
    results = {name: b.cast(x, wanted[name].type.dtype) for name, x in b.inline(inner, arguments).items()}
    for name, x in results.items():
        b.store(name, b.reshape(x, dims))
    if weight.dtype is dtype:
        return Update(b, weight.name, gradient.name, None)
    parameter = Names(wanted).fresh("parameter")
    b.output(parameter, Tensor(dtype, dims), b.reshape(results[weight.name], dims))
    return Update(b, parameter, gradient.name, weight.name)
