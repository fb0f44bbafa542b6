"""Remembers plans on disk. The cache only ever saves time: whatever goes wrong with it, planning goes on.

An entry is found by the kernel's structure, whatever its names. It also serves other sizes with the same tile
counts, if each stage, lowered once, then has exactly the same L1 and closed-form time.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Hashable
from functools import cache
from pathlib import Path

import tkc
from tkc.base.diagnostics import KernelError, Span
from tkc.base.placement import STREAM
from tkc.base.replacing import replace_file
from tkc.base.schedule import Key, Kind, Schedule, read_schedules, write_schedule
from tkc.dialects import tile
from tkc.passes.base import schedule_of
from tkc.passes.tiling.outline import Outline, Renaming

Fingerprint = list[tuple[float, int, int]]
"""Each stage's cycles in closed form, its buffers' bytes, and the room for those."""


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


class PlanCache:
    """A plan is filed under its kernel's outline, so names and source positions do not matter. It is filed
    again under the tile counts alone, with a fingerprint by which to tell whether it suits other sizes."""

    def __init__(self, kernel: tile.KernelOp, options: Hashable) -> None:
        self._folder, self._pins = _directory(), schedule_of(kernel)
        if self._folder is not None:
            storages = {name: op.storage for name, op in kernel.tensors.items()}
            self._outline = Outline(kernel, storages, self._pins.answers)
            self._context = _compiler_stamp(), kernel.target_name.data, kernel.precision.data, options

    def exact(self) -> Schedule | None:
        return self._folder and self._load(self._path(self._outline.exact))[0]

    def for_other_sizes(self) -> tuple[Schedule | None, Fingerprint]:
        return self._load(self._path(self._outline.but_for_sizes)) if self._folder else (None, [])

    def store(self, schedule: Schedule, fingerprint: Fingerprint) -> None:
        if self._folder is None:
            return
        reasons = [[*key, reason] for key, reason in schedule.reasons.items() if key in schedule.answers]
        names = list(self._outline.values), list(self._outline.loops)
        body = json.dumps([write_schedule(Schedule(schedule.answers), "_"), reasons, names, fingerprint])
        # The fingerprint does not cover a pipeline.
        keys = self._outline.exact, *[self._outline.but_for_sizes] * (STREAM not in schedule.answers.values())
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            for path in map(self._path, keys):
                replace_file(path, f"{_digest(path.name + body)}\n{body}".encode())

    def _path(self, key: Hashable) -> Path:
        assert self._folder is not None
        return self._folder / f"plan-{_digest(repr((self._context, key)))}.json"

    def _load(self, path: Path) -> tuple[Schedule | None, Fingerprint]:
        try:
            digest, _, body = path.read_text(encoding="utf-8").partition("\n")
            if digest != _digest(path.name + body):
                return None, []
            text, reasons, names, fingerprint = json.loads(body)
            (block,) = read_schedules(text, Span(path.name, 1, 1))
        except (OSError, ValueError, KernelError):
            return None, []
        pairs = zip(names, (self._outline.values, self._outline.loops), strict=True)
        renaming = Renaming(*(dict(zip(old, new, strict=True)) for old, new in pairs))
        explained = {
            renaming.key(Key(stage, Kind(kind), name)): renaming.text(why)
            for stage, kind, name, why in reasons
        }
        schedule = Schedule(renaming.answers(block.schedule.answers), self._pins.spans, explained)
        return schedule, [tuple(each) for each in fingerprint]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
