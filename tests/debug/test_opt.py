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
from support.snippets import register_package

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
    register_package(tmp_path, project)  # So that the test also runs from a bare checkout.
    rest = list(PASSES)[list(PASSES).index("plan") + 1 :]
    result = subprocess.run(
        [sys.executable, "-m", "xdsl.tools.xdsl_opt", "-p", ",".join(rest)],
        input=steps["plan"]["ir"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == steps["check"]["ir"].strip(), result.stderr


@pytest.mark.parametrize("level", ["plan", "partition", "tile", "bufferize", "check"])
def test_run_profile_and_compile_take_ir(level, steps, source, tmp_path):
    (ir := tmp_path / "part.mlir").write_text(steps[level]["ir"])
    whole, run, profile = (
        tkc(*each, "--json").json for each in (("run", source), ("run", ir), ("profile", ir))
    )
    assert run["modelled_us"] == profile["modelled_us"] == whole["modelled_us"]
    assert run["relative_error"] < 0.01
    assert (profile["floor"] is None) == (level not in ("plan", "partition"))
    assert "floor" in tkc("profile", ir, "--html", tmp_path / "page.html").out
    for name, file in (("ours", ir), ("whole", source)):
        tkc("compile", file, "-o", tmp_path / name)
    assert (tmp_path / "ours/manifest.json").read_text() == (tmp_path / "whole/manifest.json").read_text()
    assert "--target applies to source" in tkc("run", ir, "--target", "p150", status=2).err


def test_ir_that_would_hang_is_not_compiled(steps, tmp_path):
    (ir := tmp_path / "bad.mlir").write_text(re.sub(r" *cb\.push .*\n", "", steps["check"]["ir"], count=1))
    assert "bad.mlir:" in tkc("compile", ir, "-o", tmp_path / "out", status=1).err
    assert not (tmp_path / "out").exists()


FOREIGN = '''
from dataclasses import dataclass
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from tkc.dialects import tile

@dataclass(frozen=True)
class Meddle(ModulePass):
    """Does as it is told."""
    name = "meddle"
    how: str = "nothing"

    def apply(self, ctx, module):
        assert self.how != "crash", "as asked"
        if self.how == "spoil":
            tile.kernel_of(module).tensors["w"].detach()

UNIVERSE = Universe(all_passes={"meddle": lambda: Meddle})
'''


def test_another_package_s_pass_is_found_listed_and_blamed(source, tmp_path, monkeypatch):
    (tmp_path / "foreign.py").write_text(FOREIGN)
    register_package(
        tmp_path, {"name": "foreign", "entry-points": {"xdsl.universe": {"f": "foreign:UNIVERSE"}}}
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert re.search(r"meddle +\+ +Does as it is told\.\n +options: how", tkc("opt", "--list-passes").out)
    assert "tile.stage" in tkc("opt", source, "-p", "meddle,partition").out
    tkc("opt", source, "-p", "meddle", "--html", tmp_path / "page.html")
    assert "did you mean `meddle`" in tkc("opt", source, "-p", "medle", status=2).err
    crash = tkc("opt", source, "-p", "meddle{how=crash}", status=1).err
    assert "as asked, at " in crash and "foreign.py:" in crash and "bug in tkc" not in crash
    assert "no tensor @w" in tkc("opt", source, "-p", "meddle{how=spoil},partition", status=1).err
    assert "first bad pass is `meddle`" in tkc("bisect", source, "-p", "meddle{how=spoil}", status=1).out
