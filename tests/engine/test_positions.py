"""The proof for all run-time integers at once agrees with a proof for each of their values."""

from functools import partial
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
import pytest
from acceptance.case import Case
from acceptance.decoding import DECODING
from engine.programs import changed_counts, deletions

from tkc.backends.machine.checks.coverage import Coverage
from tkc.backends.machine.engine.proof import _prove, prove_program, prove_programs
from tkc.base.diagnostics import KernelError
from tkc.dialects import noc, tile
from tkc.dialects.base import looked_up_in, ops_in
from tkc.dialects.run_time import integers_from
from tkc.dialects.text import print_ir
from tkc.runtime.driver import Options, compile_job, prepare, read_source

SMALL = {
    "one length, with a multicast in the loop": (
        """dim M = 64, T = 192
        kernel k(x: bf16[M, T], w: bf16[T, 32], n: i32) -> (y: f32[M, 32]) {
            parallel i in blocks(M) {
                total = zeros([i, 32])
                for j in blocks(n) { total = total + x[i, j] @ w[j] }
                y[i] = total
            }
        }""",
        "spread i over all; block i = 1, j = 1; sender w = first",
        [{"n": n} for n in range(0, 193, 32)],
    ),
    "a length for each core": (
        """kernel k(x: bf16[2, 32, 160], n: i32[2]) -> (y: f32[2, 32, 1]) {
            parallel b in 2 {
                total = zeros([32, 1])
                for j in blocks(n[b]) { total = total + sum(x[b, :, j], axis=1, keepdims=true) }
                y[b] = total
            }
        }""",
        "block j = 1",
        [{"n": np.int32(n)} for n in product(range(0, 161, 32), repeat=2)],
    ),
}


def passes(proof):
    try:
        proof()
    except KernelError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_the_verdict_is_that_of_enumeration(name):
    text, pins, values = SMALL[name]
    kernel = tile.kernel_of(Case(text, None, pins=pins).using(grid=(2, 1)).module.clone())
    (program,) = kernel.programs
    assert any(loop.count.data.looked_up for loop in ops_in(program, tile.ForOp))
    assert bool(ops_in(program, noc.MulticastOp)) or "multicast" not in name

    def enumerated():
        for each in reversed(values):
            with integers_from(each.get):
                prove_program(program, {})

    verdicts = [
        (passes(partial(prove_programs, kernel)), passes(enumerated), change and print_ir(change))
        for change in chain([None], deletions(program), changed_counts(program))
    ]
    # A thread that looks up integers before it has them does no harm here, where they are simply given.
    assert all(proved == (holds and "cb.integers" not in str(change)) for proved, holds, change in verdicts)
    assert verdicts[0][0] and sum(not proved for proved, _, _ in verdicts) > 30


def llama_layer():
    options = Options("layer", {"T": 64, "D": 32, "HEADS": 2, "KV": 1, "H": 32}, grid=(2, 1))
    return compile_job(
        prepare(read_source(Path(__file__).parents[2] / "examples/llama/llama.tk"), options)
    ).module


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["append", "paged attention", "rows, of which the last of equals wins", "llama"]
)
def test_no_synchronisation_can_be_deleted(name):
    kernel = tile.kernel_of(llama_layer() if name == "llama" else DECODING[name].module.clone())
    survivors = []
    for program in [each for each in kernel.programs if looked_up_in(each)]:
        # The barrier before a multicast is needed only if no other comes between it and the one before.
        spare = {op for op in ops_in(program, noc.WriteBarrierOp) if isinstance(op.next_op, noc.MulticastOp)}
        proof = partial(prove_alone, program)
        assert passes(proof)
        tried = islice(deletions(program), 0, None, 5 if name == "llama" else 1)
        survivors += [print_ir(op) for op in tried if op not in spare and passes(proof)]
    assert survivors == []


def prove_alone(program):
    """As if the programs before it had filled every tensor."""
    coverage = Coverage(tile.kernel_of(program))
    for filled in coverage._filled.values():
        filled[:] = True
    _prove(program, coverage, True)
