"""Ops that choose places: scatters, bags of rows, and searches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
aten = torch.ops.aten


def _adaptive_max_pool(x: Any, sizes: Sequence[int]) -> tuple[Any, Any]:
    """Windows that differ in length are gathered, and the shorter ones repeat their last element."""
    rank, lengths = len(sizes), x.shape[-len(sizes) :]
    if not any(length % size for length, size in zip(lengths, sizes, strict=True)):
        window = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return (aten.max_pool2d_with_indices if rank == 2 else aten.max_pool3d_with_indices)(x, window)
    places = 0
    for n, (length, size) in enumerate(zip(lengths, sizes, strict=True)):
        starts = torch.arange(size)[:, None] * length
        own = torch.minimum(starts // size + torch.arange(length // size + 2), (starts + length - 1) // size)
        places = places * length + own.view(*[1] * n, size, *[1] * (rank - 1), -1, *[1] * (rank - 1 - n))
    places = torch.flatten(places, rank)
    peaks, which = x.flatten(-rank)[..., places].max(-1)
    return peaks, places.expand(*which.shape, -1).gather(-1, which.unsqueeze(-1)).squeeze(-1)


def _adaptive_max_pool_backward(rank: int, d_y: Any, x: Any, places: Any) -> Any:
    zeros, places, d_y = (each.flatten(-rank) for each in (torch.zeros_like(x), places, d_y))
    return _scatter_reduce(zeros, -1, places, d_y).view(x.shape)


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


_MEAN, _MAX = 1, 2
"""Modes of a bag."""


def _bags(
    table: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    """After the result come what its gradient needs: each index's bag, and the bags' sizes."""
    if mode == _MAX:
        return NotImplemented
    count, places = offsets.shape[0] - has_end, torch.arange(indices.shape[0])
    bags = (places[:, None] >= offsets[1:count]).sum(1)
    counts = (indices != padding) & (places < offsets[-1] if has_end else True)
    sizes = bags.new_zeros(count).index_add(0, bags, counts.long())
    rows = table[indices] if weights is None else table[indices] * weights[:, None]
    totals = table.new_zeros(count, table.shape[1]).index_add(0, bags, torch.where(counts[:, None], rows, 0))
    result = totals / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals
    return result, torch.where(counts, bags, -1), sizes, sizes.new_zeros(0)


def _of_bags(d_y: Any, bags: Any) -> Any:
    return torch.where(bags[:, None] >= 0, d_y[bags], 0)


def _bags_backward(
    d_y: Any,
    indices: Any,
    offsets: Any,
    bags: Any,
    sizes: Any,
    peaks: Any,
    rows: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Any,
    padding: int = -1,
) -> Any:
    if by_frequency or sparse or mode == _MAX:
        return NotImplemented
    terms = _of_bags(d_y / sizes.clamp(min=1)[:, None] if mode == _MEAN else d_y, bags)
    terms = terms if weights is None else terms * weights[:, None]
    return d_y.new_zeros(rows, d_y.shape[1]).index_add(0, indices, terms)


def _bag_weights_backward(d_y: Any, table: Any, indices: Any, offsets: Any, bags: Any, *_: int) -> Any:
    return (_of_bags(d_y, bags) * table[indices]).sum(1)


def _searchsorted(
    ordered: Any,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    """Any order gives the same count, so there is no use for `sorter`."""
    rows, x = ordered.unsqueeze(-2) if ordered.dim() > 1 else ordered, x.unsqueeze(-1)
    is_before = ~(rows > x) if right or side == "right" else ~(rows >= x)
    return is_before.sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._embedding_bag.default: _bags,
    aten._embedding_bag_backward.default: _bags_backward,
    aten._embedding_bag_forward_only.default: _bags,
    aten._embedding_bag_per_sample_weights_backward.default: _bag_weights_backward,
    aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    aten.adaptive_max_pool2d_backward.default: partial(_adaptive_max_pool_backward, 2),
    aten.adaptive_max_pool3d.default: _adaptive_max_pool,
    aten.adaptive_max_pool3d_backward.default: partial(_adaptive_max_pool_backward, 3),
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.masked_scatter.default: _masked_scatter,
    aten.replication_pad1d_backward.default: _replication_backward,
    aten.replication_pad2d_backward.default: _replication_backward,
    aten.replication_pad3d_backward.default: _replication_backward,
    aten.scatter_add.default: _scatter_reduce,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.searchsorted.Tensor: _searchsorted,
}
