"""The static estimates, against what a run of the engine does."""

import math
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tkc.backends.machine.engine import Engine, Observer, RandomClock
from tkc.backends.machine.engine.instances import pages_moved
from tkc.base.targets import TARGETS
from tkc.dialects import cb, noc
from tkc.dialects.records import Role
from tkc.dialects.tile import kernel_of
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.profile import Mode, compile_unproved, profile_of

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


@pytest.mark.slow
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
        assert all(program.modelled_us >= program.floor.us for program in each.programs)


def test_the_floor_of_a_product_is_the_data_sheet_s():
    text = "kernel k(a: bf16[512, 1024], b: bf16[1024, 256]) -> (c: bf16[512, 256]) { c = a @ b }\n"
    compiled = compile_unplanned(text + "schedule k { fidelity HiFi2 }", grid=(2, 2))
    floor = profile_of(compiled, Mode.ROOFLINE).summary.floor
    assert floor.fpu_us == pytest.approx(16 * 32 * 8 * 32 / 4 / 1000)
    assert floor.dram_us == pytest.approx(2 * (512 * 1024 + 1024 * 256 + 512 * 256) / 288e3 / 0.92)


SHORTEST_READ = 9.6 * 24 * 0.92
"""The bytes that a bank of n150 could send in the time of one request."""


def floor_of(text):
    summary = profile_of(compile_unplanned(text), Mode.ROOFLINE).summary
    assert summary.modelled_us >= summary.floor.us
    return summary.floor


@pytest.mark.parametrize(
    ("body", "read"),
    [
        ("zeros([64, 64])", 0),
        ("t[i]", 64 * 4 * SHORTEST_READ + 64 * 4),
        ("t[:9][i]", 9 * 64 * 2 + 64 * 4),
        ("zeros([64, 64]) + t[i[:1]]", 4 * SHORTEST_READ + 4),
    ],
)
def test_the_floor_counts_what_is_looked_up_and_every_element_written(body, read):
    text = f"kernel k(t: bf16[999, 64], i: i32[64]) -> (y: bf16[64, 64]) {{ y = {body} }}"
    floor = floor_of(text + "\nschedule k { layout i = row_major }")
    assert floor.dram_bytes == pytest.approx(64 * 64 * 2 + read)


def test_the_floor_counts_a_launch_and_the_padding_of_arguments():
    floor = floor_of("kernel k(x: bf16[7, 1, 33]) -> (y: bf16[7, 1, 33]) { y = x }")
    assert floor.dram_bytes == pytest.approx(7 * 3 * SHORTEST_READ + 7 * 2 * 2048)
    assert floor.us == pytest.approx(floor.dram_us + TARGETS["n150"].compute.launch_cycles / 1000)


@pytest.mark.parametrize(
    "body", ["x[:64] * x[64:]", "x[::2] * x[1::2]", "concatenate([x[:32], x[32:64]]) * x[64:]"]
)
def test_slices_that_do_not_overlap_add_up_in_the_floor(body):
    floor = floor_of(f"kernel k(x: bf16[128, 64]) -> (y: bf16[64, 64]) {{ y = {body} }}")
    assert floor.dram_bytes == (128 + 64) * 64 * 2


def test_the_floor_has_no_coarser_routine_than_the_result_allows():
    def sfpu_us(dtype):
        return floor_of(f"kernel k(x: bf16[64, 64]) -> (y: {dtype}[64, 64]) {{ y = tanh(x) }}").sfpu_us

    assert sfpu_us("f32") > sfpu_us("bf16") > 0


def test_rows_that_could_share_a_tile_do_in_the_floor():
    text = "kernel k(x: bf16[{0}, 64], w: bf16[64, 64]) -> (y: bf16[{0}, 64]) {{ y = x @ w }}"
    assert floor_of(text.format("32, 1")).fpu_us == floor_of(text.format("32")).fpu_us > 0


def test_the_floor_counts_the_rounds_that_must_be_serial():
    def serial_us(rounds, step):
        heading = f"kernel k(x: f32[{rounds}, 32, 32], w: bf16[32, 32]) -> (y: f32[32, 32])"
        return floor_of(f"{heading} {{ h = w; for t in {rounds} {{ h = {step} }}; y = h }}").serial_us

    assert serial_us(20, "tanh(h + x[t])") == pytest.approx(2 * serial_us(10, "tanh(h + x[t])"))
    assert serial_us(10, "tanh(h @ w)") > serial_us(10, "tanh(h + x[t] @ w)") > 0
    assert serial_us(10, "0.5 * h + tanh(x[t])") == 0


def test_work_that_is_sliced_away_is_not_in_the_floor():
    def floor(rows, body):
        text = f"kernel k(x: bf16[{rows}, 64]) -> (y: bf16[64, 64]) {{ y = {body} }}"
        return profile_of(compile_unplanned(text), Mode.ROOFLINE).summary.floor

    assert floor(640, "exp(x)[:64, :]") == floor(64, "exp(x)")
