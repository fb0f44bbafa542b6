"""Sums under a maximum or a mask, written as plain maths, at small ragged sizes."""

import numpy as np
from acceptance.case import Case, between, integers, weights

from tkc.runtime.driver import Options

S, T, E = 150, 200, 40
BACK = np.arange(S)[:, None] + (T - S) - np.arange(T)
"""How far each key is behind each query."""

_SIZES = f"dim KV = 2, G = 2, S = {S}, T = {T}, E = {E}, V = 1100\n"
_HEADS = "q: bf16[KV, G, S, E], k: bf16[KV, 1, T, E], v: bf16[KV, 1, T, E]"
_START = "back = arange(S)[:, None] + (T - S) - arange(T); s = q @ k.mT / sqrt(E)"
_BLOCKS = "spread (S, G, KV) over all; block E = 2, E_k = 2, S = 2, T = 2; subblock 2x2; cross false"


def _case(signature, body, answer, pins="", tolerance=5e-3, **draws):
    text = f"{_SIZES}kernel k{signature} {{ {body} }}"
    return Case(text, answer, draws, tolerance, pins, Options(grid=(3, 2)))


def _heads(body, answer, more="", pins=f"{_BLOCKS}; block G = 1; deal snake", **draws):
    """`answer` takes the scores, the values and any further inputs."""
    return _case(
        f"({_HEADS}{more}) -> (o: bf16[KV, G, S, E])",
        f"{_START}; {body}",
        lambda q, k, *rest: answer(q @ k.swapaxes(-1, -2) / np.sqrt(E), *rest),
        pins,
        **draws,
    )


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def logsumexp(x):
    return np.log(np.exp(x - x.max(-1, keepdims=True)).sum(-1)) + x.max(-1)


def masked(text, mask, **options):
    return _heads(
        f"o = softmax(where({text}, s, -inf)) @ v",
        lambda s, v: softmax(np.where(mask, s, -np.inf)) @ v,
        **options,
    )


def _with_sink(s, v, sink):
    both = np.concatenate([np.where(BACK >= 70, s, -np.inf), np.broadcast_to(sink, (*s.shape[:-1], 1))], -1)
    return softmax(both)[..., :-1] @ v


MASKS = {
    "causal": ("back >= 0", BACK >= 0),
    "window": ("(back >= 0) & (back < 45)", (BACK >= 0) & (BACK < 45)),
    "band": ("abs(back) <= 20", abs(BACK) <= 20),
    "block-diagonal": (
        "arange(S)[:, None] // 48 == arange(T) // 48",
        np.arange(S)[:, None] // 48 == np.arange(T) // 48,
    ),
    "ahead": ("~(back > 3)", BACK <= 3),
    "window and first keys": (
        "(back >= 0) & ((back < 9) | (arange(T) < 4))",
        (BACK >= 0) & ((BACK < 9) | (np.arange(T) < 4)),
    ),
}

ATTENTION = {name: masked(*mask) for name, mask in MASKS.items()} | {
    "heads in one block": masked(*MASKS["window"], pins=f"{_BLOCKS}; block G = 2; deal backwards"),
    "large scores": masked(
        *MASKS["causal"], q=lambda rng, shape: rng.integers(-9, 9, shape) * 8, k=integers(-3, 4)
    ),
    "as planned": masked(*MASKS["causal"], pins=""),
    "bias and cap": _heads(
        "o = softmax(5 * tanh(s / 5) + bias + where(back >= 0, 0, -inf)) @ v",
        lambda s, v, bias: softmax(np.where(BACK >= 0, 5 * np.tanh(s / 5) + bias, -np.inf)) @ v,
        ", bias: bf16[G, S, T]",
    ),
    "sink, and rows with no keys": _heads(
        """s = where(back >= 70, s, -inf); m = maximum(max(s, axis=-1, keepdims=true), sink); e = exp(s - m)
        o = e / (sum(e, axis=-1, keepdims=true) + exp(sink - m)) @ v""",
        _with_sink,
        ", sink: bf16[KV, G, 1, 1]",
    ),
    "sink as a column": _heads(
        """both = concatenate([where(back >= 70, s, -inf), zeros([KV, G, S, 1]) + sink], axis=-1)
        o = softmax(both)[..., :T] @ v""",
        _with_sink,
        ", sink: bf16[KV, G, 1, 1]",
    ),
    "transposed scores": _heads(
        "e = exp(s.mT - max(s.mT, axis=-2, keepdims=true)); o = (e / sum(e, axis=-2, keepdims=true)).mT @ v",
        lambda s, v: softmax(s) @ v,
        pins="block E = 2, E_k = 2, S = 2, T = 2",
    ),
    "temperature after the shift": _heads(
        "e = exp((s - max(s, axis=-1)[..., None]) / 0.7); o = (e @ v) / sum(e, axis=-1)[..., None]",
        lambda s, v: softmax(s / 0.7) @ v,
    ),
    "empty rows set to zero": _heads(
        "o = where(back >= 70, softmax(where(back >= 70, s, -inf)), 0) @ v",
        lambda s, v: np.where(BACK >= 70, softmax(np.where(BACK >= 70, s, -np.inf)), 0) @ v,
    ),
    "no softmax": _heads("o = where(back >= 0, s, 0) @ v", lambda s, v: np.where(BACK >= 0, s, 0) @ v),
    "down the columns": _case(
        "(s: bf16[T, S], v: bf16[E, T]) -> (o: bf16[E, S])",
        "e = exp(s - max(s, axis=0)); o = v @ (e / sum(e, axis=0))",
        lambda s, v: v @ softmax(s, 0),
        "block T = 2",
    ),
    "one query, in parts": _case(
        "(q: bf16[3, E], k: bf16[V, E], v: bf16[V, E]) -> (o: bf16[3, E])",
        "o = softmax(q @ k.mT / sqrt(E)) @ v",
        lambda q, k, v: softmax(q @ k.T / np.sqrt(E)) @ v,
    ),
}


def up_to_positions(positions):
    return _case(
        "(q: bf16[4, 3, E], k: bf16[4, T, E], v: bf16[4, T, E], pos: i32[4]) -> (o: bf16[4, 3, E])",
        "o = softmax(where(arange(T) <= pos[:, None, None], q @ k.mT / sqrt(E), -inf)) @ v",
        lambda q, k, v, pos: (
            softmax(np.where(np.arange(T) <= pos[:, None, None], q @ k.swapaxes(1, 2) / np.sqrt(E), -np.inf))
            @ v
        ),
        "block T = 2",
        pos=lambda rng, shape: np.array(positions),
    )


def _gradients(q, k, v, d_o):
    p = softmax(np.where(BACK >= 0, q @ k.T / np.sqrt(E), -np.inf))
    d_p = d_o @ v.T
    d_s = p * (d_p - (p * d_p).sum(-1, keepdims=True)) / np.sqrt(E)
    return d_s @ k, d_s.T @ q, p.T @ d_o


BACKWARD = _case(
    """(q: bf16[S, E], k: bf16[T, E], v: bf16[T, E], d_o: bf16[S, E])
    -> (d_q: bf16[S, E], d_k: bf16[T, E], d_v: bf16[T, E])""",
    f"""{_START}; p = softmax(where(back >= 0, s, -inf)); d_v = p.mT @ d_o; d_p = d_o @ v.mT
    d_s = where(back >= 0, p * (d_p - sum(p * d_p, axis=-1, keepdims=true)) / sqrt(E), 0)
    d_q = d_s @ k; d_k = (q.mT @ d_s).mT""",
    _gradients,
    "block E = 2, E_k = 2, S = 2, T = 2, S_k = 2, T_k = 2",
)

_LOGITS = "x: bf16[70, E], w: bf16[E, V]"

CHAINED = {
    "logsumexp of scores": _case(
        f"({_HEADS}) -> (o: f32[KV, G, S])",
        f"""{_START}; s = where(back >= 0, s, -inf); m = max(s, axis=-1)
        o = m + log(sum(exp(s - m[..., None]), axis=-1))""",
        lambda q, k, v: logsumexp(np.where(BACK >= 0, q @ k.swapaxes(-1, -2) / np.sqrt(E), -np.inf)),
    ),
    "attention with its logsumexp": _case(
        f"({_HEADS}) -> (o: bf16[KV, G, S, E], lse: bf16[KV, G, S])",
        f"""{_START}; m = max(s, axis=-1); e = exp(s - m[..., None]); total = sum(e, axis=-1)
        o = e / total[..., None] @ v; lse = m + log(total)""",
        lambda q, k, v: (softmax(s := q @ k.swapaxes(-1, -2) / np.sqrt(E)) @ v, logsumexp(s)),
        "block T = 2, S = 2",
    ),
    "cross-entropy by a one-hot sum": _case(
        f"({_LOGITS}, labels: i32[70]) -> (loss: f32[])",
        """z = x @ w; z = z - max(z, axis=-1, keepdims=true)
        loss = mean(log(sum(exp(z), axis=-1)) - sum(where(arange(V) == labels[:, None], z, 0), axis=-1))""",
        lambda x, w, labels: (logsumexp(x @ w) - (x @ w)[np.arange(70), labels]).mean(),
        w=weights,
        labels=integers(0, 1100),
    ),
    "cross-entropy by a gather": _case(
        f"({_LOGITS}, b: bf16[V], labels: i32[70]) -> (loss: f32[70])",
        """z = x @ w + b; z = z - max(z, axis=-1, keepdims=true)
        loss = -(z - log(sum(exp(z), axis=-1, keepdims=true)))[arange(70), labels]""",
        lambda x, w, b, labels: logsumexp(x @ w + b) - (x @ w + b)[np.arange(70), labels],
        w=weights,
        labels=integers(-1100, 1100),
    ),
    "cross-entropy with soft labels": _case(
        f"({_LOGITS}, t: bf16[70, V]) -> (loss: f32[70])",
        """z = x @ w; z = z - max(z, axis=-1, keepdims=true)
        loss = -sum(t * (z - log(sum(exp(z), axis=-1, keepdims=true))), axis=-1)""",
        lambda x, w, t: -(t * np.log(softmax(x @ w))).sum(-1),
        w=weights,
        t=between(0, 0.002),
    ),
    "norm that cannot overflow": _case(
        "(x: f32[3, 4100]) -> (norm: f32[3, 1])",
        "m = max(abs(x), axis=-1, keepdims=true); norm = m * sqrt(sum((x / m) ** 2, axis=-1, keepdims=true))",
        lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
        tolerance=2e-6,
        x=between(-1e30, 1e30),
    ),
    "triangular product": _case(
        "(a: bf16[T, T], b: bf16[T, S]) -> (c: bf16[T, S])",
        "c = where(arange(T)[:, None] <= arange(T), a, 0) @ b",
        lambda a, b: np.triu(a) @ b,
        "block T = 2, T_k = 2",
    ),
    "least in a band": _case(
        "(x: f32[S, T]) -> (y: f32[S, 1])",
        "y = min(where(abs(arange(S)[:, None] + (T - S) - arange(T)) < 20, x, inf), axis=-1, keepdims=true)",
        lambda x: np.where(abs(BACK) < 20, x, np.inf).min(-1, keepdims=True),
        "block S = 1, T = 2",
        0.0,
    ),
}
