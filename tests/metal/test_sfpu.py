"""The SFPU library against numpy: every function within its stated error, every tile routine exact."""

import os
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np
import pytest

from tkc.backends.tensix.device import default_device
from tkc.base.formats import GREATEST_FLOAT, LEAST_NORMAL, DType
from tkc.dialects.functions import FORMS, FUNCTIONS, REDUCERS
from tkc.dialects.ranges import Range

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

MODE = os.environ.get("TKC_RIG_MODE")
SLOTS = 3  # each case gets three tiles and leaves its answer in the first
INF = np.inf
NANS = np.uint32([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF]).view(np.float32)
EDGES = np.float32([0, -0.0, 1, -1, 2, -3, 0.5, -2.5, 88.72, -87.3, -91, -13, 1 + 2**-8, 2**23 + 1, -(2**31)])
EDGES = np.r_[EDGES, np.float32([1.7e9, 1e30, 2.0**126, GREATEST_FLOAT, -GREATEST_FLOAT, INF, -INF]), NANS]
EDGES = np.r_[EDGES, np.float32([LEAST_NORMAL, -LEAST_NORMAL, 1.5 * LEAST_NORMAL, 1e-36, 1.0001e-36])]
PARTS, ROUNDS = 3, int(os.environ.get("TKC_SWEEP_ROUNDS", 1))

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
#include "tk_dst.h"
#include "tk_largest.h"
#include "tk_product.h"
void kernel_main() {
    compute_kernel_hw_startup(0, 1);
    tk::sfpu_init();
    tk::copy_init(0);
    const uint32_t first = get_arg_val<uint32_t>(0);
    for (uint32_t index = 0; index < get_arg_val<uint32_t>(1); ++index) {
        cb_wait_front(0, 3);
        cb_reserve_back(1, 1);
        tile_regs_acquire();
        for (uint32_t tile = 0; tile < 3; ++tile) tk::copy_tile(0, tile, first + tile);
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
            close |= (np.abs(want) < LEAST_NORMAL * (1 + self.error)) & (np.abs(got) <= LEAST_NORMAL)
            close |= (np.abs(want) * (1 + self.error) > GREATEST_FLOAT) & (got == want * INF)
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
    switch = "".join(f"case {index}: MATH({code}) break;\n" for index, code in enumerate(codes))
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


def operand_tile(rng, dtype, position, part=0):
    """Every pair of edge values across two operands, then every exponent, then ordinary values."""
    if dtype == DType.I32:
        edges = [0, 1, -1, 2, -2, 2047, 2**22, -(2**24) - 1, 2**31 - 1, -(2**31), 1 - 2**31]
        values = rng.integers(-(2**31), 2**31, 1024) >> rng.integers(0, 2, 1024) * rng.integers(0, 31, 1024)
        values[: len(edges) ** 2] = np.meshgrid(edges, edges)[position % 2].ravel()
        return values.astype(np.int32).reshape(32, 32)
    exponents = rng.permutation(np.resize(np.arange(-126, 128), 1024))
    values = [
        np.resize(np.meshgrid(EDGES, EDGES)[position % 2], 1024),
        np.ldexp(rng.uniform(1, 2 - 2**-23, 1024), exponents) * rng.choice([-1, 1], 1024),
        rng.standard_normal(1024) * rng.choice([1, 3, 8, 40], 1024),
    ][min(part, 2) if part < PARTS else 1 + part % 2]
    return values.astype(np.float32).reshape(32, 32)


def function_case(rng, form, part):
    function, routine = form.function, form.routine
    tiles = [operand_tile(rng, dtype, position, part) for position, dtype in enumerate(function.operands)]
    if function.name in ("and", "or", "xor", "not"):
        tiles = [(tile > 0).astype(np.float32) for tile in tiles]
    if function.name == "mad":
        tiles = [np.abs(tile) for tile in tiles]
    if function.name == "pow" and part:
        tiles[1] = np.float32(rng.uniform(-88, 88, (32, 32)) / np.log(np.abs(tiles[0])))
        tiles[0] = np.where(rng.random((32, 32)) < 0.9, np.abs(tiles[0]), tiles[0])
    if function.name == "carry":
        tiles = [np.where(np.isnan(tiles[0]), NANS[0], tiles[0]), np.full((32, 32), 0x8000, np.int32)]
    if function.name == "exp_at_rate":
        tiles = [-np.fmax(np.abs(tiles[0]), 0), np.float32(2.0 ** rng.uniform(-12, -6, (32, 32)))]
    if function.name in ("ishl", "ishr") and part:
        tiles[1] = rng.integers(-3, 36, (32, 32), np.int32)
    if function.name == "from_ordinal":
        tiles = [FUNCTIONS["ordinal"].meaning(operand_tile(rng, DType.F32, 0, part))]
    if function.name == "quotient":
        tiles[1] = np.where(np.abs(tiles[1]) > 2.0**126, tiles[1] / 4, tiles[1])
        tiles[2] = 1 / tiles[1]
    for n in routine.loses_nan:
        tiles[n] = np.where(np.isnan(tiles[n]), np.float32(1), tiles[n])
    if routine.only_if:
        allowed = 1 if function.name in ("rsqrt", "imaximum") else -1
        points = zip(*(tile.flat for tile in tiles), strict=True)
        holds = np.reshape([routine.only_if(*(Range.of([x]) for x in point)) for point in points], (32, 32))
        tiles = [np.where(holds, tile, tile.dtype.type(allowed)) for tile in tiles]
    expected = function.meaning(*(t.astype(float) if t.dtype == np.float32 else t for t in tiles))
    return Case(applied(form), tiles, expected, routine.error, routine.absolute_error)


def applied(form):
    loads = [
        f"auto v{slot} = tk::load{'_int' * (dtype == DType.I32)}({slot});"
        for slot, dtype in enumerate(form.function.operands)
    ]
    call = form.routine.spelling.format("v0", "v1", "v2")
    call = f"tk::leading<8>({call})" if form.function.name == "carry" else call
    return loop(" ".join([*loads, f"tk::store{'_int' * (form.function.result == DType.I32)}(0, {call});"]))


def form_cases(rng, form):
    with np.errstate(all="ignore"):
        cases = [function_case(rng, form, part) for part in range(PARTS * ROUNDS)]
    cases += exact_cases(form)
    if pair := form.routine.pair:
        slots = range(len(form.function.operands))
        call = pair.spelling.format(*(f"tk::load({slot}, {place})" for place in (0, 1) for slot in slots))
        body = f"auto [a, b] = {call}; tk::store(0, 0, a); tk::store(0, 1, b);"
        cases += [replace(case, code=loop(body, "pair")) for case in cases]
    return cases


def exact_cases(form):
    """Values that every routine must hit exactly, and then those that the fine ones must."""
    points = {
        "exp": {0: 1, -INF: 0, -200: 0},
        "log": {1: 0},
        "cos": {0: 1},
        "sqrt": {0: 0, 1: 1, 4: 2},
        "rsqrt": {1: 1, 0.25: 2, 2.0**100: 2.0**-50},
        "recip": {1: 1, -4: -0.25, INF: 0, 2.0**126: 2.0**-126},
        "sigmoid": {0: 0.5, 50: 1, INF: 1, -1e30: 0},
        "silu": {0: 0, 50: 50, -1e30: 0, -INF: 0},
        "gelu": {0: 0, 50: 50, -50: 0, -INF: 0},
        "tanh": {0: 0, 20: 1, -INF: -1},
        "erf": {0: 0, 20: 1, -INF: -1},
    }
    name = form.function.name
    rows = [[*points[name].items()]] if name in points else []
    if name == "exp_at_rate":
        rows = [[(0, rate, 1) for rate in 2.0 ** np.linspace(-12, -6, 1024)]]
    if form.routine.error < 1e-6:
        whole = range(1, 1025)
        powers = [(x, n, x**n) for x in range(-40, 41) for n in range(17) if abs(x**n) < 2**16]
        rows += {
            "sqrt": [[(4 * n * n, 2 * n) for n in whole]],
            "div": [[(n * (n % 97), n, n % 97) for n in whole]],
            "quotient": [[(n * (n % 97), n, 1 / n, n % 97) for n in whole]],
            "pow": [powers, [(2, n, 2.0**n) for n in range(-126, 128)], [(n * n, 0.5, n) for n in whole]],
        }.get(name, [])
    for row in rows:
        *operands, result = (
            np.resize(np.array(side, np.float32), (32, 32)) for side in zip(*row, strict=True)
        )
        yield Case(applied(form), operands, result)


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
        function, name = FORMS[name].function, name.replace(".", "_")
        combine = function.meaning
        if (function.result == DType.I32) == integers:
            x, y = (each & 2**31 - 1 if name == "imaximum_natural" else each for each in (a, b))
            for axis, lines in enumerate(("rows", "cols")):
                total = combine.reduce(x, axis, x.dtype, keepdims=True)
                yield Case(f"tk::fold_{lines}<tk::op::{name}>(first);", [x], np.broadcast_to(total, x.shape))
            yield Case(f"tk::combine<tk::op::{name}, 1>(first);", [x, y], combine(x, y))
            total = np.broadcast_to(combine.reduce(combine(x, y), 1, x.dtype, keepdims=True), x.shape)
            if function.selects:
                yield Case(f"tk::fold_cols<tk::op::{name}, 32, 1>(first);", [x, y], total)
    row, col = np.indices((32, 32), np.int32)
    junk = a if integers else np.where(row * col == 0, a, rng.choice(np.float32([INF, np.nan]), a.shape))
    yield Case("tk::spread_rows(first);", [junk], a[0, col])
    yield Case("tk::spread_cols(first);", [junk], a[row, 0])
    for down, across, limit in [
        (1, 0, 19),
        (1, 0, -(2**31)),
        (0, 1, 31),
        (0, -1, -6),
        (-1, 0, -9),
        (32, 1, 601),
    ]:
        code = f"tk::mask<{down}, {across}>(first, {limit}, {fill.view(np.uint32)}u);"
        yield Case(code, [a], np.where(row * down + col * across >= limit, fill, a))
    if integers:
        place = "(tk::lane_row(vector) << 5) + tk::lane_col(vector) + tk::integer(-first)"
        yield Case(loop(f"tk::store_int(0, {place});"), [a], row * 32 + col - 1)
        for is_signed, x, y in (("true", a, b), ("false", a & 2**31 - 1, b & 2**31 - 1)):
            kept, best = (np.sort(each, axis=0)[:-33:-1].copy() for each in (x, np.r_[x, y]))
            yield Case(f"tk::keep_largest<0, 1, {is_signed}>(first);", [kept, y], best)
    else:
        scaled = "tk::store(0, tk::mad(tk::load(first), tk::scalar(first << 30), tk::constant(0.5f)));"
        yield Case(loop(scaled), [a, b], b * 2 + 0.5)
    if dtype == ttnn.float32:
        a, b = np.where(row + col == 40, rng.choice(EDGES[-11:-5], (2, 1, 32)), [a, b])
        a[:20], b[:, :20] = (
            np.nan_to_num(a[:20], posinf=1, neginf=1),
            np.nan_to_num(b[:, :20], posinf=1, neginf=1),
        )
        for terms in (1, 19, 32):
            with np.errstate(all="ignore"):
                product = (a[:, :terms, None] * b[:terms]).sum(axis=1)
            yield Case(f"tk::multiply<0, 1, 2>(first, {terms});", [a, a, b], product)


@pytest.mark.parametrize("share", range(2))
def test_routines_keep_to_their_errors_at_every_exponent(device, share):
    """One kernel could not hold them all. $TKC_SWEEP_ROUNDS draws more values."""
    rng = np.random.default_rng(0)
    cases = [case for form in list(FORMS.values())[share::2] for case in form_cases(rng, form)]
    for first in range(0, len(cases), 330):
        check(device, cases[first : first + 330], ttnn.int32)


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
