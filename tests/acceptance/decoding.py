"""The steps of decoding, for four users whose positions are at the ends of tiles and of the cache."""

import numpy as np
from acceptance.case import EXACT, Case, between, weights

from tkc.base.formats import DType
from tkc.base.rounding import round_to

USERS, LENGTH = np.arange(4), 96
DIMS = f"dim B = 4, KV = 2, G = 3, T = {LENGTH}, E = 32\n"


def positions(rng, shape):
    return rng.permutation([0, 31, 32, LENGTH - 1])


def small_integers(rng, shape):
    """A block float holds them exactly."""
    return rng.integers(-9, 10, shape)


def appended(cache, new, pos):
    cache = cache.copy()
    cache[USERS, :, pos] = new
    return cache


def attended(q, keys, values, pos):
    scores = q @ keys.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    shares = np.exp(np.where(np.arange(LENGTH) <= pos[:, None, None, None], scores, -np.inf))
    return shares / shares.sum(-1, keepdims=True) @ values


def _pages(pool, table):
    return pool[table].swapaxes(1, 2).reshape(4, 2, LENGTH, 32)


def _layer(x, pos, keys, values, turn, wq, wk, wv, wo):
    def heads(w):
        return (x @ w).reshape(4, 2, -1, 32)

    keys = appended(keys, round_to(heads(wk)[:, :, 0] * turn[pos][:, None], DType.BF16), pos)
    values = appended(values, round_to(heads(wv)[:, :, 0], DType.BF16), pos)
    keys, values = (round_to(each, DType.BFP8).astype(float) for each in (keys, values))
    return keys, values, x + attended(heads(wq), keys, values, pos).reshape(4, -1) @ wo


def _stored(x, at, rows):
    x = x.copy()
    for index, row in zip(at, rows, strict=True):
        x[index] = row
    return x


_ATTEND = """fn attend(q, k, v, pos) {
    return softmax(where(arange(T) <= pos[:, None, None, None], q @ k.mT / sqrt(E), -inf)) @ v
}
"""

DECODING = {
    "append": Case(
        DIMS
        + """kernel append(inout cache: bfp8[B, KV, T, E], new: bf16[B, KV, E], pos: i32[B]) {
            cache[arange(B), :, pos] = new
        }""",
        appended,
        {"cache": small_integers, "new": small_integers, "pos": positions},
        EXACT,
    ),
    "attention": Case(
        DIMS
        + _ATTEND
        + """kernel attention(q: bf16[B, KV, G, E], k: bfp8[B, KV, T, E], v: bfp8[B, KV, T, E], pos: i32[B])
            -> (o: bf16[B, KV, G, E]) { o = attend(q, k, v, pos) }""",
        attended,
        {"pos": positions},
        pins="block T = 1",
    ),
    "paged attention": Case(
        DIMS
        + _ATTEND
        + """fn pages(pool, table) = reshape(transpose(pool[table], axes=[0, 2, 1, 3, 4]), [B, KV, T, E])
        kernel paged(q: bf16[B, KV, G, E], k: bfp8[14, KV, 32, E], v: bfp8[14, KV, 32, E], table: i32[B, 3],
                     pos: i32[B]) -> (o: bf16[B, KV, G, E]) {
            o = attend(q, pages(k, table), pages(v, table), pos)
        }""",
        lambda q, k, v, table, pos: attended(q, _pages(k, table), _pages(v, table), pos),
        {"table": lambda rng, shape: rng.permutation(14)[:12].reshape(shape), "pos": positions},
        pins="block T = 1",
    ),
    "a layer that appends and then attends": Case(
        DIMS
        + _ATTEND
        + """kernel layer(x: bf16[B, 64], pos: i32[B], inout k: bfp8[B, KV, T, E], inout v: bfp8[B, KV, T, E],
                     const turn: bf16[T, E], const wq: bfp8[64, KV * G * E], const wk: bfp8[64, KV * E],
                     const wv: bfp8[64, KV * E], const wo: bfp4[KV * G * E, 64]) -> (y: bf16[B, 64]) {
            k[arange(B), :, pos] = reshape(x @ wk, [B, KV, E]) * turn[pos][:, None]
            v[arange(B), :, pos] = reshape(x @ wv, [B, KV, E])
            y = x + reshape(attend(reshape(x @ wq, [B, KV, G, E]), k, v, pos), [B, -1]) @ wo
        }""",
        _layer,
        {"pos": positions, "turn": between(-1, 1), **dict.fromkeys(["wq", "wk", "wv", "wo"], weights)},
        1e-2,
    ),
    "rows, of which the last of equals wins": Case(
        "kernel rows(inout x: f32[400, 40], at: i32[6], rows: f32[6, 40]) { x[at] = rows }",
        _stored,
        {"at": lambda rng, shape: rng.permutation([0, 31, 31, 32, -1, 399])},
        EXACT,
    ),
    "a block float's huge value, which is overwritten": Case(
        """kernel twice(inout x: bfp8[4096], at: i32[1], huge: bf16[1]) { x[at] = huge; x[at] = 1 }""",
        lambda x, at, huge: _stored(x, at, [1]),
        {"x": small_integers, "at": lambda rng, shape: [40], "huge": between(1e6, 2e6)},
        EXACT,
    ),
}
DECODING = {name: case.using(grid=(2, 2)) for name, case in DECODING.items()}
