"""Runs each file's `RUN` line. `CHECK` lines match its output, and `ERR` lines its standard error."""

import re
import shlex
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import Options
from support.command import tkc

from tkc.passes.pipeline import PASSES

HERE = Path(__file__).parent
FILES = sorted(path for path in HERE.glob("*/*") if path.suffix in (".mlir", ".tk"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_file(path, tmp_path):
    text = path.read_text()
    must_fail, command = re.search(r"RUN: (not )?tkc (.*)", text).groups()
    result = tkc(*(path if word == "%s" else word for word in shlex.split(command)), status=bool(must_fail))
    outputs = {"CHECK": result.out, "ERR": result.err}
    prefixes = set(re.findall(r"(?://|#) (CHECK|ERR)\b", text))
    assert prefixes
    for prefix in prefixes:
        (tmp_path / prefix).write_text(outputs[prefix])
        options = Options(str(path), str(tmp_path / prefix), check_prefixes=[prefix])
        assert Matcher.from_opts(options).run() == 0, outputs[prefix]
    if must_fail:
        assert result.err.count(" error: ") == len(re.findall("ERR: .*error: ", text))


def test_every_pass_has_a_file():
    assert {path.stem for path in FILES if path.parent.name == "passes"} == set(PASSES)
