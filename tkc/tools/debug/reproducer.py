"""Turns a bug in tkc into a short message, and a file that shows the bug again."""

from __future__ import annotations

import platform
import shlex
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress

from tkc import __version__
from tkc.base.diagnostics import KernelError, error
from tkc.dialects.text import print_ir
from tkc.passes.pipeline import PASSES
from tkc.runtime.driver import PassCrash


def internal_error(failure: Exception, words: Sequence[str]) -> KernelError:
    """`words` are the arguments of the command that failed."""
    if isinstance(failure, PassCrash) and failure.culprit.name not in PASSES and failure.__cause__:
        place = traceback.extract_tb(failure.__cause__.__traceback__)[-1]
        return error(f"{failure}, at {place.filename}:{place.lineno}", help="that pass is not one of tkc's")
    summary = str(failure) if isinstance(failure, PassCrash) else f"{type(failure).__name__}: {failure}"
    try:
        help = f"please report it, with the reproducer {write_reproducer(failure, words)}"
    except OSError as second:
        help = f"please report it; no reproducer could be written ({second.strerror})"
    first_line = summary.partition("\n")[0].removesuffix(": ")
    return error(f"internal error, which is a bug in tkc: {first_line}", help=help)


def write_reproducer(failure: Exception, words: Sequence[str]) -> str:
    """One file: the commands and the traceback as comments, and then the IR before the pass that failed."""
    ir = ""
    if isinstance(failure, PassCrash):
        # A compiler that has failed once may fail again here, and the traceback is still worth having.
        with suppress(Exception):
            ir = print_ir(failure.ir_before(), locations=True)
    suffix = ".mlir" if ir else ".txt"
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", errors="backslashreplace", prefix="tkc-bug-", suffix=suffix, delete=False
    ) as file:
        notes = [
            f"tkc {__version__} on Python {platform.python_version()}",
            f"Command: {shlex.join(['tkc', *words])}",
        ]
        if ir and isinstance(failure, PassCrash):
            notes.append(
                f"Replay: {shlex.join(['tkc', 'opt', file.name, '-p', str(failure.culprit.spec())])}"
            )
        notes += ["", "".join(traceback.format_exception(failure))]
        file.writelines(f"// {line}".rstrip() + "\n" for line in "\n".join(notes).splitlines())
        file.write(ir)
    return file.name
