"""A planned step with its data: the parameters and the optimiser's state on a device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from tkc.base.diagnostics import did_you_mean, error, quoting
from tkc.base.rounding import Array, round_to
from tkc.base.targets import Target
from tkc.runtime.arrays import as_argument, as_number
from tkc.runtime.measure import require_card
from tkc.runtime.train.devices import Card, Device, Run
from tkc.runtime.train.estimate import Link
from tkc.runtime.train.layers import Assembly
from tkc.runtime.train.step import Step, Tensor

_STEP_NUMBER = "step"
"""An optimiser's scalar of this name counts the steps, from 1."""


def link_of(bandwidth: object, target: Target, backend: str) -> Link:
    """`bandwidth` is GB/s each way, `measure`, or None for the link's nominal rate."""
    if bandwidth == "measure":
        if backend != "ttnn":
            raise error(f"`{backend}` has no host link to measure", help="use the ttnn backend, or give GB/s")
        require_card()
        return Card().measured_link()
    rate = target.host_link_gb_s if bandwidth is None else bandwidth
    if not isinstance(rate, Real) or not 1e-6 <= float(rate) < math.inf:
        raise error(f"the host bandwidth must be a positive number of GB/s or `measure`, not {bandwidth!r}")
    return Link(float(rate), float(rate))


class Trainer:
    def __init__(
        self, assembly: Assembly, step: Step, backend: str, parameters: Sequence[Mapping[str, Array]]
    ) -> None:
        self._assembly, self._step = assembly, step
        self._device = Card() if backend == "ttnn" else Device(backend)
        self._state: dict[Tensor, Any] = {}
        self._steps_taken = 0
        self.load(parameters)
        for tensor in assembly.state:
            if tensor not in self._state:
                self._put(tensor, np.zeros(tensor.shape, np.float32))

    def load(self, parameters: Sequence[Mapping[str, Array]]) -> None:
        for tensors, arrays in zip(self._assembly.parameters, parameters, strict=True):
            for name, parameter in tensors.items():
                for tensor in dict.fromkeys([parameter, self._assembly.masters.get(parameter, parameter)]):
                    self._put(tensor, _checked(arrays[name], tensor, name))

    def _put(self, tensor: Tensor, array: Array) -> None:
        self._state.pop(tensor, None)
        self._state[tensor] = self._device.upload(self._device.packed(array, tensor.dtype))

    def parameters(self) -> list[dict[str, Array]]:
        """The optimiser's own copies, where it has them."""

        def fetched(parameter: Tensor) -> Array:
            value = self._state[self._assembly.masters.get(parameter, parameter)]
            return self._device.unpacked(self._device.download(value))

        return [{name: fetched(each) for name, each in own.items()} for own in self._assembly.parameters]

    def forward(
        self, x: Array, tensors: Mapping[str, Array], scalars: Mapping[str, Any]
    ) -> tuple[Array, Run]:
        """Returns the last layer's output. Every input is checked before anything runs."""
        layers, batch = self._assembly.layers, self._assembly.batch
        run = Run(self._device, self._state, bind_scalars(self._assembly, scalars, self._steps_taken))
        run.give(layers[0].x, _checked(x, layers[0].x, layers[0].x_name))
        for name, tensor in batch.items():
            if name not in tensors:
                raise error(f"the step needs a value for `{name}`")
            run.give(tensor, _checked(tensors[name], tensor, name))
        run.perform(self._step.forward())
        return run.take(layers[-1].y), run

    def backward(self, run: Run, d_y: Array) -> tuple[Array | None, list[dict[str, Array]]]:
        """Returns the input's gradient if there is no loss, and the parameters' if there is no optimiser."""
        assembly = self._assembly
        run.give(seed := assembly.layers[-1].d_y, round_to(d_y, seed.dtype))
        run.perform(self._step.backward())
        self._steps_taken += 1
        returned = {
            of: run.take(gradient) for of, gradient in assembly.gradients.items() if gradient in run.on_host
        }
        gradients = [
            {name: returned[p] for name, p in own.items() if p in returned} for own in assembly.parameters
        ]
        d_x = assembly.layers[0].d_x
        return run.take(d_x) if d_x and not assembly.has_loss else None, gradients

    def step(
        self, x: Array, tensors: Mapping[str, Array], scalars: Mapping[str, Any]
    ) -> tuple[float, list[dict[str, Array]]]:
        """The loss, and the gradients that `backward` returns."""
        loss, run = self.forward(x, tensors, scalars)
        return float(loss), self.backward(run, np.ones(()))[1]


def bind_scalars(
    assembly: Assembly, given: Mapping[str, Any], steps_taken: int
) -> dict[str, dict[str, float]]:
    """By kernel. A name may be `kernel.name`, and must be if several kernels have it."""
    kernels, optimiser = assembly.kernels, assembly.optimiser
    known = {f"{kernel.name}.{each.name}": each for kernel in kernels for each in kernel.scalars}
    values: dict[str, Any] = {f"{optimiser.kernel.name}.{_STEP_NUMBER}": steps_taken + 1} if optimiser else {}
    for name, value in given.items():
        matches = [full for full in known if name in (full, known[full].name)]
        if not matches:
            names = [*assembly.batch, *dict.fromkeys(each.name for each in known.values())]
            help = did_you_mean(name, [*names, *known]) or f"it takes: {', '.join(names) or 'none'}"
            raise error(f"the step has no scalar `{name}`", help=help)
        if len(matches) > 1:
            raise error(f"several kernels have a scalar `{name}`", help=f"name it as {' or '.join(matches)}")
        values[matches[0]] = value
    bound: dict[str, dict[str, float]] = {kernel.name: {} for kernel in kernels}
    with quoting(assembly.texts):
        for full, scalar in known.items():
            if full in values:
                bound[full.partition(".")[0]][scalar.name] = as_number(values[full], scalar.name, scalar.span)
            elif scalar.default is None:
                raise error(f"the step needs a value for `{scalar.name}`", scalar.span)
    return bound


def _checked(array: Array, tensor: Tensor, name: str) -> Array:
    if array.shape != tensor.shape:
        message = f"`{name}` should be {list(tensor.shape)}, but was given {list(array.shape)}"
        raise error(message, help="a step is planned for fixed sizes, so set the first layer's dims to match")
    return as_argument(array, name, tensor.dtype, None)
