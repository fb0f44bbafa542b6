"""`fetch-integers`: each core gets a copy of the i32 tensors that its threads look up."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.backends.machine.engine.limits import tables_to_fetch
from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.placement import Memory, Sender, Thread
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.attributes import SymbolAttr
from tkc.dialects.base import Names, Op, looked_up_in, ops_in
from tkc.dialects.index import TILE_ROW, Expr, delinearise
from tkc.dialects.records import Access, Route, Shape, Storage
from tkc.dialects.runs import power_of_two
from tkc.passes.base import ProgramPass, collect_remarks, erase, take_ops
from tkc.passes.block.bufferize.borders import first_rows
from tkc.passes.device.batch_multicast import BatchMulticast
from tkc.passes.device.multicast import Multicast
from tkc.passes.device.split_threads import SplitThreads
from tkc.passes.tiling.lanes import Lane


@dataclass(frozen=True)
class FetchIntegers(ProgramPass):
    """The reader first fills a buffer with each, and no thread ever pops it. So all three threads, and the
    three RISC-V cores of compute, read the same words, and agree on every position and trip count."""

    name = "fetch-integers"

    def rewrite(self, program: tile.ProgramOp) -> None:
        if not (tables := tables_to_fetch(program)):
            return
        names, declarations = Names(cb.buffers_of(program)), list[Operation]()
        fetches: list[Operation] = []
        for name, table in tables.items():
            buffer = names.fresh(f"{name.replace('.', '_')}_integers")
            declarations.append(cb.BufferOp(buffer, table.pages, DType.I32))
            filling = _fill(
                program, name, table, Access(buffer, (Expr.of(TILE_ROW if table.pages > 1 else 0),))
            )
            if isinstance(move := filling[0], noc.GatherOp) or _storage(program, name).row_major:
                move.properties["scratch"] = _scratch(program, declarations, names)
            fetches += [cb.ReserveOp(buffer, table.pages), *filling, cb.PushOp(buffer, table.pages)]
            for thread in program.threads.values():
                if name in looked_up_in(thread):
                    _put_first(thread, [cb.IntegersOp(name, buffer, table.pages).at(program)])
        if Thread.READER not in program.threads:
            program.body.block.add_op(tile.ThreadOp(Thread.READER).at(program))
        signals, fetches = _shared(program, fetches)
        _put_first(program.threads[Thread.READER], fetches)
        first = next(op for op in program.body.ops if isinstance(op, tile.ThreadOp))
        for op in (*declarations, *signals):
            Rewriter.insert_op(op.at(program) if isinstance(op, Op) else op, InsertPoint.before(first))


def _storage(program: tile.ProgramOp, name: str) -> Storage:
    return tile.kernel_of(program).tensors[name].storage


def _fill(program: tile.ProgramOp, name: str, table: Storage, window: Access) -> list[Operation]:
    stored, shape, target = _storage(program, name), Shape(table.pages, 1), tile.kernel_of(program).target
    if stored.tile_grid != table.tile_grid:
        # A long vector in the first rows of its tiles.
        lanes = Shape(min(TILE, power_of_two(ceil_div(table.tensor.elements, TILE))), TILE)
        elements = Access(name, stored.locate((Lane.FLAT.element(Expr(), table.pages),)))
        return [noc.GatherOp(shape, elements, window, "", lanes=lanes)]
    pages = Access(name, tuple(each.simplify({TILE_ROW: (0, table.pages - 1)}) for each in _pages(table)))
    lanes, cores = (
        Shape(*(min(TILE, side) for side in (1, 1, *table.tensor.shape)[-2:])),
        program.grid.data.tiles,
    )
    is_plain = stored.memory == Memory() and not stored.row_major and table.pages == 1
    if pieces := is_plain and lanes.rows == 1 and first_rows(lanes, DType.I32, cores, target):
        return [noc.ReadOp(shape, pages, window, False, None, *pieces), noc.ReadBarrierOp()]
    has_signals = len(semaphore.semaphores_of(program)) + 2 <= target.max_semaphores
    route = Route(sender=Sender.FIRST if has_signals and table.tensor.elements > TILE else Sender.EACH)
    return [noc.ReadOp(shape, pages, window, False, route), noc.ReadBarrierOp()]


def _pages(table: Storage) -> tuple[Expr, ...]:
    return delinearise(Expr.of(TILE_ROW), table.tile_grid)


def _scratch(program: tile.ProgramOp, declarations: list[Operation], names: Names) -> SymbolAttr:
    """The reader's own, if it has any."""
    moves = ops_in(program.threads[Thread.READER], Op) if Thread.READER in program.threads else []
    used = [op.scratch for op in moves if isinstance(op, noc.TransferOp | noc.GatherOp) and op.scratch]
    used += [op.symbol for op in declarations if isinstance(op, cb.BufferOp) and op.dtype.data is DType.F32]
    if not used:
        tiles = max(noc.GATHER_SCRATCH_BYTES, noc.ROWS_SCRATCH_BYTES) // DType.F32.tile_bytes
        declarations.append(scratch := cb.BufferOp(names.fresh("reader_scratch"), tiles, DType.F32))
        return scratch.symbol
    return used[0]


def _shared(program: tile.ProgramOp, fetches: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The semaphores and the reader's ops, once the reads that have a route are multicast."""
    located = [op.at(program) for op in fetches if isinstance(op, Op)]
    ops = [tile.ThreadOp(Thread.READER, located).at(program)]
    own = tile.ProgramOp("integers", program.grid.data, program.fidelity.data, program.dst.data, ops)
    Rewriter.insert_op(own.at(program), InsertPoint.before(program))
    with collect_remarks():
        for each in (Multicast(), BatchMulticast(), SplitThreads()):
            each.rewrite(own)
    fresh = Names(semaphore.semaphores_of(program)).fresh
    names = {name: fresh(f"integers_{name.rpartition('_')[2]}") for name in semaphore.semaphores_of(own)}
    for op in ops_in(own, Op):
        if isinstance(op, semaphore.WaitOp | semaphore.IncrementOp | semaphore.BroadcastOp):
            op.semaphore = SymbolAttr(names[op.semaphore.data])
    fetches = take_ops(own.threads[Thread.READER].body.block)
    erase(own)
    return [semaphore.DeclareOp(name) for name in names.values()], fetches


def _put_first(thread: tile.ThreadOp, ops: list[Operation]) -> None:
    Rewriter.insert_op(ops, InsertPoint.at_start(thread.body.block))
