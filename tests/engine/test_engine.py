"""What the engine promises its observers, and the figures of the timed clock."""

import pytest
from engine.programs import matmul, matmul_text

from tkc.backends.machine.engine import Engine, Observer, RandomClock
from tkc.backends.machine.engine.instances import pages_moved
from tkc.backends.machine.timing.compute import compute_cycles
from tkc.backends.machine.timing.pages import PageFinder, histogram
from tkc.backends.machine.timing.run import time_kernel
from tkc.base.placement import Thread
from tkc.dialects import dst, noc
from tkc.dialects.base import ops_in
from tkc.dialects.text import parse_ir
from tkc.dialects.tile import kernel_of


class Log(Observer):
    def __init__(self):
        self.entries = []

    def watch(self, step):
        return lambda worker: self.entries.append((step.op.name, worker.number))

    def landed(self, transfer):
        self.entries.append((f"{transfer.step.op.name} landed", transfer.worker.number))

    def of(self, worker, *names):
        return [name for name, number in self.entries if number == worker and name in names]


def run(module, seed):
    log = Log()
    Engine(kernel_of(module).programs[0], RandomClock(seed), [log]).run()
    return log


def test_a_seed_fixes_the_interleaving():
    first, again, other = (run(matmul(), seed).entries for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted(other)


@pytest.mark.parametrize("barrier", ["noc.read_barrier", ""])
def test_only_a_barrier_makes_a_read_land_first(barrier):
    module = parse_ir(matmul_text(steps=1).replace("noc.read_barrier", barrier))
    firsts = {run(module, seed).of(0, "noc.read landed", "noc.multicast")[0] for seed in range(30)}
    assert ("noc.multicast" in firsts) == (not barrier)


@pytest.mark.parametrize(
    ("target", "flush", "ordered"), [("n150", "", True), ("p150", "noc.flush", True), ("p150", "", False)]
)
def test_a_flag_follows_its_data_only_as_the_target_promises(target, flush, ordered):
    text = matmul_text(steps=1).replace("n150", target).replace("linked", f"linked {flush}")
    module, landings = parse_ir(text), ("noc.multicast landed", "semaphore.broadcast landed")
    assert all(run(module, seed).of(0, *landings) == list(landings) for seed in range(30)) == ordered


def test_traffic_is_exact():
    timing = time_kernel(matmul(side=3, blocks=2, steps=5))
    block = 4 * 2048
    assert timing.multicasts == 2 * 3 * 4 * 5
    assert (timing.dram_read_bytes, timing.dram_write_bytes) == (timing.multicasts * block, 36 * block)
    assert timing.noc_bytes == 2 * timing.dram_read_bytes + timing.dram_write_bytes
    assert (timing.cores, timing.l1_peak_bytes) == (9, 6 * block)


@pytest.mark.parametrize("sender", ["0", "k mod 2"])
def test_extrapolation_matches_a_whole_run(sender):
    module = matmul(blocks=6, steps=40, sender=sender)
    whole, short = time_kernel(module), time_kernel(module, budget=1000)
    assert short.programs[0].extrapolated and not whole.programs[0].extrapolated
    assert short.modelled_us == pytest.approx(whole.modelled_us, rel=0.02)
    assert short.dram_read_bytes == whole.dram_read_bytes


def test_a_trace_accounts_for_each_thread_s_time():
    module = matmul(steps=4)
    (program,) = time_kernel(module, trace=True).programs
    for intervals in program.trace.intervals.values():
        assert [each.start for each in intervals] == [0, *(each.end for each in intervals[:-1])]
        assert intervals[-1].end <= program.cycles
    (op,) = ops_in(module, dst.ComputeOp)
    busy = [
        each.end - each.start for each in program.trace.intervals[(0, 0), Thread.COMPUTE] if each.op is op
    ]
    cost = compute_cycles(op)
    assert busy == pytest.approx([cost.subblocks * cost.math] * 4)


@pytest.mark.parametrize("memory", ["dram", "l1", "shards 4x2 on 4x4"])
def test_cached_page_counts_equal_fresh_ones(memory):
    text = matmul_text(blocks=3, steps=5).replace("tiled in dram", f"tiled in {memory}")
    kernel = kernel_of(parse_ir(text.replace(", k * 2 + tc]", ", k * 2 + tc + 1] clipped")))
    op, storage = ops_in(kernel, noc.ReadOp)[0], kernel.tensors["a"].storage
    find = PageFinder(op, storage, kernel.target)
    for variables in ({"m": m, "core_y": y, "k": k} for m in range(3) for y in range(2) for k in range(5)):
        assert find(variables) == histogram(pages_moved(op, storage, variables), storage, kernel.target)
