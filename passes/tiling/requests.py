"""How one part of the tiler asks for a block."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from xdsl.ir import SSAValue

from tkc.dialects.index import Expr
from tkc.dialects.records import Shape
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.lanes import Index
from tkc.passes.tiling.nest import Scope


class Request(NamedTuple):
    """A block in its simplest terms, and the outermost scope that can hold it."""

    value: SSAValue
    at: Index
    shape: Shape
    home: Scope

    @property
    def key(self) -> Hashable:
        return self[:3]


class Supplier(Protocol):
    context: StageContext

    def __call__(self, value: SSAValue, index: Sequence[Expr], shape: Shape, scope: Scope) -> SSAValue: ...

    def request(self, value: SSAValue, index: Sequence[Expr], shape: Shape, scope: Scope) -> Request: ...
