"""`simplify-loops`: takes out of the source's loops whatever needs a stage of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import ExprAttr, IndexAttr, TensorType
from tkc.dialects.base import Op, enclosing, label_of, ops_in, set_label, tensor_of, variables_of
from tkc.dialects.index import Expr, axis, stop_of
from tkc.dialects.records import Dim, Tensor
from tkc.formats import TILE, DType, ceil_div
from tkc.passes.base import (
    KernelPass,
    block_around,
    erase,
    fresh_name,
    outer_operands,
    remark,
    replace_op,
    schedule_of,
)
from tkc.passes.forced_cuts import cut_where_forced
from tkc.passes.tile import NeedsSpill

MOST_UNROLLED = 64
"""Iterations of a nest. Each may become several programs."""

_CARRIED_COPIES = 6
"""A carried value takes two slots, and its operands and temporaries take room beside it."""


@dataclass(frozen=True)
class SimplifyLoops(KernelPass):
    """A nest of loops is one stage, so nothing in it can be spilled. What does not change with a loop moves
    out of it. A nest that still needs a spill, or carries more than a core holds, is unrolled: `blocks` then
    gives one block, as long as the whole axis."""

    name = "simplify-loops"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for nest in _nests(kernel):
            _hoist(nest)
        for nest in _nests(kernel):
            if _carried_bytes(nest) * _CARRIED_COPIES > kernel.target.l1_bytes:
                _unroll(nest, "what it carries is too large for one core")
        while _nests(kernel):
            try:
                cut_where_forced(kernel, schedule_of(kernel).over({}), lambda s: ops_in(s, tile.LoopOp))
                return
            except NeedsSpill as need:
                labels = {label_of(op) for op in (need.op, *enclosing(need.op, tile.LoopOp))}
                nest = next((each for each in _nests(kernel) if label_of(each) in labels), None)
                if nest is None or not _unroll(nest, str(need)):
                    return  # `plan` reports it.


def _nests(kernel: tile.KernelOp) -> list[tile.LoopOp]:
    return [op for op in kernel.body.ops if isinstance(op, tile.LoopOp)]


def _hoist(loop: tile.LoopOp) -> None:
    for op in list(loop.body.ops):
        if isinstance(op, tile.LoopOp):
            _hoist(op)
    for op in list(loop.body.ops):
        if op.results and not ops_in(op, tile.StoreOp) and not _changes_with(op, loop):
            op.detach()
            block_around(loop).insert_op_before(op, loop)


def _changes_with(op: Operation, loop: tile.LoopOp) -> bool:
    inner = list(op.walk())
    blocks = {dim.name for each in inner for v in each.results for dim in tensor_of(v).dims if dim.is_block}
    is_indexed = loop.inner_variables() & blocks.union(*map(variables_of, inner))
    return bool(is_indexed) or any(loop.is_ancestor(value.owner) for value in outer_operands(op))


def _carried_bytes(nest: tile.LoopOp) -> int:
    def tiles(value: SSAValue) -> int:
        sizes = [TILE if dim.is_block else dim.size for dim in tensor_of(value).dims]
        return math.prod(sizes[:-2]) * math.prod(ceil_div(size, TILE) for size in sizes[-2:])

    carried = (value for loop in ops_in(nest, tile.LoopOp) for value in loop.outputs)
    return sum(map(tiles, carried)) * DType.F32.tile_bytes


def _iterations(loop: tile.LoopOp, ranges: Mapping[str, tuple[int, int]]) -> int:
    """At most, once each loop over blocks has only one."""
    most = max(1, loop.stop.data.bounds(ranges)[1])
    ranges = {**ranges, loop.variable.data: (0, most - 1), stop_of(loop.variable.data): (1, most)}
    inner = sum(_iterations(op, ranges) for op in loop.body.ops if isinstance(op, tile.LoopOp))
    return max(1, inner) * (most if loop.blocks is None else 1)


def _unroll(nest: tile.LoopOp, reason: str) -> bool:
    if _iterations(nest, {}) > MOST_UNROLLED:
        remark(nest, f"this loop is too long to unroll, though {reason}")
        return False
    remark(nest, f"this loop is unrolled: {reason}")
    kernel = tile.kernel_of(nest)
    unroller = _Unroller(kernel, nest)
    results = unroller.loop(nest, {})
    replace_op(nest, unroller.ops, results)
    for load in ops_in(kernel, tile.LoadOp):
        if load.tensor.data in unroller.stored:
            replace_op(load, [], [unroller.stored[load.tensor.data]])
    for name in unroller.stored:
        erase(kernel.tensors[name])
    return True


class _Unroller:
    def __init__(self, kernel: tile.KernelOp, nest: tile.LoopOp) -> None:
        self.tensors = kernel.tensors
        self.labels = {label_of(op) for op in kernel.walk() if not nest.is_ancestor(op)}
        self.ops: list[Operation] = []
        self.values: dict[SSAValue, SSAValue] = {}
        self.stored: dict[str, SSAValue] = {}
        """What each temporary that the nest stores to would hold."""

    def loop(self, loop: tile.LoopOp, numbers: Mapping[str, int]) -> list[SSAValue]:
        name, stop = loop.variable.data, loop.stop.data.substitute(numbers).offset
        carried = [self.values.get(value, value) for value in loop.initial]
        for start in range(stop if loop.blocks is None else min(stop, 1)):
            self.values |= zip(loop.body.block.args, carried, strict=True)
            self.body(loop.body.block, {**numbers, name: start, stop_of(name): stop})
            carried = [self.values.get(value, value) for value in tile.yielded(loop.body)]
        return carried

    def body(self, block: Block, numbers: Mapping[str, int]) -> None:
        for op in block.ops:
            operands = [self.values.get(value, value) for value in op.operands]
            if isinstance(op, tile.LoopOp):
                self.values |= zip(op.outputs, self.loop(op, numbers), strict=True)
            elif isinstance(op, tile.StoreOp):
                self.store(op, operands[0], numbers)
            elif op.results:
                result = tensor_of(op.results[0])
                dims = tuple(Dim(numbers[stop_of(d.name)]) if d.is_block else d for d in result.dims)
                # A carried value may have started in a narrower format, which a view keeps.
                dtype = tensor_of(operands[0]).dtype if isinstance(op, tile.ViewOp) else result.dtype
                properties = {name: _substituted(value, numbers) for name, value in op.properties.items()}
                types = [TensorType(Tensor(dtype, dims))]
                copy = type(op).create(operands=operands, result_types=types, properties=properties)
                self.values[op.results[0]] = self.add(copy, op)

    def store(self, op: tile.StoreOp, value: SSAValue, numbers: Mapping[str, int]) -> None:
        name, piece = op.destination.data.symbol, tensor_of(value)
        whole = self.tensors[name].type.data
        starts = [start.substitute(numbers).offset for start in op.destination.data.index]
        if added := len(starts) - len(piece.dims):
            index = [Expr.of(axis(added + n)) for n in range(len(piece.dims))]
            value = self.add(
                tile.ViewOp(value, index, Tensor(piece.dtype, (Dim(1),) * added + piece.dims)), op
            )
        if name not in self.stored:
            self.stored[name] = self.add(tile.ConstantOp(0, TensorType(whole)), op)
        inserted = tile.InsertOp(value, self.stored[name], starts, [1] * len(starts), whole)
        self.stored[name] = self.add(inserted, op)

    def add(self, op: Operation, origin: Operation) -> SSAValue:
        assert isinstance(op, Op)
        label = fresh_name(label_of(origin), self.labels)
        self.labels.add(label)
        set_label(op.at(origin), label)
        self.ops.append(op)
        return op.results[0]


def _substituted(value: Attribute, numbers: Mapping[str, int]) -> Attribute:
    if isinstance(value, IndexAttr):
        return IndexAttr(tuple(expr.substitute(numbers) for expr in value.data))
    return ExprAttr(value.data.substitute(numbers)) if isinstance(value, ExprAttr) else value
