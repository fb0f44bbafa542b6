"""One line on standard error that says what is taking so long. Only a terminal gets it."""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_lines: list[Progress] = []


def show(activity: str) -> None:
    for line in _lines:
        line.update(line.task_ids[0], description=activity, visible=True)


@contextmanager
def on_terminal() -> Generator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    text, console = (
        TextColumn("{task.description} ... {task.elapsed:.0f} s", markup=False),
        Console(stderr=True),
    )
    line = Progress(text, console=console, refresh_per_second=2, transient=True, redirect_stdout=False)
    line.add_task("", visible=False)
    _lines.append(line)
    try:
        with line:
            console.show_cursor()  # A signal would leave it hidden.
            yield
    finally:
        _lines.clear()
