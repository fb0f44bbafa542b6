"""`const` inputs and declared dtypes."""

import numpy as np
import pytest

import tkc
from tkc.base.formats import DType
from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

SCALE = """
dtype W = bf16
kernel scale(x: f32[32, 32], const w: W[32, 32]) -> (y: f32[32, 32]) { y = cast(x, W) + w }
"""


def test_const_survives_the_pipeline():
    job = prepare(parse(SCALE), Options(dtypes={"W": DType.BFP8}))
    tensors = tile.kernel_of(compile_job(job).module).tensors
    assert [name for name, op in tensors.items() if op.is_const] == ["w"]
    assert tensors["w"].type.data.dtype is DType.BFP8


@pytest.mark.parametrize(("dims", "dtype"), [({}, DType.BF16), ({"W": "bfp4"}, DType.BFP4)])
def test_a_dtype_is_bound_like_a_dim(tmp_path, dims, dtype):
    (path := tmp_path / "k.tk").write_text(SCALE)
    x, w = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    y = tkc.load(path, dims=dims, backend="numpy")(x, w)
    np.testing.assert_allclose(y, round_to(x, dtype) + round_to(w, dtype), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SCALE.replace(" = bf16", ""), Options(), "nothing gives `W` a value"),
        (SCALE, Options(defines={"W": 3}), "`W` is a dtype"),
        (SCALE, Options(dtypes={"V": DType.F32}), "has no dtype `V`"),
        (SCALE.replace("w: W", "w: V"), Options(), "there is no dtype `V`"),
        (SCALE.replace("(y:", "(const y:"), Options(), "an output cannot be `const`"),
    ],
)
def test_mistakes(text, options, message):
    with pytest.raises(tkc.KernelError, match=message):
        prepare(parse(text), options)
