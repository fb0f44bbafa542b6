"""Random kernels at the sizes that people use, for the fuzzer of speed.

A kernel is a large input and a few steps. Each step has a seed of its own and suits itself to the value that
it is given, so a kernel shrinks by leaving steps out.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tkc.base.formats import TILE, ceil_div
from tkc.tools.fuzz.case import KERNEL

Shape = tuple[int, ...]

FEWEST_ELEMENTS, _MOST_ELEMENTS = 2**20 + 1, 2**24
"""Of the first input."""
_MOST_PADDED = 2**26
"""Elements of any value, in whole tiles."""

_BATCHES = (2, 4, 8, 12, 16, 32, 64)
_LENGTHS = (128, 197, 256, 500, 512, 1000, 1024, 2048, 3000, 4096, 8192)
_WIDTHS = (64, 96, 128, 256, 384, 512, 768, 1000, 1024, 2048, 4096)
_LONG = (16384, 32000, 50257, 65536, 100_000, 262_144)
_SIDES, _CHANNELS = (14, 28, 32, 56, 64, 128, 224), (3, 16, 32, 64, 128, 256)
_FAMILIES: tuple[Sequence[Sequence[int]], ...] = (
    *[(_LENGTHS, _WIDTHS)] * 6,
    *[(_BATCHES, _LENGTHS, _WIDTHS)] * 3,
    (_BATCHES, _BATCHES, _LENGTHS, (64, 80, 128)),
    (_BATCHES, _CHANNELS, _SIDES, ()),
    (_BATCHES, _SIDES, (), _CHANNELS),
    (_LONG, (4, 8, 16, 32, 64, 100)),
    ((1, 8, 32, 64, 256), _LONG),
    ((1_500_000, 2**21, 2**22, 10_000_000),),
)
"""The sizes that each axis may have. With none it is as the axis before."""


@dataclass(frozen=True)
class Recipe:
    start: str
    """The seed of the first input and of the outputs."""
    steps: tuple[str, ...]

    @staticmethod
    def draw(seed: int, number: int) -> Recipe:
        name = f"{seed}.{number}"
        return Recipe(
            name, tuple(f"{name}.{n}" for n in range(random.Random(name).choice((1, 2, 2, 3, 3, 4, 5))))
        )

    def shorter(self) -> Iterator[Recipe]:
        for n in reversed(range(len(self.steps))) if len(self.steps) > 1 else ():
            yield replace(self, steps=self.steps[:n] + self.steps[n + 1 :])

    @property
    def text(self) -> str:
        rng = random.Random(f"{self.start} input")
        family, shape = rng.choice(_FAMILIES), list[int]()
        while not (FEWEST_ELEMENTS <= math.prod(shape) <= _MOST_ELEMENTS and _fits(tuple(shape))):
            shape.clear()
            for sizes in family:
                shape.append(rng.choice(sizes) if sizes else shape[-1])
        draft = _Draft(rng, rng.choice(("bf16", "bf16", "bf16", "f32")))
        has_two_outputs = rng.random() < 0.15
        draft.values.append((draft.input(shape), tuple(shape)))
        for seed in self.steps:
            draft.rng = random.Random(seed)
            while draft.shape and not draft.take(draft.rng.choices(list(_STEPS), list(_STEPS.values()))[0]):
                pass
        return draft.finish(draft.values[1:][-2:] if has_two_outputs else draft.values[-1:])


def _fits(shape: Shape) -> bool:
    padded = [*shape[:-2], *(ceil_div(size, TILE) * TILE for size in shape[-2:])]
    return len(shape) <= 6 and 0 < math.prod(padded) <= _MOST_PADDED


Made = tuple[str, Shape] | None
"""An expression and its shape, or None if a step does not suit the value."""


@dataclass
class _Draft:
    rng: random.Random
    dtype: str
    inputs: list[str] = field(default_factory=list[str])
    lines: list[str] = field(default_factory=list[str])
    values: list[tuple[str, Shape]] = field(default_factory=list[tuple[str, Shape]])

    @property
    def shape(self) -> Shape:
        return self.values[-1][1]

    @property
    def new(self) -> str:
        """The name of the value that the step makes."""
        return f"v{len(self.values)}"

    def input(self, shape: Sequence[int], dtype: str = "") -> str:
        self.inputs.append(f"x{len(self.inputs)}: {dtype or self.dtype}{list(shape)}")
        return f"x{len(self.inputs) - 1}"

    def axis(self, shortest: int = 2, longest: int = 2**31) -> int | None:
        """The last, more often than the others."""
        axes = [n for n, size in enumerate(self.shape) if shortest <= size <= longest]
        return self.rng.choice([*axes, axes[-1]]) if axes else None

    def take(self, step: Callable[[_Draft, str, Shape], Made]) -> bool:
        inputs, lines = len(self.inputs), len(self.lines)
        if (made := step(self, *self.values[-1])) is None or not _fits(made[1]):
            del self.inputs[inputs:], self.lines[lines:]
            return False
        self.lines += [f"{self.new} = {made[0]}"] * (made[0] != self.new)
        self.values.append((self.new, made[1]))
        return True

    def finish(self, results: Sequence[tuple[str, Shape]]) -> str:
        outputs = (
            f"y{n}: {self.dtype if shape else 'f32'}{list(shape)}" for n, (_, shape) in enumerate(results)
        )
        lines = [*self.lines, *(f"y{n} = {name}" for n, (name, _) in enumerate(results))]
        heading = f"kernel {KERNEL}({', '.join(self.inputs)}) -> ({', '.join(outputs)}) {{"
        return "\n    ".join([heading, *lines]) + "\n}\n"


def _at(x: str, entries: dict[int, str]) -> str:
    return f"{x}[{', '.join(entries.get(n, ':') for n in range(max(entries) + 1))}]"


def _with(shape: Shape, n: int, *sizes: int) -> Shape:
    return *shape[:n], *sizes, *shape[n + 1 :]


def _function(d: _Draft, x: str, shape: Shape) -> Made:
    forms = [
        f"{name}(X)" for name in ("relu", "gelu", "silu", "tanh", "sigmoid", "exp", "sin", "erf", "floor")
    ]
    forms += ["X * 0.3 + 1", "X / 0.7", "X ** 2", "sqrt(abs(X))", "log1p(exp(X))", "where(X > 0, X, X * 0.1)"]
    forms += ["minimum(maximum(X, -1), 1)", "cast(X, bf16)", "cast(cast(X * 8, i32) & 15, f32)"]
    return d.rng.choice(forms).replace("X", x), shape


def _with_another(d: _Draft, x: str, shape: Shape) -> Made:
    """A second tensor, a bias along some axis, or an earlier value."""
    n, earlier = d.axis(1) or 0, [name for name, its in d.values[:-1] if its == shape]
    way = d.rng.choice(["whole", "along", *["earlier"] * 2 * bool(earlier)])
    along = (shape[n], *[1] * (len(shape) - 1 - n))
    other = d.rng.choice(earlier) if way == "earlier" else d.input(shape if way == "whole" else along)
    forms = (
        "X + Y",
        "X + Y",
        "X * Y",
        "X * Y",
        "X - Y",
        "X / (abs(Y) + 1)",
        "maximum(X, Y)",
        "where(Y > 0, X, 0)",
    )
    return d.rng.choice(forms).replace("X", x).replace("Y", other), shape


def _triangle(d: _Draft, x: str, shape: Shape) -> Made:
    return (
        (f"where(arange({shape[-2]})[:, None] >= arange({shape[-1]}), {x}, 0)", shape) if shape[1:] else None
    )


def _axes(d: _Draft) -> list[int]:
    rank, way = len(d.shape), d.rng.random()
    if way < 0.6:
        return [d.axis(1) or 0]
    return list(range(rank)) if way < 0.8 else sorted(d.rng.sample(range(rank), d.rng.randint(1, rank)))


def _reduction(d: _Draft, x: str, shape: Shape) -> Made:
    axes = _axes(d)
    forms = [
        "sum(X)",
        "mean(X)",
        "max(X)",
        "min(X)",
        "sqrt(sum(Y * X))",
        "max(X) - min(X)",
        "log(sum(exp(Y)@))",
    ]
    form = d.rng.choice([*forms, "mean((Y - mean(X, keepdims=true)) ** 2@)"])
    text = form.replace("X", "Y@").replace("@", f", axis={axes}").replace("Y", x)
    return text, tuple(size for n, size in enumerate(shape) if n not in axes)


def _normalised(d: _Draft, x: str, shape: Shape) -> Made:
    over, centred = f"axis={_axes(d)}, keepdims=true", f"{d.new}c"
    match d.rng.randrange(7):
        case 0 | 1:
            return f"softmax({x})", shape
        case 2:
            return f"layernorm({x}, {d.input(shape[-1:])}, {d.input(shape[-1:])}, 1e-5)", shape
        case 3:
            return f"rmsnorm({x}, {d.input(shape[-1:])}, 1e-5)", shape
        case 4:
            d.lines.append(f"{centred} = {x} - mean({x}, {over})")
            return f"{centred} * rsqrt(mean({centred} * {centred}, {over}) + 1e-5)", shape
        case 5:
            d.lines.append(f"{centred} = {x} - max({x}, {over})")
            return f"{centred} - log(sum(exp({centred}), {over}))", shape
        case _:
            return f"{x} / (max(abs({x}), {over}) + 1e-6)", shape


def _one_of_each_row(d: _Draft, x: str, shape: Shape) -> Made:
    positions = f"arange({shape[-1]})"
    if d.rng.random() < 0.5:
        best = f"where({x} == max({x}, axis=-1, keepdims=true), {positions}, {shape[-1]})"
        return f"cast(min({best}, axis=-1), f32)", shape[:-1]
    return f"sum(where({positions} == {d.input(shape[:-1], 'i32')}[..., None], {x}, 0), axis=-1)", shape[:-1]


def _product(d: _Draft, x: str, shape: Shape) -> Made:
    width, way = d.rng.choice((1, 10, *_WIDTHS)), d.rng.randrange(7 if shape[1:] else 1)
    *batch, rows, cols = (1, *shape)[-max(2, len(shape)) :]
    if way == 4:
        return f"{x} @ {x}.mT", (*batch, rows, rows)
    if way == 5:
        return f"{x}.mT @ {x}", (*batch, cols, cols)
    weights = (width, rows) if way == 6 else (*batch, cols, width) if way == 3 else (cols, width)
    if not _fits(weights):
        return None
    w = d.input(weights, d.rng.choice(("", "", "", "bfp8")))
    return (f"{w} @ {x}", (*batch, width, cols)) if way == 6 else (f"{x} @ {w}", (*shape[:-1], width))


def _pairs(d: _Draft, x: str, shape: Shape) -> Made:
    """An outer sum, or the distances from each row to some others."""
    count = d.rng.choice((32, 64, 100, 512))
    if len(shape) == 1:
        return f"{x}[:, None] - {d.input([count])}", (*shape, count)
    if shape[-1] > 128 or math.prod(shape) * count > 2**28:
        return None
    terms = d.rng.choice(("abs({})", "({}) ** 2")).format(
        f"{x}[..., None, :] - {d.input([count, shape[-1]])}"
    )
    return f"sum({terms}, axis=-1)", (*shape[:-1], count)


def _permuted(d: _Draft, x: str, shape: Shape) -> Made:
    order = d.rng.sample(range(len(shape)), len(shape))
    return (
        None if order == sorted(order) else (f"transpose({x}, axes={order})", tuple(shape[n] for n in order))
    )


def _reshaped(d: _Draft, x: str, shape: Shape) -> Made:
    n = d.rng.randrange(len(shape))
    factors = [size for size in (2, 4, 8, 16, 32, 64, 128) if shape[n] % size == 0 and size < shape[n]]
    if n and d.rng.random() < 0.5:
        new = *shape[: n - 1], shape[n - 1] * shape[n], *shape[n + 1 :]
    elif factors:
        size = d.rng.choice(factors)
        new = _with(shape, n, *sorted((size, shape[n] // size), reverse=d.rng.random() < 0.3))
    else:
        return None
    return f"reshape({x}, {list(new)})", new


def _sliced(d: _Draft, x: str, shape: Shape) -> Made:
    if (n := d.axis(4)) is None:
        return None
    size, half = shape[n], shape[n] // 2
    forms = [
        ("{1:} - {:-1}", size - 1),
        ("{:-2} + 2 * {1:-1} + {2:}", size - 2),
        ("{::2}", size - half),
        (f"maximum({{:{2 * half}:2}}, {{1::2}})", half),
        (f"silu({{:{half}}}) * {{{size - half}:}}", half),
        ("{::-1}", size),
        (f"{{3:{half + 3}}}", min(half, size - 3)),
        (f"concatenate([{{{half}:}} * -1, {{:{half}}}], axis={n})", size),
        (f"concatenate([{{-1:}}, {{:-1}}], axis={n})", size),
    ]
    form, length = d.rng.choice(forms)
    pieces = form.replace("}", "{").split("{")
    return "".join(_at(x, {n: each}) if k % 2 else each for k, each in enumerate(pieces)), _with(
        shape, n, length
    )


def _joined(d: _Draft, x: str, shape: Shape) -> Made:
    """With another tensor, or with each element twice."""
    n = d.axis(1) or 0
    if d.rng.random() < 0.3:
        doubled = _with(shape, n, 2 * shape[n])
        twice = f"{_at(x, {n + 1: 'None'})} + zeros({[2, *[1] * (len(shape) - 1 - n)]})"
        return f"reshape({twice}, {list(doubled)})", doubled
    more = d.rng.choice((1, shape[n], ceil_div(shape[n], 4)))
    return f"concatenate([{x}, {d.input(_with(shape, n, more))}], axis={n})", _with(shape, n, shape[n] + more)


def _stored_to_part(d: _Draft, x: str, shape: Shape) -> Made:
    if (n := d.axis(4)) is None:
        return None
    part = {n: d.rng.choice(("1:-1", f":{shape[n] // 2}", "::2"))}
    d.lines += f"{d.new} = {x}", f"{_at(d.new, part)} = {_at(x, part)} * 0.5"
    return d.new, shape


def _gathered(d: _Draft, x: str, shape: Shape) -> Made:
    """Along an axis of the value, or from a small table at every element."""
    if d.rng.random() < 0.25:
        return f"{d.input([256])}[cast({x} * 16, i32) & 255]", shape
    n = d.rng.choice((0, d.axis(1) or 0))
    count = ceil_div(shape[n], d.rng.choice((1, 2, 8)))
    return _at(x, {n: d.input([count], "i32")}), _with(shape, n, count)


def _recurrence(d: _Draft, x: str, shape: Shape) -> Made:
    """Along an axis, with every state stored or only the last."""
    if len(shape) < 2 or (n := d.axis(8, 4096)) is None:
        return None
    h, state, at = f"{d.new}h", _with(shape, n), {n: d.rng.choice(("t", "t", f"{shape[n] - 1} - t"))}
    step = d.rng.choice(("H + X", "0.9 * H + X", "maximum(H, X)", "tanh(H * 0.5 + X)", "tanh(H @ W + X)"))
    if "W" in step and state[-1] > 1024:
        return None
    weights = d.input([state[-1]] * 2) if "W" in step else ""
    body = f"{h} = " + step.replace("H", h).replace("X", _at(x, at)).replace("W", weights)
    d.lines.append(f"{h} = zeros({list(state)})")
    if d.rng.random() < 0.3:
        d.lines.append(f"for t in {shape[n]} {{ {body} }}")
        return h, state
    d.lines += f"{d.new} = zeros({list(shape)})", f"for t in {shape[n]} {{ {body}; {_at(d.new, at)} = {h} }}"
    return d.new, shape


def _iterated(d: _Draft, x: str, shape: Shape) -> Made:
    """Rounds of a whole tensor."""
    u, way, rounds = d.new, d.rng.randrange(4), d.rng.choice((3, 5, 10, 20, 100))
    if way == 0:
        body = f"{u} = 0.5 * ({u} + {x} / (abs({u}) + 1))"
    elif way == 1 and (n := d.axis(4)) is not None:
        body = f"{_at(u, {n: '1:-1'})} = 0.5 * ({_at(u, {n: ':-2'})} + {_at(u, {n: '2:'})})"
    elif way == 2 and shape[-1] <= 2048:
        body = f"{u} = tanh({u} @ {d.input(shape[-1:] * 2)} + {x})"
    elif way == 3 and shape[1:]:
        body = "; ".join(f"{u} = {u} / sum({u}, axis={n}, keepdims=true)" for n in (-1, -2))
    else:
        return None
    d.lines += f"{u} = {x}", f"for t in {rounds} {{ {body} }}"
    return u, shape


def _in_blocks(d: _Draft, x: str, shape: Shape) -> Made:
    """Loops as people write them by hand: over a batch, or through each row with a running sum."""
    if len(shape) == 3:
        d.lines += (
            f"{d.new} = zeros({list(shape)})",
            f"parallel b in {shape[0]} {{ {d.new}[b] = softmax({x}[b]) }}",
        )
        return d.new, shape
    if len(shape) != 2:
        return None
    inner = f"for j in blocks({shape[1]}) {{ s = s + sum(exp({x}[i, j]), axis=1, keepdims=true) }}"
    body = f"s = zeros([i, 1]); {inner}; {d.new}[i, :] = s"
    d.lines += f"{d.new} = zeros([{shape[0]}, 1])", f"parallel i in blocks({shape[0]}) {{ {body} }}"
    return d.new, (shape[0], 1)


_STEPS: dict[Callable[[_Draft, str, Shape], Made], int] = {
    _function: 14,
    _with_another: 14,
    _triangle: 2,
    _reduction: 12,
    _normalised: 10,
    _one_of_each_row: 2,
    _product: 12,
    _pairs: 2,
    _permuted: 6,
    _reshaped: 6,
    _sliced: 7,
    _joined: 2,
    _stored_to_part: 1,
    _gathered: 3,
    _recurrence: 3,
    _iterated: 2,
    _in_blocks: 2,
}
"""How often each is drawn, in a hundred."""
