"""Whole kernels against float64 numpy written by hand. tests/metal/test_examples.py runs them on tt-metal.

Both backends fill an input's padding with NaN, and refuse an output whose padding is not zero.
"""

import pytest
from acceptance.compute import COMPUTE
from acceptance.examples import DEFAULT, EXTREME, RAGGED
from acceptance.overlap import OVERLAP
from acceptance.pitfalls import COMMUNICATION, PITFALLS
from acceptance.row_major import ROW_MAJOR
from acceptance.shards import SHARDS
from acceptance.streams import STREAMS
from acceptance.units import UNITS

from tkc.backends import numpy as numpy_backend
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.dialects.text import verify_ir

CASES = DEFAULT | {f"ragged {name}": case for name, case in RAGGED.items()} | EXTREME | PITFALLS
CASES |= STREAMS | ROW_MAJOR | SHARDS | OVERLAP
CASES |= {f"compute: {name}": case for name, case in (COMPUTE | UNITS).items()}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("llama" in name)) for name in CASES]
)
def test_on_numpy_and_sim(name):
    case = CASES[name]
    inputs = case.inputs()
    case.check(inputs, numpy_backend.run(case.job.module, inputs, {}))
    verify_ir(case.module)
    assert "manifest.json" in emit(case.module)
    for interleaving in (None, 1, 2) if name in (*COMMUNICATION, *STREAMS) else (None,):
        case.check(inputs, simulate(case.module, inputs, {}, seed=interleaving).outputs)
