"""Gives each declared `dtype` its value, from `-D`, the ttnn tensors' own and the defaults, in that order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tkc.base.diagnostics import Span, did_you_mean, error, quoting
from tkc.base.formats import DType
from tkc.frontends.tk import suggestions
from tkc.frontends.tk import syntax as s


def dtype_called(name: str, span: Span | None = None, declared: Iterable[str] = ()) -> DType:
    if name not in list(DType):
        help = suggestions.DTYPES.get(name) or f"the dtypes are {', '.join([*DType, *declared])}"
        raise error(f"there is no dtype `{name}`", span, help)
    return DType(name)


def bind_dtypes(source: s.SourceFile, values: Mapping[str, DType]) -> s.SourceFile:
    """The source with `values` in place of those defaults, in every signature."""
    with quoting({source.file: source.text}):
        for name in values:
            if name in source.dims:
                raise error(f"`{name}` is a dim, so it takes a whole number", source.dims[name].span)
            if name not in source.dtypes:
                listed = f"its dtypes are: {', '.join(source.dtypes) or 'none'}"
                raise error(
                    f"{source.file} has no dtype `{name}`", help=did_you_mean(name, source.dtypes) or listed
                )
    dtypes = {name: replace(each, value=values.get(name, each.value)) for name, each in source.dtypes.items()}

    def bound(tensor: s.TensorParameter) -> s.TensorParameter:
        if (name := tensor.dtype_name) is None:
            return tensor
        if name.text not in dtypes:
            dtype_called(name.text, name.span, dtypes)
        return replace(tensor, dtype=dtypes[name.text].value or tensor.dtype)

    def rebuilt(each: s.Definition) -> s.Definition:
        if isinstance(each, s.Function) or not any(tensor.dtype_name for tensor in each.tensors):
            return each
        parameters = (bound(p) if isinstance(p, s.TensorParameter) else p for p in each.parameters)
        return replace(each, parameters=tuple(parameters), outputs=tuple(map(bound, each.outputs)))

    definitions = {name: rebuilt(each) for name, each in source.definitions.items()}
    return replace(source, dtypes=dtypes, definitions=definitions)


def dtypes_of(kernel: s.Kernel, given: Mapping[str, DType]) -> dict[str, DType]:
    """What tensors of the `given` formats make of the declared dtypes. The first tensor of each decides."""
    tensors = (each for each in reversed(kernel.tensors) if each.name in given)
    return {each.dtype_name.text: given[each.name] for each in tensors if each.dtype_name}


def value_of(source: s.SourceFile, name: s.Name) -> DType:
    if (value := source.dtypes[name.text].value) is None:
        help = f"give it a default, as in `dtype {name.text} = bf16`, or pass -D {name.text}=bf16"
        raise error(f"nothing gives `{name.text}` a value", name.span, help)
    return value


def check_bound(source: s.SourceFile, kernel: s.Kernel) -> None:
    for tensor in kernel.tensors:
        if tensor.dtype_name:
            value_of(source, tensor.dtype_name)
