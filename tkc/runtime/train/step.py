"""A step as a list of actions, which the estimators read and a device runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tkc.base.formats import DType
from tkc.dialects.records import Storage
from tkc.runtime.train.program import Program


class Use(StrEnum):
    PARAMETERS = "parameters"
    GRADIENTS = "gradients"
    ACTIVATIONS = "activations"
    TEMPORARIES = "temporaries"
    OPTIMISER = "optimiser state"


class Phase(StrEnum):
    FORWARD = "forward"
    RECOMPUTE = "recompute"
    BACKWARD = "backward"
    UPDATE = "update"
    TRANSFER = "transfer"


class Choice(StrEnum):
    KEEP = "keep"
    RECOMPUTE = "recompute"
    OFFLOAD = "offload"


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    use: Use
    storage: Storage
    bytes: int
    """What it takes of DRAM, which is a little more than `storage.bytes`."""

    @property
    def dtype(self) -> DType:
        return self.storage.tensor.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.storage.tensor.shape


@dataclass(frozen=True)
class Launch:
    """Those of `tensors` that are not on the device are allocated."""

    program: Program
    tensors: Mapping[str, Tensor]
    phase: Phase


class Upload(NamedTuple):
    tensor: Tensor


class Download(NamedTuple):
    tensor: Tensor


class Free(NamedTuple):
    tensor: Tensor


Action = Launch | Upload | Download | Free


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to cut a layer into kernels. Its backward kernel recomputes whatever is not `saved`."""

    forward: Sequence[Launch]
    backward: Launch
    saved: Mapping[Tensor, Launch]
    """Each with the launch that makes it again, from the layer's inputs and those before it."""


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    x_name: str
    x: Tensor
    y: Tensor
    d_x: Tensor | None
    d_y: Tensor
    variants: Sequence[Variant]
    """The first saves every activation."""
    updates: Mapping[Tensor, Launch | None]
    """What uses up each parameter's gradient. With no optimiser, the gradient goes to the host."""
    is_first: bool
    is_last: bool

    @property
    def activations(self) -> dict[str, Tensor]:
        return {self.x_name: self.x} | {tensor.name: tensor for tensor in self.variants[0].saved}


@dataclass(frozen=True)
class LayerPlan:
    layer: Layer
    variant: Variant
    choices: Mapping[Tensor, Choice]
    """For the layer's input and for what the variant saves, in that order."""

    @staticmethod
    def keeping(layer: Layer, variant: Variant) -> LayerPlan:
        return LayerPlan(layer, variant, dict.fromkeys([layer.x, *variant.saved], Choice.KEEP))

    def choice(self, activation: Tensor) -> Choice:
        return self.choices.get(activation, Choice.RECOMPUTE)

    @property
    def kept_bytes(self) -> int:
        return self.bytes_of(Choice.KEEP)

    def bytes_of(self, choice: Choice) -> int:
        return sum(each.bytes for each in self.layer.activations.values() if self.choice(each) is choice)

    def forward(self) -> Iterator[Action]:
        layer = self.layer
        if layer.is_first:
            yield Upload(layer.x)
        yield from self.variant.forward
        if layer.is_last:
            yield from (Download(layer.y), Free(layer.y))
        for tensor, choice in self.choices.items():
            yield from self.leaving(tensor, choice)

    def leaving(self, tensor: Tensor, choice: Choice) -> Iterator[Action]:
        is_on_host = self.layer.is_first and tensor is self.layer.x
        if choice is Choice.OFFLOAD and not is_on_host:
            yield Download(tensor)
        if choice is not Choice.KEEP:
            yield Free(tensor)

    def returning(self, tensor: Tensor, choice: Choice) -> Iterator[Action]:
        if choice is not Choice.KEEP:
            yield Upload(tensor) if choice is Choice.OFFLOAD else self.variant.saved[tensor]

    def backward(self, returns_d_x: bool) -> Iterator[Action]:
        layer = self.layer
        for tensor, choice in self.choices.items():
            yield from self.returning(tensor, choice)
        if layer.is_last:
            yield Upload(layer.d_y)
        yield self.variant.backward
        yield from map(Free, [*self.choices, layer.d_y])
        if layer.is_first and layer.d_x:
            yield from [Download(layer.d_x)] * returns_d_x
            yield Free(layer.d_x)
        for gradient, update in layer.updates.items():
            yield from (update or Download(gradient), Free(gradient))


@dataclass(frozen=True)
class Model:
    """All that a step is planned from."""

    layers: Sequence[Layer]
    state: Sequence[Tensor]
    """The parameters and the optimiser's state, which stay on the device between steps."""
    batch: Sequence[Tensor]
    """The other inputs, such as labels, which are on the device for the whole step."""
    returns_d_x: bool = False


@dataclass(frozen=True)
class Step:
    model: Model
    plans: Sequence[LayerPlan]

    def forward(self) -> Iterator[tuple[int, Action]]:
        """Each action with its layer's number."""
        yield from ((0, Upload(tensor)) for tensor in self.model.batch)
        for n, plan in enumerate(self.plans):
            yield from ((n, action) for action in plan.forward())

    def backward(self) -> Iterator[tuple[int, Action]]:
        for n, plan in reversed(list(enumerate(self.plans))):
            yield from ((n, action) for action in plan.backward(self.model.returns_d_x))
        yield from ((0, Free(tensor)) for tensor in self.model.batch)

    def bytes_of(self, choice: Choice) -> int:
        return sum(plan.bytes_of(choice) for plan in self.plans)

    def actions(self) -> list[tuple[int, Action]]:
        return [*self.forward(), *self.backward()]
