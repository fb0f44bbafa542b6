"""One of the manifest's programs as a ttnn.ProgramDescriptor."""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

from tkc.backends.tensix.launch.devices import Device, arch_of, core_rectangle, load_ttnn, throttle_level
from tkc.backends.tensix.launch.scalars import Json, scalar_word
from tkc.backends.tensix.launch.tensors import Tensor, dtype_in_ttnn

OWN_INCLUDE = re.compile(r'^#include "(tk_\w+\.h)"$', re.MULTILINE)
_MOST_BUFFERS = 64


def _with_headers(name: str, read: Callable[[str], str]) -> str:
    """A file with tkc's headers written into it, so that tt-metal's caches see any change to them."""

    def guarded(include: re.Match[str]) -> str:
        guard = include[1].upper().replace(".", "_")
        text = _with_headers(include[1], read).replace("#pragma once\n", "")
        return f"#ifndef {guard}\n#define {guard}\n{text}#endif"

    return OWN_INCLUDE.sub(guarded, read(name))


class Program:
    """One program on one device. Its descriptor is built once; a launch only renews the arguments."""

    def __init__(
        self, spec: Json, read: Callable[[str], str], tensors: Mapping[str, Tensor], device: Device
    ) -> None:
        ttnn, (width, height) = load_ttnn(), spec["grid"]
        self._spec, self._cores = spec, core_rectangle(width, height)
        on_noc = device.worker_core_from_logical_core
        self._noc_tables = [on_noc(ttnn.CoreCoord(x, 0)).x for x in range(width)]
        self._noc_tables += [on_noc(ttnn.CoreCoord(0, y)).y for y in range(height)]
        level = throttle_level(arch_of(device), width * height)
        self._compute_defines = [("MM_THROTTLE", str(level))] if level else []
        twins = [kernel for kernel in spec["kernels"] if "crossed" in spec and kernel["thread"] != "compute"]
        self._kernels = [*spec["kernels"], *twins]
        kernels = [self._kernel(kernel, read, tensors) for kernel in self._kernels]
        for n, (kernel, descriptor) in enumerate(zip(self._kernels, kernels, strict=True)):
            if kernel in twins:
                _cross(descriptor, kernel["thread"], spec, is_twin=n >= len(spec["kernels"]))
        self._descriptor = ttnn.ProgramDescriptor(
            kernels=kernels,
            semaphores=[
                ttnn.SemaphoreDescriptor(id=semaphore["number"], core_ranges=self._cores, initial_value=0)
                for semaphore in spec["semaphores"]
            ],
            cbs=[self._buffer(buffer, tensors) for buffer in spec["buffers"]],
        )
        self._addressed = list(dict.fromkeys(tensors_used(spec)))
        self._lies_on_shards = any("shard" in buffer for buffer in spec["buffers"])
        self._formulas: list[Json] = []
        pairs = zip(self._descriptor.kernels, self._kernels, strict=True)
        self._slots = [(descriptor, slots) for descriptor, each in pairs if (slots := self._slots_of(each))]
        self._words: list[int] = []
        self._scalars: tuple[bytes | None, list[int]] = None, []

    def launch(self, tensors: Mapping[str, Tensor], scalars: Mapping[str, float], last: str) -> None:
        """ttnn takes the tensor `last` for the result, and marks how it lies on a mesh."""
        used = [tensors[name] for name in self._addressed]
        if (
            self._formulas
            and (bits := struct.pack(f"{len(scalars)}d", *scalars.values())) != self._scalars[0]
        ):
            self._scalars = bits, [_word(argument, scalars) for argument in self._formulas]
        words = [tensor.buffer_address() for tensor in used] + self._noc_tables + self._scalars[1]
        if words != self._words:
            for descriptor, slots in self._slots:
                descriptor.common_runtime_args = [words[n] for n in slots]
            self._words = words
        if self._lies_on_shards:
            self._descriptor.cbs = [self._buffer(buffer, tensors) for buffer in self._spec["buffers"]]
        load_ttnn().generic_op([*used, tensors[last]], self._descriptor)

    def _slots_of(self, kernel: Json) -> list[int]:
        """Where its arguments are among the program's addresses, NoC tables and formulas, in a row."""
        slots, tables = list[int](), range(len(self._addressed), len(self._addressed) + len(self._noc_tables))
        for argument in kernel["arguments"]:
            if argument["kind"] == "address":
                slots.append(self._addressed.index(argument["tensor"]))
            elif argument["kind"] == "noc_tables":
                slots += tables
            else:
                # As text, since 0.0 equals -0.0.
                known = [repr(each) for each in self._formulas]
                self._formulas += [argument] * (repr(argument) not in known)
                slots.append(tables.stop + [*known, repr(argument)].index(repr(argument)))
        return slots

    def _buffer(self, spec: Json, tensors: Mapping[str, Tensor]) -> Any:
        ttnn = load_ttnn()
        dtype, size = dtype_in_ttnn(spec), spec["tile_bytes"]
        page = ttnn.CBFormatDescriptor(buffer_index=spec["number"], data_format=dtype, page_size=size)
        if "shard" in spec:
            buffer = ttnn.cb_descriptor_from_sharded_tensor(
                spec["number"],
                tensors[spec["shard"]],
                total_size=spec["tiles"] * size,
                core_ranges=self._cores,
            )
            buffer.format_descriptors = [page]  # A uint32 tensor serves as i32.
            return buffer
        return ttnn.CBDescriptor(
            total_size=spec["tiles"] * size, core_ranges=self._cores, format_descriptors=[page]
        )

    def _kernel(self, spec: Json, read: Callable[[str], str], tensors: Mapping[str, Tensor]) -> Any:
        ttnn = load_ttnn()
        accessors = [ttnn.TensorAccessorArgs(tensors[name]) for name in tensors_of([spec])]
        return ttnn.KernelDescriptor(
            kernel_source=_with_headers(spec["source"], read),
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=self._cores,
            compile_time_args=[word for accessor in accessors for word in accessor.get_compile_time_args()],
            defines=self._compute_defines if spec["thread"] == "compute" else [],
            config=self._config(spec["thread"]),
        )

    def _config(self, thread: str) -> Any:
        ttnn, compute = load_ttnn(), self._spec["compute"]
        if thread != "compute":
            return ttnn.ReaderConfigDescriptor() if thread == "reader" else ttnn.WriterConfigDescriptor()
        fidelity = getattr(ttnn.MathFidelity, compute["fidelity"])
        config = ttnn.ComputeConfigDescriptor(math_fidelity=fidelity, fp32_dest_acc_en=compute["fp32_dst"])
        direct = {buffer["number"] for buffer in self._spec["buffers"] if buffer["direct"]}
        mode = ttnn.UnpackToDestMode
        config.unpack_to_dest_mode = [
            mode.UnpackToDestFp32 if n in direct else mode.Default for n in range(_MOST_BUFFERS)
        ]
        return config


def _word(argument: Json, scalars: Mapping[str, float]) -> int:
    """A bare scalar does without numpy, which would take longer than all the rest of a launch."""
    formula = argument["formula"]
    if "scalar" not in formula or not -(2**31) <= (value := scalars[formula["scalar"]]) < 2**31:
        return scalar_word(argument, scalars)
    bits = struct.pack("i", int(value)) if argument["kind"] == "i32" else struct.pack("f", value)
    return int.from_bytes(bits, "little")


def _cross(kernel: Any, thread: str, program: Json, is_twin: bool) -> None:
    """A data mover keeps the usual columns. Its twin takes the crossed ones, on the other NoC."""
    ttnn, (width, height) = load_ttnn(), program["grid"]
    columns = (x for x in range(width) if (x in program["crossed"]) == is_twin)
    ends = [(ttnn.CoreCoord(x, 0), ttnn.CoreCoord(x, height - 1)) for x in columns]
    kernel.core_ranges = ttnn.CoreRangeSet([ttnn.CoreRange(*each) for each in ends])
    if is_twin:
        n = int(thread == "reader")
        processor, noc = getattr(ttnn.DataMovementProcessor, f"RISCV_{n}"), getattr(ttnn.NOC, f"NOC_{n}")
        kernel.config = ttnn.DataMovementConfigDescriptor(processor, noc)


def tensors_of(kernels: list[Json]) -> list[str]:
    return [a["tensor"] for kernel in kernels for a in kernel["arguments"] if a["kind"] == "address"]


def tensors_used(program: Json) -> list[str]:
    """Those that its kernels address, and those on whose shards its buffers lie."""
    return tensors_of(program["kernels"]) + [each["shard"] for each in program["buffers"] if "shard" in each]
