"""What the manual of release 0.1.0 showed still works. Today's manual may change, and these may not."""

import inspect
import shlex

import numpy as np
import pytest
from support.command import tkc as command
from support.snippets import ROOT

import tkc
from tkc.backends.tensix.standalone import standalone_launcher
from tkc.tools.cli import _parse

SHARED = """--kernel k -D M=1 --target n300 --grid 8x7 --precision exact --schedule s.tks --l1-budget 512K
    --json --disable-pass multicast --disable-pass batch-multicast --disable-pass l1-accumulate
    --disable-pass double-buffer"""
DATA = "--in x=x.npy --set a=2 --seed 3"
COMMAND_LINES = [
    *(f"run k.tk {SHARED} {DATA} --out y=y.npy --backend {each}" for each in ("sim", "numpy", "ttnn")),
    *(f"check k.tk {SHARED} --target {each}" for each in ("n150", "p100", "p150")),
    *(f"plan k.tk {SHARED} --precision {each}" for each in ("fast --top 4", "default --dot")),
    f"compile k.tk {SHARED} -o out --check",
    f"profile k.tk {SHARED} --html p.html --trace t.json --mode roofline --backend ttnn",
    f"opt - {SHARED} -p a,b --stop-after b --print-after-all --diff --remarks --time-passes --verify-each",
    "opt --list-passes --html p.html --locations --split-input-file",
    f"bisect k.tk {SHARED} {DATA} --tolerance 0.1",
    "fuzz --examples 5 --seed 1 --seconds 9 --backend ttnn --deep-every 3 --keep-going --replay f.tk",
    "grad k.tk --wrt w1,w2",
    f"train k.tk {SHARED} {DATA} --layers 3 --loss l.tk --optimiser o.tk --wrt a,b --dram-budget 8G",
    "train k.tk --steps 2 --host-bandwidth measure --backend ttnn --out 0.w1=w.npy",
]
FIGURES = {"modelled_us", "dram_read_bytes", "dram_write_bytes", "noc_bytes", "multicasts", "cores"}
FIGURES |= {"l1_peak_bytes", "ok", "warnings", "kernel", "dims", "target"}
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("line", COMMAND_LINES, ids=lambda line: line.split()[0])
def test_a_command_takes_its_options(line):
    assert _parse(shlex.split(line)).command == line.split()[0]


def test_the_json_keys():
    words = EXAMPLES / "matmul.tk", *["-D", "M=32", "-D", "K=32", "-D", "N=32", "--grid", "1x1", "--json"]
    run = command("run", *words).json
    assert run.keys() >= FIGURES | {"backend", "seed", "random_scalars", "relative_error", "outputs"}
    assert run["outputs"]["c"].keys() >= {"shape", "relative_error"}
    assert command("profile", *words).json.keys() >= FIGURES
    (failure,) = command("check", *words, "-D", "Q=1", status=1).json["errors"]
    assert failure.keys() >= {"message", "help", "notes"}


def test_the_python_names(tmp_path):
    (tmp_path / "s.tks").write_text("schedule matmul version 1 for n300 where M = 5 { block K = 1 }")
    matmul = tkc.load(
        EXAMPLES / "matmul.tk",
        kernel="matmul",
        dims={"M": 5},
        backend="sim",
        target="n300",
        grid=(1, 1),
        precision="fast",
        schedule=tmp_path / "s.tks",
        disable_passes=["multicast"],
        l1_budget=500_000,
    )
    a, b = np.ones((5, 70)), np.ones((70, 3))
    c = matmul(a, b=b)
    assert isinstance(matmul, tkc.Kernel) and isinstance(tkc.__version__, str) and (c == 70).all()
    assert matmul(a, -b, backend="numpy", target="n300", out=c) is c and (c == -70).all()
    with pytest.raises(tkc.KernelError, match="it looks transposed"):
        matmul(a, b.T)


def test_the_members_of_a_stack():
    block = tkc.load(EXAMPLES / "training/block.tk", dims={"M": 32}, grid=(1, 1), backend="numpy")
    loss, weights = (
        tkc.load(EXAMPLES / "training/squared_error.tk"),
        dict.fromkeys(("w1", "w3", "w2"), np.eye(32)),
    )
    stack = tkc.Stack([block], [weights], loss=loss, optimiser=None, dram_budget=None)
    assert stack.step(np.ones((32, 32)), target=np.zeros((32, 32))) > 0
    assert stack.parameters[0].keys() == stack.gradients[0].keys() == weights.keys()
    assert stack.plan["dram_peak_bytes"] and "block" in str(stack) and callable(stack)


def test_the_standalone_launcher_s_calls():
    names = {"__name__": "launch", "__file__": "launch.py"}
    exec(standalone_launcher(), names)
    launcher = names["Launcher"]
    assert issubclass(names["LaunchError"], Exception)
    inspect.signature(launcher.from_directory).bind()
    inspect.signature(launcher.from_directory).bind("folder")
    inspect.signature(launcher.run).bind(launcher, arrays={}, scalars=None, device=None)
    inspect.signature(launcher.launch).bind(launcher, tensors={}, scalars=None, device=None)
