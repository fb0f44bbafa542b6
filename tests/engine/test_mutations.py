"""The checker refuses a program that lacks any one synchronisation op, miscounts, or is out of order."""

from itertools import chain
from pathlib import Path

import pytest
from engine.programs import changed_counts, deletions, matmul, must_keep_order, swaps

from tkc.backends.machine.checks.coverage import Coverage
from tkc.backends.machine.engine.proof import prove_program
from tkc.base.diagnostics import KernelError
from tkc.dialects import noc
from tkc.dialects.base import ops_in
from tkc.dialects.text import print_ir
from tkc.dialects.tile import kernel_of
from tkc.runtime.driver import Options, compile_job, prepare, read_source

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.tk"))
SMALL = {
    "adamw": {"M": 64, "N": 40},
    "attention": {"B": 1, "S": 128},
    "batchnorm": {"B": 1, "H": 2, "W": 3},
    "copy": {"M": 64, "N": 64},
    "cross_entropy": {"T": 40, "V": 70},
    "diamond": {"N": 7000},
    "hadamard": {"M": 40, "N": 64},
    "layernorm": {"M": 64, "N": 70},
    "llama_layer": {"S": 32, "D": 64, "HEADS": 2, "KV": 1, "H": 64},
    "lora": {"M": 64, "K": 64, "N": 64},
    "maxpool": {"B": 1, "H": 4, "W": 4},
    "mlp": {"M": 64, "D": 64, "H": 64, "N": 64},
    "rope": {"S": 40, "H": 2},
    "softmax": {"M": 64, "N": 70},
    "stencil": {"H": 40, "W": 40},
    "swiglu": {"M": 64, "D": 64, "H": 128},
}


def is_proved(program, contests):
    try:
        prove_program(program, contests)
    except KernelError:
        return False
    return True


def survivors(program, contests, one_in=1):
    """Every deletion is tried, and some of the other changes."""
    assert is_proved(program, contests)
    # The barrier before a multicast is needed only if no other comes between it and the one before.
    spare = {op for op in ops_in(program, noc.WriteBarrierOp) if isinstance(op.next_op, noc.MulticastOp)}
    deleted = (op for op in deletions(program) if op not in spare)
    found = [f"without {print_ir(op)}" for op in deleted if is_proved(program, contests)]
    changes = enumerate(chain(changed_counts(program), swaps(program, must_keep_order)))
    return found + [str(change) for n, change in changes if n % one_in == 0 and is_proved(program, contests)]


@pytest.mark.parametrize(
    ("steps", "sender", "target"), [(1, "0", "n150"), (1, "0", "p150"), (3, "k mod 2", "p150")]
)
def test_a_hand_written_matmul(steps, sender, target):
    (program,) = kernel_of(matmul(steps=steps, sender=sender, target=target)).programs
    assert survivors(program, {}) == []


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example(path):
    target = ("n150", "p150")[EXAMPLES.index(path) % 2]
    options = Options(target=target, grid=(2, 2), defines=SMALL.get(path.stem, {}))
    module = compile_job(prepare(read_source(path), options)).module
    coverage = Coverage(kernel_of(module))
    for program in kernel_of(module).programs:
        assert survivors(program, coverage.add(program), one_in=7) == []
