"""Turns the powers of one and a half into a root and products, which take a quarter of the time."""

from __future__ import annotations

import math
from collections.abc import Mapping

from xdsl.ir import SSAValue

from tkc.dialects import tile
from tkc.dialects.base import ops_in, tensor_of
from tkc.passes.base import producer
from tkc.passes.tensor.forms.facts import Facts
from tkc.passes.tensor.rewriting import Rewrite, labels_in


def rewrite_powers(kernel: tile.KernelOp, facts: Mapping[SSAValue, Facts]) -> bool:
    """Whether there were any."""
    powers = [
        (op, exponent.value.data > 0, facts[op.inputs[0]].range)
        for op in ops_in(kernel, tile.MapOp)
        if op.function.name == "pow"
        and isinstance(exponent := producer(op.inputs[1]), tile.ConstantOp)
        and abs(exponent.value.data) == 1.5
        and tensor_of(op.inputs[0]).dims == tensor_of(op.result).dims
    ]
    labels = labels_in(kernel)
    for op, is_positive, bases in powers:
        new, x = Rewrite(op, labels), op.inputs[0]
        if is_positive:
            result = new.map("mul", x, new.map("sqrt", x))
        else:
            # A power is positive at minus 0, and a root is not.
            root = new.map("rsqrt", x) if bases.low > 0 else new.map("abs", new.map("rsqrt", x))
            result = new.map("mul", new.map("mul", root, root), root)
        if bases.minus_infinity:
            is_least = new.map("eq", x, new.constant(-math.inf))
            result = new.map("where", is_least, new.constant(math.inf if is_positive else 0), result)
        new.finish(result)
    return bool(powers)
