"""The closed form that ranks plans, against the engine that times them."""

import pytest
from acceptance.case import example

from tkc.base.placement import Thread
from tkc.base.schedule import Choices
from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.passes.base import schedule_of
from tkc.passes.pipeline import Plan
from tkc.passes.plan.sizes import block_sizes
from tkc.passes.plan.timeline import Await, Hand, Loop, Work, finish_time
from tkc.passes.plan.trial import Trials
from tkc.passes.tensor.partition import partition

READER, COMPUTE = Thread.READER, Thread.COMPUTE


def stream(rounds, reading, computing, depth):
    pushes, pops = ("x", True), ("x", False)
    fetch = [Await(READER, pops, 1 - depth), Work(READER, reading), Hand(READER, pushes, 1)]
    return Loop(rounds, [*fetch, Await(COMPUTE, pushes, 1), Work(COMPUTE, computing), Hand(COMPUTE, pops, 1)])


@pytest.mark.parametrize(
    ("reading", "computing", "depth", "cycles"),
    [(3, 10, 2, 3 + 100 * 10), (10, 3, 2, 100 * 10 + 3), (3, 10, 1, 100 * 13)],
)
def test_a_stream_runs_at_its_slower_end_if_it_has_two_slots(reading, computing, depth, cycles):
    assert finish_time([stream(100, reading, computing, depth)]) == pytest.approx(cycles)


def test_a_stall_before_a_loop_is_paid_once():
    assert finish_time([Loop(8, [Work(COMPUTE, 5000), stream(100, 3, 10, 2)])]) == pytest.approx(8 * 6000)


@pytest.mark.parametrize(
    "pins",
    [
        "spread N over x, M over y; block M = 4, N = 4, K = 4",
        "spread N over x, M over y; block M = 2, N = 2, K = 2",
        "spread N over x, M over y; block M = 4, N = 2, K = 8; mover a = reader; sender a = diagonal",
        "spread M over all; block M = 1, N = 4, K = 4; keep a",
    ],
)
def test_the_estimate_is_near_the_engine(pins):
    case = example("matmul").sized(M=512, K=1024, N=512).using(grid=(4, 4)).pinning(pins)
    kernel = tile.kernel_of(case.job.module.clone())
    partition(kernel, Choices(schedule_of(kernel)))
    trials = Trials(*ops_in(kernel, tile.StageOp), schedule_of(kernel), Plan().lowering())
    trials.simulate(trial := trials.attempt({}))
    assert trial.estimate.cycles == pytest.approx(trial.simulated, rel=0.2)


def test_block_sizes_pad_little():
    assert block_sizes(64, 1, 1, True) == (1, 2, 4, 8, 16, 32)
    assert {9, 13, 26} <= set(block_sizes(176, 7, 1, False))
    assert 12 not in block_sizes(176, 7, 1, False)
