"""The `semaphore` dialect: counters in L1 that start each launch at 0 and only rise.

Nothing ever resets one, so no increment can be lost. Instead each thread keeps, for each semaphore, a
running *total* of what it has waited for or broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.dialects.attributes import CountAttr, IndexAttr, SymbolAttr
from tkc.dialects.base import Op, flag, require
from tkc.dialects.index import Expr
from tkc.dialects.noc import RectangleOp
from tkc.dialects.tile.structure import ProgramOp


@irdl_op_definition
class DeclareOp(Op):
    """Declares a semaphore on every core. `allocate` gives it its `number`."""

    name = "semaphore.declare"
    symbol = prop_def(SymbolAttr)
    number = opt_prop_def(CountAttr)
    assembly_format = "$symbol (`number` $number^)? attr-dict"

    def __init__(self, symbol: str) -> None:
        self.assemble(symbol=SymbolAttr(symbol))


def semaphores_of(program: ProgramOp) -> dict[str, DeclareOp]:
    return {op.symbol.data: op for op in program.body.ops if isinstance(op, DeclareOp)}


@irdl_op_definition
class IncrementOp(Op):
    """Starts adding 1 to the semaphore on the core `[x, y]`. It may overtake any earlier transfer."""

    name = "semaphore.increment"
    semaphore = prop_def(SymbolAttr)
    core = prop_def(IndexAttr)
    assembly_format = "$semaphore `at` $core attr-dict"

    def __init__(self, semaphore: str, core: Sequence[Expr]) -> None:
        self.assemble(semaphore=SymbolAttr(semaphore), core=IndexAttr(tuple(core)))

    def verify_(self) -> None:
        require(len(self.core.data) == 2, "a core is [x, y]")


@irdl_op_definition
class WaitOp(Op):
    """Adds `more` to the thread's total, and blocks until this core's semaphore is at least that."""

    name = "semaphore.wait"
    semaphore = prop_def(SymbolAttr)
    more = prop_def(CountAttr)
    assembly_format = "$semaphore `for` $more attr-dict"

    def __init__(self, semaphore: str, more: int) -> None:
        self.assemble(semaphore=SymbolAttr(semaphore), more=CountAttr(more))


@irdl_op_definition
class BroadcastOp(RectangleOp):
    """Adds 1 to the thread's total, stores that in this core's semaphore, and starts multicasting the word.

    It arrives after this thread's earlier multicasts to the same rectangle; on a target with
    `flush_before_flag`, only after those that have been flushed.
    """

    name = "semaphore.broadcast"
    semaphore = prop_def(SymbolAttr)
    assembly_format = "$semaphore `to` $rectangle `count` $count (`loopback` $loopback^)? attr-dict"

    def __init__(self, semaphore: str, rectangle: Sequence[Expr], count: int, loopback: bool) -> None:
        self.assemble(
            semaphore=SymbolAttr(semaphore),
            rectangle=IndexAttr(tuple(rectangle)),
            count=CountAttr(count),
            loopback=flag(loopback),
        )


SEMAPHORE_DIALECT = Dialect("semaphore", [DeclareOp, IncrementOp, WaitOp, BroadcastOp])
