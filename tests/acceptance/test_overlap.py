"""The SFPU's work goes to the pack thread where that is faster, and the checker keeps the threads apart."""

import re

import numpy as np
import pytest
from acceptance.overlap import WITH_PATTERN, online

from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.compute import ComputeCost
from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError
from tkc.dialects.text import parse_ir, print_ir


@pytest.mark.parametrize("name", WITH_PATTERN)
def test_the_units_overlap_and_that_is_faster(name):
    case, pattern = WITH_PATTERN[name]
    assert re.search(pattern, text := print_ir(case.module))
    assert print_ir(parse_ir(text, "again.mlir")) == text
    in_turn = case.using(disabled=("finish-sums", "overlap-units")).module
    assert time_kernel(case.module).modelled_us < time_kernel(in_turn).modelled_us


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r"dst.reclaim_sfpu.*", "", "needs `dst.reclaim_sfpu` first"),
        (r"(dst.reclaim_sfpu)", r"dst.init_sfpu\n\1", "the pack thread may be using the SFPU"),
        (r"(by \dx\d) (.*\n.*dst.combine)", r"\1 overlapped \2", "come just before the packs"),
    ],
)
def test_the_checker_refuses(old, new, message):
    text, changes = re.subn(old, new, print_ir(WITH_PATTERN["the SFPU changes hands"][0].module))
    assert changes
    with pytest.raises(KernelError, match=message):
        check_kernel(parse_ir(text, "mutant.mlir"))


@pytest.mark.parametrize("subblocks", [1, 2, 3, 7])
@pytest.mark.parametrize(("math", "pack"), [(100, 30), (30, 100), (50, 50)])
@pytest.mark.parametrize("halves", [(0, 0), (0, 500), (300, 320), (40, 900)])
def test_the_closed_form_is_two_halves_taken_in_turn(subblocks, math, pack, halves):
    now, (mine, other) = 50, halves
    for _ in range(subblocks):
        now = max(now, mine) + math
        mine, other = other, max(now, other) + pack
    assert ComputeCost(subblocks, math, pack).ends(50, halves) == (now, (mine, other))


def test_a_peak_of_minus_infinity_still_gives_nan():
    case = online("-inf")
    assert "exp.falling" not in (text := print_ir(case.module)) and "exp_at_rate" in text
    is_nan = np.isnan(simulate(case.module, case.inputs(), {}).outputs["o"])
    assert is_nan[128:].all() and not is_nan[:128].any()
