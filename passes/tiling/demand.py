"""Computes a block of a whole-tensor value by asking for blocks of its operands.

An index has one expression for each axis of the value, over the loop counters, the core's coordinates and the
place in the block. A block whose index ignores the rows has equal rows, and likewise its columns.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.placement import Layout
from tkc.base.schedule import Kind
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import block_of, dtype_of, label_of, tensor_of
from tkc.dialects.index import TILE_COL, TILE_ROW, Expr, linearise
from tkc.dialects.records import Access, Axis, Block, Dim, Shape
from tkc.dialects.tile.blocks import WHOLE_TILE
from tkc.dialects.tile.integers import ARITHMETIC
from tkc.passes.base import (
    GENERATED,
    POSITION_TESTS,
    WORTH_STORING,
    behind_views,
    inherit,
    is_only_multiplied,
    producer,
)
from tkc.passes.tiling.context import NeedsSpill, Repeat, StageContext
from tkc.passes.tiling.in_place import unsliced
from tkc.passes.tiling.lanes import (
    Index,
    Lane,
    WholeTiles,
    as_whole_tiles,
    clamped,
    lanes_within,
    narrowed,
    row_major,
    trailing,
    undivided,
    variables_in,
)
from tkc.passes.tiling.largest import largest
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.online import online
from tkc.passes.tiling.panels import read_at_once
from tkc.passes.tiling.positions import compared
from tkc.passes.tiling.reductions import multiply, reduce
from tkc.passes.tiling.repeats import repeated
from tkc.passes.tiling.requests import Request
from tkc.passes.tiling.scans import scan
from tkc.passes.tiling.shuffles import scattered
from tkc.passes.tiling.tables import gather
from tkc.passes.tiling.transform import sylvester, transform
from tkc.passes.tiling.windows import Windows

_ANY_INDEX = tile.ViewOp | tile.ConstantOp | tile.ScalarOp


class Demand:
    def __init__(self, context: StageContext) -> None:
        self.context = context
        self.carried: dict[SSAValue, SSAValue] = {}
        """The panel that holds each value that a loop of the source carries."""
        self._collecting: set[Hashable] = set()
        """Panels under way. A term of an online sum is asked for again when its own peak is found."""

    def __call__(self, value: SSAValue, index: Sequence[Expr], shape: Shape, scope: Scope) -> SSAValue:
        """The block of `value` at `index`. It may be smaller than `shape` along a side where it repeats."""
        asked = self.request(value, index, shape, scope)
        if asked.key not in asked.home.known:
            asked.home.known[asked.key] = self.kept_or_computed(*asked)
        return asked.home.known[asked.key]

    def request(self, value: SSAValue, index: Sequence[Expr], shape: Shape, scope: Scope) -> Request:
        ranges, dims = scope.lane_ranges(shape), tensor_of(value).dims
        index = tuple(
            Expr() if dim.is_unit else e.simplify(ranges) for e, dim in zip(index, dims, strict=True)
        )
        variables = variables_in(index)
        home = scope.outermost_with(variables, self.context.floor(value))
        return Request(value, index, narrowed(shape, variables), home)

    def kept_or_computed(self, value: SSAValue, index: Index, shape: Shape, scope: Scope) -> SSAValue:
        op = producer(value)
        if op is None or value in self.carried:
            return self.pick_carried(value, index, shape, scope)
        if not isinstance(op, _ANY_INDEX) and (
            block := repeated(self, value, index, shape, Maths(scope, op))
        ):
            return block
        variables, floor = variables_in(index), self.context.floor(value)
        loops = [outer for outer in reversed(list(scope.chain())) if outer.depth > floor]
        while loops and not loops[0].is_sweep and loops[0].variable in variables:
            loops.pop(0)
        own = [loop for loop in loops if loop.variable in variables]
        if not own or _is_cheap(op) or any(loop.count.constant is None for loop in own):
            return self.compute(op, index, shape, scope)
        anchor = loops[0].parent
        assert anchor is not None
        numbered = {loop.variable: Expr.of(f"kept.{n}") for n, loop in enumerate(own)}
        key = value, tuple(e.substitute(numbered) for e in index), shape, tuple(loop.count for loop in own)
        self.context.emissions[anchor, key] += 1
        choices, label = self.context.choices, label_of(op)
        is_kept = choices.peek(Kind.KEEP, label, False)
        if len(own) < len(loops) or self.context.emissions[anchor, key] > 1:
            tiles = shape.tiles * math.prod(loop.count.offset for loop in own)
            dtype = (
                DType.BF16 if is_only_multiplied(value) and dtype_of(value) is DType.F32 else dtype_of(value)
            )
            repeat = Repeat(
                tiles * dtype.tile_bytes, isinstance(op, tile.LoadOp), choices.ask(Kind.KEEP, label, False)
            )
            self.context.survey.repeated[label] = max(repeat, self.context.survey.repeated.get(label, repeat))
        if not is_kept or (anchor, key) in self._collecting:
            return self.compute(op, index, shape, scope)
        if key not in anchor.known:
            choices.ask(Kind.KEEP, label, True)
            self._collecting.add((anchor, key))
            anchor.known[key] = self.collect(op, index, shape, own, anchor)
            self._collecting.remove((anchor, key))
        number = linearise((Expr.of(loop.variable) for loop in own), (loop.count.offset for loop in own))
        return scope.place(
            inherit(tile.PickOp(anchor.known[key], number * shape.tiles + row_major(shape), shape), op)
        )

    def collect(
        self, op: Operation, index: Index, shape: Shape, loops: list[Scope], scope: Scope
    ) -> SSAValue:
        """A panel of `op`'s blocks for every iteration of `loops`."""
        if isinstance(op, tile.LoadOp) and (
            panel := read_at_once(self.context, op, index, shape, loops, scope)
        ):
            return panel
        scopes = [scope]
        for loop in loops:
            scopes.append(scopes[-1].open(loop.variable, loop.count, is_sweep=True))
        renamed = {old.variable: Expr.of(new.variable) for old, new in zip(loops, scopes[1:], strict=True)}
        block = self.compute(op, tuple(e.substitute(renamed) for e in index), shape, scopes[-1])
        return stack(Maths(scopes[-1], op).expand(block, shape), scopes[1:], op)

    def compute(self, op: Operation, index: Index, shape: Shape, scope: Scope) -> SSAValue:
        maths = Maths(scope, op)
        match op:
            case tile.LoadOp():
                return self.load(op, index, shape, scope)
            case tile.ViewOp():
                return self.view(op, index, shape, scope)
            case tile.ConstantOp():
                return maths.constant(op.value.data, dtype_of(op.result))
            case tile.ScalarOp():
                return maths.add(
                    tile.ScalarOp(op.formula.data, BlockType(Block(dtype_of(op.result), Shape(1, 1))))
                )
            case tile.IotaOp():
                return maths.iota(self.context.through([op.value.data], index)[0], shape)
            case tile.MapOp() if test := compared(self.context, maths, op, index, shape):
                return test
            case tile.MapOp() if op.function.name == "copy" and WORTH_STORING in op.attributes:
                return self(op.inputs[0], index, shape, scope)
            case tile.MapOp():
                inputs = [self(value, trailing(index, value), shape, scope) for value in op.inputs]
                return maths.map(op.function_name.data, *inputs)
            case tile.MatmulOp():
                block = transform(self, op, index, shape, scope) or online(self, op, index, shape, scope)
                return block or multiply(self, self.context, op, index, shape, scope)
            case tile.ReduceOp():
                block = online(self, op, index, shape, scope)
                return block or reduce(self, self.context, op, index, shape, scope)
            case tile.ScanOp():
                return scan(self, self.context, op, index, shape, scope)
            case tile.LargestOp():
                return largest(self, op, index, shape, scope)
            case tile.InsertOp():
                return self.insert(op, index, shape, scope)
            case tile.GatherOp():
                return gather(self, self.context, op, index, shape, scope)
            case tile.HadamardOp():
                return sylvester(maths, index, tensor_of(op.result).shape[0], shape)
            case _:
                raise NeedsSpill(op, "is rounded to a block float, which only storing it can do")

    def view(self, op: tile.ViewOp, index: Index, shape: Shape, scope: Scope) -> SSAValue:
        """Only the view knows that a short axis of its own leaves much of each tile unwanted."""
        inner, ranges = self.context.through(op.index.data, index), scope.lane_ranges(shape)
        if isinstance(load := producer(op.input), tile.LoadOp):
            lanes = lanes_within(index, tensor_of(op.result).shape, ranges)
            stored = self.context.storage[load.tensor.data].locate(inner)
            own = lanes_within(inner, tensor_of(op.input).shape, ranges)
            if (lanes.rows < own.rows or lanes.cols < own.cols) and not as_whole_tiles(stored, ranges):
                inner = tuple(expr.simplify(ranges) for expr in inner)
                return self.load(load, inner, narrowed(shape, variables_in(inner)), scope, lanes)
        return self(op.input, inner, shape, scope)

    def load(
        self, op: tile.LoadOp, index: Index, shape: Shape, scope: Scope, lanes: Shape = WHOLE_TILE
    ) -> SSAValue:
        """As whole tiles, or cut from a panel of them, or else in the longest runs that there are."""
        name, ranges, maths = op.tensor.data, scope.lane_ranges(shape), Maths(scope, op)
        storage = self.context.storage[name]
        coordinates = tuple(expr.simplify(ranges) for expr in storage.locate(index))
        block, whole = Block(storage.tensor.dtype, shape), as_whole_tiles(coordinates, ranges)
        if whole is None or self.context.has_offsets:
            windows, is_flat = Windows(self.context, maths, name, shape), storage.layout is Layout.FLAT
            if window := windows.of_flat(index[0]) if is_flat else windows.of_matrix(coordinates, lanes.rows):
                return window
        if whole is not None:
            route = self.context.read_route(name, whole.tiles)
            return maths.arrange(maths.add(tile.ReadOp(Access(name, whole.tiles), route, block)), whole)
        if block.dtype.is_block_float:
            raise NeedsSpill(op, "is a block float, so its elements can only be rearranged in a wider copy")
        return scattered(self.context, maths, op, coordinates, shape, lanes)

    def insert(self, op: tile.InsertOp, index: Index, shape: Shape, scope: Scope) -> SSAValue:
        maths, ranges = Maths(scope, op), scope.lane_ranges(shape)
        pieces = zip(tensor_of(op.piece).dims, op.starts.data, op.steps.data, strict=True)
        inside: list[SSAValue] = []
        inner: list[Expr] = []
        for expr, whole, (part, start, step) in zip(index, tensor_of(op.base).dims, pieces, strict=True):
            offset, last = expr - start, (part.size - 1) * step
            # Any element will do between the steps, so the piece's own start at the start of a tile.
            inner.append((offset + start % step) // step)
            low, high = offset.bounds(ranges)
            if high < 0 or low > last:
                return self(op.base, index, shape, scope)
            fine, scale = undivided(offset)
            if low < 0 < start:
                inside.append(maths.map("ige", maths.iota(fine, shape), maths.constant(0, DType.I32)))
            if high > last and start + last + step < whole.size:
                end = maths.constant((last + 1) * scale - 1, DType.I32)
                inside.append(maths.map("ile", maths.iota(fine, shape), end))
            if (offset % step).simplify(ranges) != Expr():
                inside.append(maths.divides(step, offset, shape))
        piece = unsliced(op, index, scope, lambda value, at: self(value, at, shape, scope))
        piece = piece or self.piece(op, inner, shape, scope)
        if not inside:
            return piece
        chosen = inside[0]
        for condition in inside[1:]:
            chosen = maths.map("and", chosen, condition)
        where = "iwhere" if dtype_of(op.result) is DType.I32 else "where"
        return maths.map(where, chosen, piece, self(op.base, index, shape, scope))

    def piece(self, op: tile.InsertOp, index: list[Expr], shape: Shape, scope: Scope) -> SSAValue:
        """A piece that is some whole tiles of the block is made that large, then stretched over it."""
        own, position = shape, {Lane.ROWS: Expr.of(TILE_ROW), Lane.COLS: Expr.of(TILE_COL)}
        for n, dim in enumerate(tensor_of(op.piece).dims):
            for lane, tiles in zip(position, shape, strict=True):
                start, length = (lane.element(Expr(), tiles) - index[n]).constant, ceil_div(dim.size, TILE)
                if start is not None and start % TILE == 0 and length < tiles and not dim.is_block:
                    index[n], own = lane.element(Expr(), length), lane.widen(own, length)
                    position[lane] = clamped(position[lane] - start // TILE, length, scope.lane_ranges(shape))
        block, maths = self(op.piece, index, own, scope), Maths(scope, op)
        if own == shape or block_of(block).shape.tiles == 1:
            return block
        tiles = position[Lane.ROWS] * own.cols + position[Lane.COLS]
        return maths.pick(maths.expand(block, own), tiles, shape)

    def materialise(self, value: SSAValue, like: SSAValue, scope: Scope, origin: Operation) -> SSAValue:
        """All of `value` as one panel, laid out for the carried value `like`."""
        dims = tensor_of(like).dims
        lanes, grid = _carried_lanes(dims), self.carried_grid(dims)
        scopes, index = [scope], list[Expr]()
        shape = Shape(*grid[-2:])
        for n, (dim, lane) in enumerate(zip(dims, lanes, strict=True)):
            if lane is not Lane.NONE:
                index.append(lane.element(Expr(), shape.rows if lane is Lane.ROWS else shape.cols))
            elif grid[n] == 1:
                index.append(Expr())
            else:
                scopes.append(scopes[-1].open(dim.name or "batch", grid[n], is_sweep=True))
                index.append(Expr.of(scopes[-1].variable))
        block = self(value, index, shape, scopes[-1])
        return stack(Maths(scopes[-1], origin).expand(block, shape), scopes[1:], origin)

    def carried_grid(self, dims: Sequence[Dim]) -> tuple[int, ...]:
        """The tiles of a carried value: batches, rows and columns."""
        lengths = {Lane.ROWS: 1, Lane.COLS: 1}
        batch: list[int] = []
        for dim, lane in zip(dims, _carried_lanes(dims), strict=True):
            size = self.context.loops[dim.name].tiles * Lane.ROWS.per_tile if dim.is_block else dim.size
            if lane is Lane.NONE:
                batch.append(size)
            else:
                lengths[lane] = -(-size // lane.per_tile)
        return *batch, lengths[Lane.ROWS], lengths[Lane.COLS]

    def pick_carried(self, value: SSAValue, index: Index, shape: Shape, scope: Scope) -> SSAValue:
        dims, panel = tensor_of(value).dims, self.carried[value]
        origin = producer(value) or value.owner.parent_op()
        assert origin is not None
        by_lane = dict(zip(_carried_lanes(dims), zip(index, dims, strict=True), strict=True))
        (row, row_dim), (col, col_dim) = (
            by_lane.get(lane, (Expr(), Dim(1))) for lane in (Lane.ROWS, Lane.COLS)
        )
        whole = as_whole_tiles((*index[:-2], row, col), scope.lane_ranges(shape))
        if whole is None:
            raise NeedsSpill(origin, "carries a value that is rearranged within its tiles")
        if any(expr.looked_up for expr in whole.tiles):
            raise NeedsSpill(origin, "carries a value that is read at run-time positions")
        # Along an axis of size 1 the panel is repeated already.
        down, across = (col_dim, row_dim) if whole.flipped else (row_dim, col_dim)
        spreads = tuple(a for a in whole.spreads if not (down if a is Axis.ROWS else across).is_unit)
        grid = self.carried_grid(dims)
        # A block may reach past the value's edge, where any tile will do.
        ranges = scope.lane_ranges(shape)
        tiles = [clamped(expr, size, ranges) for expr, size in zip(whole.tiles, grid, strict=True)]
        position, maths = linearise(tiles, grid), Maths(scope, origin)
        return maths.arrange(
            maths.pick(panel, position, shape), WholeTiles(whole.tiles, whole.flipped, spreads)
        )


def _is_cheap(op: Operation) -> bool:
    """Never worth keeping. A test of positions costs nothing on most tiles, unless it is kept."""
    if isinstance(op, tile.MapOp) and op.function.name in (
        "and",
        "or",
        "not",
        "ieq",
        "ine",
        *POSITION_TESTS,
        *ARITHMETIC,
    ):
        return all(source is not None and _is_cheap(source) for source in map(behind_views, op.inputs))
    return isinstance(op, tile.ViewOp | GENERATED)


def stack(block: SSAValue, loops: Sequence[Scope], origin: Operation) -> SSAValue:
    """Close `loops`, innermost first, collecting `block` from each iteration."""
    for loop in reversed(loops):
        dtype, (rows, cols) = block_of(block).dtype, block_of(block).shape
        panel = BlockType(Block(dtype, Shape(rows * loop.count.offset, cols)))
        block = inherit(loop.close([block], results=[panel]), origin).results[0]
    return block


def _carried_lanes(dims: Sequence[Dim]) -> list[Lane]:
    if len(dims) == 1:
        # One number for each row of a block is the usual case.
        return [Lane.ROWS if dims[0].is_block else Lane.COLS]
    return [Lane.NONE] * (len(dims) - 2) + [Lane.ROWS, Lane.COLS][: len(dims)]
