"""Reductions for the FPU. Each rewrites all the ops that lead up to a fold, or none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.formats import DType, Fidelity
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType, FidelityAttr
from tkc.dialects.base import Op, block_of, dtype_of, label_of, ops_in, set_label
from tkc.dialects.dst.rates import pool_cycles, unpack_cycles
from tkc.dialects.dst.routines import SPREAD_CYCLES, fold_cycles, merge_cycles
from tkc.dialects.forms import UNGUARDED
from tkc.dialects.index import Expr
from tkc.dialects.records import Axis, Block, Shape
from tkc.passes.base import (
    ORDINARY,
    READS,
    ROUNDS_TERMS,
    inherit,
    is_only_multiplied,
    producer,
    remark,
    replace_op,
    users,
)
from tkc.passes.block.dst_steps import COMPUTED, is_pack, is_sum

_MAXIMUM = f"maximum.{UNGUARDED}"


class Ones:
    """A tile of ones in a buffer, made when the program starts."""

    def __init__(self, program: tile.ProgramOp) -> None:
        self.program = program

    @cached_property
    def tile(self) -> SSAValue:
        one = tile.ConstantOp(1, BlockType(Block(DType.F32, Shape(1, 1))))
        packed = tile.ConvertOp(one.result, BlockType(Block(DType.BF16, Shape(1, 1))))
        packed.attributes[ORDINARY] = UnitAttr()
        for op in (packed, one):
            set_label(op.at(self.program), "ones")
            Rewriter.insert_op(op, InsertPoint.at_start(self.program.body.block))
        return packed.result


class _Term(NamedTuple):
    """An operand of an op, through which a block enters a reduction."""

    user: Operation
    number: int

    @property
    def value(self) -> SSAValue:
        return self.user.operands[self.number]


class _Tree(NamedTuple):
    terms: list[_Term]
    partials: list[SSAValue]
    """What is made of the terms on the way to the fold. Nothing else uses these."""


def _tree(fold: tile.FoldOp) -> _Tree:
    function, axis = fold.function.data, fold.axis.data
    tree, pending = _Tree([], []), [_Term(fold, 0)]
    while pending:
        term = pending.pop()
        value, op = term.value, producer(term.value)
        holder = op or value.owner.parent_op()
        if isinstance(op, tile.ConstantOp) and function != "add":
            continue
        if not value.has_one_use():
            tree.terms.append(term)
        elif isinstance(holder, tile.ForOp) and (n := _carried_or_summed(holder, value)) is not None:
            end, arguments = holder.body.block.last_op, holder.body.block.args
            assert end is not None
            is_closed = n in holder.summed or (
                arguments[n].has_one_use() and holder.outputs[n] in (value, *tree.partials)
            )
            if not is_closed:
                tree.terms.append(term)
                continue
            tree.partials.append(value)
            if op is not None:
                pending += [_Term(end, n), *([_Term(holder, n)] if n in holder.carried else [])]
        elif (isinstance(op, tile.MapOp) and op.function_name.data == function) or (
            isinstance(op, tile.CombineOp) and (op.function.data, op.axis.data) == (function, axis)
        ):
            tree.partials.append(value)
            pending += (_Term(op, n) for n in range(len(op.operands)))
        else:
            tree.terms.append(term)
    return tree


def _carried_or_summed(loop: tile.ForOp, value: SSAValue) -> int | None:
    n = (loop.outputs if producer(value) else loop.body.block.args).index(value)
    return None if n in loop.collected else n


def _is_in_buffer(term: _Term) -> bool:
    op = producer(term.value)
    if op is None or isinstance(op, tile.ForOp):
        return False
    is_unpacked = isinstance(term.user, tile.CombineOp) and term.user.packed is None
    return is_unpacked or isinstance(op, READS | tile.PickOp) or (isinstance(op, COMPUTED) and is_pack(op))


def _narrowed(shape: Shape, axis: Axis) -> Shape:
    return Shape(1, shape.cols) if axis is Axis.ROWS else Shape(shape.rows, 1)


def _reduce_terms(
    fold: tile.FoldOp, tree: _Tree, reduce: Callable[[SSAValue, BlockType], Sequence[Op]]
) -> None:
    """Each term is reduced by itself, so that what follows is one tile long."""

    def narrow(value: SSAValue, dtype: DType) -> BlockType:
        return BlockType(Block(dtype, _narrowed(block_of(value).shape, fold.axis.data)))

    for term in tree.terms:
        ops = [inherit(op, fold) for op in reduce(term.value, narrow(term.value, dtype_of(fold.result)))]
        Rewriter.insert_op(ops, InsertPoint.before(term.user))
        term.user.operands[term.number] = ops[-1].results[0]
    for value in tree.partials:
        if isinstance(op := producer(value), tile.CombineOp):
            replace_op(op, [], [op.input])
        elif (type := narrow(value, dtype_of(value))) != value.type:
            Rewriter.replace_value_with_new_type(value, type)


def try_pooling(fold: tile.FoldOp, ones: Ones) -> bool:
    if fold.function.data != _MAXIMUM and (fold.function.data, ones.program.dst.data) != (
        "maximum",
        DType.BF16,
    ):
        return False
    tree, axis, target = _tree(fold), fold.axis.data, tile.kernel_of(fold).target
    if not tree.terms or any(dtype_of(t.value).is_32_bit or not _is_in_buffer(t) for t in tree.terms):
        return False
    gain = (fold_cycles(fold.function.data, axis) - SPREAD_CYCLES[axis]) * block_of(fold.result).shape.tiles
    for term in tree.terms:
        dtype, shape = dtype_of(term.value), block_of(term.value).shape
        depth = shape.tiles // _narrowed(shape, axis).tiles
        on_sfpu = depth * unpack_cycles(target, dtype) + (
            merge_cycles(fold.function.data, depth - 1) if depth > 1 else 0
        )
        gain += (on_sfpu - pool_cycles(target, dtype, depth, axis)) * shape.tiles / depth
        gain -= 3 * target.compute.init_cycles
    if gain <= 0:
        return False
    remark(fold, f"the FPU finds the maximum `{label_of(fold)}`")
    _reduce_terms(fold, tree, lambda value, type: [tile.PoolOp(value, ones.tile, axis, type)])
    spread = inherit(tile.SpreadOp(fold.input, axis), fold)
    Rewriter.replace_value_with_new_type(spread.results[0], fold.result.type)
    replace_op(fold, [spread], spread.results)
    return True


def try_summing(fold: tile.FoldOp, ones: Ones) -> None:
    """A product with ones. Neighbours in a row of block floats share an exponent, so it loses no bit. Other
    terms must be allowed to round, and be rounded already for some other product."""
    program = ones.program
    if (fold.function.data, fold.axis.data, program.dst.data) != ("add", Axis.COLS, DType.F32):
        return
    tree = _tree(fold)
    copies = {
        term.value: _bf16_copy(term) if ROUNDS_TERMS in fold.attributes else None for term in tree.terms
    }
    if not all(
        copy or (_holds_block_floats(value) and block_of(value).shape.cols > 1)
        for value, copy in copies.items()
    ):
        return
    remark(fold, f"the FPU adds up `{label_of(fold)}`")
    if not ops_in(program, tile.MatmulOp):
        program.fidelity = FidelityAttr(Fidelity.LOFI)

    def times_ones(value: SSAValue, type: BlockType) -> list[Op]:
        column = tile.PickOp(ones.tile, Expr(), Shape(block_of(value).shape.cols, 1))
        return [column, tile.MatmulOp(copies[value] or value, column.result, type)]

    _reduce_terms(fold, tree, times_ones)
    # On top of another addend, the FPU would lose that one's NaNs.
    if any(is_sum(user) and ORDINARY not in user.attributes for user in users(fold.result)):
        apart = inherit(tile.MapOp("copy", [fold.input], fold.result.type), fold)
        replace_op(fold, [apart], apart.results)
    else:
        replace_op(fold, [], [fold.input])


def _bf16_copy(term: _Term) -> SSAValue | None:
    for op in users(term.value):
        is_copy = isinstance(op, tile.ConvertOp) and dtype_of(op.result) is DType.BF16
        if is_copy and op.parent is term.user.parent and op.is_before_in_block(term.user):
            return op.results[0] if is_only_multiplied(op.results[0]) else None
    return None


def _holds_block_floats(value: SSAValue) -> bool:
    op = producer(value)
    if isinstance(op, tile.MaskOp):
        is_only_summed = len(users(value)) == 1
        return op.fill.data == 0 and is_only_summed and _holds_block_floats(op.input)
    return dtype_of(value).is_block_float
