"""Constants, and the operations that only move elements: views, broadcasts and inserts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.index import Expr, axis, delinearise, linearise
from tkc.dialects.records import Dim
from tkc.frontend.graph import Graph
from tkc.frontend.values import UNIT, Dims, Kind, Node, show

_LONGEST_INDEX = 400
"""In characters. Composing reshapes can double an index each time, so past this a view stays apart."""


def along(number: int) -> Expr:
    return Expr.of(axis(number))


def constant(g: Graph, value: float, dims: Dims, kind: Kind) -> Node:
    if kind is Kind.INT and not -(2**31) <= value < 2**31:
        raise g.error(f"{value} does not fit in an i32", f"write it as a float: {float(value)}")
    node = g.add(
        "constant", repr(float(value)), (), dims, kind, lambda _, t: tile.ConstantOp(value, TensorType(t))
    )
    node.constant = value
    return node


def iota(g: Graph, value: Expr, dims: Dims = ()) -> Node:
    return g.add("iota", value, (), dims, Kind.INT, lambda _, t: tile.IotaOp(value, TensorType(t)))


def view(g: Graph, x: Node, index: Sequence[Expr], dims: Dims) -> Node:
    if x.constant is not None:
        return constant(g, x.constant, dims, x.kind)
    ranges = g.ranges | {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
    index = tuple(entry.simplify(ranges) for entry in index)
    if x.view is not None:
        outer = {axis(n): entry for n, entry in enumerate(index)}
        composed = tuple(entry.substitute(outer, ranges) for entry in x.view)
        if sum(len(str(entry)) for entry in composed) <= _LONGEST_INDEX:
            x, index = x.operands[0], composed
    if same_shape(x.dims, dims) and index == tuple(along(n).simplify(ranges) for n in range(len(dims))):
        return x
    node = g.add("view", index, [x], dims, x.kind, lambda v, t: tile.ViewOp(v[0], index, t), x.type.dtype)
    node.view = index
    return node


def same_shape(a: Dims, b: Dims) -> bool:
    return len(a) == len(b) and all(map(Dim.matches, a, b))


def common_dims(*shapes: Dims) -> Dims | None:
    """The shape that all of them broadcast to, if there is one."""
    result: list[Dim] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=UNIT):
        best = min(column, key=lambda dim: (dim.is_unit, not dim.name, "." in dim.name))
        if not all(dim.is_unit or dim.matches(best) for dim in column):
            return None
        result.append(best)
    return tuple(reversed(result))


def broadcast(g: Graph, x: Node, dims: Dims) -> Node | None:
    """As in numpy's assignment, which also drops leading axes of size 1. None if it does not fit."""
    extra = len(dims) - len(x.dims)
    index: list[Expr] = []
    for n, dim in enumerate(x.dims, extra):
        if not (dim.is_unit or (n >= 0 and dim.matches(dims[n]))):
            return None
        index.append(Expr() if dim.is_unit else along(n))
    return view(g, x, index, dims)


def permute(g: Graph, x: Node, order: Sequence[int]) -> Node:
    index = [along(order.index(n)) for n in range(len(order))]
    return view(g, x, index, tuple(x.dims[n] for n in order))


def reshape(g: Graph, x: Node, dims: Dims) -> Node:
    """A block's size is not known, so block axes stay, and each run of axes between them is reshaped."""
    old, new = _runs(x.dims), _runs(dims)
    blocks = [[dim for dim in each if dim.is_block] for each in (x.dims, dims)]
    if blocks[0] != blocks[1] or [_elements(x.dims, run) for run in old] != [
        _elements(dims, run) for run in new
    ]:
        help = "a block axis cannot be split, merged or moved" if any(blocks) else None
        counts = f"they have {_elements(x.dims, old[0])} and {_elements(dims, new[0])} elements"
        raise g.error(f"cannot reshape {show(x.dims)} to {show(dims)}", help or counts)
    index: list[Expr] = []
    for source, result in zip(old, new, strict=True):
        for inputs, outputs in _groups(x.dims, source, dims, result):
            position = linearise(map(along, outputs), (dims[n].size for n in outputs))
            index += delinearise(position, (x.dims[n].size for n in inputs))
        if result.stop < len(dims):
            index.append(along(result.stop))
    return view(g, x, index, dims)


def _runs(dims: Dims) -> list[range]:
    edges = [-1, *(n for n, dim in enumerate(dims) if dim.is_block), len(dims)]
    return [range(edges[n] + 1, edges[n + 1]) for n in range(len(edges) - 1)]


def _elements(dims: Dims, run: range) -> int:
    return math.prod(dims[n].size for n in run)


def _groups(old: Dims, source: range, new: Dims, result: range) -> list[tuple[range, range]]:
    """The shortest runs of axes with equal products, so that axes which do not mix get separate indices."""
    groups: list[tuple[range, range]] = []
    first, second = source.start, result.start
    for i in range(source.start + 1, source.stop):
        size = _elements(old, range(first, i))
        ends = [j for j in range(second, result.stop + 1) if _elements(new, range(second, j)) == size]
        if ends:
            groups.append((range(first, i), range(second, ends[0])))
            first, second = i, ends[0]
    return [*groups, (range(first, source.stop), range(second, result.stop))]


def insert(g: Graph, piece: Node, base: Node, starts: Sequence[int], steps: Sequence[int]) -> Node:
    if same_shape(piece.dims, base.dims):
        return piece
    key, kind = (*starts, *steps), max(piece.kind, base.kind)
    return g.add(
        "insert",
        key,
        [piece, base],
        base.dims,
        kind,
        lambda v, t: tile.InsertOp(v[0], v[1], starts, steps, t),
    )
