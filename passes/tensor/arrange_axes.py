"""`arrange-axes`: a reduction goes through the two axes that fill its tiles best."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import dtype_of, label_of, ops_in, reached, tensor_of
from tkc.dialects.dst.routines import TAKE_ROWS_CYCLES, fold_cycles
from tkc.dialects.dst.vector_loop import TILE_VECTORS
from tkc.dialects.index import Expr, along, axis, delinearise, linearise
from tkc.dialects.records import Axis, Dim, Tensor
from tkc.dialects.tile.values import Index, aligned
from tkc.passes.base import GENERATED, KernelPass, producer, remark, users
from tkc.passes.tensor.rewriting import Rewrite, labels_in, through
from tkc.passes.tiling.reductions import LONGEST_BY_ELEMENTS
from tkc.passes.tiling.running import running_in

_MOST_PLANES = 4
"""Results along a short axis that are each written out, and so share their work."""
_MOST_OPS, _MOST_COPIED = 200, 48

# Rough cycles, which only have to tell a few times from many. The planner times what comes of them.
_VISIT = 150
"""Bringing a tile into DST."""
_SLICE = 2 * _VISIT + TAKE_ROWS_CYCLES["spread"]
"""Cutting a row or column from a tile, and repeating it."""
_FOLD = 3 * _VISIT + fold_cycles("add", Axis.COLS)
"""Reducing within a tile, and passing the result on."""
_PIECE = 90
"""A data mover's read of one element, or of a face's row."""
_WORTHWHILE = 1.25


@dataclass(frozen=True)
class ArrangeAxes(KernelPass):
    """A short axis, such as the 3 of `p[None] - p[:, None]`, moves to the front and is unrolled, if that
    costs less than padding it to a tile. The arithmetic stays the same.

    Sums of rows whose results will themselves be rows, as in `sum(x[b, m, :])`, are made as rows.
    """

    name = "arrange-axes"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels, together = labels_in(kernel), {op for group in running_in(kernel) for op in group.reductions}
        for op in ops_in(kernel, tile.ReduceOp):
            dims, rewrite, label = tensor_of(op.input).dims, Rewrite(op, labels), label_of(op)
            if len(dims) < 3 or op in together or any(dim.is_block for dim in dims):
                continue
            if (lanes := _better_lanes(op)) is not None:
                if rewrite.finish(new := _unrolled(op, lanes, rewrite)):
                    remark(producer(new) or kernel, f"the short axes of `{label}` are unrolled")
            elif _becomes_rows(op):
                order = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]
                rows = _reduced(op, rewrite.permuted(op.input, order), [len(dims) - 2], rewrite, "rows")
                rewrite.finish(rewrite.permuted(rows, order))


class _Terms:
    """What goes into the terms of a reduction."""

    def __init__(self, op: tile.ReduceOp) -> None:
        self.op, self.dims = op, tensor_of(op.input).dims
        self.maps: list[tuple[Index, int]] = []
        """With the cycles of each for a vector."""
        self.sources: set[tuple[SSAValue, Index]] = set()
        """The values that are not computed on the spot, and the element of each that a term needs."""
        pending = [(op.input, aligned(self.dims, len(self.dims)))]
        for value, index in pending:
            maker = producer(value)
            is_short = isinstance(maker, tile.ReduceOp) and _is_unrolled_anyway(maker)
            if isinstance(maker, GENERATED):
                continue
            if not (is_short or isinstance(maker, tile.MapOp | tile.ViewOp)) or len(pending) > _MOST_OPS:
                self.sources.add((value, index))
            elif isinstance(maker, tile.MathOp):
                self.maps += [(index, maker.routine.cycles)] if isinstance(maker, tile.MapOp) else []
                at = (*index, *[Expr()] * len(maker.reduced))
                found = zip(maker.operands, (through(reads, at) for reads in maker.reads), strict=True)
                pending += [each for each in dict.fromkeys(found) if each not in pending]

    def tiles(self, index: Index, lanes: Sequence[int]) -> int:
        """How many differ, of a value that is read at `index`."""
        used = [n for n in range(len(self.dims)) if any(axis(n) in expr.variables for expr in index)]
        return math.prod(ceil_div(self.dims[n].size, TILE if n in lanes else 1) for n in used)

    def cycles(self, lanes: Sequence[int]) -> float:
        whole = aligned(self.dims, len(self.dims))
        work = sum(self.tiles(index, lanes) * cycles * TILE_VECTORS for index, cycles in self.maps)
        fetching = sum(self.fetching(index, lanes) for _, index in self.sources)
        folded = self.tiles(aligned(tensor_of(self.op.result).dims, len(whole)), lanes)
        work += folded * _FOLD * any(n in lanes for n in self.op.axes.data)
        return work + fetching + self.tiles(whole, lanes) * _VISIT * len(self.sources)

    def fetching(self, index: Index, lanes: Sequence[int]) -> float:
        """Making the tiles of a stored value."""
        *batch, row, col = Expr(), Expr(), *index
        own = [axis(n) for n in lanes if any(axis(n) in expr.variables for expr in index)]
        if any(expr.variables.intersection(own) for expr in batch):
            runs = TILE // 2 if col.variables.intersection(own) else 1
            each = _PIECE * TILE ** len(own) / runs
        else:
            is_whole = all(expr.variables.issubset(own) for expr in (row, col))
            each = 0 if is_whole else _SLICE
        return each * self.tiles(index, lanes)


def _is_unrolled_anyway(op: tile.ReduceOp) -> bool:
    """`tile` does that if the result is wanted along both sides of a block."""
    return math.prod(dim.size for dim in op.reduced) <= LONGEST_BY_ELEMENTS


def _better_lanes(op: tile.ReduceOp) -> tuple[int, int] | None:
    dims = tensor_of(op.input).dims
    usual, long = (len(dims) - 2, len(dims) - 1), [n for n, dim in enumerate(dims) if dim.size >= TILE]
    if len(long) < 2 or _is_unrolled_anyway(op):
        return None
    terms = _Terms(op)

    def cycles(lanes: tuple[int, int]) -> float:
        """A result that keeps a short axis has to be put back in its tiles."""
        result = tensor_of(op.result).dims
        is_kept = any(not result[n].is_unit for n in usual if n not in lanes)
        return terms.cycles(lanes) + is_kept * terms.fetching(aligned(result, len(dims)), lanes)

    best = min(combinations(long, 2), key=cycles)
    return best if _WORTHWHILE * cycles(best) < cycles(usual) else None


def _reduced(
    op: tile.ReduceOp, terms: SSAValue, axes: Sequence[int], rewrite: Rewrite, what: str
) -> SSAValue:
    dims = tuple(Dim(1) if n in axes else dim for n, dim in enumerate(tensor_of(terms).dims))
    return rewrite.add(tile.ReduceOp(op.function.data, terms, axes, Tensor(dtype_of(op.result), dims)), what)


def _unrolled(op: tile.ReduceOp, lanes: tuple[int, int], rewrite: Rewrite) -> SSAValue:
    dims, result = tensor_of(op.input).dims, tensor_of(op.result).dims
    short = [n for n in (len(dims) - 2, len(dims) - 1) if n not in lanes and not result[n].is_unit]
    sizes = [dims[n].size for n in short]
    if math.prod(sizes) > _MOST_PLANES:
        short, sizes = [], []
    order = [*(n for n, dim in enumerate(dims) if n not in (*lanes, *short) and not dim.is_unit), *lanes]
    axes = [order.index(n) for n in op.axes.data if n in order]

    own, known = tuple(dims[n] for n in order), dict[tuple[SSAValue, Index], SSAValue]()

    def sliced(value: SSAValue, index: Index, fixed: Index) -> SSAValue:
        """Only what varies along the short axes is copied, so that the planes plainly share the rest."""
        maker, at = producer(value), through(index, fixed)
        varies = any(axis(n) in expr.variables for n in short for expr in index)
        if (value, at) in known:
            return known[value, at]
        if varies and isinstance(maker, tile.MapOp) and len(known) < _MOST_COPIED:
            pairs = zip(maker.inputs, maker.reads, strict=True)
            inputs = [sliced(each, through(reads, index), fixed) for each, reads in pairs]
            type = TensorType(Tensor(dtype_of(value), own))
            known[value, at] = rewrite.add(tile.MapOp(maker.function_name.data, inputs, type), "term")
        else:
            known[value, at] = rewrite.view(value, at, own) if index else value
        return known[value, at]

    def plane(number: int) -> SSAValue:
        fixed = dict(zip(short, delinearise(Expr.of(number), sizes), strict=True))
        index = tuple(along(order.index(n)) if n in order else fixed.get(n, Expr()) for n in range(len(dims)))
        terms = sliced(op.input, aligned(dims, len(dims)), index)
        total = _reduced(op, terms, sorted(axes), rewrite, "plane" if short else "unrolled")
        back = [Dim(1) if n in short else dim for n, dim in enumerate(result)]
        return rewrite.view(total, list(map(along, order)), back)

    joined, *others = [plane(number) for number in range(math.prod(sizes))]
    if others:
        along_short = [dim if n in short else Dim(1) for n, dim in enumerate(result)]
        which = rewrite.iota(linearise(map(along, short), sizes), along_short)
        for number, other in enumerate(others, 1):
            is_own = rewrite.map("ieq", which, rewrite.constant(number, DType.I32))
            where = "iwhere" if dtype_of(op.result) is DType.I32 else "where"
            joined = rewrite.map(where, is_own, other, joined)
    return joined


def _becomes_rows(op: tile.ReduceOp) -> bool:
    """Whether columns of results are then laid along the rows of tiles, which a gather must do."""
    result = tensor_of(op.result)
    long = [n for n, dim in enumerate(result.dims) if not dim.is_unit]
    if op.axes.data != (last := len(result.dims) - 1,) or len(long) < 2 or result.dims[-2].is_unit:
        return False
    if _is_unrolled_anyway(op) and (terms := _Terms(op)).cycles(long[-2:]) < terms.cycles((last - 1, last)):
        return False

    def following(each: Operation) -> Iterator[Operation]:
        is_column = each is op or (
            isinstance(each, tile.MapOp) and tensor_of(each.result).dims == result.dims
        )
        return iter(users(each.results[0]) if is_column else ())

    views = (each for each in reached([op], following) if isinstance(each, tile.ViewOp))
    return any(
        len(own := tensor_of(view.result).dims) > 1
        and not own[-2].is_unit
        and view.index.data[-2] == along(len(own) - 1)
        and any(axis(len(own) - 2) in expr.variables for expr in view.index.data[:-2])
        for view in views
    )
