"""A schedule is a set of answers, and the passes ask the questions.

A user's schedule answers a few. The lowering has a default for each of the rest and records what it asked,
which tells the planner what there is to decide and gives `tkc plan` the full schedule.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeVar, cast

from tkc.base.diagnostics import Span

T = TypeVar("T", bound=Hashable)


class Kind(StrEnum):
    """In the order in which they are printed. Those before `grid` are about the whole kernel."""

    LOOP = "loop"
    PLACE = "place"
    LAYOUT = "layout"
    ARRANGE = "arrange"
    SPLIT = "split"
    SPILL = "spill"
    SLOTS = "slots"
    GRID = "grid"
    CORES = "cores"
    SPREAD = "spread"
    DEAL = "deal"
    BLOCK = "block"
    SUBBLOCK = "subblock"
    FIDELITY = "fidelity"
    DST = "dst"
    KEEP = "keep"
    MOVER = "mover"
    TURNS = "turns"
    CROSS = "cross"
    DEPTH = "depth"
    STRIPS = "strips"
    ASSIST = "assist"
    SENDER = "sender"
    BATCH = "batch"
    LINKED = "linked"


KERNEL_KINDS = frozenset(
    {Kind.LOOP, Kind.PLACE, Kind.LAYOUT, Kind.ARRANGE, Kind.SPLIT, Kind.SPILL, Kind.SLOTS}
)


class Deal(StrEnum):
    """How a loop's iterations are dealt to the cores."""

    STRIDED = "strided"
    BAND = "band"
    SNAKE = "snake"
    """Strided, with every other round dealt backwards, which evens out iterations that grow."""
    BACKWARDS = "backwards"
    """A snake from the last iteration. If they grow, the round that is not full then has the shortest."""


class Looping(StrEnum):
    """How a loop of the source is run."""

    LOCAL = "local"
    """Inside one stage, where a core does every round by itself."""
    ROLLED = "rolled"
    """With each round's work spread over the grid."""
    UNROLLED = "unrolled"
    """As ops on whole tensors: a copy for each round if it carries values, or else one with another axis."""


class Arrangement(StrEnum):
    """The shape in which a run of ops works."""

    WRITTEN = "written"
    FOLDED = "folded"
    """With batch axes among the rows."""
    SPLIT = "split"
    """In the tiles on the other side of a view, with a batch axis for each factor that is left."""
    MERGED = "merged"
    """In the shape on the other side of a view."""


class Key(NamedTuple):
    stage: str
    """Empty for the whole kernel, or for every stage."""
    kind: Kind
    name: str = ""


class Spread(NamedTuple):
    """The parallel loops that are dealt along each axis of the grid, or to all its cores in reading order."""

    x: tuple[str, ...] = ()
    y: tuple[str, ...] = ()
    all: tuple[str, ...] = ()


@dataclass(eq=False)
class Schedule:
    answers: dict[Key, Hashable] = field(default_factory=dict[Key, Hashable])
    spans: dict[Key, Span] = field(default_factory=dict[Key, Span])
    """Where the user gave an answer."""
    reasons: dict[Key, str] = field(default_factory=dict[Key, str])
    """Why the planner gave one."""

    def find(self, key: Key) -> Key | None:
        """The key that answers a question: its own, or else the one for every stage."""
        if key in self.answers:
            return key
        return general if key.stage and (general := Key("", key.kind, key.name)) in self.answers else None

    def has_stage(self, name: str) -> bool:
        return any(key.stage == name for key in self.answers)

    def by_stage(self) -> Callable[[str], dict[Key, Hashable]]:
        """Gives the answers that a stage may ask for."""
        groups = defaultdict[str, dict[Key, Hashable]](dict)
        for key, value in self.answers.items():
            if key.kind not in KERNEL_KINDS:
                groups[key.stage][key] = value
        return lambda stage: groups[""] | groups[stage]

    def over(self, answers: Mapping[Key, Hashable]) -> Schedule:
        """This schedule, with `answers` for the questions that it leaves open."""
        rest = {key: value for key, value in answers.items() if self.find(key) is None}
        return Schedule(self.answers | rest, self.spans, dict(self.reasons))


@dataclass
class Choices:
    """What one stage, or the kernel as a whole, asks of a schedule."""

    schedule: Schedule
    stage: str = ""
    made: dict[Key, Hashable] = field(default_factory=dict[Key, Hashable])

    def peek(self, kind: Kind, name: str, default: T) -> T:
        key = self.schedule.find(Key(self.stage, kind, name))
        return default if key is None else cast(T, self.schedule.answers[key])

    def ask(self, kind: Kind, name: str, default: T) -> T:
        answer = self.peek(kind, name, default)
        self.made[Key(self.stage, kind, name)] = answer
        return answer

    def span(self, kind: Kind, name: str = "") -> Span | None:
        key = self.schedule.find(Key(self.stage, kind, name))
        return None if key is None else self.schedule.spans.get(key)
