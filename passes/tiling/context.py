"""What tiling one stage needs to hand around: the schedule's answers, and the source's loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType, Fidelity, ceil_div
from tkc.base.placement import Layout, Sender, Thread
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.base import enclosing, label_of, ops_in, tensor_of, variables_of
from tkc.dialects.index import CORE_X, CORE_Y, Expr, axis, stop_of
from tkc.dialects.records import Dim, Role, Route, Shape, Storage
from tkc.passes.base import producer, tensors_of
from tkc.passes.tiling.halos import Halos
from tkc.passes.tiling.lanes import Index, Lane, variables_in
from tkc.passes.tiling.nest import Scope
from tkc.passes.tiling.running import running_in
from tkc.passes.tiling.subblocks import fastest_subblock
from tkc.passes.tiling.turns import Turns

if TYPE_CHECKING:
    from tkc.passes.tiling.scans import Timeline

_DEFAULT_BLOCK = 4


def panel_label(tensor: str) -> str:
    """By which a schedule says whether a tensor is shuffled in L1, or gathered straight from memory."""
    return f"{tensor}.panel"


def other_way_label(tensor: str) -> str:
    """Names the mover of a tensor that is both operands of a product, for the one that is read second."""
    return f"{tensor}.other"


class NeedsSpill(Exception):
    """An op is wanted in an arrangement that only reading it back from memory can give."""

    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(f"`{label_of(op)}` {reason}")
        self.op, self.reason = op, reason


class Repeat(NamedTuple):
    bytes: int
    """About how much L1 keeping the value takes."""
    is_read: bool
    is_kept: bool


@dataclass
class Survey:
    """What tiling found that there is to decide. The planner searches over it."""

    parallel: dict[str, int] = field(default_factory=dict[str, int])
    """Each loop that can be spread over the grid, with its length in tiles, or in steps if unblocked."""
    blocked: dict[str, int] = field(default_factory=dict[str, int])
    """Each loop that has a block size, with its length in tiles."""
    repeated: dict[str, Repeat] = field(default_factory=dict[str, Repeat])
    """By label, the values that are computed or read more than once unless they are kept, consumers first."""
    finished: dict[str, int] = field(default_factory=dict[str, int])
    """The rows of tiles in each block that is written after a product."""
    usual_movers: dict[str, Thread] = field(default_factory=dict[str, Thread])
    """The thread that reads each tensor unless the schedule says otherwise."""
    has_source_loops: bool = False
    is_uneven: bool = False
    """Whether some parallel iterations may have more to do than others."""
    stacked: tuple[str, str] | None = None
    """A batch axis and the rows, if a block's rows of tiles go along both."""
    spanned: set[str] = field(default_factory=set[str])
    """The loops for each of whose blocks some scores would be made again."""
    reduced: frozenset[str] = frozenset()
    """The leading axes along which anything is reduced, by name."""


@dataclass(frozen=True)
class SourceLoop:
    """A loop of the source whose body is being tiled."""

    start: Expr
    stop: Expr
    tiles: int
    depth: int


class StageContext:
    def __init__(self, stage: tile.StageOp, choices: Choices, halos: Halos, turns: Turns) -> None:
        self.choices, self.halos, self.turns = choices, halos, turns
        kernel = tile.kernel_of(stage)
        self.target = kernel.target
        self.storage: dict[str, Storage] = {name: op.storage for name, op in kernel.tensors.items()}
        leading = (
            tensor_of(op.input).dims[n].name
            for op in ops_in(stage, tile.ReduceOp)
            for n in op.axes.data
            if n < len(tensor_of(op.input).dims) - 2
        )
        self.survey = Survey(reduced=frozenset(leading))
        loaded = (self.storage[load.tensor.data] for load in ops_in(stage, tile.LoadOp))
        self.reads_flat = any(storage.layout is Layout.FLAT for storage in loaded)
        self.is_streamed = any(self.storage[name].memory.is_stream for name in tensors_of(stage))
        indices = [view.index.data for view in ops_in(stage, tile.ViewOp)]
        shifts = (expr for index in indices for n, expr in enumerate(index[::-1]) if n < 2 or expr.variables)
        self.has_offsets = any(expr.offset for expr in shifts) or bool(ops_in(stage, tile.InsertOp))
        self.grid: tuple[int, int] = (1, 1)
        self.dst, self.fidelity = DType.F32, Fidelity.HIFI4
        self.gathers = ops_in(stage, tile.GatherOp)
        self.loops: dict[str, SourceLoop] = {}
        self.running = {op: group for group in running_in(stage) for op in group.reductions}
        self.floors: dict[SSAValue, int] = {}
        """For each value that follows a running maximum, the depth of the loop that is open for that."""
        self.has_positions = bool(ops_in(stage, tile.IotaOp))
        self.rounds = stage.rounds
        self.timeline: Timeline | None = None
        self.changing = frozenset(op.tensor.data for op in ops_in(stage, tile.LoadOp) if op.changing)
        stored = {op.destination.data.symbol for op in ops_in(stage, tile.StoreOp)}
        self.overwritten = {name for name in stored if kernel.tensors[name].role.data is Role.INOUT}
        self.emissions = Counter[object]()
        self._first_shared: dict[str, Thread] = {}
        self._default_blocks: dict[str, int] = {}
        self._default_subblock: tuple[int, int] | None = None
        self._has_products = bool(ops_in(stage, tile.MatmulOp))
        self._loop_variables: dict[SSAValue, frozenset[str]] = {}

    def outermost_scopes(self) -> list[Scope]:
        """The program's body, and in it what is done again in each of the innermost rounds."""
        ranges = {name: (0, size - 1) for name, size in zip((CORE_X, CORE_Y), self.grid, strict=True)}
        root = Scope(None, ranges | {each.variable: (0, each.stop - 1) for each in self.rounds})
        if not self.rounds:
            return [root]
        name = self.rounds[-1].variable
        self.loops[name] = SourceLoop(Expr.of(name), Expr.of(name) + 1, 1, depth=1)
        return [root, Scope(root, root.ranges, name, Expr.of(1), depth=1, changing=self.changing)]

    def block_tiles(self, name: str, tiles: int, usual: int = _DEFAULT_BLOCK) -> int:
        self.survey.blocked[name] = max(tiles, self.survey.blocked.get(name, 0))
        even = self._default_blocks.setdefault(name, ceil_div(tiles, ceil_div(tiles, usual)))
        return min(tiles, self.choices.ask(Kind.BLOCK, name, even))

    def steps(self, dim: Dim, lane: Lane, name: str) -> tuple[int, Expr]:
        """The tiles in one block along an axis, and the number of blocks."""
        if dim.is_block:
            loop = self.loops[dim.name]
            return (1, loop.stop - loop.start) if lane is Lane.NONE else (loop.tiles, Expr.of(1))
        length = ceil_div(dim.size, lane.per_tile)
        tiles = 1 if lane is Lane.NONE or length == 1 else self.block_tiles(name, length)
        return tiles, Expr.of(ceil_div(length, tiles))

    def extent(self, dim: Dim) -> Expr:
        return self.loops[dim.name].stop - self.loops[dim.name].start if dim.is_block else Expr.of(dim.size)

    def bindings(self) -> dict[str, Expr]:
        """The source's loop variables, in terms of the program's."""
        starts = {name: loop.start for name, loop in self.loops.items()}
        return starts | {stop_of(name): loop.stop for name, loop in self.loops.items()}

    def through(self, exprs: Sequence[Expr], index: Index) -> Index:
        """A whole-tensor op's own expressions, at `index`."""
        values = self.bindings() | {axis(n): expr for n, expr in enumerate(index)}
        return tuple(expr.substitute(values) for expr in exprs)

    def floor(self, value: SSAValue) -> int:
        """The depth of the innermost loop of the source that `value` changes with."""
        if value in self.floors or not self.loops:
            return self.floors.get(value, 0)
        return max((self.loops[name].depth for name in self._changes_with(value)), default=0)

    def _changes_with(self, value: SSAValue) -> frozenset[str]:
        if value not in self._loop_variables:
            op = producer(value)
            if op is None or isinstance(op, tile.LoopOp):
                # A loop is lowered where it stands, so what it carries is made anew by every loop around it.
                inside = value.owner if isinstance(value.owner, Operation) else value.owner.first_op
                assert inside is not None
                names = {loop.variable.data for loop in enclosing(inside, tile.LoopOp)}
            else:
                used = variables_of(op)
                names = {name for name in self.loops if used & {name, stop_of(name)}}
                names |= {dim.name for dim in tensor_of(value).dims if dim.is_block}
                if isinstance(op, tile.LoadOp) and op.changing:
                    names.add(self.rounds[-1].variable)
                names = names.union(*map(self._changes_with, op.operands))
            self._loop_variables[value] = frozenset(name for name in names if name in self.loops)
        return self._loop_variables[value]

    def subblock(self, block: Shape, lhs: DType, rhs: DType) -> Shape:
        """By default, the fastest for the stage's first product."""
        if self._default_subblock is None:
            slots = self.target.dst_tiles // (2 if self.dst is DType.F32 else 1)
            operands = (DType.BF16 if dtype is DType.F32 else dtype for dtype in (lhs, rhs))
            rows, cols = fastest_subblock(self.target.name, block, slots, *operands, self.fidelity)
            self._default_subblock = rows, cols
        return Shape(*self.choices.ask(Kind.SUBBLOCK, "", self._default_subblock))

    def read_route(self, tensor: str, index: Index | None, mover: Thread | None = None) -> Route:
        """`index` is None if the read cannot be multicast.

        NoC 1 is the slower for reading DRAM, and least so for senders at the head of rows. So of a product's
        operands it takes the one that rows share, which leaves NoC 0 to the other.
        """
        ask, axes = self.choices.ask, zip((CORE_X, CORE_Y), self.grid, strict=True)
        shared = [
            name for name, size in axes if index is not None and size > 1 and name not in variables_in(index)
        ]
        usual = Thread.WRITER if self._has_products and CORE_X in shared else Thread.READER
        mover = mover or self._mover(tensor, usual, is_shared=bool(shared))
        depth = ask(Kind.DEPTH, tensor, 2)
        if not shared:
            return Route(mover, depth)
        sender = ask(
            Kind.SENDER, tensor, Sender.ROTATE if self.storage[tensor].memory.shards else Sender.FIRST
        )
        if sender is Sender.EACH:
            return Route(mover, depth, sender)
        return Route(
            mover, depth, sender, self._if_given(Kind.BATCH, tensor, 0), ask(Kind.LINKED, tensor, True)
        )

    def _mover(self, tensor: str, usual: Thread, is_shared: bool) -> Thread:
        choices, other = self.choices, other_way_label(tensor)
        if not is_shared or self._first_shared.setdefault(tensor, usual) is usual:
            return choices.ask(Kind.MOVER, tensor, self.survey.usual_movers.setdefault(tensor, usual))
        if choices.span(Kind.MOVER, tensor) and not choices.span(Kind.MOVER, other):
            return choices.ask(Kind.MOVER, tensor, usual)
        self.survey.usual_movers[other] = usual
        return choices.ask(Kind.MOVER, other, choices.peek(Kind.MOVER, tensor, usual))

    def write_route(self, tensor: str, block: Shape) -> Route:
        if self._has_products:
            self.survey.finished[tensor] = block.rows
        depth = self.choices.ask(Kind.DEPTH, tensor, 2)
        if self.is_streamed:
            return Route(Thread.WRITER, depth)
        strips, assist = self._if_given(Kind.STRIPS, tensor, 1), self._if_given(Kind.ASSIST, tensor, 0)
        return Route(Thread.WRITER, depth, strips=strips, assist=assist)

    def _if_given(self, kind: Kind, tensor: str, whole: int) -> int:
        """That a block moves whole goes without saying."""
        return (
            whole
            if self.choices.peek(kind, tensor, whole) == whole
            else self.choices.ask(kind, tensor, whole)
        )
