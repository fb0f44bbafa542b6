"""The C++ that reads a block of a packed tensor, and what the manifest says of its order."""

from __future__ import annotations

import textwrap
from typing import Any

from tkc.backends.machine.engine.packing import Packing, Seating
from tkc.backends.tensix.code import INDENT, WIDTH, substitute
from tkc.backends.tensix.kernel_file import KernelFile, inside, tile_address
from tkc.base.formats import TILE
from tkc.dialects import noc
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW, Expr


def read_packed(op: noc.ReadOp, seating: Seating, out: KernelFile) -> None:
    assert op.turn is not None
    out.includes.add("tk_packed.h")
    corner, tensor = {TILE_ROW: 0, TILE_COL: 0}, op.tensor.data
    tests = inside(tensor.index, out.storage(tensor.symbol).tile_grid) if op.clipped is not None else []
    seats = ", ".join(str(seating.seats.get(core, 0)) for core in out.program.cores)
    with out.when(substitute(test, corner) for test in tests):
        name = out.outer_name(f"{tensor.symbol}_seats")
        table = f"static constexpr uint8_t {name}[] = {{{seats}}};"
        for line in textwrap.wrap(table, WIDTH - 8 * len(INDENT), subsequent_indent=INDENT):
            out.line(line)
        core = out.expr(Expr.of(CORE_Y) * out.program.grid.data[0] + Expr.of(CORE_X))
        sizes = (
            f"/*Banks=*/{seating.banks}, /*Readers=*/{len(seating.readers)}, /*Tiles=*/{op.shape.data.tiles}"
        )
        address = tile_address("reserved", op.window.data, corner, out)
        out.call(
            f"tk::read_packed<{sizes}>", out.tensor(tensor.symbol), f"{name}[{core}]", op.turn.data, address
        )


def described(packing: Packing) -> dict[str, Any]:
    banks = packing.seating.banks
    return {
        "layout": "packed",
        "stored_shape": [packing.pages_in_a_bank, banks, TILE, TILE],
        "packing": {"firsts": packing.firsts, "steps": packing.steps, "tiles": packing.tiles},
    }
