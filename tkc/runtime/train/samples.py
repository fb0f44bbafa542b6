"""What `tkc train` checks, and what it supplies when the user does not: a loss, and random data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tkc.base.diagnostics import did_you_mean, error, quoting
from tkc.base.formats import DType
from tkc.base.rounding import Array
from tkc.frontends.tk import SourceFile, parse
from tkc.frontends.tk.dims import shape_of
from tkc.frontends.tk.printer import listed
from tkc.runtime.host_memory import check_fits_host
from tkc.runtime.random_inputs import random_inputs
from tkc.runtime.train.layers import Assembly, Definition, check_form


def check_repeatable(layer: Definition, count: int) -> None:
    with quoting({layer.source.file: layer.source.text}):
        check_form(layer, is_loss=False)
        x, y = layer.kernel.inputs[0], layer.kernel.outputs[0]
        takes, gives = (f"{each.dtype}{listed(shape_of(each, layer.options.defines))}" for each in (x, y))
        if count > 1 and takes != gives:
            message = f"`{y.name}` is {gives}, so it cannot be the next layer's `{x.name}`, which is {takes}"
            raise error(message, y.span, "make them alike, or stack different kernels with tkc.Stack")


def squared_error(layer: Definition) -> SourceFile:
    (y,) = layer.kernel.outputs
    shape = listed(shape_of(y, layer.options.defines))
    wide = y.dtype if y.dtype is DType.F32 else DType.BF16
    heading = f"kernel squared_error(y: {y.dtype}{shape}, target: {wide}{shape}) -> (loss: f32[])"
    return parse(f"{heading} {{ loss = mean((y - target) ** 2) }}\n", "<the default loss>")


def check_names(assembly: Assembly, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    parameters = [f"{n}.{name}" for n, own in enumerate(assembly.parameters) for name in own]
    data = [assembly.layers[0].x_name, *assembly.batch]
    for kind, given, known in (("input", inputs, data + parameters), ("parameter", outputs, parameters)):
        for name in (name for name in given if name not in known):
            listing = f"its {kind}s are: {', '.join(known[:12]) or 'none'}{', ...' * (len(known) > 12)}"
            raise error(f"the step has no {kind} `{name}`", help=did_you_mean(name, known) or listing)


def sample(
    assembly: Assembly, layer: Definition, loss: Definition, given: Mapping[str, Array], seed: int
) -> tuple[Array, dict[str, Array], list[dict[str, Array]]]:
    """The first input, the rest of the batch and each layer's parameters: those given, or random ones."""
    count = len(assembly.parameters)
    modules = [layer.job().module] * count
    modules.append(loss.job({loss.kernel.inputs[0].name: assembly.layers[-1].x.shape}).module)
    drawn: list[dict[str, Array]] = []
    for n, module in enumerate(modules):
        check_fits_host(module)
        drawn.append(random_inputs(module, lambda tensors, scalars: {}, seed * len(modules) + n).tensors)
    x_name = assembly.layers[0].x_name
    batch = {name: given.get(name, (drawn[0] | drawn[-1])[name]) for name in assembly.batch}
    parameters = [
        {name: given.get(f"{n}.{name}", drawn[n][name]) for name in own}
        for n, own in enumerate(assembly.parameters)
    ]
    return given.get(x_name, drawn[0][x_name]), batch, parameters
