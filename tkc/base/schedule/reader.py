"""Reads `schedule` blocks."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib.resources import files
from typing import cast

from lark import Lark, Token, Tree, UnexpectedInput

from tkc.base.diagnostics import Diagnostic, KernelError, Span, did_you_mean, error
from tkc.base.formats import DType, Fidelity
from tkc.base.placement import STREAM, Layout, Memory, Sender, Shards, Thread
from tkc.base.schedule.choices import KERNEL_KINDS, Arrangement, Deal, Key, Kind, Looping, Schedule, Spread
from tkc.base.targets import TARGETS

VERSION = 1
_LARGEST = 1 << 20

Node = Tree[Token]


@dataclass(frozen=True)
class ScheduleBlock:
    kernel: str
    target: str | None
    sizes: dict[str, int]
    schedule: Schedule
    span: Span


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,6}", text) or int(text) > _LARGEST:
        raise ValueError(f"a whole number from 1 to {_LARGEST}")
    return int(text)


def _pair(text: str) -> tuple[int, int]:
    if not re.fullmatch(r"[1-9]\d{0,5}x[1-9]\d{0,5}", text):
        raise ValueError("a size such as 4x2")
    first, second = text.split("x")
    return int(first), int(second)


def _one_of(*choices: StrEnum) -> Callable[[str], Hashable]:
    def read(text: str) -> Hashable:
        if text not in choices:
            raise ValueError(" or ".join(f"`{choice}`" for choice in choices))
        return choices[choices.index(text)]

    return read


def _truth(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError("`true` or `false`")
    return text == "true"


def _memory(text: str) -> Memory:
    match text.split():
        case ["dram" | "l1"]:
            return Memory(text == "l1")
        case ["shards", tiles, "on", grid]:
            return Memory(True, Shards(_pair(tiles), _pair(grid)))
        case _:
            raise ValueError("`dram`, `l1`, or `shards ROWSxCOLS on XxY`")


_PLAIN: dict[Kind, Callable[[str], Hashable]] = {
    Kind.GRID: _pair,
    Kind.CORES: _count,
    Kind.DEAL: _one_of(*Deal),
    Kind.TURNS: _truth,
    Kind.CROSS: _truth,
    Kind.SUBBLOCK: _pair,
    Kind.FIDELITY: _one_of(*Fidelity),
    Kind.DST: _one_of(DType.F32, DType.BF16),
}
"""`kind value`"""

_NAMED: dict[Kind, Callable[[str], Hashable]] = {
    Kind.LOOP: _one_of(*Looping),
    Kind.PLACE: _memory,
    Kind.LAYOUT: _one_of(*Layout),
    Kind.ARRANGE: _one_of(*Arrangement),
    Kind.SPLIT: _count,
    Kind.SLOTS: _count,
    Kind.BLOCK: _count,
    Kind.MOVER: _one_of(Thread.READER, Thread.WRITER),
    Kind.DEPTH: _count,
    Kind.STRIPS: _count,
    Kind.ASSIST: _count,
    Kind.SENDER: _one_of(*Sender),
    Kind.BATCH: _count,
    Kind.LINKED: _truth,
}
"""`kind name = value, ...`"""

FATES: dict[str, tuple[Kind, Hashable]] = {
    "stream": (Kind.PLACE, STREAM),
    "spill": (Kind.SPILL, True),
    "fuse": (Kind.SPILL, False),
    "keep": (Kind.KEEP, True),
    "recompute": (Kind.KEEP, False),
}
"""`word name, ...`"""


@cache
def _parser() -> Lark:
    return Lark(
        files("tkc.base.schedule").joinpath("grammar.lark").read_text(encoding="utf-8"), parser="lalr"
    )


def read_schedules(text: str, start: Span) -> list[ScheduleBlock]:
    """The blocks in `text`, which begins at `start` in its file."""
    placed = "\n" * (start.line - 1) + " " * (start.column - 1) + text
    try:
        tree = _parser().parse(placed)  # pyright: ignore[reportUnknownMemberType]
    except UnexpectedInput as failure:
        span = Span(start.file, max(failure.line, start.line), max(failure.column, 1))
        hint = "a schedule is `schedule KERNEL { ... }`, with one statement a line, such as `block M = 4`"
        raise error("this is not valid in a schedule", span, hint) from None
    reader = _Reader(start.file)
    blocks = [reader.block(cast(Node, node)) for node in tree.children]
    if reader.problems:
        raise KernelError(*reader.problems)
    return blocks


def select_schedule(
    blocks: Sequence[ScheduleBlock], kernel: str, target: str, dims: Mapping[str, int]
) -> Schedule:
    """The answers of every block that applies. A later block overrides an earlier one."""
    merged = Schedule()
    for block in blocks:
        if block.kernel != kernel:
            continue
        for name in block.sizes.keys() - dims.keys():
            raise error(f"there is no dim `{name}`", block.span, did_you_mean(name, dims))
        if block.target in (None, target) and all(dims[name] == size for name, size in block.sizes.items()):
            for key, value in block.schedule.answers.items():
                if (rival := _other_fate(merged, key, value)) is not None:
                    del merged.answers[rival], merged.spans[rival]
            merged.answers |= block.schedule.answers
            merged.spans |= block.schedule.spans
    return merged


def _other_fate(schedule: Schedule, key: Key, value: Hashable) -> Key | None:
    """`stream` says where a value is, and rules out both `spill` and `fuse`."""
    place, spill = key._replace(kind=Kind.PLACE), key._replace(kind=Kind.SPILL)
    if key == spill and schedule.answers.get(place) == STREAM:
        return place
    return spill if value == STREAM and spill in schedule.answers else None


class _Reader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Diagnostic] = []

    def span(self, token: Token) -> Span:
        return Span(self.file, token.line or 1, token.column or 1, len(token))

    def block(self, node: Node) -> ScheduleBlock:
        name = cast(Token, node.children[0])
        version, target, sizes = cast(list[Node | None], node.children[1:4])
        if version is not None and (number := _words(version)[0]) != str(VERSION):
            hint = f"this tkc reads version {VERSION}; a later one needs a newer tkc"
            raise error(f"this schedule has version {number}", self.span(number), hint)
        chip = None if target is None else _words(target)[0]
        if chip is not None and chip not in TARGETS:
            raise error(
                f"there is no target `{chip}`", self.span(chip), f"the targets are {', '.join(TARGETS)}"
            )
        clauses = [] if sizes is None else cast(list[Node], sizes.children)
        where = {str(dim): cast(int, size) for dim, size in (self.named(clause, _size) for clause in clauses)}
        schedule = Schedule()
        for item in cast(list[Node], node.children[4:]):
            is_stage = item.data == "stage"
            for statement in cast(list[Node], item.children[1:] if is_stage else [item]):
                try:
                    self.statement(statement, str(item.children[0]) if is_stage else "", schedule)
                except KernelError as failure:
                    self.problems += failure.diagnostics
        return ScheduleBlock(str(name), chip and str(chip), where, schedule, self.span(name))

    def statement(self, node: Node, stage: str, schedule: Schedule) -> None:
        word, clauses = cast(Token, node.children[0]), cast(list[Node], node.children[1:])
        if word not in FATES and word not in list(Kind):
            known = sorted({*FATES, *Kind})
            hint = did_you_mean(word, known) or f"a schedule can say {', '.join(known)}"
            raise error(f"a schedule cannot say `{word}`", self.span(word), hint)
        if not clauses:
            raise error(f"`{word}` needs something after it", self.span(word))
        for kind, name, value, token in self.answers(word, clauses):
            key = Key(stage, kind, name)
            if stage and kind in KERNEL_KINDS:
                raise error(
                    f"`{word}` is about the whole kernel", self.span(word), "move it out of the stage"
                )
            rival = _other_fate(schedule, key, value)
            if rival or schedule.answers.setdefault(key, value) != value:
                earlier = Diagnostic("the earlier one is here", schedule.spans[rival or key])
                raise KernelError(
                    Diagnostic("this contradicts an earlier line", self.span(token), notes=(earlier,))
                )
            schedule.spans[key] = self.span(token)

    def answers(self, word: Token, clauses: list[Node]) -> Iterator[tuple[Kind, str, Hashable, Token]]:
        if word == Kind.SPREAD:
            yield Kind.SPREAD, "", self.spread(clauses), word
            return
        for clause in clauses:
            words = _words(clause)
            if word in FATES:
                if len(words) > 1:
                    raise error("expected one name", self.span(words[1]), "separate names with commas")
                yield FATES[word][0], str(words[0]), FATES[word][1], words[0]
            elif Kind(word) in _PLAIN:
                yield Kind(word), "", self.value(words, _PLAIN[Kind(word)]), words[0]
            else:
                name, value = self.named(clause, _NAMED[Kind(word)])
                yield Kind(word), str(name), value, name

    def named(self, clause: Node, read: Callable[[str], Hashable]) -> tuple[Token, Hashable]:
        words = _words(clause)
        if len(words) < 3 or words[1] != "=":
            raise error("expected `name = value`", self.span(words[0]))
        return words[0], self.value(words[2:], read)

    def value(self, words: list[Token], read: Callable[[str], Hashable]) -> Hashable:
        try:
            return read(" ".join(words))
        except ValueError as wanted:
            raise error(f"expected {wanted}", self.span(words[0])) from None

    def spread(self, clauses: list[Node]) -> Spread:
        axes: dict[str, tuple[str, ...]] = {}
        for clause in clauses:
            words = _words(clause)
            if len(words) < 3 or words[-2] != "over" or words[-1] not in Spread._fields:
                hint = "write `spread M over y, N over x`, or `spread (B, M) over all`"
                raise error("expected loops, `over`, and `x`, `y` or `all`", self.span(words[0]), hint)
            loops = tuple(map(str, words[:-2]))
            taken = [*loops, *(loop for group in axes.values() for loop in group)]
            if words[-1] in axes or len(set(taken)) < len(taken) or (axes and "all" in {*axes, words[-1]}):
                raise error("each loop and each axis of the grid can be used once", self.span(words[0]))
            axes[str(words[-1])] = loops
        return Spread(**axes)


def _size(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text):
        raise ValueError("a whole number")
    return int(text)


def _words(node: Node) -> list[Token]:
    return [
        word for child in node.children for word in (_words(child) if isinstance(child, Tree) else [child])
    ]
