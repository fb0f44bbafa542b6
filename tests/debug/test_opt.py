"""`tkc opt`, flag by flag."""

import io
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.browser import open_page
from support.command import tkc

from tkc.passes.pipeline import OPTIONAL, PASSES


@pytest.fixture(scope="module")
def steps(source):
    return {each["name"]: each for each in tkc("opt", source, "--print-after-all", "--json").json["passes"]}


def test_every_pass_is_listed_with_a_summary():
    rows = tkc("opt", "--list-passes", "--json").json["passes"]
    assert [row["name"] for row in rows] == list(PASSES)
    assert {row["name"] for row in rows if row["optional"]} == set(OPTIONAL)
    assert all(row["summary"].endswith(".") and not row["summary"].startswith("`") for row in rows)


def test_the_ir_after_any_pass_can_be_taken_to_the_end(steps, tmp_path):
    assert list(steps) == list(PASSES)
    for ir, name in {step["ir"]: name for name, step in steps.items()}.items():
        (tmp_path / "part.mlir").write_text(ir)
        assert tkc("opt", tmp_path / "part.mlir").out == steps["check"]["ir"], name


def test_a_pipeline_with_options_reads_standard_input(steps, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(steps["bufferize"]["ir"].encode())))
    result = tkc("opt", "-", "-p", "multicast,double-buffer{depth=3}")
    assert "noc.multicast 1 of @w" in result.out and "cb.buffer @w of 6 bf16" in result.out
    assert not result.err


def test_a_diff_shows_only_what_changed(source):
    out = tkc("opt", source, "--diff", "--stop-after", "double-buffer").out
    last = out.partition("// IR after double-buffer\n")[2]
    assert "\n+      cb.buffer @w of 4 bf16\n" in last and "dst.matmul" not in last
    assert "// IR after split-reductions: no change" in out and "split-threads" not in out


def test_every_optimisation_says_why(source):
    result = tkc("opt", source, "--remarks", "--time-passes")
    assert set(re.findall(r"remark \((.*?)\)", result.err)) >= set(OPTIONAL)
    assert "remark (multicast): `w` is read once for each row of 2 cores" in result.err
    assert "remark (multicast): `x` is not multicast: no two cores need the same block" in result.err
    assert f"{source}:3:11: remark (l1-accumulate): the packer adds up `h` in L1" in result.err
    assert re.findall(r"ms +\d+% +(\S+)", result.err) == [*PASSES, "total"]
    assert "remark" not in result.out


def test_locations_survive_printing(source, tmp_path):
    (tmp_path / "placed.mlir").write_text(tkc("opt", source, "--locations", "--stop-after", "tile").out)
    assert f"{source}:3:11: remark (l1-accumulate)" in tkc("opt", tmp_path / "placed.mlir", "--remarks").err


def test_one_bad_part_does_not_stop_the_others(source, tmp_path):
    (tmp_path / "parts.tk").write_text(f"kernel oops(\n# -----\n{source.read_text()}")
    result = tkc("opt", tmp_path / "parts.tk", "--split-input-file", "-p", "partition", status=1)
    assert "error" in result.err and "tile.stage @y" in result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-p", "multicats"), "did you mean `multicast`"),
        (("-p", "tile{"), "is not a pipeline"),
        (("-p", "double-buffer{deep=2}"), "its options are: depth"),
        (("--stop-after", "nothing"), "is not among the passes"),
        (("-p", "partition,tile,bufferize"), "`bufferize` works on the IR after `assign-dst`"),
    ],
)
def test_a_bad_pipeline_is_the_command_line_s_fault(source, words, message):
    assert message in tkc("opt", source, *words, status=2).err


def test_a_pass_with_nothing_to_work_on_is_warned_of(source):
    assert (
        "warning: `multicast` works on the IR after `bufferize`" in tkc("opt", source, "-p", "multicast").err
    )


def test_the_page_in_a_browser(source, tmp_path):
    assert not tkc("opt", source, "--html", tmp_path / "passes.html").out
    with open_page(tmp_path / "passes.html") as page:
        assert page.texts("#passes span") == ["input", *PASSES]
        assert page.texts("#source .line") == source.read_text().splitlines()
        assert not page.texts("#injected")
        page.click(f"#passes button:nth-child({list(PASSES).index('multicast') + 1})")
        page.press("ArrowRight")
        assert page.text("#name") == "multicast"
        assert any("noc.multicast" in line for line in page.texts("#ir .added"))
        assert "w is read once for each row of 2 cores" in page.texts("#remarks p")
        page.click("#source .line:nth-child(3)")
        linked = "".join(page.texts("#ir .linked"))
        assert "dst.matmul" in linked and "noc.write" not in linked
        page.click("#files button:last-child")
        assert "matmul" in "".join(page.texts("#cpp .line"))


def test_stock_xdsl_opt_loads_the_dialects_and_passes(steps, tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    # This stands in for an installation, so that the test also runs from a bare checkout.
    (metadata := tmp_path / "tkc-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: tkc\nVersion: 0\n")
    entry = project["entry-points"]["xdsl.universe"]["tkc"]
    (metadata / "entry_points.txt").write_text(f"[xdsl.universe]\ntkc = {entry}\n")
    rest = list(PASSES)[list(PASSES).index("plan") + 1 :]
    result = subprocess.run(
        [sys.executable, "-m", "xdsl.tools.xdsl_opt", "-p", ",".join(rest)],
        input=steps["plan"]["ir"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == steps["check"]["ir"].strip(), result.stderr
