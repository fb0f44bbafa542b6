"""What to call a block, so that a buffer or a variable of the C++ is named after what it holds."""

from __future__ import annotations

import re

from xdsl.ir import BlockArgument, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import label_of
from tkc.passes.base import producer

_SAME_VALUES = tile.ConvertOp | tile.PickOp | tile.SpreadOp | tile.FlipOp | tile.ShuffleOp
_MASKED, _SUM = ".masked", ".sum"


def name_of(value: SSAValue) -> str:
    """A loop or a group has the label of just one of its ops, so this looks inside for the maker."""
    op = producer(value) or value.owner.parent_op()
    assert op is not None
    if isinstance(op, tile.ForOp):
        return _loop_value(op, value.index if isinstance(value, BlockArgument) else op.outputs.index(value))
    if isinstance(op, tile.GroupOp):
        return name_of(tile.yielded(op.body)[op.outputs.index(value)])
    if isinstance(op, tile.ReadOp | tile.ReadElementsOp):
        return op.source.data.symbol
    if isinstance(op, _SAME_VALUES):
        return name_of(op.operands[0])
    if isinstance(op, tile.MaskOp):
        return name_of(op.operands[0]).removesuffix(_MASKED) + _MASKED
    return label_of(op)


def _loop_value(loop: tile.ForOp, n: int) -> str:
    yielded = tile.yielded(loop.body)[n]
    if n in loop.carried:
        # The front end numbers a variable's later bindings. The yield may be the loop's own argument, so its
        # label is read and not followed.
        made = producer(yielded)
        if isinstance(made, tile.GroupOp):
            made = producer(tile.yielded(made.body)[made.outputs.index(yielded)])
        rebound = re.fullmatch(r"(\w+)_\d+", label_of(made) if made else "")
        return rebound[1] if rebound else name_of(loop.initial[n])
    name = name_of(yielded)
    return name.removesuffix(_MASKED).removesuffix(_SUM) + _SUM if n in loop.summed else name
