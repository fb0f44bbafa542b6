"""Warm calls under fast dispatch, as on a card: with new tensors and scalars, and captured in a trace.

Of the simulators only ttsim can dispatch so. The mode is fixed at start-up, so the test runs this file.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from acceptance.decoding import DECODING

import tkc
from tkc.backends.tensix import launch
from tkc.backends.tensix.emit import emit
from tkc.runtime.execution import device_options

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

# Two programs with a temporary between them, and a multicast whose semaphores each replay must reset.
SOURCE = """dim M = 40, K = 20, N = 30
kernel k(x: bf16[M, K], w: bf16[K, N], alpha: f32) -> (y: bf16[M, N]) { h = x @ w; y = alpha * h }
schedule k { spill h; spread M over all; block M = 1; stage h { sender w = first } }
"""

if os.environ.get("TKC_RIG_MODE") == "ttsim":

    @pytest.mark.parametrize("decoding", [[], *([name] for name in DECODING)], ids=str)
    def test_a_warm_call_can_be_captured_and_replayed(tmp_path, decoding):
        fast = {name: value for name, value in os.environ.items() if name != "TT_METAL_SLOW_DISPATCH_MODE"}
        fast["PYTHONPATH"] = os.pathsep.join(sys.path)
        subprocess.run([sys.executable, __file__, *decoding], cwd=tmp_path, env=fast, check=True, timeout=280)


def call_capture_and_replay(device):
    def on_host(array):
        return ttnn.Tensor(array.astype(np.float32), ttnn.bfloat16, None, ttnn.TILE_LAYOUT)

    def assert_holds(tensor, wanted):
        np.testing.assert_array_equal(ttnn.to_dtype(tensor.cpu(), ttnn.float32).to_numpy(), wanted)

    Path("k.tk").write_text(SOURCE)
    kernel, rng = tkc.load("k.tk", grid=(2, 1)), np.random.default_rng(0)
    xs, w = rng.integers(-1, 2, (4, 40, 20)), rng.integers(-1, 2, (20, 30))
    first, second, weights = (on_host(a).to(device, ttnn.DRAM_MEMORY_CONFIG) for a in (xs[0], xs[1], w))
    cold, warm = kernel(first, weights, 2), kernel(second, weights, 3)
    assert_holds(cold, 2 * xs[0] @ w)
    assert_holds(warm, 3 * xs[1] @ w)

    trace = ttnn.begin_trace_capture(device, cq_id=0)
    y = kernel(first, weights, 5)
    ttnn.end_trace_capture(device, trace, cq_id=0)
    for x in xs[2:]:
        ttnn.copy_host_to_device_tensor(on_host(x), first)
        ttnn.execute_trace(device, trace, cq_id=0, blocking=True)
        assert_holds(y, 5 * x @ w)
    ttnn.release_trace(device, trace)


def replay_with_new_positions(device, case):
    case = case.using(**device_options(None, case.options.grid, device))
    kernel = launch.Launcher(emit(case.module).__getitem__)
    tensors = {name: launch.upload(x, kernel.tensors[name], device) for name, x in case.inputs().items()}
    kernel.launch(tensors)
    trace = ttnn.begin_trace_capture(device, cq_id=0)
    results = kernel.launch(tensors)
    ttnn.end_trace_capture(device, trace, cq_id=0)
    for seed in (1, 2):
        for name, array in (inputs := case.inputs(seed)).items():
            ttnn.copy_host_to_device_tensor(
                launch.as_stored(array, kernel.tensors[name], device), tensors[name]
            )
        ttnn.execute_trace(device, trace, cq_id=0, blocking=True)
        case.check(inputs, {name: launch.download(x, kernel.tensors[name]) for name, x in results.items()})
    ttnn.release_trace(device, trace)


if __name__ == "__main__":
    opened = ttnn.open_device(device_id=0, trace_region_size=1 << 20)
    try:
        if len(sys.argv) > 1:
            replay_with_new_positions(opened, DECODING[sys.argv[1]])
        else:
            call_capture_and_replay(opened)
    finally:
        ttnn.close_device(opened)
