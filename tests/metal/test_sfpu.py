"""The SFPU library against numpy: every function within its stated error, every tile routine exact."""

import os
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np
import pytest

from tkc.backends.tensix.device import default_device
from tkc.dialects.functions import FUNCTIONS, REDUCERS, TINY, Accuracy
from tkc.formats import DType

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

MODE = os.environ.get("TKC_RIG_MODE")
SLOTS = 3  # each case gets three tiles and leaves its answer in the first
INF = np.inf

MOVER = """
#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    const auto tensor = TensorAccessor(TensorAccessorArgs<0>(), get_arg_val<uint32_t>(0));
    for (uint32_t page = 0; page < get_arg_val<uint32_t>(1); ++page) { %s }
}
"""
READ = """cb_reserve_back(0, 1); noc_async_read_page(page, tensor, get_write_ptr(0));
    noc_async_read_barrier(); cb_push_back(0, 1);"""
WRITE = """cb_wait_front(1, 1); noc_async_write_page(page, tensor, get_read_ptr(1));
    noc_async_write_barrier(); cb_pop_front(1, 1);"""
COMPUTE = """
#include "tk_sfpu.h"
#include "api/compute/tile_move_copy.h"
void kernel_main() {
    compute_kernel_hw_startup(0, 1);
    tk::sfpu_init();
    copy_init(0);
    const uint32_t first = get_arg_val<uint32_t>(0);
    for (uint32_t index = 0; index < get_arg_val<uint32_t>(1); ++index) {
        cb_wait_front(0, 3);
        cb_reserve_back(1, 1);
        tile_regs_acquire();
        for (uint32_t tile = 0; tile < 3; ++tile) copy_tile(0, tile, first + tile);
        switch (get_arg_val<uint32_t>(2 + index)) { %s }
        tile_regs_commit();
        tile_regs_wait();
        pack_tile(first, 1);
        tile_regs_release();
        cb_pop_front(0, 3);
        cb_push_back(1, 1);
    }
}
"""


@dataclass
class Case:
    code: str
    tiles: list
    expected: np.ndarray
    error: float = 0.0
    absolute_error: float = 0.0

    def misses(self, tile):
        """The first few wrong elements, as operands, answer and expected answer."""
        got = tile.view(np.int32 if self.expected.dtype == np.int32 else np.float32)
        with np.errstate(all="ignore"):
            want = self.expected
            close = np.abs(got - want.astype(float)) <= self.error * np.abs(want) + self.absolute_error
            right = (
                close & np.isfinite(want) | (got == want.astype(got.dtype)) | np.isnan(got) & np.isnan(want)
            )
            return np.stack([*self.tiles, got, want], axis=-1)[~right][:4].tolist()


@pytest.fixture(scope="module")
def device():
    return default_device()


def launch(device, cases, dtype):
    """Runs the cases on one core. Tiles of 32 bits travel as `dtype` whatever they hold."""
    wide = dtype != ttnn.bfloat16
    carrier = np.int32 if dtype == ttnn.int32 else np.float32
    tiles = np.concatenate([tile.view(carrier) for case in cases for tile in (case.tiles * SLOTS)[:SLOTS]])
    source, target = (
        ttnn.Tensor(array, dtype, device, ttnn.TILE_LAYOUT, ttnn.DRAM_MEMORY_CONFIG)
        for array in (tiles, np.zeros((32 * len(cases), 32), carrier))
    )
    core = ttnn.CoreCoord(0, 0)
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(core, core)])

    def kernel(text, config, arguments, **options):
        inline = ttnn.KernelDescriptor.SourceType.SOURCE_CODE
        return ttnn.KernelDescriptor(
            text, inline, cores, runtime_args=[(core, arguments)], config=config, **options
        )

    def mover(step, config, tensor):
        layout = ttnn.TensorAccessorArgs(tensor).get_compile_time_args()
        arguments = [tensor.buffer_address(), tensor.shape[0] // 32]
        return kernel(MOVER % step, config, arguments, compile_time_args=layout)

    def buffer(index):
        page = ttnn.CBFormatDescriptor(index, dtype, 4096 if wide else 2048)
        return ttnn.CBDescriptor(
            total_size=SLOTS * page.page_size, core_ranges=cores, format_descriptors=[page]
        )

    config = ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=wide)
    if dtype == ttnn.float32:
        config.unpack_to_dest_mode = [ttnn.UnpackToDestMode.UnpackToDestFp32] * 64
    codes = list(dict.fromkeys(case.code for case in cases))
    switch = "".join(f"case {index}: {code} break;\n" for index, code in enumerate(codes))
    arguments = [1, len(cases), *(codes.index(case.code) for case in cases)]
    include = str(files("tkc.backends.tensix") / "include")
    kernels = [
        mover(READ, ttnn.ReaderConfigDescriptor(), source),
        mover(WRITE, ttnn.WriterConfigDescriptor(), target),
        kernel(COMPUTE % switch, config, arguments, compiler_include_paths=[include]),
    ]
    ttnn.generic_op([source, target], ttnn.ProgramDescriptor(kernels, [], [buffer(0), buffer(1)]))
    answers = target.cpu() if wide else ttnn.to_dtype(target.cpu(), ttnn.float32)
    return answers.to_numpy().reshape(-1, 32, 32)


def check(device, cases, dtype):
    if MODE == "wolfpine" and len(cases) > 4:
        pytest.skip("too slow for this simulator")
    answers = launch(device, cases, dtype)
    assert len(answers) == len(cases)
    if MODE != "build-only":
        misses = [(case.code, case.misses(tile)) for case, tile in zip(cases, answers, strict=True)]
        report = "\n".join(f"{code}: {wrong}" for code, wrong in misses if wrong)
        assert not report, report


def loop(statements, unit="vector"):
    return f"MATH((tk::for_each_{unit}(first, [&](uint32_t vector) {{ {statements} }})));"


def operand_tile(rng, dtype, position):
    """Every pair of edge values across two operands, then values of all sizes."""
    if dtype == DType.I32:
        edges = [0, 1, -1, 2, -2, 2047, 2**22, -(2**24) - 1, 2**31 - 1, -(2**31), 1 - 2**31]
        values = rng.integers(-(2**31), 2**31, 1024) >> rng.integers(0, 2, 1024) * rng.integers(0, 31, 1024)
    else:
        edges = [0, -0.0, 1, -1, 2, -3, 0.5, -2.5, 88.5, -100, 1 + 2**-8, 2**23 + 1, -(2**31), 1e30]
        edges += [INF, -INF]
        scales = [np.full(512, 3), np.full(192, 30), 10 ** rng.uniform(-12, 12, 320)]
        values = rng.standard_normal(1024) * rng.permutation(np.concatenate(scales))
    values[: len(edges) ** 2] = np.meshgrid(edges, edges)[position % 2].ravel()
    return values.astype(np.int32 if dtype == DType.I32 else np.float32).reshape(32, 32)


def function_case(rng, function, routine):
    tiles = [operand_tile(rng, dtype, position) for position, dtype in enumerate(function.operands)]
    if function.name in ("and", "or", "not"):
        tiles = [(tile > 0).astype(np.float32) for tile in tiles]
    if function.name in ("lt", "le", "gt", "ge", "eq", "ne"):
        tiles[0][-1, :8] = tiles[1][-1, 4:12] = np.nan
    if function.name == "mad":
        tiles = [np.abs(tile) for tile in tiles]
    if function.name in ("sin", "cos"):
        tiles = [np.fmod(np.nan_to_num(tiles[0]), np.float32(1e5))]
    with np.errstate(all="ignore"):
        expected = function.meaning(*(t.astype(float) if t.dtype == np.float32 else t for t in tiles))
    loads = [
        f"auto v{slot} = tk::load{'_int' * (dtype == DType.I32)}({slot});"
        for slot, dtype in enumerate(function.operands)
    ]
    call = routine.spelling.format("v0", "v1", "v2")
    store = f"tk::store{'_int' * (function.result == DType.I32)}(0, {call});"
    return Case(
        loop(" ".join([*loads, store])), tiles, expected, routine.error, routine.absolute_error + TINY
    )


def function_cases(rng):
    return [
        function_case(rng, function, routine)
        for function in FUNCTIONS.values()
        for routine in dict.fromkeys(function.routine(accuracy) for accuracy in Accuracy)
    ]


def pair_cases(rng):
    for function in FUNCTIONS.values():
        if (routine := function.routine(Accuracy.COARSE)).pair:
            call = routine.pair.spelling.format("tk::load(0, 0)", "tk::load(0, 1)")
            body = f"auto [a, b] = {call}; tk::store(0, 0, a); tk::store(0, 1, b);"
            yield replace(function_case(rng, function, routine), code=loop(body, "pair"))


def exact_cases():
    """Values that the approximations must hit exactly."""
    points = {
        "exp": {0: 1, -INF: 0, -200: 0, 200: INF},
        "log": {1: 0},
        "cos": {0: 1},
        "sqrt": {0: 0, 1: 1, 4: 2},
        "recip": {1: 1, -4: -0.25, INF: 0},
        "sigmoid": {0: 0.5, 50: 1, INF: 1, -1e30: 0},
        "silu": {0: 0, 50: 50, -1e30: 0, -INF: 0},
        "gelu": {0: 0, 50: 50, -50: 0, -INF: 0},
        "tanh": {0: 0, 20: 1, -INF: -1},
        "erf": {0: 0, 20: 1, -INF: -1},
    }
    for name, values in points.items():
        x, y = (np.resize(np.array(side, np.float32), (32, 32)) for side in zip(*values.items(), strict=True))
        for accuracy in Accuracy:
            call = FUNCTIONS[name].routine(accuracy).spelling.format("v0")
            yield Case(loop(f"auto v0 = tk::load(0); tk::store(0, {call});"), [x], y)


def tile_cases(rng, dtype):
    """The floats are small integers, so that their sums are exact even in bf16."""
    integers = dtype == ttnn.int32
    if integers:
        a, b = (operand_tile(rng, DType.I32, position) for position in range(2))
        fill = np.int32(-5)
    else:
        a, b = (rng.integers(-64, 64, (2, 32, 32)) // rng.integers(8, 64, (2, 32, 32))).astype(np.float32)
        fill = np.float32(-INF)
    for name in REDUCERS:
        combine = FUNCTIONS[name].meaning
        if (FUNCTIONS[name].result == DType.I32) == integers:
            for axis, lines in enumerate(("rows", "cols")):
                total = combine.reduce(a, axis, a.dtype, keepdims=True)
                yield Case(f"tk::fold_{lines}<tk::op::{name}>(first);", [a], np.broadcast_to(total, a.shape))
            yield Case(f"tk::combine<tk::op::{name}, 1>(first);", [a, b], combine(a, b))
    row, col = np.indices((32, 32), np.int32)
    junk = a if integers else np.where(row * col == 0, a, rng.choice(np.float32([INF, np.nan]), a.shape))
    yield Case("tk::spread_rows(first);", [junk], a[0, col])
    yield Case("tk::spread_cols(first);", [junk], a[row, 0])
    for down, across, limit in [(1, 0, 19), (1, 0, -(2**31)), (0, 1, 31), (0, 1, 32), (32, 1, 601)]:
        code = f"tk::mask<{down}, {across}>(first, {limit}, {fill.view(np.uint32)}u);"
        yield Case(code, [a], np.where(row * down + col * across >= limit, fill, a))
    if integers:
        place = "(tk::lane_row(vector) << 5) + tk::lane_col(vector) + tk::integer(-first)"
        yield Case(loop(f"tk::store_int(0, {place});"), [a], row * 32 + col - 1)
    else:
        scaled = "tk::store(0, tk::mad(tk::load(first), tk::scalar(first << 30), tk::constant(0.5f)));"
        yield Case(loop(scaled), [a, b], b * 2 + 0.5)


def test_functions_keep_to_their_errors(device):
    rng = np.random.default_rng(0)
    check(device, [*function_cases(rng), *pair_cases(rng), *exact_cases()], ttnn.int32)


@pytest.mark.parametrize("dtype", [ttnn.int32, ttnn.float32, ttnn.bfloat16], ids=str)
def test_tile_routines_are_exact(device, dtype):
    check(device, list(tile_cases(np.random.default_rng(1), dtype)), dtype)


def test_a_chain_a_fold_and_a_spread_round_to_16_bit_dst(device):
    x = (np.random.default_rng(2).integers(-128, 128, (32, 32)) / 32).astype(np.float32)
    silu = FUNCTIONS["silu"].meaning(x.astype(float)) * 3
    chain = loop("vFloat s = tk::silu_coarse(tk::load(0)); tk::store(0, tk::mul(s, tk::constant(3.0f)));")
    cases = [
        Case(chain, [x], silu, 2**-8 + 2e-4),
        Case("tk::fold_cols<tk::op::add>(first);", [x], x.sum(1, keepdims=True) + 0 * x, 2**-8),
        Case("tk::spread_rows(first); tk::spread_cols(first);", [x], np.full_like(x, x[0, 0])),
    ]
    check(device, cases, ttnn.bfloat16)
