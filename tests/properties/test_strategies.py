"""The strategies make valid kernels, out of the whole language."""

import random
import re

import pytest

from tkc.base.formats import DType
from tkc.frontends.tk.builtins import BUILTINS
from tkc.tools.fuzz.builder import Dice
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.statements import random_kernel

TEXTS = [random_kernel(Dice(random.Random(seed).randrange)) for seed in range(1000)]

SYNTAX = [
    *("inout ", "parallel ", "for ", "blocks(", ".stop", "fn ", "return ", "kernel k", ": f32 = ", "f32[]"),
    *(".mT", "None", "...", "keepdims=true", "inf", "softmax(", "layernorm(", "rmsnorm(", " @ ", " ** ", "~"),
]


@pytest.mark.parametrize("parts", [SYNTAX, [f"{name}(" for name in BUILTINS], [f": {d}[" for d in DType]])
def test_each_part_of_the_language_is_used(parts):
    everything = "".join(TEXTS)
    assert [
        part
        for part in parts
        if not re.search(r"(?<![a-z])" * part[0].isalpha() + re.escape(part), everything)
    ] == []


def test_the_front_end_accepts_them():
    for text in TEXTS[:60]:
        assert Case(text).prepare().kernel.name == "main"
