"""Reductions that are split, looked up or unrolled, at small ragged sizes."""

import numpy as np
from acceptance.case import EXACT, Case, between, example, integers

from tkc.runtime.driver import Options

SMALL = Options(grid=(3, 2))


def _case(signature, body, answer, tolerance=2e-6, pins="", **draws):
    return Case(
        f"dim B = 3, C = 14, H = 40\nkernel k{signature} {{ {body} }}", answer, draws, tolerance, pins, SMALL
    )


def _nbody(p, mass):
    d = p[None] - p[:, None]
    return (d * (mass * ((d * d).sum(-1) + 1e-4) ** -1.5)[..., None]).sum(1)


def _kmeans(x, centres):
    label = ((x[:, None] - centres) ** 2).sum(-1).argmin(-1)
    member = label[:, None] == np.arange(len(centres))
    return member.T @ x / np.maximum(member.sum(0), 1)[:, None], label


def _log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


SPLIT = {
    "rows of a final sum": _case(
        "(x: bf16[170, 200]) -> (y: f32[])",
        "total = sum(sqrt(sum(x * x, axis=-1)), keepdims=true); y = total[0]",
        lambda x: np.sqrt((x * x).sum(-1)).sum(),
        pins="split total = 6",
    ),
    "two axes": _case(
        "(x: f32[3, 50, 40]) -> (y: f32[1, 1, 1])",
        "y = max(x, keepdims=true)",
        lambda x: x.max(keepdims=True),
        EXACT,
        "split y = 6",
    ),
    "long rows": _case(
        "(x: i32[2, 40, 650]) -> (y: i32[2, 40, 1])",
        "y = sum(x, axis=-1, keepdims=true)",
        lambda x: x.sum(-1, keepdims=True),
        pins="split y = 4",
        x=integers(-1000, 1000),
    ),
    "two in one read": _case(
        "(x: bf16[750, 40]) -> (y: f32[1, 40])",
        "low = min(x, axis=0, keepdims=true); high = max(x, axis=0, keepdims=true); y = high - low",
        lambda x: np.ptp(x, axis=0, keepdims=True),
        pins="split low = 6; split high = 6",
    ),
    "matrix by vector": _case(
        "(a: bf16[40, 300], b: bf16[300, 1]) -> (y: bf16[40, 1])", "y = a @ b", np.matmul, 5e-3, "split y = 5"
    ),
}

LOOKED_UP = {
    "cross entropy": example("cross_entropy").sized(T=70, V=300).using(grid=(3, 2)),
    "labels outside": _case(
        "(x: f32[300, 40], at: i32[40]) -> (y: f32[40])",
        "y = sum(where(at == arange(300)[:, None], x * 2 + 1, 0), axis=0)",
        lambda x, at: np.where(at == np.arange(300)[:, None], x * 2 + 1, 0).sum(0),
        at=integers(-100, 400),
    ),
    "gather of a function": _case(
        "(x: bf16[40, 300], at: i32[40]) -> (y: f32[40])",
        "y = (x - log(sum(exp(x), axis=-1, keepdims=true)))[arange(40), at]",
        lambda x, at: _log_softmax(x)[np.arange(40), at],
        at=integers(-300, 300),
    ),
}

LOOKED_UP |= {
    "rows of a function": _case(
        "(x: bf16[90, 40], bias: f32[40], at: i32[35]) -> (y: f32[35, 40])",
        "y = (x * 3 + bias)[at]",
        lambda x, bias, at: (x * 3 + bias)[at],
        at=integers(-90, 90),
    ),
    "columns": _case(
        "(x: bf16[2, 70, 50], at: i32[45]) -> (y: bf16[2, 70, 45])",
        "y = x[:, :, at]",
        lambda x, at: x[:, :, at],
        EXACT,
        at=integers(-50, 50),
    ),
}

UNROLLED = {
    "nbody": _case(
        "(p: f32[70, 3], mass: f32[70]) -> (a: f32[70, 3])",
        """d = p[None] - p[:, None]; r2 = sum(d * d, axis=-1) + 1e-4
        a = sum(d * (mass * r2 ** -1.5)[..., None], axis=1)""",
        _nbody,
        mass=between(0.5, 2),
    ),
    # Far from the origin, where |x|^2 - 2xc + |c|^2 would lose every digit.
    "distances": _case(
        "(x: f32[70, 13], c: f32[40, 13]) -> (d: f32[70, 40])",
        "d = sum((x[:, None] - c) ** 2, axis=-1)",
        lambda x, c: ((x[:, None] - c) ** 2).sum(-1),
        x=between(1000, 1001),
        c=between(1000, 1001),
    ),
    "distances in more dimensions than a tile has": _case(
        "(x: f32[90, 65], c: f32[60, 65]) -> (d: f32[90, 60])",
        "d = sum((x[:, None] - c) ** 2, axis=-1)",
        lambda x, c: ((x[:, None] - c) ** 2).sum(-1),
    ),
    "kmeans": _case(
        "(x: f32[100, 11], centres: f32[40, 11]) -> (moved: f32[40, 11], label: i32[100])",
        """d = sum((x[:, None, :] - centres) ** 2, axis=-1)
        label = min(where(d == min(d, axis=-1, keepdims=true), arange(40), 40), axis=-1)
        member = label[:, None] == arange(40)
        moved = member.mT @ x / maximum(sum(member, axis=0), 1)[:, None]""",
        _kmeans,
        1e-3,
    ),
    "a longer kept axis": _case(
        "(a: i32[70, 6], b: i32[190, 6]) -> (y: i32[70, 6])",
        "y = min(abs(a[:, None] - b) + a[:, None], axis=1)",
        lambda a, b: (abs(a[:, None] - b) + a[:, None]).min(1),
        a=integers(-99, 99),
        b=integers(-99, 99),
    ),
}


def _masked(rng, shape):
    """Whole parts of each row are minus infinity, and the rest lie far apart."""
    return np.where(np.arange(shape[-1]) < 1000, -np.inf, rng.standard_normal(shape) * 20)


RESCALED = {
    "softmax of long rows": _case(
        "(x: f32[3, 4100]) -> (y: f32[3, 4100])",
        "y = softmax(x)",
        lambda x: np.exp(_log_softmax(x)),
        x=_masked,
    ),
    "softmax of a flat vector": _case(
        "(x: bf16[131100]) -> (y: f32[131100])", "y = softmax(x)", lambda x: np.exp(_log_softmax(x))
    ),
    "logsumexp of long columns": _case(
        "(x: bf16[4100, 5]) -> (y: f32[1, 5])",
        "m = max(x, axis=0, keepdims=true); y = m + log(sum(exp(x - m), axis=0, keepdims=true))",
        lambda x: np.log(np.exp(x).sum(0, keepdims=True)),
    ),
}

REDUCTIONS = (
    SPLIT
    | RESCALED
    | LOOKED_UP
    | UNROLLED
    | {
        "batch norm": _case(
            "(x: bf16[B, C, H, 20]) -> (y: f32[B, C, H, 20])",
            "y = x - mean(x, axis=[0, 2, 3], keepdims=true)",
            lambda x: x - x.mean((0, 2, 3), keepdims=True),
            pins="fuse y.mean; spread C over all; keep x",
        ),
        "rows of results": _case(
            "(x: bf16[5, 40, 170]) -> (y: bf16[5, 40])", "y = max(x, axis=-1)", lambda x: x.max(-1), EXACT
        ),
    }
)
