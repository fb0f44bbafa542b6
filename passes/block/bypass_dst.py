"""`bypass-dst`: work that a data mover or the FPU can do on the way needs no visit to DST."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr

from tkc.dialects import tile
from tkc.dialects.attributes import ConditionsAttr
from tkc.dialects.base import block_of, dtype_of, label_of, ops_in
from tkc.dialects.index import COL, ROW, Condition, Expr
from tkc.dialects.tile.blocks import PADDING_STEPS
from tkc.passes.base import ProgramPass, producer, remark, remove_dead_values, replace_op, users


@dataclass(frozen=True)
class BypassDst(ProgramPass):
    """The data mover zeroes the padding of a block that goes straight to a product or a store, and the FPU
    transposes its own right operand."""

    name = "bypass-dst"

    def rewrite(self, program: tile.ProgramOp) -> None:
        for mask in ops_in(program, tile.MaskOp):
            _zero_on_arrival(mask)
        for product in ops_in(program, tile.MatmulOp):
            flip = producer(product.rhs)
            if isinstance(flip, tile.FlipOp) and isinstance(producer(flip.input), tile.ReadOp | tile.PickOp):
                remark(product, f"the FPU transposes the right operand of `{label_of(product)}` itself")
                product.operands[1] = flip.input
                product.flipped = None if product.flipped else UnitAttr()
        remove_dead_values(program)


def _zero_on_arrival(mask: tile.MaskOp) -> None:
    def goes_straight(user: object) -> bool:
        if isinstance(user, tile.WriteOp):
            return tile.kernel_of(user).tensors[user.destination.data.symbol].type.data.dtype is dtype_of(
                mask.input
            )
        return isinstance(user, tile.MatmulOp)

    source, keep = producer(mask.input), mask.keep.data
    if isinstance(source, tile.FlipOp) and len(users(source.result)) == 1:
        swap = {ROW: Expr.of(COL), COL: Expr.of(ROW)}
        source, keep = (
            producer(source.input),
            tuple(Condition(c.lhs.substitute(swap), "<", c.rhs) for c in keep),
        )
    if not isinstance(source, tile.ReadOp) or source.keep is not None or len(users(source.result)) > 1:
        return
    is_plain = mask.fill.data == 0 and not dtype_of(source.result).is_block_float
    in_step = source.parent is mask.parent and block_of(source.result).shape == block_of(mask.result).shape
    is_padding = all((limit.lhs.stride(ROW), limit.lhs.stride(COL)) in PADDING_STEPS for limit in keep)
    if is_plain and in_step and is_padding and all(map(goes_straight, users(mask.result))):
        remark(mask, f"the data mover zeroes the padding of `{source.source.data.symbol}`")
        source.keep = ConditionsAttr(keep)
        replace_op(mask, [], [mask.input])
    else:
        remark(
            mask,
            f"`{source.source.data.symbol}` is masked in DST: this is more than a data mover can do",
        )
