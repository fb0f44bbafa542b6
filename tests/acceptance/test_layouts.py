"""Changes of layout give the right bits, and move rows of faces where they can."""

import pytest
from acceptance.irregular import moved
from acceptance.layouts import ARRANGED, LAYOUTS, SHUFFLES, group_norm

from tkc.backends.machine.timing.traffic import traffic_of
from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.placement import Thread
from tkc.base.schedule import Kind, write_schedule
from tkc.dialects import noc, tile
from tkc.dialects.base import ops_in
from tkc.dialects.text import print_ir
from tkc.passes.base import schedule_of
from tkc.passes.tensor.choose_layouts import ChooseLayouts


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


def test_long_rows_are_shifted_a_row_of_a_face_at_a_time():
    shuffles = ops_in(SHUFFLES["another width"].module, noc.ShuffleOp)
    assert {op.plan(DType.BF16).width for op in shuffles} == {77}


def test_a_schedule_can_do_without_the_panel():
    assert not ops_in(LAYOUTS["without a panel"].module, noc.ShuffleOp)


@pytest.mark.parametrize(
    ("turns", "movers"), [("true", {Thread.READER, Thread.WRITER}), ("false", {Thread.READER})]
)
def test_the_data_movers_take_turns_with_look_ups(turns, movers):
    case = LAYOUTS["look-ups in turns"].pinning(f"keep t; block i.1 = 3; mover t = reader; turns {turns}")
    assert set(map(tile.thread_of, ops_in(case.module, noc.GatherOp))) == movers


def test_the_data_movers_take_turns_with_shuffles():
    shuffles = ops_in(SHUFFLES["channels first"].module, noc.ShuffleOp)
    assert set(map(tile.thread_of, shuffles)) == {Thread.READER, Thread.WRITER}


def test_a_block_of_a_flattened_axis_is_whole_periods():
    case = moved("bf16", (32, 56, 56), "reshape(x, [32, -1])", "block y.1 = 2; turns false").using(
        grid=(1, 1)
    )
    assert {op.shape.data.cols for op in ops_in(case.module, noc.WriteOp)} == {7}


def test_a_tile_with_one_index_is_read_whole():
    module = LAYOUTS["whole tiles looked up"].module
    assert not [op for op in ops_in(module, noc.GatherOp) if op.lookups is not None]
    assert any(op.tensor.data.index[0].looked_up for op in ops_in(module, noc.ReadOp))


def arrangements(case):
    schedule = tile.kernel_of(case.module).schedule.data
    return {value for key, value in schedule.answers.items() if key.kind is Kind.ARRANGE}


@pytest.mark.parametrize("name", ARRANGED)
def test_ops_work_in_the_shape_that_suits_their_tiles(name):
    wanted, case = ARRANGED[name]
    assert arrangements(case) == {wanted}


@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        (group_norm([2, 320, 56, 56], [2, 32, 31360], [2]), {"split"}),
        (group_norm([2048, 2048], [2048, 16, 128], [2]), {"split"}),
        (group_norm([2, 4096, 320], [2, 4096, 32, 10], [1, 3]), {"merged"}),
        (group_norm([8, 256, 14, 14], [8, 256, 14, 14], [2, 3]), set()),
    ],
)
def test_the_choice_at_a_real_size(case, wanted):
    kernel = tile.kernel_of(case.using(grid=(8, 8)).job.module.clone())
    ChooseLayouts().rewrite(kernel)
    assert {way for key, way in schedule_of(kernel).answers.items() if key.kind is Kind.ARRANGE} == wanted


def test_a_group_norm_moves_whole_tiles_and_reads_each_once():
    _, case = ARRANGED["groups of channels"]
    (program,) = tile.kernel_of(case.module).programs
    assert traffic_of(program).dram_read_bytes == 2 * 6 * 2 * 2048
    assert not ops_in(program, noc.GatherOp | noc.ShuffleOp)


def test_a_loop_carries_its_value_folded():
    tensors = tile.kernel_of(ARRANGED["a token that a loop carries"][1].module).tensors
    assert {op.type.data.shape for name, op in tensors.items() if name not in "xyw"} == {(5, 40)}


def test_a_plan_gives_its_arrangement_back():
    _, case = ARRANGED["three tokens"]
    text = write_schedule(tile.kernel_of(case.module).schedule.data, "tokens")
    again = case.pinning(text.partition("{")[2].rpartition("}")[0])
    assert print_ir(again.module).count("noc.") == print_ir(case.module).count("noc.")
    assert arrangements(again) == {"folded"}


def test_a_schedule_for_the_shape_as_written_leaves_it_so():
    _, case = ARRANGED["one token"]
    assert not arrangements(case.pinning("block x.2 = 1"))


@pytest.mark.parametrize(
    ("pins", "message"),
    [("arrange w = folded", "`w` cannot be arranged"), ("arrange h.matmul = split", "cannot be split")],
)
def test_an_arrangement_that_cannot_be_is_refused(pins, message):
    with pytest.raises(KernelError, match=message):
        arrangements(ARRANGED["one token"][1].pinning(pins))
