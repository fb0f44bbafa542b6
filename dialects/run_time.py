"""The run-time integers that index expressions look up, while a kernel is being run or timed.

Unless somebody gives them they take their worst case, which is what the planner times.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

LEAST, GREATEST = -(2**31), 2**31 - 1

MOST_ROUNDS = 1 << 20
"""Of a loop of run-time length, if nothing else limits it."""

Source = Callable[[str], Any]
"""Gives a scalar, or a tensor's elements in row-major order, by name. None stands for the worst case."""


class _Run(NamedTuple):
    source: Source
    is_strict: bool


class OutOfRange(Exception):
    """A value is not `within` its range."""

    def __init__(self, value: int, low: int, high: int) -> None:
        super().__init__(value, low, high)
        self.value, self.low, self.high = value, low, high


def worst_case(_: str) -> None:
    return None


_run = ContextVar("run-time integers", default=_Run(worst_case, False))  # noqa: B039 (immutable)


@contextmanager
def integers_from(source: Source, is_strict: bool = False) -> Generator[None]:
    """If it `is_strict`, a value that is not `within` its range raises OutOfRange. A core clamps it."""
    token = _run.set(_Run(source, is_strict))
    try:
        yield
    finally:
        _run.reset(token)


def unknown_among(symbols: Iterable[str]) -> frozenset[str]:
    source = _run.get().source
    return frozenset(symbol for symbol in symbols if source(symbol) is None)


def _plain(result: Any) -> Any:
    return int(result) if np.ndim(result) == 0 else result.astype(np.int64)


def scalar(symbol: str) -> int:
    return int(_run.get().source(symbol))


def element(symbol: str, position: Any) -> Any:
    table = _run.get().source(symbol)
    if isinstance(position, int):
        return int(table[position]) if 0 <= position < len(table) else LEAST
    is_inside = (position >= 0) & (position < len(table))
    return _plain(np.where(is_inside, table[position * is_inside], LEAST))


def clamp(value: Any, low: int, high: int) -> Any:
    return min(max(value, low), high) if isinstance(value, int) else _plain(np.clip(value, low, high))


def within(value: Any, low: int, high: int) -> Any:
    result = clamp(value, low, high)
    if _run.get().is_strict and np.any(result != value):
        raise OutOfRange(int(np.ravel(value)[np.argmax(result != value)]), low, high)
    return result


def wrap(value: Any, size: int) -> Any:
    is_inside = (value >= -size) & (value < size)
    return size + (value % size - size) * is_inside


FUNCTIONS = {each.__name__: each for each in (scalar, element, clamp, within, wrap)}
