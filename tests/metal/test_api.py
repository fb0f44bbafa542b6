"""tkc in a ttnn model, and its output with tkc gone."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import tkc
from tkc.backends.tensix import launch
from tkc.runtime.execution import device_options
from tkc.tools.cli import main

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

RUNS = os.environ.get("TKC_RIG_MODE") != "build-only"
one_more_process = pytest.mark.skipif("TKC_RIG_MODE" not in os.environ, reason="a card has one owner")
SCALE = """
dim M = 100, N = 140
kernel scale(x: bf16[M, N], bias: bf16[N], alpha: f32 = 2) -> (y: bf16[M, N]) { y = alpha * x + bias }
schedule scale { spread M over all; block M = 1, N = 2 }
"""
X, BIAS = np.random.default_rng(0).integers(-30, 30, (100, 140)), np.arange(140) % 9


@pytest.fixture
def source(tmp_path):
    (tmp_path / "scale.tk").write_text(SCALE)
    return tmp_path / "scale.tk"


@pytest.fixture
def scale(source):
    return tkc.load(source, grid=(2, 1))


def upload(array, memory=ttnn.DRAM_MEMORY_CONFIG, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT):
    host = ttnn.Tensor(np.asarray(array, np.float32), dtype, None, layout)
    return host.to(launch.default_device(), memory)


def assert_holds(tensor, wanted):
    assert ttnn.is_tensor_storage_on_device(tensor) and tuple(tensor.shape) == wanted.shape
    if RUNS:
        np.testing.assert_array_equal(ttnn.to_dtype(tensor.cpu(), ttnn.float32).to_numpy(), wanted)


def test_a_bad_index_is_refused_from_the_host_and_is_nan_from_the_device(tmp_path):
    (tmp_path / "k.tk").write_text("kernel k(t: bf16[5, 3], i: i32[4]) -> (y: bf16[4, 3]) { y = t[i] }")
    look_up, t, i = tkc.load(tmp_path / "k.tk", grid=(1, 1)), X[:5, :3], np.int32([4, 5, -5, -6])
    with pytest.raises(tkc.KernelError, match=r"index 5 at position \[1\] of `i`"):
        look_up(t, i, backend="ttnn")
    target = device_options(None, None)["target"]
    assert (
        main(["compile", str(tmp_path / "k.tk"), "--grid=1x1", "--target", target, "-o", str(tmp_path / "k")])
        == 0
    )
    with pytest.raises(launch.LaunchError, match="index 5, from `i`, is out of range"):
        launch.Launcher.from_directory(tmp_path / "k").run({"t": t, "i": i})
    on_device = ttnn.Tensor(i, ttnn.int32, launch.default_device(), ttnn.TILE_LAYOUT, ttnn.DRAM_MEMORY_CONFIG)
    assert_holds(look_up(upload(t), on_device), np.array([t[4], [np.nan] * 3, t[0], [np.nan] * 3]))


def test_the_least_float_still_works_as_a_mask(tmp_path):
    text = "kernel k(x: bf16[2, 4], mask: bf16[2, 4]) -> (y: bf16[2, 4]) { y = softmax(x + mask) + 0 * mask }"
    (tmp_path / "k.tk").write_text(text)
    target = device_options(None, None)["target"]
    assert (
        main(["compile", str(tmp_path / "k.tk"), "--grid=1x1", "--target", target, "-o", str(tmp_path / "k")])
        == 0
    )
    arrays = {"x": np.ones((2, 4)), "mask": np.float32([[0, 1, 0, 1], [1, 1, 1, 1]]) * np.finfo("f4").min}
    results = [
        tkc.load(tmp_path / "k.tk", backend="ttnn", grid=(1, 1))(**arrays).tolist(),
        launch.Launcher.from_directory(tmp_path / "k").run(arrays)["y"].tolist(),
    ]
    assert not RUNS or results == [[[0.5, 0, 0.5, 0], [0.25] * 4]] * 2


def cores(x0, y0, x1, y1):
    return ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(x0, y0), ttnn.CoreCoord(x1, y1))])


def sharded(kind, grid, shard, orientation="ROW_MAJOR", buffer=ttnn.BufferType.L1):
    spec = ttnn.ShardSpec(cores(*grid), shard, getattr(ttnn.ShardOrientation, orientation))
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{kind}_SHARDED"), buffer, spec)


MEMORIES = {
    "interleaved in L1": ttnn.L1_MEMORY_CONFIG,
    "by height": sharded("HEIGHT", (0, 0, 1, 0), [64, 160]),
    "by width, away from the origin, unevenly": sharded("WIDTH", (2, 1, 2, 3), [128, 64]),
    "in blocks, by columns": sharded("BLOCK", (0, 0, 1, 1), [64, 96], "COL_MAJOR"),
    "by width in DRAM": sharded("WIDTH", (0, 0, 4, 0), [128, 32], buffer=ttnn.BufferType.DRAM),
    "with several shards a core": ttnn.MemoryConfig(
        ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape([32, 64]), cores(0, 0, 2, 0))
    ),
}


def test_the_result_is_row_major_if_every_tensor_given_is(scale):
    rows, tiles = ttnn.ROW_MAJOR_LAYOUT, ttnn.TILE_LAYOUT
    for layout in (rows, tiles):
        y = scale(upload(X, layout=rows), upload(BIAS, layout=layout))
        assert y.layout == layout
        assert_holds(y, 2 * X + BIAS)
    with pytest.raises(tkc.KernelError, match="both row-major and sharded"):
        scale(upload(X, sharded("HEIGHT", (0, 0, 1, 0), [50, 140]), layout=rows), upload(BIAS))


def test_any_memory_config_is_read_and_written_where_it_is(scale):
    bias = upload(BIAS)
    for memory in MEMORIES.values():
        y = upload(np.zeros_like(X), memory)
        assert scale(upload(X, memory), bias, out=y) is y
        assert_holds(y, 2 * X + BIAS)


def test_a_warm_call_only_allocates_and_queues(source, monkeypatch):
    """Which is all that may happen while a trace is captured. The kernel has two programs and a temporary."""
    source.write_text(SCALE.replace("y = alpha * x", "t = alpha * x; y = t") + "schedule scale { spill t }")
    scale = tkc.load(source, grid=(2, 1))
    kept = scale(upload(X), upload(BIAS))
    second, device, used = (upload(-X), upload(BIAS + 1)), launch.default_device(), Counter()

    class Watched:
        def __getattr__(self, name):
            used[name] += 1
            return getattr(ttnn, name)

    device.set_program_cache_misses_allowed(False)
    try:
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "ttnn", Watched())
            for transfer in ("cpu", "to", "to_numpy", "__init__"):
                patch.setattr(ttnn.Tensor, transfer, None)
            for work in (
                "tkc.runtime.device_calls.prepare",
                "tkc.runtime.driver.run_passes",
                "tkc.backends.tensix.device.emit",
            ):
                patch.setattr(work, None)
            y = scale(*second, alpha=3)
    finally:
        device.set_program_cache_misses_allowed(True)
    queries = {
        "__spec__",
        "BufferType",
        "get_memory_view",
        "get_allocator_base_address",
        "Tensor",
        "is_tensor_storage_on_device",
    }
    queued = {"allocate_tensor_on_device": 2, "generic_op": 2, "deallocate": 1}
    assert {name: used[name] for name in used.keys() - queries} == queued
    assert_holds(y, -3 * X + BIAS + 1)
    assert_holds(kept, 2 * X + BIAS)


def test_the_plan_leaves_a_models_own_l1_alone(tmp_path):
    (tmp_path / "k.tk").write_text("kernel k(x: bf16[32, 4096]) -> (y: bf16[32, 4096]) { y = x - max(x) }")
    x = np.random.default_rng(0).integers(-30, 30, (32, 4096))
    free = ttnn.get_memory_view(
        launch.default_device(), ttnn.BufferType.L1
    ).largest_contiguous_bytes_free_per_bank
    rows = (free - 64 * 1024) // 2048 * 32
    weights = upload(np.ones((rows, 32)), sharded("HEIGHT", (0, 0, 0, 0), [rows, 32]))
    assert_holds(tkc.load(tmp_path / "k.tk", grid=(1, 1))(upload(x)), x - x.max())
    assert_holds(weights, np.ones((rows, 32)))


def test_tensors_on_the_host_come_back_as_they_came(scale):
    host = [ttnn.Tensor(a.astype(np.float32), ttnn.bfloat16, None, ttnn.TILE_LAYOUT) for a in (X, BIAS)]
    y = scale(*host)
    assert not ttnn.is_tensor_storage_on_device(y) and y.dtype == ttnn.bfloat16
    np.testing.assert_array_equal(ttnn.to_dtype(y, ttnn.float32).to_numpy(), 2 * X + BIAS)
    on_device = scale(X, BIAS, backend="ttnn")
    assert on_device.shape == X.shape and (not RUNS or np.array_equal(on_device, 2 * X + BIAS))


def test_what_cannot_run_says_why(scale):
    x, bias, gone = upload(X), upload(BIAS), upload(X)
    ttnn.deallocate(gone)
    for arguments, keywords, message in (
        ((x, BIAS), {}, "`bias` is on the host"),
        ((gone, bias), {}, "`x` has been deallocated"),
        ((upload(X, dtype=ttnn.float32), bias), {}, "`x` is declared bf16, but was given f32"),
        ((x, upload(BIAS[:-1])), {}, r"`bias` should be \[140\]"),
        ((x, bias), {"backend": "sim"}, "cannot run on `sim`"),
        ((x, bias), {"out": x}, "cannot be the same tensor"),
    ):
        with pytest.raises(tkc.KernelError, match=message):
            scale(*arguments, **keywords)


@one_more_process
def test_the_shipped_launcher_needs_no_tkc(source, tmp_path):
    target = device_options(None, None)["target"]
    assert (
        main(["compile", str(source), "-o", str(tmp_path / "out"), "--target", target, "--grid", "2x1"]) == 0
    )
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "bias.npy", BIAS)
    script = (
        "import runpy, sys; sys.modules['tkc'] = None; runpy.run_path('out/launch.py', run_name='__main__')"
    )
    options = ["--in", "x=x.npy", "--in", "bias=bias.npy", "--set", "alpha=3", "--out", "y=y.npy"]
    subprocess.run([sys.executable, "-c", script, *options], cwd=tmp_path, check=True, timeout=300)
    y = np.load(tmp_path / "y.npy")
    assert y.shape == X.shape and (not RUNS or np.array_equal(y, 3 * X + BIAS))


OWN_DEVICE = """
import numpy as np, pytest, tkc, ttnn
from tkc.backends.tensix.launch import default_device
device = ttnn.open_device(device_id=0)
with pytest.raises(tkc.KernelError, match="SetDefaultDevice"):
    tkc.load("scale.tk")(np.ones((1, 1)), np.ones(1), backend="ttnn")
ttnn.SetDefaultDevice(device)
assert default_device().id() == device.id()
ttnn.close_device(device)
"""


@one_more_process
def test_a_models_device_is_not_opened_again(source):
    subprocess.run([sys.executable, "-c", OWN_DEVICE], cwd=source.parent, check=True, timeout=300)
