"""Tiles the run-time integers that are the same all over a tile as parts of index expressions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, enclosing, ops_in
from tkc.dialects.index import COL, ROW, Expr, Ranges
from tkc.dialects.records import Role, Shape
from tkc.dialects.tile.integers import Tracer, kept_in
from tkc.passes.base import FAR, POSITION_TESTS, producer
from tkc.passes.tiling.boxes import parted
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.intervals import SWEPT
from tkc.passes.tiling.maths import Maths


def position_of(context: StageContext, value: SSAValue, index: Sequence[Expr], ranges: Ranges) -> Expr | None:
    """An i32 at `index`, unless what it looks up changes within a tile."""

    def table(value: SSAValue) -> str | None:
        load = producer(value)
        return load.tensor.data if isinstance(load, tile.LoadOp) and _stays(context, load) else None

    found = Tracer(table, context.bindings()).at(value, index)
    found = found and found.simplify(ranges)
    is_uneven = found and any(atom.variables & {ROW, COL} for atom in found.atoms() if atom.symbol)
    return None if is_uneven else found


def _stays(context: StageContext, load: tile.LoadOp) -> bool:
    """Whether nothing writes the tensor while the stage's program runs."""
    name, (stage,) = load.tensor.data, enclosing(load, tile.StageOp)
    if context.rounds or context.is_streamed:
        return tile.kernel_of(load).tensors[name].role.data is Role.INPUT
    return all(store.destination.data.symbol != name for store in ops_in(stage, tile.StoreOp))


def compared(
    context: StageContext, maths: Maths, op: tile.MapOp, index: Sequence[Expr], shape: Shape
) -> SSAValue | None:
    """A test of positions against a run-time integer, in the form that `mask-positions` knows."""
    if op.function.name not in POSITION_TESTS or dtype_of(op.inputs[0]) is not DType.I32:
        return None
    found = difference_of(context, op, index, maths.scope.lane_ranges(shape))
    if found is None or not found.looked_up or not found.variables & {ROW, COL}:
        return None
    return maths.map(op.function_name.data, maths.iota(found, shape), maths.constant(0, DType.I32))


def difference_of(
    context: StageContext, op: tile.MapOp, index: Sequence[Expr], ranges: Ranges
) -> Expr | None:
    """Something that compares with 0 as the first operand does with the second, and cannot overflow."""
    a, b = (position_of(context, value, index, ranges) for value in op.inputs)
    if a is None or b is None:
        return None
    if not (a - b).looked_up:
        return a - b if all(abs(end) <= FAR for each in (a, b) for end in each.bounds(ranges)) else None
    given, known = parted(a - b, frozenset(f"@{name}" for name in (a - b).looked_up))
    low, high = known.bounds(ranges)
    if given.variables & {ROW, COL, SWEPT} or max(-low, high) > FAR:
        return None
    # Beyond the positions, one value compares as any other does.
    limit = kept_in(given * -1, low - 1, high + 1, ranges)
    return limit and known - limit
