"""`rescale-sums`: the maximum of a long row and the sum of exponentials under it take one pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import GREATEST_FLOAT, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, label_of, tensor_of
from tkc.dialects.functions import FORMS
from tkc.dialects.index import Expr, along
from tkc.dialects.records import Dim, Tensor
from tkc.passes.base import WORTH_STORING, KernelPass, producer, remark
from tkc.passes.tensor.rewriting import Rewrite, labels_in
from tkc.passes.tensor.split_reductions import Split, reduced_steps

_PART = 64
"""Tiles. L1 holds one such part while the next arrives."""


@dataclass(frozen=True)
class RescaleSums(KernelPass):
    """In `sum(exp(x - max(x)))`, each part of a row takes off its own maximum while it is in L1, and its sum
    is rescaled afterwards. That saves a second read if a row is too long for L1, or goes to several cores.
    """

    name = "rescale-sums"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for op in [op for op in kernel.body.ops if isinstance(op, tile.ReduceOp)]:
            if (peak := _peak_of(op)) is not None and (parts := _parts(peak)) > 1:
                _rescale(op, peak, parts, labels_in(kernel))


def _peak_of(total: tile.ReduceOp) -> tile.ReduceOp | None:
    """The `max(x)` of `sum(exp(x - max(x)))`."""
    power = producer(total.input)
    if total.function.data != "add" or not isinstance(power, tile.MapOp) or power.function.name != "exp":
        return None
    shifted = producer(power.inputs[0])
    if not isinstance(shifted, tile.MapOp) or shifted.function.name != "sub":
        return None
    peak = producer(shifted.inputs[1])
    if not isinstance(peak, tile.ReduceOp) or FORMS[peak.function.data].function.name != "maximum":
        return None
    return peak if peak.input is shifted.inputs[0] and peak.axes == total.axes else None


def _parts(peak: tile.ReduceOp) -> int:
    """1 if the rows are better left whole. Otherwise as many as go round evenly, with the least padding."""
    target, result = tile.kernel_of(peak).target, tensor_of(peak.result)
    cores, steps = math.prod(target.grid), math.prod(reduced_steps(peak).values())
    is_too_long = steps * tensor_of(peak.input).dtype.tile_bytes > target.l1_bytes * 3 // 4
    are_too_few = result.tiles <= cores // 2 and steps >= 2 * cores
    if not (is_too_long or are_too_few) or 1 not in (1, 1, *result.shape)[-2:]:
        return 1
    each = max(1, cores // result.tiles)
    fewest = ceil_div(steps, each * _PART)
    return min(
        (each * rounds for rounds in range(fewest, fewest + fewest // 2 + 1)),
        key=lambda parts: ceil_div(steps, parts) * parts,
    )


def _rescale(total: tile.ReduceOp, peak: tile.ReduceOp, parts: int, labels: Names) -> None:
    new, split, result = Rewrite(peak, labels), Split(peak, parts), tensor_of(peak.result)
    power = producer(total.input)
    assert isinstance(power, tile.MapOp)
    added = max(0, 2 - len(result.dims))
    *batch, rows, cols = dims = (*[Dim(1)] * added, *result.dims)
    count, is_column, line = len(batch), not rows.is_unit, cols if rows.is_unit else rows
    x = split.cut(peak.input, split.pieces, len(dims), -math.inf, "input")
    for op in split.ops:
        new.add(op, "input")

    def of_each_part(function: str, terms: SSAValue, what: str) -> SSAValue:
        axes = [1 + added + n for n in peak.axes.data]
        return new.add(tile.ReduceOp(function, terms, axes, Tensor(DType.F32, (split.parts, *dims))), what)

    def together(partial: SSAValue, what: str) -> SSAValue:
        """Each part is stored as a row, and read back as a row of one matrix."""
        outer, last = list(map(along, range(count + 1))), along(count + 2)
        index = [*outer, *((last, Expr()) if is_column else (Expr(), last))]
        stored = tile.ViewOp(partial, index, Tensor(DType.F32, (split.parts, *batch, Dim(1), line)))
        stored.attributes[WORTH_STORING] = UnitAttr()
        index = [along(count), *outer[:-1], Expr(), along(count + 1)]
        return new.view(new.add(stored, what), index, (*batch, split.parts, line))

    def of_all(function: str, terms: SSAValue) -> SSAValue:
        type = Tensor(DType.F32, (*batch, Dim(1), line))
        return new.add(tile.ReduceOp(function, terms, [count], type), "total")

    def as_result(value: SSAValue, rewrite: Rewrite) -> SSAValue:
        index = [*[Expr()] * added, *map(along, range(len(result.dims)))]
        index = [*index[:-2], index[-1], index[-2]] if is_column else index
        return rewrite.add(tile.ViewOp(value, index, Tensor(DType.F32, result.dims)), "view")

    def finite(peaks: SSAValue) -> SSAValue:
        """A part that is all minus infinity must add 0, and not NaN."""
        return new.map("maximum", peaks, new.constant(-GREATEST_FLOAT))

    peaks = of_each_part(peak.function.data, x, "part")
    shifted = new.map("sub", x, finite(peaks))
    terms = new.add(tile.MapOp(power.function_name.data, [shifted], TensorType(tensor_of(shifted))), "exp")
    sums = of_each_part("add", terms, "sum")
    peaks, sums = together(peaks, "peaks"), together(sums, "sums")
    highest = of_all(peak.function.data, peaks)
    scales = new.map("exp", new.map("sub", finite(peaks), highest))
    rescaled, later = of_all("add", new.map("mul", sums, scales)), Rewrite(total, labels)
    if not (new.is_allowed() and later.is_allowed()):
        new.finish(None)
        return
    remark(total, f"`{label_of(total)}` and its maximum take one pass, in {split.parts.size} parts")
    later.finish(as_result(rescaled, later))
    if peak.parent is not None:
        new.finish(as_result(highest, new))
