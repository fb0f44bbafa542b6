"""However a batch of vectors meets a matrix, the result is right, and the vectors share tiles."""

import numpy as np
import pytest
from acceptance.case import Case, weights

from tkc.backends.sim import simulate
from tkc.dialects import tile
from tkc.dialects.base import ops_in, tensor_of
from tkc.passes.pipeline import Plan
from tkc.runtime.driver import run_passes

X, Y = "x: bf16[300, 70]", "y: bf16[300, 70]"


def with_matrix(body, answer):
    return Case(f"kernel k({X}, w: bf16[70, 70]) -> ({Y}) {{ {body} }}", answer, {"w": weights})


CASES = {
    "rows in a loop": with_matrix("parallel u in 300 { y[u] = x[u] @ w }", lambda x, w: x @ w),
    "columns in a loop": with_matrix("parallel u in 300 { y[u] = w @ x[u] }", lambda x, w: x @ w.T),
    "columns": with_matrix("y = relu(w @ x[..., None])[..., 0]", lambda x, w: np.maximum(x @ w.T, 0)),
    "a matrix that repeats": with_matrix(
        "y = (x[:, None] @ full([300, 70, 70], w))[:, 0]", lambda x, w: x @ w
    ),
    "a state for each": with_matrix(
        "parallel u in 300 { h = x[u]; for t in 4 { h = tanh(w @ h) }; y[u] = h }",
        lambda x, w: np.tanh(np.tanh(np.tanh(np.tanh(x @ w.T) @ w.T) @ w.T) @ w.T),
    ),
    "a matrix for each head": Case(
        """kernel k(x: bf16[300, 3, 70], w: bf16[3, 70, 40]) -> (y: bf16[300, 3, 40]) {
            y = (x[:, :, None] @ w)[:, :, 0]
        }""",
        lambda x, w: np.einsum("thd,hde->the", x, w),
    ),
    "rows times columns": Case(
        f"kernel k({X}, z: bf16[300, 70]) -> (y: f32[300]) {{ y = (x[:, None] @ z[..., None])[:, 0, 0] }}",
        lambda x, z: (x * z).sum(axis=1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_result_on_sim(name):
    case = CASES[name].using(grid=(2, 1))
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)


@pytest.mark.parametrize("name", CASES)
def test_no_product_has_a_single_row_or_column(name):
    job = CASES[name].using(grid=(2, 1)).job
    module, kinds = job.module.clone(), [type(each) for each in job.passes]
    run_passes(module, job.passes[: kinds.index(Plan)])
    shapes = [tensor_of(op.result).shape for op in ops_in(module, tile.MatmulOp)]
    assert [shape for shape in shapes if 1 in shape[-2:]] == []
