"""Which buffer holds each block, and when its consumer waits for it and gives it back."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import cb, tile
from tkc.dialects.base import Op, block_of, dtype_of, enclosing, fresh_name, ops_in
from tkc.dialects.index import TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.noc import GATHER_SCRATCH_BYTES
from tkc.dialects.records import Access
from tkc.passes.base import READS, TAKEN_BY_MOVERS, ancestor_in, producer, users
from tkc.passes.block.bufferize.names import name_of
from tkc.passes.tiling.lanes import row_major

STREAM = "stream"
"""Marks reads whose blocks follow one another through one buffer, with a number that they share."""

_ALWAYS = Condition(Expr(), "<", Expr.of(1))


@dataclass(frozen=True)
class Home:
    """The buffer that a block is produced into."""

    buffer: str
    adds_if: Condition | None = None
    """For a term of a sum: the loop holds the reservation, and every term but the first is added."""
    reserves: bool = True
    pushes: bool = True
    """A `tile.onto` pushes what its base reserved."""


class Buffers:
    def __init__(self, program: tile.ProgramOp) -> None:
        self.declarations: dict[str, cb.BufferOp] = {}
        self.homes: dict[SSAValue, Home] = {}
        self.waits = defaultdict[Operation, list[Operation]](list)
        """What the compute thread does before each op."""
        self.pops = defaultdict[Operation, list[Operation]](list)
        """And after it."""
        self._scratch: dict[str, str] = {}
        self._streams: dict[Attribute, Home] = {}
        self._plan(program.body.block)

    def window(self, value: SSAValue) -> Access:
        op = producer(value)
        if isinstance(op, tile.PickOp):
            return Access(self.homes[op.panel].buffer, (op.position.data,))
        return Access(self.homes[value].buffer, (row_major(block_of(value).shape),))

    def scratch(self, op: tile.ReadElementsOp) -> str:
        """One for each data mover that reads single elements."""
        mover = op.route.data.mover
        if mover not in self._scratch:
            tiles = GATHER_SCRATCH_BYTES // DType.F32.tile_bytes
            self._scratch[mover] = self._declare(f"{mover}_scratch", op, tiles, DType.F32)
        return self._scratch[mover]

    def _declare(
        self, name: str, origin: Operation, tiles: int, dtype: DType, direct: bool = False, depth: int = 1
    ) -> str:
        symbol = fresh_name(re.sub(r"\W", "_", name) or "block", self.declarations)
        self.declarations[symbol] = cb.BufferOp(symbol, tiles, dtype, direct, depth).at(origin)
        return symbol

    def _plan(self, block: Block) -> None:
        # A value that goes into a loop's buffer learns so from the loop, which comes after it.
        ops = list(block.ops)
        for op in ops:
            if isinstance(op, tile.ForOp):
                for n in op.carried:
                    home = self.homes[op.outputs[n]] = Home(self._new_buffer(op.outputs[n], slots=2))
                    self.homes |= dict.fromkeys((op.initial[n], op.body.block.args[n]), home)
        for op in reversed(ops):
            if isinstance(op, tile.GroupOp):
                self._plan_ontos(op)
        order = {op: n for n, op in enumerate(ops)}
        for value in block.args:
            self._plan_consumption(value, block, order)
        for op in ops:
            for value in () if isinstance(op, tile.PickOp) else op.results:
                if value not in self.homes:
                    self.homes[value] = self._home(value, op.attributes.get(STREAM))
                self._plan_consumption(value, block, order)
            if isinstance(op, tile.ForOp):
                not_first = Condition(Expr(), "<", Expr.of(op.variable.data))
                for n, (value, result) in enumerate(zip(tile.yielded(op.body), op.outputs, strict=True)):
                    term = Home(self.homes[result].buffer, not_first, reserves=False, pushes=False)
                    self.homes[value] = term if n in op.summed else Home(term.buffer)
                self._plan(op.body.block)

    def _plan_ontos(self, group: tile.GroupOp) -> None:
        for value, op in zip(group.outputs, map(producer, tile.yielded(group.body)), strict=True):
            if isinstance(op, tile.OntoOp):
                home = self.homes.get(value) or self._home(value, None)
                self.homes[op.base] = replace(home, pushes=False)
                self.homes[value] = replace(home, adds_if=_ALWAYS, reserves=False)

    def _home(self, value: SSAValue, stream: Attribute | None) -> Home:
        if stream is None:
            return Home(self._new_buffer(value))
        if stream not in self._streams:
            self._streams[stream] = Home(self._new_buffer(value))
        return self._streams[stream]

    def _new_buffer(self, value: SSAValue, slots: int = 1) -> str:
        """A carried value has two slots, since the next is written while the last is read."""
        source, consumers = _origin(value), _consumers(value)
        name, depth = name_of(value), 1
        if isinstance(source, READS):
            depth = min(source.route.data.depth, _fills(value) + (STREAM in source.attributes))
        if consumers and isinstance(write := consumers[0], tile.WriteOp):
            name = write.destination.data.symbol + "_out" * (
                write.destination.data.symbol in self.declarations
            )
            depth = min(write.route.data.depth, _fills(value))
        if slots == 2:
            loop = producer(value)
            assert isinstance(loop, tile.ForOp)
            consumers += _consumers(loop.body.block.args[loop.outputs.index(value)])
        unpacks = any(not isinstance(op, tile.MatmulOp | TAKEN_BY_MOVERS) for op in consumers)
        direct = dtype_of(value).is_32_bit and unpacks
        return self._declare(
            name, source, block_of(value).shape.tiles * slots, dtype_of(value), direct, depth
        )

    def _plan_consumption(self, value: SSAValue, block: Block, order: dict[Operation, int]) -> None:
        consumers, source = _consumers(value), producer(value)
        if isinstance(source, tile.ReadOp) and source.is_table is not None:
            size, mover = (self.homes[value].buffer, block_of(value).shape.tiles), source.route.data.mover
            for queue_op, after in ((cb.WaitOp(*size), source), (cb.PopOp(*size), [*order][-1])):
                self.pops[after].append(tile.ThreadOp(mover, [queue_op.at(source)]).at(source))
            return
        if any(isinstance(op, TAKEN_BY_MOVERS | tile.ForOp | tile.YieldOp) for op in consumers):
            return
        if not self.homes[value].pushes:
            return
        buffer, tiles = self.homes[value].buffer, block_of(value).shape.tiles
        statements = sorted(
            {op for user in consumers if (op := ancestor_in(block, user))}, key=order.__getitem__
        )
        if not statements:
            # A carried value that nothing reads must still leave its slot.
            after = producer(value)
            unread = self.waits[next(iter(block.ops))] if after is None else self.pops[after]
            unread += [cb.WaitOp(buffer, tiles), cb.PopOp(buffer, tiles)]
            return
        picks = _sweep(value, block) if isinstance(_origin(value), READS) else []
        for op, needed in [(pick, _tiles_up_to(pick)) for pick in picks] or [(statements[0], Expr.of(tiles))]:
            self.waits[op].append(cb.WaitOp(buffer, needed).at(op))
        self.pops[statements[-1]].append(cb.PopOp(buffer, tiles).at(statements[-1]))


def _origin(value: SSAValue) -> Operation:
    """The op that makes the value, or the blocks that a loop gathers into it."""
    op = producer(value) or value.owner.parent_op()
    assert op is not None
    if isinstance(op, tile.ForOp | tile.GroupOp) and value in op.outputs:
        return _origin(tile.yielded(op.body)[op.outputs.index(value)])
    return op


def _consumers(value: SSAValue) -> list[Operation]:
    return [
        op
        for user in users(value)
        for op in (_consumers(user.result) if isinstance(user, tile.PickOp) else [user])
    ]


def _fills(value: SSAValue) -> int:
    """The most times that a value is made. A deeper buffer would never be full."""
    op = producer(value)
    assert op is not None
    ranges = tile.ranges_at(op)
    return math.prod(ranges[loop.variable.data][1] + 1 for loop in enclosing(op, tile.ForOp))


def _tiles_up_to(pick: tile.PickOp) -> Expr:
    rows, cols = block_of(pick.result).shape
    return pick.position.data.substitute({TILE_ROW: rows - 1, TILE_COL: cols - 1}) + 1


def _sweep(panel: SSAValue, block: Block) -> list[tile.PickOp]:
    """The panel's first uses, if they are picks that start in a loop, go ever further and are sure to reach
    its end. Each can then wait for just what it needs."""
    following, picks, reached = set(users(panel)), list[tile.PickOp](), 0
    if not any(isinstance(op, tile.PickOp) for op in following):
        return []
    for statement in block.ops:
        for op in filter(following.__contains__, ops_in(statement, Op)):
            if not isinstance(op, tile.PickOp) or (op is statement and not picks):
                return []
            loops = [loop for loop in enclosing(op, tile.ForOp) if statement.is_ancestor(loop)]
            reach = _tiles_up_to(op).substitute({loop.variable.data: loop.count.data - 1 for loop in loops})
            if (reach.constant or 0) <= reached or not all(loop.count.data.constant for loop in loops):
                return []
            picks.append(op)
            if (reached := reach.offset) == block_of(panel).shape.tiles:
                return picks
    return []
