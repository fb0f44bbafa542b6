"""Replacing a file whole or not at all. This is also part of the standalone launcher."""

import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from pathlib import Path

_temporaries: set[Path] = set()


def _is_special(path: str | Path) -> bool:
    """A pipe or a device."""
    return os.path.exists(path) and not os.path.isfile(path)


def _identity(path: str | Path) -> object:
    """Equal for two names of one file, whether it exists yet or not."""
    return (os.stat(path).st_dev, os.stat(path).st_ino) if os.path.exists(path) else os.path.realpath(path)


def names_a_file_twice(paths: Iterable[str | Path]) -> bool:
    files = [_identity(path) for path in paths if not _is_special(path)]
    return len(set(files)) < len(files)


def why_unwritable(path: str | Path, sources: Iterable[str | Path] = ()) -> str | None:
    """To ask before the work. Neither one of `sources` nor any kernel, schedule or IR may be replaced."""
    real = Path(os.path.realpath(path))
    is_source = {Path(path).suffix.lower(), real.suffix.lower()} & {".tk", ".tks", ".mlir"}
    if os.path.isfile(path) and (is_source or _identity(path) in map(_identity, sources)):
        return "it would replace a source or a schedule"
    if not os.fspath(path):
        return "that is an empty name"
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        return "it is a folder"
    if not os.path.isdir(Path(path).parent):
        return f"there is no folder {Path(path).parent}"
    # A file is replaced by way of its folder, which would get round its being read-only.
    needed = [path] * os.path.exists(path) + [real.parent] * (not _is_special(path))
    return None if all(os.access(each, os.W_OK) for each in needed) else os.strerror(errno.EACCES)


def replace_file(path: str | Path, data: bytes | memoryview) -> None:
    """Atomically, unless it is a pipe or a device."""
    if _is_special(path):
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
