"""Puts the tiles of a `const` tensor in the order that its kernel reads them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.backends.tensix.launch.scalars import Json


def packed(array: NDArray[Any], spec: Json, pad_value: float) -> NDArray[Any]:
    """In the manifest's `stored_shape`: the pages of a bank, the banks, and a tile's rows and columns."""
    depth, banks, side, _ = spec["stored_shape"]
    matrices = array.reshape(-1, *[1, 1, *array.shape][-2:])
    edges = [(0, 0), *((0, -size % side) for size in matrices.shape[1:])]
    padded = np.pad(matrices, edges, constant_values=pad_value)
    tiles = padded.reshape(-1, side, padded.shape[-1] // side, side)
    firsts, steps, within = (np.array(spec["packing"][key]) for key in ("firsts", "steps", "tiles"))
    seat, turn, tile = np.indices((len(firsts), len(steps), len(within)), sparse=True)
    lap = banks // math.gcd(banks, len(firsts))
    share = len(firsts) * lap // banks
    bank, place = np.divmod(seat * lap + turn % lap, share)
    # What lies past the tensor's edge is never used, so any page will do there.
    pages = np.zeros((depth, banks), np.int64)
    pages[(turn // lap * share + place) * len(within) + tile, bank] = (
        firsts[seat] + steps[turn] + within[tile]
    )
    row, column = np.divmod(pages % (len(tiles) * tiles.shape[2]), tiles.shape[2])
    return tiles[row, :, column]
