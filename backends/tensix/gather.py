"""The C++ of a gather or a shuffle: a routine of a header, with a function that finds each run."""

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
from tkc.dialects.runs import FACE_ROW, RUN_COL, RUN_ROW, Run, Shuffle
from tkc.dialects.tile.blocks import WHOLE_TILE


def gather(op: noc.GatherOp, out: KernelFile) -> None:
    tensor, window, shape = out.access(op.tensor.data), op.window.data, op.shape.data
    used = frozenset[str]().union(*(expr.variables for expr in tensor.index))
    # An index into a broadcast axis places nothing, but may still be out of range.
    lookups = {
        n: access for n, access in enumerate(op.lookup_windows) if op.sizes or lookup(n) in used or not n
    }
    bits, plan = element_bits(op, out.storage(tensor.symbol).tensor.dtype, out), op.plan()
    out.includes.add("tk_gather.h")
    runs = _runs(bits, plan.run, WHOLE_TILE if op.lanes is None else op.lanes.data)
    positions = (access.position for access in (window, *lookups.values()))
    with out.each_tile(shape, [*tensor.index, *positions]) as place:
        indices = {
            n: out.declare("const uint32_t", "indices", tile_address("awaited", access, place, out))
            for n, access in lookups.items()
        }
        arguments = [*_source(op, plan.way, place, out), tile_address("reserved", window, place, out)]
        position = "position" if op.by_row is None else "tk::place_in_tile(tk::row_at(position), 0)"
        position = position if op.by_tile is None else "0"
        function, parameters = (
            f"tk::gather_{plan.way}<{runs}>",
            "[[maybe_unused]] " * (op.by_tile is not None) + "uint32_t position",
        )
        found = {n: f"tk::lookup({address}, {position})" for n, address in indices.items()}
        if plan.way is noc.Way.ELEMENTS:
            function, parameters = (
                f"tk::gather_elements<{bits}>",
                "[[maybe_unused]] uint32_t position, const int32_t* found",
            )
            arguments.append(f"{{{', '.join(indices.values())}}}")
            found = {n: f"found[{k}]" for k, n in enumerate(indices)}
        opening = f"{function}({', '.join(arguments)}, [=]({parameters}) {{"
        with out.scope(opening, "});"), ExitStack() as defined:
            for lane in (lane for lane in (ROW, COL) if lane in used):
                out.line(f"const int32_t {lane} = tk::{lane}_at(position);")
                defined.enter_context(out.define(lane, lane, 0, TILE - 1))
            _look_up(op, found, defined, out)
            element = Access(tensor.symbol, tuple(e.substitute(place) for e in tensor.index))
            _locate(element, op.table is not None, defined, out)
    if plan.way is noc.Way.ALIGNED:
        out.call("noc_async_read_barrier")


def shuffle(op: noc.ShuffleOp, out: KernelFile) -> None:
    window, dtype = op.window.data, out.buffers[op.window.data.symbol].dtype.data
    plan, names = op.plan(dtype), {FACE_ROW: "face", RUN_ROW: "row", RUN_COL: "col"}
    runs = _runs(element_bits(op, dtype, out), plan.run, plan.lanes)
    if plan.width:
        return _shuffle_spans(op, plan, runs, out)
    function = f"tk::shuffle{'' if plan.by_noc else '_words'}<{runs}, /*Tiles=*/{op.held.data.tiles}>"
    out.includes.add("tk_shuffle.h")
    used = frozenset[str]().union(*(expr.variables for expr in plan.source))
    used |= {RUN_ROW} if plan.down else set[str]()
    with out.each_tile(op.shape.data, [*plan.source, window.position]) as place:
        ends = (
            tile_address("awaited", op.panel.data, place, out),
            tile_address("reserved", window, place, out),
        )
        parameters = (f"int32_t {name}" if each in used else "int32_t" for each, name in names.items())
        with (
            out.scope(f"{function}({', '.join(ends)}, [=]({', '.join(parameters)}) {{", "});"),
            ExitStack() as defined,
        ):
            for each, name in names.items():
                defined.enter_context(out.define(each, name, *plan.ranges[each]))
            first, *rest = (expr.substitute(place) for expr in plan.source)
            in_panel = f"tk::place_in_panel<{op.held.data.cols}>"
            found = out.spell_call(in_panel, first, *rest) if rest else out.expr(first)
            if plan.down:
                steps = ", ".join(map(str, plan.down))
                out.line(f"static constexpr int32_t down[] = {{{steps}}};")
            out.line(f"return {'down[row] + ' * bool(plan.down)}{found};")
    if plan.by_noc:
        out.call("noc_async_write_barrier")


def _shuffle_spans(op: noc.ShuffleOp, plan: Shuffle, runs: str, out: KernelFile) -> None:
    window, held = op.window.data, op.held.data
    function = f"tk::shuffle_spans<{runs}, /*Tiles=*/{held.tiles}, /*Cols=*/{held.cols}>"
    out.includes.add("tk_shuffle.h")
    with out.each_tile(op.shape.data, [*plan.source, window.position]) as place:
        ends = (
            tile_address("awaited", op.panel.data, place, out),
            tile_address("reserved", window, place, out),
        )
        with (
            out.scope(
                f"{function}({', '.join(ends)}, [=]([[maybe_unused]] int32_t row, int32_t col) {{", "});"
            ),
            out.define(ROW, ROW, 0, TILE - 1),
            out.define(COL, COL, 0, TILE - 1),
        ):
            out.line(f"return tk::Spot{{{', '.join(out.expr(e.substitute(place)) for e in plan.source)}}};")


def _runs(bits: str, run: Run, lanes: Shape) -> str:
    sizes = [*run, *(() if lanes == WHOLE_TILE else lanes)]
    return f"tk::Runs<{bits}, {', '.join(map(str, sizes))}>"


def _source(op: noc.GatherOp, way: noc.Way, place: Place, out: KernelFile) -> list[str]:
    if op.table is not None:
        return [tile_address("awaited", op.table.data, place, out)]
    through = [out.buffer(op.scratch.data)] if op.scratch is not None and way is noc.Way.THROUGH else []
    return [*through, out.tensor(op.tensor.data.symbol)]


def _look_up(op: noc.GatherOp, found: Mapping[int, str], defined: ExitStack, out: KernelFile) -> None:
    missing = f"tk::MISSING_{out.storage(op.tensor.data.symbol).tensor.dtype.name}"
    for n, index in found.items():
        name, ends = (
            out.declare("int32_t" if op.sizes else "[[maybe_unused]] int32_t", "index", index),
            INT32_RANGE,
        )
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
    page = out.expr(storage.page((*batch, row // TILE, col // TILE)))
    out.line(f"return tk::Found{{uint32_t({page}), {out.spell_call('tk::place_in_tile', row, col)}}};")
