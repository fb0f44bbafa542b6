"""`place-stores`: a store to part of an `inout` is done in place, and any other scatter becomes a gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import Names, dtype_of, label_of, ops_in, set_label, tensor_of
from tkc.dialects.index import Expr
from tkc.dialects.records import Role, Tensor
from tkc.dialects.tile.integers import is_small_table
from tkc.passes.base import (
    KernelPass,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    schedule_of,
    users,
)
from tkc.passes.tensor.rewriting import Rewrite, labels_in
from tkc.passes.tensor.scatters.gathering import as_gather
from tkc.passes.tiling.updates import independent_axes

Update = tile.ScatterOp | tile.InsertOp

# Rough cycles, which only have to tell a few times from many.
_ROUND_TRIP, _COMPARISON, _BYTES_A_CYCLE = 2500, 600, 180
_FEWEST_SPARED = 64
"""Tiles. A store in place is a launch of its own."""


@dataclass(frozen=True)
class PlaceStores(KernelPass):
    """In place, only the tiles that it touches are read and written, and later reads come from the tensor.
    Updates that could meet in a tile go in turn, so very many are quicker as a gather: each position
    finds the last index that equals it."""

    name = "place-stores"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels, tensors = labels_in(kernel), kernel.tensors
        for store in [op for op in kernel.body.ops if isinstance(op, tile.StoreOp)]:
            name = store.destination.data.symbol
            if tensors[name].role.data is Role.INOUT and (chain := _updates_behind(store)):
                if reason := _hindrance(chain, store, tensors[name].type.data):
                    remark(chain[-1], f"all of `{name}` is written again: {reason}")
                else:
                    remark(chain[-1], f"`{name}` is updated in place")
                    _do_in_place(chain, store, tensors[name].type.data, labels)
        for op in (op for op in ops_in(kernel, tile.ScatterOp) if op.tensor is None):
            rewrite = Rewrite(op, labels)
            new = as_gather(op, rewrite)
            set_label(producer(new) or op, label_of(op))
            replace_op(op, [], [new])
        remove_dead_values(kernel)


def _updates_behind(store: tile.StoreOp) -> list[Update]:
    """In order, if they lead from the tensor's first value to its last."""
    chain, op = list[Update](), producer(store.value)
    while isinstance(op, tile.InsertOp) or (isinstance(op, tile.ScatterOp) and op.tensor is None):
        chain.insert(0, op)
        op = producer(op.base)
    return chain if isinstance(op, tile.LoadOp) and op.tensor.data == store.destination.data.symbol else []


def _as_scatter(op: Update, base: SSAValue, tensor: Tensor, name: str) -> tile.ScatterOp:
    if isinstance(op, tile.ScatterOp):
        return tile.ScatterOp(op.piece, base, op.indices, op.starts.data, op.steps.data, tensor, name)
    return tile.ScatterOp(
        op.piece, base, [], [Expr.of(n) for n in op.starts.data], op.steps.data, tensor, name
    )


def _readers(op: Update, chain: Sequence[Operation], store: tile.StoreOp) -> list[Operation]:
    uses = (use for use in op.result.uses if use.operation is not store)
    return [use.operation for use in uses if not (use.operation in chain and use.index == 1)]


def _hindrance(chain: Sequence[Update], store: tile.StoreOp, tensor: Tensor) -> str:
    kernel, name = tile.kernel_of(store), store.destination.data.symbol
    scatters = [op for op in chain if isinstance(op, tile.ScatterOp)]
    if not scatters:
        spared = tensor.tiles - 2 * sum(_touched(op) for op in chain)
        if spared < _FEWEST_SPARED * len(chain) or schedule_of(kernel).has_stage(f"{name}.copy"):
            return "too little of it stays as it is"
    if not all(_keeps_neighbours(op, tensor) for op in chain) and _may_meet(chain):
        return "elements that share an exponent must be rounded once, after the last update"
    is_exact = True
    for op in chain:
        is_exact &= _keeps_neighbours(op, tensor) and not (scatters and _is_rounded_later(op, tensor))
        if not is_exact and _readers(op, chain, store):
            return "it is read before it is rounded"
    if not all(is_small_table(tensor_of(index)) for op in scatters for index in op.indices):
        return "it has more indices than a core can hold"
    cores = math.prod(kernel.target.grid)
    whole = 2 * tensor.tiles * tensor.dtype.tile_bytes / _BYTES_A_CYCLE + 2 * _ROUND_TRIP
    in_turn = gathered = 0.0
    for op in (op for op in scatters if op.indices):
        count = math.prod(dim.size for dim in op.index_dims)
        in_turn += count / math.prod(op.index_dims[n].size for n in independent_axes(op)) * _ROUND_TRIP
        gathered += (
            2 * whole + ceil_div(math.prod(op.sizes), TILE) * ceil_div(count, TILE) * _COMPARISON / cores
        )
    return "its many updates could meet in a tile" * (in_turn > gathered)


def _may_meet(chain: Sequence[Update]) -> bool:
    """Whether a tile could be updated twice."""
    first = chain[0]
    if len(chain) > 1 or isinstance(first, tile.InsertOp):
        return len(chain) > 1
    independent = independent_axes(first)
    return any(dim.size > 1 and n not in independent for n, dim in enumerate(first.index_dims))


def _touched(op: Update) -> int:
    spans = [
        (size - 1) * step + 1 for size, step in zip(tensor_of(op.piece).shape, op.steps.data, strict=True)
    ]
    return math.prod(tensor_of(op.piece).shape[:-2]) * math.prod(ceil_div(span, TILE) for span in spans[-2:])


def _is_rounded_later(op: Update, tensor: Tensor) -> bool:
    """A scatter's piece is rounded already."""
    return (
        isinstance(op, tile.InsertOp)
        and not tensor.dtype.is_32_bit
        and dtype_of(op.piece) is not tensor.dtype
    )


def _keeps_neighbours(op: Update, tensor: Tensor) -> bool:
    """Whether storing it rounds no other element again, for sharing an exponent with it."""
    if not tensor.dtype.is_block_float or isinstance(op, tile.ScatterOp):
        return not tensor.dtype.is_block_float or dtype_of(op.result) is tensor.dtype
    start, size = op.starts.data[-1], tensor_of(op.piece).shape[-1]
    is_whole = (start + size) % FACE == 0 or start + size == tensor.shape[-1]
    return op.steps.data[-1] == 1 and start % FACE == 0 and is_whole


def _do_in_place(chain: Sequence[Update], store: tile.StoreOp, tensor: Tensor, labels: Names) -> None:
    """What reads a plain store's result still sees its piece unrounded, laid over the tensor."""
    name, base, stored = store.destination.data.symbol, chain[0].base, list[tile.InsertOp]()
    readers = {op: _readers(op, chain, store) for op in chain}
    for op in chain:
        rewrite, new = Rewrite(op, labels), _as_scatter(op, base, tensor, name)
        if isinstance(op, tile.ScatterOp) and _keeps_neighbours(op, tensor):
            new.operands[0] = _unrounded(op.piece, tensor, rewrite)
        seen = base = rewrite.add(new, "in_place")
        set_label(new, label_of(op))
        set_label(op, labels.fresh(f"{label_of(op)}.old"))
        stored = [*stored, op] if isinstance(op, tile.InsertOp) else []
        for each in stored if readers[op] else ():
            again = tile.InsertOp(each.piece, seen, each.starts.data, each.steps.data, tensor_of(op.result))
            seen = rewrite.add(again, "seen")
        op.result.replace_uses_with_if(seen, lambda use, op=op: use.operation in readers[op])
        _retype_views(seen)
    store.operands[0] = base


def _unrounded(piece: SSAValue, tensor: Tensor, rewrite: Rewrite) -> SSAValue:
    """The packer will round it."""
    op = producer(piece)
    if isinstance(op, tile.ViewOp) and (inner := _unrounded(op.input, tensor, rewrite)) is not op.input:
        return rewrite.view(inner, op.index.data, tensor_of(piece).dims, "piece")
    is_cast = isinstance(op, tile.ConvertOp) or (
        isinstance(op, tile.MapOp) and op.function.name == "round_bf16"
    )
    return op.operands[0] if op and is_cast and dtype_of(piece) is tensor.dtype else piece


def _retype_views(value: SSAValue) -> None:
    for view in {user for user in users(value) if isinstance(user, tile.ViewOp)}:
        if dtype_of(view.result) is not dtype_of(value):
            new = tile.ViewOp(value, view.index.data, Tensor(dtype_of(value), tensor_of(view.result).dims))
            replace_op(view, [inherit(new, view)], [new.result])
            _retype_views(new.result)
