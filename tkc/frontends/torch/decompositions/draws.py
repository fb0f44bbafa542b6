"""Random numbers, all made of `rand`'s."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
aten, prims = torch.ops.aten, torch.ops.prims


_MOST_INTEGERS = 2**24
"""Among more, the remainder of 30 random bits would favour the low ones by over 2%."""


def _rand(shape: Sequence[int]) -> Any:
    return torch.rand(shape, dtype=torch.float32)


def _exponential(shape: Sequence[int]) -> Any:
    return -(-_rand(shape)).log1p()


def _bernoulli(x: Any, p: float, **_: object) -> Any:
    return (_rand(x.shape) < p).to(x.dtype)


def _uniform(shape: Sequence[int], low: float, high: float, dtype: Any, **_: object) -> Any:
    return (low + (high - low) * _rand(shape)).to(dtype)


def _normal(shape: Sequence[int], mean: float = 0, std: float = 1, dtype: Any = None, **_: object) -> Any:
    """By the Box-Muller transform."""
    drawn = (2 * _exponential(shape)).sqrt() * (2 * math.pi * _rand(shape)).cos()
    return (drawn if (mean, std) == (0, 1) else mean + std * drawn).to(dtype or torch.get_default_dtype())


def _normal_like(x: Any, mean: float = 0, std: float = 1, dtype: Any = None, **_: object) -> Any:
    return _normal(x.shape, mean, std, dtype or x.dtype)


def _between(low: int, high: int, shape: Sequence[int], dtype: Any = None, **_: object) -> Any:
    if high - low > _MOST_INTEGERS:
        return NotImplemented
    upper, lower = ((_rand(shape) * 2**15).int() for _ in range(2))
    return (((upper * 2**15 + lower) % (high - low)).long() + low).to(dtype or torch.int64)


def _below(high: int, shape: Sequence[int], **options: Any) -> Any:
    return _between(0, high, shape, **options)


def _multinomial(weights: Any, count: int, replacement: bool = False, **_: object) -> Any:
    """Each choice waits for a random time, at the rate of its weight, and the first to finish win."""
    if replacement:
        weights = weights.unsqueeze(-2).expand(*weights.shape[:-1], count, -1)
    speeds = weights / _exponential(weights.shape).clamp(min=2**-25)
    return speeds.argmax(-1) if replacement else speeds.topk(count).indices


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.bernoulli.p: _bernoulli,
    aten.multinomial.default: _multinomial,
    aten.normal_functional.default: _normal_like,
    aten.randint.default: _below,
    aten.randint.low: _between,
    aten.randn.default: _normal,
    aten.randn_like.default: _normal_like,
    prims.normal.default: _normal,
    prims.uniform.default: _uniform,
}
