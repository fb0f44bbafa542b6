"""The manual's snippets run as shown, and its links lead somewhere.

Run as a script, by `make generated`, this file rewrites the output that the pages show.
"""

import contextlib
import re
import tempfile

import pytest
from support.snippets import FENCE, PAGES, ROOT, lacking, run_page

from tkc.base.diagnostics import KernelError
from tkc.tools.cli import COMMANDS

SLOW = "training.md", "profiler.md", "debugging.md", "testing.md"


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW)) for page in PAGES],
)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
    if any("torch" in lacking(text) for _, text in FENCE.findall(page.read_text(encoding="utf-8"))):
        pytest.skip("the blocks that need torch were left out, and the others passed")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", FENCE.sub("", page.read_text(encoding="utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "sh\ntkc run missing.tk",
        "sh\nmake nothing",
        "console\n$ echo 1.0 us\n2.0 us",
        "console\n$ echo one\ntwo",
        "python\nassert False",
        "\nkernel k(x: f32[1]) -> (y: f32[1]) { y = z }",
    ],
)
def test_a_wrong_snippet_fails(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises((AssertionError, KernelError)):
        run_page(tmp_path / "page.md")


def test_every_command_is_in_the_manual():
    listed = re.findall(r"(?m)^\| `tkc (\w+)", (ROOT / "docs/commands.md").read_text(encoding="utf-8"))
    assert listed == list(COMMANDS)


if __name__ == "__main__":
    for each in PAGES:
        print(f"running {each.name}", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_page(each, refresh=True)
