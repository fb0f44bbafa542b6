"""What a command has to say, and how it is printed."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from tkc.base.diagnostics import Diagnostic, KernelError


class UsageError(KernelError):
    """The command line is wrong, whatever its files hold."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(Diagnostic(message, help=help))


@dataclass(frozen=True)
class Report:
    text: str = ""
    """For standard output."""
    data: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """For standard output instead, with `--json`. A number that is not finite becomes null."""
    status: int = 0
    warnings: Sequence[str] = ()
    log: str = ""
    """For standard error."""


def failure_report(failure: KernelError) -> Report:
    errors = [describe(each) for each in failure.diagnostics]
    return Report(data={"errors": errors}, status=1 + isinstance(failure, UsageError), log=str(failure))


def describe(diagnostic: Diagnostic) -> dict[str, Any]:
    return {
        "message": diagnostic.message,
        **(asdict(diagnostic.span) if diagnostic.span else {}),
        "help": diagnostic.help,
        "notes": [describe(note) for note in diagnostic.notes],
    }


def print_report(report: Report, as_json: bool) -> None:
    for line in (report.log, *(f"warning: {warning}" for warning in report.warnings)):
        if line:
            print(line.removesuffix("\n"), file=sys.stderr)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    if as_json:
        data = {"ok": report.status == 0, **report.data, "warnings": report.warnings}
        print(json.dumps(_finite(data), indent=2, allow_nan=False), flush=True)
    elif report.text:
        print(report.text.removesuffix("\n"), flush=True)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in cast(Mapping[str, object], value).items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in cast(Sequence[object], value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def divert_native_output() -> None:
    """Send what C++ libraries print to standard error. It lasts, since tt-metal also logs as it exits."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(2, 1)
