"""The C++ of a transfer to or from a row-major tensor."""

from __future__ import annotations

from tkc.backends.tensix.code import substitute
from tkc.backends.tensix.kernel_file import KernelFile, cutting, inside, tile_address
from tkc.base.formats import TILE
from tkc.base.placement import Layout
from tkc.dialects import noc
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr, apply, linearise


def move_rows(op: noc.TransferOp, side: str, out: KernelFile) -> None:
    assert op.scratch is not None
    out.includes.add("tk_rows.h")
    name, window, storage = op.tensor.data.symbol, op.window.data, out.storage(op.tensor.data.symbol)
    is_flat, (rows, cols) = storage.layout is Layout.FLAT, op.shape.data
    band = 1 if is_flat else op.band_tiles
    # `move_band` clips the columns itself.
    axes = slice(None if is_flat else -1)
    limits = inside(op.tensor.data.index[axes], storage.tile_grid[axes]) if op.clipped is not None else []
    tests = cutting(limits, op.shape.data, out)
    options = f"</*Size=*/{storage.element_bytes}, /*IntoTile=*/{str(isinstance(op, noc.ReadOp)).lower()}>"
    place = {TILE_ROW: Expr.of("own.tr"), TILE_COL: Expr.of("own.tc") * band}
    with (
        out.loop("own.tr", rows, name="tr"),
        out.loop("own.tc", cols // band, name="tc"),
        out.when(substitute(test, place) for test in tests),
    ):
        *batch, row, col = (expr.substitute(place) for expr in out.access(op.tensor.data).index)
        ends = tile_address(side, window, place, out), out.buffer(op.scratch.data)

        def least(first: Expr, second: int) -> Expr:
            return apply("min", first, Expr.of(second), out.ranges)

        if is_flat:
            first = row * TILE * TILE
            count = least(Expr.of(storage.tensor.shape[0]) - first, TILE * TILE)
            out.call(f"tk::move_flat{options}", out.tensor(name), first, count, *ends)
            return
        *_, height, width = storage.shape
        fields = (
            linearise((*batch, row * TILE), storage.shape[:-1]),
            least(Expr.of(height) - row * TILE, TILE),
            col * TILE,
            least((col + band) * TILE, width),
            Expr.of(window.position.stride(TILE_COL) or 0),
        )
        out.call(
            f"tk::move_band{options}", out.tensor(name), f"{{{', '.join(map(out.expr, fields))}}}", *ends
        )
