"""`tkc.Stack`: a training step from Python."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from tkc.base.diagnostics import error
from tkc.base.rounding import Array
from tkc.base.targets import TARGETS
from tkc.runtime import host_tensors
from tkc.runtime.api import Kernel
from tkc.runtime.execution import device_options
from tkc.runtime.train import autograd
from tkc.runtime.train.layers import Definition, assemble
from tkc.runtime.train.plan import plan_step
from tkc.runtime.train.trainer import Trainer, link_of

# A stack is made of what `load` read, which no other user of a Kernel should depend on.
# pyright: reportPrivateUsage=false


class Stack:
    """Layers in a row, each a kernel whose first input is the output of the one before.

    `parameters` has each layer's other tensors of floats, by name, and `wrt` names those to train.
    `dram_budget` is in bytes, and `host_bandwidth` is in GB/s or "measure". It runs where the first layer was
    loaded to run. Printing it shows its plan.
    """

    def __init__(
        self,
        layers: Sequence[Kernel],
        parameters: Sequence[Mapping[str, Any]],
        *,
        loss: Kernel | None = None,
        optimiser: Kernel | None = None,
        wrt: Collection[str] | None = None,
        dram_budget: int | None = None,
        host_bandwidth: float | str | None = None,
    ) -> None:
        _check_arguments(layers, parameters, dram_budget)
        if optimiser is not None and loss is None:
            raise error("an optimiser needs a loss to lower", help="give `loss` too")
        definitions, first = [_definition(layer) for layer in layers], layers[0]
        backend, options = first._backend or "sim", first._options
        chip = device_options(first._target, options.grid) if backend == "ttnn" else {}
        options = replace(options, **(chip or {"target": first._target or options.target}))
        definitions[0] = replace(definitions[0], options=options)
        self._definitions, self._given = definitions, [dict(own) for own in parameters]
        arrays = self._arrays()
        self._assembly = assemble(
            definitions,
            [{name: array.shape for name, array in own.items()} for own in arrays],
            None if loss is None else _definition(loss),
            None if optimiser is None else _definition(optimiser),
            [wrt] if isinstance(wrt, str) else wrt,
        )
        target = TARGETS[options.target]
        link = link_of(host_bandwidth, target, backend)
        self._plan = plan_step(self._assembly.model, target, link, dram_budget and int(dram_budget))
        self._trainer = Trainer(self._assembly, self._plan.step, backend, arrays)
        self.gradients: list[dict[str, Array]] = [{} for _ in layers]
        """Each layer's gradients from the last `step`, unless an optimiser used them up."""

    def __str__(self) -> str:
        return str(self._plan)

    @property
    def plan(self) -> dict[str, Any]:
        """The choices and the estimates, as `tkc train --json` has them."""
        return self._plan.figures()

    @property
    def parameters(self) -> list[dict[str, Array]]:
        """A copy of each layer's parameters as they are now."""
        return self._trainer.parameters()

    def step(self, x: Any, /, **inputs: Any) -> float:
        """Runs forward and backward, updates the parameters, and returns the loss from before the update.

        `inputs` are the loss's other tensors, the layers' `i32` tensors, and any kernel's scalars.
        """
        if not self._assembly.has_loss:
            raise error("this stack has no loss", help="give it one, or call it within a torch graph")
        loss, self.gradients = self._trainer.step(*self._split(x, inputs))
        return loss

    def __call__(self, x: Any, /, **inputs: Any) -> Any:
        """The last layer's output, which torch records if `x` or a parameter requires a gradient."""
        if self._assembly.has_loss:
            raise error("this stack has a loss, so it is not part of a larger graph", help="use its `step`")
        places = [(n, name) for n, own in enumerate(self._given) for name in own]
        tensors = [x, *(self._given[n][name] for n, name in places)]
        for name, value in inputs.items():
            if autograd.is_recorded([value]):
                raise error(f"a stack gives `{name}` no gradient", help="detach it")

        def forward() -> tuple[Sequence[Any], autograd.Backward]:
            # Whoever owns the graph owns the parameters too, and may have changed them.
            self._trainer.load(self._arrays())
            y, run = self._trainer.forward(*self._split(x, inputs))
            runs, last = [run], self._assembly.layers[-1]

            def backward(values: Sequence[Any], seeds: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
                if not runs:
                    raise error("a stack's backward pass frees its activations, so it can only run once")
                d_x, gradients = self._trainer.backward(runs.pop(), seeds[0].float().cpu().numpy())
                return [d_x, *(gradients[n].get(name) for n, name in places)]

            return [host_tensors.from_array(y, last.y.dtype, tensors)], backward

        (y,) = autograd.record(forward, tensors, once=True) if autograd.is_recorded(tensors) else forward()[0]
        return y

    def _arrays(self) -> list[dict[str, Array]]:
        arrays: list[dict[str, Array]] = []
        for n, (layer, own) in enumerate(zip(self._definitions, self._given, strict=True)):
            declared = {each.name: each for each in layer.parameters}
            if declared.keys() != own.keys():
                message = f"layer {n} was given the parameters {', '.join(map(str, own)) or 'none'}"
                raise error(message, help=f"`{layer.kernel.name}` takes {', '.join(declared) or 'none'}")
            arrays.append({name: host_tensors.to_array(own[name], each) for name, each in declared.items()})
        return arrays

    def _split(self, x: Any, inputs: Mapping[str, Any]) -> tuple[Array, dict[str, Array], dict[str, Any]]:
        kernels, batch = self._assembly.kernels, self._assembly.batch
        declared = {each.name: each for kernel in kernels[::-1] for each in kernel.inputs}
        tensors = {
            name: host_tensors.to_array(inputs[name], declared[name]) for name in inputs if name in batch
        }
        scalars = {name: value for name, value in inputs.items() if name not in batch}
        return host_tensors.to_array(x, kernels[0].inputs[0]), tensors, scalars


def _definition(kernel: object) -> Definition:
    if not isinstance(kernel, Kernel):
        message = f"a stack is made of kernels, not of {type(kernel).__name__}"
        raise error(message, help="get one from tkc.load")
    if kernel._options.schedule is not None:
        message = "a schedule does not apply to the kernels that a step derives"
        raise error(message, help="load it without one")
    if kernel._bound:
        raise error(
            "a stack holds its layers' weights itself", help="give them in `parameters`, and bind none"
        )
    return Definition(kernel._source, kernel._options)


def _check_arguments(layers: Any, parameters: Any, dram_budget: object) -> None:
    are_lists = all(isinstance(each, Sequence) for each in (layers, parameters))
    are_paired = are_lists and 0 < len(layers) == len(parameters)
    if not are_paired or not all(isinstance(own, Mapping) for own in parameters):
        raise error("a stack takes a list of kernels, and a list with a dict of parameters for each of them")
    if dram_budget is not None and not isinstance(dram_budget, Integral):
        raise error(f"`dram_budget` must be a whole number of bytes, not {dram_budget!r}")
