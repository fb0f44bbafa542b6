import numpy as np
import pytest

from tkc.base.formats import DType
from tkc.base.rounding import round_to

pytestmark = pytest.mark.metal


@pytest.mark.parametrize("dtype", [DType.BF16, DType.BFP8, DType.BFP4])
def test_rounding_is_ttnns_bit_for_bit(dtype):
    ttnn = pytest.importorskip("ttnn")
    formats = {DType.BF16: ttnn.bfloat16, DType.BFP8: ttnn.bfloat8_b, DType.BFP4: ttnn.bfloat4_b}
    rng = np.random.default_rng(0)
    for values in (
        rng.standard_normal((2, 70, 77)),
        rng.standard_normal(37),
        rng.standard_normal(()),
        rng.standard_normal((64, 64)) * 3e-38,
        rng.integers(-1024, 1024, (64, 64)) / 8,
        rng.integers(0, 2**32, (256, 256), np.uint32).view(np.float32),
    ):
        array = np.array(values, np.float32)
        stored = ttnn.Tensor(array, formats[dtype], None, ttnn.TILE_LAYOUT, ttnn.DRAM_MEMORY_CONFIG)
        expected = ttnn.to_dtype(stored, ttnn.float32).to_numpy().reshape(array.shape)
        assert np.array_equal(round_to(array, dtype).view(np.uint32), expected.view(np.uint32))
