"""A kernel's ops, made ready for each of the ways in which it is cut into stages."""

from __future__ import annotations

from xdsl.ir import Operation

from tkc.base.formats import DType
from tkc.base.placement import Layout
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.attributes import AccessAttr, TensorType
from tkc.dialects.base import label_of, ops_in, set_label, tensor_of
from tkc.dialects.records import Access, Role, Tensor
from tkc.passes.base import (
    block_around,
    erase,
    outer_operands,
    producer,
    users,
)
from tkc.passes.tensor.layouts import Layouts
from tkc.passes.tensor.operands import (
    SUFFIX,
    add_operand,
    is_shared_with_products,
    remove_operand,
)
from tkc.passes.tensor.scatters.order import stored_before_updates
from tkc.passes.tensor.split_reductions import Reduction, Split
from tkc.passes.tensor.ties import ties_of


def read_label(op: tile.ConvertOp) -> str:
    """A value that is rounded to a block float is always stored. This names it as it is read back."""
    return f"{label_of(op)}.read"


def _widened(op: tile.ConvertOp) -> list[Operation]:
    """Spilling a block float that is read back makes a bf16 copy, whose elements can be read one by one."""
    copy = tile.MapOp("copy", [op.result], TensorType(Tensor(DType.BF16, tensor_of(op.result).dims))).at(op)
    set_label(copy, read_label(op))
    return [copy]


def _split(op: Reduction, parts: int) -> list[Operation]:
    split = Split(op, parts)
    split.build()
    return list(split.ops)


class Graph:
    """A kernel to be cut, perhaps in many ways. An op that one cut replaces stays, unused, for the next."""

    def __init__(self, kernel: tile.KernelOp, choices: Choices) -> None:
        self.kernel, self.tensors = kernel, kernel.tensors
        self._replaced: dict[Operation, tuple[int, list[Operation]]] = {}
        self.operand_copies: dict[str, tile.MapOp] = {}
        self._replaceable = [op for op in kernel.work if isinstance(op, Reduction | tile.ConvertOp)]
        self.layouts = Layouts(kernel)
        for store in [op for op in kernel.body.ops if isinstance(op, tile.StoreOp)]:
            self._store_from_loop(store, choices)
        self._survey()

    def _survey(self) -> None:
        work = (op for op in self.kernel.work if not isinstance(op, tile.TensorOp | tile.ParameterOp))
        self.order = {op: n for n, op in enumerate(work)}
        self.operands = {op: outer_operands(op) for op in self.order}
        self.ties, self.layouts = ties_of(self.kernel), Layouts(self.kernel)
        self.outdated = stored_before_updates(self.order)

    def prepare(self, choices: Choices, splits: bool) -> None:
        """Adds the copies that a cut asks for. With `splits`, it also does what `split-reductions` would."""
        has_changed = False
        for op in self._replaceable:
            if isinstance(op, tile.ConvertOp):
                wanted = 1 + choices.peek(Kind.SPILL, read_label(op), False)
            else:
                wanted = choices.peek(Kind.SPLIT, label_of(op), 1) if splits else 1
            if wanted != self._replaced.get(op, (1,))[0]:
                self._replace(op, wanted)
                has_changed = True
        if self._copy_operands(choices) or has_changed:
            self._survey()

    def _copy_operands(self, choices: Choices) -> bool:
        """Whether that changed anything. Only a value that is in memory itself gets a copy."""
        spills = {
            key.name for key, value in choices.schedule.answers.items() if key.kind is Kind.SPILL and value
        }
        asked = {name.removesuffix(SUFFIX) for name in spills if name.endswith(SUFFIX)}
        wanted, before = asked & (spills | self.tensors.keys()), set(self.operand_copies)
        for name in before - wanted:
            remove_operand(self.operand_copies.pop(name))
        for op in self.kernel.work if wanted - before else ():
            name = label_of(op)
            if (
                name in wanted
                and name not in self.operand_copies
                and any(map(is_shared_with_products, op.results))
            ):
                self.operand_copies[name] = add_operand(op)
        return before != self.operand_copies.keys()

    def _replace(self, op: Reduction | tile.ConvertOp, count: int) -> None:
        if op in self._replaced:
            _, ops = self._replaced.pop(op)
            ops[-1].results[0].replace_all_uses_with(op.result)
            for each in reversed(ops):
                erase(each)
        if count > 1:
            ops = _widened(op) if isinstance(op, tile.ConvertOp) else _split(op, count)
            op.result.replace_uses_with_if(ops[-1].results[0], lambda use: use.operation not in ops)
            block_around(op).insert_ops_after(ops, op)
            self._replaced[op] = count, ops

    def _store_from_loop(self, store: tile.StoreOp, choices: Choices) -> None:
        """If an output is just a loop's temporary, make the loop store to the output."""
        load, output = producer(store.value), self.tensors[store.destination.data.symbol]
        if (
            not isinstance(load, tile.LoadOp)
            or output.role.data is not Role.OUTPUT
            or self.layouts.of_vectors(choices).get(output.symbol.data) is Layout.FLAT
            or len(users(store.value)) > 1
        ):
            return
        temporary = self.tensors[load.tensor.data]
        loads = [op for op in ops_in(self.kernel, tile.LoadOp) if op.tensor.data == load.tensor.data]
        states = (pair for op in ops_in(self.kernel, tile.RoundsOp) for pair in op.rounds[0].swaps)
        is_state = any(load.tensor.data in pair for pair in states)
        if temporary.role.data is not Role.TEMPORARY or len(loads) > 1 or is_state:
            return
        for inner in ops_in(self.kernel, tile.StoreOp):
            if inner.destination.data.symbol == load.tensor.data:
                inner.destination = AccessAttr(Access(output.symbol.data, inner.destination.data.index))
        for op in (store, load, self.tensors.pop(load.tensor.data)):
            erase(op)
