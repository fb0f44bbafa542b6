"""matmul_tuned.csv and matmul_default.csv: `ttnn.matmul`, replayed from a trace and timed by the host."""

from peers import matmul
from peers.plan import Plan

from replay.dataset import Dataset, Row
from tkc.base.formats import DType, Fidelity

_PROBLEM = ("card", "grid_x", "grid_y", "m", "k", "n", "dtype", "fidelity")
_MEMORIES = {"a": "in0_memory", "b": "in1_memory", "c": "out_memory"}
_CONFIG = (
    "in0_block_w",
    "per_core_m",
    "per_core_n",
    "out_block_h",
    "out_block_w",
    "subblock_h",
    "subblock_w",
)


def dtype_named(name: str) -> DType:
    return DType(name.removesuffix("_b").replace("fp32", "f32"))


def problem_of(row: Row) -> matmul.Problem:
    width, height, m, k, n = (int(row[column]) for column in _PROBLEM[1:6])
    dtype = dtype_named(row["dtype"])
    dst = DType.F32 if dtype.is_32_bit else DType.BF16
    return matmul.Problem(row["card"], (width, height), m, k, n, dtype, Fidelity(row["fidelity"]), dst)


def tuned_plan(row: Row) -> Plan:
    depth, core_rows, core_cols, rows, cols, sub_rows, sub_cols = (int(row[column]) for column in _CONFIG)
    config = matmul.Config((core_rows, core_cols), (rows, cols), depth, (sub_rows, sub_cols))
    sharded = "".join(name for name, column in _MEMORIES.items() if row[column] == "L1")
    return matmul.plan(problem_of(row), config, sharded)


def default_plan(row: Row) -> Plan:
    """The measured runs' plans are not published, so this takes the one that ttnn's source would choose."""
    problem = problem_of(row)
    return matmul.plan(problem, matmul.default_config(problem))


TUNED = Dataset(
    stem="matmul_tuned",
    inputs=(*_PROBLEM, *_MEMORIES.values(), *_CONFIG),
    measured="time_ns",
    predictor=lambda row: tuned_plan(row).modelled_us() * 1000,
)

DEFAULT = Dataset(
    stem="matmul_default",
    inputs=_PROBLEM,
    measured="time_ns",
    predictor=lambda row: default_plan(row).modelled_us() * 1000,
    is_fitted=False,
)
