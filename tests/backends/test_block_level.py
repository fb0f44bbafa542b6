import numpy as np
import pytest
from hand_written import kernel, random_inputs

from tkc.backends.numpy import PaddingError, run
from tkc.base.formats import DType
from tkc.base.rounding import round_to

VIA = "via (reader depth 2 first)"
ONE, ROW, SQUARE = (f"!tile.block<{shape} f32>" for shape in ("1x1", "1x2", "2x2"))
INTEGERS = "!tile.block<1x1 i32>"


def run_program(tensors, body, cores=1, **given):
    declarations = "\n".join(f"tile.tensor @{each} in dram" for each in tensors)
    module = kernel(f"{declarations}\ntile.program @p grid {cores}x1 fidelity HiFi3 dst f32 {{ {body} }}")
    inputs = random_inputs(module) | given
    return inputs | run(module, inputs, {})


def row_sums(columns_kept=40, rows_kept=50):
    return run_program(
        ["x input <f32[50, 40]> tiled", "y output <bf16[50, 1]> tiled"],
        f"""%x = tile.read @x[core_x, tc] {VIA} : {ROW}
        %y = tile.group by 1x1 -> {ONE} {{
          %kept = tile.mask %x keep (tc * 32 + col < {columns_kept}) else 0.0 : {ROW} -> {ROW}
          %tile = tile.combine add(%kept) over cols : {ROW} -> {ONE}
          %sum = tile.fold add(%tile) over cols : {ONE} -> {ONE}
          %edge = tile.mask %sum keep (core_x * 32 + row < {rows_kept}, col < 1) else 0.0 : {ONE} -> {ONE}
          tile.yield %edge : {ONE}
        }}
        tile.write %y -> @y[core_x, 0] {VIA} : {ONE}""",
        cores=3,
    )


def test_masked_padding_stays_out_of_a_sum():
    t = row_sums()
    assert np.array_equal(t["y"], round_to(t["x"].sum(1, np.float64, keepdims=True), DType.BF16))


def test_unmasked_padding_poisons_a_sum():
    assert np.isnan(row_sums(columns_kept=41)["y"]).all()


def test_an_outputs_padding_must_be_zeros():
    with pytest.raises(PaddingError, match="`y` holds nan at row 18, column 0 of tile 1"):
        row_sums(rows_kept=51)


def test_an_inouts_padding_must_be_zeros_only_where_it_is_written():
    def double_first_tile(keep):
        body = f"""%x = tile.read @x[0, 0] {keep} {VIA} : {ONE}
            %y = tile.map add(%x, %x) : {ONE}, {ONE} -> {ONE}
            tile.write %y -> @x[0, 0] {VIA} : {ONE}"""
        return run_program(["x inout <f32[40]> tiled"], body, x=np.ones(40, np.float32))["x"]

    assert double_first_tile("keep (row < 1)").tolist() == [2] * 32 + [1] * 8
    with pytest.raises(PaddingError):
        double_first_tile("")


def test_what_is_never_written_is_poison():
    t = run_program(
        ["y output <f32[32, 32]> tiled", "n output <i32[32, 32]> tiled"], f"%c = tile.constant 0.0 : {ONE}"
    )
    assert np.isnan(t["y"]).all() and (t["n"] > 2**30).all()


def test_carried_summed_and_collected_values():
    t = run_program(
        ["x input <f32[64, 64]> tiled", "y output <f32[64, 64]> tiled"],
        f"""%low = tile.constant -inf : {ROW}
        %peak, %sum, %panel = tile.for k to 2 from %low : {ROW} sums 1 -> {ROW}, {ROW}, {SQUARE} {{
        ^bb0(%old: {ROW}):
          %x = tile.read @x[k, tc] {VIA} : {ROW}
          %new = tile.map maximum(%old, %x) : {ROW}, {ROW} -> {ROW}
          tile.yield %new, %x, %x : {ROW}, {ROW}, {ROW}
        }}
        %turned = tile.pick %panel[tc * 2 + tr] : {SQUARE} -> {SQUARE}
        %gram = tile.matmul %panel, %turned flipped : {SQUARE}, {SQUARE} -> {SQUARE}
        %first = tile.spread %sum over rows : {ROW} -> {ROW}
        %flipped = tile.flip %turned : {SQUARE} -> {SQUARE}
        %a = tile.map add(%gram, %peak) : {SQUARE}, {ROW} -> {SQUARE}
        %b = tile.map mul(%first, %flipped) : {ROW}, {SQUARE} -> {SQUARE}
        %y = tile.map sub(%a, %b) : {SQUARE}, {SQUARE} -> {SQUARE}
        tile.if (core_x ne 0) {{ tile.write %a -> @y[tr, tc] {VIA} : {SQUARE} }}
        else {{ tile.write %y -> @y[tr, tc] {VIA} : {SQUARE} }}""",
    )
    x = t["x"]
    expected = x @ x.T + np.tile(np.maximum(x[:32], x[32:]), (2, 1)) - (x[0] + x[32]) * x.T
    np.testing.assert_allclose(t["y"], expected, atol=1e-4)


def test_elements_of_a_flat_tensor_by_lookup():
    t = run_program(
        ["x input <f32[2050]> flat", "y output <f32[1024]> flat"],
        f"""%n = tile.iota row * 96 + col * 3 : {INTEGERS}
        %x = tile.read_elements @x[lookup.0 floordiv 32, lookup.0 mod 32] with %n : {INTEGERS} {VIA} -> {ONE}
        %y = tile.convert %x : {ONE} -> !tile.block<1x1 bf16>
        tile.write %y -> @y[0, 0] {VIA} : !tile.block<1x1 bf16>""",
    )
    assert np.array_equal(t["y"][:684], round_to(t["x"][::3], DType.BF16))
    assert np.isnan(t["y"][684:]).all()
