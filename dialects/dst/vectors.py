"""The ways between DST and the SFPU's own registers."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)

from tkc.base.formats import DType
from tkc.dialects.attributes import (
    RegisterAttr,
    VectorType,
)
from tkc.dialects.base import Op, flag, require


class _VectorOp(Op):
    def verify_(self) -> None:
        parent = self.parent_op()
        require(parent is not None and parent.name == "dst.sfpu", "a vector exists only in a `dst.sfpu`")


@irdl_op_definition
class LoadOp(_VectorOp):
    """The current vector of a register. One that is `level` must be the same all along each row."""

    name = "dst.load"
    register = prop_def(RegisterAttr)
    shared = opt_prop_def(UnitAttr)
    level = opt_prop_def(UnitAttr)
    result = result_def()
    assembly_format = "$register (`shared` $shared^)? (`level` $level^)? attr-dict `:` type($result)"

    def __init__(self, register: int, dtype: DType, shared: bool = False, level: bool = False) -> None:
        self.assemble(
            results=[VectorType(dtype)],
            register=RegisterAttr(register),
            shared=flag(shared),
            level=flag(level),
        )


@irdl_op_definition
class StoreOp(_VectorOp):
    """Sets the current vector of a register, rounding to nearest if DST holds bf16.

    A `verbatim` one takes a value that bf16 holds, and leaves it fit only for a `verbatim` pack.
    """

    name = "dst.store"
    value = operand_def()
    register = prop_def(RegisterAttr)
    verbatim = opt_prop_def(UnitAttr)
    assembly_format = "$value `->` $register (`verbatim` $verbatim^)? attr-dict `:` type($value)"

    def __init__(self, value: SSAValue, register: int, verbatim: bool = False) -> None:
        self.assemble([value], register=RegisterAttr(register), verbatim=flag(verbatim))
