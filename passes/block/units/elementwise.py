"""Elementwise work for the FPU and the packer."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import block_of, dtype_of, label_of, reached
from tkc.dialects.dst.rates import pairwise_cycles, pairwise_phases, unpack_cycles
from tkc.dialects.dst.routines import SPREAD_CYCLES
from tkc.dialects.dst.vector_loop import ENTRY_CYCLES, STRIP, TILE_VECTORS
from tkc.dialects.forms import UNGUARDED
from tkc.dialects.records import Axis
from tkc.dialects.tile.fpu import PAIRWISE
from tkc.passes.base import GENERATED, ORDINARY, ROUGH, Rough, inherit, producer, remark, replace_op, users
from tkc.passes.block.dst_steps import COMPUTED, FROM_BUFFERS, is_pack, is_sum
from tkc.passes.block.facts import is_level


def is_in_buffer(value: SSAValue, user: Operation) -> bool:
    """Whether it gets to an op through L1 in any case."""
    op = producer(value)
    if isinstance(op, GENERATED):
        return False
    if op is None or not isinstance(op, COMPUTED) or is_pack(op) or op.parent is not user.parent:
        return True
    return block_of(value).shape != block_of(user.results[0]).shape


def try_pairwise(op: tile.MapOp, program: tile.ProgramOp) -> None:
    function, mark = op.function.name, op.attributes.get(ROUGH)
    if function not in PAIRWISE or mark is None or is_level(op.result):
        return
    if mark == Rough.IN_16_BITS.value and program.dst.data is not DType.BF16:
        return
    # The FPU adds a product to what it finds in DST, for nothing.
    if any(isinstance(producer(value), tile.MatmulOp) for value in op.inputs):
        return
    gains: list[tuple[float, SSAValue, SSAValue, list[Axis]]] = []
    for lhs, given in [op.inputs] if function == "sub" else [op.inputs, op.inputs[::-1]]:
        rhs, spreads = _behind_spreads(given, op)
        if all(is_in_buffer(each, op) and not dtype_of(each).is_32_bit for each in (lhs, rhs)):
            gains.append((_gain(op, lhs, rhs, given, spreads, program), lhs, rhs, spreads))
    if gains and (best := max(gains, key=lambda each: each[0]))[0] > 0:
        remark(op, f"the FPU computes `{label_of(op)}`")
        new = inherit(tile.PairwiseOp(function, *best[1:], op.result.type), op)
        replace_op(op, [new], new.results)


def _behind_spreads(value: SSAValue, user: Operation) -> tuple[SSAValue, list[Axis]]:
    """The FPU spreads its right operand by itself."""
    source, axes = value, list[Axis]()
    while isinstance(op := producer(source), tile.SpreadOp) and source.has_one_use():
        source, axes = op.input, [*axes, op.axis.data]
    return (source, axes) if is_in_buffer(source, user) else (value, [])


def _gain(
    op: tile.MapOp,
    lhs: SSAValue,
    rhs: SSAValue,
    given: SSAValue,
    spreads: Sequence[Axis],
    program: tile.ProgramOp,
) -> float:
    """The cycles that the FPU saves on a tile. `given` is `rhs` once it is spread."""
    target, tiles = tile.kernel_of(program).target, block_of(op.result).shape.tiles
    in_visit = min(tiles, program.dst_slots // 2)
    formats = dtype_of(lhs), dtype_of(rhs)
    on_fpu = pairwise_cycles(
        target, *formats, pairwise_phases(target, op.function.name, formats[1], program.dst.data)
    )
    later = _sfpu_work_after(op)
    is_fused = op.function.name == "mul" and [_name(user) for user in users(op.result)] == ["add"]
    on_sfpu = TILE_VECTORS * (not is_fused)
    for value in dict.fromkeys((lhs, given)):
        copies = 1 / in_visit if block_of(value).shape.tiles == 1 else 1
        on_sfpu += copies * unpack_cycles(target, dtype_of(value))
        on_sfpu += TILE_VECTORS / (len(STRIP) if is_level(value) else 1)
    if (spread := producer(given)) is not None and spread.parent is op.parent:
        on_sfpu += sum(SPREAD_CYCLES[axis] for axis in spreads) * block_of(given).shape.tiles / tiles
    if any(isinstance(user, tile.MapOp) and user in later for user in users(op.result)):
        on_fpu += TILE_VECTORS
    else:
        on_sfpu += ENTRY_CYCLES + TILE_VECTORS * (1 + (program.dst.data is DType.BF16))
    # Between two kinds of unpacking, each needs its init again.
    is_mixed = any(is_in_buffer(value, each) for each in later for value in each.operands)
    return on_sfpu - on_fpu - 2 * target.compute.init_cycles / (in_visit if is_mixed else tiles)


def _name(op: Operation) -> str:
    return op.function.name if isinstance(op, tile.MapOp) else ""


def _sfpu_work_after(op: Operation) -> set[Operation]:
    """The ops that may follow it in the same visit to DST."""

    def following(each: Operation) -> list[Operation]:
        return [
            user
            for user in users(each.results[0])
            if isinstance(user, COMPUTED)
            and not (isinstance(user, FROM_BUFFERS) or is_pack(user) or is_in_buffer(each.results[0], user))
        ]

    return reached([op], following) - {op}


def try_packer(op: tile.MapOp, program: tile.ProgramOp) -> None:
    """A `relu` whose result is only packed, perhaps with its padding zeroed."""
    if op.function.name != "relu":
        return
    source, last = producer(op.inputs[0]), op.result
    # 16-bit DST makes a NaN an infinity of either sign anyway.
    if op.routine.tag != UNGUARDED and program.dst.data is not DType.BF16:
        return
    mask = last.get_user_of_unique_use()
    if isinstance(mask, tile.MaskOp) and mask.fill.data == 0 and mask.parent is op.parent:
        last = mask.result
    takers = list(dict.fromkeys(users(last)))
    is_packed = all(isinstance(each, tile.ConvertOp | tile.WriteOp | tile.MatmulOp) for each in takers)
    if not is_packed or block_of(op.inputs[0]).shape != block_of(last).shape:
        return
    in_a_loop = isinstance(source, tile.MapOp) and not is_in_buffer(source.result, op)
    saved = block_of(last).shape.tiles * TILE_VECTORS * (op.routine.cycles + 2 * (not in_a_loop))
    if saved <= 2 * tile.kernel_of(program).target.compute.init_cycles:
        return
    remark(op, f"the packer computes `{label_of(op)}`")
    plain = op.inputs[0] if last is op.result else last
    for taker in takers:
        is_convert = isinstance(taker, tile.ConvertOp)
        new = inherit(tile.RectifyOp(plain, (taker.results[0] if is_convert else last).type), op)
        new.attributes[ORDINARY] = UnitAttr()
        if is_convert:
            replace_op(taker, [new], new.results)
        else:
            home = producer(last)
            assert home is not None and home.parent is not None
            home.parent.insert_op_after(new, home)
            last.replace_uses_with_if(new.results[0], lambda use, taker=taker: use.operation is taker)
    replace_op(op, [], op.inputs)


def try_adding_in_l1(op: tile.MapOp, program: tile.ProgramOp) -> None:
    """In `carried = f(carried) + a @ b`, the first addend then need not be unpacked under the product."""
    end, block = op.result.get_user_of_unique_use(), block_of(op.result)
    if not is_sum(op) or not isinstance(end, tile.YieldOp) or block.dtype is not DType.F32:
        return
    loop = end.parent_op()
    if not isinstance(loop, tile.ForOp) or end.operands.index(op.result) not in loop.carried:
        return
    for term, base in (op.inputs, op.inputs[::-1]):
        product, maker = producer(term), producer(base)
        if isinstance(product, tile.MapOp) and product.function.name == "copy" and term.has_one_use():
            product = producer(product.inputs[0])
        if not (isinstance(product, tile.MatmulOp) and isinstance(maker, tile.MapOp)):
            continue
        is_own = (each.result.has_one_use() and each.parent is op.parent for each in (product, maker))
        if all(is_own) and block_of(product.result) == block_of(base) == block and block.shape.tiles > 1:
            remark(op, f"the packer adds `{label_of(product)}` to `{label_of(maker)}`")
            # Last in the round, it gives its operands most time to be packed.
            product.detach()
            onto = inherit(tile.OntoOp(product.result, base), op)
            loop.body.block.insert_ops_before([product, onto], end)
            return replace_op(op, [], onto.results)
