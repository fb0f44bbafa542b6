"""A kernel cut into the pieces of a training step, around the values that its forward pass saves."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tkc.base.formats import DType
from tkc.dialects import tile
from tkc.dialects.base import Names
from tkc.dialects.builder import Builder, Port, Value
from tkc.dialects.numbers import COMPARISONS, Kind
from tkc.dialects.records import Tensor
from tkc.frontends.grad import Backward
from tkc.frontends.tk.printer import names_of


class Pieces:
    """Each piece is a kernel, which takes the inputs and the `saved` values that it needs.

    A saved value has the format `dtype`, or f32 if it is only a row or a column.
    """

    def __init__(self, b: Builder, wrt: Sequence[str], dtype: DType) -> None:
        self._b, self._backward = b, Backward(b, wrt)
        ends, savable = (*self._backward.seeds, *self._backward.gradients), _savable(b)
        read = set(b.behind((port.value for port in self._backward.gradients), savable))
        free = Names([*b.kernel.tensors, *b.kernel.parameters, *(port.name for port in ends)])
        wishes, self._ports = names_of(b.values), dict[str, Port]()
        for x in (x for x in savable if x in read):
            is_thin = len(x.dims) < 2 or any(dim.is_unit for dim in x.dims[-2:])
            name = free.fresh(wishes[x])
            self._ports[name] = Port(name, x, Tensor(DType.F32 if is_thin else dtype, x.dims))

    @property
    def activations(self) -> tuple[str, ...]:
        """The forward values that the backward pass reads, each after those that it is made from."""
        return tuple(self._ports)

    @property
    def products(self) -> tuple[str, ...]:
        """The activations that cannot be had from the others without multiplying matrices."""

        def is_product(own: Value) -> bool:
            others = {port.value for port in self._ports.values()} - {own}
            return any(isinstance(x.op, tile.MatmulOp) for x in set(self._b.behind([own], others)) - others)

        return tuple(name for name, port in self._ports.items() if is_product(port.value))

    def saving(self, saved: Collection[str]) -> Builder:
        return self._piece("saving", [self._ports[name] for name in saved], ())

    def forward(self, saved: Collection[str]) -> Builder:
        tensors = self._b.kernel.tensors
        return self._piece(
            "forward", [Port(n, y, tensors[n].type.data) for n, y in self._b.results.items()], saved
        )

    def recomputing(self, name: str, saved: Collection[str]) -> Builder:
        return self._piece(name, [self._ports[name]], [other for other in saved if other != name])

    def backward(self, saved: Collection[str]) -> Builder:
        """It computes the activations that are not saved where it needs them."""
        return self._backward.kernel([self._ports[name] for name in saved])

    def _piece(self, suffix: str, results: Sequence[Port], saved: Collection[str]) -> Builder:
        name = f"{self._b.kernel.symbol.data}_{suffix}"
        return self._b.extract(name, results, [self._ports[each] for each in saved])


def _savable(b: Builder) -> dict[Value, None]:
    """The computed floats that depend on the first input and that rounding does not harm, in order."""
    order = b.behind(b.results.values())
    varying = {next(x for x in b.inputs.values() if not x.is_on_host)}
    for x in order:
        if not varying.isdisjoint(x.operands) and not isinstance(x.op, tile.LoopOp):
            varying.add(x)
    varying -= {*b.results.values(), *b.behind(filter(_is_brittle, order))}
    return dict.fromkeys(x for x in order if x in varying and x.kind is Kind.FLOAT and not _is_cheap(x))


def _is_cheap(x: Value) -> bool:
    """The gradient of a maximum goes to the elements that equal it, so both must come from one copy."""
    is_extreme = isinstance(x.op, tile.MathOp) and x.op.reduced and x.op.selected
    return (
        bool(is_extreme) or isinstance(x.op, tile.LoadOp | tile.ViewOp) or x.function in ("copy", "to_float")
    )


def _is_brittle(x: Value) -> bool:
    """Whether rounding what it is made from can change it at many elements, as in `s == max(s)`."""
    if x.function in COMPARISONS:
        is_threshold = x.function not in ("eq", "ne") and any(each.literal is not None for each in x.operands)
        return not is_threshold and any(each.kind is Kind.FLOAT for each in x.operands)
    return x.function in ("floor", "to_int") and x.operands[0].kind is Kind.FLOAT
