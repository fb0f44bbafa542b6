"""The Tensix backend's output on tt-metal: it builds whatever the names are, and launches twice."""

import os

import numpy as np
import pytest
from tensix_ir import HOSTILE_NAMES, scaled_product

from tkc.backends.tensix import launch
from tkc.backends.tensix.device import DeviceKernel, default_device, storage_of, target_of
from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.placement import Memory, Shards
from tkc.dialects.tile import kernel_of

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal


def upload(array, memory=ttnn.DRAM_MEMORY_CONFIG, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT):
    return ttnn.Tensor(array.astype(np.float32), dtype, None, layout).to(default_device(), memory)


def test_a_second_launch_takes_new_tensors_and_scalars():
    module = scaled_product(HOSTILE_NAMES, target_of(default_device())[0])
    (left, right, result), (scalar,) = kernel_of(module).tensors, kernel_of(module).parameters
    kernel, rng, alive = DeviceKernel(module), np.random.default_rng(0), []
    for scalars, factor in (({}, 0.5), ({scalar: 3.0}, -2.0)):
        x, w = rng.integers(-2, 3, (70, 64)), rng.integers(-2, 3, (64, 64))
        tensors = {left: upload(x), right: upload(w, ttnn.L1_MEMORY_CONFIG)}
        y = kernel.launch(tensors, scalars)[result]
        alive += [tensors, y]
        assert storage_of(y) == (DType.BF16, (70, 64), Memory())
        if os.environ.get("TKC_RIG_MODE") != "build-only":
            np.testing.assert_array_equal(ttnn.to_dtype(y.cpu(), ttnn.float32).to_numpy(), x @ w * factor)


def test_the_wrong_tensor_or_chip_is_refused():
    target = target_of(default_device())[0]
    x, w = upload(np.ones((70, 64))), upload(np.ones((64, 64)), ttnn.L1_MEMORY_CONFIG)
    kernel = DeviceKernel(scaled_product(target=target))
    for change, message in (
        ({"x": w}, "the shape of `x`"),
        ({"x": upload(np.ones((70, 64)), dtype=ttnn.float32)}, "the dtype of `x`"),
        ({"x": upload(np.ones((70, 64)), layout=ttnn.ROW_MAJOR_LAYOUT)}, "the layout of `x`"),
        ({"x": x.cpu()}, "not on a device"),
        ({"w": upload(np.ones((64, 64)))}, "the memory of `w`"),
        ({"y": x}, "cannot be the same tensor"),
    ):
        with pytest.raises(KernelError, match=message):
            kernel.launch({"x": x, "w": w} | change)
    with pytest.raises(KernelError, match="but the device is a"):
        DeviceKernel(scaled_product(target="p150" if target.startswith("n") else "n150")).launch(
            {"x": x, "w": w}
        )


def test_shards_are_described_only_if_dealt_row_by_row():
    def sharded(orientation):
        cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 1))])
        shards = ttnn.ShardSpec(cores, [32, 64], orientation)
        memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1, shards)
        return upload(np.ones((64, 128)), memory)

    assert storage_of(sharded(ttnn.ShardOrientation.ROW_MAJOR))[2] == Memory(True, Shards((1, 2), (2, 2)))
    assert storage_of(sharded(ttnn.ShardOrientation.COL_MAJOR))[2] == Memory(True)


def test_the_kernels_also_build_from_their_files(tmp_path, monkeypatch):
    """The C++ descriptor names files, which must find their headers. The Python launcher pastes text."""
    files, describe = emit(scaled_product(target=target_of(default_device())[0])), ttnn.KernelDescriptor
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def from_file(source_type, **rest):
        return describe(source_type=describe.SourceType.FILE_PATH, **rest)

    from_file.SourceType = describe.SourceType
    monkeypatch.setattr(ttnn, "KernelDescriptor", from_file)
    monkeypatch.setattr(launch.program, "_with_headers", lambda name, read: str(tmp_path / name))
    y = launch.Launcher.from_directory(tmp_path).run({"x": np.ones((70, 64)), "w": np.ones((64, 64))})["y"]
    assert y.shape == (70, 64) and (os.environ.get("TKC_RIG_MODE") == "build-only" or (y == 32).all())
