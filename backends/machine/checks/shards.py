"""A buffer that lies on a tensor's shard holds just what its transfer would have moved.

The rest of the proof takes an `in_place` transfer for a real one. That is sound if each tile is already at
its destination, and if nothing changes the shard between the transfer and the use of the buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation

from tkc.backends.machine.engine.instances import locate, tile_runs_of
from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.diagnostics import error
from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.base import Op, accesses_of, enclosing, ops_in, span_of
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_K, TILE_ROW, Expr
from tkc.dialects.records import Storage

_TILES = TILE_ROW, TILE_COL, TILE_K

Uses = Sequence[tuple[Operation, Expr]]
"""Ops, each with the slot of a shard that it touches."""


def check_shards(kernel: tile.KernelOp) -> None:
    for program in kernel.programs:
        for op, problem in _problems(program):
            raise error(problem, span_of(op))


def _problems(program: tile.ProgramOp) -> Iterator[tuple[Operation, str]]:
    lying = {name: op for name, op in cb.buffers_of(program).items() if op.shard is not None}
    transfers, tensors = ops_in(program, noc.TransferOp), tile.kernel_of(program).tensors
    for op in transfers:
        if op.in_place is not None and op.window.data.symbol not in lying:
            yield op, f"`{op.window.data.symbol}` is not on a shard, so nothing is `in_place` there"
    for name, buffer in lying.items():
        own = [op for op in transfers if op.window.data.symbol == name and op.in_place is not None]
        tensor = "" if buffer.shard is None else buffer.shard.data
        if [op.tensor.data.symbol for op in own] != [tensor] or enclosing(own[0], tile.ForOp):
            yield buffer, f"`{name}` must have one transfer `in_place`, outside any loop, of its own tensor"
        if not is_at_home(own[0], tensors[tensor].storage, buffer.tiles.data):
            yield own[0], f"the tiles of `{name}` are not those of this core's shard of `{tensor}`"
        if tensor in sliced_tensors(program):
            yield buffer, f"another launch takes another slice of `{tensor}`, which lies elsewhere"
        pushes = [op for op in ops_in(program, cb.PushOp) if op.buffer.data == name]
        if len(pushes) != 1 or enclosing(pushes[0], tile.ForOp):
            yield buffer, f"`{name}` must be pushed once"
        yield from _overwrites(program, tensor, lying)


def _overwrites(
    program: tile.ProgramOp, tensor: str, lying: Mapping[str, cb.BufferOp]
) -> Iterator[tuple[Operation, str]]:
    uses = [op for op in ops_in(program, Op) if isinstance(op, TensorUse) and op.tensor.data.symbol == tensor]
    writes = [op for op in uses if isinstance(op, noc.WriteOp)]
    buffers = {name for name, op in lying.items() if op.shard is not None and op.shard.data == tensor}
    touching = [
        (op, access)
        for op in ops_in(program, Op)
        if "in_place" not in op.properties
        for access in accesses_of(op)
        if access.symbol in buffers and not (isinstance(op, TensorUse) and access is op.tensor.data)
    ]
    written = {op.window.data.symbol for op in writes if op.in_place is not None}
    for op, access in touching:
        is_pack = isinstance(op, dst.PackOp)
        if is_pack != (access.symbol in written) or not isinstance(op, dst.StepOp | noc.WriteOp):
            yield (
                op,
                f"only packs change the shard of `{tensor}`, through a buffer that is written `in_place`",
            )
    if not writes:
        return
    if len(writes) > 1 or not all(isinstance(op, noc.TransferOp) and op.in_place is not None for op in uses):
        yield writes[0], f"`{tensor}` is written where it lies, so it has one write and no real transfer"
    if not is_read_before_written(program, [(op, access.position) for op, access in touching]):
        yield writes[0], f"a tile of `{tensor}` may be overwritten in its shard before it has been unpacked"


def sliced_tensors(program: tile.ProgramOp) -> set[str]:
    """Those of which the program's launches take different slices."""
    launches = (each for each in tile.launches_of(tile.kernel_of(program)) if each.program is program)
    return {old.symbol for each in launches for old, new in each.bindings.items() if old.index != new.index}


def is_at_home(op: noc.TransferOp, storage: Storage, capacity: int) -> bool:
    """Whether each tile of a transfer is in its core's shard, at the slot that it has in the buffer."""
    shards, width = storage.memory.shards, storage.tile_grid[-1]
    if shards is None or not storage.has_plain_shards or capacity != shards.tiles[0] * shards.tiles[1]:
        return False
    rows, cols = shards.tiles
    for runs in tile_runs_of(op):
        pages, inside = locate(op, storage, runs.values)
        x, y = storage.owner(cast(Any, pages))
        slots = pages // width % rows * cols + pages % width % cols
        values = {TILE_ROW: 0, TILE_COL: 0, **runs.values}
        is_own = (x == values[CORE_X]) & (y == values[CORE_Y])
        if not (is_own & (slots == op.window.data.position.evaluate(values)))[inside].all():
            return False
    return True


def is_read_before_written(program: tile.ProgramOp, uses: Uses) -> bool:
    """Whether the compute thread unpacks no slot after it has packed to it."""
    if all(isinstance(op, dst.PackOp) for op, _ in uses):
        return True
    by_compute: dict[Operation, list[tuple[dst.StepOp, Expr]]] = {}
    for op, slot in uses:
        if not isinstance(op, dst.StepOp) or enclosing(op, tile.IfOp):
            return False
        counts = (loop.count.data for loop in enclosing(op, tile.ForOp))
        if any(expr.variables & {CORE_X, CORE_Y} for expr in (slot, *counts)):
            return False
        by_compute.setdefault(op.compute, []).append((op, slot))
    packed: set[int] = set()
    for compute, variables in _runs(program.body.ops, by_compute, {}):
        steps = [(op, slot, _slots(op, slot, variables)) for op, slot in by_compute[compute]]
        packs = [(slot, slots) for op, slot, slots in steps if isinstance(op, dst.PackOp)]
        for op, slot, slots in steps:
            # A subblock is unpacked before it is packed, and after those before it are.
            others = [its for pack, its in packs if pack != slot or len(its) < op.compute.shape.data.tiles]
            if not isinstance(op, dst.PackOp) and not all(map(slots.isdisjoint, [packed, *others])):
                return False
        packed.update(*(slots for _, slots in packs))
    return True


def _runs(
    ops: Iterable[Operation], wanted: Mapping[Operation, object], variables: dict[str, int]
) -> Iterator[tuple[Operation, dict[str, int]]]:
    for op in ops:
        if op in wanted:
            yield op, variables
        elif isinstance(op, tile.ThreadOp):
            yield from _runs(op.body.ops, wanted, variables)
        elif isinstance(op, tile.ForOp) and any(map(op.is_ancestor, wanted)):
            for n in range(op.count.data.evaluate(variables)):
                yield from _runs(op.body.ops, wanted, {**variables, op.variable.data: n})


def _slots(op: dst.StepOp, slot: Expr, variables: Mapping[str, int]) -> set[int]:
    places = np.indices((*op.compute.shape.data, op.terms_along_k), sparse=True)
    return set(np.ravel(slot.evaluate({**variables, **dict(zip(_TILES, places, strict=True))})).tolist())
