"""The one-pass form is derived from plain maths, and masks bound its loop."""

import pytest
from acceptance.attention import ATTENTION, CHAINED

from tkc.backends.sim import simulate

CASES = ATTENTION | CHAINED


@pytest.mark.parametrize("name", CASES)
def test_result_on_sim(name):
    case = CASES[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)
