"""The FPU and the packer get the work that they can do, and none that a result could tell."""

import re

import pytest
from acceptance.units import ON_THE_SFPU, WITH_STEP

from tkc.dialects.text import parse_ir, print_ir


@pytest.mark.parametrize("name", WITH_STEP)
def test_the_program_has_the_step(name):
    case, pattern = WITH_STEP[name]
    assert re.search(pattern, text := print_ir(case.module))
    assert print_ir(parse_ir(text, "again.mlir")) == text


@pytest.mark.parametrize("name", ON_THE_SFPU)
def test_the_sfpu_keeps(name):
    assert not re.search(r"dst.pairwise|dst.pool|rectified", print_ir(ON_THE_SFPU[name].module))
