"""The `noc` dialect: transfers. Each uses its thread's NoC and completes some time after it is issued.

Cores are named by logical coordinates, and a rectangle is `[x0, y0, x1, y1]` with both corners inside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from tkc.base.formats import FACE, TILE, DType
from tkc.base.targets import Target
from tkc.dialects.attributes import (
    AccessAttr,
    AccessesAttr,
    CountAttr,
    CountsAttr,
    ExprAttr,
    IndexAttr,
    RouteAttr,
    ShapeAttr,
    SymbolAttr,
)
from tkc.dialects.base import Op, flag, require
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Expr, lookup
from tkc.dialects.records import Access, Route, Shape, Storage
from tkc.dialects.runs import L1_ALIGNMENT, Run, Shuffle, longest_run
from tkc.dialects.tile.blocks import TILES, WHOLE_TILE, verify_elements, verify_shuffle
from tkc.dialects.tile.structure import kernel_of, ranges_at
from tkc.dialects.tile.values import LANES

GATHER_SCRATCH_BYTES = 8192
ROWS_SCRATCH_BYTES = 8192


class TransferOp(Op):
    """Moves a block of tiles, one page each.

    A `clipped` transfer skips the tiles outside the tensor. Any other must have none. The tiles of a
    row-major tensor are taken apart or put together in `scratch`, a buffer that is never pushed.
    One that is `in_place` moves nothing, since its buffer lies on the shard that has its tiles.
    """

    shape = prop_def(ShapeAttr)
    tensor = prop_def(AccessAttr)
    window = prop_def(AccessAttr)
    clipped = opt_prop_def(UnitAttr)
    in_place = opt_prop_def(UnitAttr)
    scratch = opt_prop_def(SymbolAttr)

    @property
    def band_tiles(self) -> int:
        """How many tiles in a row of the block are neighbours in a row of the tensor: all, or 1."""
        *outer, last = (expr.stride(TILE_COL) for expr in self.tensor.data.index)
        is_band = last == 1 and set(outer) == {0} and self.window.data.position.stride(TILE_COL)
        return self.shape.data.cols if is_band else 1

    def own_variables(self) -> frozenset[str]:
        return TILES

    def packets(self, dtype: DType) -> tuple[int, int]:
        """How many transfers each tile takes, and the bytes of each."""
        return 1, dtype.tile_bytes


@irdl_op_definition
class ReadOp(TransferOp):
    """Starts reading tiles into a reserved window. `route` is for the multicast passes, which drop it.

    With `pieces` it reads only `piece_bytes` from each of those places in a tile. The rest holds anything.
    With `readers`, the x and y of each, the tensor is packed, and this is block `turn` of the core's own.
    """

    name = "noc.read"
    route = opt_prop_def(RouteAttr)
    pieces = opt_prop_def(CountsAttr)
    piece_bytes = opt_prop_def(CountAttr)
    turn = opt_prop_def(ExprAttr)
    readers = opt_prop_def(CountsAttr)
    assembly_format = (
        "$shape $tensor (`clipped` $clipped^)? (`pieces` $pieces^)? (`bytes` $piece_bytes^)? `->` $window "
        "(`in_place` $in_place^)? (`through` $scratch^)? (`via` $route^)? "
        "(`turn` $turn^)? (`readers` $readers^)? attr-dict"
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
        require((self.turn is None) == (self.readers is None), "`turn` and `readers` go together")
        require(self.readers is None or len(self.readers.data) % 2 == 0, "each reader has an x and a y")


@irdl_op_definition
class WriteOp(TransferOp):
    """Starts writing tiles from an awaited window."""

    name = "noc.write"
    assembly_format = (
        "$shape $window `->` $tensor (`clipped` $clipped^)? (`in_place` $in_place^)? (`through` $scratch^)? "
        "attr-dict"
    )

    def __init__(self, shape: Shape, window: Access, tensor: Access, clipped: bool) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            tensor=AccessAttr(tensor),
            window=AccessAttr(window),
            clipped=flag(clipped),
        )


class Way(StrEnum):
    """How a gather's runs get to their places."""

    FROM_L1 = "from_l1"
    """Copied from the table's pages in this core's L1."""
    ELEMENTS = "elements"
    """The same, if a whole tile is looked up element by element. Several are then under way at once."""
    ALIGNED = "aligned"
    """Read straight there, since they are as long as the memory's alignment."""
    THROUGH = "through"
    """Read into scratch with their neighbours, and copied from there."""


class GatherPlan(NamedTuple):
    way: Way
    run: Run
    runs: int
    """In each tile."""
    piece_bytes: int
    """Of a run, or of its half in each face if it is a whole row."""


def read_alignment(storage: Storage, target: Target) -> int:
    return L1_ALIGNMENT if storage.memory.in_l1 else target.dram_read_alignment


@irdl_op_definition
class GatherOp(Op):
    """Fills a reserved window with single elements of a tensor, and returns when it is full.

    They come from `table`, an awaited window that holds all the tensor's pages, or else from the tensor
    itself through `scratch`, a buffer that is never pushed. `lookups` are awaited i32 windows. They, `sizes`,
    `by_row`, `by_tile` and `lanes` are as in `tile.read_elements`.
    """

    name = "noc.gather"
    shape = prop_def(ShapeAttr)
    tensor = prop_def(AccessAttr)
    window = prop_def(AccessAttr)
    scratch = opt_prop_def(SymbolAttr)
    table = opt_prop_def(AccessAttr)
    lookups = opt_prop_def(AccessesAttr)
    sizes = opt_prop_def(CountsAttr)
    by_row = opt_prop_def(UnitAttr)
    by_tile = opt_prop_def(UnitAttr)
    lanes = opt_prop_def(ShapeAttr)
    assembly_format = (
        "$shape $tensor (`in` $table^)? (`with` $lookups^)? (`below` $sizes^)? (`by_row` $by_row^)? "
        "(`by_tile` $by_tile^)? (`lanes` $lanes^)? `->` $window (`through` $scratch^)? attr-dict"
    )

    def __init__(
        self,
        shape: Shape,
        tensor: Access,
        window: Access,
        table_or_scratch: Access | str,
        lookups: Sequence[Access] = (),
        sizes: Sequence[int] = (),
        by_row: bool = False,
        lanes: Shape = WHOLE_TILE,
        by_tile: bool = False,
    ) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            tensor=AccessAttr(tensor),
            window=AccessAttr(window),
            scratch=SymbolAttr(table_or_scratch) if isinstance(table_or_scratch, str) else None,
            table=AccessAttr(table_or_scratch) if isinstance(table_or_scratch, Access) else None,
            lookups=AccessesAttr(tuple(lookups)) if lookups else None,
            sizes=CountsAttr(tuple(sizes)) if sizes else None,
            by_row=flag(by_row),
            by_tile=flag(by_tile),
            lanes=None if lanes == WHOLE_TILE else ShapeAttr(lanes),
        )

    @property
    def lookup_windows(self) -> tuple[Access, ...]:
        return () if self.lookups is None else self.lookups.data

    def own_variables(self) -> frozenset[str]:
        return LANES | {lookup(n) for n in range(len(self.lookup_windows))}

    def verify_(self) -> None:
        require((self.table is None) != (self.scratch is None), "a gather has either a table or scratch")
        require(self.table is None or not self.table.data.position.variables & LANES, "the table stays put")
        verify_elements(self.sizes, len(self.lookup_windows), self.lanes)

    def plan(self) -> GatherPlan:
        kernel, lanes = kernel_of(self), WHOLE_TILE if self.lanes is None else self.lanes.data
        storage, (rows, cols) = kernel.tensors[self.tensor.data.symbol].storage, lanes
        if self.lookups is not None and self.by_tile is None:
            rows, cols = 1, 1 if self.by_row is None else cols
        if self.table is not None:
            rows = 1
        elif storage.row_major:
            # A row has no faces to put a run's halves in, and is padded only to the memory's alignment.
            padded = read_alignment(storage, kernel.target) // storage.element_bytes
            rows, cols = (
                1,
                min(cols, FACE, padded if storage.row_bytes % (FACE * storage.element_bytes) else FACE),
            )
        run = longest_run(self.tensor.data.index, _with_lanes(self, self.shape.data), Shape(rows, cols))
        piece_bytes = run.piece_elements * storage.element_bytes
        way = Way.THROUGH if piece_bytes % read_alignment(storage, kernel.target) else Way.ALIGNED
        if self.table is not None:
            is_dense = (
                self.lookups is not None and self.by_row is self.by_tile is None and lanes == WHOLE_TILE
            )
            way = Way.ELEMENTS if is_dense else Way.FROM_L1
        return GatherPlan(way, run, run.count(lanes), piece_bytes)


@irdl_op_definition
class ShuffleOp(Op):
    """Fills a reserved window from an awaited one, and returns when it is full.

    `held` is the panel's shape. `index` and `lanes` are as in `tile.shuffle`.
    """

    name = "noc.shuffle"
    shape = prop_def(ShapeAttr)
    panel = prop_def(AccessAttr)
    held = prop_def(ShapeAttr)
    index = prop_def(IndexAttr)
    lanes = prop_def(ShapeAttr)
    window = prop_def(AccessAttr)
    assembly_format = "$shape `from` $held $panel `at` $index `lanes` $lanes `->` $window attr-dict"

    def __init__(
        self, shape: Shape, panel: Access, held: Shape, index: Sequence[Expr], lanes: Shape, window: Access
    ) -> None:
        self.assemble(
            shape=ShapeAttr(shape),
            panel=AccessAttr(panel),
            held=ShapeAttr(held),
            index=IndexAttr(tuple(index)),
            lanes=ShapeAttr(lanes),
            window=AccessAttr(window),
        )

    def plan(self, dtype: DType) -> Shuffle:
        size, ranges = dtype.tile_bytes // TILE**2, _with_lanes(self, self.shape.data)
        return Shuffle.of(self.index.data, self.held.data, self.lanes.data, size, ranges)

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        require(not self.panel.data.position.variables & LANES, "the panel stays put")
        verify_shuffle(self.index.data, self.lanes.data)


def _with_lanes(op: Op, shape: Shape) -> dict[str, tuple[int, int]]:
    counts = zip((TILE_ROW, TILE_COL, ROW, COL), (*shape, TILE, TILE), strict=True)
    return ranges_at(op) | {name: (0, count - 1) for name, count in counts}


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
    "noc",
    [
        *(ReadOp, WriteOp, GatherOp, ShuffleOp, MulticastOp),
        *(ReadBarrierOp, FlushOp, WriteBarrierOp, AtomicBarrierOp),
    ],
)
