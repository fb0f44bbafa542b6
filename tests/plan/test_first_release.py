"""The schedules that the first release printed for its examples still compile, and are obeyed."""

from pathlib import Path

import pytest
from acceptance.case import example

from tkc.backends.machine.timing.run import time_kernel
from tkc.base.schedule import Kind
from tkc.dialects.tile import kernel_of
from tkc.passes.base import schedule_of
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import Failure, check

SCHEDULES = sorted(Path(__file__).with_name("first_release").glob("*.tks"))


def test_they_are_all_here():
    assert len(SCHEDULES) == 24


@pytest.mark.parametrize("path", SCHEDULES, ids=lambda path: path.stem)
def test_a_stored_schedule_compiles_with_its_kernel(path):
    case = example(path.stem).using(schedule=path)
    pins, plan = (schedule_of(kernel_of(module)).answers for module in (case.job.module, case.module))
    # A value that is now needed only once is not kept, with no need to ask.
    obeyed = {key: False for key in pins if key.kind is Kind.KEEP} | dict(plan)
    assert pins and pins.items() <= obeyed.items()


@pytest.mark.parametrize(
    "pins", ["stage y { keep y.recip }", "spill y.recip; place y.recip = l1; stage y.recip { grid 1x1 }"]
)
def test_a_stored_schedule_may_name_the_reciprocal_of_a_division_that_has_none(pins):
    kernel = "kernel main(x: f32[64, 64], d: f32[64]) -> (y: f32[64, 64]) { y = x / d }\n"
    assert check(Case(kernel + f"schedule main {{ {pins} }}"), every_pass=False).tolerance < 1e-6
    with pytest.raises(Failure, match="there is no"):
        check(Case(kernel.replace("/", "*") + f"schedule main {{ {pins} }}"), every_pass=False)


def test_a_stored_schedule_may_fuse_a_block_float_that_has_a_stage():
    kernel = "kernel main(x: bf16[32, 32]) -> (y: bf16[32, 32]) { t = cast(exp(x), bfp8); y = t @ x }\n"
    case = Case(kernel + "schedule main { place t = dram; fuse t; stage t { grid 1x1 } }")
    assert not check(case, every_pass=False).was_refused


@pytest.mark.slow
def test_layer_norm_is_planned_as_well_as_it_was():
    """At a glance, splitting its mean gains less than 2%."""
    case = example("layernorm")
    stored = case.using(schedule=SCHEDULES[0].with_stem("layernorm"))
    assert time_kernel(case.module).modelled_us <= 1.02 * time_kernel(stored.module).modelled_us
