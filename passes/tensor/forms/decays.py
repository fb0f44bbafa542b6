"""Sums of `exp(x - peak)`, whose NaNs can be told from the peak alone."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import ops_in, tensor_of
from tkc.passes.base import producer, users
from tkc.passes.tensor.forms.facts import Facts
from tkc.passes.tensor.forms.needs import NAN_APART, Need, Needs
from tkc.passes.tensor.rewriting import Rewrite, labels_in


def rewrite_decays(kernel: tile.KernelOp, facts: Mapping[SSAValue, Facts], needs: Needs) -> None:
    """Such a sum is NaN just where `peak - peak` is. With that added to it, no term need keep a NaN."""
    for total in ops_in(kernel, tile.ReduceOp):
        if (peak := _peak_of(total, facts)) is None or Need.NAN not in needs[total.result]:
            continue
        if not all(user is total or _loses_nan(user, needs) for user in users(total.input)):
            continue
        total.attributes[NAN_APART] = UnitAttr()
        spoilt = _other_addend(total, peak) or total
        new, uses = Rewrite(spoilt, labels_in(kernel)), list(spoilt.result.uses)
        value = new.map("add", spoilt.result, new.map("sub", peak, peak))
        spoilt.result.replace_uses_with_if(value, uses.__contains__)


def _loses_nan(op: Operation, needs: Needs) -> bool:
    return isinstance(op, tile.MatmulOp) and needs.pieces(op) is not None


def _peak_of(total: tile.ReduceOp, facts: Mapping[SSAValue, Facts]) -> SSAValue | None:
    power = producer(total.input)
    if total.function.data != "add" or not isinstance(power, tile.MapOp) or power.function.name != "exp":
        return None
    shifted = producer(power.inputs[0])
    if not isinstance(shifted, tile.MapOp) or shifted.function.name != "sub" or NAN_APART in total.attributes:
        return None
    terms, peaks, gaps = (facts[value].range for value in (*shifted.inputs, shifted.result))
    is_plain = not (terms.nan or terms.plus_infinity or peaks.plus_infinity)
    is_one_each = tensor_of(peak := shifted.inputs[1]).dims == tensor_of(total.result).dims
    return peak if gaps.nan and gaps.is_nonpositive and is_plain and is_one_each else None


def _other_addend(total: tile.ReduceOp, peak: SSAValue) -> tile.MapOp | None:
    """A running total can take the NaN instead, so that the new terms go straight on top of it."""
    user = total.result.get_user_of_unique_use()
    if not isinstance(user, tile.MapOp) or user.function.name != "add":
        return None
    (other,) = (producer(value) for value in user.inputs if value is not total.result)
    if not isinstance(other, tile.MapOp) or other.result.type != total.result.type:
        return None
    maker = producer(peak)
    is_later = maker is not None and maker.parent is other.parent and maker.is_before_in_block(other)
    return other if is_later and other.result.has_one_use() else None
