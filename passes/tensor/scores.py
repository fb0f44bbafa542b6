"""Finds matrices of scores: large values that are only made to be reduced, under a maximum or a mask.

Such a value grows with the square of a length, and what is made of it only with the length. So it is made
again where it is needed, a block at a time, and is never stored.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeVar, cast

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import ops_in, reached, tensor_of
from tkc.passes.base import GENERATED, block_around, producer, users
from tkc.passes.tiling.running import running_in

T = TypeVar("T", bound=Operation)

_PLAIN = tile.MapOp | tile.ViewOp | tile.InsertOp

_WIDEST = 512
"""Columns of a product of scores. A block of a wider one cannot span them, and each would redo the scores."""

SHALLOW = 256
"""Terms of a product. A tile with no more is made again in less time than it takes to write and read it."""


class Scores(NamedTuple):
    ops: set[Operation]
    """The elementwise work on values of one size, and the products that it starts from."""
    takers: set[Operation]

    @property
    def products(self) -> list[tile.MatmulOp]:
        return [op for op in self.ops if isinstance(op, tile.MatmulOp)]

    def in_order(self, ops: Collection[T]) -> list[T]:
        """Those of them that stand in the same block as the scores."""
        return [cast(T, op) for op in block_around(next(iter(self.ops))).ops if op in ops]

    @property
    def is_reduced_away(self) -> bool:
        return all(
            isinstance(op, tile.ReduceOp)
            or (isinstance(op, tile.MatmulOp) and is_narrow(op, int(producer(op.lhs) not in self.ops)))
            for op in self.takers
        )


def is_narrow(product: tile.MatmulOp, side: int) -> bool:
    """Whether one block can span all that a row of its operand `side` goes into."""
    return tensor_of(product.result).shape[-1 - side] <= _WIDEST


def scores_around(seed: SSAValue) -> Scores:
    def count(value: SSAValue) -> int:
        return math.prod(tensor_of(value).shape)

    def is_large(op: Operation | None) -> bool:
        is_near = op is not None and op.parent is seed.owner.parent
        return is_near and isinstance(op, _PLAIN | tile.MatmulOp) and 2 * count(op.result) > count(seed)

    def neighbours(op: Operation) -> Iterator[Operation]:
        makers = map(producer, op.operands) if isinstance(op, _PLAIN) else ()
        yield from (each for each in makers if each and is_large(each) and not _is_positional(each))
        yield from (each for each in users(op.results[0]) if isinstance(each, _PLAIN) and is_large(each))

    ops = reached([op for op in [producer(seed)] if op and op.results], neighbours)
    takers = {
        user for op in ops for user in users(op.results[0]) if not (isinstance(user, _PLAIN) and user in ops)
    }
    return Scores(ops, takers)


def unstored_scores(kernel: tile.KernelOp) -> list[Scores]:
    """Those that one pass uses up, and those that are cheap to make for each of several."""
    passes = {group.peak.input: set[Operation](group.reductions) for group in running_in(kernel)}
    masks = (op for op in ops_in(kernel, tile.MapOp) if op.function.name in ("where", "mul"))
    masked = [op.result for op in masks if any(_is_mask(producer(each)) for each in op.inputs)]
    found: list[Scores] = []
    for seed in (*passes, *masked):
        if any(seed.owner in each.ops for each in found):
            continue
        scores = scores_around(seed)
        is_one_pass = len(scores.takers) == 1 or scores.takers <= passes.get(seed, set())
        is_cheap = all(op.reduced[0].size <= SHALLOW for op in scores.products)
        # With no product behind it, it is as large as some input. Few rows of it would leave cores idle.
        rows = tensor_of(seed).tiles / ceil_div((1, *tensor_of(seed).shape)[-1], TILE)
        is_cheap &= bool(scores.products) or 2 * rows > math.prod(kernel.target.grid)
        if scores.is_reduced_away and (is_one_pass or is_cheap) and (scores.products or seed in passes):
            found.append(scores)
    return found


def _is_positional(op: Operation | None) -> bool:
    """Whether it is made of positions and numbers alone. All the layers of a model may share such a mask."""
    behind = reached([op], lambda each: map(producer, each.operands) if isinstance(each, _PLAIN) else ())
    return all(isinstance(each, _PLAIN | GENERATED) for each in behind)


def _is_mask(op: Operation | None) -> bool:
    return (
        isinstance(op, tile.MapOp)
        and 1 not in (1, 1, *tensor_of(op.result).shape)[-2:]
        and _is_positional(op)
    )
