"""`partition`: cuts a kernel into stages, each of which becomes one program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import AccessAttr, TensorType
from tkc.dialects.base import dtype_of, label_of, ops_in, set_label, tensor_of
from tkc.dialects.records import Access, Role, Storage, Tensor
from tkc.formats import DType, Precision
from tkc.passes.base import (
    KernelPass,
    erase,
    fresh_name,
    hadamard_operand,
    inherit,
    is_only_multiplied,
    outer_operands,
    producer,
    schedule_of,
    users,
)
from tkc.passes.layouts import natural_layouts, place_tensors
from tkc.passes.ties import ties_of
from tkc.placement import Layout, Memory
from tkc.schedule import Choices, Kind

_MOST_STORES = 6
"""Outputs of one stage. Each needs its own buffers."""


@dataclass(frozen=True)
class Partition(KernelPass):
    """Each spilled value, each loop of the source, and each set of like outputs gets a stage. Spilled values
    of one shape share a stage if they would otherwise both compute some product or reduction.

    A stage holds its own copy of every op between the tensors that it loads and those that it stores.
    """

    name = "partition"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        partition(kernel, Choices(schedule_of(kernel)))


@dataclass(eq=False)
class _Stage:
    name: str
    stores: list[tuple[SSAValue, str, Operation]] = field(
        default_factory=list[tuple[SSAValue, str, Operation]]
    )
    """Each value, its tensor, and where in the source that comes from."""
    loop: tile.LoopOp | None = None


def partition(kernel: tile.KernelOp, choices: Choices) -> None:
    if any(isinstance(op, tile.StageOp | tile.ProgramOp) for op in kernel.body.ops):
        return
    _widen_block_floats(kernel, choices)
    work = [op for op in kernel.body.ops if not isinstance(op, tile.TensorOp | tile.ParameterOp)]
    _Partitioner(kernel, choices).run(work)
    for op in reversed(work):
        if op.parent is not None:
            erase(op)
    place_tensors(kernel, choices)


def _read_label(op: tile.ConvertOp) -> str:
    """A value that is rounded to a block float is always stored. This names it as it is read back."""
    return f"{label_of(op)}.read"


def _widen_block_floats(kernel: tile.KernelOp, choices: Choices) -> None:
    """Spilling a block float that is read back makes a bf16 copy, whose elements can be read one by one."""
    for op in list(kernel.body.ops):
        if isinstance(op, tile.ConvertOp) and choices.peek(Kind.SPILL, _read_label(op), False):
            wide = TensorType(Tensor(DType.BF16, tensor_of(op.result).dims))
            copy = tile.MapOp("copy", [op.result], wide).at(op)
            set_label(copy, _read_label(op))
            op.result.replace_uses_with_if(copy.result, lambda use, copy=copy: use.operation is not copy)
            kernel.body.block.insert_op_after(copy, op)


class _Partitioner:
    def __init__(self, kernel: tile.KernelOp, choices: Choices) -> None:
        self.kernel, self.choices = kernel, choices
        self.tensors = kernel.tensors
        self.spilled: dict[SSAValue, str] = {}
        self.ties = ties_of(kernel)
        self.order = {op: n for n, op in enumerate(kernel.body.ops)}
        written = [t for t in self.tensors.values() if t.role.data in (Role.OUTPUT, Role.INOUT)]
        self.wants_f32 = any(tensor.type.data.dtype.is_32_bit for tensor in written)

    def run(self, work: list[Operation]) -> None:
        stages: list[_Stage] = []
        finals = [op for op in work if isinstance(op, tile.StoreOp) and not self.store_from_loop(op)]
        for op in work:
            if isinstance(op, tile.LoopOp):
                stages.append(self.loop_stage(op))
            elif op.results and self.is_spilled(op):
                name = self.temporary(op.results[0], label_of(op) or "value")
                stage = self.take_sibling(op, stages) or _Stage(name)
                stage.stores.append((op.results[0], name, op))
                stages.append(stage)
        stages += self.output_stages(finals)
        names: set[str] = set()
        for stage in stages:
            stage.name = fresh_name(stage.name, names)
            names.add(stage.name)
            self.kernel.body.block.add_op(self.build(stage))

    def take_sibling(self, op: Operation, stages: list[_Stage]) -> _Stage | None:
        """Remove and return a stage that can store `op` too, and whose products or reductions it needs."""
        shape = tensor_of(op.results[0]).shape
        if len(shape) < 2 or isinstance(op, tile.ConvertOp):
            return None
        later = self.sources(list(op.operands))
        shared = {each for each in later if isinstance(each, tile.MatmulOp | tile.ReduceOp)}
        later.add(op)
        for stage in takewhile(lambda stage: shared and stage.loop is None, stages[::-1]):
            roots = [root for _, _, root in stage.stores]
            own = self.sources([value for root in roots for value in root.operands])
            is_alike = tensor_of(roots[0].results[0]).shape == shape and not isinstance(
                roots[0], tile.ConvertOp
            )
            is_needed_sooner = any(later.intersection(users(root.results[0])) for root in roots)
            if is_alike and shared & own and not is_needed_sooner and len(roots) < _MOST_STORES:
                stages.remove(stage)
                return stage
            later |= own.union(roots)
        return None

    def is_spilled(self, op: Operation) -> bool:
        if isinstance(op, tile.ConvertOp):
            # Only the packer can round to a block float, and it rounds along the rows as they are stored.
            return not all(self.rounds_alike(op, user) for user in users(op.result))
        label = label_of(op)
        is_streamed = self.choices.peek(Kind.PLACE, label, Memory()).is_stream and label not in self.tensors
        if not self.choices.peek(Kind.SPILL, label, is_streamed) or op.results[0].first_use is None:
            return op in self.ties.stored
        return self.choices.ask(Kind.SPILL, label, is_streamed)

    def rounds_alike(self, op: Operation, user: Operation) -> bool:
        if not isinstance(user, tile.StoreOp) or user.parent is not op.parent:
            return False
        return self.tensors[user.destination.data.symbol].type.data.dtype is dtype_of(op.results[0])

    def store_from_loop(self, store: tile.StoreOp) -> bool:
        """If an output is just a loop's temporary, make the loop store to the output."""
        load, output = producer(store.value), self.tensors[store.destination.data.symbol]
        if (
            not isinstance(load, tile.LoadOp)
            or output.role.data is not Role.OUTPUT
            or self.layout_of(store) is Layout.FLAT
            or len(users(store.value)) > 1
        ):
            return False
        temporary = self.tensors[load.tensor.data]
        loads = [op for op in ops_in(self.kernel, tile.LoadOp) if op.tensor.data == load.tensor.data]
        if temporary.role.data is not Role.TEMPORARY or len(loads) > 1:
            return False
        for inner in ops_in(self.kernel, tile.StoreOp):
            if inner.destination.data.symbol == load.tensor.data:
                inner.destination = AccessAttr(Access(output.symbol.data, inner.destination.data.index))
        erase(store)
        erase(self.tensors.pop(load.tensor.data))
        return True

    def loop_stage(self, loop: tile.LoopOp) -> _Stage:
        results = [value for value in loop.outputs if value.first_use is not None]
        wanted = label_of(loop) or loop.variable.data
        stores = [(value, self.temporary(value, wanted), loop) for value in results]
        names = [op.destination.data.symbol for op in ops_in(loop, tile.StoreOp)] + [
            name for _, name, _ in stores
        ]
        return _Stage(names[0] if names else wanted, list(stores), loop)

    def temporary(self, value: SSAValue, wanted: str) -> str:
        self.spilled[value] = self.declare(
            wanted, Tensor(self.spill_format(value), tensor_of(value).dims), value
        )
        return self.spilled[value]

    def declare(self, wanted: str, tensor: Tensor, value: SSAValue) -> str:
        name = fresh_name(wanted, self.tensors.keys() | self.kernel.parameters.keys())
        declaration = tile.TensorOp(name, Role.TEMPORARY, Storage(tensor)).at(producer(value))
        self.kernel.body.block.insert_op_after(declaration, [*self.tensors.values()][-1])
        self.tensors[name] = declaration
        return name

    def spill_format(self, value: SSAValue) -> DType:
        dtype, precision = dtype_of(value), self.kernel.precision.data
        if dtype.is_block_float and not isinstance(value.owner, tile.ConvertOp):
            return DType.BF16
        if dtype is not DType.F32 or self.wants_f32 or precision is Precision.EXACT:
            return dtype
        may_round = precision is Precision.FAST and value.owner not in self.ties.unrounded
        return DType.BF16 if may_round or is_only_multiplied(value) else dtype

    def output_stages(self, stores: list[tile.StoreOp]) -> list[_Stage]:
        groups: list[list[tile.StoreOp]] = []
        sources = {store: self.sources([store.value]) for store in stores}
        for store in stores:
            for group in groups:
                alike = (
                    tensor_of(group[0].value).shape == tensor_of(store.value).shape
                    and len(group) < _MOST_STORES
                )
                is_related = any(sources[other] & sources[store] for other in group)
                if alike and is_related and self.layout_of(group[0]) == self.layout_of(store):
                    group.append(store)
                    break
            else:
                groups.append([store])
        stages, copies = list[_Stage](), list[_Stage]()
        for n, group in enumerate(groups):
            later = {op for other in groups[n + 1 :] for store in other for op in sources[store]}
            stage = _Stage(group[0].destination.data.symbol)
            for store in group:
                name = store.destination.data.symbol
                if not self.can_overwrite(store, group, later):
                    name, copy = self.by_way_of_temporary(store)
                    copies.append(copy)
                stage.stores.append((store.value, name, store))
            stages.append(stage)
        return stages + copies

    def layout_of(self, store: tile.StoreOp) -> Layout | None:
        """Only vectors can differ in the tiles that they are made of."""
        if len(tensor_of(store.value).dims) != 1:
            return None
        name = store.destination.data.symbol
        return self.choices.peek(Kind.LAYOUT, name, natural_layouts(self.kernel, self.choices)[name])

    def by_way_of_temporary(self, store: tile.StoreOp) -> tuple[str, _Stage]:
        target = store.destination.data.symbol
        tensor = self.tensors[target].type.data
        name = self.declare(f"{target}.new", tensor, store.value)
        load = tile.LoadOp(name, tensor).at(store)
        set_label(load, name)
        return name, _Stage(f"{target}.copy", [(load.result, target, store)])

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
        for op in sorted(ops, key=self.order.__getitem__):
            if any(value.owner in reached for value in op.operands):
                # A fast transform reads all of a row before it gives any of it.
                is_row_wise = hadamard_operand(op) == 1 and ops.issuperset(_views_down_from(op.operands[1]))
                is_stored_into = isinstance(op, tile.InsertOp) and op.piece.owner not in reached
                is_in_step = isinstance(op, tile.MapOp) or is_row_wise or is_stored_into
                if not is_in_step or tensor_of(op.results[0]).shape != shape:
                    return False
                reached.add(op)
        return store.value.owner in reached

    def sources(self, values: list[SSAValue]) -> set[Operation]:
        """The ops that compute `values` from what is in memory."""
        found: set[Operation] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            op = producer(value)
            if op is not None and op not in found and value not in self.spilled:
                found.add(op)
                pending += op.operands
        return found

    def build(self, stage: _Stage) -> tile.StageOp:
        own = [value for value, name, _ in stage.stores if self.spilled.get(value) == name]
        roots = [stage.loop] if stage.loop else [op for op in map(producer, own) if op is not None]
        wanted = [value for root in roots for value in outer_operands(root)]
        wanted += [value for value, _, _ in stage.stores if value not in own]
        ops = sorted(self.sources(wanted) | set(roots), key=lambda op: self.order.get(op, 0))
        body: list[Operation] = []
        mapping: dict[SSAValue, SSAValue] = {}

        def fetch(value: SSAValue) -> SSAValue:
            if value not in mapping:
                name = self.spilled[value]
                load = tile.LoadOp(name, self.tensors[name].type.data).at(producer(value))
                set_label(load, _read_label(value.owner) if isinstance(value.owner, tile.ConvertOp) else name)
                body.append(load)
                mapping[value] = load.result
            return mapping[value]

        for op in ops:
            for value in outer_operands(op):
                fetch(value)
            body.append(op.clone(mapping))
        for value, name, origin in stage.stores:
            stored = _unrounded(fetch(value), self.tensors[name].type.data.dtype)
            body.append(inherit(tile.StoreOp(stored, name), origin))
        built = tile.StageOp(stage.name, body).at(stage.loop or stage.stores[0][2])
        _tidy(built)
        return built


def _views_down_from(value: SSAValue) -> Iterator[Operation | None]:
    yield (op := producer(value))
    if isinstance(op, tile.ViewOp):
        yield from _views_down_from(op.input)


def _unrounded(value: SSAValue, dtype: DType) -> SSAValue:
    """`value` without a last rounding that storing it as `dtype` would repeat."""
    op = producer(value)
    if isinstance(op, tile.ConvertOp) and dtype_of(value) is dtype:
        return op.input
    if isinstance(op, tile.MapOp) and op.function.name == "round_bf16" and dtype is DType.BF16:
        return op.inputs[0]
    return value


def _tidy(stage: tile.StageOp) -> None:
    """Drop what `_unrounded` left behind, and give views the format that their input now has."""
    for op in list(stage.walk(reverse=True)):
        if isinstance(op, tile.ConvertOp | tile.MapOp) and op.result.first_use is None:
            erase(op)
    for view in ops_in(stage, tile.ViewOp):
        if dtype_of(view.input) is not dtype_of(view.result):
            retyped = Tensor(dtype_of(view.input), tensor_of(view.result).dims)
            new = inherit(tile.ViewOp(view.input, view.index.data, retyped), view)
            assert view.parent is not None
            view.parent.insert_op_before(new, view)
            view.result.replace_all_uses_with(new.results[0])
            erase(view)
