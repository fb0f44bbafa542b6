"""Streams, beyond their results, which tests/acceptance checks."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace

import pytest
from acceptance.case import EXAMPLES, Case, example, integers
from acceptance.streams import IN_PLACE, STREAMS, WHOLE
from engine.programs import deletions

from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError, Span
from tkc.base.placement import STREAM
from tkc.base.schedule import Key, Kind, read_schedules, select_schedule, write_schedule
from tkc.dialects import cb, noc, semaphore
from tkc.dialects.base import ops_in
from tkc.dialects.text import parse_ir, print_ir
from tkc.dialects.tile import kernel_of
from tkc.passes.base import schedule_of
from tkc.passes.code_size import may_share_a_core
from tkc.tools.cli import main

PIPELINE = example("pipeline").sized(N=8192).using(grid=(2, 2))
UNEVEN = STREAMS["a ragged stream from 2 cores to 3, through one slot"]


def answers_of(case):
    return schedule_of(kernel_of(case.module)).answers


def with_plan(case):
    plan = write_schedule(schedule_of(kernel_of(case.module)), case.job.kernel.name)
    return replace(case, text=f"{case.text}\n{plan}", pins="")


def test_a_stream_is_one_launch_and_no_dram_traffic():
    streamed = time_kernel(STREAMS["a stream"].module)
    assert len(streamed.programs) == 1
    assert (streamed.dram_read_bytes, streamed.dram_write_bytes) == (2 * 2 * 65536, 2 * 65536)


def test_fusing_wins_where_it_is_possible():
    assert kernel_of(PIPELINE.module).tensors.keys() == {"a", "b", "c"}


@pytest.mark.parametrize("name", ["streams with several inputs and outputs", "a stream of one unit"])
def test_the_plan_given_back_compiles_to_the_same_bytes(name):
    assert emit(with_plan(STREAMS[name]).module) == emit(STREAMS[name].module)


def test_the_ir_prints_and_parses():
    text = print_ir(UNEVEN.module)
    assert " in ring " in text and print_ir(parse_ir(text)) == text


def test_the_checker_misses_no_deleted_synchronisation():
    module, tried = UNEVEN.module.clone(), set()
    for op in deletions(module):
        tried.add(type(op))
        with pytest.raises(KernelError):
            check_kernel(module)
    assert tried >= {semaphore.WaitOp, semaphore.IncrementOp, noc.WriteBarrierOp, noc.AtomicBarrierOp}


def test_without_its_credits_a_ring_is_overrun():
    """Waits and signals still balance, so only the order of the tiles' uses gives it away."""
    module = UNEVEN.module.clone()
    for op in ops_in(module, semaphore.WaitOp | semaphore.IncrementOp):
        if "free" in op.semaphore.data:
            op.detach()
    with pytest.raises(KernelError, match=r"a race on tile .* of `t`"):
        check_kernel(module)


def test_paths_that_reconverge_need_only_one_slot_and_get_more():
    diamond = example("diamond").sized(N=12 * 1024).using(grid=(2, 2)).pinning("block N = 1")
    assert answers_of(diamond)[Key("", Kind.SLOTS, "top")] > answers_of(diamond)[Key("", Kind.SLOTS, "left")]
    narrow = diamond.pinning("block N = 1; slots top = 1, left = 1, right = 1")
    inputs = narrow.inputs()
    result = simulate(narrow.module, inputs, {}, seed=1)
    narrow.check(inputs, result.outputs)
    assert time_kernel(diamond.module).modelled_us < 0.9 * result.timing.modelled_us


def test_the_slower_stage_gets_more_cores():
    answers = answers_of(STREAMS["a stream"])
    assert answers[Key("t", Kind.CORES)] < answers[Key("c", Kind.CORES)]


def test_a_long_chain_shares_buffers_and_semaphores_between_its_stages():
    steps = "; ".join(f"t{n + 1} = t{n} + {n}.0" for n in range(16))
    text = f"dim N = 3072\nkernel chain(t0: f32[N]) -> (y: f32[N]) {{ {steps}; y = -t16 }}"
    names = [f"t{n + 1}" for n in range(16)]
    slots = ", ".join(f"{name} = 1" for name in names)
    pins = f"stream {', '.join(names)}; slots {slots}; block N = 1; cores 1"
    chain = Case(text, lambda x: -(x + sum(range(16))), tolerance=1e-6, pins=pins)
    (program,) = kernel_of(chain.module).programs
    assert (len(cb.buffers_of(program)), len(semaphore.semaphores_of(program))) == (32, 2)
    inputs = chain.inputs()
    chain.check(inputs, simulate(chain.module, inputs, {}).outputs)


def test_the_planner_streams_what_can_be_neither_fused_nor_held_in_l1():
    text = "kernel k(x: bf16[393216]) -> (y: bf16[393216]) { t = cast(x, bfp8); y = t + t }"
    case = Case(text, None).using(grid=(8, 4), l1_budget=24_000)
    assert answers_of(case)[Key("", Kind.PLACE, "t")] == STREAM
    assert time_kernel(case.module).modelled_us < time_kernel(case.pinning("spill t").module).modelled_us


@pytest.mark.parametrize(("count", "fits"), [(2, True), (16, False)])
def test_stages_whose_arithmetic_would_not_fit_one_core_are_known_without_a_search(count, fits):
    steps = "; ".join(f"t{n + 1} = sin(erf(tanh(exp(log(t{n}))))) * {n + 2}" for n in range(count))
    names = ", ".join(f"t{n + 1}" for n in range(count))
    chain = _case(f"t0 = -x; {steps}; y = -t{count}", f"spill {names}")
    kernel = kernel_of(chain.module)
    assert may_share_a_core(kernel.programs, kernel.target) == fits
    streamed = chain.pinning(f"stream {names}").using(grid=(5, 4))
    with nullcontext() if fits else pytest.raises(KernelError, match="room for code"):
        assert len(kernel_of(streamed.module).programs) == 1


def test_a_pipeline_waits_for_the_positions_that_it_looks_up():
    text = """kernel k(x: f32[32, 32], n: i32[2]) -> (y: f32[32, 32]) {
        t = x + 1
        c = t
        for j in minimum(max(n), 1) { c = c * c }
        y = c
    }"""
    pins = "loop j = rolled; spill t; stream c, j.yield.within_3"
    case = Case(text, lambda x, n: (x + 1) ** 2, {"n": integers(1, 3)}, pins=pins).using(grid=(2, 2))
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}).outputs)
    with pytest.raises(KernelError, match="chooses its tiles at run time"):
        _ = case.pinning("stream j.positions").module


def test_a_pin_that_only_a_stage_alone_can_obey_is_refused_for_a_stream():
    signature = "x: bf16[96, 160]) -> (y: bf16[128, 160]"
    blocks = "spread y.0 over all; block y.0 = 1; keep t"
    pins = f"split y.matmul = 3; stream y.matmul.parts; fuse t; stage y.matmul.parts {{ {blocks} }}"
    with pytest.raises(KernelError, match="cannot be streamed: `t` is a scan"):
        _ = _case("t = cumsum(x, axis=1); y = full([128, 96], 1.0) @ t + 1", pins, signature).module


def _case(body, pins, signature="x: f32[64, 64]) -> (y: f32[64, 64]"):
    return Case(f"kernel k({signature}) {{ {body} }}", None, pins=pins).using(grid=(2, 2))


REFUSALS = {
    "`a` cannot be streamed: it is an argument": PIPELINE.pinning("stream a"),
    "no tensor in memory called `u`": PIPELINE.pinning("stream u"),
    "contradicts an earlier line": PIPELINE.pinning("fuse t; stream t"),
    "need 2 cores at once, and the grid has 1": PIPELINE.using(grid=(1, 1)).pinning("stream t"),
    "need 6 cores at once, and the grid has 4": PIPELINE.pinning("stream t; block N = 1; cores 3"),
    "`cores` is for a stage that makes or reads a stream": PIPELINE.pinning("cores 2"),
    "`t` has no slots": PIPELINE.pinning("spill t; slots t = 2"),
    "works in 8 units, and stage `c` in 4": PIPELINE.pinning(
        "stream t; spread N over all; stage t { block N = 1 }; stage c { block N = 2 }"
    ),
    "which has one DST format": PIPELINE.pinning("stream t; stage t { dst bf16 }"),
    "needs 17 semaphores": PIPELINE.sized(N=17 * 1024)
    .using(grid=(8, 3))
    .pinning("stream t; block N = 1; stage t { cores 17 }; stage c { cores 1 }"),
    "must share 20,000 bytes of L1": PIPELINE.using(l1_budget=20_000).pinning(
        "stream t; slots t = 8; block N = 1"
    ),
    "must wait for `m` from another": WHOLE.pinning("stream t; spill m"),
    "needs tiles that other units of stage `t` make": _case(
        "t = x * x; y = t + t.mT", "stream t; spread x.0 over all; block x.0 = 1"
    ),
    "picks single elements": _case(
        "t = x * x; y = t[i]", "stream t", "x: f32[64], i: i32[64]) -> (y: f32[64]"
    ),
    "could overwrite `w` before it has been read": replace(
        IN_PLACE, text="kernel k(inout w: f32[64, 64]) { t = w.mT * 2.0; w = t + 1.0 }"
    ).pinning("stream t; spread (w.0, w.1) over all; block w.0 = 1, w.1 = 1"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_points_into_the_schedule(message):
    case = REFUSALS[message]
    with pytest.raises(KernelError, match=re.escape(message)) as refusal:
        _ = case.module
    assert refusal.value.diagnostics[0].span.line > case.text.count("\n")


@pytest.mark.parametrize(("first", "second"), [("stream", "fuse"), ("stream", "spill"), ("fuse", "stream")])
def test_a_later_schedule_changes_a_fate(first, second):
    def selected(*words):
        text = "".join(f"schedule k {{ {word} t }}\n" for word in words)
        return select_schedule(read_schedules(text, Span("k.tk", 1, 1)), "k", "n150", {}).answers

    assert selected(first, second) == selected(second)


def test_the_drawing_has_each_stage_with_its_cores_and_edges(capsys, tmp_path):
    source = tmp_path / 'a"<b>.tk'
    source.write_text((EXAMPLES / "diamond.tk").read_text().replace("right", "subgraph"))
    assert main(["plan", str(source), "--dot", "--json", "-D", "N=2048", "--grid", "3x2"]) == 0
    report = json.loads(capsys.readouterr().out)
    cores = {each["stage"]: int(each["value"]) for each in report["choices"] if each["kind"] == "cores"}
    names = dict(re.findall(r"(\w+) \[label=<(\w+)", report["dot"]))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(tensor\d+) -> (stage\d+)", report["dot"])}
    assert edges == {
        *(("x", "top"), ("mean", "top"), ("top", "left"), ("top", "subgraph")),
        *(("top", "y"), ("left", "y"), ("subgraph", "y")),
    }
    colours = dict(re.findall(r'label=<(\w+)<br/>.* fillcolor="(#\w+)"', report["dot"]))
    assert {name: report["dot"].count(f'bgcolor="{colour}"') for name, colour in colours.items()} == cores
    assert 'a"<b>' not in report["dot"]
