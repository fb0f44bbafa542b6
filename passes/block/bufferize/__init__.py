"""`bufferize`: blocks become circular buffers, reads and writes become transfers, groups become DST steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from tkc.base.placement import Memory, Sender, Thread
from tkc.dialects import cb, noc, tile
from tkc.dialects.base import Op, block_of, enclosing, ops_in, variables_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Access, Shape
from tkc.dialects.tile.blocks import WHOLE_TILE
from tkc.passes.base import IN_ORDER, ProgramPass, erase, inherit
from tkc.passes.block.bufferize.borders import Border, borders, first_rows
from tkc.passes.block.bufferize.buffers import Buffers
from tkc.passes.block.bufferize.groups import lower_group
from tkc.passes.block.bufferize.rows import add_row_scratch
from tkc.passes.block.lanes import needed_lanes


@dataclass(frozen=True)
class Bufferize(ProgramPass):
    """The result is right but slow: each buffer holds one block, and each core reads all for itself."""

    name = "bufferize"

    def rewrite(self, program: tile.ProgramOp) -> None:
        if cb.buffers_of(program):
            return
        lowering = _Lowering(program)
        ops = lowering.block(program.body.block)
        for op in reversed(list(program.body.ops)):
            erase(op)
        program.body.block.add_ops([*lowering.buffers.declarations.values(), *ops])
        add_row_scratch(program)
        for thread in dict.fromkeys(map(tile.thread_of, ops_in(program, noc.WriteOp))):
            finish_with(program, thread, noc.WriteBarrierOp())


def finish_with(program: tile.ProgramOp, thread: Thread, barrier: noc.BarrierOp) -> None:
    """Make a thread pass a barrier before it returns, unless it already does."""
    for op in reversed(list(program.body.ops)):
        if not isinstance(op, tile.ThreadOp) or not isinstance(op.body.block.first_op, noc.BarrierOp):
            break
        if op.thread.data is thread and isinstance(op.body.block.first_op, type(barrier)):
            return
    program.body.block.add_op(tile.ThreadOp(thread, [barrier]).at(program))


class _Lowering:
    def __init__(self, program: tile.ProgramOp) -> None:
        self.buffers = Buffers(program)
        self.slots, self.lanes = program.dst_slots, needed_lanes(program)
        self.tensors = tile.kernel_of(program).tensors

    def block(self, block: Block) -> list[Operation]:
        waits, pops = self.buffers.waits, self.buffers.pops
        return [new for op in block.ops for new in (*waits.get(op, ()), *self.lower(op), *pops.get(op, ()))]

    def lower(self, op: Operation) -> list[Operation]:
        match op:
            case tile.ForOp():
                loop = tile.ForOp(op.variable.data, op.count.data, tile.region(self.block(op.body.block)))
                return self.producing(op, [inherit(loop, op)], list(op.summed))
            case tile.GroupOp():
                adds_if = [self.buffers.homes[value].adds_if for value in op.outputs]
                steps = lower_group(op, self.buffers.window, adds_if, self.slots, self.lanes)
                return self.producing(op, steps, list(range(len(op.outputs))))
            case tile.ReadOp():
                return [self.on(op.route.data.mover, op, self.producing(op, self.read(op), [0]))]
            case tile.ReadElementsOp():
                gathering = self.consuming(op.lookups, self.producing(op, [self.gather(op)], [0]))
                return [self.on(op.route.data.mover, op, gathering)]
            case tile.ShuffleOp():
                shuffling = self.consuming([op.panel], self.producing(op, [self.shuffle(op)], [0]))
                return [self.on(op.route.data.mover, op, shuffling)]
            case tile.WriteOp():
                shape, to = block_of(op.value).shape, op.destination.data
                write = noc.WriteOp(shape, self.buffers.window(op.value), to, self.is_clipped(op, to, shape))
                end = noc.WriteBarrierOp() if IN_ORDER in op.attributes else noc.FlushOp()
                return [self.on(op.route.data.mover, op, self.consuming([op.value], [write, end]))]
            case _:
                assert isinstance(op, tile.PickOp | tile.YieldOp), (
                    f"`assign-dst` should have grouped {op.name}"
                )
                return []

    def read(self, op: tile.ReadOp) -> list[Operation]:
        shape, source, window = block_of(op.result).shape, op.source.data, self.buffers.window(op.result)
        if op.within is None:
            clipped, pieces = self.is_clipped(op, source, shape), self.pieces(op)
            reads = [
                noc.ReadOp(shape, source, window, clipped, None, *pieces)
                if pieces
                else noc.ReadOp(shape, source, window, clipped, op.route.data)
            ]
        else:
            parts = borders(shape, op.within.data, block_of(op.result).dtype)
            reads = [self.read_border(op, window, border) for border in parts]
        zeroing = [] if op.keep is None else [cb.ZeroPaddingOp(window, shape, op.keep.data)]
        return [*reads, noc.ReadBarrierOp(), *zeroing]

    def pieces(self, op: tile.ReadOp) -> tuple[tuple[int, ...], int] | None:
        """Of each tile, if only its first rows count. A multicast sends whole tiles."""
        storage, grid = (
            self.tensors[op.source.data.symbol].storage,
            enclosing(op, tile.ProgramOp)[0].grid.data,
        )
        if self.lanes[op.result] == WHOLE_TILE or storage.memory != Memory() or storage.row_major:
            return None
        axes = (name for name, size in zip((CORE_X, CORE_Y), grid, strict=True) if size > 1)
        if op.route.data.sender is not Sender.EACH and not variables_of(op).issuperset(axes):
            return None
        return first_rows(self.lanes[op.result], storage.tensor.dtype, grid.tiles, tile.kernel_of(op).target)

    def read_border(self, op: tile.ReadOp, window: Access, border: Border) -> noc.ReadOp:
        rows, cols = border.shape
        place = {
            TILE_ROW: Expr.of(TILE_ROW if rows > 1 else 0) + border.first_row,
            TILE_COL: Expr.of(TILE_COL if cols > 1 else 0) + border.first_col,
        }
        source, window = (
            Access(access.symbol, tuple(expr.substitute(place) for expr in access.index))
            for access in (op.source.data, window)
        )
        clipped = self.is_clipped(op, source, border.shape)
        return noc.ReadOp(border.shape, source, window, clipped, None, border.pieces, border.piece_bytes)

    def gather(self, op: tile.ReadElementsOp) -> noc.GatherOp:
        buffers = self.buffers
        return noc.GatherOp(
            block_of(op.result).shape,
            op.source.data,
            buffers.window(op.result),
            buffers.scratch(op) if op.table is None else Access(buffers.homes[op.table].buffer, (Expr(),)),
            [buffers.window(value) for value in op.lookups],
            () if op.sizes is None else op.sizes.data,
            op.by_row is not None,
            WHOLE_TILE if op.lanes is None else op.lanes.data,
            op.by_tile is not None,
        )

    def shuffle(self, op: tile.ShuffleOp) -> noc.ShuffleOp:
        panel, window = Access(self.buffers.homes[op.panel].buffer, (Expr(),)), self.buffers.window(op.result)
        shape, held = block_of(op.result).shape, block_of(op.panel).shape
        return noc.ShuffleOp(shape, panel, held, op.index.data, op.lanes.data, window)

    def is_clipped(self, op: Operation, access: Access, shape: Shape) -> bool:
        ranges = tile.ranges_at(op) | {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1)}
        bounds = (expr.bounds(ranges) for expr in access.index)
        grid = self.tensors[access.symbol].storage.tile_grid
        return any(low < 0 or high >= size for (low, high), size in zip(bounds, grid, strict=True))

    def on(self, thread: Thread, origin: Operation, ops: list[Operation]) -> Operation:
        for op in ops:
            assert isinstance(op, Op)
            op.at(origin)
        return inherit(tile.ThreadOp(thread, ops), origin)

    def producing(self, op: Operation, ops: list[Operation], results: list[int]) -> list[Operation]:
        homes = [(self.buffers.homes[op.results[n]], block_of(op.results[n]).shape.tiles) for n in results]
        return [
            *(cb.ReserveOp(home.buffer, tiles).at(op) for home, tiles in homes if home.reserves),
            *ops,
            *(cb.PushOp(home.buffer, tiles).at(op) for home, tiles in homes if home.pushes),
        ]

    def consuming(self, values: Sequence[SSAValue], ops: list[Operation]) -> list[Operation]:
        sizes = [(self.buffers.homes[value].buffer, block_of(value).shape.tiles) for value in values]
        return [*(cb.WaitOp(*size) for size in sizes), *ops, *(cb.PopOp(*size) for size in sizes)]
