"""A visit to DST, and what every step of one must say about itself.

A `dst.compute` visits a block one subblock at a time. With subblocks of n tiles, register `dK` is the slots
from K * n on, in row-major order. A `shared` register is slot K alone, and holds one tile for all of the
subblock. A window's index is worked out for each tile (`tr`, `tc`) of the block.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import dropwhile

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.traits import HasParent, NoTerminator

from tkc.dialects.attributes import (
    ShapeAttr,
)
from tkc.dialects.base import Op, accesses_of, flag, require, variables_of
from tkc.dialects.dst.rates import Cycles, Rates, Unit
from tkc.dialects.dst.setup import StateOp
from tkc.dialects.records import Shape
from tkc.dialects.tile.blocks import TILES
from tkc.dialects.tile.structure import region


class Touch(Enum):
    READS = "reads"
    WRITES = "writes"
    ADDS_TO = "adds to"
    NEEDS_CLEARED = "fills, from cleared,"
    ZEROES = "zeroes part of"
    SPOILS = "leaves no value in"
    WRITES_VERBATIM = "leaves bf16 for the packer alone in"
    READS_VERBATIM = "packs verbatim"


Touches = Iterator[tuple[Operation, Touch, int]]
"""In order: an op, what it does, and to which register."""


@irdl_op_definition
class ComputeOp(Op):
    """For each subblock of a block: take DST, run the body, give DST back cleared. Packs come last.

    One that `preloads` visits each half of DST, and leaves its shared registers there. The next is
    `preloaded`: it reads those in every subblock, and clears DST only after its last two.

    In one that is `overlapped`, the pack thread issues the SFPU's steps. The SFPU is then that thread's until
    `dst.reclaim_sfpu`.
    """

    name = "dst.compute"
    shape = prop_def(ShapeAttr)
    subblock = prop_def(ShapeAttr)
    preloads = opt_prop_def(UnitAttr)
    preloaded = opt_prop_def(UnitAttr)
    overlapped = opt_prop_def(UnitAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = (
        "$shape `by` $subblock (`preloads` $preloads^)? (`preloaded` $preloaded^)? "
        "(`overlapped` $overlapped^)? attr-dict-with-keyword $body"
    )

    def __init__(
        self,
        shape: Shape,
        subblock: Shape,
        ops: Iterable[Operation],
        preloads: bool = False,
        preloaded: bool = False,
    ) -> None:
        self.assemble(
            regions=[region(ops)],
            shape=ShapeAttr(shape),
            subblock=ShapeAttr(subblock),
            preloads=flag(preloads),
            preloaded=flag(preloaded),
        )

    @property
    def visits(self) -> int:
        return self.shape.data.tiles // self.subblock.data.tiles

    def neighbour(self, step: Callable[[Operation], Operation | None]) -> ComputeOp | None:
        """The nearest in one direction, unless a loop or a branch comes first."""
        op = step(self)
        while op is not None and not op.regions:
            op = step(op)
        return op if isinstance(op, ComputeOp) else None

    def touches(self) -> Touches:
        """Those of its steps, after those of its preload."""
        preload = self.preloaded and self.neighbour(lambda op: op.prev_op)
        for step in [*(preload.steps if preload else ()), *self.steps]:
            yield from step.touches()

    @property
    def steps(self) -> list[StepOp]:
        return [op for op in self.body.ops if isinstance(op, StepOp)]

    @property
    def can_overlap(self) -> bool:
        """Whether it has steps of the SFPU, and they need nothing more of the math thread."""
        steps = dropwhile(lambda step: step.unit is not Unit.SFPU, self.steps)
        last = [step for step in steps if step.unit is not Unit.PACKER]
        return bool(last) and not any(step.unit is not Unit.SFPU or [*accesses_of(step)] for step in last)

    def verify_(self) -> None:
        sides = zip(self.shape.data, self.subblock.data, strict=True)
        require(all(part > 0 and whole % part == 0 for whole, part in sides), "subblocks must fill the block")
        is_pack = [step.unit is Unit.PACKER for step in self.steps]
        require(is_pack == sorted(is_pack), "packs come after all other work")
        require(all(isinstance(op, StepOp | StateOp) for op in self.body.ops), "only dst ops belong here")
        require(not self.overlapped or self.can_overlap, "`overlapped` SFPU steps come just before the packs")
        if self.preloads or self.preloaded:
            self._verify_preloading()

    def _verify_preloading(self) -> None:
        first = self if self.preloads else self.neighbour(lambda op: op.prev_op)
        second = self.neighbour(lambda op: op.next_op) if self.preloads else self
        require(first and second and first.preloads and second.preloaded, "`preloaded` follows `preloads`")
        assert first is not None and second is not None
        require(first.visits == 2 <= second.visits, "each half of DST must be loaded, and then cleared")
        is_same = ("shared" in step.properties and not variables_of(step) & TILES for step in first.steps)
        require(all(is_same), "a preload fills shared registers, alike in both halves")
        kept = {register for _, _, register in first.touches()}
        for op, touch, register in (each for step in second.steps for each in step.touches()):
            require(touch not in (Touch.ADDS_TO, Touch.NEEDS_CLEARED), "a product needs DST cleared")
            is_kept = touch is Touch.READS or kept.isdisjoint(second.slots(op, register))
            require(is_kept, f"`{op.name}` overwrites a preloaded register")

    def slots(self, op: Operation, register: int) -> range:
        """Those of a register that one of the ops in the body names."""
        size = 1 if "shared" in op.properties else self.subblock.data.tiles
        return range(register * size, (register + 1) * size)


class StepOp(Op):
    """Work on one subblock."""

    traits = traits_def(HasParent(ComputeOp))

    @property
    @abstractmethod
    def unit(self) -> Unit:
        """The one whose work it is."""

    @abstractmethod
    def set_up(self) -> list[StateOp]:
        """New ops that would set up everything for it, in the order in which they must run."""

    @abstractmethod
    def touches(self) -> Touches: ...

    @abstractmethod
    def cycles(self, rates: Rates) -> Cycles:
        """Modelled, for one subblock."""

    @property
    def compute(self) -> ComputeOp:
        parent = self.parent_op()
        assert isinstance(parent, ComputeOp)
        return parent

    @property
    def uses_sfpu(self) -> bool:
        return self.unit is Unit.SFPU

    @property
    def is_on_pack_thread(self) -> bool:
        return self.unit is Unit.PACKER or (self.unit is Unit.SFPU and self.compute.overlapped is not None)

    @property
    def tiles(self) -> int:
        return self.compute.subblock.data.tiles

    @property
    def terms_along_k(self) -> int:
        """How many values `tk` takes in its windows."""
        return 1

    def own_variables(self) -> frozenset[str]:
        return TILES
