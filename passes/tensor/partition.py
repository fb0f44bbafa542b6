"""`partition`: cuts a kernel into stages, each of which becomes one program."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from tkc.base.placement import Layout, Memory
from tkc.base.schedule import Choices, Key, Kind
from tkc.dialects import tile
from tkc.dialects.base import Names, dtype_of, label_of, ops_in, reached, set_label, tensor_of
from tkc.dialects.records import Role, Rounds, Tensor
from tkc.passes.base import (
    PIECE,
    RUNNING,
    TAKES_SCORES,
    WITH_POSITIONS,
    KernelPass,
    erase,
    inherit,
    outer_operands,
    producer,
    replace_op,
    schedule_of,
    tables_of,
    tensors_of,
    users,
)
from tkc.passes.tensor.cut_graph import Graph, read_label
from tkc.passes.tensor.one_read import same_pass
from tkc.passes.tensor.operands import (
    may_round_operands,
)
from tkc.passes.tensor.spill_formats import spill_format, tidy, unrounded
from tkc.passes.tensor.split_reductions import Reduction

_DRAM = Memory()
_MOST_STORES = 6
"""Outputs of one stage. Each needs its own buffers."""
_FURTHEST_SIBLING = 64
"""Stages back. Looking further would make a deep model's cuts take quadratic time."""


@dataclass(frozen=True)
class Partition(KernelPass):
    """Each spilled value, each loop of the source, and each set of like outputs gets a stage. Spilled values
    of one shape share a stage if they would otherwise both compute some product or reduction, or reduce
    the same tensor. The body of a `tile.rounds` is cut in the same way, into stages that take turns.

    A stage holds its own copy of every op between the tensors that it loads and those that it stores.
    """

    name = "partition"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        partition(kernel, Choices(schedule_of(kernel)))


@dataclass(eq=False)
class Part:
    """A stage that is not built yet."""

    name: str
    stores: list[tuple[SSAValue, str, Operation]]
    """Each value, its tensor, and where in the source that comes from."""
    loop: tile.LoopOp | None = None
    ops: set[Operation] = field(default_factory=set[Operation])
    """All that it computes or loads, but for the spilled values that it reads back."""
    rounds: tuple[Rounds, ...] = ()
    changing: Collection[str] = ()
    """The tensors that the innermost of those write."""

    def add(self, value: SSAValue, tensor: str, origin: Operation, ops: set[Operation]) -> None:
        """The widest value comes first, since its axes are the stage's loops."""
        self.stores.append((value, tensor, origin))
        self.stores.sort(key=lambda store: -math.prod(tensor_of(store[0]).shape))
        self.ops |= ops

    @property
    def is_update(self) -> bool:
        return any(isinstance(origin, tile.ScatterOp) for _, _, origin in self.stores)


def partition(kernel: tile.KernelOp, choices: Choices) -> None:
    if any(isinstance(op, tile.StageOp | tile.ProgramOp) for op in kernel.body.ops):
        return
    cut = Cut(Graph(kernel, choices), choices, splits=False)
    stages, old = [cut.build(part) for part in cut.parts], kernel.tensors
    for op in reversed(list(kernel.body.ops)):
        if not isinstance(op, tile.TensorOp | tile.ParameterOp):
            erase(op)
    new = [cut.declaration(name) for name in cut.storages if name not in old]
    kernel.body.block.insert_ops_after(new, [*old.values()][-1])
    for name, op in old.items():
        replace_op(op, [cut.declaration(name)])
    kernel.body.block.add_ops(stages)


class Cut:
    """One way to cut a kernel: its stages, and how each tensor is stored."""

    def __init__(self, graph: Graph, choices: Choices, splits: bool = True) -> None:
        graph.prepare(choices, splits)
        self.graph, self.choices = graph, choices
        self.types = {name: op.type.data for name, op in graph.tensors.items()}
        self.arguments = {name for name, op in graph.tensors.items() if op.role.data is not Role.TEMPORARY}
        self.spilled: dict[SSAValue, str] = {}
        self._tensors: dict[Part, list[str]] = {}
        self._origins: dict[str, Operation | None] = dict(graph.tensors)
        self._names = Names([*self.types, *graph.kernel.parameters])
        self._may_round = may_round_operands(graph.kernel)
        loops = (op for op in graph.order if isinstance(op, tile.RoundsOp))
        self.twins = {second: first for op in loops for first, second in op.rounds[0].swaps}
        """Each tensor that a round leaves its state in, and the one that it takes it from."""
        self.parts, names = self._parts(graph.kernel.body.block, ()), Names()
        for part in self.parts:
            part.name = names.fresh(part.name)
        own = {name: tensor for name, tensor in self.types.items() if name not in self.twins}
        storages = graph.layouts.storages(own, self.spilled, choices)
        self.storages = {name: storages[self.twins.get(name, name)] for name in self.types}

    @property
    def stored_labels(self) -> set[str]:
        """The values in temporaries, and those temporaries whose names no other value has."""
        computed = {label_of(op) for op in self.graph.order if isinstance(op, tile.MathOp)}
        temporaries = self.types.keys() - self.arguments - computed
        return {label_of(op) for op in map(producer, self.spilled) if op} | temporaries

    def _parts(self, block: Block, rounds: tuple[Rounds, ...]) -> list[Part]:
        """An argument is stored last, and a temporary before it is loaded."""
        done, parts, computed, stores = list[Part](), list[Part](), set[Operation](), list[tile.StoreOp]()
        for op in block.ops:
            if due := [each for each in stores if self.must_precede(each, op)]:
                done, parts = [*done, *parts, *self.output_stages(due)], []
                stores = [each for each in stores if each not in due]
            if isinstance(op, tile.StoreOp):
                stores += [op] * (self.spilled.get(op.value) != op.destination.data.symbol)
            elif isinstance(op, tile.RoundsOp):
                done, parts = [*done, *parts, *self._parts(op.body.block, rounds + op.rounds)], []
            elif isinstance(op, tile.LoopOp):
                parts.append(self.loop_stage(op))
            elif isinstance(op, tile.ScatterOp):
                done, parts = [*done, *parts, *self.update_stages(op)], []
            elif op.results and self.is_spilled(op):
                ops, name = self.sources(op.operands), self.temporary(op.results[0], label_of(op) or "value")
                reader = self.maker_of_copied(op, parts) or same_pass(op, ops, self.spilled, parts)
                if reader and len(reader.stores) < _MOST_STORES and not self.choices.schedule.has_stage(name):
                    reader.add(op.results[0], name, op, {op, *ops})
                    continue
                part = self.take_sibling(op, ops, ops & computed, parts) or Part(name, [])
                part.stores.append((op.results[0], name, op))
                part.ops |= {op, *ops}
                parts.append(part)
                computed.update(each for each in ops if isinstance(each, Reduction))
        if any(TAKES_SCORES in op.attributes for part in parts for op in part.ops):
            stores = [store for store in stores if not self.joins_a_pass(store, parts)]
        done += parts
        done += self.output_stages([each for each in stores if not self.joins_maker(each, done)])
        written = {name for part in done for _, name, _ in part.stores}
        written |= {self.twins[name] for name in written & self.twins.keys()}
        for part in done if rounds else ():
            part.rounds, part.changing = part.rounds or rounds, part.changing or written
        return done

    def joins_a_pass(self, store: tile.StoreOp, parts: list[Part]) -> bool:
        """An output is stored by the stage that goes through its scores anyway."""
        op, name = producer(store.value), store.destination.data.symbol
        is_output = self.graph.tensors[name].role.data is Role.OUTPUT and store.value not in self.spilled
        if op is None or not is_output:
            return False
        ops = self.sources([store.value])
        part = (
            same_pass(op, ops, self.spilled, parts)
            if any(TAKES_SCORES in each.attributes for each in ops)
            else None
        )
        if part is None or len(part.stores) >= _MOST_STORES or self.choices.schedule.has_stage(name):
            return False
        part.add(store.value, name, store, ops)
        return True

    def maker_of_copied(self, op: Operation, parts: list[Part]) -> Part | None:
        """The stage that stores a value also stores its copy for the products, or its next piece."""
        if PIECE in op.attributes:
            rest, last = producer(op.operands[0]), parts[-1:]
            heads = [
                origin.results[0]
                for part in last
                for _, _, origin in part.stores
                if PIECE in origin.attributes
            ]
            return last[0] if rest is not None and any(each in heads for each in rest.operands) else None
        makers = parts if op in self.graph.operand_copies.values() else ()
        return next(
            (p for p in makers if not p.loop and any(v is op.operands[0] for v, _, _ in p.stores)), None
        )

    def joins_maker(self, store: tile.StoreOp, parts: list[Part]) -> bool:
        """Adds an output to the stage that spills its value, so that no stage only copies it."""
        name, tensor = store.destination.data.symbol, tensor_of(store.value)
        is_whole = len(tensor.dims) > 1 and tensor.shape == self.types[name].shape
        is_free = self.graph.tensors[name].role.data is Role.OUTPUT and not self.choices.schedule.has_stage(
            name
        )
        if not (is_whole and is_free and isinstance(store.parent_op(), tile.KernelOp)):
            return False
        for part in parts:
            values = [value for value, _, _ in part.stores]
            is_alike = all(
                tensor_of(v).shape == tensor.shape and not dtype_of(v).is_block_float for v in values
            )
            if store.value in values and is_alike and not part.loop and len(values) < _MOST_STORES:
                part.stores.append((store.value, name, store))
                return True
        return False

    def must_precede(self, store: tile.StoreOp, op: Operation) -> bool:
        name = store.destination.data.symbol
        is_loaded = isinstance(op, tile.RoundsOp) or (isinstance(op, tile.LoadOp) and op.tensor.data == name)
        return name not in self.arguments and (is_loaded or name in tables_of(op))

    def take_sibling(
        self, op: Operation, ops: set[Operation], shared: set[Operation], parts: list[Part]
    ) -> Part | None:
        """Remove and return a stage that can store `op` too, and has one of the `shared` reductions."""
        shape, later = tensor_of(op.results[0]).shape, {op, *ops}
        if not shared or len(shape) < 2 or isinstance(op, tile.ConvertOp):
            return None
        for part in takewhile(lambda part: part.loop is None, parts[::-1][:_FURTHEST_SIBLING]):
            roots = [root for _, _, root in part.stores]
            is_alike = tensor_of(roots[0].results[0]).shape == shape and not isinstance(
                roots[0], tile.ConvertOp
            )
            is_needed_sooner = any(later.intersection(users(root.results[0])) for root in roots)
            if is_alike and shared & part.ops and not is_needed_sooner and len(roots) < _MOST_STORES:
                parts.remove(part)
                return part
            later |= part.ops
        return None

    def is_spilled(self, op: Operation) -> bool:
        if isinstance(op, tile.ConvertOp):
            # Only the packer can round to a block float, and it rounds along the rows as they are stored.
            return op in self.graph.outdated or not all(
                self.rounds_alike(op, user) for user in users(op.result)
            )
        if op in self.graph.outdated:
            return True
        if RUNNING in op.attributes:
            return False
        label = label_of(op)
        is_streamed = self.choices.peek(Kind.PLACE, label, _DRAM).is_stream and label not in self.types
        is_asked = self.choices.peek(Kind.SPILL, label, is_streamed) and op.results[0].first_use is not None
        return self.choices.ask(Kind.SPILL, label, is_streamed) if is_asked else op in self.graph.ties.stored

    def rounds_alike(self, op: Operation, user: Operation) -> bool:
        if not isinstance(user, tile.StoreOp) or user.parent is not op.parent:
            return False
        return self.types[user.destination.data.symbol].dtype is dtype_of(op.results[0])

    def loop_stage(self, loop: tile.LoopOp) -> Part:
        ops, wanted = {loop, *self.sources(self.graph.operands[loop])}, label_of(loop) or loop.variable.data
        stores = [(v, self.temporary(v, wanted), loop) for v in loop.outputs if v.first_use is not None]
        names = [op.destination.data.symbol for op in ops_in(loop, tile.StoreOp)]
        return Part([*names, *(name for _, name, _ in stores), wanted][0], list(stores), loop, ops)

    def update_stages(self, op: tile.ScatterOp) -> list[Part]:
        """It is stored where its base is. If that is read after the next update, it is also copied."""
        assert op.tensor is not None
        name = op.tensor.data
        stages = [Part(name, [(op.result, name, op)], ops={op, *self.sources(op.operands)})]
        self.spilled[op.result] = name
        if op in self.graph.outdated:
            load = tile.LoadOp(name, self.types[name]).at(op)
            set_label(load, name)
            self.spilled[op.result] = copy = self.declare(f"{name}.old", self.types[name], op.result)
            stages.append(Part(copy, [(load.result, copy, op)], ops={load}))
        return stages

    def temporary(self, value: SSAValue, wanted: str) -> str:
        """The next round's state is in memory anyway."""
        tensor = Tensor(spill_format(value, self.graph, self._may_round), tensor_of(value).dims)
        stores = (
            op for op in users(value) if isinstance(op, tile.StoreOp) and op.parent is value.owner.parent
        )
        states = (name for op in stores if (name := op.destination.data.symbol) in self.twins)
        alike = (name for name in states if self.types[name].dtype in (tensor.dtype, dtype_of(value)))
        self.spilled[value] = next(alike, None) or self.declare(wanted, tensor, value)
        return self.spilled[value]

    def declare(self, wanted: str, tensor: Tensor, value: SSAValue) -> str:
        name = self._names.fresh(wanted)
        self.types[name], self._origins[name] = tensor, producer(value)
        return name

    def declaration(self, name: str) -> tile.TensorOp:
        old = self.graph.tensors.get(name)
        role, is_const = (Role.TEMPORARY, False) if old is None else (old.role.data, old.is_const)
        return tile.TensorOp(name, role, self.storages[name], is_const).at(self._origins[name])

    def output_stages(self, stores: list[tile.StoreOp]) -> list[Part]:
        groups: list[list[tile.StoreOp]] = []
        sources = {store: self.sources([store.value]) for store in stores}
        for store in stores:
            for group in groups:
                alike = (
                    tensor_of(group[0].value).shape == tensor_of(store.value).shape
                    and len(group) < _MOST_STORES
                )
                is_related = alike and any(sources[other] & sources[store] for other in group)
                if is_related and self.layout_of(group[0]) == self.layout_of(store):
                    group.append(store)
                    break
            else:
                groups.append([store])
        stages, copies = list[Part](), list[Part]()
        for n, group in enumerate(groups):
            later = {op for other in groups[n + 1 :] for store in other for op in sources[store]}
            stage = Part(group[0].destination.data.symbol, [])
            for store in group:
                name = store.destination.data.symbol
                if not self.can_overwrite(store, group, later):
                    name, copy = self.by_way_of_temporary(store)
                    copies.append(copy)
                stage.stores.append((store.value, name, store))
                stage.ops |= sources[store]
            stages.append(stage)
        return stages + copies

    def layout_of(self, store: tile.StoreOp) -> Layout | None:
        return self._vector_layouts.get(store.destination.data.symbol)

    @cached_property
    def _vector_layouts(self) -> dict[str, Layout]:
        return self.graph.layouts.of_vectors(self.choices)

    def by_way_of_temporary(self, store: tile.StoreOp) -> tuple[str, Part]:
        target = store.destination.data.symbol
        name = self.declare(f"{target}.new", self.types[target], store.value)
        load = tile.LoadOp(name, self.types[target]).at(store)
        set_label(load, name)
        return name, Part(f"{target}.copy", [(load.result, target, store)], ops={load})

    def can_overwrite(self, store: tile.StoreOp, group: list[tile.StoreOp], later: set[Operation]) -> bool:
        """Whether each tile of an `inout` tensor is certain to have been read before it is stored."""
        name = store.destination.data.symbol

        def loads(ops: set[Operation]) -> list[tile.LoadOp]:
            return [op for op in ops if isinstance(op, tile.LoadOp) and op.tensor.data == name]

        ops = self.sources([other.value for other in group])
        if loads(later) or not loads(ops):
            return not loads(later)
        shape = tensor_of(store.value).shape
        reached: set[Operation] = set(loads(ops))
        for op in sorted(ops, key=self.graph.order.__getitem__):
            if any(value.owner in reached for value in op.operands):
                is_row_wise = isinstance(op, tile.MathOp) and op.takes_whole_rows
                is_row_wise = is_row_wise and ops.issuperset(_views_down_from(op.operands[1]))
                is_stored_into = isinstance(op, tile.InsertOp) and op.piece.owner not in reached
                is_in_step = isinstance(op, tile.MapOp) or is_row_wise or is_stored_into
                if not is_in_step or tensor_of(op.results[0]).shape != shape:
                    return False
                reached.add(op)
        return store.value.owner in reached

    def sources(self, values: Iterable[SSAValue]) -> set[Operation]:
        """The ops that compute `values` from what is in memory."""

        def makers(values: Iterable[SSAValue]) -> Iterator[Operation]:
            return filter(None, (producer(value) for value in values if value not in self.spilled))

        return reached(makers(values), lambda op: makers(self.graph.operands[op]))

    def tensors_of(self, part: Part) -> list[str]:
        if part not in self._tensors:
            self._tensors[part] = self._find_tensors(part)
        return self._tensors[part]

    def _find_tensors(self, part: Part) -> list[str]:
        ops = sorted(part.ops, key=lambda op: self.graph.order.get(op, 0))
        names = [name for _, name, _ in part.stores]
        names += [self.spilled[value] for value in self._values_of(part, ops) if value in self.spilled]
        users = tile.LoadOp | WITH_POSITIONS
        return names + [name for op in ops if isinstance(op, users) for name in tensors_of(op)]

    def _values_of(self, part: Part, ops: Iterable[Operation]) -> tuple[SSAValue, ...]:
        return *(v for op in ops for v in self.graph.operands.get(op, ())), *(v for v, _, _ in part.stores)

    def identity(self, part: Part) -> Hashable:
        """Equal for two cuts of one graph only if they would build the same stage, on the same tensors."""
        ops = tuple(sorted(part.ops, key=lambda op: self.graph.order.get(op, 0)))
        storages = tuple((name, self.storages[name]) for name in self.tensors_of(part))
        return part.name, part.rounds, ops, self._values_of(part, ops), storages

    def move(self, places: Mapping[str, Memory]) -> None:
        """As if the schedule had given these temporaries those places."""
        self.choices.made |= {Key("", Kind.PLACE, name): memory for name, memory in places.items()}
        for name, storage in self.storages.items():
            if (memory := places.get(self.twins.get(name, name))) is not None:
                self.storages[name] = replace(storage, memory=memory)

    def build(self, stage: Part) -> tile.StageOp:
        ops = sorted(stage.ops, key=lambda op: self.graph.order.get(op, 0))
        body: list[Operation] = []
        mapping: dict[SSAValue, SSAValue] = {}

        def fetch(value: SSAValue) -> SSAValue:
            if value not in mapping:
                name = self.spilled[value]
                load = tile.LoadOp(name, self.types[name]).at(producer(value))
                set_label(load, read_label(value.owner) if isinstance(value.owner, tile.ConvertOp) else name)
                if isinstance(value.owner, tile.MapOp) and PIECE in value.owner.attributes:
                    load.attributes[PIECE] = UnitAttr()
                body.append(load)
                mapping[value] = load.result
            return mapping[value]

        for op in ops:
            for value in outer_operands(op):
                fetch(value)
            body.append(op.clone(mapping))
        for value, name, origin in stage.stores:
            stored = unrounded(fetch(value), self.types[name].dtype)
            starts = origin.destination.data.index if isinstance(origin, tile.StoreOp) else None
            body.append(inherit(tile.StoreOp(stored, name, starts), origin))
        built = tile.StageOp(stage.name, body, stage.rounds).at(stage.loop or stage.stores[0][2])
        for load in ops_in(built, tile.LoadOp) if stage.rounds else ():
            load.changing = UnitAttr() if load.tensor.data in stage.changing else None
        tidy(built)
        return built


def _views_down_from(value: SSAValue) -> Iterator[Operation | None]:
    yield (op := producer(value))
    if isinstance(op, tile.ViewOp):
        yield from _views_down_from(op.input)
