"""Calls on ttnn's tensors, which stay on the device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from tkc.backends.tensix import launch
from tkc.backends.tensix.device import (
    OutOfL1,
    Queue,
    Tensors,
    as_kernel_errors,
    layout_of,
    signature_of,
    storage_of,
)
from tkc.base.diagnostics import error
from tkc.base.formats import DType
from tkc.base.placement import Layout
from tkc.base.schedule import Key, Kind
from tkc.dialects import tile
from tkc.dialects.records import Role
from tkc.frontends.tk import Kernel, SourceFile, TensorParameter, bind_dims, bind_dtypes
from tkc.frontends.tk.dims import shape_of
from tkc.frontends.tk.dtypes import check_bound, dtypes_of
from tkc.runtime import host_tensors
from tkc.runtime.constants import Constant
from tkc.runtime.driver import Job, Options, prepare
from tkc.runtime.execution import Executable, device_options
from tkc.runtime.meshes import OnMesh, topologies_of

Executables = Callable[[Hashable, Callable[[], Job]], Executable]


class DeviceCalls:
    def __init__(
        self, source: SourceFile, options: Options, bound: Mapping[str, Constant], executables: Executables
    ) -> None:
        self._source, self._options, self._bound, self._executables = source, options, bound, executables
        self._syntax = source.pick_kernel(options.kernel)
        self._parameters = {each.name: each for each in self._syntax.tensors}
        self._warm = launch.Memo["_Call"]()

    def __call__(
        self, tensors: Tensors, scalars: Mapping[str, float], target: str | None, memory: Any
    ) -> dict[str, Any]:
        """`memory` is ttnn's config for the outputs that are not given."""
        call = self._warm.get(tensors, lambda: self._first(tensors, target, memory), (target, memory))
        try:
            return call.launch(tensors, scalars)
        except OutOfL1 as shortage:
            call.plan_within(shortage.budget)
        return call.launch(tensors, scalars)

    def _first(self, tensors: Tensors, target: str | None, memory: Any) -> _Call:
        for name, tensor in tensors.items():
            if not host_tensors.is_on_device(tensor):
                message = f"`{name}` is on the host, and other tensors of this call are on a device"
                raise error(message, self._parameters[name].span, "move it there with ttnn.to_device")
            if not tensor.is_allocated():
                raise error(f"`{name}` has been deallocated", self._parameters[name].span)
        homes = [each.device for each in self._bound.values() if each.device is not None]
        device, *others = [tensor.device() for tensor in tensors.values()] + homes
        if any(other.id() != device.id() for other in others):
            raise error("the tensors are on different devices")
        given = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        shapes = host_tensors.declared_shapes(given, self._parameters)
        shapes |= {name: each.shape for name, each in self._bound.items()}
        stored = {name: storage_of(tensor, name)[0] for name, tensor in tensors.items()}
        dtypes = dtypes_of(self._syntax, stored) | dict(self._options.dtypes)
        source = bind_dtypes(self._source, dtypes)
        kernel = source.kernels[self._syntax.name]
        check_bound(source, kernel)
        for each in kernel.tensors:
            check_dtype(each, stored.get(each.name))
        layouts, specs = _layouts(kernel, tensors, self._bound), dict[str, tuple[Any, ...]]()
        if memory is not None:
            dims = bind_dims(source, kernel, self._options.defines, shapes)
            leading = (1,) * host_tensors.extra_axes_of_results(given, self._parameters)
            for each in (each for each in kernel.outputs if each.name not in tensors):
                layout = layouts.setdefault(each.name, Layout.TILED)
                specs[each.name] = _allocation(each, leading + shape_of(each, dims), layout, device, memory)
        tensors = {**tensors, **_allocated(specs)}

        def job() -> Job:
            pins: dict[Key, Hashable] = {Key("", Kind.LAYOUT, name): each for name, each in layouts.items()}
            pins |= {Key("", Kind.PLACE, name): storage_of(each, name)[2] for name, each in tensors.items()}
            chip = device_options(target, self._options.grid, device)
            return prepare(source, replace(self._options, dtypes=dtypes, **chip), shapes, pins)

        signatures = ((name, signature_of(tensor)) for name, tensor in tensors.items())
        executable = self._executables((device.id(), target, *shapes.items(), *signatures), job)
        return _Call(executable, device, self._bound, specs)


class _Call:
    """All that a call works out from how its tensors are stored."""

    def __init__(
        self,
        executable: Executable,
        device: Any,
        bound: Mapping[str, Constant],
        outputs: Mapping[str, tuple[Any, ...]],
    ) -> None:
        self._executable, self._device, self._bound, self._outputs = executable, device, bound, outputs
        self._kernel = tile.kernel_of(executable.job.module)
        self._queue: Queue | None = None
        self._held: Tensors = {}
        self._is_mesh = device.get_num_devices() > 1
        self._topologies: list[tuple[list[Any], dict[str, Any]]] = []

    def plan_within(self, l1_budget: int) -> None:
        self._executable.plan_within(l1_budget)
        self._queue = None

    def launch(self, given: Tensors, scalars: Mapping[str, float]) -> dict[str, Any]:
        tensors = {**given, **_allocated(self._outputs)} if self._outputs else given
        if self._queue is None:
            kernel = self._executable.on_device
            self._held = {name: x.on(self._device, kernel.spec_of(name)) for name, x in self._bound.items()}
            self._queue = kernel.prepare({**tensors, **self._held}, self._device)
        if not self._is_mesh:
            return self._queue({**tensors, **self._held} if self._held else tensors, scalars)
        inputs = [name for name in given if self._kernel.tensors[name].role.data is not Role.OUTPUT]
        before = [given[name].tensor_topology() for name in inputs]
        results = self._queue({**tensors, **self._held}, scalars)
        after = next((after for known, after in self._topologies if known == before), None)
        if after is None:
            extra = {name: self._extra_axes(name, each) for name, each in {**given, **results}.items()}
            lying = {name: OnMesh(each, extra[name]) for name, each in zip(inputs, before, strict=True)}
            lying |= {name: OnMesh(x.topology, x.extra_axes) for name, x in self._bound.items() if x.topology}
            after = topologies_of(self._kernel, lying, {name: extra[name] for name in results})
            self._topologies.append((before, after))
        for name, topology in after.items():
            results[name].update_tensor_topology(topology)
        return results

    def _extra_axes(self, name: str, tensor: Any) -> int:
        return len(tensor.shape) - len(self._kernel.tensors[name].type.data.dims)


def check_dtype(parameter: TensorParameter, given: DType | None) -> None:
    if given not in (None, parameter.dtype):
        message = f"`{parameter.name}` is declared {parameter.dtype}, but was given {given}"
        raise error(message, parameter.span, "convert it with ttnn.typecast")


def _layouts(kernel: Kernel, tensors: Tensors, bound: Mapping[str, Constant]) -> dict[str, Layout]:
    """New outputs are row-major if every tensor given is. ttnn knows nothing of flat vectors."""
    layouts = {name: layout_of(tensor) for name, tensor in tensors.items()}
    by_rows = bool(layouts) and Layout.TILED not in layouts.values()
    for each in kernel.tensors:
        if by_rows and not each.dtype.is_block_float and each.name not in bound:
            layouts.setdefault(each.name, Layout.ROW_MAJOR)
        elif len(each.shape) == 1:
            layouts.setdefault(each.name, Layout.TILED)
    return layouts


def _allocation(
    output: TensorParameter, shape: tuple[int, ...], layout: Layout, device: Any, memory: Any
) -> tuple[Any, ...]:
    ttnn = launch.load_ttnn()
    if not isinstance(memory, ttnn.MemoryConfig):
        message = f"`memory_config` must be a ttnn.MemoryConfig, not a {type(memory).__name__}"
        raise error(message, help="pass one such as ttnn.L1_MEMORY_CONFIG")
    if memory.is_sharded() and not (memory.shard_spec or memory.nd_shard_spec):
        help = "make one with ttnn.create_sharded_memory_config"
        raise error("`memory_config` is sharded, but does not say how", help=help)
    is_tiled = layout is Layout.TILED
    dtype = getattr(ttnn, launch.DTYPES[output.dtype])
    return (
        ttnn.Shape(list(shape)),
        dtype,
        ttnn.TILE_LAYOUT if is_tiled else ttnn.ROW_MAJOR_LAYOUT,
        device,
        memory,
    )


def _allocated(outputs: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
    with as_kernel_errors():
        return {name: launch.load_ttnn().allocate_tensor_on_device(*each) for name, each in outputs.items()}
