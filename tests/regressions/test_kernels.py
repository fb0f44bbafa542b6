"""Kernels that tkc once got wrong. Each must have every property that the fuzzer checks."""

import re
from pathlib import Path

import pytest

from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError, error
from tkc.base.formats import Precision
from tkc.base.placement import Layout
from tkc.base.schedule import Choices, Key, Kind, Schedule
from tkc.dialects.base import ops_in
from tkc.dialects.noc import GatherOp
from tkc.dialects.tile import LoopOp, MapOp, kernel_of
from tkc.passes.plan import kernel_search, trial
from tkc.passes.plan.cuts import natural_cuts
from tkc.passes.plan.kernel_search import KernelSearch
from tkc.passes.plan.search import StageSearch
from tkc.passes.tensor.loops import SimplifyLoops
from tkc.passes.tensor.spills import cuts_for_length
from tkc.passes.tensor.staging import cut_where_forced
from tkc.passes.tiling import tile_stage
from tkc.runtime.driver import compile_job
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import check

_, *PARTS = re.split(r"^## (.+)\n", Path(__file__).with_name("kernels.txt").read_text(), flags=re.MULTILINE)


@pytest.mark.parametrize("text", PARTS[1::2], ids=PARTS[::2])
def test_kernel_gives_the_reference_values(text):
    passed = check(Case.from_file(text, "case.tk"), every_pass=False)
    assert not passed.was_refused
    assert passed.tolerance < 0.02


def test_a_loop_may_carry_more_values_than_a_core_has_buffers():
    starts = "".join(f"c{n} = x * {n}; " for n in range(17))
    body = "".join(f"c{n} = c{n} + c{(n + 1) % 17}; " for n in range(17))
    text = f"kernel main(x: f32[32, 32]) -> (y: f32[32, 32]) {{ {starts} for n in 2 {{ {body} }}; y = c0 }}"
    assert check(Case(text), every_pass=False).tolerance < 1e-5


def test_a_schedule_may_name_a_temporary_that_the_planners_own_cut_removes(monkeypatch):
    monkeypatch.setenv("TKC_CACHE_DIR", "")
    monkeypatch.setattr(
        trial, "is_too_long", lambda program: "tanh" in str(program) and "exp" in str(program)
    )
    text = "kernel main(inout w: f32[32, 32]) { w = tanh(exp(w.mT)) }\nschedule main { place w.new = dram }"
    assert "w.new" not in kernel_of(compile_job(Case(text).prepare()).module).tensors


@pytest.mark.parametrize("starts_spilled", [False, True])
def test_a_cut_of_the_planners_own_that_is_refused_is_not_an_error(starts_spilled, monkeypatch):
    monkeypatch.setenv("TKC_CACHE_DIR", "")
    key, as_asked, refused = Key("", Kind.SPILL, "t"), KernelSearch.as_asked, []
    monkeypatch.setattr(kernel_search, "natural_cuts", lambda _: {key: starts_spilled})

    def unless_spilled(search, answers, *others, **named):
        if answers.get(key):
            refused.append(answers)
            raise error("`y` must be spilled")
        return as_asked(search, answers, *others, **named)

    monkeypatch.setattr(KernelSearch, "as_asked", unless_spilled)
    text = "kernel main(x: bf16[256, 256]) -> (y: bf16[256, 256]) { t = exp(x); y = t @ t }"
    assert "t" not in kernel_of(compile_job(Case(text).prepare()).module).tensors
    assert refused


def test_a_stage_that_is_tuned_to_pick_elements_of_its_stream_takes_its_plain_plan(monkeypatch):
    def with_least_blocks(search, _):
        return search.trials.attempt({key: 1 for key in search.space.defaults if key.kind is Kind.BLOCK})

    monkeypatch.setenv("TKC_CACHE_DIR", "")
    monkeypatch.setattr(StageSearch, "best", with_least_blocks)
    text = "kernel main(x: f32[4, 65, 64]) -> (y: f32[260, 64]) { t = exp(x); y = reshape(t, [260, 64]) }\n"
    case = Case(text + "schedule main { stream t; arrange t = written }")
    assert not check(case, every_pass=False).was_refused


def test_a_stream_survives_the_planners_own_cut(monkeypatch):
    monkeypatch.setenv("TKC_CACHE_DIR", "")
    monkeypatch.setattr(
        trial, "is_too_long", lambda program: program.symbol.data == "y" and too_long(program)
    )

    def too_long(program):
        return "tanh" in str(program) and "sin" in str(program)

    text = "kernel main(x: f32[32, 32]) -> (y: f32[32, 32]) { t = exp(x); u = tanh(t); y = sin(u) }\n"
    job = Case(text + "schedule main { stream t; stage y { cores 1 } }").prepare()
    assert "u" in kernel_of(compile_job(job).module).tensors


@pytest.mark.parametrize(
    "step", ["concatenate([t[::2] + t[1::2], t[::2] - t[1::2]])", "t[::-1] + t.mT", "softmax(t)"]
)
def test_code_does_not_grow_exponentially_with_a_chain(step):
    case = Case(f"kernel main(t: f32[64, 64]) -> (y: f32[64, 64]) {{ {f't = {step}; ' * 8} y = t }}")
    kernel = kernel_of(case.prepare().module)
    cuts = dict.fromkeys(cuts_for_length(kernel, {}), True)
    stages = cut_where_forced(kernel, Schedule(cuts))
    programs = [tile_stage(stage, Choices(Schedule(cuts), stage.symbol.data))[0] for stage in stages]
    assert max(len(list(program.walk())) for program in programs) < 400


@pytest.mark.parametrize(
    ("value", "precision", "schedule"),
    [
        ("sqrt(sum((a[:, None] - b) ** 2, axis=-1))", Precision.DEFAULT, "fuse d"),
        ("c", Precision.FAST, "spill least"),
    ],
)
def test_some_element_equals_the_minimum_however_it_is_planned(value, precision, schedule):
    text = f"""kernel main(a: f32[40, 3], b: f32[33, 3], c: f32[40, 33]) -> (y: bf16[40, 33, 3]) {{
        d = {value}
        least = min(d, axis=-1, keepdims=true)
        y = (d == least)[..., None] + 0 * b
    }}\nschedule main {{ {schedule} }}"""
    case = Case(text, grid=(1, 1), precision=precision, disabled=("plan",))
    job = case.prepare()
    assert (simulate(compile_job(job).module, *case.data(job)).outputs["y"].sum(axis=1) >= 1).all()


def test_the_operands_of_several_products_start_out_spilled():
    """Spilling only one of them gains little, so a search from both fused stays there."""
    text = """kernel main(x: bf16[64, 64], w: bf16[64, 64]) -> (y: bf16[64, 64], z: bf16[64, 64]) {
        a, b, once = sin(x), cos(x), exp(w)
        y = a @ w + b @ once
        z = a.mT @ b
    }"""
    starts = {key.name: start for key, start in natural_cuts(kernel_of(Case(text).prepare().module)).items()}
    assert [starts[name] for name in ("a", "b", "once")] == [True, True, False]


def test_a_plan_that_spells_out_every_layout_has_the_same_stages():
    text = "kernel main(x: f32[70]) -> (a: f32[70], b: f32[70]) { t = exp(x); a = t; b = t }\n"
    stages = [
        len(cut_where_forced(kernel_of(Case(text).prepare().module), Schedule(layouts)))
        for layouts in (
            {Key("", Kind.LAYOUT, name): Layout.TILED for name in names} for names in ("a", "xab")
        )
    ]
    assert stages == [1, 1]


def test_values_that_are_needed_much_later_are_not_computed_again_and_again():
    body = "".join(f"v{n + 1} = tanh(v{n}) * 2 + v{n // 2}; " for n in range(120))
    kernel = kernel_of(
        Case(f"kernel main(v0: f32[32, 32]) -> (v120: f32[32, 32]) {{ {body} }}").prepare().module
    )
    stages = cut_where_forced(kernel, Schedule(dict.fromkeys(cuts_for_length(kernel, {}), True)))
    assert sum(len(ops_in(stage, MapOp)) for stage in stages) < 4 * len(ops_in(kernel, MapOp))


def test_some_temporaries_stay_in_l1_when_all_of_them_would_not_fit():
    text = """kernel main(x: f32[2048, 2048]) -> (y: f32[2048, 2048]) {
        a = x + 1; b = x * 2; c = x - 3; d = x * x; e = -x; f = x * 5
        y = a * b + c * d + e * f
    }\nschedule main { spill a, b, c, d, e, f }"""
    tensors = kernel_of(compile_job(Case(text, grid=(8, 8)).prepare()).module).tensors
    assert 0 < sum(tensors[name].storage.memory.shards is not None for name in "abcdef") < 6


def test_the_parts_of_a_split_get_new_shards_when_their_number_changes():
    text = """kernel main(a: bf16[10, 100000], b: bf16[100000, 100]) -> (y: bf16[10, 100], z: bf16[100]) {
        y = a @ b
        z = log(sum(exp(y), axis=0))
    }"""
    assert "y.parts" in kernel_of(compile_job(Case(text, grid=(8, 8)).prepare()).module).tensors


def test_statistics_of_rows_may_be_stored_for_a_sum_down_the_columns():
    text = "kernel main(x: bf16[512, 512]) -> (y: bf16[512]) { n = sum(x * x, axis=1, keepdims=true); "
    text += "y = sum(x * n, axis=0) }"
    assert Key("", Kind.SPILL, "n") in natural_cuts(kernel_of(Case(text).prepare().module))


@pytest.mark.parametrize(
    ("shape", "total"), [("1000000", "sum(a * b)"), ("1000000", "a @ b"), ("16, 3, 100, 100", "sum(a * b)")]
)
def test_a_long_reduction_to_one_number_uses_many_cores(shape, total):
    text = f"kernel main(a: f32[{shape}], b: f32[{shape}]) -> (y: f32[]) {{ y = {total} }}"
    kernel = kernel_of(compile_job(Case(text, grid=(4, 2)).prepare()).module)
    assert len(kernel.programs[0].cores) == 8
    assert {op.tensor.data.symbol for op in ops_in(kernel, GatherOp)}.isdisjoint("ab")
    assert kernel.tensors["a"].storage.bytes < 8 << 20


@pytest.mark.parametrize(("piece", "stages"), [("n", 1), ("c[:, 1]", 2)])
def test_a_store_to_part_of_an_inout_needs_a_copy_only_if_it_moves_elements(piece, stages):
    text = f"kernel main(inout c: bf16[3, 70, 40], n: bf16[3, 40]) {{ c[:, 37] = {piece} }}"
    assert len(cut_where_forced(kernel_of(Case(text).prepare().module), Schedule())) == stages


def test_a_reshape_with_long_steps_starts_out_spilled_if_it_is_used_twice():
    text = """kernel main(x: bf16[320, 64]) -> (y: bf16[32, 640]) {
        r = reshape(x, [32, 640]); y = r - max(r, axis=-1, keepdims=true)
    }"""
    assert natural_cuts(kernel_of(Case(text).prepare().module))[Key("", Kind.SPILL, "r")]


def test_what_an_unrolled_loop_does_not_use_is_dropped():
    text = """kernel main(x: f32[128, 128]) -> (y: f32[128, 128]) {
        a = exp(x); b = x
        for n in 1 { a = b; b = b + 1 }
        y = a - b
    }"""
    kernel = kernel_of(Case(text).prepare().module)
    SimplifyLoops().rewrite(kernel)
    assert [op.function.name for op in ops_in(kernel, MapOp)] == ["add", "sub"]


def test_a_softmax_is_taken_in_parts_though_the_schedule_names_what_it_multiplies():
    signature = "x: bf16[39, 530], a: bf16[530, 3], b: bf16[3, 15]) -> (y: bf16[39, 15]"
    text = f"kernel main({signature}) {{ v = a @ b; y = softmax(x) @ v }}\nschedule main {{ spill v }}"
    assert {"v", "y.running.part"} <= kernel_of(compile_job(Case(text).prepare()).module).tensors.keys()


def _chain(step, count):
    return "".join(f"v{n + 1} = {step.format(f'v{n}')}; " for n in range(count))


LONG_BESIDE_A_LOOP = {
    "before it": f"v0 = x; {_chain('sin({0}) + {0} * 0.5', 100)} for b in 64 {{ y[b] = v100[b] @ w }}",
    "in it": f"for b in 64 {{ v0 = x[b]; {_chain('sin({0} @ w) * 0.5 + {0}', 40)} y[b] = v40 }}",
    "side by side in it": "for b in 64 { y[b] = "
    + " + ".join("(" + " + ".join(f"sin(x[b] * {n + 9 * m}) @ w" for n in range(9)) + ")" for m in range(10))
    + " }",
}


@pytest.mark.parametrize("body", LONG_BESIDE_A_LOOP.values(), ids=LONG_BESIDE_A_LOOP)
def test_a_loop_stays_local_only_if_its_own_code_fits_a_core(body, request):
    text = f"kernel main(x: bf16[64, 32, 32], w: bf16[32, 32]) -> (y: bf16[64, 32, 32]) {{ {body} }}"
    SimplifyLoops().rewrite(kernel := kernel_of(Case(text).prepare().module))
    assert bool(ops_in(kernel, LoopOp)) == ("before" in request.node.name)


def _long_loop(statements, pins):
    body = f"v0 = x[r]; {_chain('{0} * 0.5 + 1', statements)} y[r] = v{statements}"
    signature = "x: bf16[4096, 32]) -> (y: bf16[4096, 32]"
    text = f"kernel main({signature}) {{ for r in blocks(4096) {{ {body} }} }}\nschedule main {{ {pins} }}"
    SimplifyLoops().rewrite(kernel := kernel_of(Case(text).prepare().module))
    return kernel


@pytest.mark.parametrize("pins", ["loop r = local", "stage y { block r = 16 }", "stage y { grid 8x8 }"])
def test_a_schedule_keeps_a_long_loop_local(pins):
    assert ops_in(_long_loop(70, pins), LoopOp) and not ops_in(_long_loop(70, ""), LoopOp)


def test_a_pinned_loop_that_is_too_long_to_tile_is_refused():
    with pytest.raises(KernelError, match=r"cannot be local: `r\.loop` has more code"):
        _long_loop(300, "loop r = local")
