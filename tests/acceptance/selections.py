"""Places of extremes, the largest of a row, and whole-number operators: with ties, NaN and ragged sizes."""

import numpy as np
from acceptance.case import EXACT, Case


def tied(rng, shape):
    """Most values come several times, some rows have a NaN or an infinity, and one has only -inf."""
    x = np.round(rng.standard_normal(shape) * 4) / 4 + 0.0
    x = np.where(rng.random(shape) < 0.7 / shape[-1], rng.choice([np.nan, np.inf], shape), x)
    x = np.where(rng.random(shape) < 0.1, -np.inf, x)
    x[: len(shape) - 1] = -np.inf
    return x


def nearly_tied(rng, shape):
    return tied(rng, shape) * (1 + rng.integers(0, 2, shape) * 2.0**-22)


def both_zeros(rng, shape):
    return rng.choice([0.0, -0.0, -1.0], shape)


def of_any_size(rng, shape):
    x = rng.integers(-(2**31), 2**31, shape) >> rng.integers(0, 32, shape)
    return np.where(rng.random(shape) < 0.2, rng.choice([-(2**31), 2**31 - 1, 0, -1], shape), x)


def _case(text, answer, **draws):
    return Case(text, answer, draws, EXACT).using(disabled=("plan",))


def _place(function, dtype, shape, axis, draw=tied):
    kept = [] if axis is None else [size for n, size in enumerate(shape) if n != axis]
    call = f"{function}(x{'' if axis is None else f', axis={axis}'})"
    text = f"kernel k(x: {dtype}{shape}) -> (y: i32{kept}) {{ y = {call} }}"
    return _case(text, lambda x: getattr(np, function)(x, axis), x=draw)


def largest(x, k):
    rows = np.reshape(x, (-1, x.shape[-1])).tolist()
    order = [sorted(range(len(r)), key=lambda n, r=r: (1, -r[n]) if r[n] == r[n] else (0, 0)) for r in rows]
    places = np.reshape(order, x.shape)[..., :k]
    return np.take_along_axis(x, places, -1), places


def _top(dtype, shape, k, draw=tied):
    kept = [*shape[:-1], k]
    text = f"kernel k(x: {dtype}{shape}) -> (v: {dtype}{kept}, at: i32{kept}) {{ v, at = topk(x, {k}) }}"
    return _case(text, lambda x: largest(x, k), x=draw)


SELECTIONS = {
    "argmax of rows": _place("argmax", "bf16", [37, 100], 1),
    "argmax of zeros": _place("argmax", "bf16", [5, 40], 1, both_zeros),
    "argmin of f32 columns": _place("argmin", "f32", [37, 100], 0, nearly_tied),
    "argmin of i32": _place("argmin", "i32", [5, 70], 1, of_any_size),
    "argmax of all": _place("argmax", "bf16", [37, 100], None),
    "argmin of rows too long for one key": _place("argmin", "bf16", [3, 33000], 1),
    "top 5": _top("bf16", [37, 100], 5),
    "top 7 of f32": _top("f32", [3, 700], 7, nearly_tied),
    "top 40 of long rows": _top("bf16", [2, 3000], 40),
    "all of i32": _top("i32", [3, 20], 20, of_any_size),
    "top 3 in a loop": _case(
        """kernel k(x: bf16[70, 40]) -> (at: i32[70, 3], least: i32[70]) {
            parallel i in blocks(70) {
                v, a = topk(x[i, :], 3); at[i, :] = a; least[i] = argmin(x[i, :], axis=1)
            }
        }""",
        lambda x: (largest(x, 3)[1], x.argmin(1)),
        x=tied,
    ),
    "operators on i32": _case(
        """kernel k(a: i32[9, 40], b: i32[9, 40]) -> (q: i32[9, 40], r: i32[9, 40], s: i32[9, 40]) {
            q = a // b ^ a // 8
            r = a % b ^ a % 16
            s = a << b % 40 ^ a >> (b & 63) - 3
        }""",
        lambda a, b: (a // b ^ a // 8, a % b ^ a % 16, a << b % 40 ^ a >> (b & 63) - 3),
        a=of_any_size,
        b=of_any_size,
    ),
    "division of floats": Case(
        "kernel k(a: f32[9, 40], b: f32[40]) -> (q: f32[9, 40], r: f32[9, 40]) { q = a // b; r = a * 8 % b }",
        lambda a, b: (a // b, a * 8 % b),
        tolerance=1e-7,
    ),
    "a position from a quotient": _case(
        "kernel k(x: bf16[5, 3, 32, 40], at: i32[]) -> (y: bf16[32, 40]) { y = x[at // 3, at % 3] }",
        lambda x, at: x[at // 3, at % 3],
        at=lambda rng, shape: np.full(shape, 11),
    ),
}
