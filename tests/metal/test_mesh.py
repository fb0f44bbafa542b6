"""Kernels on a mesh of two chips. A process opens a mesh or a single device, so the test runs this file."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tkc

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

SOURCE = """dim M = 32, D = 64, H = 64
kernel up(x: bf16[M, D], const w: bf16[D, H]) -> (h: bf16[M, H], t: bf16[H, M], same: bf16[M, D]) {
    h = relu(x @ w)
    t = h.mT
    same = 2 * x
}
kernel down(h: bf16[M, H], const w: bf16[H, D]) -> (y: f32[M, D]) { y = h @ w }
"""

if "blackhole-x2" in os.environ.get("TT_METAL_SIMULATOR", ""):

    def test_each_chip_runs_its_shard_and_the_results_say_how_they_lie():
        subprocess.run([sys.executable, __file__], check=True, timeout=280)


def tensor_parallel_mlp(mesh):
    def spread(array, dim=None):
        host = ttnn.Tensor(array.astype(np.float32), ttnn.bfloat16, None, ttnn.TILE_LAYOUT)
        if dim is None:
            return ttnn.distribute_tensor(host, ttnn.replicate_tensor_to_mesh_mapper(mesh), mesh)
        return ttnn.distribute_tensor(host, ttnn.shard_tensor_to_mesh_mapper(mesh, dim), mesh)

    def shards(tensor, dim):
        (placement,) = tensor.tensor_topology().placements()
        assert getattr(placement, "dim", None) == dim
        return [ttnn.to_dtype(x, ttnn.float32).to_numpy() for x in ttnn.get_device_tensors(tensor.cpu())]

    def assert_whole(tensor, dim, wanted):
        np.testing.assert_array_equal(np.concatenate(shards(tensor, dim), dim), wanted)

    rng = np.random.default_rng(0)
    x, w1, w2 = (rng.integers(-1, 2, shape) for shape in [(1, 1, 32, 64), (64, 128), (128, 64)])
    up, down = (tkc.loads(SOURCE, name, grid=(2, 1)) for name in ("up", "down"))
    hidden, given = np.maximum(x @ w1, 0), spread(x)
    for kernel, weights in [(up, [spread(w1, -1)]), (up.bind(w=spread(w1, 1)), [])] * 2:
        h, t, same = kernel(given, *weights)
        assert_whole(h, 3, hidden)
        assert_whole(t, 2, hidden.swapaxes(2, 3))
        np.testing.assert_array_equal(shards(same, None), [2 * x, 2 * x])
        np.testing.assert_array_equal(shards(given, None), [x, x])
    np.testing.assert_array_equal(sum(shards(down.bind(w=spread(w2, 0))(h), 0)), hidden @ w2)

    rows = rng.integers(-1, 2, (64, 64))
    assert_whole(down.bind(w=w2[:64])(spread(rows, 0)), 0, rows @ w2[:64])


if __name__ == "__main__":
    opened = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
    try:
        tensor_parallel_mlp(opened)
    finally:
        ttnn.close_mesh_device(opened)
