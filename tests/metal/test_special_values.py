"""The cases that `sim` runs too, on tt-metal. Wolfpine is too slow for them, and not exact."""

import os

import pytest
from acceptance.special_values import SPECIAL

from tkc.backends.tensix.device import DeviceKernel
from tkc.runtime.execution import device_options

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

IS_BUILD_ONLY = os.environ.get("TKC_RIG_MODE") == "build-only"
BUILT = ("a short product", "f32 picks rows of f32", "x.mT of bf16", "softmax of bf16")


@pytest.mark.parametrize("name", BUILT if IS_BUILD_ONLY else SPECIAL)
def test_special_values(name):
    def launch(job, module, inputs):
        results = DeviceKernel(module).run(inputs, {})
        assert results.keys() == {each.name for each in job.kernel.outputs}
        return {} if IS_BUILD_ONLY else results

    SPECIAL[name].run(launch, **device_options(None, (1, 1)))
