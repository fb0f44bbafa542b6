"""`tkc profile`, and the files that it writes."""

import json
from collections import defaultdict
from itertools import count, pairwise

import pytest
from support.browser import open_page
from support.command import tkc

from tkc.runtime.measure import NOT_A_CARD, seconds_per_launch

SOURCE = """\
kernel two(x: bf16[64, 64], w: bf16[64, 64]) -> (y: bf16[64, 64]) {
    h = exp(x @ w)  # </script><b id="injected">
    y = h @ w
}
schedule two { spill h; grid 2x2 }
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "two.tk"
    path.write_text(SOURCE)
    return path


def test_the_text_says_what_is_modelled_and_what_bounds_it(source):
    text = tkc("profile", source).out
    fields = [line.split()[0] for line in text.splitlines() if line.startswith("  ")]
    assert {"modelled", "floor", "L1", "DRAM", "traffic", "bound", "busiest", "stalled"} <= set(fields)
    assert "measured" not in text


def test_the_figures_are_those_of_a_run(source):
    profile, run = (tkc(command, source, "--json").json for command in ("profile", "run"))
    for key in ("modelled_us", "dram_read_bytes", "dram_write_bytes", "l1_peak_bytes", "multicasts", "cores"):
        assert profile[key] == run[key]
    assert profile["floor"]["us"] < tkc("profile", source, "--json", "--mode", "roofline").json["modelled_us"]


def test_the_trace_has_a_lane_for_each_thread_with_no_overlaps(source, tmp_path):
    summary = tkc("profile", source, "--json", "--trace", tmp_path / "trace.json").json
    events, lanes = json.loads((tmp_path / "trace.json").read_text())["traceEvents"], defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert set(lanes) <= {event["tid"] for event in events if event["ph"] == "M"}
    assert len(lanes) == 1 + 3 * summary["cores"]
    assert all(end <= start + 1e-9 for lane in lanes.values() for (_, end), (start, _) in pairwise(lane))
    assert max(end for lane in lanes.values() for _, end in lane) == pytest.approx(
        summary["modelled_us"], 0.01
    )


def test_the_page_in_a_browser(source, tmp_path):
    summary = tkc("profile", source, "--json", "--html", tmp_path / "page.html").json
    painted = """(() => {
        const canvas = document.querySelector(".lanes canvas");
        return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.join();
    })()"""
    with open_page(tmp_path / "page.html") as page:
        assert page.text("#kernel") == "two"
        assert page.texts("#figures b")[0] == f"{summary['modelled_us']:.4g}\N{NO-BREAK SPACE}µs"
        page.click("#programs button:first-child")
        assert page.text("#verdict h2") == f"Bound: {summary['programs'][0]['findings'][0]['cause']}"
        assert all(page.texts(f"#{part} svg > *") for part in ("chip", "roofline", "l1"))
        assert SOURCE.splitlines()[1].strip() in page.texts("#stalls .source")
        assert not page.texts("#injected")
        whole = page.evaluate(painted)
        page.click("#timeline button")
        assert page.evaluate(painted) != whole
        page.click("#programs button:last-child")
        assert "y" in page.texts("#traffic code")


@pytest.mark.parametrize("setting", NOT_A_CARD)
def test_a_simulator_s_time_is_not_passed_off_as_measured(source, monkeypatch, setting):
    for name in NOT_A_CARD:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(setting, "1")
    result = tkc("profile", source, "--backend", "ttnn", status=1)
    assert f"{setting} is set" in result.err and not result.out


def test_a_measurement_is_the_time_of_one_launch_among_many():
    launches = count()
    # Each launch takes 1 ms, and reading the clock counts as one more.
    assert seconds_per_launch(launches.__next__, list, lambda: next(launches) / 1000) == pytest.approx(
        1e-3, 0.01
    )


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (("--mode", "roofline", "--html", "out"), 2),
        (("--html", "out", "--trace", "out"), 2),
        (("--html", "out", "--trace", "missing/out"), 1),
    ],
)
def test_a_bad_request_writes_nothing(source, tmp_path, monkeypatch, words, status):
    monkeypatch.chdir(tmp_path)
    tkc("profile", source, *words, status=status)
    assert not list(tmp_path.iterdir())
