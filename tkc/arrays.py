"""Arrays on the host: reading and writing them, taking them as arguments, and comparing them."""

from __future__ import annotations

import io
import math
import os
import warnings
from tokenize import TokenError

import numpy as np

from tkc.diagnostics import Span, error
from tkc.files import write_file
from tkc.formats import DType
from tkc.rounding import Array, round_to


def open_npy(path: str) -> Array:
    """Mapped rather than read, so that a size can be refused before it takes any memory."""
    how = "save one array of numbers with numpy.save"
    if os.path.exists(path) and not os.path.isfile(path):
        raise error(f"cannot read {path}: it is not a regular file", help=how)
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as failure:
        raise error(f"cannot read {path}: {failure.strerror}") from None
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError, RecursionError) as failure:
        if "Python objects" in str(failure):
            raise error(f"{path} holds pickled objects, which tkc never loads", help=how) from None
        raise error(f"{path} is not a whole .npy file ({failure})", help=how) from None


def write_npy(path: str, array: Array) -> None:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    write_file(path, stream.getbuffer())


def is_real(array: Array) -> bool:
    # Types from extensions, such as ml_dtypes' bfloat16, have no kind of their own but do cast.
    return array.dtype.kind in "biuf" or (array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32))


def as_argument(array: Array, name: str, dtype: DType, span: Span | None) -> Array:
    """A copy, rounded to `dtype`. An i32 is never rounded: it is exact or refused."""
    if not is_real(array):
        message = f"`{name}` was given {array.dtype}, and not real numbers"
        raise error(message, span, "convert it with .astype(numpy.float32)")
    if dtype is DType.I32 and not np.can_cast(array.dtype, np.int32):
        wide = array.astype(np.result_type(array.dtype, np.float64))
        is_wrong = (wide != np.floor(wide)) | (wide < -(2**31)) | (wide >= 2**31)
        if is_wrong.any():
            place: list[int] = np.argwhere(is_wrong)[0].tolist()
            message = f"`{name}` is i32, but was given {array[tuple(place)]} at {place}"
            raise error(message, span, f"an i32 is a whole number from {-(2**31)} to {2**31 - 1}")
    return round_to(array, dtype)


def relative_error(found: Array, wanted: Array) -> float:
    """In the Frobenius norm. It is infinite unless the NaNs and infinities are the same in both."""
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    is_finite = np.isfinite(found) & np.isfinite(wanted)
    if not is_finite.all():
        if not np.array_equal(found[~is_finite], wanted[~is_finite], equal_nan=True):
            return math.inf
        found, wanted = found[is_finite], wanted[is_finite]
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1.0))
