"""eltwise.csv: one ttnn op on interleaved DRAM, timed by the host.

The SFPU routines are tkc's and not ttnn's, so a row that the SFPU bounds compares two implementations. An op
that tkc cannot spell, or one of ttnn's fast approximations, is taken to cost only its traffic, as most do.
"""

from functools import cache

from peers import eltwise

from replay.dataset import Dataset, Row
from replay.matmul import dtype_named

_CARDS = {"wormhole": "n150", "blackhole": "p150"}

# Calling an op without a trace, and waiting for it. It belongs to the benchmark and not to the model.
_HOST_US = 25.0

_UNARY = "exp log log1p sqrt rsqrt abs floor tanh erf sin cos sigmoid silu gelu relu"
_EXPRESSIONS = {(name, 1): f"{name}(x0)" for name in _UNARY.split()} | {
    ("reciprocal", 1): "1.0 / x0",
    ("subtract", 2): "x0 - x1",
    ("multiply", 2): "x0 * x1",
    ("divide", 2): "x0 / x1",
    ("pow", 2): "x0 ** x1",
    ("addcmul", 3): "x0 + x1 * x2",
    ("addcdiv", 3): "x0 + x1 / x2",
    ("where", 3): "where(x0 != 0.0, x1, x2)",
}


def time_us(row: Row) -> float:
    inputs = int(row["inputs"])
    traffic_only = " + ".join(f"x{number}" for number in range(inputs))
    expression = _EXPRESSIONS.get((row["op"], inputs), traffic_only)
    return _HOST_US + _device_us(row["arch"], row["dtype"], inputs, expression, int(row["elements"]))


@cache
def _device_us(arch: str, dtype: str, inputs: int, expression: str, elements: int) -> float:
    return eltwise.plan(_CARDS[arch], dtype_named(dtype), inputs, expression, elements).modelled_us()


DATASET = Dataset(
    stem="eltwise",
    inputs=("arch", "dtype", "op", "inputs", "elements"),
    measured="time_us",
    predictor=time_us,
)
