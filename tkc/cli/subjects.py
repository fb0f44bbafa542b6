"""For the commands that take source or IR."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tkc.cli import options
from tkc.cli.report import UsageError
from tkc.diagnostics import KernelError

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from tkc.debug.subject import Subject

_STDIN = "<stdin>"
_SOURCE_ONLY = {
    "kernel": "--kernel",
    "defines": "-D",
    "target": "--target",
    "grid": "--grid",
    "precision": "--precision",
    "schedule": "--schedule",
}


def add_arguments(parser: ArgumentParser, needs_file: bool = True) -> None:
    options.add_kernel_options(parser, "source or IR; - reads standard input", needs_file)
    options.add_compile_options(parser)


def add_pass_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("passes")
    group.add_argument(
        "-p",
        "--passes",
        metavar="PIPELINE",
        help="such as 'multicast,double-buffer{depth=3}'; default: the rest",
    )
    group.add_argument("--stop-after", metavar="PASS", help="leave out the passes that follow")
    group.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=_tolerance,
        help="the relative change in results that is put down to rounding; default: by dtype",
    )


def passes_of(args: Namespace, subject: Subject) -> list[ModulePass]:
    from tkc.debug.pipelines import parse_passes, stop_after

    try:
        passes = (
            subject.passes if args.passes is None else parse_passes(args.passes, options.options_of(args))
        )
        return passes if args.stop_after is None else stop_after(passes, args.stop_after)
    except KernelError as failure:
        raise UsageError(failure.diagnostics[0].message, failure.diagnostics[0].help) from None


def too_early(subject: Subject, passes: Sequence[ModulePass]) -> dict[str, UsageError]:
    """The passes that `-p` runs on IR that is not yet theirs."""
    from tkc.debug.levels import missing_lowerings

    return {
        name: UsageError(
            f"`{name}` works on the IR after `{needed[-1]}`, which has not run",
            f"`--stop-after {name}` in place of `-p` runs all the passes up to it",
        )
        for name, needed in missing_lowerings(subject.module, passes).items()
    }


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise ArgumentTypeError(f"expected a number from 0 up, not `{text}`")


def read(args: Namespace) -> str:
    from tkc.frontend.reading import read_stream, read_text

    return read_stream(sys.stdin.buffer, _STDIN) if args.file == "-" else read_text(args.file)


def subject_of(args: Namespace, text: str, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Subject:
    from tkc.debug.subject import is_ir, load_subject

    file = _STDIN if args.file == "-" else args.file
    if is_ir(text, file) and (given := [flag for name, flag in _SOURCE_ONLY.items() if getattr(args, name)]):
        raise UsageError(f"{given[0]} applies to source, and {file} is IR")
    return load_subject(text, file, options.options_of(args), shapes)
