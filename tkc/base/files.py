"""Writing files so that a reader never sees half of one, and nobody else's is lost."""

from __future__ import annotations

import errno
import hashlib
import os
import re
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from pathlib import Path

from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.replacing import replace_file, temporary_in

RECORD = "tkc.sha256"
"""In a folder of output, what tkc wrote there, as `sha256sum` would list it."""

_RECORD_LINE = re.compile(r"([0-9a-f]{64})  (\w[\w.-]*)")
_Entry = tuple[str, str]
"""A file's name and its digest."""


@contextmanager
def _writing(path: str | Path) -> Generator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as failure:
        raise error(f"cannot write {path}: {failure.strerror}") from None


def check_folder_writable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each) or each == each.parent)
    if not nearest.is_dir():
        raise error(f"cannot write {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise error(f"cannot write {folder}: {os.strerror(errno.EACCES)}")


def write_file(path: str | Path, data: bytes | memoryview) -> None:
    with _writing(path):
        replace_file(path, data)


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Make `folder` hold `files`. Of what is there, only files that are still as tkc wrote them may go."""
    wanted = {name: text.encode() for name, text in files.items()}
    with _writing(folder):
        ours, changed = _our_files(folder), _changed(folder, wanted)
        if foreign := [name for name in changed if os.path.lexists(folder / name) and name not in ours]:
            raise KernelError(*(_not_ours(folder / name) for name in foreign))
        is_new = not folder.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with temporary_in(folder.parent if is_new else folder) as staging:
            staging.mkdir()
            for name in changed:
                (staging / name).write_bytes(wanted[name])
            (staging / RECORD).write_bytes(_record(_entries(wanted)))
            if is_new:
                staging.rename(folder)
                return
            # Until the end both versions are on record, so that an interrupted update can be run again.
            write_file(folder / RECORD, _record({*ours.items(), *_entries(wanted)}))
            for name in ours.keys() - wanted.keys():
                (folder / name).unlink()
            for name in (*changed, RECORD):
                (staging / name).replace(folder / name)


def check_up_to_date(folder: Path, files: Mapping[str, str]) -> None:
    """Raise unless `folder` holds `files`, and nothing that is left over from an earlier compile."""
    wanted = {name: text.encode() for name, text in files.items()}
    try:
        changed, extra = _changed(folder, wanted), sorted(_our_files(folder).keys() - wanted.keys())
    except OSError as failure:
        raise error(f"cannot read {failure.filename}: {failure.strerror}") from None
    faults = [f"{name} {'differs' if (folder / name).exists() else 'is missing'}" for name in changed]
    faults += [f"{name} is no longer needed" for name in extra]
    if faults:
        notes = tuple(map(Diagnostic, faults if folder.is_dir() else ["there is no such folder"]))
        raise KernelError(Diagnostic(f"{folder} is stale", None, "compile it again without --check", notes))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _entries(files: Mapping[str, bytes]) -> list[_Entry]:
    return [(name, _digest(data)) for name, data in files.items()]


def _record(entries: Iterable[_Entry]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(entries)).encode()


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() and not path.is_symlink() else None


def _changed(folder: Path, wanted: Mapping[str, bytes]) -> list[str]:
    return [name for name, data in wanted.items() if _content(folder / name) != data]


def _our_files(folder: Path) -> dict[str, str]:
    """The digests of the files that are still as tkc wrote them."""
    if not os.path.lexists(folder / RECORD):
        return {}
    lines = (_content(folder / RECORD) or b"").decode(errors="replace").splitlines()
    entries = [(found[2], found[1]) for line in lines if (found := _RECORD_LINE.fullmatch(line))]
    if not entries or len(entries) != len(lines):
        raise KernelError(_not_ours(folder / RECORD))
    contents = {name: _content(folder / name) for name, _ in entries}
    return {name: digest for name, digest in entries if (data := contents[name]) and _digest(data) == digest}


def _not_ours(path: Path) -> Diagnostic:
    message = f"{path} was not written by tkc, or has been edited since, so nothing was written"
    return Diagnostic(message, help="move or delete it, or choose another folder")
