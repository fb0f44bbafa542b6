"""The `noc` dialect: transfers. Each uses its thread's NoC and completes some time after it is issued.

Cores are named by logical coordinates, and a rectangle is `[x0, y0, x1, y1]` with both corners inside it.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.dialects.attributes import (
    AccessAttr,
    AccessesAttr,
    CountAttr,
    CountsAttr,
    IndexAttr,
    RouteAttr,
    ShapeAttr,
    SymbolAttr,
)
from tkc.dialects.base import Op, flag, require
from tkc.dialects.index import COL, Expr, Ranges, lookup
from tkc.dialects.records import Access, Route, Shape
from tkc.dialects.tile.blocks import TILES
from tkc.dialects.tile.values import LANES
from tkc.formats import FACE, TILE, DType

GATHER_SCRATCH_BYTES = 8192


class TransferOp(Op):
    """Moves a block of tiles, one page each.

    A `clipped` transfer skips the tiles outside the tensor. Any other must have none.
    """

    shape = prop_def(ShapeAttr)
    tensor = prop_def(AccessAttr)
    window = prop_def(AccessAttr)
    clipped = opt_prop_def(UnitAttr)

    def own_variables(self) -> frozenset[str]:
        return TILES

    def packets(self, dtype: DType) -> tuple[int, int]:
        """How many transfers each tile takes, and the bytes of each."""
        return 1, dtype.tile_bytes


@irdl_op_definition
class ReadOp(TransferOp):
    """Starts reading tiles into a reserved window. `route` is for the multicast passes, which drop it.

    With `pieces` it reads only `piece_bytes` from each of those places in a tile, and the rest holds anything.
    """

    name = "noc.read"
    route = opt_prop_def(RouteAttr)
    pieces = opt_prop_def(CountsAttr)
    piece_bytes = opt_prop_def(CountAttr)
    assembly_format = (
        "$shape $tensor (`clipped` $clipped^)? (`pieces` $pieces^)? (`bytes` $piece_bytes^)? `->` $window "
        "(`via` $route^)? attr-dict"
    )

    def __init__(
        self,
        shape: Shape,
        tensor: Access,
        window: Access,
        clipped: bool,
        route: Route | None = None,
        pieces: Sequence[int] = (),
        piece_bytes: int = 0,
    ) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            tensor=AccessAttr(tensor),
            window=AccessAttr(window),
            clipped=flag(clipped),
            route=None if route is None else RouteAttr(route),
            pieces=CountsAttr(tuple(pieces)) if pieces else None,
            piece_bytes=CountAttr(piece_bytes) if pieces else None,
        )

    def packets(self, dtype: DType) -> tuple[int, int]:
        if self.pieces is None or self.piece_bytes is None:
            return super().packets(dtype)
        return len(self.pieces.data), self.piece_bytes.data

    def verify_(self) -> None:
        require((self.pieces is None) == (self.piece_bytes is None), "`pieces` and `bytes` go together")


@irdl_op_definition
class WriteOp(TransferOp):
    """Starts writing tiles from an awaited window."""

    name = "noc.write"
    assembly_format = "$shape $window `->` $tensor (`clipped` $clipped^)? attr-dict"

    def __init__(self, shape: Shape, window: Access, tensor: Access, clipped: bool) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            tensor=AccessAttr(tensor),
            window=AccessAttr(window),
            clipped=flag(clipped),
        )


@irdl_op_definition
class GatherOp(Op):
    """Fills a reserved window element by element, and returns when it is full. Outside the tensor it gives 0.

    Aligned pieces are read into `scratch`, a buffer that is never pushed, and copied from there.
    `lookup.n` is the matching element of the awaited i32 window `lookups[n]`.
    """

    name = "noc.gather"
    shape = prop_def(ShapeAttr)
    tensor = prop_def(AccessAttr)
    window = prop_def(AccessAttr)
    scratch = prop_def(SymbolAttr)
    lookups = opt_prop_def(AccessesAttr)
    assembly_format = "$shape $tensor (`with` $lookups^)? `->` $window `through` $scratch attr-dict"

    def __init__(
        self, shape: Shape, tensor: Access, window: Access, scratch: str, lookups: Sequence[Access] = ()
    ) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            tensor=AccessAttr(tensor),
            window=AccessAttr(window),
            scratch=SymbolAttr(scratch),
            lookups=AccessesAttr(tuple(lookups)) if lookups else None,
        )

    def own_variables(self) -> frozenset[str]:
        return LANES | {lookup(n) for n in range(0 if self.lookups is None else len(self.lookups.data))}

    def run_length(self, ranges: Ranges) -> int:
        """How many neighbours in a row of the block, starting at a multiple of that, share a face row."""
        *outer, last = self.tensor.data.index
        run = FACE
        while run > 1:
            split = {COL: Expr.of("run.start") * run + Expr.of("run.step")}
            known = {**ranges, "run.start": (0, TILE // run - 1), "run.step": (0, run - 1)}
            fixed = [expr.substitute(split, known) for expr in (*outer, last // run)]
            in_step = (last % run).substitute(split, known) == Expr.of("run.step")
            if in_step and not any("run.step" in expr.variables for expr in fixed):
                break
            run //= 2
        return run


class RectangleOp(Op):
    """Writes to every core of a rectangle: with `loopback` the sender too, which must then be inside.

    `count` is the number of acknowledgements that a write barrier will wait for.
    """

    rectangle = prop_def(IndexAttr)
    count = prop_def(CountAttr)
    loopback = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        require(len(self.rectangle.data) == 4, "a rectangle is [x0, y0, x1, y1]")


@irdl_op_definition
class MulticastOp(RectangleOp):
    """Starts copying `tiles` tiles of the reserved window to the same addresses on other cores.

    `linked` keeps the path, so this thread's next transfer must be a multicast to the same rectangle.
    """

    name = "noc.multicast"
    window = prop_def(AccessAttr)
    tiles = prop_def(CountAttr)
    linked = opt_prop_def(UnitAttr)
    assembly_format = (
        "$tiles `of` $window `to` $rectangle `count` $count (`loopback` $loopback^)? (`linked` $linked^)? "
        "attr-dict"
    )

    def __init__(
        self, window: Access, tiles: int, rectangle: Sequence[Expr], count: int, loopback: bool, linked: bool
    ) -> None:
        self.assemble(
            window=AccessAttr(window),
            tiles=CountAttr(tiles),
            rectangle=IndexAttr(tuple(rectangle)),
            count=CountAttr(count),
            loopback=flag(loopback),
            linked=flag(linked),
        )


class BarrierOp(Op):
    assembly_format = "attr-dict"

    def __init__(self) -> None:
        self.assemble()


@irdl_op_definition
class ReadBarrierOp(BarrierOp):
    """Blocks until this thread's reads have arrived."""

    name = "noc.read_barrier"


@irdl_op_definition
class FlushOp(BarrierOp):
    """Blocks until this thread's writes and multicasts have left, so that their sources may change."""

    name = "noc.flush"


@irdl_op_definition
class WriteBarrierOp(BarrierOp):
    """Blocks until this thread's writes and multicasts have arrived."""

    name = "noc.write_barrier"


@irdl_op_definition
class AtomicBarrierOp(BarrierOp):
    """Blocks until this thread's semaphore increments have arrived."""

    name = "noc.atomic_barrier"


NOC_DIALECT = Dialect(
    "noc", [ReadOp, WriteOp, GatherOp, MulticastOp, ReadBarrierOp, FlushOp, WriteBarrierOp, AtomicBarrierOp]
)
