"""For the commands that take source or IR."""

from __future__ import annotations

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tkc.base.diagnostics import KernelError
from tkc.tools.cli import options
from tkc.tools.cli.report import UsageError

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from tkc.runtime.driver import Subject

_STDIN = "<stdin>"
_IR_START = re.compile(r'\s*(//|"?(builtin|tile)\.)')
_SOURCE_ONLY = {"defines": "-D"} | {
    name: f"--{name}" for name in ("kernel", "target", "grid", "precision", "schedule")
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
        type=options.checked(float, lambda number: number >= 0, "a number from 0 up"),
        help="the relative change in results that is put down to rounding; default: by dtype",
    )


def passes_of(args: Namespace, subject: Subject) -> list[ModulePass]:
    from tkc.runtime.driver import check_fits_card
    from tkc.tools.debug.pipelines import parse_passes, stop_after

    check_fits_card(subject)
    try:
        passes = subject.passes if args.passes is None else parse_passes(args.passes, subject.options)
        return passes if args.stop_after is None else stop_after(passes, args.stop_after)
    except KernelError as failure:
        raise UsageError(failure.diagnostics[0].message, failure.diagnostics[0].help) from None


def too_early(subject: Subject, passes: Sequence[ModulePass]) -> dict[str, UsageError]:
    """The passes that `-p` runs on IR that is not yet theirs."""
    from tkc.passes.levels import missing_lowerings

    return {
        name: UsageError(
            f"`{name}` works on the IR after `{needed[-1]}`, which has not run",
            f"`--stop-after {name}` in place of `-p` runs all the passes up to it",
        )
        for name, needed in missing_lowerings(subject.module, passes).items()
    }


def read(args: Namespace) -> str:
    from tkc.frontends.tk.reading import read_stream, read_text

    return read_stream(sys.stdin.buffer, _STDIN) if args.file == "-" else read_text(args.file)


def subject_of(
    args: Namespace, shapes: Mapping[str, tuple[int, ...]] | None = None, text: str | None = None
) -> Subject:
    """`text` is a part of the file, to take in place of the whole."""
    from tkc.frontends.tk import parse
    from tkc.runtime.driver import prepare, prepare_ir

    file, text = _STDIN if args.file == "-" else args.file, read(args) if text is None else text
    if not file.endswith(".mlir") and (file.endswith(".tk") or not _IR_START.match(text)):
        return prepare(parse(text, file), options.options_of(args), shapes)
    if given := [flag for name, flag in _SOURCE_ONLY.items() if getattr(args, name)]:
        raise UsageError(f"{given[0]} applies to source, and {file} is IR")
    return prepare_ir(text, file, options.options_of(args))
