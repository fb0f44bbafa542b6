"""One self-contained page that steps through the passes, beside the source and the C++."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError, Span
from tkc.base.placement import Thread
from tkc.dialects import tile
from tkc.passes.levels import is_finished
from tkc.runtime.driver import Job, Subject
from tkc.tools.debug.history import INPUT, Step
from tkc.tools.debug.pipelines import summary_of
from tkc.tools.pages import self_contained_page

_VALUE_NAME = re.compile(r"%[\w.]+")


def render_page(subject: Subject, steps: Sequence[Step], failure: KernelError | None) -> bytes:
    """The user's text is only ever JSON here, and the page's script only ever makes text nodes of it."""
    kernel = tile.kernel_of(subject.module)
    data = {
        "kernel": kernel.symbol.data,
        "target": kernel.target.name,
        "file": subject.file,
        "source": subject.texts[subject.file].removesuffix("\n").split("\n"),
        "sourceIsIr": not isinstance(subject, Job),
        "steps": [_step(step, steps[max(n - 1, 0)], subject.file) for n, step in enumerate(steps)],
        "cpp": {} if failure else _kernel_files(subject),
        "failure": str(failure) if failure else None,
    }
    return self_contained_page("tkc.tools.debug", ("page.js",), data)


def _step(step: Step, before: Step, file: str) -> dict[str, Any]:
    return {
        "name": step.name,
        "summary": "the kernel before any pass." if step.name == INPUT else summary_of(step.name),
        "seconds": step.seconds,
        "rows": list(_rows(step, before, file)),
        "remarks": [{"text": each.message, "origin": _line(each.span, file)} for each in step.remarks],
    }


def _rows(step: Step, before: Step, file: str) -> Iterator[tuple[str, str, int | None]]:
    """Each line's mark, text and source line. A line that is only renumbered or indented has not changed."""
    old, new = before.ir.removesuffix("\n").split("\n"), step.ir.removesuffix("\n").split("\n")
    old_keys, new_keys = ([_VALUE_NAME.sub("%", line).strip() for line in lines] for lines in (old, new))
    for kind, old_start, old_stop, start, stop in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        for n in range(old_start, old_stop) if kind != "equal" else ():
            yield "-", old[n], _line(before.origins.get(n), file)
        for n in range(start, stop):
            yield " " if kind == "equal" else "+", new[n], _line(step.origins.get(n), file)


def _line(span: Span | None, file: str) -> int | None:
    return span.line if span and span.file == file else None


def _kernel_files(subject: Subject) -> dict[str, str]:
    if not is_finished(subject.module):
        return {}
    endings = tuple(f"_{thread}.cpp" for thread in Thread)
    return {name: text for name, text in emit(subject.module).items() if name.endswith(endings)}
