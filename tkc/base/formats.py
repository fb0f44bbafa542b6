"""How tensors are stored: the data formats and their sizes."""

from enum import StrEnum

TILE = 32
"""The side of a tile, in elements."""

FACE = 16
"""The side of a face, a quarter of a tile. Block floats share one exponent along a face's row."""

GREATEST_FLOAT, LEAST_NORMAL = (2 - 2.0**-23) * 2.0**127, 2.0**-126
"""Of float32."""


class DType(StrEnum):
    BF16 = "bf16"
    F32 = "f32"
    BFP8 = "bfp8"
    BFP4 = "bfp4"
    I32 = "i32"

    @property
    def tile_bytes(self) -> int:
        return _TILE_BYTES[self]

    @property
    def is_block_float(self) -> bool:
        return self in (DType.BFP8, DType.BFP4)

    @property
    def is_32_bit(self) -> bool:
        return self in (DType.F32, DType.I32)


_TILE_BYTES = {DType.BF16: 2048, DType.F32: 4096, DType.BFP8: 1088, DType.BFP4: 576, DType.I32: 4096}


class Fidelity(StrEnum):
    """How many of the four partial products of a multiplication the FPU adds up."""

    LOFI = "LoFi"
    HIFI2 = "HiFi2"
    HIFI3 = "HiFi3"
    HIFI4 = "HiFi4"

    @property
    def phases(self) -> int:
        return list(Fidelity).index(self) + 1


class Precision(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    EXACT = "exact"


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
