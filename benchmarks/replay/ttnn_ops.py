"""ttnn_ops.csv: single ops from the device profiles of whole models, against tkc's own plan for each.

tkc gets the op's formats, fidelity, width of DST, placement and the cores that the profile had. An op with
16-bit DST is compiled at `fast`, which like it keeps no NaN.
"""

import math
import re
from functools import cache
from typing import NamedTuple

from peers.plan import STEP_BUDGET, block

from replay.dataset import Dataset, Row
from tkc.backends.machine.timing.run import time_kernel
from tkc.base.formats import TILE, Precision, ceil_div
from tkc.base.targets import TARGETS
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

# The profiles put this between programs, and leave it out of a kernel's time. The rest of a launch stays in.
_GAP_NS = 600

_DTYPES = {"BFLOAT16": "bf16", "BFLOAT8_B": "bfp8", "BFLOAT4_B": "bfp4", "FLOAT32": "f32", "INT32": "i32"}
_CONFIG_WORD = re.compile(r"(?<!\S)[A-Z][A-Z_]+(?!\S)")

# fmt: off
_FUNCTIONS = {
    "ADD": "{} + {b}", "SUB": "{} - {b}", "MUL": "{} * {b}", "DIV": "{} / {b}", "GE": "{} >= {b}",
    "LOGICAL_AND": "({} != 0) & ({b} != 0)", "WHERE_TST": "where({} != 0, s, {b})",
    "WHERE_TSS": "where({} != 0, s, -s)", "ADD_UNARY_SFPU": "{} + s", "NEG": "-{}", "RECIP": "1 / {}",
    "GTZ": "{} > 0", "LTZ": "{} < 0", "EQZ": "{} == 0",
    "LAYERNORM": "layernorm({}, b, c, 1e-5)", "RMSNORM": "rmsnorm({}, b, 1e-5)",
    **{name.upper(): name + "({})" for name in ("relu", "exp", "erf", "gelu", "silu", "sigmoid", "tanh")},
}
# fmt: on


class _Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    memory: str
    is_row_major: bool = False


def _machine(row: Row) -> tuple[str, tuple[int, int]]:
    """The profiles' names give the card and the cores, where those are not a whole p150."""
    profile = row["profile"]
    card = "n150" if row["arch"].startswith("wormhole") else "p100" if "p100" in profile else "p150"
    return card, (8, 8) if "_64_" in profile else (5, 4) if profile.startswith("bh20") else TARGETS[card].grid


def _tensor(row: Row, name: str) -> _Tensor:
    dtype, _, layout = row[f"{name}_dtype"].partition(":")
    *batch, rows, cols = map(int, row[f"{name}_shape"].split("x"))
    shape = [*(size for size in batch if size > 1), rows, cols]
    return _Tensor(_DTYPES[dtype], shape, row[f"{name}_memory"], layout == "ROW_MAJOR")


def _tensors(row: Row) -> dict[str, _Tensor]:
    """Shapes are padded to tiles, so a second operand of 32 rows beside a taller one is a single row."""
    a, y, kind = _tensor(row, "in0"), _tensor(row, "out"), row["op"]
    tensors = {"a": a, "y": y}
    if row["in1_shape"] and kind not in ("Unary", "Typecast"):  # Theirs is the result's own memory.
        b = _tensor(row, "in1")
        is_row = kind == "LayerNorm" or ("Matmul" not in kind and b.shape != a.shape)
        tensors["b"] = b._replace(shape=a.shape[-1:]) if is_row else b
        if row["in2_shape"] and "Binary" not in kind:
            tensors["c"] = _Tensor(b.dtype, y.shape[-1:], "DRAM_INTERLEAVED")
    return tensors


def _place(tensor: _Tensor, grid: tuple[int, int]) -> str:
    if "SHARDED" not in tensor.memory:
        return "l1" if tensor.memory.startswith("L1") else "dram"
    height, width = math.prod(tensor.shape[:-1]) // TILE, tensor.shape[-1] // TILE
    (x, y), way = grid, tensor.memory.split("_")[1]
    down, across = {"HEIGHT": (x * y, 1), "WIDTH": (1, x * y), "BLOCK": (y, x)}[way]
    rows, cols = ceil_div(height, down), ceil_div(width, across)
    return f"shards {rows}x{cols} on {ceil_div(width, cols) if way == 'BLOCK' else x}x{y}"


def _expression(row: Row, names: set[str]) -> str:
    kind = row["op"]
    text = (
        "a @ b" + " + c" * ("c" in names) if "Matmul" in kind else "softmax(a)" if kind == "Softmax" else "a"
    )
    for word in _CONFIG_WORD.findall(row["config"]):
        text = _FUNCTIONS.get(word, "{}").format(f"({text})", b="b" if "b" in names else "s")
    return text


def stand_in(row: Row) -> str | None:
    """Why a row's time is that of something like it, if tkc cannot express the op itself."""
    if unknown := [word for word in _CONFIG_WORD.findall(row["config"]) if word not in _FUNCTIONS]:
        return f"the language has no {unknown[0].lower()}"
    if any(each.is_row_major and "SHARDED" in each.memory for each in _tensors(row).values()):
        return "a sharded tensor must be tiled"
    return None


def _is_wide(row: Row) -> bool:
    return re.search("fp32_dest_acc_en=(1|true)", row["config"]) is not None


def source(row: Row) -> str:
    grid, tensors = _machine(row)[1], _tensors(row)
    declared = {name: f"{name}: {each.dtype}{each.shape}" for name, each in tensors.items()}
    result = declared.pop("y")
    heading = f"kernel op({', '.join(declared.values())}, s: f32 = 0.5) -> ({result})"
    pins = [f"place {name} = {_place(each, grid)}" for name, each in tensors.items()]
    interleaved = (
        name for name, each in tensors.items() if each.is_row_major and "SHARDED" not in each.memory
    )
    pins += [f"layout {name} = row_major" for name in interleaved]
    if "Matmul" in row["op"]:
        pins += [f"fidelity {row['fidelity']}", f"dst {'f32' if _is_wide(row) else 'bf16'}"]
    return block(heading, [f"y = {_expression(row, set(tensors))}"]) + block("schedule op", pins)


def kernel_ns(row: Row) -> float:
    precision = Precision.DEFAULT if _is_wide(row) else Precision.FAST
    return _modelled_us(source(row), *_machine(row), precision) * 1000 - _GAP_NS


@cache
def _modelled_us(text: str, target: str, grid: tuple[int, int], precision: Precision) -> float:
    options = Options(target=target, grid=grid, precision=precision, disabled=("check",))
    module = compile_job(prepare(parse(text, "op.tk"), options)).module
    return time_kernel(module, budget=STEP_BUDGET).modelled_us


_OPERANDS = (f"{name}_{field}" for name in ("in0", "in1", "out") for field in ("shape", "dtype", "memory"))

DATASET = Dataset(
    stem="ttnn_ops",
    inputs=("profile", "arch", "op", "fidelity", *_OPERANDS, "in2_shape", "config"),
    measured="kernel_ns",
    predictor=kernel_ns,
    is_fitted=False,
    stand_in=stand_in,
)
