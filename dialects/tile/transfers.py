"""The `tile` ops with which a data mover reads, rearranges and writes blocks.

An index is worked out for each tile (`tr`, `tc`) or each element (also `row`, `col`) of the block. Whatever
lies outside a tensor is not read or written, and its place in the block holds anything.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect

from tkc.dialects.attributes import (
    AccessAttr,
    BlockType,
    ConditionsAttr,
    CountsAttr,
    IndexAttr,
    RouteAttr,
    ShapeAttr,
)
from tkc.dialects.base import Op, block_of, flag, require
from tkc.dialects.index import COL, ROW, Condition, Expr, lookup
from tkc.dialects.records import Access, Block, Route, Shape
from tkc.dialects.tile.blocks import TILES, WHOLE_TILE, verify_elements, verify_limits, verify_shuffle
from tkc.dialects.tile.values import LANES


@irdl_op_definition
class ReadOp(Op):
    """Whole tiles of a tensor. Elements that fail a `keep` condition become zero.

    With `within [top, bottom, left, right]` only those rows and columns of the block need be read.
    A `table` stays with the data mover that reads it, for `tile.read_elements`.
    """

    name = "tile.read"
    source = prop_def(AccessAttr)
    keep = opt_prop_def(ConditionsAttr)
    within = opt_prop_def(CountsAttr)
    is_table = opt_prop_def(UnitAttr)
    route = prop_def(RouteAttr)
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "(`table` $is_table^)? $source (`within` $within^)? (`keep` $keep^)? `via` $route "
        "attr-dict `:` type($result)"
    )

    def __init__(
        self,
        source: Access,
        route: Route,
        type: Block,
        keep: Sequence[Condition] = (),
        within: Sequence[int] = (),
        is_table: bool = False,
    ) -> None:
        self.assemble(
            results=[BlockType(type)],
            source=AccessAttr(source),
            route=RouteAttr(route),
            keep=ConditionsAttr(tuple(keep)) if keep else None,
            within=CountsAttr(tuple(within)) if within else None,
            is_table=flag(is_table),
        )

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        require(not any(e.variables & {ROW, COL} for e in self.source.data.index), "the index counts tiles")
        verify_limits(() if self.keep is None else self.keep.data)
        require(self.within is None or len(self.within.data) == 4, "`within` takes four edges")


@irdl_op_definition
class ReadElementsOp(Op):
    """Single elements of a tensor, by their stored coordinates: the slow way, for when tiles do not line up.

    `lookup.n` is the matching element of operand n, or the first in its row with `by_row`, or in its tile
    with `by_tile`. With `sizes`, a negative one counts from the end of its size, and one that is still
    outside reads nothing: the element is NaN, or the least i32.
    With `held`, the last operand has all the tensor's pages, and the elements come from there.
    With `lanes`, only so many rows and columns of each tile are filled.
    """

    name = "tile.read_elements"
    source = prop_def(AccessAttr)
    inputs = var_operand_def()
    sizes = opt_prop_def(CountsAttr)
    by_row = opt_prop_def(UnitAttr)
    by_tile = opt_prop_def(UnitAttr)
    lanes = opt_prop_def(ShapeAttr)
    held = opt_prop_def(UnitAttr)
    route = prop_def(RouteAttr)
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "$source (`held` $held^)? (`with` $inputs^ `:` type($inputs))? (`below` $sizes^)? "
        "(`by_row` $by_row^)? (`by_tile` $by_tile^)? (`lanes` $lanes^)? `via` $route "
        "attr-dict `->` type($result)"
    )

    def __init__(
        self,
        source: Access,
        route: Route,
        type: Block,
        lookups: Sequence[SSAValue] = (),
        sizes: Sequence[int] = (),
        by_row: bool = False,
        lanes: Shape = WHOLE_TILE,
        table: SSAValue | None = None,
        by_tile: bool = False,
    ) -> None:
        self.assemble(
            lookups if table is None else [*lookups, table],
            [BlockType(type)],
            source=AccessAttr(source),
            route=RouteAttr(route),
            sizes=CountsAttr(tuple(sizes)) if sizes else None,
            by_row=flag(by_row),
            by_tile=flag(by_tile),
            lanes=None if lanes == WHOLE_TILE else ShapeAttr(lanes),
            held=flag(table is not None),
        )

    @property
    def lookups(self) -> Sequence[SSAValue]:
        return self.inputs if self.held is None else self.inputs[:-1]

    @property
    def table(self) -> SSAValue | None:
        return None if self.held is None else self.inputs[-1]

    def own_variables(self) -> frozenset[str]:
        return LANES | {lookup(n) for n in range(len(self.lookups))}

    def verify_(self) -> None:
        require(not block_of(self.result).dtype.is_block_float, "a block float has no single elements")
        require(self.held is None or self.inputs, "a table that is held is the last operand")
        verify_elements(self.sizes, len(self.lookups), self.lanes)


@irdl_op_definition
class ShuffleOp(Op):
    """A data mover copies each element from the row and column of a panel that `index` gives.

    An element that the panel does not have holds anything. Only the first `lanes` of each tile are filled.
    """

    name = "tile.shuffle"
    panel = operand_def()
    index = prop_def(IndexAttr)
    lanes = prop_def(ShapeAttr)
    route = prop_def(RouteAttr)
    result = result_def()
    assembly_format = (
        "$panel `` $index `lanes` $lanes `via` $route attr-dict `:` type($panel) `->` type($result)"
    )

    def __init__(
        self, panel: SSAValue, index: Sequence[Expr], route: Route, shape: Shape, lanes: Shape
    ) -> None:
        self.assemble(
            [panel],
            [BlockType(Block(block_of(panel).dtype, shape))],
            index=IndexAttr(tuple(index)),
            lanes=ShapeAttr(lanes),
            route=RouteAttr(route),
        )

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        require(not block_of(self.result).dtype.is_block_float, "a block float has no single elements")
        verify_shuffle(self.index.data, self.lanes.data)


@irdl_op_definition
class WriteOp(Op):
    """Stores a block as whole tiles of a tensor."""

    name = "tile.write"
    value = operand_def()
    destination = prop_def(AccessAttr)
    route = prop_def(RouteAttr)
    assembly_format = "$value `->` $destination `via` $route attr-dict `:` type($value)"

    def __init__(self, value: SSAValue, destination: Access, route: Route) -> None:
        self.assemble([value], destination=AccessAttr(destination), route=RouteAttr(route))

    def own_variables(self) -> frozenset[str]:
        return TILES
