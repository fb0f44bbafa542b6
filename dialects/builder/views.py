"""Tensors from numbers, and the operations that only move elements: broadcasts, transposes and reshapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.builder.emitter import Emitter, typed
from tkc.dialects.builder.values import UNIT, Argument, Block, Dims, Numeric, Position, Value, describe, show
from tkc.dialects.index import Expr, along, axis, delinearise, linearise
from tkc.dialects.numbers import Kind, Number, apply
from tkc.dialects.records import Dim, Tensor


def same_shape(a: Dims, b: Dims) -> bool:
    return len(a) == len(b) and all(map(Dim.matches, a, b))


def agree(a: Dim, b: Dim) -> bool:
    """Whether two axes that meet are equal. A size that is 1 only for now may be a broadcast."""
    return a.matches(b) and (a.size > 1 or a.number == b.number)


def common_dims(*shapes: Dims) -> Dims | None:
    """The shape that all of them broadcast to, if there is one."""
    result: list[Dim] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=UNIT):
        best = min(column, key=lambda dim: (_spreads(dim), dim.is_unit, not dim.name, "." in dim.name))
        if not all(_spreads(dim) or dim.matches(best) for dim in column):
            return None
        for dim in column if _spreads(best) else ():
            if not (dim.is_unit or agree(dim, best)):
                best = Dim(1, symbolic=apply("maximum", best.number, dim.number))
        result.append(best)
    return tuple(reversed(result))


def fits(dims: Dims, target: Dims) -> bool:
    """As in numpy's assignment, which also drops leading axes of size 1."""
    pairs = enumerate(dims, len(target) - len(dims))
    return all(_spreads(dim) or (n >= 0 and dim.matches(target[n])) for n, dim in pairs)


def _spreads(dim: Dim) -> bool:
    return dim.size == 1 and not dim.is_block


class Views(Emitter):
    def numeric(self, value: Argument | float) -> Numeric:
        if isinstance(value, Numeric):
            return value
        if isinstance(value, int | float):
            return Number(value)
        help = None
        if isinstance(value, Block):
            name = value.dim.name
            help = f"use `{name}.start` or `{name}.stop`, or `arange(N)[{name}]` for each position"
        raise self.error(f"expected a tensor or a number, not {describe(value)}", help)

    def tensor(self, value: Argument | float, kind: Kind | None = None) -> Value:
        """The value as a tensor, held as `kind` is."""
        x = self.numeric(value)
        kind = x.kind if kind is None else kind
        if isinstance(x, Number):
            return self.constant(x, (), kind)
        x = self.iota(x.expr, form=x) if isinstance(x, Position) else x
        if (x.kind is Kind.INT) == (kind is Kind.INT):
            return x
        return self.mapped("to_int" if kind is Kind.INT else "to_float", [x], typed(x.dims, kind))

    def as_kind(self, value: Argument, kind: Kind) -> Value:
        """The same elements, known to be no more than `kind`."""
        x = self.tensor(value, kind)
        return x if x.kind is kind else self.mapped("copy", [x], typed(x.dims, kind))

    def mapped(self, function: str, inputs: Sequence[Value], type: Tensor, what: str = "") -> Value:
        """A row of the table of functions, on operands that suit it."""
        return self.add(tile.MapOp(function, [x.ssa for x in inputs], TensorType(type)), what or function)

    def constant(self, number: Number, dims: Dims = (), kind: Kind = Kind.FLOAT) -> Value:
        if kind is Kind.INT and not -(2**31) <= (value := number.value) < 2**31:
            raise self.error(f"{value} does not fit in an i32", f"write it as a float: {float(value)}")
        return self.add(tile.ConstantOp(number.value, TensorType(typed(dims, kind))), "constant", number)

    def filled(self, value: float, dims: Dims, kind: Kind) -> Value:
        return self.constant(Number({Kind.FLOAT: float, Kind.MASK: bool}.get(kind, int)(value)), dims, kind)

    def iota(self, value: Expr, dims: Dims = (), form: Position | None = None) -> Value:
        return self.add(tile.IotaOp(value, TensorType(typed(dims, Kind.INT))), "iota", form)

    def view(
        self, x: Value, index: Sequence[Expr], dims: Dims, what: str = "view", form: object = None
    ) -> Value:
        return self.add(tile.ViewOp(x.ssa, index, typed(dims, x.kind, x.type.dtype)), what, form)

    def simplified(self, index: Iterable[Expr], dims: Dims) -> tuple[Expr, ...]:
        """The index of a view whose shape is `dims`."""
        ranges = self.ranges | {axis(n): (0, dim.size - 1) for n, dim in enumerate(dims)}
        return tuple(entry.simplify(ranges) for entry in index)

    def is_identity(self, x: Value, index: Sequence[Expr], dims: Dims) -> bool:
        own = map(along, range(len(dims)))
        return same_shape(x.dims, dims) and self.simplified(index, dims) == self.simplified(own, dims)

    def broadcast(self, x: Value, dims: Dims) -> Value:
        """`x` must fit."""
        if len(x.dims) == len(dims) and all(map(agree, x.dims, dims)):
            return x
        places = enumerate(x.dims, len(dims) - len(x.dims))
        return self.view(x, [Expr() if _spreads(dim) else along(n) for n, dim in places], dims, "full")

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        index = [along(order.index(n)) for n in range(len(order))]
        return self.view(x, index, tuple(x.dims[n] for n in order), "transpose", tuple(order))

    def swap_last_two(self, x: Value) -> Value:
        rank = len(x.dims)
        return self.permute(x, [*range(rank - 2), rank - 1, rank - 2])

    def reshape(self, x: Value, dims: Dims) -> Value:
        """A block's size is not known, so block axes stay, and each run of axes between them is reshaped."""
        if same_shape(x.dims, dims) and all(a.number == b.number for a, b in zip(x.dims, dims, strict=True)):
            return x
        old, new = _runs(x.dims), _runs(dims)
        blocks = [[dim for dim in each if dim.is_block] for each in (x.dims, dims)]
        counts = [_elements(x.dims, run) for run in old], [_elements(dims, run) for run in new]
        if blocks[0] != blocks[1] or counts[0] != counts[1]:
            help = f"they have {counts[0][0]} and {counts[1][0]} elements"
            help = "a block axis cannot be split, merged or moved" if any(blocks) else help
            raise self.error(f"cannot reshape {show(x.dims)} to {show(dims)}", help)
        if x.is_empty:
            return self.filled(0, dims, x.kind)
        index: list[Expr] = []
        for source, result in zip(old, new, strict=True):
            for inputs, outputs in _groups(x.dims, source, dims, result):
                position = linearise(map(along, outputs), (dims[n].size for n in outputs))
                index += delinearise(position, (x.dims[n].size for n in inputs))
            if result.stop < len(dims):
                index.append(along(result.stop))
        return self.view(x, index, dims, "reshape")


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
