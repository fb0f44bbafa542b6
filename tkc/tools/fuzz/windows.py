"""Random expressions along and across axes: padding, windows, `einsum`, running sums and `add_at`."""

from __future__ import annotations

from tkc.base.formats import DType
from tkc.dialects.numbers import Kind
from tkc.tools.fuzz.builder import Shape, fits, whole_shape
from tkc.tools.fuzz.expressions import Maker, Rule

_LETTERS = "abcd"


def padded(make: Maker, shape: Shape, kind: Kind) -> str | None:
    dice, source, widths = make.builder.dice, list(shape), [[0, 0] for _ in shape]
    for n, size in enumerate(shape):
        if isinstance(size, int) and dice.below(3):
            before = min(dice.pick([1, 0, 2, 32]), size - 1)
            widths[n] = [before, min(dice.pick([1, 0, 3, 32]), size - before - 1)]
            source[n] = size - sum(widths[n])
    value = dice.pick(["", *[", -1.5", ", value=2"] * (kind is Kind.FLOAT)])
    return f"pad({make(tuple(source), kind)}, {widths}{value})" if shape else None


def pooled(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """A reduction over windows, perhaps with a weight for each place in them."""
    dice, source, steps, sizes = make.builder.dice, list(shape), [":"] * len(shape), list[int]()
    plain = [n for n, size in enumerate(shape) if isinstance(size, int)]
    axes = sorted(plain[-2:] if dice.one_in(2) else dice.shuffled(plain)[: dice.between(1, 2)])
    for n in axes:
        sizes.append(dice.pick([3, 2, 1, 5, 3, *[13, 70] * (len(axes) == 1)]))
        step = dice.pick([1, 1, 2])
        source[n], steps[n] = (whole_shape(shape)[n] - 1) * step + sizes[-1], f"::{step}" if step > 1 else ":"
    if kind is Kind.MASK or not axes or not fits(tuple(source)):
        return None
    windows = f"sliding_window_view({make(tuple(source), kind)}, {sizes}, axis={axes})[{', '.join(steps)}]"
    if dice.one_in(2):
        return f"{dice.pick(['sum', 'max'])}({windows}, axis={list(range(-len(axes), 0))})"
    own, taps = _LETTERS[: len(shape)], "ij"[: len(axes)]
    if kind is Kind.FLOAT and len(axes) == 1 and dice.one_in(2):
        return f"({windows} @ {make(tuple(sizes), kind)})"
    apart = int(0 not in axes and dice.one_in(2))
    filters = make((*shape[:apart], *sizes), kind)
    return f'einsum("{own}{taps},{own[:apart]}{taps}->{own}", {windows}, {filters})'


def convolved(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    if kind is not Kind.FLOAT or shape != sizes or len(sizes) < 2:
        return None
    *places, outputs = sizes
    axes, taps, step = list(range(len(places)))[-2:], b.dice.pick([3, 2]), b.dice.pick([1, 1, 2])
    wide = [(size - 1) * step + taps if n in axes else size for n, size in enumerate(places)]
    if not fits((*wide, 1)):
        return None
    channels = b.new_size(lambda size: [(*wide, size), (*[taps] * len(axes), size, outputs)])
    own, window, at = _LETTERS[: len(places)], "ij"[: len(axes)], b.dice.pick([len(places), len(places), 0])
    source, axes = (*wide[:at], channels, *wide[at:]), [n + (at == 0) for n in axes]
    if not fits(source):
        return None
    x = padded(make, source, kind) if b.dice.one_in(2) else make(source)
    steps = ", ".join(f"::{step}" if n in axes else ":" for n in range(len(source)))
    windows = (
        f"{own[:at]}k{own[at:]}{window}",
        f"sliding_window_view({x}, {[taps] * len(axes)}, axis={axes})[{steps}]",
    )
    weights = f"{window}ko", make((*[taps] * len(axes), channels, outputs))
    letters, operands = zip(*b.dice.shuffled([windows, weights]), strict=True)
    return f'einsum("{",".join(letters)}->{own}o", {", ".join(operands)}) * 0.125'


def contracted(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """Each axis of the result is in one operand or in both, and each operand's are in any order."""
    b, sizes = make.builder, dict(zip(_LETTERS, shape, strict=False))
    result, operands = "".join(sizes), ["k", "k"]
    for letter in result:
        for n in b.dice.pick([[0], [1], [0, 1]]):
            operands[n] += letter
    operands = ["".join(b.dice.shuffled(each)) for each in operands]
    sizes["k"] = b.new_size(lambda k: [tuple((sizes | {"k": k})[name] for name in each) for each in operands])
    shapes = [tuple(sizes[name] for name in each) for each in operands]
    if kind is Kind.MASK or len(result) < len(shape) or not all(map(fits, shapes)):
        return None
    return f'einsum("{",".join(operands)}->{result}", {", ".join(make(each, kind) for each in shapes)})'


def running(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, axes = make.builder, [n for n, size in enumerate(shape) if isinstance(size, int) and size <= 256]
    if kind is Kind.MASK:
        return None
    factor = "1 + 0.125 * tanh({})" if kind is Kind.FLOAT else "{}"
    if axes and b.dice.one_in(6):
        n = b.dice.pick(axes)
        if fits(longer := (*shape[:n], whole_shape(shape)[n] + 1024, *shape[n + 1 :])):
            return f"cumsum({make(longer, kind)}, axis={n})[{':, ' * n}1024:]"
    if axes and b.dice.below(3):
        function, form = b.dice.pick([("cumsum", "{}"), ("cumprod", factor)])
        return f"{function}({form.format(make(shape, kind))}, axis={b.dice.pick(axes)})"
    n = b.dice.below(len(shape) + 1)
    source = (*shape[:n], b.dice.pick([3, 33]), *shape[n:])
    return f"prod({factor.format(make(source, kind))}, axis={n})" if fits(source) else None


def added_at(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    updates, count = b.dice.pick([(5,), (40,), (2, 3)]), b.dice.between(1, min(2, max(1, len(shape))))
    if (
        kind is Kind.MASK
        or not shape
        or shape != sizes
        or sizes[0] > 256
        or not fits(terms := updates + sizes[count:])
    ):
        return None
    indices = [
        b.dice.pick(["{}", "-1 - {}"]).format(b.input(updates, DType.I32, "at", f"_{size}"))
        for size in sizes[:count]
    ]
    return f"add_at({make(shape, kind)}, [{', '.join(indices)}], {make(make.narrower(terms), kind)})"


def beside_nothing(make: Maker, shape: Shape, kind: Kind) -> str | None:
    if kind is Kind.MASK or not shape or not isinstance(shape[0], int):
        return None
    form = make.builder.dice.pick(["concatenate([{0}[:0], {0}])", "{0} + sum(-{0}[1:1], axis=0)"])
    return form.format(make(shape, kind))


WINDOWS: list[Rule] = [padded, pooled, convolved, contracted, running, added_at, beside_nothing]
