"""One kernel of a step, with what it costs in time and DRAM."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from weakref import WeakValueDictionary

from tkc.backends.machine.engine.memory import live_tensors, tensor_dram_bytes
from tkc.backends.machine.timing.run import time_kernel
from tkc.base.placement import Layout
from tkc.base.schedule import Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.builder import Builder
from tkc.dialects.records import Role
from tkc.dialects.text import print_ir
from tkc.passes.tensor.canonicalise import canonicalise
from tkc.runtime.driver import Options, Subject
from tkc.runtime.execution import Executable


def subject_of(
    b: Builder, options: Options, texts: Mapping[str, str], pins: Mapping[Key, Hashable] | None = None
) -> Subject:
    """A kernel that tkc has derived from the files `texts`. The user's schedule is not for it."""
    module = canonicalise(b)
    if answers := {**({Key("", Kind.GRID): options.grid} if options.grid else {}), **(pins or {})}:
        b.kernel.schedule = ScheduleAttr(Schedule(answers))
    return Subject(
        b.span.file, {}, replace(options, kernel=None, defines={}, schedule=None), module, dict(texts)
    )


class Program:
    """A kernel that is made from the user's kernel `origin`, and compiled when needed."""

    def __init__(self, subject: Subject, origin: str) -> None:
        self.origin, self.executable, self.kernel = (
            origin,
            Executable(subject),
            tile.kernel_of(subject.module),
        )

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


def program_of(b: Builder, origin: str, options: Options, texts: Mapping[str, str]) -> Program:
    """Equal layers share their programs, and so do the stacks that are alive together."""
    # Kernels hand vectors to each other, so none may choose a layout of its own.
    arguments = {
        name: op.type.data for name, op in b.kernel.tensors.items() if op.role.data is not Role.TEMPORARY
    }
    pins = {
        Key("", Kind.LAYOUT, name): Layout.TILED for name, type in arguments.items() if len(type.dims) == 1
    }
    subject = subject_of(b, options, texts, pins)
    return _PROGRAMS.setdefault(f"{subject.options}{print_ir(subject.module)}", Program(subject, origin))
