"""`choose-forms`: the cheapest way to compute each op that no result can tell from the best."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import Precision
from tkc.dialects import tile
from tkc.dialects.attributes import CountsAttr, WordAttr
from tkc.dialects.base import Op, dtype_of, label_of, ops_in
from tkc.dialects.forms import FINE_ERROR, Form, Function
from tkc.dialects.functions import FORMS
from tkc.dialects.tile.fpu import PAIRWISE
from tkc.passes.base import (
    ORDINARY,
    ROUGH,
    ROUNDS_TERMS,
    KernelPass,
    Rough,
    only_multiplies,
    remark,
    remove_dead_values,
    users,
)
from tkc.passes.tensor.forms.decays import rewrite_decays
from tkc.passes.tensor.forms.facts import Facts, facts_of
from tkc.passes.tensor.forms.gates import share_gates
from tkc.passes.tensor.forms.needs import NAN_APART, Need, Needs, is_nan_covered, is_nan_hidden
from tkc.passes.tensor.forms.powers import rewrite_powers
from tkc.passes.tensor.forms.quotients import must_round_correctly, rewrite_quotients


@dataclass(frozen=True)
class ChooseForms(KernelPass):
    """Ranges go forwards through the kernel, and what its results can show goes backwards.

    A function is then coarse if only bf16 sees it, and skips its test for NaN if it can have none. A division
    becomes a product with a reciprocal. A product's 32-bit operands are cut into pieces, or go to the SFPU.
    A value that need not keep a NaN is marked `ordinary`, and the packer may then round it. A sum,
    difference or product that the FPU would do well enough is marked `rough`.
    """

    name = "choose-forms"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        facts = facts_of(kernel)
        facts = facts_of(kernel) if rewrite_powers(kernel, facts) else facts
        needs = Needs(kernel, facts)
        if share_gates(kernel, facts, needs):
            facts = facts_of(kernel)
            needs = Needs(kernel, facts)
        rewrite_decays(kernel, facts, needs)
        rewrite_quotients(kernel, facts, needs)
        remove_dead_values(kernel)
        facts = facts_of(kernel)
        needs, settled = Needs(kernel, facts), set[Op]()
        for op in ops_in(kernel, Op):
            if len(values := op.operands if isinstance(op, tile.StoreOp) else op.results) != 1:
                continue
            need, operands = needs[values[0]], [facts[value] for value in op.operands]
            if isinstance(op, tile.MapOp):
                own = need & ~Need.NAN if is_nan_covered(op, settled) else need
                op.function_name = WordAttr(_cheapest(op.function, own, operands).name)
                settled.add(op)
                if op.function.name in PAIRWISE and not need & Need.ACCURACY:
                    _mark_rough(op, operands)
            elif isinstance(op, tile.ReduceOp):
                function = FORMS[op.function.data].function
                if function.selects and is_nan_hidden(op, facts):
                    need &= ~Need.NAN
                op.function = WordAttr(_cheapest(function, need, operands * 2).name)
                if function.name == "add" and _may_round_terms(op, need, operands[0]):
                    op.attributes[ROUNDS_TERMS] = UnitAttr()
            elif isinstance(op, tile.MatmulOp):
                _choose_product(op, needs.pieces(op))
            if not (Need.NAN in need and facts[values[0]].range.nan):
                op.attributes[ORDINARY] = UnitAttr()


def _cheapest(function: Function, need: Need, operands: list[Facts]) -> Form:
    best = function.forms[0].routine.error
    allowed = best if must_round_correctly(need, operands) else FINE_ERROR if need & Need.ACCURACY else 1
    ranges = [each.range for each in operands]

    def serves(form: Form) -> bool:
        routine = form.routine
        shows_nan = Need.NAN in need and any(ranges[n].nan for n in routine.loses_nan)
        return (
            routine.error <= allowed and not shows_nan and (not routine.only_if or routine.only_if(*ranges))
        )

    return min(filter(serves, function.forms), key=lambda form: form.routine.least_cycles)


def _may_round_terms(total: tile.ReduceOp, need: Need, terms: Facts) -> bool:
    """Those of one sign, which a product rounds in any case."""
    shows_nan = Need.NAN in need and terms.range.nan and NAN_APART not in total.attributes
    is_plain = terms.is_approximate and terms.range.is_nonnegative and not terms.range.plus_infinity
    return (
        is_plain
        and not shows_nan
        and not need & Need.ACCURACY
        and any(map(only_multiplies, users(total.input)))
    )


def _mark_rough(op: tile.MapOp, operands: list[Facts]) -> None:
    """The FPU takes NaN and the infinities for very large numbers."""
    if all(each.range.is_finite for each in operands) or _is_only_block_float(op.result):
        op.attributes[ROUGH] = Rough.ALWAYS.value
    elif tile.kernel_of(op).precision.data is Precision.FAST:
        op.attributes[ROUGH] = Rough.IN_16_BITS.value


def _is_only_block_float(value: SSAValue) -> bool:
    """Whether it goes straight into a format that has no special values. `relu` needs only its sign."""
    for user in users(value):
        if isinstance(user, tile.StoreOp):
            stored = tile.kernel_of(user).tensors[user.destination.data.symbol]
            is_lost = stored.type.data.dtype.is_block_float
        elif isinstance(user, tile.MapOp):
            is_lost = user.function.name == "relu" and _is_only_block_float(user.result)
        else:
            is_lost = isinstance(user, tile.ConvertOp) and dtype_of(user.result).is_block_float
        if not is_lost:
            return False
    return True


def _choose_product(op: tile.MatmulOp, pieces: tuple[int, int] | None) -> None:
    if pieces is None:
        op.on_sfpu = UnitAttr()
        remark(op, f"the SFPU computes `{label_of(op)}`, since the FPU's sums keep 11 bits")
    elif pieces != (1, 1):
        op.pieces = CountsAttr(pieces)
        remark(
            op, f"`{label_of(op)}` takes {sum(pieces) - 1} products, so that every bit of its operands counts"
        )
