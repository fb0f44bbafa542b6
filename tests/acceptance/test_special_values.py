import pytest
from acceptance.special_values import EXAMPLES, SPECIAL

from tkc.backends import numpy as numpy_backend
from tkc.backends.sim import simulate


@pytest.mark.parametrize("name", SPECIAL)
def test_on_sim(name):
    SPECIAL[name].run(lambda job, module, inputs: simulate(module, inputs, {}).outputs, grid=(1, 1))


@pytest.mark.parametrize("name", EXAMPLES)
def test_on_numpy(name):
    EXAMPLES[name].run(lambda job, module, inputs: numpy_backend.run(job.module, inputs, {}), grid=(1, 1))
