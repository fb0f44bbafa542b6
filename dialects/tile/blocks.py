"""The `tile` ops that compute on blocks of tiles, on one core."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)

from tkc.base.formats import TILE
from tkc.dialects.attributes import (
    AxisAttr,
    BlockType,
    ConditionsAttr,
    CountAttr,
    CountsAttr,
    ExprAttr,
    NumberAttr,
    ShapeAttr,
    WordAttr,
)
from tkc.dialects.base import Op, block_of, flag, require
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import COL, ROW, TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.records import Axis, Block, Shape
from tkc.dialects.tile.structure import YieldOp, region, yielded
from tkc.dialects.tile.values import LANES, ValueOp

TILES = frozenset({TILE_ROW, TILE_COL})
"""The variables that place a tile in a block."""

WHOLE_TILE = Shape(TILE, TILE)

PADDING_STEPS = ((1, 0), (0, 1), (32, 1))
"""What `row` and `col` are multiplied by in a limit that cuts off rows, columns, or a flat tile's end."""

MASK_STEPS = (*PADDING_STEPS, (-1, 0), (0, -1), (-1, 1), (1, -1))
"""The SFPU can also cut from the other side, and along a diagonal."""


def verify_limits(
    conditions: Sequence[Condition], allowed: Sequence[tuple[int, int]] = PADDING_STEPS
) -> None:
    for condition in conditions:
        steps = (condition.lhs.stride(ROW), condition.lhs.stride(COL))
        is_limit = condition.relation == "<" and not condition.rhs.variables & {ROW, COL}
        require(is_limit and steps in allowed, f"`{condition}` is not a limit on the lanes")


def somewhere(limit: Condition) -> Condition:
    """Whether any element of a tile meets a limit on the lanes."""
    corner = {lane: (TILE - 1) * ((limit.lhs.stride(lane) or 0) < 0) for lane in (ROW, COL)}
    return Condition(limit.lhs.substitute(corner), "<", limit.rhs)


def verify_elements(sizes: CountsAttr | None, lookups: int, lanes: ShapeAttr | None) -> None:
    sides = () if lanes is None else lanes.data
    require(all(side and TILE % side == 0 for side in sides), f"each side of `lanes` divides {TILE}")
    require(
        sizes is None or (len(sizes.data) == lookups and all(sizes.data)), "each look-up has a size above 0"
    )


def verify_shuffle(index: Sequence[Expr], lanes: Shape) -> None:
    require(len(index) == 2, "a panel takes a row and a column")
    require(all(0 < side <= TILE for side in lanes), f"each side of `lanes` is from 1 to {TILE}")


def verify_walk(start: Expr, step: Expr, repeat: CountAttr | None) -> None:
    require(step.constant is not None, "the step is a constant")
    is_even = repeat is None or (repeat.data > 1 and step.constant == 1 and start % TILE == Expr())
    require(is_even, "repeated rows have a step of 1, and start at a multiple of 32")


def verify_radix(radix: int, shape: Shape) -> None:
    require(radix in (2, 4) and shape.cols % radix == 0, "the radix is 2 or 4, and divides the columns")


@irdl_op_definition
class PickOp(ValueOp):
    """Tiles of a panel, by their row-major number in it. Nothing is copied."""

    name = "tile.pick"
    panel = operand_def()
    position = prop_def(ExprAttr)
    assembly_format = "$panel `[` $position `]` attr-dict `:` type($panel) `->` type($result)"

    def __init__(self, panel: SSAValue, position: Expr, shape: Shape) -> None:
        self.assemble([panel], [BlockType(Block(block_of(panel).dtype, shape))], position=ExprAttr(position))

    def own_variables(self) -> frozenset[str]:
        return TILES


class _InPlaceOp(ValueOp):
    input = operand_def()

    def verify_(self) -> None:
        require(block_of(self.input).shape == block_of(self.result).shape, "the shape stays the same")


@irdl_op_definition
class FlipOp(_InPlaceOp):
    """Transposes each tile where it stands."""

    name = "tile.flip"
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue) -> None:
        self.assemble([input], [input.type])


@irdl_op_definition
class SpreadOp(_InPlaceOp):
    """Copies each tile's first row to all its `rows`, or its first column to all its `cols`."""

    name = "tile.spread"
    axis = prop_def(AxisAttr)
    assembly_format = "$input `over` $axis attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, axis: Axis) -> None:
        self.assemble([input], [input.type], axis=AxisAttr(axis))


@irdl_op_definition
class ButterfliesOp(_InPlaceOp):
    """The Walsh-Hadamard transform across each run of `radix` tiles in a row of tiles, element by element."""

    name = "tile.butterflies"
    radix = prop_def(CountAttr)
    assembly_format = "$input `radix` $radix attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, radix: int) -> None:
        self.assemble([input], [input.type], radix=CountAttr(radix))

    def verify_(self) -> None:
        super().verify_()
        verify_radix(self.radix.data, block_of(self.result).shape)


@irdl_op_definition
class SliceOp(ValueOp):
    """Row r of each tile is row `start + r * step` of the operands' tiles in that place, one above another.

    A row that they do not have holds anything. `flipped` transposes each of their tiles first.
    A step of 0 fills the tile with one row of one operand.
    With `repeat` it is row `(start + r) floordiv repeat`, and `start` may change from tile to tile.
    """

    name = "tile.slice"
    inputs = var_operand_def()
    start = prop_def(ExprAttr)
    step = prop_def(ExprAttr)
    flipped = opt_prop_def(UnitAttr)
    repeat = opt_prop_def(CountAttr)
    assembly_format = (
        "$inputs (`flipped` $flipped^)? `from` $start `step` $step (`repeat` $repeat^)? "
        "attr-dict `:` type($inputs) `->` type($result)"
    )

    def __init__(
        self, inputs: Sequence[SSAValue], start: Expr, step: int, flipped: bool, repeat: int = 1
    ) -> None:
        self.assemble(
            inputs,
            [inputs[0].type],
            start=ExprAttr(start),
            step=ExprAttr(Expr.of(step)),
            flipped=flag(flipped),
            repeat=CountAttr(repeat) if repeat > 1 else None,
        )

    def own_variables(self) -> frozenset[str]:
        return frozenset() if self.repeat is None else TILES

    def verify_(self) -> None:
        verify_walk(self.start.data, self.step.data, self.repeat)
        require(self.step.data.offset or len(self.inputs) == 1, "a step of 0 takes one operand")
        shapes = {block_of(value).shape for value in self.inputs}
        require(shapes == {block_of(self.result).shape}, "the operands have the result's shape")


@irdl_op_definition
class MultiplyOp(ValueOp):
    """A column of tiles times a row of tiles, on the SFPU: in fp32, with NaN and infinity.

    Only the first `terms` columns of the left operand count, and as many rows of the right.
    """

    name = "tile.multiply"
    lhs = operand_def()
    rhs = operand_def()
    terms = prop_def(CountAttr)
    assembly_format = (
        "$lhs `,` $rhs `terms` $terms attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)"
    )

    def __init__(self, lhs: SSAValue, rhs: SSAValue, terms: int, type: BlockType) -> None:
        self.assemble([lhs, rhs], [type], terms=CountAttr(terms))

    def verify_(self) -> None:
        rows, cols = block_of(self.result).shape
        shapes = block_of(self.lhs).shape, block_of(self.rhs).shape
        require(shapes == ((rows, 1), (1, cols)), "the operands are a column and a row of tiles")
        require(0 < self.terms.data <= TILE, f"a tile has from 1 to {TILE} terms")


@irdl_op_definition
class MaskOp(ValueOp):
    """Puts `fill` in the elements that fail a condition: this is how padding is kept out of a result."""

    name = "tile.mask"
    input = operand_def()
    keep = prop_def(ConditionsAttr)
    fill = prop_def(NumberAttr)
    assembly_format = "$input `keep` $keep `else` $fill attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, keep: Sequence[Condition], fill: float, type: Block) -> None:
        self.assemble(
            [input], [BlockType(type)], keep=ConditionsAttr(tuple(keep)), fill=NumberAttr(float(fill))
        )

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        verify_limits(self.keep.data, MASK_STEPS)


@irdl_op_definition
class ChooseOp(ValueOp):
    """A mask that takes its fill from `other`."""

    name = "tile.choose"
    input = operand_def()
    other = operand_def()
    keep = prop_def(ConditionsAttr)
    assembly_format = (
        "$input `keep` $keep `else` $other attr-dict `:` type($input) `,` type($other) `->` type($result)"
    )

    def __init__(self, input: SSAValue, keep: Sequence[Condition], other: SSAValue, type: Block) -> None:
        self.assemble([input, other], [BlockType(type)], keep=ConditionsAttr(tuple(keep)))

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        verify_limits(self.keep.data, MASK_STEPS)


@irdl_op_definition
class CombineOp(ValueOp):
    """Reduces a block's tiles along an axis to one, element by element.

    The packer can add up each row of tiles on its way out of DST, if that is `packed`.
    """

    name = "tile.combine"
    function = prop_def(WordAttr)
    input = operand_def()
    axis = prop_def(AxisAttr)
    packed = opt_prop_def(UnitAttr)
    assembly_format = (
        "$function `(` $input `)` `over` $axis (`packed` $packed^)? "
        "attr-dict `:` type($input) `->` type($result)"
    )

    def __init__(self, function: str, input: SSAValue, axis: Axis, type: Block) -> None:
        self.assemble([input], [BlockType(type)], function=WordAttr(function), axis=AxisAttr(axis))

    @property
    def depth(self) -> int:
        """The tiles that go into each one of the result."""
        return block_of(self.input).shape.tiles // block_of(self.result).shape.tiles

    def verify_(self) -> None:
        require(self.function.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")
        rows, cols = block_of(self.input).shape
        wanted = (1, cols) if self.axis.data is Axis.ROWS else (rows, 1)
        require(block_of(self.result).shape == wanted, "the combined side is one tile long")
        can_pack = (self.function.data, self.axis.data) == ("add", Axis.COLS)
        require(can_pack or self.packed is None, "the packer only adds, over cols")


@irdl_op_definition
class FoldOp(_InPlaceOp):
    """Reduces each tile along an axis, with the result repeated all along that axis."""

    name = "tile.fold"
    function = prop_def(WordAttr)
    axis = prop_def(AxisAttr)
    assembly_format = "$function `(` $input `)` `over` $axis attr-dict `:` type($input) `->` type($result)"

    def __init__(self, function: str, input: SSAValue, axis: Axis, type: Block) -> None:
        self.assemble([input], [BlockType(type)], function=WordAttr(function), axis=AxisAttr(axis))

    def verify_(self) -> None:
        super().verify_()
        require(self.function.data in REDUCERS, f"a fold takes one of {', '.join(REDUCERS)}")


def shape_in_dst(value: SSAValue) -> Shape:
    """That of a computed block, before the packer has added any of its tiles together."""
    op = value.owner
    return block_of(op.input if isinstance(op, CombineOp) and op.packed is not None else value).shape


@irdl_op_definition
class GroupOp(Op):
    """Ops on blocks of one shape that share one visit to DST, a subblock at a time. The block's edges cut
    short the subblocks that do not fit. If it `preloads`, operands of one tile stay in DST."""

    name = "tile.group"
    subblock = prop_def(ShapeAttr)
    preloads = opt_prop_def(UnitAttr)
    outputs = var_result_def()
    body = region_def("single_block")
    assembly_format = (
        "`by` $subblock (`preloads` $preloads^)? `->` type($outputs) attr-dict-with-keyword $body"
    )

    def __init__(
        self, subblock: Shape, ops: Sequence[Operation], values: Sequence[SSAValue], preloads: bool = False
    ) -> None:
        types = [value.type for value in values]
        self.assemble(
            (),
            types,
            [region([*ops, YieldOp(values)])],
            subblock=ShapeAttr(subblock),
            preloads=flag(preloads),
        )

    def verify_(self) -> None:
        require(
            [v.type for v in yielded(self.body)] == [*self.result_types], "the results are what is yielded"
        )
        require(len(set(map(shape_in_dst, yielded(self.body)))) == 1, "the results have one shape")
