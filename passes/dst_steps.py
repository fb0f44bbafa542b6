"""Fits a group of ops on blocks into DST's registers and the SFPU's.

`assign-dst` uses this to see how much fits, and `bufferize` to write it out.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import block_of
from tkc.passes.base import producer, users

GENERATED = tile.ConstantOp | tile.ScalarOp | tile.IotaOp
"""Ops that the SFPU redoes wherever their value is wanted."""

COMPUTED = (
    tile.MapOp
    | tile.ConvertOp
    | tile.MaskOp
    | tile.SpreadOp
    | tile.FoldOp
    | tile.FlipOp
    | tile.MatmulOp
    | tile.SliceOp
    | tile.ButterfliesOp
)

_VECTOR_REGISTERS = 8


@dataclass(frozen=True)
class Unpack:
    value: SSAValue
    register: int


@dataclass(frozen=True)
class Apply:
    """A matmul, flip, slice or fold from buffers into `register`, or any other routine on whole tiles in it."""

    op: Operation
    register: int
    spare: int | None = None


@dataclass
class Chain:
    """Maps whose values stay in vector registers."""

    ops: list[tile.MapOp] = field(default_factory=list[tile.MapOp])
    loads: dict[SSAValue, int] = field(default_factory=dict[SSAValue, int])
    stores: list[tuple[SSAValue, int]] = field(default_factory=list[tuple[SSAValue, int]])


Step = Unpack | Apply | Chain


@dataclass(frozen=True)
class Steps:
    steps: list[Step]
    results: list[int]
    """The register that ends up holding each output."""
    registers: int


class _Full(Exception):
    pass


def buffered_operands(op: Operation) -> Sequence[SSAValue]:
    """The operands that `op` can only take from a buffer."""
    reads_buffer = isinstance(op, tile.MatmulOp | tile.FlipOp | tile.SliceOp) or folds_tiles(op)
    return op.operands if reads_buffer else ()


def folds_tiles(op: Operation) -> bool:
    return isinstance(op, tile.FoldOp) and block_of(op.input).shape != block_of(op.result).shape


def plan_steps(ops: Sequence[Operation], outputs: Sequence[SSAValue], registers: int) -> Steps | None:
    """None if the ops need more than `registers` registers."""
    try:
        return _Allocator(ops, outputs, registers).run()
    except _Full:
        return None


def _unconverted(value: SSAValue, members: Collection[Operation]) -> SSAValue:
    """A conversion is only a pack, in another format, of its operand's register."""
    op = producer(value)
    return op.input if isinstance(op, tile.ConvertOp) and op in members else value


class _Allocator:
    def __init__(self, ops: Sequence[Operation], outputs: Sequence[SSAValue], registers: int) -> None:
        self.members = set(ops)
        self.ops = [op for op in ops if isinstance(op, COMPUTED) and not isinstance(op, tile.ConvertOp)]
        self.outputs = [_unconverted(value, self.members) for value in outputs]
        self.last_use = {value: n for n, op in enumerate(self.ops) for value in op.operands}
        self.last_use |= dict.fromkeys(self.outputs, len(self.ops))
        self.limit = registers
        self.held: dict[SSAValue, int] = {}
        self.touched: set[int] = set()
        self.steps: list[Step] = []
        self.chain = Chain()
        self.now = 0

    def run(self) -> Steps:
        for self.now, op in enumerate(self.ops):
            try:
                self.add(op)
            except _Full:
                self.end_chain()
                self.add(op)
        self.now = len(self.ops)
        self.end_chain()
        for value in self.outputs:
            if value not in self.held:
                self.held[value] = self.copy(value)
        return Steps(self.steps, [self.held[value] for value in self.outputs], len(self.touched))

    def is_live(self, value: SSAValue, after: int) -> bool:
        return self.last_use.get(value, -1) > after

    def is_generated(self, value: SSAValue) -> bool:
        return isinstance(producer(value), GENERATED)

    def is_in_buffer(self, value: SSAValue) -> bool:
        return producer(value) not in self.members and not self.is_generated(value)

    def free(self, count: int, untouched: bool = False) -> list[int]:
        """Registers that hold nothing. The FPU adds to its register, so it needs one not yet written."""
        taken = self.touched if untouched else {*self.held.values(), *self.chain.loads.values()}
        found = sorted(set(range(self.limit)) - taken, key=lambda register: register not in self.touched)
        if len(found) < count:
            raise _Full
        self.touched.update(found[:count])
        return found[:count]

    def add(self, op: Operation) -> None:
        """Steps that need nothing from the open chain go before it, so that it can go on growing."""
        result = op.results[0]
        if result in self.held:
            return
        if isinstance(op, tile.MapOp):
            self.add_map(op)
        elif isinstance(op, tile.MatmulOp):
            self.add_product(op)
        elif buffered_operands(op):
            register, *spare = self.free(1 + (folds_tiles(op) or isinstance(op, tile.SliceOp)))
            self.steps.append(Apply(op, register, *spare))
            self.held[result] = register
        else:
            register = self.own_register(op.operands[0])
            self.steps.append(Apply(op, register))
            self.held[result] = register

    def add_product(self, op: tile.MatmulOp) -> None:
        """`x + a @ b` is the product on top of `x`, if that comes from a buffer."""
        user, *others = users(op.result)
        if (
            not others
            and user in self.members
            and isinstance(user, tile.MapOp)
            and user.function.name == "add"
        ):
            (addend,) = (value for value in user.inputs if value is not op.result)
            if self.is_in_buffer(addend):
                register = self.held[user.result] = self.copy(addend)
                self.steps.append(Apply(op, register))
                return
        (register,) = self.free(1, untouched=True)
        self.steps.append(Apply(op, register))
        self.held[op.result] = register

    def add_map(self, op: tile.MapOp) -> None:
        in_vectors = {earlier.result for earlier in self.chain.ops}
        others = [value for value in in_vectors if value not in op.inputs and self.is_live(value, self.now)]
        if len(others) + op.function.routine(op.tier).registers > _VECTOR_REGISTERS:
            raise _Full
        from_dst = [v for v in dict.fromkeys(op.inputs) if v not in in_vectors and not self.is_generated(v)]
        missing = [value for value in from_dst if value not in self.held]
        for value, register in zip(missing, self.free(len(missing)), strict=True):
            self.steps.append(Unpack(value, register))
            self.held[value] = register
        self.chain.loads |= {value: self.held[value] for value in from_dst}
        self.chain.ops.append(op)

    def end_chain(self) -> None:
        """Free what is dead or can be unpacked again, and store what the chain made that is still wanted."""
        chain, self.chain = self.chain, Chain()
        done = self.now - 1
        self.held = {v: r for v, r in self.held.items() if self.is_live(v, done) and not self.is_in_buffer(v)}
        wanted = [op.result for op in chain.ops if self.is_live(op.result, done)]
        chain.stores = list(zip(wanted, self.free(len(wanted)), strict=True))
        self.held |= chain.stores
        if chain.ops:
            self.steps.append(chain)

    def own_register(self, value: SSAValue) -> int:
        """A register that holds `value` and may be overwritten."""
        if value in self.chain.loads or any(op.result is value for op in self.chain.ops):
            self.end_chain()
        if value in self.held and not self.is_live(value, self.now):
            return self.held.pop(value)
        return self.copy(value)

    def copy(self, value: SSAValue) -> int:
        (register,) = self.free(1)
        if self.is_in_buffer(value):
            self.steps.append(Unpack(value, register))
        else:
            loads = {value: self.held[value]} if value in self.held else {}
            self.steps.append(Chain([], loads, [(value, register)]))
        return register
