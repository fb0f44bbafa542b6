"""Kernels as Python functions."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from tkc.backends.tensix.device import layout_of, signature_of, storage_of
from tkc.base.diagnostics import did_you_mean, error, quoting
from tkc.base.formats import Precision
from tkc.base.placement import Layout, Memory
from tkc.base.schedule import Key, Kind
from tkc.base.targets import TARGETS
from tkc.dialects.records import Role
from tkc.frontends.tk import SourceFile, bind_dtypes, read_text
from tkc.frontends.tk.dims import check_defines
from tkc.frontends.tk.dtypes import dtype_called, dtypes_of
from tkc.passes.pipeline import OPTIONAL
from tkc.runtime import host_tensors
from tkc.runtime.arguments import Arguments, bind_arguments
from tkc.runtime.arrays import as_argument
from tkc.runtime.driver import FilePath, Job, Options, prepare, read_source
from tkc.runtime.execution import Executable, device_options
from tkc.runtime.host_memory import check_fits_host
from tkc.runtime.train import autograd


def load(
    path: FilePath,
    /,
    kernel: str | None = None,
    *,
    dims: Mapping[str, int | str] | None = None,
    backend: str | None = None,
    target: str | None = None,
    grid: tuple[int, int] | None = None,
    precision: str = "default",
    schedule: FilePath | None = None,
    disable_passes: Iterable[str] = (),
    l1_budget: int | None = None,
) -> Kernel:
    """Read a `.tk` file. The keywords mean what the options of `tkc run` do, and `dims` is `-D`."""
    source, given = read_source(path), dims or {}
    dtypes = {name: dtype_called(str(given[name])) for name in given if name in source.dtypes}
    defines = {name: _integer(size, name) for name, size in given.items() if name not in dtypes}
    check_defines(source, defines)
    if schedule is not None:
        # It is read again for each new shape, perhaps from another working directory.
        read_text(schedule)
        schedule = os.path.abspath(schedule)
    disabled = (disable_passes,) if isinstance(disable_passes, str) else tuple(disable_passes)
    options = Options(
        kernel=kernel,
        defines=defines,
        dtypes=dtypes,
        grid=None if grid is None else _grid(grid),
        precision=Precision(_one_of(precision, list(Precision), "precision")),
        schedule=schedule,
        disabled=tuple(_one_of(name, OPTIONAL, "pass that can be disabled") for name in disabled),
        l1_budget=None if l1_budget is None else _budget(l1_budget),
    )
    return Kernel(source, options, backend, target)


class Kernel:
    """A kernel from `load`. It is compiled once for each set of shapes and placements it is called with."""

    def __init__(self, source: SourceFile, options: Options, backend: str | None, target: str | None) -> None:
        self._source, self._options = bind_dtypes(source, options.dtypes), options
        self._backend, self._target = _backend_and_target(backend, target)
        self._syntax = self._source.pick_kernel(options.kernel)
        self._parameters = {each.name: each for each in self._syntax.tensors}
        self._executables: dict[Hashable, Executable] = {}

    def __repr__(self) -> str:
        parameters = ", ".join(each.name for each in self._syntax.parameters)
        return f"<tkc.Kernel {self._syntax.name}({parameters}) from {self._source.file}>"

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Returns the output, a tuple of several, or None. `inout` tensors are updated in place.

        Besides the kernel's parameters it takes `backend=`, `target=` and `out=`.
        """
        with quoting({self._source.file: self._source.text}):
            arguments = bind_arguments(self._syntax, positional, keywords)
            backend, target = _backend_and_target(arguments.backend, arguments.target)
            backend, target = backend or self._backend, target or self._target
            if any(map(host_tensors.is_on_device, arguments.tensors.values())):
                results = self._call_on_device(arguments, backend or "ttnn", target)
            elif autograd.is_recorded(arguments.values.values()):
                results = self._call_in_graph(arguments, backend or "sim", target)
            else:
                results = self._call_on_host(arguments, backend or "sim", target)
        outputs = tuple(results[each.name] for each in self._syntax.outputs)
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _call_on_host(self, arguments: Arguments, backend: str, target: str | None) -> dict[str, Any]:
        given = arguments.tensors
        arrays = {name: host_tensors.to_array(value, self._parameters[name]) for name, value in given.items()}
        written = [name for name in given if self._parameters[name].role is not Role.INPUT]
        for name in written:
            self._check_written(name, given)
        executable = self._host_executable(backend, target, {name: a.shape for name, a in arrays.items()})
        inputs = {
            each.name: as_argument(arrays[each.name], each.name, each.dtype, each.span)
            for each in self._syntax.inputs
        }
        results = executable.run(backend, inputs, arguments.scalars).results
        for name in written:
            host_tensors.write_into(given[name], results.pop(name))
        return given | {
            name: host_tensors.from_array(array, self._parameters[name].dtype, list(given.values()))
            for name, array in results.items()
        }

    def _call_in_graph(self, arguments: Arguments, backend: str, target: str | None) -> dict[str, Any]:
        from tkc.runtime.train.differentiable import differentiable

        given = arguments.tensors
        for each in (*self._syntax.inouts, *self._syntax.outputs):
            if each.name in given:
                message = f"`{each.name}` is written in place, which torch's graph cannot record"
                raise error(
                    message, each.span, "call it under torch.no_grad(), or let it return a new output"
                )

        def run() -> dict[str, Any]:
            results = self._call_on_host(arguments, backend, target)
            return {each.name: results[each.name] for each in self._syntax.outputs}

        shapes = {name: host_tensors.to_array(x, self._parameters[name]).shape for name, x in given.items()}
        return differentiable(self._host_executable(backend, target, shapes)).record(
            arguments.values, backend, run
        )

    def _host_executable(
        self, backend: str, target: str | None, shapes: Mapping[str, tuple[int, ...]]
    ) -> Executable:
        chip = device_options(target, self._options.grid) if backend == "ttnn" else {}
        chip = chip or {"target": target or self._options.target}
        key = (*chip.items(), *shapes.items())
        if key not in self._executables:
            job = prepare(self._source, replace(self._options, **chip), shapes)
            check_fits_host(job.module, as_tiles=backend != "numpy", with_reference=False)
            self._executables[key] = Executable(job)
        return self._executables[key]

    def _check_written(self, name: str, given: Mapping[str, Any]) -> None:
        parameter = self._parameters[name]
        host_tensors.check_destination(given[name], parameter)
        for other in given:
            if other != name and host_tensors.overlap(given[name], given[other]):
                message = f"`{name}` is written, so it cannot share memory with `{other}`"
                raise error(message, parameter.span, "pass a copy of one of them")

    def _call_on_device(self, arguments: Arguments, backend: str, target: str | None) -> dict[str, Any]:
        if backend != "ttnn":
            help = "leave out `backend`, or copy them to the host with ttnn.from_device"
            raise error(f"tensors on a device cannot run on `{backend}`", help=help)
        tensors = arguments.tensors
        for name, tensor in tensors.items():
            if not host_tensors.is_on_device(tensor):
                message = f"`{name}` is on the host, and other tensors of this call are on a device"
                raise error(message, self._parameters[name].span, "move it there with ttnn.to_device")
            if not tensor.is_allocated():
                raise error(f"`{name}` has been deallocated", self._parameters[name].span)
        device = next(iter(tensors.values())).device()
        key = device.id(), target, *((name, signature_of(tensor)) for name, tensor in tensors.items())
        if key not in self._executables:
            self._executables[key] = Executable(self._job_on_device(tensors, device, target))
        return self._executables[key].with_room(
            lambda kernel: kernel.launch(tensors, arguments.scalars, device)
        )

    def _job_on_device(self, tensors: Mapping[str, Any], device: Any, target: str | None) -> Job:
        shapes: dict[str, tuple[int, ...]] = {}
        places: dict[str, Memory] = {}
        layouts = {name: layout_of(tensor) for name, tensor in tensors.items()}
        # New outputs are row-major if every tensor given is. ttnn knows nothing of flat vectors.
        by_rows = Layout.TILED not in layouts.values()
        stored = {name: storage_of(tensor, name) for name, tensor in tensors.items()}
        dtypes = dtypes_of(self._syntax, {name: dtype for name, (dtype, *_) in stored.items()})
        dtypes |= self._options.dtypes
        kernel = bind_dtypes(self._source, dtypes).kernels[self._syntax.name]
        parameters = {each.name: each for each in kernel.tensors}
        for name, each in parameters.items():
            if by_rows and not each.dtype.is_block_float:
                layouts.setdefault(name, Layout.ROW_MAJOR)
            elif len(each.shape) == 1:
                layouts.setdefault(name, Layout.TILED)
        pins: dict[Key, Hashable] = {Key("", Kind.LAYOUT, name): each for name, each in layouts.items()}
        for name in tensors:
            dtype, shapes[name], places[name] = stored[name]
            pins[Key("", Kind.PLACE, name)] = places[name]
            if dtype is not (declared := parameters[name]).dtype:
                message = f"`{name}` is declared {declared.dtype}, but was given {dtype}"
                raise error(message, declared.span, "convert it with ttnn.typecast")
        options = replace(self._options, dtypes=dtypes, **device_options(target, self._options.grid, device))
        return prepare(self._source, options, shapes, pins)


def _backend_and_target(backend: object, target: object) -> tuple[str | None, str | None]:
    return (
        None if backend is None else _one_of(backend, ("sim", "numpy", "ttnn"), "backend"),
        None if target is None else _one_of(target, TARGETS, "target"),
    )


def _one_of(value: object, choices: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        help = did_you_mean(str(value), choices) or f"choose from {', '.join(choices)}"
        raise error(f"`{value}` is not a {what}", help=help)
    return value


def _integer(value: object, name: str) -> int:
    if not isinstance(value, Integral):
        raise error(f"`{name}` must be a whole number, not {value!r}")
    return int(value)


def _budget(value: object) -> int:
    if (size := _integer(value, "l1_budget")) < 1:
        raise error(f"`l1_budget` must be a number of bytes from 1 up, not {size}")
    return size


def _grid(value: object) -> tuple[int, int]:
    match value:
        case (Integral() as x, Integral() as y) if int(x) > 0 and int(y) > 0:
            return int(x), int(y)
        case _:
            raise error(f"`grid` must be columns and rows of cores, such as (4, 4), not {value!r}")
