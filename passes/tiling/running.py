"""A maximum, and the sums under it that may be taken in the same pass. `carry-maxima` marks them.

The ops mean the same without the marks, so a pass that disturbs them loses only speed.

Prologues, epilogues, layouts and splits work as for any reduction. An op over several values would have
needed all of that again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Protocol, cast

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import NumberAttr
from tkc.dialects.base import ops_in, reached, tensor_of
from tkc.passes.base import FADES, RUNNING, block_around, producer, users

Reduction = tile.MatmulOp | tile.ReduceOp


class Arithmetic(Protocol):
    def map(self, function: str, *inputs: SSAValue) -> SSAValue: ...

    def constant(self, value: float) -> SSAValue: ...


@dataclass(frozen=True, eq=False)
class Running:
    peak: tile.ReduceOp
    reference: tile.MapOp
    """The peak, but at least a number by which terms can be shifted or divided."""
    terms: list[tile.MapOp]
    """All that is between the peak and the sums."""
    sums: dict[Reduction, float]
    """With the degree of each one's terms."""
    others: list[tile.ReduceOp]
    """Reductions that need no peak, but go through the same product."""

    @property
    def reductions(self) -> list[Reduction]:
        return [self.peak, *self.sums, *self.others]

    @property
    def least(self) -> float:
        return cast(tile.ConstantOp, self.reference.inputs[1].owner).value.data

    @property
    def is_shift(self) -> bool:
        return self.least < 0

    def fade(self, maths: Arithmetic, degree: float, old: SSAValue, reference: SSAValue) -> SSAValue:
        """What a sum under the peak `old` is multiplied by, to be one under a greater `reference`."""
        if not self.is_shift:
            ratio = maths.map("div", old, reference)
            return reduce(lambda power, _: maths.map("mul", power, ratio), range(1, int(degree)), ratio)
        gap = maths.map("sub", old, reference)
        form = next(op.function_name.data for op in self.terms if op.function.name == "exp")
        return maths.map(form, gap if degree == 1 else maths.map("mul", gap, maths.constant(degree)))

    def weights_of(self, product: tile.MatmulOp) -> int:
        return int(producer(product.lhs) not in self.terms)


def sweeps_alike(op: Reduction, n: int, peak: tile.ReduceOp) -> bool:
    """Whether `op` reduces its operand `n` along the axes along which `peak` reduces one of that shape."""
    shape = tensor_of(peak.input).shape
    axes = op.axes.data if isinstance(op, tile.ReduceOp) else (len(shape) - 1 - n,)
    return tensor_of(op.operands[n]).shape == shape and axes == peak.axes.data


def running_in(root: Operation) -> list[Running]:
    references = (op for op in ops_in(root, tile.MapOp) if RUNNING in op.attributes)
    return list(filter(None, (running_from(op) for op in references if op.function.name == "maximum")))


def running_from(reference: tile.MapOp) -> Running | None:
    peak, least = map(producer, reference.inputs)
    if not isinstance(peak, tile.ReduceOp) or not isinstance(least, tile.ConstantOp):
        return None
    found = reached(
        list[Operation]([reference]), lambda op: users(op.results[0]) if RUNNING in op.attributes else ()
    )
    ops = [op for op in block_around(reference).ops if op in found]
    terms = [op for op in ops if isinstance(op, tile.MapOp) and RUNNING in op.attributes]
    sums = {
        op: degree.data
        for op in ops
        if isinstance(op, Reduction)
        and isinstance(degree := op.attributes.get(FADES), NumberAttr)
        and all(sweeps_alike(op, n, peak) for n, each in enumerate(op.operands) if producer(each) in found)
    }
    if len(terms) + len(sums) < len(found):
        return None
    return Running(peak, reference, terms, sums, _others(peak, list(sums)))


def _makers(op: Operation) -> Iterator[Operation]:
    return filter(None, map(producer, op.operands))


def products_behind(op: Operation) -> set[tile.MatmulOp]:
    """Those that make its first operand, with nothing but elementwise work and views in between."""
    plain = tile.MapOp | tile.ViewOp | tile.InsertOp
    found = reached(
        filter(None, [producer(op.operands[0])]), lambda o: _makers(o) if isinstance(o, plain) else ()
    )
    return {each for each in found if isinstance(each, tile.MatmulOp)}


def _others(peak: tile.ReduceOp, sums: list[Reduction]) -> list[tile.ReduceOp]:
    if not (products := products_behind(peak)):
        return []
    alike = [
        op
        for op in block_around(peak).ops
        if isinstance(op, tile.ReduceOp)
        and op not in (peak, *sums)
        and sweeps_alike(op, 0, peak)
        and products & products_behind(op)
        and not any(RUNNING in user.attributes for user in users(op.result))
    ]
    needed = reached(list[Operation]([peak, *sums] if alike else []), _makers)
    alike = [op for op in alike if op not in needed]
    return [op for op in alike if reached(_makers(op), _makers).isdisjoint([peak, *alike])]
