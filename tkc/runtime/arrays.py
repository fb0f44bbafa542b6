"""Arrays on the host: reading and writing them, taking them as arguments, and comparing them."""

from __future__ import annotations

import io
import math
import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager, suppress
from tokenize import TokenError
from typing import Any

import numpy as np

from tkc.backends.tensix import launch
from tkc.base.diagnostics import Span, error
from tkc.base.files import write_file
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to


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


@contextmanager
def refusals_at(span: Span | None) -> Generator[None]:
    try:
        yield
    except launch.LaunchError as failure:
        raise error(failure.fault, span, failure.fix) from None


def as_argument(array: Array, name: str, dtype: DType, span: Span | None) -> Array:
    """A copy, rounded to `dtype`, of numbers that the launcher would take."""
    with refusals_at(span):
        return round_to(launch.within_dtype(array, name, dtype), dtype)


def as_number(value: Any, name: str, span: Span | None) -> float:
    if type(value) in (int, float) and abs(value) <= 2**53:  # This runs on every call.
        return float(value)
    is_complex = "complex" in str(getattr(value, "dtype", ""))
    kind = type(value).__name__
    with suppress(TypeError, ValueError, OverflowError), refusals_at(span):
        if not (isinstance(value, str | bytes) or is_complex or len(getattr(value, "shape", ()))):
            is_foreign = hasattr(value, "item") and not hasattr(value, "astype")
            return launch.scalar_within_f32(value.item() if is_foreign else value, name)
    raise error(f"`{name}` is a scalar, but this {kind} is not one real number", span, "pass a float")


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
