import numpy as np
import pytest

from tkc.base.formats import DType
from tkc.base.rounding import TF32_BITS, pack_to, round_to, truncate

FLOATS = [DType.BF16, DType.F32, DType.BFP8, DType.BFP4]


def test_host_ties_go_to_even_and_packer_ties_away():
    ties = np.float32([257, 259, -257])
    assert round_to(ties, DType.BF16).tolist() == [256, 260, -256]
    assert pack_to(ties, DType.BF16).tolist() == [258, 260, -258]


def test_host_keeps_special_values_and_packer_does_not():
    special = np.uint32([0x7FFFFFFF, 0xFF800000, 0x80000000, 0x00400000, 0x7F7FFFFF]).view(np.float32)
    host, packer = (rounding(special, DType.BF16).view(np.uint32) >> 16 for rounding in (round_to, pack_to))
    assert host.tolist() == [0x7FC0, 0xFF80, 0x8000, 0x0040, 0x7F80]
    assert packer.tolist() == [0x7F80, 0xFF80, 0, 0, 0x7F80]


def test_sixteen_neighbours_share_an_exponent():
    row = [64, 0.5, 1.5, -0.25, 127.9] + [0] * 11 + [0.5, 1.5]
    assert round_to(row, DType.BFP8).tolist() == [64, 0, 2, 0, 127] + [0] * 11 + [0.5, 1.5]
    assert round_to([4, 0.5, 1.5, -2.5, 7.9], DType.BFP4).tolist() == [4, 0, 2, -2, 7]
    assert not np.signbit(round_to(row, DType.BFP8)).any()


def test_packer_rounds_block_floats_twice_and_cuts_bfp4_short():
    assert pack_to(np.float32([64, 2.49]), DType.BFP8).tolist() == [64, 3]
    assert pack_to(np.float32([4, 1.9, -2.9]), DType.BFP4).tolist() == [4, 1, -2]


def test_truncation_to_tf32():
    assert truncate(np.float32([2047.9, -2049]), TF32_BITS).tolist() == [2047, -2048]


def test_integers_are_exact_and_saturate():
    assert round_to([2**31 - 1, 2**40, -(2**40), 2**24 + 1], DType.I32).tolist() == [
        *(2**31 - 1, 2**31 - 1, -(2**31), 2**24 + 1)
    ]
    assert round_to([-2.7, np.nan, np.inf], DType.I32).tolist() == [-2, 0, 2**31 - 1]


@pytest.mark.parametrize("dtype", list(DType))
@pytest.mark.parametrize("kind", [">f4", "<f8", "f2", ">i2", "u8", "?", "f4", "i4"])
def test_any_array_gives_a_new_plain_one(dtype, kind):
    given = np.asfortranarray(np.arange(120).reshape(2, 3, 20).astype(kind))
    for array in (given, given[0, 0, 5, ...], given[..., ::-1], np.ascontiguousarray(given)):
        rounded = round_to(array, dtype)
        assert rounded.dtype == (np.int32 if dtype is DType.I32 else np.float32)
        assert rounded.shape == array.shape and rounded.flags.c_contiguous
        assert not np.shares_memory(rounded, array)
        assert np.array_equal(rounded, round_to(array.tolist(), dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_large_array_is_rounded_like_its_rows_and_only_once(dtype):
    array = np.random.default_rng(0).standard_normal((70, 1001))
    rounded = round_to(array, dtype)
    assert np.array_equal(rounded, [round_to(row, dtype) for row in array])
    assert np.array_equal(rounded, round_to(rounded, dtype))
