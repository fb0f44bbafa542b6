"""From a file and some options to a compiled kernel."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.backends.tensix.launch import extra_axes
from tkc.base.diagnostics import KernelError, KernelWarning, Span, did_you_mean, error, quoting
from tkc.base.formats import DType, Precision
from tkc.base.schedule import Key, Kind, Schedule, ScheduleBlock, read_schedules, select_schedule
from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.dialects.base import span_of
from tkc.dialects.records import Role
from tkc.dialects.text import new_context, parse_ir
from tkc.frontends.tk import Kernel, SourceFile, bind_dims, bind_dtypes, elaborate, parse, read_text
from tkc.passes.base import schedule_of
from tkc.passes.levels import passes_left
from tkc.passes.pipeline import Plan, pipeline
from tkc.runtime.arrays import as_number

FilePath = str | os.PathLike[str]
AfterPass = Callable[[ModulePass, ModuleOp], None]


@dataclass(frozen=True)
class Options:
    kernel: str | None = None
    defines: Mapping[str, int] = field(default_factory=dict[str, int])
    dtypes: Mapping[str, DType] = field(default_factory=dict[str, DType])
    """The part of `-D` that names declared dtypes."""
    target: str = "n150"
    grid: tuple[int, int] | None = None
    """The most cores, x by y, that any stage may use."""
    precision: Precision = Precision.DEFAULT
    schedule: FilePath | None = None
    """A file of schedules, which override those beside the kernel."""
    disabled: tuple[str, ...] = ()
    l1_budget: int | None = None
    unbound: frozenset[str] = frozenset()
    """The `const` inputs that each call gives, which are stored like any other."""


@dataclass(frozen=True)
class Subject:
    """A kernel at fixed sizes, as IR from any point of the pipeline."""

    file: str
    dims: dict[str, int]
    options: Options
    module: ModuleOp
    """With the user's schedule attached. Compiling works on a copy."""
    texts: dict[str, str]
    """The files that an error may point into."""

    @property
    def name(self) -> str:
        return tile.kernel_of(self.module).symbol.data

    @property
    def passes(self) -> list[ModulePass]:
        """What is left of the pipeline."""
        return passes_left(self.module, pipeline(self.options.disabled, self.options.l1_budget))


@dataclass(frozen=True)
class Job(Subject):
    """One that comes from source, so is on whole tensors, before any pass."""

    source: SourceFile
    kernel: Kernel


@dataclass(frozen=True)
class Compiled:
    job: Subject
    module: ModuleOp

    @property
    def schedule(self) -> Schedule:
        return schedule_of(tile.kernel_of(self.module))


def read_source(path: FilePath) -> SourceFile:
    return parse(read_text(path), os.fspath(path))


def prepare(
    source: SourceFile,
    options: Options,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    pins: Mapping[Key, Hashable] | None = None,
) -> Job:
    """`shapes` are those of the caller's tensors. `pins`, such as their places, override every schedule."""
    texts = {source.file: source.text}
    source = bind_dtypes(source, options.dtypes) if options.dtypes else source
    with quoting(texts):
        kernel = source.pick_kernel(options.kernel)
        for scalar in kernel.scalars:
            as_number(scalar.default or 0, scalar.name, scalar.span)
        ranks = {each.name: len(each.shape) for each in kernel.tensors}
        shapes = {name: x[extra_axes(x, ranks.get(name, len(x))) :] for name, x in (shapes or {}).items()}
        dims = bind_dims(source, kernel, options.defines, shapes)
        module = elaborate(source, kernel, dims, options.target, options.precision)
        for name in options.unbound:
            tile.kernel_of(module).tensors[name].const = None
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
        if options.schedule is not None:
            _warn_if_unused(os.fspath(options.schedule), blocks, kernel.name, options.target, dims)
    schedule.answers |= ({Key("", Kind.GRID): options.grid} if options.grid else {}) | dict(pins or {})
    if schedule.answers:
        tile.kernel_of(module).schedule = ScheduleAttr(schedule)
    return Job(source.file, dims, options, module, texts, source, kernel)


def prepare_ir(text: str, file: str, options: Options) -> Subject:
    """The IR has its own target, precision and schedule."""
    with quoting({file: text}):
        kernel = tile.kernel_of(module := parse_ir(text, file))
    options = replace(options, target=kernel.target.name, precision=kernel.precision.data)
    return Subject(file, {}, options, module, {file: text})


def _warn_if_unused(
    file: str, blocks: Sequence[ScheduleBlock], kernel: str, target: str, dims: Mapping[str, int]
) -> None:
    own = [block for block in blocks if block.span.file == file]
    if not select_schedule(own, kernel, target, dims).answers:
        message = f"{file} pins nothing of `{kernel}` for {target} at these sizes"
        warnings.warn(message, KernelWarning, stacklevel=1)


class PassCrash(Exception):
    """A pass raised something other than a KernelError, which is a bug in tkc."""

    def __init__(self, start: ModuleOp, passes: Sequence[ModulePass], cause: Exception) -> None:
        super().__init__(f"the pass `{passes[-1].name}` raised {type(cause).__name__}: {cause}")
        self._start, self._earlier, self.culprit = start, passes[:-1], passes[-1]

    def ir_before(self) -> ModuleOp:
        """Made again, since a copy before every pass would slow down every compile."""
        module = self._start.clone()
        run_passes(module, self._earlier)
        return module


def run_passes(module: ModuleOp, passes: Sequence[ModulePass], after: AfterPass | None = None) -> None:
    context, start = new_context(), module.clone()
    for count, each in enumerate(passes, 1):
        try:
            each.apply(context, module)
        except (KernelError, MemoryError):
            raise
        except Exception as failure:
            raise PassCrash(start, passes[:count], failure) from failure
        if after is not None:
            after(each, module)


def check_fits_card(job: Subject) -> None:
    """Refuse at once what no schedule could place. The checker does the exact sum."""
    kernel = tile.kernel_of(job.module)
    target = kernel.target
    arguments = (op for op in kernel.tensors.values() if op.role.data is not Role.TEMPORARY)
    sizes = {op: op.storage.least_pages * op.type.data.dtype.tile_bytes for op in arguments}
    if (needed := sum(sizes.values())) > (room := target.dram_banks * target.dram_bank_bytes):
        message = f"the tensors take {needed / 2**30:,.1f} GiB, and {target.name} has {room / 2**30:.1f} GiB"
        with quoting(job.texts):
            raise error(
                message, span_of(max(sizes, key=sizes.__getitem__)), "use smaller sizes or narrower formats"
            )


@contextmanager
def _no_collections() -> Generator[None]:
    """The planner keeps most of the IR that it makes, which the collector would scan over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_job(job: Subject, after: AfterPass | None = None) -> Compiled:
    """Plan, lower and prove. `after` sees the IR after each pass."""
    check_fits_card(job)
    module = job.module.clone()
    with quoting(job.texts), _no_collections():
        run_passes(module, job.passes, after)
    return Compiled(job, module)


def rank_schedules(job: Job, count: int) -> list[tuple[Schedule, float | None]]:
    """The chosen schedule and its runners-up, each with its modelled microseconds if the engine timed it."""
    check_fits_card(job)
    module, passes = job.module.clone(), job.passes
    plan = next(each for each in passes if isinstance(each, Plan))
    with quoting(job.texts), _no_collections():
        run_passes(module, passes[: passes.index(plan)])
        kernel = tile.kernel_of(module)
        ranked = plan.ranked(kernel, count)
    return [(schedule, cycles and cycles / kernel.target.clock_ghz / 1000) for schedule, cycles in ranked]
