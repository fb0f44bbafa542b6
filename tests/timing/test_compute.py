from itertools import product

import pytest
from peers import eltwise, matmul

from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.machine.timing.wall import fpu_cycles_of, sustained_gap_cycles
from tkc.base.formats import DType, Fidelity
from tkc.base.targets import TARGETS
from tkc.dialects.dst.rates import matmul_cycles
from tkc.dialects.records import Shape

N150 = TARGETS["n150"]
SUBBLOCKS = [Shape(rows, cols) for rows, cols in product(range(1, 9), repeat=2) if rows * cols <= 8]


def per_product(subblock, dtype, fidelity):
    return matmul_cycles(N150, subblock, dtype, dtype, fidelity) / subblock.tiles


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_step_is_no_faster_than_its_phases_or_its_unpacking(target):
    formats = DType.F32, DType.BF16, DType.BFP8, DType.BFP4
    for subblock, lhs, rhs, fidelity in product(SUBBLOCKS, formats, formats, Fidelity):
        cycles = matmul_cycles(target, subblock, lhs, rhs, fidelity)
        unpacked = subblock.rows * lhs.tile_bytes + subblock.cols * rhs.tile_bytes
        assert cycles >= subblock.tiles * fidelity.phases * 16
        assert cycles >= unpacked / target.compute.unpack_bytes_per_cycle - 1e-9


def test_a_squarer_subblock_helps_only_where_unpacking_is_the_limit():
    row, square = Shape(1, 8), Shape(4, 2)
    assert per_product(square, DType.BF16, Fidelity.HIFI2) < 0.95 * per_product(
        row, DType.BF16, Fidelity.HIFI2
    )
    assert per_product(square, DType.BF16, Fidelity.HIFI4) == pytest.approx(
        per_product(row, DType.BF16, Fidelity.HIFI4)
    )


@pytest.mark.parametrize(("card", "has_gap"), [("n150", True), ("n300", False), ("p150", False)])
def test_wall_time_is_the_cycles_the_launch_and_the_gap(card, has_gap):
    target = TARGETS[card]
    problem = matmul.Problem(card, (2, 2), 512, 1024, 512, DType.BF16, Fidelity.HIFI4)
    (timed,) = time_kernel(matmul.plan(problem, matmul.Config((8, 8), (4, 4), 4, (1, 4))).lower()).programs
    fpu_cycles = fpu_cycles_of(timed.program)
    assert fpu_cycles == pytest.approx(8 * 32 * 8 * (64 + target.compute.product_cycles))
    gap = sustained_gap_cycles(target, fpu_cycles)
    assert (gap > 0) == has_gap
    waited = timed.cycles + target.compute.launch_cycles + gap
    assert timed.modelled_us == pytest.approx(waited / target.clock_ghz / 1000)


def test_a_program_without_products_has_no_gap():
    (timed,) = time_kernel(eltwise.plan("n150", DType.BF16, 1, "exp(x0)", 1 << 20).lower()).programs
    assert timed.cycles > N150.compute.sustained_onset_cycles
    assert timed.modelled_us == pytest.approx((timed.cycles + N150.compute.launch_cycles) / 1000)
