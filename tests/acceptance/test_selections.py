"""tests/metal/test_examples.py runs these cases on tt-metal."""

import pytest
from acceptance.selections import SELECTIONS

from tkc.backends import numpy as numpy_backend
from tkc.backends.sim import simulate

QUICK = ("argmax of rows", "argmin of f32 columns", "top 5", "operators on i32", "a position from a quotient")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in SELECTIONS]
)
def test_on_numpy_and_sim(name):
    case = SELECTIONS[name]
    inputs = case.inputs()
    case.check(inputs, numpy_backend.run(case.job.module, inputs, {}))
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)
