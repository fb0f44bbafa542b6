"""Turns a kernel as the builder wrote it into the one that the passes take."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.dialects.builder import Builder, Value
from tkc.dialects.tile.composites import DIVISIONS, SCANS
from tkc.passes.tensor.canonicalise import folds
from tkc.passes.tensor.canonicalise.accumulations import added_at, scanned
from tkc.passes.tensor.canonicalise.block_size import check_block_size
from tkc.passes.tensor.canonicalise.cleanup import Merge, drop_notes, remove_dead
from tkc.passes.tensor.canonicalise.divisions import divided
from tkc.passes.tensor.canonicalise.integers import KeepIntegersExact
from tkc.passes.tensor.canonicalise.patterns import Rules
from tkc.passes.tensor.canonicalise.selections import arg_extreme, top
from tkc.passes.tensor.canonicalise.taps import unrolled


def _spelled_out(x: Value) -> Value | None:
    if not isinstance(x.op, tile.CompositeOp):
        return None
    function, source = x.op.function.data, x.operands[0]
    if function in DIVISIONS:
        return divided(function, *x.operands)
    if function in SCANS:
        return scanned(function, source, x.op.axes.data[0])
    if function == "stored":
        return x.builder.fill_from(source, x.operands[1], x.written.form)
    if function == "add_at":
        return added_at(source, x.operands[1], x.operands[2:])
    if function in ("top", "argtop"):
        return top(source, x.dims[-1])[function == "argtop"]
    return arg_extreme(source, x.op.axes.data, function == "argmin")


def canonicalise(builder: Builder) -> ModuleOp:
    """Uses up the builder's kernel."""
    if ops_in(builder.kernel, tile.CompositeOp):
        Rules(builder, [_spelled_out]).sweep()
    if any(tile.written_of(op).what == "windows" for op in ops_in(builder.kernel, tile.ViewOp)):
        Rules(builder, [unrolled]).sweep()
    Rules(builder, folds.EARLY).sweep()
    KeepIntegersExact(builder).sweep()
    # A cast to f32 needs no op, but until now it marked where float64 and exact integers end.
    Rules(builder, folds.LATE).sweep()
    Rules(builder, [Merge()]).sweep()
    remove_dead(builder.kernel)
    check_block_size(builder.kernel)
    drop_notes(builder.kernel)
    return ModuleOp([builder.kernel])
