"""`mask-positions`: choosing by position is a mask, which only the tiles that it cuts pay for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE
from tkc.dialects import tile
from tkc.dialects.base import block_of, ops_in
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Apply, Condition, Expr, Ranges, apply
from tkc.dialects.tile.blocks import MASK_STEPS
from tkc.dialects.tile.integers import ARITHMETIC
from tkc.passes.base import (
    FAR,
    POSITION_TESTS,
    ProgramPass,
    block_around,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)

_DEEPEST = 6


@dataclass(frozen=True)
class MaskPositions(ProgramPass):
    """`where(rows >= cols, x, -inf)` then costs nothing away from the diagonal.

    A computed block is also masked in place, and not in a copy, if its other users ignore those elements."""

    name = "mask-positions"

    def rewrite(self, program: tile.ProgramOp) -> None:
        selections = [op for op in ops_in(program, tile.MapOp) if op.function.name in ("where", "iwhere")]
        for op in selections:
            _to_mask(op)
        if selections:
            remove_dead_values(program)
        for mask in ops_in(program, tile.MaskOp):
            _mask_for_all(mask)


def _mask_for_all(mask: tile.MaskOp) -> None:
    value, source = mask.input, producer(mask.input)
    if not isinstance(source, tile.MapOp | tile.MaskOp | tile.MatmulOp) or source.parent is not mask.parent:
        return

    @cache
    def ignores(op: Operation) -> bool:
        if not isinstance(op, tile.MapOp | tile.MaskOp) or op.result.type != value.type:
            return False
        is_end = isinstance(op, tile.MaskOp) and set(op.keep.data).issuperset(mask.keep.data)
        return is_end or all(map(ignores, users(op.result)))

    others = [op for op in users(value) if op is not mask]
    if others and mask.result.type == value.type and all(map(ignores, others)):
        mask.detach()
        block_around(source).insert_op_after(mask, source)
        value.replace_uses_with_if(mask.result, lambda use: use.operation is not mask)


def _position(value: SSAValue, ranges: Ranges, depth: int = _DEEPEST) -> Expr | None:
    op = producer(value)
    if isinstance(op, tile.ConstantOp):
        return Expr.of(int(op.value.data))
    if isinstance(op, tile.MapOp) and op.function.name in ARITHMETIC and depth:
        a, b = (_position(op.inputs[n], ranges, depth - 1) for n in (0, -1))
        found = a and b and ARITHMETIC[op.function.name](a, b)
        is_near = found and max(map(abs, found.bounds(ranges))) <= FAR
        return found.simplify(ranges) if found and is_near else None
    return op.value.data if isinstance(op, tile.IotaOp) else None


def _limits(condition: SSAValue, holds: bool, ranges: Ranges) -> list[Condition] | None:
    """Those on the lanes that are all met just where the condition `holds`, or else fails."""
    op = producer(condition)
    if not isinstance(op, tile.MapOp):
        return None
    name = op.function.name
    if name in ("not", "and" if holds else "or"):
        return _all(_limits(each, holds != (name == "not"), ranges) for each in op.inputs)
    if name not in (*POSITION_TESTS, "ieq" if holds else "ine"):
        return None
    a, b = (_position(each, ranges) for each in op.inputs)
    if a is None or b is None:
        return None
    if name not in POSITION_TESTS:
        return _all([_below(a - b, 1), _below(b - a, 1)])
    sign, slack = POSITION_TESTS[name]
    return _below((a - b) * sign, slack) if holds else _below((b - a) * sign, 1 - slack)


def _all(parts: Iterable[list[Condition] | None]) -> list[Condition] | None:
    found = list(parts)
    return None if None in found else [limit for part in found for limit in part or ()]


def _below(value: Expr, bound: int) -> list[Condition] | None:
    for atom, scale in value.terms:
        is_across_lanes = Expr(((atom, 1),)).variables & {ROW, COL}
        if is_across_lanes and isinstance(atom, Apply) and atom.kind == ("max" if scale > 0 else "min"):
            rest = value - Expr(((atom, scale),))
            return _all(_below(rest + side * scale, bound) for side in (atom.lhs, atom.rhs))
    if not value.variables & {ROW, COL}:
        # It keeps all the columns of a tile, or none.
        value, bound = apply("max", apply("min", value - bound, Expr()), Expr.of(-1)) * TILE + Expr.of(COL), 0
    elif (step := math.gcd(*(value.stride(lane) or 0 for lane in (ROW, COL)))) > 1:
        value, bound = ((value - bound) // step).simplify({}), 0
    return (
        [Condition(value, "<", Expr.of(bound))]
        if (value.stride(ROW), value.stride(COL)) in MASK_STEPS
        else None
    )


def _to_mask(op: tile.MapOp) -> None:
    condition, *branches = op.inputs
    rows, cols = block_of(op.result).shape
    ranges = tile.ranges_at(op) | {TILE_ROW: (0, rows - 1), TILE_COL: (0, cols - 1)}
    ranges |= dict.fromkeys((ROW, COL), (0, TILE - 1))
    ways = [(branches, _limits(condition, True, ranges)), (branches[::-1], _limits(condition, False, ranges))]
    ways.sort(key=lambda way: not isinstance(producer(way[0][1]), tile.ConstantOp))
    for (kept, other), limits in ways:
        if limits is not None:
            fill, type = producer(other), block_of(op.result)
            if isinstance(fill, tile.ConstantOp):
                mask = tile.MaskOp(kept, limits, fill.value.data, type)
            else:
                mask = tile.ChooseOp(kept, limits, other, type)
            remark(op, "this choice depends on positions alone, so only the tiles that it cuts are touched")
            return replace_op(op, [inherit(mask, op)], [mask.result])
