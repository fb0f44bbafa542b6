"""Builds ops on blocks, working out their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import Op, block_of, dtype_of
from tkc.dialects.functions import FORMS
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Apply, Condition, Expr
from tkc.dialects.records import Axis, Block, Shape
from tkc.dialects.tile.blocks import WHOLE_TILE
from tkc.passes.base import inherit
from tkc.passes.tiling.context import NeedsSpill
from tkc.passes.tiling.lanes import WholeTiles, narrowed, row_major
from tkc.passes.tiling.nest import Scope

_EXACT_QUOTIENTS = 1 << 20
"""Up to here, the error of a float quotient is less than its distance from a whole number."""


@dataclass(frozen=True)
class Maths:
    scope: Scope
    origin: Operation
    """The whole-tensor op that the new ones come from."""

    def add(self, op: Op) -> SSAValue:
        return self.scope.place(inherit(op, self.origin))

    def constant(self, value: float, dtype: DType = DType.F32, shape: Shape = Shape(1, 1)) -> SSAValue:  # noqa: B008
        return self.add(tile.ConstantOp(value, BlockType(Block(_wide(dtype), shape))))

    def iota(self, value: Expr, shape: Shape) -> SSAValue:
        value = value.simplify(self.scope.lane_ranges(shape))
        if value.stride(ROW) is None or value.stride(COL) is None:
            return self._digits(value, shape)
        if value.constant is not None:
            return self.constant(value.constant, DType.I32)
        return self.add(tile.IotaOp(value, BlockType(Block(DType.I32, narrowed(shape, value.variables)))))

    def _digits(self, value: Expr, shape: Shape) -> SSAValue:
        """Positions that a reshape has scattered over each tile."""
        uneven = [
            term
            for term in value.terms
            if isinstance(term[0], Apply) and Expr((term,)).variables & {ROW, COL}
        ]
        total = self.iota(value - Expr(tuple(uneven)), shape)
        for atom, scale in uneven:
            assert isinstance(atom, Apply)
            low, high = atom.lhs.bounds(self.scope.lane_ranges(shape))
            if atom.kind not in ("floordiv", "mod") or low < 0 or high > _EXACT_QUOTIENTS:
                raise NeedsSpill(
                    self.origin, "depends on positions that a reshape has scattered over each tile"
                )
            whole, divisor = self.iota(atom.lhs, shape), atom.rhs.offset
            digit = self._quotient(whole, divisor)
            if atom.kind == "mod":
                digit = self.map("isub", whole, self._times(digit, divisor))
            total = self.map("iadd", total, self._times(digit, scale))
        return total

    def _times(self, value: SSAValue, factor: int) -> SSAValue:
        return value if factor == 1 else self.map("imul", value, self.constant(factor, DType.I32))

    def _quotient(self, value: SSAValue, divisor: int) -> SSAValue:
        """The SFPU cannot divide integers, so floats do it."""
        middle = self.map("add", self.map("to_float", value), self.constant(0.5))
        return self.map("to_int", self.map("mul", middle, self.constant(1 / divisor)))

    def map(self, function: str, *inputs: SSAValue) -> SSAValue:
        shapes = [block_of(value).shape for value in inputs]
        shape = Shape(max(shape.rows for shape in shapes), max(shape.cols for shape in shapes))
        row = FORMS[function].function
        dtype = DType.BF16 if row.name in ("round_bf16", "truncate") else row.result
        return self.add(tile.MapOp(function, inputs, BlockType(Block(dtype, shape))))

    def expand(self, value: SSAValue, shape: Shape) -> SSAValue:
        """`value` repeated to fill `shape`."""
        if block_of(value).shape == shape:
            return value
        if isinstance(constant := value.owner, tile.ConstantOp):
            return self.constant(constant.value.data, dtype_of(value), shape)
        function = "icopy" if dtype_of(value) is DType.I32 else "copy"
        return self.add(tile.MapOp(function, [value], BlockType(Block(dtype_of(value), shape))))

    def pick(self, panel: SSAValue, position: Expr, shape: Shape) -> SSAValue:
        """Tiles of any block, by their row-major number in it."""
        ranges, width = self.scope.lane_ranges(shape), block_of(panel).shape.cols
        position = position.simplify(ranges)
        if (position, shape) == (row_major(shape), block_of(panel).shape):
            return panel
        if isinstance(inner := panel.owner, tile.PickOp):
            place = {TILE_ROW: position // width, TILE_COL: position % width}
            return self.pick(inner.panel, inner.position.data.substitute(place, ranges), shape)
        return self.add(tile.PickOp(panel, position, shape))

    def flip_if(self, is_flipped: bool, value: SSAValue) -> SSAValue:
        return self.add(tile.FlipOp(value)) if is_flipped else value

    def arrange(self, value: SSAValue, whole: WholeTiles) -> SSAValue:
        value = self.flip_if(whole.flipped, value)
        for axis in whole.spreads:
            value = self.add(tile.SpreadOp(value, axis))
        return value

    def read_elements(self, op: tile.ReadElementsOp | tile.ShuffleOp) -> SSAValue:
        """Adds the op, and repeats the row or column that it fills if it does not fill them all."""
        value = self.add(op)
        for axis, lanes in zip(Axis, WHOLE_TILE if op.lanes is None else op.lanes.data, strict=True):
            value = self.add(tile.SpreadOp(value, axis)) if lanes == 1 else value
        return value

    def mask(self, value: SSAValue, limits: Sequence[Condition], fill: float, shape: Shape) -> SSAValue:
        """`value` at the full `shape`, with `fill` wherever a limit fails."""
        ranges = self.scope.lane_ranges(shape)
        needed = [limit for limit in limits if not limit.decided(ranges)]
        if not needed:
            return self.expand(value, shape)
        return self.add(tile.MaskOp(value, needed, fill, Block(dtype_of(value), shape)))

    def divides(self, divisor: int, value: Expr, shape: Shape) -> SSAValue:
        """The mask of `value % divisor == 0`."""
        # Without its whole steps it is small and never negative, as `_quotient` needs.
        terms = Expr.sum(((atom, by % divisor) for atom, by in value.terms), value.offset % divisor)
        lanes = Expr(tuple(term for term in terms.terms if Expr((term,)).variables & {ROW, COL}))
        phase = self.iota(lanes + (terms - lanes) % divisor, shape)
        return self.map("ieq", self._times(self._quotient(phase, divisor), divisor), phase)


def _wide(dtype: DType) -> DType:
    return dtype if dtype is DType.I32 else DType.F32
