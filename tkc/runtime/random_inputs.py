"""Seeded inputs on which a kernel means something.

The IR says how each input is used: as a weight, an index or a divisor. Whether the values are then in the
domain of every `sqrt` and `log` is found out by running the kernel.
"""

from __future__ import annotations

import math
import random
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tkc.backends.numpy.indices import check_indices, origins
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to
from tkc.dialects import noc, tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Op, expressions_of, looked_up_in, ops_in
from tkc.dialects.records import Role
from tkc.dialects.run_time import GREATEST, MOST_ROUNDS

Evaluate = Callable[[Mapping[str, Array], Mapping[str, float]], dict[str, Array]]
"""Runs the kernel on tensors and scalars."""

_Interval = tuple[float, float]
_POSITIVE: _Interval = (0.5, 1.5)
_INTERVALS = (_POSITIVE, (0.1, 0.9), (2.0, 3.0), (-1.5, -0.5))
_MOST_TRIALS = 24
_SMALL_INTEGERS = 16

_COPIES = {"copy", "icopy", "round_bf16", "to_float"}
_KEEP_POSITIVE = _COPIES | {"add", "mul", "div", "iadd", "imul", "relu", "tanh"}
_COMPARISONS = {prefix + name for prefix in ("", "i") for name in ("lt", "le", "gt", "ge", "eq", "ne")}


@dataclass(frozen=True)
class Sample:
    tensors: dict[str, Array]
    scalars: dict[str, float]
    results: dict[str, Array]
    """What `evaluate` made of them."""

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(result).all() for result in self.results.values())


def random_inputs(
    module: ModuleOp,
    evaluate: Evaluate,
    seed: int = 0,
    tensors: Mapping[str, Array] | None = None,
    scalars: Mapping[str, float] | None = None,
) -> Sample:
    """Completes the `tensors` and `scalars` that are given. If nothing gives finite results, any will do."""
    drawer = _Drawer(tile.kernel_of(module), evaluate, seed, tensors or {}, scalars or {})
    usual = dict.fromkeys(_divisors(drawer.kernel), _POSITIVE)
    first = drawer.sample(usual)
    if first.is_finite or not (suspects := sorted(_suspects(drawer.kernel).intersection(drawer.missing))):
        return first
    for intervals in islice(_trials(suspects, seed), min(_MOST_TRIALS, len(_INTERVALS) ** len(suspects))):
        if (best := drawer.sample(usual | intervals)).is_finite:
            # Confine only the inputs that need it.
            for name in suspects:
                fewer = {other: interval for other, interval in intervals.items() if other != name}
                if fewer and (sample := drawer.sample(usual | fewer)).is_finite:
                    intervals, best = fewer, sample
            return best
    return first


def _trials(names: list[str], seed: int) -> Iterator[dict[str, _Interval]]:
    """Every input in the same interval, and then mixtures, none of them twice."""
    chooser, seen = random.Random(seed), set[tuple[_Interval, ...]]()
    mixtures = iter(lambda: tuple(chooser.choices(_INTERVALS, k=len(names))), ())
    for trial in chain(((interval,) * len(names) for interval in _INTERVALS), mixtures):
        if trial not in seen:
            seen.add(trial)
            yield dict(zip(names, trial, strict=True))


class _Drawer:
    def __init__(
        self,
        kernel: tile.KernelOp,
        evaluate: Evaluate,
        seed: int,
        tensors: Mapping[str, Array],
        scalars: Mapping[str, float],
    ) -> None:
        self.kernel, self.evaluate, self.seed = kernel, evaluate, seed
        self.tensors, self.scalars = tensors, scalars
        self.types = {
            name: op.type.data
            for name, op in kernel.tensors.items()
            if op.role.data in (Role.INPUT, Role.INOUT) and name not in tensors
        }
        unset = {name: op for name, op in kernel.parameters.items() if not op.default and name not in scalars}
        self.unset, self.integers = list(unset), {name: op.range for name, op in unset.items() if op.range}
        self.missing = [*self.types, *self.unset]
        self.has_positions = bool(looked_up_in(kernel))
        self.fan_in = dict(_fan_ins(kernel))
        self.stops = {name: _SMALL_INTEGERS for name, type in self.types.items() if type.dtype is DType.I32}
        self.stops |= {
            name: high + 1 if high < GREATEST else _SMALL_INTEGERS
            for name, (_, high) in self.integers.items()
        }
        least_last = sorted(_index_ranges(kernel), key=lambda pair: -pair[1])
        self.stops |= {name: stop for name, stop in least_last if name in self.stops}

    def sample(self, intervals: Mapping[str, _Interval]) -> Sample:
        scalars = {name: self.rng(name).uniform(*intervals.get(name, _POSITIVE)) for name in self.unset}
        scalars = {**self.scalars, **{name: round(value, 3) for name, value in scalars.items()}}
        while True:
            tensors = {**self.tensors, **{name: self.draw(name, intervals.get(name)) for name in self.types}}
            for name, (low, high) in self.integers.items():
                scalars[name] = int(np.clip(self.rng(name).integers(max(1, self.stops[name])), low, high))
            try:
                if self.has_positions:
                    check_indices(self.kernel, tensors, scalars)
                return Sample(tensors, scalars, self.evaluate(tensors, scalars))
            except KernelError:
                # An index that is computed, as in `table[2 * i + 1]`, leaves its table sooner.
                if all(stop <= 1 for stop in self.stops.values()):
                    raise
                self.stops = {name: max(1, stop // 2) for name, stop in self.stops.items()}

    def draw(self, name: str, interval: _Interval | None) -> Array:
        type, rng = self.types[name], self.rng(name)
        if name in self.stops:
            least = min(int(interval is not None), self.stops[name] - 1)
            return rng.integers(least, self.stops[name], type.shape, np.int32)
        if interval is None:
            values = rng.standard_normal(type.shape, np.float32) / math.sqrt(self.fan_in.get(name, 1))
        else:
            values = rng.uniform(*interval, type.shape)
        return round_to(values, type.dtype, overwrite=True)

    def rng(self, name: str) -> np.random.Generator:
        """An input's values do not depend on which others are given."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])


def _loaded(ops: Iterable[Operation]) -> list[str]:
    return [op.tensor.data for op in ops if isinstance(op, tile.LoadOp)]


def _integers(ops: Collection[Operation]) -> list[str]:
    scalars = (op.formula.data for op in ops if isinstance(op, tile.ScalarOp))
    return [*_loaded(ops), *(name for name in scalars if isinstance(name, str))]


def _maps(kernel: tile.KernelOp, functions: set[str]) -> list[tile.MapOp]:
    return [op for op in ops_in(kernel, tile.MapOp) if op.function.name in functions]


def _only_moves(op: Operation) -> bool:
    if isinstance(op, tile.MapOp):
        return op.function.name in _COPIES
    return isinstance(op, tile.ViewOp | tile.InsertOp | tile.GatherOp)


def _keeps_positive(op: Operation) -> bool:
    if isinstance(op, tile.MapOp):
        is_square = len(op.inputs) > len(set(op.inputs))
        return op.function.name in _KEEP_POSITIVE and not is_square
    return not isinstance(op, tile.LoadOp)


def _fan_ins(kernel: tile.KernelOp) -> Iterator[tuple[str, int]]:
    for op in ops_in(kernel, tile.MatmulOp):
        if isinstance(op.rhs.type, TensorType):
            yield from (
                (name, op.rhs.type.data.shape[-2]) for name in _loaded(origins([op.rhs], _only_moves))
            )


def _index_ranges(kernel: tile.KernelOp) -> Iterator[tuple[str, int]]:
    def up_to_a_lookup(op: Operation) -> bool:
        return not isinstance(op, tile.GatherOp)

    for op in (*ops_in(kernel, tile.GatherOp), *ops_in(kernel, tile.ScatterOp)):
        for index, size in zip(op.indices, op.sizes, strict=True):
            behind = origins([index], up_to_a_lookup)
            tables = [each.table for each in behind if isinstance(each, tile.GatherOp)]
            yield from ((name, size) for name in _integers(behind | origins(tables, up_to_a_lookup)))
    exprs = (expr for op in ops_in(kernel, Op) for expr in expressions_of(op) if expr.looked_up)
    for atom in (atom for expr in exprs for atom in expr.atoms() if atom.kind in ("within", "wrap")):
        stop = atom.rhs.offset + (atom.kind == "within")
        yield from product(atom.lhs.looked_up, [max(1, stop) if 2 * stop < MOST_ROUNDS else _SMALL_INTEGERS])
    # Lowered IR no longer shows which tensor is an index, so any may be.
    for read in (*ops_in(kernel, tile.ReadElementsOp), *ops_in(kernel, noc.GatherOp)):
        yield from product(kernel.tensors, read.sizes.data if read.sizes else ())
    for op in _maps(kernel, _COMPARISONS):
        for counter, other in (op.inputs, op.inputs[::-1]):
            for iota in origins([counter], _only_moves):
                if isinstance(iota, tile.IotaOp) and isinstance(iota.result.type, TensorType):
                    size = max(iota.result.type.data.shape, default=1)
                    yield from ((name, size) for name in _integers(origins([other])))


def _divisors(kernel: tile.KernelOp) -> Iterator[str]:
    """The inputs that could bring a divisor close to zero, where the result is finite but says little."""
    for op in _maps(kernel, {"div", "recip"}):
        yield from _loaded(origins([op.inputs[-1]], _keeps_positive))


def _suspects(kernel: tile.KernelOp) -> set[str]:
    """The inputs that reach a function with a limited domain. Any scalar may, inside a formula."""
    operands = [value for op in ops_in(kernel, tile.MapOp) if op.function.is_partial for value in op.inputs]
    return {*_loaded(origins(operands, lambda op: not isinstance(op, tile.LoadOp))), *kernel.parameters}
