"""The IR after each pass, with the CPU time that the pass took and what it remarked."""

from __future__ import annotations

import difflib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import StringIO
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from tkc.base.diagnostics import Diagnostic, Span
from tkc.dialects.base import span_of
from tkc.passes.base import collect_remarks
from tkc.passes.pipeline import OPTIONAL
from tkc.runtime.driver import AfterPass, run_passes

INPUT = "input"
"""The name of the step before the first pass."""


@dataclass(frozen=True)
class Step:
    name: str
    ir: str
    origins: dict[int, Span]
    """Where the op on each line of the IR comes from. The first line is 0."""
    seconds: float
    remarks: tuple[Diagnostic, ...]


@dataclass
class History:
    """If a pass fails, the steps up to there are kept."""

    locations: bool = False
    steps: list[Step] = field(default_factory=list[Step])

    def record(self, module: ModuleOp, passes: Sequence[ModulePass], after: AfterPass) -> None:
        self._add(INPUT, module, 0.0, ())
        start = time.process_time()

        def note(done: ModulePass, module: ModuleOp) -> None:
            nonlocal start
            self._add(done.name, module, time.process_time() - start, remarks)
            after(done, module)
            remarks.clear()
            start = time.process_time()

        with collect_remarks() as remarks:
            run_passes(module, passes, note)

    def _add(self, name: str, module: ModuleOp, seconds: float, remarks: Sequence[Diagnostic]) -> None:
        stream = _CountingStream()
        printer = _OriginPrinter(stream, self.locations)
        printer.print_op(module)
        ir, unique = stream.getvalue() + "\n", tuple(dict.fromkeys(remarks))
        if name in OPTIONAL and not unique and ir == self.steps[-1].ir:
            unique = (Diagnostic("the kernel has nothing of the kind that this pass improves"),)
        self.steps.append(Step(name, ir, printer.origins, seconds, unique))


class _CountingStream(StringIO):
    lines = 0

    def write(self, text: str, /) -> int:
        self.lines += text.count("\n")
        return super().write(text)


class _OriginPrinter(Printer):
    def __init__(self, stream: _CountingStream, locations: bool) -> None:
        super().__init__(stream, print_debuginfo=locations)
        self._counter = stream
        self.origins: dict[int, Span] = {}

    def print_op(self, op: Operation) -> None:
        if span := span_of(op):
            self.origins[self._counter.lines] = span
        super().print_op(op)


def dumps(steps: Sequence[Step], as_diffs: bool) -> str:
    """Every step under a heading: whole, or as its change from the one before."""
    parts = [f"// IR before any pass\n{step.ir}" for step in steps[:1]]
    for old, new in pairwise(steps):
        change = difflib.unified_diff(old.ir.splitlines(True), new.ir.splitlines(True), old.name, new.name)
        text = "".join(change) if as_diffs else new.ir
        parts.append(f"// IR after {new.name}{'' if text else ': no change'}\n{text}")
    return "\n".join(parts)
