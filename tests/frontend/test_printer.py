"""A kernel that is printed and read again gives the same results."""

import random

import numpy as np

from tkc.dialects.numbers import Number
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import as_written, parse
from tkc.frontends.tk.printer import kernel_source
from tkc.tools.fuzz.builder import Dice
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.statements import random_kernel


def round_trip(seed):
    job = (case := Case(random_kernel(Dice(random.Random(seed).randrange)), seed=seed)).prepare()
    symbols = {name: Number.symbol(name, size, name) for name, size in job.dims.items()}
    b = as_written(job.source, job.kernel, symbols, "n150", "default")
    again = parse(text := "".join(f"dim {name}\n" for name in symbols) + kernel_source(b, symbols))
    found = evaluate(again, again.pick_kernel(), job.dims, *case.data(job))
    for name, wanted in evaluate(job.source, job.kernel, job.dims, *case.data(job)).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-5, atol=1e-5, err_msg=case.text + text)


def test_random_kernels():
    for seed in range(100):
        round_trip(seed)
