"""The steps of the SFPU. Their cycles are modelled from the instructions emitted for Wormhole."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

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

from tkc.base.formats import TILE, ceil_div
from tkc.dialects.attributes import (
    AccessAttr,
    AxisAttr,
    ConditionsAttr,
    CountAttr,
    ExprAttr,
    NumberAttr,
    RegisterAttr,
    ShapeAttr,
    WordAttr,
)
from tkc.dialects.base import flag, require
from tkc.dialects.dst import vector_loop
from tkc.dialects.dst.compute import ComputeOp, StepOp, Touch, Touches
from tkc.dialects.dst.rates import Cycles, Rates, Unit
from tkc.dialects.dst.setup import FormatOp, InitSfpuOp, InitUnpackOp, ReclaimSfpuOp, StateOp
from tkc.dialects.dst.vector_loop import WHOLE, Extent
from tkc.dialects.dst.vectors import LoadOp, StoreOp
from tkc.dialects.functions import FORMS, REDUCERS
from tkc.dialects.index import COL, ROW, TILE_K, Condition, Expr
from tkc.dialects.records import Access, Axis
from tkc.dialects.tile.blocks import MASK_STEPS, TILES, verify_limits, verify_radix, verify_walk
from tkc.dialects.tile.structure import region
from tkc.dialects.tile.values import LANES, ConstantOp, IotaOp, MapOp, ScalarOp

FOLD_CYCLES = {Axis.ROWS: (45, 35), Axis.COLS: (172, 48)}
"""For one tile: those that do not depend on the function, and how often that is applied."""

_UNHIDDEN_CYCLES = {Axis.ROWS: 28, Axis.COLS: 16}
"""Other instructions fill some of a sum's waits, but none of a swap's."""

SPREAD_CYCLES = {Axis.ROWS: 53, Axis.COLS: 183}

TAKE_ROWS_CYCLES = {
    "call": 12,
    "strip": 5,
    "row": 1,
    "part": 2,
    "at run time": 768,
    "join": 84,
    "spread": 104,
}
"""For each strip of four rows that `tk::take_rows` reads, and each row that it stores. From a start that is
known only at run time, every instruction counts, though some are skipped. `tk::repeat_rows` also tests for
each part. A step of 0 is `tk::spread_row`."""

BUTTERFLIES_CYCLES = {2: 245, 4: 565}
"""For one run of tiles, by radix."""

MASK_CYCLES = {"rows": 81, "cols": 74, "both": 134}
"""For a tile that crosses a limit on these. Vectors with the same rows, or the same columns, share a test."""

FILL_CYCLES = 56
"""For a tile that lies wholly past a limit."""

MULTIPLY_CYCLES = {"call": 75, "term": 371}


def _in_strips(cycles: int, extent: Extent) -> int:
    """Of a routine that takes so long over all eight."""
    return vector_loop.ENTRY_CYCLES + ceil_div(
        (cycles - vector_loop.ENTRY_CYCLES) * extent.strips, WHOLE.strips
    )


def fold_cycles(function: str, axis: Axis, extent: Extent = WHOLE) -> int:
    fixed, times = FOLD_CYCLES[axis]
    is_swap = FORMS[function].function.selects and FORMS[function].routine.cycles == 2
    fixed += _UNHIDDEN_CYCLES[axis] * is_swap
    return _in_strips(fixed + times * FORMS[function].routine.cycles, extent)


def mask_cycles(step: MaskOp | ChooseOp, limit: Condition) -> int:
    rows, cols = ROW in limit.variables, COL in limit.variables
    loads = vector_loop.TILE_VECTORS * isinstance(step, ChooseOp)
    return loads + MASK_CYCLES["both" if rows == cols else "rows" if rows else "cols"]


def merge_cycles(function: str, tiles: int, extent: Extent = WHOLE) -> int:
    """`tk::combine`: a load and the function for each of so many tiles, between a load and a store."""
    routine = FORMS[function].routine
    each = 1 if routine.is_one_mad else routine.cycles
    return 26 + extent.vectors * (2 + tiles * (1 + each))


class SfpuStep(StepOp):
    @abstractmethod
    def tile_cycles(self) -> float: ...

    @property
    def unit(self) -> Unit:
        return Unit.SFPU

    def set_up(self) -> list[StateOp]:
        return [InitSfpuOp()] if self.is_on_pack_thread else [ReclaimSfpuOp(), InitSfpuOp()]

    def cycles(self, rates: Rates) -> Cycles:
        return Cycles(sfpu=self.tiles * self.tile_cycles())


class _PartialStep(SfpuStep):
    """With `lanes`, it makes only so many of each tile's first rows and columns. The rest hold anything."""

    lanes = opt_prop_def(ShapeAttr)

    @property
    def extent(self) -> Extent:
        return WHOLE if self.lanes is None else Extent.of(self.lanes.data)

    def within(self, extent: Extent) -> Self:
        self.lanes = None if extent == WHOLE else ShapeAttr(extent.lanes)
        return self

    def verify_(self) -> None:
        is_strips = self.lanes is None or (
            self.extent.lanes == self.lanes.data and 0 < self.extent.faces <= 2
        )
        require(is_strips and self.extent.strips, "`lanes` are 4, 8, 12, 16 or 32 rows of 16 or 32 columns")


class _InPlaceStep(SfpuStep):
    register = prop_def(RegisterAttr)

    def touches(self) -> Touches:
        yield self, Touch.READS, self.register.data


class _AlongAxisStep(_PartialStep, _InPlaceStep):
    axis = prop_def(AxisAttr)

    def verify_(self) -> None:
        super().verify_()
        is_whole_rows = self.axis.data is Axis.COLS and self.extent.faces == WHOLE.faces
        require(
            self.lanes is None or is_whole_rows, "only work over `cols` can leave out lanes, and only rows"
        )


@irdl_op_definition
class SfpuOp(_PartialStep):
    """One loop over the vectors of each tile, in which values stay in the SFPU's own registers.

    With `only_if`, it has one store, and a tile that fails a condition gets zeros there instead.
    """

    name = "dst.sfpu"
    only_if = opt_prop_def(ConditionsAttr)
    body = region_def("single_block")
    traits = traits_def(HasParent(ComputeOp), NoTerminator())
    assembly_format = "(`lanes` $lanes^)? (`only_if` $only_if^)? attr-dict-with-keyword $body"

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.assemble(regions=[region(ops)])

    def verify_(self) -> None:
        super().verify_()
        allowed = LoadOp | StoreOp | MapOp | ConstantOp | ScalarOp | IotaOp
        require(all(isinstance(op, allowed) for op in self.body.ops), "only vector ops belong here")
        shared = [op for op in self.body.ops if isinstance(op, LoadOp) and op.shared is not None]
        is_above = all(op.register.data >= self.compute.subblock.data.tiles for op in shared)
        require(is_above, "a shared register must lie above d0, since the SFPU only reaches forwards")
        slots = (self.compute.slots(op, op.register.data) for op in self.body.ops if isinstance(op, StoreOp))
        is_spoilt = any(op.register.data in stored for stored in slots for op in shared)
        require(not is_spoilt, "the store for one tile would overwrite what the next one shares")
        if self.only_if is not None:
            stores = [op for op in self.body.ops if isinstance(op, StoreOp)]
            require(len(stores) == 1 and not stores[0].verbatim, "`only_if` needs one plain store")
            is_by_tile = all(c.relation == "<" and not c.variables & {ROW, COL} for c in self.only_if.data)
            require(is_by_tile, "`only_if` has limits on whole tiles")

    def touches(self) -> Touches:
        for op in self.body.ops:
            if isinstance(op, LoadOp):
                yield op, Touch.READS, op.register.data
            elif isinstance(op, StoreOp):
                yield op, Touch.WRITES if op.verbatim is None else Touch.WRITES_VERBATIM, op.register.data

    @property
    def loop(self) -> vector_loop.VectorLoop:
        return vector_loop.vector_loop(self.body.ops, self._tiles_at_once, self.extent)

    @property
    def fill(self) -> float | None:
        """All that it stores in whole tiles, if that is a number that needs no rounding, and so no loop."""
        match list(self.body.ops):
            case [ConstantOp(value=number), StoreOp(verbatim=None)] if self.lanes is self.only_if is None:
                return number.data if abs(number.data) in (0, 1, math.inf) else None
            case _:
                return None

    def tile_cycles(self) -> float:
        if self.fill is not None:
            return FILL_CYCLES
        return vector_loop.loop_cost(self.body.ops, self._tiles_at_once, self.extent).cycles

    @property
    def _tiles_at_once(self) -> int:
        return self.tiles if self.only_if is None else 1


@irdl_op_definition
class CombineOp(_PartialStep):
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
        "$function $window `depth` $depth `->` $register `using` $spare (`to` $last_spare^)? "
        "(`lanes` $lanes^)? attr-dict"
    )

    def __init__(
        self, function: str, window: Access, depth: int, register: int, spares: Sequence[int]
    ) -> None:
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

    @property
    def terms_along_k(self) -> int:
        return self.depth.data

    def own_variables(self) -> frozenset[str]:
        return TILES | {TILE_K}

    def verify_(self) -> None:
        super().verify_()
        require(self.function.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")
        require(
            self.register.data < self.spare.data < self.spares.stop, "the spares must come after the result"
        )

    def set_up(self) -> list[StateOp]:
        buffer = self.window.data.symbol
        return [FormatOp("srca", buffer), InitUnpackOp(buffer, False), *super().set_up()]

    def touches(self) -> Touches:
        yield self, Touch.WRITES, self.register.data
        yield from ((self, Touch.SPOILS, spare) for spare in self.spares)

    @property
    def is_folded(self) -> bool:
        """Whether its last merge is left to the fold that follows, which saves a store and a load. Only a
        choice gives the same bits in either order."""
        fold = self.next_op
        return (
            isinstance(fold, FoldOp)
            and (fold.function, fold.register, fold.axis.data) == (self.function, self.register, Axis.COLS)
            and FORMS[self.function.data].function.selects
            and self.lanes is fold.lanes is None
            and self.depth.data > 1
            and not fold.is_on_pack_thread
        )

    def tile_cycles(self) -> float:
        function, at_once = self.function.data, len(self.spares)
        rounds, rest = divmod(self.depth.data - 1, at_once)
        merges = (merge_cycles(function, n, self.extent) for n in [at_once] * rounds + [rest] if n)
        return sum(merges) - self.is_folded * merge_cycles(function, 0)

    def cycles(self, rates: Rates) -> Cycles:
        return (
            super()
            .cycles(rates)
            ._replace(unpack=self.tiles * self.depth.data * rates.unpack(self.window.data))
        )


@irdl_op_definition
class FoldOp(_AlongAxisStep):
    """Reduces each tile of a register along an axis, and repeats the result along it."""

    name = "dst.fold"
    function = prop_def(WordAttr)
    assembly_format = "$function $register `over` $axis (`lanes` $lanes^)? attr-dict"

    def __init__(self, function: str, register: int, axis: Axis) -> None:
        self.assemble(function=WordAttr(function), register=RegisterAttr(register), axis=AxisAttr(axis))

    def verify_(self) -> None:
        super().verify_()
        require(self.function.data in REDUCERS, f"the function must be one of {', '.join(REDUCERS)}")

    def tile_cycles(self) -> float:
        return fold_cycles(self.function.data, self.axis.data, self.extent)


@irdl_op_definition
class SpreadOp(_AlongAxisStep):
    """`tile.spread` in a register that holds `i32` or floats."""

    name = "dst.spread"
    assembly_format = "$register `over` $axis (`lanes` $lanes^)? attr-dict"

    def __init__(self, register: int, axis: Axis) -> None:
        self.assemble(register=RegisterAttr(register), axis=AxisAttr(axis))

    def tile_cycles(self) -> float:
        return _in_strips(SPREAD_CYCLES[self.axis.data], self.extent)


@irdl_op_definition
class ButterfliesOp(_InPlaceStep):
    """`tile.butterflies` in a register."""

    name = "dst.butterflies"
    radix = prop_def(CountAttr)
    assembly_format = "$register `radix` $radix attr-dict"

    def __init__(self, register: int, radix: int) -> None:
        self.assemble(register=RegisterAttr(register), radix=CountAttr(radix))

    def verify_(self) -> None:
        verify_radix(self.radix.data, self.compute.subblock.data)

    def tile_cycles(self) -> float:
        return BUTTERFLIES_CYCLES[self.radix.data] / self.radix.data


@irdl_op_definition
class MaskOp(_InPlaceStep):
    """`tile.mask` in a register, of floats or of `integers`. It costs nothing on a tile with no padding."""

    name = "dst.mask"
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

    def touches(self) -> Touches:
        """Zero has the same bits in every layout."""
        is_zero = self.fill.data == 0 and self.integers is None
        yield self, Touch.ZEROES if is_zero else Touch.READS, self.register.data

    def tile_cycles(self) -> float:
        """A tile that it cuts takes `mask_cycles`, and which those are depends on the loops around it."""
        return 0


@irdl_op_definition
class ChooseOp(_InPlaceStep):
    """`tile.choose` in a register. Like a mask, it costs only on the tiles that it cuts."""

    name = "dst.choose"
    keep = prop_def(ConditionsAttr)
    other = prop_def(RegisterAttr)
    assembly_format = "$register `keep` $keep `else` $other attr-dict"

    def __init__(self, register: int, keep: Sequence[Condition], other: int) -> None:
        self.assemble(
            register=RegisterAttr(register), keep=ConditionsAttr(tuple(keep)), other=RegisterAttr(other)
        )

    def own_variables(self) -> frozenset[str]:
        return LANES

    def verify_(self) -> None:
        verify_limits(self.keep.data, MASK_STEPS)

    def touches(self) -> Touches:
        yield from ((self, Touch.READS, each.data) for each in (self.other, self.register))

    def tile_cycles(self) -> float:
        return 0


@irdl_op_definition
class TakeRowsOp(SfpuStep):
    """Row r of `register` becomes row `start + r * step` of `source`, if that has one.

    Until the `last` of these, `register` holds a row in each vector and is fit for nothing else.
    `repeat` is as in `tile.slice`, and `verbatim` as in `dst.store`.
    """

    name = "dst.take_rows"
    source = prop_def(RegisterAttr)
    start = prop_def(ExprAttr)
    step = prop_def(ExprAttr)
    register = prop_def(RegisterAttr)
    last = opt_prop_def(UnitAttr)
    repeat = opt_prop_def(CountAttr)
    verbatim = opt_prop_def(UnitAttr)
    assembly_format = (
        "$source `from` $start `step` $step (`repeat` $repeat^)? `->` $register (`last` $last^)? "
        "(`verbatim` $verbatim^)? attr-dict"
    )

    def __init__(
        self,
        source: int,
        start: Expr,
        step: Expr,
        register: int,
        last: bool,
        repeat: CountAttr | None,
        verbatim: bool = False,
    ) -> None:
        self.assemble(
            source=RegisterAttr(source),
            start=ExprAttr(start),
            step=ExprAttr(step),
            register=RegisterAttr(register),
            last=flag(last),
            repeat=repeat,
            verbatim=flag(verbatim),
        )

    def own_variables(self) -> frozenset[str]:
        return frozenset() if self.repeat is None else TILES

    def verify_(self) -> None:
        verify_walk(self.start.data, self.step.data, self.repeat)
        require(self.register != self.source, "the rows must go to another register")
        require(self.step.data.offset or self.last is not None, "a step of 0 fills the tile at once")
        joins = self.last is not None and self.step.data != Expr()
        require(joins or self.verbatim is None, "`verbatim` needs `last`, and a step other than 0")

    def touches(self) -> Touches:
        yield self, Touch.READS, self.source.data
        writes = Touch.WRITES if self.verbatim is None else Touch.WRITES_VERBATIM
        yield self, Touch.SPOILS if self.last is None else writes, self.register.data

    def tile_cycles(self) -> float:
        each = TAKE_ROWS_CYCLES
        if self.step.data == Expr():
            return each["spread"]
        cycles = each["call"] + each["join"] * (self.last is not None)
        if self.repeat is not None:
            times = self.repeat.data
            return (
                cycles
                + times * each["part"]
                + ceil_div(TILE // 4, times) * each["strip"]
                + TILE * each["row"]
            )
        if (start := self.start.data.constant) is None:
            return cycles + each["at run time"]
        rows = [row for n in range(TILE) if 0 <= (row := start + n * self.step.data.offset) < TILE]
        return cycles + len({row // 4 for row in rows}) * each["strip"] + len(rows) * each["row"]


@irdl_op_definition
class MultiplyOp(SfpuStep):
    """`tile.multiply` of two registers into a third."""

    name = "dst.multiply"
    lhs = prop_def(RegisterAttr)
    rhs = prop_def(RegisterAttr)
    terms = prop_def(CountAttr)
    register = prop_def(RegisterAttr)
    assembly_format = "$lhs `,` $rhs `terms` $terms `->` $register attr-dict"

    def __init__(self, lhs: int, rhs: int, terms: int, register: int) -> None:
        self.assemble(
            lhs=RegisterAttr(lhs),
            rhs=RegisterAttr(rhs),
            terms=CountAttr(terms),
            register=RegisterAttr(register),
        )

    def verify_(self) -> None:
        require(self.register not in (self.lhs, self.rhs), "the product must go to another register")
        require(0 < self.terms.data <= TILE, f"a tile has from 1 to {TILE} terms")

    def touches(self) -> Touches:
        yield from ((self, Touch.READS, operand.data) for operand in (self.lhs, self.rhs))
        yield self, Touch.WRITES, self.register.data

    def tile_cycles(self) -> float:
        return MULTIPLY_CYCLES["call"] + self.terms.data * MULTIPLY_CYCLES["term"]
