"""The static estimates, against what a run of the engine does."""

import math
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tkc.backends.engine import Engine, Observer, RandomClock
from tkc.backends.engine.instances import pages_moved
from tkc.dialects import cb, noc
from tkc.dialects.records import Role
from tkc.dialects.tile import kernel_of
from tkc.driver import Options, prepare
from tkc.frontend import parse
from tkc.profile import Mode, compile_unproved, profile_of
from tkc.targets import TARGETS

BODIES = (
    "y = x @ w",
    "h = exp(x @ w); y = h * (h @ w.mT @ w)",
    "h = x @ w; y = softmax(h)",
    "h = x * x; y = zeros([M, N]) + sum(h, axis=-1, keepdims=true) + w[0, :]",
    "parallel i in blocks(M) { y[i, :] = gelu(x[i, :] @ w) }",
)


def compile_unplanned(text, **options):
    return compile_unproved(prepare(parse(text, "case.tk"), Options(disabled=("plan",), **options)))


@st.composite
def kernels(draw):
    def pick(*options):
        return draw(st.sampled_from(options))

    m, k, n = (draw(st.integers(1, 200)) for _ in range(3))
    body, dtype = pick(*BODIES), pick("bf16", "f32", "bfp8")
    lines = [f"place x = {pick('dram', 'l1', 'shards 4x4 on 2x2')}, y = {pick('dram', 'l1')}"]
    lines.append(f"depth x = {pick(1, 2, 3)}; block M = {pick(1, 2, 4)}")
    if "h =" in body:
        lines.append(pick("", "keep h", "spill h", "spill h; place h = l1"))
    text = (
        f"dim M = {m}, K = {k}, N = {n}\n"
        f"kernel k(x: {dtype}[M, K], w: {dtype}[K, N]) -> (y: {dtype}[M, N]) {{ {body} }}\n"
        f"schedule k {{ {'; '.join(lines)} }}"
    )
    return compile_unplanned(text, target=pick(*TARGETS), grid=pick((1, 1), (2, 2), (3, 1), (2, 3)))


class Occupancy(Observer):
    """The last slot of each buffer that any core reserves, and the bytes that cross DRAM."""

    def __init__(self, program):
        self.slots, self.tensors, self.dram = Counter(), set(), Counter()
        self._kernel = kernel_of(program)
        Engine(program, RandomClock(0), [self]).run()

    def watch(self, step):
        def reserved(worker):
            name, tiles = step.op.buffer.data, step.op.tiles.data.evaluate(worker.variables)
            self.slots[name] = max(self.slots[name], worker.core.buffers[name].back + tiles)

        return reserved if isinstance(step.op, cb.ReserveOp) else None

    def landed(self, transfer):
        if isinstance(op := transfer.step.op, noc.TransferOp):
            self.tensors.add(op.tensor.data.symbol)
            storage = self._kernel.tensors[op.tensor.data.symbol].storage
            nbytes = len(pages_moved(op, storage, transfer.variables)) * storage.tensor.dtype.tile_bytes
            self.dram[op.name] += 0 if storage.memory.in_l1 else nbytes


def held_by_a_core(storage, target):
    """The allocator gives every core as much as the fullest, and a whole shard."""
    if storage.memory.shards:
        pages = math.prod(storage.memory.shards.tiles)
    else:
        pages = max(Counter(page % math.prod(target.grid) for page in range(storage.pages)).values())
    return pages * storage.tensor.dtype.tile_bytes * storage.memory.in_l1


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(kernels())
def test_the_estimates_agree_with_a_run_and_respect_the_floor(compiled):
    kernel, summary = kernel_of(compiled.module), profile_of(compiled).summary
    runs = [Occupancy(program) for program in kernel.programs]
    used_in = defaultdict(list)
    for number, run in enumerate(runs):
        for name in run.tensors:
            used_in[name].append(number)

    peaks = []
    for number, (program, run, profile) in enumerate(
        zip(kernel.programs, runs, summary.programs, strict=True)
    ):
        reached = sum(
            run.slots.get(name, op.tiles.data) * op.dtype.data.tile_bytes
            for name, op in cb.buffers_of(program).items()
        )
        held = sum(
            held_by_a_core(op.storage, kernel.target)
            for name, op in kernel.tensors.items()
            if op.role.data is not Role.TEMPORARY or used_in[name][0] <= number <= used_in[name][-1]
        )
        peaks.append(reached + sum(each.unfilled_bytes for each in profile.l1) + held)
    assert summary.l1_peak_bytes == summary.l1_peak.nbytes == max(peaks)
    assert summary.l1_peak.program == summary.programs[peaks.index(max(peaks))].name
    assert summary.dram_write_bytes == sum(run.dram["noc.write"] for run in runs)

    for each in (summary, profile_of(compiled, Mode.ROOFLINE).summary):
        assert each.modelled_us >= each.floor.us
        assert all(program.modelled_us - program.launch_us >= program.floor.us for program in each.programs)


def test_the_floor_of_a_product_is_the_data_sheet_s():
    text = "kernel k(a: bf16[512, 1024], b: bf16[1024, 256]) -> (c: bf16[512, 256]) { c = a @ b }\n"
    compiled = compile_unplanned(text + "schedule k { fidelity HiFi2 }", grid=(2, 2))
    floor = profile_of(compiled, Mode.ROOFLINE).summary.floor
    assert floor.fpu_us == pytest.approx(16 * 32 * 8 * 32 / 4 / 1000)
    assert floor.dram_us == pytest.approx(2 * (512 * 1024 + 1024 * 256 + 512 * 256) / 288e3)


@pytest.mark.parametrize("body", ["zeros([64, 64])", "t[i]"])
def test_the_floor_writes_every_element_even_if_all_may_be_the_same(body):
    text = f"kernel k(t: bf16[9, 64], i: i32[64]) -> (y: bf16[64, 64]) {{ y = {body} }}"
    floor = profile_of(compile_unplanned(text), Mode.ROOFLINE).summary.floor
    assert floor.dram_bytes == 64 * 64 * 2 + ("i" in body) * 64 * 4


def test_work_that_is_sliced_away_is_not_in_the_floor():
    def floor(rows, body):
        text = f"kernel k(x: bf16[{rows}, 64]) -> (y: bf16[64, 64]) {{ y = {body} }}"
        return profile_of(compile_unplanned(text), Mode.ROOFLINE).summary.floor

    assert floor(640, "exp(x)[:64, :]") == floor(64, "exp(x)")
