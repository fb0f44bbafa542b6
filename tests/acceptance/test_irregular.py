"""Slices, transforms and gathers are right, and move no more than they must."""

import pytest
from acceptance.irregular import IRREGULAR

from tkc.backends.sim import simulate


@pytest.mark.parametrize("name", IRREGULAR)
def test_result_on_sim(name):
    case = IRREGULAR[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)
