"""The acceptance cases on tt-metal, as many of them as the device can run in a reasonable time.

`TKC_RIG_MODE` says what the device is. Under `build-only` nothing runs, `wolfpine` is a slow simulator,
and anything else, a card included, runs every case.
"""

import os

import numpy as np
import pytest
from acceptance.attention import ATTENTION, BACKWARD, CHAINED
from acceptance.case import example
from acceptance.compute import COMPUTE
from acceptance.decoding import DECODING
from acceptance.examples import DEFAULT, EXTREME, FULL_SIZE, RAGGED
from acceptance.irregular import COUNTERS, IRREGULAR
from acceptance.layouts import LAYOUTS
from acceptance.loops import LOOPS
from acceptance.optimisations import CROSSED, WITHOUT
from acceptance.overlap import OVERLAP
from acceptance.pitfalls import PITFALLS
from acceptance.reductions import REDUCTIONS
from acceptance.row_major import ROW_MAJOR
from acceptance.selections import SELECTIONS
from acceptance.shards import SHARDS
from acceptance.streams import STREAMS
from acceptance.units import UNITS
from acceptance.vectors import VECTORS
from acceptance.weights import PACKED
from acceptance.windows import FILTERS, WINDOWS

from tkc.backends.tensix import launch
from tkc.backends.tensix.emit import emit
from tkc.base.targets import TARGETS
from tkc.runtime.execution import device_options

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

MODE = os.environ.get("TKC_RIG_MODE")
MOST_LINES = 400

TINY = {
    "swiglu": example("swiglu")
    .sized(M=40, D=20, H=40)
    .using(grid=(2, 1))
    .pinning("spread M over all; keep h"),
    "matmul": example("matmul")
    .sized(M=40, K=50, N=40)
    .using(grid=(2, 2))
    .pinning("spread N over x, M over y; block M = 1, K = 1, N = 1; sender a = first, b = first"),
    "layernorm": example("layernorm").sized(M=5, N=20),
}
EVERYTHING = (
    DEFAULT
    | {f"ragged {name}": case for name, case in RAGGED.items()}
    | EXTREME
    | {f"swiglu without {' '.join(names) or 'none'}": case for names, case in WITHOUT.items()}
    | {f"reduction: {name}": case for name, case in REDUCTIONS.items()}
    | {f"crossed: {name}": case for name, case in CROSSED.items()}
    | {f"packed: {name}": case for name, case in PACKED.items()}
    | {f"decoding: {name}": case for name, case in DECODING.items()}
    | {f"windows: {name}": case for name, case in WINDOWS.items()}
    | {f"filters: {name}": case for name, case in FILTERS.items()}
    | PITFALLS
    | IRREGULAR
    | {f"layout: {name}": case for name, case in LAYOUTS.items()}
    | {f"vector: {name}": case for name, case in VECTORS.items()}
    | LOOPS
    | STREAMS
    | ROW_MAJOR
    | SHARDS
    | OVERLAP
    | {f"selection: {name}": case for name, case in SELECTIONS.items()}
    | {f"attention: {name}": case for name, case in (ATTENTION | CHAINED | {"backward": BACKWARD}).items()}
    | {f"compute: {name}": case for name, case in (COMPUTE | UNITS).items()}
)
SOME_LOOPS = {name: LOOPS[name] for name in ("a scan back across columns", "a stencil, odd", "an LSTM")}
BUILT = (
    DEFAULT
    | ROW_MAJOR
    | COUNTERS
    | SOME_LOOPS
    | {name: DECODING[name] for name in ("append", "paged attention")}
)
CASES = {"build-only": BUILT, "wolfpine": TINY}.get(MODE, EVERYTHING)


def files_for_the_device(case):
    """A case keeps the target that it names, if that is the device's kind of chip."""
    wanted = case.options
    is_like = TARGETS[wanted.target].arch == launch.arch_of(launch.default_device())
    return emit(case.using(**device_options(wanted.target if is_like else None, wanted.grid)).module)


def upload(kernel, name, array):
    """A NaN would spoil its neighbours among block floats."""
    padding = 0 if kernel.tensors[name]["dtype"].startswith("bfp") else np.nan
    return launch.upload(array, kernel.tensors[name], launch.default_device(), pad_value=padding)


def poison(spec):
    return np.full(spec["shape"], -1 if spec["dtype"] == "i32" else np.nan)


def launch_on_poison(kernel, inputs):
    """The inputs' padding and the whole of each output start as NaN, or as 0 and -1 for integers."""
    outputs = {name: poison(kernel.tensors[name]) for name in kernel.names("output")}
    tensors = {name: upload(kernel, name, array) for name, array in (inputs | outputs).items()}
    return tensors | kernel.launch(tensors)


@pytest.mark.parametrize("name", CASES)
def test_two_launches_with_different_tensors(name):
    case = CASES[name]
    kernel = launch.Launcher(files_for_the_device(case).__getitem__)
    written, alive = kernel.names("output", "inout"), []
    if MODE == "build-only":
        assert_builds(kernel)
        return
    for seed in range(2):
        inputs = case.inputs(seed)
        tensors = launch_on_poison(kernel, inputs)
        # Holding on to the first tensors puts the second at other addresses.
        alive.append(tensors)
        results = {name: launch.download(tensors[name], kernel.tensors[name]) for name in written}
        case.check(inputs, results)
        for name in written:
            padded = launch.download(tensors[name], kernel.tensors[name], padded=True)
            assert np.count_nonzero(padded) == np.count_nonzero(results[name]), f"the padding of {name}"


def assert_builds(kernel):
    """tt-metal raises if a kernel does not compile, or is too large for its processor."""
    device, ttnn = launch.default_device(), launch.load_ttnn()
    inputs = {name: kernel.allocate(name, device) for name in kernel.names("input", "inout")}
    assert sorted(kernel.launch(inputs)) == sorted(kernel.names("output", "inout"))
    ttnn.synchronize_device(device)


if MODE == "build-only":

    @pytest.mark.parametrize("name", FULL_SIZE)
    def test_full_sizes_build_from_short_kernels(name):
        files = files_for_the_device(FULL_SIZE[name])
        kernel = launch.Launcher(files.__getitem__)
        sources = [each["source"] for program in kernel.manifest["programs"] for each in program["kernels"]]
        assert sum(len(files[source].splitlines()) for source in sources) < MOST_LINES
        assert_builds(kernel)
