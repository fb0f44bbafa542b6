"""The tolerance admits a rightly rounded result, and little more."""

import numpy as np
import pytest

from tkc.base.formats import DType, Precision
from tkc.base.rounding import pack_to, round_to, truncate
from tkc.tools.fuzz.bounded import outside
from tkc.tools.fuzz.case import Case, Data
from tkc.tools.fuzz.oracle import expected


def wanted_of(body, dtype, kind=Data.ORDINARY, **settings):
    case = Case(
        f"kernel main(a: {dtype}[64, 64], b: {dtype}[64, 64]) -> (y: {dtype}[64, 64]) {{ {body} }}",
        **settings,
    )
    job = case.prepare()
    inputs, scalars = case.data(job, kind)
    return *(inputs[name].astype(np.float64) for name in "ab"), expected(job, inputs, scalars)["y"]


@pytest.mark.parametrize(("dtype", "error"), [(DType.BF16, 2**-6), (DType.F32, 2**-17)])
def test_elementwise_work_may_be_off_by_few_units_in_the_last_place(dtype, error):
    a, b, wanted = wanted_of("y = exp(a) * b", dtype)
    assert not outside(round_to(np.exp(a) * b, dtype), wanted).any()
    assert outside(np.exp(a) * b * (1 + error), wanted).mean() > 0.99


@pytest.mark.parametrize("precision", [Precision.DEFAULT, Precision.EXACT])
def test_a_product_may_not_lose_one_of_its_terms(precision):
    a, b, wanted = wanted_of("y = a @ b", DType.BF16, precision=precision)
    assert not outside(round_to(a @ b, DType.BF16), wanted).any()
    assert outside(a[:, 1:] @ b[1:], wanted).mean() > 0.4


def test_a_product_of_small_whole_numbers_is_exact():
    a, b, wanted = wanted_of("y = a @ b", DType.F32, whole=True)
    assert np.array_equal(wanted, a @ b)


def test_a_chain_of_products_of_sparse_data_is_exact_and_not_mostly_zeros():
    a, b, wanted = wanted_of("y = a @ b * 0.125 @ b + a", DType.BF16, Data.SPARSE, precision=Precision.FAST)
    assert np.array_equal(wanted, a @ b * 0.125 @ b + a)
    assert np.mean(wanted != 0) > 0.9


@pytest.mark.parametrize(("dtype", "step"), [(DType.BFP8, 2**-6), (DType.BFP4, 2**-2)])
def test_a_block_float_may_be_rounded_or_cut_short_but_is_one_of_two_values(dtype, step):
    a, b, wanted = wanted_of("y = exp(a) * b", dtype)
    exact = np.float32(np.exp(a) * b)
    assert not any(outside(store(exact, dtype), wanted).any() for store in (round_to, pack_to))
    largest = np.abs(exact).reshape(-1, 16).max(axis=1, keepdims=True)
    assert np.mean(wanted.imag.reshape(-1, 16) <= largest * step / 2) > 0.95


def test_only_a_comparison_too_close_to_call_may_go_either_way():
    a, b, wanted = wanted_of("y = where(a @ b > 0, 1.0, 3.0)", DType.F32)
    is_wrong = outside(np.where(a @ b > 0, 3.0, 1.0), wanted)
    assert is_wrong[np.abs(a @ b) > 1].all()
    assert not is_wrong[np.abs(a @ b) < 0.01].any()


def test_nan_is_never_near():
    a, _, wanted = wanted_of("y = a + b", DType.F32)
    assert outside(a * np.nan, wanted).all()


@pytest.mark.parametrize("dtype", [DType.BF16, DType.F32])
def test_special_values_must_come_out_in_their_own_class(dtype):
    a, b, wanted = wanted_of("y = tanh(a) + 2 * abs(b)", dtype, Data.SPECIAL)
    with np.errstate(all="ignore"):
        right = round_to(np.tanh(a) + 2 * np.abs(b), dtype)
    assert np.isnan(right).any() and np.isinf(right).any()
    assert not outside(right, wanted).any()
    assert outside(np.nan_to_num(right, nan=np.inf, posinf=3e38), wanted)[~np.isfinite(right)].all()


def test_exact_holds_a_product_to_32_bits():
    a, b, wanted = wanted_of("y = a @ b", DType.F32, precision=Precision.EXACT)
    assert not outside(np.float32(a) @ np.float32(b), wanted).any()
    assert outside(truncate(np.float32(a), 10) @ b, wanted).mean() > 0.9


def test_a_block_float_elsewhere_widens_no_bound():
    bodies = "y = a @ b", "unused = cast(a, bfp8); y = a @ b"
    alone, beside = (wanted_of(body, DType.BF16, precision=Precision.FAST)[2] for body in bodies)
    assert np.array_equal(alone, beside)
