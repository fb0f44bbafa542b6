"""For the commands that take source or IR."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tkc.cli import options
from tkc.cli.report import UsageError

if TYPE_CHECKING:
    from tkc.debug.subject import Subject

_SOURCE_ONLY = {
    "kernel": "--kernel",
    "defines": "-D",
    "target": "--target",
    "grid": "--grid",
    "precision": "--precision",
    "schedule": "--schedule",
}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser, "source or IR; - reads standard input")
    options.add_compile_options(parser)


def read(args: Namespace) -> str:
    from tkc.frontend.reading import normalise, read_text

    if args.file == "-":
        return normalise(sys.stdin.buffer.read().decode(errors="replace"))
    return read_text(args.file)


def subject_of(args: Namespace, text: str) -> Subject:
    from tkc.debug.subject import is_ir, load_subject

    file = "<stdin>" if args.file == "-" else args.file
    if is_ir(text, file) and (given := [flag for name, flag in _SOURCE_ONLY.items() if getattr(args, name)]):
        raise UsageError(f"{given[0]} applies to source, and {file} is IR")
    return load_subject(text, file, options.options_of(args))
