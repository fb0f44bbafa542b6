"""ATen's convolutions and pools, as sums and maxima over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from tkc.dialects.numbers import Kind
from tkc.frontends.torch.maths import Handler
from tkc.frontends.torch.moves import padded
from tkc.frontends.torch.source import Call, Term, listed, positions

Sizes = Sequence[int]


@dataclass(frozen=True)
class _Walk:
    """How a window goes over the last axes of a tensor."""

    window: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    steps: Sizes

    @staticmethod
    def of(
        steps: Sizes, window: Sizes | int, stride: Sizes | int, padding: Sizes | int, dilation: Sizes | int
    ) -> _Walk:
        def each(sizes: Sizes | int) -> Sizes:
            sizes = [sizes] if isinstance(sizes, int) else list(sizes)
            return sizes * (len(steps) // len(sizes))

        return _Walk(each(window), each(stride or window), each(padding), each(dilation), steps)

    @property
    def rank(self) -> int:
        return len(self.steps)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.window, self.dilation, strict=True)]

    def widths(self, sizes: Sizes) -> list[tuple[int, int]]:
        """The padding that the steps need."""
        ends = (
            (count - 1) * step + span
            for count, step, span in zip(self.steps, self.stride, self.spans, strict=True)
        )
        return [
            (before, end - before - size) for before, end, size in zip(self.padding, ends, sizes, strict=True)
        ]

    def windows(self, x: Term, fill: float = 0, after: int = 0) -> Term:
        """The window's axes come last. `after` axes follow those that it goes over."""
        first = x.rank - after - self.rank
        own = range(first, first + self.rank)
        x = padded(x, self.widths([x.shape[n] for n in own]) + [(0, 0)] * after, fill)
        shape = (*x.shape[:first], *self.steps, *x.shape[own.stop :], *self.window)
        view = Term(f"sliding_window_view({x}, {self.spans}, axis={list(own)})", shape, x.kind)
        gaps = zip((*own, *range(x.rank, view.rank)), (*self.stride, *self.dilation), strict=True)
        return replace(view, text=view.at({n: f"::{gap}" for n, gap in gaps if gap > 1}))

    def summed_back(self, call: Call, terms: Term, sizes: Sizes) -> Term:
        """The reverse of `windows`: each element gets the terms of all the windows that it is in."""
        widths, terms = self.widths(sizes), call.let(terms)
        whole = (
            *terms.shape[: -2 * self.rank],
            *(size + sum(pair) for size, pair in zip(sizes, widths, strict=True)),
        )
        total = call.let(call.term(f"zeros({listed(whole)})", whole))
        for tap in product(*map(range, self.window)):
            ways = zip(range(-self.rank, 0), tap, self.dilation, self.steps, self.stride, strict=True)
            place = total.at(
                {n: f"{k * gap}:{k * gap + (count - 1) * step + 1}:{step}" for n, k, gap, count, step in ways}
            )
            call.body.assign(place, f"{place} + {terms}[..., {', '.join(map(str, tap))}]")
        return padded(total, [(-before, -after) for before, after in widths])


def _channels_last(x: Term) -> Term:
    """Products sum along the last axis of their tiles."""
    order = [0, *range(2, x.rank), 1]
    return Term(f"transpose({x}, axes={order})", tuple(x.shape[n] for n in order))


def _grouped(x: Term, n: int, groups: int) -> Term:
    return x.reshaped((*x.shape[:n], groups, x.shape[n] // groups, *x.shape[n + 1 :])) if groups > 1 else x


def _letters(walk: _Walk, groups: int) -> tuple[str, str, str]:
    """For the steps, the window and the groups."""
    return "dhw"[-walk.rank :], "ijk"[: walk.rank], "g" * (groups > 1)


def _patches(x: Term, walk: _Walk, groups: int) -> Term:
    return _grouped(walk.windows(_channels_last(x), after=1), 1 + walk.rank, groups)


def _convolved(x: Term, weights: Term, walk: _Walk, groups: int, channels: str = "oc") -> Term:
    """`channels` says whether the weights have those of the result first."""
    steps, window, g = _letters(walk, groups)
    count = weights.shape[0] if channels == "oc" else weights.shape[1] * groups
    formula = f'"n{steps}{g}c{window},{g}{channels}{window}->n{steps}{g}o"'
    shape = (x.shape[0], *walk.steps, *[groups] * len(g), count // groups)
    result = Term(f"einsum({formula}, {_patches(x, walk, groups)}, {_grouped(weights, 0, groups)})", shape)
    return result.reshaped((x.shape[0], *walk.steps, count))


def _convolved_back(call: Call, x: Term, weights: Term, walk: _Walk, groups: int, sizes: Sizes) -> Term:
    """A transposed convolution is a plain one, of a flipped window over spread-out elements."""
    if max(walk.stride) > 1:
        wide = (
            *x.shape[:2],
            *((count - 1) * step + 1 for count, step in zip(x.shape[2:], walk.stride, strict=True)),
        )
        places: dict[int, object] = {n: f"::{step}" for n, step in enumerate(walk.stride, 2)}
        x = call.stored(call.term(f"zeros({listed(wide)})", wide), places, x)
    padding = [span - 1 - before for span, before in zip(walk.spans, walk.padding, strict=True)]
    flipped = replace(weights, text=weights.at(dict.fromkeys(range(2, weights.rank), "::-1")), base=None)
    return _convolved(
        x, flipped, _Walk(walk.window, [1] * walk.rank, padding, walk.dilation, sizes), groups, "co"
    )


def _channels_first(x: Term) -> Term:
    order = [0, x.rank - 1, *range(1, x.rank - 1)]
    return Term(f"transpose({x}, axes={order})", tuple(x.shape[n] for n in order))


def _convolution(
    call: Call,
    x: Term,
    weights: Term,
    bias: Term | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Term:
    walk = _Walk.of(call.shape[2:], weights.shape[2:], stride, padding, dilation)
    y = (
        _convolved_back(call, x, weights, walk, groups, call.shape[2:])
        if transposed
        else _convolved(x, weights, walk, groups)
    )
    return _channels_first(y if bias is None else Term(f"{y} + {bias}", y.shape))


def _convolution_backward(
    call: Call,
    g: Term,
    x: Term,
    weights: Term,
    bias_sizes: object,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Term | None]:
    g = call.let(g)
    wide, narrow = (g, x) if transposed else (x, g)
    walk = _Walk.of(narrow.shape[2:], weights.shape[2:], stride, padding, dilation)
    d_x = None
    if wanted[0]:
        d_x = _channels_first(
            _convolved(g, weights, walk, groups)
            if transposed
            else _convolved_back(call, g, weights, walk, groups, x.shape[2:])
        )
    steps, window, letter = _letters(walk, groups)
    formula = f'"n{steps}{letter}c{window},n{steps}{letter}o->{letter}oc{window}"'
    operands = f"{_patches(wide, walk, groups)}, {_grouped(_channels_last(narrow), 1 + walk.rank, groups)}"
    d_weights = Term(f"einsum({formula}, {operands})", _grouped(weights, 0, groups).shape).reshaped(
        weights.shape
    )
    return [d_x, d_weights, Term(f"sum({g}, axis={[0, *range(2, g.rank)]})", g.shape[1:2])]


def _places(x: Term, walk: _Walk) -> Term:
    """The number of each element of each window, or -1 in the padding."""
    sizes = x.shape[-walk.rank :]
    terms = (
        f"{positions(size, n, len(sizes))} * {math.prod(sizes[n + 1 :])}" for n, size in enumerate(sizes)
    )
    return walk.windows(Term(" + ".join(terms), sizes, Kind.INT), -1)


def _max_pool(rank: int) -> Handler:
    def handler(
        call: Call,
        x: Term,
        window: Sizes,
        stride: Sizes = (),
        padding: Sizes | int = 0,
        dilation: Sizes | int = 1,
        *_: object,
    ) -> list[Term]:
        walk, over = _Walk.of(call.shape[-rank:], window, stride, padding, dilation), list(range(-rank, 0))
        windows = walk.windows(x, -math.inf if x.kind is Kind.FLOAT else -(2**31))
        top = call.let(call.term(f"max({windows}, axis={over})"))
        places = _places(x, walk)
        is_top = f"(({windows} == {top}[...{', None' * rank}]) | isnan({windows})) & ({places} >= 0)"
        return [top, call.term(f"min(where({is_top}, {places}, {2**31 - 1}), axis={over})", kind=Kind.INT)]

    return handler


def _max_pool_backward(rank: int) -> Handler:
    def handler(
        call: Call,
        g: Term,
        x: Term,
        window: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        _: bool,
        places: Term,
    ) -> Term:
        walk, beside = _Walk.of(g.shape[-rank:], window, stride, padding, dilation), f"[...{', None' * rank}]"
        terms = call.term(
            f"where({_places(x, walk)} == {places}{beside}, {g}{beside}, 0)", (*g.shape, *walk.window)
        )
        return walk.summed_back(call, terms, x.shape[-rank:])

    return handler


def _counts(walk: _Walk, sizes: Sizes, with_padding: bool, divisor: int | None) -> str:
    """How many elements each window is the mean of. One may hang over the padding's far end."""
    factors: list[str] = []
    for n, (size, window, step, before, count) in enumerate(
        zip(sizes, walk.window, walk.stride, walk.padding, walk.steps, strict=True)
    ):
        low, high = (-before, size + before) if with_padding else (0, size)
        start = f"({positions(count, n, walk.rank)} * {step} - {before})"
        is_inside = -before >= low and (count - 1) * step - before + window <= high
        factors.append(
            str(window) if is_inside else f"(minimum({start} + {window}, {high}) - maximum({start}, {low}))"
        )
    return str(divisor or f"({' * '.join(factors)})")


def _mean_pool(rank: int) -> Handler:
    def handler(
        call: Call,
        x: Term,
        window: Sizes,
        stride: Sizes = (),
        padding: Sizes | int = 0,
        _: bool = False,
        with_padding: bool = True,
        divisor: int | None = None,
    ) -> str:
        walk = _Walk.of(call.shape[-rank:], window, stride, padding, 1)
        counts = _counts(walk, x.shape[-rank:], with_padding, divisor)
        return f"sum({walk.windows(x)}, axis={list(range(-rank, 0))}) / {counts}"

    return handler


def _mean_pool_backward(rank: int) -> Handler:
    def handler(
        call: Call,
        g: Term,
        x: Term,
        window: Sizes,
        stride: Sizes,
        padding: Sizes,
        _: bool,
        with_padding: bool,
        divisor: int | None,
    ) -> Term:
        walk = _Walk.of(g.shape[-rank:], window, stride, padding, 1)
        shares, shape = (
            f"({g} / {_counts(walk, x.shape[-rank:], with_padding, divisor)})[...{', None' * rank}]",
            (*g.shape, *walk.window),
        )
        return walk.summed_back(call, call.term(f"full({listed(shape)}, {shares})", shape), x.shape[-rank:])

    return handler


def _shares(size: int, count: int) -> str:
    """The matrix of means along one axis of an adaptive pool."""
    start, stop = (
        f"(arange({count}) * {size} // {count})",
        f"((arange({count}) * {size} + {size + count - 1}) // {count})",
    )
    return f"((arange({size})[:, None] >= {start}) & (arange({size})[:, None] < {stop})) / ({stop} - {start})"


def _adaptive_pool(rank: int, is_backward: bool) -> Handler:
    def handler(call: Call, x: Term, *others: Term) -> str:
        sizes, counts = (call.shape, x.shape) if is_backward else (x.shape, call.shape)
        pairs, batch = list(zip(sizes[-rank:], counts[-rank:], strict=True)), "nc"[: x.rank - rank]
        if not is_backward and not any(size % count for size, count in pairs):
            return _mean_pool(rank)(call, x, [size // count for size, count in pairs])
        wide, narrow = "dhw"[-rank:], "ijk"[:rank]
        source, result = (narrow, wide) if is_backward else (wide, narrow)
        formula = f"{batch}{source},{','.join(map(''.join, zip(wide, narrow, strict=True)))}->{batch}{result}"
        return f'einsum("{formula}", {x}, {", ".join(_shares(*pair) for pair in pairs)})'

    return handler


def _unfold(call: Call, x: Term, dim: int, size: int, step: int) -> Term:
    walk = _Walk([size], [step], [0], [1], [call.shape[dim % x.rank]])
    return walk.windows(x, after=x.rank - 1 - dim % x.rank)


WINDOWS: dict[str, Handler] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "unfold": _unfold,
    **{
        name.format(rank): handler
        for rank in (2, 3)
        for name, handler in {
            "max_pool{}d_with_indices": _max_pool(rank),
            "max_pool{}d_with_indices_backward": _max_pool_backward(rank),
            "avg_pool{}d": _mean_pool(rank),
            "avg_pool{}d_backward": _mean_pool_backward(rank),
            "_adaptive_avg_pool{}d": _adaptive_pool(rank, is_backward=False),
            "_adaptive_avg_pool{}d_backward": _adaptive_pool(rank, is_backward=True),
        }.items()
    },
}
