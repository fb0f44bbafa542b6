"""`simplify-loops`: takes out of the source's loops whatever needs a stage of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import takewhile

from xdsl.ir import Operation, SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in, reached, tensor_of, variables_of
from tkc.passes.base import (
    KernelPass,
    block_around,
    outer_operands,
    producer,
    remark,
    remove_dead_values,
    schedule_of,
)
from tkc.passes.tensor.staging import forced_cuts
from tkc.passes.tensor.ties import ties_of
from tkc.passes.tensor.whole_loops import copies_of_body, to_whole_tensors

MOST_UNROLLED = 256
"""Copies of a nest's body. Each may become several programs."""

_SHORT_NEST, _WIDE_VALUE = 32, 16
"""A nest of at most so many copies, with a value of at least so many tiles, is worth spreading out."""
_CARRIED_COPIES = 6
"""A carried value takes two slots, and its operands and temporaries take room beside it."""


@dataclass(frozen=True)
class SimplifyLoops(KernelPass):
    """A nest of loops is one stage, so nothing in it can be spilled. What does not change with a loop moves
    out of it. A nest that still needs a spill, carries more than a core holds, or would leave most cores
    idle, is turned into ops on whole tensors."""

    name = "simplify-loops"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        for nest in _nests(kernel):
            _hoist(nest)
        for nest in _nests(kernel):
            if _carried_bytes(nest) * _CARRIED_COPIES > kernel.target.l1_bytes:
                _remove(nest, "what it carries is too large for one core")
            elif _fewest_buffers(nest) > kernel.target.max_buffers:
                _remove(nest, "it has more tensors than a core has buffers")
            elif any(map(nest.is_ancestor, ties_of(kernel).stored)):
                _remove(nest, "it compares a value with its own maximum or minimum")
            elif _leaves_cores_idle(nest):
                _remove(nest, "it has work for more cores than it has parallel iterations")
        while _nests(kernel):
            obstacle = forced_cuts(kernel, schedule_of(kernel), lambda s: ops_in(s, tile.LoopOp)).blocked
            nest = next(
                (each for each in _nests(kernel) if obstacle and label_of(each) in obstacle.loops), None
            )
            if nest is None or not _remove(nest, str(obstacle)):
                return  # `plan` reports whatever is left.


def _nests(kernel: tile.KernelOp) -> list[tile.LoopOp]:
    return [op for op in kernel.body.ops if isinstance(op, tile.LoopOp)]


def _hoist(loop: tile.LoopOp) -> None:
    for op in list(loop.body.ops):
        if isinstance(op, tile.LoopOp):
            _hoist(op)
    for op in list(loop.body.ops):
        if op.results and not ops_in(op, tile.StoreOp) and not _changes_with(op, loop):
            op.detach()
            block_around(loop).insert_op_before(op, loop)


def _changes_with(op: Operation, loop: tile.LoopOp) -> bool:
    inner = list(op.walk())
    blocks = {dim.name for each in inner for v in each.results for dim in tensor_of(v).dims if dim.is_block}
    is_indexed = loop.inner_variables() & blocks.union(*map(variables_of, inner))
    return bool(is_indexed) or any(loop.is_ancestor(value.owner) for value in outer_operands(op))


def _tiles(value: SSAValue) -> int:
    sizes = [TILE if dim.is_block else dim.size for dim in tensor_of(value).dims]
    return math.prod(sizes[:-2]) * math.prod(ceil_div(size, TILE) for size in sizes[-2:])


def _leaves_cores_idle(nest: tile.LoopOp) -> bool:
    """A loop over blocks is the author's own tiling, and stays."""
    loops = ops_in(nest, tile.LoopOp)
    if any(loop.blocks is not None for loop in loops) or copies_of_body(nest, {}) > _SHORT_NEST:
        return False
    parallel = takewhile(lambda loop: loop.parallel is not None, loops)
    iterations = math.prod(loop.stop.data.constant or 1 for loop in parallel)
    values = (value for op in nest.walk() if not isinstance(op, tile.ViewOp) for value in op.results)
    is_wide = max(map(_tiles, values), default=0) >= _WIDE_VALUE
    return is_wide and 2 * iterations <= math.prod(tile.kernel_of(nest).target.grid)


def _carried_bytes(nest: tile.LoopOp) -> int:
    carried = (value for loop in ops_in(nest, tile.LoopOp) for value in loop.outputs)
    return sum(map(_tiles, carried)) * DType.F32.tile_bytes


def _fewest_buffers(nest: tile.LoopOp) -> int:
    """One for each tensor and for a block in between, and two for each carried value."""
    sources = reached(
        map(producer, outer_operands(nest)),
        lambda op: map(producer, op.operands) if isinstance(op, tile.MapOp | tile.ViewOp) else (),
    )
    tensors = sum(isinstance(op, tile.LoadOp) for op in sources) + len(ops_in(nest, tile.StoreOp))
    return 1 + tensors + 2 * sum(len(loop.outputs) for loop in ops_in(nest, tile.LoopOp))


def _remove(nest: tile.LoopOp, reason: str) -> bool:
    if copies_of_body(nest, {}) > MOST_UNROLLED:
        remark(nest, f"this loop is too long to unroll, though {reason}")
        return False
    remark(nest, f"this loop is unrolled: {reason}")
    kernel = tile.kernel_of(nest)
    to_whole_tensors(nest)
    remove_dead_values(kernel)
    return True
