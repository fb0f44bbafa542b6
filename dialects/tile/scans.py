"""The `tile` ops of a recurrence in which each element follows only its own past."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def

from tkc.base.formats import DType
from tkc.dialects.attributes import BlockType, CountAttr, ExprAttr, RecurrenceAttr, TensorType
from tkc.dialects.base import block_of, dtype_of, flag, require, tensor_of
from tkc.dialects.functions import FORMS
from tkc.dialects.index import Expr, along
from tkc.dialects.records import Block, Dim, Tensor
from tkc.dialects.recurrences import Recurrence
from tkc.dialects.tile.values import Index, MathOp, ValueOp, aligned, broadcasts_to, rank_of

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder, Value


class _RecurrentOp(ValueOp):
    """Its operands are the inputs, and then the first value of each state."""

    values = var_operand_def()
    recurrence = prop_def(RecurrenceAttr)
    backwards = opt_prop_def(UnitAttr)

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.values[: -len(self.recurrence.data.updates)]

    @property
    def initial(self) -> Sequence[SSAValue]:
        return self.values[-len(self.recurrence.data.updates) :]

    def verify_(self) -> None:
        problem = self.recurrence.data.problem(len(self.values) - len(self.recurrence.data.updates))
        require(not problem, problem)


@irdl_op_definition
class ScanOp(_RecurrentOp, MathOp):
    """Takes `length` steps along an axis, and gives each step's element. With `last` it gives only the last,
    which must be state 0.

    The operands have the result's rank, and broadcast. Along the axis, a state's first value has size 1.
    """

    name = "tile.scan"
    axis = prop_def(CountAttr)
    length = prop_def(CountAttr)
    last = opt_prop_def(UnitAttr)
    assembly_format = (
        "(`last` $last^)? $recurrence `of` $values `along` $axis `for` $length (`backwards` $backwards^)? "
        "attr-dict `:` type($values) `->` type($result)"
    )

    def __init__(
        self,
        recurrence: Recurrence,
        values: Sequence[SSAValue],
        type: Tensor,
        axis: int,
        *,
        backwards: bool,
        last: bool,
    ) -> None:
        """`type` has every step."""
        dims = tuple(Dim(1) if last and n == axis else dim for n, dim in enumerate(type.dims))
        self.assemble(
            values,
            [TensorType(Tensor(type.dtype, dims))],
            recurrence=RecurrenceAttr(recurrence),
            axis=CountAttr(axis),
            length=CountAttr(type.shape[axis]),
            backwards=flag(backwards),
            last=flag(last),
        )

    @property
    def dims(self) -> tuple[Dim, ...]:
        """With every step."""
        dims, axis = tensor_of(self.result).dims, self.axis.data
        return dims if self.last is None else (*dims[:axis], Dim(self.length.data), *dims[axis + 1 :])

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return () if self.last is None else (Dim(self.length.data),)

    @property
    def reads(self) -> Sequence[Index]:
        """At the step itself. All the earlier ones count too, by way of the states."""
        rank = rank_of(self.result)
        step = {f"d.{self.axis.data}": along(rank)} if self.last else {}
        indices = (aligned(tensor_of(value).dims, rank) for value in self.values)
        return [tuple(expr.substitute(step) for expr in index) for index in indices]

    @property
    def is_exact(self) -> bool:
        return False

    @property
    def uses_integers(self) -> bool:
        return any(dtype_of(value) is DType.I32 for value in (*self.values, self.result)) or any(
            DType.I32 in FORMS[each.function].function.operands for each in self.recurrence.data.formulas
        )

    def behind_axes(self, count: int) -> dict[str, Attribute]:
        return {"axis": CountAttr(self.axis.data + count)}

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        raise b.error("a scan cannot be differentiated yet")

    def verify_(self) -> None:
        super().verify_()
        require(self.axis.data < rank_of(self.result), "there is no such axis")
        dims, recurrence = self.dims, self.recurrence.data
        require(dims[self.axis.data].size == self.length.data, "the result has an element for each step")
        for value in self.values:
            fits = rank_of(value) == len(dims) and broadcasts_to(tensor_of(value).dims, dims)
            require(fits, "an operand does not broadcast to the result")
        require(
            all(tensor_of(each).shape[self.axis.data] == 1 for each in self.initial),
            "a state has one first value",
        )
        require(self.last is None or recurrence.gives == recurrence.updates[0], "`last` gives state 0")


@irdl_op_definition
class ScanRowsOp(_RecurrentOp):
    """A scan down the first `rows` rows of each tile, or up them. The other rows hold anything.

    Each state starts from the row at the far end of its tile, so one tile's result can start the next's.
    """

    name = "tile.scan_rows"
    rows = prop_def(ExprAttr)
    assembly_format = (
        "$recurrence `of` $values `for` $rows (`backwards` $backwards^)? "
        "attr-dict `:` type($values) `->` type($result)"
    )

    def __init__(
        self, recurrence: Recurrence, values: Sequence[SSAValue], type: Block, rows: Expr, backwards: bool
    ) -> None:
        self.assemble(
            values,
            [BlockType(type)],
            recurrence=RecurrenceAttr(recurrence),
            rows=ExprAttr(rows),
            backwards=flag(backwards),
        )

    def verify_(self) -> None:
        super().verify_()
        shapes = {block_of(value).shape for value in self.values}
        require(shapes == {block_of(self.result).shape}, "the operands have the result's shape")
