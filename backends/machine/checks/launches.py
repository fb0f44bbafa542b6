"""A program is launched again only on tensors that it cannot tell from its own, so its proof still holds.

They must be stored as its own, apart from each other and in range. A launch that contests a tile, or reads a
tensor that is not yet full, is proved on its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.diagnostics import error
from tkc.dialects import noc, tile
from tkc.dialects.base import Op, ops_in, span_of
from tkc.dialects.records import Role, Storage
from tkc.dialects.tile.launches import Launch

_MOST_LAUNCHES = 1 << 16


def check_launches(kernel: tile.KernelOp) -> None:
    tensors = kernel.tensors
    uses = {each: [op for op in ops_in(each, Op) if isinstance(op, TensorUse)] for each in kernel.programs}
    if (count := sum(each.program.times for each in tile.launches_of(kernel))) > _MOST_LAUNCHES:
        message = f"this takes {count:,} launches, and a kernel has at most {_MOST_LAUNCHES:,}"
        help = (
            "a loop is one launch only if its whole body fits a core: shorten the body, or run fewer rounds"
        )
        raise error(message, span_of(max(kernel.programs, key=lambda each: each.times)), help)
    for launch in tile.every_launch(kernel):
        for problem in _problems(launch, uses[launch.program], tensors):
            raise error(problem, span_of(launch.op))


def _problems(launch: Launch, uses: list[TensorUse], tensors: Mapping[str, tile.TensorOp]) -> Iterator[str]:
    named = {op.tensor.data.symbol for op in uses}
    written = {op.tensor.data.symbol for op in uses if isinstance(op, noc.WriteOp)}
    if len(set(map(launch.tensor, named))) < len(named):
        yield f"`{launch.op.symbol.data}` gives one tensor in place of two"
    for old, new in launch.bindings.items():
        if not {old.symbol, new.symbol} <= tensors.keys() or new.symbol != launch.tensor(old.symbol):
            yield f"`{old.symbol}` must be replaced by one tensor of the kernel"
        storage = tensors[new.symbol].storage
        if _stored(storage) != _stored(tensors[old.symbol].storage):
            yield f"`{new.symbol}` is not stored as `{old.symbol}` is"
        if old.symbol in written and (old.index or tensors[new.symbol].role.data is Role.INPUT):
            yield f"`{old.symbol}` is written, so neither a slice nor an input can replace it"
        batch = storage.tile_grid[:-2]
        if len(new.index) > len(batch) or any(
            e.offset not in range(n) for e, n in zip(new.index, batch, strict=False)
        ):
            yield f"`{new.symbol}` has no slice {[expr.offset for expr in new.index]}"


def _stored(storage: Storage) -> Hashable:
    return storage.tensor.dtype, storage.tensor.shape, storage.layout, storage.memory, storage.row_major
