"""Equal stages are planned, lowered, proved and printed once, and a plan is cached by its structure."""

import json
from dataclasses import replace

import pytest
from acceptance.case import Case, example
from acceptance.launching import LAYERS, RELAUNCHED
from plan.plans import schedule, statements, timing

from tkc.backends import numpy as numpy_backend
from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.dialects.text import parse_ir, print_ir
from tkc.dialects.tile import kernel_of, launches_of, without_launches
from tkc.passes.plan import trial

STACK = Case(
    """
    dim L
    kernel k(x: bf16[128, 128], w: bf16[L, 128, 128]) -> (y: bf16[128, 128]) {
        r = x
        for l in L { r = cast(r @ w[l], bfp8) }
        y = r
    }""",
    None,
).using(grid=(2, 2))


@pytest.fixture
def lowered(monkeypatch, tmp_path):
    """How many candidates planning a case lowers, with a cache that starts empty."""
    monkeypatch.setenv("TKC_CACHE_DIR", str(tmp_path))
    calls, estimate = [], trial.estimate
    monkeypatch.setattr(trial, "estimate", lambda program: calls.append(None) or estimate(program))

    def count(case):
        calls.clear()
        return case.module and len(calls)

    return count


def sources(case):
    return [name for name in emit(case.module) if name.endswith(".cpp")]


@pytest.mark.parametrize("name", RELAUNCHED)
def test_each_launch_reads_its_own_tensors_and_slices(name):
    inputs = (case := RELAUNCHED[name]).inputs()
    module = parse_ir(print_ir(case.module))
    assert any(new.index for each in launches_of(kernel_of(module)) for new in each.bindings.values())
    case.check(inputs, simulate(module, inputs, {}).outputs)
    case.check(inputs, numpy_backend.run(module, inputs, {}))


@pytest.mark.parametrize("way", ["rolled", "unrolled"])
def test_more_layers_need_no_more_candidates_and_no_more_files(way, lowered):
    few, many = (STACK.sized(L=count).pinning(f"loop l = {way}") for count in (6, 20))
    assert lowered(many) <= 1.2 * lowered(few)
    assert len(sources(many)) == len(sources(few))


def test_the_layer_of_an_unrolled_loop_is_a_runtime_argument():
    many = STACK.sized(L=20).pinning("loop l = unrolled")
    launches = json.loads(emit(many.module)["manifest.json"])["programs"]
    arguments = [each for launch in launches for kernel in launch["kernels"] for each in kernel["arguments"]]
    assert {each["formula"]["number"] for each in arguments if each["kind"] == "i32"} >= set(range(2, 19))


def test_every_launch_takes_time():
    written_out = time_kernel(without_launches(LAYERS.module))
    assert timing(LAYERS).modelled_us == pytest.approx(written_out.modelled_us, rel=0.02)
    assert timing(LAYERS).dram_read_bytes == written_out.dram_read_bytes


def test_a_printed_plan_shares_the_same_programs():
    assert emit(LAYERS.pinning(statements(LAYERS)).module) == emit(LAYERS.module)


@pytest.mark.parametrize(
    ("second", "pins", "programs"),
    [("0.0", "", 1), ("-0.0", "", 2), ("1.0", "", 2), ("0.0", "stage b { depth q = 1 }", 2)],
)
def test_a_constant_or_a_pin_tells_stages_apart(second, pins, programs):
    text = "kernel k(p: f32[64, 64], q: f32[64, 64]) -> (y: f32[64, 64]) { a = where(p > 2, p, 0.0); "
    text += f"b = where(q > 2, q, {second}); y = 1 / a + 1 / b }}\n"
    text += "schedule k { spill a, b; place a = dram, b = dram }"
    kernel = kernel_of(Case(text, None).pinning(pins).module)
    assert (len(launches_of(kernel)), len(kernel.programs)) == (3, 1 + programs)


def test_the_cache_knows_a_kernel_by_other_names(lowered):
    case = example("swiglu").sized(M=128, D=64, H=256).using(grid=(2, 2))
    text = "# moved\n" + case.text.replace("w1", "up").replace("h ", "hidden ").replace("H", "WIDE")
    renamed = replace(case, text=text).sized(M=128, D=64, WIDE=256)
    assert lowered(case) > 10 and lowered(renamed) == 0
    assert len(schedule(renamed).answers) == len(schedule(case).answers)
    assert timing(renamed).modelled_us == timing(case).modelled_us and "WIDE" in statements(renamed)


def test_a_new_length_with_the_same_tile_counts_is_only_checked(lowered, monkeypatch):
    first, second, longer = (
        example("swiglu").sized(M=rows, D=64, H=64).using(grid=(2, 2)) for rows in (48, 49, 65)
    )
    assert lowered(first) > 10
    assert lowered(second) == len(kernel_of(second.module).programs) < lowered(longer)
    monkeypatch.setenv("TKC_CACHE_DIR", "")
    assert emit(second.using().module) == emit(second.module)
