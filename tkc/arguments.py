"""Matches the arguments of a Python call with a kernel's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tkc.arrays import as_number
from tkc.diagnostics import did_you_mean, error
from tkc.frontend import Kernel

_OPTIONS = ("backend", "target", "out")


@dataclass(frozen=True)
class Arguments:
    tensors: dict[str, Any]
    """The inputs, and the outputs that `out` gives."""
    scalars: dict[str, float]
    values: dict[str, Any]
    """The kernel's parameters, as they were given."""
    backend: Any
    target: Any


def bind_arguments(kernel: Kernel, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
    """A keyword is the kernel's own parameter if it can be. `out_` and the like are always the options."""
    names = [each.name for each in kernel.parameters]
    takes = f"it takes {', '.join(names) or 'nothing'}"
    if len(positional) > len(names):
        raise error(f"`{kernel.name}` was given {len(positional)} arguments, too many", kernel.span, takes)
    values, options = dict(zip(names, positional, strict=False)), dict[str, Any]()
    for name, value in keywords.items():
        if name in names and name not in values:
            values[name] = value
        elif (option := name.rstrip("_")) in _OPTIONS and option not in options:
            options[option] = value
        elif name in values or option in options:
            raise error(f"`{kernel.name}` was given `{name}` twice", kernel.span)
        else:
            help = did_you_mean(name, [*names, *_OPTIONS]) or takes
            raise error(f"`{kernel.name}` has no parameter `{name}`", kernel.span, help)
    for each in kernel.parameters:
        if each.name not in values and getattr(each, "default", None) is None:
            raise error(f"`{kernel.name}` needs a value for `{each.name}`", each.span, takes)
    tensors = {each.name: values[each.name] for each in kernel.inputs} | _outputs(kernel, options.get("out"))
    scalars = {
        each.name: as_number(values[each.name], each.name, each.span)
        for each in kernel.scalars
        if each.name in values
    }
    return Arguments(tensors, scalars, values, options.get("backend"), options.get("target"))


def _outputs(kernel: Kernel, out: object) -> dict[str, Any]:
    if out is None:
        return {}
    names = [each.name for each in kernel.outputs]
    given = cast(Sequence[Any], out) if isinstance(out, tuple | list) else [out]
    if len(given) != len(names):
        message = f"`out` needs one tensor for each output of `{kernel.name}`, and has {len(given)}"
        raise error(message, kernel.span, f"its outputs are: {', '.join(names) or 'none'}")
    return {name: tensor for name, tensor in zip(names, given, strict=True) if tensor is not None}
