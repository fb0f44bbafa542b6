"""Running a compiled module through ttnn, with the launcher that `tkc compile` ships."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.engine.memory import l1_map_of
from tkc.backends.tensix import launch
from tkc.backends.tensix.emit import emit
from tkc.backends.tensix.launch import Device, Tensor
from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.formats import DType
from tkc.base.placement import Layout, Memory, Shards
from tkc.base.targets import TARGETS
from tkc.dialects.tile import kernel_of

Arrays = Mapping[str, NDArray[Any]]
Tensors = Mapping[str, Tensor]
Queue = Callable[[Tensors, Mapping[str, float]], dict[str, Tensor]]
T = TypeVar("T")


class OutOfL1(KernelError):
    """The device holds more in L1 than the plan allowed for. A plan within `budget` would fit."""

    def __init__(self, refusal: launch.NoRoom, budget: int) -> None:
        super().__init__(Diagnostic(refusal.fault, help=refusal.fix))
        self.budget = budget


@contextmanager
def as_kernel_errors() -> Generator[None]:
    try:
        yield
    except launch.LaunchError as failure:
        raise error(failure.fault, help=failure.fix) from None
    except RuntimeError as failure:
        # ttnn has no other exception for memory that is full or a binary that is too large.
        raise error(f"tt-metal could not run the kernel: {launch.reason_of(failure)}") from failure


class DeviceKernel:
    """A compiled module, ready to launch. Keep it: only its first call builds anything."""

    def __init__(self, module: ModuleOp) -> None:
        self._launcher = launch.Launcher(emit(module).__getitem__)
        self._l1_bytes = self._launcher.manifest["l1_bytes"] + l1_map_of(kernel_of(module)).arguments

    def _launching(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return work(*arguments)
        except launch.NoRoom as refusal:
            raise OutOfL1(refusal, self._l1_bytes - refusal.shortage) from None
        except (launch.LaunchError, RuntimeError):
            with as_kernel_errors():  # Entered only now, since this runs on every call.
                raise

    def run(
        self, inputs: Arrays, scalars: Mapping[str, float] | None = None, uploaded: Tensors | None = None
    ) -> dict[str, NDArray[Any]]:
        """Runs on the default device, and returns the outputs and inouts."""
        return self._launching(self._launcher.run, inputs, scalars, None, uploaded)

    def run_padded(self, inputs: Arrays, scalars: Mapping[str, float], pad_value: float) -> Arrays:
        """The inputs' padding holds `pad_value`, and the results keep their stored shape and padding."""
        results = self.launch(self.upload(inputs, default_device(), pad_value), scalars)
        specs = self._launcher.tensors
        return {name: launch.download(tensor, specs[name], padded=True) for name, tensor in results.items()}

    def upload(self, inputs: Arrays, device: Device, pad_value: float = 0.0) -> dict[str, Tensor]:
        """Puts arrays on a device, as `launch` takes them."""
        specs = self._launcher.tensors
        with as_kernel_errors():
            return {name: launch.upload(inputs[name], specs[name], device, pad_value) for name in inputs}

    def launch(
        self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float] | None = None, device: Device = None
    ) -> dict[str, Tensor]:
        """Queues the programs on device tensors. Outputs that are not among `tensors` are allocated."""
        return self._launching(self._launcher.launch, tensors, scalars, device)

    def prepare(self, tensors: Tensors, device: Device) -> Queue:
        """`launch` for any tensors that are stored like these, which it does not check again."""
        prepared = self._launching(self._launcher.prepare, tensors, device)
        return partial(self._launching, self._launcher.queue, prepared)

    def spec_of(self, name: str) -> launch.Json:
        return self._launcher.tensors[name]


def default_device() -> Device:
    with as_kernel_errors():
        return launch.default_device()


def storage_of(tensor: Tensor, name: str = "the tensor") -> tuple[DType, tuple[int, ...], Memory]:
    """How a device tensor is stored, but for its layout."""
    with as_kernel_errors():
        found = launch.describe(tensor, name)
    memory = found["memory"]
    shards = Shards(tuple(memory["tiles"]), tuple(memory["grid"])) if memory["kind"] == "sharded" else None
    return DType(found["dtype"]), tuple(found["shape"]), Memory(memory["kind"] != "dram", shards)


def layout_of(tensor: Tensor) -> Layout:
    return Layout.TILED if tensor.layout == launch.load_ttnn().TILE_LAYOUT else Layout.ROW_MAJOR


def signature_of(tensor: Tensor) -> Hashable:
    """All that a kernel is specialised to."""
    return tuple(tensor.shape), tensor.dtype, tensor.layout, tensor.memory_config()


def target_of(device: Device) -> tuple[str, tuple[int, int]]:
    """The name of the target most like the device, and the grid that both have."""
    arch, (width, height) = launch.arch_of(device), launch.grid_of(device)
    banks = device.dram_grid_size().x
    candidates = [target for target in TARGETS.values() if target.arch == arch]
    if not candidates:
        raise error(f"tkc has no target for a {arch}", help=f"its targets are {', '.join(TARGETS)}")
    target = min(
        candidates, key=lambda t: (t.dram_banks != banks, abs(t.grid[0] * t.grid[1] - width * height))
    )
    return target.name, (min(width, target.max_grid[0]), min(height, target.max_grid[1]))
