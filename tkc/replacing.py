"""Replacing a file whole or not at all. This is also part of the standalone launcher."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

_temporaries: set[Path] = set()


def is_special(path: str | Path) -> bool:
    """A pipe or a device."""
    return os.path.exists(path) and not os.path.isfile(path)


def file_identity(path: str | Path) -> object:
    """Equal for two names of one file, whether it exists yet or not."""
    return (os.stat(path).st_dev, os.stat(path).st_ino) if os.path.exists(path) else os.path.realpath(path)


def is_source(path: str | Path) -> bool:
    """Whether a kernel, a schedule or IR is there, to judge by either end of a link."""
    suffixes = {Path(name).suffix.lower() for name in (path, os.path.realpath(path))}
    return os.path.isfile(path) and not suffixes.isdisjoint((".tk", ".tks", ".mlir"))


def replace_file(path: str | Path, data: bytes | memoryview) -> None:
    """Atomically, unless it is a pipe or a device."""
    if is_special(path):
        Path(path).write_bytes(data)
        return
    real = Path(os.path.realpath(path))
    with temporary_in(real.parent) as temporary:
        temporary.write_bytes(data)
        if real.exists():
            shutil.copymode(real, temporary)
        temporary.replace(real)


@contextmanager
def temporary_in(folder: Path) -> Generator[Path]:
    """The name for a file or a folder that is gone afterwards, even if the process is told to stop."""
    path = folder / f".tkc-{secrets.token_hex(8)}"
    # Only for this long, since a handler in Python could not end a process that waits for a hung device.
    stops = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
    is_main = threading.current_thread() is threading.main_thread()
    caught = [number for number in stops if is_main and signal.getsignal(number) is signal.SIG_DFL]
    _temporaries.add(path)
    try:
        for number in caught:
            signal.signal(number, _clean_up_and_stop)
        yield path
    finally:
        _remove(path)
        _temporaries.discard(path)
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_stop(number: int, frame: object) -> None:
    for path in list(_temporaries):
        _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
