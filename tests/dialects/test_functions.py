import math
import operator
import re
import struct
from importlib.resources import files

import numpy as np
import pytest

from tkc.base.formats import DType
from tkc.base.rounding import round_to
from tkc.dialects.functions import FORMS, FUNCTIONS, REDUCERS
from tkc.dialects.ranges import Range

COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")}
EITHER_KIND = COMPARISONS | ARITHMETIC | {"maximum": max, "minimum": min, "copy": operator.pos}
EITHER_KIND["where"] = lambda condition, a, b: a if condition else b
SCALAR = {
    **EITHER_KIND,
    **{f"i{name}": meaning for name, meaning in EITHER_KIND.items()},
    **{
        n: getattr(math, n)
        for n in ("pow", "floor", "exp", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos")
    },
    "mad": lambda a, b, c: a * b + c,
    "exp_at_rate": lambda x, rate: 2 ** (256 * x * rate),
    "div": operator.truediv,
    "quotient": lambda a, b, inverse: a / b,
    "carry": lambda x, half: SCALAR["round_away"](x),
    "round_away": lambda x: math.copysign(
        math.ldexp(int(abs(math.frexp(x)[0]) * 256 + 0.5), math.frexp(x)[1] - 8), x
    ),
    "truncate": lambda x: math.ldexp(int(math.frexp(x)[0] * 256), math.frexp(x)[1] - 8),
    "recip": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "relu": lambda x: max(x, 0),
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "round_bf16": lambda x: math.ldexp(round(math.frexp(x)[0] * 256), math.frexp(x)[1] - 8),
    "to_float": float,
    "to_int": int,
    "iand": operator.and_,
    "ior": operator.or_,
    "inot": operator.invert,
    "xor": lambda a, b: bool(a) != bool(b),
    "ixor": operator.xor,
    "ishl": lambda n, count: n << count if count >= 0 else 0,
    "ishr": lambda n, count: n >> count if count >= 0 else -(n < 0),
    "ifloordiv": lambda a, b: b and a // b,
    "imod": lambda a, b: b and a % b,
    "fmod": math.fmod,
    "ordinal": lambda x: math.copysign(struct.unpack("i", struct.pack("f", abs(x)))[0], x),
    "half_ordinal": lambda x: int(SCALAR["ordinal"](x) / 2),
    "from_ordinal": lambda n: math.copysign(struct.unpack("f", struct.pack("i", abs(n)))[0], n),
}
HEADERS = "".join(header.read_text() for header in (files("tkc.backends.tensix") / "include").iterdir())


def operand(rng, name, dtype, width):
    if dtype == DType.I32:
        return rng.integers(-9, 9, 200, np.int32)
    if name in ("and", "or", "xor", "not", "where", "iwhere"):
        return rng.integers(0, 2, 200).astype(width)
    values = (rng.uniform(-9, 9, 200) * rng.choice([1, 1, 0.01, 1e-9], 200)).astype(np.float32).astype(width)
    values /= 64 if name == "exp_at_rate" else 1
    return np.abs(values) if name in ("pow", "log", "log1p", "sqrt", "rsqrt") else values


@pytest.mark.parametrize(("width", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-8)])
@pytest.mark.parametrize("name", SCALAR)
def test_meaning_matches_python_and_keeps_its_width(name, width, tolerance):
    function, rng = FUNCTIONS[name], np.random.default_rng(0)
    operands = [operand(rng, name, dtype, width) for dtype in function.operands]
    expected = [float(SCALAR[name](*row)) for row in zip(*(o.tolist() for o in operands), strict=True)]
    result = function.meaning(*operands)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-37)
    float_width = width if DType.F32 in function.operands else np.float32
    dtype = np.int32 if function.result == DType.I32 else float_width
    assert result.dtype == dtype
    assert function.meaning(*(o[0] for o in operands)).dtype == dtype


def test_every_function_has_a_python_twin():
    assert FUNCTIONS.keys() == SCALAR.keys()


@pytest.mark.parametrize(
    ("name", "limits"),
    [("sigmoid", [0, 1]), ("silu", [0, math.inf]), ("gelu", [0, math.inf]), ("erf", [-1, 1])],
)
def test_activations_saturate(name, limits):
    assert FUNCTIONS[name].meaning(np.float32([-math.inf, math.inf])).tolist() == limits


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_routines_spell_every_operand_with_names_from_the_headers(form):
    function, routine, first = form.function, form.routine, form.function.forms[0].routine
    assert set(map(int, re.findall(r"{(\d)}", routine.spelling))) == {*range(len(function.operands))}
    assert all(
        re.search(rf"inline \w+ {name}\(", HEADERS) for name in re.findall(r"tk::(\w+)", routine.spelling)
    )
    assert len(function.operands) < routine.registers <= 8
    assert routine.cycles > 0 or routine.spelling == "{0}"
    assert routine.cycles <= first.cycles
    assert not (first.loses_nan or first.only_if)


@pytest.mark.parametrize(("name", "identity"), REDUCERS.items())
def test_identities_change_nothing(name, identity):
    function = FORMS[name].function
    values = np.array([-(2**31), -1, 0, 2**31 - 1], np.int32 if function.result == DType.I32 else np.float32)
    assert (function.meaning(values, np.full_like(values, identity)) == values).all()
    assert re.search(rf"enum class op {{.*\b{name.replace('.', '_')}\b", HEADERS)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_image_of_any_ranges_holds_every_result(function):
    rng = np.random.default_rng(0)
    ends = [0, 1, -1, 0.5, -2.5, 100, -100, 1e-30, -1e-30, 3e38, -3e38]
    for _ in range(40):
        operands = []
        for dtype in function.operands:
            low, high = sorted(rng.choice(ends, 2))
            values = np.r_[
                low, high, np.clip(rng.standard_normal(198) * 10.0 ** rng.integers(-3, 4, 198), low, high)
            ]
            if dtype is DType.F32:
                values[2:20] = rng.choice([low, low, math.inf, -math.inf, math.nan])
            operands.append(rng.permutation(round_to(values, dtype)))
        with np.errstate(all="ignore"):
            image = function.image(*map(Range.of, operands))
            assert image | Range.of(function.meaning(*operands)) == image, [*map(Range.of, operands)]


def test_a_multiply_add_overflows_by_its_exponents_as_the_chip_does():
    a, b, c = np.float32([[1.25, 2], [3e38, 2e38], [-3e38, -3e38]])
    np.testing.assert_allclose(FUNCTIONS["mad"].meaning(a, b, c), [7.5e37, np.inf], rtol=1e-6)
