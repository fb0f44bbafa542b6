"""The C++ of a `noc.gather`: a routine of tk_gather.h, with a function that finds each run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

from tkc.backends.tensix.code import INT32_RANGE
from tkc.backends.tensix.kernel_file import KernelFile, Place, element_bits, inside, tile_address
from tkc.base.formats import TILE
from tkc.base.placement import Layout
from tkc.dialects import noc
from tkc.dialects.index import COL, ROW, Expr, linearise, lookup
from tkc.dialects.records import Access


def gather(op: noc.GatherOp, out: KernelFile) -> None:
    tensor, window, shape = out.access(op.tensor.data), op.window.data, op.shape.data
    used = frozenset[str]().union(*(expr.variables for expr in tensor.index))
    # An index into a broadcast axis places nothing, but may still be out of range.
    lookups = {n: access for n, access in enumerate(op.lookup_windows) if op.sizes or lookup(n) in used}
    bits, plan = element_bits(op, out.storage(tensor.symbol).tensor.dtype, out), op.plan()
    out.includes.add("tk_gather.h")
    lanes = "" if op.lanes is None else ", {}, {}".format(*op.lanes.data)
    positions = (access.position for access in (window, *lookups.values()))
    with out.each_tile(shape, [*tensor.index, *positions]) as place:
        indices = {
            n: out.declare("const uint32_t", "indices", tile_address("awaited", access, place, out))
            for n, access in lookups.items()
        }
        arguments = ", ".join(
            [*_source(op, plan.way, place, out), tile_address("reserved", window, place, out)]
        )
        function = f"tk::gather_{plan.way}<tk::Runs<{bits}, {plan.run}{lanes}>>"
        opening = f"{function}({arguments}, [=](uint32_t position) {{"
        with out.scope(opening, "});"), ExitStack() as defined:
            for lane in (lane for lane in (ROW, COL) if lane in used):
                out.line(f"const int32_t {lane} = tk::{lane}_at(position);")
                defined.enter_context(out.define(lane, lane, 0, TILE - 1))
            _look_up(op, indices, defined, out)
            element = Access(tensor.symbol, tuple(e.substitute(place) for e in tensor.index))
            _locate(element, op.table is not None, defined, out)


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


def _locate(element: Access, is_copied: bool, defined: ExitStack, out: KernelFile) -> None:
    storage, index = out.storage(element.symbol), list[Expr]()
    for n, coordinate in enumerate(e.simplify(out.ranges) for e in element.index):
        low, high = coordinate.bounds(out.ranges)
        if low >= 0 and high < storage.shape[n]:
            index.append(coordinate)
            continue
        wish = {1: "source_col", 2: "source_row"}.get(len(element.index) - n, "source_batch")
        name, fits = (
            out.constant("int32_t", wish, out.expr(coordinate)),
            INT32_RANGE[0] <= low <= high <= INT32_RANGE[1],
        )
        defined.enter_context(out.define(f"own.{n}", name, *((low, high) if fits else INT32_RANGE)))
        index.append(Expr.of(f"own.{n}"))
    if tests := out.undecided(inside(index, storage.shape)):
        out.line(f"if (!({out.test(tests)})) return tk::OUTSIDE;")
    # Past that test every coordinate is inside the tensor.
    for n, size in enumerate(storage.shape):
        if f"own.{n}" in out.ranges:
            out.ranges[f"own.{n}"] = (0, size - 1)
    *batch, row, col = index
    if storage.row_major and not is_copied:
        page, position = linearise((*batch, row), storage.shape[:-1]), col
        if storage.layout is Layout.FLAT:
            page, position = Expr(), row * TILE + col
        out.line(f"return tk::Found{{uint32_t({out.expr(page)}), uint32_t({out.expr(position)})}};")
        return
    page = out.expr(storage.page((*batch, row // TILE, col // TILE)))
    out.line(f"return tk::Found{{uint32_t({page}), {out.spell_call('tk::place_in_tile', row, col)}}};")
