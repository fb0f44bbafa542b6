"""The host C++, linked with stand-ins for tt-metal and run, builds what the manifest says."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tkc.backends.tensix.emit import emit
from tkc.backends.tensix.launch.scalars import scalar_word
from tkc.base.formats import DType, Fidelity
from tkc.base.placement import Thread
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")

HOST = Path(__file__).with_name("host")
SOURCE = """dim M = 70, K = 40, N = 64
kernel k(x: bf16[M, K], w: bf16[K, N], bias: bf16[N], alpha: f32, beta: f32 = 0.5) -> (y: bf16[M, N]) {
    h = cast(x @ w, bf16)
    y = h * (alpha / beta) + bias
}
schedule k {
    layout x = row_major, bias = tiled; place w = l1, h = dram, y = shards 1x2 on 3x1; spill h
    stage h { grid 3x1; spread M over all; block M = 1, K = 1, N = 2; sender w = first; cross true }
    stage y { spread M over all; block M = 1, N = 2 }
}"""
ADDRESSES = {"x": 1000, "w": 2000, "bias": 3000, "y": 4000, "h": 5000}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The manifest, the lines that describe the programs, and those of the refusals."""
    folder = tmp_path_factory.mktemp("descriptor")
    files = emit(compile_job(prepare(parse(SOURCE), Options(target="p150", grid=(3, 1)))).module)
    for name, text in files.items():
        (folder / name).write_text(re.sub(r"<tt-metalium/.*>", '"stand_ins.hpp"', text))
    includes = f"-I{HOST}", f"-I{folder}"
    subprocess.run(["g++", "-std=c++20", *includes, HOST / "caller.cpp", "-o", folder / "caller"], check=True)
    throttled = os.environ | {"TT_MM_THROTTLE_PERF": "3"}
    built, refusals = subprocess.check_output(folder / "caller", text=True, env=throttled).split("\n\n")
    return json.loads(files["manifest.json"]), built.splitlines(), refusals.splitlines()


def words_of(argument, grid):
    if argument["kind"] == "noc_tables":
        return [*range(100, 100 + grid[0]), *range(200, 200 + grid[1])]
    is_address = argument["kind"] == "address"
    return [ADDRESSES[argument["tensor"]] if is_address else scalar_word(argument, {"alpha": 3, "beta": 0.5})]


def lines_of(program):
    cores, compute = "{} {}".format(*program["grid"]), program["compute"]
    for buffer in program["buffers"]:
        dtype, size = list(DType).index(buffer["dtype"]), buffer["tile_bytes"]
        yield f"buffer {cores} {buffer['number']} {dtype} {size} {size * buffer['tiles']}"
        yield from [f"on {ADDRESSES[buffer['shard']]}"] if "shard" in buffer else []
    yield from (f"semaphore {cores} {semaphore['number']}" for semaphore in program["semaphores"])
    twins = [
        kernel for kernel in program["kernels"] if "crossed" in program and kernel["thread"] != "compute"
    ]
    for n, kernel in enumerate(program["kernels"] + twins):
        arguments, number = kernel["arguments"], list(Thread).index(kernel["thread"])
        if n < len(program["kernels"]):
            yield f"folder/{kernel['source']} {cores} {number}"
            yield from ["column 0", "column 2"] * (kernel in twins)
        else:
            yield from (
                f"folder/{kernel['source']} 2 1 3",
                "column 1",
                f"processor {1 - number} noc {1 - number}",
            )
        yield from ["define MM_THROTTLE 3"] * (kernel["thread"] == "compute")
        yield from (f"constant {ADDRESSES[each['tensor']] + 1}" for each in arguments if "tensor" in each)
        yield from (f"argument {word}" for each in arguments for word in words_of(each, program["grid"]))
        if kernel["thread"] == "compute":
            yield f"compute {list(Fidelity).index(compute['fidelity'])} {int(compute['fp32_dst'])}"
            yield from (f"direct {buffer['number']}" for buffer in program["buffers"] if buffer["direct"])


def test_it_builds_the_manifests_programs(outcome):
    manifest, built, _ = outcome
    assert len(manifest["programs"]) == 2 and {"semaphore", "direct", "on", "processor"} <= {
        line.split()[0] for line in built
    }
    assert built == [line for program in manifest["programs"] for line in lines_of(program)]


def test_it_refuses_each_wrong_argument(outcome):
    assert outcome[2] == [
        "k was compiled for p150",
        "the kernel needs more cores than the device has",
        *["x must be bf16[70, 40], row-major, in DRAM"] * 3,
        *["w must be bf16[40, 64], tiled, in L1"] * 4,
        *["y must be bf16[70, 64], tiled, in L1, in shards of 1x2 tiles on 3x1 cores"] * 4,
        *["a tensor that is written overlaps another"] * 3,
        "the scalar alpha is missing",
        "the tensors in L1 leave no room for the buffers: hold each temporary only during its programs, "
        "or compile with a smaller --l1-budget",
        "h must be bf16[70, 64], tiled, in DRAM",
        "TT_MM_THROTTLE_PERF must be a level from 0 to 5",
    ]
