"""Prints a kernel, as the builder wrote it for printing, as `.tk` source that a person can read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Block

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import Names, ops_in
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.indexing import expanded
from tkc.dialects.builder.values import ALL, Argument, Cut
from tkc.dialects.numbers import COMPARISONS, LOGIC, SYMBOLS, ZERO, Kind
from tkc.dialects.records import Dim, Role
from tkc.dialects.tile.composites import DIVISIONS
from tkc.frontends.tk.scope import CONSTANTS, MARKERS

_WIDTH = 110
_LONGEST_EXPRESSION = 88
_LONGEST_WORD = 20
"""A view is written out at each use while it is this short, and a name that is made up is no longer."""

_UNARY, _POWER, _ATOM = 7, 8, 9
_LEVELS = "|", "^", "&", "<< >>", "+ -", "* / // % @"
_PRECEDENCE = {symbol: n for n, level in enumerate(_LEVELS, 1) for symbol in level.split()} | {"**": _POWER}
_NOUNS = (
    {"add": "sum", "sub": "difference", "mul": "product", "matmul": "product", "div": "ratio", "pow": "power"}
    | {"neg": "negated", "where": "selected", "gather": "gathered", "insert": "parts"}
    | {
        "floordiv": "quotient",
        "mod": "remainder",
        "top": "top",
        "argtop": "places",
        "add_at": "sums",
        "stored": "parts",
    }
    | dict.fromkeys((*COMPARISONS, *LOGIC), "mask")
)


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(str(each.number if isinstance(each, Dim) else each) for each in items)}]"


def kernel_source(b: Builder, dims: Iterable[str] = ()) -> str:
    """No variable will be called as one of `dims` is."""
    taken, given = list[str](), list[str]()
    for op in b.kernel.body.ops:
        if isinstance(op, tile.ParameterOp):
            default = op.default and (int(op.default.data) if op.range else op.default.data)
            taken.append(f"{op.symbol.data}: {op.dtype}" + ("" if default is None else f" = {default!r}"))
        elif isinstance(op, tile.TensorOp) and op.role.data is not Role.TEMPORARY:
            text = f"{op.symbol.data}: {op.type.data.dtype}{listed(op.type.data.dims)}"
            (given if op.role.data is Role.OUTPUT else taken).append(
                "inout " * (op.role.data is Role.INOUT) + "const " * op.is_const + text
            )
    lines = _wrapped(f"kernel {b.kernel.symbol.data}(", taken)
    if given:
        rest = _wrapped(lines[-1] + " -> (", given)
        is_short = len(rest) == 1 and len(rest[0]) <= _WIDTH
        lines[-1:] = rest if is_short else [lines[-1], *_wrapped("        -> (", given)]
    return "\n".join(
        [*lines[:-1], lines[-1] + " {", *(f"    {line}" for line in _Body(b, dims).write()), "}\n"]
    )


def _wrapped(start: str, items: Sequence[str]) -> list[str]:
    lines = [start + "".join(items[:1])]
    for item in items[1:]:
        if len(lines[-1]) + len(item) + 5 > _WIDTH:
            lines[-1] += ","
            lines.append(" " * len(start) + item)
        else:
            lines[-1] += f", {item}"
    return [*lines[:-1], lines[-1] + ")"]


def names_of(values: Iterable[Value]) -> dict[Value, str]:
    """`silu(x @ w1)` is `silu_x_w1`. What has no such name is called after the variable that it goes into."""
    names, stems = dict[Value, str](), dict[Value, str]()
    for x in values:
        written, parts = x.written, [stems[each] for each in x.operands if each in stems]
        word, name = _word(x), ""
        if word == "loop":
            names[x] = stems[x] = _carried_name(x)
            continue
        if word == "matmul" and len(parts) == 2:
            name = "_".join(parts)
        elif parts and word not in _NOUNS and not isinstance(x.op, tile.ViewOp):
            name = f"{word}_{parts[0]}"
        if written.variable or 0 < len(name) <= _LONGEST_WORD:
            names[x] = stems[x] = written.variable or name
        else:
            names[x] = f"{written.owner or 'result'}_{_NOUNS.get(word, word)}"
            stems |= {x: parts[0]} if parts else {}
    return names


def _carried_name(x: Value) -> str:
    own = x.op.body.block.args[x.op.outputs.index(x.ssa)] if isinstance(x.op, tile.LoopOp) else x.ssa
    return own.name_hint or "carried"


def _word(x: Value) -> str:
    is_on_integers = isinstance(x.op, tile.MapOp) and x.operands[-1].kind is Kind.INT
    return x.function.removeprefix("i") if is_on_integers else x.written.what


class _Body:
    def __init__(self, b: Builder, dims: Iterable[str]) -> None:
        self.b, self.values = b, b.values_within(b.kernel)
        self.wishes, variables = (
            names_of(self.values),
            (op.variable.data for op in ops_in(b.kernel, tile.LoopOp)),
        )
        self.free = Names([*CONSTANTS, *MARKERS, *dims, *b.kernel.tensors, *b.kernel.parameters, *variables])
        self.stored = {x.written.form.symbol: x for x in self.values if x.written.what == "stored"}
        self.results, self.depth = b.results, 0
        self.texts = {x: _Text(name) for name, x in b.inputs.items()}
        self.names: dict[Value, str] = {}
        self.lines: list[str] = []

    def write(self) -> list[str]:
        # Storing a result broadcasts it anyway. But so would storing to a part of it, which is too soon.
        results = self.results
        for name, x in results.items():
            if x.written.what == "full" and x.operands[0].written.what not in ("insert", "stored"):
                results[name] = x.operands[0]
        outputs = {name: x for name, x in results.items() if name not in self.b.inputs}
        computed = (
            (name, x) for name, x in outputs.items() if x not in self.texts and x.written.what != "loop"
        )
        self.names = {x: name for name, x in reversed(list(computed))}
        for x in reversed(self.values):
            if self.is_in_place(x):
                self.names[x.operands[1]] = self.name(x)
        self.block(self.b.kernel.body.block)
        for name, x in outputs.items():
            self.assign(name, self.texts[x].text)
        # These come last and at once, because each may read what another replaces.
        changed = {name: self.texts[x].text for name, x in results.items() if name not in outputs}
        self.assign(", ".join(changed), ", ".join(changed.values()))
        return self.lines

    def block(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, tile.LoopOp):
                self.loop(op)
            elif isinstance(op, tile.StoreOp) and self.depth:
                target = self.name(self.stored[op.destination.data.symbol]) + _subscript(
                    tile.written_of(op).form
                )
                self.assign(target, self.texts[self.b.value(op.value)].text)
            elif isinstance(op, tile.MathOp):
                self.value(self.b.value(op.result))

    def value(self, x: Value) -> None:
        is_only_stored = all(
            isinstance(use.operation, tile.StoreOp) and use.operation.parent_op() is self.b.kernel
            for use in x.ssa.uses
        )
        if x in self.texts:
            return
        if isinstance(x.op, tile.InsertOp):
            self.store(x, self.b.value(x.op.stored))
        elif x.written.what in ("top", "argtop"):
            self.top(x)
        elif x.written.what == "piece":
            self.texts[x] = self.texts[x.operands[0]]
        elif not is_only_stored or x in self.results.values():
            self.compute(x)

    def loop(self, op: tile.LoopOp) -> None:
        b, loop = self.b, tile.written_of(op).form
        for x in (x for x in b.read_in(op) if x.operands and not self.texts[x].text.isidentifier()):
            self.bind(x)
        self.start_stores([x for symbol, x in self.stored.items() if b.loops_that_store[symbol] is op])
        carried = [b.value(each) for each in op.body.block.args]
        for x, first, last in zip(carried, op.initial, op.outputs, strict=True):
            self.assign(self.name(x), self.converted(b.value(first)).text)
            self.texts[x] = self.texts[b.value(last)] = _Text(self.name(x))
        self.say(f"{'for' if carried else 'parallel'} {loop.variable} in {loop.extent.number} {{")
        self.depth += 1
        self.block(op.body.block)
        following = (self.texts[b.value(each)].text for each in tile.yielded(op.body))
        self.assign(", ".join(map(self.name, carried)), ", ".join(following))
        self.depth -= 1
        self.say("}")

    def start_stores(self, targets: Sequence[Value]) -> None:
        """A tensor gets its first value before the loop that stores to it."""
        for x in (x for x in reversed(targets) if x.operands[0] in targets):
            self.names[x.operands[0]] = self.name(x)
        for x in targets:
            if (base := x.operands[0]) not in targets:
                for each in self.b.behind([base], self.texts):
                    self.value(each)
                self.assign(self.name(x), self.converted(base).text)
            self.texts[x] = _Text(self.name(x))

    def say(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def is_in_place(self, x: Value) -> bool:
        """Whether `x` stores to another store's result, which only `t[i] = t[i] + v` may also read."""
        if not isinstance(x.op, tile.InsertOp) or not isinstance(x.op.base.owner, tile.InsertOp):
            return False
        if x.op.base.owner.parent is not x.op.parent:
            return False
        stored, base = self.b.value(x.op.stored), x.operands[1]
        own = [each.op for each in (x, *stored.operands) if each == x or _is_private(each, stored)]
        return base not in self.names and all(use.operation in own for use in base.ssa.uses)

    def name(self, x: Value) -> str:
        if x not in self.names:
            self.names[x] = self.free.fresh(self.wishes[x])
        return self.names[x]

    def assign(self, target: str, text: str) -> None:
        if target != text:
            self.say(f"{target} = {text}")

    def bind(self, x: Value) -> None:
        self.assign(self.name(x), self.texts[x].text)
        self.texts[x] = _Text(self.name(x))

    def store(self, x: Value, stored: Value) -> None:
        self.assign(self.name(x), self.converted(x.operands[1]).text)
        self.assign(self.name(x) + _subscript(x.written.form), self.texts[stored].text)
        self.texts[x] = _Text(self.name(x))

    def top(self, x: Value) -> None:
        """One statement gives both of `topk`'s results."""
        values = (each for each in self.values if each.op and x.op and each.op.parent is x.op.parent)
        both = {
            each.written.what: each for each in values if (each.operands, each.dims) == (x.operands, x.dims)
        }
        both = {what: each for what, each in (both | {x.written.what: x}).items() if each not in self.texts}
        taken = [both.get("top"), both.get("argtop")]
        names = [self.name(each) if each else self.free.fresh("unused") for each in taken]
        self.assign(", ".join(names), f"topk({self.converted(x.operands[0]).text}, {x.dims[-1].number})")
        self.texts |= {each: _Text(name) for each, name in zip(taken, names, strict=True) if each}

    def compute(self, x: Value) -> None:
        inlined = [each for each in x.operands if each.operands and not self.texts[each].text.isidentifier()]
        inlined.sort(key=lambda each: len(self.texts[each].text))
        self.texts[x] = self.spell(x)
        while len(self.texts[x].text) > _LONGEST_EXPRESSION and inlined:
            self.bind(inlined.pop())
            self.texts[x] = self.spell(x)
        is_view = isinstance(x.op, tile.ViewOp) or x.function == "to_float"
        is_shared = x.ssa.has_more_than_one_use() and not (
            is_view and len(self.texts[x].text) <= _LONGEST_WORD
        )
        if x in self.names or (x.operands and (is_shared or x.written.depth < float("inf"))):
            self.bind(x)

    def converted(self, x: Value) -> _Text:
        """An operator converts its operands by itself, and anything else needs a cast."""
        is_constant = isinstance(x.op, tile.ConstantOp)
        if x.function == "to_float" or (is_constant and x.written.form.kind < x.kind >= Kind.INT):
            return _Text(f"cast({self.texts[x].text}, {x.kind.dtype})")
        return self.texts[x]

    def spell(self, x: Value) -> _Text:
        word, form, rank = _word(x), x.written.form, len(x.dims)
        is_operator = isinstance(x.op, tile.MapOp | tile.MatmulOp)
        operands = [self.texts[each] if is_operator else self.converted(each) for each in x.operands]
        words = [each.text for each in operands]
        match word:
            case "constant" if not x.dims:
                is_negative = not form.terms and form.value < 0
                return _Text(str(form), _ATOM if str(form) == form.factor else _UNARY * is_negative)
            case "constant" if str(form) == "0.0":
                return _call("zeros", listed(x.dims))
            case "constant":
                return _call("full", listed(x.dims), form)
            case "iota" if not x.dims:
                return _Text(str(form), _ATOM * str(form).isidentifier())
            case "iota":
                return _call("arange", x.dims[0].number)
            case "to_float":
                return operands[0]
            case "convert" if x.type.dtype is DType.F32 and x.operands[0].kind is Kind.FLOAT:
                return operands[0]
            case "convert" | "to_int":
                return _call("cast", self.texts[x.operands[0]].text, x.type.dtype)
            case "copy":
                return _binary("*", operands[0], _Text("1.0" if x.kind is Kind.FLOAT else "1"))
            case "mean" if words[0].startswith("sum("):
                return _Text(word + words[0].removeprefix("sum"))
            case "neg" | "not":
                return _Text(SYMBOLS[word] + operands[0].within(_POWER), _UNARY)
            case _ if word in SYMBOLS or word in ("matmul", "mean"):
                return _binary(SYMBOLS.get(word, "@" if word == "matmul" else "/"), *operands)
            case _ if word in DIVISIONS:
                return _binary(DIVISIONS[word], *operands)
            case "index" if _drops_reduced_axes(x) and words[0].endswith("keepdims=true)"):
                return _Text(words[0].removesuffix(", keepdims=true)") + ")")
            case "index" | "gather":
                return _Text(
                    operands[0].within(_ATOM) + (listed(words[1:]) if words[1:] else _subscript(form))
                )
            case "transpose" if form == (*range(rank - 2), rank - 1, rank - 2):
                return _Text(f"{operands[0].within(_ATOM)}.mT")
            case "transpose":
                return _call(word, *words, f"axes={listed(form)}")
            case "reshape":
                return _call(word, *words, listed(x.dims))
            case "full":
                return _call(word, listed(x.dims), *words)
            case "windows":
                return _call("sliding_window_view", *words, listed(form[0]), f"axis={listed(form[1])}")
            case "add_at":
                return _call(word, words[0], listed(words[2:]) if words[3:] else words[2], words[1])
            case "cumsum" | "cumprod" if isinstance(x.op, tile.CompositeOp):
                return _call(word, *words, f"axis={x.op.axes.data[0]}")
            case _ if isinstance(x.op, tile.ReduceOp | tile.CompositeOp):
                axes = list(x.op.axes.data)
                axis = -1 if axes == [rank - 1] else axes[0] if len(axes) == 1 else axes
                return _call(word, *words, *[f"axis={axis}"] * (len(axes) < rank), "keepdims=true")
            case _:
                return _call(word, *(form or words))


def _is_private(view: Value, user: Value) -> bool:
    """Whether both will be written out in the one statement that needs them, or else before it."""
    return view.ssa.has_one_use() and user.ssa.has_one_use() and user.function in ("add", "sub")


def _drops_reduced_axes(x: Value) -> bool:
    (source,) = x.operands
    source = source.operands[0] if source.written.what == "mean" else source
    if not isinstance(source.op, tile.ReduceOp | tile.CompositeOp) or "cum" in source.written.what:
        return False
    rank, axes = len(source.dims), source.op.axes.data
    return expanded(x.written.form, rank) == [ZERO if n in axes else ALL for n in range(rank)]


def _call(function: str, *arguments: object) -> _Text:
    return _Text(f"{function}({', '.join(map(str, arguments))})")


def _binary(operator: str, lhs: _Text, rhs: _Text) -> _Text:
    precedence = _PRECEDENCE.get(operator, 0)
    left = lhs.within(precedence + (precedence in (0, _POWER)))
    return _Text(f"{left} {operator} {rhs.within(precedence + 1)}", precedence)


def _subscript(entries: Sequence[Argument]) -> str:
    def spell(entry: Argument) -> object:
        if isinstance(entry, Cut):
            return ":".join(str(part or "") for part in (entry.start, entry.stop, entry.step)).removesuffix(
                ":"
            )
        return "..." if entry is ... else entry

    return listed(map(spell, entries))
