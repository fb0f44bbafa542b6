"""One kernel of a step, with what it costs in time and DRAM."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

from tkc.backends.timing.run import time_kernel
from tkc.dialects import tile
from tkc.dialects.base import accesses_of
from tkc.dialects.records import Role, Storage
from tkc.driver import Options, prepare
from tkc.execution import Executable
from tkc.formats import ceil_div
from tkc.frontend import parse
from tkc.placement import Layout
from tkc.schedule import Key, Kind
from tkc.targets import Target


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
        uses = [
            {access.symbol for op in each.walk() for access in accesses_of(op)} for each in kernel.programs
        ]
        held = [0] * len(uses)
        for name, op in kernel.tensors.items():
            users = [n for n, names in enumerate(uses) if name in names]
            if users and op.role.data is Role.TEMPORARY and not op.storage.memory.in_l1:
                for n in range(users[0], users[-1] + 1):
                    held[n] += dram_bytes(op.storage, kernel.target)
        return max(held, default=0)


_PROGRAMS: WeakValueDictionary[str, Program] = WeakValueDictionary()


def program_of(text: str, origin: str, options: Options) -> Program:
    """Equal layers share their programs, and so do the stacks that are alive together."""
    options = replace(options, kernel=None, defines={}, schedule=None)
    if (program := _PROGRAMS.get(key := f"{options}{text}")) is None:
        program = _PROGRAMS[key] = Program(text, origin, options)
    return program


def dram_bytes(storage: Storage, target: Target) -> int:
    """As tt-metal allocates it: the same number of pages in every bank."""
    return ceil_div(storage.pages, target.dram_banks) * target.dram_banks * storage.tensor.dtype.tile_bytes
