"""The `cb` dialect: circular buffers, the queues of tiles between a core's threads.

One thread reserves and pushes, and one waits and pops. Tile numbers count from the start of the window
that the thread has reserved or awaited.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.base.formats import DType
from tkc.dialects.attributes import (
    AccessAttr,
    ConditionsAttr,
    CountAttr,
    DTypeAttr,
    ExprAttr,
    ShapeAttr,
    SymbolAttr,
)
from tkc.dialects.base import Op, flag, require
from tkc.dialects.index import Condition, Expr
from tkc.dialects.records import Access, Shape
from tkc.dialects.tile.blocks import verify_limits
from tkc.dialects.tile.structure import ProgramOp
from tkc.dialects.tile.values import LANES


@irdl_op_definition
class BufferOp(Op):
    """Declares a buffer of `tiles` tiles on every core.

    A `direct` buffer is unpacked straight to DST, which keeps all 32 bits but cannot feed a matmul.
    `depth` is how many times its size the schedule would like it to be. `allocate` gives it its `number`,
    and its `offset` in the L1 that is free for buffers. One `on` a tensor's shard takes none of that.
    """

    name = "cb.buffer"
    symbol = prop_def(SymbolAttr)
    tiles = prop_def(CountAttr)
    dtype = prop_def(DTypeAttr)
    direct = opt_prop_def(UnitAttr)
    shard = opt_prop_def(SymbolAttr)
    depth = opt_prop_def(CountAttr)
    number = opt_prop_def(CountAttr)
    offset = opt_prop_def(CountAttr)
    assembly_format = (
        "$symbol `of` $tiles $dtype (`direct` $direct^)? (`on` $shard^)? (`depth` $depth^)? "
        "(`number` $number^)? (`offset` $offset^)? attr-dict"
    )

    def __init__(self, symbol: str, tiles: int, dtype: DType, direct: bool = False, depth: int = 1) -> None:
        self.assemble(
            symbol=SymbolAttr(symbol),
            tiles=CountAttr(tiles),
            dtype=DTypeAttr(dtype),
            direct=flag(direct),
            depth=CountAttr(depth) if depth > 1 else None,
        )

    @property
    def bytes(self) -> int:
        return self.tiles.data * self.dtype.data.tile_bytes if self.shard is None else 0

    def verify_(self) -> None:
        require(self.tiles.data > 0, "a buffer holds at least one tile")
        require(self.direct is None or self.dtype.data.is_32_bit, "only 32-bit data is unpacked directly")


def buffers_of(program: ProgramOp) -> dict[str, BufferOp]:
    return {op.symbol.data: op for op in program.body.ops if isinstance(op, BufferOp)}


class QueueOp(Op):
    buffer = prop_def(SymbolAttr)
    tiles = prop_def(ExprAttr)
    assembly_format = "$buffer `,` $tiles attr-dict"

    def __init__(self, buffer: str, tiles: Expr | int) -> None:
        self.assemble(buffer=SymbolAttr(buffer), tiles=ExprAttr(Expr.of(tiles)))


@irdl_op_definition
class ReserveOp(QueueOp):
    """Blocks until `tiles` tiles are free at the back."""

    name = "cb.reserve"


@irdl_op_definition
class PushOp(QueueOp):
    """Hands the first `tiles` reserved tiles to the consumer."""

    name = "cb.push"


@irdl_op_definition
class WaitOp(QueueOp):
    """Blocks until at least `tiles` tiles are at the front. It consumes nothing."""

    name = "cb.wait"


@irdl_op_definition
class PopOp(QueueOp):
    """Gives the first `tiles` awaited tiles back to the producer."""

    name = "cb.pop"


@irdl_op_definition
class IntegersOp(QueueOp):
    """Blocks until the buffer is full. This thread then looks up the elements of `tensor` there.

    Such a buffer is pushed once and never popped, so every thread of the core may do this.
    """

    name = "cb.integers"
    tensor = prop_def(SymbolAttr)
    assembly_format = "$tensor `in` $buffer `,` $tiles attr-dict"

    def __init__(self, tensor: str, buffer: str, tiles: int) -> None:
        self.assemble(tensor=SymbolAttr(tensor), buffer=SymbolAttr(buffer), tiles=ExprAttr(Expr.of(tiles)))


@irdl_op_definition
class ZeroPaddingOp(Op):
    """A data mover zeroes the elements of a reserved block that fail a condition."""

    name = "cb.zero_padding"
    window = prop_def(AccessAttr)
    shape = prop_def(ShapeAttr)
    keep = prop_def(ConditionsAttr)
    assembly_format = "$shape $window `keep` $keep attr-dict"

    def __init__(self, window: Access, shape: Shape, keep: Sequence[Condition]) -> None:
        self.assemble(window=AccessAttr(window), shape=ShapeAttr(shape), keep=ConditionsAttr(tuple(keep)))

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        verify_limits(self.keep.data)


CB_DIALECT = Dialect("cb", [BufferOp, ReserveOp, PushOp, WaitOp, PopOp, IntegersOp, ZeroPaddingOp])
