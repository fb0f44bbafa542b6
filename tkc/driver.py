"""From a file and some options to a compiled kernel."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.diagnostics import KernelError, Span, did_you_mean, error
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.text import new_context
from tkc.formats import Precision
from tkc.frontend import Kernel, SourceFile, bind_dims, elaborate, parse, read_text
from tkc.passes.base import schedule_of
from tkc.passes.pipeline import pipeline
from tkc.schedule import Key, Kind, Schedule, read_schedules, select_schedule

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    kernel: str | None = None
    defines: Mapping[str, int] = field(default_factory=dict[str, int])
    target: str = "n150"
    grid: tuple[int, int] | None = None
    """The most cores, x by y, that any stage may use."""
    precision: Precision = Precision.DEFAULT
    schedule: FilePath | None = None
    """A file of schedules, which override those beside the kernel."""
    disabled: tuple[str, ...] = ()
    l1_budget: int | None = None


@dataclass(frozen=True)
class Job:
    """A kernel at fixed sizes, before any pass."""

    source: SourceFile
    kernel: Kernel
    dims: dict[str, int]
    options: Options
    module: ModuleOp
    """On whole tensors, with the user's schedule attached. Passes work on a copy."""
    texts: dict[str, str]
    """The files that an error may point into."""


@dataclass(frozen=True)
class Compiled:
    job: Job
    module: ModuleOp

    @property
    def schedule(self) -> Schedule:
        return schedule_of(tile.kernel_of(self.module))


@contextmanager
def quoting(texts: Mapping[str, str]) -> Generator[None]:
    """Let errors show the lines that they point at."""
    try:
        yield
    except KernelError as failure:
        failure.sources |= texts
        raise


def read_source(path: FilePath) -> SourceFile:
    return parse(read_text(path), os.fspath(path))


def prepare(
    source: SourceFile,
    options: Options,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    pins: Mapping[Key, Hashable] | None = None,
) -> Job:
    """`shapes` are those of the caller's tensors. `pins`, such as where those are, override every schedule."""
    texts = {source.file: source.text}
    with quoting(texts):
        kernel = source.pick_kernel(options.kernel)
        dims = bind_dims(source, kernel, options.defines, shapes or {})
        module = elaborate(source, kernel, dims, options.target, options.precision)
        written = list(source.schedules)
        if options.schedule is not None:
            file = os.fspath(options.schedule)
            texts[file] = read_text(file)
            written.append((texts[file], Span(file, 1, 1)))
        blocks = [block for text, start in written for block in read_schedules(text, start)]
        for block in blocks:
            if block.kernel not in source.kernels:
                hint = did_you_mean(block.kernel, source.kernels)
                raise error(f"{source.file} has no kernel `{block.kernel}`", block.span, hint)
        schedule = select_schedule(blocks, kernel.name, options.target, dims)
    schedule.answers |= ({Key("", Kind.GRID): options.grid} if options.grid else {}) | dict(pins or {})
    if schedule.answers:
        tile.kernel_of(module).schedule = ScheduleAttr(schedule)
    return Job(source, kernel, dims, options, module, texts)


def run_passes(
    module: ModuleOp,
    passes: Iterable[ModulePass],
    after: Callable[[ModulePass, ModuleOp], None] | None = None,
) -> None:
    context = new_context()
    for each in passes:
        each.apply(context, module)
        if after is not None:
            after(each, module)


def compile_job(job: Job, after: Callable[[ModulePass, ModuleOp], None] | None = None) -> Compiled:
    """Plan, lower and prove. `after` sees the IR after each pass."""
    module = job.module.clone()
    with quoting(job.texts):
        run_passes(module, pipeline(job.options.disabled, job.options.l1_budget), after)
    return Compiled(job, module)


def compile_file(path: FilePath, **options: Any) -> Compiled:
    return compile_job(prepare(read_source(path), Options(**options)))
