"""`tkc doctor` through tt-metal."""

import os

import pytest
from support.command import tkc

from tkc.runtime.driver import Options, prepare, read_source
from tkc.tools.doctor import selftests, worker

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

MODE = os.environ.get("TKC_RIG_MODE")

if MODE == "build-only":

    def test_a_chip_that_runs_nothing_is_found_out():
        report = tkc("doctor", "--only", "launch", "--json", status=1).json
        assert (report["device"]["status"], report["tests"]["launch"]["status"]) == ("ok", "wrong")


if MODE == "ttsim":

    def test_every_feature_works_and_no_time_is_called_measured():
        report = tkc("doctor", "--json", "--seconds", 300).json
        assert {name: each["status"] for name, each in report["tests"].items()} == {
            name: "skipped" if each.is_timed else "ok" for name, each in selftests.SELF_TESTS.items()
        }
        assert report["versions"]["SFPI"] and report["versions"]["ttnn"]

    @pytest.mark.parametrize("name", [name for name, each in selftests.SELF_TESTS.items() if each.is_timed])
    def test_the_timed_kernels_at_a_small_size(name, monkeypatch):
        def small(name, target, grid):
            options = Options(kernel=name, defines={"SIDE": 64}, target=target, grid=(2, 1))
            return prepare(read_source(selftests.SOURCE), options)

        monkeypatch.setattr(worker, "job_of", small)
        monkeypatch.setattr("tkc.runtime.measure.NOT_A_CARD", {})
        found = worker.answer(name)
        assert found["status"] == "ok" and found["measured_us"] > 0 and found["modelled_us"] > 0
