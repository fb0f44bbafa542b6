"""Reverse-mode differentiation, from `.tk` source to `.tk` source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tkc.diagnostics import error, quoting
from tkc.formats import DType
from tkc.frontend import syntax as s
from tkc.grad import terms
from tkc.grad.printer import Port, dims_text, kernel_text, type_of
from tkc.grad.reverse import chosen_inputs, sweep
from tkc.grad.trace import Trace, trace


def backward_source(
    source: s.SourceFile,
    kernel: s.Kernel,
    dims: Mapping[str, int],
    wrt: Sequence[str] | None = None,
    defaults: Mapping[str, int] | None = None,
) -> str:
    """A kernel that takes the inputs and `d_<output>`, and returns `d_<input>` for each of `wrt`.

    It is derived at `dims` and holds at other sizes too. `defaults` replace those of the source's dims.
    """
    with quoting({source.file: source.text}):
        traced = trace(source, kernel, dims)
        seeds, chosen = seed_ports(traced), chosen_inputs(kernel, wrt)
        gradients = sweep(traced, {name: port.term for name, port in seeds.items()}, chosen)
        # Scalars stay last, where a call can leave out those that have defaults.
        tensors, scalars = input_ports(traced, kernel.inputs), input_ports(traced, kernel.scalars)
        parameters = [*tensors, *seeds.values(), *scalars]
        results = gradient_ports(traced, gradients, chosen)
        text = kernel_text(traced, f"{kernel.name}_backward", parameters, results, gradients)
    return dims_text(source, defaults or {}) + text


def input_ports(traced: Trace, declared: Sequence[s.TensorParameter | s.ScalarParameter]) -> list[Port]:
    return [Port(each.name, type_of(each), traced.parameters[each.name]) for each in declared]


def seed_ports(traced: Trace) -> dict[str, Port]:
    """The gradient of each result of floats, as a parameter."""
    kernel = traced.kernel
    floats = [each for each in kernel.inouts + kernel.outputs if each.dtype is not DType.I32]
    if not floats:
        raise error(f"`{kernel.name}` has no result of floats to differentiate", kernel.span)
    return {
        each.name: _gradient_port(traced, each, terms.parameter(f"d_{each.name}", traced.shapes[each.name]))
        for each in floats
    }


def gradient_ports(
    traced: Trace, gradients: Mapping[terms.Term, terms.Term], wrt: Sequence[str]
) -> list[Port]:
    return [
        _gradient_port(traced, each, gradients.get(traced.parameters[each.name], terms.lift(0)))
        for each in traced.kernel.parameters
        if each.name in wrt
    ]


def _gradient_port(traced: Trace, of: s.TensorParameter | s.ScalarParameter, term: terms.Term) -> Port:
    name = f"d_{of.name}"
    for other in (*traced.kernel.parameters, *traced.source.dims.values()):
        if other.name == name:
            raise error(f"`{name}` is the name of the gradient of `{of.name}`", other.span, "rename it")
    if isinstance(of, s.ScalarParameter):
        return Port(name, "f32[]", term)
    return Port(name, type_of(of, gradient_dtype(of.dtype)), term)


def gradient_dtype(dtype: DType) -> DType:
    """A block float's shared exponent would wipe out the small gradients beside a large one."""
    return DType.BF16 if dtype.is_block_float else dtype
