"""The SFPU's step that follows a recurrence through the rows of a tile."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.base.formats import TILE
from tkc.dialects.attributes import CountsAttr, ExprAttr, RecurrenceAttr, RegisterAttr
from tkc.dialects.base import flag, require
from tkc.dialects.dst.compute import Touch, Touches
from tkc.dialects.dst.routines import TAKE_ROWS_CYCLES, SfpuStep
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS
from tkc.dialects.functions import FORMS
from tkc.dialects.index import Expr
from tkc.dialects.recurrences import Recurrence

SCAN_CYCLES = {"call": 21, "row": 14, "move": 2}
"""Each row's address is worked out as the kernel runs, and so is each instruction that loads or stores."""


@irdl_op_definition
class ScanRowsOp(SfpuStep):
    """`tile.scan_rows` of the registers `sources`, which it spoils, into `register`, which is the first.

    `integers` has those of them that hold i32. Each is first turned so that a vector is a row.
    """

    name = "dst.scan_rows"
    recurrence = prop_def(RecurrenceAttr)
    sources = prop_def(CountsAttr)
    integers = opt_prop_def(CountsAttr)
    register = prop_def(RegisterAttr)
    rows = prop_def(ExprAttr)
    backwards = opt_prop_def(UnitAttr)
    assembly_format = (
        "$recurrence `of` $sources (`integers` $integers^)? `for` $rows (`backwards` $backwards^)? "
        "`->` $register attr-dict"
    )

    def __init__(
        self,
        recurrence: Recurrence,
        sources: Sequence[int],
        integers: Sequence[int],
        rows: Expr,
        backwards: bool,
    ) -> None:
        self.assemble(
            recurrence=RecurrenceAttr(recurrence),
            sources=CountsAttr(tuple(sources)),
            integers=CountsAttr(tuple(integers)) if integers else None,
            register=RegisterAttr(sources[0]),
            rows=ExprAttr(rows),
            backwards=flag(backwards),
        )

    def holds_integers(self, source: int) -> bool:
        return self.integers is not None and source in self.integers.data

    def verify_(self) -> None:
        sources, recurrence = self.sources.data, self.recurrence.data
        problem = recurrence.problem(len(sources) - len(recurrence.updates))
        require(not problem, problem)
        require(
            len(set(sources)) == len(sources) and sources[0] == self.register.data,
            "the registers are mixed up",
        )
        require(recurrence.registers <= VECTOR_REGISTERS, "the SFPU has too few registers for it")

    def touches(self) -> Touches:
        yield from ((self, Touch.READS, source) for source in self.sources.data)
        yield from ((self, Touch.SPOILS, source) for source in self.sources.data[1:])

    def tile_cycles(self) -> float:
        recurrence, each = self.recurrence.data, SCAN_CYCLES
        moves = 1 + sum(not str(leaf).startswith("s") for leaf in recurrence.leaves)
        maths = sum(FORMS[formula.function].routine.cycles for formula in recurrence.formulas)
        turning = (len(self.sources.data) + 1) * TAKE_ROWS_CYCLES["join"]
        return (
            each["call"]
            + turning
            + TILE * (each["row"] + moves * each["move"] + maths + len(recurrence.updates) - 1)
        )
