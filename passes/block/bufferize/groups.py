"""Writes a `tile.group` out as `dst` steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType
from tkc.base.targets import Target
from tkc.dialects import dst, tile
from tkc.dialects.attributes import ConditionsAttr, VectorType
from tkc.dialects.base import Op, block_of, dtype_of, enclosing, set_label, substituted
from tkc.dialects.dst.rates import pairwise_phases
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS, WHOLE, Extent, vector_registers
from tkc.dialects.functions import HALF_BF16_PLACE
from tkc.dialects.index import TILE_COL, TILE_K, TILE_ROW, Condition, Expr
from tkc.dialects.records import Access, Axis, Shape
from tkc.dialects.tile.blocks import shape_in_dst
from tkc.passes.base import inherit, producer
from tkc.passes.block.bufferize.names import name_of
from tkc.passes.block.dst_steps import Apply, Chain, Unpack, is_verbatim, plan_steps
from tkc.passes.block.facts import is_exact_in_bf16, is_level, zero_unless
from tkc.passes.block.lanes import union
from tkc.passes.tiling.subblocks import Part, parts_of

Window = Callable[[SSAValue], Access]
Lanes = Mapping[SSAValue, Shape]


def lower_group(
    group: tile.GroupOp, window: Window, adds_if: Sequence[Condition | None], slots: int, lanes: Lanes
) -> list[Operation]:
    """`adds_if` says for each result when the packer is to add it to what is in L1."""
    # Switching stalls the packer, so it is done once for the block unless the packs differ.
    shared = adds_if[0] if len(set(adds_if)) == 1 else None
    own = [None if shared else condition for condition in adds_if]
    parts = parts_of(shape_in_dst(tile.yielded(group.body)[0]), group.subblock.data)
    return _adding(
        group, shared, [op for part in parts for op in _lower_part(group, part, window, own, slots, lanes)]
    )


def _adding(group: tile.GroupOp, condition: Condition | None, ops: list[Operation]) -> list[Operation]:
    if condition is None:
        return ops
    return [dst.AccumulateOp([condition]).at(group), *ops, dst.OverwriteOp().at(group)]


def _lower_part(
    group: tile.GroupOp,
    part: Part,
    window: Window,
    adds_if: Sequence[Condition | None],
    slots: int,
    lanes: Lanes,
) -> list[Operation]:
    *ops, _ = group.body.ops
    values = tile.yielded(group.body)
    plan = plan_steps(ops, values, part.subblock, slots, group.preloads is not None)
    assert plan is not None
    body: list[Operation] = []
    for step in plan.steps:
        if isinstance(step, Unpack):
            number, shared = step.register
            body.append(dst.UnpackOp(window(step.value), number, shared=shared).at(group))
        elif isinstance(step, Chain):
            extent = Extent.of(union(*(lanes[value] for value, _ in step.stores)))
            loop = dst.SfpuOp(_rounded_by_carry(_contracted(_vector_ops(step)), group)).within(extent)
            if len(step.stores) == 1 and not step.verbatim and (limits := zero_unless(step.stores[0][0])):
                loop.only_if = ConditionsAttr(tuple(limits))
            body.append(inherit(loop, step.ops[-1] if step.ops else group))
        else:
            body += [
                inherit(op, step.op) for op in _apply(step, window, Extent.of(lanes[step.op.results[0]]))
            ]
    body = _without_repeated_unpacks(body)
    packs: dict[Condition | None, list[Operation]] = {}
    for result, value, register, condition in zip(group.outputs, values, plan.results, adds_if, strict=True):
        is_summed = shape_in_dst(value) != block_of(value).shape
        is_rectified = isinstance(producer(value), tile.RectifyOp)
        packs.setdefault(condition, []).append(
            dst.PackOp(register, window(result), is_summed, is_verbatim(value), is_rectified).at(group)
        )
    body += [op for condition, ops in packs.items() for op in _adding(group, condition, ops)]
    compute = inherit(dst.ComputeOp(part.shape, part.subblock, body, preloaded=bool(plan.preloads)), group)
    if part.first_row or part.first_col:
        place = {TILE_ROW: Expr.of(TILE_ROW) + part.first_row, TILE_COL: Expr.of(TILE_COL) + part.first_col}
        for op in compute.walk():
            op.properties = substituted(op.properties, place)
    unpacks = [
        dst.UnpackOp(window(each.value), each.register.number, shared=True).at(group)
        for each in plan.preloads
    ]
    return (
        [dst.ComputeOp(Shape(1, 2), Shape(1, 1), unpacks, preloads=True).at(group), compute]
        if unpacks
        else [compute]
    )


def _without_repeated_unpacks(ops: list[Operation]) -> list[Operation]:
    """Taking rows leaves its source as it was."""
    repeated = [
        again
        for first, take, again in zip(ops, ops[1:], ops[2:], strict=False)
        if isinstance(take, dst.TakeRowsOp)
        and isinstance(first, dst.UnpackOp)
        and isinstance(again, dst.UnpackOp)
        and first.register == take.source
        and first.properties == again.properties
    ]
    return [op for op in ops if op not in repeated]


def _along(access: Access, variable: str) -> Access:
    """A window with one of its sides run through by the step's own inner loop."""
    return Access(access.symbol, (access.position.substitute({variable: Expr.of(TILE_K)}),))


def _apply(step: Apply, window: Window, extent: Extent) -> Iterator[Op]:
    op, register = step.op, step.register
    by_axis = {Axis.COLS: Extent(extent.strips), Axis.ROWS: WHOLE}
    match op:
        case tile.MatmulOp():
            lhs, rhs = _along(window(op.lhs), TILE_COL), _along(window(op.rhs), TILE_ROW)
            yield dst.MatmulOp(lhs, rhs, block_of(op.lhs).shape.cols, register, op.flipped is not None)
        case tile.PairwiseOp():
            function, program = op.function.data, enclosing(op, tile.ProgramOp)[0]
            phases = pairwise_phases(tile.kernel_of(op).target, function, dtype_of(op.rhs), program.dst.data)
            yield dst.PairwiseOp(function, window(op.lhs), window(op.rhs), op.spreads, phases, register)
        case tile.PoolOp():
            terms = _along(window(op.input), TILE_ROW if op.axis.data is Axis.ROWS else TILE_COL)
            yield dst.PoolOp(terms, window(op.ones), op.depth, op.axis.data, register)
        case tile.FlipOp():
            yield dst.UnpackOp(window(op.input), register, flipped=True)
        case tile.SliceOp():
            (spare,) = step.spares
            for n, value in enumerate(op.inputs):
                yield dst.UnpackOp(window(value), spare, op.flipped is not None)
                start, is_last = op.start.data - n * TILE, n == len(op.inputs) - 1
                yield dst.TakeRowsOp(
                    spare, start, op.step.data, register, is_last, op.repeat, is_last and step.verbatim
                )
        case tile.MultiplyOp():
            lhs, rhs = step.spares
            yield from (dst.UnpackOp(window(op.lhs), lhs), dst.UnpackOp(window(op.rhs), rhs))
            yield dst.MultiplyOp(lhs, rhs, op.terms.data, register)
        case tile.ScanRowsOp():
            sources = dict(zip((register, *step.spares), op.values, strict=True))
            yield from (dst.UnpackOp(window(value), number) for number, value in sources.items())
            integers = [number for number, value in sources.items() if dtype_of(value) is DType.I32]
            yield dst.ScanRowsOp(
                op.recurrence.data, list(sources), integers, op.rows.data, bool(op.backwards)
            )
        case tile.KeepLargestOp():
            yield dst.KeepLargestOp(step.spares[0], register, op.signed is not None)
        case tile.ButterfliesOp():
            yield dst.ButterfliesOp(register, op.radix.data)
        case tile.SpreadOp():
            yield dst.SpreadOp(register, op.axis.data).within(by_axis[op.axis.data])
        case tile.MaskOp():
            yield dst.MaskOp(register, op.keep.data, op.fill.data, dtype_of(op.result) is DType.I32)
        case tile.ChooseOp():
            yield dst.ChooseOp(register, op.keep.data, *step.spares)
        case tile.CombineOp():
            terms = _along(window(op.input), TILE_ROW if op.axis.data is Axis.ROWS else TILE_COL)
            yield dst.CombineOp(op.function.data, terms, op.depth, register, step.spares).within(extent)
        case _:
            assert isinstance(op, tile.FoldOp)
            yield dst.FoldOp(op.function.data, register, op.axis.data).within(by_axis[op.axis.data])


def _vector_dtype(value: SSAValue) -> DType:
    return DType.I32 if dtype_of(value) is DType.I32 else DType.F32


def _vector_ops(chain: Chain) -> list[Operation]:
    """Operands are loaded or made just before each use, which costs a cycle and saves a register."""
    ops: list[Operation] = []
    computed: dict[SSAValue, SSAValue] = {}

    def vector(value: SSAValue) -> SSAValue:
        if value in computed:
            return computed[value]
        source, dtype = producer(value), _vector_dtype(value)
        if value in chain.loads:
            number, shared = chain.loads[value]
            op = dst.LoadOp(number, dtype, shared, is_level(value))
        else:
            assert source is not None
            op = type(source).create(result_types=[VectorType(dtype)], properties=source.properties)
        assert isinstance(op, Op)
        set_label(op.at(source), name_of(value))
        ops.append(op)
        return op.results[0]

    for op in chain.ops:
        inputs = {value: vector(value) for value in dict.fromkeys(op.inputs)}
        result = VectorType(_vector_dtype(op.result))
        mapped = tile.MapOp(op.function_name.data, [inputs[value] for value in op.inputs], result)
        ops.append(inherit(mapped, op))
        computed[op.result] = mapped.result
    for value, register in chain.stores:
        stored = vector(value)
        if register in chain.verbatim and not is_exact_in_bf16(value):
            ops.append(rounded := tile.MapOp("round_away", [stored], stored.type))
            set_label(rounded.at(producer(stored)), f"{name_of(value)}.bf16")
            stored = rounded.result
        ops.append(dst.StoreOp(stored, register, register in chain.verbatim))
    return ops


def _contracted(ops: list[Operation]) -> list[Operation]:
    """A product that is only added to something becomes one multiply-add, if there are registers for it."""
    for total in [op for op in ops if isinstance(op, tile.MapOp) and op.function.name == "add"]:
        for term, other in (total.inputs, total.inputs[::-1]):
            product = producer(term)
            if not (
                isinstance(product, tile.MapOp) and product.function.name == "mul" and term.has_one_use()
            ):
                continue
            fused = inherit(tile.MapOp("mad", [*product.inputs, other], total.result.type), total)
            total.result.replace_all_uses_with(fused.results[0])
            shorter = [fused if op is total else op for op in ops if op is not product]
            if vector_registers(shorter) <= VECTOR_REGISTERS:
                total.drop_all_references()
                product.drop_all_references()
                ops = shorter
                break
            fused.results[0].replace_all_uses_with(total.result)
            fused.drop_all_references()
    return ops


def _gives_quiet_nans(op: tile.MapOp, target: Target) -> bool:
    if op.routine.is_guarded:
        return len(op.inputs) == 1 and not op.function.is_partial
    return op.routine.is_one_mad and target.has_quiet_nans


def _rounded_by_carry(ops: list[Operation], group: tile.GroupOp) -> list[Operation]:
    """If a value's NaNs are all quiet, adding half a bf16 place to its bits rounds it and keeps them."""
    target = tile.kernel_of(group).target
    for op in [op for op in ops if isinstance(op, tile.MapOp) and op.function.name == "round_away"]:
        source, store = producer(op.inputs[0]), op.result.get_user_of_unique_use()
        is_stored = isinstance(store, dst.StoreOp) and store.verbatim is not None
        if is_stored and isinstance(source, tile.MapOp) and _gives_quiet_nans(source, target):
            half = tile.ConstantOp(HALF_BF16_PLACE, VectorType(DType.I32)).at(op)
            carried = inherit(tile.MapOp("carry", [source.result, half.result], op.result.type), op)
            op.result.replace_all_uses_with(carried.results[0])
            op.drop_all_references()
            ops[ops.index(op) : ops.index(op) + 1] = half, carried
    return ops
