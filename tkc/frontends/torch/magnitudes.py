"""`int64` is computed in 32 bits. Bounds on the inputs show that most ops stay within them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from tkc.frontends.torch.source import name_of

torch: Any = import_module("torch")

_LIMIT = 2**31

CASTS = {"_to_copy", "convert_element_type", "copy"}
_SUMS = {"add", "sub", "neg", "abs", "div", "floor_divide"}
_SUMS_OF_MANY = {"sum", "cumsum", "index_put", "_unsafe_index_put"}
_PRODUCTS = {"mul", "mm", "bmm", "addmm"}
_POWERS = {"pow", "prod", "cumprod"}
_GROWING = _SUMS | _SUMS_OF_MANY | _PRODUCTS | _POWERS
_POSITIONS = {"argmax", "argmin"}


def may_overflow(module: Any, given: Sequence[Any]) -> frozenset[str]:
    """The names of the nodes that the kernel must check, with these inputs."""
    inputs = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
    bounds, found = dict[Any, float](), set[str]()
    for node in module.graph.nodes:
        value = getattr(module, node.target) if node.op == "get_attr" else node.meta.get("val")
        if not torch.is_tensor(value):
            bounds[node] = abs(value) if isinstance(value, int) else math.inf
        elif value.dtype == torch.bool:
            bounds[node] = 1
        elif value.dtype.is_floating_point:
            bounds[node] = math.inf
        elif node.op != "call_function":
            data = inputs.get(node, value).numpy(force=True)
            bounds[node] = max(-int(data.min(initial=0)), int(data.max(initial=0)))
        else:
            most = _bound(node, value, bounds)
            may_grow = name_of(node.target) in _GROWING or (name_of(node.target) in CASTS and most > _LIMIT)
            if most >= _LIMIT and value.dtype == torch.int64 and may_grow:
                found.add(node.name)
            bounds[node] = min(most, _LIMIT)
    return frozenset(found)


def _bound(node: Any, value: Any, bounds: dict[Any, float]) -> float:
    name, leaves = name_of(node.target), torch.utils._pytree.tree_leaves((node.args, node.kwargs))
    tensors = [each.meta["val"] for each in node.all_input_nodes if torch.is_tensor(each.meta.get("val"))]
    count = max((each.numel() for each in tensors), default=value.numel())
    operands = [bounds[each] for each in leaves if isinstance(each, torch.fx.Node)]
    numbers = [abs(each) for each in leaves if isinstance(each, int | float)]
    if name in _POSITIONS:
        return count
    if name == "iota":
        return (count + 1) * max(operands + numbers)
    if name in _SUMS:
        return sum(operands + numbers) * max(1, abs(node.kwargs.get("alpha", 1)))
    if name in _SUMS_OF_MANY:
        return max(operands) * (count + 1)
    if name in _PRODUCTS:
        return math.prod(max(each, 1) for each in operands + numbers) * (1 if name == "mul" else count + 1)
    if name in _POWERS:
        return math.inf if max(operands + numbers) > 1 else 1
    # Bitwise ops stay within the next power of two.
    return max(operands + numbers, default=0) * (2 if name.startswith("bitwise") else 1)
