"""Matches the arguments of a Python call or of a command with a kernel's parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.tensix.launch import extra_axes
from tkc.backends.tensix.launch.inputs import whole_within
from tkc.base.diagnostics import Diagnostic, KernelError, did_you_mean, error
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import span_of
from tkc.dialects.records import Role
from tkc.frontends.tk import Kernel
from tkc.runtime.arrays import as_argument, as_number, refusals_at

_OPTIONS = ("backend", "target", "out", "memory_config")


class Arguments(NamedTuple):
    tensors: dict[str, Any]
    """The inputs, and the outputs that `out` gives."""
    scalars: dict[str, float]
    values: dict[str, Any]
    """The kernel's parameters, as they were given."""
    options: dict[str, Any]


class Signature:
    """What a call gives: a kernel's parameters, but for those that are `bound`."""

    def __init__(self, kernel: Kernel, bound: Collection[str]) -> None:
        self._kernel, self._bound = kernel, bound
        self._parameters = [each for each in kernel.parameters if each.name not in bound]
        self.names = [each.name for each in self._parameters]
        self._scalars, self._takes = kernel.scalars, f"it takes {', '.join(self.names) or 'nothing'}"

    def match(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
        """A keyword is the kernel's own parameter if it can be. `out_` and the like are always options."""
        kernel, names, takes = self._kernel, self.names, self._takes
        if len(positional) > len(names):
            message = f"`{kernel.name}` was given {len(positional)} arguments, too many"
            raise error(message, kernel.span, takes)
        values = dict(zip(names, positional, strict=False))
        options: dict[str, Any] = {}
        for name, value in keywords.items():
            if name in names and name not in values:
                values[name] = value
            elif (option := name.rstrip("_")) in _OPTIONS and option not in options:
                options[option] = value
            elif name in values or option in options:
                raise error(f"`{kernel.name}` was given `{name}` twice", kernel.span)
            elif name in self._bound:
                raise error(f"`{name}` is bound already", kernel.span, "leave it out, or bind another value")
            else:
                help = did_you_mean(name, [*names, *_OPTIONS]) or takes
                raise error(f"`{kernel.name}` has no parameter `{name}`", kernel.span, help)
        for each in self._parameters if len(values) < len(names) else ():
            if each.name not in values and getattr(each, "default", None) is None:
                raise error(f"`{kernel.name}` needs a value for `{each.name}`", each.span, takes)
        tensors = values.copy() if not keywords else {name: values[name] for name in names if name in values}
        scalars: dict[str, float] = {}
        for each in self._scalars:
            if each.name in values:
                scalars[each.name] = as_number(tensors.pop(each.name), each.name, each.span)
        if options:
            tensors |= _outputs(kernel, options.get("out"))
        return Arguments(tensors, scalars, values, options)


def _outputs(kernel: Kernel, out: object) -> dict[str, Any]:
    if out is None:
        return {}
    names = [each.name for each in kernel.outputs]
    given = cast(Sequence[Any], out) if isinstance(out, tuple | list) else [out]
    if len(given) != len(names):
        message = f"`out` needs one tensor for each output of `{kernel.name}`, and has {len(given)}"
        raise error(message, kernel.span, f"its outputs are: {', '.join(names) or 'none'}")
    return {name: tensor for name, tensor in zip(names, given, strict=True) if tensor is not None}


def check_names(
    module: ModuleOp, tensors: Iterable[str], scalars: Iterable[str], results: Iterable[str] = ()
) -> None:
    kernel = tile.kernel_of(module)
    roles = {name: op.role.data for name, op in kernel.tensors.items()}
    known = {
        "input": [name for name in roles if roles[name] in (Role.INPUT, Role.INOUT)],
        "scalar": list(kernel.parameters),
        "output": [name for name in roles if roles[name] in (Role.OUTPUT, Role.INOUT)],
    }
    problems: list[Diagnostic] = []
    for (kind, names), given in zip(known.items(), (tensors, scalars, results), strict=True):
        for name in (name for name in given if name not in names):
            elsewhere = [f"`{name}` is one of its {other}s" for other in known if name in known[other]]
            listed = f"its {kind}s are: {', '.join(names) or 'none'}"
            help = elsewhere[0] if elsewhere else did_you_mean(name, names) or listed
            problems.append(Diagnostic(f"`{kernel.symbol.data}` has no {kind} `{name}`", help=help))
    if problems:
        raise KernelError(*problems)


def check_integers(module: ModuleOp, scalars: Mapping[str, float]) -> None:
    for name, op in tile.kernel_of(module).parameters.items():
        if op.range and (value := scalars.get(name, op.default and op.default.data)) is not None:
            with refusals_at(span_of(op)):
                whole_within(float(value), name, *op.range)


def given_data(
    module: ModuleOp, arrays: Mapping[str, Array], scalars: Mapping[str, float]
) -> tuple[dict[str, Array], dict[str, float]]:
    """As the backends take them. Their names have been checked."""
    kernel, tensors = tile.kernel_of(module), dict[str, Array]()
    for name, array in arrays.items():
        declared, span = kernel.tensors[name].type.data, span_of(kernel.tensors[name])
        if array.shape[extra_axes(array.shape, len(declared.shape)) :] != declared.shape:
            raise error(f"`{name}` should be {list(declared.shape)}, but was given {list(array.shape)}", span)
        tensors[name] = as_argument(array.reshape(declared.shape), name, declared.dtype, span)
    numbers = {name: as_number(x, name, span_of(kernel.parameters[name])) for name, x in scalars.items()}
    check_integers(module, numbers)
    return tensors, numbers
