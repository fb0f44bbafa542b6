"""`silu(x)` beside `sigmoid(x)`, as in its gradient, is one more product."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import inherit, remark, replace_op, users
from tkc.passes.tensor.forms.facts import Facts
from tkc.passes.tensor.forms.needs import Need, Needs


def share_gates(kernel: tile.KernelOp, facts: Mapping[SSAValue, Facts], needs: Needs) -> bool:
    """Not where the tail shows: the sigmoid underflows first, and -inf times 0 is NaN."""
    has_changed = False
    for op in [op for op in ops_in(kernel, tile.MapOp) if op.function.name == "silu"]:
        (x,) = op.inputs
        maps = (each for each in users(x) if isinstance(each, tile.MapOp) and each.parent is op.parent)
        gate = next((each for each in maps if each.function.name == "sigmoid"), None)
        if (
            gate is None
            or x not in facts
            or facts[x].range.minus_infinity
            or needs[op.result] & Need.ACCURACY
        ):
            continue
        remark(op, "this is a product with a sigmoid that is needed anyway")
        if is_later := op.is_before_in_block(gate):
            gate.detach()
        product = inherit(tile.MapOp("mul", [x, gate.result], op.result.type), op)
        replace_op(op, [*[gate] * is_later, product], product.results)
        has_changed = True
    return has_changed
