"""The layout and the memory of each tensor of a kernel that is being cut into stages."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

from xdsl.ir import SSAValue

from tkc.base.diagnostics import error
from tkc.base.formats import TILE, ceil_div
from tkc.base.placement import Layout, Memory
from tkc.base.schedule import Choices, Kind
from tkc.base.targets import Target
from tkc.dialects import tile
from tkc.dialects.base import Op, dtype_of, enclosing, ops_in, tensor_of
from tkc.dialects.records import Role, Storage, Tensor
from tkc.passes.base import producer, users
from tkc.passes.tensor.split_reductions import is_matrix
from tkc.passes.tiling.vectors import can_fill_tiles, is_long_vector, is_only_repeated


class Layouts:
    """A kernel of nothing but vectors stores them flat, and so fills its tiles. So does any table, and
    a long vector that is more than a row or column to broadcast."""

    def __init__(self, kernel: tile.KernelOp) -> None:
        self._target, self._tensors = kernel.target, kernel.tensors
        self._loads = ops_in(kernel, tile.LoadOp)
        self._stores = ops_in(kernel, tile.StoreOp)
        self._has_matrices = any(map(_is_on_matrices, ops_in(kernel, Op)))

    def of_vectors(self, choices: Choices) -> dict[str, Layout]:
        """Only vectors can differ in the tiles that they are made of."""
        types = {name: each.type.data for name, each in self._tensors.items()}
        flat = self._flat(types, {}, choices)
        return {
            name: choices.peek(Kind.LAYOUT, name, Layout.FLAT if name in flat else Layout.TILED)
            for name, tensor in types.items()
            if len(tensor.dims) == 1
        }

    def storages(
        self, types: Mapping[str, Tensor], spilled: Mapping[SSAValue, str], choices: Choices
    ) -> dict[str, Storage]:
        flat, storages = self._flat(types, spilled, choices), dict[str, Storage]()
        copied = {name: _block_float_behind(value, spilled) for value, name in spilled.items()}
        for name, tensor in types.items():
            natural = Layout.FLAT if name in flat else Layout.TILED
            layout = natural = storages[source].layout if (source := copied.get(name)) else natural
            if len(tensor.dims) == 1 or choices.peek(Kind.LAYOUT, name, natural) is not natural:
                layout = choices.ask(Kind.LAYOUT, name, natural)
            by_rows, memory = layout is Layout.ROW_MAJOR, choices.ask(Kind.PLACE, name, Memory())
            storages[name] = Storage(tensor, natural if by_rows else layout, memory, by_rows)
            if layout is not Layout.TILED:
                _check_layout(name, storages[name], self._is_argument(name), choices)
            _check_shards(name, storages[name], self._target, choices)
        return storages

    def _is_argument(self, name: str) -> bool:
        return name in self._tensors and self._tensors[name].role.data is not Role.TEMPORARY

    def _flat(
        self, types: Mapping[str, Tensor], spilled: Mapping[SSAValue, str], choices: Choices
    ) -> set[str]:
        long = {
            name for name, tensor in types.items() if len(tensor.dims) == 1 and tensor.dims[0].size > TILE
        }
        if not long:
            return long
        inputs = [op for op in self._loads if self._tensors[op.tensor.data].role.data is Role.INPUT]
        tables = {op.tensor.data for op in inputs}
        tables -= {op.tensor.data for op in inputs if not _is_table(op.result, spilled)}
        # A look-up in DRAM is slow, so those of a short vector must be in many tiles, for many cores.
        kept = {name for name in tables if Storage(types[name]).bytes <= self._target.l1_bytes}
        has_matrices = self._has_matrices or any(
            len(tensor.dims) > 1 and self._is_argument(name) and name not in kept
            for name, tensor in types.items()
        )
        pinned_tiled = any(choices.peek(Kind.LAYOUT, name, Layout.FLAT) == Layout.TILED for name in long)
        if not (has_matrices or pinned_tiled):
            return long
        # Shards that a schedule gives are counted in the usual tiles.
        free = long - {
            name
            for name in long
            if self._is_argument(name) and choices.peek(Kind.PLACE, name, Memory()).shards
        }
        return (long & tables).union(
            name for name in free if is_long_vector(types[name]) and self._is_better_flat(name, spilled)
        )

    def _is_better_flat(self, name: str, spilled: Mapping[SSAValue, str]) -> bool:
        """A temporary is flat if its stage can make it so. An output is worth a stage to pack it."""
        stores = [op for op in self._stores if op.destination.data.symbol == name]
        if any(enclosing(op, tile.LoopOp) or not is_long_vector(tensor_of(op.value)) for op in stores):
            return False
        if not self._is_argument(name):
            values = [*(op.value for op in stores), *(v for v, own in spilled.items() if own == name)]
            return all(can_fill_tiles(value, spilled) for value in values)
        loads = (op for op in self._loads if op.tensor.data == name)
        return bool(stores) or not all(is_only_repeated(op.result) for op in loads)


def _is_table(value: SSAValue, spilled: Container[SSAValue]) -> bool:
    """Whether it is only looked up in, so that its layout need suit nothing else."""
    return value not in spilled and all(
        _is_table(user.result, spilled)
        if isinstance(user, tile.ViewOp)
        else isinstance(user, tile.GatherOp) and value not in user.indices
        for user in users(value)
    )


def _is_on_matrices(op: Op) -> bool:
    if isinstance(op, tile.MapOp | tile.GatherOp):
        return is_matrix(tensor_of(op.result))
    return isinstance(op, tile.LoopOp | tile.MatmulOp | tile.ScanOp | tile.LargestOp)


def _block_float_behind(value: SSAValue, spilled: Mapping[SSAValue, str]) -> str | None:
    """The tensor of which a spilled value is a wider copy. It must have that one's layout."""
    op = producer(value)
    if isinstance(op, tile.MapOp) and op.function.name == "copy":
        if (value := op.inputs[0]) in spilled:
            return spilled[value] if isinstance(value.owner, tile.ConvertOp) else None
        op = producer(value)
    return op.tensor.data if isinstance(op, tile.LoadOp) and dtype_of(value).is_block_float else None


def _check_layout(name: str, storage: Storage, is_argument: bool, choices: Choices) -> None:
    span = choices.span(Kind.LAYOUT, name)
    if storage.layout is Layout.FLAT and len(storage.tensor.dims) != 1:
        raise error(f"`{name}` is not a vector, so it cannot be flat", span)
    if not storage.row_major:
        return
    if not is_argument:
        raise error(f"`{name}` is not an argument, so it cannot be row-major", span, "leave it in tiles")
    if storage.tensor.dtype.is_block_float:
        raise error(
            f"`{name}` is {storage.tensor.dtype}, which exists only in tiles", span, "declare it bf16"
        )
    if storage.memory.shards:
        raise error(f"`{name}` cannot be both row-major and sharded", span, "place it in `dram` or `l1`")


def _check_shards(name: str, storage: Storage, target: Target, choices: Choices) -> None:
    if (shards := storage.memory.shards) is None:
        return
    span, (*down, width) = choices.span(Kind.PLACE, name), storage.tile_grid
    count = ceil_div(math.prod(down), shards.tiles[0]) * ceil_div(width, shards.tiles[1])
    (x, y), (most_x, most_y) = shards.grid, target.max_grid
    if x > most_x or y > most_y:
        raise error(f"{target.name} has no {x}x{y} grid", span, f"it has {most_x}x{most_y} cores at most")
    if count > x * y:
        raise error(
            f"`{name}` has {count} such shards, but the grid has {x * y} cores", span, "use larger shards"
        )
