"""One kernel of a step, with what it costs in time and DRAM."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

from tkc.backends.engine.memory import live_tensors, tensor_dram_bytes
from tkc.backends.timing.run import time_kernel
from tkc.dialects import tile
from tkc.dialects.records import Role
from tkc.driver import Options, prepare
from tkc.execution import Executable
from tkc.frontend import parse
from tkc.placement import Layout
from tkc.schedule import Key, Kind


class Program:
    """The kernel at the end of `text`, made from the user's kernel `origin`, and compiled when needed."""

    def __init__(self, text: str, origin: str, options: Options) -> None:
        source = parse(text, f"<derived from {origin}>")
        *_, kernel = source.kernels.values()
        self.origin = origin
        # Kernels hand vectors to each other, so none may choose a layout of its own.
        pins = {
            Key("", Kind.LAYOUT, each.name): Layout.TILED for each in kernel.tensors if len(each.shape) == 1
        }
        self.executable = Executable(prepare(source, replace(options, kernel=kernel.name), pins=pins))
        self.kernel = tile.kernel_of(self.executable.job.module)

    @cached_property
    def modelled_us(self) -> float:
        return time_kernel(self.executable.compiled.module).modelled_us

    @cached_property
    def temporary_bytes(self) -> int:
        """The most DRAM that its temporaries take at once, each from its first program to its last."""
        kernel = tile.kernel_of(self.executable.compiled.module)
        held = (
            sum(tensor_dram_bytes(op.storage, kernel.target) for op in live if op.role.data is Role.TEMPORARY)
            for live in live_tensors(kernel).values()
        )
        return max(held, default=0)


_PROGRAMS: WeakValueDictionary[str, Program] = WeakValueDictionary()


def program_of(text: str, origin: str, options: Options) -> Program:
    """Equal layers share their programs, and so do the stacks that are alive together."""
    options = replace(options, kernel=None, defines={}, schedule=None)
    if (program := _PROGRAMS.get(key := f"{options}{text}")) is None:
        program = _PROGRAMS[key] = Program(text, origin, options)
    return program
