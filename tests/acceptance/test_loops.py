"""Rolled loops are right, and are compiled once however many rounds they have."""

import re

import numpy as np
import pytest
from acceptance.case import Case
from acceptance.loops import LOOPS, ROUNDS, SCANS, stencil
from engine.programs import deletions, refusal

from tkc.backends import numpy as numpy_backend
from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.dialects import dst, noc, semaphore, tile
from tkc.dialects.base import enclosing, ops_in
from tkc.dialects.text import parse_ir, print_ir
from tkc.runtime.driver import compile_job


@pytest.mark.parametrize("name", LOOPS)
def test_result_on_sim(name):
    case = LOOPS[name]
    inputs = case.inputs()
    case.check(inputs, simulate(case.module, inputs, {}, seed=1).outputs)


@pytest.mark.parametrize("case", [SCANS["back across columns"], SCANS["through tiles"], ROUNDS["an LSTM"]])
def test_the_ir_parses_and_runs_after_each_pass(case):
    inputs, texts = case.inputs(), []
    compile_job(case.job, lambda _, module: texts.append(print_ir(module)))
    for text in dict.fromkeys(texts):
        case.check(inputs, numpy_backend.run(parse_ir(text), inputs, {}))


@pytest.mark.parametrize("name", ["down rows", "up rows", "across columns", "back across columns"])
def test_a_scan_within_tiles_moves_only_whole_tiles(name):
    module = SCANS[name].module
    assert ops_in(module, dst.ScanRowsOp)
    assert not any(op.lanes is None for op in ops_in(module, noc.GatherOp))


@pytest.mark.slow
def test_a_thousand_rounds_are_as_many_ops_as_twenty():
    few, many = (tile.kernel_of(stencil(rounds).module) for rounds in (20, 1000))
    assert [program.times for program in many.programs] == [1, 1, 1]
    assert len(list(many.walk())) <= 1.5 * len(list(few.walk()))


@pytest.mark.slow
def test_no_signal_of_a_barrier_can_be_left_out():
    module = stencil(40).module.clone()
    signals = semaphore.WaitOp | semaphore.IncrementOp | semaphore.BroadcastOp
    verdicts = [refusal(module) for op in deletions(module) if isinstance(op, signals)]
    assert len(verdicts) >= 6 and all(verdicts)


def test_rounds_without_their_barrier_race():
    module = stencil(40).module.clone()
    for op in ops_in(module, semaphore.WaitOp | semaphore.IncrementOp | semaphore.BroadcastOp):
        op.detach()
    assert re.search("a race|before it is written", refusal(module))


def test_products_take_the_narrow_copy_of_a_value():
    kernel = tile.kernel_of(ROUNDS["products of the state with itself, an odd number of times"].module)
    assert [kernel.tensors[name].type.data.dtype for name in ("a", "a.operand")] == [DType.F32, DType.BF16]


def test_weights_are_read_once_for_all_rounds():
    reads = ops_in(ROUNDS["a recurrent vector"].module, noc.ReadOp)
    loops = {
        each.variable.data
        for op in reads
        if op.tensor.data.symbol == "w"
        for each in enclosing(op, tile.ForOp)
    }
    assert any(op.tensor.data.symbol == "w" for op in reads) and "t" not in loops


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ("loop t = local", "cannot be local: `.*` carries a value that is rearranged"),
        ("loop t = unrolled", "cannot be unrolled into over 256 copies"),
        ("loop tt = rolled", "there is no loop `tt`"),
    ],
)
def test_a_pin_is_obeyed_or_refused(pins, message):
    with pytest.raises(KernelError, match=message):
        _ = stencil(300).pinning(pins).module


@pytest.mark.parametrize(("size", "is_shared"), [(32, False), (128, True)])
def test_a_narrow_state_s_product_is_shared_if_it_is_long(size, is_shared):
    case = Case(
        f"""
        kernel markov(p: bf16[{size}], a: bf16[{size}, {size}]) -> (y: f32[{size}]) {{
            h = p
            for t in 5 {{ h = h @ a * 0.125 }}
            y = h
        }}""",
        lambda p, a: p @ np.linalg.matrix_power(a / 8, 5),
        tolerance=5e-3,
    ).using(grid=(4, 2))
    assert (max(len(program.cores) for program in tile.kernel_of(case.module).programs) > 1) == is_shared
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)


def test_a_few_long_blocks_are_spread_inside():
    case = Case(
        """
        kernel totals(x: bf16[40, 2100]) -> (y: f32[40, 1]) {
            parallel i in blocks(40) {
                s = zeros([i, 1])
                for j in blocks(2100) { s = s + sum(exp(x[i, j]), axis=1, keepdims=true) }
                y[i, :] = s
            }
        }""",
        lambda x: np.exp(x).sum(axis=1, keepdims=True),
        tolerance=1e-5,
    ).using(grid=(4, 2))
    assert max(len(program.cores) for program in tile.kernel_of(case.module).programs) > 2
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)
