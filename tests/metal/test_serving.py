"""What a ttnn model needs of a kernel: bound weights, its own shapes and ids, and several chips."""

import numpy as np
import pytest

import tkc
from tkc.backends.tensix import launch

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

from metal.test_api import assert_holds, sharded, upload  # noqa: E402

PROJECT = """dim M = 32, K = 256, N = 896
dtype W = bf16
kernel project(x: bf16[M, K], const w: W[K, N]) -> (y: f32[M, N]) { y = x @ w }
schedule project { spread N over all; block N = 1, K = 2 }
"""
RNG = np.random.default_rng(0)
X, W = RNG.integers(-3, 4, (32, 256)), RNG.integers(-3, 4, (256, 896))


def test_a_const_is_packed_if_it_is_bound_and_is_an_ordinary_input_if_not():
    project = tkc.loads(PROJECT, grid=(7, 2))
    x, w = upload(X[None, None]), upload(W[None, None], dtype=ttnn.bfloat8_b)
    assert_holds(project(x, w), (X @ W)[None, None])
    bound = project.bind(w=w)
    ttnn.deallocate(w)
    assert_holds(bound(x), (X @ W)[None, None])
    specs = [each.on_device.spec_of("w") for each in project._executables.values()]
    assert [(each["dtype"], each["layout"]) for each in specs] == [("bfp8", "tiled"), ("bfp8", "packed")]
    assert_holds(project.bind(w=-W)(upload(X)), -X @ W)


def test_memory_config_places_the_outputs():
    scale = tkc.loads("kernel k(x: bf16[64, 64]) -> (y: bf16[64, 64]) { y = 2 * x }", grid=(2, 1))
    x = upload(W[:64, :64])
    for memory in (ttnn.L1_MEMORY_CONFIG, sharded("HEIGHT", (0, 0, 1, 0), [32, 64])):
        for _ in range(2):
            y = scale(x, memory_config=memory)
            assert (
                y.memory_config().buffer_type == memory.buffer_type and y.is_sharded() == memory.is_sharded()
            )
            assert_holds(y, 2 * W[:64, :64])
    assert scale(x).memory_config() == ttnn.DRAM_MEMORY_CONFIG
    assert scale(x, memory_config=ttnn.L1_MEMORY_CONFIG).memory_config() == ttnn.L1_MEMORY_CONFIG
    with pytest.raises(tkc.KernelError, match="MemoryConfig, not a str"):
        scale(x, memory_config="L1")
    with pytest.raises(tkc.KernelError, match="does not say how"):
        scale(x, memory_config=ttnn.L1_WIDTH_SHARDED_MEMORY_CONFIG)


def test_uint32_serves_as_i32():
    def ids(array, layout, memory=ttnn.DRAM_MEMORY_CONFIG):
        return ttnn.Tensor(np.uint32(array), ttnn.uint32, None, layout).to(launch.default_device(), memory)

    embed = tkc.loads("kernel k(t: bf16[256, 896], i: i32[3]) -> (y: bf16[3, 896]) { y = t[i] }", grid=(1, 1))
    assert_holds(embed(upload(W), ids([[7, 255, 0]], ttnn.ROW_MAJOR_LAYOUT)), W[[[7, 255, 0]]])
    add = tkc.loads("kernel k(i: i32[32, 32]) -> (y: f32[32, 32]) { y = i + 1 }", grid=(1, 1))
    numbers = np.arange(1024).reshape(32, 32) * 999
    assert_holds(add(ids(numbers, ttnn.TILE_LAYOUT, sharded("HEIGHT", (0, 0, 0, 0), [32, 32]))), numbers + 1)
