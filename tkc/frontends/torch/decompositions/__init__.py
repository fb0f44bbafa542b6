"""Ops that tkc has no handler for, in terms of other ops. Nearly all of these are torch's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from tkc.frontends.torch.decompositions import draws, functions, layers, places, reductions
from tkc.frontends.torch.graph import HANDLERS
from tkc.frontends.torch.source import name_of

torch: Any = import_module("torch")


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    every = {**torch._decomp.decomposition_table, **torch._decomp.core_aten_decompositions()}
    found = {op: each for op, each in every.items() if name_of(op) not in HANDLERS}
    for module in (draws, functions, layers, places, reductions):
        found |= module.DECOMPOSITIONS
    del found[
        torch.ops.aten.polar.default
    ]  # It would fail in tracing, before tkc could name complex numbers.
    return found | {torch.ops.aten._efficientzerotensor.default: torch.zeros}
