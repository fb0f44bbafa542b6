"""The values that can be spilled, and those that must be because a stage would be too long."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Operation

from tkc.base.schedule import Key, Kind
from tkc.dialects import tile
from tkc.dialects.base import label_of, tensor_of
from tkc.passes.base import GENERATED, RUNNING, producer, users

LONGEST_STAGE = 64
"""Ops. A core has little room for code, and tiling recurses through them."""

_LONGEST_REDONE = 12
"""Ops. A value with more behind it is stored, rather than computed again by a much later stage."""

_MOST_COPIES = 256
"""Of the ops behind a value that several sweeps need. It is generous, since keeping the value saves them."""

FREE = tile.LoadOp | tile.ViewOp | GENERATED


def spill(op: Operation) -> Key:
    return Key("", Kind.SPILL, label_of(op))


def values_of(kernel: tile.KernelOp) -> list[Operation]:
    values = (op for op in kernel.work if op.results and not isinstance(op, tile.LoopOp | tile.ScatterOp))
    return [op for op in values if label_of(op) and RUNNING not in op.attributes]


def cuts_for_length(kernel: tile.KernelOp, cuts: dict[Key, bool]) -> Iterator[Key]:
    """Tiling copies an op for each index that it is asked at, so stencils of stencils multiply code."""
    behind: dict[Operation | None, frozenset[tuple[Operation, ...]]] = {}
    distant = _needed_much_later(kernel)
    for op in values_of(kernel):
        # Each copy is an op, and those after it that change the index.
        copies = (copy for value in op.operands for copy in behind.get(producer(value), ()))
        behind[op] = frozenset([(op,), *((*copy, *_reindexing(op)) for copy in copies)])
        longest = _LONGEST_REDONE if op in distant else LONGEST_STAGE
        is_long = len({copy[0] for copy in behind[op]}) > longest and not isinstance(op, FREE)
        is_long = (is_long or _multiplies(op, len(behind[op]))) and not is_result(op)
        is_stored = cuts.get(spill(op)) or isinstance(op, tile.ConvertOp)
        if is_long and not is_stored:
            yield spill(op)
        if is_long or is_stored:
            behind[op] = frozenset()


def _needed_much_later(kernel: tile.KernelOp) -> set[Operation]:
    """The elementwise values that have a user more than a stage's length away."""
    place = {op: n for n, op in enumerate(values_of(kernel))}
    return {
        op
        for op, n in place.items()
        if isinstance(op, tile.MapOp)
        and any(place.get(user, n) - n > LONGEST_STAGE for user in users(op.result))
    }


def _multiplies(op: Operation, copies: int) -> bool:
    """Whether a value with so many `copies` behind it is needed at too many indices."""
    following = set(users(op.results[0]))
    indices, views = len(set(map(_reindexing, following))), sum(isinstance(u, tile.ViewOp) for u in following)
    return indices > 1 and indices * copies > (LONGEST_STAGE if views > 1 else _MOST_COPIES)


def _reindexing(op: Operation) -> tuple[Operation, ...]:
    return () if isinstance(op, tile.MapOp | tile.StoreOp) else (op,)


def is_result(op: Operation) -> bool:
    """Whether the value is only stored, perhaps with axes of size 1 dropped."""

    def is_squeeze(view: Operation) -> bool:
        return isinstance(view, tile.ViewOp) and len(tensor_of(view.result).dims) <= 1 and is_result(view)

    return all(
        isinstance(user, tile.StoreOp | tile.ConvertOp) or is_squeeze(user) for user in users(op.results[0])
    )
