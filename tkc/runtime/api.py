"""Kernels as Python functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, cast

from tkc.backends.tensix.device import DeviceKernel, default_device
from tkc.base.diagnostics import KernelError, did_you_mean, error, quoting
from tkc.base.formats import Precision
from tkc.base.rounding import Array
from tkc.base.targets import TARGETS
from tkc.dialects.records import Role
from tkc.frontends.tk import SourceFile, bind_dtypes, parse, read_text
from tkc.frontends.tk.dims import Shapes, check_defines, solve_dims
from tkc.frontends.tk.dtypes import dtype_called, dtypes_of
from tkc.passes.pipeline import OPTIONAL
from tkc.runtime import host_tensors
from tkc.runtime.arguments import Arguments, Signature
from tkc.runtime.arrays import as_argument
from tkc.runtime.constants import Constant
from tkc.runtime.device_calls import DeviceCalls, check_dtype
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
    keywords = kernel, dims, backend, target, grid, precision, schedule, disable_passes, l1_budget
    return _kernel_of(read_source(path), *keywords)


def loads(
    text: str,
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
    """`load`, for source in a string."""
    if not isinstance(cast(object, text), str):
        raise error(f"`loads` takes source text, not a {type(text).__name__}", help="`tkc.load` reads a file")
    keywords = kernel, dims, backend, target, grid, precision, schedule, disable_passes, l1_budget
    return _kernel_of(parse(text, "<string>"), *keywords)


def _kernel_of(
    source: SourceFile,
    kernel: str | None,
    dims: Mapping[str, int | str] | None,
    backend: str | None,
    target: str | None,
    grid: tuple[int, int] | None,
    precision: str,
    schedule: FilePath | None,
    disable_passes: Iterable[str],
    l1_budget: int | None,
) -> Kernel:
    given = dims or {}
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

    def __init__(
        self,
        source: SourceFile,
        options: Options,
        backend: str | None,
        target: str | None,
        bound: Mapping[str, Constant] | None = None,
        executables: dict[Hashable, Executable] | None = None,
    ) -> None:
        """`executables` are shared by all the kernels that `bind` makes from one."""
        self._source, self._bound = bind_dtypes(source, options.dtypes), bound or {}
        self._backend, self._target = _backend_and_target(backend, target)
        self._syntax = self._source.pick_kernel(options.kernel)
        self._parameters = {each.name: each for each in self._syntax.tensors}
        self._consts = [each.name for each in self._syntax.inputs if each.is_const]
        self._options = replace(options, unbound=frozenset(self._consts).difference(self._bound))
        self._signature = Signature(self._syntax, self._bound)
        self._executables = {} if executables is None else executables
        self._on_device = DeviceCalls(self._source, self._options, self._bound, self._executable)

    def __repr__(self) -> str:
        return (
            f"<tkc.Kernel {self._syntax.name}({', '.join(self._signature.names)}) from {self._source.file}>"
        )

    def bind(self, /, **values: Any) -> Kernel:
        """A kernel that holds copies of these `const` arguments, and takes only the others."""
        with quoting({self._source.file: self._source.text}):
            for name in (name for name in values if name not in self._consts):
                if name in self._parameters and self._parameters[name].role is Role.INPUT:
                    help = f"declare it as `const {name}`"
                    raise error(
                        f"only a `const` can be bound, and `{name}` is none",
                        self._parameters[name].span,
                        help,
                    )
                help = (
                    did_you_mean(name, self._consts) or f"its consts are: {', '.join(self._consts) or 'none'}"
                )
                raise error(f"`{self._syntax.name}` has no const `{name}`", self._syntax.span, help)
            new = {name: Constant(value, self._parameters[name]) for name, value in values.items()}
            own = {name: each.dtype for name, each in new.items() if each.dtype}
            options = replace(self._options, dtypes=dtypes_of(self._syntax, own) | dict(self._options.dtypes))
            bound = {**self._bound, **new}
            kernel = Kernel(self._source, options, self._backend, self._target, bound, self._executables)
            solve_dims(
                self._source, self._syntax, options.defines, {n: x.shape for n, x in bound.items()}, {}
            )
            for name, each in new.items():
                check_dtype(parameter := kernel._parameters[name], each.dtype)
                if parameter.dtype_name is None:
                    each.shards(parameter.dtype)
            return kernel

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Returns the output, a tuple of several, or None. `inout` tensors are updated in place.

        Besides the kernel's parameters it takes `backend=`, `target=`, `out=` and `memory_config=`.
        """
        try:
            results = self._call(self._signature.match(positional, keywords))
        except KernelError:
            with quoting({self._source.file: self._source.text}):  # Entered only now, to keep a call quick.
                raise
        outputs = [results[each.name] for each in self._syntax.outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _call(self, arguments: Arguments) -> dict[str, Any]:
        tensors, options = arguments.tensors, arguments.options
        backend, target = options.get("backend"), options.get("target")
        if options:
            backend, target = _backend_and_target(backend, target)
        backend, target, memory = (
            backend or self._backend,
            target or self._target,
            options.get("memory_config"),
        )
        is_held = not tensors and backend in (None, "ttnn") and any(x.device for x in self._bound.values())
        if any(map(host_tensors.is_on_device, tensors.values())) or is_held:
            if backend not in (None, "ttnn"):
                help = "leave out `backend`, or copy them to the host with ttnn.from_device"
                raise error(f"tensors on a device cannot run on `{backend}`", help=help)
            return self._on_device(tensors, arguments.scalars, target, memory)
        if memory is not None:
            help = "leave it out, or pass tensors that are on a device"
            raise error(
                "`memory_config` places results on a device, and these come back to the host", help=help
            )
        call = self._call_in_graph if autograd.is_recorded(arguments.values.values()) else self._call_on_host
        return call(arguments, backend or "sim", target)

    def _call_on_host(self, arguments: Arguments, backend: str, target: str | None) -> dict[str, Any]:
        given, parameters = arguments.tensors, self._parameters
        arrays = {name: host_tensors.to_array(value, parameters[name]) for name, value in given.items()}
        written = [name for name in given if parameters[name].role is not Role.INPUT]
        for name in written:
            self._check_written(name, given)
        whole = {name: array.shape for name, array in arrays.items()}
        shapes = host_tensors.declared_shapes(whole, parameters)
        executable = self._host_executable(backend, target, shapes)
        inputs = {
            each.name: as_argument(
                arrays[each.name].reshape(shapes[each.name]), each.name, each.dtype, each.span
            )
            for each in self._syntax.inputs
            if each.name in arrays
        }
        results = executable.run(backend, inputs | self._held(), arguments.scalars, self._uploaded).results
        for name in written:
            host_tensors.write_into(given[name], results.pop(name))
        leading = (None,) * host_tensors.extra_axes_of_results(whole, parameters)
        return given | {
            name: host_tensors.from_array(array[*leading, ...], parameters[name].dtype, list(given.values()))
            for name, array in results.items()
        }

    def _held(self) -> dict[str, Array]:
        held: dict[str, Array] = {}
        for name, constant in self._bound.items():
            held[name], *others = constant.shards(self._parameters[name].dtype)
            if others:
                message = f"`{name}` was bound from a mesh of chips, and this call's tensors are on the host"
                raise error(message, self._parameters[name].span, "pass tensors that are on that mesh")
        return held

    def _uploaded(self, kernel: DeviceKernel) -> dict[str, Any]:
        return {name: each.on(default_device(), kernel.spec_of(name)) for name, each in self._bound.items()}

    def _call_in_graph(self, arguments: Arguments, backend: str, target: str | None) -> dict[str, Any]:
        from tkc.runtime.train.differentiable import differentiable

        given = arguments.tensors
        for each in (*self._syntax.inouts, *self._syntax.outputs):
            if each.name in given:
                message = f"`{each.name}` is written in place, which torch's graph cannot record"
                raise error(
                    message, each.span, "call it under torch.no_grad(), or let it return a new output"
                )
        whole = {name: host_tensors.to_array(x, self._parameters[name]).shape for name, x in given.items()}
        shapes = host_tensors.declared_shapes(whole, self._parameters)
        bare = {name: given[name].reshape(shapes[name]) for name in given if whole[name] != shapes[name]}

        def run() -> dict[str, Any]:
            results = self._call_on_host(arguments._replace(tensors=given | bare), backend, target)
            return {each.name: results[each.name] for each in self._syntax.outputs}

        kernel = differentiable(self._host_executable(backend, target, shapes))
        results = kernel.record(arguments.values | bare | self._held(), backend, run)
        leading = (None,) * host_tensors.extra_axes_of_results(whole, self._parameters)
        return {name: each[leading] if leading else each for name, each in results.items()}

    def _host_executable(self, backend: str, target: str | None, given: Shapes) -> Executable:
        chip = device_options(target, self._options.grid) if backend == "ttnn" else {}
        chip = chip or {"target": target or self._options.target}
        shapes = {**given, **{name: each.shape for name, each in self._bound.items()}}

        def job() -> Job:
            job = prepare(self._source, replace(self._options, **chip), shapes)
            check_fits_host(job.module, as_tiles=backend != "numpy", with_reference=False)
            return job

        return self._executable((*chip.items(), *sorted(shapes.items())), job)

    def _executable(self, key: Hashable, job: Callable[[], Job]) -> Executable:
        key = key, self._options.unbound, frozenset(self._options.dtypes.items())
        if key not in self._executables:
            self._executables[key] = Executable(job())
        return self._executables[key]

    def _check_written(self, name: str, given: Mapping[str, Any]) -> None:
        parameter = self._parameters[name]
        host_tensors.check_destination(given[name], parameter)
        for other in given:
            if other != name and host_tensors.overlap(given[name], given[other]):
                message = f"`{name}` is written, so it cannot share memory with `{other}`"
                raise error(message, parameter.span, "pass a copy of one of them")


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
