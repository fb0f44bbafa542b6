"""Numbers from the host: whether their dtypes hold them, and whether indices are in range."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tkc.backends.tensix.launch.devices import LaunchError
from tkc.backends.tensix.launch.scalars import Json

_LARGEST_F32 = float(np.finfo(np.float32).max)
_LARGEST_BF16 = float.fromhex("0x1.fep127")


def unmasked(value: ArrayLike, name: str) -> NDArray[Any]:
    array: NDArray[Any] = value if type(value) is np.ndarray else np.ma.asanyarray(value)
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        fix = "say what they stand for with .filled(value)"
        raise LaunchError(f"`{name}` has masked elements, and a kernel has no masks", fix)
    return np.asarray(array)


def within_dtype(value: ArrayLike, name: str, dtype: str) -> NDArray[Any]:
    """The numbers, not yet rounded, if `dtype` holds them. An i32 must be exact, and nothing overflows.

    Masks are often the least number of a float type. Such a number becomes the least of `dtype`.
    """
    array = unmasked(value, name)
    if not np.can_cast(array.dtype, np.longdouble):
        fix = "convert it with .astype(numpy.float32)"
        raise LaunchError(f"`{name}` was given {array.dtype}, and not real numbers", fix)
    if np.can_cast(array.dtype, np.int32) or not array.size:
        return array
    if dtype == "i32":
        wide = array.astype(np.result_type(array.dtype, np.float64))
        is_wrong = (wide != np.floor(wide)) | (wide < -(2**31)) | (wide >= 2**31)
        _refuse(
            array, is_wrong, f"`{name}` is i32", f"an i32 is a whole number from {-(2**31)} to {2**31 - 1}"
        )
        return array
    largest = _LARGEST_F32 if dtype == "f32" else _LARGEST_BF16
    if array.dtype.kind != "f" or -largest <= float(array.min()) <= float(array.max()) <= largest:
        return array
    is_finite = np.isfinite(array)
    with np.errstate(over="ignore"):
        overflows = is_finite & np.isinf(array.astype(np.float32)) & (abs(array) < np.finfo(array.dtype).max)
        saturated = np.where(is_finite, np.clip(array, -largest, largest), array)
    _refuse(
        array, overflows, f"`{name}` is {dtype}", f"keep its size below {largest:.3g}, or pass an infinity"
    )
    return saturated


def scalar_within_f32(value: Any, name: str) -> float:
    """It stays a float64, in which the host works out formulas."""
    number: Any = value if hasattr(value, "astype") else float(value)
    is_plain = isinstance(number, float) and abs(number) <= _LARGEST_F32  # This runs on every launch.
    return float(number if is_plain else within_dtype(number, name, "f32"))


def whole_within(value: float, name: str, low: int, high: int) -> float:
    if not (low <= value <= high and value.is_integer()):
        given = int(value) if value.is_integer() else value
        raise LaunchError(f"`{name}` was given {given}", f"it must be a whole number from {low} to {high}")
    return value


def _refuse(array: NDArray[Any], is_wrong: NDArray[Any], fact: str, fix: str) -> None:
    if is_wrong.any():
        place: list[int] = np.argwhere(is_wrong)[0].tolist()
        raise LaunchError(f"{fact}, but was given {array[tuple(place)]!s}{f' at {place}' * bool(place)}", fix)


def check_index(check: Json, arrays: Mapping[str, NDArray[Any]]) -> None:
    values: list[Any] = []
    value: Any
    for kind, *given in check["steps"]:
        if kind == "number":
            value = given[0]
        elif kind == "range":
            value = np.arange(int(given[0])).reshape([-1] + [1] * int(given[1]))
        elif kind == "element":
            value = arrays[given[0]][tuple(values[n] for n in given[1:])]
        else:
            with np.errstate(all="ignore"):
                value = getattr(np, kind)(*(values[n] for n in given))
        values.append(np.asarray(value).astype(np.int32))
    index, size = values[check["result"]], check["size"]
    if (wrong := index[(index < -size) | (index >= size)]).size:
        names = " and ".join(dict.fromkeys(f"`{step[1]}`" for step in check["steps"] if step[0] == "element"))
        fault = f"index {wrong[0]}, from {names or 'the kernel'}, is out of range for an axis of size {size}"
        raise LaunchError(fault, f"an index there must be from {-size} to {size - 1}")
