"""Turns a nest of the source's loops into ops on whole tensors, which can be cut into stages anywhere.

A loop over `blocks` gives one block, as long as its axis. A loop that counts and carries nothing becomes a
leading axis of the values inside it. Any other loop is unrolled, unless it is to stay `rolled`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import dropwhile

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import ExprAttr, IndexAttr, TensorType
from tkc.dialects.base import Op, dtype_of, fresh_name, label_of, ops_in, set_label, tensor_of, variables_of
from tkc.dialects.index import Expr, Ranges, along, axis, stop_of
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import aligned
from tkc.passes.base import erase, inherit, replace_op

Numbers = Mapping[str, int]


def copies_of_body(loop: tile.LoopOp, rolled: Collection[str], ranges: Ranges) -> int:
    """At most, once the nest is gone."""
    most, name = max(1, loop.stop.data.bounds(ranges)[1]), loop.variable.data
    ranges = {**ranges, name: (0, most - 1), stop_of(name): (1, most)}
    inner = sum(copies_of_body(op, rolled, ranges) for op in loop.body.ops if isinstance(op, tile.LoopOp))
    is_unrolled = loop.blocks is None and not _becomes_axis(loop) and name not in rolled
    return max(1, inner) * (most if is_unrolled else 1)


def to_whole_tensors(nest: tile.LoopOp, rolled: Collection[str]) -> None:
    """`rolled` has the variables of the loops that stay."""
    whole = WholeLoops(nest, rolled)
    whole.replace_nest(whole.loop(nest, {}))


def sets_a_length(loop: tile.LoopOp) -> bool:
    return any(loop.variable.data in inner.stop.data.variables for inner in ops_in(loop, tile.LoopOp))


def _becomes_axis(loop: tile.LoopOp) -> bool:
    return loop.blocks is None and not loop.initial and not sets_a_length(loop)


def _axes(first: int, count: int) -> list[Expr]:
    return [Expr.of(axis(first + n)) for n in range(count)]


def _changes_nothing(value: SSAValue, index: Attribute, result: TensorType) -> bool:
    dims = result.data.dims
    return value.type == result and index == IndexAttr(aligned(dims, len(dims)))


class WholeLoops:
    def __init__(self, nest: tile.LoopOp, rolled: Collection[str] = (), frees_labels: bool = True) -> None:
        """It `frees_labels` for the copies to take, if the nest is about to go."""
        self.nest, self.rolled, kernel = nest, rolled, tile.kernel_of(nest)
        self.tensors = kernel.tensors
        self.labels = {label_of(op) for op in kernel.walk() if not (frees_labels and nest.is_ancestor(op))}
        self.ops: list[Operation] = []
        self.values: dict[SSAValue, SSAValue] = {}
        self.batch: tuple[Dim, ...] = ()
        """The enclosing loops that have become axes, named after their variables."""
        self.batched: dict[SSAValue, int] = {}
        """How many of those axes each new value has."""
        self.stored: dict[str, SSAValue] = {}
        """What each temporary that the nest stores to would hold."""

    def replace_nest(self, results: Sequence[SSAValue]) -> None:
        kernel = tile.kernel_of(self.nest)
        replace_op(self.nest, self.ops, results)
        for load in ops_in(kernel, tile.LoadOp):
            if load.tensor.data in self.stored:
                replace_op(load, [], [self.stored[load.tensor.data]])
        for name in self.stored:
            erase(self.tensors[name])

    def new(self, value: SSAValue) -> SSAValue:
        return self.values.get(value, value)

    def loop(self, loop: tile.LoopOp, numbers: Numbers) -> list[SSAValue]:
        name, stop = loop.variable.data, loop.stop.data.substitute(numbers).offset
        if stop > 1 and _becomes_axis(loop):
            self.batch += (Dim(stop, name),)
            self.body(loop.body.block, numbers)
            self.batch = self.batch[:-1]
            return []
        if stop > 1 and name in self.rolled:
            return self.rolled_loop(loop, stop, numbers)
        carried = [self.new(value) for value in loop.initial]
        for start in range(stop if loop.blocks is None else min(stop, 1)):
            self.values |= zip(loop.body.block.args, carried, strict=True)
            self.body(loop.body.block, {**numbers, name: start, stop_of(name): stop})
            carried = [self.new(value) for value in tile.yielded(loop.body)]
        return carried

    def rolled_loop(self, loop: tile.LoopOp, stop: int, numbers: Numbers) -> list[SSAValue]:
        def carried(values: Sequence[SSAValue]) -> list[SSAValue]:
            if not self.batch:
                return list(map(self.new, values))
            return [self.with_batch(value, max(2, len(tensor_of(value).dims)), loop) for value in values]

        firsts, old = carried(loop.initial), loop.body.block.args
        types = [TensorType(Tensor(dtype_of(a), tensor_of(b).dims)) for a, b in zip(old, firsts, strict=True)]
        body, outer, self.ops = Block(arg_types=types), self.ops, []
        new = tile.LoopOp(
            loop.variable.data, Expr.of(stop), Region(body), firsts, parallel=False, blocks=False
        )
        new.rolled = UnitAttr()
        self.values |= zip(old, body.args, strict=True)
        self.batched |= dict.fromkeys((*body.args, *new.outputs) if self.batch else (), len(self.batch))
        self.body(loop.body.block, numbers)
        end = tile.YieldOp(carried(tile.yielded(loop.body)))
        body.add_ops([*self.ops, end])
        self.ops = outer
        self.add(new, loop)
        return list(new.outputs)

    def body(self, block: Block, numbers: Numbers) -> None:
        for op in block.ops:
            if isinstance(op, tile.LoopOp):
                self.values |= zip(op.outputs, self.loop(op, numbers), strict=True)
            elif isinstance(op, tile.StoreOp):
                self.store(op, numbers)
            elif op.results:
                self.values[op.results[0]] = self.copy(op, numbers)

    def copy(self, op: Operation, numbers: Numbers) -> SSAValue:
        result = tensor_of(op.results[0])
        own = tuple(Dim(numbers[stop_of(dim.name)]) if dim.is_block else dim for dim in result.dims)
        counters = {dim.name: Expr.of(axis(n)) for n, dim in enumerate(self.batch)}
        varies = counters.keys() & variables_of(op) or any(self.new(v) in self.batched for v in op.operands)
        batch = self.batch if varies else ()
        if batch and isinstance(op, tile.GatherOp):
            return self.gather(op, own)
        # With two axes of its own a value keeps its place in its tiles, and so its block floats' groups.
        rank = max(2, len(own)) if batch else len(own)
        added = len(batch) + rank - len(own)
        renamed = {**numbers, **counters, **{axis(n): Expr.of(axis(added + n)) for n in range(len(own))}}
        properties, dtype = dict(op.properties), result.dtype
        operands = [self.new(value) for value in op.operands]
        if isinstance(op, tile.ViewOp):
            index = [expr.substitute(renamed) for expr in op.index.data]
            properties["index"] = IndexAttr(self.index_of(operands[0], index))
            # A carried value may have started in a narrower format, which a view keeps.
            dtype = dtype_of(operands[0])
        elif batch and isinstance(op, tile.MatmulOp):
            # While the iterations share a matrix, their rows or columns can be folded into one product.
            pairs = zip(op.operands, operands, strict=True)
            operands = [self.with_batch(old, rank, op) if new in self.batched else new for old, new in pairs]
        elif batch:
            operands = [self.with_batch(value, rank, op) for value in op.operands]
        if isinstance(op, tile.IotaOp):
            properties["value"] = ExprAttr(op.value.data.substitute(renamed))
        elif isinstance(op, tile.MathOp):
            properties |= op.behind_axes(added)
        types = [TensorType(Tensor(dtype, batch + (Dim(1),) * (rank - len(own)) + own))]
        if (
            batch
            and isinstance(op, tile.ViewOp)
            and _changes_nothing(operands[0], properties["index"], types[0])
        ):
            return operands[0]  # It would part the ops on either side, which take their layout together.
        copy = type(op).create(operands=operands, result_types=types, properties=properties)
        copy.attributes |= op.attributes
        return self.add(copy, op, len(batch))

    def gather(self, op: tile.GatherOp, own: tuple[Dim, ...]) -> SSAValue:
        """A table that changes with the loops is looked up by their counters too."""
        table, counters = self.new(op.table), list[SSAValue]()
        if table in self.batched:
            table = self.with_batch(op.table, len(tensor_of(op.table).dims), op)
            for n, dim in enumerate(self.batch):
                dims = (dim, *[Dim(1)] * (len(self.batch) - 1 - n + op.index_rank))
                counters.append(
                    self.add(tile.IotaOp(Expr.of(axis(0)), TensorType(Tensor(DType.I32, dims))), op)
                )
        indices = [self.with_batch(index, op.index_rank, op) for index in op.indices]
        result = Tensor(dtype_of(op.result), self.batch + own)
        return self.add(tile.GatherOp(table, counters + indices, result), op, len(self.batch))

    def store(self, op: tile.StoreOp, numbers: Numbers) -> None:
        name, value = op.destination.data.symbol, self.new(op.value)
        whole, rank = self.tensors[name].type.data, len(tensor_of(op.value).dims)
        starts = [start.substitute(numbers) for start in op.destination.data.index]
        by_start = {Expr.of(dim.name): dim for dim in self.batch}
        is_in_rounds = any(start.variables and start not in by_start for start in starts)
        leading = starts[: len(starts) - rank]
        leading = list(dropwhile(lambda start: start not in by_start, leading)) if is_in_rounds else leading
        if leading or self.batch:
            places = leading + starts[len(starts) - rank :]
            sizes = (Dim(1),) * len(leading) + self.own_dims(op.value)
            dims = tuple(by_start.get(start, dim) for start, dim in zip(places, sizes, strict=True))
            own = [Expr() if places[n] in by_start else along(n) for n in range(len(leading), len(places))]
            index = self.index_of(value, own, [along(places.index(start)) for start in by_start])
            value = self.add(tile.ViewOp(value, index, Tensor(dtype_of(value), dims)), op)
        if is_in_rounds or (self.nest.rolled and tensor_of(value).shape != whole.shape):
            store = tile.StoreOp(value, name, [Expr() if start in by_start else start for start in starts])
            self.ops.append(inherit(store, op))
            return
        if self.nest.rolled:
            self.stored[name] = value
            return
        if name not in self.stored:
            self.stored[name] = self.add(tile.ConstantOp(0, TensorType(whole)), op)
        offsets = [start.offset for start in starts]
        self.stored[name] = self.add(
            tile.InsertOp(value, self.stored[name], offsets, [1] * len(starts), whole), op
        )

    def own_dims(self, old: SSAValue) -> tuple[Dim, ...]:
        dims = tensor_of(self.new(old)).dims
        return dims[len(dims) - len(tensor_of(old).dims) :]

    def index_of(self, value: SSAValue, own: Sequence[Expr], batch: Sequence[Expr] = ()) -> tuple[Expr, ...]:
        """An index into a new value, from one into the old. By default the batch's axes come first."""
        leading = (batch or _axes(0, len(self.batch)))[: self.batched.get(value, 0)]
        return *leading, *[Expr()] * (len(tensor_of(value).dims) - len(leading) - len(own)), *own

    def with_batch(self, old: SSAValue, rank: int, user: Operation) -> SSAValue:
        """The new value, with all the batch's axes and then `rank` more."""
        value, own = self.new(old), self.own_dims(old)
        dims = self.batch + (Dim(1),) * (rank - len(own)) + own
        if self.batched.get(value) == len(self.batch) and tensor_of(value).dims == dims:
            return value
        index = self.index_of(value, _axes(len(dims) - len(own), len(own)))
        view = tile.ViewOp(value, index, Tensor(dtype_of(value), dims))
        return self.add(view, user, len(self.batch), ".view")

    def add(self, op: Operation, origin: Operation, batched: int = 0, suffix: str = "") -> SSAValue:
        assert isinstance(op, Op)
        label = fresh_name(label_of(origin) + suffix, self.labels)
        self.labels.add(label)
        set_label(op.at(origin), label)
        self.ops.append(op)
        if batched:
            self.batched[op.results[0]] = batched
        return op.results[0]
