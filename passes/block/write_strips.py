"""`write-strips`: a result is finished and handed to the writer a few rows at a time."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tkc.base.placement import Thread
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType, RouteAttr
from tkc.dialects.base import block_of, fresh_name, ops_in, substituted
from tkc.dialects.index import TILE_ROW, Expr
from tkc.dialects.records import Block, Route, Shape
from tkc.passes.base import (
    GENERATED,
    ProgramPass,
    inherit,
    producer,
    remark,
    remove_dead_values,
    replace_op,
    users,
)
from tkc.passes.block.finish_sums import only_sums_products, peel
from tkc.passes.tiling.lanes import row_major

_BY_ROWS = tile.MapOp | tile.ConvertOp | tile.MaskOp | tile.ChooseOp | tile.SpreadOp | tile.MatmulOp
_REMADE = tile.PickOp | GENERATED


@dataclass(frozen=True)
class WriteStrips(ProgramPass):
    """A write in several `strips` goes into a loop over its rows, with the ops that lead only to it. Its
    buffer then holds strips, and the first is on its way while the rest are computed.

    The last step of a product's own loop is taken out of that loop and done strip by strip too, so that the
    writing starts a step earlier. The first strips may go to the reader, whose NoC is otherwise idle once the
    last operand has arrived.
    """

    name = "write-strips"

    def rewrite(self, program: tile.ProgramOp) -> None:
        writes = [write for write in ops_in(program, tile.WriteOp) if write.route.data.strips > 1]
        for write in writes:
            _in_strips(write)
        if writes:
            remove_dead_values(program)


def _in_strips(write: tile.WriteOp) -> None:
    route, rows = write.route.data, block_of(write.value).shape.rows
    count = max(n for n in range(1, min(rows, route.strips) + 1) if rows % n == 0)
    if count == 1:
        return
    if (loop := _last_product(write)) is not None:
        peel(loop)
    assisted, epilogue = min(route.assist, count - 1), _epilogue(write)
    if not (epilogue or (assisted and isinstance(producer(write.value), tile.ForOp))):
        return
    remark(write, f"`{write.destination.data.symbol}` is finished and written in {count} strips")
    shares = (Thread.READER, range(assisted)), (Thread.WRITER, range(assisted, count))
    loops = [
        _Strips(write, epilogue, rows // count, strips).loop(mover) for mover, strips in shares if strips
    ]
    replace_op(write, loops)


def _epilogue(write: tile.WriteOp) -> set[Operation]:
    """The ops whose whole results nothing but `write` needs."""
    found: set[Operation] = {write}
    op, shape = write.prev_op, block_of(write.value).shape
    while op is not None:
        if isinstance(op, _BY_ROWS) and block_of(op.result).shape == shape:
            is_multiplied = any(isinstance(user, tile.MatmulOp) for user in users(op.result))
            if found.issuperset(users(op.result)) and not is_multiplied:
                found.add(op)
        op = op.prev_op
    return found - {write}


def _last_product(write: tile.WriteOp) -> tile.ForOp | None:
    """The loop before `write`, if all that it does is add up one product for it."""
    loop, following = write.prev_op, _epilogue(write) | {write}
    while loop is not None and not isinstance(loop, tile.ForOp):
        loop = loop.prev_op
    if loop is None or len(loop.outputs) != 1 or not only_sums_products(loop):
        return None
    (total,) = loop.outputs
    is_for_write = following.issuperset(users(total)) and block_of(total).shape == block_of(write.value).shape
    return loop if is_for_write else None


class _Strips:
    def __init__(self, write: tile.WriteOp, epilogue: set[Operation], height: int, strips: range) -> None:
        self.write, self.epilogue, self.height, self.strips = write, epilogue, height, strips
        self.counter = fresh_name("strip", tile.ranges_at(write))
        strip = Expr.of(self.counter) + strips.start
        self.place = {TILE_ROW: strip * height + (Expr.of(TILE_ROW) if height > 1 else 0)}
        """The block's rows, for an op that sees only one strip."""
        self.body: list[Operation] = []
        self.made: dict[SSAValue, SSAValue] = {}

    def loop(self, mover: Thread) -> Operation:
        self.copy(self.write, [self.strip_of(self.write.value)])
        self.body[-1].properties["route"] = RouteAttr(Route(mover, self.write.route.data.depth))
        return inherit(tile.ForOp(self.counter, len(self.strips), tile.region(self.body)), self.write)

    def strip_of(self, value: SSAValue) -> SSAValue:
        op, shape = producer(value), block_of(value).shape
        if shape.rows == 1 or value in self.made:
            return self.made.get(value, value)
        if isinstance(op, tile.MatmulOp) and op in self.epilogue:
            self.copy(op, [self.strip_of(op.lhs), op.rhs])
        elif op is not None and op in self.epilogue:
            self.copy(op, [self.strip_of(operand) for operand in op.operands])
        elif isinstance(op, _REMADE):
            self.copy(op, list(op.operands))
        else:
            position = row_major(shape).substitute(self.place)
            pick = tile.PickOp(value, position, Shape(self.height, shape.cols))
            self.body.append(inherit(pick, op or self.write))
        return self.made.setdefault(value, self.body[-1].results[0])

    def copy(self, op: Operation, operands: list[SSAValue]) -> None:
        blocks = [block_of(result) for result in op.results]
        new = type(op).create(
            operands=operands,
            result_types=[BlockType(Block(b.dtype, Shape(self.height, b.shape.cols))) for b in blocks],
            properties=substituted(op.properties, self.place),
            attributes=op.attributes,
        )
        new.location = op.location
        self.body.append(new)
