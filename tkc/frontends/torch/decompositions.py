"""Ops that tkc has no handler for, in terms of other ops. Nearly all of these are torch's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from tkc.frontends.torch.graph import HANDLERS
from tkc.frontends.torch.source import name_of

torch: Any = import_module("torch")


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    aten, every = (
        torch.ops.aten,
        {**torch._decomp.decomposition_table, **torch._decomp.core_aten_decompositions()},
    )
    return {op: each for op, each in every.items() if name_of(op) not in HANDLERS} | {
        aten._efficientzerotensor.default: torch.zeros,
        aten._weight_norm_interface_backward.default: _weight_norm_backward,
        aten.adaptive_max_pool2d_backward.default: _adaptive_max_pool_backward,
        aten.bernoulli.p: _bernoulli,
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.masked_scatter.default: _masked_scatter,
        aten.replication_pad1d_backward.default: _replication_backward,
        aten.replication_pad2d_backward.default: _replication_backward,
        aten.replication_pad3d_backward.default: _replication_backward,
        aten.scatter_add.default: _scatter_reduce,
        aten.scatter_reduce.two: _scatter_reduce,
    }


def _bernoulli(x: Any, p: float, **_: object) -> Any:
    return (torch.rand_like(x, dtype=torch.float32) < p).to(x.dtype)


def _weight_norm_backward(d_w: Any, v: Any, g: Any, norms: Any, dim: int) -> tuple[Any, Any]:
    others = [n for n in range(v.dim()) if n != dim % v.dim()]
    d_g = (d_w * v).sum(others, keepdim=True) / norms
    return (g / norms * (d_w - v * d_g / norms)).to(v.dtype), d_g.to(g.dtype)


def _adaptive_max_pool_backward(d_y: Any, x: Any, places: Any) -> Any:
    return _scatter_reduce(torch.zeros_like(x).flatten(-2), -1, places.flatten(-2), d_y.flatten(-2)).view(
        x.shape
    )


def _replication_backward(d_y: Any, x: Any, widths: Sequence[int]) -> Any:
    for n, before in enumerate(widths[::2], 1):
        sources, shape = (torch.arange(d_y.shape[-n]) - before).clamp(0, x.shape[-n] - 1), list(d_y.shape)
        shape[-n] = x.shape[-n]
        d_y = d_y.new_zeros(shape).index_add(x.dim() - n, sources, d_y)
    return d_y


def _diagonal_scatter(x: Any, diagonal: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """Torch's own writes in place, which its tracing then refuses."""
    is_new = torch.diag_embed(torch.ones_like(diagonal, dtype=torch.bool), offset, dim1, dim2)
    new = torch.diag_embed(diagonal, offset, dim1, dim2)
    return torch.where(_resized(is_new, x.shape, False), _resized(new, x.shape, 0), x)


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x) if source.numel() else x.clone()


def _scatter_reduce(
    x: Any, dim: int, index: Any, source: Any, reduce: str = "sum", include_self: bool = True
) -> Any:
    """Each place looks at all the terms, and takes those that name it."""
    if not index.numel():
        return x.clone()
    x, index, source, result = *torch.atleast_1d(x, index, source), x.shape
    n, most = dim % x.dim(), math.inf if x.is_floating_point() else 2**31 - 1
    neutral, over, both = {
        "amax": (-most - 1, torch.amax, torch.maximum),
        "amin": (most, torch.amin, torch.minimum),
        "prod": (1, torch.prod, torch.mul),
    }.get(reduce, (0, torch.sum, torch.add))
    shape = (*x.shape[:n], index.shape[n], *x.shape[n + 1 :])
    hits = _resized(index, shape, -1).unsqueeze(n) == torch.arange(x.shape[n]).view(-1, *[1] * (x.dim() - n))
    terms, counts = torch.where(hits, _resized(source, shape, 0).unsqueeze(n), neutral), hits.sum(n + 1)
    total = both(x if include_self else torch.where(counts > 0, neutral, x), over(terms, n + 1))
    if reduce == "mean":
        counts = (counts + include_self).clamp(min=1)
        total = total / counts if x.is_floating_point() else total // counts
    return total.to(x.dtype).view(result)


def _resized(x: Any, shape: Sequence[int], fill: float) -> Any:
    """Cut or padded at the end of each axis."""
    widths = [
        width for own, size in zip(x.shape[::-1], shape[::-1], strict=True) for width in (0, size - own)
    ]
    return torch.constant_pad_nd(x, widths, fill) if any(widths) else x
