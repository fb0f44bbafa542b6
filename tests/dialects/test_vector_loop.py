import pytest

from tkc.base.formats import DType
from tkc.dialects import dst, tile
from tkc.dialects.attributes import VectorType
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS, loop_cost, vector_loop


def body(function, *levels):
    loads = [dst.LoadOp(n, DType.F32, level=level) for n, level in enumerate(levels)]
    mapped = tile.MapOp(function, [load.result for load in loads], VectorType(DType.F32))
    return [*loads, mapped, dst.StoreOp(mapped.result, 0)]


@pytest.mark.parametrize(
    ("function", "levels", "width", "cycles"),
    [
        ("mul", (False, True), 4, 4 + 1 + 4 + 4),  # no multiply waits for another
        ("mad", (False, False, False), 2, 6 + 2 + 2),  # twelve operands would not fit
        ("recip.coarse.unguarded", (True,), 4, 1 + 15 + 4),  # once a strip
        ("exp.coarse.unguarded", (False,), 2, 2 + 27 + 2),  # by the routine for a pair
        ("gelu.unguarded", (False,), 2, 2 + 2 * 114 + 2),
    ],
)
def test_a_loop_is_as_wide_as_fits(function, levels, width, cycles):
    loop = vector_loop(body(function, *levels))
    assert (loop.width, loop.body_cycles) == (width, cycles)
    assert loop.registers <= VECTOR_REGISTERS


def test_an_operand_that_is_used_again_is_copied_first():
    shared, own = (vector_loop(body("maximum.unguarded", False, level)) for level in (True, False))
    assert shared.body_cycles == 4 + 1 + (4 * 2 + 3) + 4
    assert own.body_cycles == own.width * (2 + 2 + 1)


def test_the_tiles_of_a_subblock_share_the_loads_of_a_level_operand():
    x, scale = dst.LoadOp(0, DType.F32), dst.LoadOp(3, DType.F32, shared=True, level=True)
    scaled = tile.MapOp("mul", [x.result, scale.result], VectorType(DType.F32))
    loop = vector_loop([x, scale, scaled, dst.StoreOp(scaled.result, 0)], tiles=3)
    assert (loop.tiles, loop.width, loop.body_cycles) == (3, 4, 1 + 3 * (4 + 4 + 4))


def test_a_remembered_cost_is_that_of_the_body_itself():
    for function, *levels in [("exp", False), ("exp", True), ("add", False, False), ("add", False, True)] * 2:
        for tiles in (1, 3):
            loop = vector_loop(body(function, *levels), tiles)
            assert loop_cost(body(function, *levels), tiles) == (loop.cycles, loop.instructions)
