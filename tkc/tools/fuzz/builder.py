"""The text of a kernel under construction, and the random choices that shape it."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeVar

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects.numbers import Kind

T = TypeVar("T")

MOST_TILES = 36
"""In any one value, which keeps a case quick."""


@dataclass(frozen=True)
class Dice:
    """The first choice is always the simplest, since a failing case shrinks towards it."""

    below: Callable[[int], int]

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def one_in(self, n: int) -> bool:
        return self.below(n) == n - 1

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.below(len(rest))) for _ in items]


class Block(NamedTuple):
    """The axis that a loop over `blocks(size)` gives."""

    name: str
    size: int


Shape = tuple[int | Block, ...]


class Variable(NamedTuple):
    name: str
    shape: Shape
    kind: Kind


class Parameter(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType


def whole_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(axis.size if isinstance(axis, Block) else axis for axis in shape)


def fits(shape: Shape) -> bool:
    sizes = whole_shape(shape)
    tiles = math.prod(sizes[:-2]) * math.prod(ceil_div(size, TILE) for size in sizes[-2:])
    return len(shape) <= 4 and tiles <= MOST_TILES * (8 if len(shape) == 1 else 1)


def kind_of(dtype: DType) -> Kind:
    return Kind.INT if dtype is DType.I32 else Kind.FLOAT


@dataclass
class File:
    dice: Dice
    sizes: list[int]
    """The few sizes that most axes have, so that values can be used again."""
    floats: list[DType]
    numbers: Iterator[int] = field(default_factory=count)
    dims: dict[int, str] = field(default_factory=dict[int, str])
    definitions: list[str] = field(default_factory=list[str])

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def size(self, axis: int | Block) -> str:
        if isinstance(axis, Block):
            return axis.name
        return self.dims.setdefault(axis, f"N{axis}") if axis in self.sizes and axis > 1 else str(axis)

    def shape(self, shape: Shape) -> str:
        return f"[{', '.join(map(self.size, shape))}]"

    def declaration(self, tensor: Parameter) -> str:
        return f"{tensor.name}: {tensor.dtype}{self.shape(tensor.shape)}"

    def text(self) -> str:
        dims = [f"dim {name} = {size}\n" for size, name in self.dims.items()]
        return "".join(dims) + "\n".join(self.definitions)


@dataclass
class Builder:
    """One kernel."""

    file: File
    budget: int
    """How many more operations it may have."""
    outer_loops: int = 0
    """Around the call of this kernel."""
    inputs: list[Parameter] = field(default_factory=list[Parameter])
    scalars: list[str] = field(default_factory=list[str])
    integers: list[str] = field(default_factory=list[str])
    variables: list[Variable] = field(default_factory=list[Variable])
    """Those in scope."""
    counters: list[tuple[str, int]] = field(default_factory=list[tuple[str, int]])
    """The enclosing loops that count, with their lengths."""
    lines: list[str] = field(default_factory=list[str])
    depth: int = 0

    @property
    def dice(self) -> Dice:
        return self.file.dice

    @property
    def loops(self) -> int:
        return self.outer_loops + self.depth

    def say(self, line: str) -> None:
        self.lines.append("    " * (self.depth + 1) + line)

    def bind(self, text: str, shape: Shape, kind: Kind) -> str:
        name = self.file.name("t")
        self.say(f"{name} = {text}")
        self.variables.append(Variable(name, shape, kind))
        return name

    def input(self, shape: tuple[int, ...], dtype: DType, stem: str = "x", suffix: str = "") -> str:
        self.inputs.append(Parameter(self.file.name(stem) + suffix, shape, dtype))
        return self.inputs[-1].name

    def scalar(self) -> str:
        """A runtime scalar, which is positive."""
        self.scalars.append(self.file.name("s"))
        return self.scalars[-1]

    def integer(self, most: int) -> str:
        """A runtime scalar from 0 to `most`."""
        self.integers.append(f"{self.file.name('upto')}_{most}")
        return self.integers[-1]

    def new_size(self, shapes: Callable[[int], Sequence[Shape]]) -> int:
        """A size with which all of `shapes` stay small."""
        sizes = [size for size in (*self.file.sizes, 3, 2) if all(map(fits, shapes(size)))]
        return self.dice.pick(sizes or [1])

    @contextmanager
    def loop(self, heading: str, counters: Sequence[tuple[str, int]] = ()) -> Generator[None]:
        variables, outer = list(self.variables), self.counters
        self.say(heading + " {")
        self.depth, self.counters = self.depth + 1, [*outer, *counters]
        yield
        self.depth, self.variables, self.counters = self.depth - 1, variables, outer
        self.say("}")

    def finish(self, name: str, inouts: Sequence[Parameter], outputs: Sequence[Parameter]) -> None:
        declare = self.file.declaration
        parameters = ["const " * (sum(each.shape) % 2) + declare(each) for each in self.inputs]
        parameters += [f"inout {declare(each)}" for each in inouts]
        parameters += [f"{scalar}: f32" + self.dice.pick(["", " = 0.75"]) for scalar in self.scalars]
        parameters += [f"{scalar}: i32" for scalar in self.integers]
        results = f" -> ({', '.join(map(declare, outputs))})" if outputs else ""
        heading = f"kernel {name}({', '.join(parameters)}){results} {{"
        self.file.definitions.append("\n".join([heading, *self.lines, "}\n"]))
