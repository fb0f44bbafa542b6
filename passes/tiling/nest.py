"""The loop nest under construction. Each new op goes into the outermost loop that can hold it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tkc.base.formats import TILE
from tkc.dialects import tile
from tkc.dialects.base import Op, accesses_of, fresh_name, variables_of
from tkc.dialects.index import COL, EACH_ROUND, RESERVED_VARIABLES, ROW, TILE_COL, TILE_ROW, Expr
from tkc.dialects.records import Shape

_IR_WORDS = frozenset({"to", "from", "sums", "eq", "ne", "floordiv", "attributes"})


@dataclass(eq=False)
class Scope:
    """The body of a program or of a loop."""

    parent: Scope | None
    ranges: dict[str, tuple[int, int]]
    variable: str = ""
    count: Expr = field(default_factory=Expr)
    is_sweep: bool = False
    """Whether the loop runs along the data, so that what it computes may be worth keeping for another."""
    depth: int = 0
    block: Block = field(default_factory=Block)
    known: dict[Hashable, SSAValue] = field(default_factory=dict[Hashable, SSAValue])
    changing: frozenset[str] | None = None
    """If it stands for one of a program's rounds, the tensors that it must read afresh."""

    def chain(self) -> Iterator[Scope]:
        """This scope and those around it, innermost first."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def recall(self, key: Hashable) -> SSAValue | None:
        return next((scope.known[key] for scope in self.chain() if key in scope.known), None)

    def outermost_with(self, variables: Iterable[str], floor: int = 0) -> Scope:
        """The outermost scope, no shallower than `floor`, in which all of `variables` are defined."""
        wanted = set(variables)
        return next(scope for scope in self.chain() if scope.variable in wanted or scope.depth <= floor)

    def lane_ranges(self, shape: Shape) -> dict[str, tuple[int, int]]:
        tiles = {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1)}
        return self.ranges | tiles | {ROW: (0, TILE - 1), COL: (0, TILE - 1)}

    def open(self, name: str, count: Expr | int, is_sweep: bool, carried: Sequence[Attribute] = ()) -> Scope:
        """Start a loop. Ops can still be added to this scope, and come before it."""
        wanted = re.sub(r"\W", "_", name.lower())
        variable = fresh_name(wanted, self.ranges.keys() | RESERVED_VARIABLES | _IR_WORDS)
        count = Expr.of(count)
        ranges = self.ranges | {variable: (0, max(0, count.bounds(self.ranges)[1] - 1))}
        return Scope(self, ranges, variable, count, is_sweep, self.depth + 1, Block(arg_types=carried))

    def close(
        self,
        yields: Sequence[SSAValue] = (),
        initial: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
    ) -> tile.ForOp:
        assert self.parent is not None
        if yields:
            self.block.add_op(tile.YieldOp(yields))
        variable = self.variable if self.changing is None else EACH_ROUND
        loop = tile.ForOp(variable, self.count, Region(self.block), initial, results)
        self.parent.block.add_op(loop)
        return loop

    def place(self, op: Op) -> SSAValue:
        """Add a pure op, as far out as its operands and variables allow, unless it is there already."""
        key = type(op), tuple(op.operands), tuple(op.properties.values()), op.results[0].type
        if (same := self.recall(key)) is not None:
            op.drop_all_references()
            return same
        blocks = {
            value.owner.parent if isinstance(value.owner, Operation) else value.owner for value in op.operands
        }
        read = {access.symbol for access in accesses_of(op)}
        holders = (s for s in self.chain() if s.block in blocks or (s.changing and read & s.changing))
        floor = next((scope.depth for scope in holders), 0)
        home = self.outermost_with(variables_of(op), floor)
        home.block.add_op(op)
        home.known[key] = op.results[0]
        return op.results[0]
