"""Kernels whose tensors are row-major on the device."""

import numpy as np
from acceptance.case import EXACT, Case, example, integers


def by_rows(case, *names, **dims):
    pins = "layout " + ", ".join(f"{name} = row_major" for name in names)
    return case.sized(**dims).using(grid=(2, 2)).pinning("; ".join(filter(None, (pins, case.pins))))


ROW_MAJOR = {
    "rows copied, several scratches wide": by_rows(
        example("copy").pinning("block N = 5"), "x", "y", M=45, N=331
    ),
    "rows to tiles and tiles to rows": by_rows(example("matmul"), "a", "c", M=77, K=50, N=133),
    "row-major vectors beside a matrix": by_rows(example("layernorm"), "x", "gamma", "beta", "y", M=37, N=75),
    "row-major vectors, streamed": by_rows(example("pipeline").pinning("stream t"), "a", "b", "c", N=5001),
    "rows updated in place": by_rows(example("adamw"), "w", "m", "v", "g", M=33, N=70),
    "batches of rows in L1, transposed": by_rows(
        Case(
            "kernel k(x: i32[3, 70, 41]) -> (y: i32[3, 41, 70]) { y = x.mT }",
            lambda x: x.swapaxes(1, 2),
            {"x": integers(-(2**31), 2**31)},
            EXACT,
            "place x = l1, y = l1",
        ),
        "x",
        "y",
    ),
    "rows of one element, up to the end of L1": by_rows(
        Case(
            "kernel k(x: bf16[64, 33, 1]) -> (y: bf16[64, 33]) { y = x[:, :, 0] }",
            lambda x: x[:, :, 0],
            tolerance=EXACT,
            pins="place x = l1",
        ),
        "x",
    ),
    "a row-major table": by_rows(
        Case(
            "kernel k(table: bf16[50, 40], ids: i32[37]) -> (y: bf16[37, 40]) { y = table[ids] }",
            lambda table, ids: table[ids],
            {"ids": integers(-50, 50)},
            EXACT,
        ),
        *("table", "ids", "y"),
    ),
    "elements of a row-major vector, from DRAM": by_rows(
        example("gather").pinning("recompute table"), "table", "left", "right", "t", T=1301, N=70
    ),
    "slices of rows": by_rows(example("stencil"), "u", H=37, W=75),
    "a row-major scalar": by_rows(
        Case("kernel k(x: f32[5, 3]) -> (y: f32[]) { y = max(x) }", np.max, tolerance=EXACT), "x", "y"
    ),
}
