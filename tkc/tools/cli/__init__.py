"""The `tkc` command.

Each command is a module with a docstring, `add_arguments(parser)` and `run(args) -> Report`. It imports the
compiler only inside `run`, so that `--help` is instant.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from tkc import __version__
from tkc.base.diagnostics import KernelError, KernelWarning, did_you_mean, error
from tkc.tools.cli import progress
from tkc.tools.cli.report import Report, UsageError, failure_report, print_report

COMMANDS = ("run", "compile", "check", "plan", "profile", "opt", "bisect", "fuzz", "grad", "train", "doctor")
_ONE_COMPILE = ("compile", "check", "plan", "opt", "profile")
"""These end soon after their one compile, and hold no tensors."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    _replace_closed_streams()
    gc.set_threshold(100_000)  # At its usual pace the collector takes a tenth of a compile.
    if argv is None and words and words[0] in _ONE_COMPILE:
        # The process is ours, and its end frees the IR at no cost. Python would still collect at exit.
        gc.disable()
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", KernelWarning)
            report = _run(words)
        ours = dict.fromkeys(str(each.message) for each in caught if each.category is KernelWarning)
        report = replace(report, warnings=[*ours, *report.warnings])
        print_report(report, as_json="--json" in words)
        return report.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as failure:
        # Python would flush standard output again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(failure, BrokenPipeError):
            return 128 + signal.SIGPIPE
        print(f"error: cannot write to standard output: {failure.strerror}", file=sys.stderr)
        return 1


def _replace_closed_streams() -> None:
    """Python makes a closed one None, and then `print` sends errors to standard output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def _run(words: list[str]) -> Report:
    try:
        args = _parse(words)
        with progress.on_terminal():
            return importlib.import_module(f"tkc.tools.cli.{args.command}").run(args)
    except BrokenPipeError:
        raise
    except KernelError as failure:
        return failure_report(failure)
    except MemoryError:
        return failure_report(error("the host ran out of memory", help="use smaller sizes"))
    except Exception as failure:
        from tkc.tools.debug.reproducer import internal_error

        return failure_report(internal_error(failure, words))


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] == ["--json"]:
        raise UsageError("options go after the command", "as in `tkc run FILE --json`")
    args, unknown = _parser().parse_known_args(words, argparse.Namespace(words=words))
    if unknown:
        command: argparse.ArgumentParser = args.command_parser
        known = re.findall(r"--[\w-]+", command.format_usage())
        hint = did_you_mean(unknown[0].partition("=")[0], known, cutoff=0.75)
        raise UsageError(
            f"{command.prog} does not take `{unknown[0]}`", hint or f"see `{command.prog} --help`"
        )
    return args


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tkc",
        description="A kernel compiler for Tenstorrent chips.",
        epilog="Exit status: 0 fine, 1 the program or its data is wrong, 2 the command line is.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tkc {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"tkc.tools.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        command.set_defaults(command_parser=command)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    return parser
