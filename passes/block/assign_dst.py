"""`assign-dst`: ops that fit in DST together form a group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from tkc.base.formats import DType
from tkc.base.targets import Target
from tkc.dialects import tile
from tkc.dialects.attributes import ShapeAttr
from tkc.dialects.base import block_of, dtype_of, enclosing, ops_in
from tkc.dialects.dst.rates import matmul_cycles, unpack_cycles
from tkc.dialects.dst.vector_loop import TILE_VECTORS
from tkc.dialects.records import Shape
from tkc.dialects.tile.blocks import shape_in_dst
from tkc.dialects.tile.values import ValueOp
from tkc.passes.base import (
    GENERATED,
    ORDINARY,
    READS,
    ProgramPass,
    block_around,
    inherit,
    is_only_multiplied,
    producer,
    remove_dead_values,
    users,
)
from tkc.passes.block.dst_steps import (
    COMPUTED,
    FROM_BUFFERS,
    Apply,
    Chain,
    Step,
    Steps,
    Unpack,
    buffered_operands,
    is_pack,
    plan_steps,
)
from tkc.passes.tiling.subblocks import fastest_subblock, fills, parts_of, subblocks_in

_LOOKAHEAD = 96
"""How many ops a group looks at, which keeps the pass linear."""

_FETCHES = READS | tile.PickOp
_ACROSS_TILES = tile.CombineOp | tile.PoolOp | tile.ButterfliesOp


@dataclass(frozen=True)
class AssignDst(ProgramPass):
    """Each group takes as many of the ops after it as fit. Only a value that leaves its group is packed, so
    an expression with more live values than DST has slots simply becomes several groups."""

    name = "assign-dst"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for op in ops_in(program, ValueOp):
            # 16-bit DST and the FPU keep no special values anyway.
            if dtype_of(op.result) is DType.BF16 and (
                program.dst.data is DType.BF16 or is_only_multiplied(op.result)
            ):
                op.attributes[ORDINARY] = UnitAttr()
        for product in ops_in(program, tile.MatmulOp):
            _hoist_bias(product)
        for block in [program.body.block, *(loop.body.block for loop in ops_in(program, tile.ForOp))]:
            _group_in(block, program)
        remove_dead_values(program)


def _hoist_bias(product: tile.MatmulOp) -> None:
    """A row that is spread before the product can be added to it in the same visit to DST."""
    user = product.result.get_user_of_unique_use()
    for spread in map(producer, user.operands) if isinstance(user, tile.MapOp) else ():
        if isinstance(spread, tile.SpreadOp) and isinstance(read := producer(spread.input), tile.ReadOp):
            for op in (read, spread):
                if op.parent is product.parent and product.is_before_in_block(op):
                    op.detach()
                    block_around(product).insert_op_before(op, product)


def _group_in(block: Block, program: tile.ProgramOp) -> None:
    op, slots = block.first_op, program.dst_slots
    while op is not None:
        if isinstance(op, COMPUTED):
            # Trying every op's slots in turn takes quadratic time, and most groups fit whole.
            members, fetches = _grow(op, _can_join)
            if not _has_slots(members, slots) and not _narrow_products(members, program):
                members, fetches = _grow(op, lambda ops: _can_join(ops) and _has_slots(ops, slots))
            op = _wrap(members, fetches, *_subblock(members, program))
        op = op.next_op


def _grow(
    first: Operation, admits: Callable[[Sequence[Operation]], bool]
) -> tuple[list[Operation], list[Operation]]:
    """The ops of the group that starts at `first`, and the later fetches that must move in front of it."""
    shape = shape_in_dst(first.results[0])
    members, fetches = [first], list[Operation]()
    out_of_reach: set[Operation] = set()
    op = first
    for _ in range(_LOOKAHEAD):
        op = op.next_op
        if op is None or op.regions:
            break
        sources = {producer(value) for value in op.operands}
        if sources & out_of_reach:
            out_of_reach.add(op)
        elif isinstance(op, _FETCHES | GENERATED) and not sources.intersection(members):
            fetches.append(op)
        elif isinstance(op, COMPUTED) and shape_in_dst(op.result) == shape and admits([*members, op]):
            members.append(op)
        else:
            out_of_reach.add(op)
    if shape.tiles > 1:
        members = _related(members)
        members = [op for op in members if op is first or not _is_better_later(op, members)]
    wanted = {producer(value) for member in members for value in member.operands}
    for fetch in reversed(fetches):
        if fetch in wanted:
            wanted.update(map(producer, fetch.operands))
    return members, [fetch for fetch in fetches if fetch in wanted and not isinstance(fetch, GENERATED)]


def _can_join(members: Sequence[Operation]) -> bool:
    """Whether the last can follow the others without a trip through L1."""
    *earlier, new = members
    if any(producer(value) in earlier for value in buffered_operands(new)):
        return False
    return not any(is_pack(source := producer(value)) and source in earlier for value in new.operands)


def _has_slots(members: Sequence[Operation], slots: int) -> bool:
    subblock = _fixed_subblock(members, slots) or Shape(1, 1)
    if any(subblock.cols % radix for radix in _radices(members)):
        return False
    parts, outputs = parts_of(shape_in_dst(members[0].results[0]), subblock), _outputs(members)
    if len(parts) > 1 and any(isinstance(op, _ACROSS_TILES) for op in members):
        return False
    return all(plan_steps(members, outputs, part.subblock, slots) is not None for part in parts)


def _narrow_products(members: Sequence[Operation], program: tile.ProgramOp) -> bool:
    """Products give up some of their subblock to what follows them, if that costs them less than the SFPU's
    work, which `overlap-units` can then hide behind them."""
    products, slots = [op for op in members if isinstance(op, tile.MatmulOp)], program.dst_slots
    if not products or (wanted := _fixed_subblock(members, slots)) is None or _radices(members):
        return False
    block, outputs = block_of(products[0].result).shape, _outputs(members)
    gains = {
        option: _gain_from_overlap(plan, option, wanted, block, program)
        for option in subblocks_in(block, wanted.tiles // 2)
        if fills(block, option) and (plan := plan_steps(members, outputs, option, slots)) is not None
    }
    if not gains or gains[best := max(gains, key=lambda each: (gains[each], each.cols))] <= 0:
        return False
    products[0].attributes["subblock"] = ShapeAttr(best)
    return True


def _gain_from_overlap(
    plan: Steps, subblock: Shape, wanted: Shape, block: Shape, program: tile.ProgramOp
) -> float:
    """Roughly, for each tile, against products in subblocks of their own."""
    target, filling = tile.kernel_of(program).target, list(takewhile(_fills_dst, plan.steps))
    if any(map(_fills_dst, plan.steps[len(filling) :])):
        return 0
    products = [each.op for each in filling if isinstance(each, Apply) and isinstance(each.op, tile.MatmulOp)]

    def multiplying(size: Shape) -> float:
        each_step = (
            block_of(op.lhs).shape.cols
            * matmul_cycles(target, size, dtype_of(op.lhs), dtype_of(op.rhs), program.fidelity.data)
            for op in products
        )
        return (sum(each_step) + target.compute.subblock_cycles) / size.tiles

    math = multiplying(subblock) + _overhead(Steps(filling, [], []), subblock, target)
    chains = [step for step in plan.steps if isinstance(step, Chain)]
    sfpu = TILE_VECTORS * sum(
        sum(op.routine.least_cycles for op in each.ops) + len(each.loads) + len(each.stores)
        for each in chains
    )
    return multiplying(wanted) + sfpu - max(math, sfpu) - min(math, sfpu) * subblock.tiles / block.tiles


def _fills_dst(step: Step) -> bool:
    return isinstance(step, Unpack) or (isinstance(step, Apply) and isinstance(step.op, FROM_BUFFERS))


def _related(members: list[Operation]) -> list[Operation]:
    """Those linked to the first by some value. The others would only take slots from its subblock."""

    def values(op: Operation) -> set[SSAValue]:
        return {*op.results, *(value for value in op.operands if not isinstance(producer(value), GENERATED))}

    linked, others = values(members[0]), members[1:]
    while joining := [op for op in others if linked & values(op)]:
        linked.update(*map(values, joining))
        others = [op for op in others if op not in joining]
    return [op for op in members if op not in others]


def _is_better_later(op: Operation, members: Sequence[Operation]) -> bool:
    """A map of a value that is in L1 anyway, for one map in a later group, can join that with no pack."""
    if not isinstance(op, tile.MapOp):
        return False
    inputs = [value for value in op.inputs if not isinstance(producer(value), GENERATED)]
    user = op.result.get_user_of_unique_use()
    if len(inputs) != 1 or not isinstance(user, tile.MapOp) or user in members or user is not op.next_op:
        return False
    is_in_buffer = producer(inputs[0]) not in members or any(each not in members for each in users(inputs[0]))
    return is_in_buffer and user.result.type == op.result.type


def _subblock(members: Sequence[Operation], program: tile.ProgramOp) -> tuple[Shape, bool]:
    """A large one shares out the cost of a visit to DST, and a small one leaves room for longer chains. With
    it comes whether the group preloads."""
    slots, outputs, target = program.dst_slots, _outputs(members), tile.kernel_of(program).target
    if (subblock := _fixed_subblock(members, slots)) is not None:
        return subblock, False
    block = shape_in_dst(members[0].results[0])
    shares = any(block_of(value).shape.tiles == 1 for op in members for value in op.operands)
    costs = {
        (option, preloads): _overhead(steps, option, target) + _preloading(steps, target) / block.tiles
        for option in subblocks_in(block, slots)
        for preloads in (False, True)[: 1 + (shares and block.tiles > 2 * option.tiles)]
        if fills(block, option)
        and (steps := plan_steps(members, outputs, option, slots, preloads)) is not None
    }
    return min(costs, key=lambda each: (costs[each], -each[0].cols))


def _preloading(plan: Steps, target: Target) -> float:
    unpacks = sum(unpack_cycles(target, dtype_of(step.value)) for step in plan.preloads)
    return unpacks and 2 * (unpacks + target.compute.subblock_cycles + target.compute.init_cycles)


def _overhead(plan: Steps, subblock: Shape, target: Target) -> float:
    """Roughly, the cycles of a tile that depend on the subblock."""
    unpacks = [step for step in plan.steps if isinstance(step, Unpack)]
    formats = [dtype_of(step.value) for step in unpacks]
    switches = sum(dtype is not formats[n - 1] for n, dtype in enumerate(formats))
    cycles = target.compute.subblock_cycles + 2 * switches * target.compute.init_cycles
    for step, dtype in zip(unpacks, formats, strict=True):
        cycles += unpack_cycles(target, dtype) * (1 if step.register.shared else subblock.tiles)
    chains = (step for step in plan.steps if isinstance(step, Chain))
    moves = sum(1 + len(chain.loads) + len(chain.stores) for chain in chains)
    for step in plan.steps:
        if isinstance(step, Apply) and isinstance(step.op, tile.CombineOp):
            moves += 3 * step.op.depth / len(step.spares)
    return cycles / subblock.tiles + moves * TILE_VECTORS


def _outputs(members: Sequence[Operation]) -> list[SSAValue]:
    inside = set(members)
    return [op.results[0] for op in members if not inside.issuperset(users(op.results[0]))]


def _radices(members: Sequence[Operation]) -> list[int]:
    return [op.radix.data for op in members if isinstance(op, tile.ButterfliesOp)]


def _fixed_subblock(members: Sequence[Operation], slots: int) -> Shape | None:
    """A product wants the schedule's subblock, or else the fastest that is no larger, and butterflies want a
    whole run of tiles. The rest of the group makes do."""
    product = next((op for op in members if isinstance(op, tile.MatmulOp)), None)
    if product is None:
        return Shape(1, max(radices)) if (radices := _radices(members)) else None
    hint = product.attributes.get("subblock")
    wanted = hint.data if isinstance(hint, ShapeAttr) else Shape(2, slots // 2)
    block, program = block_of(product.result).shape, enclosing(product, tile.ProgramOp)[0]
    if wanted.tiles <= slots and fills(block, wanted):
        return wanted
    target, formats = tile.kernel_of(program).target, map(dtype_of, product.operands)
    return fastest_subblock(target.name, block, min(slots, wanted.tiles), *formats, program.fidelity.data)


def _wrap(
    members: list[Operation], fetches: list[Operation], subblock: Shape, preloads: bool
) -> tile.GroupOp:
    first, outputs = members[0], _outputs(members)
    block, anchor = first.parent, first.prev_op
    assert block is not None
    generated: dict[SSAValue, Operation] = {}
    for op in (*fetches, *members):
        op.detach()
    for op in members:
        op.attributes.pop("subblock", None)
        for n, value in enumerate(op.operands):
            if isinstance(source := producer(value), GENERATED):
                op.operands[n] = generated.setdefault(value, source.clone()).results[0]
    group = tile.GroupOp(subblock, [*generated.values(), *members], outputs, preloads)
    inherit(group, members[-1])
    for old, new in zip(outputs, group.outputs, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation.parent is not group.body.block)
    following = block.first_op if anchor is None else anchor.next_op
    assert following is not None
    block.insert_ops_before([*fetches, group], following)
    return group
