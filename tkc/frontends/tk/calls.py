"""Matches a call's arguments to its parameters, and checks those of a kernel against its signature."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tkc.base.diagnostics import KernelError, did_you_mean, error
from tkc.base.formats import DType
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.values import Argument, describe, dims_of
from tkc.dialects.numbers import Kind, Number
from tkc.dialects.records import Role, Tensor
from tkc.frontends.tk import suggestions
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.dims import shape_of, size_of, solve_dims
from tkc.frontends.tk.scope import library
from tkc.frontends.tk.variables import Frame


def parameters_of(callee: s.Definition) -> dict[str, bool]:
    """The parameters, and whether each may be left out."""
    if isinstance(callee, s.Function):
        return {each.text: each.text in callee.defaults for each in callee.parameters}
    optional = {each.name for each in callee.scalars if each.default is not None}
    return {each.name: each.name in optional for each in callee.parameters}


def match_arguments(
    b: Builder, name: str, call: s.Call, parameters: Mapping[str, bool]
) -> dict[str, s.Expression]:
    usage = f"it is called as `{name}({', '.join(parameters)})`"
    if len(call.arguments) > len(parameters):
        raise b.error(f"too many arguments for `{name}`", usage)
    given = dict(zip(parameters, call.arguments, strict=False))
    for keyword in call.keywords:
        if keyword.name in given:
            raise error(f"`{keyword.name}` is given twice", keyword.span)
        if keyword.name not in parameters:
            help = suggestions.for_keyword(keyword.name, parameters) or did_you_mean(keyword.name, parameters)
            if name in library() and keyword.name in ("axis", "dim") and "axis" not in parameters:
                help = f"`{name}` works over the last axis"
            raise error(f"`{name}` has no parameter `{keyword.name}`", keyword.span, help or usage)
        given[keyword.name] = keyword.value
    for parameter, is_optional in parameters.items():
        if parameter not in given and not is_optional:
            raise b.error(f"`{name}` needs a value for `{parameter}`", usage)
    return given


def declare(frame: Frame, parameter: s.TensorParameter) -> Tensor:
    shape_of(parameter, {name: int(dim) for name, dim in frame.dims.items()})
    sizes = (size_of(size, frame.dims, Number) for size in parameter.shape)
    type = Tensor(
        parameter.dtype, tuple(frame.b.dim(size, n, parameter.name) for n, size in enumerate(sizes))
    )
    frame.declared[parameter.name] = parameter.role, type
    if parameter.role is Role.OUTPUT:
        frame.b.span = parameter.span
        frame.declare_output(parameter.name)
    return type


def check_inouts(
    caller: Frame, kernel: s.Kernel, given: Mapping[str, s.Expression], is_statement: bool
) -> None:
    if kernel.inouts and not is_statement:
        raise caller.b.error(f"`{kernel.name}` updates its arguments, so call it in a statement of its own")
    for parameter in kernel.inouts:
        argument = given[parameter.name]
        if not isinstance(argument, s.Name) or argument.text not in caller.variables:
            raise error(f"`{parameter.name}` is `inout`, so it takes a variable", argument.span)
        name = argument.text
        if sum(isinstance(other, s.Name) and other.text == name for other in given.values()) > 1:
            raise error(f"`{name}` is passed twice, and `{kernel.name}` updates it", argument.span)
        if name in caller.declared and caller.declared[name][0] is Role.INPUT:
            raise error(
                f"`{kernel.name}` updates the input `{name}`", argument.span, f"declare it as `inout {name}`"
            )


def pass_arguments(
    source: s.SourceFile, frame: Frame, kernel: s.Kernel, arguments: Mapping[str, Argument]
) -> None:
    """Binds a called kernel's dims and parameters. Its tensors are rounded as if they were stored."""
    b, site = frame.b, frame.b.span
    tensors = {each.name: b.tensor(arguments[each.name]) for each in kernel.inputs}
    for each in kernel.inputs:
        if any(dim.is_block for dim in tensors[each.name].dims):
            raise b.error(f"a kernel takes fixed sizes, not {describe(tensors[each.name])}", "make it a `fn`")
        if each.dtype is DType.I32 and tensors[each.name].kind is Kind.FLOAT:
            raise b.error(f"`{each.name}` takes i32, not floats", "convert with `cast(x, i32)`")
    outer = {name: int(dim) for name, dim in frame.dims.items()}
    try:
        sizes = solve_dims(source, kernel, {}, {name: x.type.shape for name, x in tensors.items()}, outer)
    except KernelError as failure:
        spans = {each.span for each in kernel.inputs}
        problems = [replace(each, span=site) if each.span in spans else each for each in failure.diagnostics]
        raise KernelError(*problems) from None
    dims = {
        name: frame.dims[name] if outer.get(name) == size else Number(size) for name, size in sizes.items()
    }
    frame.dims = _in_callers_terms(kernel, tensors, dims)
    for each in kernel.inputs:
        frame.bind(each.name, b.cast(tensors[each.name], each.dtype))
    for scalar in kernel.scalars:
        value = b.numeric(arguments.get(scalar.name, Number(scalar.default or 0.0)))
        if dims_of(value):
            raise b.error(f"`{scalar.name}` takes a scalar, not {describe(value)}")
        if scalar.dtype is DType.I32:
            if scalar.name in arguments and value.kind is Kind.FLOAT:
                raise b.error(f"`{scalar.name}` takes an i32, not a float", "convert with `cast(x, i32)`")
            frame.bind(scalar.name, b.cast(value, DType.I32))
            continue
        frame.bind(
            scalar.name, value if value.kind is Kind.FLOAT else b.elementwise("mul", value, Number(1.0))
        )
    for each in kernel.tensors:
        declare(frame, each)
    b.span = site


def _in_callers_terms(
    kernel: s.Kernel, tensors: Mapping[str, Value], dims: dict[str, Number]
) -> dict[str, Number]:
    """A called kernel's dims, named after the arguments' axes, and following from the caller's dims."""
    solved: set[str] = set()
    axes = [pair for each in kernel.inputs for pair in zip(each.shape, tensors[each.name].dims, strict=True)]
    for size, dim in sorted(axes, key=lambda pair: not isinstance(pair[0], s.Name)):
        names = [node.text for node in s.walk([size]) if isinstance(node, s.Name) and node.text not in solved]
        solved.update(names)
        if names and isinstance(size, s.Name):
            dims[size.text] = replace(dim.number, name=dim.name)
        elif names and size_of(size, dims, Number) != dim.number:
            # A size that is linear in the dim can be solved for it.
            name = min(names, key=lambda each: bool(dims[each].terms))
            at = [size_of(size, {**dims, name: Number(int(dims[name]) + n)}, Number) for n in range(3)]
            if (slope := at[1] - at[0]).value and at[2] - at[1] == slope:
                dims[name] = (dim.number - at[0] + slope * int(dims[name])) // slope
    return dims
