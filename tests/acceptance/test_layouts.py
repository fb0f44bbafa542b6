"""Changes of layout give the right bits, and move rows of faces where they can."""

import pytest
from acceptance.layouts import LAYOUTS, SHUFFLES

from tkc.backends.sim import simulate
from tkc.dialects import noc
from tkc.dialects.base import ops_in


@pytest.mark.parametrize("name", LAYOUTS)
def test_result_on_sim(name):
    case = LAYOUTS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)


@pytest.mark.parametrize("name", SHUFFLES)
def test_memory_is_read_in_whole_rows_of_faces(name):
    module = SHUFFLES[name].module
    assert ops_in(module, noc.ShuffleOp)
    assert all(op.plan().way is noc.Way.ALIGNED for op in ops_in(module, noc.GatherOp))


def test_a_schedule_can_do_without_the_panel():
    assert not ops_in(LAYOUTS["without a panel"].module, noc.ShuffleOp)
