"""Kernels whose answers hang on the last bit, on a special value, or on the ends of a float's range.

Each is checked against the float64 reference, element by element.
"""

from dataclasses import dataclass, field

import numpy as np

from tkc.base.formats import LEAST_NORMAL, DType, Precision
from tkc.base.rounding import round_to
from tkc.frontends.reference import evaluate
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

NAN, INF = np.nan, np.inf
_SPECIALS = [
    NAN,
    -NAN,
    INF,
    -INF,
    0.0,
    -0.0,
    LEAST_NORMAL,
    -LEAST_NORMAL,
    3.38e38,
    -3.38e38,
    88.5,
    -87,
    1.7e9,
]


@dataclass(frozen=True, eq=False)
class Check:
    body: str
    inputs: dict
    """By name, a dtype and an array."""
    dtype: str
    shape: tuple
    """Of the results, which are all that the body assigns."""
    error: float = 0.0
    """Relative, beyond rounding. With none, it must be the rounded answer."""
    floor: float = 0.0
    precision: Precision = Precision.DEFAULT
    moves: bool = False
    """Then even a subnormal and a zero's sign must be kept."""
    answer: dict = field(default_factory=dict)
    """What the reference must agree with, where the case states it."""

    def source(self):
        def declared(name, dtype, shape):
            return f"{name}: {dtype}[{', '.join(map(str, shape))}]"

        inputs = (declared(name, dtype, np.shape(array)) for name, (dtype, array) in self.inputs.items())
        names = (statement.partition("=")[0].strip() for statement in self.body.split(";"))
        outputs = (declared(name, self.dtype, self.shape) for name in names)
        return parse(f"kernel k({', '.join(inputs)}) -> ({', '.join(outputs)}) {{ {self.body} }}", "check.tk")

    def run(self, launch, **options):
        """`launch` takes the compiled module and the inputs."""
        arrays = {name: round_to(array, DType(dtype)) for name, (dtype, array) in self.inputs.items()}
        source = self.source()
        job = prepare(source, Options(precision=self.precision, **options))
        wanted = evaluate(source, job.kernel, {}, arrays, {})
        for name, stated in self.answer.items():
            np.testing.assert_allclose(wanted[name], stated, rtol=1e-3)
        for name, found in launch(job, compile_job(job).module, arrays).items():
            self._compare(name, found, wanted[name])

    def _compare(self, name, found, wanted):
        rounded = round_to(wanted, DType(self.dtype))
        with np.errstate(all="ignore"):
            half_step = {"bf16": 2.0**-8, "f32": 2.0**-24, "i32": 0}[self.dtype]
            slack = (self.error + half_step) * np.abs(wanted) + self.floor + LEAST_NORMAL
            is_near = np.isfinite(rounded) & (np.abs(found - wanted) <= slack) & (self.error > 0)
            is_flushed = (np.abs(wanted) < LEAST_NORMAL) & (found == 0)
            is_right = is_near | is_flushed | (found == rounded) | (np.isnan(found) & np.isnan(rounded))
        if self.moves:
            is_right = (found.view(np.uint32) == rounded.view(np.uint32)) | (
                np.isnan(found) & np.isnan(rounded)
            )
        wrong = [(at.tolist(), found[*at], wanted[*at]) for at in np.argwhere(~is_right)[:5]]
        assert not wrong, f"{(~is_right).sum()} of `{name}`, as place, result and answer: {wrong}"


def every_exponent(seed, shape=(40, 50)):
    """Special values, each exponent four times, and ordinary values. Seeds 0 and 1 pair all specials."""
    rng, size = np.random.default_rng(seed), np.prod(shape)
    extremes = np.ldexp(rng.uniform(1, 1.99, 1016), rng.permutation(np.arange(1016) % 254 - 126))
    values = np.r_[np.meshgrid(_SPECIALS, _SPECIALS)[seed % 2].flat, extremes * rng.choice([-1, 1], 1016)]
    return np.r_[values, rng.standard_normal(size - len(values)) * 5].reshape(shape)


def rows_to_reduce():
    """A row for each special value, each pair of them, and each exponent."""
    rng, count = np.random.default_rng(0), len(_SPECIALS)
    rows = rng.uniform(1, 1.9, (count + count**2 + 244, 45))
    rows[:count, 44] = _SPECIALS
    rows[count : count + count**2, [3, 40]] = np.reshape(np.meshgrid(_SPECIALS, _SPECIALS), (2, -1)).T
    rows[-244:] *= 2.0 ** np.arange(-116, 128)[:, None]
    # Nothing can be promised where the largest numbers cancel.
    return rows[(rows[:, 3] != -rows[:, 40]) | np.isinf(rows[:, 3])]


def _sweeps():
    x, y = every_exponent(0), every_exponent(1)
    groups = {
        "powers": "exp(x); log(x); log1p(x); sqrt(x); rsqrt(x); 1 / x",
        "activations": "tanh(x); erf(x); sigmoid(x); silu(x); gelu(x); relu(x)",
        "sines": "sin(x); cos(x); floor(x); abs(x); -x; cast(x, bf16)",
        "arithmetic": "x + y; x - y; x * y; x / y; x ** y; x / 3",
        "choices": "maximum(x, y); minimum(x, y); where(x, y, 2); x / y[0]; x / y[:, 1:2]",
        "comparisons": "x < y; x <= y; x > y; x >= y; x == y; x != y",
    }
    for dtype, error in (("bf16", 5e-4), ("f32", 1e-6)):
        for precision in (Precision.DEFAULT, Precision.EXACT):
            title, allowed = f"{dtype} at {precision}", 1e-6 if precision is Precision.EXACT else error
            for group, text in groups.items():
                body = "; ".join(f"r{n} = {each}" for n, each in enumerate(text.split("; ")))
                floor = {"sines": 5e-9, "activations": 1.1e-36 * (allowed > 1e-6)}.get(group, 0)
                inputs = {"x": (dtype, x), "y": (dtype, y)}
                yield f"{group} of {title}", Check(body, inputs, dtype, x.shape, allowed, floor, precision)
            rows = rows_to_reduce()
            for axis, array in ((1, rows), (0, rows.T)):
                body = "; ".join(
                    f"r_{name} = {name}(x, axis={axis})" for name in ("sum", "mean", "max", "min")
                )
                check = Check(body, {"x": (dtype, array)}, dtype, (len(rows),), allowed, 1e-35, precision)
                yield f"reductions along {axis} of {title}", check
        spoilt = np.random.default_rng(0).standard_normal((len(_SPECIALS) + 1, 45))
        spoilt[:-1, 40], spoilt[-1] = _SPECIALS, -INF
        yield (
            f"softmax of {dtype}",
            Check("y = softmax(x)", {"x": (dtype, spoilt)}, dtype, spoilt.shape, 10 * error),
        )


def _moves():
    forms = {
        "x.mT": (64, 40),
        "x[1:, 3::2]": (39, 31),
        "concatenate([x[:7], x[::-1]])": (47, 64),
        "reshape(x, [32, 80])": (32, 80),
        "full([50, 64], x[3])": (50, 64),
        "where(arange(64) < 9, 2 * x[30], x)": (40, 64),
    }
    for dtype in ("bf16", "f32"):
        x = every_exponent(0, (40, 64))
        x[3:30:2] = np.random.default_rng(0).uniform(-1, 1, (14, 64)) * LEAST_NORMAL
        for form, shape in forms.items():
            yield f"{form} of {dtype}", Check(f"y = {form}", {"x": (dtype, x)}, dtype, shape, moves=True)
    narrow = {"x": ("bf16", x)}
    yield "x.mT when fast", Check("y = x.mT", narrow, "bf16", (64, 40), precision=Precision.FAST, moves=True)
    yield "bf16 to f32", Check("y = x", narrow, "f32", x.shape, moves=True)


def _products():
    rng = np.random.default_rng(0)
    wide, picks = rng.standard_normal((70, 40)), np.eye(70)[rng.integers(0, 70, 33)]
    for left, right, table in (("f32", "f32", wide), ("bf16", "f32", wide), ("f32", "i32", wide * 4e6)):
        inputs = {"a": (left, picks), "b": (right, table)}
        yield f"{left} picks rows of {right}", Check("y = a @ b", inputs, "f32", (33, 40))
        yield f"{left} picks columns of {right}", Check("y = b.mT @ a.mT", inputs, "f32", (40, 33))
    inputs = {"x": ("f32", np.eye(64)[:40] * wide[0, 0])}
    yield "Hadamard's matrix of f32", Check("y = x @ hadamard(64)", inputs, "f32", (40, 64))
    yield (
        "a product that only just overflows",
        _example("a * b + b", "f32", [-7.5e37], 1e-6, a=("f32", [-1.25]), b=("f32", [3e38])),
    )
    a, b = rng.uniform(0.5, 2, (2, 40, 70))
    a[np.arange(6), np.arange(6) * 13], b[5, 26], b[7, 39] = _SPECIALS[:6], 0, -INF
    for dtype in ("bf16", "f32"):
        inputs = {"a": (dtype, a), "b": (dtype, b)}
        yield (
            f"exact {dtype} product",
            Check("y = a @ b.mT", inputs, dtype, (40, 40), 5e-7, 0, Precision.EXACT),
        )


def _example(body, dtype, answer, error=0.0, floor=0.0, **inputs):
    return Check(f"y = {body}", inputs, dtype, np.shape(answer), error, floor, answer={"y": answer})


_COUNTS, _FACTORS = np.arange(1.0, 257)[:, None], np.arange(1.0, 65)
_POSITIONS, _RATES = np.arange(4032.0, 4096)[:, None], np.float32(1e4 ** -(np.arange(32) / 32))[None]
_NUMERATORS, _DIVISORS = np.random.default_rng(0).uniform(1, 2, (2, 96, 96))
EXAMPLES = {
    "a quotient by a constant": _example("cast(x / 41, i32)", "i32", [1, 2], x=("bf16", [41, 82])),
    "a mean of ones": _example("mean(x > 0) == 1", "f32", 1, x=("bf16", np.ones(41))),
    "a quotient by the maximum": _example("cast(x / max(x) * 255, i32)", "i32", [6, 255], x=("f32", [1, 41])),
    "a quotient that cancels": _example("x / 41 - 1", "bf16", [0, 1], x=("bf16", [41, 82])),
    "whole quotients": _example(
        "floor(x / d)", "bf16", _COUNTS + 0 * _FACTORS, x=("f32", _COUNTS * _FACTORS), d=("f32", _FACTORS)
    ),
    "quotients to the last bit": Check(
        "q = a / b; r = a / b[0]; s = a / 7; t = 1 / b; u = sqrt(a * 2)",
        {"a": ("f32", _NUMERATORS), "b": ("f32", _DIVISORS)},
        "f32",
        (96, 96),
    ),
    "whole powers": _example(
        "x ** n", "f32", [1024, -27, 3, 1000], x=("f32", [2, -3, 9, 10]), n=("f32", [10, 3, 0.5, 3])
    ),
    "a large angle": _example("sin(x)", "f32", [0.999], 1e-6, x=("f32", [1.7e9])),
    "a NaN that is tested": _example("where(x != x, 0, x)", "bf16", [0, INF, 1], x=("bf16", [NAN, INF, 1])),
    "a NaN that saturates": _example("mean(tanh(x) + sigmoid(x))", "f32", NAN, x=("f32", [0, NAN, 0, 0])),
    "a NaN that one factor keeps": _example(
        "(x + 1) * (2 + tanh(x))", "bf16", [NAN, NAN, 2, INF], x=("bf16", [NAN, -NAN, 0, INF])
    ),
    "a NaN that is clipped": _example(
        "minimum(maximum(x, -1), 1)", "bf16", [NAN, NAN, 1], x=("bf16", [NAN, -NAN, INF])
    ),
    "a NaN after a product": _example("log(a @ -a)", "bf16", [[NAN]], a=("bf16", [[2]])),
    "a NaN that add_at adds to, or passes by": _example(
        "add_at(x, at, v)",
        "bf16",
        [[NAN, 1], [NAN, 5], [-INF, NAN]],
        x=("bf16", [[NAN, 1], [NAN, 2], [3, INF]]),
        at=("i32", [1, 1, 2]),
        v=("bf16", [[1, 1], [1, 2], [-INF, -INF]]),
    ),
    "a short product": _example("a @ b", "f32", [[1631]], a=("f32", [[1, 0]]), b=("f32", [[1631], [0]])),
    **{
        f"angles in {dtype}": _example(
            "cos(p @ f)",
            dtype,
            np.cos(_POSITIONS @ _RATES),
            1e-6,
            3e-4,
            p=(kind, _POSITIONS),
            f=("f32", _RATES),
        )
        for dtype, kind in (("f32", "f32"), ("bf16", "i32"))
    },
}
SPECIAL = EXAMPLES | dict(_sweeps()) | dict(_moves()) | dict(_products())
