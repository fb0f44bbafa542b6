"""With a bug in any one optimisation the property tests fail, and `tkc bisect` names that pass."""

import json
import re
import shlex
from functools import partial

import pytest
from properties import campaigns

from tkc.dialects import cb, noc
from tkc.dialects.attributes import CountAttr, ExprAttr
from tkc.dialects.base import ops_in
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.passes.block import l1_accumulate
from tkc.passes.device import batch_multicast, multicast
from tkc.passes.device.double_buffer import DoubleBuffer
from tkc.tools.cli import main
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import Failure, check
from tkc.tools.fuzz.runner import Campaign
from tkc.tools.fuzz.strategies import cases


def share_blocks_that_differ(patch):
    variables_of = multicast.variables_of
    patch(multicast, "variables_of", lambda op: variables_of(op) - {CORE_X, CORE_Y})


def send_one_tile_of_each_batch(patch):
    batch = batch_multicast._batch

    def bugged(loop, most):
        sends = ops_in(loop, noc.MulticastOp)
        batch(loop, most)
        for send in sends:
            send.tiles = CountAttr(1)

    patch(batch_multicast, "_batch", bugged)


def drop_the_last_term(patch):
    sum_in_l1 = l1_accumulate._sum_in_l1

    def bugged(loop, terms):
        loop.count = ExprAttr(loop.count.data - 1)
        sum_in_l1(loop, terms)

    patch(l1_accumulate, "_sum_in_l1", bugged)


def add_a_tile_instead_of_a_block(patch):
    def bugged(self, program):
        for buffer in cb.buffers_of(program).values():
            if buffer.depth is not None:
                buffer.tiles, buffer.depth = CountAttr(buffer.tiles.data + buffer.depth.data - 1), None

    patch(DoubleBuffer, "rewrite", bugged)


BUGS = {
    "multicast": share_blocks_that_differ,
    "batch-multicast": send_one_tile_of_each_batch,
    "l1-accumulate": drop_the_last_term,
    "double-buffer": add_a_tile_instead_of_a_block,
}


@pytest.fixture(autouse=True)
def no_plan_cache(monkeypatch):
    """A plan made by a bugged compiler must not reach other tests."""
    monkeypatch.setenv("TKC_CACHE_DIR", "")


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.slow
def test_the_properties_fail_and_bisect_names_the_pass(name, monkeypatch, tmp_path, capsys):
    BUGS[name](monkeypatch.setattr)
    ((case, _),) = campaigns.products(shrink_seconds=0).failures
    (file := tmp_path / "case.tk").write_text(case.text)
    assert main(["bisect", str(file), *case.flags, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["pass"] == name


def test_a_failure_shrinks_to_a_simple_case_that_has_it(monkeypatch):
    def fail_on_a_sum(case, *_):
        if " + " in case.text:
            raise Failure("sim", "the result is wrong")

    monkeypatch.setattr("tkc.tools.fuzz.runner.check", fail_on_a_sum)
    monkeypatch.setattr("tkc.tools.fuzz.strategies.fill_schedule", lambda *_: None)
    first, shrunk = (
        Campaign(examples=20, shrink_seconds=seconds).run(cases(product_every=1), seed=1).failures[0][0]
        for seconds in (0, 120)
    )
    assert " + " in shrunk.text and len(shrunk.text) < len(first.text)
    assert shrunk.text.count("\n    ") <= 3


@pytest.mark.slow
def test_the_command_writes_a_file_whose_commands_reproduce_the_failure(monkeypatch, tmp_path, capsys):
    with monkeypatch.context() as planted:
        drop_the_last_term(planted.setattr)
        planted.setattr("tkc.tools.fuzz.strategies.cases", partial(cases, product_every=1))
        assert (
            main(["fuzz", "--examples", "3", "--seed", "1", "--keep-going", "-o", str(tmp_path), "--json"])
            == 1
        )
        file = json.loads(capsys.readouterr().out)["failures"][0]["file"]
        text = (tmp_path / file).read_text()
        replay, bisect = (
            shlex.split(line)[1:] for line in re.findall(r"^# To .*?: (.+)", text, re.MULTILINE)
        )
        assert main(replay) == 1
        assert "after l1-accumulate" in capsys.readouterr().out
        assert main(bisect) == 1
        assert "the first bad pass is `l1-accumulate`" in capsys.readouterr().out
    assert not check(Case.from_file(text, file), every_pass=False).was_refused


def test_an_ordinary_kernel_is_not_replayed_as_a_case(tmp_path, capsys):
    (file := tmp_path / "own.tk").write_text("kernel own(x: f32[4]) -> (y: f32[4]) { y = x }\n")
    assert main(["fuzz", "--replay", str(file)]) != 0
    assert "`tkc run` compares your own kernel" in capsys.readouterr().err
