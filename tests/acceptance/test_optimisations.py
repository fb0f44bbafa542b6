"""Each optimisation keeps the answer, changes the program, and saves the traffic that it is for."""

import re

import pytest
from acceptance.case import Case, example
from acceptance.examples import EXTREME
from acceptance.optimisations import CROSSED, PASSES, WITHOUT

from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.machine.timing.traffic import total, traffic_of
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.base.schedule import write_schedule
from tkc.dialects.tile import kernel_of
from tkc.passes.base import schedule_of


def traffic(case):
    return total(traffic_of(program) for program in kernel_of(case.module).programs)


def stored_bytes(case, *names):
    return sum(kernel_of(case.module).tensors[name].storage.bytes for name in names)


def code_of(case):
    files = emit(case.module)
    return [re.sub(r"\s*//.*", "", files[name]) for name in files if name.endswith(".cpp")]


@pytest.mark.parametrize("disabled", WITHOUT, ids=lambda names: " ".join(names) or "none")
def test_the_answer_is_right_without(disabled):
    case = WITHOUT[disabled]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_changes_the_code_or_its_buffers(name):
    on, off = WITHOUT[()], WITHOUT[name,]
    if name == "double-buffer":
        assert emit(on.module)["manifest.json"] != emit(off.module)["manifest.json"]
    else:
        assert code_of(on) != code_of(off)


def test_multicast_saves_reads_and_batching_saves_multicasts(tmp_path):
    case = example("swiglu").sized(M=2048).using(grid=(4, 4))
    plan = tmp_path / "plan.tk"
    plan.write_text(write_schedule(schedule_of(kernel_of(case.module)), "swiglu"))
    with_all = traffic(case)
    unshared, unbatched = (
        traffic(case.using(schedule=plan, disabled=(name,))) for name in ("multicast", "batch-multicast")
    )
    assert unshared.dram_read_bytes >= 3 * with_all.dram_read_bytes
    assert unbatched.multicasts >= 4 * with_all.multicasts > 0


def test_a_kept_value_moves_no_dram_bytes():
    case = example("swiglu").sized(M=32, D=64, H=256).using(grid=(1, 1))
    kept, spilled = case.pinning("keep h, x"), case.pinning("spill h; place h = dram")
    assert traffic(kept).dram_read_bytes == stored_bytes(kept, "x", "w1", "w3", "w2")
    assert traffic(kept).dram_write_bytes == stored_bytes(kept, "y")
    assert traffic(spilled).dram_write_bytes == stored_bytes(spilled, "y", "h")


def test_layer_norm_fetches_each_input_once():
    case = example("layernorm").sized(M=256, N=200).using(grid=(2, 2))
    # Left to itself the planner may let each core fetch its own copy of so small a parameter.
    case = case.pinning("sender gamma = first, beta = first")
    assert traffic(case).dram_read_bytes == stored_bytes(case, "x", "gamma", "beta")


@pytest.mark.parametrize("name", [name for name in EXTREME if "56 cores" in name])
def test_one_row_too_many_still_uses_every_core(name):
    assert [len(program.cores) for program in kernel_of(EXTREME[name].module).programs] == [56]


@pytest.mark.parametrize("name", CROSSED)
def test_crossed_columns_keep_the_answer(name):
    case, inputs = CROSSED[name], CROSSED[name].inputs()
    assert [program.crossed_columns for program in kernel_of(case.module).programs] == [(1, 5)]
    case.check(inputs, simulate(case.module, inputs, {}).outputs)


def test_a_long_sum_reads_faster_than_one_noc_can():
    case = Case("kernel k(x: f32[2048, 2048]) -> (y: f32[2048]) { y = sum(x, axis=1) }", None)
    timing = time_kernel(case.module)
    assert timing.dram_read_bytes / timing.modelled_us > 200_000
