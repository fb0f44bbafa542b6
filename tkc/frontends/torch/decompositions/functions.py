"""Elementwise functions that the language lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
aten, prims = torch.ops.aten, torch.ops.prims


def _ratio(a: Any, b: Any) -> Any:
    """The smaller magnitude over the larger. Two zeros give 0, and two infinities 1."""
    a, b = a.abs(), b.abs()
    return torch.where(a == b, a.sign(), torch.minimum(a, b) / torch.maximum(a, b))


def _atan2(y: Any, x: Any) -> Any:
    """The guess is within 5e-3. Adding the tangent of what is left cubes that."""
    slope = _ratio(y, x)
    guess = slope / (1 + 0.28 * slope * slope)
    sin, cos = guess.sin(), guess.cos()
    angle = guess + (slope * cos - sin) / (cos + slope * sin)
    angle = torch.where(y.abs() > x.abs(), math.pi / 2 - angle, angle)
    angle = torch.where(x < 0, math.pi - angle, angle)
    return torch.where(y < 0, -angle, angle)


def _atan(x: Any) -> Any:
    return _atan2(x, x.new_ones(()))


def _asin(x: Any) -> Any:
    return _atan2(x, ((1 - x) * (1 + x)).sqrt())


def _acos(x: Any) -> Any:
    return _atan2(((1 - x) * (1 + x)).sqrt(), x)


def _hypot(a: Any, b: Any) -> Any:
    length = torch.maximum(a.abs(), b.abs()) * (1 + _ratio(a, b) ** 2).sqrt()
    return torch.where(a.isinf() | b.isinf(), math.inf, length)


def _asinh(x: Any) -> Any:
    growth = x.abs() + x * (x / (1 + _hypot(x, x.new_ones(()))))
    return torch.where(x.isinf(), x, x.sign() * growth.log1p())


def _acosh(x: Any) -> Any:
    return (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()


def _atanh(x: Any) -> Any:
    return (x.log1p() - (-x).log1p()) / 2


def _fmax(a: Any, b: Any) -> Any:
    return torch.where((a > b) | (b != b), a, b)


def _fmin(a: Any, b: Any) -> Any:
    return torch.where((a < b) | (b != b), a, b)


def _signbit(x: Any) -> Any:
    """Only its reciprocal shows the sign of a zero."""
    return (x < 0) | (1 / x < 0)


def _shifted_left(x: Any, bits: int) -> Any:
    """As a product, which is checked for passing 32 bits."""
    return x * 2**bits


def _shifted_right(x: Any, bits: int) -> Any:
    return x // 2**bits


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.__lshift__.Scalar: _shifted_left,
    aten.__rshift__.Scalar: _shifted_right,
    prims.acos.default: _acos,
    prims.acosh.default: _acosh,
    prims.asin.default: _asin,
    prims.asinh.default: _asinh,
    prims.atan.default: _atan,
    prims.atan2.default: _atan2,
    prims.atanh.default: _atanh,
    prims.fmax.default: _fmax,
    prims.fmin.default: _fmin,
    prims.hypot.default: _hypot,
    prims.signbit.default: _signbit,
}
