"""The least that a kernel's loads and stores can ask of DRAM."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from xdsl.ir import Operation

from tkc.base.formats import FACE, TILE, ceil_div
from tkc.base.targets import Target
from tkc.dialects import tile
from tkc.dialects.base import tensor_of
from tkc.dialects.records import Storage
from tkc.passes.base import users
from tkc.tools.profile.needs import Needs


def dram_bytes(
    storages: Mapping[str, Storage],
    target: Target,
    ops: Sequence[Operation],
    needs: Needs,
    read: Collection[str],
    written: Collection[str],
) -> float:
    """Each tensor once. A short read counts for the bytes that a bank could have sent meanwhile."""
    in_dram = {name: storage for name, storage in storages.items() if not storage.memory.in_l1}
    most = defaultdict[tuple[str, bool], float](float)
    for op in ops:
        if isinstance(op, tile.LoadOp) and (name := op.tensor.data) in read and name in in_dram:
            most[name, True] = max(most[name, True], _read(op, in_dram[name], needs, target))
        elif (
            isinstance(op, tile.StoreOp)
            and (name := op.destination.data.symbol) in written
            and name in in_dram
        ):
            # All of an output is written, and its padding as zeros.
            share = min(1, _changed(op, needs) / math.prod(in_dram[name].tensor.shape))
            nbytes = in_dram[name].bytes if share == 1 else share * _unpadded(in_dram[name])
            most[name, False] = max(most[name, False], nbytes)
    return sum(most.values())


def _changed(store: tile.StoreOp, needs: Needs) -> float:
    """Elements. What stores to part of an `inout` leave alone need not be written."""
    op, count = store.value.owner, 0
    while isinstance(op, tile.ScatterOp | tile.InsertOp):
        op, count = op.base.owner, max(count, tensor_of(op.piece).elements)
    is_update = count and isinstance(op, tile.LoadOp) and op.tensor.data == store.destination.data.symbol
    return count if is_update else needs.stored(store)


def _unpadded(storage: Storage) -> float:
    return math.prod(storage.tensor.shape) * storage.tensor.dtype.tile_bytes / TILE**2


def _read(op: tile.LoadOp, storage: Storage, needs: Needs, target: Target) -> float:
    """A face's rows lie together, so the padding beside them is read and that below them need not be."""
    share = min(1, needs.elements(op.result) / math.prod(storage.tensor.shape))
    if storage.row_major or storage.tensor.dtype.is_block_float:
        return storage.bytes if share == 1 else share * _unpadded(storage)
    *batch, rows, cols = storage.shape
    rate = target.dram_peak_gb_s * target.noc.dram_efficiency / target.dram_banks / target.clock_ghz
    nocs = 1 + target.noc.requests_by_noc
    shortest, face_row = target.noc.dram_request_cycles / nocs * rate, FACE * storage.element_bytes
    last = max(shortest, rows % FACE * face_row) if rows % FACE else 0
    down = min(rows // FACE * FACE * face_row + last, ceil_div(rows, FACE) * FACE * face_row)
    whole = math.prod(batch) * down * ceil_div(cols, FACE)
    pieces = max(_pieces(user, op, needs) for user in users(op.result)) if share else 0
    return whole if share == 1 else min(whole, max(share * _unpadded(storage), pieces * shortest))


def _pieces(user: Operation, op: tile.LoadOp, needs: Needs) -> float:
    """The reads of a gather of rows or elements, unless it fetches the whole table."""
    if not isinstance(user, tile.GatherOp) or user.table is not op.result:
        return 0
    kept = len(tensor_of(user.table).dims) - len(user.indices)
    return 0 if kept > 1 else needs.elements(user.result) / (FACE if kept else 1)
