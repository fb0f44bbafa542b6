"""Distances, products of three, and scans that are not sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
aten = torch.ops.aten


def _weight_norm_backward(d_w: Any, v: Any, g: Any, norms: Any, dim: int) -> tuple[Any, Any]:
    others = [n for n in range(v.dim()) if n != dim % v.dim()]
    d_g = (d_w * v).sum(others, keepdim=True) / norms
    return (g / norms * (d_w - v * d_g / norms)).to(v.dtype), d_g.to(g.dtype)


def _distances(a: Any, b: Any, p: float, _: object) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


def _distances_backward(d_y: Any, a: Any, b: Any, p: float, distances: Any) -> Any:
    gaps, distances = a.unsqueeze(-2) - b.unsqueeze(-3), distances.unsqueeze(-1)
    if p == math.inf:
        slopes = gaps.abs() == gaps.abs().amax(-1, keepdim=True)
    else:
        slopes = (gaps.abs() / distances) ** (p - 1) if p else 0
    return (d_y.unsqueeze(-1) * torch.where(gaps == 0, 0, gaps.sign() * slopes)).sum(-2)


def _trilinear(a: Any, b: Any, c: Any, *axes: Any) -> Any:
    """Each of the three lacks some axes, and then come those that are summed."""
    rank = a.dim() + len(axes[0])
    *inputs, output = ("".join(chr(ord("a") + n) for n in range(rank) if n not in each) for each in axes[:4])
    return torch.einsum(f"{','.join(inputs)}->{output}", a, b, c)


def _doublings(x: Any, dim: int) -> Iterator[int]:
    """After these steps, each element has met all that come before it."""
    return (2**n for n in range(max(0, int(x.shape[dim]) - 1).bit_length() if x.dim() else 0))


def _delayed(x: Any, dim: int, steps: int, first: Any) -> Any:
    return torch.cat([first.narrow(dim, 0, steps), x.narrow(dim, 0, x.shape[dim] - steps)], dim)


def _logcumsumexp(x: Any, dim: int) -> Any:
    for steps in _doublings(x, dim):
        x = torch.logaddexp(x, _delayed(x, dim, steps, torch.full_like(x, -math.inf)))
    return x.clone()


def _running_best(is_as_good: Callable[[Any, Any], Any], x: Any, dim: int) -> tuple[Any, Any]:
    """The later of two equals wins, and a NaN beats any number."""
    places = torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1
    for steps in _doublings(x, dim):
        earlier, its_places = (_delayed(each, dim, steps, each) for each in (x, places))
        stays = is_as_good(x, earlier) | (x != x)
        x, places = torch.where(stays, x, earlier), torch.where(stays, places, its_places)
    return x.clone(), places


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._cdist_backward.default: _distances_backward,
    aten._cdist_forward.default: _distances,
    aten._trilinear.default: _trilinear,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.cummax.default: partial(_running_best, torch.ge),
    aten.cummin.default: partial(_running_best, torch.le),
    aten.logcumsumexp.default: _logcumsumexp,
}
