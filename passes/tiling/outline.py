"""What a stage or a kernel does, apart from what its values and loops are called.

Stages with one outline are planned, lowered, proved and printed once. A name becomes its number in order of
appearance, so that what is known of one stage can be renamed for another.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Attribute, Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.schedule import Key, Kind, Spread
from tkc.dialects import tile
from tkc.dialects.attributes import AccessAttr, ExprAttr, NumberAttr, ScalarAttr, SymbolAttr
from tkc.dialects.base import Op, label_of, ops_in, tensor_of
from tkc.dialects.records import Access, Dim, Storage
from tkc.dialects.tile.launches import rounds_of
from tkc.passes.base import outer_operands, tables_of, users
from tkc.passes.tiling.context import panel_label

Answers = Mapping[Key, Hashable]

_SUFFIX = re.compile(r"[._][^._]*$")
"""The passes make names from others: `h.parts`, `D_k`, `S_2`."""


@dataclass(frozen=True)
class Renaming:
    values: Mapping[str, str]
    """Stages, tensors and labels."""
    loops: Mapping[str, str]

    def inverse(self) -> Renaming:
        return Renaming(*({new: old for old, new in names.items()} for names in (self.values, self.loops)))

    def value(self, name: str) -> str:
        return _renamed(name, self.values)

    def loop(self, name: str) -> str:
        return _renamed(name, self.loops)

    def key(self, key: Key) -> Key:
        name = self.loop(key.name) if key.kind is Kind.BLOCK else self.value(key.name)
        return Key(self.value(key.stage), key.kind, name)

    def answer(self, value: Hashable) -> Hashable:
        return (
            Spread(*(tuple(map(self.loop, group)) for group in value)) if isinstance(value, Spread) else value
        )

    def text(self, reason: str) -> str:
        """A reason names a stage after "as in", and the loops of another spread before "over"."""
        reason = re.sub(r"(?<=as in `)[^`]+", lambda found: self.value(found[0]), reason)
        return re.sub(r"[\w.]+(?=[\w., ]*\)| over)", lambda found: self.loop(found[0]), reason)

    def answers(self, answers: Answers) -> dict[Key, Hashable]:
        return {self.key(key): self.answer(value) for key, value in answers.items()}


def _renamed(name: str, names: Mapping[str, str]) -> str:
    stem = name
    while stem not in names and (suffix := _SUFFIX.search(stem)):
        stem = stem[: suffix.start()]
    return names[stem] + name[len(stem) :] if stem in names else name


class Outline:
    """Of a stage, or of a kernel on whole tensors. `answers` may be for other stages too."""

    def __init__(
        self, root: tile.StageOp | tile.KernelOp, storages: Mapping[str, Storage], answers: Answers
    ) -> None:
        is_stage, self._storages = isinstance(root, tile.StageOp), storages
        ops = _as_demanded(root) if isinstance(root, tile.StageOp) else ops_in(root, Op)[1:]
        self.values: dict[str, int] = {}
        self.loops: dict[str, int] = {}
        self.tensors: dict[Access, int] = {}
        """Each that is loaded or stored, or each slice of it if only slices are."""
        self._numbers: dict[SSAValue | Operation | None, int] = {}
        self._sliced = _sliced_axes(ops) if is_stage else {}
        self._form, self._details, self._sizes = list[Hashable](), list[Hashable](), list[Hashable]()
        for op in ops:
            self._add(op)
        for name in dict.fromkeys(tables_of(root)):
            self._add_tensor(Access(name, ()))
        stage = root.symbol.data if is_stage else ""
        self._details += self._value(stage), self._pins(answers, stage)
        self._form += (each[:2] for each in rounds_of(root))
        self.form = tuple(self._form)
        """The ops, how they are joined, and their tile counts."""
        self.but_for_sizes = self.form, tuple(self._details)
        """Also the formats, places, functions, indices and answers."""
        self.exact = self.but_for_sizes, tuple(self._sizes)
        """Also the sizes and the constants."""

    def renaming_to(self, other: Outline) -> Renaming:
        """For outlines of one form."""
        pairs = (self.values, other.values), (self.loops, other.loops)
        return Renaming(*(dict(zip(ours, theirs, strict=False)) for ours, theirs in pairs))

    def numbering(self) -> Renaming:
        """To names that are the same for every outline of its form."""
        return Renaming(
            *({name: f"%{n}" for name, n in names.items()} for names in (self.values, self.loops))
        )

    def _value(self, name: str) -> int:
        return self.values.setdefault(name, len(self.values)) if name else -1

    def _add(self, op: Op) -> None:
        numbers = self._numbers
        made = [*op.results, *(value for region in op.regions for value in region.block.args)]
        numbers |= {each: len(numbers) + n for n, each in enumerate([op, *made])}
        self._form += op.name, numbers.get(op.parent_op()), self._value(label_of(op))
        self._form.append(tuple(numbers[value] for value in op.operands))
        for value in made:
            self._add_dims(tensor_of(value).dims, is_stored=not isinstance(op, tile.ViewOp))
            self._details.append(tensor_of(value).dtype)
        properties = {name: each for name, each in (op.properties | op.attributes).items() if name != "label"}
        if isinstance(op, tile.TensorOp):
            self._add_tensor(Access(cast(SymbolAttr, properties.pop("symbol")).data, ()))
            properties = {"role": op.role}
        elif isinstance(op, tile.LoadOp):
            name = cast(SymbolAttr, properties.pop("tensor")).data
            self._add_tensor(Access(name, ()), is_whole=name not in self._sliced)
        elif isinstance(op, tile.ScatterOp):
            properties.pop("tensor", None)  # Its store names that.
        elif isinstance(op, tile.StoreOp):
            destination = cast(AccessAttr, properties.pop("destination")).data
            self._add_tensor(Access(destination.symbol, ()))
            self._details.append(repr(destination.index))
        elif isinstance(op, tile.ViewOp) and isinstance(load := op.input.owner, tile.LoadOp):
            count, index = self._sliced.get(load.tensor.data, 0), op.index.data
            del properties["index"]
            piece = self.tensors.setdefault(Access(load.tensor.data, index[:count]), len(self.tensors))
            self._details += piece, count, repr(index[count:])
        for name, each in sorted(properties.items()):
            is_size = isinstance(each, NumberAttr | ScalarAttr | ExprAttr)
            (self._sizes if is_size else self._details).append((name, _spelt(each)))

    def _add_dims(self, dims: Iterable[Dim], is_stored: bool) -> None:
        """A view has no tiles of its own."""
        for n, dim in enumerate(reversed(list(dims))):
            tiles = (ceil_div(dim.size, TILE), dim.size % TILE > 0, dim.size == 1) if n < 2 else dim.size
            name = self.loops.setdefault(dim.name, len(self.loops)) if dim.name else -1
            self._form.append((is_stored and tiles, name, dim.is_block and dim.name))
            self._sizes.append(dim.size)

    def _add_tensor(self, tensor: Access, is_whole: bool = True) -> None:
        storage = self._storages[tensor.symbol]
        if is_whole:
            self.tensors.setdefault(tensor, len(self.tensors))
        self._form.append(self._value(tensor.symbol))
        self._add_dims(storage.tensor.dims, is_stored=True)
        self._details += storage.tensor.dtype, storage.layout, storage.memory, storage.row_major

    def _pins(self, answers: Answers, stage: str) -> Hashable:
        numbering, pins = self.numbering(), dict[Key, Hashable]()
        named = {*self.values, *(panel_label(each.symbol) for each in self.tensors)}
        # A stage's own answer comes last, since it overrides one for every stage.
        for key in sorted(answers, key=lambda key: bool(key.stage)):
            if not stage:
                pins[numbering.key(key)] = numbering.answer(answers[key])
            elif key.stage in ("", stage) and (key.kind is Kind.BLOCK or key.name in named or not key.name):
                pins[numbering.key(key._replace(stage=""))] = numbering.answer(answers[key])
        return tuple(sorted(pins.items(), key=lambda pin: pin[0]))


def _as_demanded(stage: tile.StageOp) -> list[Op]:
    """Operands first. The source's order differs between equal stages, which may share a constant."""
    ops: dict[Op, None] = {}

    def add(op: object) -> None:
        if isinstance(op, Op) and op not in ops:
            for value in outer_operands(op):
                add(value.owner)
            ops.update(dict.fromkeys(ops_in(op, Op)))

    for op in stage.body.ops:
        if isinstance(op, tile.StoreOp | tile.LoopOp):
            add(op)
    return list(ops)


def _spelt(attribute: Attribute) -> str:
    """As text, since 0.0 equals -0.0 and a NaN does not equal itself."""
    return repr(getattr(attribute, "data", None))


def _sliced_axes(ops: list[Op]) -> dict[str, int]:
    """For each tensor of which only slices are read, as in `w[3]`, how many batch axes pick them."""
    counts = {op.destination.data.symbol: 0 for op in ops if isinstance(op, tile.StoreOp)}
    for load in (op for op in ops if isinstance(op, tile.LoadOp)):
        for user in users(load.result):
            # An i32 may be looked up, by its place in the whole tensor.
            is_sliced = isinstance(user, tile.ViewOp) and tensor_of(load.result).dtype is not DType.I32
            batch = user.index.data[:-2] if is_sliced and isinstance(user, tile.ViewOp) else ()
            count = next((n for n, expr in enumerate(batch) if expr.constant is None), len(batch))
            counts[load.tensor.data] = min(count, counts.get(load.tensor.data, count))
    return {name: count for name, count in counts.items() if count}
