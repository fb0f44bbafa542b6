"""Which of a user's schedules applies, and what is said about one that cannot."""

import pytest
from acceptance.case import Case, example

from tkc.base.diagnostics import KernelError, Span
from tkc.base.schedule import Key, Kind, read_schedules, select_schedule, write_schedule

EVERY_STATEMENT = """schedule k version 1 {
    place a = dram, b = l1, c = shards 2x3 on 4x5
    layout v = flat
    split total = 4
    fuse e
    spill h
    stage h {
        grid 4x2
        spread (B, M) over x, N over y
        deal band
        block M = 2, N = 3
        subblock 1x4
        fidelity HiFi2
        dst bf16
        keep a
        recompute b
        mover a = writer
        depth a = 3
        strips h = 2
        assist h = 1
        sender a = diagonal
        batch a = 4
        linked a = false
    }
}
"""


def read(text):
    return read_schedules(text, Span("plan.tks", 1, 1))


def test_every_statement_prints_as_it_was_read():
    (block,) = read(EVERY_STATEMENT)
    assert write_schedule(block.schedule, "k") == EVERY_STATEMENT


@pytest.mark.parametrize(("target", "rows", "size"), [("n150", 64, 1), ("p150", 64, 2), ("p150", 32, 3)])
def test_the_last_block_that_applies_wins(target, rows, size):
    blocks = read(
        """schedule k { block M = 1 }
        schedule k for p150 { block M = 2 }
        schedule k where M = 32 { block M = 3 }
        schedule other { block M = 4 }"""
    )
    assert select_schedule(blocks, "k", target, {"M": rows}).answers == {Key("", Kind.BLOCK, "M"): size}


@pytest.mark.parametrize(
    ("pins", "words"),
    [
        ("blok M = 2", "did you mean `block`"),
        ("block Q = 2", "there is no loop `Q`"),
        ("block M = 0", "a whole number from 1"),
        ("block M = 1; block M = 2", "contradicts an earlier line"),
        ("keep hh", "did you mean `h`"),
        ("stage z { block M = 1 }", "there is no stage `z`"),
        ("stage y { spill h }", "is about the whole kernel"),
        ("spread H over all; fuse h", "there is no parallel loop `H`"),
        ("grid 9x9", "n150 has no 9x9 grid"),
        ("block M = 16, H = 16, D = 32; grid 1x1; spill h; place h = dram", "bytes of L1 on each core"),
    ],
)
def test_a_bad_schedule_is_refused_at_its_line(pins, words):
    case = example("swiglu").sized(M=512, D=1024, H=512).pinning(pins)
    with pytest.raises(KernelError) as refusal:
        _ = case.module
    assert words in str(refusal.value)
    assert refusal.value.diagnostics[0].span.line == len(case.text.splitlines()) + 2


def test_a_later_version_is_refused():
    with pytest.raises(KernelError, match="version 2"):
        read("schedule k version 2 { }")


@pytest.mark.parametrize(
    ("body", "pins", "words"),
    [
        ("d = exp(x); y = where(d == max(d), 1, 0)", "fuse d", "compared with its own maximum"),
        ("q = cast(x, bfp8); y = q @ x", "fuse q", "`q` cannot be fused"),
        ("t = exp(x); y = t[cast(x[0] > 0, i32)]", "fuse t", "so it must be spilled"),
        ("r = x; for n in 99 { e = exp(r); r = r / e }; y = r", "spill e", "inside a loop"),
    ],
)
def test_a_cut_that_cannot_be_obeyed_is_refused(body, pins, words):
    case = Case(f"kernel k(x: f32[32, 32]) -> (y: f32[32, 32]) {{ {body} }}", None).pinning(pins)
    with pytest.raises(KernelError, match=words) as refusal:
        _ = case.module
    assert refusal.value.diagnostics[0].span.line == 2
