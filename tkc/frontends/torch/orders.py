"""A convolution leaves its channels last. The ops after it work in that order too, and turn nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, cast

from tkc.frontends.torch.magnitudes import CASTS
from tkc.frontends.torch.maths import Handler
from tkc.frontends.torch.source import Call, Shape, Term

torch: Any = import_module("torch")

_ALONG_AXES = {"sum", "mean", "amax", "amin", "var", "logsumexp", "_softmax", "_log_softmax", "cat", "slice"}
"""Their second argument is an axis, or some."""


def in_own_order(name: str, handler: Handler, call: Call, arguments: Sequence[Any], options: Any) -> Any:
    """Calls the handler, on its operands as the largest of them was computed if it can."""
    is_elementwise = name in CASTS or torch.Tag.pointwise in getattr(call.node.target, "tags", ())
    terms = [each for argument in arguments for each in _as_list(argument) if isinstance(each, Term)]
    largest = max(terms, key=lambda each: (math.prod(each.shape), bool(each.turned)), default=None)
    if is_elementwise and (plain := _without_added_axes(terms, call.shape)) is not None:
        call, shape = replace(call, shape=plain), call.shape
        arguments = [each.base if isinstance(each, Term) and each.rank else each for each in arguments]
        found = in_own_order(name, handler, call, arguments, options)
        return (call.term(found) if isinstance(found, str) else found).reshaped(shape)
    has_axes = name in _ALONG_AXES and len(arguments) > 1 and arguments[1] not in (None, [])
    if not (largest and largest.turned and (has_axes or (is_elementwise and largest.shape == call.shape))):
        return handler(call, *arguments, **options)
    order = list(largest.turned.order)
    if has_axes:
        first, axes, *rest = arguments
        own = [order[int(n)] for n in _as_list(axes)]
        operands = [_unturned(each, order, len(order)) for each in _as_list(first)]
        arguments = [operands if name == "cat" else operands[0], own[0] if len(own) == 1 else own, *rest]
        if len(call.shape) < len(order):
            kept = [n for n in order if n not in own]
            order = [sorted(kept).index(n) for n in kept]
    else:
        arguments = [_unturned(each, order, 1) if isinstance(each, Term) else each for each in arguments]
    call = replace(call, shape=tuple(call.shape[order.index(n)] for n in range(len(order))))
    found = handler(call, *arguments, **options)
    return (call.term(found) if isinstance(found, str) else found).permuted(order)


def _without_added_axes(terms: Sequence[Term], shape: Shape) -> Shape | None:
    """The shape that all operands had before they got axes of size 1, as statistics do to broadcast."""
    plain, tensors = tuple(size for size in shape if size != 1), [each for each in terms if each.rank]
    are_widened = all(each.shape == shape and each.base and each.base.shape == plain for each in tensors)
    return plain if tensors and are_widened else None


def _as_list(argument: Any) -> Sequence[Any]:
    return cast(Sequence[Any], argument) if isinstance(argument, list | tuple) else [argument]


def _unturned(x: Term, order: Sequence[int], least_rank: int) -> Term:
    if not x.rank or 0 in x.shape:
        return x
    back, whole = [order.index(n) for n in range(len(order))], (1,) * (len(order) - x.rank) + x.shape
    if x.turned or sum(size > 1 for size in whole) > 1:
        return (x if x.shape == whole else x.reshaped(whole)).permuted(back)
    shape = [whole[n] for n in back]
    while len(shape) > least_rank and shape[0] == 1:
        del shape[0]
    return x.reshaped(shape)
