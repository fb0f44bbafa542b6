"""Prints a schedule so that it reads back the same."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import groupby
from typing import cast

from tkc.base.placement import STREAM, Memory
from tkc.base.schedule.choices import Key, Kind, Schedule, Spread
from tkc.base.schedule.reader import FATES, VERSION

_FATE_WORDS = {fate: word for word, fate in FATES.items()}
_REASON_COLUMN = 44


def write_schedule(
    schedule: Schedule, kernel: str, target: str | None = None, sizes: Mapping[str, int] | None = None
) -> str:
    """With each reason as a comment."""
    header = f"schedule {kernel} version {VERSION}" + (f" for {target}" if target else "")
    if sizes:
        header += " where " + ", ".join(f"{name} = {size}" for name, size in sizes.items())
    lines = [header + " {", *_statements(schedule, "", "    ")]
    for stage in dict.fromkeys(key.stage for key in schedule.answers if key.stage):
        lines += [f"    stage {stage} {{", *_statements(schedule, stage, " " * 8), "    }"]
    return "\n".join([*lines, "}\n"])


def _statements(schedule: Schedule, stage: str, indent: str) -> Iterator[str]:
    def heading(key: Key) -> tuple[int, str, str]:
        word = _FATE_WORDS.get((key.kind, schedule.answers[key]), key.kind.value)
        return list(Kind).index(key.kind), word, schedule.reasons.get(key, "")

    keys = [key for key, value in schedule.answers.items() if key.stage == stage and value != Spread()]
    # `stream` says all that `spill` would.
    implied = {key._replace(kind=Kind.SPILL) for key in keys if schedule.answers[key] == STREAM}
    keys = [key for key in keys if key not in implied]
    for (_, word, reason), group in groupby(sorted(keys, key=heading), heading):
        line = f"{indent}{word} {', '.join(_clause(key, schedule.answers[key]) for key in group)}"
        yield f"{line:<{_REASON_COLUMN}}  # {reason}" if reason else line


def _clause(key: Key, value: Hashable) -> str:
    if (key.kind, value) in _FATE_WORDS:
        return key.name
    return f"{key.name} = {spell(value)}" if key.name else spell(value)


def spell(value: Hashable) -> str:
    match value:
        case Spread():
            groups = [(loops, axis) for axis, loops in zip(Spread._fields, value, strict=True) if loops]
            return ", ".join(f"{_loops(loops)} over {axis}" for loops, axis in groups)
        case Memory(shards=shards) if shards:
            return f"shards {spell(shards.tiles)} on {spell(shards.grid)}"
        case Memory():
            return "stream" if value.is_stream else "l1" if value.in_l1 else "dram"
        case bool():
            return str(value).lower()
        case tuple():
            return "x".join(map(str, cast(tuple[int, ...], value)))
        case _:
            return str(value)


def _loops(names: tuple[str, ...]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"
