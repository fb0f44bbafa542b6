"""The C++ of a gather or a shuffle: a routine of tk_gather.h, with a function that finds each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from tkc.backends.tensix.code import INT32_RANGE
from tkc.backends.tensix.kernel_file import KernelFile, Place, element_bits, inside, tile_address
from tkc.base.formats import TILE
from tkc.base.placement import Layout
from tkc.dialects import noc
from tkc.dialects.index import COL, ROW, Expr, linearise, lookup
from tkc.dialects.records import Access, Shape
from tkc.dialects.runs import L1_ALIGNMENT, Run
from tkc.dialects.tile.blocks import WHOLE_TILE


def gather(op: noc.GatherOp, out: KernelFile) -> None:
    tensor, window, shape = out.access(op.tensor.data), op.window.data, op.shape.data
    used = frozenset[str]().union(*(expr.variables for expr in tensor.index))
    # An index into a broadcast axis places nothing, but may still be out of range.
    lookups = {n: access for n, access in enumerate(op.lookup_windows) if op.sizes or lookup(n) in used}
    bits, plan = element_bits(op, out.storage(tensor.symbol).tensor.dtype, out), op.plan()
    out.includes.add("tk_gather.h")
    runs = _runs(bits, plan.run, WHOLE_TILE if op.lanes is None else op.lanes.data)
    positions = (access.position for access in (window, *lookups.values()))
    with out.each_tile(shape, [*tensor.index, *positions]) as place:
        indices = {
            n: out.declare("const uint32_t", "indices", tile_address("awaited", access, place, out))
            for n, access in lookups.items()
        }
        arguments = ", ".join(
            [*_source(op, plan.way, place, out), tile_address("reserved", window, place, out)]
        )
        function = f"tk::gather_{plan.way}<{runs}>"
        opening = f"{function}({arguments}, [=](uint32_t position) {{"
        with out.scope(opening, "});"), ExitStack() as defined:
            for lane in (lane for lane in (ROW, COL) if lane in used):
                out.line(f"const int32_t {lane} = tk::{lane}_at(position);")
                defined.enter_context(out.define(lane, lane, 0, TILE - 1))
            _look_up(op, indices, defined, out)
            element = Access(tensor.symbol, tuple(e.substitute(place) for e in tensor.index))
            _locate(element, op.table is not None, defined, out)
    if plan.way is noc.Way.ALIGNED:
        out.call("noc_async_read_barrier")


def shuffle(op: noc.ShuffleOp, out: KernelFile) -> None:
    window, held, run = op.window.data, op.held.data, op.run
    dtype = out.buffers[window.symbol].dtype.data
    function = f"tk::shuffle<{_runs(element_bits(op, dtype, out), run, op.lanes.data)}>"
    out.includes.add("tk_gather.h")
    with out.each_tile(op.shape.data, [*op.index.data, window.position]) as place:
        panel, to = (
            tile_address("awaited", op.panel.data, place, out),
            tile_address("reserved", window, place, out),
        )
        used = op.index.data[0].variables | op.index.data[1].variables
        parameters = ", ".join(f"int32_t {lane}" if lane in used else "int32_t" for lane in (ROW, COL))
        with out.scope(f"{function}({panel}, {to}, [=]({parameters}) {{", "});"), ExitStack() as defined:
            for lane, count in zip((ROW, COL), op.lanes.data, strict=True):
                defined.enter_context(out.define(lane, lane, 0, count - 1))
            index = [expr.substitute(place) for expr in op.index.data]
            row, col = _known_inside(index, (held.rows * TILE, held.cols * TILE), defined, out)
            _found_in_tiles(row // TILE * held.cols + col // TILE, row, col, out)
    if run.piece_elements * dtype.tile_bytes // TILE**2 >= L1_ALIGNMENT:
        out.call("noc_async_write_barrier")


def _runs(bits: str, run: Run, lanes: Shape) -> str:
    sizes = [*run, *(() if lanes == WHOLE_TILE else lanes)]
    return f"tk::Runs<{bits}, {', '.join(map(str, sizes))}>"


def _source(op: noc.GatherOp, way: noc.Way, place: Place, out: KernelFile) -> list[str]:
    if op.table is not None:
        return [tile_address("awaited", op.table.data, place, out)]
    through = [out.buffer(op.scratch.data)] if op.scratch is not None and way is noc.Way.THROUGH else []
    return [*through, out.tensor(op.tensor.data.symbol)]


def _look_up(op: noc.GatherOp, indices: Mapping[int, str], defined: ExitStack, out: KernelFile) -> None:
    position = "position" if op.by_row is None else "tk::place_in_tile(tk::row_at(position), 0)"
    missing = f"tk::MISSING_{out.storage(op.tensor.data.symbol).tensor.dtype.name}"
    for n, address in indices.items():
        name, ends = out.declare("int32_t", "index", f"tk::lookup({address}, {position})"), INT32_RANGE
        if op.sizes is not None:
            out.line(f"if (!tk::wrap<{op.sizes.data[n]}>({name})) return {missing};")
            ends = 0, op.sizes.data[n] - 1
        defined.enter_context(out.define(lookup(n), name, *ends))


def _known_inside(
    element: Sequence[Expr], shape: Sequence[int], defined: ExitStack, out: KernelFile
) -> list[Expr]:
    """Prints the test that returns if it is not, and gives its coordinates for the code after that."""
    index: list[Expr] = []
    for n, coordinate in enumerate(e.simplify(out.ranges) for e in element):
        low, high = coordinate.bounds(out.ranges)
        if low >= 0 and high < shape[n]:
            index.append(coordinate)
            continue
        wish = {1: "source_col", 2: "source_row"}.get(len(element) - n, "source_batch")
        name, fits = (
            out.constant("int32_t", wish, out.expr(coordinate)),
            INT32_RANGE[0] <= low <= high <= INT32_RANGE[1],
        )
        defined.enter_context(out.define(f"own.{n}", name, *((low, high) if fits else INT32_RANGE)))
        index.append(Expr.of(f"own.{n}"))
    if tests := out.undecided(inside(index, shape)):
        out.line(f"if (!({out.test(tests)})) return tk::OUTSIDE;")
    for n, size in enumerate(shape):
        if f"own.{n}" in out.ranges:
            out.ranges[f"own.{n}"] = (0, size - 1)
    return index


def _locate(element: Access, is_copied: bool, defined: ExitStack, out: KernelFile) -> None:
    storage = out.storage(element.symbol)
    *batch, row, col = _known_inside(element.index, storage.shape, defined, out)
    if storage.row_major and not is_copied:
        page, position = linearise((*batch, row), storage.shape[:-1]), col
        if storage.layout is Layout.FLAT:
            page, position = Expr(), row * TILE + col
        out.line(f"return tk::Found{{uint32_t({out.expr(page)}), uint32_t({out.expr(position)})}};")
        return
    _found_in_tiles(storage.page((*batch, row // TILE, col // TILE)), row, col, out)


def _found_in_tiles(page: Expr, row: Expr, col: Expr, out: KernelFile) -> None:
    position = out.spell_call("tk::place_in_tile", row, col)
    out.line(f"return tk::Found{{uint32_t({out.expr(page)}), {position}}};")
