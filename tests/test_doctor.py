"""`tkc doctor` tries what it says, and notices a device that is wrong, stuck or missing."""

import re
import sys
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from support.command import tkc

from tkc.dialects.text import print_ir
from tkc.runtime.driver import read_source
from tkc.runtime.execution import Executable
from tkc.runtime.measure import NOT_A_CARD
from tkc.tools.doctor import versions, worker
from tkc.tools.doctor.selftests import SELF_TESTS, SOURCE, first_fault, job_of

SIGNS = {
    "launch": "noc.write",
    "cores": "program @y .*8x8",
    "products": "dst.matmul .*flipped",
    "block_floats": "cb.buffer .* bfp4",
    "packer_products": r"(?s)dst.accumulate.*dst.matmul.*dst.pack d0 -> @c\[0\]",
    "packer_sums": r"dst.pack d0 -> @\w+\[0\] .*sum",
    "functions": "tile.map exp",
    "lanes": "(?s)dst.fold.*dst.take_rows",
    "words": "(?s)direct.*flipped",
    "specials": "(?s)flipped.*tile.map add",
    "multicast": "(?s)count 2 linked.*thread writer.*count 2 linked",
    "unlinked": "(?s)count 2\n.*thread writer.*count 2\n",
    "streams": "semaphore.increment",
    "l1_tensors": "tile.tensor @x .* shards",
    "row_major": "tile.tensor @y .* row_major",
    "gathers": "(?s)(?=.*noc.gather [^\n]* in @)(?=.*noc.gather [^\n]* through @)",
}
"""What the IR of each must hold, if it is to try its feature."""
DEVICE = {
    "status": "ok",
    "arch": "wormhole",
    "grid": [8, 8],
    "dram_banks": 12,
    "l1_bytes": 9,
    "target": "n150",
}


@cache
def executable(name):
    return Executable(job_of(name, "n150"))


def on_sim(name):
    return lambda inputs: executable(name).run("sim", inputs, {}).results


def test_every_kernel_is_listed():
    assert list(read_source(SOURCE).kernels) == list(SELF_TESTS)
    assert list(SIGNS) == [name for name, each in SELF_TESTS.items() if not each.is_timed]


@pytest.mark.parametrize("name", SIGNS)
def test_a_self_test_uses_its_feature_and_passes_on_a_good_chip(name):
    assert re.search(SIGNS[name], print_ir(executable(name).compiled.module))
    assert first_fault(executable(name).job, on_sim(name), 0) == (2, None)


@pytest.mark.parametrize("spoil", [lambda x: x + 1, lambda x: np.nan])
@pytest.mark.parametrize("name", ["packer_sums", "functions"])
def test_one_wrong_element_in_a_later_launch_is_found(name, spoil):
    launches = []

    def run(inputs):
        launches.append(results := on_sim(name)(inputs))
        if len(launches) == 3:
            results["y"][7, 0] = spoil(results["y"][7, 0])
        return results

    assert re.match(r"1 of .* wrong in launch 3: y\[7, 0\] is", first_fault(executable(name).job, run, 30)[1])


def test_a_nan_that_becomes_infinite_is_found():
    def run(inputs):
        return {name: np.where(np.isnan(x), np.inf, x) for name, x in on_sim("specials")(inputs).items()}

    assert "is inf and should be nan" in first_fault(executable("specials").job, run, 0)[1]


def test_a_result_left_from_the_launch_before_is_found():
    first = cache(list)

    def run(inputs):
        first().append(on_sim("launch")(inputs))
        return first()[0]

    assert "in launch 2" in first_fault(executable("launch").job, run, 0)[1]


@pytest.mark.skipif(find_spec("ttnn") is not None, reason="ttnn is installed")
def test_without_ttnn_it_gives_the_versions_and_what_to_install():
    text = tkc("doctor", status=1).out
    assert re.search(r"(?m)^ttnn +not found", text) and f" {np.__version__}\n" in text
    assert "pip install ttnn" in text and "no self-test was run" in text


@pytest.mark.parametrize(
    ("opening", "seconds", "status", "words"),
    [
        ("raise RuntimeError('No chips detected')", 60, "error", "its driver tt-kmd"),
        ("print('last words', flush=True); os.abort()", 60, "crashed", "| last words"),
        ("time.sleep(60)", 1, "hung", "no answer in 1 s"),
    ],
)
def test_a_device_that_does_not_open(opening, seconds, status, words, tmp_path, monkeypatch):
    stand_in = "import os, time\nMeshDevice = type('Mesh', (), {})\nGetDefaultDevice = lambda: None\n"
    (tmp_path / "ttnn.py").write_text(f"{stand_in}def open_device(device_id): {opening}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.chdir(tmp_path)
    asked, ask = [], worker.ask
    monkeypatch.setattr(worker, "ask", lambda *question: asked.append(ask(*question)) or asked[-1])
    assert words in tkc("doctor", "--seconds", seconds, status=1).out
    assert [each["status"] for each in asked] == [status]


@pytest.fixture
def card(monkeypatch):
    """The answers of a card, by question. Every other self-test passes."""
    answers = {"device": DEVICE}
    monkeypatch.setattr(worker, "ask", lambda name, _: answers.get(name, {"status": "ok", "launches": 2}))
    for name in NOT_A_CARD:
        monkeypatch.delenv(name, raising=False)
    return answers


def test_a_card_s_times_stand_beside_the_model_s(card, monkeypatch, tmp_path):
    (tmp_path / "chip").mkdir()
    (tmp_path / "chip/tt_card_type").write_text("n150\n")
    monkeypatch.setattr(versions, "_CHIPS", tmp_path)
    card["time_dram"] = {"status": "ok", "measured_us": 450.0, "modelled_us": 360.0}
    text = tkc("doctor").out
    assert re.search(r"time_dram +450 us +360 us +1\.25", text) and text.endswith("\n21 ok\n")
    assert "n150, firmware unknown" in text
    monkeypatch.setenv("TT_METAL_SIMULATOR", "any")
    assert tkc("doctor", "--json").json["tests"]["time_dram"]["status"] == "skipped"


def test_a_fault_comes_with_its_workaround(card):
    card["packer_sums"] = {"status": "wrong", "fault": "3 of 96 wrong"}
    text = tkc("doctor", status=1).out
    assert "packer_sums: 3 of 96 wrong" in text and "--disable-pass l1-accumulate" in text
    assert "20 ok, 1 wrong" in text


def test_a_hang_ends_the_run_only_if_the_card_stays_stuck(card):
    def statuses():
        tests = tkc("doctor", "--only", "multicast,streams", "--json", status=1).json["tests"]
        return [each["status"] for each in tests.values()]

    card["multicast"] = {"status": "hung", "fault": "no answer"}
    assert statuses() == ["hung", "ok"]
    card["launch"] = card["multicast"]
    assert statuses() == ["hung", "not run"]


def test_an_unknown_test_is_refused():
    assert "did you mean `multicast`" in tkc("doctor", "--only", "multicats", status=2).err
