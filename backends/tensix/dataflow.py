"""The C++ of a data mover's ops."""

from __future__ import annotations

from xdsl.ir import Operation

from tkc.backends.machine.engine.packing import Seating
from tkc.backends.tensix import control
from tkc.backends.tensix.code import substitute
from tkc.backends.tensix.gather import gather, shuffle
from tkc.backends.tensix.kernel_file import (
    KernelFile,
    Spellings,
    cutting,
    element_bits,
    inside,
    lane_limit,
    tile_address,
)
from tkc.backends.tensix.packed import read_packed
from tkc.backends.tensix.rows import move_rows
from tkc.dialects import cb, noc, semaphore
from tkc.dialects.index import TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.records import Access

HEADER = "tk_dataflow.h"


def _transfer(op: noc.TransferOp, function: str, side: str, out: KernelFile) -> None:
    if op.in_place is not None:
        return
    tensor, window, shape = out.access(op.tensor.data), op.window.data, op.shape.data
    storage = out.storage(tensor.symbol)
    if storage.row_major:
        return move_rows(op, side, out)
    page = storage.page(tensor.index)
    tests = cutting(inside(tensor.index, storage.tile_grid), shape, out) if op.clipped is not None else []
    is_partial = isinstance(op, noc.ReadOp) and op.pieces is not None
    if not is_partial and (_whole_block(op, page, tests, out) or _clipped_row(op, page, tests, out)):
        return
    with (
        out.each_tile(shape, [page, window.position, *(test.rhs - test.lhs for test in tests)]) as place,
        out.when(substitute(test, place) for test in tests),
    ):
        out.call(
            function,
            page.substitute(place),
            out.tensor(tensor.symbol),
            tile_address(side, window, place, out),
        )


def _whole_block(op: noc.TransferOp, page: Expr, tests: list[Condition], out: KernelFile) -> bool:
    """Prints one call in place of two loops, if the block is rows of adjacent pages that fill the window."""
    (rows, cols), window = op.shape.data, op.window.data
    down, position = page.stride(TILE_ROW), window.position
    in_order = page.stride(TILE_COL), position.stride(TILE_ROW), position.stride(TILE_COL)
    if 1 in (rows, cols) or down is None or down <= cols or in_order != (1, cols, 1):
        return False
    corner = {TILE_ROW: 0, TILE_COL: 0}
    spare = [test.rhs - test.lhs for test in tests]
    edges = {(each.stride(TILE_ROW), each.stride(TILE_COL)): each.substitute(corner) for each in spare}
    if len(edges) < len(tests) or not edges.keys() <= {(-1, 0), (0, -1)}:
        return False
    inside_tensor = {"rows": edges.get((-1, 0), Expr.of(rows)), "cols": edges.get((0, -1), Expr.of(cols))}
    limits = [f"/*{side}_left=*/{out.expr(left)}" for side, left in inside_tensor.items() if edges]
    function = f"tk::{'read' if isinstance(op, noc.ReadOp) else 'write'}_block<{rows}, {cols}>"
    tensor, buffer = out.tensor(op.tensor.data.symbol), out.buffer(window.symbol)
    out.expr(page.substitute({TILE_ROW: rows - 1, TILE_COL: cols - 1}))  # The last page must fit 32 bits too.
    first, stride = page.substitute(corner), f"/*row_stride=*/{down}"
    out.call(function, tensor, first, stride, buffer, position.substitute(corner), *limits)
    return True


def _clipped_row(op: noc.TransferOp, page: Expr, tests: list[Condition], out: KernelFile) -> bool:
    """Prints one call in place of a loop with a test, for a row of adjacent pages that the edge may cut."""
    (rows, cols), window = op.shape.data, op.window.data
    across = [test for test in tests if (test.rhs - test.lhs).stride(TILE_COL) != 0]
    spare = [test.rhs - test.lhs for test in across]
    if rows > 1 or [each.stride(TILE_COL) for each in (page, window.position, *spare)] != [1, 1, -1]:
        return False
    corner = {TILE_ROW: 0, TILE_COL: 0}
    function = f"tk::{'read' if isinstance(op, noc.ReadOp) else 'write'}_row<{cols}>"
    tensor, buffer = out.tensor(op.tensor.data.symbol), out.buffer(window.symbol)
    out.expr(page.substitute({TILE_ROW: 0, TILE_COL: cols - 1}))
    first, position, left = (each.substitute(corner) for each in (page, window.position, *spare))
    with out.when(substitute(test, corner) for test in tests if test not in across):
        out.call(function, tensor, first, buffer, position, f"/*left=*/{out.expr(left)}")
    return True


def _read(op: noc.ReadOp, out: KernelFile) -> None:
    if (seating := Seating.of(op)) is not None:
        return read_packed(op, seating, out)
    function = "noc_async_read_page"
    if op.pieces is not None and op.piece_bytes is not None:
        function = f"tk::read_pieces</*Bytes=*/{op.piece_bytes.data}, {', '.join(map(str, op.pieces.data))}>"
    _transfer(op, function, "reserved", out)


def _write(op: noc.WriteOp, out: KernelFile) -> None:
    _transfer(op, "noc_async_write_page", "awaited", out)


def _await_stores(window: Access, out: KernelFile) -> None:
    """Ends each op in which the data mover itself stores to a window, which it may next push or multicast."""
    out.call("tk::await_stores", out.spell_call("tk::reserved", out.buffer(window.symbol), 0))


def _gather(op: noc.GatherOp, out: KernelFile) -> None:
    gather(op, out)
    _await_stores(op.window.data, out)


def _shuffle(op: noc.ShuffleOp, out: KernelFile) -> None:
    shuffle(op, out)
    _await_stores(op.window.data, out)


def _zero_padding(op: cb.ZeroPaddingOp, out: KernelFile) -> None:
    window, limits = op.window.data, cutting(op.keep.data, op.shape.data, out)
    for steps, limit in map(lane_limit, limits):
        bits = element_bits(op, out.buffers[window.symbol].dtype.data, out)
        with out.each_tile(op.shape.data, [window.position, limit]) as place:
            address = tile_address("reserved", window, place, out)
            out.call(f"tk::zero_padding<{bits}, {steps}>", address, limit.substitute(place))
    if limits:
        _await_stores(window, out)


def _group(op: noc.RectangleOp, out: KernelFile) -> str:
    options = [f"/*count=*/{op.count.data}", *["/*loopback=*/true"] * (op.loopback is not None)]
    group = out.spell_call(f"{out.grid()}.group", *op.rectangle.data, *options)
    return out.constant("auto", "receivers", group)


def _multicast(op: noc.MulticastOp, out: KernelFile) -> None:
    window, linked = op.window.data, ["/*linked=*/true"] * (op.linked is not None)
    tiles = f"/*tiles=*/{op.tiles.data}"
    out.call("tk::multicast", out.buffer(window.symbol), window.position, tiles, _group(op, out), *linked)


_BARRIER_CALLS: dict[type[Operation], str] = {
    noc.ReadBarrierOp: "noc_async_read_barrier",
    noc.FlushOp: "noc_async_writes_flushed",
    noc.WriteBarrierOp: "noc_async_write_barrier",
    noc.AtomicBarrierOp: "noc_async_atomic_barrier",
}


def _barrier(op: noc.BarrierOp, out: KernelFile) -> None:
    out.call(_BARRIER_CALLS[type(op)])


def _increment(op: semaphore.IncrementOp, out: KernelFile) -> None:
    core = out.spell_call(f"{out.grid()}.core", *op.core.data)
    out.call(f"{out.semaphore(op.semaphore.data)}.increment", core)


def _wait(op: semaphore.WaitOp, out: KernelFile) -> None:
    out.call(f"{out.semaphore(op.semaphore.data)}.wait", op.more.data)


def _broadcast(op: semaphore.BroadcastOp, out: KernelFile) -> None:
    out.call(f"{out.semaphore(op.semaphore.data)}.broadcast", _group(op, out))


SPELLINGS: Spellings = {
    **control.SPELLINGS,
    noc.ReadOp: _read,
    noc.WriteOp: _write,
    noc.GatherOp: _gather,
    noc.ShuffleOp: _shuffle,
    noc.MulticastOp: _multicast,
    **dict.fromkeys(_BARRIER_CALLS, _barrier),
    cb.ZeroPaddingOp: _zero_padding,
    semaphore.IncrementOp: _increment,
    semaphore.WaitOp: _wait,
    semaphore.BroadcastOp: _broadcast,
}
