"""`torch.compile(model, backend="tkc")`. Torch finds `compile_graph` by an entry point."""

from __future__ import annotations

import inspect
import itertools
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from tkc.base.diagnostics import did_you_mean, error
from tkc.base.files import write_file
from tkc.base.formats import DType
from tkc.base.rounding import Array
from tkc.frontends.tk.dtypes import dtype_called
from tkc.frontends.torch import (
    SEED,
    Formats,
    Input,
    Result,
    Translation,
    at_sizes_of,
    may_overflow,
    trace,
    translate,
)
from tkc.runtime.api import Kernel, load, loads

torch: Any = import_module("torch")

_graph_numbers = itertools.count()


@dataclass(frozen=True)
class _Options:
    formats: Formats
    dump: Path | None
    keywords: Mapping[str, Any]
    """For `load`."""


def compile_graph(
    captured: Any,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    if mode is not None:
        raise error(f"tkc has no mode `{mode}`", help='for speed, pass `options={"precision": "fast"}`')
    chosen = _read(dict(options or {}))
    return trace(
        captured, examples, lambda module, inputs, is_backward: _Graph(module, inputs, is_backward, chosen)
    )


def _read(options: dict[str, Any]) -> _Options:
    known = [*list(inspect.signature(load).parameters)[1:], "weights", "activations", "dump"]
    for name in (name for name in options if name not in known):
        raise error(
            f"there is no option `{name}`",
            help=did_you_mean(name, known) or f"choose from {', '.join(known)}",
        )
    formats, dump = (
        Formats(*(_format(name, options.pop(name, None)) for name in Formats._fields)),
        options.pop("dump", None),
    )
    return _Options(formats, None if dump is None else Path(dump).absolute(), options)


def _format(option: str, value: object) -> DType | None:
    names = {torch.bfloat16: "bf16", torch.float32: "f32"}
    dtype = None if value is None else dtype_called(str(names.get(value, value)))
    if dtype is DType.I32:
        raise error(f"`{option}` is a format for floats, not `i32`")
    return dtype


class _Graph:
    """A graph's sizes may be symbols, so it becomes a kernel for each set of them that it is called with."""

    def __init__(self, module: Any, inputs: Sequence[Input], is_backward: bool, options: _Options) -> None:
        self._module, self._inputs, self._options = module, inputs, options
        self._name = "backward" if is_backward else "forward"
        self._sized: dict[Hashable, Any] = {}
        self._kernels: dict[Hashable, _Translated] = {}

    def __call__(self, *given: Any) -> list[Any]:
        sizes = tuple(tuple(each.shape) if torch.is_tensor(each) else each for each in given)
        if sizes not in self._sized:
            self._sized[sizes] = at_sizes_of(self._module, given)
        key = sizes, (checked := may_overflow(module := self._sized[sizes], given))
        if key not in self._kernels:
            source = translate(module, self._name, self._inputs, self._options.formats, checked)
            self._kernels[key] = _Translated(source, self._name, self._options)
        return self._kernels[key](given)


class _Translated:
    def __init__(self, source: Translation, name: str, options: _Options) -> None:
        self._source = source
        self._kernel: Kernel | None = None
        self._checksums: dict[str, int] = {}
        if all(each.output is None for each in self._source.results):
            return
        if options.dump is None:
            self._kernel = loads(self._source.text, **options.keywords)
            return
        path = options.dump / f"graph{next(_graph_numbers)}_{name}.tk"
        try:
            options.dump.mkdir(parents=True, exist_ok=True)
        except OSError as failure:
            raise error(f"cannot make the folder {options.dump}: {failure.strerror}") from None
        write_file(str(path), self._source.text.encode())
        self._kernel = load(path, **options.keywords)

    def __call__(self, given: Sequence[Any]) -> list[Any]:
        outputs = self._run(self._kernel, given) if self._kernel else ()
        return [_as_traced(each, outputs, given) for each in self._source.results]

    def _run(self, kernel: Kernel, given: Sequence[Any]) -> Sequence[Array]:
        source = self._source
        tensors = {name: given[n] if isinstance(n, int) else n for name, n in source.arguments.items()}
        tensors |= {
            name: x.permute(source.orders[name]) for name, x in tensors.items() if name in source.orders
        }
        # A tensor's own count of versions misses a change through `.data`.
        checksums = {name: _checksum(tensors[name]) for name in source.consts}
        if changed := [name for name, each in checksums.items() if self._checksums.get(name) != each]:
            kernel = self._kernel = kernel.bind(**{name: _as_array(tensors[name]) for name in changed})
            self._checksums = checksums
        arguments: dict[str, Any] = {
            name: _as_array(x) for name, x in tensors.items() if name not in source.consts
        }
        if source.takes_seed:
            arguments[SEED] = torch.randint(2**31, ()).item()
        outputs: Any = kernel(**arguments)
        outputs = cast(Sequence[Array], outputs) if isinstance(outputs, tuple) else [outputs]
        if source.faults and (first := int(outputs[-1])):
            raise source.faults[first - 1]
        return outputs


def _checksum(tensor: Any) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())


def _as_array(tensor: Any) -> Array:
    is_plain = tensor.dtype not in (torch.bool, torch.bfloat16)
    return (tensor if is_plain else tensor.to(torch.float32)).numpy(force=True)


def _as_traced(result: Result, outputs: Sequence[Array], given: Sequence[Any]) -> Any:
    """With the strides that tracing found, on which later graphs and views count."""
    like = result.like
    if result.given is not None:
        return given[result.given]
    if not torch.is_tensor(like):
        return like
    is_dense = torch._prims_common.is_non_overlapping_and_dense_or_false(like)
    strides = like.stride() if is_dense else torch._prims_common.make_contiguous_strides_for(like.shape)
    tensor = torch.empty_strided(like.shape, strides, dtype=like.dtype, device=like.device)
    if result.output is not None:
        (tensor.permute(result.order) if result.order else tensor).copy_(
            torch.from_numpy(outputs[result.output][...])
        )
    return tensor
