"""Quicker ways to an op's parts. The planner lowers a stage hundreds of times, and xDSL's general accessors,
which call into Python three or four times each, would take a seventh of that."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from xdsl.ir import OpResult
from xdsl.irdl import VarIRConstruct
from xdsl.irdl.operations import BeforeVariadicSingleAccessor

from tkc.dialects.attributes import Concrete

NEXT_OP: Any = property(attrgetter("_next_op"))
_ITEM: Any = vars(tuple)["__getitem__"]


class Result(OpResult):
    __eq__, __hash__ = object.__eq__, object.__hash__  # pyright: ignore[reportAssignmentType]
    type: Any = property(attrgetter("_type"))
    owner: Any = property(attrgetter("op"))


class QuickAccess(Concrete):
    """`irdl_op_definition` sets each accessor on an op's class."""

    def __setattr__(cls, name: str, value: object) -> None:
        super().__setattr__(name, _quickened(value) or value)


def _quickened(accessor: object) -> property | None:
    """For a single operand, result or region at a fixed place."""
    if not isinstance(accessor, BeforeVariadicSingleAccessor):
        return None
    n = accessor.idx
    match accessor.construct:
        case VarIRConstruct.OPERAND:
            return property(lambda op: _ITEM(op._operands, n))
        case VarIRConstruct.RESULT:
            return property(lambda op: _ITEM(op.results, n))
        case _:
            return property(lambda op: op.regions[n])
