"""Rounding to each data format, as the host does it and as the chip does. Floats are held as float32."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tkc.base.formats import FACE, DType

Array = NDArray[Any]

BF16_BITS, TF32_BITS = 7, 10
"""Fraction bits."""

_F32_BITS = 23
_SIGN, _EXPONENT, _FRACTION = np.uint32(0x80000000), np.uint32(0x7F800000), np.uint32(0x007FFFFF)
_MAGNITUDE_BITS = {DType.BFP8: 7, DType.BFP4: 3}
_CHUNK = 1 << 16
"""Elements rounded at a time, so that the steps in between stay in the CPU's cache."""


def host_type(dtype: DType) -> type[np.int32] | type[np.float32]:
    return np.int32 if dtype is DType.I32 else np.float32


def round_to(array: ArrayLike, dtype: DType, *, overwrite: bool = False) -> Array:
    """What ttnn would store for `array`, as a new C-ordered array; with `overwrite`, perhaps `array` itself.

    Ties go to even. Block floats share an exponent among 16 neighbours along the last axis.
    For `i32`, floats are truncated and whatever is out of range saturates.
    """
    given = np.asarray(array)
    if dtype is DType.I32 and not np.can_cast(given.dtype, np.int32):
        given = np.clip(np.nan_to_num(given.astype(np.float64)), -(2**31), 2**31 - 1)
    with np.errstate(over="ignore"):
        values = np.asarray(given, host_type(dtype), order="C")
    if dtype.is_block_float:
        return _by_face_rows(values, lambda bits: _host_block_float(bits, _MAGNITUDE_BITS[dtype]))
    is_spare = values.flags.writeable and (overwrite or not np.may_share_memory(values, given))
    if dtype is DType.BF16:
        return _nearest_even_bf16(values, values if is_spare else np.empty_like(values))
    return values if is_spare else values.copy()


def truncate(values: Array, fraction_bits: int) -> Array:
    """Drop the rest of each float32's fraction, as the unpacker does."""
    return (values.view(np.uint32) & _keeping(fraction_bits)).view(np.float32)


def round_away(values: Array, fraction_bits: int) -> Array:
    """Round float32s to nearest with ties away from zero, as the FPU and the packer do. Not for NaN."""
    bits = values.view(np.uint32) + np.uint32(1 << (_F32_BITS - 1 - fraction_bits))
    bits &= _keeping(fraction_bits)
    return bits.view(np.float32)


def without_nan(values: Array) -> Array:
    """Most of the chip takes a NaN for the infinity of its sign."""
    if not np.isnan(values.max()):
        return values
    return np.where(np.isnan(values), np.copysign(np.float32(np.inf), values), values)


def pack_to(values: Array, dtype: DType) -> Array:
    """What the packer stores for rows of DST.

    A pack that rounds turns NaN into infinity, and subnormals and -0 into 0. Block floats are rounded
    twice, and bfp4 is bfp8 cut short.
    """
    if dtype.is_32_bit:
        return values
    rounded = round_away(without_nan(values), BF16_BITS - dtype.is_block_float)
    rounded = np.where(rounded.view(np.uint32) & _EXPONENT, rounded, np.float32(0))
    if dtype is DType.BF16:
        return rounded
    return _by_face_rows(rounded, lambda bits: _packed_block_float(bits, _MAGNITUDE_BITS[dtype]))


def _keeping(fraction_bits: int) -> np.uint32:
    return np.uint32(2**32 - (1 << (_F32_BITS - fraction_bits)))


def _nearest_even_bf16(values: Array, out: Array) -> Array:
    source, target = values.reshape(-1), out.reshape(-1).view(np.uint32)
    scratch, kept = np.empty(min(source.size, _CHUNK), np.uint32), _keeping(BF16_BITS)
    for start in range(0, source.size, _CHUNK):
        chunk = source[start : start + _CHUNK]
        bits = chunk.view(np.uint32)
        carried = np.right_shift(bits, 16, out=scratch[: chunk.size])
        carried &= 1
        carried += 0x7FFF
        carried += bits
        if math.isnan(chunk.max()):
            carried[np.isnan(chunk)] = 0x7FC00000
        np.bitwise_and(carried, kept, out=target[start : start + _CHUNK])
    return out


def _by_face_rows(values: Array, convert: Callable[[Array], Array]) -> Array:
    """Apply `convert` to the bits of the groups that share an exponent, one group to a column."""
    rows = np.atleast_1d(values)
    width = rows.shape[-1]
    if width % FACE:
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -width % FACE)])
    groups = rows.reshape(-1, FACE).view(np.uint32)
    out = np.empty(groups.shape, np.float32)
    for start in range(0, len(groups), _CHUNK // FACE):
        part = slice(start, start + _CHUNK // FACE)
        out[part] = convert(np.ascontiguousarray(groups[part].T)).T
    return np.ascontiguousarray(out.reshape(rows.shape)[..., :width]).reshape(values.shape)


def _align(bits: Array) -> tuple[Array, Array]:
    """24-bit significands shifted down to each column's greatest exponent, and that exponent's field."""
    exponents = bits & _EXPONENT
    shared = exponents.max(axis=0)
    significands = (bits & _FRACTION | np.uint32(1 << _F32_BITS)) * (exponents != 0)
    return significands >> np.minimum((shared - exponents) >> np.uint32(_F32_BITS), np.uint32(31)), shared


def _decode(bits: Array, magnitudes: Array, shared: Array, width: int) -> Array:
    fractions = magnitudes.astype(np.float32) * np.float32(2.0 ** (1 - width))
    scaled = fractions.view(np.int32) - np.float32(1).view(np.int32) + shared.view(np.int32)
    is_normal = (magnitudes != 0) & (scaled > int(_FRACTION))
    return ((scaled.view(np.uint32) | bits & _SIGN) * is_normal).view(np.float32)


def _host_block_float(bits: Array, width: int) -> Array:
    significands, shared = _align(bits)
    lost = np.uint32(_F32_BITS + 1 - width)
    significands += (significands >> lost & np.uint32(1)) + np.uint32((1 << (_F32_BITS - width)) - 1)
    return _decode(bits, np.minimum(significands >> lost, np.uint32(2**width - 1)), shared, width)


def _packed_block_float(bits: Array, width: int) -> Array:
    significands, shared = _align(bits)
    full = _MAGNITUDE_BITS[DType.BFP8]
    halves = (significands >> np.uint32(_F32_BITS - full)) + np.uint32(1)
    magnitudes = np.minimum(halves >> np.uint32(1), np.uint32(2**full - 1))
    return _decode(bits, magnitudes >> np.uint32(full - width), shared, width)
