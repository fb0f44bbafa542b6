"""`v[::2] = f(v[::2])` needs no slice: `f` is computed for the whole block, and half of it is used."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.base import reached, tensor_of
from tkc.dialects.index import Expr, along
from tkc.passes.base import producer
from tkc.passes.tiling.lanes import Index, trailing
from tkc.passes.tiling.maths import Maths
from tkc.passes.tiling.nest import Scope


def unsliced(
    op: tile.InsertOp, index: Index, scope: Scope, block: Callable[[SSAValue, Index], SSAValue]
) -> SSAValue | None:
    """What the piece is at the elements of `index` that it replaces. None unless it is an elementwise
    function of single numbers, and of slices from the very places where it is put."""
    sides = zip(tensor_of(op.piece).dims, op.starts.data, op.steps.data, strict=True)
    places = tuple(
        (Expr() if dim.is_unit else along(n) * step) + start for n, (dim, start, step) in enumerate(sides)
    )

    def is_single(value: SSAValue) -> bool:
        return math.prod(tensor_of(value).shape) == 1

    def makers(each: Operation | None) -> Iterator[Operation | None]:
        inputs = each.inputs if isinstance(each, tile.MapOp) else ()
        return (producer(value) for value in inputs if not is_single(value))

    def is_alike(each: Operation | None) -> bool:
        return isinstance(each, tile.MapOp) or (
            isinstance(each, tile.ViewOp)
            and each.index.data == places
            and tensor_of(each.input).dims == tensor_of(op.base).dims
            and tensor_of(each.result).dims == tensor_of(op.piece).dims
        )

    made: dict[SSAValue, SSAValue] = {}

    def make(value: SSAValue) -> SSAValue:
        if value not in made:
            each = producer(value)
            if is_single(value):
                made[value] = block(value, trailing(index, value))
            elif isinstance(each, tile.MapOp):
                made[value] = Maths(scope, each).map(each.function_name.data, *map(make, each.inputs))
            else:
                assert isinstance(each, tile.ViewOp)
                made[value] = block(each.input, index)
        return made[value]

    is_strided = any(abs(step) > 1 for step in op.steps.data)
    return (
        make(op.piece) if is_strided and all(map(is_alike, reached([producer(op.piece)], makers))) else None
    )
