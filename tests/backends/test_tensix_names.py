"""Buffers, variables and comments of the C++ say what they hold, in the source's terms."""

import re

from acceptance.case import example

from tkc.backends.tensix.emit import emit


def source_of(case, thread="compute"):
    (text,) = (text for name, text in emit(case.module).items() if name.endswith(f"_{thread}.cpp"))
    return text


def test_each_sum_of_a_fused_loop_has_its_own_name():
    case = example("swiglu").sized(M=32, D=64, H=32).using(grid=(1, 1)).pinning("keep h; block D_k = 1")
    text = source_of(case)
    assert "// h_matmul_sum += x @ w1" in text and "// h_matmul_2_sum += x @ w3" in text
    assert "// h = silu(h_matmul_sum) * h_matmul_2_sum  (swiglu.tk:5)" in text
    assert re.findall(r"vFloat (\w+)_a = tk::load", text) == ["h_matmul_sum", "h_matmul_2_sum"]
    assert "// Read a tile of w1\n" in source_of(case, "reader")


def test_carried_values_and_shared_buffers():
    case = example("attention").sized(B=1, S=256, D=256).using(grid=(1, 1)).pinning("block i = 1, j = 8")
    text = source_of(case)
    assert {"cb_peak", "cb_total", "cb_acc"} <= set(re.findall(r"constexpr uint32_t (\w+)", text))
    assert "// fade = exp((peak - new_peak) * 0.0625)" in text
    assert re.search(r"holds \w+, \w+", text) and "cb_shared" in text
    assert not re.search(r"//.*shared|vFloat (d\d|j_loop)", text)


def test_multicasts_that_overlap_share_a_comment():
    pins = "spread N over x, M over y; block M = 1, K = 1, N = 1; sender a = first, b = first"
    case = example("matmul").sized(M=64, K=64, N=64).using(grid=(2, 2))
    text = source_of(case.pinning(f"{pins}; mover a = reader, b = reader"), "reader")
    comment = (
        "// Read a tile of a and read a tile of b on one core of each group, which multicasts to the rest"
    )
    assert re.search(rf"{comment}\s+cb_reserve_back\(cb_a, 1\);\s+cb_reserve_back\(cb_b, 1\);", text)
