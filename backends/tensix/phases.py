"""The comment above each phase of a kernel: what it moves, or what it computes in the source's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.ir import Operation, SSAValue

from tkc.dialects import dst, noc, tile
from tkc.dialects.base import label_of, ops_in
from tkc.dialects.records import Access, Formula, Scalar

# fmt: off
_OPERATORS = {
    "or": ("|", 1), "and": ("&", 2), "add": ("+", 3), "sub": ("-", 3), "mul": ("*", 4), "div": ("/", 4),
    "lt": ("<", 0), "le": ("<=", 0), "gt": (">", 0), "ge": (">=", 0), "eq": ("==", 0), "ne": ("!=", 0),
}
# fmt: on
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}
_ATOM, _PRODUCT = 9, _OPERATORS["mul"][1]
_LONGEST_OPERAND = 60


@dataclass(frozen=True, eq=False)
class _Term:
    template: str
    operands: tuple[_Term, ...] = ()
    binding: int = _ATOM
    """How tightly its operator binds."""
    name: str = ""


def _atom(text: str) -> _Term:
    return _Term(text.replace("{", "{{").replace("}", "}}"))


def _apply(function: str, *operands: _Term, name: str = "") -> _Term:
    if function == "quotient":
        return _apply("div", *operands[:2], name=name)
    if function in ("copy", "icopy", "round_away", "carry"):
        return operands[0]
    if operator := _OPERATORS.get(function) or _OPERATORS.get(function.removeprefix("i")):
        return _Term(f"{{}} {operator[0]} {{}}", operands, operator[1], name)
    return _Term(f"{function}({', '.join(['{}'] * len(operands))})", operands, name=name)


def _scalar(value: Scalar) -> _Term:
    if isinstance(value, Formula):
        return _apply(value.function, *map(_scalar, value.operands))
    return _atom(value if isinstance(value, str) else f"{value:.7g}")


class _Statements:
    """Spells terms. One that is used twice, or is long, or has a name from the source, gets its own line."""

    def __init__(self, *results: _Term) -> None:
        self.lines: list[str] = []
        self.names: dict[_Term, str] = {}
        self._uses, unseen = Counter[_Term](), list(results)
        while unseen:
            self._uses[term := unseen.pop()] += 1
            unseen += term.operands if self._uses[term] == 1 else ()

    def spell(self, term: _Term) -> str:
        spelled = [self._operand(each, term, n) for n, each in enumerate(term.operands)]
        return self.names.get(term) or term.template.format(*spelled)

    def assign(self, name: str, term: _Term, operator: str = "=") -> None:
        text = self.names.get(term) or self.spell(term)
        if text != name or not term.operands:
            self.lines.append(f"{name} {operator} {text}")
        if term.operands and operator == "=":
            self.names.setdefault(term, name)

    def _operand(self, term: _Term, user: _Term, position: int) -> str:
        if term in self.names:
            return self.names[term]
        text = self.spell(term)
        if term.name and (self._uses[term] > 1 or "." not in term.name or len(text) > _LONGEST_OPERAND):
            self.names[term] = _plain(term.name)
            self.lines.append(f"{self.names[term]} = {text}")
            return self.names[term]
        is_call = user.template.endswith(")")
        return text if is_call or term.binding >= user.binding + (position > 0) else f"({text})"


def _plain(label: str) -> str:
    return label.replace(".", "_")


def in_words(value: Scalar) -> str:
    return _Statements().spell(_scalar(value))


def content_of(pack: dst.PackOp) -> str:
    """A pack into a buffer that values take turns in is labelled with its own value's name."""
    return label_of(pack) or pack.window.data.symbol


def computed_by(op: dst.ComputeOp, contents: Mapping[str, str], is_added: bool) -> list[str]:
    """Such as `h = silu(x @ w1) * up`. `contents` says what each buffer was last given."""

    def held(window: Access) -> _Term:
        return _atom(contents.get(window.symbol, window.symbol))

    registers: dict[int, _Term] = {}
    packs: list[tuple[str, _Term, str]] = []
    sliced: set[int] = set()
    preload = op.preloaded and op.neighbour(lambda each: each.prev_op)
    for step in [*(preload.steps if preload else ()), *op.body.ops]:
        match step:
            case dst.UnpackOp():
                registers[_key(step)] = _flipped(held(step.window.data), step.flipped is not None)
            case dst.MatmulOp():
                rhs = _flipped(held(step.rhs.data), step.flipped is not None)
                term = _Term("{} @ {}", (held(step.lhs.data), rhs), _PRODUCT, label_of(step))
                earlier = registers.get(step.register.data)
                registers[step.register.data] = _apply("add", earlier, term) if earlier else term
            case dst.MultiplyOp():
                operands = registers[step.lhs.data], registers[step.rhs.data]
                registers[step.register.data] = _Term("{} @ {}", operands, _PRODUCT, label_of(step))
            case dst.PairwiseOp():
                operands = held(step.lhs.data), held(step.rhs.data)
                registers[step.register.data] = _apply(step.function.data, *operands, name=label_of(step))
            case dst.PoolOp():
                registers[step.register.data] = _apply("max", held(step.window.data), name=label_of(step))
            case dst.CombineOp():
                registers[step.register.data] = held(step.window.data)
            case dst.FoldOp():
                function = _REDUCTIONS[step.function.data.removeprefix("i").partition(".")[0]]
                operand = registers.get(step.register.data, _atom("0"))
                registers[step.register.data] = _apply(function, operand, name=label_of(step))
            case dst.MaskOp():
                operand = registers.get(step.register.data, _atom("0"))
                fill = _scalar(step.fill.data)
                registers[step.register.data] = _apply("mask", operand, fill, name=f"{label_of(step)}.masked")
            case dst.ChooseOp():
                operands = registers[step.register.data], registers[step.other.data]
                registers[step.register.data] = _apply("choose", *operands, name=label_of(step))
            case dst.TakeRowsOp():
                start, stride = step.start.data, step.step.data
                if step.register.data not in sliced:
                    entry = _atom(f"{start}:" if stride.offset == 1 else f"{start}::{stride}")
                    registers[step.register.data] = _Term("{}[{}]", (registers[step.source.data], entry))
                (sliced.add if step.last is None else sliced.discard)(step.register.data)
            case dst.KeepLargestOp():
                operands = registers[step.register.data], registers[step.new.data]
                registers[step.register.data] = _apply("largest", *operands, name=label_of(step))
            case dst.ScanRowsOp():
                operands = (registers[source] for source in step.sources.data)
                registers[step.register.data] = _apply("scan", *operands, name=label_of(step))
            case dst.ButterfliesOp():
                registers[step.register.data] = _apply("butterflies", registers[step.register.data])
            case dst.SfpuOp():
                registers |= dict(_stored_by(step, dict(registers)))
            case dst.AccumulateOp() | dst.OverwriteOp():
                is_added = isinstance(step, dst.AccumulateOp)
            case dst.PackOp():
                term = registers.get(step.register.data, _atom("0"))
                term = term if step.rectified is None else _apply("relu", term)
                term = (
                    term if step.merged is None else _apply(f"partial_{step.merged.data.split('.')[0]}", term)
                )
                packs.append((content_of(step), term, "+=" if is_added or step.summed is not None else "="))
            case _:
                pass
    statements = _Statements(*(term for _, term, _ in packs))
    for pack in packs:
        statements.assign(*pack)
    return [line for line, _ in groupby(statements.lines)]  # an unrolled sum repeats its term


def _key(op: dst.UnpackOp | dst.LoadOp) -> int:
    """Shared registers have numbers of their own."""
    return op.register.data if op.shared is None else ~op.register.data


def _flipped(term: _Term, is_flipped: bool) -> _Term:
    return _Term("{}.mT", (term,)) if is_flipped else term


def _stored_by(op: dst.SfpuOp, registers: Mapping[int, _Term]) -> Iterator[tuple[int, _Term]]:
    terms: dict[SSAValue, _Term] = {}
    for step in op.body.ops:
        match step:
            case dst.StoreOp():
                yield step.register.data, terms[step.value]
            case dst.LoadOp():
                terms[step.result] = registers.get(_key(step), _atom("0"))
            case tile.MapOp() if step.function.name == "mad":
                a, b, c = (terms[value] for value in step.inputs)
                terms[step.result] = _apply("add", _apply("mul", a, b), c, name=label_of(step))
            case tile.MapOp():
                operands = (terms[value] for value in step.inputs)
                terms[step.result] = _apply(step.function.name, *operands, name=label_of(step))
            case tile.ConstantOp():
                terms[step.result] = _scalar(step.value.data)
            case tile.ScalarOp():
                terms[step.result] = _scalar(step.formula.data)
            case _:
                terms[step.results[0]] = _atom("position")


def moved_by(ops: Sequence[Operation]) -> str:
    """Such as `Read 12x4 tiles of w`."""
    verbs: dict[type[Operation], str] = {noc.ReadOp: "read", noc.WriteOp: "write", noc.GatherOp: "gather"}
    transfers = [each for op in ops for each in op.walk() if isinstance(each, noc.TransferOp | noc.GatherOp)]
    words = " and ".join(
        dict.fromkeys(
            f"{verbs[type(each)]} {_tiles(each)} of {each.tensor.data.symbol}"
            if "in_place" not in each.properties
            else f"use this core's shard of {each.tensor.data.symbol} where it lies"
            for each in transfers
        )
    )
    if words and any(ops_in(op, noc.MulticastOp) for op in ops):
        words += " on one core of each group, which multicasts to the rest"
    return words[:1].upper() + words[1:]


def _tiles(op: noc.TransferOp | noc.GatherOp) -> str:
    rows, cols = op.shape.data
    edge = "the edge of " * (isinstance(op, noc.ReadOp) and op.pieces is not None)
    return edge + ("a tile" if rows * cols == 1 else f"{rows}x{cols} tiles")
