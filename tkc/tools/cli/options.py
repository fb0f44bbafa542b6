"""The options that the commands share, and the steps from them to a compiled kernel."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from tkc.base.diagnostics import did_you_mean, error
from tkc.base.formats import DType, Precision
from tkc.base.targets import TARGETS
from tkc.tools.cli import progress
from tkc.tools.cli.report import UsageError, divert_native_output

if TYPE_CHECKING:
    from tkc.base.rounding import Array
    from tkc.runtime.driver import Compiled, Options, Subject

T = TypeVar("T")


def add_kernel_options(parser: ArgumentParser, file: str = "a .tk file", needs_file: bool = True) -> None:
    """FILE, and which of its kernels at which sizes."""
    parser.add_argument("file", metavar="FILE", nargs=None if needs_file else "?", help=file)
    group = parser.add_argument_group("the kernel")
    group.add_argument("--kernel", metavar="NAME", help="default: the only kernel that no other calls")
    group.add_argument("-D", dest="defines", help="set a dim or a dtype", **named("INTEGER", size_or_dtype))


def add_compile_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("compiling")
    group.add_argument("--target", choices=list(TARGETS), help="default: n150")
    group.add_argument("--grid", metavar="XxY", type=grid, help="the most cores to use; default: all")
    group.add_argument("--precision", choices=[each.value for each in Precision], help="default: default")
    group.add_argument("--schedule", metavar="FILE", help="pins choices, over the schedules in the source")
    group.add_argument(
        "--disable-pass",
        dest="disabled",
        metavar="NAME",
        type=_optional_passes,
        action="extend",
        default=[],
        help="such as multicast, batch-multicast, l1-accumulate or double-buffer",
    )
    group.add_argument("--l1-budget", metavar="BYTES", type=size, help="the L1 to plan for, such as 512K")


def add_data_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("inputs", "Those that are not given are random, and valid.")
    group.add_argument("--in", dest="inputs", help="give a tensor", **named("FILE.npy", str))
    group.add_argument("--set", dest="scalars", help="give a scalar", **named("NUMBER", _number))
    group.add_argument("--seed", metavar="S", type=natural, default=0, help="default: 0")


def options_of(args: Namespace) -> Options:
    """On ttnn, the device gives the target and the grid that the command line leaves open."""
    from tkc.runtime.driver import Options

    chosen = Options(
        kernel=args.kernel,
        defines=sizes_in(args.defines),
        dtypes=dtypes_in(args.defines),
        target=args.target or Options.target,
        grid=args.grid,
        precision=Precision(args.precision or Options.precision),
        schedule=args.schedule,
        disabled=tuple(args.disabled),
        l1_budget=args.l1_budget,
    )
    if getattr(args, "backend", None) != "ttnn":
        return chosen
    from tkc.runtime.execution import device_options

    divert_native_output()
    return replace(chosen, **device_options(args.target, args.grid))


def compile_with_progress(job: Subject) -> Compiled:
    from tkc.runtime.driver import compile_job

    following = dict(pairwise(each.name for each in job.passes))
    return compile_job(job, lambda done, _: progress.show(f"compiling: {following.get(done.name, 'done')}"))


def heading(job: Subject) -> str:
    sizes = ", ".join(f"{name}={size}" for name, size in job.dims.items())
    return f"{job.name}{f' ({sizes})' if sizes else ''} for {job.options.target}"


def identity(job: Subject) -> dict[str, Any]:
    """What a JSON report starts with."""
    return {"kernel": job.name, "dims": job.dims, "target": job.options.target}


def named(what: str, convert: Callable[[str], object]) -> dict[str, Any]:
    """The keywords of `add_argument` for a repeatable NAME=VALUE."""

    def split(text: str) -> tuple[str, object]:
        name, value = text.split("=", 1)
        return name.strip(), convert(value)

    pair = checked(split, lambda both: "" not in both, f"NAME={what}")
    return {"metavar": f"NAME={what}", "type": pair, "action": "append", "default": []}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


NAMES: dict[str, Any] = {"metavar": "A,B", "type": _names, "action": "extend"}
"""The keywords of `add_argument` for a list of names."""


def by_name(pairs: Iterable[tuple[str, T]], option: str) -> dict[str, T]:
    values: dict[str, T] = {}
    for name, value in pairs:
        if name in values and values[name] != value:
            raise UsageError(f"{option} gives `{name}` two values")
        values[name] = value
    return values


def size_or_dtype(text: str) -> int | DType:
    return DType(text) if text in list(DType) else int(text)


def sizes_in(defines: Iterable[tuple[str, int | DType]]) -> dict[str, int]:
    return {name: value for name, value in by_name(defines, "-D").items() if isinstance(value, int)}


def dtypes_in(defines: Iterable[tuple[str, int | DType]]) -> dict[str, DType]:
    return {name: value for name, value in by_name(defines, "-D").items() if isinstance(value, DType)}


def check_outputs(args: Namespace, paths: Sequence[str], option: str) -> None:
    """Before the work, so that a slip does not cost it."""
    from tkc.base.replacing import names_a_file_twice, why_unwritable

    if names_a_file_twice(paths):
        raise UsageError(f"{option} would write the same file twice")
    read = filter(None, (getattr(args, name, None) for name in ("file", "schedule", "loss", "optimiser")))
    sources = ["/dev/stdin" if name == "-" else name for name in read]
    for path in paths:
        if reason := why_unwritable(path, sources):
            raise error(f"cannot write {path}: {reason}")


def arrays_of(args: Namespace) -> dict[str, Array]:
    from tkc.runtime.arrays import open_npy

    return {name: open_npy(path) for name, path in by_name(args.inputs, "--in").items()}


def say_random(args: Namespace, names: Sequence[str]) -> list[str]:
    """A line for the tensors that were drawn, once the user has given or kept data of their own."""
    if not names or not (args.inputs or getattr(args, "outputs", None)):
        return []
    shown = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
    return [f"  not given, so at random from seed {args.seed}: {shown}"]


def _number(text: str) -> float:
    if math.isinf(number := float(text)) and "inf" not in text.lower():
        raise ArgumentTypeError(f"{text} is too large for an f32")
    return number


def checked(convert: Callable[[str], T], holds: Callable[[T], object], expected: str) -> Callable[[str], T]:
    """A `type` for argparse, whose refusal says what was expected."""

    def parse(text: str) -> T:
        with suppress(ValueError, OverflowError):
            if holds(value := convert(text)):
                return value
        raise ArgumentTypeError(f"expected {expected}, not `{text}`")

    return parse


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([KMG])(?:I?B)?|B)?", text.upper())
    return int(float(found[1]) * 1024 ** " KMG".index(found[2] or " ")) if found else 0


natural = checked(int, lambda n: 0 <= n < 10**20, "a whole number from 0 up")
positive = checked(int, lambda n: 0 < n < 10**20, "a whole number from 1 up")
size = checked(_bytes, bool, "a size such as 65536, 512K or 1MiB")
grid = checked(
    lambda text: tuple(map(int, text.lower().split("x"))),
    lambda sides: len(sides) == 2 and all(0 < side < 10**6 for side in sides),
    "columns by rows of cores, such as 4x4",
)


def _optional_passes(text: str) -> list[str]:
    from tkc.passes.pipeline import OPTIONAL

    names = text.split(",")
    for name in names:
        if name not in OPTIONAL:
            hint = did_you_mean(name, OPTIONAL) or f"choose from {', '.join(OPTIONAL)}"
            raise ArgumentTypeError(f"`{name}` is not a pass that can be disabled; {hint}")
    return names
