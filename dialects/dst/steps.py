"""The `dst` dialect: what the compute thread does between taking DST and giving it back.

A `dst.compute` visits a block one subblock at a time. With subblocks of n tiles, register `dK` is the slots
from K * n on, in row-major order. A `shared` register is slot K alone, and holds one tile for all of the
subblock. A window's index is worked out for each tile (`tr`, `tc`) of the block.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.traits import HasParent, NoTerminator

from tkc.dialects.attributes import (
    AccessAttr,
    AxisAttr,
    ConditionsAttr,
    CountAttr,
    ExprAttr,
    NumberAttr,
    RegisterAttr,
    ShapeAttr,
    VectorType,
    WordAttr,
)
from tkc.dialects.base import Op, flag, require
from tkc.dialects.dst.setup import StateOp
from tkc.dialects.functions import REDUCERS
from tkc.dialects.index import TILE_COL, TILE_K, TILE_ROW, Condition, Expr
from tkc.dialects.records import Access, Axis, Shape
from tkc.dialects.tile.blocks import MASK_STEPS, TILES, verify_limits, verify_radix, verify_walk
from tkc.dialects.tile.structure import region
from tkc.dialects.tile.values import LANES, ConstantOp, IotaOp, MapOp, ScalarOp
from tkc.formats import DType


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

    def verify_(self) -> None:
        sides = zip(self.shape.data, self.subblock.data, strict=True)
        require(all(part > 0 and whole % part == 0 for whole, part in sides), "subblocks must fill the block")
        steps = [op for op in self.body.ops if isinstance(op, StepOp)]
        is_pack = [isinstance(step, PackOp) for step in steps]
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
    def compute(self) -> ComputeOp:
        parent = self.parent_op()
        assert isinstance(parent, ComputeOp)
        return parent

    def own_variables(self) -> frozenset[str]:
        return TILES


@irdl_op_definition
class UnpackOp(StepOp):
    """Copies awaited tiles into a register; `flipped` transposes each."""

    name = "dst.unpack"
    window = prop_def(AccessAttr)
    register = prop_def(RegisterAttr)
    flipped = opt_prop_def(UnitAttr)
    shared = opt_prop_def(UnitAttr)
    assembly_format = "$window (`flipped` $flipped^)? `->` $register (`shared` $shared^)? attr-dict"

    def __init__(self, window: Access, register: int, flipped: bool = False, shared: bool = False) -> None:
        self.assemble(
            window=AccessAttr(window),
            register=RegisterAttr(register),
            flipped=flag(flipped),
            shared=flag(shared),
        )

    def verify_(self) -> None:
        sides = zip((TILE_ROW, TILE_COL), self.compute.subblock.data, strict=True)
        varies = any(side > 1 and name in self.window.data.position.variables for name, side in sides)
        require(self.shared is None or not varies, "a shared register holds one tile for all of the subblock")


@irdl_op_definition
class MatmulOp(StepOp):
    """Adds `lhs` times `rhs`, for each `tk` below `depth`, to a register. One not yet written holds zeros."""

    name = "dst.matmul"
    lhs = prop_def(AccessAttr)
    rhs = prop_def(AccessAttr)
    depth = prop_def(CountAttr)
    register = prop_def(RegisterAttr)
    flipped = opt_prop_def(UnitAttr)
    assembly_format = "$lhs `,` $rhs (`flipped` $flipped^)? `depth` $depth `->` $register attr-dict"

    def __init__(self, lhs: Access, rhs: Access, depth: int, register: int, flipped: bool) -> None:
        self.assemble(
            lhs=AccessAttr(lhs),
            rhs=AccessAttr(rhs),
            depth=CountAttr(depth),
            register=RegisterAttr(register),
            flipped=flag(flipped),
        )

    @property
    def row_stride(self) -> int:
        """Tiles from one row of the left operand to the next."""
        return self.lhs.data.position.stride(TILE_ROW) or 1

    def own_variables(self) -> frozenset[str]:
        return TILES | {TILE_K}

    def verify_(self) -> None:
        lhs, rhs = self.lhs.data.position, self.rhs.data.position
        rows, cols = self.compute.subblock.data
        require(TILE_COL not in lhs.variables and TILE_ROW not in rhs.variables, "the operands are mixed up")
        require(rows == 1 or (lhs.stride(TILE_ROW) or 0) > 0, "the left operand's rows must be evenly spaced")
        require(cols == 1 or rhs.stride(TILE_COL) == 1, "the right operand's columns must be adjacent")


@irdl_op_definition
class CombineOp(StepOp):
    """Reduces the awaited tiles for each `tk` below `depth` into a register, elementwise.

    They pass through the registers from `spare` to `last_spare`, all of which are read in one vector loop.
    """

    name = "dst.combine"
    function = prop_def(WordAttr)
    window = prop_def(AccessAttr)
    depth = prop_def(CountAttr)
    register = prop_def(RegisterAttr)
    spare = prop_def(RegisterAttr)
    last_spare = opt_prop_def(RegisterAttr)
    assembly_format = (
        "$function $window `depth` $depth `->` $register `using` $spare (`to` $last_spare^)? attr-dict"
    )

    def __init__(self, function: str, window: Access, depth: int, register: int, spares: range) -> None:
        self.assemble(
            function=WordAttr(function),
            window=AccessAttr(window),
            depth=CountAttr(depth),
            register=RegisterAttr(register),
            spare=RegisterAttr(spares[0]),
            last_spare=RegisterAttr(spares[-1]) if len(spares) > 1 else None,
        )

    @property
    def spares(self) -> range:
        return range(self.spare.data, (self.last_spare or self.spare).data + 1)

    def own_variables(self) -> frozenset[str]:
        return TILES | {TILE_K}

    def verify_(self) -> None:
        require(self.function.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")
        require(
            self.register.data < self.spare.data < self.spares.stop, "the spares must come after the result"
        )


@irdl_op_definition
class FoldOp(StepOp):
    """Reduces each tile of a register along an axis, and repeats the result along it."""

    name = "dst.fold"
    function = prop_def(WordAttr)
    register = prop_def(RegisterAttr)
    axis = prop_def(AxisAttr)
    assembly_format = "$function $register `over` $axis attr-dict"

    def __init__(self, function: str, register: int, axis: Axis) -> None:
        self.assemble(function=WordAttr(function), register=RegisterAttr(register), axis=AxisAttr(axis))

    def verify_(self) -> None:
        require(self.function.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")


@irdl_op_definition
class SpreadOp(StepOp):
    """`tile.spread` in a register that holds `i32` or floats."""

    name = "dst.spread"
    register = prop_def(RegisterAttr)
    axis = prop_def(AxisAttr)
    assembly_format = "$register `over` $axis attr-dict"

    def __init__(self, register: int, axis: Axis) -> None:
        self.assemble(register=RegisterAttr(register), axis=AxisAttr(axis))


@irdl_op_definition
class TakeRowsOp(StepOp):
    """Row r of `register` becomes row `start + r * step` of `source`, if that has one.

    Until the `last` of these, `register` holds a row in each vector and is fit for nothing else.
    `repeat` is as in `tile.slice`.
    """

    name = "dst.take_rows"
    source = prop_def(RegisterAttr)
    start = prop_def(ExprAttr)
    step = prop_def(ExprAttr)
    register = prop_def(RegisterAttr)
    last = opt_prop_def(UnitAttr)
    repeat = opt_prop_def(CountAttr)
    assembly_format = (
        "$source `from` $start `step` $step (`repeat` $repeat^)? `->` $register (`last` $last^)? attr-dict"
    )

    def __init__(
        self, source: int, start: Expr, step: Expr, register: int, last: bool, repeat: CountAttr | None
    ) -> None:
        self.assemble(
            source=RegisterAttr(source),
            start=ExprAttr(start),
            step=ExprAttr(step),
            register=RegisterAttr(register),
            last=flag(last),
            repeat=repeat,
        )

    def own_variables(self) -> frozenset[str]:
        return frozenset() if self.repeat is None else TILES

    def verify_(self) -> None:
        verify_walk(self.start.data, self.step.data, self.repeat)
        require(self.register != self.source, "the rows must go to another register")


@irdl_op_definition
class ButterfliesOp(StepOp):
    """`tile.butterflies` in a register."""

    name = "dst.butterflies"
    register = prop_def(RegisterAttr)
    radix = prop_def(CountAttr)
    assembly_format = "$register `radix` $radix attr-dict"

    def __init__(self, register: int, radix: int) -> None:
        self.assemble(register=RegisterAttr(register), radix=CountAttr(radix))

    def verify_(self) -> None:
        verify_radix(self.radix.data, self.compute.subblock.data)


@irdl_op_definition
class MaskOp(StepOp):
    """`tile.mask` in a register, of floats or of `integers`. It costs nothing on a tile with no padding."""

    name = "dst.mask"
    register = prop_def(RegisterAttr)
    keep = prop_def(ConditionsAttr)
    fill = prop_def(NumberAttr)
    integers = opt_prop_def(UnitAttr)
    assembly_format = "$register (`integers` $integers^)? `keep` $keep `else` $fill attr-dict"

    def __init__(self, register: int, keep: Sequence[Condition], fill: float, integers: bool) -> None:
        self.assemble(
            register=RegisterAttr(register),
            keep=ConditionsAttr(tuple(keep)),
            fill=NumberAttr(fill),
            integers=flag(integers),
        )

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        verify_limits(self.keep.data, MASK_STEPS)


@irdl_op_definition
class SfpuOp(StepOp):
    """One loop over the 32 vectors of each tile, in which values stay in the SFPU's own registers."""

    name = "dst.sfpu"
    body = region_def("single_block")
    traits = traits_def(HasParent(ComputeOp), NoTerminator())
    assembly_format = "attr-dict-with-keyword $body"

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.assemble(regions=[region(ops)])

    def verify_(self) -> None:
        allowed = LoadOp | StoreOp | MapOp | ConstantOp | ScalarOp | IotaOp
        require(all(isinstance(op, allowed) for op in self.body.ops), "only vector ops belong here")
        shared = [op for op in self.body.ops if isinstance(op, LoadOp) and op.shared is not None]
        is_above = all(op.register.data >= self.compute.subblock.data.tiles for op in shared)
        require(is_above, "a shared register must lie above d0, since the SFPU only reaches forwards")
        slots = (self.compute.slots(op, op.register.data) for op in self.body.ops if isinstance(op, StoreOp))
        is_spoilt = any(op.register.data in stored for stored in slots for op in shared)
        require(not is_spoilt, "the store for one tile would overwrite what the next one shares")


@irdl_op_definition
class LoadOp(Op):
    """The current vector of a register. One that is `level` must be the same all along each row."""

    name = "dst.load"
    register = prop_def(RegisterAttr)
    shared = opt_prop_def(UnitAttr)
    level = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(HasParent(SfpuOp))
    assembly_format = "$register (`shared` $shared^)? (`level` $level^)? attr-dict `:` type($result)"

    def __init__(self, register: int, dtype: DType, shared: bool = False, level: bool = False) -> None:
        self.assemble(
            results=[VectorType(dtype)],
            register=RegisterAttr(register),
            shared=flag(shared),
            level=flag(level),
        )


@irdl_op_definition
class StoreOp(Op):
    """Sets the current vector of a register, rounding to nearest if DST holds bf16."""

    name = "dst.store"
    value = operand_def()
    register = prop_def(RegisterAttr)
    traits = traits_def(HasParent(SfpuOp))
    assembly_format = "$value `->` $register attr-dict `:` type($value)"

    def __init__(self, value: SSAValue, register: int) -> None:
        self.assemble([value], register=RegisterAttr(register))


@irdl_op_definition
class PackOp(StepOp):
    """Rounds a register to a buffer's format and stores it in the reserved window, or adds it to that.

    One that is `summed` stores the first tile of each row of the block, and adds the others to it. It must
    find the packer overwriting, and leaves it so.
    """

    name = "dst.pack"
    register = prop_def(RegisterAttr)
    window = prop_def(AccessAttr)
    summed = opt_prop_def(UnitAttr)
    assembly_format = "$register `->` $window (`summed` $summed^)? attr-dict"

    def __init__(self, register: int, window: Access, summed: bool = False) -> None:
        self.assemble(register=RegisterAttr(register), window=AccessAttr(window), summed=flag(summed))

    def verify_(self) -> None:
        is_one_tile = TILE_COL not in self.window.data.position.variables
        require(self.summed is None or is_one_tile, "each row of a sum goes to one tile")
