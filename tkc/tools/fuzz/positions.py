"""Random kernels with run-time integers: in slices, masks, page tables, trip counts and scatters."""

from __future__ import annotations

from tkc.base.formats import DType
from tkc.dialects.numbers import Kind
from tkc.tools.fuzz.builder import (
    Block,
    Builder,
    Dice,
    Parameter,
    Shape,
    Variable,
    fits,
    kind_of,
    whole_shape,
)
from tkc.tools.fuzz.case import KERNEL
from tkc.tools.fuzz.expressions import Maker, Rule, product_shapes
from tkc.tools.fuzz.statements import RULES, SIZES, new_file, result_shape, store_in_loops


def integer(b: Builder, most: int) -> str:
    """One run-time integer from 0 to `most`: a scalar, an element of a tensor, or computed from one."""
    dice, suffix = b.dice, f"_{most}"
    if b.counters and dice.below(4):
        counter, length = dice.pick(b.counters)
        return f"{b.input((length,), DType.I32, 'upto', suffix)}[{counter}]"
    match dice.below(6 if b.loops == 0 else 5):
        case 0 | 1:
            return b.integer(most)
        case 2:
            return f"({most} - {b.integer(most)})"
        case 3:
            return f"({b.integer(most // 2)} + {b.input((), DType.I32, 'upto', f'_{most - most // 2}')})"
        case 4:
            shape = dice.pick([(3,), (40,), (2, 33)])
            return (
                f"{b.input(shape, DType.I32, 'upto', suffix)}[{', '.join(str(dice.below(n)) for n in shape)}]"
            )
        case _:
            return b.bind(f"max({b.input((2,), DType.I32, 'upto', suffix)})", (), Kind.INT)


def _cut(b: Builder, length: int, size: int) -> str:
    """A slice of an axis of `size`, at a run-time position."""
    steps = [step for step in (1, 1, 1, 2) if (length - 1) * step < size]
    step, grain = b.dice.pick(steps), b.dice.pick([1, 1, 32])
    span = (length - 1) * step + 1
    start = integer(b, (size - span) // grain) + f" * {grain}" * (grain > 1)
    return f"{start} : {start} + {span} : {step}"


def window(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, axes = make.builder, [n for n, axis in enumerate(shape) if isinstance(axis, int)]
    if not axes:
        return None
    n = b.dice.pick(axes)
    length = whole_shape(shape)[n]
    whole = (*shape[:n], size := length + b.dice.pick([1, 2, 32, 45]), *shape[n + 1 :])
    return f"{make(whole, kind)}[{':, ' * n}{_cut(b, length, size)}]" if fits(whole) else None


def picked(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, n = make.builder, make.builder.dice.below(len(shape) + 1)
    size = b.new_size(lambda size: [(*shape[:n], size, *shape[n:])])
    return f"{make((*shape[:n], size, *shape[n:]), kind)}[{':, ' * n}{integer(b, size - 1)}]"


def paged(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    pool = (b.dice.pick([2, 3]), *sizes[-2:])
    if shape != sizes or len(shape) < 2 or not fits(pool):
        return None
    return f"{make(pool, kind)}[{b.input(sizes[:-2], DType.I32, 'at', f'_{pool[0]}')}]"


def masked(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    if shape != sizes or not shape:
        return None
    n, ends = b.dice.below(len(shape)), b.dice.pick([0, 1, b.dice.below(len(shape) + 1)])
    limit = integer(b, sizes[n])
    if ends:
        limit = b.input(sizes[:ends], DType.I32, "at", f"_{sizes[n] + 3}")
        limit += f"[...{', None' * (len(shape) - ends)}]"
    relation = b.dice.pick(["<", "<=", ">", ">="])
    test = f"arange({sizes[n]})[:{', None' * (len(shape) - 1 - n)}] {relation} {limit}"
    return f"where({test}, {make(shape, kind)}, {make(make.narrower(shape), kind)})"


def bounded_loop(make: Maker, shape: Shape, kind: Kind) -> str | None:
    """It goes as far as a run-time integer says, in blocks or in steps."""
    b, dice = make.builder, make.builder.dice
    if b.loops >= 2 or kind is not Kind.FLOAT or len(shape) > 3:
        return None
    total, variable, operands = b.file.name("c"), b.file.name("j"), product_shapes(make, shape)
    b.say(f"{total} = {make(shape)}")
    b.variables.append(Variable(total, shape, kind))
    if dice.one_in(3):
        length = dice.pick([1, 2, 3, 7])
        with b.loop(f"for {variable} in minimum({integer(b, length)}, {length})", [(variable, length)]):
            form = dice.pick(["{} + {}", "0.5 * {} - {}", "maximum({}, {})"])
            b.say(f"{total} = {form.format(total, make(shape))}")
        return total
    b.variables.pop()
    block = Block(variable, b.new_size(lambda size: [(*shape, size), *operands(size)]))
    stop = integer(b, block.size)
    with b.loop(f"for {variable} in blocks({stop if dice.below(3) else f'minimum({stop}, {block.size})'})"):
        # This is what limits it.
        b.say(f"{b.file.name('t')} = arange({block.size})[{variable}]")
        match dice.below(3):
            case 0:
                lhs, rhs = operands(block)
                b.say(f"{total} = {total} + {make(lhs)} @ {make(rhs)}")
            case 1:
                b.say(f"{total} = {total} + sum({make((*shape, block))}, axis=-1)")
            case _:
                b.say(f"{total} = maximum({total}, max({make((*shape, block))}, axis=-1))")
    return total


def scatter_into(make: Maker, name: str, shape: tuple[int, ...], kind: Kind) -> None:
    """At tensors of indices, at slices that move, or at both. In a loop, each round stores its own."""
    b, dice = make.builder, make.builder.dice
    found = dice.pick([(), (2,), (3,), (shape[0],), (2, 3), (40,)])
    first = dice.below(len(shape))
    indexed = {first, *(n for n in range(len(shape)) if dice.one_in(3))} if dice.below(4) else set[int]()
    rounds = (
        found[0] if indexed and len(found) == 1 and found[0] <= 5 and not b.loops and dice.one_in(4) else 0
    )
    counter, entries, kept = b.file.name("i"), list[str](), list[int]()
    for n, size in enumerate(shape):
        if n in indexed and found == (size,) and len(indexed) > 1 and n == min(indexed):
            entries.append(counter if rounds else f"arange({size})")
        elif n in indexed:
            index = b.input(found, DType.I32, "at", f"_{size}") + f"[{counter}]" * bool(rounds)
            entries.append(dice.pick(["{}", "{}", "-1 - {}", "abs({} + 1) - 1"]).format(index))
        elif not rounds and (n == first or dice.one_in(5)):
            kept.append(dice.between(1, size))
            entries.append(_cut(b, kept[-1], size))
        else:
            start = dice.pick([0, 0, 0, size // 2])
            kept.append(size - start)
            entries.append(f"{start}:")
    at = min(indexed) if indexed and max(indexed) - min(indexed) < len(indexed) else 0
    piece = (*kept[:at], *(found if indexed and not rounds else ()), *kept[at:])
    if not fits((max(1, rounds), *piece)):
        return b.say(f"{name}[{', '.join(entries)}] = 1") if not rounds else None
    if not rounds:
        return b.say(f"{name}[{', '.join(entries)}] = {make(make.narrower(piece), kind)}")
    with b.loop(f"{dice.pick(['parallel', 'for'])} {counter} in {rounds}", [(counter, rounds)]):
        b.say(f"{name}[{', '.join(entries)}] = {make(piece, kind)}")


def scattered(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b = make.builder
    if not shape or shape != whole_shape(shape) or kind is Kind.MASK:
        return None
    name = b.file.name("c")
    b.say(f"{name} = {make(shape, kind)}")
    scatter_into(make, name, whole_shape(shape), kind)
    return name


_OWN: list[Rule] = [window, picked, paged, masked, bounded_loop, bounded_loop, scattered]


def _update(make: Maker, cache: Parameter) -> None:
    """Some stores, between which the tensor may be read."""
    b, kind = make.builder, kind_of(cache.dtype)
    for _ in range(b.dice.pick([1, 1, 2])):
        b.budget = max(b.budget, 1)
        if b.dice.one_in(3):
            b.bind(cache.name, cache.shape, kind)
            b.bind(f"{cache.name}[-1]", cache.shape[1:], kind)
        if b.dice.one_in(6):
            b.say(f"{cache.name}[1] = {make(cache.shape[1:], kind)}")
        else:
            scatter_into(make, cache.name, cache.shape, kind)
    b.bind(cache.name, cache.shape, kind)


def random_serving(dice: Dice) -> str:
    """A whole file. It has at least one run-time integer."""
    file = new_file(dice, [dice.pick((*SIZES, 100, 160, 200)) for _ in range(3)])
    b = Builder(file, dice.between(0, 4))
    make, shape = Maker(b, [*RULES, *_OWN * 3]), result_shape(file)
    inouts, outputs = list[Parameter](), list[Parameter]()
    if dice.one_in(2):
        shape = shape if shape and shape[0] > 1 else (dice.pick([2, 3, 40]), *shape[1:])
        inouts.append(
            Parameter(file.name("y"), shape, DType.I32 if dice.one_in(8) else dice.pick(file.floats))
        )
        _update(make, inouts[0])
    if not inouts or dice.one_in(2):
        outputs.append(result := Parameter(file.name("y"), shape, dice.pick(file.floats)))
        if shape and dice.one_in(4):
            b.budget += 2
            store_in_loops(Maker(b, _OWN), result.name, shape, Kind.FLOAT)
        else:
            texts = (rule(make, shape, Kind.FLOAT) for rule in (*dice.shuffled(_OWN), picked))
            terms = [next(filter(None, texts)), *(each.name for each in inouts if dice.one_in(2))]
            b.say(f"{result.name} = {' + '.join(terms)}")
    b.finish(KERNEL, inouts, outputs)
    return file.text()
