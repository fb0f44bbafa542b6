"""A visit to DST, and what every step of one must say about itself.

A `dst.compute` visits a block one subblock at a time. With subblocks of n tiles, register `dK` is the slots
from K * n on, in row-major order. A `shared` register is slot K alone, and holds one tile for all of the
subblock. A window's index is worked out for each tile (`tr`, `tc`) of the block.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum

from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.traits import HasParent, NoTerminator

from tkc.dialects.attributes import (
    ShapeAttr,
)
from tkc.dialects.base import Op, require
from tkc.dialects.dst.rates import Cycles, Rates, Unit
from tkc.dialects.dst.setup import StateOp
from tkc.dialects.records import Shape
from tkc.dialects.tile.blocks import TILES
from tkc.dialects.tile.structure import region


class Touch(Enum):
    READS = "reads"
    WRITES = "writes"
    ADDS_TO = "adds to"
    ZEROES = "zeroes part of"
    SPOILS = "leaves no value in"
    WRITES_VERBATIM = "leaves bf16 for the packer alone in"
    READS_VERBATIM = "packs verbatim"


Touches = Iterator[tuple[Operation, Touch, int]]
"""In order: an op, what it does, and to which register."""


@irdl_op_definition
class ComputeOp(Op):
    """For each subblock of a block: take DST, run the body, give DST back. Packs come last."""

    name = "dst.compute"
    shape = prop_def(ShapeAttr)
    subblock = prop_def(ShapeAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = "$shape `by` $subblock attr-dict-with-keyword $body"

    def __init__(self, shape: Shape, subblock: Shape, ops: Iterable[Operation]) -> None:
        self.assemble(regions=[region(ops)], shape=ShapeAttr(shape), subblock=ShapeAttr(subblock))

    @property
    def steps(self) -> list[StepOp]:
        return [op for op in self.body.ops if isinstance(op, StepOp)]

    def verify_(self) -> None:
        sides = zip(self.shape.data, self.subblock.data, strict=True)
        require(all(part > 0 and whole % part == 0 for whole, part in sides), "subblocks must fill the block")
        is_pack = [step.unit is Unit.PACKER for step in self.steps]
        require(is_pack == sorted(is_pack), "packs come after all other work")
        require(all(isinstance(op, StepOp | StateOp) for op in self.body.ops), "only dst ops belong here")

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
    def tiles(self) -> int:
        return self.compute.subblock.data.tiles

    def own_variables(self) -> frozenset[str]:
        return TILES
