"""What a list of actions costs: DRAM by liveness, and modelled time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tkc.runtime.train.step import Action, Download, Free, Launch, Phase, Step, Tensor, Upload, Use

COPY_US = 15.0
"""The host's least time for an operation outside a trace, from tt-metal's report GEMM_FLOPS."""


@dataclass(frozen=True)
class Link:
    """The host link, in GB/s."""

    to_host: float
    to_device: float

    def modelled_us(self, copy: Upload | Download) -> float:
        rate = self.to_device if isinstance(copy, Upload) else self.to_host
        return COPY_US + copy.tensor.storage.bytes / rate / 1e3


@dataclass(frozen=True)
class Peak:
    layer: int
    phase: Phase
    split: dict[Use, int]

    @property
    def bytes(self) -> int:
        return sum(self.split.values())


def time_of(actions: Iterable[Action], link: Link) -> float:
    """Copies and programs share one in-order queue, so their times add."""
    return sum(
        action.program.modelled_us if isinstance(action, Launch) else link.modelled_us(action)
        for action in actions
        if not isinstance(action, Free)
    )


def layer_times(step: Step, link: Link) -> list[dict[Phase, float]]:
    times = [dict.fromkeys(Phase, 0.0) for _ in step.plans]
    for n, action in step.actions():
        times[n][_phase(action)] += time_of([action], link)
    return times


def usage(actions: Iterable[Action], at_start: Iterable[Tensor]) -> Iterator[dict[Use, int]]:
    """The bytes in DRAM during each action."""
    live, split = set[Tensor](), dict.fromkeys(Use, 0)

    def allocate(tensors: Iterable[Tensor]) -> None:
        for tensor in set(tensors) - live:
            live.add(tensor)
            split[tensor.use] += tensor.bytes

    allocate(at_start)
    for action in actions:
        if isinstance(action, Free):
            live.remove(action.tensor)
            split[action.tensor.use] -= action.tensor.bytes
        else:
            allocate(action.tensors.values() if isinstance(action, Launch) else [action.tensor])
        yield split | {Use.TEMPORARIES: action.program.temporary_bytes if isinstance(action, Launch) else 0}


def peak_of(step: Step) -> Peak:
    actions = step.actions()
    splits = usage((action for _, action in actions), step.model.state)
    peaks = (Peak(n, _phase(action), split) for (n, action), split in zip(actions, splits, strict=True))
    return max(peaks, key=lambda peak: peak.bytes)


def _phase(action: Action) -> Phase:
    return action.phase if isinstance(action, Launch) else Phase.TRANSFER
