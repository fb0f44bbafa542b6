"""The profile names the right cause, and its advice can be followed."""

from pathlib import Path

import pytest

from tkc.backends.machine.timing.run import time_kernel, time_program
from tkc.dialects.tile import kernel_of
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.profile import Cause, Mode, compile_unproved, profile_of
from tkc.tools.profile.activity import Doing
from tkc.tools.profile.roofline import Roofline
from tkc.tools.profile.usage import Usage

EXAMPLES = Path(__file__).parents[2] / "examples"
HANDWRITTEN = "".join((EXAMPLES / f).read_text() for f in ("swiglu.tk", "schedules/swiglu_handwritten.tks"))
MATMUL = (
    "dim M = 512, K = 512, N = 512\nkernel k(a: bf16[M, K], b: bf16[K, N]) -> (c: bf16[M, N]) { c = a @ b }\n"
)
STREAM = "dim M = 1024, N = 1024\nkernel k(x: bf16[M, N]) -> (y: bf16[M, N]) {{ y = {} }}\n"
LOOK_UP = "kernel k(t: bf16[64], at: i32[1024]) -> (y: bf16[1024]) { y = t[at] }"


def compiled(text, **options):
    return compile_unproved(prepare(parse(text, "case.tk"), Options(disabled=("plan",), **options)))


def handwritten(schedule=None, **dims):
    return compiled(
        HANDWRITTEN, target="n300", defines={"M": 3584, "D": 256, "H": 256} | dims, schedule=schedule
    )


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (MATMUL, {"grid": (2, 1)}, Cause.FPU),
        (STREAM.format("erf(sin(x))"), {"grid": (2, 2)}, Cause.SFPU),
        (STREAM.format("x"), {}, Cause.DRAM),
        (
            STREAM.format("x") + "schedule k { block M = 1, N = 1; depth x = 1 }",
            {"grid": (1, 1)},
            Cause.MOVER,
        ),
        (STREAM.format("x"), {"defines": {"M": 32, "N": 32}}, Cause.LAUNCH),
        (LOOK_UP, {}, Cause.ELEMENTS),
    ],
    ids=lambda each: each.name if isinstance(each, Cause) else "",
)
def test_the_bound(text, options, cause):
    kernel = compiled(text, **options)
    assert [profile_of(kernel, mode).summary.bound for mode in Mode] == [cause, cause]


def test_the_handwritten_swiglu_is_held_up_by_its_single_sender(tmp_path):
    summary = profile_of(handwritten()).summary
    bound = summary.programs[0].findings[0]
    assert bound.cause is Cause.SINGLE_SENDER and "core (0, 0)" in bound.text
    assert len(bound.advice) >= 2
    for advice in bound.advice:
        (tmp_path / "advice.tks").write_text(f"schedule swiglu {{ {advice.change.strip('`')} }}")
        followed = time_kernel(handwritten(tmp_path / "advice.tks").module)
        assert 1 - followed.modelled_us / summary.modelled_us == pytest.approx(advice.saving, abs=0.02), (
            advice
        )


def test_streamed_stages_share_one_floor_and_the_slow_one_is_named():
    text = STREAM.replace("y = {}", "h = erf(sin(x)); y = -h").format()
    uneven = "stage h { cores 2 }; stage y { cores 6 }"

    def streamed(cores):
        source = parse(text + f"schedule k {{ stream h; {cores} }}")
        return profile_of(compile_unproved(prepare(source, Options(defines={"N": 32})))).summary

    summary = streamed(uneven)
    (program,) = summary.programs
    assert program.floor.sfpu_us == pytest.approx(summary.floor.sfpu_us)
    (finding,) = (each for each in program.findings if each.cause is Cause.UNEVEN)
    assert "`h` is busy" in finding.text
    followed = streamed(finding.advice[0].change.strip("`"))
    assert 1 - followed.modelled_us / summary.modelled_us == pytest.approx(finding.advice[0].saving)


def advice_of(summary):
    return {each.change: each.saving for p in summary.programs for f in p.findings for each in f.advice}


def test_l1_is_advised_only_for_what_fits_there():
    def advice(rows, **options):
        text = STREAM.replace("y = {}", "h = -x; y = -h").format() + "schedule k { spill h; place h = dram }"
        return advice_of(profile_of(compiled(text, defines={"M": rows}, **options), Mode.ROOFLINE).summary)

    assert "`place h = l1`" in advice(4096)
    assert "`place h = l1`" not in advice(65536) | advice(4096, l1_budget=100_000)


@pytest.mark.parametrize(("body", "dtype"), [("abs(x) * x - x", "f32"), ("x @ x", "bf16")])
def test_fast_is_advised_only_if_it_is_faster(body, dtype):
    text = STREAM.format(body).replace("bf16", dtype)
    default, fast = (
        profile_of(compiled(text, grid=(1, 1), defines={"M": 512, "N": 512}, precision=each)).summary
        for each in ("default", "fast")
    )
    saving = 1 - fast.modelled_us / default.modelled_us
    assert (saving > 0.1) == (dtype == "bf16")
    assert advice_of(default).get("`--precision fast`", 0) == pytest.approx(saving, abs=0.01)


@pytest.mark.parametrize(
    ("shape", "body", "grid", "words"),
    [
        ("512, 1, 512", "x", (8, 8), "97% of the traffic"),
        ("8, 512, 4", "erf(sin(x))", (1, 1), "88% of the work"),
        ("8, 8, 512", "x @ w", (1, 1), "75% of the work"),
        ("512, 512", "x", (8, 8), None),
        ("64, 512", "x @ w", (1, 1), None),
    ],
)
def test_tile_padding_is_named_when_it_is_the_cause(shape, body, grid, words):
    text = f"kernel k(x: bf16[{shape}], w: bf16[512, 512]) -> (y: bf16[{shape}]) {{ y = {body} }}"
    unfolded = "; arrange y = written" * (shape == "8, 8, 512")
    text += f"\nschedule k {{ keep w{unfolded} }}" * ("w" in body)
    (program,) = profile_of(compiled(text, grid=grid), Mode.ROOFLINE).summary.programs
    said = [each.text for each in program.findings if each.cause is Cause.PADDING]
    assert (words in said[0] and f"[{shape}]" in said[0]) if words else not said


def test_a_stall_is_put_down_to_the_line_that_wants_the_data():
    (program,) = profile_of(handwritten(M=64)).summary.programs
    sources = {stall.source for stall in program.stalls if "`w2`" in stall.reason}
    assert sources == {"y = h @ w2"}


def test_shortened_loops_leave_the_stalls_in_proportion():
    (program,) = kernel_of(handwritten(M=64, D=256, H=5120).module).programs
    roofline, shares = Roofline(program), []
    for budget in (10**6, 1000):
        timing = time_program(program, trace=True, budget=budget)
        assert timing.extrapolated == (budget == 1000)
        shares.append(dict(Usage(roofline, timing.cycles, timing.trace).stalls()))
    # The three weights are equally large, and only the loop over two of them is much shortened.
    waits = [share for (_, activity), share in shares[1].items() if activity.doing is Doing.AWAIT_SENDER]
    whole = [share for (_, activity), share in shares[0].items() if activity.doing is Doing.AWAIT_SENDER]
    assert len(waits) == 3 and waits == pytest.approx(whole, abs=0.02)


def test_the_pieces_of_a_32_bit_product_are_not_called_repeats():
    (program,) = profile_of(
        compiled(MATMUL.replace("bf16", "f32"), grid=(2, 1)), Mode.ROOFLINE
    ).summary.programs
    assert "in pieces" in program.findings[0].text
    assert Cause.REPEATED not in [each.cause for each in program.findings]
