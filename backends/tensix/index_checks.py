"""How a launcher works out a gather's indices from its arrays, so that it can refuse one out of range.

It follows `i32` inputs through views, look-ups and elementwise functions. `launch/indices.py` runs the steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import dtype_of, looked_up_in, ops_in, tensor_of
from tkc.dialects.index import axis, stop_of

# fmt: off
_IN_NUMPY = {
    "iwhere": "where", "icopy": "positive", "and": "logical_and", "or": "logical_or", "not": "logical_not",
    "ilt": "less", "ile": "less_equal", "igt": "greater", "ige": "greater_equal", "ieq": "equal",
    "ine": "not_equal",
}
# fmt: on


def index_checks(source: ModuleOp) -> Iterator[dict[str, Any]]:
    """`source` is the kernel on whole tensors."""
    for op in (*ops_in(source, tile.GatherOp), *ops_in(source, tile.ScatterOp)):
        for index, size in zip(op.indices, op.sizes, strict=True):
            with suppress(_OnlyOnDevice):
                tracer = _Tracer(op)
                at = [tracer.range(1 if dim.is_block else dim.size) for dim in tensor_of(index).dims]
                result = tracer.element(index, at).number
                yield {"size": size, "steps": [list(step) for step in tracer.steps], "result": result}


class _OnlyOnDevice(Exception):
    """The value comes from floats, a reduction, or something that the kernel has stored or carried."""


class _Step(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that the launcher will have. Arithmetic on it adds steps."""

    def __init__(self, tracer: _Tracer, number: int) -> None:
        self.tracer, self.number = tracer, number

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> _Step:
        return self.tracer.add([ufunc.__name__], operands)


class _Tracer:
    def __init__(self, gather: Operation) -> None:
        self.steps: dict[tuple[str | int, ...], int] = {}
        self._gather, self._axes, self._variables = gather, 0, dict[str, Any]()
        self._known: dict[tuple[SSAValue | int, ...], _Step] = {}
        outer: Operation | None = gather
        while outer := outer.parent_op():
            if isinstance(outer, tile.LoopOp):
                if outer.stop.data.variables:
                    raise _OnlyOnDevice
                # No result depends on the size of a block, so each is taken to be one element.
                name, start = outer.variable.data, self.range(outer.stop.data.evaluate({}))
                self._variables |= {name: start, stop_of(name): start + 1}

    def add(self, head: Sequence[str | int], operands: Sequence[Any] = ()) -> _Step:
        step = *head, *(self._as_step(each).number for each in operands)
        return _Step(self, self.steps.setdefault(step, len(self.steps)))

    def range(self, size: int) -> _Step:
        self._axes += 1
        return self.add(["range", size, self._axes - 1])

    def element(self, value: SSAValue, at: Sequence[Any]) -> _Step:
        """`at` may have more axes than `value`, which then broadcasts."""
        dims = tensor_of(value).dims
        own = zip(dims, at[len(at) - len(dims) :], strict=True)
        place = [self._as_step(0 if dim.is_unit else each) for dim, each in own]
        if (key := (value, *(each.number for each in place))) not in self._known:
            self._known[key] = self._as_step(self._made_by(value, place))
        return self._known[key]

    def _as_step(self, value: Any) -> _Step:
        return value if isinstance(value, _Step) else self.add(["number", int(value)])

    def _made_by(self, value: SSAValue, at: Sequence[_Step]) -> Any:
        variables = self._variables | {axis(n): each for n, each in enumerate(at)}
        is_integer = dtype_of(value) is DType.I32
        match op := value.owner:
            case tile.ViewOp() | tile.IotaOp() if looked_up_in(op):
                raise _OnlyOnDevice
            case tile.ViewOp():
                return self.element(op.input, [each.evaluate(variables) for each in op.index.data])
            case tile.LoadOp() if is_integer and not self._may_be_stored(op.tensor.data):
                return self.add(["element", op.tensor.data], at)
            case tile.ConstantOp() if is_integer:
                return op.value.data
            case tile.IotaOp() if is_integer:
                return op.value.data.evaluate(variables)
            case tile.GatherOp():
                indices = zip(op.indices, tensor_of(op.table).shape, strict=False)
                found = [self.element(index, at[: op.index_rank]) % size for index, size in indices]
                return self.element(op.table, [*found, *at[op.index_rank :]])
            case tile.MapOp() if op.function.name in _IN_NUMPY:
                return self.add([_IN_NUMPY[op.function.name]], [self.element(x, at) for x in op.inputs])
            case tile.MapOp() if is_integer and isinstance(op.function.meaning, np.ufunc):
                return op.function.meaning(*(self.element(x, at) for x in op.inputs))
            case _:
                raise _OnlyOnDevice

    def _may_be_stored(self, name: str) -> bool:
        """Before the gather, or in the same loop."""
        kernel = tile.kernel_of(self._gather)
        for op in kernel.body.ops:
            if any(store.destination.data.symbol == name for store in ops_in(op, tile.StoreOp)):
                return True
            if op.is_ancestor(self._gather):
                break
        return False
