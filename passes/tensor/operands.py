"""An f32 value in memory that products share with other ops may have a second, bf16 tensor for the products.

The FPU needs no more, and an operand crosses the NoC once for each row or column of cores.
"""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType, Precision
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, label_of, set_label
from tkc.dialects.records import Role
from tkc.passes.base import ORDINARY, block_around, erase, only_multiplies, users

SUFFIX = ".operand"

LARGE_OPERAND = 64
"""Tiles. A smaller one is sent in less time than its copy takes to store."""


def operand_label(op: Operation) -> str:
    return label_of(op) + SUFFIX


def may_round_operands(kernel: tile.KernelOp) -> bool:
    written = (op for op in kernel.tensors.values() if op.role.data in (Role.OUTPUT, Role.INOUT))
    return kernel.precision.data is not Precision.EXACT and not any(
        op.type.data.dtype.is_32_bit for op in written
    )


def is_shared_with_products(value: SSAValue) -> bool:
    return dtype_of(value) is DType.F32 and set(map(only_multiplies, users(value))) == {False, True}


def add_operand(op: Operation) -> tile.MapOp:
    value = op.results[0]
    copy = tile.MapOp("copy", [value], value.type).at(op)
    copy.attributes[ORDINARY] = UnitAttr()
    set_label(copy, operand_label(op))
    value.replace_uses_with_if(copy.result, lambda use: only_multiplies(use.operation))
    block_around(op).insert_op_after(copy, op)
    return copy


def remove_operand(copy: tile.MapOp) -> None:
    copy.result.replace_all_uses_with(copy.inputs[0])
    erase(copy)
