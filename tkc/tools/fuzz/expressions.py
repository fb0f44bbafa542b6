"""Random expressions, made from the top down: each rule gives a value of the shape and kind that is wanted.

A rule returns None if it cannot. Every operand is kept within its function's domain.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tkc.base.formats import DType
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.numbers import Kind
from tkc.frontends.tk.builtins import BUILTINS
from tkc.passes.tiling.vectors import LONG_VECTOR
from tkc.tools.fuzz.builder import Block, Builder, Shape, Variable, fits, whole_shape

_UNARY = [row for name, row in FUNCTIONS.items() if name in BUILTINS and len(row.operands) == 1]
_TESTS = ("<", "<=", ">", ">=", "==", "!=")

# In a form, F is a float, I an i32, M a mask, P a positive float and C a positive scalar. The first has the
# whole shape, and the others may be broadcast. `=` is the first again.
_FORMS: dict[Kind, list[str]] = {
    Kind.FLOAT: [
        *["{F} + {F}", "{F} * {F}", "{F} - {F}"] * 4,
        *(row.name + ("({P})" if row.is_partial else "({F})") for row in _UNARY),
        *("-{F}", "{F} + {=}", "{F} * {=}", "{F} / {P}", "{C} / {P}", "1 / {P}", "{F} / {C}", "{C} - {F}"),
        *("{F} * {C} + {F}", "{F} ** 2", "{F} ** 3", "{P} ** -2", "{P} ** 0.5", "{P} ** {C}", "2 ** {F}"),
        *("{P} ** 1.5", "{P} ** -1.5", "sign({F})", "round({F})", "expm1({F})", "clip({F}, -1, {F})"),
        *("maximum({F}, {F})", "minimum({F}, {F})", "where({M}, {F}, {F})", "where({M}, {C}, {F})"),
        *("{F} * {M}", "{F} + {I}", "{I} / 4", "cast({I}, f32)", "cast({M}, bf16)", "({M} + {M}) * 0.5"),
        *("cast({F}, bf16)", "cast({F}, f32)", "{F} * {F} + {F} * {F} - {F} * {=}"),
        *(
            "where({F} > 0.25, log({=}), {F})",
            "maximum(where({M}, -inf, {=} * 1.0), {F})",
            "{F} % {P}",
            "{F} // {C}",
        ),
    ],
    Kind.INT: [
        *("{I} + {I}", "{I} - {I}", "{I} * {I}", "-{I}", "abs({I})", "{I} ** 2", "{I} * 3 - 7", "{I} + {M}"),
        *("maximum({I}, {I})", "minimum({I}, 2)", "where({M}, {I}, {I})", "{I} & {I}", "{I} | {I}", "~{I}"),
        *("cast({F}, i32)", "cast({M}, i32)", "({I} * 1103515245 + 12345) & 255"),
        *("{I} // {I}", "{I} % {I}", "{I} // 4", "{I} % -7", "{I} ^ {I}", "{I} << 3", "{I} >> ({I} & 7)"),
    ],
    Kind.MASK: [
        *(f"{{F}} {test} {{F}}" for test in _TESTS),
        *(f"{{I}} {test} {{I}}" for test in _TESTS),
        *("{F} > 0", "{F} <= {C}", "{M} & {M}", "{M} | {M}", "{M} ^ {M}", "~{M}"),
        *("isnan({F})", "isfinite({F})"),
    ],
}
_LETTERS = {"F": Kind.FLOAT, "I": Kind.INT, "M": Kind.MASK}

Rule = Callable[["Maker", Shape, Kind], str | None]


@dataclass(frozen=True)
class Maker:
    builder: Builder
    rules: Sequence[Rule]

    def __call__(self, shape: Shape, kind: Kind = Kind.FLOAT) -> str:
        """The name of a value."""
        b = self.builder
        known = [each.name for each in b.variables if (each.shape, each.kind) == (shape, kind)]
        if known and (b.dice.one_in(3) or (b.budget <= 0 and b.dice.one_in(2))):
            return b.dice.pick(known[::-1])
        if b.budget > 0 and b.dice.below(6):
            b.budget -= 1
            for _ in range(3):
                if (text := b.dice.pick(self.rules)(self, shape, kind)) is not None:
                    return b.bind(text, shape, kind)
        return self.leaf(shape, kind)

    def leaf(self, shape: Shape, kind: Kind) -> str:
        b = self.builder
        if kind is Kind.MASK:
            return b.bind(f"{self(shape)} > 0", shape, kind)
        if any(isinstance(axis, Block) for axis in shape) or (b.counters and b.dice.one_in(2)):
            return b.bind(self.part(shape, kind), shape, kind)
        name = b.input(whole_shape(shape), DType.I32 if kind is Kind.INT else b.dice.pick(b.file.floats))
        b.variables.append(Variable(name, shape, kind))
        return name

    def part(self, shape: Shape, kind: Kind) -> str:
        """What the enclosing loops pick out of a larger value."""
        b, whole = self.builder, list(whole_shape(shape))
        index = [axis.name if isinstance(axis, Block) else ":" for axis in shape]
        for name, length in b.counters:
            forms = [(name, length), (f"{name} // 2", (length + 1) // 2), (f"{name} * 2 + 1", length * 2)]
            forms += [(f"{name} % 2", 2), (f"{length - 1} - {name}", length)]
            (entry, size), n = b.dice.pick(forms), b.dice.pick([0, 0, 0, len(whole)])
            if index[n : n + 1] == [":"] and fits((whole[0] * length, *whole[1:])) and b.dice.one_in(5):
                index[0] = f"{name} * {whole[0]} : {name} * {whole[0]} + {whole[0]}"
                whole[0] *= length
            elif fits((*whole[:n], size, *whole[n:])) and b.dice.below(4):
                whole.insert(n, size)
                index.insert(n, entry)
        counters, b.counters = b.counters, []
        source = self(tuple(whole), kind)
        b.counters = counters
        return f"{source}[{', '.join(index)}]" if index else source

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        dice = self.builder.dice
        if not dice.one_in(3):
            return shape
        return tuple(1 if dice.one_in(2) else axis for axis in shape[dice.below(len(shape) + 1) // 2 :])

    def positive(self, shape: Shape) -> str:
        b = self.builder
        if shape == whole_shape(shape) and b.dice.one_in(3):
            return b.input(whole_shape(shape), b.dice.pick([DType.BF16, DType.F32]), "pos")
        return b.bind(f"abs({self(shape)}) + 0.5", shape, Kind.FLOAT)

    def number(self) -> str:
        b = self.builder
        form = b.dice.pick(["0.5", "1.5", "0.3", "{}", "{}", "sqrt({} + 1)"])
        if b.counters and b.dice.one_in(3):
            return f"({b.dice.pick(b.counters)[0]} + 0.5)"
        return form.format(b.scalar()) if "{}" in form else form


def elementwise(make: Maker, shape: Shape, kind: Kind) -> str:
    b, operands = make.builder, list[str]()
    form = b.dice.pick(_FORMS[kind])

    def operand(match: re.Match[str]) -> str:
        if match[1] in "C=":
            return make.number() if match[1] == "C" else operands[0]
        own = make.narrower(shape) if operands else shape
        operands.append(make.positive(own) if match[1] == "P" else make(own, _LETTERS[match[1]]))
        return operands[-1]

    text = re.sub(r"\{(.)\}", operand, form)
    if "{C}" in form or not b.dice.one_in(10):
        return text
    function, parameters = b.file.name("f"), ", ".join(dict.fromkeys(operands))
    if b.dice.one_in(2):
        b.file.definitions.append(f"fn {function}({parameters}) = {text}\n")
        return f"{function}({parameters})"
    b.file.definitions.append(f"fn {function}({parameters}) {{ r = {text}; return {operands[0]}, r }}\n")
    unused, result = b.file.name("t"), b.file.name("t")
    b.say(f"{unused}, {result} = {function}({parameters})")
    return result


def constant(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b = make.builder
    if kind is Kind.FLOAT:
        return f"full({b.file.shape(shape)}, {b.dice.pick(['1.0', '-0.3'])})"
    if not shape:
        return None
    terms: list[str] = []
    for n, (axis, size) in enumerate(zip(shape, whole_shape(shape), strict=True)):
        index = [axis.name if isinstance(axis, Block) else ":", *["None"] * (len(shape) - 1 - n)]
        terms.append(f"arange({b.file.size(size)})[{', '.join(index)}]")
    return " - ".join(terms) + (" >= 0" if kind is Kind.MASK else "")


def block_float(make: Maker, shape: Shape, kind: Kind) -> str | None:
    formats = [dtype for dtype in make.builder.file.floats if dtype.is_block_float]
    return f"cast({make(shape)}, {formats[0]})" if formats and kind is Kind.FLOAT else None


def reduction(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, source = make.builder, list(shape)
    if kind is Kind.MASK:
        return None
    keepdims = 1 in shape and b.dice.below(4) > 0
    if keepdims:
        axes = [n for n, size in enumerate(shape) if size == 1]
    else:
        added = min(4 - len(shape), b.dice.pick([1, 1, 1, 2, 3]))
        axes = sorted(b.dice.shuffled(range(len(shape) + added)[::-1])[:added])
        for n in axes:
            source.insert(n, 1)
    for n in reversed(axes):
        source[n] = b.new_size(lambda size, n=n: [(*source[:n], size, *source[n + 1 :])])
    if not axes:
        return None
    function = b.dice.pick(["sum", "sum", "max", "min", *["mean", "var", "logsumexp"] * (kind is Kind.FLOAT)])
    counts = function in ("sum", "mean") and kind is Kind.FLOAT and b.dice.one_in(8)
    arguments = [make(tuple(source), Kind.MASK if counts else kind)]
    if len(axes) < len(source) or b.dice.one_in(2):
        arguments.append(f"axis={axes if len(axes) > 1 else axes[0] - len(source) * b.dice.below(2)}")
    return f"{function}({', '.join(arguments + ['keepdims=true'] * keepdims)})" + " * 0.5" * counts


def selection(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """The place of an extreme, or the largest of each row and their places."""
    b, searched = make.builder, kind if kind is Kind.FLOAT or make.builder.dice.one_in(3) else Kind.FLOAT
    if kind is Kind.MASK or len(shape) > 3:
        return None
    if shape and isinstance(k := shape[-1], int) and k <= 40 and b.dice.one_in(2):
        source = (*shape[:-1], k + b.dice.pick([0, 3, 40, 300]))
        if not fits(source):
            return None
        values, places = b.file.name("t"), b.file.name("t")
        b.say(f"{values}, {places} = topk({make(source, searched)}, {k})")
        return values if kind is Kind.FLOAT else places
    n = b.dice.below(len(shape) + 1)
    source = (*shape[:n], b.new_size(lambda size: [(*shape[:n], size, *shape[n:])]), *shape[n:])
    found = f"{b.dice.pick(['argmax', 'argmin'])}({make(source, searched)}, axis={n})"
    return found if kind is Kind.INT else f"{found} * 0.125"


def pairwise_sum(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """Every row of one value with every row of another, reduced along the rows or over the pairs."""
    b, sizes = make.builder, whole_shape(shape)
    if kind is Kind.MASK or len(shape) != 2 or shape != sizes or max(sizes) > 100:
        return None
    over_pairs = sizes[1] < 8
    others, short = (b.dice.pick([33, 64]), sizes[1]) if over_pairs else (sizes[1], b.dice.pick([3, 9, 16]))
    pairs = f"{make((sizes[0], short), kind)}[:, None] - {make((others, short), kind)}"
    terms = b.dice.pick(["abs({})", "({}) ** 2"]).format(pairs)
    return f"{b.dice.pick(['sum', 'max'])}({terms}, axis={1 if over_pairs else 2})"


def one_of_each_row(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    if kind is Kind.MASK or shape != sizes or not shape or not fits((*shape, 260)):
        return None
    rows, at = make((*shape, 260), kind), b.input(sizes, DType.I32, "at", "_260")
    if len(shape) == 1 and b.dice.one_in(2):
        return f"{rows}[arange({sizes[0]}), {at}]"
    return f"sum(where(arange(260) == {at}[..., None], {rows}, 0), axis=-1)"


def long_rows(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """The log of a sum of exponentials, of rows that are too long for any other rule."""
    b, sizes = make.builder, whole_shape(shape)
    if kind is not Kind.FLOAT or shape != sizes or len(sizes) > 1 or math.prod(sizes) > 32:
        return None
    x = b.input((*sizes, 4100), b.dice.pick(b.file.floats))
    peak = f"max({x}, axis=-1, keepdims=true)"
    return f"log(sum(exp({x} - {peak}), axis=-1)) + {peak}[..., 0]"


def with_a_long_vector(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """It is long enough to be flat, whatever else the kernel has."""
    b = make.builder
    if kind is not Kind.FLOAT or b.loops or not b.dice.one_in(3):
        return None
    rows = LONG_VECTOR // 128 + b.dice.below(3)
    form, own = b.dice.pick(
        [("{}", (rows * 128,)), ("reshape({}, [-1])", (rows, 128)), ("max({}, axis=1)", (rows * 128, 9))]
    )
    first, second = (b.input(each, b.dice.pick([DType.BF16, DType.F32])) for each in (own, (rows * 128,)))
    return f"{make(shape)} + {b.dice.pick(['mean', 'max'])}({form.format(first)} * {second})"


def product_shapes(make: Maker, shape: Shape) -> Callable[[int | Block], tuple[Shape, Shape]]:
    """The operands' shapes for each length of the shared axis."""
    if len(shape) < 2:
        is_left = make.builder.dice.one_in(2)
        return lambda k: ((*shape, k), (k,)) if is_left else ((k,), (k, *shape))
    *batch, rows, cols = shape
    batches = [tuple(batch), make.builder.dice.pick([(), tuple(batch), make.narrower(tuple(batch))])]
    left, right = make.builder.dice.shuffled(batches)
    return lambda k: ((*left, rows, k), (*right, k, cols))


def matmul(make: Maker, shape: Shape, kind: Kind) -> str | None:
    if kind is not Kind.FLOAT:
        return None
    b, shapes = make.builder, product_shapes(make, shape)
    lhs, rhs = shapes(b.new_size(shapes))
    text = f"{make(lhs)} @ {make(rhs)}"
    if b.dice.one_in(4):
        return f"{text} + {make(make.narrower(shape))}"
    return text + " * 0.125" * b.dice.below(2)


def hadamard(make: Maker, shape: Shape, kind: Kind) -> str | None:
    sizes = [(32 << n,) for n in range(5)]
    if kind is Kind.FLOAT and shape[-2:-1] in sizes and make.builder.dice.one_in(2):
        return f"hadamard({shape[-2]}) @ {make(shape)}"
    return f"{make(shape)} @ hadamard({shape[-1]})" if kind is Kind.FLOAT and shape[-1:] in sizes else None


def library(make: Maker, shape: Shape, kind: Kind) -> str | None:
    if kind is not Kind.FLOAT or not shape or isinstance(shape[-1], Block):
        return None
    name, weights = make.builder.dice.pick(
        [("softmax", 0), ("log_softmax", 0), ("rmsnorm", 1), ("layernorm", 2)]
    )
    arguments = [make(shape), *(make(shape[-1:]) for _ in range(weights))]
    return f"{name}({', '.join(arguments + [make.number()] * (weights > 0))})"


def transpose(make: Maker, shape: Shape, kind: Kind) -> str | None:
    if len(shape) < 2:
        return None
    if len(shape) == 2 or make.builder.dice.one_in(2):
        return f"{make((*shape[:-2], shape[-1], shape[-2]), kind)}.mT"
    axes = make.builder.dice.shuffled(range(len(shape)))
    source = tuple(shape[axes.index(n)] for n in range(len(shape)))
    return f"transpose({make(source, kind)}, axes={axes})" if fits(source) else None


def reshape(make: Maker, shape: Shape, kind: Kind) -> str | None:
    if shape != whole_shape(shape):
        return None
    dice, rest, source = make.builder.dice, math.prod(whole_shape(shape)), list[int]()
    for _ in range(dice.below(3)):
        factors = [size for size in (*whole_shape(shape)[::-1], 32, 16, 4, 3, 2, 1) if rest % size == 0]
        source.insert(0, dice.pick(factors))
        rest //= source[0]
    if not fits((rest, *source)):
        return None
    return f"reshape({make((rest, *source), kind)}, {make.builder.file.shape(shape)})"


def rearranged(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """Axes are split, permuted and merged again, as in a pixel shuffle or between heads."""
    if shape != whole_shape(shape) or not shape:
        return None
    dice, digits = make.builder.dice, list[int]()
    for size in whole_shape(shape):
        low = dice.pick([1, *(factor for factor in (2, 3, 4, 5, 7, 8, 16, 32) if size % factor == 0)])
        digits += [size // low, low] if 1 < low < size and len(digits) < 4 else [size]
    axes = dice.shuffled(range(len(digits)))
    split = [digits[axes.index(n)] for n in range(len(digits))]
    ends = [0, *(n for n in range(1, len(split)) if dice.one_in(2)), len(split)]
    source = tuple(math.prod(split[at:end]) for at, end in pairwise(ends))
    if not fits(source):
        return None
    permuted = f"transpose(reshape({make(source, kind)}, {split}), axes={axes})"
    return f"reshape({permuted}, {make.builder.file.shape(shape)})"


def sliced(make: Maker, shape: Shape, kind: Kind) -> str | None:
    dice, source, index = make.builder.dice, list[int | Block](), list[str]()
    for axis in (*shape, None):
        if dice.one_in(8):
            source.append(size := dice.pick([2, 3, 40]))
            index.append(str(dice.between(-size, size - 1)))
        if axis == 1 and dice.one_in(2):
            index.append("None")
        elif isinstance(axis, int) and dice.below(3):
            entry, size = random_slice(make, axis)
            source.append(size)
            index.append(entry)
        elif axis is not None:
            source.append(axis)
            index.append(":")
    return f"{make(tuple(source), kind)}[{', '.join(index)}]" if index and fits(tuple(source)) else None


def random_slice(make: Maker, length: int) -> tuple[str, int]:
    """A slice of `length` elements, and the size of an axis that has it."""
    dice = make.builder.dice
    offsets = [0, 1, 2, 5, 16, 32, 33] if length > 8 else [0, 1, 2]
    first, step = dice.pick(offsets), dice.pick([1, 1, 1, 1, 2, 3, 5, -1, -2])
    after = dice.pick([0, *offsets])
    last = first + (length - 1) * abs(step)
    entry = f"{first}:{last + 1}" if step > 0 else f"{last}:{first - 1 if first else ''}"
    return entry + f":{step}" * (step != 1), last + 1 + after


def stencil(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """Several overlapping slices of one value."""
    dice = make.builder.dice
    halos = [dice.below(3) if isinstance(axis, int) else 0 for axis in shape]
    source = tuple(
        axis + halo if isinstance(axis, int) else axis for axis, halo in zip(shape, halos, strict=True)
    )
    if kind is Kind.MASK or not any(halos) or not fits(source):
        return None
    name, terms = make(source, kind), list[str]()
    for _ in range(dice.between(2, 4)):
        starts = [(dice.below(halo + 1), halo) for halo in halos]
        terms.append(f"{name}[{', '.join(f'{at or str()}:{at - halo or str()}' for at, halo in starts)}]")
    return " + ".join(terms)


def concatenate(make: Maker, shape: Shape, kind: Kind) -> str | None:
    dice = make.builder.dice
    axes = [(n, axis) for n, axis in enumerate(shape) if isinstance(axis, int) and axis > 1]
    if not axes:
        return None
    n, size = dice.pick(axes)
    cuts = {dice.pick([size // 2, min(32, size - 1), dice.between(1, size - 1)]) for _ in range(2)}
    ends = [0, *sorted(cuts), size]
    pieces = [make((*shape[:n], end - at, *shape[n + 1 :]), kind) for at, end in pairwise(ends)]
    return f"concatenate([{', '.join(pieces)}], axis={n})"


def gather(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    if not shape:
        return None
    first = b.dice.pick([0, 0, b.dice.below(len(shape))])
    last = len(shape) - b.dice.below(len(shape) - first)
    lookups = [b.dice.pick([5, 32, 50, 70]) for _ in range(b.dice.pick([1, 1, 2]))]
    table = (*shape[:first], *lookups, *shape[last:])
    if not fits(table):
        return None
    index = [":"] * first
    for size in lookups:
        own = ", ".join(axis.name if isinstance(axis, Block) else ":" for axis in shape[first:last])
        if b.dice.one_in(5):
            index.append(f"cast({b.input(sizes[first:last], DType.BF16, 'pos')}[{own}], i32)")
        else:
            form = b.dice.pick(["{}", "{}", "-1 - {}", f"minimum({{}} + 1, {size - 1})"])
            index.append(form.format(f"{b.input(sizes[first:last], DType.I32, 'at', f'_{size}')}[{own}]"))
    return f"{make(table, kind)}[{', '.join(index)}]"


EXPRESSIONS: list[Rule] = [
    *[elementwise] * 10,
    *[matmul] * 5,
    *[reduction] * 4,
    *[transpose, sliced, rearranged] * 2,
    *(library, reshape, stencil, concatenate, gather, hadamard, constant, block_float),
    *(selection, pairwise_sum, one_of_each_row, long_rows, with_a_long_vector),
]
