"""A kernel with its inputs and its answer in float64 numpy, to be run on any backend."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from frontend.test_examples import BY_HAND

from tkc.base.formats import DType
from tkc.base.rounding import round_to
from tkc.frontends.tk import parse, read_text
from tkc.frontends.tk.dims import shape_of
from tkc.runtime.arrays import relative_error
from tkc.runtime.driver import Options, compile_job, prepare

EXAMPLES = Path(__file__).parents[2] / "examples"

EXACT = 0.0
"""The tolerance of a result that must be the answer rounded to its dtype, bit for bit."""

_WORST_ELEMENT = 4
"""No element is further off than this many tolerances of the largest, which a norm over many would hide."""


def normal(rng, shape):
    return rng.standard_normal(shape)


def weights(rng, shape):
    return rng.standard_normal(shape) / np.sqrt(shape[-2])


def between(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def integers(low, stop):
    return lambda rng, shape: rng.integers(low, stop, shape)


def constant(value):
    return lambda rng, shape: np.full(shape, value)


@dataclass(frozen=True, eq=False)
class Case:
    text: str
    answer: Callable
    """Takes the inputs in order, and gives the result or a tuple of them."""
    draws: Mapping[str, Callable] = field(default_factory=dict)
    """How each input is drawn, if not from the standard normal."""
    tolerance: float = 5e-3
    pins: str = ""
    """Statements of a schedule."""
    options: Options = field(default_factory=Options)
    file: str = "case.tk"

    def sized(self, **dims):
        return self.using(defines=dims)

    def using(self, **options):
        return replace(self, options=replace(self.options, **options))

    def pinning(self, pins):
        return replace(self, pins=pins)

    def given(self, tolerance=None, **draws):
        tolerance = self.tolerance if tolerance is None else tolerance
        return replace(self, draws={**self.draws, **draws}, tolerance=tolerance)

    @property
    def job(self):
        return _prepare(self)

    @property
    def module(self):
        return _compile(self)

    def inputs(self, seed=0):
        rng, job = np.random.default_rng(seed), self.job
        return {
            each.name: round_to(self.draws.get(each.name, normal)(rng, shape_of(each, job.dims)), each.dtype)
            for each in job.kernel.inputs
        }

    def expected(self, inputs):
        with np.errstate(all="ignore"):
            answers = self.answer(*(a if a.dtype == np.int32 else a.astype(float) for a in inputs.values()))
        kernel = self.job.kernel
        names = [each.name for each in kernel.inouts + kernel.outputs]
        return dict(zip(names, answers if isinstance(answers, tuple) else [answers], strict=True))

    def check(self, inputs, results):
        expected = self.expected(inputs)
        assert results.keys() == expected.keys()
        dtypes = {each.name: each.dtype for each in self.job.kernel.tensors}
        for name, wanted in expected.items():
            found = results[name]
            assert found.shape == np.shape(wanted), name
            if self.tolerance == EXACT or dtypes[name] is DType.I32:
                np.testing.assert_array_equal(_bits(found), _bits(round_to(wanted, dtypes[name])), name)
            else:
                assert relative_error(found, wanted) <= self.tolerance, name
                worst = _WORST_ELEMENT * self.tolerance * np.abs(wanted).max()
                np.testing.assert_allclose(found, wanted, rtol=0, atol=worst, err_msg=name)


def _bits(array):
    return np.ascontiguousarray(array).view(np.uint32)


@cache
def _prepare(case):
    text = textwrap.dedent(case.text)
    if case.pins:
        text += f"\nschedule {parse(text, case.file).pick_kernel().name} {{ {case.pins} }}"
    return prepare(parse(text, case.file), case.options)


@cache
def _compile(case):
    return compile_job(case.job).module


_WEIGHTS = {
    "decode_matmul": "w",
    "llama_layer": "wq wk wv wo w1 w3 w2",
    "lora": "w a b",
    "matmul": "b",
    "mlp": "w1 w2 w3",
    "swiglu": "w1 w3 w2",
}
_DRAWS = {
    "adamw": {"v": between(0.1, 1)},
    "bilinear": {"rows": between(-2, 50), "cols": between(-2, 90)},
    "embedding": {"tokens": integers(-300, 300)},
    "cross_entropy": {"labels": integers(0, 50)},
    "gather": {"left": integers(-300, 300), "right": integers(0, 300), "t": between(0, 1)},
    "llama_layer": {"cos": between(-1, 1), "sin": between(-1, 1)},
}
_TOLERANCES = {"adamw": 1e-6, "copy": EXACT, "cross_entropy": 1e-6, "llama_layer": 1e-2, "maxpool": EXACT}


def example(name):
    draws = dict.fromkeys(_WEIGHTS.get(name, "").split(), weights) | _DRAWS.get(name, {})
    file = f"{name}.tk"
    return Case(read_text(EXAMPLES / file), BY_HAND[name], draws, _TOLERANCES.get(name, 5e-3), file=file)
