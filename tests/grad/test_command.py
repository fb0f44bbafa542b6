"""`tkc grad`: what it prints, and what it refuses."""

from pathlib import Path

import pytest

from tkc.tools.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_source_is_readable_and_runs_like_any_other(capsys, tmp_path):
    assert (
        main(["grad", str(EXAMPLES / "swiglu.tk"), "--wrt", "w2", "-D", "M=33", "-D", "D=20", "-D", "H=40"])
        == 0
    )
    text = capsys.readouterr().out
    assert text == (
        "dim M = 33, D = 20, H = 40\n\n"
        "kernel swiglu_backward(x: bf16[M, D], w1: bf16[D, H], w3: bf16[D, H], w2: bf16[H, D], "
        "d_y: bf16[M, D])\n"
        "        -> (d_w2: bf16[H, D]) {\n"
        "    h = silu(x @ w1) * (x @ w3)\n"
        "    d_w2 = h.mT @ d_y\n"
        "}\n"
    )
    (tmp_path / "backward.tk").write_text(text)
    assert main(["run", str(tmp_path / "backward.tk"), "--grid", "1x1"]) == 0
    assert float(capsys.readouterr().out.split("relative error ")[1].split()[0]) < 1e-2


@pytest.mark.parametrize(
    ("words", "message", "line"),
    [
        ("cross_entropy.tk --wrt labels", "`labels` holds whole numbers", "labels: i32"),
        ("swiglu.tk --wrt w11", "has no input `w11`", "did you mean `w1`"),
    ],
)
def test_what_has_no_gradient_is_an_error_at_its_line(capsys, words, message, line):
    file, *options = words.split()
    assert main(["grad", str(EXAMPLES / file), *options]) == 1
    first, second, *_ = capsys.readouterr().err.splitlines()
    assert message in first
    assert line in second
