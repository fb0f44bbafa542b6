"""Fits a group of ops on blocks into DST's registers and the SFPU's.

`assign-dst` uses this to see how much fits, and `bufferize` to write it out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import block_of, dtype_of
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS
from tkc.dialects.index import Expr
from tkc.dialects.records import Shape
from tkc.passes.base import GENERATED, ORDINARY, producer, users
from tkc.passes.block.facts import is_exact_in_bf16

ON_FPU = tile.MatmulOp | tile.PairwiseOp | tile.PoolOp
FROM_BUFFERS = ON_FPU | tile.MultiplyOp | tile.FlipOp | tile.SliceOp | tile.CombineOp | tile.ScanRowsOp
COMPUTED = (
    FROM_BUFFERS
    | tile.MapOp
    | tile.ConvertOp
    | tile.RectifyOp
    | tile.OntoOp
    | tile.MaskOp
    | tile.ChooseOp
    | tile.KeepLargestOp
    | tile.SpreadOp
    | tile.FoldOp
    | tile.ButterfliesOp
)

_MOST_SPARES = 3

T = TypeVar("T")


class Register(NamedTuple):
    """As in the `dst` dialect, a shared one is a single slot."""

    number: int
    shared: bool = False


@dataclass(frozen=True)
class Unpack:
    value: SSAValue
    register: Register


@dataclass(frozen=True)
class Apply:
    """An op that goes from buffers into `register`, or another routine on tiles in it."""

    op: Operation
    register: int
    spares: Sequence[int] = ()
    verbatim: bool = False
    """Whether it leaves the register as bf16 for the packer."""


@dataclass
class Chain:
    """Maps whose values stay in vector registers."""

    ops: list[tile.MapOp] = field(default_factory=list[tile.MapOp])
    loads: dict[SSAValue, Register] = field(default_factory=dict[SSAValue, Register])
    stores: list[tuple[SSAValue, int]] = field(default_factory=list[tuple[SSAValue, int]])
    verbatim: set[int] = field(default_factory=set[int])
    """The registers that it leaves as bf16 for the packer."""


Step = Unpack | Apply | Chain


@dataclass(frozen=True)
class Steps:
    steps: list[Step]
    results: list[int]
    """The register that ends up holding each output."""
    preloads: list[Unpack]


class _Full(Exception):
    pass


def buffered_operands(op: Operation) -> Sequence[SSAValue]:
    """The operands that `op` can only take from a buffer."""
    if isinstance(op, tile.OntoOp):
        return [op.base]
    return op.operands if isinstance(op, FROM_BUFFERS) and not is_pack(op) else ()


def is_pack(op: Operation | None) -> bool:
    """Whether the op is only a pack of its operand's register, so that its result is never in DST."""
    is_summed = isinstance(op, tile.CombineOp) and op.packed is not None
    return is_summed or isinstance(op, tile.ConvertOp | tile.RectifyOp | tile.OntoOp)


def is_sum(op: Operation | None) -> bool:
    return isinstance(op, tile.MapOp) and op.function.name == "add"


def is_verbatim(output: SSAValue) -> bool:
    """Whether it must get past the packer's rounding, which loses NaNs and subnormals."""
    op = producer(output)
    return dtype_of(output) is DType.BF16 and op is not None and ORDINARY not in op.attributes


def plan_steps(
    ops: Sequence[Operation], outputs: Sequence[SSAValue], subblock: Shape, slots: int, preloads: bool = False
) -> Steps | None:
    """None if the ops need more than `slots` slots."""
    try:
        return _Allocator(ops, outputs, subblock, slots).run(preloads)
    except _Full:
        return None


def _by_format(steps: Sequence[Step]) -> list[Step]:
    """Neighbouring unpacks in the order that switches the unpacker's format least often."""
    ordered: list[Step] = []
    following = None
    for is_unpack, run in groupby(reversed(steps), lambda step: isinstance(step, Unpack)):
        if not is_unpack:
            ordered += run
            continue
        formats: dict[DType | None, list[Unpack]] = {following: []}
        for step in run:
            assert isinstance(step, Unpack)
            formats.setdefault(dtype_of(step.value), []).append(step)
        ordered += (step for alike in formats.values() for step in alike)
        *_, following = formats
    return ordered[::-1]


def _needs(step: Step, register: Register) -> bool:
    """Whether the step reads or writes a register, other than to zero its padding."""
    if isinstance(step, Apply):
        return register.number in (step.register, *step.spares) and not (
            isinstance(step.op, tile.MaskOp) and not step.op.fill.data
        )
    return register in step.loads.values() if isinstance(step, Chain) else step.register == register


def _can_be_verbatim(op: Operation) -> bool:
    return isinstance(op, tile.SliceOp) and op.step.data != Expr() and is_exact_in_bf16(op.result)


def _unpacked(value: SSAValue, members: Collection[Operation]) -> SSAValue:
    op = producer(value)
    return op.operands[0] if op is not None and is_pack(op) and op in members else value


class _Allocator:
    def __init__(
        self, ops: Sequence[Operation], outputs: Sequence[SSAValue], subblock: Shape, slots: int
    ) -> None:
        self.members = set(ops)
        self.ops = [op for op in ops if isinstance(op, COMPUTED) and not is_pack(op)]
        self.outputs = [_unpacked(value, self.members) for value in outputs]
        self.verbatim = [*map(is_verbatim, outputs)]
        self.last_use = {value: n for n, op in enumerate(self.ops) for value in op.operands}
        self.last_use |= dict.fromkeys(self.outputs, len(self.ops))
        self.subblock, self.limit = subblock, slots
        self.held: dict[SSAValue, Register] = {}
        self.preloaded: dict[SSAValue, Register] = {}
        self.touched: set[int] = set()
        self.steps: list[Step] = []
        self.chain = Chain()
        self.now = 0

    def run(self, preloads: bool) -> Steps:
        mapped = (value for op in self.ops if isinstance(op, tile.MapOp) for value in op.inputs)
        for value in dict.fromkeys(mapped if preloads else ()):
            if self.is_in_buffer(value) and block_of(value).shape.tiles == 1:
                (self.preloaded[value],) = self.free([True])
        for now, op in enumerate(self.ops):
            self.now = now
            try:
                self.add(op)
            except _Full:
                self.end_chain()
                self.making_room(partial(self.add, op))
        self.now = len(self.ops)
        self.end_chain()
        for value in self.outputs:
            if value not in self.held:
                self.held[value] = self.making_room(partial(self.copy, value))
        outputs = list(zip(self.outputs, self.verbatim, strict=True))
        ordinary = {value: self.held[value].number for value, verbatim in outputs if not verbatim}
        narrow = dict.fromkeys(value for value, verbatim in outputs if verbatim)
        narrow = {value: self.as_bf16(value, in_place=value not in ordinary) for value in narrow}
        results = [(narrow if verbatim else ordinary)[value] for value, verbatim in outputs]
        return Steps(_by_format(self.steps), results, [Unpack(*each) for each in self.preloaded.items()])

    def as_bf16(self, value: SSAValue, in_place: bool) -> int:
        """A register for a verbatim pack. If it can, the step that makes the value stores it that way."""
        register = self.held[value]
        for n, step in reversed(list(enumerate(self.steps)) if in_place else []):
            if isinstance(step, Apply) and step.register == register.number and _can_be_verbatim(step.op):
                self.steps[n] = replace(step, verbatim=True)
                return register.number
            if isinstance(step, Chain) and any(number == register.number for _, number in step.stores):
                step.verbatim.add(register.number)
                return register.number
            if _needs(step, register):
                break
        (target,) = [register] if in_place else self.free([False])
        self.chain.loads[value] = self.held[value]
        self.held[value] = target
        self.steps.append(Chain([], {value: register}, [(value, target.number)], {target.number}))
        return target.number

    def making_room(self, action: Callable[[], T]) -> T:
        """If it must, this gives up the values that can be unpacked again."""
        try:
            return action()
        except _Full:
            needed = self.outputs if self.now == len(self.ops) else ()
            self.held = {v: r for v, r in self.held.items() if v in needed or not self.is_in_buffer(v)}
            return action()

    def is_live(self, value: SSAValue, after: int) -> bool:
        return self.last_use.get(value, -1) > after

    def is_generated(self, value: SSAValue) -> bool:
        return isinstance(producer(value), GENERATED)

    def is_in_buffer(self, value: SSAValue) -> bool:
        return producer(value) not in self.members and not self.is_generated(value)

    def is_shared(self, value: SSAValue) -> bool:
        """Whether every tile of a subblock takes the same tile of `value`."""
        sides = zip(block_of(value).shape, self.subblock, strict=True)
        return self.subblock.tiles > 1 and all(1 in pair for pair in sides)

    def slots(self, register: Register) -> range:
        size = 1 if register.shared else self.subblock.tiles
        return range(register.number * size, (register.number + 1) * size)

    def is_shared_in(self, chain: Chain, register: Register) -> bool:
        return any(each.shared and each.number in self.slots(register) for each in chain.loads.values())

    def in_use(self) -> set[int]:
        registers = (*self.held.values(), *self.preloaded.values(), *self.chain.loads.values())
        return {slot for each in registers for slot in self.slots(each)}

    def free(self, shared: Sequence[bool], untouched: bool = False) -> list[Register]:
        """Registers that hold nothing. The FPU adds to its register, so it needs one not yet written."""
        taken = {*self.touched} if untouched else self.in_use()
        found: list[Register] = []
        for is_shared in shared:
            size = self.subblock.tiles
            numbers = range(self.limit - 1, size - 1, -1) if is_shared else range(self.limit // size)
            options = (Register(number, is_shared) for number in numbers)
            register = next((each for each in options if taken.isdisjoint(self.slots(each))), None)
            if register is None:
                raise _Full
            taken.update(self.slots(register))
            found.append(register)
        self.touched.update(slot for register in found for slot in self.slots(register))
        return found

    def add(self, op: Operation) -> None:
        """Steps that need nothing from the open chain go before it, so that it can go on growing."""
        result = op.results[0]
        if result in self.held:
            return
        if isinstance(op, tile.MapOp):
            self.add_map(op)
        elif isinstance(op, tile.MatmulOp):
            self.add_product(op)
        elif isinstance(op, tile.CombineOp):
            self.add_combine(op)
        elif isinstance(op, ON_FPU):
            is_fresh = not (isinstance(op, tile.PairwiseOp) and op.function.data != "mul")
            if is_fresh and self.preloaded:
                raise _Full
            (self.held[result],) = self.free([False], untouched=is_fresh)
            self.steps.append(Apply(op, self.held[result].number))
        elif isinstance(op, tile.ChooseOp):
            self.add_choice(op)
        elif isinstance(op, tile.KeepLargestOp):
            self.add_largest(op)
        elif isinstance(op, tile.FlipOp):
            (self.held[result],) = self.free([False])
            self.steps.append(Apply(op, self.held[result].number))
        elif isinstance(op, tile.SliceOp):
            self.add_slice(op)
        elif isinstance(op, tile.MultiplyOp | tile.ScanRowsOp):
            is_in_place = isinstance(op, tile.ScanRowsOp)
            self.held[result], *operands = self.free([False] * (len(op.operands) + (not is_in_place)))
            self.steps.append(Apply(op, self.held[result].number, [each.number for each in operands]))
        else:
            register = self.own_register(op.operands[0])
            self.steps.append(Apply(op, register.number))
            self.held[result] = register

    def add_slice(self, op: tile.SliceOp) -> None:
        """It takes the spare of a slice just before it, which may still hold a tile that both need."""
        register, spare = self.free([False, False])
        last = self.steps[-1] if self.steps else None
        if isinstance(last, Apply) and isinstance(last.op, tile.SliceOp) and register.number in last.spares:
            register, spare = spare, register
        self.held[op.result] = register
        self.steps.append(Apply(op, register.number, [spare.number]))

    def add_choice(self, op: tile.ChooseOp) -> None:
        self.end_chain()
        if op.other not in self.held:
            self.held[op.other] = self.copy(op.other)
        other, register = self.held[op.other], self.own_register(op.input)
        self.steps.append(Apply(op, register.number, [other.number]))
        self.held[op.result] = register

    def add_largest(self, op: tile.KeepLargestOp) -> None:
        """It overwrites both of its registers."""
        self.end_chain()
        new = self.held[op.result] = self.own_register(op.new)
        try:
            self.held[op.result] = self.own_register(op.kept)
        except _Full:
            self.held.setdefault(op.new, self.held.pop(op.result))
            raise
        self.steps.append(Apply(op, self.held[op.result].number, [new.number]))

    def add_combine(self, op: tile.CombineOp) -> None:
        """The more spares it has, the less often its total is loaded and stored."""
        register, spare = self.free([False, False])
        spares, taken = range(spare.number, spare.number + 1), self.in_use()
        while len(spares) < min(op.depth - 1, _MOST_SPARES):
            more = self.slots(Register(spares.stop))
            if more.stop > self.limit or taken.intersection(more):
                break
            self.touched.update(more)
            spares = range(spares.start, spares.stop + 1)
        self.steps.append(Apply(op, register.number, spares))
        self.held[op.result] = register

    def add_product(self, op: tile.MatmulOp) -> None:
        """`x + a @ b` is the product on top of `x`, if that comes from a buffer."""
        user, *others = users(op.result)
        if not others and user in self.members and is_sum(user):
            (addend,) = (value for value in user.operands if value is not op.result)
            if self.is_in_buffer(addend):
                register = self.held[user.results[0]] = self.copy(addend)
                # Totals are unpacked together, so that the FPU is set up for products only once.
                for n in reversed(range(1, len(self.steps))):
                    earlier = self.steps[n - 1]
                    is_product = isinstance(earlier, Apply) and isinstance(earlier.op, tile.MatmulOp)
                    if not is_product or _needs(earlier, register):
                        break
                    self.steps[n - 1 : n + 1] = self.steps[n], earlier
                self.steps.append(Apply(op, register.number))
                return
        (register,) = self.free([False], untouched=True)
        self.steps.append(Apply(op, register.number))
        self.held[op.result] = register

    def add_map(self, op: tile.MapOp) -> None:
        in_vectors = {earlier.results[0] for earlier in self.chain.ops}
        inputs = list(op.operands)
        others = [value for value in in_vectors if value not in inputs and self.is_live(value, self.now)]
        if len(others) + op.routine.registers > VECTOR_REGISTERS:
            raise _Full
        from_dst = [v for v in dict.fromkeys(inputs) if v not in in_vectors and not self.is_generated(v)]
        missing = [value for value in from_dst if value not in self.held and value not in self.preloaded]
        for value, register in zip(missing, self.free([*map(self.is_shared, missing)]), strict=True):
            self.steps.append(Unpack(value, register))
            self.held[value] = register
        self.chain.loads |= {value: self.preloaded.get(value) or self.held[value] for value in from_dst}
        self.chain.ops.append(op)

    def end_chain(self) -> None:
        """Free what is dead or shared, and store what the chain made that is still wanted."""
        chain = self.chain
        # A shared register is still read after the first tile's results are stored.
        self.chain = Chain(loads={value: each for value, each in chain.loads.items() if each.shared})
        done = self.now - 1
        self.held = {v: r for v, r in self.held.items() if self.is_live(v, done) and not r.shared}
        wanted = [op.result for op in chain.ops if self.is_live(op.result, done)]
        try:
            registers = self.making_room(partial(self.free, [False] * len(wanted)))
        except _Full:
            # The chain's results are still to be stored, so that trying again fails too.
            self.chain = chain
            raise
        self.held.update(zip(wanted, registers, strict=True))
        chain.stores = [(value, self.held[value].number) for value in wanted]
        self.chain = Chain()
        if chain.ops:
            self.steps.append(chain)

    def own_register(self, value: SSAValue) -> Register:
        """A register that holds `value` and may be overwritten."""
        if value in self.chain.loads or any(op.result is value for op in self.chain.ops):
            self.end_chain()
        if value in self.held and not self.is_live(value, self.now):
            return self.held.pop(value)
        return self.copy(value)

    def copy(self, value: SSAValue) -> Register:
        (register,), last = self.free([False]), self.steps[-1] if self.steps else None
        if self.is_in_buffer(value):
            self.steps.append(Unpack(value, register))
        elif isinstance(last, Chain) and value in dict(last.stores) and not self.is_shared_in(last, register):
            last.stores.append((value, register.number))
        else:
            loads = {value: self.held[value]} if value in self.held else {}
            self.steps.append(Chain([], loads, [(value, register.number)]))
        return register
