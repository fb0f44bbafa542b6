"""Long vectors fill their tiles."""

import pytest
from acceptance.vectors import IN_ROWS, LONG, LONG_VECTORS, VECTORS

from tkc.backends.sim import simulate
from tkc.base.placement import Layout
from tkc.dialects import noc, tile
from tkc.dialects.base import ops_in
from tkc.dialects.records import Role


@pytest.mark.parametrize("name", VECTORS)
def test_result_on_sim(name):
    case = VECTORS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)


def layouts(case):
    arguments = (op for op in tile.kernel_of(case.module).tensors.values() if op.role.data != Role.TEMPORARY)
    storages = (op.storage for op in arguments if len(op.type.data.dims) == 1)
    return {each.layout for each in storages if each.tensor.shape[0] >= LONG}


@pytest.mark.parametrize("name", LONG_VECTORS)
def test_a_long_vector_is_flat(name):
    assert layouts(LONG_VECTORS[name]) == {Layout.FLAT}


def test_one_that_is_only_broadcast_stays_a_row():
    assert layouts(IN_ROWS["broadcast"]) == {Layout.TILED}


def test_a_long_row_is_reduced_in_full_tiles():
    module = IN_ROWS["as ttnn has it"].module
    assert any(op.tensor.data.symbol == "x" for op in ops_in(module, noc.GatherOp))
    assert all(op.tensor.data.symbol != "x" for op in ops_in(module, noc.ReadOp))
