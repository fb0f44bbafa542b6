"""Kernels on sharded tensors, with the tensors that each should use where they lie."""

import numpy as np
from acceptance.case import Case, example, weights


def _placed(case, shards, names, more=""):
    places = ", ".join(f"{name} = shards {shards}" for name in names.split())
    return case.pinning(f"place {places}; grid {shards.split()[-1]}; {more}")


def _add(*shape):
    kind = f"bf16{list(shape)}"
    return Case(
        f"kernel add(a: {kind}, b: {kind}) -> (y: {kind}) {{ y = a + 2 * b }}", lambda a, b: a + 2 * b
    )


_UPDATE = Case(
    "kernel update(inout x: f32[130, 96], g: f32[130, 96]) { x = x - 0.5 * g }",
    lambda x, g: x - 0.5 * g,
    tolerance=1e-7,
)
_CENTRE = Case(
    "kernel centre(inout x: bf16[128, 192]) { x = x - mean(x, axis=-1, keepdims=true) }",
    lambda x: x - x.mean(-1, keepdims=True),
)
_COPY = Case("kernel copy(x: bf16[128, 64]) -> (y: bf16[128, 64]) { y = x }", lambda x: x)
_CHAIN = Case(
    """kernel chain(x: bf16[128, 64]) -> (y: bf16[128, 64]) {
        t = tanh(x)
        y = t * x
    }""",
    lambda x: np.tanh(x) * x,
)
_matmul = example("matmul").sized(M=250, K=128, N=64).given(b=weights)
_layernorm = example("layernorm").sized(M=120, N=170)

IN_PLACE = {
    "height shards": (_placed(_add(210, 70), "2x3 on 3x2", "a b y"), "a b y"),
    "width shards": (_placed(_add(40, 300), "2x3 on 2x2", "a b y"), "a b y"),
    "block shards": (_placed(_add(160, 190), "3x2 on 3x2", "a b y"), "a b y"),
    "shards of whole batches": (_placed(_add(7, 40, 64), "4x2 on 2x2", "a b y"), "a b y"),
    "shards beside DRAM": (_placed(_add(256, 64), "4x2 on 2x1", "a y", "block a.0 = 2"), "a y"),
    "a shard that is updated": (_placed(_UPDATE, "2x3 on 3x1", "x g"), "x g"),
    "a shard that is read twice and updated": (_placed(_CENTRE, "1x6 on 2x2", "x"), "x x.new"),
    "a shard that is copied out": (_placed(_COPY, "1x2 on 2x2", "x"), "x"),
    "a temporary's shards": (_placed(_CHAIN, "1x2 on 2x2", "x t y", "spill t"), "x t y"),
    "a norm of shards": (_placed(_layernorm, "1x6 on 2x2", "x y"), "x y"),
    "a product of shards": (
        _matmul.pinning("place a = shards 2x4 on 2x2, c = shards 2x2 on 2x2; grid 2x2"),
        "a c",
    ),
}
SHARDS = {name: case for name, (case, _) in IN_PLACE.items()}
