"""Reverse-mode differentiation, on a kernel as the builder wrote it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tkc.base.diagnostics import did_you_mean, error, quoting
from tkc.base.formats import DType, Precision
from tkc.base.targets import TARGETS
from tkc.dialects import tile
from tkc.dialects.base import ops_in, span_of
from tkc.dialects.builder import Builder, Port
from tkc.dialects.numbers import Kind, Number
from tkc.frontends.grad.reverse import sweep
from tkc.frontends.grad.rounds import loop_of
from tkc.frontends.tk import as_written, elaborate
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.dims import size_of
from tkc.frontends.tk.printer import kernel_source
from tkc.frontends.tk.scope import CONSTANTS, MARKERS
from tkc.passes.tensor.canonicalise.cleanup import remove_dead


class Backward:
    """Adds the gradients of a kernel's inputs to it. `wrt` is by default every tensor of floats."""

    def __init__(self, b: Builder, wrt: Sequence[str] | None = None) -> None:
        self.b, kernel, chosen = b, b.kernel, _chosen(b, wrt)
        self.seeds: list[Port] = []
        """The gradient of each result of floats."""
        for name in (name for name in b.results if kernel.tensors[name].type.data.dtype is not DType.I32):
            port = self._port(name)
            self.seeds.append(port._replace(value=b.add(tile.LoadOp(port.name, port.type), "load")))
            self.seeds[-1].value.name(port.name, 0)
        if not self.seeds:
            raise error(f"`{kernel.symbol.data}` has no result of floats to differentiate", span_of(kernel))
        found = sweep(b, {port.name.removeprefix("d_"): port.value for port in self.seeds}, chosen)
        self.gradients = [self._port(name)._replace(value=value) for name, value in found.items()]

    def _port(self, of: str) -> Port:
        b, name = self.b, f"d_{of}"
        if name in (inputs := b.inputs):
            raise error(
                f"`{name}` is the name of the gradient of `{of}`", inputs[name].written.span, "rename it"
            )
        value = inputs.get(of) or b.results[of]
        type = b.kernel.tensors[of].type.data if of in b.kernel.tensors else value.type
        return Port(name, value, replace(type, dtype=gradient_dtype(type.dtype)))

    def kernel(self, saved: Sequence[Port] = ()) -> Builder:
        """It takes the inputs, those of `saved` that it needs and `d_<output>`, and returns `d_<input>`."""
        return self.b.extract(f"{self.b.kernel.symbol.data}_backward", self.gradients, saved, self.seeds)


def gradient_dtype(dtype: DType) -> DType:
    """A block float's shared exponent would wipe out the small gradients beside a large one."""
    return DType.BF16 if dtype.is_block_float else dtype


def _chosen(b: Builder, wrt: Sequence[str] | None) -> list[str]:
    """In the kernel's order."""
    inputs, kernel = b.inputs, b.kernel.symbol.data
    for name in wrt or ():
        if name not in inputs:
            help = did_you_mean(name, inputs) or f"its inputs are {', '.join(inputs) or 'none'}"
            raise error(f"`{kernel}` has no input `{name}`", help=help)
        if inputs[name].kind is Kind.INT:
            raise error(f"`{name}` holds whole numbers, so it has no gradient", inputs[name].written.span)
    floats = [name for name, x in inputs.items() if x.kind is Kind.FLOAT and not x.is_on_host]
    if not (chosen := [name for name in inputs if name in (floats if wrt is None else wrt)]):
        raise error(f"`{kernel}` has no input of floats to differentiate by", span_of(b.kernel))
    return chosen


def backward_source(
    source: s.SourceFile,
    kernel: s.Kernel,
    dims: Mapping[str, int],
    wrt: Sequence[str] | None = None,
    defaults: Mapping[str, int] | None = None,
) -> str:
    """It is derived at `dims`, and holds at other sizes too unless a loop's length varies: that loop's
    greatest length is only known as a number. `defaults` replace those of the source's dims."""
    target, symbols = (
        next(iter(TARGETS)),
        {name: Number.symbol(name, dims.get(name, 1), name) for name in source.dims},
    )
    elaborate(source, kernel, dims, target, Precision.DEFAULT)  # Only this finds every mistake.
    with quoting({source.file: source.text}):
        forward = as_written(
            source, kernel, {name: symbols[name] for name in dims}, target, Precision.DEFAULT
        )
        if is_sized := any(loop_of(op).length is not None for op in ops_in(forward.kernel, tile.LoopOp)):
            sizes = {name: Number(size) for name, size in dims.items()}
            forward = as_written(source, kernel, sizes, target, Precision.DEFAULT)
        backward = Backward(forward, wrt).kernel()
        for name in (*backward.inputs, *backward.results):
            if name in (*CONSTANTS, *MARKERS, *source.dims):
                span = source.dims[name].span if name in source.dims else backward.inputs[name].written.span
                raise error(f"the derived kernel needs the name `{name}` for two things", span, "rename it")
    if ops_in(backward.kernel, tile.LoopOp):
        remove_dead(backward.kernel)
    if is_sized:
        return kernel_source(backward)
    values = {
        name: dim.default and size_of(dim.default, symbols, Number) for name, dim in source.dims.items()
    }
    written = [
        name if size is None else f"{name} = {size}" for name, size in {**values, **(defaults or {})}.items()
    ]
    return f"dim {', '.join(written)}\n\n" * bool(written) + kernel_source(backward, source.dims)
