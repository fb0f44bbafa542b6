"""Random statements, and whole kernels: loops, stores to parts, and calls."""

from __future__ import annotations

from tkc.base.formats import DType
from tkc.dialects.numbers import Kind
from tkc.tools.fuzz.builder import (
    Block,
    Builder,
    Dice,
    File,
    Parameter,
    Shape,
    Variable,
    fits,
    kind_of,
    whole_shape,
)
from tkc.tools.fuzz.case import KERNEL
from tkc.tools.fuzz.expressions import EXPRESSIONS, Maker, Rule, product_shapes
from tkc.tools.fuzz.scores import reduced_scores
from tkc.tools.fuzz.windows import WINDOWS

SIZES = (32, 64, 33, 40, 96, 70, 31, 17, 5, 65, 8)
_LARGER_SIZES = (128, 100, 160, 200, 256)
_PRODUCT_SIZES = (128, 96, 100, 70, 160, 129, 192)
_LONG_SIZES = (1024, 1025, 2500, 4096, 7000)
_MOST_STEPS = 100


def carried(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """A loop that counts. Its body may do anything with the values that it carries."""
    b = make.builder
    if b.loops >= 2 or kind is Kind.MASK:
        return None
    starts = [make(shape, kind) for _ in range(b.dice.pick([1, 1, 2]))]
    names = [b.file.name("c") for _ in starts]
    for name, start in zip(names, starts, strict=True):
        b.say(f"{name} = {start}")
        b.variables.append(Variable(name, shape, kind))
    counter, length = b.file.name("n"), b.dice.pick([1, 2, 3, 3, 4, 7])
    stop = str(length)
    if (short := [each for each in b.counters if each[1] <= 5]) and b.dice.one_in(3):
        outer, length = b.dice.pick(short)
        stop = outer if length > 1 and b.dice.one_in(2) else f"{outer} + 1"
    with b.loop(f"for {counter} in {stop}", [(counter, length)]):
        forms = ["{0} + {1}", "{1} - {0}", "{1}", "maximum({0}, {1})", "{0} + {0}", "{2}"]
        terms = [make(shape, kind) for _ in names]
        for name, term in zip(names, terms, strict=True):
            value = b.dice.pick(forms).format(name, term, b.dice.pick(names))
            if shape and isinstance(shape[-1], int) and shape[-1] > 1 and b.dice.one_in(6):
                b.say(f"{name}[..., 1:] = ({value})[..., :-1]")
            else:
                b.say(f"{name} = {value}")
    return " - ".join(names)


def stepped(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """A recurrence along one axis, which stores each step, or else is wanted only for its last."""
    b, dice = make.builder, make.builder.dice
    if b.loops or kind is Kind.MASK or len(shape) > 3:
        return None
    is_stored = bool(shape) and not dice.one_in(4)
    along = dice.below(len(shape) + (not is_stored))
    if not is_stored:
        shape = (
            *shape[:along],
            b.new_size(lambda size: [(*shape[:along], size, *shape[along:])]),
            *shape[along:],
        )
    length, own = whole_shape(shape)[along], shape[:along] + shape[along + 1 :]
    if length > _MOST_STEPS:
        return None
    result, counter, names = (
        b.file.name("c"),
        b.file.name("n"),
        [b.file.name("c") for _ in range(dice.pick([1, 1, 2]))],
    )
    at = ", ".join([":"] * along + [dice.pick([counter, f"{length - 1} - {counter}"])])
    terms = [f"{b.bind(make(shape, kind), shape, kind)}[{at}]" for _ in range(dice.pick([1, 2, 4]))]
    terms.append(b.bind(make(make.narrower(own), kind), own, kind))
    b.variables.pop()
    for name in names:
        b.say(f"{name} = {make(own, kind)}")
    b.say(f"{result} = {terms[0].partition('[')[0]}")
    forms = ["{0} + {1}", "{1} - {0}", "maximum({0}, {1})", "minimum({0} + {1}, {2})", "{1}"]
    if kind is Kind.FLOAT:
        forms += ["0.5 * {0} + {1}", "tanh({1}) * {0} + {2}", *["mean({0}) + {1}"] * (length < 40)]
    with b.loop(f"for {counter} in {b.file.size(length)}"):
        lines = [
            f"{name} = {dice.pick(forms).format(dice.pick(names), dice.pick(terms), dice.pick(terms))}"
            for name in names
        ]
        stored = dice.pick(["{0}", "{0}", "{0} + {1}"]).format(dice.pick(names), dice.pick(terms))
        for line in dice.shuffled(lines + [f"{result}[{at}] = {stored}"] * is_stored):
            b.say(line)
    return result if is_stored else " - ".join(names)


def accumulated(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """A reduction written as a loop over blocks, perhaps only up to the end of an outer block."""
    b = make.builder
    if b.loops >= 2 or kind is not Kind.FLOAT or len(shape) > 3:
        return None
    total, outer = b.file.name("c"), shape[0] if shape else None
    is_causal = isinstance(outer, Block) and fits((*shape, outer)) and b.dice.one_in(2)
    operands = product_shapes(make, shape)
    if is_causal and isinstance(outer, Block):
        block, stop = Block(b.file.name("j"), outer.size), f"{outer.name}.stop"
    else:
        block = Block(b.file.name("j"), b.new_size(lambda size: [(*shape, size), *operands(size)]))
        stop = b.file.size(block.size)
    form = b.dice.pick(["sum", "max", *["product", "softmax"] * (not is_causal)])
    start = {"max": f"full({b.file.shape(shape)}, -inf)"}.get(form, f"zeros({b.file.shape(shape)})")
    b.say(f"{total} = {make(shape) if form != 'softmax' and b.dice.one_in(3) else start}")
    peak = b.file.name("c")
    if form == "softmax":
        b.say(f"{peak} = full({b.file.shape(shape)}, -inf)")
    with b.loop(f"for {block.name} in blocks({stop})"):
        if form == "product":
            lhs, rhs = operands(block)
            b.say(f"{total} = {total} + {make(lhs)} @ {make(rhs)}")
            return total
        term = make((*shape, block))
        if is_causal and isinstance(outer, Block):
            rows = f"arange({block.size})[{outer.name}{', None' * len(shape)}]"
            fill = "0.0" if form == "sum" else "-inf"
            term = f"where({rows} >= arange({block.size})[{block.name}], {term}, {fill})"
        if form == "softmax":
            new = b.bind(f"maximum({peak}, max({term}, axis=-1))", shape, kind)
            b.say(f"{total} = {total} * exp({peak} - {new}) + sum(exp({term} - {new}[..., None]), axis=-1)")
            b.say(f"{peak} = {new}")
        elif form == "sum":
            b.say(f"{total} = {total} + sum({term}, axis=-1)")
        else:
            b.say(f"{total} = maximum({total}, max({term}, axis=-1))")
    return f"log({total}) + {peak}" if form == "softmax" else total


def store_in_loops(make: Maker, name: str, shape: tuple[int, ...], kind: Kind) -> None:
    b, inner, index, loops = make.builder, list[int | Block](), list[str](), list[str]()
    counters: list[tuple[str, int]] = []
    for size in shape:
        variable = b.file.name("i")
        if loops and b.dice.one_in(2):
            inner.append(size)
            variable = ":"
        elif size <= 5 or (size <= 17 and not counters and b.dice.one_in(2)):
            counters.append((variable, size))
            loops.append(f"{variable} in {b.file.size(size)}")
        else:
            inner.append(Block(variable, size))
            loops.append(f"{variable} in blocks({b.file.size(size)})")
        index.append(variable)
    with b.loop(f"{b.dice.pick(['parallel', 'parallel', 'for'])} {', '.join(loops)}", counters):
        b.say(f"{name}[{', '.join(index)}] = {make(tuple(inner), kind)}")


def store_in_halves(make: Maker, name: str, shape: tuple[int, ...], kind: Kind) -> None:
    b, half = make.builder, shape[-1] // 2
    halves = [(f":{half}", f"{half}:"), ("1::2", "::2"), (f"{half - 1}::-1", f":{half - 1}:-1")]
    for entry, size in zip(b.dice.pick(halves), (half, shape[-1] - half), strict=True):
        b.say(f"{name}[..., {entry}] = {make((*shape[:-1], size), kind)}")


def assembled(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b = make.builder
    if b.loops or kind is not Kind.FLOAT or not shape:
        return None
    name = b.file.name("c")
    b.say(f"{name} = zeros({b.file.shape(shape)})")
    store_in_loops(make, name, whole_shape(shape), kind)
    return name


def patched(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """A value with a slice of it replaced."""
    b, piece, index = make.builder, list[int | Block](), list[str]()
    if not shape or kind is Kind.MASK:
        return None
    for axis in shape:
        if isinstance(axis, Block) or b.dice.one_in(3):
            piece.append(axis)
            index.append(":")
        else:
            start, step = b.dice.pick([0, axis // 2, min(32, axis - 1)]), b.dice.pick([1, 1, 2, 3])
            stop = b.dice.pick([axis, b.dice.between(start + 1, axis)])
            piece.append(len(range(start, stop, step)))
            index.append(f"{start}:{stop}:{step}")
    name, base, value = b.file.name("c"), make(shape, kind), make(make.narrower(tuple(piece)), kind)
    b.say(f"{name} = {base}")
    place = f"{name}[{', '.join(index)}]"
    b.say(f"{place} = {f'-{place}' if b.dice.one_in(4) else value}")
    return name


def called(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b = make.builder
    if shape != whole_shape(shape) or kind is Kind.MASK:
        return None
    callee, name = Builder(b.file, min(b.budget, 2), b.loops), b.file.name("k")
    b.budget -= callee.budget
    dtype = DType.I32 if kind is Kind.INT else b.dice.pick(b.file.floats)
    result = Parameter(b.file.name("y"), whole_shape(shape), dtype)
    is_inout = b.dice.one_in(3)
    term = Maker(callee, make.rules)(shape, kind)
    callee.say(f"{result.name} = {f'{result.name} - ' * is_inout}{term}")
    callee.finish(name, [result] * is_inout, [result] * (not is_inout))
    arguments: list[str] = []
    for each in callee.inputs:
        # An input with a domain of its own is passed straight through.
        is_free = each.name.startswith("x")
        b.inputs += [each] * (not is_free)
        arguments.append(make(each.shape, kind_of(each.dtype)) if is_free else each.name)
    updated = b.file.name("c")
    if is_inout:
        b.say(f"{updated} = {make(shape, kind)}")
    arguments += [updated] * is_inout + [b.scalar() for _ in callee.scalars] + callee.integers
    call = f"{name}({', '.join(arguments)})"
    b.integers += callee.integers
    if is_inout:
        b.say(call)
    return updated if is_inout else call


RULES: list[Rule] = [
    *EXPRESSIONS,
    *WINDOWS,
    *[reduced_scores] * 2,
    carried,
    stepped,
    accumulated,
    assembled,
    patched,
    called,
]


def result_shape(file: File) -> tuple[int, ...]:
    dice, shape = file.dice, list[int]()
    for n in range(dice.pick([2, 2, 2, 2, 1, 1, 3, 3, 4, 0])):
        sizes = [*file.sizes, *file.sizes, 1] if n < 2 else [2, 3, 1, 5]
        shape.insert(0, dice.pick([size for size in sizes if fits((size, *shape))] or [1]))
    return tuple(shape)


def new_file(dice: Dice, sizes: list[int]) -> File:
    floats = [DType.BF16, DType.F32, DType.BF16, DType.F32, DType.BF16, DType.BFP8, DType.BFP4]
    return File(dice, sizes, [dice.pick(floats[:5]), dice.pick(floats)])


def random_product(dice: Dice) -> str:
    """A whole file, which ends in a product of several tiles each way. There cores have blocks to share."""
    file = new_file(dice, [dice.pick(_PRODUCT_SIZES) for _ in range(3)])
    b, (rows, depth, cols) = Builder(file, dice.below(3)), file.sizes
    make = Maker(b, RULES)
    product = b.bind(f"{make((rows, depth))} @ {make((depth, cols))}", (rows, cols), Kind.FLOAT)
    result = Parameter(file.name("y"), (rows, cols), dice.pick(file.floats))
    epilogue = f" + {make(make.narrower(result.shape))}" if dice.one_in(3) else ""
    b.say(f"{result.name} = {product}{epilogue}")
    b.finish(KERNEL, [], [result])
    return file.text()


def random_kernel(dice: Dice) -> str:
    """A whole file."""
    sizes = [dice.pick(_LARGER_SIZES if dice.one_in(7) else SIZES) for _ in range(3)]
    sizes += [dice.pick(_LONG_SIZES)] * 3 if dice.one_in(10) else []
    file = new_file(dice, sizes)
    b = Builder(file, dice.between(1, 9))
    make, shape = Maker(b, RULES), result_shape(file)
    inouts, outputs = list[Parameter](), list[Parameter]()
    for _ in range(dice.pick([1, 1, 1, 2, 3])):
        shape = result_shape(file) if dice.one_in(3) else shape
        dtype = DType.I32 if dice.one_in(8) else dice.pick(file.floats)
        (inouts if dice.one_in(5) else outputs).append(Parameter(file.name("y"), shape, dtype))
    for each in inouts:
        b.bind(each.name, each.shape, kind_of(each.dtype))
    for each in inouts + outputs:
        kind = Kind.MASK if dice.one_in(16) else kind_of(each.dtype)
        b.budget = max(b.budget, 1)
        if each.shape and dice.one_in(6):
            store_in_loops(make, each.name, each.shape, kind)
        elif each.shape and each.shape[-1] > 1 and dice.one_in(12):
            store_in_halves(make, each.name, each.shape, kind)
        else:
            b.say(f"{each.name} = {make(each.shape, kind)}")
    b.finish(KERNEL, inouts, outputs)
    return file.text()
