"""The C++ of a data mover's ops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from xdsl.ir import Operation

from tkc.backends.tensix import control
from tkc.backends.tensix.code import INT32_RANGE, substitute
from tkc.backends.tensix.kernel_file import KernelFile, Place, Spellings, cutting, lane_limit
from tkc.diagnostics import error
from tkc.dialects import cb, noc, semaphore
from tkc.dialects.base import span_of
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition, Expr, lookup
from tkc.dialects.records import Access
from tkc.formats import TILE, DType

HEADER = "tk_dataflow.h"


def _address(side: str, window: Access, place: Place, out: KernelFile) -> str:
    return out.spell_call(f"tk::{side}", out.buffer(window.symbol), window.position.substitute(place))


def _inside(index: Sequence[Expr], shape: Sequence[int]) -> list[Condition]:
    return [
        condition
        for coordinate, size in zip(index, shape, strict=True)
        for condition in (Condition(Expr.of(-1), "<", coordinate), Condition(coordinate, "<", Expr.of(size)))
    ]


def _transfer(op: noc.TransferOp, function: str, side: str, out: KernelFile) -> None:
    tensor, window, shape = op.tensor.data, op.window.data, op.shape.data
    storage = out.storage(tensor.symbol)
    page = storage.page(tensor.index)
    tests = cutting(_inside(tensor.index, storage.tile_grid), shape, out) if op.clipped is not None else []
    with (
        out.each_tile(shape, [page, window.position, *(test.rhs - test.lhs for test in tests)]) as place,
        out.when(substitute(test, place) for test in tests),
    ):
        out.call(
            function, page.substitute(place), out.tensor(tensor.symbol), _address(side, window, place, out)
        )


def _read(op: noc.ReadOp, out: KernelFile) -> None:
    function = "noc_async_read_page"
    if op.pieces is not None and op.piece_bytes is not None:
        function = f"tk::read_pieces</*Bytes=*/{op.piece_bytes.data}, {', '.join(map(str, op.pieces.data))}>"
    _transfer(op, function, "reserved", out)


def _write(op: noc.WriteOp, out: KernelFile) -> None:
    _transfer(op, "noc_async_write_page", "awaited", out)


def _element_bits(op: Operation, dtype: DType, out: KernelFile) -> str:
    if dtype.is_block_float:
        raise error(f"{op.name} needs single elements, and {dtype} has none", span_of(op))
    out.includes.add("tk_elements.h")
    return "uint32_t" if dtype.is_32_bit else "uint16_t"


def _zero_padding(op: cb.ZeroPaddingOp, out: KernelFile) -> None:
    window = op.window.data
    for steps, limit in map(lane_limit, cutting(op.keep.data, op.shape.data, out)):
        bits = _element_bits(op, out.buffers[window.symbol].dtype.data, out)
        with out.each_tile(op.shape.data, [window.position, limit]) as place:
            address = _address("reserved", window, place, out)
            out.call(f"tk::zero_padding<{bits}, {steps}>", address, limit.substitute(place))


def _gather(op: noc.GatherOp, out: KernelFile) -> None:
    tensor, window, shape = op.tensor.data, op.window.data, op.shape.data
    lookups = () if op.lookups is None else op.lookups.data
    bits = _element_bits(op, out.storage(tensor.symbol).tensor.dtype, out)
    tiles = {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1), ROW: (0, TILE - 1)}
    run_length = op.run_length(out.ranges | tiles)
    with out.each_tile(shape, [*tensor.index, *(access.position for access in (window, *lookups))]) as place:
        indices = [
            out.declare("const uint32_t", "indices", _address("awaited", a, place, out)) for a in lookups
        ]
        run = str(run_length)
        for address in indices if run_length > 1 else ():
            run = f"tk::shared_run({address}, {run})"
        arguments = (
            out.tensor(tensor.symbol),
            _address("reserved", window, place, out),
            out.buffer(op.scratch.data),
        )
        opening = f"tk::gather<{bits}>({', '.join(arguments)}, {run}, [&](int32_t row, int32_t col) {{"
        with out.scope(opening, "});"):
            _locate(Access(tensor.symbol, tuple(e.substitute(place) for e in tensor.index)), indices, out)


def _locate(element: Access, indices: Sequence[str], out: KernelFile) -> None:
    """The body of the function that finds the piece at `row` and `col` in the tensor."""
    storage = out.storage(element.symbol)
    with ExitStack() as defined:
        for lane in (ROW, COL):
            defined.enter_context(out.define(lane, lane, 0, TILE - 1))
        for n, address in enumerate(indices):
            if any(lookup(n) in coordinate.variables for coordinate in element.index):
                name = out.constant("int32_t", "index", f"tk::lookup({address}, row, col)")
                defined.enter_context(out.define(lookup(n), name, *INT32_RANGE))
        index: list[Expr] = []
        for n, coordinate in enumerate(e.simplify(out.ranges) for e in element.index):
            if coordinate.constant is None:
                wish = {1: "source_col", 2: "source_row"}.get(len(element.index) - n, "source_batch")
                name = out.constant("int32_t", wish, out.expr(coordinate))
                low, high = coordinate.bounds(out.ranges)
                fits = INT32_RANGE[0] <= low and high <= INT32_RANGE[1]
                defined.enter_context(out.define(f"own.{n}", name, *((low, high) if fits else INT32_RANGE)))
            index.append(coordinate if coordinate.constant is not None else Expr.of(f"own.{n}"))
        if tests := out.undecided(_inside(index, storage.shape)):
            out.line(f"if (!({out.test(tests)})) return tk::OUTSIDE;")
        # Past that test every coordinate is inside the tensor.
        for n, size in enumerate(storage.shape):
            if f"own.{n}" in out.ranges:
                out.ranges[f"own.{n}"] = (0, size - 1)
        *batch, row, col = index
        fields = storage.page((*batch, row // TILE, col // TILE)), row, col, Expr.of(storage.shape[-1]) - col
        out.line(f"return tk::Piece{{{', '.join(map(out.expr, fields))}}};")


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
    noc.MulticastOp: _multicast,
    **dict.fromkeys(_BARRIER_CALLS, _barrier),
    cb.ZeroPaddingOp: _zero_padding,
    semaphore.IncrementOp: _increment,
    semaphore.WaitOp: _wait,
    semaphore.BroadcastOp: _broadcast,
}
