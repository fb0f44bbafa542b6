"""The fused ops that torch's transformer modules call when nothing needs a gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
aten, functional = torch.ops.aten, torch.nn.functional

_PADDED_KEYS = 1
"""The type of mask that has a row for each batch. The others broadcast as they are."""


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == _PADDED_KEYS else mask) != 0, -math.inf
        )
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (shares.mean(1) if average else shares) if need_weights else None


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """`rest` has attention's four tensors, three settings, four pairs of weight and bias, and any mask."""
    projections, (use_gelu, norm_first, eps), (mask, mask_type, *_) = (
        rest[:4],
        rest[4:7],
        (*rest[15:], None, None),
    )
    first_norm, second_norm, up, down = (rest[n : n + 2] for n in range(7, 15, 2))

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask=mask, mask_type=mask_type)[0]

    def feed(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for step, norm in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + step(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + step(x), [width], *norm, eps)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
