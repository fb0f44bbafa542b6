"""Times what a warm call of a kernel on ttnn's tensors costs the host, apart from ttnn's own work.

    python benchmarks/warm_call.py

It needs ttnn, with a card or a simulator. Nothing is queued, and the time inside ttnn's calls that allocate,
free and list memory is taken off. All else counts, also the reading of each tensor's properties.
Exits with 1 if a figure misses its limit.
"""

import itertools
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np

import tkc
from tkc.backends.tensix.launch import default_device, load_ttnn

LIMIT = 30
"""Microseconds a program."""
CHAIN = 12
_STEPS = "; ".join(f"t{n + 1} = t{n} @ w" for n in range(CHAIN))
PRODUCT = "kernel k(x: bf16[32, 32], w: bf16[32, 32]) -> (y: bf16[32, 32]) { y = x @ w }"
MASKED = """kernel k(x: bf16[32, 32], const w: bf16[32, 32], pos: i32) -> (y: bf16[32, 32]) {
    y = where(arange(32) <= pos, x @ w, 0)
}"""
PRODUCTS = f"""kernel k(t0: bf16[32, 32], w: bf16[32, 32]) -> (t{CHAIN}: bf16[32, 32]) {{ {_STEPS} }}
schedule k {{ spill {", ".join(f"t{n}" for n in range(1, CHAIN))} }}"""


def measure(call: Callable[[], object]) -> tuple[int, float]:
    """How many programs it queues, and the microseconds of a call: the least median of many batches."""
    ttnn, inside, queued = load_ttnn(), list[float](), list[object]()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            start = perf_counter()
            result = function(*arguments)
            inside.append(perf_counter() - start)
            return result

        return wrapper

    def queue(tensors: object, program: object) -> None:
        queued.append(program)

    theirs = ("allocate_tensor_on_device", "deallocate", "get_memory_view")
    times: list[float] = []
    kept: list[object] = []
    with mock.patch.multiple(ttnn, generic_op=queue, **{name: timed(getattr(ttnn, name)) for name in theirs}):
        for _ in range(10_000):
            inside.clear()
            queued.clear()
            start = perf_counter()
            kept.append(call())
            times.append(perf_counter() - start - sum(inside))
            del kept[:-1]  # So each result has another address than the last.
    return len(queued), float(np.median(np.reshape(times, (-1, 50)), axis=1).min()) * 1e6


def main() -> int:
    ttnn, ones, positions = load_ttnn(), np.ones((32, 32), np.float32), itertools.cycle(range(32))
    x, w = (ttnn.Tensor(ones, ttnn.bfloat16, default_device(), ttnn.TILE_LAYOUT) for _ in range(2))
    product, masked, products = (tkc.loads(text, grid=(1, 1)) for text in (PRODUCT, MASKED, PRODUCTS))
    masked = masked.bind(w=ones)
    calls = {
        "A product": lambda: product(x, w),
        "With a bound weight, and a new position each time": lambda: masked(x, next(positions)),
        f"{CHAIN} products in a row": lambda: products(x, w),
    }
    holds = True
    print("| Kernel | Programs | us a call | us a program | Limit |\n|---|---|---|---|---|")
    for name, call in calls.items():
        programs, time = measure(call)
        print(f"| {name} | {programs} | {time:.1f} | {time / programs:.1f} | {LIMIT} |", flush=True)
        holds &= time / programs <= LIMIT
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
