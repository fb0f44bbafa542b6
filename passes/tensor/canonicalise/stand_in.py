"""Runs a kernel in float64 on the first few elements of each axis, to see how it behaves at any size."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tkc.base.formats import DType
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.dialects.forms import Use
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.index import Expr, axis, lookup, stop_of
from tkc.dialects.records import Dim, Formula, Role, Scalar

Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]
Point = Mapping[str, Any]
"""The variables of loops and of an op's axes."""

_ROUNDS = 2
"""Of a loop that counts up to a constant."""
_STEPS = {name for name, row in FUNCTIONS.items() if set(row.uses) == {Use.DECIDES}}


def work_of(block: Block, side: int) -> float:
    """In elements, with each op counting as 50 more."""
    total = 0.0
    for op in block.ops:
        if isinstance(op, tile.LoopOp):
            rounds = 3 if op.blocks is not None else side if op.stop.data.terms else _ROUNDS
            total += rounds * work_of(op.body.block, side)
        elif isinstance(op, tile.MathOp | tile.LoadOp):
            dims = tensor_of(op.result).dims + (op.reduced if isinstance(op, tile.MathOp) else ())
            total += 50 + math.prod(min(dim.size, side) for dim in dims)
    return total


@dataclass(frozen=True)
class StandIn:
    kernel: tile.KernelOp
    side: int
    """The longest axis. An index past it wraps around."""
    draw: Draw
    cut: Sequence[tile.LoopOp] = ()
    """The loops that get about three blocks. The others get one."""
    noise: float = 0
    """The relative error of each op that rounds."""
    is_weighted: bool = False
    """Whether a sum is scaled up for the elements that were left out, as if those repeated the others."""

    def run(self) -> dict[Operation, Array]:
        """The results, each carried value's last, and what meets a threshold, which could hide a change."""
        return _Run(self).seen


class _Run:
    def __init__(self, setup: StandIn) -> None:
        self.setup, self.random = setup, np.random.default_rng(0)
        self.values: dict[SSAValue | str, Array] = {}
        self.seen: dict[Operation, Array] = {}
        for name, op in setup.kernel.tensors.items():
            data = self.data(name, op.type.data.dims) * (op.role.data is not Role.TEMPORARY)
            self.values[name] = np.array(np.trunc(data) if op.type.data.dtype is DType.I32 else data)
        self.block(setup.kernel.body.block, {})

    def data(self, name: str, dims: Sequence[Dim]) -> Array:
        return self.setup.draw(np.random.default_rng(zlib.crc32(name.encode())), self.shape(dims, {}))

    def shape(self, dims: Sequence[Dim], at: Point) -> tuple[int, ...]:
        side = self.setup.side
        return tuple(at[stop_of(d.name)] - at[d.name] if d.is_block else min(d.size, side) for d in dims)

    def block(self, block: Block, at: Point) -> None:
        for op in block.ops:
            if isinstance(op, tile.MathOp):
                self.values[op.result] = self.compute(op, at)
            elif isinstance(op, tile.LoadOp):
                self.values[op.result] = self.values[op.tensor.data]
            elif isinstance(op, tile.ScatterOp):
                # Wherever the piece goes, a change in it shows.
                changes = sum(np.sum(self.values[each]) for each in (op.piece, *op.indices))
                self.values[op.result] = np.asarray(self.values[op.base] + changes)
            elif isinstance(op, tile.LoopOp):
                self.loop(op, at)
            elif isinstance(op, tile.StoreOp) and not at:
                self.seen[op] = self.values[op.value]
            elif isinstance(op, tile.StoreOp):
                # A round of a counting loop also stands in for those after it, which may not be run.
                value, place = self.values[op.value], op.destination.data
                sizes = [self.setup.side] * (len(place.index) - value.ndim) + list(value.shape)
                starts = [start.evaluate(at) for start in place.index]
                self.values[place.symbol][*map(slice, starts, np.add(starts, sizes))] = value

    def loop(self, loop: tile.LoopOp, at: Point) -> None:
        name, body, side = loop.variable.data, loop.body.block, self.setup.side
        stop, step = min(loop.stop.data.evaluate(at), side), side
        if loop.blocks is None:
            stop, step = stop if loop.stop.data.terms else min(stop, _ROUNDS), 1
        elif loop in self.setup.cut:
            # Two loops may be given blocks of different sizes.
            length = min(tile.written_of(loop).form.extent.size, side)
            step = max(1, min(length - 1, length * 2 // 5 + self.setup.cut.index(loop) % 2))
        carried, lasts = [self.values[value] for value in loop.initial], tile.yielded(loop.body)
        for start in range(0, stop, step):
            self.values.update(zip(body.args, carried, strict=True))
            self.block(body, {**at, name: start, stop_of(name): min(start + step, stop)})
            carried = [self.values[value] for value in lasts]
        self.values.update(zip(loop.outputs, carried, strict=True))
        self.seen |= {op: self.values[v] for op in body.ops for v in op.results if v in lasts and stop > 0}

    def compute(self, op: tile.MathOp, at: Point) -> Array:
        dims = tensor_of(op.result).dims
        shape = self.shape(dims + op.reduced, at)
        point = {**at, **{axis(n): each for n, each in enumerate(np.indices(shape, sparse=True))}}
        for n, index in enumerate(op.indices if isinstance(op, tile.GatherOp) else ()):
            point[lookup(n)] = np.nan_to_num(self.read(index, op.reads[n + 1], point)).astype(np.int64)
        operands = [self.read(*pair, point) for pair in zip(op.operands, op.reads, strict=True)]
        result = np.broadcast_to(self.element(op, operands, point), shape)
        if op.reduced:
            reducer: Any = FUNCTIONS[op.reducer.removeprefix("i") or "add"].meaning
            result = reducer.reduce(result, tuple(range(len(dims), len(shape))))
        if self.setup.is_weighted and op.reducer.endswith("add"):
            result = result * math.prod(
                max(1, d.size / self.setup.side) for d in op.reduced if not d.is_block
            )
        if self.setup.noise and not op.is_exact:
            result = result * (1 + self.setup.noise * self.random.uniform(-1, 1, np.shape(result)))
        return np.asarray(result)

    def read(self, value: SSAValue, index: Sequence[Expr], point: Point) -> Array:
        places = [each.evaluate(point) for each in index]
        if isinstance(value.owner, tile.IotaOp):
            # Positions do not wrap, as masks are made from them.
            return self.element(value.owner, [], {**point, **{axis(n): at for n, at in enumerate(places)}})
        array = self.values[value]
        return array[*(place % size for place, size in zip(places, array.shape, strict=True))]

    def element(self, op: tile.MathOp, operands: list[Array], point: Point) -> Any:
        match op:
            case tile.ConstantOp():
                return op.value.data
            case tile.ScalarOp():
                return self.scalar(op.formula.data)
            case tile.IotaOp():
                return np.asarray(op.value.data.evaluate(point), np.float64)
            case tile.MapOp():
                if op.function.name in _STEPS and op.parent_op() is self.setup.kernel:
                    pairs = zip(op.inputs, operands, strict=True)
                    varying = [x for value, x in pairs if not isinstance(value.owner, tile.ConstantOp)]
                    self.seen[op] = np.asarray(sum(varying))
                return _applied(op.function.name, operands)
            case tile.InsertOp() if max(tensor_of(op.base).shape) > self.setup.side:
                return sum(operands)  # The piece may lie past the stand-in, or cover all of it.
            case tile.InsertOp():
                result, piece = np.array(self.values[op.base]), self.values[op.piece]
                places = zip(op.starts.data, op.steps.data, piece.shape, strict=True)
                result[*(slice(start, start + size * step, step) for start, step, size in places)] = piece
                return result
            case _ if operands:
                return operands[0] if op.selected else math.prod(operands)
            case _:
                return self.data(op.name, tensor_of(op.result).dims)

    def scalar(self, scalar: Scalar) -> Array:
        if isinstance(scalar, Formula):
            return _applied(scalar.function, [self.scalar(each) for each in scalar.operands])
        return np.abs(self.data(scalar, ())) if isinstance(scalar, str) else np.asarray(scalar)


def _applied(name: str, operands: Sequence[Array]) -> Array:
    """Without rounding, except before a step, which would magnify the last bit of a sum."""
    if name in ("round_bf16", "to_float"):
        return operands[0]
    if name in ("iand", "ior", "inot", "ixor", "ishl", "ishr"):
        operands = [np.nan_to_num(each).astype(np.int64) for each in operands]
    elif name in _STEPS and DType.I32 not in FUNCTIONS[name].operands:
        operands = [np.asarray(each, np.float32) for each in operands]
    return np.asarray(FUNCTIONS[name].meaning(*operands), np.float64)
