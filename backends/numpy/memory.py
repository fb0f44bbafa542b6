"""A kernel's tensors during a run, as whole arrays or as tiles.

A block of tiles is an array indexed by tile row, tile column, row and column.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tkc.base.formats import TILE, DType
from tkc.base.rounding import Array, host_type, round_to
from tkc.dialects import tile
from tkc.dialects.records import Role, Storage

INTEGER_POISON = 0x5EAD_BEEF


class PaddingError(Exception):
    """The compiled kernel left something other than zeros in an output's padding, which is a bug in tkc."""


def poison(dtype: DType) -> float:
    """Stands for "may hold anything", so that using it shows in the result."""
    return INTEGER_POISON if dtype is DType.I32 else math.nan


def poisoned(shape: Sequence[int], dtype: DType) -> Array:
    return np.full(shape, poison(dtype), host_type(dtype))


def share(array: Array) -> Array:
    """Mark an array as having more than one holder. Only a writeable one is ever changed in place."""
    array.flags.writeable = False
    return array


def to_tiles(array: Array, storage: Storage, padding: float) -> Array:
    """The pages of a tensor."""
    *batch, rows, cols = storage.tile_grid
    if array.size < math.prod(storage.shape):
        array = np.pad(array, (0, -array.size % TILE), constant_values=padding)
    padded = np.full((*batch, rows * TILE, cols * TILE), padding, array.dtype)
    padded[..., : storage.shape[-2], : storage.shape[-1]] = array.reshape(storage.shape)
    return padded.reshape(-1, TILE, cols, TILE).swapaxes(1, 2).reshape(-1, TILE, TILE)


def from_tiles(pages: Array, storage: Storage) -> Array:
    *batch, rows, cols = storage.tile_grid
    padded = pages.reshape(-1, cols, TILE, TILE).swapaxes(1, 2).reshape(*batch, rows * TILE, cols * TILE)
    elements = padded[..., : storage.shape[-2], : storage.shape[-1]].reshape(-1)
    return elements[: math.prod(storage.tensor.shape)].reshape(storage.tensor.shape)


def locate(index: Sequence[Any], sizes: Sequence[int]) -> tuple[Array, Array]:
    """The row-major positions of an array of indices, and which of them lie inside `sizes`."""
    position, inside = np.asarray(0), np.asarray(True)
    for coordinate, size in zip(index, sizes, strict=True):
        position = position * size + coordinate
        inside = inside & (coordinate >= 0) & (coordinate < size)
    return position, inside


class StoredTensor:
    """One tensor, kept in whichever of its two forms was last asked for."""

    def __init__(self, declaration: tile.TensorOp, given: Array | None) -> None:
        self.name, self.role = declaration.symbol.data, declaration.role.data
        self.storage = declaration.storage
        self.dtype = self.storage.tensor.dtype
        self._grid = self.storage.tile_grid
        self._array = None if given is None else share(np.asarray(given, host_type(self.dtype)).view())
        self._pages: Array | None = None
        self._needs_rounding = False
        self._integers: Array | None = None
        self._keeps_padding = np.full(self.storage.pages, given is not None)
        """The pages that are still as they came in, whose padding may hold anything."""
        if given is not None and given.shape != self.storage.tensor.shape:
            raise ValueError(f"`{self.name}` has shape {self.storage.tensor.shape}, not {given.shape}")

    @property
    def array(self) -> Array:
        if self._pages is not None:
            self._array, self._pages = from_tiles(self._pages, self.storage), None
        elif self._array is None:
            self._array = poisoned(self.storage.tensor.shape, self.dtype)
        elif self._needs_rounding:
            self._array, self._needs_rounding = round_to(self._array, self.dtype, overwrite=True), False
        return self._array

    @property
    def pages(self) -> Array:
        if self._pages is None:
            if self._array is None:
                self._pages = poisoned((self.storage.pages, TILE, TILE), self.dtype)
            else:
                padding = poison(self.dtype) if self.role in (Role.INPUT, Role.INOUT) else 0
                self._pages, self._array = to_tiles(self.array, self.storage, padding), None
        return self._pages

    @property
    def integers(self) -> Array:
        """Its elements in order, for index expressions to look up."""
        if self._integers is None:
            array = self.array if self._pages is None else from_tiles(self._pages, self.storage)
            self._integers = array.astype(np.int64).reshape(-1)
        return self._integers

    def store(self, value: Array, starts: Sequence[int]) -> None:
        """Write a slice. `value` is the tensor's own from then on, if it is writeable."""
        shape, self._integers = self.storage.tensor.shape, None
        if value.shape == shape:
            self._array, self._pages = value, None
        else:
            # Rounding waits for the next read, since a block float's neighbours may be still to come.
            whole = self._array if self._needs_rounding and self._array is not None else self.array
            self._array = whole if whole.flags.writeable else whole.copy()
            sizes = (1,) * (len(shape) - value.ndim) + value.shape
            self._array[tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))] = value
        self._needs_rounding = True

    def pages_at(self, index: Sequence[Any], shape: tuple[int, int]) -> tuple[Array, Array]:
        """Which tiles of a block are inside the tensor, and the page numbers of those."""
        position, inside = locate(index, self._grid)
        inside = inside & np.ones(shape, bool)
        return inside, np.broadcast_to(position, shape)[inside]

    def write_pages(self, numbers: Array, tiles: Array) -> None:
        self.pages[numbers], self._integers = tiles, None
        self._keeps_padding[numbers] = False

    def elements(self, index: Sequence[Any], pages: Array) -> Array:
        """Elements by their stored coordinates, from the tensor's pages or a copy of them."""
        *batch, rows, cols = index
        _, inside = locate(index, self.storage.shape)
        page, _ = locate([*batch, rows // TILE, cols // TILE], self._grid)
        found = pages[page * inside, rows % TILE, cols % TILE]
        return np.where(inside, found, found.dtype.type(poison(self.dtype)))

    def result(self) -> Array:
        if self._pages is not None:
            self._check_padding(self._pages)
        return np.require(self.array, requirements=["C", "W"])

    def _check_padding(self, pages: Array) -> None:
        is_padding = to_tiles(np.zeros(self.storage.tensor.shape, bool), self.storage, True)
        is_wrong = is_padding & (pages != 0)
        is_wrong[self._keeps_padding] = False
        if is_wrong.any():
            page, row, col = np.argwhere(is_wrong)[0]
            where = f"row {row}, column {col} of tile {page}"
            raise PaddingError(f"the padding of `{self.name}` holds {pages[page, row, col]} at {where}")


class Memory:
    """Everything that outlives a program: the kernel's tensors and runtime scalars."""

    def __init__(
        self, kernel: tile.KernelOp, inputs: Mapping[str, Array], scalars: Mapping[str, float]
    ) -> None:
        self.tensors = {
            name: StoredTensor(op, inputs[name] if op.role.data in (Role.INPUT, Role.INOUT) else None)
            for name, op in kernel.tensors.items()
        }
        self.scalars = {
            name: scalars[name] if name in scalars or op.default is None else op.default.data
            for name, op in kernel.parameters.items()
        }

    def integers(self, name: str) -> Array | float:
        return self.scalars[name] if name in self.scalars else self.tensors[name].integers

    def results(self) -> dict[str, Array]:
        written = (Role.OUTPUT, Role.INOUT)
        return {name: tensor.result() for name, tensor in self.tensors.items() if tensor.role in written}
