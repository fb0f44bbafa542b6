"""The `tile` ops that hold other ops, and the declarations of a kernel's arguments."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, NoTerminator

from tkc.base.formats import DType, Fidelity, Precision
from tkc.base.placement import Thread
from tkc.base.targets import TARGETS, Target
from tkc.dialects.attributes import (
    ConditionsAttr,
    CountAttr,
    CountsAttr,
    DTypeAttr,
    ExprAttr,
    FidelityAttr,
    IndexAttr,
    LayoutAttr,
    MemoryAttr,
    NumberAttr,
    PrecisionAttr,
    RoleAttr,
    RoundsAttr,
    ScheduleAttr,
    ShapeAttr,
    SymbolAttr,
    TensorType,
    ThreadAttr,
    WordAttr,
)
from tkc.dialects.base import Op, block_of, enclosing, flag, require
from tkc.dialects.index import CORE_X, CORE_Y, Condition, Expr
from tkc.dialects.records import Role, Rounds, Shape, Storage
from tkc.dialects.run_time import GREATEST, LEAST


def region(ops: Iterable[Operation] = (), argument_types: Sequence[Attribute] = ()) -> Region:
    return Region(Block(ops, arg_types=argument_types))


@irdl_op_definition
class TensorOp(Op):
    """Declares a tensor in device memory: an argument, or a temporary between two programs. A `const` input
    stays the same over many calls."""

    name = "tile.tensor"
    symbol = prop_def(SymbolAttr)
    role = prop_def(RoleAttr)
    type = prop_def(TensorType)
    layout = prop_def(LayoutAttr)
    memory = prop_def(MemoryAttr)
    row_major = opt_prop_def(UnitAttr)
    const = opt_prop_def(UnitAttr)
    assembly_format = (
        "$symbol $role (`const` $const^)? $type $layout (`row_major` $row_major^)? `in` $memory attr-dict"
    )

    def __init__(self, symbol: str, role: Role, storage: Storage, is_const: bool = False) -> None:
        self.assemble(
            symbol=SymbolAttr(symbol),
            role=RoleAttr(role),
            type=TensorType(storage.tensor),
            layout=LayoutAttr(storage.layout),
            memory=MemoryAttr(storage.memory),
            row_major=flag(storage.row_major),
            const=flag(is_const),
        )

    @property
    def is_const(self) -> bool:
        return self.const is not None

    @property
    def storage(self) -> Storage:
        return Storage(self.type.data, self.layout.data, self.memory.data, self.row_major is not None)

    def verify_(self) -> None:
        dims = self.type.data.dims
        require(all(dim.size > 0 and not dim.is_block for dim in dims), "a stored tensor has fixed sizes")
        require(not self.is_const or self.role.data is Role.INPUT, "only an input can be const")
        require(self.layout.data != "flat" or len(dims) == 1, "only a vector can be flat")
        require(self.layout.data != "row_major", "write `tiled row_major` or `flat row_major`")
        has_rows = not self.type.data.dtype.is_block_float and self.memory.data.shards is None
        require(self.row_major is None or has_rows, "neither a block float nor shards can be row-major")


@irdl_op_definition
class ParameterOp(Op):
    """Declares a runtime scalar, perhaps with its default value. A launch checks an i32's range."""

    name = "tile.parameter"
    symbol = prop_def(SymbolAttr)
    default = opt_prop_def(NumberAttr)
    ends = opt_prop_def(IndexAttr)
    assembly_format = "$symbol (`i32` $ends^)? (`=` $default^)? attr-dict"

    def __init__(self, symbol: str, default: float | None, dtype: DType = DType.F32) -> None:
        self.assemble(
            symbol=SymbolAttr(symbol),
            default=None if default is None else NumberAttr(default),
            ends=IndexAttr((Expr.of(LEAST), Expr.of(GREATEST))) if dtype is DType.I32 else None,
        )

    @property
    def dtype(self) -> DType:
        return DType.F32 if self.ends is None else DType.I32

    @property
    def range(self) -> tuple[int, int] | None:
        """The least and the greatest value of an i32."""
        return None if self.ends is None else (self.ends.data[0].offset, self.ends.data[-1].offset)

    def verify_(self) -> None:
        ends = (Expr(), Expr()) if self.ends is None else self.ends.data
        require([end.terms for end in ends] == [(), ()], "a range is two numbers")


@irdl_op_definition
class KernelOp(Op):
    """A kernel at fixed sizes: its declarations in signature order, then its work."""

    name = "tile.kernel"
    symbol = prop_def(SymbolAttr)
    target_name = prop_def(WordAttr)
    precision = prop_def(PrecisionAttr)
    schedule = opt_prop_def(ScheduleAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = (
        "$symbol `for` $target_name `precision` $precision (`schedule` $schedule^)? "
        "attr-dict-with-keyword $body"
    )

    def __init__(self, symbol: str, target: str, precision: Precision, ops: Iterable[Operation] = ()) -> None:
        self.assemble(
            regions=[region(ops)],
            symbol=SymbolAttr(symbol),
            target_name=WordAttr(target),
            precision=PrecisionAttr(precision),
        )

    @property
    def target(self) -> Target:
        return TARGETS[self.target_name.data]

    @property
    def tensors(self) -> dict[str, TensorOp]:
        return {op.symbol.data: op for op in self.body.ops if isinstance(op, TensorOp)}

    @property
    def parameters(self) -> dict[str, ParameterOp]:
        return {op.symbol.data: op for op in self.body.ops if isinstance(op, ParameterOp)}

    @property
    def programs(self) -> list[ProgramOp]:
        return [op for op in self.body.ops if isinstance(op, ProgramOp)]

    @property
    def work(self) -> list[Operation]:
        """The ops of its body, with those of each `tile.rounds` before that op."""
        return list(_flattened(self.body))

    def verify_(self) -> None:
        require(self.target_name.data in TARGETS, f"the target must be one of {', '.join(TARGETS)}")


def _flattened(body: Region) -> Iterator[Operation]:
    for op in body.ops:
        if isinstance(op, RoundsOp):
            yield from _flattened(op.body)
        yield op


def kernel_of(op: Operation) -> KernelOp:
    """The kernel that a module holds, or that an op is part of."""
    kernels = [*op.ops] if isinstance(op, ModuleOp) else [*enclosing(op, KernelOp), op][:1]
    require(len(kernels) == 1 and isinstance(kernels[0], KernelOp), "expected exactly one tile.kernel")
    assert isinstance(kernels[0], KernelOp)
    return kernels[0]


class RepeatedOp(Op):
    """With `rounds`, it runs once in each. Neighbours that have the same rounds take turns."""

    repeats = opt_prop_def(RoundsAttr)

    @property
    def rounds(self) -> tuple[Rounds, ...]:
        return () if self.repeats is None else self.repeats.data

    @property
    def times(self) -> int:
        return math.prod(each.stop for each in self.rounds)

    @property
    def first_round(self) -> dict[str, int]:
        return {each.variable: 0 for each in self.rounds}

    def inner_variables(self) -> frozenset[str]:
        return frozenset(self.first_round)


@irdl_op_definition
class RoundsOp(RepeatedOp):
    """A loop on whole tensors whose body may be cut into stages. What it carries is in the tensors that it
    swaps: a round loads the first of a pair, and stores the second."""

    name = "tile.rounds"
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = "($repeats^)? attr-dict-with-keyword $body"

    def __init__(self, rounds: Rounds, ops: Iterable[Operation] = ()) -> None:
        self.assemble(regions=[region(ops)], repeats=RoundsAttr((rounds,)))

    def verify_(self) -> None:
        require(len(self.rounds) == 1, "it is one loop")


@irdl_op_definition
class StageOp(RepeatedOp):
    """The whole-tensor ops that become one program. Stages talk through tensors only."""

    name = "tile.stage"
    symbol = prop_def(SymbolAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = "$symbol (`rounds` $repeats^)? attr-dict-with-keyword $body"

    def __init__(self, symbol: str, ops: Iterable[Operation] = (), rounds: Sequence[Rounds] = ()) -> None:
        repeats = RoundsAttr(tuple(rounds)) if rounds else None
        self.assemble(regions=[region(ops)], symbol=SymbolAttr(symbol), repeats=repeats)


@irdl_op_definition
class ProgramOp(RepeatedOp):
    """One launch. Every core of the grid, x by y, runs the body; programs run one after another.

    A `threaded` program holds only declarations and up to three `tile.thread`s, which run side by side.
    Any other runs on each core as one thread. In the `crossed` columns of cores, the reader uses NoC 1 and
    the writer NoC 0.
    """

    name = "tile.program"
    symbol = prop_def(SymbolAttr)
    grid = prop_def(ShapeAttr)
    fidelity = prop_def(FidelityAttr)
    dst = prop_def(DTypeAttr)
    threaded = opt_prop_def(UnitAttr)
    crossed = opt_prop_def(CountsAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = (
        "$symbol `grid` $grid `fidelity` $fidelity `dst` $dst (`threaded` $threaded^)? "
        "(`crossed` $crossed^)? (`rounds` $repeats^)? attr-dict-with-keyword $body"
    )

    def __init__(
        self,
        symbol: str,
        grid: tuple[int, int],
        fidelity: Fidelity,
        dst: DType,
        ops: Iterable[Operation] = (),
        threaded: bool = False,
        rounds: Sequence[Rounds] = (),
        crossed: Sequence[int] = (),
    ) -> None:
        self.assemble(
            regions=[region(ops)],
            symbol=SymbolAttr(symbol),
            crossed=CountsAttr(tuple(crossed)) if crossed else None,
            grid=ShapeAttr(Shape(*grid)),
            fidelity=FidelityAttr(fidelity),
            dst=DTypeAttr(dst),
            threaded=flag(threaded),
            repeats=RoundsAttr(tuple(rounds)) if rounds else None,
        )

    @property
    def cores(self) -> list[tuple[int, int]]:
        width, height = self.grid.data
        return [(x, y) for y in range(height) for x in range(width)]

    @property
    def crossed_columns(self) -> tuple[int, ...]:
        return () if self.crossed is None else self.crossed.data

    @property
    def dst_slots(self) -> int:
        return kernel_of(self).target.dst_tiles // (2 if self.dst.data is DType.F32 else 1)

    @property
    def threads(self) -> dict[Thread, ThreadOp]:
        """The threads of a threaded program."""
        return {op.thread.data: op for op in self.body.ops if isinstance(op, ThreadOp)}

    def inner_variables(self) -> frozenset[str]:
        return frozenset({CORE_X, CORE_Y, *self.first_round})

    def verify_(self) -> None:
        require(self.dst.data in (DType.F32, DType.BF16), "DST holds f32 or bf16")
        require(self.grid.data.tiles > 0, "the grid has no cores")
        columns = set(range(self.grid.data[0]))
        require(set(self.crossed_columns) < columns, "only some of the grid's columns can be crossed")


@irdl_op_definition
class ThreadOp(Op):
    """Ops that belong to one of a core's threads. Before `split-threads`, all others belong to compute."""

    name = "tile.thread"
    thread = prop_def(ThreadAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = "$thread attr-dict-with-keyword $body"

    def __init__(self, thread: Thread, ops: Iterable[Operation] = ()) -> None:
        self.assemble(regions=[region(ops)], thread=ThreadAttr(thread))

    def verify_(self) -> None:
        require(not enclosing(self, ThreadOp), "threads do not nest")


def thread_of(op: Operation) -> Thread:
    around = enclosing(op, ThreadOp)
    return around[0].thread.data if around else Thread.COMPUTE


@irdl_op_definition
class YieldOp(Op):
    """Ends a region and gives its values to the op around it."""

    name = "tile.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())
    assembly_format = "($values^ `:` type($values))? attr-dict"

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        self.assemble(values)


def yielded(body: Region) -> Sequence[SSAValue]:
    last = body.block.last_op
    return last.values if isinstance(last, YieldOp) else ()


@irdl_op_definition
class ForOp(Op):
    """Runs the body with `variable` from 0 up to `count`.

    On blocks it has three kinds of result, in this order. A *carried* one starts from an operand and is a
    block argument of the body. A *summed* one is the sum of what is yielded, added up in L1 by the packer.
    A *collected* one, a panel, is all that is yielded, stacked by rows.
    """

    name = "tile.for"
    variable = prop_def(WordAttr)
    count = prop_def(ExprAttr)
    sums = opt_prop_def(CountAttr)
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = (
        "$variable `to` $count (`from` $initial^ `:` type($initial))? (`sums` $sums^)? "
        "(`->` type($outputs)^)? attr-dict-with-keyword $body"
    )

    def __init__(
        self,
        variable: str,
        count: Expr | int,
        body: Region,
        initial: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        sums: int = 0,
    ) -> None:
        self.assemble(
            initial,
            results,
            [body],
            variable=WordAttr(variable),
            count=ExprAttr(Expr.of(count)),
            sums=CountAttr(sums) if sums else None,
        )

    @property
    def carried(self) -> range:
        return range(len(self.initial))

    @property
    def summed(self) -> range:
        return range(self.carried.stop, self.carried.stop + (0 if self.sums is None else self.sums.data))

    @property
    def collected(self) -> range:
        return range(self.summed.stop, len(self.outputs))

    def inner_variables(self) -> frozenset[str]:
        return frozenset({self.variable.data})

    def verify_(self) -> None:
        values, arguments = yielded(self.body), self.body.block.args
        require(len(values) == len(self.outputs) >= self.summed.stop, "each result needs one yielded value")
        require(len(arguments) == len(self.initial), "each carried value needs one block argument")
        for n in self.carried:
            shapes = {block_of(v[n]).shape for v in (self.initial, arguments, values, self.outputs)}
            require(len(shapes) == 1, "a carried value keeps its shape")
        for n in self.summed:
            require(
                block_of(values[n]).shape == block_of(self.outputs[n]).shape, "a sum has its terms' shape"
            )
        for n in self.collected:
            tiles = self.count.data * block_of(values[n]).shape.tiles
            require(
                tiles.constant == block_of(self.outputs[n]).shape.tiles, "a panel holds every block yielded"
            )


@irdl_op_definition
class IfOp(Op):
    """Runs the first region if every condition holds, and else the second."""

    name = "tile.if"
    conditions = prop_def(ConditionsAttr)
    then = region_def("single_block")
    otherwise = region_def()
    traits = traits_def(NoTerminator())
    assembly_format = "$conditions attr-dict-with-keyword $then (`else` $otherwise^)?"

    def __init__(
        self, conditions: Sequence[Condition], then: Iterable[Operation], otherwise: Sequence[Operation] = ()
    ) -> None:
        regions = [region(then), region(otherwise) if otherwise else Region()]
        self.assemble(regions=regions, conditions=ConditionsAttr(tuple(conditions)))


def ranges_at(op: Operation) -> dict[str, tuple[int, int]]:
    """The ranges of the core coordinates and loop counters that are defined around an op."""
    ranges: dict[str, tuple[int, int]] = {}
    for outer in enclosing(op, Op):
        if isinstance(outer, RepeatedOp):
            ranges |= {each.variable: (0, each.stop - 1) for each in outer.rounds}
        if isinstance(outer, ProgramOp):
            width, height = outer.grid.data
            ranges |= {CORE_X: (0, width - 1), CORE_Y: (0, height - 1)}
        elif isinstance(outer, ForOp):
            ranges[outer.variable.data] = (0, max(0, outer.count.data.bounds(ranges)[1] - 1))
    return ranges
