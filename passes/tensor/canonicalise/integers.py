"""Keeps whole numbers exact where they pass through floats, as they are in numpy's float64.

A float is *wide* if it may stand for a whole number that an f32 cannot hold: a large i32 that was converted
or a large count, or a choice among such values and others. Each wide value gets a twin, which is its whole
part worked out in i32. Conversions, comparisons and sums then use the twins, and the rest are dead code.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Block, Operation, OpResult, SSAValue, SSAValues

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType, WordAttr
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.emitter import typed
from tkc.dialects.builder.values import ALL
from tkc.dialects.index import axis
from tkc.dialects.numbers import COMPARISONS, EXACT_IN_F32, Kind, Number
from tkc.dialects.records import Formula, Role
from tkc.passes.tensor.canonicalise.folds import formula_of, on_host
from tkc.passes.tensor.canonicalise.patterns import BuilderPattern, Rules

_I32 = 2.0**31
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}

Sizes = dict[SSAValue | str, float]
"""For each value and temporary, the largest whole number that it may stand for. A float that is computed has
0. One from the host has 2^24, which gives it a twin and no more."""


def _is_whole(x: Value) -> bool:
    return x.kind < Kind.FLOAT or x.function == "to_float"


def _selected(x: Value) -> list[Value]:
    """The operands whose whole parts give that of `x`, by the same choice."""
    if x.function in ("to_float", "relu") or (x.function == "floor" and _is_whole(x.operands[0])):
        return x.operands
    return [x.operands[n] for n in x.op.selected] if isinstance(x.op, tile.MathOp) else []


def _size(x: Value, sizes: Sizes, ranges: dict[str, tuple[int, int]]) -> float:
    op, operands = x.op, [sizes[each.ssa] for each in x.operands]
    if isinstance(op, tile.ConstantOp):
        with np.errstate(over="ignore"):
            is_moved = np.trunc(float(np.float32(c := op.value.data))) != np.trunc(c) and abs(c) < _I32
        return abs(c) if x.kind < Kind.FLOAT else EXACT_IN_F32 * is_moved
    if isinstance(op, tile.IotaOp):
        return max(
            map(abs, op.value.data.bounds(ranges | {axis(n): (0, d.size) for n, d in enumerate(x.dims)}))
        )
    if isinstance(op, tile.LoadOp) and op.tensor.data in sizes:
        return sizes[op.tensor.data]
    if x.kind is Kind.MASK:
        return 1
    if selected := _selected(x):
        return max(sizes[each.ssa] for each in selected)
    if isinstance(op, tile.ScalarOp) and x.kind is not Kind.INT:
        return EXACT_IN_F32
    if x.kind is Kind.FLOAT:
        return 0
    if isinstance(op, tile.MathOp) and (op.reduced or x.function.endswith("mul")):
        return math.prod([*operands, *(dim.size for dim in op.reduced)]) if all(operands) else 0
    is_sum = x.function.removeprefix("i") in ("add", "sub", "neg", "abs")
    return sum(operands) if is_sum or (x.function == "to_int" and _is_whole(x.operands[0])) else _I32


def _measure(b: Builder, block: Block, sizes: Sizes, ranges: dict[str, tuple[int, int]]) -> None:
    for op in block.ops:
        if isinstance(op, tile.LoopOp):
            _measure_loop(b, op, sizes, ranges)
        elif isinstance(op, tile.StoreOp):
            sizes[op.destination.data.symbol] = sizes[op.value]
        elif op.results:
            sizes[op.results[0]] = _size(b.value(op.results[0]), sizes, ranges)


def _measure_loop(b: Builder, loop: tile.LoopOp, sizes: Sizes, ranges: dict[str, tuple[int, int]]) -> None:
    """A carried value that grows no faster at the end than at the start is bounded, and any other is not."""
    rounds: int = tile.written_of(loop).form.extent.size
    ranges = ranges | dict.fromkeys(loop.inner_variables(), (0, rounds))

    def growth(bounds: list[float]) -> list[float]:
        sizes.update(zip((*loop.body.block.args, *loop.outputs), bounds * 2, strict=True))
        _measure(b, loop.body.block, sizes, ranges)
        ends = (sizes[value] for value in tile.yielded(loop.body))
        return [end - start if end > start else 0 for start, end in zip(bounds, ends, strict=True)]

    # A float is only ever chosen, so it does not grow from round to round.
    firsts, are_floats = (
        [sizes[v] for v in loop.initial],
        [b.value(v).kind is Kind.FLOAT for v in loop.outputs],
    )
    steps = [0 if is_float else step for step, is_float in zip(growth(firsts), are_floats, strict=True)]
    bounds = [first + rounds * step for first, step in zip(firsts, steps, strict=True)]
    while bounds and (beyond := [(n, now) for n, now in enumerate(growth(bounds)) if now > steps[n]]):
        for n, now in beyond:
            bounds[n] += now if are_floats[n] else math.inf


@dataclass
class KeepIntegersExact(BuilderPattern):
    sizes: Sizes = field(default_factory=Sizes)
    twins: dict[SSAValue, Value] = field(default_factory=dict[SSAValue, Value])

    def sweep(self) -> None:
        b = self.builder
        _measure(b, b.kernel.body.block, self.sizes, {})
        with Rules(b, [on_host]).on_new_ops():
            super().sweep()

    def rewrite(self, op: Operation) -> Value | None:
        if not isinstance(op, tile.MathOp):
            return self._pass_on(op)
        x = self.builder.value(op.result)
        if self._needs_twin(x.ssa) and op.operands:
            self.twins[x.ssa] = self._new_twin(x, op)
        elif x.function == "to_int" and x.operands[0].ssa in self.twins:
            (source,) = x.operands
            b, twin = self.builder, self._twin(source)
            return twin if _is_whole(source) else b.map("where", b.map("eq", source, source), twin, 0)
        elif x.function in COMPARISONS:
            return self._comparison(x, *x.operands)
        elif x.function in ("add", "sub") and x.kind is Kind.FLOAT:
            return self._sum(x, *x.operands)
        return None

    def _needs_twin(self, value: SSAValue) -> bool:
        return self.sizes.get(value, 0) >= EXACT_IN_F32 and self.builder.value(value).kind is not Kind.INT

    def _is_wide(self, x: Value) -> bool:
        return self.sizes.get(x.ssa, 0) > EXACT_IN_F32 and not x.is_on_host

    def _twin(self, x: Value) -> Value:
        return (
            x.operands[0]
            if x.function == "to_float"
            else self.twins.get(x.ssa) or x.builder.tensor(x, Kind.INT)
        )

    def _new_twin(self, x: Value, op: tile.MathOp) -> Value:
        b = self.builder
        if x.function in ("to_float", "floor", "relu"):
            twin = self._twin(x if x.function == "to_float" else x.operands[0])
            return b.map("maximum", twin, 0) if x.function == "relu" else twin
        numbers = op.selected or range(len(op.operands))
        operands = [self._twin(each) if n in numbers else each for n, each in enumerate(x.operands)]
        if isinstance(op, tile.MatmulOp):
            terms = b.index(operands[0], [..., None]) * b.index(operands[1], [..., None, ALL, ALL])
            return b.reduce("add", terms, [len(terms.dims) - 2], keepdims=False)
        properties = {
            name: WordAttr(f"i{each.data}") if isinstance(each, WordAttr) else each
            for name, each in op.properties.items()
        }
        types = [TensorType(typed(x.dims, Kind.INT))]
        twin = type(op).create(
            operands=[each.ssa for each in operands], result_types=types, properties=properties
        )
        return b.add(twin, f"i{tile.written_of(op).what}")

    def _pass_on(self, op: Operation) -> None:
        """Twins are carried by loops, and stored in temporaries, beside their values."""
        b = self.builder
        if isinstance(op, tile.LoopOp):
            for n in [n for n, output in enumerate(op.outputs) if self._needs_twin(output)]:
                type = TensorType(typed(b.value(op.outputs[n]).dims, Kind.INT))
                op.operands = [*op.operands, self._twin(b.value(op.initial[n])).ssa]
                op.results = SSAValues((*op.results, OpResult(type, op, len(op.results))))
                argument = op.body.block.insert_arg(type, len(op.results) - 1)
                self.twins |= {
                    op.body.block.args[n]: b.value(argument),
                    op.results[n]: b.value(op.results[-1]),
                }
        elif isinstance(op, tile.YieldOp) and op.parent is not None:
            ends = [end for end, own in zip(op.values, op.parent.args, strict=False) if own in self.twins]
            op.operands = [*op.operands, *(self._twin(b.value(end)).ssa for end in ends)]
        elif isinstance(op, tile.StoreOp) and self._needs_twin(op.value) and b.loops:
            b.store(
                f"{op.destination.data.symbol}.whole",
                self._twin(b.value(op.value)),
                op.destination.data.index,
            )
        elif isinstance(op, tile.LoadOp) and self._needs_twin(op.result):
            name, type = f"{op.tensor.data}.whole", typed(b.value(op.result).dims, Kind.INT)
            b.declare(name, Role.TEMPORARY, type)
            self.twins[op.result] = b.add(tile.LoadOp(name, type), "iload")

    def _comparison(self, x: Value, lhs: Value, rhs: Value) -> Value | None:
        b = self.builder
        for name, n, limit in ((x.function, lhs, rhs), (_MIRRORED[x.function], rhs, lhs)):
            is_i32 = n.function == "to_float" or (n.kind is Kind.COUNT and self.sizes.get(n.ssa, 0) < _I32)
            is_short = (
                limit.literal is not None and abs(limit.literal) < 2**16 and limit.literal * 256 % 1 == 0
            )
            if is_i32 and limit.is_on_host and (n.function == "to_float" or self._is_wide(n) or not is_short):
                return b.broadcast(self._against_host(name, self._twin(n), limit), x.dims)
        if not (self._is_wide(lhs) or self._is_wide(rhs)):
            return None
        (p, p_rest), (q, q_rest) = self._split(lhs), self._split(rhs)
        return b.map(x.function, b.map("where", b.map("eq", p, q), 0.0, p - q), q_rest - p_rest)

    def _against_host(self, name: str, n: Value, limit: Value) -> Value:
        """The host moves the limit to a whole number, or finds that every i32 gives the same answer."""
        b = self.builder
        limit = limit if limit.literal is None else b.tensor(limit.literal)
        whole = -b.map("floor", -limit) if name in ("lt", "ge") else b.map("floor", limit)
        is_open = (whole >= -_I32) & (whole < _I32)
        is_open = is_open & b.map("eq", whole, limit) if name in ("eq", "ne") else is_open
        compared = b.map(name, n, b.tensor(whole, Kind.INT))
        return compared if is_open.literal else b.map("where", is_open, compared, b.map(name, 0.0, limit))

    def _sum(self, x: Value, lhs: Value, rhs: Value) -> Value | None:
        """A sum may cancel the leading bits, as in `t - 1.7e9`, and then the last ones matter."""
        is_small = any(
            abs(each.literal) < EXACT_IN_F32 / 2 for each in (lhs, rhs) if each.literal is not None
        )
        if is_small or not (self._is_wide(lhs) or self._is_wide(rhs)):
            return None
        leading, rest = (
            self.builder.map(x.function, *pair) for pair in zip(*map(self._split, (lhs, rhs)), strict=True)
        )
        return leading + rest

    def _split(self, x: Value) -> tuple[Value, Value]:
        """An f32 near `x`, and what it lacks."""
        b, zero = self.builder, self.builder.tensor(0.0)
        if x.is_on_host:
            if x.literal is not None:
                near = float(np.float32(x.literal)) if EXACT_IN_F32 < abs(x.literal) < _I32 else x.literal
                return b.broadcast(b.tensor(near), x.dims), b.tensor(
                    x.literal - near if near != x.literal else 0.0
                )
            rounded = Formula("to_float", (Formula("to_int", (formula_of(x),)),))
            near = b.add(tile.ScalarOp(rounded, TensorType(typed((), Kind.FLOAT))), "scalar")
            is_large = (b.map("abs", x) > EXACT_IN_F32) & (b.map("abs", x) < _I32)
            return b.map("where", is_large, near, x), b.map("where", is_large, x - near, zero)
        if not self._is_wide(x):
            return x, zero
        # Each of these two parts of an i32 has 24 bits at most.
        high, low = (b.tensor(self._twin(x) & Number(mask), Kind.FLOAT) for mask in (-256, 255))
        if x.function == "to_float":
            return x, high - x + low
        whole = b.tensor(b.tensor(x, Kind.INT), Kind.FLOAT)
        return x, b.map("where", b.map("abs", x) <= _I32, high - whole + low, zero)
