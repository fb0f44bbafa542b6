"""ATen's convolutions and pools, as sums and maxima over sliding windows."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import product

from tkc.dialects.numbers import Kind
from tkc.frontends.torch.maths import Handler
from tkc.frontends.torch.moves import padded
from tkc.frontends.torch.source import Call, Term, Unsupported, listed, positions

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
    return x.permuted([0, *range(2, x.rank), 1])


def _channels_first(x: Term) -> Term:
    return x.permuted([0, x.rank - 1, *range(1, x.rank - 1)])


def filter_order(rank: int) -> list[int]:
    """A convolution's weights have their window first. Last, it would leave their tiles nearly empty."""
    return [*range(2, rank), 1, 0]


def _grouped(x: Term, n: int, groups: int) -> Term:
    return x.reshaped((*x.shape[:n], groups, x.shape[n] // groups, *x.shape[n + 1 :])) if groups > 1 else x


def _letters(walk: _Walk, groups: int) -> tuple[str, str, str]:
    """For the steps, the window and the groups."""
    return "dhw"[-walk.rank :], "ijk"[: walk.rank], "g" * (groups > 1)


def _convolved(x: Term, filters: Term, walk: _Walk, groups: int) -> Term:
    """With the channels last, and the `filters` in their own order."""
    (steps, window, g), count = _letters(walk, groups), filters.shape[-1]
    shape = (x.shape[0], *walk.steps, count)
    if x.shape[-1] == groups > 1:
        repeated = (*x.shape, count // groups)
        if count > groups:
            x = Term(f"full({listed(repeated)}, {x}[..., None])", repeated).reshaped((*x.shape[:-1], count))
        operands = f"{walk.windows(x, after=1)}, {filters.at({-2: 0})}"
        return Term(f'einsum("n{steps}c{window},{window}c->n{steps}c", {operands})', shape)
    if groups == max(walk.window) == 1:
        points = padded(x, [*walk.widths(x.shape[1:-1]), (0, 0)])
        taken = points.at({n: f"::{step}" for n, step in enumerate(walk.stride, 1) if step > 1})
        return Term(f"({taken}) @ {filters.at(dict.fromkeys(range(walk.rank), 0))}", shape)
    patches = _grouped(walk.windows(x, after=1), 1 + walk.rank, groups)
    formula = f'"n{steps}{g}c{window},{window}c{g}o->n{steps}{g}o"'
    text = f"einsum({formula}, {patches}, {_grouped(filters, filters.rank - 1, groups)})"
    return Term(text, _grouped(Term("", shape), len(shape) - 1, groups).shape).reshaped(shape)


def _convolved_back(call: Call, x: Term, filters: Term, walk: _Walk, groups: int, sizes: Sizes) -> Term:
    """The transpose of `_convolved`. Each place within a stride has a plain convolution of its own, with
    the taps that reach it, in reverse."""
    rank, strides, gaps = walk.rank, walk.stride, walk.dilation
    if max(strides) > 1 and max(gaps) > 1:
        wide = (*walk.spans, *filters.shape[-2:])
        places: dict[int, object] = {n: f"::{gap}" for n, gap in enumerate(gaps)}
        filters, gaps = call.stored(call.term(f"zeros({listed(wide)})", wide), places, filters), [1] * rank
    *window, results, channels = filters.shape
    taps = [-(-size // step) for size, step in zip(window, strides, strict=True)]
    ends = [(0, -size % step) for size, step in zip(window, strides, strict=True)]
    digits = [each for pair in zip(taps, strides, strict=True) for each in pair]
    filters = padded(filters, [*ends, (0, 0), (0, 0)]).reshaped(
        [*digits, results, groups, channels // groups]
    )
    order = [*range(0, 2 * rank, 2), 2 * rank + 2, 2 * rank + 1, *range(1, 2 * rank + 1, 2), 2 * rank]
    filters = filters.permuted(order).reshaped(
        [*taps, channels // groups, groups * math.prod(strides) * results]
    )
    filters = call.let(Term(filters.at(dict.fromkeys(range(rank), "::-1")), filters.shape))

    firsts, skipped = zip(*map(divmod, walk.padding, strides), strict=True)
    steps = [-(-(skip + size) // step) for skip, size, step in zip(skipped, sizes, strides, strict=True)]
    padding = [(count - 1) * gap - first for count, gap, first in zip(taps, gaps, firsts, strict=True)]
    y = call.let(_convolved(x, filters, _Walk(taps, [1] * rank, padding, gaps, steps), groups))
    if max(strides) > 1:
        order = [0, *(n for k in range(rank) for n in (1 + k, rank + 2 + k)), rank + 1, 2 * rank + 2]
        y = y.reshaped([x.shape[0], *steps, groups, *strides, results]).permuted(order)
        y = y.reshaped([x.shape[0], *map(operator.mul, steps, strides), groups * results])
    cuts = [
        (-skip, skip + size - whole) for skip, size, whole in zip(skipped, sizes, y.shape[1:], strict=False)
    ]
    return padded(y, [*cuts, (0, 0)])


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
    x, filters = _channels_last(x), weights.permuted(filter_order(weights.rank))
    y = (
        _convolved_back(call, x, filters, walk, groups, call.shape[2:])
        if transposed
        else _convolved(x, filters, walk, groups)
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
    g, x, order = _channels_last(call.let(g)), _channels_last(x), filter_order(weights.rank)
    (wide, narrow), filters = (g, x) if transposed else (x, g), weights.permuted(order)
    walk = _Walk.of(narrow.shape[1:-1], weights.shape[2:], stride, padding, dilation)
    d_x = None
    if wanted[0]:
        d_x = _channels_first(
            _convolved(g, filters, walk, groups)
            if transposed
            else _convolved_back(call, g, filters, walk, groups, x.shape[1:-1])
        )
    (steps, window, letter), last = _letters(walk, groups), 1 + walk.rank
    patches = walk.windows(wide, after=1)
    if wide.shape[-1] == narrow.shape[-1] == groups:
        text = f'einsum("n{steps}c{window},n{steps}c->{window}c", {patches}, {narrow})'
        d_filters = Term(text, (*walk.window, groups))
    else:
        formula = f'"n{steps}{letter}c{window},n{steps}{letter}o->{window}c{letter}o"'
        text = f"einsum({formula}, {_grouped(patches, last, groups)}, {_grouped(narrow, last, groups)})"
        d_filters = Term(text, _grouped(filters, last, groups).shape)
    d_weights = d_filters.reshaped(filters.shape).permuted([order.index(n) for n in range(weights.rank)])
    return [d_x, d_weights, Term(f"sum({g}, axis={list(range(last))})", g.shape[-1:])]


def _pooled(call: Call, function: str, x: Term, walk: _Walk, fill: float = 0) -> Term:
    """Along one axis after another, which takes fewer terms."""
    y, order = x.turned or (x, tuple(range(x.rank)))
    for n, sizes in sorted(zip(order[-walk.rank :], zip(*astuple(walk), strict=True), strict=True)):
        windows = _Walk(*([each] for each in sizes)).windows(call.let(y), fill, after=x.rank - 1 - n)
        y = Term(f"{function}({windows}, axis=-1)", windows.shape[:-1], x.kind)
    return y.permuted(order)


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
        fill = -math.inf if x.kind is Kind.FLOAT else -(2**31)
        windows, places, top = (
            walk.windows(x, fill),
            _places(x, walk),
            call.let(_pooled(call, "max", x, walk, fill)),
        )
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
    ) -> Term:
        if x.kind is not Kind.FLOAT:
            raise Unsupported("for integers")
        walk = _Walk.of(call.shape[-rank:], window, stride, padding, 1)
        counts = _counts(walk, x.shape[-rank:], with_padding, divisor)
        total = _pooled(call, "sum", x, walk)
        if "arange" in counts:
            return call.term(f"{total} / {counts}")
        source, order = total.turned or (total, range(total.rank))
        return Term(f"{source} / {counts}", source.shape).permuted(order)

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
    def handler(call: Call, x: Term, *others: Term) -> Term | str:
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
    if not x.rank:
        return x.reshaped(call.shape)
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
