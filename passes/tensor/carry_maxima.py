"""`carry-maxima`: sums that depend on a maximum only through a shift or a scale need not wait for it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import GREATEST_FLOAT, LEAST_NORMAL, Precision
from tkc.dialects import tile
from tkc.dialects.attributes import NumberAttr
from tkc.dialects.base import Names, label_of, ops_in, reached, tensor_of
from tkc.passes.base import (
    FADES,
    RUNNING,
    KernelPass,
    block_around,
    producer,
    remark,
    remove_dead_values,
    users,
)
from tkc.passes.tensor.joined_scores import take_apart
from tkc.passes.tensor.operands import may_round_operands
from tkc.passes.tensor.rescale_sums import has_long_rows
from tkc.passes.tensor.rewriting import Rewrite, labels_in, transposed_from
from tkc.passes.tensor.scores import is_narrow, scores_around
from tkc.passes.tiling.running import Reduction, products_behind, sweeps_alike

_GREATEST_BF16 = (2 - 2.0**-7) * 2.0**127


@dataclass(frozen=True)
class CarryMaxima(KernelPass):
    """Each term of `softmax(s) @ v` is `exp(s - max(s))`, times something that needs no maximum, times a
    number for the row. That number moves behind the sum. What is left can be summed under the maximum so far,
    and rescaled when that grows, so `tile` makes one loop of it all. Likewise for `x / max(abs(x))`.

    It applies where a second pass would redo a product or read a long row again.
    """

    name = "carry-maxima"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        labels = labels_in(kernel)
        for peak in ops_in(kernel, tile.ReduceOp):
            if peak.parent is not None and peak.reducer == "maximum":
                take_apart(peak, labels)
        for peak in ops_in(kernel, tile.ReduceOp):
            is_done = any(RUNNING in user.attributes for user in users(peak.result))
            is_fixed = peak.reduced and not any(dim.is_block for dim in peak.reduced)
            if (
                peak.parent
                and peak.reducer == "maximum"
                and is_fixed
                and not is_done
                and _is_worthwhile(peak)
            ):
                _turn_products(peak, labels)
                if products_behind(peak):
                    _take_out_shifts(peak, labels)
                _Factoring(peak, labels).run()
                remove_dead_values(kernel)


def _is_worthwhile(peak: tile.ReduceOp) -> bool:
    scores = scores_around(peak.input)
    has_products = any(isinstance(op, tile.MatmulOp) for op in scores.ops | scores.takers)
    return has_long_rows(peak) or (has_products and scores.is_reduced_away)


def _following(peak: tile.ReduceOp) -> set[Operation]:
    return reached(list[Operation]([peak]), lambda op: (user for each in op.results for user in users(each)))


def _is_row(value: SSAValue, peak: tile.ReduceOp) -> bool:
    """Whether it is the same all along the axes that `peak` reduces."""
    dims, rank = tensor_of(value).dims, len(tensor_of(peak.input).dims)
    return all(rank - n > len(dims) or dims[n - rank].is_unit for n in peak.axes.data)


def _turn_products(peak: tile.ReduceOp, labels: Names) -> None:
    """`p.mT @ v` becomes `(v.mT @ p).mT`, if that sums along the peak's axis."""
    later, rank = _following(peak), len(tensor_of(peak.input).dims)
    for op in [op for op in block_around(peak).ops if isinstance(op, tile.MatmulOp) and op in later]:
        for n, value in enumerate(op.operands):
            source = transposed_from(value)
            if source and producer(source) in later and peak.axes.data == (rank - 2 + n,):
                new = Rewrite(op, labels)
                new.finish(new.turned_product(op))
                break


def _take_out_shifts(peak: tile.ReduceOp, labels: Names) -> None:
    """`sum(w * (s - row))` becomes `sum(w * s) - row * sum(w)`. That may cancel, but only digits that a
    product does not have."""
    later = _following(peak)

    def shift_of(value: SSAValue, new: Rewrite) -> SSAValue | None:
        op = producer(value)
        if not isinstance(op, tile.MapOp) or op.function.name != "sub" or not _is_row(op.inputs[1], peak):
            return None
        if op.inputs[0] is peak.input:
            return op.inputs[1]
        return (earlier := shift_of(op.inputs[0], new)) and new.map("add", earlier, op.inputs[1])

    for op in [op for op in block_around(peak).ops if isinstance(op, tile.ReduceOp) and op in later]:
        new, terms = Rewrite(op, labels), producer(op.input)
        if op.reducer != "add" or not sweeps_alike(op, 0, peak) or not isinstance(terms, tile.MapOp):
            continue

        def total(value: SSAValue, op: tile.ReduceOp = op, new: Rewrite = new) -> SSAValue:
            return new.add(op.clone({op.input: value}), "sum")

        if shift := shift_of(op.input, new):
            count = new.constant(math.prod(dim.size for dim in op.reduced))
            new.finish(new.map("sub", total(peak.input), new.map("mul", shift, count)))
        elif terms.function.name == "mul" and terms.inputs[0] is not terms.inputs[1]:
            for weights, shifted in (terms.inputs[:], terms.inputs[::-1]):
                is_whole = tensor_of(weights).shape == tensor_of(op.input).shape
                if is_whole and (shift := shift_of(shifted, new)):
                    weighted = total(new.map("mul", weights, peak.input))
                    new.finish(new.map("sub", weighted, new.map("mul", shift, total(weights))))
                    break


class _Factors(NamedTuple):
    """A value as `running * row`. None is 1."""

    running: SSAValue | None
    degree: float = 0
    row: SSAValue | None = None
    has_zeros: bool = False
    """Whether a `where` puts zeros among the terms, which stay zeros even if `row` is NaN."""


class _Factoring:
    def __init__(self, peak: tile.ReduceOp, labels: Names) -> None:
        self.peak, self.labels, self.kernel = peak, labels, tile.kernel_of(peak)
        self.later = _following(peak)
        self.known: dict[SSAValue, _Factors | None] = {}
        source = producer(peak.input)
        is_magnitude = isinstance(source, tile.MapOp) and source.function.name == "abs"
        self.scaled = (peak.input, *source.operands) if source and is_magnitude else ()
        """The values that may be divided by the peak. Any other peak is subtracted."""
        is_fast = self.kernel.precision.data is Precision.FAST
        least = LEAST_NORMAL if self.scaled else -(_GREATEST_BF16 if is_fast else GREATEST_FLOAT)
        new = Rewrite(peak, labels)
        floor = new.constant(least)
        self.reference = _marked(new.map("maximum", peak.result, floor))
        self.final = new.map("maximum", peak.result, floor)

    def run(self) -> None:
        sums = [op for op in block_around(self.peak).ops if isinstance(op, Reduction) and op in self.later]
        found = [(op, *each) for op in sums if op.reducer == "add" and (each := self.terms_of(op))]
        for op, side, factors in found:
            self.replace(op, side, factors)

    def terms_of(self, op: Reduction) -> tuple[int, _Factors] | None:
        """Which operand has the terms, and their factors."""
        sides = [n for n, value in enumerate(op.operands) if producer(value) in self.later]
        if len(sides) != 1 or FADES in op.attributes or not sweeps_alike(op, sides[0], self.peak):
            return None
        if isinstance(op, tile.MatmulOp) and not is_narrow(op, sides[0]):
            return None
        value, is_product = op.operands[sides[0]], isinstance(op, tile.MatmulOp)
        source = producer(value)
        if is_product and isinstance(source, tile.MapOp) and source.function.name == "round_bf16":
            # The FPU rounds its operands anyway.
            value = source.inputs[0] if may_round_operands(self.kernel) else value
        factors = self.factors(value)
        is_exact = self.kernel.precision.data is Precision.EXACT
        if factors is None or not factors.degree or (factors.has_zeros and (is_exact or not is_product)):
            return None
        return sides[0], factors

    def replace(self, op: Reduction, side: int, factors: _Factors) -> None:
        assert factors.running is not None and factors.row is not None
        new = Rewrite(op, self.labels)
        copy = op.clone({op.operands[side]: factors.running})
        copy.attributes[FADES] = NumberAttr(factors.degree)
        total = new.add(copy, "running")
        result = new.map("mul", total, factors.row)
        if factors.has_zeros:
            zero = new.constant(0)
            result = new.map("where", new.map("eq", total, zero), zero, result)
        if new.finish(result):
            remark(
                copy,
                f"`{label_of(producer(result) or copy)}` is summed while `{label_of(self.peak)}` is found",
            )

    def factors(self, value: SSAValue) -> _Factors | None:
        op = producer(value)
        if op not in self.later:
            return _Factors(value)
        if _is_row(value, self.peak):
            return _Factors(None, row=value)
        if value not in self.known:
            is_map = isinstance(op, tile.MapOp) and op.parent is self.peak.parent
            self.known[value] = self._factors(op) if is_map and isinstance(op, tile.MapOp) else None
        return self.known[value]

    def _factors(self, op: tile.MapOp) -> _Factors | None:
        name, new = op.function.name, Rewrite(op, self.labels)
        if name == "exp":
            return None if self.scaled else self._exponential(op, new)
        parts = [each for each in map(self.factors, op.inputs) if each is not None]
        if len(parts) < len(op.inputs):
            return None
        a, b = parts[0], parts[-1]
        if name in ("mul", "div"):
            return self._product(name, a, b, new)
        if name in ("neg", "abs") and a.running and a.row:
            row = new.map("abs", a.row) if name == "abs" else a.row
            return a._replace(running=self._map(new, name, a.running, like=a), row=row)
        if (
            name == "where"
            and a.row is None
            and a.running
            and _number(op.inputs[2]) == 0
            and parts[1].running
        ):
            running = self._map(new, name, a.running, parts[1].running, op.inputs[2], like=parts[1])
            return parts[1]._replace(running=running, has_zeros=True)
        return None

    def _map(self, new: Rewrite, name: str, *inputs: SSAValue, like: _Factors) -> SSAValue:
        value = new.map(name, *inputs)
        return _marked(value) if like.degree else value

    def _product(self, name: str, a: _Factors, b: _Factors, new: Rewrite) -> _Factors | None:
        def joined(x: SSAValue | None, y: SSAValue | None) -> SSAValue | None:
            if y is None or (x is None and name == "mul"):
                return y or x
            return new.map(name, x or new.constant(1), y)

        if name == "div" and b.running and b.row:
            return None
        row, degree = joined(a.row, b.row), a.degree + b.degree
        alone = a.running if b.running is None else b.running if a.running is None and name == "mul" else None
        if alone in self.scaled and alone is not None and row is not None:
            return _Factors(
                _marked(new.map("div", alone, self.reference)), 1, new.map("mul", row, self.final)
            )
        running = joined(a.running, b.running)
        is_new = running not in (a.running, b.running)
        running = _marked(running) if running and is_new and degree else running
        return _Factors(running, degree, row, a.has_zeros or b.has_zeros)

    def _exponential(self, op: tile.MapOp, new: Rewrite) -> _Factors | None:
        """`exp(c * s + row)` is `exp(c * (s - reference)) * exp(c * reference + row)`."""
        slope = self._slope(op.inputs[0])
        if slope is None or not 2.0**-64 < slope < 2.0**64:
            return None
        gap = _marked(new.map("sub", self.peak.input, self.reference))
        gap = gap if slope == 1 else _marked(new.map("mul", gap, new.constant(slope)))
        if self._is_plain_shift(op.inputs[0]):
            # It is 1, or NaN if the peak is infinite.
            row = new.map("add", new.map("sub", self.peak.result, self.peak.result), new.constant(1))
        else:
            row = new.map("exp", self._at_peak(op.inputs[0], new))
        return _Factors(_marked(new.map("exp", gap)), slope, row)

    def _is_plain_shift(self, value: SSAValue) -> bool:
        """Whether it is `s - max(s)`, perhaps scaled."""
        op = producer(value)
        if not isinstance(op, tile.MapOp) or op.function.name == "sub":
            return op is not None and tuple(op.operands) == (self.peak.input, self.peak.result)
        others = [each for each in op.inputs if _number(each) is None]
        return op.function.name in ("mul", "div") and len(others) == 1 and self._is_plain_shift(others[0])

    def _slope(self, value: SSAValue) -> float | None:
        """The `c` of `c * s + row`."""
        if value is self.peak.input or _is_row(value, self.peak):
            return float(value is self.peak.input)
        if not isinstance(op := producer(value), tile.MapOp) or op.parent is not self.peak.parent:
            return None
        slopes, numbers = list(map(self._slope, op.inputs)), list(map(_number, op.inputs))
        match op.function.name, slopes, numbers:
            case "add" | "sub" as name, [float(a), float(b)], _:
                return a + b if name == "add" else a - b
            case "neg", [float(a)], _:
                return -a
            case ("mul", [float(a), _], [_, float(c)]) | ("mul", [_, float(a)], [float(c), _]):
                return a * c
            case "div", [float(a), _], [_, float(c)] if c:
                return a / c
            case _:
                return None

    def _at_peak(self, value: SSAValue, new: Rewrite) -> SSAValue:
        if (
            value is self.peak.input
            or not isinstance(op := producer(value), tile.MapOp)
            or _is_row(value, self.peak)
        ):
            return self.final if value is self.peak.input else value
        return new.map(op.function.name, *(self._at_peak(each, new) for each in op.inputs))


def _marked(value: SSAValue) -> SSAValue:
    assert isinstance(value.owner, Operation)
    value.owner.attributes[RUNNING] = UnitAttr()
    return value


def _number(value: SSAValue) -> float | None:
    op = producer(value)
    return op.value.data if isinstance(op, tile.ConstantOp) and math.isfinite(op.value.data) else None
