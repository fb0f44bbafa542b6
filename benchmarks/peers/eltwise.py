"""ttnn's elementwise ops: each core streams its own run of tiles, one at a time."""

from peers.plan import Plan, block
from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.targets import TARGETS


def statements(grid: tuple[int, int], dtype: DType, rows: str, cols: str) -> list[str]:
    return [
        "grid {}x{}".format(*grid),
        f"spread ({rows}, {cols}) over all",
        "deal band",
        f"block {rows} = 1, {cols} = 1",
        f"dst {DType.F32 if dtype.is_32_bit else DType.BF16}",
    ]


def plan(target: str, dtype: DType, inputs: int, expression: str, elements: int) -> Plan:
    """`expression` is in tkc's language, over `x0`, `x1` and so on."""
    operands = ", ".join(f"x{number}: {dtype}[M, N]" for number in range(inputs))
    text = f"dim M, N\nkernel op({operands}) -> (y: {dtype}[M, N]) {{ y = {expression} }}\n"
    text += block("schedule op", statements(TARGETS[target].grid, dtype, "M", "N"))
    return Plan(text, target, {"M": ceil_div(elements, TILE * TILE) * TILE, "N": TILE})
