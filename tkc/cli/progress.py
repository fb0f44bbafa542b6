"""One line on standard error that says what is taking so long. Only a terminal gets it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

_QUIET_SECONDS = 0.5
_ERASE_LINE = "\r\x1b[K"

_activity = ""


def show(activity: str) -> None:
    global _activity
    _activity = activity


@contextmanager
def on_terminal() -> Generator[None]:
    show("")
    if not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()
    ticker = threading.Thread(target=_tick, args=(finished,), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()


def _tick(finished: threading.Event) -> None:
    start, line = time.monotonic(), ""
    while not finished.wait(_QUIET_SECONDS):
        if _activity:
            line = f"{_activity} ... {time.monotonic() - start:.0f} s"
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
    if line:
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
