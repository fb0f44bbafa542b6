"""Kernels and stacks as nodes of torch's graph.

Torch is not imported here: whoever has a tensor that requires a gradient has done that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

Backward = Callable[[Sequence[Any], Sequence[Any], Sequence[bool]], Sequence[Any]]
"""From the inputs, the outputs' gradients and which inputs want one, to the inputs' gradients or None."""
Forward = Callable[[], tuple[Sequence[Any], Backward]]


def is_recorded(inputs: Iterable[Any]) -> bool:
    """Whether torch would record an operation on these."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and torch.is_grad_enabled()
        and any(isinstance(each, torch.Tensor) and each.requires_grad for each in inputs)
    )


def record(forward: Forward, inputs: Sequence[Any], once: bool = False) -> tuple[Any, ...]:
    """The outputs of `forward`, as a function of `inputs`. With `once`, it has no second derivative."""
    return _function(once).apply(forward, *inputs)


@cache
def _function(once: bool) -> Any:
    torch = sys.modules["torch"]

    def forward(context: Any, compute: Forward, *inputs: Any) -> tuple[Any, ...]:
        outputs, context.differentiate = compute()
        # Saving lets torch notice a tensor that is changed before the backward pass.
        context.save_for_backward(*(each if torch.is_tensor(each) else None for each in inputs))
        context.others = [None if torch.is_tensor(each) else each for each in inputs]
        return tuple(map(torch.as_tensor, outputs))

    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        inputs = [a if b is None else b for a, b in zip(context.others, context.saved_tensors, strict=True)]
        wanted = context.needs_input_grad[1:]
        found = zip(context.differentiate(inputs, seeds, wanted), inputs, wanted, strict=True)
        return None, *(
            torch.as_tensor(g).to(x) if is_wanted and g is not None else None for g, x, is_wanted in found
        )

    guarded = torch.autograd.function.once_differentiable(backward) if once else backward
    methods = {"forward": staticmethod(forward), "backward": staticmethod(guarded)}
    return type("Tkc", (torch.autograd.Function,), methods)
