"""`roll-loops`: a rolled loop becomes scans, or else rounds of stages that leave their state in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, Op, dtype_of, label_of, ops_in, set_label, tensor_of
from tkc.dialects.index import Expr, along
from tkc.dialects.records import Dim, Role, Rounds, Storage, Tensor
from tkc.passes.base import (
    ORDINARY,
    KernelPass,
    block_around,
    erase,
    is_only_multiplied,
    only_multiplies,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    take_ops,
    users,
)
from tkc.passes.tensor.loops.flow import Flow, state_name
from tkc.passes.tensor.loops.scans import is_recurrence, to_scans
from tkc.passes.tensor.loops.whole import WholeLoops


@dataclass(frozen=True)
class RollLoops(KernelPass):
    """A recurrence that works element by element is a scan, in which each core follows its own elements.

    In any other loop each round is cut into stages like a kernel. A carried value `h` is then in two tensors,
    `h.state` and `h.next`, which change places after each round. Products and reductions that do not depend
    on it are done before the loop, for all rounds at once.
    """

    name = "roll-loops"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for loop in reversed([op for op in ops_in(kernel, tile.LoopOp) if op.rolled]):
            if is_recurrence(loop):
                remark(loop, "this loop is a scan, since it works element by element")
                to_scans(loop)
            else:
                _batch_independent_work(loop)
                _Roller(loop).roll()
            remove_dead_values(kernel)


def _batch_independent_work(loop: tile.LoopOp) -> None:
    flow, whole = Flow(loop), WholeLoops(loop, frees_labels=False)
    whole.batch = (Dim(loop.stop.data.offset, loop.variable.data),)
    heavy = [op for op in flow.independent if isinstance(op, tile.MathOp) and op.reduced]
    wanted = {op: behind for op in heavy if all(map(flow.fits_all_rounds, behind := flow.behind([op])))}
    for op in filter(set[Operation]().union(*wanted.values()).__contains__, flow.independent):
        whole.values[op.results[0]] = whole.copy(op, {})
    block_around(loop).insert_ops_before(whole.ops, loop)
    for op in wanted:
        remark(op, f"`{label_of(op)}` does not depend on the loop's state, so it may be done before the loop")
        value, result = whole.new(op.result), tensor_of(op.result)
        index = whole.index_of(value, [*map(along, range(len(result.dims)))], [Expr.of(loop.variable.data)])
        set_label(view := tile.ViewOp(value, index, result).at(op), label_of(op))
        replace_op(op, [view], [view.result])


class _Roller:
    def __init__(self, loop: tile.LoopOp) -> None:
        self.loop, self.kernel = loop, tile.kernel_of(loop)
        self.names = Names([*self.kernel.tensors, *map(label_of, self.kernel.walk())])

    def roll(self) -> None:
        loop, stop, swaps = self.loop, self.loop.stop.data.offset, list[tuple[str, str]]()
        before, loads, stores, after = (list[Operation]() for _ in range(4))
        for n, (carried, last) in enumerate(zip(loop.body.block.args, loop.outputs, strict=True)):
            tensor = self.state_type(carried, last)
            state, next_ = (
                self.declare(f"{state_name(loop, n)}.{each}", tensor) for each in ("state", "next")
            )
            swaps.append(pair := (state, next_))
            loads += self.load(pair[0], tensor, carried)
            after += self.load(pair[stop % 2], tensor, last)
        for first, following, (state, next_) in zip(
            loop.initial, tile.yielded(loop.body), swaps, strict=True
        ):
            before += self.store(first, state)
            stores += self.store(following, next_)
        *work, end = take_ops(loop.body.block)
        end.erase()
        rounds = tile.RoundsOp(Rounds(loop.variable.data, stop, tuple(swaps)), [*loads, *work, *stores]).at(
            loop
        )
        block_around(loop).insert_ops_before([*before, rounds, *after], loop)
        erase(loop)

    def state_type(self, carried: SSAValue, last: SSAValue) -> Tensor:
        """A vector beside stores is a row, as they are, so that one stage can write both."""
        tensor = tensor_of(carried)
        is_narrow = is_only_multiplied(carried) and all(map(self.takes_bf16, users(last)))
        dtype = DType.I32 if tensor.dtype is DType.I32 else DType.BF16 if is_narrow else DType.F32
        padding = max(0, 2 - len(tensor.dims)) * bool(ops_in(self.loop, tile.StoreOp))
        return Tensor(dtype, (Dim(1),) * padding + tensor.dims)

    def takes_bf16(self, user: Operation) -> bool:
        if isinstance(user, tile.StoreOp):
            return self.kernel.tensors[user.destination.data.symbol].type.data.dtype is DType.BF16
        return only_multiplies(user)

    def declare(self, wanted: str, tensor: Tensor) -> str:
        declaration = tile.TensorOp(name := self.names.fresh(wanted), Role.TEMPORARY, Storage(tensor))
        self.kernel.body.block.insert_op_after(declaration.at(self.loop), [*self.kernel.tensors.values()][-1])
        return name

    def load(self, name: str, tensor: Tensor, value: SSAValue) -> list[Op]:
        """Ops whose result takes the place of `value`."""
        set_label(load := tile.LoadOp(name, tensor).at(self.loop), name)
        ops: list[Op] = [load, *self.reshaped(load.result, tensor_of(value).dims, name)]
        value.replace_all_uses_with(ops[-1].results[0])
        _retype_views(ops[-1].results[0])
        return ops

    def store(self, value: SSAValue, name: str) -> list[Op]:
        source, views = producer(value), self.reshaped(value, self.kernel.tensors[name].type.data.dims, name)
        store = tile.StoreOp(views[0].result if views else value, name).at(source or self.loop)
        set_label(store, self.names.fresh(f"{name}.store"))
        if source is not None and ORDINARY in source.attributes:
            store.attributes[ORDINARY] = source.attributes[ORDINARY]
        return [*views, store]

    def reshaped(self, value: SSAValue, dims: tuple[Dim, ...], name: str) -> list[tile.ViewOp]:
        """With more or fewer leading axes of size 1."""
        if not (extra := len(tensor_of(value).dims) - len(dims)):
            return []
        index = [Expr() if n < 0 else along(n) for n in range(-extra, len(dims))]
        view = tile.ViewOp(value, index, Tensor(dtype_of(value), dims)).at(self.loop)
        set_label(view, self.names.fresh(f"{name}.view"))
        return [view]


def _retype_views(value: SSAValue) -> None:
    for view in users(value):
        if isinstance(view, tile.ViewOp) and dtype_of(view.result) is not dtype_of(value):
            retyped = TensorType(replace(tensor_of(view.result), dtype=dtype_of(value)))
            _retype_views(Rewriter.replace_value_with_new_type(view.result, retyped))
