"""A scatter as a function of its operands: each element asks which update is the last to reach it."""

from __future__ import annotations

import math
from functools import reduce

from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, tensor_of
from tkc.dialects.index import Expr, along, axis, delinearise
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import aligned
from tkc.passes.tensor.rewriting import Rewrite, through
from tkc.passes.tiling.lanes import clamped


def as_gather(op: tile.ScatterOp, rewrite: Rewrite) -> SSAValue:
    dims, tests, piece = tensor_of(op.base).dims, list[SSAValue](), op.piece
    index = [along(n) for n in op.indexed]
    if op.indices:
        winner = _last_update(op, rewrite)
        piece = _of_each(op, rewrite.map("imaximum", winner, rewrite.constant(0, DType.I32)), rewrite)
        own = [dim if n in op.indexed else Dim(1) for n, dim in enumerate(dims)]
        tests.append(rewrite.map("ige", rewrite.view(winner, index, own), rewrite.constant(0, DType.I32)))
    for n, dim in op.sliced.items():
        start, step, own = op.starts.data[n], op.steps.data[n], (dims[n], *[Dim(1)] * (len(dims) - 1 - n))
        index.append(clamped((along(n) - start) // step, dim.size, {axis(n): (0, dims[n].size - 1)}))
        if dim.size < dims[n].size:
            offset = rewrite.iota(along(0) - start, own)
            for test, end in (("ige", 0), ("ile", (dim.size - 1) * step)):
                tests.append(rewrite.map(test, offset, rewrite.constant(end, DType.I32)))
        if step > 1:
            remainders = (rewrite.iota(each % step, own) for each in (along(0), start))
            tests.append(rewrite.map("ieq", *remainders))
    placed = rewrite.view(piece, index, dims, "piece")
    is_integer = dtype_of(op.result) is DType.I32
    if not tests:
        return rewrite.add(tile.MapOp("icopy" if is_integer else "copy", [placed], op.result.type), "copy")
    is_stored = reduce(lambda a, b: rewrite.map("and", a, b), tests)
    where = tile.MapOp("iwhere" if is_integer else "where", [is_stored, placed, op.base], op.result.type)
    return rewrite.add(where, "where")


def _updates(op: tile.ScatterOp) -> Dim:
    count = math.prod(dim.size for dim in op.index_dims)
    return next((dim for dim in op.index_dims if dim.size == count), Dim(count))


def _last_update(op: tile.ScatterOp, rewrite: Rewrite) -> SSAValue:
    """For each position along the indexed axes, its number, or else -1."""
    updates, dims = _updates(op), [tensor_of(op.base).dims[n] for n in op.indexed]
    place, hits = delinearise(along(0), (dim.size for dim in op.index_dims)), list[SSAValue]()
    zero = rewrite.constant(0, DType.I32)
    for n, (index, dim) in enumerate(zip(op.indices, dims, strict=True)):
        flat = rewrite.view(
            index, through(aligned(tensor_of(index).dims, len(place)), place), [updates], "index"
        )
        from_end = rewrite.map("iadd", flat, rewrite.constant(dim.size, DType.I32))
        wrapped = rewrite.map("iwhere", rewrite.map("ilt", flat, zero), from_end, flat)
        hits.append(rewrite.map("ieq", rewrite.iota(along(0), (dim, *[Dim(1)] * (len(dims) - n))), wrapped))
    is_hit = reduce(lambda a, b: rewrite.map("and", a, b), hits)
    numbers = rewrite.map(
        "iwhere", is_hit, rewrite.iota(along(0), [updates]), rewrite.constant(-1, DType.I32)
    )
    if updates.size > 1:
        last = tile.ReduceOp("imaximum", numbers, [len(dims)], Tensor(DType.I32, (*dims, Dim(1))))
        numbers = rewrite.add(last, "last")
    return rewrite.view(numbers, [*map(along, range(len(dims))), Expr()], dims, "winner")


def _of_each(op: tile.ScatterOp, number: SSAValue, rewrite: Rewrite) -> SSAValue:
    """The update of that number, for each position along the indexed axes."""
    rest = tuple(op.sliced.values())
    index = (
        *delinearise(along(0), (dim.size for dim in op.index_dims)),
        *map(along, range(1, 1 + len(rest))),
    )
    table = rewrite.view(op.piece, index, (_updates(op), *rest), "updates")
    type = Tensor(dtype_of(table), tensor_of(number).dims + rest)
    return rewrite.add(tile.GatherOp(table, [number], type), "gather")
