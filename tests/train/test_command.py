"""`tkc train`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tkc.tools.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "dim M = 32\nkernel k(x: bf16[M, 32], w: bf16[32, 32]) -> (y: bf16[M, 32]) { y = silu(x @ w) }"
    Path("k.tk").write_text(text)

    def run(words, file="k.tk"):
        status = main(["train", str(file), "--grid", "1x1", "--backend", "numpy", *words.split()])
        return status, *capsys.readouterr()

    return run


def test_the_smallest_budget_that_the_error_gives_is_met_and_no_less(train):
    status, _, message = train("--layers 3 --dram-budget 1K")
    smallest = int(re.search(r"the smallest budget that can be met is (\d+) bytes", message)[1])
    assert (status, train(f"--layers 3 --dram-budget {smallest - 1}")[0]) == (1, 1)
    table = train(f"--layers 3 --dram-budget {smallest}")[1].splitlines()
    assert table[2].split()[:5] == ["layer", "kernel", "keep", "recompute", "offload"]
    assert table[3].split()[:5] == ["0", "k", "-", "x_w", "x"]


def test_it_trains_on_files_and_saves_the_parameters(train):
    x, w = np.random.default_rng(0).normal(size=(7, 32)), np.eye(32)
    for name, array in {"x": x, "w": w, "t": np.zeros((7, 32))}.items():
        np.save(name, array)
    files = "--in x=x.npy --in 0.w=w.npy --in target=t.npy --out 0.w=new.npy"
    report = json.loads(train(f"{files} --optimiser {EXAMPLES}/adamw.tk --set lr=0.01 --steps 3 --json")[1])
    assert report["dims"] == {"M": 7}
    assert report["losses"][0] == pytest.approx(np.mean((x / (1 + np.exp(-x))) ** 2), rel=1e-2)
    assert report["losses"][2] < report["losses"][1] < report["losses"][0]
    assert np.abs(np.load("new.npy") - w).max() == pytest.approx(0.03, rel=0.05)
    assert (
        sum(size for key, size in report["peak"].items() if key.endswith("_bytes"))
        == report["dram_peak_bytes"]
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--layers 0", 2, "from 1 to 256 layers"),
        ("--dram-budget lots", 2, "expected a size"),
        ("--host-bandwidth nan", 2, "expected GB/s"),
        ("--out 0.w=w.npy", 2, "no step would run"),
        ("--steps 1 --out 1.w=w.npy", 1, "did you mean `0.w`"),
        ("--set lr=1", 1, "no scalar `lr`"),
        ("--wrt x", 1, "their parameters are: w"),
    ],
)
def test_mistakes(train, words, status, message):
    found, output, log = train(words)
    assert (found, output) == (status, "")
    assert message in log


def test_a_layer_whose_output_does_not_fit_the_next_is_refused(train):
    status, _, log = train("--layers 2", EXAMPLES / "mlp.tk")
    assert status == 1
    assert "`y` is bf16[256, 128], so it cannot be the next layer's `x`" in log
