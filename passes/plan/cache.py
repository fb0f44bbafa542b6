"""Remembers plans on disk. The cache only ever saves time: whatever goes wrong with it, planning goes on."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from functools import cache
from pathlib import Path

import tkc
from tkc.diagnostics import KernelError, Span
from tkc.dialects import tile
from tkc.dialects.text import print_ir
from tkc.replacing import replace_file
from tkc.schedule import Key, Kind, Schedule, read_schedules, write_schedule


def _directory() -> Path | None:
    """`TKC_CACHE_DIR`, where an empty value means no cache; or else the user's cache folder."""
    chosen = os.environ.get("TKC_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tkc")


@cache
def _compiler_stamp() -> str:
    """Changes whenever tkc's own code does."""
    stamps = [
        (name, (stat := os.stat(os.path.join(folder, name))).st_size, stat.st_mtime_ns)
        for root in tkc.__path__
        for folder, _, names in os.walk(root, followlinks=True)
        for name in names
        if name.endswith(".py")
    ]
    return repr(sorted(stamps))


def key_for(kernel: tile.KernelOp, options: object) -> Path | None:
    if (directory := _directory()) is None:
        return None
    return directory / f"plan-{_digest(f'{_compiler_stamp()}{options!r}{print_ir(kernel)}')}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def load(path: Path | None) -> Schedule | None:
    if path is None:
        return None
    try:
        digest, _, body = path.read_text(encoding="utf-8").partition("\n")
        if digest != _digest(path.name + body):
            return None
        text, reasons = json.loads(body)
        (block,) = read_schedules(text, Span(path.name, 1, 1))
    except (OSError, ValueError, KernelError):
        return None
    explained = {Key(stage, Kind(kind), name): reason for stage, kind, name, reason in reasons}
    return Schedule(block.schedule.answers, reasons=explained)


def store(path: Path | None, schedule: Schedule) -> None:
    if path is None:
        return
    reasons = [[*key, reason] for key, reason in schedule.reasons.items()]
    body = json.dumps([write_schedule(Schedule(schedule.answers), "_"), reasons])
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, f"{_digest(path.name + body)}\n{body}".encode())
