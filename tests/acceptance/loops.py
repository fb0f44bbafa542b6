"""Loops that stay rolled, as scans and as rounds of stages, at small ragged sizes."""

import numpy as np
from acceptance.case import EXACT, Case, between, integers, weights


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def steps(step, state, *sequences, axis=0, backwards=False):
    """Every state of a recurrence along one axis of the sequences."""
    order = slice(None, None, -1 if backwards else 1)
    states = []
    for inputs in zip(*(np.moveaxis(each, axis, 0)[order] for each in sequences), strict=True):
        states.append(state := step(state, *inputs))
    return np.moveaxis(np.array(states)[order], 0, axis)


def repeated(step, state, rounds):
    for n in range(rounds):
        state = step(state, n)
    return state


def gated(shape, axis, backwards=False, dtype="f32"):
    length, sizes = shape[axis], ", ".join(map(str, shape))
    at = ", ".join([":"] * axis + [f"{length - 1} - t" if backwards else "t"])
    every, one = f"{dtype}[{sizes}]", f"f32{np.delete(shape, axis).tolist()}"
    text = f"""
    kernel gated(a: {every}, x: {every}) -> (y: {every}, last: {one}) {{
        h = 0.5
        for t in {length} {{
            h = a[{at}] * h + x[{at}]
            y[{at}] = h
        }}
        last = h
    }}"""

    def answer(a, x):
        y = steps(lambda h, a, x: a * h + x, 0.5, a, x, axis=axis, backwards=backwards)
        return y, y.take(0 if backwards else -1, axis)

    return Case(text, answer, {"a": between(-1, 1)}, 1e-6 if dtype == "f32" else 5e-3).using(grid=(2, 1))


def rotation(c, s):
    z = steps(lambda z, c, s: z * (c + 1j * s), 1, c, s)
    return z.real, z.imag


def escape_times(cr, ci):
    z, count = 0, 0
    for _ in range(12):
        is_inside = np.abs(z) < 2
        z, count = np.where(is_inside, z * z + cr + 1j * ci, z), count + is_inside
    return count


def relax(u, _):
    u = u.copy()
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def stencil(rounds):
    text = f"""
    kernel stencil(inout u: f32[70, 100]) {{
        for t in {rounds} {{
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        }}
    }}"""
    return Case(text, lambda u: repeated(relax, u, rounds), {}, 1e-6, "loop t = rolled").using(grid=(2, 2))


def lstm(x, w, u):
    h = c = np.zeros((5, 64))
    outputs = []
    for each in x:
        f, i, g, o = np.split(each @ w + h @ u, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        outputs.append(h := sigmoid(o) * np.tanh(c))
    return np.array(outputs)


def nested(x, w):
    for _ in range(3):
        y = repeated(lambda y, _: np.tanh(y @ w), x, 3)
        x = x + y / y.shape[-1] ** 0.5 - y.mean()
    return x


SCANS = {
    "down rows": gated((70, 40), 0, dtype="bf16"),
    "up rows": gated((70, 40), 0, backwards=True),
    "across columns": gated((40, 70), 1),
    "back across columns": gated((2, 33, 45), 2, backwards=True),
    "through tiles": gated((11, 40, 33), 0),
    "back through tiles": gated((12, 5, 70), 0, backwards=True),
    "of a vector": gated((100,), 0),
    "before each step, in integers": Case(
        """
        kernel offsets(n: i32[45, 40]) -> (start: i32[45, 40]) {
            total = cast(zeros([40]), i32)
            for t in 45 {
                start[t] = total
                total = total + n[t]
            }
        }""",
        lambda n: np.cumsum(n, axis=0) - n,
        {"n": integers(-(2**25), 2**25)},
        EXACT,
    ),
    "that is not linear": Case(
        """
        kernel leaky(x: bf16[40, 50], decay: bf16[40]) -> (y: bf16[40, 50]) {
            v = zeros([40])
            for t in 50 {
                v = tanh(decay * v + x[:, t])
                y[:, t] = maximum(v, 0) * x[:, t]
            }
        }""",
        lambda x, decay: np.maximum(steps(lambda v, x: np.tanh(decay * v + x), 0, x, axis=1), 0) * x,
        {"decay": between(0, 0.9)},
    ),
    "of two states": Case(
        """
        kernel rotation(c: f32[37, 40], s: f32[37, 40]) -> (re: f32[37, 40], im: f32[37, 40]) {
            a = full([40], 1.0)
            b = zeros([40])
            for t in 37 {
                turned = a * c[t] - b * s[t]
                b = a * s[t] + b * c[t]
                a = turned
                re[t] = a
                im[t] = b
            }
        }""",
        rotation,
        {"c": between(0.6, 0.8), "s": between(0.6, 0.8)},
        1e-5,
    ),
    "with more inputs than DST holds": Case(
        """
        kernel clipped(a: f32[9, 40], b: f32[9, 40], low: f32[9, 40], high: f32[9, 40]) -> (y: f32[9, 40]) {
            h = zeros([40])
            for t in 9 {
                h = minimum(maximum(a[t] * h + b[t], low[t]), high[t])
                y[t] = h
            }
        }""",
        lambda *x: steps(lambda h, a, b, low, high: np.minimum(np.maximum(a * h + b, low), high), 0, *x),
        {"low": between(-2, 0), "high": between(0, 2)},
        1e-6,
    ),
    "with no inputs that change": Case(
        """
        kernel escape(cr: f32[40, 70], ci: f32[40, 70]) -> (count: f32[40, 70]) {
            re = 0.0
            im = 0.0
            count = 0.0
            for t in 12 {
                inside = re * re + im * im < 4
                next = where(inside, re * re - im * im + cr, re)
                im = where(inside, 2 * re * im + ci, im)
                re = next
                count = count + inside
            }
        }""",
        escape_times,
        {"cr": between(-1.5, 0.5), "ci": between(-1, 1)},
        1e-6,
        "loop t = rolled",
    ),
    "between products": Case(
        """
        kernel filtered(x: bf16[40, 50], w: bf16[50, 33], v: bf16[33, 20]) -> (y: bf16[40, 20]) {
            h = zeros([33])
            for t in 40 {
                h = 0.5 * h + x[t] @ w
                y[t] = h @ v
            }
        }""",
        lambda x, w, v: steps(lambda h, x: 0.5 * h + x, 0, x @ w) @ v,
        {"w": weights, "v": weights},
    ),
    "in a parallel loop": Case(
        """
        kernel peaks(x: bf16[3, 40, 33]) -> (y: bf16[3, 40, 33]) {
            parallel b in 3 {
                peak = full([33], -inf)
                for t in 40 {
                    peak = maximum(peak, x[b, t])
                    y[b, t] = peak
                }
            }
        }""",
        lambda x: np.maximum.accumulate(x, axis=1),
        {},
        EXACT,
    ),
}

_JOINED = {
    "a stencil, odd": stencil(5),
    "a stencil, even": stencil(4),
    "an LSTM": Case(
        """
        dim D = 64
        kernel lstm(x: bf16[5, 5, D], w: bf16[D, 4 * D], u: bf16[D, 4 * D]) -> (y: bf16[5, 5, D]) {
            h = zeros([5, D])
            c = zeros([5, D])
            for t in 5 {
                z = x[t] @ w + h @ u
                c = sigmoid(z[:, :D]) * c + sigmoid(z[:, D:2 * D]) * tanh(z[:, 2 * D:3 * D])
                h = sigmoid(z[:, 3 * D:]) * tanh(c)
                y[t] = h
            }
        }""",
        lstm,
        {"w": weights, "u": weights},
        pins="loop t = rolled; spill z",
    ).using(grid=(3, 2)),
    "a recurrent vector": Case(
        """
        kernel rnn(x: bf16[35, 70], w: bf16[70, 70]) -> (y: bf16[35, 70]) {
            h = zeros([70])
            for t in 35 {
                h = tanh(x[t] + 0.5 * (h @ w))
                y[t] = h
            }
        }""",
        lambda x, w: steps(lambda h, x: np.tanh(x + 0.5 * h @ w), np.zeros(70), x),
        {"w": weights},
        pins="loop t = rolled",
    ).using(grid=(2, 1)),
    "a row and a column of the state": Case(
        """
        kernel paths(d: f32[40, 40]) -> (y: f32[40, 40]) {
            y = d
            for k in 40 { y = minimum(y, y[:, k, None] + y[k]) }
        }""",
        lambda d: repeated(lambda e, k: np.minimum(e, e[:, k, None] + e[k]), d, 40),
        {"d": between(1, 100)},
        1e-6,
        "loop k = rolled",
    ).using(grid=(2, 2)),
    "products of the state with itself, an odd number of times": Case(
        """
        kernel orthogonal(g: bf16[40, 70]) -> (y: bf16[40, 70]) {
            x = g / 16
            for t in 5 {
                a = x @ x.mT
                x = 1.25 * x - (0.5 * a - 0.25 * (a @ a)) @ x
            }
            y = x
        }""",
        lambda g: repeated(lambda x, _: 1.25 * x - (0.5 * (a := x @ x.T) - 0.25 * a @ a) @ x, g / 16, 5),
        pins="loop t = rolled; spill a, a.operand, x.state.operand",
    ).using(grid=(2, 2)),
    "one inside another": Case(
        """
        kernel nested(inout x: bf16[40, 64], w: bf16[64, 64]) {
            for i in 3 {
                y = x
                for j in 3 { y = tanh(y @ w) }
                x = x + y / 8 - mean(y)
            }
        }""",
        nested,
        {"w": weights},
        pins="loop i = rolled, j = rolled",
    ).using(grid=(2, 2)),
}
ROUNDS = _JOINED | {
    f"{name}, a launch for each stage": _JOINED[name].using(disabled=("join-stages",))
    for name in ("a stencil, odd", "an LSTM", "one inside another")
}

LOOPS = {f"a scan {name}": case for name, case in SCANS.items()} | ROUNDS
