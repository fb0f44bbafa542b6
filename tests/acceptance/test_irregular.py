"""Slices, transforms and gathers are right, and move no more than they must."""

import numpy as np
import pytest
from acceptance.case import example
from acceptance.irregular import GATHERS, IRREGULAR, SHORT_AXES, SIDEWAYS, SLICES, TRANSFORMS

from tkc.backends import numpy as numpy_backend
from tkc.backends.machine.timing.traffic import total, traffic_of
from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError
from tkc.dialects import noc, tile
from tkc.dialects.base import ops_in
from tkc.dialects.runs import Run

TILE_BYTES = 2048


def traffic(case):
    return total(map(traffic_of, tile.kernel_of(case.module).programs))


@pytest.mark.parametrize("name", IRREGULAR)
def test_result_on_sim(name):
    case = IRREGULAR[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)


@pytest.mark.parametrize("name", SLICES)
def test_only_a_sparse_slice_is_read_element_by_element(name):
    assert bool(ops_in(SLICES[name].module, noc.GatherOp)) == (name == "too sparse for tiles")


@pytest.mark.parametrize("lanes", SHORT_AXES)
def test_a_gather_stops_soon_after_the_end_of_a_short_axis(lanes):
    assert {str(op.lanes.data) for op in ops_in(SHORT_AXES[lanes].module, noc.GatherOp)} == {lanes}


@pytest.mark.parametrize("name", SIDEWAYS)
def test_a_tile_on_its_side_is_still_gathered_in_runs(name):
    assert min(op.plan().run.cols for op in ops_in(SIDEWAYS[name].module, noc.GatherOp)) >= 16


def test_a_stencil_reads_each_block_once_and_only_the_edge_of_its_neighbours():
    case = (
        example("stencil")
        .sized(H=256, W=512)
        .pinning("spread v.0 over y, v.1 over x; block v.0 = 4, v.1 = 8")
    )
    two_rows, left_faces, corner = 2 * 2 * 32, TILE_BYTES // 2, 2 * 32
    assert traffic(case).dram_read_bytes == 8 * 16 * TILE_BYTES + 16 * two_rows + 8 * left_faces + corner


def test_the_halves_of_a_row_are_cut_from_the_row_that_is_read_anyway():
    case = example("rope").sized(S=64, H=2, D=128).using(grid=(1, 1))
    case = case.pinning("spread H over all; block D = 4; keep cos, sin")
    assert traffic(case).dram_read_bytes == (2 * 8 + 2 * 2 * 4 * 2) * TILE_BYTES


@pytest.mark.parametrize("size", [32, 2048])
def test_a_transform_in_place_moves_each_tile_once_each_way(size):
    moved = traffic(TRANSFORMS[f"size {size}"])
    assert moved.dram_read_bytes == moved.dram_write_bytes == 2 * size // 32 * TILE_BYTES


def test_cores_cannot_share_a_row_that_is_transformed_in_place():
    with pytest.raises(KernelError, match="there is no parallel loop `N`"):
        traffic(example("hadamard").sized(M=32).pinning("fuse x.hadamard; spread N over all"))


def test_a_table_in_l1_is_read_once_and_is_not_padded():
    table, indices = 3 * TILE_BYTES, 4 * 2 * TILE_BYTES
    assert (
        traffic(GATHERS["elements from L1"].pinning("keep t; turns false")).dram_read_bytes == table + indices
    )


def test_rows_are_read_as_rows():
    (gather,) = ops_in(GATHERS["rows of bf16 from DRAM"].module, noc.GatherOp)
    assert gather.plan() == noc.GatherPlan(noc.Way.ALIGNED, Run(1, 32), runs=32, piece_bytes=32)


@pytest.mark.parametrize("where", ["L1", "DRAM"])
def test_a_bad_index_is_named_on_the_host_and_is_nan_on_a_core(where):
    case = GATHERS[f"elements from {where}"]
    inputs = case.inputs()
    inputs["i"][3, 5:9] = 3000, 2**31 - 1, -3001, -(2**31)
    for run in (numpy_backend.run, numpy_backend.check_indices):
        with pytest.raises(KernelError, match=r"index 3000 at position \[3, 5\] of `i` is out of range"):
            run(case.job.module, inputs, {})
    is_nan = np.isnan(simulate(case.module, inputs, {}).outputs["y"])
    assert np.argwhere(is_nan).tolist() == [[3, 5], [3, 6], [3, 7], [3, 8]]
