"""A kernel's time on a real card."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Mapping

from tkc.backends.tensix.device import DeviceKernel, default_device
from tkc.backends.tensix.launch import load_ttnn
from tkc.base.diagnostics import error
from tkc.base.rounding import Array
from tkc.runtime.driver import Compiled
from tkc.runtime.host_memory import check_fits_host
from tkc.runtime.random_inputs import random_inputs

NOT_A_CARD = {
    "TT_METAL_SIMULATOR": "runs on a simulator",
    "TT_METAL_EMULE_MODE": "runs on an emulator",
    "TT_METAL_MOCK_CLUSTER_DESC_PATH": "runs on a mock device",
    "TT_METAL_NULL_KERNELS": "runs empty kernels",
    "TT_METAL_KERNELS_EARLY_RETURN": "runs kernels that return at once",
}
"""tt-metal's settings under which a time says nothing about silicon."""

_BATCHES = 5
_BATCH_SECONDS = 0.2
_FEWEST_LAUNCHES = 3


def why_no_card() -> str | None:
    reasons = (
        f"{name} is set, so tt-metal {does}" for name, does in NOT_A_CARD.items() if name in os.environ
    )
    return next((f"{reason}, and its time is not a card's" for reason in reasons), None)


def require_card() -> None:
    if reason := why_no_card():
        raise error(
            reason, help="unset it to measure a card, or leave out `--backend ttnn` for the modelled time"
        )


def measured_us(
    compiled: Compiled, arrays: Mapping[str, Array] = {}, scalars: Mapping[str, float] = {}
) -> float:
    """One launch among many, on random tensors that stay on the card. It includes the host's dispatch."""
    require_card()
    check_fits_host(compiled.job.module)
    device, kernel = default_device(), DeviceKernel(compiled.module)
    sample = random_inputs(compiled.job.module, lambda tensors, scalars: {}, 0, arrays, scalars)
    tensors = kernel.upload(sample.tensors, device)
    # The first launch builds the kernels, and allocates the outputs that the others use again.
    tensors |= kernel.launch(tensors, sample.scalars, device)
    return 1e6 * seconds_per_launch(
        lambda: kernel.launch(tensors, sample.scalars, device), lambda: load_ttnn().synchronize_device(device)
    )


def seconds_per_launch(
    launch: Callable[[], object],
    synchronise: Callable[[], object],
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """The median over a few batches, each of which starts and ends with an idle card."""

    def batch(launches: int) -> float:
        synchronise()
        start = clock()
        for _ in range(launches):
            launch()
        synchronise()
        return (clock() - start) / launches

    launches = max(_FEWEST_LAUNCHES, round(_BATCH_SECONDS / batch(_FEWEST_LAUNCHES)))
    return statistics.median(batch(launches) for _ in range(_BATCHES))
