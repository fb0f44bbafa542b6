"""The pinned plans really take the short cuts that they are there to test."""

import re

import pytest
from acceptance.compute import COMPUTE

from tkc.dialects.text import print_ir


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("shared maximum", r"dst.unpack @\w+\[0\] -> d3 shared"),
        ("extremes", r"dst.combine maximum .* using d1 to d2"),
        ("one row", r"dst.fold add d0 over cols lanes 4x32"),
        ("one row on many cores", r"noc.read 1x3 @x\S+ .* pieces \[0\] bytes 576"),
        ("a few rows", r"dst.sfpu lanes 12x32"),
        ("a few columns", r"dst.sfpu lanes 32x16[^$]*dst.sfpu lanes 4x16"),
        ("statistics of columns", r"dst.sfpu lanes 4x32[^}]*}[^$]*rsqrt[^$]*dst.spread d0 over rows"),
        ("shared maximum", r"cb.buffer @\w+ of 2 bf16"),
        ("two shared", r"dst.load d2 shared level"),
        ("unrolled sum", r"tile.map mad"),
        ("summed pack", r"dst.pack .* summed"),
    ],
)
def test_the_program_has(name, pattern):
    assert re.search(pattern, print_ir(COMPUTE[name].module))
