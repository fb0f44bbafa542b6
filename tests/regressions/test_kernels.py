"""Kernels that tkc once got wrong. Each must have every property that the fuzzer checks."""

import re
from pathlib import Path

import pytest

from tkc.fuzz.case import Case
from tkc.fuzz.properties import check

_, *PARTS = re.split(r"^## (.+)\n", Path(__file__).with_name("kernels.txt").read_text(), flags=re.MULTILINE)


@pytest.mark.parametrize("text", PARTS[1::2], ids=PARTS[::2])
def test_kernel_gives_the_reference_values(text):
    passed = check(Case.from_file(text, "case.tk"), every_pass=False)
    assert not passed.was_refused
    assert passed.tolerance < 0.3
