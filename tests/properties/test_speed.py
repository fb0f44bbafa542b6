"""The fuzzer of speed draws valid large kernels, and finds, shrinks and reports a cliff."""

import math

from support.command import tkc

from tkc.dialects import tile
from tkc.dialects.base import ops_in
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.fuzz import speed
from tkc.tools.fuzz.large import Recipe
from tkc.tools.fuzz.speed import Speed, measure, shrink, spread


def test_every_kernel_is_valid_and_large_and_every_op_is_drawn():
    drawn = set()
    for number in range(60):
        kernel = tile.kernel_of(prepare(parse(Recipe.draw(1, number).text, "case.tk"), Options()).module)
        assert math.prod(kernel.tensors["x0"].type.data.shape) > 1_000_000
        drawn |= set(map(type, ops_in(kernel, tile.MathOp | tile.LoopOp)))
    assert drawn >= {tile.MatmulOp, tile.ReduceOp, tile.GatherOp, tile.InsertOp, tile.ViewOp, tile.LoopOp}


def test_a_refusal_is_a_fault():
    refused = measure("kernel main(x: f32[100000, 100000]) -> (y: f32[]) { y = sum(x) }")
    assert refused.fault(20) == "refused" and "GiB" in str(refused)
    assert spread([refused, Speed(3, 2)])["within_20"] == 1


def test_a_time_under_the_floor_and_a_slow_compile_are_faults():
    faults = [each.fault(20) for each in (Speed(1, 2), Speed(2, 1, 16), Speed(21, 1), Speed(2, 1))]
    assert faults == ["under its floor", "slow to compile", "far above its floor", ""]


def test_a_cliff_shrinks_to_the_step_that_causes_it(monkeypatch):
    monkeypatch.setattr(speed, "measure", lambda text: Speed(99 if " @ " in text else 1, 1))
    recipes = (Recipe.draw(1, number) for number in range(60))
    recipe = next(each for each in recipes if len(each.steps) > 3 and " @ " in each.text)
    least, _ = shrink(recipe, Speed(99, 1), 20)
    assert len(least.steps) == 1 and " @ " in least.text


def test_the_command_writes_a_kernel_that_compiles(tmp_path):
    done = tkc(
        "fuzz",
        "--speed",
        "--examples=1",
        "--seed=1",
        "--over=1",
        "--keep-going",
        "-o",
        tmp_path,
        "--json",
        status=1,
    )
    (failure,) = done.json["failures"]
    assert done.json["median"] > 1 and "far above its floor" in failure["summary"]
    assert prepare(parse((tmp_path / "speed-1-0.tk").read_text(), "case.tk"), Options()).name == "main"
