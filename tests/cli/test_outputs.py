"""No command loses a file of the user's, or leaves one of its own lying about."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.command import tkc

WRITERS = [
    "run k.tk --schedule pins --out y={}",
    "profile k.tk --schedule pins --html {}",
    "profile k.tk --schedule pins --trace {}",
    "opt k.tk --schedule pins --html {}",
    "train k.tk --loss pins --steps 1 --out 0.w={}",
    "train k.tk --optimiser pins --steps 1 --out 0.w={}",
    "compile k.tk --schedule pins -o {}",
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", WRITERS)
def test_no_output_replaces_a_source_or_a_schedule(line, folder):
    for name in ("pins", "other.tk", "other.tks"):
        Path(name).write_text("# mine\n")
    Path("soft").symlink_to("k.tk")
    Path("hard").hardlink_to("k.tk")
    Path("far").symlink_to("other.tk")
    Path("here").symlink_to(".", target_is_directory=True)
    before = contents()
    for name in (
        "k.tk",
        folder / "k.tk",
        "here/pins",
        "soft",
        "hard",
        "far",
        "pins",
        "other.tk",
        "other.tks",
    ):
        assert f"cannot write {name}" in tkc(*line.format(name).split(), status=1).err
    assert contents() == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_two_outputs_are_not_one_file(link):
    Path("a").write_text("old")
    link("a", "b")
    assert "the same file twice" in tkc("profile", "k.tk", "--html", "a", "--trace", "b", status=2).err


def test_the_tensors_that_are_not_given_are_named():
    np.save("x.npy", np.ones((3, 5)))
    line = ["run", "k.tk", "--backend", "numpy", "--in", "x=x.npy", "--seed", "4"]
    assert "not given, so at random from seed 4: n\n" in tkc(*line).out
    assert tkc(*line, "--json").json["random_tensors"] == ["n"]
    assert "at random from seed 0: x, n\n" in tkc("run", "k.tk", "--backend=numpy", "--out", "y=y.npy").out
    assert "at random from seed 0: n\n" in tkc("bisect", "k.tk", "--in", "x=x.npy", "-p", "plan").out


@pytest.mark.parametrize(("number", "status"), [("1e39", 1), ("1e999", 2)])
def test_a_scalar_does_not_overflow(number, status):
    assert "f32" in tkc("run", "k.tk", "--backend=numpy", "--set", f"alpha={number}", status=status).err


STOPPED_WHILE_WRITING = """
import os, pathlib, sys
from tkc.base.files import write_file, write_folder

def write_and_be_stopped(path, data, write=pathlib.Path.write_bytes):
    write(path, data)
    os.kill(os.getpid(), int(sys.argv[1]))

pathlib.Path.write_bytes = write_and_be_stopped
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize(
    "call", ["write_file('old', b'new')", *(f"write_folder(pathlib.Path('{d}'), dict(a='b'))" for d in ".d")]
)
def test_a_signal_leaves_nothing_behind(call, number):
    Path("old").write_text("old")
    before = contents()
    command = [sys.executable, "-c", STOPPED_WHILE_WRITING + call, str(int(number))]
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    assert subprocess.run(command, capture_output=True, preexec_fn=default).returncode == -number
    assert contents() == before and sorted(os.listdir()) == ["k.tk", "old"]
