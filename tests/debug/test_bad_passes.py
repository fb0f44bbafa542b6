"""A pass is spoilt in each of the ways that can be told apart, and the tools must blame it."""

import re
import shlex
import tempfile
from pathlib import Path

import pytest
from support.command import tkc

from tkc.dialects import cb, dst, noc, tile
from tkc.dialects.attributes import CountAttr, SymbolAttr, WordAttr
from tkc.dialects.base import ops_in
from tkc.passes.base import erase
from tkc.passes.pipeline import PASSES


def crash(module):
    raise RuntimeError("planted")


def misname(module):
    ops_in(module, cb.PushOp)[0].buffer = SymbolAttr("nowhere")


def drop_a_barrier(module):
    erase(ops_in(module, noc.ReadBarrierOp)[0])


def bloat(module):
    ops_in(module, cb.BufferOp)[0].tiles = CountAttr(702)


def change_the_function(module):
    next(op for op in ops_in(module, tile.MapOp) if op.function.name == "relu").function_name = WordAttr(
        "abs"
    )


def drop_the_packers_relu(module):
    for op in ops_in(module, dst.PackOp):
        op.rectified = None


@pytest.fixture
def plant(monkeypatch, tmp_path):
    def plant(name, spoil):
        apply = PASSES[name].apply
        monkeypatch.setattr(PASSES[name], "apply", lambda *given: (apply(*given), spoil(given[-1])))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return plant


def test_a_sound_pipeline_has_no_bad_pass(source):
    report = tkc("bisect", source, "--json").json
    assert report["pass"] is None
    assert [each["name"] for each in report["good_passes"]] == list(PASSES)[:-1]


@pytest.mark.parametrize(
    ("name", "spoil", "fault"),
    [
        ("partition", crash, "crash"),
        ("multicast", misname, "invalid"),
        ("batch-multicast", drop_a_barrier, "unsafe"),
        ("double-buffer", bloat, "too_big"),
        ("l1-accumulate", change_the_function, "changed"),
        ("split-threads", drop_the_packers_relu, "changed"),
    ],
)
def test_bisect_names_the_pass_and_the_fault(source, plant, name, spoil, fault):
    plant(name, spoil)
    report = tkc("bisect", source, "--json", status=1).json
    assert (report["pass"], report["fault"]) == (name, fault)


def test_only_verify_each_runs_the_ir(source, plant):
    plant("precision", change_the_function)
    tkc("opt", source)
    result = tkc("opt", source, "--verify-each", "--print-after-all", status=1)
    assert "the first bad pass is `precision`: the results change" in result.err
    assert re.findall(r"// IR after (\S+)", result.out)[-1] == "precision"


@pytest.mark.parametrize("command", ["opt", "check"])
def test_an_internal_error_writes_a_reproducer_that_fails_again(source, plant, monkeypatch, command):
    plant("multicast", crash)
    err = tkc(command, source, status=1).err
    assert "the pass `multicast` raised RuntimeError: planted" in err and "Traceback" not in err
    text = Path(re.search(r"reproducer (\S+)", err)[1]).read_text()
    replay = shlex.split(re.search(r"// Replay: tkc (.*)", text)[1])
    assert "RuntimeError: planted" in tkc(*replay, status=1).err
    monkeypatch.undo()
    assert "noc.multicast" in tkc(*replay).out
